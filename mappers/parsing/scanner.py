"""The compiled scanner of delimited text: records, quotes, field counts and cells in one pass.

The text is scanned in strips that fit the L1 cache. For each strip:

1. A structural index lists the offset of every separator and line feed outside quotes.
2. The offsets are cut into records. One with the expected field count is a row; any other is
   reported to the caller.
3. Each requested column converts its cell of every row into an Arrow buffer.

No load reads past the end of the text, so the text needs no padding.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint64_t
from numpy.typing import NDArray

from foldstat.core.array_types import Addresses, Int32s, SizeArray, UInt64Array
from foldstat.mappers.parsing.kernel.buffer import Buffer
from foldstat.mappers.parsing.kernel.column import Column
from foldstat.mappers.parsing.kernel.compact_columns import CodeColumn, RangeColumn
from foldstat.mappers.parsing.kernel.fixed_width import cut_lines
from foldstat.mappers.parsing.kernel.labels import Labels, is_plain_cell
from foldstat.mappers.parsing.kernel.marked_rows import MarkedRows
from foldstat.mappers.parsing.kernel.numbers import (
    parse_zip_codes,
    round_to_cents,
)
from foldstat.mappers.parsing.kernel.numeric_columns import (
    NULL_INTEGER,
    FloatColumn,
    IntegerColumn,
)
from foldstat.mappers.parsing.kernel.structural_index import (
    STRIP_BYTES,
    SURPLUS_OFFSETS,
    clear_bits,
    extract_offsets,
    mask_strip,
)
from foldstat.mappers.parsing.kernel.text import DOS_END_OF_FILE, MAX_TEXT_BYTES, STRAY, Text
from foldstat.mappers.parsing.kernel.text_column import TextColumn
from foldstat.mappers.parsing.kernel.words import (
    LINE_FEED,
    count_byte,
)

__all__ = [
    "MAX_TEXT_BYTES",
    "NULL_INTEGER",
    "CodeColumn",
    "Column",
    "FloatColumn",
    "IntegerColumn",
    "Labels",
    "MarkedRows",
    "RangeColumn",
    "Scanner",
    "Text",
    "TextColumn",
    "count_lines",
    "cut_lines",
    "parse_zip_codes",
    "round_to_cents",
]


@cython.final
@cclass
class Scanner:
    """Finds the records of `text`, and appends each row of `field_count` fields to `columns`.

    Blank records are dropped. A record is *reported* if its field count is wrong, or if it is a
    row whose first filled cell is one of `labels`, whose last field is longer than
    `max_last_field_bytes`, or whose quotes may enclose other rows. With a `field_count` of 0,
    every record is reported, blank or not.
    """

    text: Text
    labels: Labels
    field_count: ssize_t
    max_last_field_bytes: ssize_t
    columns: list[Column]
    column_addresses: Addresses  # A list cannot be read without the GIL.
    # The end of the previous record, and then each delimiter of the records not yet converted.
    offsets: Int32s
    offset_count: ssize_t
    dropped_offset_count: ssize_t  # Of an unfinished record that already has too many fields.
    row_indexes: Int32s  # For each row of the strip, the index of its offset before it.
    row_count: ssize_t
    quote_offsets: Int32s
    has_dense_quotes: cython.bint  # Then masks find them sooner than one search for each.
    quoted_end: ssize_t  # The offset of the last closing quote.
    pending_line_feeds: ssize_t  # From the first unfinished record to the end of the strip.
    lines: Buffer
    reported: Buffer
    line_count = declare(ssize_t, visibility="readonly")
    # If the text ends inside quotes: the offset and line of that record. Else -1.
    open_offset = declare(ssize_t, visibility="readonly")
    open_line = declare(ssize_t, visibility="readonly")

    def __init__(
        self,
        text: Text,
        field_count: int,
        columns: Sequence[Column] = (),
        labels: Labels | None = None,
        max_last_field_bytes: int = MAX_TEXT_BYTES,
    ) -> None:
        self.text, self.field_count, self.columns = text, field_count, list(columns)
        column: Column
        for column in self.columns:
            if column.text is not text or not 0 <= column.field_index < field_count:
                raise ValueError(f"field_index {column.field_index} is not a field of this text")
        self.labels, self.max_last_field_bytes = labels or Labels(), max_last_field_bytes
        addresses = [cast(cython.size_t, cast(cython.p_void, column)) for column in self.columns]
        self.column_addresses = np.array(addresses, np.uintp)
        surplus = SURPLUS_OFFSETS + 2
        self.offsets = np.empty(field_count + STRIP_BYTES + surplus, np.int32)
        self.row_indexes = np.empty(STRIP_BYTES + 1, np.int32)
        self.quote_offsets = np.empty(STRIP_BYTES + surplus, np.int32)
        self.offsets[0], self.offset_count = -1, 1
        self.quoted_end = self.open_offset = self.open_line = -1
        self.lines, self.reported = Buffer(text), Buffer(text)
        with nogil:
            self.scan_text()

    def get_lines(self) -> NDArray[Any]:
        """Return the line on which each row starts, from 1."""
        return self.lines.to_array(np.int64)

    def get_reported(self) -> NDArray[Any]:
        """Return a matrix with the line, start, end and field count of each reported record."""
        return np.reshape(self.reported.to_array(np.int64), (-1, 4))

    @cfunc
    @nogil
    @exceptval(-1)
    def scan_text(self) -> cython.int:
        size: ssize_t = self.text.size
        start: ssize_t = 0
        while start < size:
            self.text.scanned_bytes = min(start + STRIP_BYTES, size)
            self.index_strip(start, self.text.scanned_bytes)
            self.convert_records()
            start += STRIP_BYTES
        if self.quoted_end == size:
            self.open_offset, self.open_line = self.offsets[0] + 1, self.line_count + 1
            self.line_count += self.pending_line_feeds + (self.text.data[size - 1] != LINE_FEED)
        elif self.offsets[0] + 1 < size:  # The last record has no line feed.
            self.offsets[self.offset_count] = cast(int32_t, size)
            self.offset_count += 1
            self.convert_records()
        return 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def index_strip(self, start: ssize_t, end: ssize_t) -> cython.void:
        masks = declare(UInt64Array[128])
        self.pending_line_feeds += mask_strip(
            self.text.data + start, end - start, LINE_FEED, self.text.separator, masks
        )
        if self.quoted_end >= start:
            clear_bits(masks, 0, min(self.quoted_end, end - 1) - start)
        if self.text.find_quote(max(start, self.quoted_end + 1), end) < end:
            self.clear_quoted_fields(masks, start, end)
        offsets: pointer[int32_t] = address(self.offsets[self.offset_count])
        self.offset_count += extract_offsets(masks, self.text.data, start, end, offsets)

    @cfunc
    @nogil
    @exceptval(check=False)
    def list_quotes(self, start: ssize_t, end: ssize_t, quotes: pointer[int32_t]) -> ssize_t:
        """Write the offsets of the strip's quotes, and return their count."""
        count: ssize_t = 0
        if self.has_dense_quotes:
            masks = declare(UInt64Array[128])
            quote: uint8_t = cast(uint8_t, self.text.quote)
            mask_strip(self.text.data + start, end - start, quote, quote, masks)
            count = extract_offsets(masks, self.text.data, start, end, quotes)
        else:
            while (start := self.text.find_quote(start, end)) < end:
                quotes[count] = cast(int32_t, start)
                count += 1
                start += 1
        self.has_dense_quotes = count > STRIP_BYTES // 32
        return count

    @cfunc
    @nogil
    @exceptval(check=False)
    def clear_quoted_fields(
        self, masks: pointer[uint64_t], start: ssize_t, end: ssize_t
    ) -> cython.void:
        """Clear the bits of `masks` inside each quoted field that opens in the strip."""
        quotes: pointer[int32_t] = address(self.quote_offsets[0])
        quote_count: ssize_t = self.list_quotes(start, end, quotes)
        index: ssize_t = 0
        while index < quote_count:
            opening: ssize_t = quotes[index]
            index += 1
            if opening <= self.quoted_end or not self.text.is_field_start(opening):
                continue
            closing: ssize_t
            if index < quote_count and self.text.is_field_end(quotes[index] + 1):
                closing = quotes[index]
                index += 1
            else:
                closing = self.text.find_closing_quote(opening)
            if closing != STRAY:
                self.quoted_end = closing
                clear_bits(masks, opening - start, min(closing, end - 1) - start)

    @cfunc
    @nogil
    @exceptval(-1)
    def convert_records(self) -> cython.int:
        """Convert the finished records among `offsets`, and keep the unfinished one's offsets."""
        self.row_count = 0
        finished: ssize_t = (
            self.add_records_by_stride() if self.is_regular() else self.add_records()
        )
        offsets: pointer[int32_t] = address(self.offsets[0])
        index: ssize_t
        for index in range(self.column_addresses.shape[0] if self.row_count else 0):
            column: cython.p_void = cast(cython.p_void, self.column_addresses[index])
            field_offsets: pointer[int32_t] = offsets + cast(Column, column).field_index
            cast(Column, column).append_cells(
                field_offsets, address(self.row_indexes[0]), self.row_count
            )
        remaining: ssize_t = self.offset_count - finished
        self.offset_count = min(remaining, self.field_count + 1)
        self.dropped_offset_count += remaining - self.offset_count
        for index in range(self.offset_count if finished else 0):
            offsets[index] = offsets[finished + index]
        return 0

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def is_line_end(self, offset: ssize_t) -> cython.bint:
        return offset == self.text.size or self.text.data[offset] == LINE_FEED

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def is_regular(self) -> cython.bint:
        """Whether every `field_count`-th delimiter is a line feed, and there is no other."""
        if not self.field_count or self.dropped_offset_count:
            return False
        if self.offsets[self.offset_count - 1] == self.text.size:
            return False
        record_count: ssize_t = (self.offset_count - 1) // self.field_count
        index: ssize_t
        for index in range(1, record_count + 1):
            if self.text.data[self.offsets[index * self.field_count]] != LINE_FEED:
                return False
        return record_count == self.pending_line_feeds

    @cfunc
    @nogil
    @exceptval(-1)
    def add_records_by_stride(self) -> ssize_t:
        """Add the records of a regular strip. Return the index of the last one's line feed."""
        record_count: ssize_t = self.pending_line_feeds
        self.lines.reserve_bytes(8 * record_count)
        lines = cast(pointer[int64_t], self.lines.data + self.lines.size)
        data: pointer[uint8_t] = self.text.data
        offsets: pointer[int32_t] = address(self.offsets[0])
        row_indexes: pointer[int32_t] = address(self.row_indexes[0])
        field_count: ssize_t = self.field_count
        first_line: ssize_t = self.line_count + 1
        length_masks: pointer[uint64_t] = self.labels.length_masks
        max_last_span: ssize_t = self.max_last_field_bytes + 1
        row_count: ssize_t = 0
        record: ssize_t
        for record in range(record_count):
            index: ssize_t = record * field_count
            last_span: ssize_t = offsets[index + field_count] - offsets[index + field_count - 1]
            is_plain: cython.bint = last_span <= max_last_span and is_plain_cell(
                data, offsets[index] + 1, offsets[index + 1], self.text.quote, length_masks
            )
            if is_plain or self.check_row(index, first_line + record, False):
                row_indexes[row_count], lines[row_count] = cast(int32_t, index), first_line + record
                row_count += 1
        self.row_count, self.pending_line_feeds = row_count, 0
        self.lines.size += 8 * row_count
        self.line_count += record_count
        return record_count * field_count

    @cfunc
    @nogil
    @exceptval(-1)
    def add_records(self) -> ssize_t:
        """Add records by testing each delimiter. Return the index of the last one's line feed."""
        first: ssize_t = 0
        last: ssize_t
        for last in range(1, self.offset_count):
            if not self.is_line_end(self.offsets[last]):
                continue
            start: ssize_t = self.offsets[first] + 1
            end: ssize_t = self.offsets[last]
            line: ssize_t = self.line_count + 1
            field_count: ssize_t = last - first + self.dropped_offset_count
            line_count: ssize_t = 1
            if self.quoted_end >= start:
                line_count += count_byte(self.text.data + start, end - start, LINE_FEED)
            if field_count != self.field_count:
                if not self.field_count or not self.text.is_blank(start, end):
                    self.report_record(line, start, end, field_count)
            elif self.check_row(first, line, self.may_hold_rows(start, end, line_count)):
                self.row_indexes[self.row_count] = cast(int32_t, first)
                self.row_count += 1
                self.lines.append_integer(line)
            self.line_count += line_count
            self.pending_line_feeds -= line_count
            first, self.dropped_offset_count = last, 0
        return first

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def may_hold_rows(self, start: ssize_t, end: ssize_t, line_count: ssize_t) -> cython.bint:
        """Whether a record of several lines has as many separators as that many rows would."""
        if line_count == 1 or self.field_count == 1:
            return False
        count: ssize_t = count_byte(self.text.data + start, end - start, self.text.separator)
        return count == line_count * (self.field_count - 1)

    @cfunc
    @nogil
    @exceptval(-1)
    def check_row(self, first: ssize_t, line: ssize_t, is_suspect: cython.bint) -> cython.int:
        """Return whether a record of `field_count` fields has a filled cell; report it if due."""
        start: ssize_t = self.offsets[first] + 1
        end: ssize_t = self.offsets[first + self.field_count]
        bounds = declare(SizeArray[2])
        index: ssize_t
        for index in range(first, first + self.field_count):
            bounds[0], bounds[1] = self.offsets[index] + 1, self.offsets[index + 1]
            self.text.strip_cell(bounds)
            length: ssize_t = bounds[1] - bounds[0]
            if length > 1 or (length and self.text.data[bounds[0]] != DOS_END_OF_FILE):
                break
        else:
            return False
        last_length: ssize_t = end - self.offsets[first + self.field_count - 1] - 1
        is_labelled: cython.bint = self.labels.has_match(self.text.data + bounds[0], length)
        if is_suspect or is_labelled or last_length > self.max_last_field_bytes:
            self.report_record(line, start, end, self.field_count)
        return True

    @cfunc
    @nogil
    @exceptval(-1)
    def report_record(
        self, line: ssize_t, start: ssize_t, end: ssize_t, field_count: ssize_t
    ) -> cython.int:
        self.reported.append_integer(line)
        self.reported.append_integer(start)
        self.reported.append_integer(end)
        return self.reported.append_integer(field_count)


def count_lines(data: Any) -> int:
    """Return the count of lines in `data`, including a last one that has no line feed."""
    text = Text(data, "\n", "")
    with nogil:
        count: ssize_t = count_byte(text.data, text.size, LINE_FEED)
    return count + (text.size > 0 and text.data[text.size - 1] != LINE_FEED)
