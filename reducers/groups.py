"""Counts, sums and orderings by group index, for states that keep an array row for each group."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.errors import InputError
from foldstat.core.key_index import GroupIndexes, index_groups
from foldstat.reducers import kernels

type Floats = NDArray[np.float64]
type Indexes = NDArray[np.int64]


def count_groups(keys: pl.DataFrame, groups: Sequence[GroupIndexes]) -> int:
    """Return the group count of a result of `index_groups`. Without keys, it is 1 or 0."""
    return len(keys) if keys.width else int(any(map(len, groups)))


def count_by_group(groups: Iterable[GroupIndexes], group_count: int) -> Indexes:
    counts = np.zeros(group_count, np.int64)
    for indexes in groups:
        kernels.count_rows(indexes, counts)
    return counts


def reserve_rows[A: np.ndarray](array: A, row_count: int) -> A:
    """Return `array`, or a copy extended with zeros, that has at least `row_count` rows."""
    if row_count <= len(array):
        return array
    # Pages that are never written take no memory, and fewer copies touch fewer pages.
    extended = np.zeros((max(row_count, 4 * len(array)), *array.shape[1:]), array.dtype)
    extended[: len(array)] = array
    return cast(A, extended)


class GroupSums:
    """Each group's running sum of one column. Null counts as 0.

    Integers and booleans give Int64, and raise InputError on overflow. Floats give a compensated
    Float64 sum. Polars sums the other types, such as Int128, Decimal and Duration.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._group_count = 0
        self._integers = np.zeros(0, np.int64)
        self._floats: Floats | None = None  # Each sum and its rounding error.
        self._other_sums: list[pl.DataFrame] = []

    def add(self, groups: GroupIndexes, column: pl.Series, group_count: int) -> None:
        self._group_count = group_count
        dtype = column.dtype
        if dtype.is_float():
            floats = np.zeros((0, 2)) if self._floats is None else self._floats
            self._floats = reserve_rows(floats, group_count)
            kernels.add_floats(groups, _to_numpy(column, pl.Float64()), self._floats)
        elif _is_int64_compatible(dtype):
            self._integers = reserve_rows(self._integers, group_count)
            try:
                kernels.add_integers(groups, _to_numpy(column, pl.Int64()), self._integers)
            except OverflowError:
                raise InputError(f"the sum of {self._name!r} exceeds 64 bits") from None
        else:
            if dtype == pl.UInt64:  # Polars' sum of this type wraps around.
                column = column.cast(pl.Int128)
            self._other_sums.append(pl.DataFrame({"group": groups, "sum": column}))
            if sum(map(len, self._other_sums)) > 4 * group_count + (1 << 20):
                self._other_sums = [self._merge_other_sums()]

    def build_series(self) -> pl.Series:
        count = self._group_count
        sums = []
        if len(self._integers) or (self._floats is None and not self._other_sums):
            sums.append(pl.Series(reserve_rows(self._integers, count)[:count]))
        if self._floats is not None:
            totals, errors = reserve_rows(self._floats, count)[:count].T
            # The rounding error of an infinite sum is NaN.
            sums.append(pl.Series(totals + np.nan_to_num(errors)))
        if self._other_sums:
            other_sums = self._merge_other_sums()
            zeros = other_sums["sum"].clear().extend_constant(0, count)
            sums.append(zeros.scatter(other_sums["group"], other_sums["sum"]))
        return functools.reduce(pl.Series.__add__, sums).alias(self._name)

    def _merge_other_sums(self) -> pl.DataFrame:
        rows = pl.concat(self._other_sums, how="vertical_relaxed")
        return rows.group_by("group").sum().sort("group")


def order_by_group(groups: GroupIndexes, group_count: int) -> tuple[Indexes, Indexes]:
    """Return a stable order of the rows by group, and where each group starts in that order."""
    sizes = count_by_group([groups], group_count)
    starts = np.cumsum(sizes) - sizes
    order = np.empty(len(groups), np.int64)
    kernels.order_rows(groups, starts.copy(), order)
    return order, starts


def group_rows_by_keys(
    keys: pl.DataFrame, row_count: int
) -> tuple[pl.DataFrame, Indexes | slice, Indexes]:
    """Return the distinct keys, a row order sorted by group, and each group's start in that order.

    Without key columns there is one group, or none if `row_count` is 0.
    """
    if not keys.width:
        return keys, slice(None), np.zeros(min(row_count, 1), np.int64)
    distinct_keys, (groups,) = index_groups([keys], keys.columns)
    return distinct_keys, *order_by_group(groups, len(distinct_keys))


def get_weights(block: pl.DataFrame, weight: str | None) -> Floats:
    """Return the column `weight` of `block`, or ones (which take no memory) if it is None."""
    if weight is None:
        return np.broadcast_to(1.0, len(block))
    return _to_numpy(block.get_column(weight), pl.Float64())


def _is_int64_compatible(dtype: pl.DataType) -> bool:
    is_wide = dtype in (pl.UInt64, pl.Int128, pl.UInt128)
    return (dtype.is_integer() and not is_wide) or dtype in (pl.Boolean, pl.Null)


def _to_numpy(column: pl.Series, dtype: pl.DataType) -> NDArray[Any]:
    if column.dtype != dtype:
        column = column.cast(dtype)
    return (column.fill_null(0) if column.has_nulls() else column).to_numpy()
