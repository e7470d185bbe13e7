"""The one description of a result for people. The terminal, Excel, HTML and charts all use it.

CSV, JSON and Parquet never do: they keep the result's own names, order and precision.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.column_names import make_internal_name
from foldstat.core.formatting import choose_decimals, format_quantities, format_quantity
from foldstat.core.frames import sort_by_keys

UNKNOWN_LEVEL = "(unknown)"
UNRELIABLE_MARK = "†"
UNRELIABLE_NOTE = f"{UNRELIABLE_MARK} Unreliable estimate."
_ROW_INDEX = make_internal_name("row index")


class Headline(NamedTuple):
    """One figure of the job's answer, such as ("Highest: AK", "35.2%", "30.6% to 40.1%")."""

    title: str
    value: str
    detail: str = ""


@dataclass
class Description:
    """Attributes:
    title: What the result shows, such as "Obesity by state"; or `--title`.
    source: The agency and its data set, or the names of the files; or `--source`.
    period: The years of the data, if the source knows them.
    condition: Which rows were used, or "" for all.
    qualifiers: Sentences on the options that change what the figures mean, such as the weights.
    interval_name: What the intervals are called, such as "95% CI".
    has_threshold: Whether groups below a minimum, which `qualifiers` names, have no row.
    unreliable_column: The column that gives a reason in each row with an unreliable estimate.
    keys: The main table's columns that tell its rows apart. There may be none.
    sort_keys: The keys by which people see a table sorted, if it is in another order.
    main_column: Its column that answers the question: the one to rank, plot or map.
    tracked_column: The column whose previous value a batch lists, if not `main_column`.
    headlines: The answer in a few figures.
    columns: By name, or by table and name. `get_column` reads them.
    intervals: By table and name, an estimate and its limits, for each of those three columns.
    derived_tables: Tables that exist only for people, such as a Table 1.
    shown_tables: The names of the tables that a terminal or a page shows, the chief one first.
    converters: For some tables, a function that returns it with other columns or values.
    footnotes: The notes below some tables.
    command, notes, input_names: Those of the result, without any local path.
    """

    title: str
    source: str = ""
    period: str = ""
    condition: str = ""
    qualifiers: list[str] = field(default_factory=list)
    interval_name: str = "CI"
    has_threshold: bool = False
    unreliable_column: str | None = None
    keys: list[str] = field(default_factory=list)
    sort_keys: list[str] = field(default_factory=list)
    main_column: str | None = None
    tracked_column: str | None = None
    headlines: list[Headline] = field(default_factory=list)
    columns: dict[str | tuple[str, str], ColumnDescription] = field(default_factory=dict)
    intervals: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    derived_tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    shown_tables: list[str] = field(default_factory=list)
    converters: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = field(default_factory=dict)
    footnotes: dict[str, list[str]] = field(default_factory=dict)
    command: str = ""
    notes: list[str] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)

    def get_column(self, name: str, table_name: str = "") -> ColumnDescription:
        """Return the description of a column or of a summary's entry."""
        column = self.columns.get((table_name, name)) or self.columns.get(name)
        return column or ColumnDescription(name)

    def format_caption(self) -> str:
        """Return the sentences that name the source, the period, the condition and qualifiers."""
        origin = ", ".join(filter(None, [self.source, self.period]))
        sentences = [origin and f"Source: {origin}.", self.condition and f"{self.condition}."]
        return " ".join(filter(None, [*sentences, *self.qualifiers]))

    def flag_unreliable_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Return whether each of `rows` has an estimate that only `--no-suppress` shows."""
        if self.unreliable_column and self.unreliable_column in rows:
            return rows[self.unreliable_column].is_not_null()
        return pl.repeat(False, len(rows), eager=True)

    def format_values(self, name: str, values: Sequence[Any], table_name: str = "") -> list[str]:
        """Return `values` of the column `name` as rounded text in its unit."""
        return format_quantities(values, self.get_column(name, table_name).unit, name)

    def list_interval_columns(self, rows: pl.DataFrame, name: str, table_name: str) -> list[str]:
        """Return the columns of `rows` that share their decimals with `name`, itself included."""
        return [other for other in self.intervals.get((table_name, name), []) if other in rows] or [
            name
        ]

    def format_column(self, rows: pl.DataFrame, name: str, table_name: str) -> list[str]:
        """Return the column `name` of `rows` as text. An estimate and its limits share decimals."""
        names = self.list_interval_columns(rows, name, table_name)
        if len(names) == 1:
            return self.format_values(name, rows[name].to_list(), table_name)
        unit, intervals = self.get_column(name, table_name).unit, rows[names].rows()
        decimals = choose_decimals([value for row in intervals for value in row], unit)
        return [
            format_quantity(
                value, unit, _choose_row_decimals(row) if decimals is None else decimals
            )
            for value, row in zip(rows[name], intervals, strict=True)
        ]

    def label_rows(self, rows: pl.DataFrame, table_name: str = "") -> pl.DataFrame:
        """Return `rows` of a table with labels in place of codes. Column names do not change."""
        if converter := self.converters.get(table_name):
            rows = converter(rows)
        labelled_columns = []
        for column in rows:
            if labels := self.get_column(column.name, table_name).labels:
                texts = column.cast(pl.String)
                texts = texts.str.strip_suffix(".0") if column.dtype.is_float() else texts
                column = texts.replace(dict(labels))
            if column.name in self.keys and column.dtype == pl.String:
                # An organization has no first name, so that one is not unknown.
                column = column.fill_null("" if column.name == "first_name" else UNKNOWN_LEVEL)
            labelled_columns.append(column)
        return pl.DataFrame(labelled_columns)

    def sort_naturally(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return a `table` that is sorted by its keys with their levels in natural order.

        Any other table, such as a ranking, is returned as it is, unless it has `sort_keys`.
        """
        if self.sort_keys and set(self.sort_keys) <= set(table.columns):
            levels = [
                self.rank_levels(column) if self.get_column(column.name).labels else column
                for column in table[self.sort_keys]
            ]
            return table.sort(map(pl.lit, levels), nulls_last=True, maintain_order=True)
        keys = [key for key in self.keys if key in table.columns]
        if not any(self.get_column(key).labels for key in keys):
            return table
        key_rows = table[keys].with_row_index(_ROW_INDEX)
        if not sort_by_keys(key_rows, keys)[_ROW_INDEX].is_sorted():
            return table
        ranks = [
            self.rank_levels(table[key])
            for key in keys
            if table[key].dtype == pl.String
            if self.get_column(key).labels
        ]
        return table[sort_by_keys(key_rows.with_columns(ranks), keys)[_ROW_INDEX]]

    def rank_levels(self, levels: pl.Series) -> pl.Series:
        """Return each of a key's `levels` as its position among the labels; -1 if it has none."""
        positions = {
            level: index for index, level in enumerate(self.get_column(levels.name).labels)
        }
        ranks = levels.cast(pl.String).replace_strict(positions, default=-1, return_dtype=pl.Int64)
        return ranks.set(levels.is_null(), None)


def _choose_row_decimals(values: Sequence[float | None]) -> int | None:
    """Return the decimals that give the largest of `values` four digits; None if it is extreme."""
    size = max((abs(value) for value in values if value), default=1)
    return max(2, 3 - math.floor(math.log10(size))) if 1e-5 <= size < 1e15 else None
