"""Rendering of a result as text tables with labels, units and rounded values, for a terminal."""

import io
import shutil

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from foldstat.core.column_descriptions import format_title
from foldstat.core.formatting import sanitize_text
from foldstat.engine.result import Result

MAIN_TABLE_ROWS = 60
SECONDARY_TABLE_ROWS = 15
_MAX_CELL_WIDTH = 48


def render_result(
    result: Result, is_terminal: bool, top: int | None = None, max_rows: int = 0
) -> str:
    """Return the tables and the summary of `result` as text.

    The first table shows up to `max_rows` rows if that is nonzero, and otherwise up to the larger
    of `top` and `MAIN_TABLE_ROWS`.
    """
    description = result.description
    buffer = io.StringIO()
    # `width` exceeds that of any table; rich would otherwise truncate digits to fit it.
    console = Console(file=buffer, force_terminal=is_terminal, width=100_000, highlight=False)
    first_name, *other_names = description.shown_tables
    row_limits = {first_name: max_rows or max(top or 0, MAIN_TABLE_ROWS)}
    row_limits |= {name: SECONDARY_TABLE_ROWS for name in other_names if result.count_rows(name)}
    for name, row_limit in row_limits.items():
        if other_names:
            console.print(Text(format_title(name), "bold"))
        _print_table(console, result, name, row_limit)
    width = shutil.get_terminal_size().columns
    titles = {name: sanitize_text(description.get_column(name).title) for name in result.summary}
    label_width = max(map(len, titles.values()), default=0)
    for name, value in result.summary.items():
        (text,) = description.format_values(name, [value])
        line = Text.assemble((titles[name].ljust(label_width + 2), "bold"), text or "–")
        console.print(line, width=width)
    return buffer.getvalue().rstrip("\n") + "\n"


def _print_table(console: Console, result: Result, name: str, row_limit: int) -> None:
    description = result.description
    head = result.get_labelled_rows(name, row_limit)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in head:
        title = Text(sanitize_text(description.get_column(column.name, name).title))
        table.add_column(title, justify="right" if column.dtype.is_numeric() else "left")
    columns = [description.format_column(head, column.name, name) for column in head]
    for cells in zip(*columns, strict=True):
        table.add_row(*(Text(_truncate_cell(cell)) for cell in cells))
    console.print(table)
    for footnote in description.footnotes.get(name, []):
        console.print(
            Text(sanitize_text(footnote), "dim"), width=shutil.get_terminal_size().columns
        )
    row_count = result.count_rows(name)
    is_main = name == result.main_table_name
    remarks = [f"first {len(head):,} of {row_count:,} rows"] if len(head) < row_count else []
    if any(dtype.is_float() for dtype in head.dtypes) and (remarks or is_main):
        remarks.append("rounded")
    if remarks:
        options = (
            "--format csv"
            if is_main
            else "--format json"
            if name in result.tables
            else "-o FILE.xlsx"
        )
        console.print(
            Text(f"{', '.join(remarks).capitalize()}; {options} gives it in full.", "dim")
        )
    console.print()


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 1] + "…"
