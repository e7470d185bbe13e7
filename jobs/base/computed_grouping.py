"""A `--by` that also takes parts of dates and derived columns."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.sql_numbers import restore_numbers
from foldstat.job.base import Job
from foldstat.jobs.base.expressions import (
    ComputedColumn,
    DerivedColumns,
    is_source_column,
    merge_columns,
)
from foldstat.jobs.base.grouping import Grouping
from foldstat.mappers.source import Column, Source

ALL_GROUPS = "(all)"  # The key of a row for all groups together.
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_Conversion = Callable[[pl.Expr], pl.Expr]
# For each part of a date: the value by which it is grouped and sorted, and its label.
DATE_PARTS: dict[str, tuple[_Conversion, _Conversion | None]] = {
    "year": (lambda date: date.dt.year(), None),
    "quarter": (lambda date: date.dt.date().dt.truncate("1q"), lambda x: x.dt.to_string("%Y-Q%q")),
    "month": (lambda date: date.dt.date().dt.truncate("1mo"), lambda x: x.dt.to_string("%Y-%m")),
    "week": (lambda date: date.dt.date().dt.truncate("1w"), None),
    "day": (lambda date: date.dt.date(), None),
    "month_of_year": (lambda date: date.dt.month(), None),
    "weekday": (
        lambda date: date.dt.weekday(),
        lambda x: x.replace_strict(dict(enumerate(WEEKDAYS, 1)), return_dtype=pl.String),
    ),
    "weekend": (lambda date: date.dt.weekday() > 5, None),
    "hour": (lambda date: date.cast(pl.Datetime).dt.hour(), None),
}


@dataclass
class GroupKey:
    name: str  # In the result.
    column: ComputedColumn
    date_part: str = ""
    format_label: _Conversion | None = None
    is_number_text: bool = False  # Whether it is grouped as text, and shown as numbers.

    def label_values(self, values: pl.Series) -> pl.Series:
        """Return the grouped `values` as users see them."""
        if self.format_label:
            return values.to_frame().select(self.format_label(pl.first())).to_series()
        return restore_numbers(values) if self.is_number_text else values

    def list_inputs(self, source: Source) -> set[str]:
        return {source.resolve_name(column.name) for column in self.column.columns.values()}

    def build_levels(self, source: Source) -> pl.Expr:
        """Return the key, with null for a missing marker."""
        if not any(source.has_markers(column.name) for column in self.column.columns.values()):
            return self.column.expression
        return pl.when(~self.flag_missing_values()).then(self.column.expression)

    def flag_missing_values(self) -> pl.Expr:
        """Return whether a row lacks the key. For a test, `NA` is no level, as in a regression."""
        expression = self.column.expression
        return (
            expression.is_null()
            if self.date_part
            else is_missing_category(expression.cast(pl.String))
        )


class ComputedGrouping(Grouping):
    """In blocks and states, its keys have internal names, which no statistic's name can equal."""

    def __init__(self, job: Job, help: str, default: Sequence[str] = ()) -> None:
        super().__init__(
            job, default, help=f"{help}; PART(COL) is a date's {', '.join(DATE_PARTS)}"
        )
        self.derived = DerivedColumns(job)

    @cached_property
    def keys(self) -> dict[str, GroupKey]:
        """The keys, by their internal names."""
        keys = {}
        for index, text in enumerate(self.given_names):
            internal_name = make_internal_name(f"by {index}")
            keys[internal_name] = self.parse_key(text, internal_name)
        names = [key.name for key in keys.values()]
        for text, key in zip(self.given_names, keys.values(), strict=True):
            if key.date_part and names.count(key.name) > 1:
                key.name = text
        return keys

    @property
    def names(self) -> list[str]:
        return [key.name for key in self.keys.values()]

    def validate_names(
        self, result_columns: Collection[str], advice: str = "; --derive gives it a new one"
    ) -> None:
        super().validate_names(result_columns, advice)

    def build_columns(self, result_columns: Collection[str] = ()) -> dict[str, Column]:
        self.validate_names(result_columns)
        return merge_columns(*(key.column.columns for key in self.keys.values()))

    def list_key_inputs(self) -> dict[str, set[str]]:
        return {name: key.list_inputs(self.reader) for name, key in self.keys.items()}

    def expand_key(self, text: str) -> list[str]:
        """Return the keys that the name `text` in `--by` or `--within` stands for."""
        return [text]

    def flag_missing_keys(self) -> pl.Expr:
        return pl.any_horizontal(key.flag_missing_values() for key in self.keys.values())

    def add_keys(self, block: pl.DataFrame, **expressions: pl.Expr) -> pl.DataFrame:
        """Return `block` with its keys, and with further `expressions`."""
        keys = {name: key.column.expression for name, key in self.keys.items()}
        return block.with_columns_seq(**keys, **expressions)

    def label_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table` with the keys as users see them. Sort it first: weekdays become text."""
        keys = {name: key for name, key in self.keys.items() if name in table.columns}
        labels = [key.label_values(table[name]) for name, key in keys.items()]
        return table.with_columns(labels).rename({name: key.name for name, key in keys.items()})

    def parse_key(self, text: str, internal_name: str) -> GroupKey:
        if derived_column := self.derived.find_column(text):
            if derived_column.type == "number":  # As text, large integers stay apart.
                column = ComputedColumn(derived_column.build_number_texts(), derived_column.columns)
                return GroupKey(text, column, is_number_text=True)
            column = ComputedColumn(derived_column.build_values(), derived_column.columns)
            return GroupKey(text, column)
        call = re.fullmatch(r"(\w+)\s*\((.+)\)", text)
        if call and call[1].lower() in DATE_PARTS and not is_source_column(text, self.reader):
            date_part, date_name = call[1].lower(), f"{internal_name} date"
            date = Column(self.reader.resolve_name(call[2].strip().strip('"')), "date")
            extract_part, format_label = DATE_PARTS[date_part]
            if date_part == "hour" and self.reader.get_value_format(date.name) == "time":
                date, extract_part = Column(date.name, "time"), lambda time: time.dt.hour()
            column = ComputedColumn(extract_part(pl.col(date_name)), {date_name: date})
            return GroupKey(date_part, column, date_part, format_label)
        name = self.reader.resolve_name(text)
        if self.reader.has_integer_type(name):  # They group sooner than their text does.
            column = ComputedColumn(pl.col(internal_name), {internal_name: Column(name, "integer")})
            return GroupKey(name, column, format_label=lambda integers: integers.cast(pl.String))
        return GroupKey(
            name, ComputedColumn(pl.col(internal_name), {internal_name: Column(name, "key")})
        )
