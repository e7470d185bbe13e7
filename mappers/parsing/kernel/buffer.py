"""Output arrays that grow while the GIL is released."""

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as ssize_t
from cython import address, cast, ccall, cclass, cfunc, exceptval, inline, nogil, pointer
from cython.cimports.libc.stdint import int64_t, uint8_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from foldstat.core.array_types import Bytes
from foldstat.mappers.parsing.kernel.text import Text


@cython.final
@cclass
class Buffer:
    """A growing numpy array of bytes, sized by extrapolating from the text scanned so far."""

    text: Text
    array: Any
    data: pointer[uint8_t]
    size: ssize_t
    capacity: ssize_t

    def __init__(self, text: Text) -> None:
        self.text, self.array = text, np.empty(0, np.uint8)

    @cfunc
    @inline
    @nogil
    @exceptval(-1)
    def reserve_bytes(self, byte_count: ssize_t) -> cython.int:
        if cython.unlikely(self.size + byte_count > self.capacity):
            self.grow_capacity(self.size + byte_count)
        return 0

    @cfunc
    @cython.with_gil
    @exceptval(-1)
    def grow_capacity(self, required: ssize_t) -> cython.int:
        scanned: ssize_t = max(1, self.text.scanned_bytes)
        growth: cython.double = max(1.0, cast(cython.double, self.text.size) / scanned)
        capacity: ssize_t = max(cast(ssize_t, 1.1 * growth * required), self.capacity * 3 // 2)
        array = np.empty(capacity, np.uint8)
        view: Bytes = array
        if self.size:
            memcpy(address(view[0]), self.data, self.size)
        self.array, self.data, self.capacity = array, address(view[0]), capacity
        return 0

    @cfunc
    @inline
    @nogil
    @exceptval(-1)
    def append_integer(self, value: int64_t) -> cython.int:
        self.reserve_bytes(8)
        memcpy(self.data + self.size, address(value), 8)
        self.size += 8
        return 0

    @ccall
    def to_array(self, dtype: Any) -> NDArray[Any]:
        """Return the contents. They are copied only if most of the capacity is unused."""
        assert self.size <= self.capacity
        contents = np.asarray(self.array)[: self.size]
        if 2 * self.size < self.capacity:
            contents = contents.copy()
        return np.asarray(contents.view(dtype))
