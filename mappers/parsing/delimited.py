"""Parsing of delimited text: runs the scanner, and handles reported records and deferred cells."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core import arrow
from foldstat.core.frames import map_distinct
from foldstat.core.missing_values import MISSING_NUMBER_MARKERS
from foldstat.mappers.parsing import fields as field_conversion
from foldstat.mappers.parsing import scanner, values
from foldstat.mappers.parsing.block import (
    ANY_FIELD,
    PARSE_ERROR_SCHEMA,
    Block,
    Layout,
    build_parse_errors,
)
from foldstat.mappers.parsing.field_reference import RawField, RawFieldType
from foldstat.mappers.parsing.fields import CellFormat

type Buffer = bytes | memoryview
_UNCLOSED_QUOTE_MESSAGE = (
    "a quote opens and never closes (if quotes are data here, use --quote none)"
)
_FLOAT_FIELD_TYPES = ("number", "cents")


@dataclass(frozen=True)
class RecordClassification:
    """Why a record is not data. With neither field set, it is not counted as a row."""

    skip_reason: str = ""
    error: str = ""
    is_excludable: bool = False  # Whether `error` lapses if `--where` excludes the row.


@dataclass(frozen=True)
class SparseRequest:
    """Text that is needed only of the rare rows in which a field has not its usual value.

    Attributes:
        usual_values: The usual value of each such field, by its index. Empty is usual too.
        column_indices: The fields to read into the array `cells` of `Block.sparse_rows`.
    """

    usual_values: Mapping[int, bytes]
    column_indices: Sequence[int]


class DelimitedParser:
    """Parses chunks of one layout.

    A format overrides `get_labels` and `classify_record` to recognise its records that are not
    data, such as repeated headers.
    """

    decoding_errors = "replace"  # The handler of bytes that are not UTF-8.
    uppercase = False
    reports_invalid_text = True  # If false, an invalid byte silently becomes U+FFFD.
    max_last_field_bytes = scanner.MAX_TEXT_BYTES  # A longer last field is classified too.

    def __init__(self, layout: Layout, cell_format: CellFormat | None = None) -> None:
        self.layout = layout
        self.width = len(layout.names)
        self.cell_format = cell_format or CellFormat(layout.decimal)

    def get_labels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the values and prefixes of a first non-empty cell that require classification."""
        return (), ()

    def classify_record(self, record: bytes, offset: int) -> RecordClassification | None:
        """Classify a record that the scanner reports. Return None for data."""
        return None

    def parse_chunk(
        self,
        data: Buffer,
        column_indices: Mapping[RawField, int],
        sparse: SparseRequest | None = None,
    ) -> Block:
        """Return a block with each raw field in `column_indices`, read from that column index."""
        text = _create_scanner_text(data, self.layout)
        column_keys = {
            field: _get_column_key(field, index) for field, index in column_indices.items()
        }
        columns = {key: self.create_column(text, *key) for key in set(column_keys.values())}
        labels = _build_labels(*self.get_labels())
        scanned_columns = list(columns.values())
        if sparse:
            marked_rows = scanner.MarkedRows(
                text, self.width, sparse.usual_values, sparse.column_indices, self.uppercase
            )
            scanned_columns.append(marked_rows)
        record_scanner = scanner.Scanner(
            text, self.width, scanned_columns, labels, self.max_last_field_bytes
        )
        lines = pl.Series("line", record_scanner.get_lines())
        block = Block(
            lines.to_frame(), record_scanner.line_count, ends_in_quote=record_scanner.open_line > 0
        )
        if self.layout.title:
            block.notes.append(f"The title above the header is not read: {self.layout.title!r}.")
        record_errors, dropped_lines = self._classify_reported_records(data, record_scanner, block)
        field_columns = [
            self.convert_field(text, block, field, columns[key]).alias(field.column_name)
            for field, key in column_keys.items()
        ]
        block.rows = pl.DataFrame([lines, *field_columns])
        if sparse:
            sparse_lines = pl.Series("line", lines.to_numpy()[marked_rows.get_cells(np.int64)])
            cells = self.build_text_series(text, marked_rows.texts).alias("cells")
            shape = (len(sparse_lines), len(sparse.column_indices))
            block.sparse_rows = pl.DataFrame([sparse_lines, cells.reshape(shape)])
        if dropped_lines:
            is_data_row = ~pl.col("line").is_in(dropped_lines)
            if block.sparse_rows is not None:
                block.sparse_rows = block.sparse_rows.filter(is_data_row)
            block.rows = block.rows.filter(is_data_row)
            block.parse_errors = [errors.filter(is_data_row) for errors in block.parse_errors]
            block.parse_errors = [errors for errors in block.parse_errors if len(errors)]
        if record_errors:
            block.parse_errors.insert(
                0, pl.DataFrame(record_errors, PARSE_ERROR_SCHEMA, orient="row")
            )
        return block

    def create_column(
        self, text: scanner.Text, field_type: RawFieldType, index: int
    ) -> scanner.Column:
        """Return the scanner's column for the field at `index`."""
        if field_type == "text":
            return scanner.TextColumn(text, index, self.uppercase)
        if field_type == "range":
            return scanner.RangeColumn(text, index)
        if field_type == "integer":
            return scanner.IntegerColumn(text, index, MISSING_NUMBER_MARKERS)
        decimal_mark = self.cell_format.decimal_mark.replace(values.UNKNOWN_DECIMAL_MARK, "")
        return scanner.FloatColumn(text, index, MISSING_NUMBER_MARKERS, decimal_mark)

    def _classify_reported_records(
        self, data: Buffer, record_scanner: scanner.Scanner, block: Block
    ) -> tuple[list[tuple[int, str | None, str]], list[int]]:
        """Count skipped records in `block`. Return the errors, and the lines of rows to drop."""
        errors: list[tuple[int, str | None, str]] = []
        dropped_lines = []
        for line, start, end, field_count in record_scanner.get_reported().tolist():
            record = bytes(data[start:end])
            classification = self.classify_record(record, start)
            is_row = field_count == self.width
            if not classification and not is_row:
                errors.append((line, None, self.describe_field_count(record, field_count)))
            if not classification:
                continue
            is_excludable = is_row and classification.is_excludable
            if is_row and not is_excludable:
                dropped_lines.append(line)
            if classification.error:
                errors.append((line, ANY_FIELD if is_excludable else None, classification.error))
            elif reason := classification.skip_reason:
                block.skipped[reason] = block.skipped.get(reason, 0) + 1
        if block.ends_in_quote:  # Report every line inside the unclosed quote.
            quoted_lines = range(record_scanner.open_line, record_scanner.line_count + 1)
            errors += [(line, None, _UNCLOSED_QUOTE_MESSAGE) for line in quoted_lines]
        return errors, dropped_lines

    def describe_field_count(self, record: bytes, field_count: int) -> str:
        """Return the error of a `record` with the wrong `field_count`."""
        noun = "field" if field_count == 1 else "fields"
        hint = " (is the file cut short?)" if field_count < self.width else ""
        return f"{field_count} {noun} where {self.width} are expected{hint}"

    def convert_field(
        self, text: scanner.Text, block: Block, field: RawField, column: Any
    ) -> pl.Series:
        """Return a raw field from its scanned column, and add its errors to `block`."""
        if isinstance(column, scanner.RangeColumn):
            block.read_ranges = lambda ranges: self.read_texts(
                text, ranges.to_numpy().view(np.int32).reshape(-1, 2), self.uppercase
            )
            return pl.Series(column.get_cells(np.int64))
        deferred = column.get_deferred()
        if isinstance(column, scanner.TextColumn):
            cells = self.build_text_series(text, column)
            if len(deferred) and self.reports_invalid_text and field.type == "text":
                cause = f"{field.name} is not UTF-8; give --encoding, such as cp1252"
                block.parse_errors.append(
                    build_parse_errors(block.rows[deferred[:, 0]], field, pl.lit(cause))
                )
            return field_conversion.convert_cells(block, field, cells, self.cell_format)
        numbers = _build_numeric_series(column)
        numbers = field_conversion.nullify_na_values(numbers, self.cell_format.na_values)
        if len(deferred):
            deferred_block = Block(block.rows[deferred[:, 0]], 0, block.parse_errors)
            texts = self.read_texts(text, deferred[:, 1:], uppercase=False)
            parsed = field_conversion.parse_numbers(deferred_block, field, texts, self.cell_format)
            numbers = numbers.scatter(deferred[:, 0], parsed)
        if field.type == "cents":
            return field_conversion.convert_cells(block, field, numbers)
        return numbers

    def read_texts(self, text: scanner.Text, bounds: NDArray[Any], uppercase: bool) -> pl.Series:
        """Return the cells whose start and end are in each row of `bounds`."""
        column = scanner.TextColumn(text, 0, uppercase)
        column.append_ranges(*bounds.astype(np.int64).T)
        return self.build_text_series(text, column)

    def build_text_series(self, text: scanner.Text, column: scanner.TextColumn) -> pl.Series:
        views = column.get_cells(np.uint8)
        is_valid = views.view(np.uint32)[::4] != 0 if column.null_count else None
        series = arrow.wrap_string_views(views, [column.get_heap()], is_valid)
        if len(deferred := column.get_deferred()):
            decoded = pl.Series(
                [
                    text.get_value(start, end).decode("utf-8", self.decoding_errors)
                    for _, start, end in deferred.tolist()
                ]
            )
            if self.uppercase:
                decoded = decoded.str.to_uppercase()
            series = series.scatter(deferred[:, 0], field_conversion.normalize_text(decoded))
        if column.needs_normalization:
            series = map_distinct(series, field_conversion.normalize_text)
        return series


