"""Columns as their bare memory, which is several times as quick to store as Arrow IPC."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core import arrow

_NUMBER_TYPES = (pl.Float64, pl.Int64, pl.Int32, pl.UInt32)
_MAX_INLINE_BYTES = 12  # Arrow keeps a string of up to this length inside its view.
_WORDS_PER_VIEW = 4

type RawColumn = tuple[NDArray[Any], NDArray[np.bool_] | None]  # The values, and which are valid.


def export_column(column: pl.Series) -> RawColumn | None:
    """Return the memory of numbers or of short strings, and None for any other column.

    Strings give a matrix with a row for each: its view, or the view's first half if that is enough.

    >>> import_column(*export_column(pl.Series(["a", None, "defgh"]))).to_list()
    ['a', None, 'defgh']
    """
    if column.is_empty() or column.dtype not in (pl.String, *_NUMBER_TYPES):
        return None
    is_valid = column.is_not_null().to_numpy() if column.has_nulls() else None
    if column.dtype != pl.String:
        return (column.to_numpy() if is_valid is None else arrow.get_numbers(column)), is_valid
    views = arrow.get_string_views(column)[0].view(np.uint32).reshape(-1, _WORDS_PER_VIEW)
    if is_valid is not None:
        views = views * is_valid[:, np.newaxis]
    max_length = int(views[:, 0].max())
    if max_length > _MAX_INLINE_BYTES:
        return None
    return (views.view(np.uint64)[:, :1].copy() if max_length <= 4 else views), is_valid


def import_column(values: NDArray[Any], is_valid: NDArray[np.bool_] | None) -> pl.Series:
    """Return the column that `export_column` was given, without its name."""
    if values.ndim == 1:
        return arrow.wrap_numbers(values, is_valid)
    if values.dtype == np.uint64:
        views = np.zeros((len(values), 2), np.uint64)
        views[:, :1] = values
        values = views
    return arrow.wrap_string_views(values.reshape(-1).view(np.uint8), [], is_valid)
