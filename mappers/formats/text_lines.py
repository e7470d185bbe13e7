"""Plain text with one record per line: a message, or a basket of items."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.formats.csv_table import CsvTable
from foldstat.mappers.parsing.block import Block, Layout, build_parse_errors
from foldstat.mappers.parsing.dialect import SEPARATORS, transcode_head
from foldstat.mappers.parsing.encoding import BOM
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.reading_options import ENCODING_OPTION
from foldstat.mappers.source import ColumnType, Source
from foldstat.storage.input_files import InputFile

TEXT_COLUMN = "text"
ITEMS_COLUMN = "items"
_TEXT_FIELD = RawField("text", TEXT_COLUMN)
_ITEMS_FIELD = RawField("list", ITEMS_COLUMN)


class TextLines(Source):
    """A source with one column, `text`, which is null for a blank line."""

    options: ClassVar = ENCODING_OPTION

    encoding: str | None = None

    def detect_layout(self, input_file: InputFile) -> Layout:
        _, encoding = transcode_head(input_file, self.encoding)
        return Layout(encoding=encoding)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        # Polars would decompress a chunk that starts with a zlib header, as `x^2` does.
        data = b"\n" + data
        is_utf8 = True
        try:
            lines = pl.read_lines(data)
        except pl.exceptions.ComputeError:
            is_utf8 = False
            lines = pl.read_lines(data.decode(errors="replace").encode())
        text = lines.to_series()[1:].str.strip_chars(" \t\r\x1a\ufeff").replace("", None)
        rows = pl.DataFrame({"line": np.arange(1, len(text) + 1), _TEXT_FIELD.column_name: text})
        block = Block(rows, len(rows))
        if not is_utf8:
            invalid_rows = rows.filter(text.str.contains("\ufffd"))
            cause = pl.lit("this is not UTF-8; give --encoding, such as cp1252")
            block.parse_errors.append(build_parse_errors(invalid_rows, _TEXT_FIELD, cause))
        return block

    def get_column_types(self) -> dict[str, ColumnType]:
        return {TEXT_COLUMN: "text"}

    def build_unknown_column_error(self, name: str) -> Exception:
        return InputError(
            f"there is no column {name!r}: plain lines have only the column {TEXT_COLUMN}"
        )

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        return self.cast_column(name, column_type, _TEXT_FIELD.expression)


class BasketLines(TextLines):
    """Adds the column `items`, the list of a line's cells. The input has no header."""

    options: ClassVar = {**ENCODING_OPTION, "--separator": CsvTable.options["--separator"]}

    separator: str | None = None

    def detect_layout(self, input_file: InputFile) -> Layout:
        head, encoding = transcode_head(input_file, self.encoding)
        separator = self.separator or _detect_separator(head, input_file.name)
        return Layout(separator=separator, encoding=encoding)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        block = super().parse_chunk(data, layout, fields)
        cells = split_cells(
            block.rows[_TEXT_FIELD.column_name], layout.separator, b'"' in bytes(data)
        )
        block.rows = block.rows.with_columns(cells.alias(_ITEMS_FIELD.column_name))
        block.parse_errors = [
            errors.with_columns(field=pl.lit(_ITEMS_FIELD.column_name))
            for errors in block.parse_errors
        ]
        return block

    def get_column_types(self) -> dict[str, ColumnType]:
        return {TEXT_COLUMN: "text", ITEMS_COLUMN: "text"}

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        return (
            _ITEMS_FIELD.expression
            if name == ITEMS_COLUMN
            else super().build_typed_expression(name, column_type)
        )

    def build_empty_rows(self, fields: Sequence[RawField]) -> pl.DataFrame:
        return self.parse_chunk(b"", Layout(separator=","), fields).rows

    def get_skip_rules(self) -> dict[str, pl.Expr]:
        return {"no items": ~_TEXT_FIELD.expression.str.contains(r'[^\s,;|"]').fill_null(False)}


def split_cells(lines: pl.Series, separator: str, has_quotes: bool) -> pl.Series:
    """Return each line's list of unnormalized cells. Apply `normalize_cell` after deduplication."""
    if not has_quotes:
        return lines.str.split(separator)
    escaped_separator = rf"\x{ord(separator):02x}"
    quoted_cell = r'"(?:[^"]|"")*"'
    if separator != " ":
        quoted_cell = rf"[ &&[^{escaped_separator}]]*{quoted_cell}[^{escaped_separator}]*"
    return lines.str.extract_all(rf"{quoted_cell}|[^{escaped_separator}]+")


def normalize_cell(cell: pl.Expr) -> pl.Expr:
    """Return `cell` in NFC without its quotes and surrounding spaces, or null if that is empty."""
    cell = cell.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True).str.strip_chars()
    unquoted = cell.str.extract(r'(?s)^"(.*)"$').str.replace_all('""', '"', literal=True)
    return pl.coalesce(unquoted.str.strip_chars(), cell).replace("", None)


def read_nonblank_lines(input_files: Sequence[InputFile]) -> list[tuple[str, str]]:
    """Return a (location, stripped text) pair for each non-blank line of some small files.

    The location is "FILE, line N", for error messages. Raises InputError if a file is not UTF-8.
    """
    entries = []
    for input_file in input_files:
        TextLines().detect_layout(input_file)  # Raises for a binary or UTF-16 file.
        with input_file.open() as stream:
            data = stream.read().removeprefix(BOM)
        try:
            lines = data.decode().splitlines()
        except UnicodeDecodeError:
            raise InputError(f"{input_file.name}: this is not UTF-8; save it as UTF-8") from None
        entries += [
            (f"{input_file.name}, line {number}", line.strip())
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]
    return entries


def _detect_separator(head: bytes, file_name: str) -> str:
    """Return the separator that occurs in the most lines. Raises InputError if it is ambiguous."""
    lines = head[: 1 << 16].split(b"\n")
    line_counts = {
        separator: sum(separator.encode() in line for line in lines) for separator in SEPARATORS
    }
    best, second = sorted(line_counts, key=line_counts.__getitem__, reverse=True)[:2]
    if line_counts[best] and line_counts[second] * 2 > line_counts[best]:
        raise InputError(
            f"{file_name}: {best!r} or {second!r} could be between items; give --separator"
        )
    if not line_counts[best] and any(b" " in line.strip() for line in lines):
        raise InputError(f"{file_name}: no commas between items; give --separator, such as space")
    return best if line_counts[best] else ","
