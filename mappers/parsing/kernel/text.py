"""A chunk of delimited text and its quoting rules.

A quote opens a field only at the field's start, and only if its closing quote ends a field (RFC
4180). Any other quote is a *stray* and is data.
"""

from typing import Any

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import uint8_t, uint64_t
from cython.cimports.libc.string import memchr

from foldstat.core.array_types import ConstBytes, SizeArray
from foldstat.mappers.parsing.kernel.words import (
    BYTE_MASKS,
    CARRIAGE_RETURN,
    HIGH_BITS,
    LINE_FEED,
    LOW_BITS,
    SPACE,
    is_byte_order_mark,
    is_whitespace,
    load_word,
)

MAX_TEXT_BYTES = 1 << 30  # Offsets are 32-bit.
STRAY = declare(cython.const[ssize_t], -1)
DOS_END_OF_FILE = declare(cython.const[uint8_t], 26)


@cython.final
@cclass
class Text:
    """A chunk of delimited text with its dialect. It defines which quotes enclose a field.

    `quote` is empty if no field is quoted. With `spaced_quotes`, one space may stand between a
    separator and an opening quote.
    """

    owner: ConstBytes
    data: pointer[uint8_t]
    size: ssize_t
    separator: uint8_t
    quote: cython.int  # -1, which equals no byte, if there is none.
    spaced_quotes: cython.bint
    scanned_bytes: ssize_t

    def __init__(self, data: Any, separator: str, quote: str, spaced_quotes: bool = False) -> None:
        self.owner = data
        self.size = self.owner.shape[0]
        if self.size > MAX_TEXT_BYTES:
            raise ValueError(f"data has {self.size} bytes; the limit is {MAX_TEXT_BYTES}")
        if not 0 < ord(separator) < 128:
            raise ValueError(f"separator must be an ASCII character, got {separator!r}")
        if self.size:
            self.data = cast(pointer[uint8_t], address(self.owner[0]))
        self.separator, self.quote = ord(separator), ord(quote) if quote else -1
        self.spaced_quotes = spaced_quotes

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def is_field_start(self, offset: ssize_t) -> cython.bint:
        if offset == 0:
            return True
        previous: uint8_t = self.data[offset - 1]
        if previous == self.separator or previous == LINE_FEED:
            return True
        if previous == SPACE:
            return self.spaced_quotes and offset > 1 and self.data[offset - 2] == self.separator
        is_after_mark: cython.bint = offset >= 3 and is_byte_order_mark(self.data + offset - 3)
        return is_after_mark and (offset == 3 or self.data[offset - 4] == LINE_FEED)

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def is_field_end(self, offset: ssize_t) -> cython.bint:
        if offset == self.size:
            return True
        if self.data[offset] == CARRIAGE_RETURN:
            return offset + 1 == self.size or self.data[offset + 1] == LINE_FEED
        return self.data[offset] == self.separator or self.data[offset] == LINE_FEED

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def find_quote(self, start: ssize_t, end: ssize_t) -> ssize_t:
        """Return the offset of the first quote from `start`, or `end` if there is none."""
        if start >= end or self.quote < 0:
            return end
        match = cast(pointer[uint8_t], memchr(self.data + start, self.quote, end - start))
        return match - self.data if match else end

    @cfunc
    @nogil
    @exceptval(check=False)
    def find_closing_quote(self, opening: ssize_t) -> ssize_t:
        """Return the closing quote's offset, `size` if the text ends first, or STRAY."""
        offset: ssize_t = self.find_quote(opening + 1, self.size)
        while offset + 1 < self.size and self.data[offset + 1] == self.quote:
            offset = self.find_quote(offset + 2, self.size)
        return offset if offset == self.size or self.is_field_end(offset + 1) else STRAY

    def get_value(self, start: ssize_t, end: ssize_t) -> bytes:
        """Return the bytes of a cell without its quotes and outer whitespace."""
        if not 0 <= start <= end <= self.size:
            raise ValueError(f"the range {start} to {end} lies outside the text")
        bounds = declare(SizeArray[2])
        bounds[0], bounds[1] = start, end
        has_doubled_quotes: cython.bint = self.strip_cell(bounds)
        value: bytes = cast(bytes, self.data[bounds[0] : bounds[1]])
        if has_doubled_quotes:
            return value.replace(bytes([self.quote, self.quote]), bytes([self.quote]))
        return value

    def find_open_line(self) -> int:
        """Return the start of the line on which a quote opens that never closes, or -1."""
        opening: ssize_t = 0
        closing: ssize_t = STRAY
        with nogil:
            offset: ssize_t = self.find_quote(0, self.size)
            while offset < self.size:
                opening = offset
                closing = self.find_closing_quote(offset) if self.is_field_start(offset) else STRAY
                offset = self.find_quote(max(offset, closing) + 1, self.size)
        if closing != self.size:
            return -1
        while opening and self.data[opening - 1] != LINE_FEED:
            opening -= 1
        return opening

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def strip_cell(self, bounds: pointer[ssize_t]) -> cython.bint:
        """Move a cell's start and end (`bounds`) inside its quotes and outer whitespace.

        Returns whether it is a quoted field that contains doubled quotes.
        """
        start: ssize_t = bounds[0]
        end: ssize_t = bounds[1]
        if end - start >= 3 and is_byte_order_mark(self.data + start):
            start += 3
        end -= start < end and self.data[end - 1] == CARRIAGE_RETURN
        start += self.spaced_quotes and start < end and self.data[start] == SPACE
        has_doubled_quotes: cython.bint = False
        if end - start >= 2 and self.data[start] == self.quote == self.data[end - 1]:
            has_doubled_quotes = self.contains_quote(start + 1, end - 1)
            if not has_doubled_quotes or self.find_closing_quote(start) == end - 1:
                start, end = start + 1, end - 1
            else:
                has_doubled_quotes = False
        while start < end and is_whitespace(self.data[start]):
            start += 1
        while start < end and is_whitespace(self.data[end - 1]):
            end -= 1
        bounds[0], bounds[1] = start, end
        return has_doubled_quotes

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def contains_quote(self, start: ssize_t, end: ssize_t) -> cython.bint:
        if end - start > 8:
            return self.find_quote(start, end) < end
        # The zero-byte test of Warren, "Hacker's Delight", section 6-1, spares a call.
        word: uint64_t = load_word(self.data + start, self.data + self.size)
        word ^= LOW_BITS * cast(uint8_t, self.quote)
        return (word - LOW_BITS) & ~word & HIGH_BITS & BYTE_MASKS[end - start] != 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def is_blank(self, start: ssize_t, end: ssize_t) -> cython.bint:
        """Whether a range holds only whitespace, separators, quotes and DOS's end-of-file mark."""
        offset: ssize_t
        for offset in range(start, end):
            byte: uint8_t = self.data[offset]
            is_structural: cython.bint = byte == self.separator or byte == self.quote
            if not (is_structural or is_whitespace(byte) or byte == DOS_END_OF_FILE):
                return False
        return True
