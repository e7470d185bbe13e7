"""Cells to Arrow string views."""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import int32_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from foldstat.core.array_types import SizeArray, UInt64Array
from foldstat.mappers.parsing.kernel.buffer import Buffer
from foldstat.mappers.parsing.kernel.column import Column
from foldstat.mappers.parsing.kernel.structs import UnusualBytes
from foldstat.mappers.parsing.kernel.text import Text
from foldstat.mappers.parsing.kernel.utf8 import validate_utf8
from foldstat.mappers.parsing.kernel.words import HIGH_BITS, LOW_BITS, SPACE, load_full_word

MAX_INLINE_BYTES = declare(cython.const[ssize_t], 12)  # Of an Arrow string view.


# By a value's length: the bytes of each word of its inline view that hold its characters.
PREFIX_MASKS = declare(
    UInt64Array[13], [int.from_bytes(b"\xff" * min(n, 4) + bytes(4)) for n in range(13)]
)
SUFFIX_MASKS = declare(UInt64Array[13], [int.from_bytes(b"\xff" * (n - 4)) for n in range(13)])


NOT_ASCII = declare(UnusualBytes, UnusualBytes(0, LOW_BITS * 0xFF))


@cfunc
@inline
@nogil
@exceptval(check=False)
def flag_unusual_bytes(word: uint64_t, unusual: UnusualBytes) -> uint64_t:
    """Set the high bit of some byte if the word has a byte above 127 or an `unusual` one."""
    differences: uint64_t = word ^ unusual.quotes
    return (
        word
        | (word + LOW_BITS * 32) & unusual.letter_bits
        | (differences - LOW_BITS) & ~differences
    )


@cfunc
@inline
@nogil
@exceptval(check=False)
def write_inline_view(
    view: pointer[uint64_t], source: pointer[uint8_t], length: ssize_t, unusual: UnusualBytes
) -> cython.bint:
    """Write a view (Arrow's "variable-size binary view layout"), reading MAX_INLINE_BYTES.

    Returns whether `flag_unusual_bytes` finds nothing in the value.
    """
    prefix: uint64_t = load_full_word(source) << 32 & PREFIX_MASKS[length]
    suffix: uint64_t = load_full_word(source + 4) & SUFFIX_MASKS[length]
    view[0], view[1] = prefix | cast(uint64_t, length), suffix
    flags: uint64_t = flag_unusual_bytes(prefix, unusual) | flag_unusual_bytes(suffix, unusual)
    return flags & HIGH_BITS == 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def copy_word(
    source: pointer[uint8_t], target: pointer[uint8_t], offset: ssize_t, unusual: UnusualBytes
) -> uint64_t:
    """Copy the 8 bytes at `offset`, and return `flag_unusual_bytes` of them."""
    memcpy(target + offset, source + offset, 8)
    return flag_unusual_bytes(load_full_word(source + offset), unusual)


