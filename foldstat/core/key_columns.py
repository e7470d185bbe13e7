"""The key columns of `hash_table.HashTable`: how their values are hashed, stored and compared.

This file is compiled as a part of hash_table.py, and cannot be imported on its own.

Every value is a *cell* of two words in Arrow's string view layout. An integer is an inline view
of 8 bytes, and null is NULL_CELL.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import prefetch, uint128_t
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from foldstat.core.array_types import Bytes, UInt64Array, UInt64s

HEAP_WINDOW_BITS = declare(cython.const[ssize_t], 30)  # A view's offset has 31 bits.
HEAP_WINDOW_BYTES = 1 << HEAP_WINDOW_BITS
PREFETCH_ROWS = declare(cython.const[ssize_t], 16)
MAX_INLINE_BYTES = declare(cython.const[uint32_t], 12)
NULL_CELL = declare(cython.const[uint64_t], 0x100000000)  # An empty view with a prefix.
CACHED_SLOTS = declare(cython.const[ssize_t], 1 << 16)  # A table of this size fits the L2 cache.
# Fractional digits of pi.
FIRST_SEED = declare(cython.const[uint64_t], 0x243F6A8885A308D3)
SECOND_SEED = declare(cython.const[uint64_t], 0x13198A2E03707344)


@cfunc
@inline
@nogil
@exceptval(check=False)
def mix_words(hash_: uint64_t, first: uint64_t, second: uint64_t) -> uint64_t:
    """Mix two words into `hash_` with one 128-bit product, as wyhash does."""
    product: uint128_t = cast(uint128_t, first ^ hash_ ^ FIRST_SEED) * (second ^ SECOND_SEED)
    return cast(uint64_t, product) ^ cast(uint64_t, product >> 64)


@cfunc
@inline
@nogil
@exceptval(check=False)
def load_word(source: pointer[uint8_t]) -> uint64_t:
    word: uint64_t = 0
    memcpy(address(word), source, 8)
    return word


@cfunc
@inline
@nogil
@exceptval(check=False)
def hash_long_text(source: pointer[uint8_t], length: ssize_t) -> uint64_t:
    """Hash more than 8 bytes. The last words overlap, so no load passes the end."""
    hash_: uint64_t = 0
    offset: ssize_t
    for offset in range(0, length - 16, 16):
        hash_ = mix_words(hash_, load_word(source + offset), load_word(source + offset + 8))
    return mix_words(hash_, load_word(source + max(0, length - 16)), load_word(source + length - 8))


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_same_long_text(
    left: pointer[uint8_t], right: pointer[uint8_t], length: ssize_t
) -> cython.bint:
    difference: uint64_t = load_word(left + length - 8) ^ load_word(right + length - 8)
    offset: ssize_t
    for offset in range(0, length - 8, 8):
        difference |= load_word(left + offset) ^ load_word(right + offset)
    return difference == 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_long_text(first_word: uint64_t) -> cython.bint:
    return cast(uint32_t, first_word) > MAX_INLINE_BYTES


@cython.final
@cclass
class StoredColumn:
    """One key column's value for each group, as Arrow string views and their heap."""

    cell_array: Any
    heap_array: Any
    cells: pointer[uint64_t]
    heap: pointer[uint8_t]
    heap_size: ssize_t
    heap_capacity: ssize_t

    def __init__(self) -> None:
        self.cell_array = np.empty(0, np.uint8)
        self.heap_array = np.empty(0, np.uint8)

    @cfunc
    def resize_cells(self, group_count: ssize_t, capacity: ssize_t) -> None:
        if 16 * capacity <= np.size(self.cell_array):
            return
        # Pages that are never written take no memory, so a large array skips every other size.
        cell_count: ssize_t = 2 * capacity if capacity > CACHED_SLOTS else capacity
        self.cell_array = resize_array(self.cell_array, 16 * group_count, 16 * cell_count)
        self.cells = cast(pointer[uint64_t], get_address(self.cell_array))

    @cfunc
    @cython.with_gil
    @exceptval(-1)
    def grow_heap(self, required: ssize_t) -> cython.int:
        capacity: ssize_t = max(4 * required, 1 << 18)
        self.heap_array = resize_array(self.heap_array, self.heap_size, capacity)
        self.heap = get_address(self.heap_array)
        self.heap_capacity = capacity
        return 0

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def get_long_text(self, second_word: uint64_t) -> pointer[uint8_t]:
        window: uint64_t = cast(uint32_t, second_word)
        return self.heap + (window << HEAP_WINDOW_BITS) + (second_word >> 32)

    @cfunc
    @inline
    @nogil
    @exceptval(-1)
    def store_cell(self, group: ssize_t, cell: pointer[uint64_t]) -> cython.int:
        self.cells[2 * group], self.cells[2 * group + 1] = cell[0], cell[1]
        if is_long_text(cell[0]):
            length: ssize_t = cast(uint32_t, cell[0])
            if self.heap_size + length > self.heap_capacity:
                self.grow_heap(self.heap_size + length)
            memcpy(self.heap + self.heap_size, cast(pointer[uint8_t], cell[1]), length)
            window: uint64_t = self.heap_size >> HEAP_WINDOW_BITS
            self.cells[2 * group + 1] = (
                self.heap_size - (window << HEAP_WINDOW_BITS)
            ) << 32 | window
            self.heap_size += length
        return 0

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def is_equal_cell(self, group: ssize_t, cell: pointer[uint64_t]) -> cython.bint:
        stored: pointer[uint64_t] = self.cells + 2 * group
        if not is_long_text(cell[0]):
            return (stored[0] ^ cell[0]) | (stored[1] ^ cell[1]) == 0
        return stored[0] == cell[0] and is_same_long_text(
            self.get_long_text(stored[1]), cast(pointer[uint8_t], cell[1]), cast(uint32_t, cell[0])
        )


