"""Baseline forecasts: naive, seasonal naive, mean and moving average."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldstat.stats.timeseries.types import (
    Floats,
    ForecastSettings,
    Series,
    SeriesFit,
    build_point_estimates,
    compute_rms,
    fit_rolling_origin,
    lag_values,
)


def fit_naive(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    return _repeat_last_period(series, horizon, 1)


def fit_seasonal_naive(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    return _repeat_last_period(series, horizon, settings.require_period())


def _repeat_last_period(series: Series, horizon: int, period: int) -> SeriesFit:
    series.require_length(period)
    y = series.y
    fitted = lag_values(y, period)
    periods_ahead = np.arange(horizon) // period + 1
    standard_errors = compute_rms(y - fitted) * np.sqrt(periods_ahead)
    horizon_fitted = lag_values(y, period * int(periods_ahead[-1]))
    return SeriesFit(np.resize(y[-period:], horizon), standard_errors, fitted, horizon_fitted)


def fit_mean(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    series.require_length(2)
    y = series.y
    cumulative_means = y[0] + np.cumsum(y - y[0]) / np.arange(1, len(y) + 1)
    return SeriesFit(
        forecast=np.full(horizon, y.mean()),
        standard_errors=np.full(horizon, y.std(ddof=1) * np.sqrt(1 + 1 / len(y))),
        fitted=lag_values(cumulative_means, 1),
        horizon_fitted=lag_values(cumulative_means, horizon),
        degrees_of_freedom=len(y) - 1,
    )


def fit_moving_average(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    window = settings.window or settings.cycle or 5
    series.require_length(window)
    means = compute_trailing_means(series.y, window)
    fit = fit_rolling_origin(series.y, horizon, lambda _: means)
    fit.coefficients = build_point_estimates(mean=means[-1])
    # An even window has no central point, so two adjacent windows are averaged.
    symmetric_means = means if window % 2 else (means + lag_values(means, 1)) / 2
    fit.centred_means = lag_values(symmetric_means[::-1], window // 2)[::-1]
    return fit


def compute_trailing_means(y: Floats, window: int) -> Floats:
    return np.append(np.full(window - 1, np.nan), sliding_window_view(y, window).mean(axis=1))
