"""A table of results that may exceed memory. If it does not, it is one frame and costs nothing."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from foldstat.core import memory
from foldstat.core.column_names import make_internal_name
from foldstat.core.frames import sort_by_keys
from foldstat.core.key_index import index_groups
from foldstat.engine.block_table import (
    BlockTable,
    PartReader,
    Transform,
    concatenate_frames,
    hold_frame,
)
from foldstat.engine.dataset import Dataset, DatasetFragment, PartRows
from foldstat.engine.scratch_files import PartitionFile
from foldstat.reducers.state import State, estimate_value_bytes, split_by_keys

ROW_INDEX = make_internal_name("row index")
_IS_SPLITTER = make_internal_name("is splitter")
_SAMPLE_BYTES_PER_PART = 1 << 16


class ResultRows(State):
    """What `finish` returns for the rows of a result. The engine stores them if they are many."""

    frames: list[pl.DataFrame]
    stored: list[Dataset] = field(default_factory=list)
    stored_bytes: int = 0  # What `stored` would take in memory.

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(
            [frame for state in states for frame in state.frames],
            [dataset for state in states for dataset in state.stored],
            sum(state.stored_bytes for state in states),
        )

    def estimate_bytes(self) -> int:
        return sum(map(estimate_value_bytes, self.frames))

    def store_frames(self, scratch: str, order: tuple[int, ...]) -> Self:
        datasets = [Dataset.from_rows(PartRows(frame), scratch, order) for frame in self.frames]
        return type(self)([], [*self.stored, *datasets], self.stored_bytes + self.estimate_bytes())

    @property
    def height(self) -> int:
        return sum(map(len, self.frames)) + sum(dataset.height for dataset in self.stored)


@dataclass(frozen=True)
class Workspace:
    """The launcher's memory limit and cores, and a function that returns its local scratch."""

    limit_bytes: int
    worker_count: int
    get_scratch_directory: Callable[[], str]

    @property
    def table_bytes(self) -> int:
        """The size up to which a stored table is read into memory."""
        return memory.compute_state_bytes(self.limit_bytes) // 2


