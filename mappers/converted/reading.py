"""Read a converted file as the raw fields that parsing its original would produce."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.frames import map_distinct
from foldstat.mappers.parsing import fields as field_conversion
from foldstat.mappers.parsing.block import Block, ChunkParseError, Layout, build_line_numbers
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import DEFAULT_CELL_FORMAT, CellFormat
from foldstat.storage.input_files import InputFile
lazy from foldstat.mappers.converted.metadata import (
    METADATA_KEY,
    Conversion,
    ConvertedColumn,
    decode_conversion,
)
lazy from foldstat.mappers.parquet_io.footer import read_key_values
lazy from foldstat.mappers.parquet_io.row_ranges import RowRange

# The options that decide how text becomes cells. On a converted file they cannot change.
READING_OPTIONS = [
    "encoding",
    "separator",
    "quote",
    "escape",
    "decimal",
    "skip_lines",
    "names",
    "totals",
]
_FORMAT_TITLES = {
    "csv": "a table",
    "jsonl": "JSON Lines",
    "fec": "the FEC's individual contributions",
    "fec-transfers": "the FEC's transactions between committees",
    "medicare": "a Medicare file",
    "brfss": "a BRFSS file",
}


class ConvertedLayout(Layout):
    # One row group, since a block has the whole text of columns that few rows need.
    max_block_bytes: ClassVar[int] = 16 << 20

    metadata: str = ""  # The JSON of a `Conversion`.

    @functools.cached_property
    def conversion(self) -> Conversion:
        return decode_conversion(self.metadata, "a converted file")


def read_layout(input_file: InputFile, *source_formats: str) -> ConvertedLayout | None:
    """Return the layout of a converted file, or None for any other part.

    Raises InputError if `source_formats` are given and the original had none of them.
    """
    if input_file.container_format != "parquet" or not (
        text := read_key_values(input_file.file).get(METADATA_KEY)
    ):
        return None
    conversion = decode_conversion(text, input_file.name)
    if source_formats and conversion.source_format not in source_formats:
        actual = conversion.source_format
        expected = source_formats[0]
        raise InputError(
            f"{input_file.name}: this was converted from {_FORMAT_TITLES[actual]}, "
            f"not from {_FORMAT_TITLES[expected]}"
        )
    names = [column.name for column in conversion.columns]
    return ConvertedLayout(names, splittable=False, decimal=conversion.decimal, metadata=text)


def validate_options(
    input_file: InputFile, conversion: Conversion, options: Mapping[str, Any]
) -> None:
    """Raise UsageError for a reading option that differs from the one given to `convert`."""
    for name in READING_OPTIONS:
        if options.get(name) not in (None, conversion.options.get(name)):
            raise UsageError(
                f"--{name.replace('_', '-')} {options[name]} cannot apply to {input_file.name}, "
                "which is already converted; convert the original again with that option"
            )


def read_block(
    rows: RowRange,
    layout: ConvertedLayout,
    fields: Sequence[RawField],
    cell_format: CellFormat = DEFAULT_CELL_FORMAT,
) -> Block:
    """Return the raw `fields` of `rows`.

    The first block of a file also reports the original's skipped and rejected records.
    """
    conversion = layout.conversion
    cell_format = dataclasses.replace(cell_format, decimal_mark=layout.decimal)
    column_by_field = {field: _find_column(conversion, field.name) for field in fields}
    names = {
        name for column in column_by_field.values() for name in (column.name, column.text_column)
    }
    frame = rows.read_columns(sorted(filter(None, names)))
    block = Block(build_line_numbers(rows.row_count), rows.row_count, years=conversion.years)
    raw_fields = [
        _read_field(block, frame, field, column, cell_format).alias(field.column_name)
        for field, column in column_by_field.items()
    ]
    block.rows = block.rows.hstack(raw_fields)
    # Another tool may have kept the metadata while it saved only some of the rows.
    if rows.first_row == 0 and rows.file_row_count == conversion.row_count:
        block.skipped, block.notes = dict(conversion.skipped), list(conversion.notes)
        block.earlier_rejects = [(row.file, row.line, row.cause) for row in conversion.rejected]
    return block


def format_values(values: pl.Series, text_format: str | None) -> pl.Series:
    """Return the canonical text of numbers or dates. It is part of the stored format.

    A number that Polars might write with an exponent gives null, so its text is always stored.
    """
    if text_format:
        return map_distinct(values, lambda dates: dates.dt.to_string(text_format))
    if values.dtype.is_integer():
        return values.cast(pl.String)
    number = pl.first()
    is_plain = number.abs().is_between(1e-4, 1e15, "left") | (number == 0)
    text = pl.when(is_plain).then(number.cast(pl.String).str.strip_suffix(".0"))
    return values.to_frame().select_seq(text).to_series()


def _find_column(conversion: Conversion, name: str) -> ConvertedColumn:
    """Return column `name`, or its only case-insensitive match, or else raise `ChunkParseError`."""
    columns = {column.name: column for column in conversion.columns}
    matches = [name] if name in columns else [key for key in columns if key.lower() == name.lower()]
    if len(matches) != 1:
        raise ChunkParseError(
            f"the converted file has no column {name!r}; {suggest_name(name, columns)}"
        )
    return columns[matches[0]]


def _read_field(
    block: Block,
    frame: pl.DataFrame,
    field: RawField,
    column: ConvertedColumn,
    cell_format: CellFormat,
) -> pl.Series:
    """Return one raw field, and add to `block` the errors that the original's cells would give."""
    values = frame.get_column(column.name)
    exceptions = frame.get_column(column.text_column) if column.text_column else None
    is_number = column.kind == "number" and field.type in ("number", "cents")
    is_date = (
        column.kind == field.type == "date"
        and cell_format.get_date_format(field.name) == column.date_format
    )
    if not (is_number or is_date):
        if column.kind != "text":
            values = format_values(values, column.text_format)
        texts = values if exceptions is None else exceptions.fill_null(values)
        return field_conversion.convert_cells(block, field, texts, cell_format)
    if exceptions is not None and values.has_nulls():  # Cells that did not parse fail again.
        is_unparsed = values.is_null() & exceptions.is_not_null()
        unparsed_block = Block(block.rows.filter(is_unparsed), 0, block.parse_errors)
        texts = exceptions.filter(is_unparsed)
        field_conversion.convert_cells(unparsed_block, field, texts, cell_format)
    dtype = pl.Datetime("us") if is_date else pl.Float64()
    return field_conversion.convert_cells(block, field, values.cast(dtype), cell_format)
