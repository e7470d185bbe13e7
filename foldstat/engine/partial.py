"""Partial aggregates, and the validation that they add up to a complete result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Self

from foldstat.core.errors import FoldstatError, InputError
from foldstat.engine.scratch_files import PartitionFile
from foldstat.engine.spill import SpillPolicy
from foldstat.mappers.splits import Split
from foldstat.reducers import state as states
from foldstat.reducers.row_counts import RowCounts, RowRejection
from foldstat.reducers.state import NestedAccumulator, State

_MAX_UNMERGED_COUNTS = 1024


class PartialAggregate(State):
    """A pass's state over some splits."""

    state: Any = None
    row_counts: RowCounts = field(default_factory=RowCounts)
    splits: list[tuple[int, int]] = field(default_factory=list)  # (split index, line count)
    spills: list[PartitionFile] = field(default_factory=list)  # The rest of `state`.

    @classmethod
    def merge(cls, partials: Sequence[Self]) -> Self:
        return cls(
            states.merge([partial.state for partial in partials]),
            RowCounts.merge([partial.row_counts for partial in partials]),
            [split for partial in partials for split in partial.splits],
            [file for partial in partials for file in partial.spills],
        )

    def partition_by_key(self, count: int) -> list[Self]:
        """Return `count` partitions. Each lists all splits, so that a missing one is detected."""
        return [
            type(self)(
                state,
                RowCounts() if index else self.row_counts,
                self.splits,
                [file.select_bucket(index, count) for file in self.spills],
            )
            for index, state in enumerate(states.partition_state(self.state, count))
        ]

    def spill_state(self, policy: SpillPolicy) -> None:
        """Move `state` to `spills`."""
        if self.state is not None:
            self.spills, self.state = [*self.spills, policy.write_partitions(self.state)], None


class PartialAccumulator:
    """Merges partials as they arrive, so that memory is proportional to the merged state.

    With a `policy`, it spills the state whenever that exceeds `max_bytes`. If merging has not made
    that state much smaller than its inputs, later partials are spilled as they are.
    """

    def __init__(self, policy: SpillPolicy | None = None, max_bytes: int = 0) -> None:
        self._policy = policy
        self._max_bytes = max_bytes or (policy.state_bytes if policy else 0)
        self._first: PartialAggregate | None = None  # Unmerged until a second one is added.
        self._states: NestedAccumulator | None = None
        self._counts: list[PartialAggregate] = []  # The partials without their states.
        self._added_bytes = 0  # Of the states that were added since the last spill.
        self._is_merge_useful = True
        self.reject_count = 0

    def add_partial(self, partial: PartialAggregate) -> None:
        self.reject_count += len(partial.row_counts.rejects)
        if self._policy and partial.state is not None:
            size_bytes = states.estimate_value_bytes(partial.state)
            if self._is_merge_useful or not self._policy.is_worth_a_file(size_bytes):
                self._added_bytes += size_bytes
            else:
                partial.spill_state(self._policy)
        if self._first is None and self._states is None:
            self._first = partial
            return
        if self._states is None:
            self._states = NestedAccumulator()
        for unmerged in filter(None, [self._first, partial]):
            self._states.add(unmerged.state)
            self._counts.append(unmerged.replace(state=None))
        self._first = None
        if len(self._counts) > _MAX_UNMERGED_COUNTS + self.reject_count:
            self._counts = [PartialAggregate.merge(self._counts)]
        if self._policy and self._states.estimate_bytes() > self._max_bytes:
            self._spill_state(self._policy, self._states)

    def _spill_state(self, policy: SpillPolicy, accumulator: NestedAccumulator) -> None:
        state = accumulator.build_state()
        size_bytes = states.estimate_value_bytes(state)
        if size_bytes > self._max_bytes // 4:
            self._counts.append(PartialAggregate(spills=[policy.write_partitions(state)]))
            self._is_merge_useful = 2 * size_bytes < self._added_bytes
            self._added_bytes = 0
        else:  # Most of it was a buffer of states with the same keys.
            accumulator.add(state)

    def build_total(self, merged: bool = True) -> PartialAggregate:
        """Return the merge of all partials. Unless `merged`, a single one is returned as is."""
        if self._states is not None:
            self._first = PartialAggregate.merge(self._counts).replace(
                state=self._states.build_state()
            )
            self._states, self._counts = None, []
        elif merged or self._first is None:
            self._first = PartialAggregate.merge([self._first or PartialAggregate()])
        return self._first


def locate_rejects(partial: PartialAggregate, splits: Sequence[Split]) -> None:
    """Set each reject's file name, and convert its line from split-relative to file-relative."""
    if not partial.row_counts.rejects:
        return
    line_counts = dict(partial.splits)
    line_offsets: dict[int, int] = {}
    for split in splits:
        if split.start > split.layout.head_bytes:  # It continues the previous split.
            previous = split.index - 1
            line_offsets[split.index] = line_offsets[previous] + line_counts.get(previous, 0)
        else:
            line_offsets[split.index] = split.layout.head_lines
    file_names = {split.index: split.input_file.name for split in splits}
    partial.row_counts.rejects = [
        reject
        if reject.file  # Read from a converted file; it refers to the original file.
        else RowRejection(
            reject.line + line_offsets[reject.split], reject.cause, 0, file_names[reject.split]
        )
        for reject in partial.row_counts.rejects
    ]


def validate_reject_count(row_counts: RowCounts, max_rejects: int) -> None:
    """Raise InputError for the first reject beyond `max_rejects`, if there is one."""
    if len(row_counts.rejects) > max_rejects:
        hint = (
            f"this is past --max-rejects {max_rejects}"
            if max_rejects
            else "--max-rejects N goes on past N unreadable rows"
        )
        raise InputError(f"{row_counts.rejects[max_rejects]} [{hint}]")


def validate_distinct_records(row_counts: RowCounts) -> None:
    """Raise InputError if the samples of record IDs show that two input files overlap."""
    if row_counts.id_samples and (overlap := row_counts.id_samples.find_shared_id()):
        first_file, second_file, record_id = overlap
        raise InputError(
            f"{first_file} and {second_file} both hold the record {record_id}, so money would "
            "count twice; name only the later download, or remove the rows that they share"
        )


def validate_split_coverage(actual_indices: Sequence[int], expected_indices: Sequence[int]) -> None:
    """Raise FoldstatError unless `actual_indices` is a permutation of `expected_indices`."""
    counts = Counter(actual_indices)
    missing = [index for index in expected_indices if not counts[index]]
    duplicates = sorted((counts - Counter(expected_indices)).keys())
    if missing or duplicates:
        raise FoldstatError(
            f"the tasks' output does not hold every split exactly once (lost: {missing[:10]}, "
            f"repeated: {duplicates[:10]}), so there is no result; run it again"
        )
