"""The layout of an input file, and the parsed rows and errors of one of its chunks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.wire import Record
from foldstat.mappers.parsing.field_reference import RawField

PARSE_ERROR_SCHEMA = pl.Schema({"line": pl.Int64, "field": pl.String, "cause": pl.String})
ANY_FIELD = "*"


class Layout(Record):
    """The format of an input file, detected from its head. Every split carries a copy."""

    max_block_bytes: ClassVar[int] = 512 << 20  # The scanner's offsets are 32-bit.

    names: list[str] = field(default_factory=list)
    separator: str = ""
    quote: str = ""
    head_lines: int = 0  # The number of lines before the first record.
    head_bytes: int = 0  # The number of bytes before the first record.
    multiline: bool = False  # Whether a quoted field may contain a line break.
    encoding: str = ""  # Set if the bytes must be transcoded to UTF-8 with LF line ends.
    splittable: bool = True
    year: int | None = None
    decimal: str = "."
    spaced_quotes: bool = False  # Whether a space precedes an opening quote, as in `"a", "b"`.
    backslash_escapes: bool = False  # Whether `\"` is a quote inside a quoted field.
    title: str = ""  # The first line above the header, if any.
    footnotes: list[str] = field(default_factory=list)  # The records below the last row.
    totals_record: str = ""  # A last row that has no label, but adds up the others.
    # The column index and the pattern of each form of subtotal, such as `Boston Total`.
    subtotal_patterns: list[tuple[int, str]] = field(default_factory=list)
    samples_ids: bool = False  # Whether its records must be compared with other files'.
    partitions: dict[str, str | None] = field(
        default_factory=dict
    )  # From `KEY=VALUE/` in its path.
    record_bytes: int = 0  # Set if the records have this length, and no line ends.


@dataclass
class Block:
    """The parsed records of a chunk.

    `rows` has the column `line` (1-based, within the chunk) and the requested raw fields.
    A parse error with a null `field` invalidates its record, which is then not in `rows`.
    One with ANY_FIELD affects every job whose `--where` keeps the row. Any other has a
    `RawField.column_name`, and affects only those of these jobs that use that field.
    """

    rows: pl.DataFrame
    line_count: int
    parse_errors: list[pl.DataFrame] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    ends_in_quote: bool = False
    sparse_rows: pl.DataFrame | None = None  # The `line` and the `cells` of a `SparseRequest`.
    record_ids: pl.Series | None = None  # Int64; present if the layout `samples_ids`.
    notes: list[str] = field(default_factory=list)  # On what is left out, such as a title.
    years: list[int] = field(default_factory=list)  # Of its data, if not `Layout.year`.
    row_years: pl.DataFrame | None = None  # `line` and `year`, if `years` has several.
    field_notes: list[tuple[RawField, str]] = field(default_factory=list)  # For jobs that use it.
    # The file, line and cause of each record that `foldstat convert` rejected.
    earlier_rejects: list[tuple[str, int, str]] = field(default_factory=list)
    read_ranges: Callable[[pl.Series], pl.Series] | None = None  # The text of "range" values.

    def gather_text(self, name: str, indexes: NDArray[np.intp]) -> pl.Series:
        """Return some cells of the column `name`, which is in `rows` as "text" or as "range"."""
        if (text_name := RawField("text", name).column_name) in self.rows.columns:
            return self.rows.get_column(text_name).gather(indexes)
        assert self.read_ranges
        ranges = self.rows.get_column(RawField("range", name).column_name)
        return self.read_ranges(ranges.gather(indexes))


class LayoutChange(Exception):
    """The records from `offset` in a chunk onward have another `layout`, as after `cat a b`."""

    def __init__(self, offset: int, layout: Layout) -> None:
        self.offset = offset
        self.layout = layout


class ChunkParseError(Exception):
    """An entire chunk cannot be parsed. The caller adds the file name to the message."""


def build_line_numbers(line_count: int) -> pl.DataFrame:
    """Return the column `line` of a block in which every line is a row."""
    return _build_line_series(1 << line_count.bit_length())[:line_count].to_frame()


@functools.lru_cache(1)
def _build_line_series(length: int) -> pl.Series:
    """Return the numbers from 1 to `length`. Blocks share them, since slicing copies nothing."""
    return pl.Series("line", np.arange(1, length + 1))


def build_parse_errors(rows: pl.DataFrame, field: RawField | None, cause: pl.Expr) -> pl.DataFrame:
    """Return one parse error for each of `rows`, in `field` or, if it is None, in the record."""
    column_name = None if field is None else field.column_name
    return rows.select("line", field=pl.lit(column_name), cause=cause).cast(PARSE_ERROR_SCHEMA)
