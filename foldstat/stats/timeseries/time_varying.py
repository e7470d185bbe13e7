"""Time-varying regression: least squares with exponentially discounted observations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy.signal import lfilter

from foldstat.stats.timeseries.regressions import build_lagged_design
from foldstat.stats.timeseries.types import (
    Floats,
    ForecastSettings,
    Series,
    SeriesFit,
    SeriesFitError,
    build_point_estimates,
    fit_rolling_origin,
)

DEFAULT_ALPHA = 0.1
_MIN_OBSERVATIONS_PER_TERM = 5  # Required before the first forecast.


@dataclass(frozen=True)
class DiscountedRegression:
    """The discounted cross-products of the terms and the target, and the latest coefficients."""

    origin: Floats  # Subtracted from each design row, so that large values lose no precision.
    moments: Floats
    coefficients: Floats
    observation_count: int = 0

    @classmethod
    def from_first_row(cls, design_row: Floats) -> Self:
        term_count = len(design_row)
        return cls(
            origin=np.append(0, design_row[1:]),
            moments=np.zeros((term_count, term_count + 1)),
            coefficients=np.full(term_count, np.nan),
        )

    def add_observations(
        self, design: Floats, targets: Floats, alpha: float
    ) -> tuple[Self, Floats]:
        """Return the updated regression, and its coefficients after each row of `design`."""
        x = design - self.origin
        term_count = len(self.origin)
        products = x[:, :, None] * np.column_stack([x, targets])[:, None, :]
        filter_state = (1 - alpha) * self.moments[None]
        moments = lfilter([alpha], [1, alpha - 1], products, axis=0, zi=filter_state)[0]
        norms = np.sqrt(np.diagonal(moments, axis1=1, axis2=2))
        norms = np.where(norms > 0, norms, 1)
        gram_matrices = moments[:, :, :term_count] / norms[:, :, None] / norms[:, None, :]
        observation_counts = self.observation_count + np.arange(1, len(x) + 1)
        has_enough_data = observation_counts >= _MIN_OBSERVATIONS_PER_TERM * term_count
        is_solvable = has_enough_data & (np.linalg.eigvalsh(gram_matrices)[:, 0] > 1e-12)
        right_hand_sides = (moments[:, :, term_count] / norms)[is_solvable, :, None]
        scaled_solutions = np.linalg.solve(gram_matrices[is_solvable], right_hand_sides)[:, :, 0]
        solutions = scaled_solutions / norms[is_solvable]
        solutions[:, 0] -= solutions @ self.origin
        # Where the moments are singular, the previous coefficients are carried forward.
        coefficient_path = np.vstack([self.coefficients, solutions])[np.cumsum(is_solvable)]
        updated = type(self)(
            self.origin, moments[-1], coefficient_path[-1], self.observation_count + len(x)
        )
        return updated, coefficient_path


def fit_time_varying(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    names, design = build_lagged_design(series, settings)
    start = (settings.lags or 1) - 1
    alpha = settings.alpha or DEFAULT_ALPHA
    series.require_length(start + horizon + _MIN_OBSERVATIONS_PER_TERM * len(names))
    initial_regression = DiscountedRegression.from_first_row(design[start])
    last_regression = initial_regression

    def compute_forecasts(step: int) -> Floats:
        nonlocal last_regression
        last_regression, coefficient_path = initial_regression.add_observations(
            design[start:-step], series.y[start + step :], alpha
        )
        forecasts = (coefficient_path * design[start + step :]).sum(axis=1)
        return np.append(np.full(start + step, np.nan), forecasts)

    fit = fit_rolling_origin(series.y, horizon, compute_forecasts)
    if np.isnan(fit.forecast).any():
        raise SeriesFitError("a term is constant, or repeats other terms")
    estimates = dict(zip(names, last_regression.coefficients, strict=True))
    fit.coefficients = build_point_estimates(**estimates)
    return fit
