"""Loading of a ticker's daily prices from any CSV source, with validation and returns."""

import calendar
import datetime
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import cast

import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.missing_values import MISSING_NUMBER_MARKERS
from foldstat.mappers.formats.csv_table import CsvTable
from foldstat.mappers.parsing.block import ChunkParseError, LayoutChange
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.splits import Split, is_mapped, read_chunks
from foldstat.storage.base import File
from foldstat.storage.input_files import list_input_files
from foldstat.storage.mapped_ranges import validate_mapped_reads
from foldstat.storage.streams import ignore_progress

RETURN_COLUMNS = ["return", "log_return"]
_SECONDS_PER_DAY = 86_400


def expand_url_template(
    template: str,
    ticker: str,
    start: datetime.date,
    end: datetime.date,
    quote: Callable[[str], str],
) -> str:
    """Substitute `{ticker}`, `{from}` and `{to}` in `template`, escaping values with `quote`.

    Raises UsageError for any other placeholder.

    >>> day = datetime.date(1970, 1, 2)
    >>> template = "{ticker}/{from}/{to:%Y%m%d}/{from:epoch}/{to:epoch}"
    >>> expand_url_template(template, "X", day, day, str)
    'X/1970-01-02/19700102/86400/172799'
    """

    def expand_placeholder(match: re.Match[str]) -> str:
        name, _, date_format = match[1].partition(":")
        if match[1] == "ticker":
            return quote(ticker)
        if name not in ("from", "to"):
            raise UsageError(f"--url: {match[0]} is none of {{ticker}}, {{from}} and {{to}}")
        day = start if name == "from" else end
        if date_format == "epoch":
            midnight = calendar.timegm(day.timetuple())
            return str(midnight + _SECONDS_PER_DAY - 1 if name == "to" else midnight)
        return quote(day.strftime(date_format or "%Y-%m-%d"))

    return re.sub(r"\{([^{}]*)\}", expand_placeholder, template)


def load_prices(
    file: File, start: datetime.date, end: datetime.date, date_format: str
) -> tuple[pl.DataFrame, int]:
    """Return the priced rows from `start` to `end`, sorted by date, and the dropped row count.

    Rows with a blank or zero price and exact duplicates are dropped, and `RETURN_COLUMNS` are
    added. Raises InputError for a missing column, an invalid date or price, conflicting rows for
    one date, or an empty result.
    """
    file_name = file.name
    rows = _read_text_table(file)
    columns_by_key = {re.sub(r"[^a-z]", "", name.lower()): name for name in rows.columns}
    date_column = columns_by_key.get("date") or columns_by_key.get("timestamp")
    close_column = (
        columns_by_key.get("adjclose")
        or columns_by_key.get("adjustedclose")
        or columns_by_key.get("close")
    )
    if not date_column or not close_column:
        header = ",".join(rows.columns)[:80]
        raise InputError(f"{file_name}: no columns Date and Close; it begins with {header!r}")
    rows = rows.filter(pl.any_horizontal(pl.all().is_not_null())).drop(RETURN_COLUMNS, strict=False)
    day = pl.col(date_column)
    price = pl.col(close_column).cast(pl.Float64, strict=False)
    parsed_date = day.str.to_date(date_format, strict=False)
    is_blank = pl.col(close_column).fill_null("").str.to_lowercase().is_in(MISSING_NUMBER_MARKERS)
    is_date = parsed_date.dt.year() >= 1000
    is_price = price.is_finite() & (price >= 0)
    for column, is_valid, description in (
        (date_column, is_date, f"a date like {date_format}; see --date-format"),
        (close_column, is_blank | is_price, "a price"),
    ):
        if len(invalid_rows := rows.filter(~is_valid.fill_null(False))):
            raise InputError(
                f"{file_name}: {column} {invalid_rows[column][0] or ''!r} is not {description}"
            )
    rows = rows.with_columns(parsed_date).filter(day.is_between(start, end))
    priced_rows = rows.filter(~is_blank & (price > 0)).unique(maintain_order=True).sort(date_column)
    if len(duplicate_rows := priced_rows.filter(day.is_duplicated())):
        raise InputError(f"{file_name}: {duplicate_rows[date_column][0]} has two different rows")
    if priced_rows.is_empty():
        raise InputError(f"{file_name}: it has no price from {start} to {end}")
    simple_return = price.diff() / price.shift()
    return_columns = dict(zip(RETURN_COLUMNS, [simple_return, simple_return.log1p()], strict=True))
    return priced_rows.with_columns(**return_columns), len(rows) - len(priced_rows)


def _read_text_table(file: File) -> pl.DataFrame:
    """Read a small table into string columns, with the parser that the jobs use.

    Raises InputError unless `file` holds exactly one well-formed table.
    """
    input_file, *other_files = list_input_files(file)
    table = CsvTable()
    layout = table.detect_layout(input_file)
    if other_files:
        raise InputError(f"{file.name}: it holds several files")
    if not layout.names:
        raise InputError(f"{file.name}: it is empty")
    split = Split(0, input_file, layout)
    with validate_mapped_reads(file) if is_mapped(split) else nullcontext():
        data = b"".join(cast(Iterable[bytes], read_chunks(split, 1 << 24, ignore_progress)))
    try:
        block = table.parse_chunk(data, layout, [RawField("text", name) for name in layout.names])
    except (LayoutChange, ChunkParseError) as error:
        raise InputError(f"{file.name}: it is not one table of prices") from error
    if block.parse_errors and len(parse_errors := pl.concat(block.parse_errors)):
        line, _, cause = parse_errors.row(0)
        raise InputError(f"{file.name}, line {line + layout.head_lines}: {cause}")
    return block.rows.drop("line").rename(lambda name: RawField.from_column_name(name).name)
