"""Polars series over the kernels' buffers, without a copy, through Arrow's C data interface."""

import functools
from typing import Any

import numpy as np
import polars as pl
from nanoarrow.c_array import c_array_from_buffers
from nanoarrow.c_array_stream import c_array_stream
from nanoarrow.c_schema import c_schema
from nanoarrow.schema import Type
from numpy.typing import NDArray

_ARROW_TYPES = {
    "float64": Type.DOUBLE,
    "int64": Type.INT64,
    "int32": Type.INT32,
    "uint32": Type.UINT32,
}


def wrap_numbers(values: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> pl.Series:
    """Return a series of `values` that is null where `is_valid` is false."""
    if is_valid is None:
        return pl.Series(values)
    return _wrap_buffers(_ARROW_TYPES[values.dtype.name], len(values), is_valid, [values])


def wrap_string_views(
    views: NDArray[np.uint8], heaps: list[NDArray[np.uint8]], is_valid: NDArray[np.bool_] | None
) -> pl.Series:
    """Return a String series. The views are not validated: they must point to valid UTF-8."""
    heap_sizes = np.array([len(heap) for heap in heaps], np.int64)
    return _wrap_buffers(Type.STRING_VIEW, len(views) // 16, is_valid, [views, *heaps, heap_sizes])


def get_numbers(numbers: pl.Series) -> NDArray[Any]:
    """Return the memory of a non-empty series of a type that `wrap_numbers` takes.

    The values under nulls are undefined.
    """
    (array,) = c_array_stream(numbers.rechunk())
    values = np.frombuffer(array.view().buffer(1), str(numbers.dtype).lower())
    return values[array.offset : array.offset + len(array)]


def get_string_views(texts: pl.Series) -> tuple[NDArray[np.uint8], list[int]]:
    """Return the 16-byte views of a String series, and the addresses of its data buffers.

    The views of null values are undefined. The addresses are valid for as long as the views are.
    """
    if texts.is_empty():
        return np.empty(0, np.uint8), []
    (array,) = c_array_stream(texts.rechunk())
    views = np.frombuffer(array.view().buffer(1), np.uint8)
    return views[16 * array.offset : 16 * (array.offset + len(array))], list(array.buffers[2:-1])


def _wrap_buffers(
    arrow_type: Any, length: int, is_valid: NDArray[np.bool_] | None, buffers: list[NDArray[Any]]
) -> pl.Series:
    validity, null_count = None, 0
    if is_valid is not None:
        validity = np.packbits(is_valid, bitorder="little")
        null_count = length - int(np.count_nonzero(is_valid))
    array = c_array_from_buffers(
        _get_schema(arrow_type), length, [validity, *buffers], null_count, validation_level="none"
    )
    return pl.Series(array)


@functools.cache
def _get_schema(arrow_type: Any) -> Any:
    return c_schema(arrow_type)
