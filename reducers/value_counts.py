"""The frequency of each distinct value, from which exact percentiles are computed."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.key_index import GroupIndexes, index_groups
from foldstat.reducers import kernels
from foldstat.reducers.groups import Floats, GroupSums, Indexes, count_by_group
from foldstat.reducers.state import Accumulator, MergeBuffer, State, assign_partitions, to_key_list

# Weights are summed as integers, so that no order of addition can change a percentile.
WEIGHT_SCALE = 10**12
MIN_WEIGHT, MAX_WEIGHT = 1e-9, 1e12
_MAX_INSERTION_SORT_VALUES = 48
_MAX_BUFFER_BYTES = 320 << 20  # Merging mostly distinct values frees no memory.


class ValueCounts(State):
    """For each group, each distinct value's count and, optionally, its sum of weights.

    Create it with `of`, and read it with `percentiles`. Its memory is proportional to the number
    of distinct pairs of a group and a value.

    >>> block = pl.DataFrame({"x": [1, 2, 2, 10]})
    >>> ValueCounts.of(block, "x").percentiles([50, 90]).rows()
    [(4, 2.0, 7.600000000000001)]
    """

    keys: pl.DataFrame  # A row for each group.
    values: Floats
    weights: pl.DataFrame | None  # One Int128 column, in units of 1 / WEIGHT_SCALE.
    # Before a merge, each value is one row, and `groups` holds its index into `keys`.
    groups: GroupIndexes | None = None
    # After it, group i's distinct values ascend from `bounds[i]` to `bounds[i + 1]`.
    bounds: Indexes | None = None
    counts: Indexes | None = None

    @classmethod
    def of(
        cls,
        block: pl.DataFrame,
        value: str,
        by: str | Sequence[str] = (),
        weight: str | None = None,
    ) -> Self:
        """Return the state of one block.

        Args:
            block: The input rows. It may be empty.
            value: The name of a numeric column, whose values must not be null.
            by: The name or names of the key columns. By default, all rows are one group.
            weight: The name of a column of weights from MIN_WEIGHT to MAX_WEIGHT. The caller
                must validate that range. By default, the percentiles are unweighted.

        Raises:
            polars.exceptions.ColumnNotFoundError: If `block` lacks a named column.
            polars.exceptions.InvalidOperationError: If `value` cannot be cast to Float64.
        """
        keys, (groups,) = index_groups([block], to_key_list(by))
        weights = None
        if weight:
            integer_part = pl.col(weight).floor()
            fraction = ((pl.col(weight) - integer_part) * WEIGHT_SCALE).round()
            weights = block.select(
                weight=integer_part.cast(pl.Int128) * WEIGHT_SCALE + fraction.cast(pl.Int128)
            )
        return cls(keys, block.get_column(value).cast(pl.Float64).to_numpy(), weights, groups)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1 and states[0].bounds is not None:
            return states[0]
        keys, key_indexes = index_groups([state.keys for state in states], states[0].keys.columns)
        sources = list(zip(states, key_indexes, strict=True))
        group_count = len(keys) if keys.width else int(any(len(state.values) for state in states))
        bounds, values, counts = _count_distinct(sources, group_count)
        weight_sums = GroupSums("weight")
        for state, new_indexes in sources:
            if state.counts is None and state.weights is None:
                continue
            indexes = state.map_groups(new_indexes)
            if state.counts is not None:  # Each of its values has been counted once so far.
                repeated = np.flatnonzero(state.counts > 1)
                targets = _locate_values(indexes[repeated], state.values[repeated], bounds, values)
                kernels.add_integers(targets, state.counts[repeated] - 1, counts)
            if state.weights is not None:
                targets = _locate_values(indexes, state.values, bounds, values)
                weight_sums.add(targets, state.weights.to_series(), len(values))
        sums = None if states[0].weights is None else weight_sums.build_series().to_frame()
        return cls(keys, values, sums, None, bounds, counts)

    def create_accumulator(self) -> Accumulator[Self]:
        return MergeBuffer(_MAX_BUFFER_BYTES)

    def partition_by_key(self, count: int) -> list[Self]:
        """Partition by key, so that one reducer has all values of a group for `percentiles`."""
        if not self.keys.width:
            return [self]
        merged = self.merge([self])
        return [merged._select_groups(groups) for groups in assign_partitions(merged.keys, count)]

    def percentiles(self, levels: Sequence[float], divisor: int = 1) -> pl.DataFrame:
        """Compute numpy's `linear` percentiles or, with weights, its `inverted_cdf` percentiles.

        Args:
            levels: The percentile levels, from 0 to 100. The caller must validate that range.
            divisor: Each percentile is divided by it; 100 converts cents to dollars.

        Returns:
            One row for each group, sorted by key: the keys, the row count `n`, and a column such
            as `p50` for each level.
        """
        merged = self.merge([self])
        assert merged.bounds is not None and merged.counts is not None
        values = merged.values
        ends = merged.bounds[1:] - 1
        cumulative_counts = np.cumsum(merged.counts)
        n = np.diff(cumulative_counts[ends], prepend=0)
        columns = {**merged.keys.to_dict(), "n": n}
        cumulative_weights = (
            None if merged.weights is None else merged.weights.to_series().cum_sum()
        )
        for level in levels:
            if cumulative_weights is None:
                position = (n - 1) * (level / 100)
                rank = cumulative_counts[ends] - n + np.floor(position).astype(np.int64)
                lower = values[np.searchsorted(cumulative_counts, rank, side="right")]
                upper = values[
                    np.minimum(np.searchsorted(cumulative_counts, rank + 1, side="right"), ends)
                ]
                percentile = lower + (upper - lower) * (position % 1)
            else:
                percentile = values[
                    _find_weighted_quantiles(cumulative_weights, ends, Fraction(str(level)) / 100)
                ]
            columns[format_percentile_name(level)] = percentile / divisor
        return pl.DataFrame(columns).sort(merged.keys.columns or "n")

    def map_groups(self, key_indexes: GroupIndexes) -> GroupIndexes:
        """Return each value's group, given the new group index of each row of `keys`."""
        if not self.keys.width:
            return np.zeros(len(self.values), np.int32)
        if self.bounds is not None:
            return np.repeat(key_indexes, np.diff(self.bounds))
        assert self.groups is not None
        return key_indexes.take(self.groups)

    def _select_groups(self, groups: Indexes) -> Self:
        """Return the groups of a merged state that have the indexes `groups`."""
        assert self.bounds is not None and self.counts is not None
        sizes = np.diff(self.bounds)[groups]
        bounds = np.append(0, np.cumsum(sizes))
        rows = np.repeat(self.bounds[groups] - bounds[:-1], sizes) + np.arange(bounds[-1])
        weights = None if self.weights is None else self.weights[rows]
        keys = self.keys[groups]
        counts = self.counts[rows]
        return type(self)(keys, self.values[rows], weights, None, bounds, counts)


