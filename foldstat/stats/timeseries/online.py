"""Online forecasting of one series, updated as its points arrive."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from foldstat.stats.timeseries.regressions import build_lagged_design
from foldstat.stats.timeseries.smoothing import SmoothingState, run_smoothing
from foldstat.stats.timeseries.time_varying import DiscountedRegression
from foldstat.stats.timeseries.types import Floats, ForecastSettings, Series

DEFAULT_SMOOTHING_CONSTANT = 0.1
DEFAULT_HORIZON = 20


@dataclass(frozen=True)
class OnlineForecastState:
    """The state of one series. It stores only points and forecasts whose target is pending."""

    recent_points: Floats  # One row per recent point: its value, then its predictors.
    pending_forecasts: Floats  # The forecasts made at the last `horizon` points.
    model: Any = None
    point_count: int = 0  # The number of points processed.
    error_count: int = 0
    # The sums of squared errors of the method and of the naive forecast.
    squared_error_sums: Floats = field(default_factory=lambda: np.zeros(2))
    discounted_mse: float = np.nan

    def add_points(self, points: Floats, settings: ForecastSettings) -> Self:
        """Return the state after `points`, which has the same columns as `recent_points`."""
        point_count = len(points)
        if not point_count:
            return self
        horizon = settings.horizon
        alpha = settings.alpha or DEFAULT_SMOOTHING_CONSTANT
        history = np.vstack([self.recent_points, points])
        model: Any
        if settings.method == "time-varying":
            model, new_forecasts = _update_regression(self.model, history, point_count, settings)
        else:
            model, new_forecasts = _update_smoothing(self.model, points[:, 0], settings)
        forecasts = np.append(self.pending_forecasts, new_forecasts)
        padded_values = np.append(np.full(horizon, np.nan), history[:, 0])
        naive_forecasts = padded_values[-point_count - horizon : -horizon]
        errors = points[:, 0] - np.array([forecasts[:point_count], naive_forecasts])
        squared_errors = errors[:, ~np.isnan(errors[0])] ** 2
        method_squares = squared_errors[0]
        discounted_mse = self.discounted_mse
        if len(method_squares):
            decay = (1 - alpha) ** np.arange(len(method_squares), -1, -1)
            initial_mse = discounted_mse if self.error_count else method_squares[0]
            discounted_mse = decay[0] * initial_mse + alpha * decay[1:] @ method_squares
        return type(self)(
            history[-horizon - (settings.lags or 1) :],
            forecasts[point_count:],
            model,
            self.point_count + point_count,
            self.error_count + len(method_squares),
            self.squared_error_sums + squared_errors.sum(axis=1),
            discounted_mse,
        )

    def build_row(self, confidence: float) -> dict[str, Any]:
        """Return the latest value, the latest forecast with its interval, and the RMSEs."""
        rmse, naive_rmse = np.sqrt(self.squared_error_sums / (self.error_count or np.nan))
        forecast = self.pending_forecasts[-1]
        margin = NormalDist().inv_cdf((1 + confidence) / 2) * rmse
        return {
            "value": self.recent_points[-1, 0],
            "forecast": forecast,
            "ci_low": forecast - margin,
            "ci_high": forecast + margin,
            "n": self.point_count,
            "rmse": rmse,
            "naive_rmse": naive_rmse,
            "fading_rmse": np.sqrt(self.discounted_mse),
        }


def _update_smoothing(
    state: SmoothingState | None, y: Floats, settings: ForecastSettings
) -> tuple[SmoothingState, Floats]:
    """Return the state after `y`, and the forecast made at each point of `y`."""
    level, slope = (state.level, state.slope or 0) if state else (y[0], 0.0)
    beta = DEFAULT_SMOOTHING_CONSTANT if settings.beta is None else settings.beta
    constants = {
        "alpha": settings.alpha or DEFAULT_SMOOTHING_CONSTANT,
        "beta": beta if settings.method == "holt" else 0.0,
    }
    # statsmodels rejects a single point, so prepend one that the state predicts exactly.
    model = SmoothingState(level - slope, slope).build_model(np.append(level, y))
    result = run_smoothing(model, constants)
    forecasts = (result.level + settings.horizon * result.trend)[1:]
    if state is None:
        forecasts[0] = np.nan  # The first point only initialises the state.
    return SmoothingState(result.level[-1], result.trend[-1]), forecasts


def _update_regression(
    regression: DiscountedRegression | None,
    points: Floats,
    new_count: int,
    settings: ForecastSettings,
) -> tuple[DiscountedRegression | None, Floats]:
    """Return the regression after the last `new_count` points, and the forecast made at each."""
    series = Series(points[:, 0], points[:, 1:], np.zeros(0, bool))
    horizon = settings.horizon
    # The first new point that has a complete design row `horizon` steps earlier.
    start = max(len(points) - new_count, horizon + (settings.lags or 1) - 1)
    forecasts = np.full(new_count, np.nan)
    if start < len(points):
        _, design = build_lagged_design(series, settings)
        origin_rows = design[start - horizon : -horizon]
        regression = regression or DiscountedRegression.from_first_row(origin_rows[0])
        regression, coefficient_path = regression.add_observations(
            origin_rows, series.y[start:], settings.alpha or DEFAULT_SMOOTHING_CONSTANT
        )
        forecasts[-len(coefficient_path) :] = (coefficient_path * design[start:]).sum(axis=1)
    return regression, forecasts