@cfunc
def get_address(array: Bytes) -> pointer[uint8_t]:
    return address(array[0])


@cfunc
def resize_array(array: Any, used_bytes: ssize_t, capacity: ssize_t) -> NDArray[Any]:
    """Return a larger copy. numpy allocates it, because numpy requests huge pages from the OS."""
    resized = np.empty(capacity, np.uint8)
    resized[:used_bytes] = np.asarray(array)[:used_bytes]
    return resized


@cython.final
@cclass
class InputColumn:
    """One Arrow array of string views or integers, which is read a batch at a time.

    `value_bytes` is 16 for views, 8 for 64-bit values, and 4 for signed 32-bit integers.
    `buffer_addresses`, `offset` and `length` are those of Arrow's C data interface. `owner` must
    keep the buffers alive.
    """

    owner: object
    value_bytes: ssize_t
    validity: pointer[uint8_t]
    values: pointer[uint64_t]
    data_addresses: UInt64s
    offset: ssize_t
    length: ssize_t
    stored: StoredColumn
    cells = declare(UInt64Array[1024])  # Of the batch. A long text's second word is its address.
    has_long_text: cython.bint

    def __init__(
        self,
        owner: object,
        buffer_addresses: Sequence[int],
        offset: int,
        length: int,
        value_bytes: int,
    ) -> None:
        self.owner = owner
        self.offset = offset
        self.length = length
        self.value_bytes = value_bytes
        self.validity = cast(pointer[uint8_t], cast(cython.size_t, buffer_addresses[0]))
        self.values = cast(pointer[uint64_t], cast(cython.size_t, buffer_addresses[1]))
        self.data_addresses = np.array([*buffer_addresses[2:], 0], np.uint64)

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def load_integer(self, row: ssize_t) -> uint64_t:
        """Return the bits of the integer in `row`, sign-extended to 64."""
        if self.value_bytes == 8:
            return self.values[self.offset + row]
        return cast(uint64_t, cast(int64_t, cast(pointer[int32_t], self.values)[self.offset + row]))

    @cfunc
    @nogil
    @exceptval(check=False)
    def load_batch(self, start: ssize_t, count: ssize_t, hashes: pointer[uint64_t]) -> cython.void:
        """Fill `cells` from row `start` on, and mix each cell into its row's hash."""
        # The C compiler specialises the loop for the constant arguments of the common case.
        if self.validity == cython.NULL and self.value_bytes == 16:
            self.load_cells(start, count, hashes, 16, False)
        else:
            self.load_cells(start, count, hashes, self.value_bytes, self.validity != cython.NULL)

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def load_cells(
        self,
        start: ssize_t,
        count: ssize_t,
        hashes: pointer[uint64_t],
        value_bytes: ssize_t,
        has_nulls: cython.bint,
    ) -> cython.void:
        has_long_text: cython.bint = False
        values: pointer[uint64_t] = self.values
        first_row: ssize_t = self.offset + start
        index: ssize_t
        for index in range(count):
            row: ssize_t = first_row + index
            prefetch(cast(pointer[uint8_t], values) + value_bytes * row + 1024)
            first: uint64_t
            second: uint64_t
            if value_bytes == 16:
                first, second = values[2 * row], values[2 * row + 1]
            else:
                integer: uint64_t = self.load_integer(start + index)
                first, second = integer << 32 | 8, integer >> 32
            if has_nulls and not self.validity[row >> 3] >> (row & 7) & 1:
                first, second = NULL_CELL, 0
            hashed: uint64_t = second
            if is_long_text(first):
                second = self.data_addresses[cast(uint32_t, second)] + (second >> 32)
                hashed = hash_long_text(cast(pointer[uint8_t], second), cast(uint32_t, first))
                has_long_text = True
            self.cells[2 * index], self.cells[2 * index + 1] = first, second
            hashes[index] = mix_words(hashes[index], first, hashed)
        self.has_long_text = has_long_text

    @cfunc
    @nogil
    @exceptval(check=False)
    def has_mismatch(self, groups: pointer[int32_t], count: ssize_t) -> cython.bint:
        """Return whether any cell of an all-inline batch differs from its candidate group's."""
        cells: pointer[uint64_t] = self.stored.cells
        difference: uint64_t = 0
        index: ssize_t
        for index in range(count):
            prefetch(cells + 2 * cast(ssize_t, groups[index + 2 * PREFETCH_ROWS]))
            if groups[index] >= 0:
                stored: pointer[uint64_t] = cells + 2 * groups[index]
                difference |= stored[0] ^ self.cells[2 * index]
                difference |= stored[1] ^ self.cells[2 * index + 1]
        return difference != 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def flag_collisions(
        self, groups: pointer[int32_t], count: ssize_t, collisions: pointer[uint8_t]
    ) -> cython.bint:
        """Flag each row whose cell is not its candidate group's; return whether there is one."""
        has_collision: cython.bint = False
        index: ssize_t
        if not self.has_long_text and not self.has_mismatch(groups, count):
            return False
        cells: pointer[uint64_t] = self.stored.cells
        for index in range(count):
            prefetch(cells + 2 * cast(ssize_t, groups[index + 2 * PREFETCH_ROWS]))
            if groups[index + PREFETCH_ROWS] >= 0:
                prefetched: pointer[uint64_t] = cells + 2 * cast(
                    ssize_t, groups[index + PREFETCH_ROWS]
                )
                prefetch(
                    self.stored.get_long_text(prefetched[1] if is_long_text(prefetched[0]) else 0)
                )
            if groups[index] >= 0 and not self.stored.is_equal_cell(
                groups[index], self.cells + 2 * index
            ):
                collisions[index] = has_collision = True
        return has_collision
