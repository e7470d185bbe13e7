"""The compiled hash table behind `key_index.KeyIndex`.

It uses open addressing with linear probing, and processes a batch of rows one column at a time, as
vectorised query engines do (Raasveldt and Mühleisen, "Parallel Grouped Aggregation in DuckDB",
2022): hash, find each row's candidate group by its hash, and then compare full keys.

key_columns.py defines how key values are hashed, stored and compared.
"""

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import prefetch
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from numpy.typing import NDArray

from foldstat.core.array_types import Addresses, ByteArray, Int32Array, Int32s, UInt64Array, UInt64s
from foldstat.core.key_columns import (
    CACHED_SLOTS,
    HEAP_WINDOW_BYTES,
    PREFETCH_ROWS,
    InputColumn,
    StoredColumn,
    is_long_text,
    mix_words,
)

__all__ = ["HEAP_WINDOW_BYTES", "HashTable", "InputColumn"]

MAX_GROUPS = declare(cython.const[ssize_t], 1 << 30)
BATCH_ROWS = declare(cython.const[ssize_t], 512)
DIRECT_BITS = declare(cython.const[ssize_t], 16)
MAX_DIRECT_MISSES = declare(cython.const[ssize_t], 64)  # In one batch.
THIRD_SEED = declare(cython.const[uint64_t], 0x452821E638D01377)  # Fractional digits of pi.