@cython.final
@cclass
class TextColumn(Column):
    """Arrow string views of cells without their quotes and outer whitespace; empty is null.

    Long values are copied to a heap, so that the column does not keep the text alive. Cells that
    are not valid UTF-8 are deferred. With `uppercase`, ASCII letters are converted, and every
    cell that is not ASCII is deferred.
    """

    heap: Buffer
    rewritten: Buffer
    uppercase: cython.bint
    needs_normalization = declare(cython.bint, visibility="readonly")

    def __init__(self, text: Text, field_index: int, uppercase: bool = False) -> None:
        Column.__init__(self, text, field_index, 16)
        self.heap, self.rewritten, self.uppercase = Buffer(text), Buffer(text), uppercase

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        self.cells.reserve_bytes(16 * count)
        views = cast(pointer[uint64_t], self.cells.data + self.cells.size)
        data: pointer[uint8_t] = self.text.data
        last_safe_start: ssize_t = self.text.size - MAX_INLINE_BYTES
        unusual: UnusualBytes = UnusualBytes(
            HIGH_BITS if self.uppercase else 0, LOW_BITS * cast(uint8_t, self.text.quote)
        )
        quote: cython.int = self.text.quote
        # A first byte from this one on is no whitespace or quote.
        lowest_plain: uint8_t = max(SPACE, self.text.quote) + 1
        index: ssize_t
        for index in range(count):
            start: ssize_t = offsets[indexes[index]] + 1
            end: ssize_t = offsets[indexes[index] + 1]
            view: pointer[uint64_t] = views + 2 * index
            is_quoted: ssize_t = start + 2 < end and data[start] == quote == data[end - 1]
            start, end = start + is_quoted, end - is_quoted
            if start < end and data[start] >= lowest_plain and data[end - 1] > SPACE:
                if end - start > MAX_INLINE_BYTES:
                    if self.write_long_view(view, data + start, end - start, unusual):
                        continue
                    self.heap.size -= end - start
                elif start <= last_safe_start and write_inline_view(
                    view, data + start, end - start, unusual
                ):
                    continue
            self.write_unusual_cell(view, index, start - is_quoted, end + is_quoted)
        self.cells.size += 16 * count
        return 0

    @cfunc
    @inline
    @nogil
    @exceptval(-1)
    def write_long_view(
        self,
        view: pointer[uint64_t],
        source: pointer[uint8_t],
        length: ssize_t,
        unusual: UnusualBytes,
    ) -> cython.int:
        """Like `write_inline_view`, for a value that goes to the heap."""
        self.heap.reserve_bytes(length)
        target: pointer[uint8_t] = self.heap.data + self.heap.size
        view[0] = load_full_word(source) << 32 | cast(uint64_t, length)
        view[1] = cast(uint64_t, self.heap.size) << 32
        self.heap.size += length
        # Words overlap at the end, so that lengths up to 24 bytes take no branch.
        flags: uint64_t = copy_word(source, target, 0, unusual)
        flags |= copy_word(source, target, min(8, length - 8), unusual)
        flags |= copy_word(source, target, length - 8, unusual)
        offset: ssize_t
        for offset in range(16, length - 8, 8):
            flags |= copy_word(source, target, offset, unusual)
        return flags & HIGH_BITS == 0

    @cfunc
    @nogil
    @exceptval(-1)
    def write_unusual_cell(
        self, view: pointer[uint64_t], batch_index: ssize_t, start: ssize_t, end: ssize_t
    ) -> cython.int:
        """Handle a cell that is empty, quoted, padded, not ASCII or in the wrong letter case."""
        bounds = declare(SizeArray[2])
        bounds[0], bounds[1] = start, end
        has_doubled_quotes: cython.bint = self.text.strip_cell(bounds)
        source: pointer[uint8_t] = self.text.data + bounds[0]
        length: ssize_t = bounds[1] - bounds[0]
        if has_doubled_quotes or self.uppercase or bounds[0] + MAX_INLINE_BYTES > self.text.size:
            length = self.rewrite_value(source, length, has_doubled_quotes)
            source = self.rewritten.data
        if length:
            is_ascii: cython.bint
            if length > MAX_INLINE_BYTES:
                is_ascii = self.write_long_view(view, source, length, NOT_ASCII)
            else:
                is_ascii = write_inline_view(view, source, length, NOT_ASCII)
            if is_ascii or (
                not self.uppercase
                and validate_utf8(source, source + length, address(self.needs_normalization))
            ):
                return 0
            self.defer_cell(batch_index, start, end)
        view[0] = view[1] = 0
        self.null_count += 1
        return 0

    @cfunc
    @nogil
    @exceptval(-1)
    def rewrite_value(
        self, source: pointer[uint8_t], length: ssize_t, has_doubled_quotes: cython.bint
    ) -> ssize_t:
        """Copy a value to `rewritten`, padded, unescaped and in its case; return its length."""
        self.rewritten.reserve_bytes(length + MAX_INLINE_BYTES)
        target: pointer[uint8_t] = self.rewritten.data
        case_offset: uint8_t = 32 if self.uppercase else 0
        written: ssize_t = 0
        offset: ssize_t = 0
        while offset < length:
            byte: uint8_t = source[offset]
            target[written] = byte - (case_offset if cast(uint8_t, byte - ord("a")) < 26 else 0)
            written += 1
            offset += 1 + (has_doubled_quotes and byte == self.text.quote)
        return written

    def get_heap(self) -> NDArray[Any]:
        return self.heap.to_array(np.uint8)
