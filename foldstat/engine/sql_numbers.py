"""SQL arithmetic on series, exact for integers and IEEE 754 for any other number.

Numbers are Float64. If some are large integers (see `core.integers`), the series is a struct of
the floats and those integers instead, so each row's result is the same in any block. A series of
length 1 is a constant.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.frames import map_distinct
from foldstat.core.integers import MIN_LARGE_INTEGER, has_large_values

MAX_INTEGER = 1e38  # Int128 holds every integer of 38 digits.


def _divide_integers(dividend: Any, divisor: Any) -> Any:
    return dividend.abs() // divisor.abs() * dividend.sign() * divisor.sign()


# Polars would multiply by a constant divisor's reciprocal, so that 35 / 100 != 0.35. As in SQL,
# `//` rounds toward zero, and `%` has the sign of the dividend.
_FLOAT_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "//": lambda left, right: np.rint((left - np.fmod(left, right)) / right),
}
_INTEGER_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "%": lambda left, right: left.abs() % right.abs() * left.sign(),
    "//": _divide_integers,
}


def pack_numbers(floats: pl.Series, large_integers: pl.Series) -> pl.Series:
    """Return numbers from `floats`, and from the exact values of those that are large integers."""
    if not large_integers.count():
        return floats
    return pl.DataFrame({"float": floats, "integer": large_integers}).to_struct()


def build_constants(values: Sequence[float]) -> pl.Series:
    """Return Python's integers and floats as numbers."""
    large_integers = [
        value if isinstance(value, int) and MIN_LARGE_INTEGER <= abs(value) < MAX_INTEGER else None
        for value in values
    ]
    floats = pl.Series([float(value) for value in values], dtype=pl.Float64)
    return pack_numbers(floats, pl.Series(large_integers, dtype=pl.Int128))


def is_packed(values: pl.Series) -> bool:
    return values.dtype == pl.Struct


def get_floats(values: pl.Series) -> pl.Series:
    """Return numbers as Float64, and any other series as it is."""
    return values.struct.field("float") if is_packed(values) else values


def get_large_integers(numbers: pl.Series) -> pl.Series:
    if is_packed(numbers):
        return numbers.struct.field("integer")
    return pl.Series(dtype=pl.Int128).clear(len(numbers))


def convert_to_integers(numbers: pl.Series) -> pl.Series:
    """Return the exact value of each integer, small or large, and null for any other number."""
    floats = get_floats(numbers)
    is_small_integer = (floats.abs() < MIN_LARGE_INTEGER) & (floats == floats.floor())
    small_integers = floats.cast(pl.Int128, strict=False)
    return small_integers.zip_with(is_small_integer.fill_null(False), get_large_integers(numbers))


def compute_arithmetic(symbol: str, left: pl.Series, right: pl.Series, is_exact: bool) -> pl.Series:
    """Return `left symbol right`, which is null for a divisor of 0.

    With `is_exact`, integers give an exact integer. Raises InputError for an overflow.
    """
    right_floats = get_floats(right).to_numpy()
    with np.errstate(all="ignore"):
        results = _FLOAT_OPERATIONS[symbol](get_floats(left).to_numpy(), right_floats) + 0.0
    if symbol in ("/", "//") and not right_floats.all():
        results = np.where(right_floats == 0, np.nan, results)
    floats = pl.Series(results, nan_to_null=True)
    if not (is_packed(left) or is_packed(right) or has_large_values(floats)):
        return floats
    if np.isinf(results).any():
        raise InputError(f"the result of {symbol} overflows: it exceeds 1e308")
    if not is_exact:
        return floats
    integers = _INTEGER_OPERATIONS[symbol](convert_to_integers(left), convert_to_integers(right))
    if (integers.is_not_null() & (floats.abs() >= MAX_INTEGER)).any():
        raise InputError(
            f"the result of {symbol} overflows: an integer has at most 38 digits; for an "
            "approximate result, multiply the first operand by 1.0"
        )
    floats = integers.cast(pl.Float64).fill_null(floats)
    return pack_numbers(
        floats, integers.set((floats.abs() < MIN_LARGE_INTEGER).fill_null(True), None)
    )


def compute_magnitudes(numbers: pl.Series) -> pl.Series:
    return pack_numbers(get_floats(numbers).abs(), get_large_integers(numbers).abs())


def round_to_integers(numbers: pl.Series) -> pl.Series:
    """Round halves to even, as DuckDB's cast of a double does."""
    return pack_numbers(get_floats(numbers).round(0, "half_to_even"), get_large_integers(numbers))


def compare_values(
    compare: Callable[[pl.Series, pl.Series], pl.Series], left: pl.Series, right: pl.Series
) -> pl.Series:
    """Apply `compare` to two series of one type. It must give null for a null operand."""
    outcomes = compare(get_floats(left), get_floats(right))
    if not (is_packed(left) or is_packed(right)):
        return outcomes
    return compare(convert_to_integers(left), convert_to_integers(right)).fill_null(outcomes)


def flag_members(values: pl.Series, members: pl.Series) -> pl.Series:
    """Return `values IN members`. `members` has no null."""
    return compare_values(
        lambda left, right: left.is_in(right.drop_nulls().implode()), values, members
    )


def select_values(mask: pl.Series, if_true: pl.Series, otherwise: pl.Series) -> pl.Series:
    """Return `CASE WHEN mask THEN if_true ELSE otherwise END`, for two series of one type."""

    def select_part(get_part: Callable[[pl.Series], pl.Series]) -> pl.Series:
        length = get_common_length(mask, if_true, otherwise)
        condition, first, second = (
            broadcast_values(series, length)
            for series in (mask.fill_null(False), get_part(if_true), get_part(otherwise))
        )
        return first.zip_with(condition, second)

    if is_packed(if_true) or is_packed(otherwise):
        return pack_numbers(select_part(get_floats), select_part(get_large_integers))
    return select_part(get_floats)


def get_common_length(*operands: pl.Series) -> int:
    """Return the length of those `operands` that are not constants, or else 1."""
    return next((len(operand) for operand in operands if len(operand) != 1), 1)


def broadcast_values(values: pl.Series, length: int) -> pl.Series:
    """Return a constant repeated `length` times, and any other series as it is."""
    return values.new_from_index(0, length) if len(values) == 1 != length else values


def format_numbers(numbers: pl.Series) -> pl.Series:
    """Return the shortest text of each number. An integer has all its digits, and no point.

    >>> format_numbers(build_constants([2.0, 0.1, 2**53 + 1])).to_list()
    ['2', '0.1', '9007199254740993']
    """

    def format_distinct(distinct: pl.Series) -> pl.Series:
        texts = convert_to_integers(distinct).cast(pl.String)
        return texts.fill_null(get_floats(distinct).cast(pl.String))

    if is_packed(numbers):
        return format_distinct(numbers)
    return map_distinct(numbers, format_distinct)


def restore_numbers(texts: pl.Series) -> pl.Series:
    """Return the output of `format_numbers` as Int64 or Float64, or as text if neither is exact."""
    integers = texts.cast(pl.Int64, strict=False)
    if integers.null_count() == texts.null_count():
        return integers
    is_exact = not has_large_values(texts.cast(pl.Int128, strict=False))
    return texts.cast(pl.Float64) if is_exact else texts
