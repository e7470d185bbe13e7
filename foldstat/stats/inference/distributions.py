"""Confidence intervals and p-values from the t distribution."""

from typing import Any

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from foldstat.reducers.groups import Floats


def compute_t_critical_value(df: Any, level: float = 0.95) -> Floats:
    """Return the two-sided critical t value at confidence `level`; NaN if `df` is 0."""
    return np.asarray(stdtrit(np.asarray(df, np.float64), 0.5 + level / 2))


def compute_t_intervals(
    estimates: Floats, std_errors: Floats, df: Any, level: float
) -> tuple[Floats, Floats]:
    """Return the lower and the upper limits."""
    margins = compute_t_critical_value(df, level) * std_errors
    return estimates - margins, estimates + margins


def compute_logit_intervals(
    proportions: Floats, std_errors: Floats, df: Any, level: float
) -> tuple[Floats, Floats]:
    """Return the limits of intervals on the logit scale. They are NaN for 0 and 1."""
    with np.errstate(all="ignore"):
        logits = np.log(proportions / (1 - proportions))
        logit_errors = std_errors / (proportions * (1 - proportions))
        logits[np.isinf(logits)] = np.nan
        low, high = compute_t_intervals(logits, logit_errors, df, level)
        return 1 / (1 + np.exp(-low)), 1 / (1 + np.exp(-high))


def compute_t_p_values(estimates: Floats, std_errors: Floats, df: Any) -> Floats:
    """Return the two-sided p-values against 0; NaN where a standard error is 0."""
    statistics = estimates / np.where(std_errors > 0, std_errors, np.nan)
    return np.asarray(2 * stdtr(np.asarray(df, np.float64), -abs(statistics)))
