"""Proportions in a survey's domains: directly standardized, and compared with a reference."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldstat.reducers.groups import Floats, Indexes
from foldstat.stats.inference.distributions import compute_t_intervals, compute_t_p_values
from foldstat.stats.inference.domains import CellValues, Domains, Scores

COMPARISON_COLUMNS = [
    *("difference", "difference_std_error", "difference_ci_low", "difference_ci_high"),
    *("p_value", "ratio", "ratio_ci_low", "ratio_ci_high", "ratio_p_value"),
]


def estimate_standardized_proportions(
    domains: Domains, outcomes: CellValues, band_column: str, band_shares: Sequence[float]
) -> tuple[Floats, Scores]:
    """Return the mean of each domain's rates in the bands, weighted by `band_shares`.

    The cells' `band_column` indexes `band_shares`. A domain that lacks a band gives NaN.
    """
    bands = Domains(domains.cells, [*domains.keys.columns, band_column])
    rates, scores = bands.estimate_means(outcomes)
    cell_shares = np.array(band_shares)[domains.cells[band_column].to_numpy()]
    is_first = pl.Series(bands.indexes).is_first_distinct().to_numpy()
    proportions = domains.sum_values(is_first * cell_shares * rates[bands.indexes]).clip(0, 1)
    proportions[domains.sum_values(is_first) < len(band_shares)] = np.nan
    return proportions, scores.scale_by(cell_shares)


def compare_proportions(
    domains: Domains,
    proportions: Floats,
    scores: Scores,
    pairs: tuple[Indexes, Indexes],
    level: float,
) -> pl.DataFrame:
    """Return a row for each of `pairs`: the indexes of some domains, and those of their references.

    It has the difference and the ratio of the `proportions`, each with its interval and p-value.
    The ratio's are on the log scale. As in R's `svyttest`, a pair loses one degree of freedom.
    """
    values, references = proportions[pairs[0]], proportions[pairs[1]]
    combinations = np.tile(np.arange(len(values)), 2)

    def test_contrast(estimates: Floats, *derivatives: Floats) -> tuple[Floats, ...]:
        variances, df = domains.compute_combined_variances(
            scores, combinations, np.concatenate(pairs), np.concatenate(derivatives)
        )
        std_errors = np.sqrt(variances)
        low, high = compute_t_intervals(estimates, std_errors, df - 1, level)
        return estimates, std_errors, low, high, compute_t_p_values(estimates, std_errors, df - 1)

    ones = np.ones(len(values))
    with np.errstate(all="ignore"):
        difference = test_contrast(values - references, ones, -ones)
        _, _, low, high, p_values = test_contrast(
            np.log(values / references), 1 / values, -1 / references
        )
        ratio = values / references, np.exp(low), np.exp(high), p_values
    return pl.DataFrame(dict(zip(COMPARISON_COLUMNS, (*difference, *ratio), strict=True)))
