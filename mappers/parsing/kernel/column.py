"""What all converted columns share.

A cell that is not in a plain spelling is *deferred*: it is stored as null and its offsets are
reported, so that the rules for unusual spellings and the error messages stay in Python.
"""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cclass, cfunc, declare, exceptval, nogil, pointer
from cython.cimports.libc.stdint import int32_t
from numpy.typing import NDArray

from foldstat.core.array_types import Int32s, StridedInt64s
from foldstat.mappers.parsing.kernel.buffer import Buffer
from foldstat.mappers.parsing.kernel.text import Text


@cclass
class Column:
    """The converted cells of the field with `field_index`, one for each row."""

    text: Text
    field_index: ssize_t
    cell_bytes: ssize_t
    cells: Buffer
    deferred: Buffer
    null_count = declare(ssize_t, visibility="readonly")

    def __init__(self, text: Text, field_index: int, cell_bytes: int) -> None:
        self.text, self.field_index, self.cell_bytes = text, field_index, cell_bytes
        self.cells, self.deferred = Buffer(text), Buffer(text)

    @cfunc
    @nogil
    @exceptval(-1)
    def append_cells(
        self, offsets: pointer[int32_t], indexes: pointer[int32_t], count: ssize_t
    ) -> cython.int:
        """Convert `count` cells. Cell i lies between `offsets[indexes[i]]` and the next offset."""
        raise NotImplementedError

    @cfunc
    @nogil
    @exceptval(-1)
    def defer_cell(self, batch_index: ssize_t, start: ssize_t, end: ssize_t) -> cython.int:
        self.deferred.append_integer(self.cells.size // self.cell_bytes + batch_index)
        self.deferred.append_integer(start)
        return self.deferred.append_integer(end)

    def append_ranges(self, starts: StridedInt64s, ends: StridedInt64s) -> None:
        """Convert the cells that run from each of `starts` to the same element of `ends`."""
        first, last = np.asarray(starts), np.asarray(ends)
        if not ((first >= 0) & (first <= last) & (last <= self.text.size)).all():
            raise ValueError("a cell's range lies outside the text")
        offsets: Int32s = np.column_stack([first - 1, last]).astype(np.int32).ravel()
        indexes: Int32s = np.arange(0, offsets.shape[0], 2, dtype=np.int32)
        self.text.scanned_bytes = self.text.size  # So that the buffers do not extrapolate.
        if indexes.shape[0]:
            with nogil:
                self.append_cells(address(offsets[0]), address(indexes[0]), indexes.shape[0])

    def get_cells(self, dtype: Any) -> NDArray[Any]:
        return self.cells.to_array(dtype)

    def get_deferred(self) -> NDArray[Any]:
        """Return a matrix with the row index, start and end of each deferred cell."""
        return np.reshape(self.deferred.to_array(np.int64), (-1, 3))
