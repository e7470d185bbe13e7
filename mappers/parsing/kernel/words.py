"""Operations on 8 bytes at a time. Words are little-endian."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import uint8_t, uint64_t
from cython.cimports.libc.string import memchr, memcpy

from foldstat.core.array_types import UInt64Array

LINE_FEED = declare(cython.const[uint8_t], 10)
CARRIAGE_RETURN = declare(cython.const[uint8_t], 13)
SPACE = declare(cython.const[uint8_t], 32)
LOW_BITS = declare(cython.const[uint64_t], 0x0101010101010101)  # Bit 0 of each byte.
HIGH_BITS = declare(cython.const[uint64_t], 0x8080808080808080)  # Bit 7 of each byte.

# Index n keeps the first n bytes of a word.
BYTE_MASKS = declare(UInt64Array[9], [int.from_bytes(b"\xff" * count) for count in range(9)])


@cfunc
@inline
@nogil
@exceptval(check=False)
def load_full_word(source: pointer[uint8_t]) -> uint64_t:
    word: uint64_t = 0
    memcpy(address(word), source, 8)
    return word


@cfunc
@inline
@nogil
@exceptval(check=False)
def load_word(source: pointer[uint8_t], limit: pointer[uint8_t]) -> uint64_t:
    """Return the 8 bytes at `source`, with zeros for those at or past `limit`."""
    if cython.likely(source + 8 <= limit):
        return load_full_word(source)
    word: uint64_t = 0
    index: ssize_t
    for index in range(limit - source):
        word |= cast(uint64_t, source[index]) << (8 * index)
    return word


@cfunc
@inline
@nogil
@exceptval(check=False)
def flag_byte_range(word: uint64_t, first: uint8_t, last: uint8_t) -> uint64_t:
    """Set the high bit of each byte from `first` to `last`. Valid for ASCII words only."""
    return (word + LOW_BITS * (128 - first)) & ~(word + LOW_BITS * (127 - last)) & HIGH_BITS


@cfunc
@inline
@nogil
@exceptval(check=False)
def convert_to_uppercase(word: uint64_t) -> uint64_t:
    return word ^ (flag_byte_range(word, ord("a"), ord("z")) >> 2)


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_whitespace(byte: uint8_t) -> cython.bint:
    return byte == SPACE or 9 <= byte <= 13


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_byte_order_mark(source: pointer[uint8_t]) -> cython.bint:
    return source[0] == 0xEF and source[1] == 0xBB and source[2] == 0xBF


@cfunc
@nogil
@exceptval(check=False)
def count_byte(source: pointer[uint8_t], length: ssize_t, byte: uint8_t) -> ssize_t:
    end: pointer[uint8_t] = source + length
    count: ssize_t = 0
    while source < end:
        source = cast(pointer[uint8_t], memchr(source, byte, end - source))
        if not source:
            break
        count += 1
        source += 1
    return count