def double_escaped_quotes(data: Buffer) -> bytes:
    """Return `data` with each quote that a backslash escapes as two quotes, at the same offsets."""
    return re.sub(rb'\\(\\)|\\(")', lambda match: 2 * (match[1] or match[2]), data)


def _create_scanner_text(data: Buffer, layout: Layout) -> scanner.Text:
    if layout.backslash_escapes:
        data = double_escaped_quotes(data)
    return scanner.Text(data, layout.separator, layout.quote, layout.spaced_quotes)


def list_records(data: bytes, separator: str, quote: str) -> NDArray[np.int64]:
    r"""Return a matrix with the line, start, end and field count of every record, blank or not.

    A last record that ends inside quotes has a field count of 1.

    >>> list_records(b'a,"b,\nc"\n5" nail,d,e\n', ",", '"').tolist()
    [[1, 0, 8, 2], [3, 9, 20, 3]]
    """
    record_scanner = scanner.Scanner(scanner.Text(data, separator, quote), 0)
    records: NDArray[np.int64] = record_scanner.get_reported()
    if record_scanner.open_line > 0:
        return np.vstack(
            [records, [record_scanner.open_line, record_scanner.open_offset, len(data), 1]]
        )
    return records


def find_complete_records(data: Buffer, layout: Layout) -> int:
    """Return the length of the longest prefix of `data` that does not end inside quotes.

    `data` must end at a line end. The prefix is rescanned after each truncation, because a stray
    quote can appear unclosed once the text that identified it as stray is removed.
    """
    length = len(data)
    while layout.multiline:
        text = _create_scanner_text(memoryview(data)[:length], layout)
        if (open_line := text.find_open_line()) < 0:
            break
        # That line usually starts the record. If not, one scan is quicker than a cut for each line.
        is_first_cut = length == len(data)
        length = open_line if is_first_cut else scanner.Scanner(text, len(layout.names)).open_offset
    return length


def _get_column_key(field: RawField, index: int) -> tuple[RawFieldType, int]:
    """Return the key of a raw field's scanner column. Fields with equal keys share a column."""
    if field.type in ("integer", "range", "bucket"):
        return field.type, index
    return "number" if field.type in _FLOAT_FIELD_TYPES else "text", index


def _build_numeric_series(column: scanner.Column) -> pl.Series:
    if isinstance(column, scanner.IntegerColumn):
        cells = column.get_cells(np.int64)
        return arrow.wrap_numbers(
            cells, cells != scanner.NULL_INTEGER if column.null_count else None
        )
    cells = column.get_cells(np.float64)
    return arrow.wrap_numbers(cells, ~np.isnan(cells) if column.null_count else None)


@functools.lru_cache(16)
def _build_labels(labels: tuple[str, ...], prefixes: tuple[str, ...]) -> scanner.Labels:
    return scanner.Labels(labels, prefixes)
