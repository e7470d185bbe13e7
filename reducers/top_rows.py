"""The top rows of each key."""

from collections.abc import Sequence
from typing import Self

import polars as pl

from foldstat.reducers.state import State, partition_rows


class TopRows(State):
    """For each key, the `count` rows with the highest score. The other columns break ties.

    >>> block = pl.DataFrame({"user": ["a", "a", "a"], "item": [3, 2, 1], "score": [5, 9, 5]})
    >>> TopRows.from_block(block, "user", "score", 2).rows.rows()
    [('a', 2, 9), ('a', 1, 5)]
    """

    key: str
    score: str
    count: int
    rows: pl.DataFrame  # Sorted by key and rank.

    @classmethod
    def from_block(cls, block: pl.DataFrame, key: str, score: str, count: int) -> Self:
        sort_columns = list(dict.fromkeys([key, score, *block.columns]))
        ranked = block.sort(sort_columns, descending=[name == score for name in sort_columns])
        return cls(key, score, count, ranked.filter(rank_within_key(key) <= count))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        first = states[0]
        rows = pl.concat(state.rows for state in states)
        return cls.from_block(rows, first.key, first.score, first.count)

    def partition_by_key(self, count: int) -> list[Self]:
        return [self.replace(rows=rows) for rows in partition_rows(self.rows, [self.key], count)]


def rank_within_key(key: str) -> pl.Expr:
    """Return an expression for each row's rank, from 1, within its run of equal `key` values."""
    row = pl.int_range(pl.len())
    is_run_start = (row == 0) | pl.col(key).ne_missing(pl.col(key).shift())
    return row - pl.when(is_run_start).then(row).forward_fill() + 1
