"""Maps keys to consecutive group indexes, for every keyed state and join."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from nanoarrow.c_array_stream import c_array_stream
from numpy.typing import NDArray

from foldstat.core import arrow
from foldstat.core.column_names import make_internal_name
from foldstat.core.hash_table import HEAP_WINDOW_BYTES, HashTable, InputColumn

type GroupIndexes = NDArray[np.int32]
_SLOT_BYTES = 24  # For each key, since the table is at most half full.
_NULL_CELL = 1 << 32
_ROW_INDEX = make_internal_name("key row")
_VALUE_BYTES: dict[type, int] = {pl.String: 16, pl.Int32: 4}
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


class KeyIndex:
    """The distinct keys seen so far, numbered from 0. Null is a key like any other.

    `schema` must have at least one column, and `supports` must hold for each type. `lookup` may
    run on several threads at once, but not during `insert`.

    >>> index = KeyIndex({"k": pl.String()})
    >>> index.insert_keys(pl.DataFrame({"k": ["b", None, "b"]})).tolist()
    [0, 1, 0]
    >>> index.lookup_keys(pl.DataFrame({"k": ["a", "b"]})).tolist(), index.get_keys().rows()
    ([-1, 0], [('b',), (None,)])
    """

    def __init__(self, schema: dict[str, pl.DataType]) -> None:
        self._schema = schema
        self._table = HashTable(len(schema))

    @staticmethod
    def is_supported_dtype(dtype: pl.DataType) -> bool:
        """Return whether values of `dtype` are text or fit in 64 bits."""
        is_integer = dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)
        is_word = is_integer or dtype.is_float() or dtype.is_temporal()
        return is_word or dtype in (*_TEXT_TYPES, pl.Boolean, pl.Null)

    def __len__(self) -> int:
        return self._table.group_count

    def estimate_bytes(self) -> int:
        buffers = map(self._table.get_buffers, range(len(self._schema)))
        return _SLOT_BYTES * len(self) + sum(cells.nbytes + heap.nbytes for cells, heap in buffers)

    def insert_keys(self, keys: pl.DataFrame) -> GroupIndexes:
        """Return the group index of each row of `keys`, and add the keys that are new."""
        return self._find_groups(keys, should_insert=True)

    def lookup_keys(self, keys: pl.DataFrame) -> GroupIndexes:
        """Return the group index of each row of `keys`, or -1 for a key that was not inserted."""
        return self._find_groups(keys, should_insert=False)

    def get_keys(self) -> pl.DataFrame:
        """Return one row for each group, in order of group index. It shares no input's memory."""
        return pl.DataFrame(
            [
                _decode_column(*self._table.get_buffers(index), dtype).alias(name)
                for index, (name, dtype) in enumerate(self._schema.items())
            ]
        )

    def _find_groups(self, keys: pl.DataFrame, should_insert: bool) -> GroupIndexes:
        columns = [
            _encode_column(keys.get_column(name), dtype) for name, dtype in self._schema.items()
        ]
        if len({tuple(column.chunk_lengths()) for column in columns}) > 1:
            columns = [column.rechunk() for column in columns]
        groups = np.empty(len(keys), np.int32)
        start = 0
        for chunks in zip(*map(c_array_stream, columns), strict=True):
            inputs = [
                InputColumn(
                    chunk,
                    chunk.buffers,
                    chunk.offset,
                    len(chunk),
                    _VALUE_BYTES.get(type(column.dtype), 8),
                )
                for chunk, column in zip(chunks, columns, strict=True)
            ]
            self._table.find_groups(inputs, groups[start : start + len(chunks[0])], should_insert)
            start += len(chunks[0])
        return groups


