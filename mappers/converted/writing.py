"""Build the columns of a converted file from the raw fields of its original.

A column's final type is known only after the last row. So blocks are first *staged*, with every
number as Float64 beside the texts that formatting it would not give, and then *narrowed*.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from foldstat.mappers.converted.metadata import ConvertedColumn
from foldstat.mappers.converted.reading import format_values
from foldstat.mappers.parsing.block import Block, Layout
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.source import ColumnType, OriginalColumn, Source

_EXCEPTION_SUFFIX = " (as written)"


class RawFieldSource(Source):
    """Exposes the raw fields of `original` as columns, without applying its skip rules.

    A number or date that does not parse is not an error here, because its text is stored.
    """

    original: Source
    columns: list[OriginalColumn]

    def samples_record_ids(self) -> bool:
        return self.original.samples_record_ids()

    def detect_layout(self, input_file: Any) -> Layout:
        return self.original.detect_layout(input_file)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        block = self.original.parse_chunk(data, layout, fields)
        text_backed_fields = [
            _get_typed_field(column).column_name
            for column in self.columns
            if column.kind != "text" and column.has_text
        ]
        is_error = ~pl.col("field").is_in(text_backed_fields).fill_null(False)
        block.parse_errors = [errors.filter(is_error) for errors in block.parse_errors]
        block.field_notes = []  # The job that reads such a field gets them again.
        return block

    def get_column_types(self) -> dict[str, ColumnType]:
        return self._column_types

    @functools.cached_property
    def _column_types(self) -> dict[str, ColumnType]:
        fields = [_get_typed_field(column) for column in self.columns]
        fields += [RawField("text", column.name) for column in self.columns if column.has_text]
        return {field.column_name: "key" for field in fields}

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        return pl.col(name)  # `name` is a `RawField.column_name`.


def stage_block(
    block: pl.DataFrame, columns: Sequence[OriginalColumn]
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return the staged rows, and counts whose sums over all blocks `choose_types` needs."""
    staged = []
    counts = {}
    for column in columns:
        values = block.get_column(_get_typed_field(column).column_name)
        staged.append(values)
        if column.kind == "text":
            continue
        exceptions = pl.Series(dtype=pl.String).clear(len(block))
        if column.has_text:
            texts = block.get_column(RawField("text", column.name).column_name)
            exceptions = _find_exceptions(texts, values, column.text_format)
        staged.append(exceptions.alias(f"exceptions:{column.name}"))
        narrowed = _narrow_values(values, exceptions)
        counts[f"wide:{column.name}"] = int(narrowed.cast(values.dtype).ne_missing(values).sum())
        counts[f"exceptions:{column.name}"] = exceptions.count()
        narrow_exceptions = _find_exceptions(exceptions, narrowed, column.text_format)
        counts[f"narrow exceptions:{column.name}"] = narrow_exceptions.count()
    return pl.DataFrame(staged), counts


def choose_types(
    columns: Sequence[OriginalColumn], counts: Mapping[str, int]
) -> tuple[list[ConvertedColumn], set[str]]:
    """Return the stored columns, and the names of those that narrow to Int64 or Date."""
    converted_columns = []
    narrow_names = set()
    used_names = {column.name for column in columns}
    for column in columns:
        name = column.name
        text_column = None
        if column.kind != "text":
            is_narrow = not counts[f"wide:{name}"]
            if is_narrow:
                narrow_names.add(name)
            if counts[f"narrow exceptions:{name}" if is_narrow else f"exceptions:{name}"]:
                text_column = name + _EXCEPTION_SUFFIX
                while text_column in used_names:
                    text_column += "_"
                used_names.add(text_column)
        converted_columns.append(
            ConvertedColumn(name, column.kind, text_column, column.date_format, column.text_format)
        )
    return converted_columns, narrow_names


def narrow_block(
    staged: pl.DataFrame, columns: Sequence[ConvertedColumn], narrow_names: set[str]
) -> pl.DataFrame:
    """Return staged rows as they are stored: the typed columns, and then the exceptions."""
    typed_columns = []
    text_columns = []
    for column in columns:
        values = staged.get_column(_get_typed_field(column).column_name)
        if column.kind != "text":
            exceptions = staged.get_column(f"exceptions:{column.name}")
            if column.name in narrow_names:
                values = _narrow_values(values, exceptions)
                exceptions = _find_exceptions(exceptions, values, column.text_format)
            if column.text_column:
                text_columns.append(exceptions.alias(column.text_column))
        typed_columns.append(values.alias(column.name))
    return pl.DataFrame([*typed_columns, *text_columns])


def _get_typed_field(column: OriginalColumn | ConvertedColumn) -> RawField:
    return RawField(column.kind, column.name)


def _find_exceptions(texts: pl.Series, values: pl.Series, text_format: str | None) -> pl.Series:
    """Return `texts`, with null wherever formatting `values` gives the same."""
    if not texts.count():
        return texts
    return texts.set(texts.eq_missing(format_values(values, text_format)), None)


def _narrow_values(values: pl.Series, exceptions: pl.Series) -> pl.Series:
    """Return Date for datetimes, and Int64 for numbers: null where that would not be exact."""
    if values.dtype.is_temporal():
        return values.cast(pl.Date)
    numbers = values.to_numpy()
    if not exceptions.count() and not (np.signbit(numbers) | (numbers >= 2**53)).any():
        return values.cast(pl.Int64, strict=False)  # As below, but sooner.
    number = pl.col("number")
    text = pl.col("text")
    # A float holds every integer below 2**53. A larger one is exact only as text. Int64 has no -0.
    is_exact = (number.abs() < 2**53) & ((number != 0) | (1 / number > 0))
    exact_text = pl.when(number != 0).then(text.cast(pl.Int64, strict=False))
    integer = pl.when(is_exact).then(number.cast(pl.Int64, strict=False)).otherwise(exact_text)
    return pl.DataFrame({"number": values, "text": exceptions}).select_seq(integer).to_series()
