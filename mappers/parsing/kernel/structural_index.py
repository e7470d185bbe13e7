"""The offsets of given bytes in a strip of text, found through one mask bit for each byte.

See Langdale and Lemire, "Parsing Gigabytes of JSON per Second", 2019, section 3.1.
"""

import cython
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.foldstat.core.intrinsics import (
    count_set_bits,
    prefetch,
)
from cython.cimports.libc.stdint import int32_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy, memset

from foldstat.core.array_types import ByteArray, SizeArray, UInt64Array
from foldstat.mappers.parsing.kernel.words import LOW_BITS

STRIP_BYTES = declare(cython.const[ssize_t], 8192)
SURPLUS_OFFSETS = declare(cython.const[ssize_t], 32)
# For each of 64 bytes of text, the bit that flags it in a transposed mask.
TRANSPOSED_BITS = declare(ByteArray[64], [1 << (index // 8) for index in range(64)])
# For each value of a byte, the indexes of its set bits, one in each byte of a word.
SET_BIT_INDEXES = declare(
    UInt64Array[256],
    [
        int.from_bytes(bytes([bit for bit in range(8) if value >> bit & 1]), "little")
        for value in range(256)
    ],
)


@cfunc
@inline
@nogil
@exceptval(check=False)
def flag_words(
    source: pointer[uint8_t],
    word_count: ssize_t,
    counted: uint8_t,
    other: uint8_t,
    quarters: pointer[uint64_t],
) -> ssize_t:
    """Flag the bytes that are `counted` or `other` in up to 127 runs of 64; count the `counted`.

    Each run gets four `quarters`, whose union is its mask as a transposed 8 by 8 matrix of bits.
    Unlike the mask itself, the C compiler can compute that with vector instructions alone.
    """
    counts = declare(ByteArray[32])
    bits = declare(ByteArray[64])  # A local copy, which no store to `quarters` can alias.
    memset(counts, 0, 32)
    memcpy(bits, TRANSPOSED_BITS, 64)
    word: ssize_t
    lane: ssize_t
    half: ssize_t
    for word in range(word_count):
        for lane in range(32):
            flags: uint8_t = 0
            count: uint8_t = counts[lane]
            for half in range(2):
                byte: uint8_t = source[64 * word + 32 * half + lane]
                is_counted: uint8_t = -cast(uint8_t, byte == counted)  # All bits, or none.
                is_other: uint8_t = -cast(uint8_t, byte == other)
                count -= is_counted
                flags |= (is_counted | is_other) & bits[32 * half + lane]
            cast(pointer[uint8_t], quarters)[32 * word + lane] = flags
            counts[lane] = count
    total: ssize_t = 0
    for lane in range(32):
        total += counts[lane]
    return total


@cfunc
@inline
@nogil
@exceptval(check=False)
def swap_bits(word: uint64_t, selected: uint64_t, distance: cython.int) -> uint64_t:
    """Exchange each `selected` bit with the bit that is `distance` higher."""
    differences: uint64_t = (word ^ word >> distance) & selected
    return word ^ differences ^ differences << distance


@cfunc
@inline
@nogil
@exceptval(check=False)
def transpose_bits(word: uint64_t) -> uint64_t:
    """Transpose an 8 by 8 matrix of bits (Warren, "Hacker's Delight", section 7-3)."""
    word = swap_bits(word, cast(uint64_t, 0x00AA00AA00AA00AA), 7)
    word = swap_bits(word, cast(uint64_t, 0x0000CCCC0000CCCC), 14)
    return swap_bits(word, cast(uint64_t, 0x00000000F0F0F0F0), 28)


@cfunc
@nogil
@exceptval(check=False)
def mask_strip(
    source: pointer[uint8_t],
    length: ssize_t,
    counted: uint8_t,
    other: uint8_t,
    masks: pointer[uint64_t],
) -> ssize_t:
    """Write a bit to `masks` for each byte that is `counted` or `other`; count the `counted`."""
    quarters = declare(UInt64Array[512])
    padded = declare(ByteArray[64])
    full_count: ssize_t = length // 64
    total: ssize_t = 0
    word: ssize_t
    for word in range(0, full_count, 64):
        word_count: ssize_t = min(64, full_count - word)
        total += flag_words(source + 64 * word, word_count, counted, other, quarters + 4 * word)
    if length % 64:
        memset(padded, 0, 64)
        memcpy(padded, source + 64 * full_count, length % 64)
        total += flag_words(padded, 1, counted, other, quarters + 4 * full_count)
    for word in range((length + 63) // 64):
        parts: pointer[uint64_t] = quarters + 4 * word
        masks[word] = transpose_bits(parts[0] | parts[1] | parts[2] | parts[3])
    return total


@cfunc
@nogil
@exceptval(check=False)
def extract_offsets(
    masks: pointer[uint64_t],
    text: pointer[uint8_t],
    start: ssize_t,
    end: ssize_t,
    offsets: pointer[int32_t],
) -> ssize_t:
    """Write the offset of each set bit of the strip from `start` to `end`; return their count.

    It looks up 8 bits at a time and has no branch on a single bit. In return, it writes up to
    SURPLUS_OFFSETS values of junk after the last offset. The loop reads little memory, so it also
    prefetches the next strip of `text`.
    """
    word_count: ssize_t = (end - start + 63) // 64
    # Each set bit's index within its group of 4 masks, which fits a byte.
    bit_indexes = declare(ByteArray[8224])  # STRIP_BYTES + SURPLUS_OFFSETS.
    group_ends = declare(SizeArray[32])  # In `bit_indexes`.
    total: ssize_t = 0
    word: ssize_t
    index: ssize_t
    for word in range(word_count):
        prefetch(text + end + 64 * word)  # A prefetch past the end of the text has no effect.
        if masks[word]:  # Else it lies inside a long field.
            mask_bytes = cast(pointer[uint8_t], masks + word)
            first_bit: uint64_t = LOW_BITS * 64 * (word & 3)
            for index in range(8):
                byte: uint8_t = mask_bytes[index]
                indexes: uint64_t = SET_BIT_INDEXES[byte] + first_bit
                memcpy(bit_indexes + total, address(indexes), 8)
                total += count_set_bits(byte)
                first_bit += LOW_BITS * 8
        group_ends[word >> 2] = total
    first: ssize_t = 0
    group: ssize_t
    for group in range((word_count + 3) >> 2):
        base: int32_t = cast(int32_t, start + 256 * group)
        while first < group_ends[group]:
            for index in range(SURPLUS_OFFSETS):
                offsets[first + index] = base + bit_indexes[first + index]
            first += SURPLUS_OFFSETS
        first = group_ends[group]
    return total


@cfunc
@inline
@nogil
@exceptval(check=False)
def clear_bits(masks: pointer[uint64_t], start: ssize_t, end: ssize_t) -> cython.void:
    """Clear the bits from `start` to `end`, inclusive."""
    all_ones: uint64_t = ~cast(uint64_t, 0)
    cleared: uint64_t = all_ones << (start & 63)
    index: ssize_t
    for index in range(start >> 6, end >> 6):
        masks[index] &= ~cleared
        cleared = all_ones
    masks[end >> 6] &= ~(cleared & (all_ones >> (63 - (end & 63))))
