"""Ranks and shares within groups."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldstat.core.frames import sort_by_keys


def rank_rows(
    table: pl.DataFrame, keys: Sequence[str], value: str, within: Sequence[str], top: int | None
) -> pl.DataFrame:
    """Sort each group of `within` by descending `value`, then by `keys`; keep its `top` rows."""
    if top:  # Sorting is slow, so first drop the rows that cannot be in the top.
        rank = pl.col(value).fill_null(float("-inf")).rank("min", descending=True)
        is_candidate = pl.col(value) >= pl.col(value).top_k(top).min()
        table = table.filter(rank.over(within) <= top if within else is_candidate.fill_null(True))
    table = sort_by_keys(table, keys)
    table = table.sort(value, descending=True, nulls_last=True, maintain_order=True)
    table = sort_by_keys(table, within)
    return table.filter(build_row_number(within) <= top) if top else table


def compute_quotient(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """Return the correctly rounded quotient.

    Polars multiplies by the reciprocal of a scalar denominator, so that 49 / 49 is not 1.
    """

    def divide_series(operands: Sequence[pl.Series]) -> pl.Series:
        with np.errstate(invalid="ignore", divide="ignore"):
            return pl.Series(operands[0].to_numpy() / operands[1].to_numpy(), dtype=pl.Float64)

    return pl.map_batches([numerator, denominator], divide_series, pl.Float64)


def build_row_number(within: Sequence[str]) -> pl.Expr:
    """Return each row's 1-based number in its group of `within`."""
    row_number = pl.int_range(1, pl.len() + 1)
    return row_number.over(within) if within else row_number
