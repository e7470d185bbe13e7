"""Pearson's chi-square test of independence in a two-way contingency table."""

import math
from typing import Any

import polars as pl
lazy from scipy.special import chdtrc

from foldstat.stats.tables.ranking import compute_quotient


def add_pearson_residuals(
    cells: pl.DataFrame, row_total: pl.Expr, column_total: pl.Expr
) -> pl.DataFrame:
    """Add each cell's `expected` count under independence, and its Pearson `residual`.

    `cells` has the observed counts in `n`. `row_total` and `column_total` are a cell's margins.
    """
    observed = pl.col("n")
    expected = compute_quotient(row_total.cast(pl.Float64) * column_total, observed.sum())
    return cells.with_columns(expected=expected, residual=(observed - expected) / expected.sqrt())


def compute_chi_square(cells: pl.DataFrame, row_count: int, column_count: int) -> dict[str, Any]:
    """Return `chi2`, `df`, `p_value` and `cramers_v`, without a continuity correction.

    `cells` is the result of `add_pearson_residuals` for a table of `row_count` by `column_count`,
    and may omit empty cells. If `df` is 0, the other values are None.
    """
    df = max(0, row_count - 1) * (column_count - 1)
    if not df:
        return {"chi2": None, "df": 0, "p_value": None, "cramers_v": None}
    total_count = int(cells["n"].sum())
    chi2 = float((cells["residual"] ** 2).sum())
    if len(cells) < row_count * column_count:
        # An omitted cell contributes (0 − expected)² / expected, which is its expected count.
        chi2 += total_count - float(cells["expected"].sum())
    cramers_v = math.sqrt(chi2 / total_count / (min(row_count, column_count) - 1))
    return {"chi2": chi2, "df": df, "p_value": chdtrc(df, chi2), "cramers_v": cramers_v}


def has_small_expected_counts(cells: pl.DataFrame, row_count: int, column_count: int) -> bool:
    """Return whether over a fifth of the cells have `expected` under 5. Omitted cells count too."""
    return 5 * (cells["expected"] >= 5).sum() < 4 * row_count * column_count
