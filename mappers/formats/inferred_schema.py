"""The base of CSV, Parquet and JSON Lines, whose schema is inferred from the files' heads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar
lazy from urllib.parse import unquote

import polars as pl

from foldstat.core.errors import InputError, suggest_name
from foldstat.core.integers import has_large_values, parse_large_integers
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.formats.type_inference import ColumnSchema, import_schema, infer_columns
from foldstat.mappers.parsing import values
from foldstat.mappers.parsing.block import Block, ChunkParseError, Layout
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import CellFormat, add_fields, nullify_na_values
from foldstat.mappers.parsing.reading_options import NA_VALUES_OPTION
from foldstat.mappers.source import ColumnType, OriginalColumn, Source, ValueFormat
from foldstat.storage.base import is_local
from foldstat.storage.discovery import map_io_tasks
from foldstat.storage.input_files import InputFile

_PARTITION_DIRECTORY = re.compile(r"(?<![^/\\])([^\W\d][\w -]*)=([^/\\]*)(?=[/\\])")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MAX_RETAINED_HEAD_BYTES = 1 << 14


class InferredSchemaSource(Source):
    """A table. Each column's type is inferred once, from the head of the first file that has it.

    A subclass implements `read_sample`, `detect_file_layout` and `parse_file_fields`.
    """

    options: ClassVar = {
        **NA_VALUES_OPTION,
        "--date-format": {
            "metavar": "FORMAT",
            "help": "how dates are written, such as %%d/%%m/%%Y (default: worked out)",
        },
    }

    date_format: str | None = None
    na_values: list[str] = field(default_factory=list)
    columns: dict[str, ColumnSchema] = field(default_factory=dict)
    partition_columns: list[str] = field(default_factory=list)  # From `KEY=VALUE/` directories.
    origin: str = ""  # The location of the first header, for error messages.

    # What a format implements.

    def read_sample(self, input_file: InputFile, layout: Layout) -> pl.DataFrame:
        """Return the first rows of `input_file`, as text unless the file stores types."""
        raise NotImplementedError

    def detect_file_layout(self, input_file: InputFile) -> Layout:
        """Return the layout of `input_file`, with its column `names`."""
        raise NotImplementedError

    def parse_file_fields(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        """Return a block with `fields`, all of which the file itself must hold."""
        raise NotImplementedError

    def is_like_first_file(self, input_file: InputFile, first_file: InputFile) -> bool:
        """Return True if a quick test shows that `input_file` adds no column to `first_file`."""
        return False

    # The schema.

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        source = super().from_options(options, input_files)
        assert isinstance(source, InferredSchemaSource)
        for index, input_file in enumerate(input_files):
            if source._restore_schema(input_file, options) or source._infer_schema(input_file):
                source._add_later_columns(input_file, input_files[index + 1 :])
                break
        source._add_partition_columns(input_files)
        return source

    def infer_sample_columns(self, sample: pl.DataFrame, layout: Layout) -> dict[str, ColumnSchema]:
        if self.na_values:
            sample = pl.DataFrame([nullify_na_values(cells, self.na_values) for cells in sample])
        return infer_columns(sample, layout.decimal, self.date_format)

    def _infer_schema(self, input_file: InputFile) -> bool:
        """Add the columns of `input_file`. Return whether it has rows."""
        layout = self.detect_file_layout(input_file)
        if not layout.names:
            return False
        if not self.origin:
            line = f", line {max(1, layout.head_lines)}" if layout.separator else ""
            self.origin = input_file.name + line
        sample = self.read_sample(input_file, layout)
        self.columns |= self.infer_sample_columns(sample, layout)
        return not sample.is_empty()

    def _add_later_columns(self, first_file: InputFile, later_files: Sequence[InputFile]) -> None:
        """Add the columns that only `later_files` have."""

        def detect_other_layout(input_file: InputFile) -> Layout | None:
            is_like_first = self.is_like_first_file(input_file, first_file)
            layout = None if is_like_first else self.detect_file_layout(input_file)
            if input_file.stored_bytes > _MAX_RETAINED_HEAD_BYTES:
                input_file.release_head()
            return layout

        is_sequential = all(is_local(input_file.file.uri) for input_file in later_files)
        layouts = map_io_tasks(detect_other_layout, later_files, is_sequential)
        first_names = set(map(str.lower, self.columns))
        for input_file, layout in zip(later_files, layouts, strict=True):
            if not layout or isinstance(layout, converted.ConvertedLayout):
                continue
            if new_names := self.list_unknown_names(layout.names):
                sample = self.read_sample(input_file, layout)[new_names]
                # If the file also lacks a column, the new one may be that one under another name.
                is_optional = first_names <= {name.strip().lower() for name in layout.names}
                for name, column in self.infer_sample_columns(sample, layout).items():
                    self.columns[name] = column.replace(is_optional=is_optional)

    def _add_partition_columns(self, input_files: Sequence[InputFile]) -> None:
        partitions = list(map(_parse_partitions, input_files))
        names = dict.fromkeys(name for partition in partitions for name in partition)
        if self.columns and (new_names := self.list_unknown_names(names)):
            self.partition_columns = new_names
            sample = pl.DataFrame(partitions, dict.fromkeys(new_names, pl.String))
            self.columns |= self.infer_sample_columns(sample.unique(maintain_order=True), Layout())

    def list_unknown_names(self, names: Iterable[str]) -> list[str]:
        """Return those of a file's column `names` that the schema lacks, in any letter case."""
        known_names = set(map(str.lower, self.columns))
        return [name.strip() for name in names if name.strip().lower() not in known_names]

    def _restore_schema(self, input_file: InputFile, options: Mapping[str, Any]) -> bool:
        """If `input_file` is a converted table, load the schema of its original and return True."""
        layout = converted.read_layout(input_file)
        if not layout or not (schema := layout.conversion.schema):
            return False
        converted.validate_options(input_file, layout.conversion, options)
        self.origin = input_file.name
        self.columns = import_schema(schema)
        return True

    # Parsing.

    def detect_layout(self, input_file: InputFile) -> Layout:
        layout = self.detect_file_layout(input_file)
        if self.partition_columns:
            layout.partitions = _parse_partitions(input_file)
        return layout

    def get_cell_format(self, layout: Layout) -> CellFormat:
        return CellFormat(layout.decimal, self.get_date_format, self.na_values)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        large_fields = [field for field in fields if field.type == "large_integer"]
        number_fields = [RawField("number", field.name) for field in large_fields]
        strict_fields = {
            field: RawField(
                "percent" if self.get_value_format(field.name) == "percent" else "number",
                field.name,
            )
            for field in fields
            if field.type == "try_number"
        }
        other_fields = {*fields, *number_fields, *strict_fields.values()} - {
            *large_fields,
            *strict_fields,
        }
        block = self._parse_fields(data, layout, sorted(other_fields))
        for try_field, strict_field in strict_fields.items():  # The errors stay with the latter.
            block.rows = block.rows.hstack(
                [block.rows[strict_field.column_name].alias(try_field.column_name)]
            )
        for large_field, number_field in zip(large_fields, number_fields, strict=True):
            floats = block.rows.get_column(number_field.column_name)
            integers = pl.Series(dtype=pl.Null).clear(len(floats))
            if has_large_values(floats):  # It is rare, so only then is the text parsed too.
                text_field = RawField("text", large_field.name)
                texts = self._parse_fields(data, layout, [text_field]).rows[text_field.column_name]
                integers = parse_large_integers(texts, floats)
            block.rows = block.rows.hstack([integers.alias(large_field.column_name)])
        return block

    def _parse_fields(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        """Return `fields`, including those that have one value in the whole file."""
        constants = {field: self._find_constant(field.name, layout) for field in fields}
        block = self.parse_file_fields(
            data, layout, [field for field in fields if constants[field] is None]
        )
        cells_by_field = {
            field: cell.new_from_index(0, len(block.rows))
            for field, cell in constants.items()
            if cell is not None
        }
        if not isinstance(layout, converted.ConvertedLayout):
            block.notes += map(self.describe_unread_column, self.list_unknown_names(layout.names))
        return add_fields(block, cells_by_field, self.get_cell_format(layout))

    def _find_constant(self, name: str, layout: Layout) -> pl.Series | None:
        """Return the one cell of a partition column, or of an optional one that the file lacks."""
        is_optional = name in self.partition_columns or self._get_schema(name).is_optional
        if not is_optional or name.lower() in (header.strip().lower() for header in layout.names):
            return None
        return pl.Series([layout.partitions.get(name)], dtype=pl.String)

    def describe_unread_column(self, name: str) -> str:
        return f"The column {name!r} is not read: it is only in a later header of the same input."

    def list_field_notes(self, fields: Sequence[RawField]) -> list[str]:
        notes = []
        for raw_field in fields:
            if raw_field.type == "percent":
                notes.append(f"{raw_field.name} is in percent: 10% is read as 10.")
            if self._get_schema(raw_field.name).is_optional:
                notes.append(f"{raw_field.name} is missing in the files that lack that column.")
        return notes

    # Columns.

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        return [self.describe_column(name) for name in self.columns]

    def describe_column(self, name: str) -> OriginalColumn:
        """Return how `foldstat convert` stores the column `name`."""
        column = self.columns[name]
        if column.type == "number" and column.value_format is None:
            return OriginalColumn(name, "number")
        formats = self.list_date_formats(name)
        # Ambiguous dates are stored as text, since a later job may pass --date-format.
        if column.type != "date" or len(formats) != 1:
            return OriginalColumn(name, "text")
        is_numeric_format = re.fullmatch(r"(%[Ymd][-/.]?){3}", formats[0])
        text_format = formats[0] if is_numeric_format else "%Y-%m-%d"
        return OriginalColumn(name, "date", date_format=formats[0], text_format=text_format)

    def get_column_types(self) -> dict[str, ColumnType]:
        return {name: column.type for name, column in self.columns.items()}

    def resolve_name(self, name: str) -> str:
        # An empty input has no header, so any name resolves to a column with no rows.
        return name if name in self.columns or not self.columns else super().resolve_name(name)

    def _get_schema(self, name: str) -> ColumnSchema:
        return self.columns.get(name) or ColumnSchema()

    def get_column_type(self, name: str) -> ColumnType:
        return self._get_schema(self.resolve_name(name)).type

    def is_identifier(self, name: str) -> bool:
        return self._get_schema(self.resolve_name(name)).is_identifier

    def has_numeric_values(self, name: str) -> bool:
        is_numeric_text = self._get_schema(self.resolve_name(name)).is_numeric_text
        return is_numeric_text or super().has_numeric_values(name)

    def has_date_values(self, name: str) -> bool:
        return bool(self._get_schema(self.resolve_name(name)).date_formats)

    def has_packed_dates(self, name: str) -> bool:
        return self._get_schema(self.resolve_name(name)).date_formats == ["%Y%m%d"]

    def has_markers(self, name: str) -> bool:
        return True

    def get_value_format(self, name: str) -> ValueFormat | None:
        return self._get_schema(self.resolve_name(name)).value_format

    def build_unknown_column_error(self, name: str) -> Exception:
        has_invalid_utf8 = any("\ufffd" in column_name for column_name in self.columns)
        hint = " The header is not UTF-8; see --encoding." if has_invalid_utf8 else ""
        suggestion = suggest_name(name, self.get_column_types())
        return InputError(f"{self.origin}: no column {name!r}; {suggestion}{hint}")

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        if column_type == "date" and self.columns:
            self.get_date_format(name)  # Raises before the scan if the format is not unique.
        value_format = self._get_schema(name).value_format
        if value_format in ("flag", "percent") and column_type in ("number", "large_integer"):
            return (
                RawField(value_format, name).expression if column_type == "number" else pl.lit(None)
            )
        assert column_type != "weight"  # A table is no survey.
        return RawField("text" if column_type in ("key", "auto") else column_type, name).expression

    def list_date_formats(self, name: str) -> list[str]:
        """Return `--date-format`, or else the formats that fit the first rows of column `name`."""
        return [self.date_format] if self.date_format else self._get_schema(name).date_formats

    def get_date_format(self, name: str) -> str:
        """Return the date format of column `name`. Raises InputError unless it has exactly one."""
        return values.get_unique_date_format(name, self.list_date_formats(name))


def _parse_partitions(input_file: InputFile) -> dict[str, str | None]:
    """Return the values of the `KEY=VALUE/` directories, as Hive names them, in a file's path."""
    return {
        name: None if value in ("", _NULL_PARTITION) else unquote(value)
        for path in (input_file.file.name, input_file.member)
        for name, value in _PARTITION_DIRECTORY.findall(path)
    }


def find_column_index(name: str, header: Sequence[str]) -> int:
    """Return the index of `name` in `header`, ignoring case if nothing matches exactly.

    Raises ChunkParseError unless exactly one column matches.
    """
    indices = [index for index, column in enumerate(header) if column == name]
    if not indices:
        indices = [index for index, column in enumerate(header) if column.lower() == name.lower()]
    if len(indices) > 1:
        raise ChunkParseError(f"the header has {len(indices)} columns named {name!r}")
    if not indices:
        raise ChunkParseError(f"the header has no column {name!r}; {suggest_name(name, header)}")
    return indices[0]
