"""Plain decimal text to exact integers and correctly rounded doubles."""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import (
    count_leading_zeros,
    count_trailing_zeros,
    uint128_t,
)
from cython.cimports.libc.math import NAN, floor
from cython.cimports.libc.stdint import INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from numpy.typing import NDArray

from foldstat.core.array_types import (
    ByteArray,
    ConstBytes,
    ConstDoubles,
    DoubleArray,
    Int32s,
    Int64s,
    UInt64Array,
)
from foldstat.mappers.parsing.kernel.structs import Decimal
from foldstat.mappers.parsing.kernel.words import BYTE_MASKS, HIGH_BITS, LOW_BITS, load_full_word

MAX_DIGITS = declare(cython.const[ssize_t], 19)  # Every such decimal integer fits 64 bits.
MAX_EXPONENT = declare(cython.const[ssize_t], 64)  # Of ten. A larger one is deferred.

SIGNS = declare(DoubleArray[2], [1.0, -1.0])
EXACT_POWERS = declare(DoubleArray[23])  # The powers of ten that a double holds exactly.
# The leading 128 bits of ten to the power of (index - MAX_EXPONENT), rounded down.
POWER_HIGH_WORDS = declare(UInt64Array[129])
POWER_LOW_WORDS = declare(UInt64Array[129])


# Index n keeps the last n bytes of a word.
LAST_BYTE_MASKS = declare(
    UInt64Array[9], [int.from_bytes((b"\xff" * n).ljust(8, b"\0")) for n in range(9)]
)
# Index n keeps byte n.
MARK_MASKS = declare(UInt64Array[8], [int.from_bytes(b"\xff" + bytes(n)) for n in range(8)])
LOOKBEHIND_BYTES = declare(cython.const[ssize_t], 24)  # What `read_decimal` reads before `end`.


def _fill_tables() -> None:
    ten = int("10")  # A Python integer, which does not overflow.
    for count in range(23):
        EXACT_POWERS[count] = float(ten**count)
    for index in range(2 * MAX_EXPONENT + 1):
        scaled = (ten**index << 400) // ten**MAX_EXPONENT
        leading_bits = scaled >> (scaled.bit_length() - 128)
        POWER_HIGH_WORDS[index], POWER_LOW_WORDS[index] = divmod(leading_bits, 1 << 64)


_fill_tables()


@cfunc
@inline
@nogil
@exceptval(check=False)
def append_word(
    word: uint64_t, length: ssize_t, decimal_mark: uint8_t, decimal: pointer[Decimal]
) -> cython.bint:
    """Append the last `length` (1 to 8) characters of `word` to `decimal`.

    Returns whether they are digits, with at most one `decimal_mark`. The multiplications convert
    8 digits at once (Lemire, "Number Parsing at a Gigabyte per Second", 2021, section 4).
    """
    digits: uint64_t = (word ^ (LOW_BITS * ord("0"))) & LAST_BYTE_MASKS[length]
    non_digits: uint64_t = ((digits + LOW_BITS * (127 - 9)) | digits) & HIGH_BITS
    scale: uint64_t = 100_000_000
    decimal.fraction_digits += 8 * decimal.mark_count
    if non_digits:
        mark: ssize_t = count_trailing_zeros(non_digits) >> 3
        if non_digits & (non_digits - 1) or (word ^ LOW_BITS * decimal_mark) & MARK_MASKS[mark]:
            return False
        digits = (digits & BYTE_MASKS[mark]) << 8 | digits & LAST_BYTE_MASKS[7 - mark]
        decimal.fraction_digits += 7 - mark
        decimal.mark_count += 1
        scale = 10_000_000
    digits = (digits * 2561 >> 8) & cast(uint64_t, 0x00FF00FF00FF00FF)
    digits = (digits * 6553601 >> 16) & cast(uint64_t, 0x0000FFFF0000FFFF)
    decimal.mantissa = decimal.mantissa * scale + (digits * cast(uint64_t, 42949672960001) >> 32)
    return True


