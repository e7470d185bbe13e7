"""The map side of every runner: reduces splits to one partial aggregate for each pass."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

from foldstat.core import memory
from foldstat.core.errors import InputError
from foldstat.engine.dataset import store_frames
from foldstat.engine.partial import PartialAccumulator, PartialAggregate
from foldstat.engine.row_filter import RowFilter
from foldstat.engine.spill import SpillPolicy
from foldstat.engine.task_spec import TaskPass
from foldstat.mappers.parsing.block import Block, ChunkParseError, Layout, LayoutChange
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.small_files import batch_splits, read_batch
from foldstat.mappers.source import Source
from foldstat.mappers.splits import (
    Split,
    UnsplittableInputError,
    is_mapped,
    join_parquet_splits,
    read_chunks,
)
from foldstat.reducers.id_samples import IdSamples
from foldstat.storage.mapped_ranges import validate_mapped_reads
from foldstat.storage.streams import ProgressCallback, ignore_progress

_MAX_NARROW_FIELDS = 8

type PassGroupKey = tuple[int, int]  # The indices of a pass and of a group of splits.
type Chunk = tuple[int, Any]  # Its index in its split, and its bytes or lazy frame.


@dataclass
class ChunkResult:
    """The partial aggregates of one chunk, one for each pass."""

    partials: list[PartialAggregate]
    line_count: int
    layout: Layout  # For the chunk that follows.
    ends_in_quote: bool = False


class Scan:
    """Reads and parses each block once for all of its passes, which share a parser."""

    def __init__(
        self,
        passes: Sequence[TaskPass],
        scratch_directory: str,
        worker_count: int = 1,
        progress: ProgressCallback = ignore_progress,
        block_bytes: int | None = None,
        spill_policy: SpillPolicy | None = None,
    ) -> None:
        self.passes = passes
        self.source = passes[0].source
        self._row_filters = [RowFilter(pass_) for pass_ in passes]
        self.fields = sorted(
            {field for row_filter in self._row_filters for field in row_filter.fields}
        )
        self.block_bytes = block_bytes or choose_block_bytes(self.source, self.fields)
        if spill_policy and not block_bytes:
            max_block_bytes = memory.compute_block_bytes(spill_policy.limit_bytes, worker_count)
            self.block_bytes = min(self.block_bytes, max_block_bytes)
        self._spill_policy = spill_policy
        self._max_state_bytes = 0
        self._scratch_directory = scratch_directory
        self._worker_count = worker_count
        self._progress = progress
        # The states, by pass and name, for which merging a single block saves too little.
        self._deferred_merges: set[tuple[Any, ...]] = set()
        self._stop = threading.Event()

    def fold_splits(self, splits: Sequence[Split]) -> dict[PassGroupKey, PartialAggregate]:
        """Return the merged partial of each pass and group of `splits`.

        If the rejects of a pass exceed its `max_rejects`, it stops early and omits splits.
        Raises InputError for a chunk that cannot be parsed, and UnsplittableInputError for a byte
        range that cannot be parsed independently.
        """
        accumulators: dict[PassGroupKey, PartialAccumulator] = defaultdict(self._create_accumulator)
        splits = join_parquet_splits(splits)
        long_stream_count = sum(map(self._is_long_stream, splits))
        if self._spill_policy:  # Each stream that is being read has states of its own.
            state_count = len(self.passes) * min(max(1, long_stream_count), self._worker_count + 1)
            self._max_state_bytes = self._spill_policy.state_bytes // state_count
        cores_per_stream = self._worker_count // max(1, min(long_stream_count, self._worker_count))
        self._stop.clear()
        with (
            ThreadPoolExecutor(self._worker_count) as split_pool,
            ThreadPoolExecutor(self._worker_count) as chunk_pool,
        ):
            try:
                # A single split is read on this thread, where Ctrl-C can interrupt an idle pipe.
                pool = split_pool if len(splits) > 1 and self._worker_count > 1 else None
                batches = batch_splits(splits, self.block_bytes)
                results = _map_with_prefetch(
                    lambda batch: self._fold_batch(batch, chunk_pool, cores_per_stream),
                    batches,
                    pool,
                    3 * self._worker_count,
                )
                for batch, partials in zip(batches, results, strict=True):
                    group_accumulators = [
                        accumulators[index, batch[0].group] for index in range(len(partials))
                    ]
                    if self._add_partials(group_accumulators, partials):
                        break
            finally:
                self._stop.set()
        return {key: accumulator.build_total() for key, accumulator in accumulators.items()}

    def build_empty_state(self, pass_index: int) -> Any:
        """Return the state of the pass at `pass_index` over zero rows."""
        empty_block = Block(self.source.build_empty_rows(self.fields), 0)
        return self._aggregate_block(pass_index, empty_block, (0,)).state

    def fold_chunk(self, data: Any, layout: Layout, order: tuple[int, ...]) -> ChunkResult:
        """Parse and aggregate `data`, a chunk of complete records.

        `order` is the chunk's sort key in the input, and starts with the index of its split.
        Raises ChunkParseError if `data` cannot be parsed.
        """
        blocks = []  # One for each section of the chunk that has its own layout.
        unparsed_sections = [(data, layout)]
        while unparsed_sections:
            section, layout = unparsed_sections.pop()
            try:
                blocks.append(self._parse_chunk(section, layout))
                if unparsed_sections and section[-1:] != b"\n":
                    blocks[-1].line_count -= 1  # Its last line continues in the next section.
            except LayoutChange as change:
                if not change.offset and change.layout == layout:
                    raise ChunkParseError("a later header cannot be read") from None
                unparsed_sections.append((section[change.offset :], change.layout))
                if change.offset:
                    unparsed_sections.append((section[: change.offset], layout))
        partials_by_block = []
        line_count = 0
        for block_index, block in enumerate(blocks):
            partials = [
                self._aggregate_block(pass_index, block, (*order, block_index))
                for pass_index in range(len(self.passes))
            ]
            if block.record_ids is not None:
                id_samples = IdSamples.from_ids(block.record_ids.to_numpy()).rename({0: order[0]})
                for partial in partials:
                    partial.row_counts.id_samples = id_samples
            partials_by_block.append(_offset_rejects(partials, order[0], line_count))
            line_count += block.line_count
        if len(blocks) > 1:
            partials = _merge_partials_by_pass(partials_by_block)
        return ChunkResult(partials, line_count, layout, blocks[-1].ends_in_quote)

    def _create_accumulator(self) -> PartialAccumulator:
        return PartialAccumulator(self._spill_policy, self._max_state_bytes)

    def _parse_chunk(self, data: Any, layout: Layout) -> Block:
        block = self.source.parse_chunk(data, layout, self.fields)
        if layout.year and not block.years:
            block.years = [layout.year]
        return block

    def _is_long_stream(self, split: Split) -> bool:
        is_short = (
            split.input_file.container_format in ("plain", "zip", "tar", "workbook")
            and 0 < split.input_file.size < self.block_bytes
        )
        return split.end is None and not is_short and split.input_file.container_format != "arrow"

    def _fold_batch(
        self, splits: list[Split], pool: ThreadPoolExecutor, core_count: int
    ) -> list[PartialAggregate]:
        """Return the partials of one split, or of several small files."""
        if len(splits) == 1:
            return self._fold_split(splits[0], pool, core_count)
        if partials := self._fold_concatenated_splits(splits):
            return partials
        return _merge_partials_by_pass(
            [self._fold_split(split, pool, core_count) for split in splits]
        )

    def _fold_concatenated_splits(self, splits: list[Split]) -> list[PartialAggregate] | None:
        """Return the partials of small files that are parsed as one chunk.

        Returns None if they cannot be concatenated, or after a reject, a parse error or a layout
        change, each of which must be attributed to its file and line.
        """
        if not (batch := read_batch(splits)):
            return None
        data, line_counts = batch
        layout = splits[0].layout
        try:
            block = self._parse_chunk(data, layout)
        except LayoutChange, ChunkParseError:
            return None
        order = (splits[0].index, 0, 0)
        partials = [self._aggregate_block(index, block, order) for index in range(len(self.passes))]
        if any(partial.row_counts.rejects for partial in partials):
            return None
        self._progress(sum(split.stored_bytes for split in splits))
        split_line_counts = [
            (split.index, count) for split, count in zip(splits, line_counts, strict=True)
        ]
        return [partial.replace(splits=split_line_counts) for partial in partials]

    def _fold_split(
        self, split: Split, pool: ThreadPoolExecutor, core_count: int
    ) -> list[PartialAggregate]:
        """Return the partials of `split`. A stream uses up to `core_count` of the workers."""
        accumulators = [self._create_accumulator() for _ in self.passes]
        layout = split.layout
        line_count = 0

        def aggregate_chunk(chunk: Chunk) -> tuple[Chunk, Layout, ChunkResult]:
            chunk_index, data = chunk
            assumed_layout = layout
            result = self.fold_chunk(data, assumed_layout, (split.index, chunk_index))
            return chunk, assumed_layout, result

        def accumulate_result(outcome: tuple[Chunk, Layout, ChunkResult]) -> bool:
            """Add the next chunk's partials, and return whether the scan must stop."""
            nonlocal layout, line_count
            chunk, assumed_layout, result = outcome
            if assumed_layout != layout:  # It was parsed before an earlier chunk changed `layout`.
                _, _, result = aggregate_chunk(chunk)
            if split.end is not None and (result.ends_in_quote or result.layout != layout):
                raise UnsplittableInputError
            partials = _offset_rejects(result.partials, split.index, line_count)
            layout = result.layout
            line_count += result.line_count
            return self._add_partials(accumulators, partials) or self._stop.is_set()

        is_parallel = self._worker_count > 1 and self._is_long_stream(split)
        inflate_threads = min(core_count, os.process_cpu_count() or 1) if is_parallel else 1
        chunks = read_chunks(split, self.block_bytes, self._progress, inflate_threads)
        validation = (
            validate_mapped_reads(split.input_file.file) if is_mapped(split) else nullcontext()
        )
        try:
            with validation, closing(chunks):
                if is_parallel:
                    _process_stream(
                        enumerate(chunks), aggregate_chunk, accumulate_result, pool, core_count + 2
                    )
                else:
                    for chunk in enumerate(chunks):
                        if accumulate_result(aggregate_chunk(chunk)):
                            break
        except ChunkParseError as error:
            raise InputError(f"{split.input_file.name}: {error}") from error
        splits = split.list_line_counts(line_count)
        return [
            accumulator.build_total(merged=False).replace(splits=splits)
            for accumulator in accumulators
        ]

    def _add_partials(
        self, accumulators: Sequence[PartialAccumulator], partials: Sequence[PartialAggregate]
    ) -> bool:
        """Add each partial to its accumulator. Return whether any pass has too many rejects."""
        for accumulator, partial in zip(accumulators, partials, strict=True):
            accumulator.add_partial(partial)
        reject_limits = (pass_.spec.max_rejects for pass_ in self.passes)
        return any(
            accumulator.reject_count > limit
            for accumulator, limit in zip(accumulators, reject_limits, strict=True)
        )

    def _aggregate_block(
        self, pass_index: int, block: Block, order: tuple[int, ...]
    ) -> PartialAggregate:
        rows, row_counts = self._row_filters[pass_index].filter_block(block)
        state = store_frames(self.passes[pass_index].prepare(rows), self._scratch_directory, order)
        return PartialAggregate(self._compact_state(state, (pass_index,)), row_counts)

    def _compact_state(self, state: Any, path: tuple[Any, ...]) -> Any:
        """Run the grouping that a block's `state` has deferred, which is best here for few keys.

        `path` identifies the state: its pass index, then its dict keys. Once a state of 64 KiB or
        more fails to shrink below a quarter, later blocks at that `path` stay deferred.
        """
        if isinstance(state, dict):
            return {
                name: self._compact_state(member, (*path, name)) for name, member in state.items()
            }
        if state is None or path in self._deferred_merges:
            return state
        unmerged_bytes = state.estimate_bytes()
        state = type(state).merge([state])
        if unmerged_bytes >= 1 << 16 and 4 * state.estimate_bytes() >= unmerged_bytes:
            self._deferred_merges.add(path)
        return state


