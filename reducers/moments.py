"""Means, covariances and ranges."""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.key_index import GroupIndexes, index_groups
from foldstat.reducers import kernels
from foldstat.reducers.groups import (
    Floats,
    Indexes,
    count_by_group,
    count_groups,
    get_weights,
    order_by_group,
)
from foldstat.reducers.state import (
    MERGE_BYTES,
    Accumulator,
    MergeBuffer,
    State,
    assign_partitions,
    to_key_list,
)

_MAX_PAIRWISE_VARIABLES = 3  # With more, one matrix product for each group is faster.
_MAX_BUFFERED_VARIABLES = 32


class Moments(State):
    """Centred moments of several variables, by group. Create it with `of`.

    The first axis of every array is the group, in the order of `keys`. The other axes are the
    variables, in the order of `names`.

    The mean is `origin + offset`, where the origin is one of the group's values. So a constant
    has a scatter of exactly 0, and a large mean does not reduce the precision of a small variance.

    Attributes:
        keys: One row for each group, in unspecified order. It has no columns if `by` is empty.
        n: The row count, with shape (groups,).
        weight: The sum of weights, with shape (groups,).
        scatter: The weighted sum of outer products of deviations from the mean, with shape
            (groups, variables, variables).
        low: The minimum, with shape (groups, variables).
        high: The maximum, with shape (groups, variables).

    >>> moments = Moments.of(pl.DataFrame({"x": [1.0, 2.0, 6.0]}), ["x"])
    >>> moments.mean.tolist(), moments.covariance().round(9).tolist()
    ([[3.0]], [[[7.0]]])
    """

    keys: pl.DataFrame
    n: Indexes
    weight: Floats
    origin: Floats
    offset: Floats
    scatter: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(
        cls,
        block: pl.DataFrame,
        names: Sequence[str],
        by: str | Sequence[str] = (),
        weight: str | None = None,
    ) -> Self:
        """Return the state of one block. An empty block gives a state with no groups.

        Args:
            block: The input rows.
            names: The numeric columns to use as variables. Their values must not be null.
            by: The name or names of the key columns. By default, all rows are one group.
            weight: The name of a column of positive weights. By default, each weight is 1.

        Raises:
            polars.exceptions.ColumnNotFoundError: If `block` lacks a named column.
            polars.exceptions.InvalidOperationError: If a variable cannot be cast to Float64.
        """
        columns = [block.get_column(name).cast(pl.Float64).to_numpy() for name in names]
        keys = pl.DataFrame([block.get_column(name) for name in to_key_list(by)])
        return cls._from_columns(columns, keys, get_weights(block, weight))

    @classmethod
    def of_array(cls, values: Floats, keys: pl.DataFrame, weights: Floats) -> Self:
        """Return the state of a matrix, as `of` does for a block.

        Args:
            values: The observations, with shape (rows, variables).
            keys: Each row's keys, or a frame without columns for one group.
            weights: Each row's positive weight.

        Raises:
            ValueError: If the arguments have different row counts.
        """
        columns = list(np.asarray(values, np.float64).T)
        return cls._from_columns(columns, keys, np.asarray(weights, np.float64))

    @classmethod
    def _from_columns(cls, columns: list[Floats], keys: pl.DataFrame, weights: Floats) -> Self:
        if keys.width:
            keys, (groups,) = index_groups([keys], keys.columns)
        else:
            keys = pl.DataFrame()
            groups = np.zeros(len(weights), np.int32)
        return cls.of_groups(columns, keys, groups, weights)

    @classmethod
    def of_groups(
        cls, columns: list[Floats], keys: pl.DataFrame, groups: GroupIndexes, weights: Floats
    ) -> Self:
        """Return the state of rows whose `groups` index the distinct `keys`, and cover them all."""
        group_count = count_groups(keys, [groups])
        counts = count_by_group([groups], group_count)
        return cls(keys, counts, *_compute_moments(columns, weights, groups, group_count))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        counts, weights, origins, offsets, scatters, lows, highs = (
            np.concatenate([getattr(state, name) for state in states])
            for name in cls.list_field_names()[1:]
        )
        keys, indexes = index_groups([state.keys for state in states], states[0].keys.columns)
        groups = np.concatenate(indexes) if keys.width else np.zeros(len(counts), np.int32)
        group_count = count_groups(keys, [groups])
        order, starts = order_by_group(groups, group_count)
        origin = origins[order[starts]]
        means = (origins - origin[groups]) + offsets
        weight, first_mean, offset, between_scatter, _, _ = _compute_moments(
            list(means.T), weights, groups, group_count
        )
        return cls(
            keys,
            np.add.reduceat(counts[order], starts),
            weight,
            origin,
            first_mean + offset,
            np.add.reduceat(scatters[order], starts) + between_scatter,
            np.minimum.reduceat(lows[order], starts),
            np.maximum.reduceat(highs[order], starts),
        )

    def create_accumulator(self) -> Accumulator[Self]:
        """Buffer few states of many variables: they are large, and `merge` copies them twice."""
        is_wide = self.origin.shape[1] > _MAX_BUFFERED_VARIABLES
        return MergeBuffer(MERGE_BYTES) if is_wide else super().create_accumulator()

    def partition_by_key(self, count: int) -> list[Self]:
        if not self.keys.width:
            return [self]
        return [self.take(groups) for groups in assign_partitions(self.keys, count)]

    def take(self, groups: Indexes) -> Self:
        """Return the state of the groups with the indexes `groups`, in that order."""
        keys = self.keys[groups] if self.keys.width else self.keys
        return type(self)(
            keys, *(getattr(self, name)[groups] for name in self.list_field_names()[1:])
        )

    @property
    def mean(self) -> Floats:
        """The weighted mean, with shape (groups, variables)."""
        return self.origin + self.offset

    def covariance(self) -> Floats:
        """Return the sample covariances, with shape (groups, variables, variables).

        The denominator is n − 1, and only the ratios of the weights matter. A group of one row
        gives NaN.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = self.n / (self.n - 1) / self.weight
            return np.asarray(self.scatter * scale[:, None, None])

    def std(self) -> Floats:
        """Return the square roots of the variances in `covariance`: shape (groups, variables)."""
        return np.asarray(np.sqrt(np.diagonal(self.covariance(), axis1=1, axis2=2)))

    def correlation(self) -> Floats:
        """Return Pearson's correlations, with shape (groups, variables, variables).

        A correlation is NaN if either variable is constant in the group.
        """
        norms = np.sqrt(np.diagonal(self.scatter, axis1=1, axis2=2))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.clip(self.scatter / norms[:, :, None] / norms[:, None, :], -1, 1))

    def table(self, **columns: Floats | Indexes) -> pl.DataFrame:
        """Return a frame with one row for each group: `keys`, then `columns`.

        Args:
            columns: For each output column, an array with shape (groups,).

        Raises:
            polars.exceptions.ShapeError: If the columns have different lengths.
        """
        return pl.DataFrame({**self.keys.to_dict(), **columns})


def _compute_moments(
    columns: list[Floats], weights: Floats, groups: GroupIndexes, group_count: int
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """Return each group's weight, origin, offset, scatter, minimum and maximum, in two passes."""
    weight_sums = np.zeros((group_count, 2))
    kernels.add_floats(groups, weights, weight_sums)
    weight = weight_sums.sum(axis=1)
    moments = np.empty((len(columns), group_count, 4))
    moments[:] = [np.nan, 0, np.inf, -np.inf]
    for column, moment in zip(columns, moments, strict=True):
        kernels.add_first_moments(groups, column, weights, moment)
    origin, offset, low, high = np.ascontiguousarray(moments.transpose(2, 1, 0))
    offset /= weight[:, None]
    deviations = np.empty((len(columns), len(groups)))
    for index, column in enumerate(columns):
        kernels.center_values(groups, column, origin[:, index], offset[:, index], deviations[index])
    is_unweighted = weights.strides == (0,) and weights[:1].sum() == 1
    if not is_unweighted:
        deviations *= np.sqrt(weights)
    return weight, origin, offset, _compute_scatter(deviations, groups, group_count), low, high


def _compute_scatter(deviations: Floats, groups: GroupIndexes, group_count: int) -> Floats:
    """Return each group's sum of outer products. `deviations` has a row for each variable."""
    width = len(deviations)
    if group_count == 1:
        return np.asarray(deviations @ deviations.T)[None]
    scatter = np.empty((group_count, width, width))
    if width > _MAX_PAIRWISE_VARIABLES and 32 * group_count < len(groups):
        order, starts = order_by_group(groups, group_count)
        for group, members in enumerate(np.split(deviations[:, order], starts[1:], axis=1)):
            scatter[group] = members @ members.T
        return scatter
    for i, j in itertools.combinations_with_replacement(range(width), 2):
        totals = np.zeros(group_count)
        kernels.add_products(groups, deviations[i], deviations[j], totals)
        scatter[:, i, j] = scatter[:, j, i] = totals
    return scatter
