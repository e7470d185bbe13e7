"""Text that is converted only in the few rows that have an unusual value."""

from collections.abc import Mapping, Sequence

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import int32_t, uint8_t, uint64_t

from foldstat.core.array_types import Int32s, UInt64s
from foldstat.mappers.parsing.kernel.column import Column
from foldstat.mappers.parsing.kernel.text import Text
from foldstat.mappers.parsing.kernel.text_column import TextColumn
from foldstat.mappers.parsing.kernel.words import BYTE_MASKS, load_word


@cython.final
@cclass
class MarkedRows(Column):
    """The indexes of the *marked* rows. `texts` has their fields with `field_indexes`, row by row.

    A row is marked if a field in `usual_values`, by its index, is neither empty nor that value of
    up to 8 bytes. Quotes and spaces count, so the caller must test the converted values again.
    """

    texts = declare(TextColumn, visibility="readonly")
    field_indexes: Int32s
    marker_indexes: Int32s
    usual_words: UInt64s
    row_count: ssize_t

    def __init__(
        self,
        text: Text,
        field_count: int,
        usual_values: Mapping[int, bytes],
        field_indexes: Sequence[int],
        uppercase: bool = False,
    ) -> None:
        Column.__init__(self, text, 0, 8)
        for indexes in (list(usual_values), field_indexes):
            if not indexes or min(indexes) < 0 or max(indexes) >= field_count:
                raise ValueError(f"{indexes} must be some indexes of {field_count} fields")
        self.texts = TextColumn(text, 0, uppercase)
        self.field_indexes = np.array(field_indexes, np.int32)
        self.marker_indexes = np.array(list(usual_values), np.int32)
        words = [int.from_bytes(value, "little") for value in usual_values.values()]
        self.usual_words = np.array(words, np.uint64)

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        # As local variables, these stay in registers.
        markers: pointer[int32_t] = address(self.marker_indexes[0])
        words: pointer[uint64_t] = address(self.usual_words[0])
        marker_count: ssize_t = self.marker_indexes.shape[0]
        data: pointer[uint8_t] = self.text.data
        end: pointer[uint8_t] = data + self.text.size
        index: ssize_t
        marker: ssize_t
        for index in range(count):
            row_offsets: pointer[int32_t] = offsets + indexes[index]
            for marker in range(marker_count):
                if is_unusual_cell(data, end, row_offsets + markers[marker], words[marker]):
                    self.cells.append_integer(self.row_count + index)
                    self.texts.append_cells(
                        row_offsets, address(self.field_indexes[0]), self.field_indexes.shape[0]
                    )
                    break
        self.row_count += count
        return 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_unusual_cell(
    data: pointer[uint8_t], end: pointer[uint8_t], bounds: pointer[int32_t], usual_word: uint64_t
) -> cython.bint:
    length: ssize_t = bounds[1] - bounds[0] - 1
    return length > 0 and (
        length > 8 or load_word(data + bounds[0] + 1, end) & BYTE_MASKS[length] != usual_word
    )
