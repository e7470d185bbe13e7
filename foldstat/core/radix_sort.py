"""A compiled, stable sort of rows by several columns, behind `frames.argsort_rows`.

It is a most-significant-digit radix sort (McIlroy, Bostic and McIlroy, "Engineering Radix Sort",
1993) on one 64-bit word of each row at a time. Rows that tie are sorted again by their next word.
A number is one word, and a text has one word for every 7 bytes.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import count_leading_zeros, prefetch, swap_bytes
from cython.cimports.libc.stdint import uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from numpy.typing import NDArray

from foldstat.core.array_types import Addresses, ConstUInt64s, UInt32Array, UInt32s, UInt64s

MAX_INSERTION_SORT_ROWS = declare(cython.const[ssize_t], 32)
MAX_INLINE_BYTES = declare(cython.const[ssize_t], 12)  # Of an Arrow string view.
TEXT_BYTES_PER_WORD = declare(cython.const[ssize_t], 7)


@cython.final
@cclass
class SortColumn:
    """Unsigned 64-bit values or, with `data_addresses`, the two words of each Arrow string view.

    `owner` must keep the views' data buffers alive. Text is ordered by its UTF-8 bytes.
    """

    owner: object
    words: ConstUInt64s
    data_addresses: UInt64s
    is_text: cython.bint

    def __init__(
        self, words: Any, data_addresses: Sequence[int] | None = None, owner: object = None
    ) -> None:
        self.words = words
        self.owner = owner
        self.is_text = data_addresses is not None
        self.data_addresses = np.array([*(data_addresses or []), 0], np.uint64)

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def get_text(self, row: ssize_t) -> pointer[uint8_t]:
        if cast(uint32_t, self.words[2 * row]) <= MAX_INLINE_BYTES:
            return cast(pointer[uint8_t], address(self.words[2 * row])) + 4
        location: uint64_t = self.words[2 * row + 1]
        data_address: uint64_t = self.data_addresses[cast(uint32_t, location)]
        return cast(pointer[uint8_t], data_address + (location >> 32))

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def load_text_word(self, row: ssize_t, offset: ssize_t) -> uint64_t:
        """Return 7 bytes from `offset`, big-endian, above the count of remaining bytes up to 8."""
        remaining: ssize_t = cast(uint32_t, self.words[2 * row]) - offset
        source: pointer[uint8_t] = self.get_text(row) + offset
        word: uint64_t = 0
        if remaining >= 8:
            memcpy(address(word), source, 8)
            return swap_bytes(word) >> 8 << 8 | 8
        index: ssize_t
        for index in range(remaining):
            word |= cast(uint64_t, source[index]) << (56 - 8 * index)
        return word | remaining

    @cfunc
    @nogil
    @exceptval(check=False)
    def load_words(
        self, rows: pointer[uint32_t], count: ssize_t, offset: ssize_t, words: pointer[uint64_t]
    ) -> cython.void:
        index: ssize_t
        if not self.is_text:
            for index in range(count):
                words[index] = self.words[rows[index]]
            return
        for index in range(count):
            prefetch(address(self.words[2 * cast(ssize_t, rows[min(index + 16, count - 1)])]))
            prefetch(self.get_text(rows[min(index + 8, count - 1)]))
            words[index] = self.load_text_word(rows[index], offset)


@cfunc
@nogil
@exceptval(check=False)
def sort_by_insertion(
    words: pointer[uint64_t], rows: pointer[uint32_t], count: ssize_t
) -> cython.void:
    index: ssize_t
    for index in range(1, count):
        word: uint64_t = words[index]
        row: uint32_t = rows[index]
        target: ssize_t = index
        while target > 0 and words[target - 1] > word:
            words[target], rows[target] = words[target - 1], rows[target - 1]
            target -= 1
        words[target], rows[target] = word, row


@cython.final
@cclass
class RowSorter:
    """Sorts `row_count` rows in ascending order of `columns`, the first most significant."""

    columns: list[SortColumn]
    column_addresses: Addresses  # A list cannot be read without the GIL.
    rows: UInt32s
    words: UInt64s
    scratch_rows: UInt32s
    scratch_words: UInt64s

    def __init__(self, columns: Sequence[SortColumn], row_count: int) -> None:
        self.columns = list(columns)
        column: SortColumn
        for column in self.columns:
            if column.words.shape[0] != row_count * (1 + column.is_text):
                raise ValueError(f"a column has {column.words.shape[0]} words for {row_count} rows")
        addresses = [cast(cython.size_t, cast(cython.p_void, column)) for column in self.columns]
        self.column_addresses = np.array(addresses, np.uintp)
        self.rows = np.arange(row_count, dtype=np.uint32)
        self.words = np.empty(row_count, np.uint64)
        self.scratch_rows = np.empty(row_count, np.uint32)
        self.scratch_words = np.empty(row_count, np.uint64)

    def sort_rows(self) -> NDArray[Any]:
        """Return the row indexes in sorted order."""
        with nogil:
            self.sort_range(0, self.rows.shape[0], 0, 0)
        return np.asarray(self.rows)

    @cfunc
    @nogil
    @exceptval(check=False)
    def sort_range(
        self, start: ssize_t, end: ssize_t, column_index: ssize_t, offset: ssize_t
    ) -> cython.void:
        """Sort rows that are equal before `offset` bytes into the column with `column_index`."""
        while end - start > 1 and column_index < self.column_addresses.shape[0]:
            column: cython.p_void = cast(cython.p_void, self.column_addresses[column_index])
            is_text: cython.bint = cast(SortColumn, column).is_text
            cast(SortColumn, column).load_words(
                address(self.rows[start]), end - start, offset, address(self.words[start])
            )
            self.sort_words(start, end)
            # The longest run of ties continues in this loop, which bounds the recursion depth.
            longest_start: ssize_t = start
            longest_end: ssize_t = start
            while start < end:
                run_end: ssize_t = start + 1
                while run_end < end and self.words[run_end] == self.words[start]:
                    run_end += 1
                next_start: ssize_t = run_end
                if run_end - start > longest_end - longest_start:
                    start, longest_start = longest_start, start
                    run_end, longest_end = longest_end, run_end
                if run_end - start > 1:
                    if is_text and self.words[start] & 0xFF == 8:
                        self.sort_range(start, run_end, column_index, offset + TEXT_BYTES_PER_WORD)
                    else:
                        self.sort_range(start, run_end, column_index + 1, 0)
                start = next_start
            start, end = longest_start, longest_end
            if is_text and self.words[start] & 0xFF == 8:
                offset += TEXT_BYTES_PER_WORD
            else:
                column_index += 1
                offset = 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def sort_words(self, start: ssize_t, end: ssize_t) -> cython.void:
        """Sort a range of `words`, and `rows` with it, by the highest 8 bits that differ."""
        count: ssize_t = end - start
        words: pointer[uint64_t] = address(self.words[start])
        rows: pointer[uint32_t] = address(self.rows[start])
        if count <= MAX_INSERTION_SORT_ROWS:
            sort_by_insertion(words, rows, count)
            return
        differing_bits: uint64_t = 0
        index: ssize_t
        for index in range(count):
            differing_bits |= words[index] ^ words[0]
        if not differing_bits:
            return
        shift: ssize_t = max(0, 56 - count_leading_zeros(differing_bits))
        cursors = declare(UInt32Array[257])
        memset(cursors, 0, 4 * 257)
        for index in range(count):
            cursors[(words[index] >> shift & 0xFF) + 1] += 1
        for index in range(256):
            cursors[index + 1] += cursors[index]
        scratch_words: pointer[uint64_t] = address(self.scratch_words[0])
        scratch_rows: pointer[uint32_t] = address(self.scratch_rows[0])
        for index in range(count):
            digit: ssize_t = words[index] >> shift & 0xFF
            scratch_words[cursors[digit]], scratch_rows[cursors[digit]] = words[index], rows[index]
            cursors[digit] += 1
        memcpy(words, scratch_words, 8 * count)
        memcpy(rows, scratch_rows, 4 * count)
        bucket_start: ssize_t = 0
        for index in range(256 if shift else 0):
            if cursors[index] - bucket_start > 1:
                self.sort_words(start + bucket_start, start + cursors[index])
            bucket_start = cursors[index]
