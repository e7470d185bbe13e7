"""Sorted values by group.

A group's *segment* of `values` runs from `bounds[group]` to `bounds[group + 1]`.
"""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, double, nogil
from cython.cimports.foldstat.core.intrinsics import prefetch
from cython.cimports.libc.stdint import int32_t

from foldstat.core.array_types import (
    ConstDoubles,
    ConstInt32s,
    ConstInt64s,
    Doubles,
    Int32s,
    Int64s,
)
from foldstat.reducers.kernel.common import PREFETCH_ROWS, validate_lengths


def distribute_values(
    groups: ConstInt32s,
    sources: ConstDoubles,
    cursors: Int64s,
    values: Doubles,
) -> None:
    """Write each source value at its group's cursor, and advance the cursor."""
    validate_lengths(groups.shape[0], sources.shape[0])
    last_row: ssize_t = groups.shape[0] - 1
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            prefetch(address(values[cursors[groups[min(row + PREFETCH_ROWS, last_row)]]]))
            values[cursors[groups[row]]] = sources[row] + 0.0  # Turns -0.0 into 0.0.
            cursors[groups[row]] += 1


def sort_short_segments(bounds: ConstInt64s, values: Doubles, max_length: ssize_t) -> None:
    """Sort each segment of at most `max_length` values by insertion."""
    group: ssize_t
    index: ssize_t
    with nogil:
        for group in range(bounds.shape[0] - 1):
            start: ssize_t = bounds[group]
            if bounds[group + 1] - start > max_length:
                continue
            for index in range(start + 1, bounds[group + 1]):
                value: double = values[index]
                target: ssize_t = index
                while target > start and values[target - 1] > value:
                    values[target] = values[target - 1]
                    target -= 1
                values[target] = value


def count_runs(bounds: Int64s, values: Doubles, counts: Int64s) -> None:
    """Reduce sorted segments, in place, to their distinct values, and write each one's count."""
    output_index: ssize_t = 0
    start: ssize_t = 0
    group: ssize_t
    index: ssize_t
    with nogil:
        for group in range(1, bounds.shape[0]):
            end: ssize_t = bounds[group]
            run_start: ssize_t = start
            for index in range(start, end):
                is_last: cython.bint = index + 1 == end or values[index + 1] != values[index]
                values[output_index], counts[output_index] = values[index], index + 1 - run_start
                run_start = index + 1 if is_last else run_start
                output_index += is_last
            bounds[group], start = output_index, end


def locate_values(
    groups: ConstInt32s,
    sources: ConstDoubles,
    bounds: ConstInt64s,
    values: ConstDoubles,
    indexes: Int32s,
) -> None:
    """Write the index of each source value in its group's sorted segment, by binary search."""
    validate_lengths(groups.shape[0], sources.shape[0], indexes.shape[0])
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            first: ssize_t = bounds[groups[row]]
            length: ssize_t = bounds[groups[row] + 1] - first
            while length > 1:
                half: ssize_t = length >> 1
                first += half if values[first + half] <= sources[row] else 0
                length -= half
            indexes[row] = cython.cast(int32_t, first)
