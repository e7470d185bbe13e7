"""The first-cell values by which a header or a totals row is recognised among the rows."""

from collections.abc import Sequence

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, cclass, cfunc, declare, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import uint8_t, uint64_t

from foldstat.core.array_types import ByteMatrix, UInt64Array
from foldstat.mappers.parsing.kernel.words import SPACE

MAX_LABEL_BYTES = declare(cython.const[ssize_t], 63)


@cfunc
@inline
@nogil
@exceptval(check=False)
def get_label_key(source: pointer[uint8_t], length: ssize_t) -> ssize_t:
    """Return 10 bits from 3 of the first 5 bytes, the same in either letter case."""
    second: ssize_t = source[min(1, length - 1)] & 31
    fifth: ssize_t = source[min(4, length - 1)] & 31
    return (source[0] & 31) << 5 ^ second * 3 ^ fifth << 3


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_match_candidate(
    length_masks: pointer[uint64_t], source: pointer[uint8_t], length: ssize_t
) -> cython.bint:
    return length_masks[get_label_key(source, length)] >> min(length, MAX_LABEL_BYTES) & 1 != 0


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_plain_cell(
    data: pointer[uint8_t],
    start: ssize_t,
    end: ssize_t,
    quote: cython.int,
    length_masks: pointer[uint64_t],
) -> cython.bint:
    """A quick test: if true, a row with this first cell is neither blank nor labelled."""
    if start + 2 < end and data[start] == quote == data[end - 1]:
        start, end = start + 1, end - 1
    return (
        start < end
        and ord("'") < data[start] < 0xEF  # No whitespace, quote or byte order mark.
        and data[end - 1] > SPACE
        and not is_match_candidate(length_masks, data + start, end - start)
    )


@cython.final
@cclass
class Labels:
    """Case-insensitive values of a record's first filled cell that may mark it as not data."""

    entries: ByteMatrix  # Each row: the length, whether it is a prefix, and the bytes.
    # By `get_label_key`, a bit for each length that a label matches; bit 63 is for longer too.
    length_masks = declare(UInt64Array[1024])

    def __init__(self, values: Sequence[str] = (), prefixes: Sequence[str] = ()) -> None:
        entries = np.zeros((len(values) + len(prefixes), 2 + MAX_LABEL_BYTES), np.uint8)
        self.entries = entries
        for index, label in enumerate([*values, *prefixes]):
            encoded = label.encode().lower()[:MAX_LABEL_BYTES]
            is_prefix = index >= len(values) or len(encoded) == MAX_LABEL_BYTES
            entries[index, : 2 + len(encoded)] = [len(encoded), is_prefix, *encoded]
            if len(encoded) < (5 if is_prefix else 1):
                raise ValueError(f"the label {label!r} is too short")
            length: ssize_t = len(encoded)
            key: ssize_t = get_label_key(address(self.entries[cast(ssize_t, index), 2]), length)
            self.length_masks[key] |= (~cast(uint64_t, 0) if is_prefix else 1) << length

    @cfunc
    @nogil
    @exceptval(check=False)
    def has_match(self, source: pointer[uint8_t], length: ssize_t) -> cython.bint:
        index: ssize_t
        for index in range(
            self.entries.shape[0] if is_match_candidate(self.length_masks, source, length) else 0
        ):
            label_length: ssize_t = self.entries[index, 0]
            if label_length == length or (label_length < length and self.entries[index, 1]):
                offset: ssize_t = 0
                while offset < label_length:
                    byte: uint8_t = source[offset]
                    if (
                        byte + 32 * (ord("A") <= byte <= ord("Z"))
                        != self.entries[index, 2 + offset]
                    ):
                        break
                    offset += 1
                if offset == label_length:
                    return True
        return False
