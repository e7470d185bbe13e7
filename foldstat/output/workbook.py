"""A result as an Excel workbook for people: a sheet for each table, and one of notes."""

import datetime
import itertools
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import polars as pl
import xlsxwriter

from foldstat.core.column_descriptions import ColumnDescription, Unit, format_title
from foldstat.core.errors import UsageError
from foldstat.core.formatting import choose_decimals, format_quantities, format_value, sanitize_text
from foldstat.core.version import __version__
from foldstat.engine.result import Result

MAX_ROWS = (1 << 20) - 1  # Below the header.
MAX_COLUMNS = 1 << 14
MAX_CELL_LENGTH = 32_767
_MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 digits.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_FIRST_DATE = datetime.date(1900, 3, 1)  # Excel has no earlier date, or counts it wrongly.
_SAMPLE_ROWS = 1000  # They decide a column's width and decimals.
_BATCH_ROWS = 10_000
_MAX_COLUMN_WIDTH = 50
_PAGE_WIDTH = 170  # The characters that are still legible across a printed page.
_HEADER_STYLE = {"bold": True, "bottom": 1, "bg_color": "#EEF1F5", "text_wrap": True}

# Writes a value that is not null, given its row index and its column index.
type CellWriter = Callable[[int, int, Any], object]


def write_workbook(result: Result, out: IO[bytes]) -> None:
    """Raises UsageError, before it writes to `out`, for a table or a text past Excel's limits."""
    description = result.description
    names = list(dict.fromkeys([*description.shown_tables, *result.tables]))
    for name in names:
        validate_size(name, result.count_rows(name))
    with tempfile.TemporaryDirectory() as directory:
        # In this mode each row goes to a temporary file, and `close` writes all of `out`.
        workbook = xlsxwriter.Workbook(
            out, {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        )
        workbook.set_properties({"title": description.title})
        sheets = _SheetFactory(workbook, description.title, description.format_caption())
        for name in names:
            if name == names[0] or result.count_rows(name):
                _write_table(sheets.add_sheet(format_title(name)), result, name)
        _write_notes(sheets.add_sheet("Notes"), result)
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # The OSError, such as that of a full disk.


def validate_size(table_name: str, row_count: int, column_count: int = 0) -> None:
    """Raise UsageError if a table does not fit on a sheet."""
    for noun, count, limit in (
        ("rows", row_count, MAX_ROWS),
        ("columns", column_count, MAX_COLUMNS),
    ):
        if count > limit:
            raise UsageError(
                f"the table {table_name!r} has {count:,} {noun}, and an Excel sheet holds "
                f"{limit:,}; write .csv or .parquet, or narrow the result"
            )


class _Sheet:
    """A worksheet on which text is always text: never a formula, a link or markup."""

    def __init__(self, worksheet: Any, get_style: Callable[..., Any]) -> None:
        self.worksheet, self.get_style = worksheet, get_style

    def write_text(self, row: int, column: int, text: str, style: Any = None) -> None:
        if len(text) > MAX_CELL_LENGTH:
            raise UsageError(
                f"a text of {len(text):,} characters is past the {MAX_CELL_LENGTH:,} of an Excel "
                "cell; write .csv or .parquet"
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes that for XML.
            self.worksheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
        else:
            self.worksheet.write_string(row, column, text, style)


class _SheetFactory:
    def __init__(self, workbook: Any, title: str, caption: str) -> None:
        self._workbook = workbook
        self._page_header = f"&L&B{_escape_page_text(title)}"
        self._page_footer = f"&L&8 {_escape_page_text(caption)}&R&8&P"
        self._styles: dict[tuple[Any, ...], Any] = {}

    def add_sheet(self, title: str) -> _Sheet:
        """Add a sheet with `title`, changed as far as Excel's rules for names require."""
        stem = re.sub(r"[\[\]:*?/\\']", " ", title).strip()[:28] or "Table"
        used_names = {"history", *(sheet.name.lower() for sheet in self._workbook.worksheets())}
        candidates = itertools.chain([stem], (f"{stem} {number}" for number in itertools.count(2)))
        if stem.lower() == "history":  # Excel reserves that name.
            candidates = itertools.chain(["History of the series"], candidates)
        name = next(name for name in candidates if name.lower() not in used_names)
        worksheet = self._workbook.add_worksheet(name)
        worksheet.set_landscape()
        worksheet.fit_to_pages(1, 0)
        worksheet.set_header(self._page_header)
        worksheet.set_footer(self._page_footer)
        return _Sheet(worksheet, self._get_style)

    def _get_style(self, **properties: Any) -> Any:
        key = tuple(sorted(properties.items()))
        if key not in self._styles:
            self._styles[key] = self._workbook.add_format(properties)
        return self._styles[key]


def _escape_page_text(text: str) -> str:
    """Return `text` for a printed header, which has 255 characters and uses & for its codes."""
    return textwrap.shorten(sanitize_text(text), max(10, 220 - text.count("&"))).replace("&", "&&")


def _write_table(sheet: _Sheet, result: Result, name: str) -> None:
    description, worksheet = result.description, sheet.worksheet
    sample = result.get_labelled_rows(name, _SAMPLE_ROWS)
    validate_size(name, len(sample), sample.width)
    writers, widths = [], []
    for index, values in enumerate(sample):
        column = description.get_column(values.name, name)
        is_number = values.dtype.is_numeric() and column.unit != "identifier"
        style = sheet.get_style(**_HEADER_STYLE, align="right" if is_number else "left")
        sheet.write_text(0, index, column.title, style)
        widths.append(_measure_width(values, column))
        worksheet.set_column(index, index, widths[-1])
        interval = sample[description.list_interval_columns(sample, values.name, name)]
        writers.append(_create_cell_writer(sheet, pl.concat(interval.get_columns()), column.unit))
    row_index = 0
    for row_index, row in enumerate(_iter_rows(result, name), 1):
        for index, value in enumerate(row):
            if value is not None:
                writers[index](row_index, index, value)
    worksheet.freeze_panes(1, 0)
    worksheet.repeat_rows(0)
    if sum(widths) > _PAGE_WIDTH:
        worksheet.fit_to_pages(-(-sum(widths) // _PAGE_WIDTH), 0)
        key_count = sum(name in description.keys for name in sample.columns[:2])
        worksheet.repeat_columns(0, max(0, key_count - 1))
    if name not in description.derived_tables:  # Its rows are a layout, not records.
        worksheet.autofilter(0, 0, row_index, sample.width - 1)
        worksheet.ignore_errors({"number_stored_as_text": "A:XFD"})
    if footnotes := description.footnotes.get(name):
        width = sum(widths)
        _write_footnotes(
            sheet, row_index + 2, sample.width, width, footnotes, description.format_caption()
        )


def _write_footnotes(
    sheet: _Sheet, first_row: int, column_count: int, width: int, notes: list[str], caption: str
) -> None:
    """Write each note across the table, whose `width` is in characters."""
    style = sheet.get_style(text_wrap=True, valign="top", font_size=9)
    for row, text in enumerate(filter(None, [*notes, caption]), first_row):
        sheet.worksheet.set_row(row, 13 * (1 + len(text) * 3 // (4 * width)))
        if column_count > 1:
            sheet.worksheet.merge_range(row, 0, row, column_count - 1, "", style)
        sheet.write_text(row, 0, text, style)


def _iter_rows(result: Result, name: str) -> Iterator[tuple[Any, ...]]:
    for frame in result.iter_labelled_frames(name):
        yield from frame.iter_rows(buffer_size=_BATCH_ROWS)


def _measure_width(sample: pl.Series, column: ColumnDescription) -> int:
    """Return a width in characters that fits the values, and the title on at most two lines."""
    texts = format_quantities(sample.to_list(), column.unit)
    title_width = max([len(column.title) // 2 + 1, *map(len, column.title.split())]) + 3
    title_width = len(column.title) + 3 if len(column.title) < 14 else title_width
    return min(_MAX_COLUMN_WIDTH, max(title_width, *(len(text) + 3 for text in [*texts, ""])))


def _create_cell_writer(sheet: _Sheet, sample: pl.Series, unit: Unit) -> CellWriter:
    worksheet, dtype = sheet.worksheet, sample.dtype
    text_style = sheet.get_style(num_format="@")

    def write_text(row: int, column: int, value: Any) -> None:
        text = value if isinstance(value, str) else _convert_to_text(value)
        sheet.write_text(row, column, text, text_style)

    if dtype == pl.Boolean:
        return lambda row, column, value: worksheet.write_boolean(row, column, value)
    if dtype in (pl.Date, pl.Datetime):
        has_times = dtype == pl.Datetime and (sample.dt.time() != datetime.time()).any()
        date_style = sheet.get_style(num_format="yyyy-mm-dd" + " hh:mm:ss" * has_times)

        def write_date(row: int, column: int, value: Any) -> None:
            if value.toordinal() < _FIRST_DATE.toordinal() or getattr(value, "tzinfo", None):
                write_text(row, column, value)
            else:
                worksheet.write_datetime(row, column, value, date_style)

        return write_date
    if dtype == pl.String and unit == "number":

        def write_written_number(row: int, column: int, text: str) -> None:
            if _PLAIN_NUMBER.fullmatch(text):
                worksheet.write_number(row, column, float(text))
            else:
                write_text(row, column, text)

        return write_written_number
    if not dtype.is_numeric() or unit == "identifier":
        return write_text
    number_style = sheet.get_style(num_format=_choose_number_format(sample.to_list(), unit))
    is_integer = dtype.is_integer()

    def write_number(row: int, column: int, value: Any) -> None:
        if is_integer and abs(value) > _MAX_EXACT_INTEGER:
            write_text(row, column, value)
        elif unit == "points":
            worksheet.write_number(row, column, 100 * value, number_style)
        else:
            worksheet.write_number(row, column, value, number_style)

    return write_number


def _convert_to_text(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, int | float) else format_value(value)


def _choose_number_format(sample: Sequence[Any], unit: Unit) -> str:
    decimals = choose_decimals(sample, unit)
    if decimals is None:
        sizes = [abs(value) for value in sample if value]
        if unit == "year" or any(size < 1e-3 or size >= 1e15 for size in sizes):
            return "General"
        decimals = 0 if all(size % 1 == 0 for size in sizes) else 2 if min(sizes) >= 10 else 4
    digits = "#,##0" + ("." + "0" * decimals) * (decimals > 0)
    formats = {
        "dollars": f"${digits};-${digits}",
        "share": f"{digits}%",
        "p_value": '[<0.001]"<0.001";0.000',
    }
    return formats.get(unit, digits)


def _write_notes(sheet: _Sheet, result: Result) -> None:
    description, counts = result.description, result.rows
    entries: list[tuple[str, str]] = [
        ("Title", description.title),
        ("Source", description.source),
        ("Period", description.period),
        ("Filter", description.condition),
        *(("Method", text) for text in description.qualifiers if text not in description.notes),
        ("Command", f"foldstat {description.command}"),
        *(("Input", name) for name in description.input_names),
        ("Rows read", f"{counts['read']:,}"),
        ("Rows used", f"{counts['used']:,}"),
        *((f"Rows skipped: {reason}", f"{count:,}") for reason, count in counts["skipped"].items()),
        ("Rows rejected", f"{counts['rejected']:,}"),
        *(
            (description.get_column(name).title, description.format_values(name, [value])[0])
            for name, value in result.summary.items()
        ),
        *(("Note", note) for note in description.notes),
        ("Written", f"{datetime.date.today()} by foldstat {__version__}"),
    ]
    sheet.worksheet.set_column(0, 0, 28)
    sheet.worksheet.set_column(1, 1, 100)
    for row, (title, text) in enumerate(entry for entry in entries if entry[1]):
        sheet.write_text(row, 0, title, sheet.get_style(bold=True, valign="top"))
        style = sheet.get_style(text_wrap=True, valign="top", num_format="@")
        sheet.write_text(row, 1, text[:MAX_CELL_LENGTH], style)
