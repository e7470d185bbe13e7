"""The scanner's C structs. mypy reads them as classes, from the stub."""

import cython
from cython import Py_ssize_t as ssize_t
from cython.cimports.libc.stdint import uint64_t

Decimal = cython.struct(
    mantissa=uint64_t,  # The digits as one integer.
    fraction_digits=ssize_t,
    mark_count=ssize_t,
)
UnusualBytes = cython.struct(
    letter_bits=uint64_t,  # HIGH_BITS if lower-case letters are unusual, and else 0.
    quotes=uint64_t,  # The quote in every byte, or 0xFF.
)