@cython.final
@cclass
class HashTable:
    """Maps keys of `column_count` columns to consecutive group indexes.

    Lookups may run on several threads at once, but not during an insertion.
    """

    columns: list[StoredColumn]
    # A slot is 0, or the high half of a key's hash above its group index plus 1.
    slots: UInt64s
    # A direct-mapped cache for one column of integers, indexed by a key's low DIRECT_BITS. An
    # entry is 0, or the key's other bits above its group index plus 1.
    direct_entries: UInt64s
    slot_bits: ssize_t
    group_capacity: ssize_t
    group_count = declare(ssize_t, visibility="readonly")

    def __init__(self, column_count: int) -> None:
        self.columns = [StoredColumn() for _ in range(column_count)]
        self.slots = np.zeros(0, np.uint64)
        self.direct_entries = np.zeros(0, np.uint64)
        self.grow_table()

    def get_buffers(self, column_index: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a column's cells and heap as arrays of bytes."""
        column: StoredColumn = self.columns[column_index]
        cells, heap = np.asarray(column.cell_array), np.asarray(column.heap_array)
        return cells[: 16 * self.group_count], heap[: column.heap_size]

    def find_groups(
        self, inputs: Sequence[InputColumn], groups: Int32s, should_insert: cython.bint
    ) -> None:
        """Write each row's group index to `groups`.

        An unknown key is added if `should_insert`, and otherwise gets -1. Raises ValueError if a
        column's length differs from that of `groups`, and MemoryError beyond MAX_GROUPS keys.
        """
        column: InputColumn
        for column, stored in zip(inputs, self.columns, strict=True):
            if column.length != groups.shape[0]:
                raise ValueError(f"a column has {column.length} rows; expected {groups.shape[0]}")
            column.stored = stored
        # A list cannot be read without the GIL, so the columns are passed by address.
        addresses: Addresses = np.array(
            [cast(cython.size_t, cast(cython.p_void, column)) for column in inputs], np.uintp
        )
        uses_direct_cache: cython.bint = (
            should_insert  # Lookups must not write, since they may run concurrently.
            and len(inputs) == 1
            and column.value_bytes != 16
            and column.validity == cython.NULL
            and column.length >= 1 << DIRECT_BITS
        )
        if uses_direct_cache and not self.direct_entries.shape[0]:
            self.direct_entries = np.zeros(1 << DIRECT_BITS, np.uint64)
        start: ssize_t = 0
        with nogil:
            while start < groups.shape[0]:
                count: ssize_t = min(BATCH_ROWS, groups.shape[0] - start)
                if should_insert and self.group_count + count > self.group_capacity:
                    self.grow_table()
                output: pointer[int32_t] = address(groups[start])
                if uses_direct_cache and self.group_count < 1 << DIRECT_BITS:
                    self.insert_through_cache(addresses, start, count, output)
                elif not self.find_existing_groups(addresses, start, count, output):
                    self.find_batch_groups(addresses, start, count, output, should_insert)
                start += count

    @cfunc
    @cython.with_gil
    @exceptval(-1)
    def grow_table(self) -> cython.int:
        """Enlarge the table. The load factor is at most 1/4 up to CACHED_SLOTS, and then 1/2."""
        if self.group_capacity >= MAX_GROUPS:
            raise MemoryError(f"there are more distinct keys than the limit of {MAX_GROUPS}")
        is_small: cython.bint = self.slots.shape[0] <= CACHED_SLOTS
        slot_bits: ssize_t = max(12, self.slot_bits + (2 if is_small else 1))
        capacity: ssize_t = cast(ssize_t, 1) << (slot_bits - (2 if slot_bits <= 16 else 1))
        column: StoredColumn
        for column in self.columns:
            column.resize_cells(self.group_count, capacity)
        old_slots: UInt64s = self.slots
        self.slots = np.empty(cast(ssize_t, 1) << slot_bits, np.uint64)
        self.slot_bits = slot_bits
        self.group_capacity = capacity
        index: ssize_t
        with nogil:
            memset(address(self.slots[0]), 0, 8 * self.slots.shape[0])
            for index in range(old_slots.shape[0]):
                if old_slots[index]:
                    slot: ssize_t = old_slots[index] >> (64 - slot_bits)
                    while self.slots[slot]:
                        slot = (slot + 1) & (self.slots.shape[0] - 1)
                    self.slots[slot] = old_slots[index]
        return 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def find_existing_groups(
        self, inputs: Addresses, start: ssize_t, count: ssize_t, output: pointer[int32_t]
    ) -> cython.bint:
        """Look up one column of inline, non-null texts in a table of at most CACHED_SLOTS.

        This is a fast path. Returns False if it does not apply, or at the first long or new key.
        """
        input_: cython.p_void = cast(cython.p_void, inputs[0])
        if (
            inputs.shape[0] > 1
            or self.slots.shape[0] > CACHED_SLOTS
            or cast(InputColumn, input_).value_bytes != 16
            or cast(InputColumn, input_).validity != cython.NULL
        ):
            return False
        view: pointer[uint64_t] = cast(InputColumn, input_).values
        view += 2 * (cast(InputColumn, input_).offset + start)
        cells: pointer[uint64_t] = cast(InputColumn, input_).stored.cells
        slots: pointer[uint64_t] = address(self.slots[0])
        last_slot: ssize_t = self.slots.shape[0] - 1
        shift: ssize_t = 64 - self.slot_bits
        index: ssize_t
        for index in range(count):
            slot: ssize_t = mix_words(0, view[0], view[1]) * THIRD_SEED >> shift
            while True:
                group: ssize_t = cast(ssize_t, cast(uint32_t, slots[slot])) - 1
                if group < 0 or is_long_text(view[0]):
                    return False
                if cells[2 * group] == view[0] and cells[2 * group + 1] == view[1]:
                    break
                slot = (slot + 1) & last_slot
            output[index] = cast(int32_t, group)
            view += 2
        return True

    @cfunc
    @nogil
    @exceptval(-1)
    def insert_through_cache(
        self, inputs: Addresses, start: ssize_t, count: ssize_t, output: pointer[int32_t]
    ) -> cython.int:
        """Find or add the groups of one column of non-null integers, and hash only cache misses."""
        input_: cython.p_void = cast(cython.p_void, inputs[0])
        entries: pointer[uint64_t] = address(self.direct_entries[0])
        index_mask: uint64_t = (1 << DIRECT_BITS) - 1
        missed_rows = declare(Int32Array[512])
        miss_count: ssize_t = 0
        index: ssize_t
        key: uint64_t
        for index in range(count):
            key = cast(InputColumn, input_).load_integer(start + index)
            entry: uint64_t = entries[key & index_mask]
            output[index] = cast(int32_t, entry) - 1
            if output[index] < 0 or entry >> 32 != key >> DIRECT_BITS:
                missed_rows[miss_count] = cast(int32_t, index)
                miss_count += 1
        if miss_count > MAX_DIRECT_MISSES:
            self.find_batch_groups(inputs, start, count, output, True)
        for index in range(miss_count):
            row: ssize_t = missed_rows[index]
            if miss_count <= MAX_DIRECT_MISSES:
                self.find_batch_groups(inputs, start + row, 1, output + row, True)
            key = cast(InputColumn, input_).load_integer(start + row)
            if not key >> (DIRECT_BITS + 32):
                entries[key & index_mask] = key >> DIRECT_BITS << 32 | cast(
                    uint64_t, output[row] + 1
                )
        return 0

    @cfunc
    @nogil
    @exceptval(-1)
    def find_batch_groups(
        self,
        inputs: Addresses,
        start: ssize_t,
        count: ssize_t,
        output: pointer[int32_t],
        should_insert: cython.bint,
    ) -> cython.int:
        groups = declare(Int32Array[544])  # Padded with -1 for the prefetch look-ahead.
        memset(groups + count, 0xFF, 8 * PREFETCH_ROWS)
        hashes = declare(UInt64Array[544])
        new_rows = declare(Int32Array[512])
        collisions = declare(ByteArray[512])
        memset(hashes, 0, 8 * (count + 2 * PREFETCH_ROWS))
        memset(collisions, 0, count)
        column: ssize_t
        index: ssize_t
        for column in range(inputs.shape[0]):
            cast(InputColumn, cast(cython.p_void, inputs[column])).load_batch(start, count, hashes)
        new_count: ssize_t = self.find_candidates(hashes, count, groups, should_insert, new_rows)
        for index in range(new_count):
            self.store_key(inputs, new_rows[index], groups[new_rows[index]])
        has_collision: cython.bint = False
        for column in range(inputs.shape[0] if new_count < count else 0):
            input_: cython.p_void = cast(cython.p_void, inputs[column])
            has_collision |= cast(InputColumn, input_).flag_collisions(groups, count, collisions)
        for index in range(count if has_collision else 0):
            if collisions[index]:
                groups[index] = self.resolve_collision(inputs, index, hashes[index], should_insert)
        memcpy(output, groups, 4 * count)
        return 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def find_candidates(
        self,
        hashes: pointer[uint64_t],
        count: ssize_t,
        groups: pointer[int32_t],
        should_insert: cython.bint,
        new_rows: pointer[int32_t],
    ) -> ssize_t:
        """Assign each row the first group with its hash, or a new one; return the new count."""
        slots: pointer[uint64_t] = address(self.slots[0])
        last_slot: ssize_t = self.slots.shape[0] - 1
        shift: ssize_t = 64 - self.slot_bits
        new_count: ssize_t = 0
        index: ssize_t
        for index in range(count):
            hashes[index] *= THIRD_SEED  # Distributes sequential keys evenly over the high bits.
        for index in range(count):
            prefetch(slots + (hashes[index + 2 * PREFETCH_ROWS] >> shift))
            slot: ssize_t = hashes[index] >> shift
            while slots[slot] and (slots[slot] ^ hashes[index]) >> 32:
                slot = (slot + 1) & last_slot
            if should_insert and not slots[slot]:
                self.add_group(slot, hashes[index])
                new_rows[new_count] = cast(int32_t, index)
                new_count += 1
            groups[index] = cast(int32_t, slots[slot]) - 1
        return new_count

    @cfunc
    @inline
    @nogil
    @exceptval(check=False)
    def add_group(self, slot: ssize_t, hash_: uint64_t) -> cython.void:
        self.group_count += 1
        self.slots[slot] = hash_ >> 32 << 32 | cast(uint64_t, self.group_count)

    @cfunc
    @inline
    @nogil
    @exceptval(-1)
    def store_key(self, inputs: Addresses, index: ssize_t, group: ssize_t) -> cython.int:
        column: ssize_t
        for column in range(inputs.shape[0]):
            input_: cython.p_void = cast(cython.p_void, inputs[column])
            cell: pointer[uint64_t] = cast(InputColumn, input_).cells + 2 * index
            cast(InputColumn, input_).stored.store_cell(group, cell)
        return 0

    @cfunc
    @nogil
    @exceptval(check=False)
    def is_same_key(self, inputs: Addresses, index: ssize_t, group: ssize_t) -> cython.bint:
        column: ssize_t
        for column in range(inputs.shape[0]):
            input_: cython.p_void = cast(cython.p_void, inputs[column])
            cell: pointer[uint64_t] = cast(InputColumn, input_).cells + 2 * index
            if not cast(InputColumn, input_).stored.is_equal_cell(group, cell):
                return False
        return True

    @cfunc
    @nogil
    @exceptval(-2)
    def resolve_collision(
        self, inputs: Addresses, index: ssize_t, hash_: uint64_t, should_insert: cython.bint
    ) -> int32_t:
        """Find the group of a row whose hash another key shares, by comparing full keys."""
        slot: ssize_t = hash_ >> (64 - self.slot_bits)
        while self.slots[slot]:
            group: int32_t = cast(int32_t, self.slots[slot]) - 1
            if (self.slots[slot] ^ hash_) >> 32 == 0 and self.is_same_key(inputs, index, group):
                return group
            slot = (slot + 1) & (self.slots.shape[0] - 1)
        if should_insert:
            self.add_group(slot, hash_)
            self.store_key(inputs, index, self.group_count - 1)
        return cast(int32_t, self.slots[slot]) - 1
