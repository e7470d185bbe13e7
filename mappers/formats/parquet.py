"""Parquet files."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar

import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.frames import map_distinct
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource, find_column_index
from foldstat.mappers.formats.type_inference import (
    ISO_DATE_FORMAT,
    ColumnSchema,
    has_identifier_name,
)
from foldstat.mappers.parquet_io.footer import PARQUET_ERRORS, read_schema
from foldstat.mappers.parquet_io.row_ranges import read_type_sample
from foldstat.mappers.parsing.block import Block, ChunkParseError, Layout, build_line_numbers
from foldstat.mappers.parsing.dialect import validate_column_count
from foldstat.mappers.parsing.field_reference import RawField, RawFieldType
from foldstat.mappers.parsing.fields import add_fields
from foldstat.mappers.source import ColumnType, Source
from foldstat.storage.input_files import InputFile


class Parquet(InferredSchemaSource):
    block_bytes: ClassVar[int] = 64 << 20  # A row group that spans two blocks is decoded twice.

    integer_columns: list[str] = field(default_factory=list)  # Known only if there is one file.

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        source = super().from_options(options, input_files)
        assert isinstance(source, Parquet)
        if len(input_files) > 1:  # Another file may store such a column as text or floats.
            source.integer_columns = []
        return source

    def read_sample(self, input_file: InputFile, layout: Layout) -> pl.DataFrame:
        return read_type_sample(input_file.file, 5000).rename(str.strip)

    def infer_sample_columns(self, sample: pl.DataFrame, layout: Layout) -> dict[str, ColumnSchema]:
        text_columns = super().infer_sample_columns(sample.select(pl.selectors.string()), layout)
        columns = {}
        for name, dtype in sample.schema.items():
            column = text_columns.get(name) or _describe_stored_column(name, dtype)
            if dtype == pl.String and column.type == "number":  # It is stored as text on purpose.
                column = column.replace(type="text", is_numeric_text=bool(sample[name].count()))
            if dtype.is_signed_integer() and dtype != pl.Int128:
                self.integer_columns.append(name)
            columns[name] = column
        return columns

    def is_like_first_file(self, input_file: InputFile, first_file: InputFile) -> bool:
        return not input_file.file.splittable  # Its footer would take a second download.

    def has_written_text(self, name: str) -> bool:
        return self.get_column_type(name) == "text"

    def has_integer_type(self, name: str) -> bool:
        return name in self.integer_columns

    def detect_file_layout(self, input_file: InputFile) -> Layout:
        if input_file.container_format != "parquet":
            raise InputError(f"{input_file.name}: this is not Parquet, as the first input is")
        return Layout(read_column_names(input_file), splittable=False)

    def parse_file_fields(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        header = [name.strip() for name in layout.names]
        stored_names = {
            field: layout.names[find_column_index(field.name, header)] for field in fields
        }
        rows = data.read_columns(list(dict.fromkeys(stored_names.values())))
        try:
            cells = {
                field: _cast_series(rows[name].alias(field.column_name), field.type)
                for field, name in stored_names.items()
            }
        except PARQUET_ERRORS as error:
            raise ChunkParseError(str(error).partition("\n")[0]) from error
        block = Block(build_line_numbers(data.row_count), data.row_count)
        return add_fields(block, cells, self.get_cell_format(layout))


def _describe_stored_column(name: str, dtype: pl.DataType) -> ColumnSchema:
    if dtype in (pl.Date, pl.Datetime):
        return ColumnSchema("date", [ISO_DATE_FORMAT])
    if dtype in (pl.Boolean, pl.Time):
        return ColumnSchema("text", value_format="flag" if dtype == pl.Boolean else "time")
    column_type: ColumnType = "number" if dtype.is_numeric() else "text"
    return ColumnSchema(column_type, is_identifier=has_identifier_name(name))


def _cast_series(column: pl.Series, field_type: RawFieldType) -> pl.Series:
    """Return `column` as `field_type` if its dtype allows a direct cast, and otherwise as text."""
    if field_type == "number" and column.dtype in (pl.Float32, pl.Float16, pl.Decimal):
        return column.cast(pl.String).cast(pl.Float64)  # So that 0.1 stays 0.1.
    if field_type == "time" and column.dtype == pl.Time:
        return column
    if field_type in ("number", "flag") and (
        column.dtype.is_numeric() or column.dtype == pl.Boolean
    ):
        return column.cast(pl.Float64).rechunk()  # Otherwise each `to_numpy` would copy it.
    if field_type == "integer" and column.dtype.is_integer():
        return column
    if field_type == "date" and column.dtype in (pl.Date, pl.Datetime):
        naive_times = column.dt.replace_time_zone(None) if column.dtype == pl.Datetime else column
        return naive_times.cast(pl.Datetime("us"))
    if column.dtype.is_nested():
        # Encode `{"value":...}` as JSON, and remove the enclosing object.
        return (
            column.to_frame("value")
            .select(pl.struct("value").struct.json_encode().str.slice(9).str.head(-1))
            .to_series()
        )
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype.is_integer() or column.dtype == pl.Date:  # Usually keys, so values repeat.
        return map_distinct(column, lambda distinct: distinct.cast(pl.String))
    return column.cast(pl.String)


def read_column_names(input_file: InputFile) -> list[str]:
    """Return the names in the footer. Raises InputError if the file is corrupt or too wide."""
    names = list(read_schema(input_file.file))
    validate_column_count(input_file.name, len(names))
    return names
