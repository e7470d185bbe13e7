"""A result's tables as formatted text cells, for the HTML report and the notebook display."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription, format_title
from foldstat.core.formatting import format_quantities
from foldstat.engine.description import UNKNOWN_LEVEL, Description
from foldstat.engine.result import Result
from foldstat.output.changes import CHANGE_COLUMN, CHANGE_KINDS, PREVIOUS_COLUMN, Changes

MAX_COLUMNS = 60
MAX_CELL_LENGTH = 300
_ROWS_PER_CHANGE_KIND = 30
_WRAPPED_TEXT_LENGTH = 20  # A column of keys with a longer text may wrap.
_PAGE_WIDTH_CHARACTERS = 125  # What fits in a window of 1,200 pixels.
_NAME_PATTERN = re.compile(r"(\w+_)?name(_a)?")
# What a table without a main column is read for, in order of preference.
_ESTIMATE_NAMES = ("ratio", "estimate")


@dataclass
class TableColumn:
    """Attributes:
    ranks: The position of each value in sort order, since `texts` are rounded.
    role: "change", "name" (of the row), "key" (another one), "main", "previous", or "".
    """

    name: str
    title: str
    texts: list[str]
    ranks: list[int | None]
    is_number: bool
    role: str = ""

    @property
    def is_wrapped(self) -> bool:
        return self.role in ("name", "key") and self.text_length > _WRAPPED_TEXT_LENGTH

    @property
    def min_width(self) -> int:
        """The characters that the column needs, with its padding. A long title wraps."""
        text_width = 2 * _WRAPPED_TEXT_LENGTH if self.is_wrapped else self.text_length
        return max(min(text_width, self.text_length), min(len(self.title), 10)) + 4

    @property
    def text_length(self) -> int:
        return max(map(len, self.texts), default=0)


@dataclass
class Table:
    title: str
    columns: list[TableColumn]
    visible_row_count: int
    row_count: int
    hidden_column_count: int
    is_rounded: bool
    is_derived: bool = False  # Its rows have a fixed order, as in a Table 1.
    footnotes: list[str] = field(default_factory=list)

    def format_other_keys(self, row_index: int) -> str:
        """Return the keys that a narrow screen shows below the name of a row."""
        keys = [column for column in self.columns if column.role == "key"]
        keys.sort(key=lambda column: not _NAME_PATTERN.fullmatch(column.name))
        return " · ".join(filter(None, (column.texts[row_index] for column in keys)))


def build_tables(result: Result, first_row_limit: int, other_row_limit: int) -> list[Table]:
    """Return the first of the description's `shown_tables`, and the others that have rows."""
    description, tables = result.description, []
    for index, name in enumerate(description.shown_tables):
        if (row_count := result.count_rows(name)) or not index:
            rows = result.get_labelled_rows(name, other_row_limit if index else first_row_limit)
            rows = rows.drop(_list_null_columns(result, name, rows))
            table = _build_table(description, name, rows, row_count, name == result.main_table_name)
            table.footnotes = description.footnotes.get(name, [])
            table.is_derived = name in description.derived_tables
            tables.append(table)
    return tables


def build_changes_table(result: Result, changes: Changes) -> Table:
    """Return the first rows of each kind of change."""
    description = replace(result.description, main_column=changes.main_column)
    name = result.main_table_name
    position = pl.int_range(pl.len()).over(CHANGE_COLUMN)
    rows = description.label_rows(changes.rows.filter(position < _ROWS_PER_CHANGE_KIND), name)
    rows = rows.drop(column.name for column in rows if not column.count())
    labels = {kind: changes.format_kind(kind) for kind in CHANGE_KINDS}
    rows = rows.with_columns(pl.col(CHANGE_COLUMN).replace(labels))
    return _build_table(description, name, rows, len(changes.rows), is_main=True)


def _list_null_columns(result: Result, name: str, rows: pl.DataFrame) -> list[str]:
    """Return the columns of the first `rows` of the table `name` that are null in all its rows."""
    table = result.tables.get(name) if len(rows) < result.count_rows(name) else rows
    if not isinstance(table, pl.DataFrame) or table.is_empty():
        return []
    return [column.name for column in table if column.name in rows and not column.count()]


def _build_table(
    description: Description, name: str, rows: pl.DataFrame, row_count: int, is_main: bool
) -> Table:
    main_names = [description.main_column] * is_main + [*_ESTIMATE_NAMES]
    main_name = next((main for main in main_names if main and main in rows), None)
    keys = [key for key in description.keys if key in rows and key != main_name]
    candidates = keys or [column for column in rows.columns if column != CHANGE_COLUMN]
    row_name = next(filter(_NAME_PATTERN.fullmatch, candidates), next(iter(candidates), None))
    roles = {CHANGE_COLUMN: "change", PREVIOUS_COLUMN: "previous", row_name: "name"}
    roles |= {main_name: "main"}
    if main_name:
        roles = dict.fromkeys([*keys, *["level"] * (not is_main)], "key") | roles
    shown_names = rows.columns[:MAX_COLUMNS]
    shown_names += [column for column in rows.columns[MAX_COLUMNS:] if column in roles]
    columns = [_build_column(description, name, rows, column) for column in shown_names]
    for column in columns:
        column.role = roles.get(column.name, "")
    is_rounded = any(dtype.is_float() for dtype in rows.dtypes)
    hidden_count = rows.width - len(columns)
    title = format_title(name)
    return Table(title, _order_columns(columns), len(rows), row_count, hidden_count, is_rounded)


def _build_column(
    description: Description, table_name: str, rows: pl.DataFrame, name: str
) -> TableColumn:
    values = rows[name]
    column = description.get_column(name, table_name)
    if name == CHANGE_COLUMN:
        column = ColumnDescription("Status")
    elif name == PREVIOUS_COLUMN:
        column = description.get_column(str(description.main_column), table_name)
        column = column._replace(title="Previously")
    if name == PREVIOUS_COLUMN:
        texts = format_quantities(values.to_list(), column.unit)
    else:
        texts = list(map(_truncate_cell, description.format_column(rows, name, table_name)))
    if values.dtype == pl.String:  # A null has no rank, and sorts last.
        values = values.replace(UNKNOWN_LEVEL, None)
    is_sortable = not values.dtype.is_nested() and values.dtype != pl.Null
    ranks = (values if is_sortable else pl.Series(texts, dtype=pl.String)).rank("dense").to_list()
    return TableColumn(name, column.title, texts, ranks, values.dtype.is_numeric())


def _order_columns(columns: Sequence[TableColumn]) -> list[TableColumn]:
    """Return `columns` with the main one after the keys if it would otherwise be out of view.

    Its interval and its previous value follow it.
    """
    roles = [column.role for column in columns]
    if "main" not in roles:
        return list(columns)
    start = roles.index("main")
    end = start + 1
    while end < len(columns) and columns[end].name in ("std_error", "ci_low", "ci_high"):
        end += 1
    previous = [column for column in columns[end:] if column.role == "previous"]
    before, moved = columns[:start], [columns[start], *previous, *columns[start + 1 : end]]
    after = [column for column in columns[end:] if column.role != "previous"]
    index = start
    if sum(column.min_width for column in before) + 14 * len(moved) > _PAGE_WIDTH_CHARACTERS:
        index = max((index + 1 for index, role in enumerate(roles[:start]) if role), default=0)
    return [*before[:index], *moved, *before[index:], *after]


def _truncate_cell(text: str) -> str:
    return text if len(text) <= MAX_CELL_LENGTH else text[: MAX_CELL_LENGTH - 1] + "…"