def format_percentile_name(level: float) -> str:
    return f"p{level:.12g}"


def _count_distinct(
    sources: Sequence[tuple[ValueCounts, GroupIndexes]], group_count: int
) -> tuple[Indexes, Floats, Indexes]:
    """Return the bounds, values and counts of a merged state in which each value counts once.

    Each source is a state and the merged group index of each row of its keys.
    """
    sizes = count_by_group((state.map_groups(indexes) for state, indexes in sources), group_count)
    bounds = np.append(0, np.cumsum(sizes))
    values = np.empty(bounds[-1] + 1)  # One extra element, for prefetching.
    cursors = bounds[:-1].copy()
    for state, indexes in sources:
        kernels.distribute_values(state.map_groups(indexes), state.values, cursors, values)
    kernels.sort_short_segments(bounds, values, _MAX_INSERTION_SORT_VALUES)
    for group in np.flatnonzero(sizes > _MAX_INSERTION_SORT_VALUES).tolist():
        values[bounds[group] : bounds[group + 1]].sort()
    counts = np.empty(len(values), np.int64)
    kernels.count_runs(bounds, values, counts)
    values.resize(bounds[-1], refcheck=False)
    counts.resize(bounds[-1], refcheck=False)
    return bounds, values, counts


def _locate_values(
    groups: GroupIndexes, sources: Floats, bounds: Indexes, values: Floats
) -> GroupIndexes:
    indexes = np.empty(len(groups), np.int32)
    kernels.locate_values(groups, sources, bounds, values, indexes)
    return indexes


def _find_weighted_quantiles(
    cumulative_weights: pl.Series, ends: np.ndarray, fraction: Fraction
) -> np.ndarray:
    """Return each group's first index at which the weight reaches `fraction` of its total."""
    end_weights = cumulative_weights.gather(ends).to_list()
    targets = [
        start + max(1, -((start - end) * fraction.numerator // fraction.denominator))  # Ceiling.
        for start, end in zip([0, *end_weights], end_weights, strict=False)
    ]
    return cumulative_weights.search_sorted(pl.Series(targets, dtype=pl.Int128), "left").to_numpy()
