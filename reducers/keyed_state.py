"""The base of the states that keep a fixed number of totals for each key."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
import polars as pl

from foldstat.core.key_index import GroupIndexes, KeyIndex, index_groups
from foldstat.reducers.state import Accumulator, MergeBuffer, State


class GroupTotals[S](Protocol):
    """A keyed state's totals by group index, while states are being added to them."""

    group_bytes: int  # The memory that it takes for each group.

    def add(self, state: S, groups: GroupIndexes, group_count: int) -> None:
        """Add `state`, whose rows have the indexes `groups` among `group_count` groups so far."""

    def build_state(self, keys: pl.DataFrame) -> S:
        """Return the merged state, given each group's keys."""


class KeyedState(State):
    """A subclass defines its totals; this class maps its keys to groups."""

    by: list[str]
    rows: pl.DataFrame  # It has the columns `by`, and perhaps others.

    def create_totals(self) -> GroupTotals[Self]:
        raise NotImplementedError

    def is_grouped(self) -> bool:
        """Return whether each key has only one row, as after a merge."""
        raise NotImplementedError

    def count_rows(self) -> int:
        return len(self.rows)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        first = states[0]
        if len(states) == 1 and first.is_grouped():
            return first
        keys, groups = index_groups([state.rows for state in states], first.by)
        totals = first.create_totals()
        for state, indexes in zip(states, groups, strict=True):
            if first.by:
                totals.add(state, indexes, len(keys))
            else:
                totals.add(state, np.zeros(state.count_rows(), np.int32), 1)
        return totals.build_state(keys)

    def create_accumulator(self) -> Accumulator[Self]:
        if self.by and all(map(KeyIndex.is_supported_dtype, self.get_key_schema().values())):
            return _KeyedAccumulator(self)
        return MergeBuffer()

    def get_key_schema(self) -> dict[str, pl.DataType]:
        return {name: self.rows.get_column(name).dtype for name in self.by}

    def estimate_bytes(self) -> int:
        # Measuring text columns requires a scan, so ungrouped rows are estimated from the shape.
        return (
            super().estimate_bytes()
            if self.is_grouped()
            else 16 * self.rows.height * self.rows.width
        )


class _KeyedAccumulator[S: KeyedState]:
    """Keeps one hash table across states, so that each row is hashed once."""

    def __init__(self, template: S) -> None:
        self._schema = template.get_key_schema()
        self._index = KeyIndex(self._schema)
        self._totals = template.create_totals()
        self._other_schemas = MergeBuffer[S]()  # `merge` finds a common type for their keys.

    def add(self, state: S) -> None:
        if state.get_key_schema() == self._schema:
            self._totals.add(state, self._index.insert_keys(state.rows), len(self._index))
        else:
            self._other_schemas.add(state)

    def estimate_bytes(self) -> int:
        key_bytes = self._index.estimate_bytes() + self._other_schemas.estimate_bytes()
        return key_bytes + len(self._index) * self._totals.group_bytes

    def build_state(self) -> S:
        self._other_schemas.add(self._totals.build_state(self._index.get_keys()))
        return self._other_schemas.build_state()
