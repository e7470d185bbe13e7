"""Conversion of one sheet of a workbook (.xlsx, .xlsb, .xls or .ods) to UTF-8 CSV."""

import io
from collections.abc import Collection
from typing import Literal, NamedTuple
lazy import zipfile

import polars as pl
lazy import fastexcel

from foldstat.core.errors import InputError, UsageError

_OFFICE_MEMBER_NAMES = ("[Content_Types].xml", "xl/workbook.xml", "mimetype")
_MILLISECONDS_PER_DAY = 86_400_000
_MAX_EXACT_INTEGER = 2**53
_LINE_BREAK_PATTERN = r"\r\n?|\n"
_MIDNIGHT_SUFFIX = " 00:00:00"


class ConvertedSheet(NamedTuple):
    name: str
    content: bytes  # One line for each row of the sheet, from row 1.
    other_sheet_names: list[str]  # The sheets that were not read, and may have cells.
    has_line_breaks: bool  # Whether a cell had line breaks, which became spaces.


def is_workbook_archive(member_names: Collection[str]) -> bool:
    """Return whether a zip with `member_names` is an Office or OpenDocument file."""
    return any(name in member_names for name in _OFFICE_MEMBER_NAMES)


def convert_sheet(file_name: str, workbook: bytes, sheet_name: str | None) -> ConvertedSheet:
    """Convert the sheet `sheet_name` of `workbook` or, if that is None, its only non-empty sheet.

    Raises UsageError if there is no such sheet, and InputError if `workbook` is unreadable.
    """
    if workbook.startswith(b"PK"):
        _validate_checksums(file_name, workbook)
    try:
        reader = fastexcel.read_excel(workbook)
        if sheet_name is None:
            sheet_name, other_names = _find_only_sheet(file_name, reader), []
        elif sheet_name in reader.sheet_names:
            other_names = [name for name in reader.sheet_names if name != sheet_name]
        else:
            raise UsageError(
                f"--sheet: {file_name} has no sheet {sheet_name!r}; its sheets are "
                f"{', '.join(map(repr, reader.sheet_names))}"
            )
        cells = _read_cells(reader, sheet_name)
    except fastexcel.FastExcelError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{file_name}: this is no workbook, or it is encrypted, cut short or damaged ({cause})"
        ) from error
    has_line_breaks = any(column.str.contains(_LINE_BREAK_PATTERN).any() for column in cells)
    return ConvertedSheet(sheet_name, _format_csv(cells), other_names, has_line_breaks)


def _validate_checksums(file_name: str, workbook: bytes) -> None:
    """Raise InputError for a wrong CRC. fastexcel stops reading a member before its end."""
    try:
        corrupt_name = zipfile.ZipFile(io.BytesIO(workbook)).testzip()
    except (OSError, RuntimeError) as error:  # Encryption, or a wrong compression method.
        raise zipfile.BadZipFile(str(error)) from error
    if corrupt_name:
        raise InputError(f"{file_name}: the workbook is cut short or damaged ({corrupt_name})")


def _find_only_sheet(file_name: str, reader: fastexcel.ExcelReader) -> str:
    names = reader.sheet_names
    if len(names) > 1:
        names = [
            name
            for name in names
            if reader.load_sheet(name, header_row=None, dtypes="string").width
        ] or names[:1]
    if not names:
        raise InputError(f"{file_name}: the workbook has no sheet")
    if len(names) > 1:
        raise UsageError(
            f"{file_name} has several sheets: {', '.join(map(repr, names))}; choose one with "
            "--sheet NAME or, if an option names this file, save that sheet as a file of its own"
        )
    return names[0]


def _read_cells(reader: fastexcel.ExcelReader, sheet_name: str) -> list[pl.Series]:
    """Return the columns of a sheet as text, with null for an empty cell or an error value.

    fastexcel gives a column one type, and its text of a number has only nine decimals. So the sheet
    is loaded as several types, and the ones to which a cell converts identify its own.
    """

    def load_as(dtype: Literal["string", "float", "boolean", "duration"]) -> pl.DataFrame:
        sheet = reader.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)
        return sheet.to_polars() if sheet.width else pl.DataFrame()

    frames = [load_as("string"), load_as("float"), load_as("boolean"), load_as("duration")]
    return list(map(_format_column, *(frame.get_columns() for frame in frames), strict=True))


def _format_column(
    texts: pl.Series, numbers: pl.Series, booleans: pl.Series, durations: pl.Series
) -> pl.Series:
    cells = pl.DataFrame(
        {"text": texts, "number": numbers, "boolean": booleans, "duration": durations}
    )
    text, number = pl.col("text"), pl.col("number")
    milliseconds = pl.col("duration").dt.total_milliseconds()
    # Text such as 007 converts to a float, but not to a boolean.
    is_number = pl.col("boolean").is_not_null() & ~text.is_in(["true", "false"])
    is_integer = (number == number.floor()) & (number.abs() <= _MAX_EXACT_INTEGER)
    is_time = milliseconds.is_between(0, _MILLISECONDS_PER_DAY, closed="left")
    is_datetime = milliseconds.is_not_null() & ~is_time
    has_only_dates = (~is_datetime | text.str.ends_with(_MIDNIGHT_SUFFIX)).all()
    return cells.select(
        pl.when(is_number & is_integer)
        .then(number.cast(pl.Int64, strict=False).cast(pl.String))
        .when(is_number)
        .then(number.cast(pl.String))
        .when(is_time)
        .then(milliseconds.cast(pl.Datetime("ms")).dt.to_string("%H:%M:%S%.f"))
        .when(is_datetime & has_only_dates)
        .then(text.str.strip_suffix(_MIDNIGHT_SUFFIX))
        .otherwise(text)
    ).to_series()


def _format_csv(columns: list[pl.Series]) -> bytes:
    """Return `columns` as CSV with one line for each row. An empty row is a blank line."""
    if not columns:
        return b""
    cells = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    text = pl.all().fill_null("").str.replace_all(_LINE_BREAK_PATTERN, " ")
    # Every separator is quoted, so that none but the comma is detected.
    fields = (
        pl.when(text.str.contains('[,;|\t"]'))
        .then('"' + text.str.replace_all('"', '""', literal=True) + '"')
        .otherwise(text)
    )
    lines = cells.select(pl.concat_str(fields, separator=",").str.replace("^,+$", "") + "\n")
    return str(lines.to_series().str.join().item()).encode()
