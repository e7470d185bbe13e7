"""JSON Lines: one object per line, whose top-level keys are the columns."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import polars as pl
lazy import msgspec

from foldstat.core.errors import InputError
from foldstat.core.frames import map_distinct
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource
from foldstat.mappers.parsing import scanner
from foldstat.mappers.parsing.block import PARSE_ERROR_SCHEMA, Block, Layout, build_line_numbers
from foldstat.mappers.parsing.dialect import (
    build_long_first_line_error,
    split_record,
    transcode_head,
    validate_column_count,
)
from foldstat.mappers.parsing.encoding import BOM
from foldstat.mappers.parsing.field_reference import RawField, RawFieldType
from foldstat.mappers.parsing.fields import add_fields, normalize_text
from foldstat.mappers.parsing.reading_options import ENCODING_OPTION
from foldstat.storage.input_files import HEAD_BYTES, InputFile

_SAMPLE_LINES = 1000


class JsonLines(InferredSchemaSource):
    """A file's `Layout.names` are the keys in its head. A line need not have them all."""

    options: ClassVar = {
        **InferredSchemaSource.options,
        **ENCODING_OPTION,
        "--keys": {
            "metavar": "A,B",
            "help": "JSON Lines: further keys, which only late lines have",
        },
    }

    encoding: str | None = None
    keys: str | None = None

    def detect_file_layout(self, input_file: InputFile) -> Layout:
        if converted_layout := converted.read_layout(input_file, "jsonl"):
            return converted_layout
        head, encoding = transcode_head(input_file, self.encoding)
        head = head.removeprefix(BOM)
        if len(input_file.head) == HEAD_BYTES:
            if b"\n" not in head:
                raise build_long_first_line_error(input_file)
            head = head[: head.rfind(b"\n")]
        names = _list_keys(head)
        if (
            not names
            and head.strip()
            and all(_parse_object(line) is None for line in head.split(b"\n"))
        ):
            raise InputError(f"{input_file.name}, line 1: JSON Lines has one whole object a line")
        given_names = split_record(self.keys.encode(), ",", '"') if self.keys else []
        validate_column_count(input_file.name, len(names))
        return Layout(list(dict.fromkeys([*names, *given_names])), encoding=encoding)

    def read_sample(self, input_file: InputFile, layout: Layout) -> pl.DataFrame:
        head, _ = transcode_head(input_file, self.encoding)
        lines = head.removeprefix(BOM).lstrip().split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
        records = [record for record in map(_parse_object, lines) if record is not None]
        return _build_text_frame(records, layout.names)

    def describe_unread_column(self, name: str) -> str:
        return f"The key {name!r} is only in late lines, and is not read; add it with --keys."

    def parse_file_fields(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        if isinstance(layout, converted.ConvertedLayout):
            return converted.read_block(data, layout, fields, self.get_cell_format(layout))
        data = bytes(data)
        line_count = scanner.count_lines(data)
        keys = {field: _find_key(field.name, layout.names) for field in fields}
        field_types: dict[str, set[RawFieldType]] = {}
        for field, key in keys.items():
            field_types.setdefault(key, set()).add(field.type)
        text_schema = dict.fromkeys(field_types or [""], pl.String())
        numeric_names = [name for name, types in field_types.items() if types == {"number"}]
        typed_schema = text_schema | dict.fromkeys(numeric_names, pl.Float64())
        cells = _read_objects(data, typed_schema, line_count)
        if cells is None and numeric_names:  # For example, a number is quoted.
            cells = _read_objects(data, text_schema, line_count)
        if cells is None:
            block, cells = _parse_each_line(data, line_count, list(text_schema))
        else:
            block = Block(build_line_numbers(line_count), line_count)
        columns = {
            # Polars would take a key such as ^a$ for a pattern.
            column.name: map_distinct(column.alias("text"), normalize_text)
            if column.dtype == pl.String
            else column
            for column in cells
        }
        if set(layout.names) <= set(field_types):  # The job may be meant to show every column.
            block.notes += map(
                self.describe_unread_column, self.list_unknown_names(_list_keys(data))
            )
        cells_by_field = {field: columns[key] for field, key in keys.items()}
        return add_fields(block, cells_by_field, self.get_cell_format(layout))


def _find_key(name: str, keys: Sequence[str]) -> str:
    """Return the column `name` as a file spells it, which may be in another letter case."""
    return (
        name if name in keys else next((key for key in keys if key.lower() == name.lower()), name)
    )


def _list_keys(data: bytes) -> list[str]:
    """Return the distinct top-level keys of the objects in `data`, in order of appearance."""
    records: Iterable[Mapping[str, Any]]
    try:
        records = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(data)
    except ValueError, RecursionError:  # A malformed line is reported when it is parsed.
        records = filter(None, map(_parse_object, data.split(b"\n")))
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def _read_objects(
    data: bytes, schema: Mapping[str, pl.DataType], line_count: int
) -> pl.DataFrame | None:
    """Return the columns of `schema`, or None unless every line is an object that matches it."""
    if not data.startswith(b"{"):
        return None
    try:
        cells = pl.read_ndjson(data, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    return cells if len(cells) == line_count else None


def _parse_each_line(
    data: bytes, line_count: int, names: Sequence[str]
) -> tuple[Block, pl.DataFrame]:
    """Return the block and the text columns `names` of a chunk with blank or malformed lines."""
    lines = enumerate(data.split(b"\n"), 1)
    records = {number: _parse_object(line) for number, line in lines if line.strip()}
    valid_records = {number: record for number, record in records.items() if record is not None}
    block = Block(pl.Series("line", list(valid_records), pl.Int64).to_frame(), line_count)
    errors = [
        (number, None, "this is not one JSON object")
        for number in records
        if number not in valid_records
    ]
    if errors:
        block.parse_errors.append(pl.DataFrame(errors, PARSE_ERROR_SCHEMA, orient="row"))
    return block, _build_text_frame(list(valid_records.values()), names)


def _parse_object(line: bytes) -> dict[str, Any] | None:
    """Return the JSON object in `line`, or None if it is malformed or another JSON value."""
    with suppress(ValueError, RecursionError):
        value = json.loads(line, object_pairs_hook=_drop_duplicate_keys)
        if isinstance(value, dict):
            return value
    return None


def _drop_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict with the first value of each repeated key, as Polars does."""
    return dict(pairs) | dict(reversed(pairs))


def _build_text_frame(records: Sequence[Mapping[str, Any]], names: Sequence[str]) -> pl.DataFrame:
    """Return the columns `names`, formatted as Polars formats them so that all blocks agree."""

    def format_value(value: Any) -> str | None:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, str):
            return value.encode(errors="replace").decode()
        return None if value is None else json.dumps(value, ensure_ascii=False)

    columns = {name: [format_value(record.get(name)) for record in records] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(names, pl.String))
