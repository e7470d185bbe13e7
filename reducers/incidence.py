"""A sparse incidence matrix of groups and items, with keys for its rows and columns."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.key_index import index_groups
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.state import State

type Codes = NDArray[np.uint32]


class IncidenceMatrix(State):
    """The distinct pairs of a group and an item, sorted by group. A pair takes 8 bytes.

    >>> block = pl.DataFrame({"user": ["a", "b", "a"], "item": [7, 7, 7]})
    >>> links = IncidenceMatrix.from_block(block, ["user"], ["item"])
    >>> links.groups["user"].to_list(), links.group_indexes.tolist(), links.item_indexes.tolist()
    (['a', 'b'], [0, 1], [0, 0])
    """

    groups: pl.DataFrame
    items: pl.DataFrame
    cells: Indexes  # High 32 bits: the row index in `groups`. Low 32 bits: that in `items`.
    values: Floats | None = None  # For each cell, the sum of its values and their count.

    @classmethod
    def from_block(
        cls, block: pl.DataFrame, group: Sequence[str], item: Sequence[str], value: str = ""
    ) -> Self:
        groups, rows = factorize_rows(block[list(group)])
        items, columns = factorize_rows(block[list(item)])
        values = np.column_stack([block[value].to_numpy(), np.ones(len(block))]) if value else None
        return cls(groups, items, *_deduplicate_cells(pack_index_pairs(rows, columns), values))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        groups, rows = _merge_keys([state.groups for state in states])
        items, columns = _merge_keys([state.items for state in states])
        cells = np.concatenate(
            [
                pack_index_pairs(row[state.group_indexes], column[state.item_indexes])
                for state, row, column in zip(states, rows, columns, strict=True)
            ]
        )
        values = [state.values for state in states if state.values is not None]
        return cls(
            groups, items, *_deduplicate_cells(cells, np.concatenate(values) if values else None)
        )

    def partition_by_key(self, count: int) -> list[Self]:
        """Partition by group key, so that all pairs of a group are in one partition."""
        buckets = self.groups.hash_rows(seed=0).to_numpy() % count
        return [self._select_groups(buckets == bucket) for bucket in range(count)]

    @property
    def group_indexes(self) -> Indexes:
        return self.cells >> 32

    @property
    def item_indexes(self) -> Indexes:
        return self.cells & 0xFFFFFFFF

    def _select_groups(self, group_mask: NDArray[np.bool]) -> Self:
        cell_mask = group_mask[self.group_indexes]
        rows, columns = self.group_indexes[cell_mask], self.item_indexes[cell_mask]
        item_mask = np.bincount(columns, minlength=len(self.items)) > 0
        cells = pack_index_pairs((group_mask.cumsum() - 1)[rows], (item_mask.cumsum() - 1)[columns])
        values = None if self.values is None else self.values[cell_mask]
        return type(self)(
            self.groups.filter(group_mask), self.items.filter(item_mask), cells, values
        )


def factorize_rows(keys: pl.DataFrame) -> tuple[pl.DataFrame, Codes]:
    """Return the distinct rows of `keys`, and each row's index among them."""
    distinct_keys, (groups,) = index_groups([keys], keys.columns)
    return distinct_keys, groups.view(np.uint32)


def pack_index_pairs(high: NDArray[np.integer], low: NDArray[np.integer]) -> Indexes:
    """Pack two 32-bit integers into one 64-bit integer that sorts like the pair."""
    cells = high.astype(np.int64)
    cells <<= 32
    cells |= low
    return cells


def _merge_keys(keys: list[pl.DataFrame]) -> tuple[pl.DataFrame, list[Codes]]:
    """Return the distinct rows of all `keys`, and each frame's row indexes among them."""
    distinct_keys, groups = index_groups(keys, keys[0].columns)
    return distinct_keys, [indexes.view(np.uint32) for indexes in groups]


def _deduplicate_cells(cells: Indexes, values: Floats | None) -> tuple[Indexes, Floats | None]:
    """Return the sorted distinct `cells`, and the sums of their `values`. May sort in place."""
    if values is None:
        cells.sort()
    else:
        order = np.argsort(cells)
        cells, values = cells[order], values[order]
    is_new = np.ones(len(cells), bool)
    is_new[1:] = cells[1:] != cells[:-1]
    if is_new.all():
        return cells, values
    sums = None if values is None else np.add.reduceat(values, np.flatnonzero(is_new))
    return cells[is_new], sums