def flag_matching_keys(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
    """Return whether each of `rows` equals some row of `keys` in its columns, nulls included.

    Only `keys` are indexed, so this is quick if they are few.
    """
    index = KeyIndex({name: rows.schema[name] for name in keys.columns})
    index.insert_keys(keys)
    return pl.Series(index.lookup_keys(rows) >= 0)


def index_groups(
    frames: Sequence[pl.DataFrame], by: Sequence[str]
) -> tuple[pl.DataFrame, list[GroupIndexes]]:
    """Return the distinct keys `by` of all `frames`, and each frame's rows' indexes into them.

    Key types that differ between frames are widened. If `by` is empty, the keys have no columns
    and every index is 0.
    """
    if not by:
        return pl.DataFrame(), [np.zeros(len(frame), np.int32) for frame in frames]
    schemas = {tuple(frame.get_column(name).dtype for name in by) for frame in frames}
    empty_frames = [pl.DataFrame(schema=list(zip(by, dtypes, strict=True))) for dtypes in schemas]
    schema = dict(pl.concat(empty_frames, how="vertical_relaxed").schema)
    if not all(map(KeyIndex.is_supported_dtype, schema.values())):
        return _index_nested_groups([frame[list(by)] for frame in frames])
    index = KeyIndex(schema)
    groups = [index.insert_keys(frame) for frame in frames]
    return index.get_keys(), groups


def _index_nested_groups(frames: list[pl.DataFrame]) -> tuple[pl.DataFrame, list[GroupIndexes]]:
    """Index keys with Polars' `group_by`, for lists, structs, bytes and 128-bit numbers."""
    keys = pl.concat(frames, how="vertical_relaxed")
    members = (
        keys.with_row_index(_ROW_INDEX).group_by(keys.columns, maintain_order=True).agg(_ROW_INDEX)
    )
    rows = members.get_column(_ROW_INDEX)
    groups = np.empty(len(keys), np.int32)
    group_of_member = np.repeat(np.arange(len(members)), rows.list.len().to_numpy())
    groups[rows.explode().drop_nulls().to_numpy()] = group_of_member
    ends = np.cumsum([len(frame) for frame in frames])
    return members.drop(_ROW_INDEX), np.split(groups, ends[:-1])


def _encode_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return `column` as String, or as numbers whose bits are equal if the keys are."""
    if column.dtype != dtype:
        column = column.cast(dtype)
    if dtype in (pl.String, pl.Int32, pl.Int64, pl.UInt64):
        return column
    if dtype in _TEXT_TYPES:
        return column.cast(pl.String)
    if dtype.is_float():  # Zero has two bit patterns, and NaN has many.
        values = column.cast(pl.Float64).to_numpy() + 0.0
        values[np.isnan(values)] = np.nan
        is_valid = column.is_not_null().to_numpy() if column.has_nulls() else None
        return arrow.wrap_numbers(values, is_valid)
    return column.to_physical().cast(pl.Int64)


def _decode_column(
    cells: NDArray[np.uint8], heap: NDArray[np.uint8], dtype: pl.DataType
) -> pl.Series:
    """Return the values of a `key_columns.ConvertedColumn`, from its `cells` and `heap`."""
    is_null = cells.view(np.uint64)[::2] == _NULL_CELL
    is_valid = ~is_null if is_null.any() else None
    if dtype in _TEXT_TYPES:
        if is_valid is not None:
            cells = cells.copy()
            cells.view(np.uint64)[::2][is_null] = 0
        windows = [heap[start:] for start in range(0, len(heap), HEAP_WINDOW_BYTES)]
        return arrow.wrap_string_views(cells, windows, is_valid).cast(dtype)
    if dtype == pl.Null:
        return pl.repeat(None, len(is_null), eager=True)
    words = np.ascontiguousarray(cells.view(np.uint32).reshape(-1, 4)[:, 1:3]).ravel()
    column = arrow.wrap_numbers(words.view(np.float64 if dtype.is_float() else np.int64), is_valid)
    return column.reinterpret(signed=False) if dtype == pl.UInt64 else column.cast(dtype)
