"""Serialization of a result to CSV, JSON or Parquet."""

import io
import itertools
import json
from collections.abc import Buffer, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, cast

import polars as pl
lazy from polars.io.plugins import register_io_source

from foldstat.core.formula_escapes import escape_formulas
from foldstat.core.redaction import redact_strings, redact_text
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
lazy from foldstat.mappers.parquet_io.row_ranges import ROW_GROUP_ROWS


def write_csv(frames: Iterable[pl.DataFrame], out: IO[bytes]) -> None:
    """Format `frames` on several threads, and write them in order under one header."""
    thread_count = pl.thread_pool_size()
    with ThreadPoolExecutor(thread_count) as pool:
        is_first = itertools.chain([True], itertools.repeat(False))
        # Write through Python, so that a closed pipe or a full disk raises the usual OSError.
        for buffer in pool.map(format_csv, frames, is_first, buffersize=thread_count + 1):
            out.write(buffer.getbuffer())


def write_table_csv(result: Result, name: str, out: IO[bytes]) -> None:
    table = result.tables[name]
    if isinstance(table, Dataset) and table.is_csv:
        write_csv([table.template], out)
        table.copy_csv(out)
    else:
        write_csv(result.iter_frames(name), out)


def format_csv(frame: pl.DataFrame, include_header: bool) -> io.BytesIO:
    """Return `frame` as CSV, prefixing an apostrophe to text that is a spreadsheet formula."""
    columns = map(_convert_to_csv_type, frame)
    frame = pl.DataFrame(
        [escape_formulas(column) if column.dtype == pl.String else column for column in columns]
    )
    frame.columns = escape_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
    buffer = io.BytesIO()
    frame.write_csv(buffer, include_header=include_header, datetime_format="%Y-%m-%dT%H:%M:%S%.f")
    return buffer


def _convert_to_csv_type(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join("; ")
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def write_rejects(result: Result, out: IO[bytes]) -> None:
    rows = [
        (redact_text(reject.file), reject.line, reject.cause)
        for reject in result.row_counts.rejects
    ]
    write_csv([pl.DataFrame(rows, ["file", "line", "cause"], orient="row")], out)


def write_json(result: Result, out: IO[bytes]) -> None:
    out.write(f'{{"job": {json.dumps(result.job)},\n "tables": {{'.encode())
    for index, name in enumerate(result.tables):
        table_separator = "," if index else ""
        out.write(f"{table_separator}\n  {json.dumps(name)}: [".encode())
        row_separator = b"\n   "
        for frame in filter(len, result.iter_frames(name)):
            out.write(
                row_separator + frame.write_ndjson().rstrip("\n").replace("\n", ",\n   ").encode()
            )
            row_separator = b",\n   "
        out.write(b"]")
    out.write(b"}")
    notes = redact_strings(result.notes)
    metadata = {"summary": result.summary, "rows": result.rows, "notes": notes}
    for name, value in metadata.items():
        if value or name != "notes":
            out.write(f',\n "{name}": {json.dumps(value, default=str)}'.encode())
    out.write(b"}\n")


def write_parquet(result: Result, out: IO[bytes], table: str = "") -> None:
    if result.write_parquet:
        result.write_parquet(out)
    else:
        write_parquet_frames(result.iter_frames(table or result.main_table_name), out)


def write_parquet_frames(
    frames: Iterator[pl.DataFrame], out: IO[bytes], metadata: dict[str, str] | None = None
) -> None:
    """Stream at least one frame to `out`, with `metadata` as the footer's key-value pairs."""
    first_frame = next(frames)
    source = register_io_source(
        lambda *_: itertools.chain([first_frame], frames), schema=first_frame.schema
    )
    sink = _ErrorRecordingSink(out)
    try:
        source.sink_parquet(cast(IO[bytes], sink), row_group_size=ROW_GROUP_ROWS, metadata=metadata)
    finally:
        if sink.error:
            raise sink.error


class _ErrorRecordingSink(io.RawIOBase):
    """Forwards writes to `out` and records their OSError, whose type and errno Polars discards."""

    def __init__(self, out: IO[bytes]) -> None:
        self._out = out
        self.error: OSError | None = None

    def write(self, data: Buffer) -> int:
        try:
            return self._out.write(data)
        except OSError as error:
            self.error = error
            raise
