"""Planning input splits, and reading each split as chunks of complete records."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import IO, Any

import numpy as np

from foldstat.core.errors import InputError
from foldstat.core.wire import Record
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import Buffer, find_complete_records
from foldstat.mappers.parsing.encoding import BOM, transcode_to_utf8
from foldstat.mappers.row_limit import cut_chunk
from foldstat.storage.base import File, is_local
from foldstat.storage.input_files import InputFile, PipeInput
from foldstat.storage.mapped_ranges import map_range
from foldstat.storage.resolve import get_store
from foldstat.storage.streams import ProgressCallback
lazy from foldstat.mappers.parquet_io.row_ranges import RowRange as RowRange
lazy from foldstat.mappers.parquet_io.row_ranges import plan_byte_ranges, read_row_ranges

MAX_RECORD_BYTES = 16 << 20
_PROBE_BYTES = 8 << 10
_ASSUMED_GZIP_RATIO = 5
_MIN_MAPPED_FILE_BYTES = 1 << 20
# Several blocks are in memory at once. From 32 MB on, glibc maps new pages for each of them.
_MAX_STREAM_BLOCK_BYTES = 24 << 20


class Split(Record):
    """A task's input: the records of a file that start in the byte range [`start`, `end`).

    If `end` is None, the split is the entire file. Of a Parquet file it has whole row groups.
    """

    index: int
    input_file: InputFile
    layout: Layout
    start: int = 0
    end: int | None = None
    group: int = 0  # States are merged within a group, and never between groups.
    joined_count: int = 1  # How many planned splits it covers, from `index` on.

    @property
    def stored_bytes(self) -> int:
        """The size of the split in storage, in bytes before decompression."""
        return self.input_file.stored_bytes if self.end is None else self.end - self.start

    def list_line_counts(self, line_count: int) -> list[tuple[int, int]]:
        """Return the index and the line count of each planned split. The first gets all lines."""
        later_indices = range(self.index + 1, self.index + self.joined_count)
        return [(self.index, line_count), *((index, 0) for index in later_indices)]


class UnsplittableInputError(Exception):
    """A split starts inside a quoted field or after a layout change; files must be streamed."""


def plan_splits(
    files_with_layouts: Sequence[tuple[InputFile, Layout]],
    split_bytes: int | None,
    group_by_file: bool = False,
) -> list[Split]:
    """Return splits of about `choose_split_bytes` for a splittable file, and one for any other.

    If `group_by_file` is true, the splits of each file form a separate group.
    """
    if any(isinstance(input_file, PipeInput) for input_file, _ in files_with_layouts):
        split_bytes = None  # A pipe cannot be read again if a range is unsplittable.
    splits: list[Split] = []
    for file_index, (input_file, layout) in enumerate(files_with_layouts):
        ranges: list[tuple[int, int | None]] = [(0, None)]
        is_plain = (
            input_file.container_format == "plain"
            and input_file.file.splittable
            and not layout.encoding
        )
        if split_bytes and is_plain and layout.splittable:
            starts = range(layout.head_bytes, input_file.size, split_bytes)
            if len(starts) > 1:
                ranges = [(start, min(start + split_bytes, input_file.size)) for start in starts]
        elif split_bytes and _is_splittable_parquet(input_file, split_bytes):
            byte_ranges = plan_byte_ranges(input_file.file, split_bytes)
            if len(byte_ranges) > 1:
                ranges = list(byte_ranges)
        group = file_index if group_by_file else 0
        for start, end in ranges:
            splits.append(Split(len(splits), input_file, layout, start, end, group))
    return splits


def join_parquet_splits(splits: Sequence[Split]) -> list[Split]:
    """Return `splits` with the adjacent ones of a Parquet file as one, for one process to read.

    Such a split has many blocks, so a state of its own would cost a second merge.
    """
    joined_splits: list[Split] = []
    for split in splits:
        previous = joined_splits[-1] if joined_splits else None
        if (
            previous
            and split.input_file.container_format == "parquet"
            and split.start > 0
            and split.index == previous.index + previous.joined_count
        ):
            is_entire_file = previous.start == 0 and split.end == split.input_file.size
            joined_splits[-1] = previous.replace(
                end=None if is_entire_file else split.end, joined_count=previous.joined_count + 1
            )
        else:
            joined_splits.append(split)
    return joined_splits


def estimate_uncompressed_bytes(splits: Sequence[Split]) -> int:
    """Estimate the data size of `splits`. The uncompressed size of a gzip file is unknown."""
    total_bytes = 0
    for split in splits:
        if split.end:
            total_bytes += split.stored_bytes
        elif not split.input_file.has_known_size:
            total_bytes += split.input_file.size * _ASSUMED_GZIP_RATIO
        else:
            total_bytes += split.input_file.size
    return total_bytes


def read_chunks(
    split: Split, block_bytes: int, progress: ProgressCallback, thread_count: int = 1
) -> Generator[Buffer | RowRange | File]:
    """Yield `split` as chunks of complete records, decompressed by up to `thread_count` threads."""
    block_bytes = min(block_bytes, split.layout.max_block_bytes)
    if split.input_file.container_format == "arrow":  # A block that an earlier pass stored.
        yield split.input_file.file
        progress(split.stored_bytes)
    elif split.input_file.container_format == "parquet":
        byte_range = range(split.start, split.end or split.input_file.size)
        yield from read_row_ranges(split.input_file.file, byte_range, block_bytes, progress)
    else:
        with closing(_read_byte_chunks(split, block_bytes, progress, thread_count)) as chunks:
            for chunk in chunks:
                yield from cut_chunk(chunk, split.layout)


def is_mapped(split: Split) -> bool:
    """Return whether the split's chunks are memory-mapped, and so need `validate_mapped_reads`."""
    input_file = split.input_file
    is_plain = input_file.container_format == "plain" and not split.layout.encoding
    is_large = split.end is not None or input_file.size > _MIN_MAPPED_FILE_BYTES
    return is_plain and is_large and is_local(input_file.file.uri)


