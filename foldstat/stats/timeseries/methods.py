"""The registry of forecasting methods, and the evaluation and forecast of one series."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from foldstat.stats.timeseries import accuracy, baselines, regressions, smoothing
from foldstat.stats.timeseries.arima import fit_arima
from foldstat.stats.timeseries.patterns import DEFAULT_WINDOW, fit_patterns
from foldstat.stats.timeseries.time_varying import fit_time_varying
from foldstat.stats.timeseries.types import (
    Floats,
    ForecastSettings,
    Series,
    SeriesFit,
    SeriesFitError,
    lag_values,
)

type ForecastReport = dict[str, Any]  # Table name to a dict of columns or a list of rows.


class ForecastMethod(NamedTuple):
    fit: Callable[[Series, int, ForecastSettings], SeriesFit] | None  # None for "auto".
    options: str  # The space-separated names of its method-specific options.
    cost: float  # Approximate seconds per 100 points; decides whether to use worker processes.
    needs_extra: bool = True  # Whether it requires the optional dependencies.


METHODS = {
    "naive": ForecastMethod(baselines.fit_naive, "", 0.0002, False),
    "seasonal-naive": ForecastMethod(baselines.fit_seasonal_naive, "", 0.0002, False),
    "mean": ForecastMethod(baselines.fit_mean, "", 0.0002, False),
    "moving-average": ForecastMethod(baselines.fit_moving_average, "window", 0.0004, False),
    "smoothing": ForecastMethod(smoothing.fit_simple_smoothing, "alpha tune", 0.004),
    "holt": ForecastMethod(smoothing.fit_holt, "alpha beta tune", 0.012),
    "holt-winters": ForecastMethod(
        smoothing.fit_holt_winters, "alpha beta gamma multiplicative tune", 0.008
    ),
    "ets": ForecastMethod(smoothing.fit_ets, "ets", 0.05),
    "arima": ForecastMethod(fit_arima, "order seasonal_order", 0.04),
    "trend": ForecastMethod(regressions.fit_trend, "degree residuals", 0.002),
    "lagged": ForecastMethod(regressions.fit_lagged_regression, "lags predictors degree", 0.005),
    "time-varying": ForecastMethod(fit_time_varying, "alpha lags predictors", 0.005, False),
    "pattern": ForecastMethod(fit_patterns, "window alpha", 0.008, False),
    "auto": ForecastMethod(None, "", 0.03),
}
RESIDUAL_OPTIONS = {"arima": "order", "moving-average": "window", "smoothing": "alpha"}
_AUTO_CANDIDATES = ["naive", "mean", "smoothing", "holt", "trend", "seasonal-naive", "holt-winters"]


@dataclass
class ForecastResult:
    """A fit and its prediction interval, on the original scale of the data."""

    method: str
    fit: SeriesFit
    ci_low: Floats
    ci_high: Floats
    candidate_forecasts: dict[str, Floats]  # For "auto": the forecasts of the validation points.


def forecast_series(series: Series, horizon: int, settings: ForecastSettings) -> ForecastResult:
    """Forecast by `settings.method`. Raises `SeriesFitError` if the method cannot fit `series`.

    Only `series` is read, so no forecast uses data after its origin.
    """
    fit_method = METHODS[settings.method].fit
    if fit_method is None:
        return _select_best_method(series, horizon, settings)
    series.require_length(1)
    if settings.log:
        if series.y.min() <= 0:
            raise SeriesFitError("--log needs values above 0")
        series = replace(series, y=np.log(series.y))
    fit = fit_method(series, horizon, settings)
    quantile = _compute_quantile((1 + settings.confidence) / 2, fit.degrees_of_freedom)
    margin = quantile * fit.standard_errors
    ci_low, ci_high = fit.forecast - margin, fit.forecast + margin
    if settings.log:
        ci_low, ci_high = np.exp(ci_low), np.exp(ci_high)
        for name in ("forecast", "fitted", "horizon_fitted", "centred_means"):
            if (values := getattr(fit, name)) is not None:
                setattr(fit, name, np.exp(values))
    if not np.isfinite(fit.forecast).all():
        raise SeriesFitError("the fit did not converge")
    return ForecastResult(settings.method, fit, ci_low, ci_high, {})


def _compute_quantile(probability: float, degrees_of_freedom: float | Floats | None) -> Any:
    if degrees_of_freedom is None:
        return NormalDist().inv_cdf(probability)
    return stdtrit(degrees_of_freedom, probability)


def _select_best_method(series: Series, horizon: int, settings: ForecastSettings) -> ForecastResult:
    """Forecast by the candidate with the least error on the last points of `series`.

    Raises `SeriesFitError` if no candidate fits.
    """
    series.require_length(4)
    n = len(series.y)
    settings = replace(settings, season=settings.cycle)
    validation_size = min(max(horizon, settings.cycle or 0, 4), n // 4)
    training = series.take_first(n - validation_size)
    candidate_forecasts = {}
    last_error = SeriesFitError()
    for name in _AUTO_CANDIDATES:
        try:
            result = forecast_series(training, validation_size, replace(settings, method=name))
            candidate_forecasts[name] = result.fit.forecast
        except SeriesFitError as error:
            last_error = error
    # Losses are rounded, so that the simplest candidate wins if they differ only by rounding.
    weights = ~series.is_filled[-validation_size:] / (np.abs(series.y).max() or 1)
    losses = {
        name: np.linalg.norm((series.y[-validation_size:] - forecast) * weights).round(9)
        for name, forecast in candidate_forecasts.items()
    }
    for name in sorted(losses, key=losses.__getitem__):
        with suppress(SeriesFitError):
            result = forecast_series(series, horizon, replace(settings, method=name))
            return replace(result, candidate_forecasts=candidate_forecasts)
    raise last_error


def build_forecast_report(series: Series, settings: ForecastSettings) -> ForecastReport:
    """Evaluate on the last `settings.holdout` points, if any, then forecast from all points.

    Raises `SeriesFitError` if the holdout leaves no training points or a fit fails.
    """
    n = len(series.y)
    holdout = settings.holdout
    series.require_length(1)
    if holdout >= n:
        raise SeriesFitError(f"too short: --holdout takes all its {n:,} points")
    actual = np.where(series.is_filled, np.nan, series.y)
    training = series.take_first(n - holdout)
    training_result = forecast_series(training, holdout or settings.horizon, settings)
    if holdout:
        final_result = forecast_series(series, settings.horizon, settings)
        results = {"training": training_result, "all": final_result}
    else:
        final_result = training_result
        results = {"all": final_result}
    report: ForecastReport = {
        "forecasts": _build_forecast_columns(final_result),
        "errors": _build_error_rows(training_result, training.y, actual, settings),
        "coefficients": [
            {"sample": sample, "term": name, "estimate": estimate, "std_error": error}
            for sample, result in results.items()
            for name, (estimate, error) in result.fit.coefficients.items()
        ],
        "fits": [
            {"sample": sample, "method": result.method, **result.fit.statistics}
            for sample, result in results.items()
        ],
        "history": {"fitted": final_result.fit.fitted},
    }
    if final_result.fit.centred_means is not None:
        report["history"]["centred"] = final_result.fit.centred_means
    if holdout:
        report["holdout"] = _build_forecast_columns(training_result) | {"actual": actual[-holdout:]}
    return report


def _build_error_rows(
    result: ForecastResult, y: Floats, actual: Floats, settings: ForecastSettings
) -> list[dict[str, Any]]:
    """Return the error measures of `result`, which was fitted to `y`, and of the baselines.

    `actual` holds the training and holdout values, with NaN for imputed points.
    """
    holdout = settings.holdout
    mase_scale = accuracy.compute_mase_scale(y, settings.cycle)
    rows: list[dict[str, Any]] = []

    def append_rows(sample: str, steps: int, start: int, forecasts: dict[str, Floats]) -> None:
        nan_mask = 0 * forecasts[result.method]  # Every method is scored on the same points.
        for method, values in forecasts.items():
            measures = accuracy.compute_error_measures(
                actual[start : start + len(values)], values + nan_mask, mase_scale
            )
            rows.append({"sample": sample, "steps": steps, "method": method, **measures})

    if holdout:
        forecasts = {result.method: result.fit.forecast, "naive": np.full(holdout, y[-1])}
        if settings.cycle and len(y) >= settings.cycle:
            forecasts.setdefault("seasonal-naive", np.resize(y[-settings.cycle :], holdout))
        append_rows("test", holdout, len(y), forecasts)
    fitted_by_steps = {holdout or settings.horizon: result.fit.horizon_fitted, 1: result.fit.fitted}
    for steps, fitted in fitted_by_steps.items():
        if fitted is not None:
            forecasts = {result.method: fitted, "naive": lag_values(y, steps)}
            if result.method == "pattern":
                means = baselines.compute_trailing_means(y, settings.window or DEFAULT_WINDOW)
                forecasts["moving-average"] = lag_values(means, steps)
            append_rows("training", steps, 0, forecasts)
    if result.candidate_forecasts:
        validation_size = len(result.candidate_forecasts[result.method])
        append_rows("choice", validation_size, len(y) - validation_size, result.candidate_forecasts)
    return rows


def _build_forecast_columns(result: ForecastResult) -> dict[str, Any]:
    return {
        "step": np.arange(1, len(result.ci_low) + 1),
        "forecast": result.fit.forecast,
        "ci_low": result.ci_low,
        "ci_high": result.ci_high,
    }
