"""Summaries of one variable, and moments of several, by group."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, cfunc, declare, double, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import prefetch
from cython.cimports.libc.math import rint

from foldstat.core.array_types import (
    ConstDoubleMatrix,
    ConstDoubles,
    ConstInt32s,
    DoubleMatrix,
    Doubles,
    StridedDoubles,
)
from foldstat.reducers.kernel.common import PREFETCH_ROWS, validate_lengths

# The columns of a matrix of summaries. A sum is stored as integer units, cents and a remainder.
SUMMARY_COLUMNS = ["n", "weight", "units", "cents", "remainder", "scatter", "min", "max"]
COUNT = declare(cython.const[ssize_t], 0)
WEIGHT = declare(cython.const[ssize_t], 1)
UNITS = declare(cython.const[ssize_t], 2)
CENTS = declare(cython.const[ssize_t], 3)
REMAINDER = declare(cython.const[ssize_t], 4)
SCATTER = declare(cython.const[ssize_t], 5)
MINIMUM = declare(cython.const[ssize_t], 6)
MAXIMUM = declare(cython.const[ssize_t], 7)


# Summaries of one variable


@cfunc
@inline
@nogil
@exceptval(check=False)
def combine_units_and_cents(units: double, cents: double) -> double:
    """Return the double that the amount's decimal text would give, by rounding only once."""
    if abs(units) < 9007199254740992.0 / 101:
        return (units * 100 + cents) / 100
    return units + cents / 100


@cfunc
@inline
@nogil
@exceptval(check=False)
def compute_sum(summary: pointer[cython.const[double]]) -> double:
    return combine_units_and_cents(summary[UNITS], summary[CENTS]) + summary[REMAINDER]


def compute_sums(summaries: ConstDoubleMatrix, sums: Doubles) -> None:
    validate_lengths(summaries.shape[0], sums.shape[0])
    group: ssize_t
    with nogil:
        for group in range(summaries.shape[0]):
            sums[group] = compute_sum(address(summaries[group, 0]))


@cfunc
@inline
@nogil
@exceptval(check=False)
def add_units(summary: pointer[double], units: double) -> cython.void:
    """Add an integer exactly. From 2^53 on, the rounding error (by TwoSum) goes to the cents."""
    rounded: double = summary[UNITS] + units
    if abs(rounded) >= 9007199254740992.0:
        added: double = rounded - summary[UNITS]
        summary[CENTS] += 100 * ((summary[UNITS] - (rounded - added)) + (units - added))
    summary[UNITS] = rounded


@cfunc
@inline
@nogil
@exceptval(check=False)
def add_between_scatter(summary: pointer[double], mean: double, weight: double) -> cython.void:
    """Add the scatter between a summary and further data with this `mean` and `weight`.

    This is the pairwise update of Chan, Golub and LeVeque, "Updating Formulae and a Pairwise
    Algorithm for Computing Sample Variances", 1979.
    """
    if summary[WEIGHT]:
        # The large terms cancel first, which is exact for integers.
        excess: double = mean * summary[WEIGHT] - summary[UNITS]
        excess -= summary[CENTS] * 0.01 + summary[REMAINDER]
        scale: double = weight / (summary[WEIGHT] * (summary[WEIGHT] + weight))
        summary[SCATTER] += excess * scale * excess


def summarize_values(
    groups: ConstInt32s,
    values: StridedDoubles,
    weights: StridedDoubles,
    summaries: DoubleMatrix,
) -> None:
    """Add rows to their groups' summaries."""
    validate_lengths(groups.shape[0], values.shape[0], weights.shape[0])
    last_row: ssize_t = groups.shape[0] - 1
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            prefetch(address(summaries[groups[min(row + PREFETCH_ROWS, last_row)], 0]))
            summary: pointer[double] = address(summaries[groups[row], 0])
            value: double = values[row]
            weight: double = weights[row]
            add_between_scatter(summary, value, weight)
            term: double = value * weight
            units: double = rint(term)
            summary[COUNT] += 1
            summary[WEIGHT] += weight
            add_units(summary, units)
            summary[MINIMUM] = min(summary[MINIMUM], value)
            summary[MAXIMUM] = max(summary[MAXIMUM], value)
            if term != units:
                cents: double = rint((term - units) * 100)
                summary[CENTS] += cents
                summary[REMAINDER] += term - combine_units_and_cents(units, cents)


def merge_summaries(
    groups: ConstInt32s,
    sources: ConstDoubleMatrix,
    summaries: DoubleMatrix,
) -> None:
    """Add partial summaries to their groups' summaries."""
    validate_lengths(groups.shape[0], sources.shape[0])
    row: ssize_t
    column: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            summary: pointer[double] = address(summaries[groups[row], 0])
            weight: double = sources[row, WEIGHT]
            add_between_scatter(summary, compute_sum(address(sources[row, 0])) / weight, weight)
            add_units(summary, sources[row, UNITS])
            for column in range(MINIMUM):
                if column != UNITS:
                    summary[column] += sources[row, column]
            summary[MINIMUM] = min(summary[MINIMUM], sources[row, MINIMUM])
            summary[MAXIMUM] = max(summary[MAXIMUM], sources[row, MAXIMUM])


# Moments of several variables


def add_first_moments(
    groups: ConstInt32s,
    values: StridedDoubles,
    weights: StridedDoubles,
    moments: DoubleMatrix,
) -> None:
    """Update each group's origin, weighted sum of deviations from it, minimum and maximum.

    The origin is the group's first value. It must be NaN, and the range empty, before that.
    """
    validate_lengths(groups.shape[0], values.shape[0], weights.shape[0])
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            moment: pointer[double] = address(moments[groups[row], 0])
            value: double = values[row]
            if moment[0] != moment[0]:
                moment[0] = value
            moment[1] += weights[row] * (value - moment[0])
            moment[2] = min(moment[2], value)
            moment[3] = max(moment[3], value)


def center_values(
    groups: ConstInt32s,
    values: StridedDoubles,
    origins: StridedDoubles,
    offsets: StridedDoubles,
    deviations: Doubles,
) -> None:
    """Write each value's deviation from its group's mean, which is its origin plus its offset."""
    validate_lengths(groups.shape[0], values.shape[0], deviations.shape[0])
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            deviations[row] = (values[row] - origins[groups[row]]) - offsets[groups[row]]


def add_products(
    groups: ConstInt32s,
    left: ConstDoubles,
    right: ConstDoubles,
    totals: Doubles,
) -> None:
    validate_lengths(groups.shape[0], left.shape[0], right.shape[0])
    row: ssize_t
    with nogil:
        for row in range(groups.shape[0]):
            totals[groups[row]] += left[row] * right[row]
