"""A local copy of only those bytes of a remote Parquet file that a query reads."""

import os
import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
lazy import tempfile

import polars as pl

from foldstat.mappers.parquet_io.footer import MAGIC, RowGroup, build_damage_error, read_footer
from foldstat.storage.base import File
from foldstat.storage.discovery import map_io_tasks
from foldstat.storage.resolve import get_store
lazy from foldstat.mappers.parquet_io import structures

_MAX_GAP_BYTES = 16 << 10  # Ranges that are closer than this share a request.
_MAX_REQUEST_BYTES = 8 << 20
_PAGE_READ_AHEAD_BYTES = 128 << 10
_MAX_PAGE_HEADER_BYTES = 32 << 10


class SparseCopy:
    """An unnamed temporary file with the footer of `file`, and holes except where it is fetched.

    Polars reads a Python stream whole, but maps a file and touches only the chunks that it needs.
    """

    def __init__(self, file: File, row_groups: Sequence[RowGroup]) -> None:
        self._file = file
        self._row_groups = row_groups
        self._fetched_names: set[str] = set()
        self._lock = threading.Lock()
        self._copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._copy.close)
        footer = read_footer(file)
        self._write_bytes(0, MAGIC)
        self._write_bytes(file.size - len(footer), footer)

    def scan(self) -> pl.LazyFrame:
        """Return all rows and columns. Only those that have been fetched can be collected."""
        return pl.scan_parquet(self._copy)

    def fetch_columns(self, names: Collection[str]) -> None:
        """Fetch the chunks of the columns `names` in the row groups, unless that has been done."""
        with self._lock:
            new_names = set(names) - self._fetched_names
            self._fetch_ranges(
                byte_range
                for group in self._row_groups
                for name, byte_range in group.column_chunks
                if name in new_names
            )
            self._fetched_names |= new_names

    def fetch_first_rows(self, names: Collection[str], row_count: int) -> None:
        """Fetch the pages with the first `row_count` rows of `names`, which must not be nested."""
        whole_chunks = []
        partial_chunks = []
        for group in self._row_groups:
            for name, byte_range in group.column_chunks:
                if group.first_row >= row_count or name not in names:
                    continue
                if group.end_row <= row_count or len(byte_range) <= _PAGE_READ_AHEAD_BYTES:
                    whole_chunks.append(byte_range)
                else:
                    partial_chunks.append((byte_range, row_count - group.first_row))
        self._fetch_ranges(whole_chunks)
        is_sequential = not self._file.splittable
        map_io_tasks(lambda chunk: self._fetch_pages(*chunk), partial_chunks, is_sequential)

    def _fetch_pages(self, column_chunk: range, value_count: int) -> None:
        """Fetch the pages that hold the first `value_count` values, and the header after them."""
        page_start = fetched_end = column_chunk.start
        while True:
            header_end = min(page_start + _MAX_PAGE_HEADER_BYTES, column_chunk.stop)
            if fetched_end < header_end:
                read_end = max(header_end, fetched_end + _PAGE_READ_AHEAD_BYTES)
                byte_range = range(fetched_end, min(read_end, column_chunk.stop))
                self._fetch_range(byte_range)
                fetched_end = byte_range.stop
            if value_count <= 0 or fetched_end == column_chunk.stop:
                return
            header = structures.PageHeader()
            try:
                page_start += header.decode(
                    os.pread(self._copy.fileno(), header_end - page_start, page_start)
                )
            except ValueError:  # Its statistics are very long, or Polars will report the damage.
                self._fetch_ranges([range(fetched_end, column_chunk.stop)])
                return
            if header.compressed_page_size < 0:
                raise build_damage_error(self._file, "a page has a negative size")
            page_start += header.compressed_page_size
            if data_header := header.data_page_header or header.data_page_header_v2:
                value_count -= data_header.num_values

    def _fetch_ranges(self, byte_ranges: Iterable[range]) -> None:
        requests = _plan_requests(byte_ranges)
        map_io_tasks(self._fetch_range, requests, len(requests) < 2 or not self._file.splittable)

    def _fetch_range(self, byte_range: range) -> None:
        data = get_store(self._file.uri).read(self._file, byte_range.start, byte_range.stop)
        self._write_bytes(byte_range.start, data)

    def _write_bytes(self, offset: int, data: bytes) -> None:
        """Write without moving the file position, from which Polars reads."""
        view = memoryview(data)
        written_bytes = 0
        while written_bytes < len(view):
            written_bytes += os.pwrite(
                self._copy.fileno(), view[written_bytes:], offset + written_bytes
            )


def _plan_requests(byte_ranges: Iterable[range]) -> list[range]:
    """Return ranges of at most _MAX_REQUEST_BYTES that cover `byte_ranges`.

    >>> _plan_requests([range(90_000, 90_010), range(4, 10), range(12, 20)])
    [range(4, 20), range(90000, 90010)]
    """
    spans: list[range] = []
    for byte_range in sorted(byte_ranges, key=lambda byte_range: byte_range.start):
        if spans and byte_range.start - spans[-1].stop <= _MAX_GAP_BYTES:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, byte_range.stop))
        else:
            spans.append(byte_range)
    return [
        span[offset : offset + _MAX_REQUEST_BYTES]
        for span in spans
        for offset in range(0, len(span), _MAX_REQUEST_BYTES)
    ]
