"""Lines of fixed-width text, cut down to the requested fields while they are in the cache."""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import cast, nogil, pointer
from cython.cimports.libc.stdint import uint8_t
from cython.cimports.libc.string import memchr, memcpy, memset
from numpy.typing import NDArray

from foldstat.core.array_types import Int64Matrix
from foldstat.mappers.parsing.kernel.buffer import Buffer
from foldstat.mappers.parsing.kernel.text import Text
from foldstat.mappers.parsing.kernel.words import CARRIAGE_RETURN, LINE_FEED, SPACE


def cut_lines(data: Any, spans: Int64Matrix) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """Cut the fields whose offset and width are the rows of `spans` out of each line.

    Returns the line count; a matrix with the line number, start and length of each line that is
    not blank; and those lines' fields one after another, with spaces past the end of a line.
    """
    if np.min(spans, initial=0) < 0:
        raise ValueError("an offset or width in spans is negative")
    text = Text(data, "\n", "")
    records, cells = Buffer(text), Buffer(text)
    line_count: ssize_t = 0
    with nogil:
        while text.scanned_bytes < text.size:
            start: ssize_t = text.scanned_bytes
            match = cast(pointer[uint8_t], memchr(text.data + start, LINE_FEED, text.size - start))
            end: ssize_t = match - text.data if match else text.size
            text.scanned_bytes = end + 1
            line_count += 1
            if text.is_blank(start, end):
                continue
            length: ssize_t = end - start - (text.data[end - 1] == CARRIAGE_RETURN)
            records.append_integer(line_count)
            records.append_integer(start)
            records.append_integer(length)
            append_fields(text.data + start, length, spans, cells)
    return line_count, np.reshape(records.to_array(np.int64), (-1, 3)), cells.to_array(np.uint8)


@cython.cfunc
@nogil
@cython.exceptval(-1)
def append_fields(
    line: pointer[uint8_t], length: ssize_t, spans: Int64Matrix, cells: Buffer
) -> cython.int:
    index: ssize_t
    for index in range(spans.shape[0]):
        offset: ssize_t = min(spans[index, 0], length)
        width: ssize_t = spans[index, 1]
        present: ssize_t = min(width, length - offset)
        cells.reserve_bytes(width + 1)
        memcpy(cells.data + cells.size, line + offset, present)
        if present < width:
            memset(cells.data + cells.size + present, SPACE, width - present)
        cells.size += width
    return 0
