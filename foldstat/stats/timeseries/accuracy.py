"""Forecast error measures and autocorrelation."""

from typing import Any

import numpy as np

from foldstat.stats.timeseries.types import Floats, Series, compute_rms

ERROR_MEASURES = ["me", "rmse", "mae", "mpe", "mape", "mase", "acf1", "theil_u"]


def compute_autocorrelations(y: Floats, max_lag: int) -> Floats:
    """Return the autocorrelations at lags 1 to `max_lag`. Pairs with a NaN are skipped.

    The denominator at every lag is the total sum of squares. statsmodels is not used, because
    `acf` and the baselines' error measures must work without the optional dependencies.

    >>> compute_autocorrelations(np.array([1.0, 2.0, 3.0]), 2).tolist()
    [0.0, -0.5]
    """
    centred = y - y[0]  # Shift first, so that the mean of large values loses no precision.
    centred = np.nan_to_num(centred - np.nanmean(centred))
    products = np.array([centred[lag:] @ centred[:-lag] for lag in range(1, max_lag + 1)])
    return np.asarray(products / (centred @ centred or np.nan))


def compute_mase_scale(y: Floats, period: int | None) -> float:
    """Return the MAE of the seasonal naive forecast; of the naive one without a full `period`."""
    lag = period if period and len(y) > period else 1
    return float(np.abs(y[lag:] - y[:-lag]).mean()) if len(y) > 1 else np.nan


def compute_error_measures(actual: Floats, forecast: Floats, mase_scale: float) -> dict[str, float]:
    """Return `n` and the MEASURES over the points where neither input is NaN.

    A measure that divides by zero is infinite or NaN.
    """
    errors = actual - forecast
    is_valid = ~np.isnan(errors)
    n = int(is_valid.sum())
    if not n:
        return {"n": 0} | dict.fromkeys(ERROR_MEASURES, np.nan)
    actual = actual[is_valid]
    errors = errors[is_valid]
    percentage_errors = 100 * errors / actual
    mae = np.abs(errors).sum() / n
    relative_errors = errors[1:] / actual[:-1]
    relative_changes = np.diff(actual) / actual[:-1]
    return {
        "n": n,
        "me": errors.sum() / n,
        "rmse": compute_rms(errors),
        "mae": mae,
        "mpe": percentage_errors.sum() / n,
        "mape": np.abs(percentage_errors).sum() / n,
        "mase": mae / mase_scale,
        "acf1": compute_autocorrelations(errors, 1)[0],
        "theil_u": np.sqrt(
            relative_errors @ relative_errors / (relative_changes @ relative_changes)
        ),
    }


def build_acf_report(series: Series, lags: int) -> dict[str, Any]:
    """Return the `autocorrelations` table.

    Raises `SeriesFitError` if `series` is too short or constant.
    """
    series.require_length(3)
    series.require_variation()
    is_valid = ~np.isnan(series.y)
    n = is_valid.sum()
    acf = compute_autocorrelations(series.y, min(lags, len(series.y) - 1))
    lag_numbers = np.arange(1, len(acf) + 1)
    pair_counts = np.array(
        [np.count_nonzero(is_valid[lag:] & is_valid[:-lag]) for lag in lag_numbers]
    )
    acf[pair_counts == 0] = np.nan
    return {
        "autocorrelations": {
            "lag": lag_numbers,
            "acf": acf,
            "acf_adjusted": acf * n / pair_counts,
            "band": np.full(len(lag_numbers), 1.96 / np.sqrt(n)),
        }
    }
