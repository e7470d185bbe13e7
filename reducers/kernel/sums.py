"""Sums, row counts and row orders by group."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, double, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import add_overflows, prefetch
from cython.cimports.libc.stdint import int64_t

from foldstat.core.array_types import (
    ConstInt32s,
    DoubleMatrix,
    Int64s,
    StridedDoubles,
    StridedInt64s,
)
from foldstat.reducers.kernel.common import PREFETCH_ROWS, validate_lengths


def add_integers(groups: ConstInt32s, values: StridedInt64s, totals: Int64s) -> None:
    """Add each value to its group's total. Raises OverflowError if one exceeds 64 bits."""
    validate_lengths(groups.shape[0], values.shape[0])
    has_overflow: cython.bint = False
    last_row: ssize_t = groups.shape[0] - 1
    exceeds_cache: cython.bint = totals.shape[0] > 1 << 16
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            if exceeds_cache:
                prefetch_row: ssize_t = min(row + 2 * PREFETCH_ROWS, last_row)
                prefetch(address(totals[groups[prefetch_row] if values[prefetch_row] else 0]))
            if values[row]:  # A sparse column then causes few cache misses.
                total: pointer[int64_t] = address(totals[groups[row]])
                has_overflow |= add_overflows(total[0], values[row], total)
    if has_overflow:
        raise OverflowError("a sum of integers exceeds 64 bits")


def add_floats(groups: ConstInt32s, values: StridedDoubles, totals: DoubleMatrix) -> None:
    """Add each value to `totals[group, 0]`, and its rounding error to `totals[group, 1]`.

    The error is exact, by TwoSum (Knuth, TAOCP volume 2, section 4.2.2, theorem B).
    """
    validate_lengths(groups.shape[0], values.shape[0])
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            total: pointer[double] = address(totals[groups[row], 0])
            rounded: double = total[0] + values[row]
            added: double = rounded - total[0]
            total[1] += (total[0] - (rounded - added)) + (values[row] - added)
            total[0] = rounded


def count_rows(groups: ConstInt32s, counts: Int64s) -> None:
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            counts[groups[row]] += 1


def order_rows(groups: ConstInt32s, cursors: Int64s, order: Int64s) -> None:
    """Write each row's index at its group's cursor, and advance the cursor (a counting sort)."""
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            order[cursors[groups[row]]] = row
            cursors[groups[row]] += 1