def choose_block_bytes(source: Source, fields: Sequence[RawField]) -> int:
    """Return smaller blocks if many fields are read, since a job may copy each a few times."""
    column_count = sum(field.type != "large_integer" for field in fields)
    is_wide = column_count > _MAX_NARROW_FIELDS and not source.has_long_records
    return source.block_bytes // 2 if is_wide else source.block_bytes


def _merge_partials_by_pass(
    partial_lists: Sequence[Sequence[PartialAggregate]],
) -> list[PartialAggregate]:
    """Merge `partial_lists` element-wise. Each list has one partial for each pass."""
    return [PartialAggregate.merge(partials) for partials in zip(*partial_lists, strict=True)]


def _offset_rejects(
    partials: list[PartialAggregate], split_index: int, line_offset: int
) -> list[PartialAggregate]:
    """Assign the rejects of `partials` to `split_index` and add `line_offset`, in place."""
    for partial in partials:
        for reject in partial.row_counts.rejects:
            if not reject.file:
                reject.split = split_index
                reject.line += line_offset
    return partials


def _map_with_prefetch[A, B](
    function: Callable[[A], B],
    items: Iterable[A],
    pool: ThreadPoolExecutor | None,
    max_pending: int,
) -> Iterator[B]:
    """Return `map(function, items)`, computed on `pool` at most `max_pending` items ahead.

    The calling thread both reads `items` and consumes the results, so use it where `items` is
    cheap to read, such as a list of splits. `_process_stream` is for a stream.
    If `pool` is None, `function` also runs on the calling thread.
    """
    return pool.map(function, items, buffersize=max_pending - 1) if pool else map(function, items)


def _process_stream[A, B](
    items: Iterable[A],
    transform: Callable[[A], B],
    consume: Callable[[B], bool],
    pool: ThreadPoolExecutor,
    max_pending: int,
) -> None:
    """Transform `items` on `pool`, and consume the results in order until `consume` returns True.

    Unlike in `_map_with_prefetch`, the results are consumed on a separate thread, and the calling
    thread only reads `items`. Reading a stream is serial, so it must not wait for `consume`
    unless `max_pending` items are unconsumed. Re-raises an error of `transform` or `consume`.
    """
    stop = threading.Event()

    def consume_result(future: Future[B]) -> None:
        try:
            if not stop.is_set() and consume(future.result()):
                stop.set()
        except BaseException:
            stop.set()
            raise

    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as consumer:
        for item in items:
            pending.append(consumer.submit(consume_result, pool.submit(transform, item)))
            if len(pending) >= max_pending:
                pending.popleft().result()
            if stop.is_set():
                break
        for future in pending:
            future.result()
