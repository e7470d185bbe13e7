"""The prefetch distance and the argument validation that the other kernel sources share."""

import cython
from cython import Py_ssize_t as ssize_t
from cython import declare

PREFETCH_ROWS = declare(cython.const[ssize_t], 16)


def validate_lengths(row_count: int, *lengths: int) -> None:
    if any(length != row_count for length in lengths):
        raise ValueError(f"the arrays have lengths {lengths}; expected {row_count}")
