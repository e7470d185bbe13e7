"""Columns that are cheaper than text, for fields of which a source needs only a little."""

from collections.abc import Mapping

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import int32_t, uint8_t, uint64_t

from foldstat.core.array_types import Bytes, UInt64s
from foldstat.mappers.parsing.kernel.column import Column
from foldstat.mappers.parsing.kernel.text import Text
from foldstat.mappers.parsing.kernel.words import BYTE_MASKS, load_word

SLOT_BITS = declare(cython.const[cython.int], 10)
MAX_CODED_BYTES = declare(cython.const[ssize_t], 7)  # The eighth byte of a key is its length.


@cython.final
@cclass
class RangeColumn(Column):
    """Each cell's start and end as two Int32, for `append_ranges` to convert a few of them."""

    def __init__(self, text: Text, field_index: int) -> None:
        Column.__init__(self, text, field_index, 8)

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        self.cells.reserve_bytes(8 * count)
        bounds = cast(pointer[int32_t], self.cells.data + self.cells.size)
        index: ssize_t
        for index in range(count):
            bounds[2 * index] = offsets[indexes[index]] + 1
            bounds[2 * index + 1] = offsets[indexes[index] + 1]
        self.cells.size += 8 * count
        return 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def get_code_slot(key: uint64_t) -> ssize_t:
    """Fibonacci hashing (Knuth, The Art of Computer Programming, 6.4)."""
    return cast(ssize_t, key * cast(uint64_t, 0x9E3779B97F4A7C15) >> (64 - SLOT_BITS))


@cython.final
@cclass
class CodeColumn(Column):
    """The byte in `codes` of each cell that is spelled exactly like its key, quoted or not.

    Other cells are deferred, as are those of a key that is long or whose slot another has taken.
    """

    keys: UInt64s
    codes: Bytes

    def __init__(self, text: Text, field_index: int, codes: Mapping[str, int]) -> None:
        Column.__init__(self, text, field_index, 1)
        self.keys = np.full(1 << SLOT_BITS, np.iinfo(np.uint64).max, np.uint64)
        self.codes = np.zeros(1 << SLOT_BITS, np.uint8)
        quote = chr(text.quote) if text.quote > 0 else ""
        for value, code in codes.items():
            for spelling in (f"{quote}{value}{quote}".encode(), value.encode()):
                if len(spelling) <= MAX_CODED_BYTES:
                    key: uint64_t = int.from_bytes(
                        spelling.ljust(7, b"\0") + bytes([len(spelling)]), "little"
                    )
                    slot: ssize_t = get_code_slot(key)
                    self.keys[slot], self.codes[slot] = key, code

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        self.cells.reserve_bytes(count)
        cells: pointer[uint8_t] = self.cells.data + self.cells.size
        keys: pointer[uint64_t] = address(self.keys[0])
        codes: pointer[uint8_t] = address(self.codes[0])
        data: pointer[uint8_t] = self.text.data
        limit: pointer[uint8_t] = data + self.text.size
        index: ssize_t
        for index in range(count):
            start: ssize_t = offsets[indexes[index]] + 1
            end: ssize_t = offsets[indexes[index] + 1]
            length: ssize_t = min(end - start, MAX_CODED_BYTES + 1)
            key: uint64_t = load_word(data + start, limit) & BYTE_MASKS[length]
            key |= cast(uint64_t, length) << 56
            slot: ssize_t = get_code_slot(key)
            cells[index] = codes[slot]
            if cython.unlikely(keys[slot] != key or length > MAX_CODED_BYTES):
                self.defer_cell(index, start, end)
        self.cells.size += count
        return 0
