"""Input and output types of the forecasting methods.

Worker processes import this module, so it must not import Polars.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Coefficients = dict[str, tuple[float, float]]  # Term name to (estimate, standard error).


class SeriesFitError(Exception):
    """One series cannot be fitted. The other series are still processed."""


@dataclass(frozen=True)
class ForecastSettings:
    """The options of the `forecast` job. Field names equal the option names."""

    method: str = "auto"
    horizon: int = 12
    holdout: int = 0
    confidence: float = 0.95
    season: int | None = None
    cycle: int | None = None  # `season` if set, otherwise the calendar's seasonal period.
    log: bool = False
    window: int | None = None
    alpha: float | None = None
    beta: float | None = None
    gamma: float | None = None
    multiplicative: bool = False
    tune: bool = False
    ets: str | None = None
    order: tuple[int, ...] | None = None
    seasonal_order: tuple[int, ...] | None = None
    degree: int | None = None
    residuals: str | None = None
    lags: int | None = None
    predictors: tuple[str, ...] = ()

    def require_period(self) -> int:
        """Return the seasonal period, `cycle`. Raises `SeriesFitError` if there is none."""
        if not self.cycle:
            raise SeriesFitError("its steps follow no calendar season; give --season")
        return self.cycle


@dataclass
class Series:
    y: Floats
    x: Floats  # One column per predictor.
    is_filled: NDArray[np.bool_]  # True where the value was imputed for a gap.

    def take_first(self, point_count: int) -> Series:
        return Series(self.y[:point_count], self.x[:point_count], self.is_filled[:point_count])

    def require_length(self, min_length: int) -> None:
        if len(self.y) < min_length:
            raise SeriesFitError(
                f"too short: {len(self.y):,} points to fit, and {min_length:,} are needed"
            )

    def require_variation(self) -> None:
        if np.nanmin(self.y) == np.nanmax(self.y):
            raise SeriesFitError("its values are all the same")


@dataclass
class SeriesFit:
    """The output of one method for one series. NaN marks a missing value."""

    forecast: Floats
    standard_errors: Floats  # One per value of `forecast`.
    fitted: Floats  # The one-step-ahead forecast of each point.
    horizon_fitted: Floats | None = None  # The horizon-steps-ahead forecast of each point.
    coefficients: Coefficients = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    centred_means: Floats | None = None
    degrees_of_freedom: float | Floats | None = None  # Of Student's t; None for normal errors.


def build_point_estimates(**estimates: float) -> Coefficients:
    """Return `estimates` as coefficients whose standard errors are NaN."""
    return {name: (estimate, np.nan) for name, estimate in estimates.items()}


def lag_values(values: Floats, steps: int) -> Floats:
    """Return `values` shifted forward by `steps`, padded with NaN.

    >>> lag_values(np.array([1.0, 2.0, 3.0]), 2).tolist()
    [nan, nan, 1.0]
    """
    shifted = np.full_like(values, np.nan)
    shifted[steps:] = values[: max(0, len(values) - steps)]
    return shifted


def compute_rms(errors: Floats) -> float:
    """Return the root mean square of the non-NaN `errors`, or NaN if there are none."""
    valid = errors[~np.isnan(errors)]
    return float(np.sqrt(valid @ valid / len(valid))) if len(valid) else np.nan


def fit_rolling_origin(
    y: Floats, horizon: int, get_forecasts: Callable[[int], Floats]
) -> SeriesFit:
    """Return the fit of a method with no error model. Its standard errors are its past RMSEs.

    `get_forecasts(h)` returns the h-steps-ahead forecast made at each point of `y`.
    """
    forecast = np.empty(horizon)
    rmse = np.empty(horizon)
    for step in range(1, horizon + 1):
        origin_forecasts = get_forecasts(step)
        step_fitted = lag_values(origin_forecasts, step)
        if step == 1:
            fitted = step_fitted
        forecast[step - 1] = origin_forecasts[-1]
        rmse[step - 1] = compute_rms(y - step_fitted)
    # The longest steps have the fewest past errors, so force the RMSE to be non-decreasing.
    return SeriesFit(forecast, np.maximum.accumulate(rmse), fitted, step_fitted)