@cfunc
@inline
@nogil
@exceptval(check=False)
def read_decimal(
    end: pointer[uint8_t], length: ssize_t, decimal_mark: uint8_t, decimal: pointer[Decimal]
) -> cython.bint:
    """Fill `decimal` from the `length` bytes before `end`; LOOKBEHIND_BYTES must be readable.

    Returns whether they are 1 to MAX_DIGITS digits with at most one `decimal_mark`.
    """
    decimal.mantissa = decimal.fraction_digits = decimal.mark_count = 0
    if 0 < length <= 8:
        is_valid: cython.bint = append_word(load_full_word(end - 8), length, decimal_mark, decimal)
        return is_valid and length > decimal.mark_count
    if not 8 < length <= MAX_DIGITS + 1:
        return False
    if length > 16 and not append_word(
        load_full_word(end - 24), length - 16, decimal_mark, decimal
    ):
        return False
    return (
        append_word(load_full_word(end - 16), min(8, length - 8), decimal_mark, decimal)
        and append_word(load_full_word(end - 8), 8, decimal_mark, decimal)
        and decimal.mark_count <= 1
        and length - decimal.mark_count <= MAX_DIGITS
    )


@cfunc
@nogil
@exceptval(check=False)
def copy_and_read_decimal(
    source: pointer[uint8_t], length: ssize_t, decimal_mark: uint8_t, decimal: pointer[Decimal]
) -> cython.bint:
    """Like `read_decimal`, for text with nothing readable before `source`."""
    if not 0 < length <= LOOKBEHIND_BYTES:
        return False
    padded = declare(ByteArray[24])
    memset(padded, 0, LOOKBEHIND_BYTES)
    memcpy(padded + LOOKBEHIND_BYTES - length, source, length)
    return read_decimal(padded + LOOKBEHIND_BYTES, length, decimal_mark, decimal)


@cfunc
@nogil
@exceptval(check=False)
def scale_wide_mantissa(mantissa: uint64_t, exponent: ssize_t) -> cython.double:
    """Return `mantissa * 10**exponent` correctly rounded, or NaN if 128 bits cannot decide.

    This is the Eisel-Lemire algorithm (Lemire 2021, section 5, algorithm 1).
    """
    if mantissa == 0:
        return 0
    if not -MAX_EXPONENT <= exponent <= MAX_EXPONENT:
        return NAN
    shift: ssize_t = count_leading_zeros(mantissa)
    normalized: uint128_t = mantissa << shift
    product: uint128_t = normalized * POWER_HIGH_WORDS[exponent + MAX_EXPONENT]
    product += normalized * POWER_LOW_WORDS[exponent + MAX_EXPONENT] >> 64
    high: uint64_t = cast(uint64_t, product >> 64)
    low: uint64_t = cast(uint64_t, product)
    top_bit: ssize_t = high >> 63
    significand: uint64_t = high >> (top_bit + 9)  # 53 bits and a rounding bit.
    may_carry: cython.bint = high & 0x1FF == 0x1FF and ~low == 0
    may_be_tie: cython.bint = high & 0x1FF == 0 and low == 0
    if (may_carry and not significand & 1) or (may_be_tie and significand & 3 == 1):
        return NAN
    # 217706 / 2**16 approximates log2(10). The significand's leading bit adds 1 to the exponent.
    biased_exponent: uint64_t = (217706 * exponent >> 16) + 1085 + top_bit - shift
    bits: uint64_t = (biased_exponent << 52) + ((significand + 1) >> 1)
    value: cython.double = 0
    memcpy(address(value), address(bits), 8)
    return value


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_exact_quotient(mantissa: uint64_t, exponent: ssize_t) -> cython.bint:
    """Whether both operands are exact doubles, so that one division rounds correctly.

    See Clinger, "How to Read Floating Point Numbers Accurately", 1990, section 4.
    """
    return mantissa >> 53 == 0 and -22 <= exponent <= 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def parse_plain_float(
    end: pointer[uint8_t], length: ssize_t, decimal_mark: uint8_t, value: pointer[cython.double]
) -> cython.bint:
    """The common case of `parse_float`: return whether it was stored in `value[0]`.

    LOOKBEHIND_BYTES before `end` must be readable, and `length` must be positive.
    """
    decimal = declare(Decimal)
    is_negative: ssize_t = end[-length] == ord("-")
    if not read_decimal(end, length - is_negative, decimal_mark, address(decimal)):
        return False
    if cython.unlikely(decimal.mantissa >> 53):
        magnitude: cython.double = scale_wide_mantissa(decimal.mantissa, -decimal.fraction_digits)
        value[0] = magnitude * SIGNS[is_negative]
        return magnitude == magnitude
    divisor: cython.double = EXACT_POWERS[decimal.fraction_digits] * SIGNS[is_negative]
    value[0] = cast(int64_t, decimal.mantissa) / divisor  # See `is_exact_quotient`.
    return True