def _is_splittable_parquet(input_file: InputFile, split_bytes: int) -> bool:
    is_parquet = input_file.container_format == "parquet"
    return is_parquet and input_file.file.splittable and input_file.size > split_bytes


def _read_byte_chunks(
    split: Split, block_bytes: int, progress: ProgressCallback, thread_count: int
) -> Generator[Buffer]:
    if split.end is not None or is_mapped(split):
        yield from _read_range_chunks(split, block_bytes, progress)
    elif split.layout.record_bytes:
        with split.input_file.open(progress, thread_count) as stream:
            yield from _read_fixed_length_chunks(split.layout, stream, block_bytes)
    else:
        with split.input_file.open(progress, thread_count) as stream:
            utf8_stream = transcode_to_utf8(stream, split.layout.encoding)
            yield from _read_stream_chunks(split, utf8_stream, block_bytes)


def _read_range_chunks(
    split: Split, block_bytes: int, progress: ProgressCallback
) -> Iterator[Buffer]:
    """Yield chunks that end at line ends or, if `split.end` is None, at record ends."""
    file = split.input_file.file
    store = get_store(file.uri)
    read_range = map_range if is_mapped(split) else store.read
    range_start, range_end = split.start, split.end
    if range_end is None:
        range_start, range_end = split.layout.head_bytes, file.size
        block_bytes = min(block_bytes, _MAX_STREAM_BLOCK_BYTES)

    def find_line_start(offset: int) -> int:
        """Return the offset of the first line that starts at or after `offset`."""
        if offset <= split.layout.head_bytes or offset >= file.size:
            return min(offset, file.size)
        if record_bytes := split.layout.record_bytes:
            return min(offset + (split.layout.head_bytes - offset) % record_bytes, file.size)
        for search_bytes in (_PROBE_BYTES, 1 << 20, MAX_RECORD_BYTES):
            newline_index = store.read(file, offset - 1, offset + search_bytes).find(b"\n")
            if newline_index >= 0:
                return offset + newline_index
            if offset + search_bytes >= file.size:
                return file.size
        raise _build_long_record_error(split)

    chunk_start = find_line_start(range_start)
    if not chunk_start and store.read(file, 0, len(BOM)) == BOM:
        chunk_start = len(BOM)
    for unaligned_start in range(range_start, range_end, block_bytes):
        chunk_end = find_line_start(min(unaligned_start + block_bytes, range_end))
        if chunk_end > chunk_start:
            data = read_range(file, chunk_start, chunk_end)
            if split.end is None and chunk_end < range_end and not split.layout.record_bytes:
                data = data[: find_complete_records(data, split.layout)]
                if chunk_end - chunk_start - len(data) > MAX_RECORD_BYTES:
                    raise _build_long_record_error(split)
            chunk_start += len(data)
            if data:
                yield data
        progress(min(block_bytes, range_end - unaligned_start))


