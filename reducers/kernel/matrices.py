"""Loops over matrices that have a row for each variable and a column for each observation."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, cfunc, declare, double, exceptval, inline, nogil, pointer
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.stdint import int32_t

from foldstat.core.array_types import (
    ConstDoubleMatrix,
    ConstDoubles,
    ConstInt32s,
    DoubleArray,
    DoubleMatrix,
    Doubles,
    Int32s,
    StridedDoubleMatrix,
)
from foldstat.reducers.kernel.common import validate_lengths


@cfunc
@inline
@nogil
@exceptval(check=False)
def compute_dot_product(left: pointer[double], right: pointer[double], length: ssize_t) -> double:
    """Use 8 independent sums: the C compiler may not reorder additions to vectorize them."""
    sums = declare(DoubleArray[8])
    lane: ssize_t
    for lane in range(8):
        sums[lane] = 0
    start: ssize_t
    for start in range(length >> 3):
        for lane in range(8):
            sums[lane] += left[8 * start + lane] * right[8 * start + lane]
    total: double = 0
    for lane in range(length & ~7, length):
        total += left[lane] * right[lane]
    for lane in range(8):
        total += sums[lane]
    return total


def add_weighted_gram(matrix: ConstDoubleMatrix, weights: ConstDoubles, gram: DoubleMatrix) -> None:
    """Add `matrix * weights @ matrix.T` to the lower triangle of `gram`, in cache-sized tiles."""
    validate_lengths(matrix.shape[1], weights.shape[0])
    validate_lengths(matrix.shape[0], gram.shape[0], gram.shape[1])
    weighted = declare(DoubleArray[256])
    start: ssize_t
    i: ssize_t
    j: ssize_t
    with nogil:
        for start in range(0, matrix.shape[1], 256):
            length: ssize_t = min(256, matrix.shape[1] - start)
            for i in range(matrix.shape[0]):
                for j in range(length):
                    weighted[j] = matrix[i, start + j] * weights[start + j]
                for j in range(i + 1):
                    other = cython.cast(pointer[double], address(matrix[j, start]))
                    gram[i, j] += compute_dot_product(weighted, other, length)


def find_nearest_rows(
    distances: ConstDoubleMatrix,
    offsets: ConstDoubles,
    labels: Int32s,
) -> None:
    """Label each column with the row whose distance plus offset is least.

    Of rows that are equal but for rounding, the first is chosen.
    """
    validate_lengths(distances.shape[1], labels.shape[0])
    validate_lengths(distances.shape[0], offsets.shape[0])
    bounds = declare(DoubleArray[256])
    nearest = declare(DoubleArray[256])
    start: ssize_t
    row: ssize_t
    index: ssize_t
    with nogil:
        for start in range(0, distances.shape[1], 256):
            length: ssize_t = min(256, distances.shape[1] - start)
            for index in range(length):
                bounds[index], nearest[index] = INFINITY, 0
            for row in range(distances.shape[0]):
                for index in range(length):
                    bounds[index] = min(bounds[index], distances[row, start + index] + offsets[row])
            for index in range(length):
                bounds[index] += 1e-14 * abs(bounds[index])
            for row in range(distances.shape[0] - 1, -1, -1):
                for index in range(length):
                    is_near: double = distances[row, start + index] + offsets[row] <= bounds[index]
                    nearest[index] += is_near * (row - nearest[index])
            for index in range(length):
                labels[start + index] = cython.cast(int32_t, nearest[index])


def add_deviations(
    labels: ConstInt32s,
    points: StridedDoubleMatrix,
    centres: ConstDoubleMatrix,
    deviations: DoubleMatrix,
    squares: Doubles,
) -> None:
    """Add each point's deviation from the centre with its label, and that deviation's square."""
    validate_lengths(points.shape[1], labels.shape[0])
    validate_lengths(points.shape[0], centres.shape[1], deviations.shape[1])
    index: ssize_t
    variable: ssize_t
    with nogil:
        for index in range(labels.shape[0]):
            centre = cython.cast(pointer[double], address(centres[labels[index], 0]))
            sums: pointer[double] = address(deviations[labels[index], 0])
            square: double = 0
            for variable in range(points.shape[0]):
                deviation: double = points[variable, index] - centre[variable]
                sums[variable] += deviation
                square += deviation * deviation
            squares[labels[index]] += square
