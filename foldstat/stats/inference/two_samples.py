"""Tests and confidence intervals for the difference between two independent samples."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from foldstat.reducers.groups import Floats
from foldstat.stats.inference.distributions import compute_t_critical_value


class SampleStatistics(NamedTuple):
    """The size, mean and standard deviation of one or more samples."""

    n: Floats
    mean: Floats
    std: Floats


def compare_rates(
    arms: SampleStatistics, control: SampleStatistics, level: float
) -> dict[str, Floats]:
    """Return the pooled z test, and Newcombe's interval, which is valid for rare outcomes too."""
    difference = arms.mean - control.mean
    pooled_rate = (arms.n * arms.mean + control.n * control.mean) / (arms.n + control.n)
    z = difference / np.sqrt(pooled_rate * (1 - pooled_rate) * (1 / arms.n + 1 / control.n))
    arm_lower_margin, arm_upper_margin = _compute_wilson_margins(arms, level)
    control_lower_margin, control_upper_margin = _compute_wilson_margins(control, level)
    return {
        "difference": difference,
        "ci_low": difference - np.hypot(arm_lower_margin, control_upper_margin),
        "ci_high": difference + np.hypot(arm_upper_margin, control_lower_margin),
        "statistic": z,
        "p_value": 2 * ndtr(-np.abs(z)),
    }


def compare_means(
    arms: SampleStatistics, control: SampleStatistics, level: float
) -> dict[str, Floats]:
    """Return Welch's t test and interval, which do not assume equal variances."""
    difference = arms.mean - control.mean
    # These are the variances of the sample means.
    arm_variance = arms.std**2 / arms.n
    control_variance = control.std**2 / control.n
    standard_error = np.sqrt(arm_variance + control_variance)
    df = (arm_variance + control_variance) ** 2 / (
        arm_variance**2 / (arms.n - 1) + control_variance**2 / (control.n - 1)
    )
    margin = compute_t_critical_value(df, level) * standard_error
    t = difference / standard_error
    return {
        "difference": difference,
        "ci_low": difference - margin,
        "ci_high": difference + margin,
        "statistic": t,
        "df": df,
        "p_value": 2 * stdtr(df, -np.abs(t)),
    }


def _compute_wilson_margins(sample: SampleStatistics, level: float) -> tuple[Floats, Floats]:
    """Return the distances from the sample rate to Wilson's lower and upper bounds."""
    rate = sample.mean
    k = ndtri(0.5 + level / 2) ** 2 / sample.n  # z²/n
    centre = (rate + k / 2) / (1 + k)
    half_width = np.sqrt(k * rate * (1 - rate) + k * k / 4) / (1 + k)
    return rate - centre + half_width, centre + half_width - rate