@cfunc
@nogil
@exceptval(check=False)
def parse_float(source: pointer[uint8_t], length: ssize_t, decimal_mark: uint8_t) -> cython.double:
    """Return the correctly rounded value of a number such as `-1.5e-07`, or NaN for other text."""
    sign: cython.double = -1 if length > 0 and source[0] == ord("-") else 1
    start: ssize_t = length > 0 and (source[0] == ord("-") or source[0] == ord("+"))
    end: ssize_t = start
    while end < length and source[end] | 0x20 != ord("e"):
        end += 1
    exponent: int64_t = 0
    if end < length:
        exponent_start: ssize_t = end + 1
        if exponent_start + 1 < length and source[end + 1] == ord("+"):
            exponent_start += source[end + 2] != ord("-")
        exponent = parse_integer(source + exponent_start, length - exponent_start)
        if not -1000 < exponent < 1000:
            return NAN
    # Zeros before the first significant digit do not count towards MAX_DIGITS.
    skipped_mark: cython.bint = False
    while end - start > MAX_DIGITS and (
        source[start] == ord("0") or (source[start] == decimal_mark and not skipped_mark)
    ):
        exponent -= skipped_mark
        skipped_mark |= source[start] != ord("0")
        start += 1
    decimal = declare(Decimal)
    if not copy_and_read_decimal(source + start, end - start, decimal_mark, address(decimal)):
        return NAN
    if skipped_mark and decimal.mark_count:
        return NAN
    exponent -= end - start if skipped_mark else decimal.fraction_digits
    if is_exact_quotient(decimal.mantissa, exponent):
        return sign * cast(int64_t, decimal.mantissa) / EXACT_POWERS[-exponent]
    return sign * scale_wide_mantissa(decimal.mantissa, exponent)


@cfunc
@inline
@nogil
@exceptval(check=False)
def parse_integer(source: pointer[uint8_t], length: ssize_t) -> int64_t:
    """Return the value of a plain integer that fits 64 bits, or INT64_MIN for any other text."""
    decimal = declare(Decimal)
    is_negative: ssize_t = length > 0 and source[0] == ord("-")
    if not copy_and_read_decimal(source + is_negative, length - is_negative, 0, address(decimal)):
        return INT64_MIN
    if decimal.mark_count or decimal.mantissa >> 63:
        return INT64_MIN
    return cast(int64_t, decimal.mantissa) * (1 - 2 * is_negative)


def round_to_cents(dollars: ConstDoubles) -> NDArray[Any]:
    """Return Int64 cents, with halves rounded away from zero as the decimal text would be.

    NaN and amounts of 1e15 or more give 0.
    """
    result = np.empty(dollars.shape[0], np.int64)
    cents: Int64s = result
    index: ssize_t
    with nogil:
        for index in range(dollars.shape[0]):
            size: cython.double = abs(dollars[index])
            size = size if size < 1e15 else 0
            whole: cython.double = floor(size * 100)
            # Division rounds correctly, so this half cent is the double that its text parses to.
            # It is slow, and is skipped for whole dollars.
            rounds_up: int64_t = size != floor(size) and size >= (whole + 0.5) / 100
            is_negative: int64_t = dollars[index] < 0
            cents[index] = (cast(int64_t, whole) + rounds_up) * (1 - 2 * is_negative)
    return result


def parse_zip_codes(views: ConstBytes) -> NDArray[Any]:
    """Return the first 5 digits of each Arrow string view of 5 or 9 digits, and -1 for others."""
    result = np.empty(views.shape[0] // 16, np.int32)
    codes: Int32s = result
    decimal = declare(Decimal)
    index: ssize_t
    with nogil:
        for index in range(codes.shape[0]):
            view = cast(pointer[uint8_t], address(views[16 * index]))
            length: uint32_t = cast(uint32_t, load_full_word(view))
            decimal.mantissa = decimal.fraction_digits = decimal.mark_count = 0
            is_plain: cython.bint = length == 5 or (
                length == 9 and append_word(load_full_word(view + 5), 4, ord("0"), address(decimal))
            )
            decimal.mantissa = 0
            is_plain = is_plain and append_word(
                load_full_word(view + 1), 5, ord("0"), address(decimal)
            )
            codes[index] = cast(int32_t, decimal.mantissa) if is_plain else -1
    return result
