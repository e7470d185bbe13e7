"""Helpers on Polars frames that several layers share."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core import arrow
from foldstat.core.key_index import index_groups
from foldstat.core.radix_sort import RowSorter, SortColumn

SKIP_REASON_COLUMN = (
    "skipped as"  # The column with each row's skip reason; null if the row is used.
)

ROW_NUMBER = "row_number"

_MIN_RANKED_ROWS = 10_000  # Below this, sorting the keys directly is faster than ranking them.
_SIGN_BIT = np.uint64(1 << 63)


def filter_rows(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Filter on the calling thread. `DataFrame.filter` makes Polars' thread pool busy-wait."""
    return pl.DataFrame([column.filter(mask) for column in rows.get_columns()])


def is_ascii(texts: pl.Series) -> bool:
    return texts.str.len_bytes().sum() == texts.str.len_chars().sum()


def map_distinct(values: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply an elementwise function once to each distinct value."""
    if values.dtype in (pl.Int32, pl.Int64) and len(values) and not values.has_nulls():
        integers = values.to_numpy()
        low, high = int(integers.min()), int(integers.max())
        if high - low < len(values) // 8:  # Converting the entire range is faster than hashing.
            candidates = pl.Series(values.name, np.arange(high - low + 1) + low, values.dtype)
            return convert(candidates)[pl.Series((integers - low).astype(np.uint32))]
    distinct, (groups,) = index_groups([values.to_frame()], [values.name])
    return convert(distinct.to_series())[pl.Series(groups.view(np.uint32))]


def argsort_rows(columns: Sequence[pl.Series]) -> NDArray[np.uint32]:
    """Return the row indexes in stable, ascending order of `columns`, with nulls last."""
    sort_columns = []
    for column in columns:
        if column.has_nulls():
            sort_columns.append(SortColumn(column.is_null().to_numpy().astype(np.uint64)))
        if column.dtype == pl.String:
            texts = (column.fill_null("") if column.has_nulls() else column).rechunk()
            views, data_addresses = arrow.get_string_views(texts)
            sort_columns.append(SortColumn(views.view(np.uint64), data_addresses, texts))
        else:
            sort_columns.append(SortColumn(_encode_as_words(column)))
    return RowSorter(sort_columns, len(columns[0])).sort_rows()


def sort_by_keys(
    table: pl.DataFrame, keys: Sequence[str], has_many_ties: bool = False
) -> pl.DataFrame:
    """Sort stably by `keys`, with numbers in text ordered as numbers, and nulls last.

    `has_many_ties` only chooses the quicker method.
    """
    if not keys:
        return table
    if len(table) < _MIN_RANKED_ROWS or (len(keys) == 1 and not has_many_ties):
        columns = [column for key in keys for column in _get_sort_columns(table[key])]
    else:
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            columns = _pack_ranks(list(pool.map(_rank_values, map(table.get_column, keys))))
    return table[argsort_rows(columns)]


def _encode_as_words(column: pl.Series) -> NDArray[np.uint64]:
    """Return unsigned integers in the same order as the values that are not null."""
    if column.dtype == pl.UInt64:
        return np.asarray(column.fill_null(0).to_numpy())
    if column.dtype.is_float():
        values = column.cast(pl.Float64).to_numpy() + 0.0  # Null becomes NaN, and -0.0 becomes 0.0.
        values[np.isnan(values)] = np.nan
        bits = values.view(np.uint64)
        return np.asarray(np.where(bits >= _SIGN_BIT, ~bits, bits | _SIGN_BIT))
    if column.dtype not in (pl.Int64, pl.Int32, pl.Boolean):
        column = column.rank("dense") if column.count() else column.is_null()
    return np.asarray(column.cast(pl.Int64).fill_null(0).to_numpy().view(np.uint64) ^ _SIGN_BIT)


def _get_sort_columns(values: pl.Series) -> list[pl.Series]:
    if values.dtype != pl.String:
        return [values]
    numbers = values.cast(pl.Float64, strict=False)
    return [numbers, values] if numbers.count() else [values]


def _rank_values(values: pl.Series) -> tuple[NDArray[np.uint32], int]:
    """Return each value's rank among the distinct values, and the bits that a rank needs."""
    distinct, (groups,) = index_groups([values.to_frame()], [values.name])
    ranks = np.empty(len(distinct), np.uint32)
    ranks[argsort_rows(_get_sort_columns(distinct.to_series()))] = np.arange(len(ranks))
    return ranks.take(groups), (len(ranks) - 1).bit_length()


def _pack_ranks(ranked_columns: list[tuple[NDArray[np.uint32], int]]) -> list[pl.Series]:
    """Pack the ranks into the fewest 64-bit columns, most significant first."""
    words: list[NDArray[np.uint64]] = []
    free_bits = -1
    for ranks, bit_count in ranked_columns:
        if bit_count > free_bits:
            words.append(ranks.astype(np.uint64))
            free_bits = 64
        else:
            words[-1] <<= bit_count
            words[-1] |= ranks
        free_bits -= bit_count
    return [pl.Series(word) for word in words]
