"""Shares, means and quantiles in a survey's domains, as tables with a row for each domain."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.reducers.groups import Floats
from foldstat.stats.inference.distributions import (
    compute_logit_intervals,
    compute_t_critical_value,
    compute_t_intervals,
)
from foldstat.stats.inference.domains import CellValues, Domains, Scores
from foldstat.stats.inference.survey_cells import RECORD_COUNT, SCATTER, WEIGHT_SUM

ESTIMATE_SUFFIXES = ("std_error", "ci_low", "ci_high")
TOTAL_COLUMNS = ["total", *(f"total_{suffix}" for suffix in ESTIMATE_SUFFIXES)]
_TIE_TOLERANCE = 1e-13  # So that the rounding of a sum of weights does not move a quantile.


def describe_proportions(
    domains: Domains, proportions: Floats, scores: Scores, level: float
) -> dict[str, Floats]:
    """Return the columns ESTIMATE_SUFFIXES of `proportions`, with intervals on the logit scale."""
    std_errors = np.sqrt(domains.compute_variances(scores))
    std_errors[np.isin(proportions, (0, 1))] = 0
    std_errors[np.isnan(proportions)] = np.nan
    intervals = compute_logit_intervals(proportions, std_errors, domains.df, level)
    return dict(zip(ESTIMATE_SUFFIXES, (std_errors, *intervals), strict=True))


def describe_totals(domains: Domains, values: CellValues, level: float) -> list[Floats]:
    """Return the weighted totals of `values`, followed by their ESTIMATE_SUFFIXES."""
    totals, scores = domains.estimate_totals(values)
    std_errors = np.sqrt(domains.compute_variances(scores))
    return [totals, std_errors, *compute_t_intervals(totals, std_errors, domains.df, level)]


def summarize_share(domains: Domains, is_member: NDArray[np.bool_], level: float) -> pl.DataFrame:
    """Return the share of the cells that `is_member` flags, with its total and design effect."""
    values = CellValues.from_constants(is_member)
    shares, scores = domains.estimate_means(values)
    columns = describe_proportions(domains, shares, scores, level)
    totals = describe_totals(domains, values, level)
    with np.errstate(all="ignore"):
        simple_variances = shares * (1 - shares) / (domains.record_counts - 1)
        design_effects = columns["std_error"] ** 2 / simple_variances
    record_counts = domains.sum_values(domains.cells[RECORD_COUNT].to_numpy() * is_member)
    return domains.build_table(
        n=record_counts.astype(np.int64),
        estimate=shares,
        **columns,
        population=totals[0],
        **dict(zip(TOTAL_COLUMNS, totals, strict=True)),
        design_effect=design_effects,
    )


def summarize_mean(domains: Domains, level: float) -> pl.DataFrame:
    """Return the mean of the cells' numeric variable, with its total and design effect."""
    values = CellValues.from_moments(domains.cells)
    means, scores = domains.estimate_means(values)
    variances = domains.compute_variances(scores)
    low, high = compute_t_intervals(means, np.sqrt(variances), domains.df, level)
    deviations = values.mean - means[domains.indexes]
    between_scatter = domains.cells[WEIGHT_SUM].to_numpy() * deviations**2
    scatter = domains.sum_values(domains.cells[SCATTER].to_numpy() + between_scatter)
    with np.errstate(all="ignore"):
        design_effects = variances / (scatter / domains.weights / (domains.record_counts - 1))
    return domains.build_table(
        n=domains.record_counts,
        estimate=means,
        std_error=np.sqrt(variances),
        ci_low=low,
        ci_high=high,
        population=domains.weights,
        **dict(zip(TOTAL_COLUMNS, describe_totals(domains, values, level), strict=True)),
        design_effect=design_effects,
    )


def summarize_quantile(
    domains: Domains, values: Floats, probability: float, level: float
) -> pl.DataFrame:
    """Return a quantile of the cells' `values`, with Woodruff's (1952) interval.

    That is the interval of the share up to the quantile, mapped back through the distribution.
    """
    order = np.lexsort((values, domains.indexes))
    weights = domains.cells[WEIGHT_SUM].to_numpy()
    starts = np.searchsorted(domains.indexes[order], np.arange(1, domains.count))
    cells_by_domain = np.split(order, starts)[: domains.count]

    def find_quantiles(probabilities: Floats) -> Floats:
        quantiles = np.full(domains.count, np.nan)
        for index, cells in enumerate(cells_by_domain):
            if 0 <= probabilities[index] <= 1:
                cumulative_weights = np.cumsum(weights[cells])
                target = cumulative_weights[-1] * probabilities[index] * (1 - _TIE_TOLERANCE)
                quantiles[index] = values[cells[np.searchsorted(cumulative_weights, target)]]
        return quantiles

    quantiles = find_quantiles(np.full(domains.count, probability))
    is_below = CellValues.from_constants(values <= quantiles[domains.indexes])
    shares, scores = domains.estimate_means(is_below)
    share_errors = np.sqrt(domains.compute_variances(scores))
    low, high = map(find_quantiles, compute_t_intervals(shares, share_errors, domains.df, level))
    return domains.build_table(
        n=domains.record_counts,
        estimate=quantiles,
        std_error=(high - low) / (2 * compute_t_critical_value(domains.df, level)),
        ci_low=low,
        ci_high=high,
        population=domains.weights,
    )
