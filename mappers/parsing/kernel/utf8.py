"""Validation of UTF-8."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import cfunc, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import uint8_t, uint32_t


@cfunc
@inline
@nogil
@exceptval(check=False)
def is_normalized(code_point: uint32_t) -> cython.bint:
    """Whether a code point is in a common range that has no space and that NFC leaves alone."""
    return (
        0xA1 <= code_point <= 0x2FF  # Latin.
        or 0x388 <= code_point <= 0x482  # Greek and Cyrillic.
        or 0x2010 <= code_point <= 0x2027  # Dashes and quotation marks.
        or 0x4E00 <= code_point <= 0x9FFF  # CJK ideographs.
        or 0xAC00 <= code_point <= 0xD7A3  # Hangul syllables.
    )


@cfunc
@nogil
@exceptval(check=False)
def validate_utf8(
    source: pointer[uint8_t], end: pointer[uint8_t], needs_normalization: pointer[cython.bint]
) -> cython.bint:
    """Whether the bytes are well-formed UTF-8 (The Unicode Standard, table 3-7)."""
    while source < end:
        lead: uint8_t = source[0]
        source += 1
        if lead < 0x80:
            continue
        trail_count: ssize_t = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or end - source < trail_count:
            return False
        code_point: uint32_t = lead & (0x3F >> trail_count)
        index: ssize_t
        for index in range(trail_count):
            if source[index] & 0xC0 != 0x80:
                return False
            code_point = code_point << 6 | source[index] & 0x3F
        source += trail_count
        if trail_count > 1 and code_point >> (1 + 5 * trail_count) == 0:  # An overlong form.
            return False
        if 0xD800 <= code_point <= 0xDFFF or code_point > 0x10FFFF:
            return False
        if not is_normalized(code_point):
            needs_normalization[0] = True
    return True
