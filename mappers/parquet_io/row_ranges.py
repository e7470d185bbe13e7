"""The splits of a Parquet file, and the ranges of rows in which a split is read."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
lazy import shutil
lazy import tempfile

import polars as pl

from foldstat.mappers.parquet_io import footer
from foldstat.mappers.parquet_io.footer import PARQUET_ERRORS, RowGroup
from foldstat.mappers.parquet_io.sparse_copy import SparseCopy
from foldstat.mappers.parsing.block import ChunkParseError
from foldstat.mappers.row_limit import MAX_BLOCK_ROWS
from foldstat.storage.base import File, is_local
from foldstat.storage.local import LocalStore
from foldstat.storage.resolve import get_store
from foldstat.storage.streams import ProgressCallback

ROW_GROUP_ROWS = 1 << 18  # In a converted file.
_ASSUMED_ROW_BYTES = 64  # Of a row's requested fields.


class RowRange(NamedTuple):
    """A chunk of a Parquet file."""

    frame: pl.LazyFrame  # The entire file.
    first_row: int
    row_count: int
    file_row_count: int
    file: File
    sparse_copy: SparseCopy | None = None  # What `frame` scans, if the file is remote.

    def read_columns(self, names: Sequence[str]) -> pl.DataFrame:
        """Return the columns `names` for the rows of this range.

        Raises ChunkParseError if the file is corrupt, InputError if it has changed, and the errors
        of its store.
        """
        if self.sparse_copy:
            self.sparse_copy.fetch_columns(names)
        try:
            rows = self.frame.slice(self.first_row, self.row_count)
            return rows.select(pl.selectors.by_name(names)).collect()
        except (*PARQUET_ERRORS, OSError) as error:
            raise ChunkParseError(str(error).partition("\n")[0]) from error
        finally:
            # Polars reopens the file for each range, so check its fingerprint again.
            if is_local(self.file.uri):
                LocalStore().open(self.file).close()


def plan_byte_ranges(file: File, split_bytes: int) -> list[tuple[int, int]]:
    """Return ranges of about `split_bytes` that cover `file`, cut at each `RowGroup.offset`."""
    starts_by_index = {0: 0}
    for group in footer.read_row_groups(file):
        starts_by_index.setdefault(group.offset // split_bytes, group.offset)
    return list(itertools.pairwise([*starts_by_index.values(), file.size]))


def read_row_ranges(
    file: File, byte_range: range, block_bytes: int, progress: ProgressCallback
) -> Iterator[RowRange]:
    """Yield the rows of the row groups whose `offset` is in `byte_range`.

    A file that has no rows yields one empty range.
    """
    multiple = max(1, block_bytes // (_ASSUMED_ROW_BYTES * ROW_GROUP_ROWS))
    max_row_count = min(multiple * ROW_GROUP_ROWS, MAX_BLOCK_ROWS)
    if not file.splittable or (is_local(file.uri) and len(byte_range) == file.size):
        with footer.translate_parquet_errors(file):
            frame = _scan_local_file(file) if is_local(file.uri) else _scan_entire_copy(file)
            file_row_count = frame.select(pl.len()).collect().item()
        sections = iter([RowRange(frame, 0, file_row_count, file_row_count, file)])
        row_count = file_row_count
    else:
        all_groups = footer.read_row_groups(file)
        groups = [group for group in all_groups if group.offset in byte_range]
        file_row_count = sum(group.row_count for group in all_groups)
        sections = _open_row_groups(file, groups, max_row_count, file_row_count)
        row_count = sum(group.row_count for group in groups)
    for section in sections:
        for offset in range(0, max(1, section.row_count), max_row_count):
            rows = section._replace(
                first_row=section.first_row + offset,
                row_count=min(max_row_count, section.row_count - offset),
            )
            yield rows
            progress(len(byte_range) * max(1, rows.row_count) // max(1, row_count))


def read_type_sample(file: File, row_count: int) -> pl.DataFrame:
    """Return the first `row_count` rows, from which column types are inferred.

    Of a remote file only the String columns are fetched; the others are null, with their types.
    Raises InputError if the file is corrupt.
    """
    with footer.translate_parquet_errors(file):
        if is_local(file.uri):
            return _scan_local_file(file).head(row_count).collect()
        schema = footer.read_schema(file)
        groups = footer.read_row_groups(file)
        row_count = min(row_count, sum(group.row_count for group in groups))
        columns = {name: pl.Series(dtype=dtype).clear(row_count) for name, dtype in schema.items()}
        if names := [name for name, dtype in schema.items() if dtype == pl.String]:
            sparse_copy = SparseCopy(file, groups)
            sparse_copy.fetch_first_rows(set(names), row_count)
            texts = sparse_copy.scan().head(row_count).select(pl.selectors.by_name(names))
            columns |= texts.collect().to_dict()
        return pl.DataFrame(columns)


def _open_row_groups(
    file: File, groups: Sequence[RowGroup], max_row_count: int, file_row_count: int
) -> Iterator[RowRange]:
    """Yield a range for each batch of `groups`. The copy of a batch is deleted with its ranges."""
    for batch in _batch_row_groups(groups, max_row_count):
        sparse_copy = None if is_local(file.uri) else SparseCopy(file, batch)
        frame = sparse_copy.scan() if sparse_copy else _scan_local_file(file)
        first_row = batch[0].first_row if batch else 0
        row_count = sum(group.row_count for group in batch)
        yield RowRange(frame, first_row, row_count, file_row_count, file, sparse_copy)


def _batch_row_groups(groups: Sequence[RowGroup], max_row_count: int) -> list[list[RowGroup]]:
    """Return at least one batch. Only a batch of one row group can exceed `max_row_count`."""
    batches: list[list[RowGroup]] = [[]]
    for group in groups:
        if batches[-1] and group.end_row - batches[-1][0].first_row > max_row_count:
            batches.append([])
        batches[-1].append(group)
    return batches


def _scan_entire_copy(file: File) -> pl.LazyFrame:
    """Download `file` to an unnamed temporary file, for a store that cannot read from an offset."""
    with tempfile.TemporaryFile() as local_copy, get_store(file.uri).open(file) as stream:
        shutil.copyfileobj(stream, local_copy)
        local_copy.seek(0)
        return pl.scan_parquet(local_copy)  # Polars keeps a duplicate of the descriptor.


def _scan_local_file(file: File) -> pl.LazyFrame:
    # Polars memory-maps a plain path, and truncating that file would crash the process.
    return pl.scan_parquet(Path(file.uri).as_uri(), glob=False, hive_partitioning=False)
