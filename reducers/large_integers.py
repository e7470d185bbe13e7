"""The part of each group's sum, minimum and maximum that Float64 would lose."""

from collections.abc import Sequence
from typing import Self

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.integers import MIN_LARGE_INTEGER
from foldstat.reducers.state import State, partition_rows

ROUNDING_ERROR = make_internal_name("rounding error")
MINIMUM = make_internal_name("exact minimum")
MAXIMUM = make_internal_name("exact maximum")
FLOAT_COUNT = make_internal_name("float count")


class LargeIntegers(State):
    """Totals over only the values of 2⁵³ or more in magnitude, so that it is usually empty.

    `rows` has the keys `by`, the sum of the integers' ROUNDING_ERROR as floats, their MINIMUM and
    MAXIMUM, and the FLOAT_COUNT of such values that are no integers, as 1e20 is not.
    """

    by: list[str]
    rows: pl.DataFrame

    @classmethod
    def from_block(cls, block: pl.DataFrame, by: list[str], value: str, exact: pl.Expr) -> Self:
        """Return the state of the floats `value`, given the `exact` value of each large integer."""
        floats, integers = pl.col(value), pl.col(MINIMUM)
        rows = block.filter(floats.abs() >= MIN_LARGE_INTEGER)
        rows = rows.with_columns(exact.cast(pl.Int128).alias(MINIMUM)).select(
            *by,
            (integers - floats.cast(pl.Int128, strict=False)).alias(ROUNDING_ERROR),
            integers,
            integers.alias(MAXIMUM),
            integers.is_null().cast(pl.Int64).alias(FLOAT_COUNT),
        )
        return cls(by, rows)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        by = states[0].by
        rows = pl.concat([state.rows for state in states], how="vertical_relaxed")
        totals = [
            pl.col(ROUNDING_ERROR).sum(),
            pl.col(MINIMUM).min(),
            pl.col(MAXIMUM).max(),
            pl.col(FLOAT_COUNT).sum(),
        ]
        return cls(by, rows.group_by(by).agg(totals) if by else rows.select(totals)[: len(rows)])

    def partition_by_key(self, count: int) -> list[Self]:
        return [self.replace(rows=rows) for rows in partition_rows(self.rows, self.by, count)]