@dataclass(frozen=True)
class PartitionedTable(BlockTable):
    """A table that can be regrouped and sorted within a memory limit, through scratch files."""

    workspace: Workspace
    part_bytes: int = 0  # The size of a typical part.

    @classmethod
    def from_rows(cls, rows: ResultRows, workspace: Workspace) -> Self:
        """Return `rows` in unspecified order."""
        parts = [*map(hold_frame, rows.frames), *(dataset.collect for dataset in rows.stored)]
        if rows.stored_bytes <= workspace.table_bytes:
            return cls([hold_frame(concatenate_frames([part() for part in parts]))], workspace)
        return cls(parts, workspace, (rows.stored_bytes + rows.estimate_bytes()) // len(parts))

    @classmethod
    def from_dataset(cls, dataset: Dataset, workspace: Workspace) -> Self:
        """Return the rows of `dataset` in order, with their index in the column ROW_INDEX."""

        def read_part(fragments: list[DatasetFragment], first_index: int) -> pl.DataFrame:
            rows = dataset.replace(fragments=fragments).collect()
            return rows.with_columns(pl.int_range(pl.len()).add(first_index).alias(ROW_INDEX))

        size_bytes = sum(fragment.estimate_bytes() for fragment in dataset.fragments)
        if size_bytes <= workspace.table_bytes:
            return cls([hold_frame(read_part(dataset.fragments, 0))], workspace)
        parts: list[PartReader] = []
        first_index = 0
        max_part_bytes = workspace.table_bytes // workspace.worker_count
        for batch in _batch_fragments(dataset.fragments, max_part_bytes):
            parts.append(functools.partial(read_part, batch, first_index))
            first_index += sum(fragment.row_count for fragment in batch)
        return cls(parts, workspace, size_bytes // len(parts))

    def append_rows(self, rows: pl.DataFrame) -> PartitionedTable:
        if self.is_in_memory:
            return self.map_parts(lambda part: pl.concat([part, rows], rechunk=True))
        return self.replace_parts([*self.parts, hold_frame(rows)])

    def append_table(self, other: PartitionedTable) -> PartitionedTable:
        if other.is_in_memory:
            return self.append_rows(other.collect_rows())
        return other.replace_parts([*self.parts, *other.parts])

    def select_top_rows(self, rank: Transform, within: Sequence[str] = ()) -> PartitionedTable:
        """Return what `rank` would keep of all rows: the best of each group of the keys `within`.

        To order them, give `sort_rows` the same `rank`, and `within` as its leading keys.
        """
        if self.is_in_memory or not within:
            return self.replace_parts([hold_frame(self.reduce_rows(rank))])
        candidates = self.map_parts(rank).group_rows(lambda rows: rows[list(within)])
        scratch = self.workspace.get_scratch_directory()
        top_rows = candidates._evaluate_parts(
            lambda index, part: ResultRows([rank(part)]).store_frames(scratch, (index,))
        )
        return self.from_rows(ResultRows.merge(list(top_rows)), self.workspace)

    def group_rows(self, select_keys: Transform) -> PartitionedTable:
        """Return the table with all rows that have equal `select_keys` in one part."""
        return self if self.is_in_memory else self._hash_rows(select_keys, len(self.parts))

    def join_table(
        self,
        other: PartitionedTable,
        keys: list[str],
        join: Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame],
    ) -> PartitionedTable:
        """Return `join` of parts of both tables that have all rows with the same `keys`."""
        count = max(len(self.parts), len(other.parts))
        left, right = (table._hash_rows(lambda rows: rows[keys], count) for table in (self, other))

        def join_part(index: int) -> pl.DataFrame:
            return join(left.parts[index](), right.parts[index]())

        parts: list[PartReader] = [functools.partial(join_part, index) for index in range(count)]
        return PartitionedTable(parts, self.workspace, self.part_bytes + other.part_bytes)

    def split_parts(
        self, transform: Callable[[pl.DataFrame], Sequence[pl.DataFrame]]
    ) -> list[PartitionedTable]:
        """Return a table for each of the frames that `transform` returns for a part."""
        if self.is_in_memory:
            return [self.replace_parts([hold_frame(frame)]) for frame in transform(self.parts[0]())]
        files = self._store_pieces(transform)
        return [
            self.replace_parts([functools.partial(file.read_value, index) for file in files])
            for index in files[0].ranges
        ]

    def sort_rows(
        self, sort: Transform, format_rows: Transform, leading_keys: Sequence[str] = ()
    ) -> pl.DataFrame | Dataset:
        """Return the table for a `Result`: in the order of `sort`, and then formatted.

        `sort` must be stable and keep all columns, and no two rows may tie in it. If its order
        starts with that of `sort_by_keys`, giving those `leading_keys` makes this quicker, and
        `sort` may then drop rows by their rank among those with equal keys.
        """
        if self.is_in_memory:
            return format_rows(sort(self.parts[0]()))
        # A sample sort: the splitters divide the order into ranges, each of which fits in memory.
        step = max(1, self.part_bytes // _SAMPLE_BYTES_PER_PART)
        sample = sort(self.collect_rows(lambda part: part.gather_every(step)))
        range_rows = max(1, len(sample) // len(self.parts))
        splitters = sample.gather_every(range_rows, range_rows)
        prefix = _find_selective_prefix(sample, leading_keys, range_rows // 2)

        def cut_ranges(part: pl.DataFrame) -> list[pl.DataFrame]:
            marked = [
                frame.with_columns(pl.lit(frame is splitters).alias(_IS_SPLITTER))
                for frame in (part, splitters)
            ]
            rows = concatenate_frames(marked).rechunk()
            rows = sort_by_keys(rows, prefix, has_many_ties=True) if prefix else sort(rows)
            ends = np.flatnonzero(rows[_IS_SPLITTER].to_numpy()).tolist()
            rows = rows.drop(_IS_SPLITTER)
            return [
                rows[start + 1 : end]
                for start, end in zip([-1, *ends], [*ends, len(rows)], strict=True)
            ]

        files = self._store_pieces(cut_ranges)
        ranges = self._gather_pieces(files, len(splitters) + 1)
        scratch = self.workspace.get_scratch_directory()

        def store_range(index: int, rows: pl.DataFrame) -> Dataset:
            return Dataset.from_rows(PartRows(format_rows(sort(rows))), scratch, (index,))

        table = Dataset.merge(list(ranges._evaluate_parts(store_range)))
        for file in files:  # So that the output reuses their pages and disk space.
            file.delete_local_file()
        return table

    def _select_from_parts(self, select: Transform) -> Iterator[pl.DataFrame]:
        size_bytes = 0
        for frame in super()._select_from_parts(select):
            if not self.is_in_memory:
                size_bytes += estimate_value_bytes(frame)
                memory.validate_fit("this job's result", size_bytes, self.workspace.limit_bytes)
            yield frame

    def _evaluate_parts[T](self, function: Callable[[int, pl.DataFrame], T]) -> Iterator[T]:
        """Yield `function` of each part's index and rows, on as many threads as memory allows."""
        if self.is_in_memory:
            yield function(0, self.parts[0]())
            return
        state_bytes = memory.compute_state_bytes(self.workspace.limit_bytes)
        thread_count = max(
            1, min(self.workspace.worker_count, state_bytes // max(1, self.part_bytes))
        )
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(
                lambda index: function(index, self.parts[index]()),
                range(len(self.parts)),
                buffersize=thread_count,
            )

    def _store_pieces(self, split: Callable[[pl.DataFrame], Sequence[Any]]) -> list[PartitionFile]:
        scratch = self.workspace.get_scratch_directory()
        return list(
            self._evaluate_parts(lambda _, part: PartitionFile.from_values(split(part), scratch))
        )

    def _hash_rows(self, select_keys: Transform, count: int) -> PartitionedTable:
        files = self._store_pieces(lambda part: split_by_keys(part, select_keys(part), count))
        return self._gather_pieces(files, count)

    def _gather_pieces(self, files: list[PartitionFile], count: int) -> PartitionedTable:
        """Return `count` parts. Part i has the i-th frame of each of `files`."""

        def read_part(index: int) -> pl.DataFrame:
            size_bytes = sum(file.count_bytes(index) for file in files)
            memory.validate_fit(
                "one partition of the result", size_bytes, self.workspace.limit_bytes
            )
            return concatenate_frames([file.read_value(index) for file in files]).rechunk()

        return self.replace_parts([functools.partial(read_part, index) for index in range(count)])


def _batch_fragments(
    fragments: Sequence[DatasetFragment], max_bytes: int
) -> list[list[DatasetFragment]]:
    """Return consecutive batches. Only a batch of one fragment can exceed `max_bytes`."""
    batches: list[list[DatasetFragment]] = []
    free_bytes = 0
    for fragment in fragments:
        if not batches or fragment.estimate_bytes() > free_bytes:
            batches.append([])
            free_bytes = max_bytes
        batches[-1].append(fragment)
        free_bytes -= fragment.estimate_bytes()
    return batches


def _find_selective_prefix(rows: pl.DataFrame, keys: Sequence[str], max_ties: int) -> list[str]:
    """Return the fewest leading `keys` in which at most `max_ties` of `rows` are equal."""
    for length in range(1, len(keys)):
        _, (groups,) = index_groups([rows], keys[:length])
        if np.bincount(groups).max() <= max_ties:
            return list(keys[:length])
    return list(keys)