def _read_stream_chunks(split: Split, stream: IO[bytes], block_bytes: int) -> Iterator[Buffer]:
    for _ in range(split.layout.head_lines):
        stream.readline(MAX_RECORD_BYTES)
    partial_record = stream.read(len(BOM)).removeprefix(BOM)
    block_bytes = min(block_bytes, _MAX_STREAM_BLOCK_BYTES)
    if split.input_file.has_known_size and split.input_file.size:
        block_bytes = min(block_bytes, split.input_file.size)
    while data := _read_lines(stream, partial_record, block_bytes):
        if _has_long_last_line(data):
            raise _build_long_record_error(split)
        complete_length = find_complete_records(data, split.layout)
        partial_record = bytes(data[complete_length:])
        if len(partial_record) > MAX_RECORD_BYTES:
            raise _build_long_record_error(split)
        if complete_length:
            yield data[:complete_length]
    if partial_record:
        yield partial_record


def _read_fixed_length_chunks(layout: Layout, stream: Any, block_bytes: int) -> Iterator[Buffer]:
    stream.read(layout.head_bytes)
    record_count = max(1, min(block_bytes, _MAX_STREAM_BLOCK_BYTES) // layout.record_bytes)
    while True:
        buffer = np.empty(record_count * layout.record_bytes, np.uint8).data
        if not (length := stream.readinto(buffer)):
            return
        yield buffer[:length]


def _read_lines(stream: Any, prefix: bytes, byte_count: int) -> Buffer:
    """Return `prefix`, `byte_count` bytes and the rest of that line, or b"" at end of stream."""
    buffer = np.empty(len(prefix) + byte_count + _PROBE_BYTES, np.uint8).data
    buffer[: len(prefix)] = prefix
    length = len(prefix) + stream.readinto(buffer[len(prefix) : len(prefix) + byte_count])
    if length == len(prefix):
        return b""
    line_remainder: bytes = stream.readline(MAX_RECORD_BYTES)
    if length + len(line_remainder) > len(buffer):
        return b"".join([buffer[:length], line_remainder])
    buffer[length : length + len(line_remainder)] = line_remainder
    return buffer[: length + len(line_remainder)]


def _has_long_last_line(data: Buffer) -> bool:
    if len(data) < MAX_RECORD_BYTES:
        return False
    suffix_lengths = (_PROBE_BYTES, MAX_RECORD_BYTES)
    return not any(b"\n" in bytes(data[-length:-1]) for length in suffix_lengths)


def _build_long_record_error(split: Split) -> InputError:
    return InputError(
        f"{split.input_file.name}: a record is longer than the limit of "
        f"{MAX_RECORD_BYTES >> 20} MB; the file has no line ends, or a quote that never closes"
    )
