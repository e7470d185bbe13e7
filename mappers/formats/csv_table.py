"""CSV and other delimited tables, whose columns are located by header name."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar
lazy import difflib

import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.formats.csv_parser import CsvTableParser
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource, find_column_index
from foldstat.mappers.parsing import dialect, values
from foldstat.mappers.parsing.block import (
    Block,
    ChunkParseError,
    Layout,
    LayoutChange,
    build_parse_errors,
)
from foldstat.mappers.parsing.delimited import Buffer, DelimitedParser
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import AMBIGUOUS_DECIMAL_MESSAGE
from foldstat.mappers.parsing.reading_options import ENCODING_OPTION
from foldstat.mappers.parsing.table_end import inspect_table_end
from foldstat.mappers.source import OriginalColumn
from foldstat.storage.input_files import HEAD_BYTES, InputFile


def _parse_separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text.encode()) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError("give one character, or tab")
    return text


class CsvTable(InferredSchemaSource):
    options: ClassVar = {
        **InferredSchemaSource.options,
        **ENCODING_OPTION,
        "--separator": {
            "type": _parse_separator,
            "metavar": "C",
            "help": "(default: , ; | or tab)",
        },
        "--quote": {"choices": ['"', "'", "none"], "help": 'what encloses a field (default: ")'},
        "--escape": {
            "choices": ["backslash", "double"],
            "help": 'how a quote is written inside quotes: \\" or "" (default: worked out)',
        },
        "--decimal": {"choices": [".", ","], "metavar": "MARK", "help": ". or , in numbers"},
        "--skip-lines": {"type": int, "metavar": "N", "help": "the lines above the header"},
        "--names": {"metavar": "A,B", "help": "the columns of a file that has no header"},
        "--totals": {"choices": ["skip", "keep"], "help": "what to do with rows of totals"},
    }

    converted_formats: ClassVar[tuple[str, ...]] = ("csv", "jsonl")

    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    names: str | None = None
    totals: str | None = None

    def read_sample(self, input_file: InputFile, layout: Layout) -> pl.DataFrame:
        head, _ = dialect.transcode_head(input_file, self.encoding)
        is_truncated = len(input_file.head) == HEAD_BYTES
        body_end = head.rfind(b"\n") + 1 if is_truncated else len(head)
        body = head[layout.head_bytes : body_end]
        column_indices = {RawField("text", name): layout.names.index(name) for name in layout.names}
        try:
            block = self.create_parser(body, layout).parse_chunk(body, column_indices)
        except LayoutChange as change:
            block = DelimitedParser(layout).parse_chunk(body[: change.offset], column_indices)
        except ChunkParseError as error:
            raise InputError(f"{input_file.name}: {error}") from None
        return block.rows.drop("line").rename(
            {field.column_name: field.name for field in column_indices}
        )

    def is_like_first_file(self, input_file: InputFile, first_file: InputFile) -> bool:
        first_line = first_file.head[: first_file.head.find(b"\n") + 1]
        first_name = next(iter(self.columns)).encode()
        return first_name in first_line and input_file.head.startswith(first_line)

    def build_dialect_overrides(self) -> dialect.DialectOverrides:
        names = dialect.split_record(self.names.encode(), ",", '"') if self.names else None
        quote = "" if self.quote == "none" else self.quote or '"'
        has_escapes = None if self.escape is None else self.escape == "backslash"
        return dialect.DialectOverrides(
            self.separator, quote, self.encoding, self.decimal, self.skip_lines, names, has_escapes
        )

    def detect_file_layout(self, input_file: InputFile) -> Layout:
        if converted_layout := converted.read_layout(input_file, *self.converted_formats):
            return converted_layout
        layout = dialect.detect_file_layout(input_file, self.build_dialect_overrides())
        return inspect_table_end(input_file, layout, self.encoding) if layout.names else layout

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        if not layout.names:
            return []
        header = {name.lower() for name in (*layout.names, *self.partition_columns)}
        return [
            self.describe_column(name)
            for name, column in self.columns.items()
            if name.lower() in header or column.is_optional
        ]

    def parse_file_fields(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        if isinstance(layout, converted.ConvertedLayout):
            return converted.read_block(data, layout, fields, self.get_cell_format(layout))
        if not layout.names:  # The head of the file has only blank lines.
            if bytes(data).strip():
                raise self.build_layout_change(data, 0, layout)
            return Block(self.build_empty_rows(fields), bytes(data).count(b"\n"))
        column_indices = {field: self.get_column_index(field.name, layout) for field in fields}
        block = self.create_parser(data, layout).parse_chunk(data, column_indices)
        if layout.decimal != ".":
            self._normalize_numeric_text(block, column_indices, layout.decimal)
        return block

    def build_unknown_column_error(self, name: str) -> Exception:
        if {f"{name}_1".lower(), f"{name}_2".lower()} <= set(map(str.lower, self.columns)):
            return InputError(
                f"{self.origin}: the header repeats {name!r}; choose '{name}_1', '{name}_2', …"
            )
        message = str(super().build_unknown_column_error(name))
        is_header_detected = self.skip_lines is None and not self.names
        if is_header_detected and not _has_close_match(name, self.get_column_types()):
            message += " (if that line is a title, give --skip-lines N)"
        return InputError(message)

    def _normalize_numeric_text(
        self, block: Block, fields: Iterable[RawField], decimal_mark: str
    ) -> None:
        """Rewrite the text `fields` of numeric columns in `block` with decimal points.

        Such text is copied to CSV output, where 1,500 would be read as 1500.
        """
        for field in fields:
            if field.type != "text" or self._get_schema(field.name).type != "number":
                continue
            texts = block.rows.get_column(field.column_name)
            if decimal_mark == values.UNKNOWN_DECIMAL_MARK:
                ambiguous_rows = block.rows.filter(
                    texts.str.contains(values.AMBIGUOUS_NUMBER_PATTERN)
                )
                cause = pl.lit(f"{field.name} {AMBIGUOUS_DECIMAL_MESSAGE}")
                block.parse_errors.append(build_parse_errors(ambiguous_rows, field, cause))
            else:
                block.rows = block.rows.with_columns(values.replace_decimal_commas(texts))

    def get_column_index(self, name: str, layout: Layout) -> int:
        return find_column_index(name, layout.names)

    def create_parser(self, data: Buffer, layout: Layout) -> CsvTableParser:
        return CsvTableParser(self, data, layout)

    def build_layout_change(self, data: Buffer, offset: int, layout: Layout) -> LayoutChange:
        """Return the LayoutChange for a different header at `offset` in `data`.

        Under the new layout, that line is a repeated header and is skipped.
        """
        overrides = self.build_dialect_overrides()
        head = bytes(data[offset : offset + HEAD_BYTES])
        if layout.names:  # Use only the header line, since the chunk may end anywhere after it.
            overrides.skip_lines = 0
            head = head.partition(b"\n")[0]
        new_layout = dialect.infer_layout(head, overrides, "a later header")
        inherited_fields = {
            "encoding": layout.encoding,
            "head_lines": layout.head_lines,
            "year": layout.year,
            "backslash_escapes": layout.backslash_escapes,
            "footnotes": layout.footnotes,
            "partitions": layout.partitions,
        }
        if new_layout.separator == layout.separator:
            inherited_fields["decimal"] = layout.decimal
        return LayoutChange(offset, new_layout.replace(**inherited_fields))


def _has_close_match(name: str, column_names: Iterable[str]) -> bool:
    """Return whether a column name is similar enough to `name` to be offered as a suggestion."""
    lowercase_names = [column_name.lower() for column_name in column_names]
    return bool(difflib.get_close_matches(name.lower(), lowercase_names))
