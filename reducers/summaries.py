"""The count, sum, standard deviation and range of one variable, by group."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.key_index import GroupIndexes
from foldstat.reducers import kernels
from foldstat.reducers.groups import Floats, get_weights, reserve_rows
from foldstat.reducers.kernels import SUMMARY_COLUMNS
from foldstat.reducers.keyed_state import GroupTotals, KeyedState
from foldstat.reducers.state import assign_partitions, partition_rows, to_key_list

STATISTICS = ["n", "weight", "sum", "mean", "std", "min", "max"]
SUM_PARTS = ["units", "cents", "remainder"]  # The first two are integers.
_VALUE, _WEIGHT = make_internal_name("summarized value"), make_internal_name("summarized weight")
_EMPTY_SUMMARY = [{"min": np.inf, "max": -np.inf}.get(name, 0.0) for name in SUMMARY_COLUMNS]


class Summaries(KeyedState):
    """Stores a sum as units, cents and a remainder, so counts and money are exact in any order.

    >>> block = pl.DataFrame({"donor": ["a", "a"], "x": [0.1, 0.2]})
    >>> table = Summaries.from_block(block, "x", "donor").build_table()
    >>> table.select("donor", "n", "sum", "max").rows()
    [('a', 2, 0.3, 0.2)]
    """

    # Before a merge, `rows` has each row's keys, value and weight, and this is None. After it,
    # `rows` has each group's keys, and this has its SUMMARY_COLUMNS.
    summaries: Floats | None = None

    @classmethod
    def from_block(
        cls,
        block: pl.DataFrame,
        value: str,
        by: str | Sequence[str] = (),
        weight: str | None = None,
    ) -> Self:
        """Return the state of `block`. Values must not be null, and weights must be positive."""
        columns = {name: block.get_column(name) for name in to_key_list(by)}
        columns[_VALUE] = block.get_column(value).cast(pl.Float64)
        if weight:
            columns[_WEIGHT] = block.get_column(weight)
        return cls(to_key_list(by), pl.DataFrame(columns))

    def create_totals(self) -> GroupTotals[Self]:
        return _GroupSummaries(type(self))

    def is_grouped(self) -> bool:
        return self.summaries is not None

    def count_rows(self) -> int:
        return len(self.rows if self.summaries is None else self.summaries)

    def partition_by_key(self, count: int) -> list[Self]:
        if not self.by:
            return [self]
        if self.summaries is None:
            return [self.replace(rows=rows) for rows in partition_rows(self.rows, self.by, count)]
        return [
            type(self)(self.by, self.rows[rows], self.summaries[rows])
            for rows in assign_partitions(self.rows[self.by], count)
        ]

    def build_table(self, statistics: Sequence[str] = STATISTICS) -> pl.DataFrame:
        """Return the keys, then `statistics`, in unspecified row order.

        They are among STATISTICS and SUM_PARTS.

        The variance's denominator is n − 1, and only the ratios of the weights affect it.
        """
        merged = self.merge([self])
        assert merged.summaries is not None
        columns = [
            pl.Series(name, _compute_statistic(merged.summaries, name), nan_to_null=True)
            for name in statistics
        ]
        return pl.DataFrame([*merged.rows.get_columns(), *columns])


class _GroupSummaries[S: Summaries]:
    def __init__(self, state_type: type[S]) -> None:
        self._type = state_type
        self.group_bytes = 8 * len(SUMMARY_COLUMNS)
        self._group_count = 0
        self._summaries = np.zeros((0, len(SUMMARY_COLUMNS)))

    def add(self, state: S, groups: GroupIndexes, group_count: int) -> None:
        if not len(groups):  # An empty state without keys must not create a group.
            return
        self._summaries = reserve_rows(self._summaries, group_count)
        self._summaries[self._group_count : group_count] = _EMPTY_SUMMARY
        self._group_count = group_count
        if state.summaries is not None:
            kernels.merge_summaries(groups, state.summaries, self._summaries)
        else:
            values = state.rows.get_column(_VALUE).to_numpy()
            weights = get_weights(state.rows, _WEIGHT if _WEIGHT in state.rows else None)
            kernels.summarize_values(groups, values, weights, self._summaries)

    def build_state(self, keys: pl.DataFrame) -> S:
        return self._type(keys.columns, keys, self._summaries[: self._group_count])


def _get_column(summaries: Floats, name: str) -> Floats:
    return summaries[:, SUMMARY_COLUMNS.index(name)]


def _compute_sums(summaries: Floats) -> Floats:
    sums = np.empty(len(summaries))
    kernels.compute_sums(summaries, sums)
    return sums


def _compute_statistic(summaries: Floats, name: str) -> np.ndarray:
    count, weight, scatter, low, high = (
        _get_column(summaries, column) for column in ("n", "weight", "scatter", "min", "max")
    )
    match name:
        case "n":
            return count.astype(np.int64)
        case "sum":
            return _compute_sums(summaries)
        case "mean":
            mean = np.clip(_compute_sums(summaries) / weight, low, high)
            return np.asarray(mean + 0.0)  # Turns -0.0 into 0.0.
        case "std":
            variance = np.where(low < high, scatter / weight, 0)
            with np.errstate(invalid="ignore"):  # NaN for a group of one row.
                return np.asarray(np.sqrt(variance * count / (count - 1)))
    return np.ascontiguousarray(_get_column(summaries, name))
