"""The limit on the rows of a block. A parsed row can take many times the bytes of its text."""

import math
from collections.abc import Iterator

import numpy as np

from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import Buffer, find_complete_records

MAX_BLOCK_ROWS = 1 << 20
_MAX_UNCUT_ROWS = MAX_BLOCK_ROWS * 5 // 4  # A slight excess is not worth a second block.
# Line feeds are counted in one window of each stride: 0.4% of the bytes.
_STRIDE_BYTES = 64 << 10
_WINDOW_BYTES = 256
_LINE_FEED = ord("\n")


def cut_chunk(data: Buffer, layout: Layout) -> Iterator[Buffer]:
    """Yield `data`, which starts at a record, in parts of at most about MAX_BLOCK_ROWS records."""
    start = 0
    for end in _choose_cut_offsets(data, layout):
        part = memoryview(data)[start:end]
        if length := len(part) if layout.record_bytes else find_complete_records(part, layout):
            yield part[:length]
            start += length
    yield memoryview(data)[start:] if start else data


def _choose_cut_offsets(data: Buffer, layout: Layout) -> list[int]:
    """Return ascending offsets inside `data`, each the start of a line or a fixed-length record."""
    if layout.record_bytes:
        part_bytes = MAX_BLOCK_ROWS * layout.record_bytes
        return list(range(part_bytes, len(data), part_bytes))
    if len(data) <= _MAX_UNCUT_ROWS:
        return []
    array = np.frombuffer(data, np.uint8)
    strides = array[: len(array) - len(array) % _STRIDE_BYTES].reshape(-1, _STRIDE_BYTES)
    window_counts = np.count_nonzero(strides[:, :_WINDOW_BYTES] == _LINE_FEED, axis=1)
    cumulative_lines = np.cumsum(window_counts) * (_STRIDE_BYTES // _WINDOW_BYTES)
    line_count = int(cumulative_lines[-1])
    if line_count <= _MAX_UNCUT_ROWS:
        return []
    part_count = math.ceil(line_count / MAX_BLOCK_ROWS)
    cut_lines = np.arange(1, part_count) * line_count // part_count
    # The window of each of these strides has a line feed, since it raises the cumulative count.
    return [
        index * _STRIDE_BYTES + bytes(strides[index, :_WINDOW_BYTES]).index(_LINE_FEED) + 1
        for index in np.searchsorted(cumulative_lines, cut_lines).tolist()
    ]
