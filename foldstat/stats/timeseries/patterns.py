"""Nearest-neighbour forecasts, from the values that followed the most similar earlier windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foldstat.stats.timeseries.types import ForecastSettings, Series, SeriesFit, fit_rolling_origin

DEFAULT_WINDOW = 5
DEFAULT_ALPHA = 0.05
_MIN_RELATIVE_WEIGHT = 1e-9  # Relative to the weight of the nearest window.
_MAX_COMPARISONS = 25_000_000  # Limits the number of recent origins that provide past errors.


def fit_patterns(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    y = series.y
    window = settings.window or DEFAULT_WINDOW
    alpha = settings.alpha or DEFAULT_ALPHA
    series.require_length(window + horizon)
    windows = sliding_window_view(y, window)
    window_count = len(windows)
    means = windows.mean(axis=1)
    centred = np.ascontiguousarray((windows - means[:, None]).T)
    rank_weights = (1 - alpha) ** np.arange(window_count)
    neighbour_count = int((rank_weights > _MIN_RELATIVE_WEIGHT).sum()) + horizon
    steps = np.arange(1, horizon + 1)[:, None]
    forecasts = np.full((horizon, len(y)), np.nan)
    origin_count = max(_MAX_COMPARISONS // window_count, 4 * horizon)
    for origin in range(max(1, window_count - origin_count), window_count):
        distances = np.abs(centred[:, :origin] - centred[:, origin, None]).sum(axis=0)
        nearest = np.argsort(distances, kind="stable")[:neighbour_count]
        is_observed = nearest + steps <= origin  # Whether the later value is known at `origin`.
        weights = is_observed * rank_weights[is_observed.cumsum(axis=1) - 1]
        deviations = y[np.minimum(nearest + steps, origin) + window - 1] - means[nearest]
        mean_deviations = (weights * deviations).sum(axis=1) / weights.sum(axis=1)
        forecasts[:, origin + window - 1] = means[origin] + mean_deviations
    return fit_rolling_origin(y, horizon, lambda step: forecasts[step - 1])
