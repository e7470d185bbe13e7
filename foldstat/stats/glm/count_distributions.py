"""The log probability mass functions of the Poisson and negative binomial distributions."""

from collections.abc import Callable

import numpy as np
lazy from scipy.special import digamma, gammaln, polygamma

from foldstat.reducers.groups import Floats
from foldstat.stats.glm.derivatives import ValueWithDerivatives

_MAX_SUMMED_TERMS = 1 << 14


def compute_poisson_log_pmf(
    y: Floats, log_mean: Floats, predictor_index: int = 0
) -> ValueWithDerivatives:
    """Return ln P(y), with derivatives by `log_mean`, which is predictor `predictor_index`."""
    mean = np.exp(log_mean)
    return ValueWithDerivatives(
        y * log_mean - mean - apply_to_counts(_compute_log_factorial, y),
        {predictor_index: y - mean},
        {(predictor_index, predictor_index): -mean},
    )


def compute_negative_binomial_log_pmf(
    y: Floats, log_mean: Floats, alpha: float
) -> ValueWithDerivatives:
    """Return ln P(y) for the variance μ + αμ². Predictor 0 is ln μ, and predictor 1 is ln α."""
    mean = np.exp(log_mean)
    overdispersion = alpha * mean
    shrinkage = 1 / (1 + overdispersion)
    log_p_zero = -np.log1p(overdispersion) / alpha
    log_rising, first_derivative, second_derivative = _compute_log_rising_factorial(y, alpha)
    residual = (y - mean) * shrinkage
    mixed_derivative = -residual * overdispersion * shrinkage
    return ValueWithDerivatives(
        log_rising
        - apply_to_counts(_compute_log_factorial, y)
        + y * log_mean
        + (1 + alpha * y) * log_p_zero,
        {0: residual, 1: first_derivative - log_p_zero - (y * overdispersion + mean) * shrinkage},
        {
            (0, 0): -mean * (1 + alpha * y) * shrinkage**2,
            (0, 1): mixed_derivative,
            (1, 1): second_derivative + log_p_zero + mean * shrinkage + mixed_derivative,
        },
    )


def apply_to_counts(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    """Return `function(y)` for the counts `y`, from a lookup table if that is shorter than `y`."""
    if (max_count := y.max(initial=0)) >= len(y):
        return function(y)
    return function(np.arange(max_count + 1))[y.astype(np.intp)]


def _compute_log_factorial(y: Floats) -> Floats:
    return np.asarray(gammaln(y + 1))


def _compute_log_rising_factorial(y: Floats, alpha: float) -> Floats:
    """Return Σ ln(1 + jα) over j < y, and its first two derivatives by ln α, as three rows.

    The first _SUMMED_TERMS terms are summed directly, since the closed form in gamma functions
    loses all precision as α nears 0.
    """
    term_count = min(y.max(initial=0), _MAX_SUMMED_TERMS)
    scaled = np.arange(term_count) * alpha
    terms = np.array([np.log1p(scaled), scaled / (1 + scaled), scaled / (1 + scaled) ** 2])
    prefix_sums = np.pad(terms.cumsum(axis=1), [(0, 0), (1, 0)])
    sums = prefix_sums[:, np.minimum(y, term_count).astype(np.intp)]
    if len(large_indices := np.flatnonzero(y > term_count)):
        theta = 1 / alpha
        remaining_count = y[large_indices] - term_count
        start = term_count + theta
        end = y[large_indices] + theta
        reciprocal_sum = theta * (digamma(end) - digamma(start))
        sums[0, large_indices] += gammaln(end) - gammaln(start) + remaining_count * np.log(alpha)
        sums[1, large_indices] += remaining_count - reciprocal_sum
        sums[2, large_indices] += reciprocal_sum + theta**2 * (
            polygamma(1, end) - polygamma(1, start)
        )
    return sums
