"""The footer of a Parquet file, and the row groups that it lists."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl

from foldstat.core.errors import InputError
from foldstat.storage.base import File
from foldstat.storage.resolve import get_store
lazy from foldstat.mappers.parquet_io import structures

PARQUET_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # The length of the metadata, and MAGIC.
_TYPICAL_FOOTER_BYTES = 64 << 10  # A longer footer takes a second request.


class RowGroup(NamedTuple):
    first_row: int
    row_count: int
    offset: int  # The sum of `stored_bytes` over the earlier row groups.
    stored_bytes: int
    # The top-level column name and the byte range of each column chunk.
    column_chunks: list[tuple[str, range]]

    @property
    def end_row(self) -> int:
        return self.first_row + self.row_count


def read_footer(file: File) -> bytes:
    """Return the metadata and the trailer that end `file`. Raises InputError if it has none."""
    return _read_footer(file.uri, file.name, file.size, file.fingerprint)


def read_key_values(file: File) -> dict[str, str]:
    """Return the footer's key-value metadata. Raises InputError if the footer is invalid."""
    with translate_parquet_errors(file):
        return pl.read_parquet_metadata(MAGIC + read_footer(file))


def read_schema(file: File) -> dict[str, pl.DataType]:
    """Return the type of each column. Raises InputError if the footer is invalid."""
    with translate_parquet_errors(file):
        return dict(pl.read_parquet_schema(MAGIC + read_footer(file)))


def read_row_groups(file: File) -> list[RowGroup]:
    """Return the row groups that have rows. Raises InputError if the footer is invalid."""
    footer = read_footer(file)
    row_groups = []
    first_row = offset = 0
    try:
        metadata = structures.FileMetaData()
        metadata.decode(footer)
        for group in filter(lambda group: group.num_rows > 0, metadata.row_groups):
            chunks = [_locate_column_chunk(column.meta_data, file) for column in group.columns]
            stored_bytes = sum(len(byte_range) for _, byte_range in chunks)
            row_groups.append(RowGroup(first_row, group.num_rows, offset, stored_bytes, chunks))
            first_row += group.num_rows
            offset += stored_bytes
    except (ValueError, AttributeError, IndexError) as error:  # The last two: a missing field.
        raise build_damage_error(file, str(error)) from None
    if offset >= file.size:
        raise build_damage_error(file, "its column chunks overlap")
    return row_groups


@contextmanager
def translate_parquet_errors(file: File) -> Iterator[None]:
    """Convert the errors of Polars to an InputError that names `file`."""
    try:
        yield
    except PARQUET_ERRORS as error:
        raise build_damage_error(file, str(error).partition("\n")[0]) from None


def build_damage_error(file: File, cause: str) -> InputError:
    return InputError(f"{file.name}: the Parquet file is cut short or damaged ({cause})")


def _locate_column_chunk(column: structures.ColumnMetaData, file: File) -> tuple[str, range]:
    start = column.dictionary_page_offset or column.data_page_offset
    end = start + column.total_compressed_size
    if not 0 <= start <= end <= file.size:
        raise ValueError(f"a column chunk at bytes {start:,} to {end:,} is outside the file")
    return column.path_in_schema[0], range(start, end)


@functools.lru_cache(32)
def _read_footer(uri: str, name: str, size: int, fingerprint: str) -> bytes:
    """Cached, because the format, the schema, the layout and the splits each need the footer."""
    file = File(uri, name, size, fingerprint)
    store = get_store(uri)
    tail = store.read(file, max(0, size - _TYPICAL_FOOTER_BYTES), size)
    footer_bytes = int.from_bytes(tail[-_TRAILER_BYTES : -len(MAGIC)], "little") + _TRAILER_BYTES
    if not tail.endswith(MAGIC) or footer_bytes > size - len(MAGIC):
        raise build_damage_error(file, "no footer")
    if footer_bytes > len(tail):
        return store.read(file, size - footer_bytes, size - len(tail)) + tail
    return tail[-footer_bytes:]
