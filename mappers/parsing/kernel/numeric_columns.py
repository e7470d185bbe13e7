"""Cells to arrays of doubles or integers."""

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import cast, cclass, cfunc, declare, exceptval, nogil, pointer
from cython.cimports.libc.stdint import INT64_MIN, int32_t, int64_t, uint8_t, uint64_t

from foldstat.core.array_types import SizeArray, UInt64s
from foldstat.mappers.parsing.kernel.column import Column
from foldstat.mappers.parsing.kernel.numbers import (
    LOOKBEHIND_BYTES,
    parse_float,
    parse_integer,
    parse_plain_float,
)
from foldstat.mappers.parsing.kernel.text import Text
from foldstat.mappers.parsing.kernel.words import (
    CARRIAGE_RETURN,
    HIGH_BITS,
    convert_to_uppercase,
    load_word,
)

NULL_INTEGER = INT64_MIN


@cclass
class NumericColumn(Column):
    """What the columns of numbers share: an empty cell or a missing marker is null."""

    markers: UInt64s

    def __init__(self, text: Text, field_index: int, missing_markers: Sequence[str]) -> None:
        Column.__init__(self, text, field_index, 8)
        encoded = [marker.upper().encode() for marker in missing_markers if marker.isascii()]
        words = [int.from_bytes(marker, "little") for marker in encoded if len(marker) <= 8]
        self.markers = np.array(words, np.uint64)

    @cfunc
    @nogil
    @exceptval(-1)
    def count_null(
        self, batch_index: ssize_t, start: ssize_t, end: ssize_t, stripped: pointer[ssize_t]
    ) -> cython.int:
        """Count a cell that did not parse as null, and defer it unless it is a missing value."""
        self.null_count += 1
        length: ssize_t = stripped[1] - stripped[0]
        if length == 0:
            return 0
        if length <= 8 and self.text.data[stripped[1] - 1]:
            word: uint64_t = load_word(self.text.data + stripped[0], self.text.data + stripped[1])
            index: ssize_t
            for index in range(self.markers.shape[0] if word & HIGH_BITS == 0 else 0):
                if convert_to_uppercase(word) == self.markers[index]:
                    return 0
        return self.defer_cell(batch_index, start, end)


@cython.final
@cclass
class FloatColumn(NumericColumn):
    """Correctly rounded doubles, with NaN for null. An empty `decimal_mark` defers fractions."""

    decimal_mark: uint8_t

    def __init__(
        self, text: Text, field_index: int, missing_markers: Sequence[str], decimal_mark: str
    ) -> None:
        NumericColumn.__init__(self, text, field_index, missing_markers)
        self.decimal_mark = ord(decimal_mark or "0")  # A digit is never taken for the mark.

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        self.cells.reserve_bytes(8 * count)
        values = cast(pointer[cython.double], self.cells.data + self.cells.size)
        data: pointer[uint8_t] = self.text.data
        decimal_mark: uint8_t = self.decimal_mark
        index: ssize_t
        for index in range(count):
            start: ssize_t = offsets[indexes[index]] + 1
            end: ssize_t = offsets[indexes[index] + 1]
            if cython.likely(start >= LOOKBEHIND_BYTES):
                end -= data[end - 1] == CARRIAGE_RETURN
                if start < end and parse_plain_float(
                    data + end, end - start, decimal_mark, values + index
                ):
                    continue
            self.write_unusual_cell(values + index, index, start, max(start, end))
        self.cells.size += 8 * count
        return 0

    @cfunc
    @nogil
    @exceptval(-1)
    def write_unusual_cell(
        self, value: pointer[cython.double], batch_index: ssize_t, start: ssize_t, end: ssize_t
    ) -> cython.int:
        bounds = declare(SizeArray[2])
        bounds[0], bounds[1] = start, end
        self.text.strip_cell(bounds)
        data: pointer[uint8_t] = self.text.data
        length: ssize_t = bounds[1] - bounds[0]
        if (
            bounds[0] >= LOOKBEHIND_BYTES
            and length
            and parse_plain_float(data + bounds[1], length, self.decimal_mark, value)
        ):
            return 0
        value[0] = parse_float(data + bounds[0], length, self.decimal_mark)
        return self.count_null(batch_index, start, end, bounds) if value[0] != value[0] else 0


@cython.final
@cclass
class IntegerColumn(NumericColumn):
    """Exact 64-bit integers, with NULL_INTEGER for null."""

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        self.cells.reserve_bytes(8 * count)
        values = cast(pointer[int64_t], self.cells.data + self.cells.size)
        bounds = declare(SizeArray[2])
        index: ssize_t
        for index in range(count):
            start: ssize_t = offsets[indexes[index]] + 1
            end: ssize_t = offsets[indexes[index] + 1]
            values[index] = parse_integer(self.text.data + start, end - start)
            if cython.unlikely(values[index] == INT64_MIN):
                bounds[0], bounds[1] = start, end
                self.text.strip_cell(bounds)
                values[index] = parse_integer(self.text.data + bounds[0], bounds[1] - bounds[0])
                if values[index] == INT64_MIN:
                    self.count_null(index, start, end, bounds)
        self.cells.size += 8 * count
        return 0
