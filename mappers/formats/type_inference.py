"""Inference of a table's column types from a sample of its text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, cast

import numpy as np
import polars as pl

from foldstat.core.missing_values import is_missing
from foldstat.core.wire import Record
from foldstat.mappers.parsing import values
from foldstat.mappers.source import ColumnType, ValueFormat
lazy from foldstat.mappers.converted.metadata import TableSchema

ISO_DATE_FORMAT = "%Y-%m-%d"
_SAMPLE_CELLS = 100_000
_MIN_UNIQUE_TEXTS = 20  # Fewer may all differ by chance.
_MAX_SENTINEL_WORDS = 3
_ID_COLUMN_NAME = re.compile(
    r"(?i:(^|[ _.])(zip\d?|zip.?code|postal.?code|fips|npi|id))$|[a-z]I[dD]$"
)
_MONTH_OR_DAY = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
_DATE_LIKE = (
    rf"^(?i-u)(\d{{1,4}}[-/. ]?{_MONTH_OR_DAY}|\d{{1,4}}[-/]\d|\d+\.\d+\.\d"
    rf"|{_MONTH_OR_DAY}[a-z]*,?[- ](?u:.*)\d\d|\d{{4}}[- ]?[QM]\d|Q\d \d)"
)
_DATE_OR_NUMBER = r"^(1[89]|20|21)\d\d(\d\d){0,2}$"


class ColumnSchema(Record):
    """What a sample shows of one column. Converted files store it in a `TableSchema`."""

    type: ColumnType = "number"
    date_formats: list[str] = field(default_factory=list)  # The candidates.
    value_format: ValueFormat | None = None
    is_numeric_text: bool = False  # Numbers that are typed as text, such as 007 or an ID.
    is_identifier: bool = False
    is_optional: bool = False  # Whether only later files have it.


def infer_columns(
    sample: pl.DataFrame, decimal_mark: str = ".", date_format: str | None = None
) -> dict[str, ColumnSchema]:
    """Return the schema of each column of `sample`, which holds unparsed text."""
    columns = {name: ColumnSchema() for name in sample.columns}
    for profile in _profile_columns(sample, decimal_mark).iter_rows(named=True):
        name = profile["name"]
        column = columns[name]
        if profile["is_date_like"]:
            candidates = [date_format] if date_format else values.DATE_FORMATS
            column.date_formats = values.infer_date_formats(sample[name], candidates)
        if not profile["is_numeric"] or profile["is_zero_padded"]:
            column.type = "date" if column.date_formats else "text"
        column.is_identifier = _is_index_column(sample, name) or has_identifier_name(name)
        if column.is_identifier:
            column.type = "text"
        has_numbers = profile["is_numeric"] or profile["is_numbers_and_words"]
        column.is_numeric_text = has_numbers and column.type == "text"
        if column.type == "text" and not column.is_numeric_text:
            column.is_identifier |= profile["unique_count"] >= _MIN_UNIQUE_TEXTS and (
                sample[name].drop_nulls().is_unique().all()
            )
        formats: list[ValueFormat] = ["flag", "percent", "time"]
        column.value_format = next((name for name in formats if profile[f"is_{name}"]), None)
    for name, column in columns.items():
        if not sample[name].count():  # Nothing shows a format, so later dates must be ISO 8601.
            column.date_formats = [ISO_DATE_FORMAT]
        if has_identifier_name(name):
            column.type, column.is_identifier = "text", True
    return columns


def export_schema(columns: Mapping[str, ColumnSchema]) -> TableSchema:
    def list_names(has_property: Callable[[ColumnSchema], bool]) -> list[str]:
        return [name for name, column in columns.items() if has_property(column)]

    return TableSchema(
        cast(Any, {name: column.type for name, column in columns.items()}),
        {name: column.date_formats for name, column in columns.items() if column.date_formats},
        flags=list_names(lambda column: column.value_format == "flag"),
        numbered=list_names(lambda column: column.is_numeric_text),
        percents=list_names(lambda column: column.value_format == "percent"),
        times=list_names(lambda column: column.value_format == "time"),
        identifiers=list_names(lambda column: column.is_identifier),
    )


def import_schema(schema: TableSchema) -> dict[str, ColumnSchema]:
    """Invert `export_schema`."""
    names_by_format: dict[ValueFormat, list[str]] = {
        "flag": schema.flags,
        "percent": schema.percents,
        "time": schema.times,
    }
    formats = {name: key for key, names in names_by_format.items() for name in names}
    numbered, identifiers = set(schema.numbered), set(schema.identifiers)
    return {
        name: ColumnSchema(
            column_type,
            schema.date_formats.get(name, []),
            formats.get(name),
            is_numeric_text=name in numbered,
            is_identifier=name in identifiers,
        )
        for name, column_type in schema.columns.items()
    }


def has_identifier_name(name: str) -> bool:
    return bool(_ID_COLUMN_NAME.search(name))


def _profile_columns(sample: pl.DataFrame, decimal_mark: str) -> pl.DataFrame:
    """Return a row of properties for each column that has a value in the first rows."""
    text = pl.col("text")
    row_count = max(20, min(1000, _SAMPLE_CELLS // max(1, sample.width)))
    # A column may start late. Polars would take a name such as ^a$ for a pattern.
    heads = [column.alias("text").drop_nulls().head(row_count) for column in sample]
    column_indices = np.repeat(np.arange(sample.width), list(map(len, heads)))
    cells = pl.DataFrame(
        {
            "name": pl.Series(sample.columns, dtype=pl.String).gather(column_indices),
            "text": pl.concat([pl.Series(dtype=pl.String), *heads]).str.strip_chars(),
        }
    ).filter(~is_missing(text))
    floats = values.parse_floats(cells["text"].str.strip_suffix("%"), decimal_mark)
    # A cell with the wrong decimal mark counts as numeric, so that parsing it reports an error.
    is_numeric = pl.lit(floats).is_not_null() | text.str.contains(r"^-?[\d.,]*\d,\d+$")
    is_numeric_column = pl.col("is_numeric").mean() >= 0.5
    return (
        cells.with_columns(is_numeric=is_numeric)
        .group_by("name")
        .agg(
            is_numeric_column,
            # Such as counts, of which most are `Suppressed`.
            is_numbers_and_words=pl.col("is_numeric").any()
            & (pl.col("is_numeric") == text.str.contains(r"\d")).all()
            & (text.filter(~pl.col("is_numeric")).n_unique() <= _MAX_SENTINEL_WORDS),
            is_zero_padded=text.str.contains(r"^0\d{2,}$").any(),
            is_date_like=text.str.contains(f"{_DATE_LIKE}|{_DATE_OR_NUMBER}").mean() > 0.5,
            is_flag=text.str.to_lowercase().is_in(list(values.BOOLEAN_VALUES)).all(),
            is_percent=is_numeric_column & (text.str.ends_with("%").mean() >= 0.1),
            is_time=text.str.contains(values.TIME_PATTERN).mean() > 0.5,
            unique_count=text.n_unique(),
        )
    )


def _is_index_column(sample: pl.DataFrame, name: str) -> bool:
    """Return whether column `name` is the unnamed row index that pandas and R write."""
    if name not in ("column_1", "Unnamed: 0") or name != sample.columns[0]:
        return False
    return sample[name].str.contains(r"^\d+$").all() and sample[name].is_unique().all()
