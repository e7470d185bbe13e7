"""Fixed-width records as columns of bytes. Fields are sliced before decoding, so offsets hold."""

import functools
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.mappers.parsing import scanner
from foldstat.mappers.parsing.delimited import Buffer

type FieldSpan = tuple[int, int]  # A field's 1-based start column, and its width.
_NEWLINE = ord("\n")


class FixedWidthRecords:
    r"""The non-blank lines of a chunk. Fields in `spans` are extracted in one pass, for speed.

    >>> FixedWidthRecords(b"010025\r\n\n02    \n").read_numbers((3, 4)).tolist()
    [25.0, nan]
    """

    def __init__(self, data: Buffer, spans: Iterable[FieldSpan] = ()) -> None:
        self._data = data
        self._cells: dict[FieldSpan, NDArray[np.uint8]] = {}
        self._extract_fields(list(spans))

    def _extract_fields(self, spans: list[FieldSpan]) -> None:
        zero_based_spans = [(start - 1, width) for start, width in spans]
        span_matrix = np.array(zero_based_spans, np.int64).reshape(-1, 2)
        widths = span_matrix[:, 1]
        self.line_count, records, cells = scanner.cut_lines(self._data, span_matrix)
        self.lines, self.starts, self.lengths = np.ascontiguousarray(records.T)
        cell_matrix = cells.reshape(len(records), widths.sum())
        fields = np.split(cell_matrix, np.cumsum(widths), axis=1)
        self._cells.update(zip(spans, fields, strict=False))

    def join_sample(self, mask: NDArray[np.bool_]) -> bytes:
        """Return the first 100 records that `mask` selects, joined by line feeds."""
        ranges = zip(self.starts[mask][:100], self.lengths[mask][:100], strict=True)
        return b"\n".join(self._data[start : start + length] for start, length in ranges)

    def read_bytes(self, span: FieldSpan) -> NDArray[np.uint8]:
        """Return a field's bytes, one row per record. Short records are padded with spaces."""
        return np.ascontiguousarray(self._get_cells(span))

    def _get_cells(self, span: FieldSpan) -> NDArray[np.uint8]:
        if span not in self._cells:
            self._extract_fields([span])
        return self._cells[span]

    def read_numbers(self, span: FieldSpan) -> NDArray[np.float64] | None:
        """Return a field with NaN where it is blank, or None if a cell is not a plain number."""
        _, width = span
        if width <= 2:  # Most answers are this short, and a lookup is faster than parsing.
            cells = self._get_cells(span)
            indexes = cells[:, -1] + (cells[:, 0].astype(np.intp) << 8 if width == 2 else 0)
            numbers = _tabulate_numbers(width)[indexes.astype(np.intp, copy=False)]
        else:
            numbers = _parse_numbers(self.read_bytes(span))
        return None if np.isinf(numbers).any() else numbers

    def read_texts(self, span: FieldSpan) -> pl.Series:
        """Return a field decoded as cp1252 and trimmed, with null where it is blank."""
        cells = self.read_bytes(span)
        lines = np.insert(cells, 0, _NEWLINE, axis=1).tobytes().decode("cp1252", "replace")
        text = pl.col("text").str.strip_chars()
        frame = pl.scan_lines(f"{lines}\n".encode(), name="text")
        return frame.select(pl.when(text != "").then(text)).collect().to_series()[1:]


def _parse_numbers(cells: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Return the number in each row of `cells`: NaN if it is blank, and infinity if not plain."""
    row_count, width = cells.shape
    column = scanner.FloatColumn(scanner.Text(cells.ravel(), "\n", ""), 0, [], ".")
    starts = np.arange(row_count) * width
    column.append_ranges(starts, starts + width)
    numbers: NDArray[np.float64] = column.get_cells(np.float64)
    numbers[column.get_deferred()[:, 0]] = np.inf
    return numbers


@functools.cache
def _tabulate_numbers(width: int) -> NDArray[np.float64]:
    """Return `_parse_numbers` of every cell of `width` bytes, read as a big-endian index."""
    return _parse_numbers(
        np.arange(256**width, dtype=f">u{width}").view(np.uint8).reshape(-1, width)
    )
