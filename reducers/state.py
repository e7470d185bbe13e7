"""The `State` base class, and the merging and partitioning of states and dicts of states."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.wire import Record
from foldstat.reducers.groups import order_by_group

MERGE_BYTES = 16 << 20
_MAX_BUFFER_BYTES = 224 << 20
_MAX_BUFFERED_STATES = 256


class Accumulator[S](Protocol):
    """Merges states that arrive one at a time, in memory proportional to the result."""

    def add(self, state: S) -> None: ...

    def estimate_bytes(self) -> int: ...

    def build_state(self) -> S:
        """Return the merge of all added states. No state may be added afterwards."""


class State(Record):
    """A mergeable partial statistic: the base class of what a job's `prepare` returns.

    A subclass is a dataclass. Declare typed fields, which are also the constructor's parameters,
    and implement `merge`; the other methods have defaults. A field may hold what `wire.encode`
    accepts: JSON values, tuples, bytes, dates, numpy arrays, Polars frames and other states. Any
    other value raises TypeError when the state is serialized.

    The state of a block with no rows must be the identity element of `merge`.
    """

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        """Return the state of all rows that `states` cover.

        The result must depend neither on the order of `states` nor on how they were merged before.

        Args:
            states: One or more states of this class.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError

    def partition_by_key(self, count: int) -> Sequence[Self]:
        """Divide this state among reducers. By default, it is not divided.

        Args:
            count: The number of reducers.

        Returns:
            `count` states with disjoint keys, or `[self]` if the state cannot be divided. A key
            must have the same partition index in every state.
        """
        return [self]

    def estimate_bytes(self) -> int:
        """Return the approximate size in bytes, which decides when buffered states are merged."""
        return sum(map(estimate_value_bytes, self.get_field_values().values()))

    def create_accumulator(self) -> Accumulator[Self]:
        """Return an empty accumulator for states like this one."""
        return MergeBuffer()


class MergeBuffer[S: State]:
    """An accumulator for any state: it buffers states, and merges them at a size threshold."""

    def __init__(self, max_buffer_bytes: int = _MAX_BUFFER_BYTES) -> None:
        self._states: list[S] = []
        self._max_buffer_bytes = max_buffer_bytes
        self._buffered_bytes = 0
        self._threshold = MERGE_BYTES

    def add(self, state: S) -> None:
        self._states.append(state)
        self._buffered_bytes += state.estimate_bytes()
        has_too_many_states = (
            len(self._states) > _MAX_BUFFERED_STATES and self._threshold == MERGE_BYTES
        )
        if self._buffered_bytes > self._threshold or has_too_many_states:
            self._states = [self.build_state()]
            self._buffered_bytes = self._states[0].estimate_bytes()
            # Merge cost grows with the merged state, so raise the threshold to 32 times its
            # size, capped at `max_buffer_bytes` unless the state itself is near that.
            scaled_threshold = min(32 * self._buffered_bytes, self._max_buffer_bytes)
            self._threshold = max(MERGE_BYTES, scaled_threshold, 3 * self._buffered_bytes)

    def estimate_bytes(self) -> int:
        return self._buffered_bytes

    def build_state(self) -> S:
        return type(self._states[0]).merge(self._states)


class NestedAccumulator:
    """Accumulates states, or dicts of states by name. None means no state."""

    def __init__(self) -> None:
        self._accumulator: Accumulator[Any] | None = None
        self._members: dict[Any, NestedAccumulator] | None = None

    def add(self, state: Any) -> None:
        if isinstance(state, dict):
            if self._members is None:
                self._members = defaultdict(NestedAccumulator)
            for name, member in state.items():
                self._members[name].add(member)
        elif state is not None:
            self._accumulator = self._accumulator or state.create_accumulator()
            self._accumulator.add(state)

    def estimate_bytes(self) -> int:
        if self._members is not None:
            return sum(member.estimate_bytes() for member in self._members.values())
        return self._accumulator.estimate_bytes() if self._accumulator else 0

    def compact_state(self) -> None:
        """Merge what is only buffered, so that `estimate_bytes` gives the state's own size."""
        self.add(self.build_state())

    def build_state(self) -> Any:
        if self._members is not None:
            return {name: member.build_state() for name, member in self._members.items()}
        accumulator, self._accumulator = self._accumulator, None
        return accumulator and accumulator.build_state()


def estimate_value_bytes(value: Any) -> int:
    match value:
        case State():
            return value.estimate_bytes()
        case pl.DataFrame():
            return int(value.estimated_size()) + 16 * value.height
        case dict():
            return sum(map(estimate_value_bytes, value.values()))
    return int(getattr(value, "nbytes", 64))


def merge(states: Sequence[Any]) -> Any:
    """Merge states, or dicts of states by name. None means no state."""
    states = [state for state in states if state is not None]
    if not states:
        return None
    if isinstance(states[0], dict):
        members_by_name: dict[Any, list[Any]] = {}
        for state in states:
            for name, member in state.items():
                members_by_name.setdefault(name, []).append(member)
        return {name: merge(members) for name, members in members_by_name.items()}
    return type(states[0]).merge(states)


def partition_state(state: Any, count: int) -> list[Any]:
    """Divide a state, or a dict of states, among `count` reducers; some may get None."""
    if isinstance(state, dict):
        member_partitions = {name: partition_state(member, count) for name, member in state.items()}
        return [
            {name: partitions[i] for name, partitions in member_partitions.items()}
            for i in range(count)
        ]
    partitions = [state] if state is None or count == 1 else list(state.partition_by_key(count))
    return partitions + [None] * (count - len(partitions))


def assign_partitions(keys: pl.DataFrame, count: int) -> list[NDArray[np.int64]]:
    """Return each partition's row indexes, by key hash. Every node must run the same Polars."""
    order, starts = _order_by_partition(keys, count)
    return np.split(order, starts[1:])


def split_by_keys(rows: pl.DataFrame, keys: pl.DataFrame, count: int) -> list[pl.DataFrame]:
    """Return the `rows` that `assign_partitions` gives each partition, as slices of one frame."""
    order, starts = _order_by_partition(keys, count)
    ordered_rows = rows[order]
    bounds = itertools.pairwise([*starts.tolist(), len(rows)])
    return [ordered_rows.slice(start, end - start) for start, end in bounds]


def partition_rows(rows: pl.DataFrame, by: Sequence[str], count: int) -> list[pl.DataFrame]:
    """Divide `rows` into `count` frames that share no key `by`, or into one if `by` is empty."""
    if not by or count == 1:
        return [rows]
    return split_by_keys(rows, rows[list(by)], count)


def to_key_list(by: str | Sequence[str]) -> list[str]:
    return [by] if isinstance(by, str) else list(by)


def _order_by_partition(
    keys: pl.DataFrame, count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return order_by_group((keys.hash_rows(seed=0).to_numpy() % count).astype(np.int32), count)
