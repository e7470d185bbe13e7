"""Conversion of a chunk's cells to the requested typed raw fields, with their parse errors."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from foldstat.core.frames import is_ascii, map_distinct
from foldstat.core.missing_values import is_missing
from foldstat.mappers.parsing import values
from foldstat.mappers.parsing.block import Block, build_parse_errors
from foldstat.mappers.parsing.field_reference import RawField

AMBIGUOUS_DECIMAL_MESSAGE = "has a comma or point that could mean two things; see --decimal"
_NA_VALUES_HINT = "; if it means missing, add it to --na-values"
_MAX_NUMBER = 1e150  # Its square must be finite.


@dataclass(frozen=True)
class CellFormat:
    """How the cells of one file are spelled."""

    decimal_mark: str = "."
    get_date_format: Callable[[str], str] = str  # Given a column's name.
    na_values: Sequence[str] | None = None  # The user's missing markers; None if it takes none.


DEFAULT_CELL_FORMAT = CellFormat()


def add_fields(
    block: Block, cells_by_field: Mapping[RawField, pl.Series], cell_format: CellFormat
) -> Block:
    """Add raw fields to `block` and return it. Each field's cells are text or already typed."""
    columns = [
        convert_cells(block, field, cells, cell_format).alias(field.column_name)
        for field, cells in cells_by_field.items()
    ]
    block.rows = block.rows.hstack(columns)
    return block


def convert_cells(
    block: Block, field: RawField, cells: pl.Series, cell_format: CellFormat = DEFAULT_CELL_FORMAT
) -> pl.Series:
    """Return `cells` as the type of `field`. An invalid cell is null, and an error in `block`."""
    if field.type in ("number", "cents", "integer"):
        numbers = parse_numbers(block, field, cells, cell_format)
        return values.convert_to_cents(numbers) if field.type == "cents" else numbers
    cells = nullify_na_values(cells, cell_format.na_values)
    if field.type == "text" or cells.dtype != pl.String:
        return cells
    parse_texts, reason = _get_text_parser(field, cell_format)
    parsed_values = map_distinct(cells, parse_texts)
    _record_conversion_errors(block, field, cells, parsed_values, pl.lit(reason))
    return parsed_values


def _get_text_parser(
    field: RawField, cell_format: CellFormat
) -> tuple[Callable[[pl.Series], pl.Series], str]:
    """Return the parser of a date, time, percent or flag, and the reason for its failures."""
    if field.type == "date":
        date_format = cell_format.get_date_format(field.name)
        reason = f"is not a date like {date_format}; see --date-format"
        return functools.partial(values.parse_dates, date_format=date_format), reason
    if field.type == "time":
        return values.parse_times, f"is not a time of day like 9:30{_NA_VALUES_HINT}"
    if field.type == "percent":
        parse = functools.partial(values.parse_percentages, decimal_mark=cell_format.decimal_mark)
        return parse, "is not a percentage with a % sign, as the column's other values are"
    return values.parse_booleans, f"is neither true nor false{_NA_VALUES_HINT}"


def parse_numbers(
    block: Block, field: RawField, cells: pl.Series, cell_format: CellFormat
) -> pl.Series:
    """Return Int64 for an `integer` field, and otherwise Float64 (dollars, for a `cents` field)."""
    cells = nullify_na_values(cells, cell_format.na_values)
    if field.type == "integer":
        integers = cells.cast(pl.Int64, strict=False)
        reason = pl.lit("is not a 64-bit integer")
        _record_conversion_errors(block, field, cells, integers, reason)
        return integers
    is_text = cells.dtype == pl.String
    numbers = values.parse_floats(cells, cell_format.decimal_mark) if is_text else cells
    limit = values.MAX_DOLLARS if field.type == "cents" else _MAX_NUMBER
    array = numbers.fill_null(0).to_numpy() if numbers.has_nulls() else numbers.to_numpy()
    if not -limit < array.min(initial=0) <= array.max(initial=0) < limit:
        numbers = numbers.set(~(numbers.abs() < limit), None)
    if numbers.null_count() > cells.null_count():
        text = pl.col("text")
        hint = "" if cell_format.na_values is None else _NA_VALUES_HINT
        reason = (
            pl.when(text.cast(pl.Float64, strict=False).abs() >= limit)
            .then(pl.lit("is too large"))
            .when(text.str.contains(r"^[\s$€£(-]*[\d.,]*\d[.,]\d[\d.,]*[\s$€£)]*$"))
            .then(pl.lit(AMBIGUOUS_DECIMAL_MESSAGE))
            .when(
                text.str.contains(r"\d")
            )  # Such as <5 or 12*: leaving it out would bias a result.
            .then(pl.lit("is not a number"))
            .otherwise(pl.lit(f"is not a number{hint}"))
        )
        _record_conversion_errors(block, field, cells, numbers, reason)
    return nullify_na_values(numbers, cell_format.na_values) if is_text else numbers


def nullify_na_values(cells: pl.Series, na_values: Sequence[str] | None) -> pl.Series:
    """Return `cells` with null for each of `na_values`, in any letter case or spelling of a number.

    >>> nullify_na_values(pl.Series(["-9.0", "REFUSED", "9"]), ["-9", "Refused"]).to_list()
    [None, None, '9']
    """
    if not na_values:
        return cells
    markers = pl.Series(na_values).str.to_lowercase()
    numeric_markers = markers.cast(pl.Float64, strict=False).drop_nulls().implode()

    def flag_markers(distinct: pl.Series) -> pl.Series:
        texts = distinct.cast(pl.String).str.to_lowercase().str.strip_suffix(" 00:00:00.000000")
        is_numeric_marker = texts.cast(pl.Float64, strict=False).is_in(numeric_markers)
        return texts.is_in(markers.implode()) | is_numeric_marker

    if cells.dtype.is_numeric():
        is_marker = cells.cast(pl.Float64).is_in(numeric_markers)
    else:
        is_marker = map_distinct(cells, flag_markers)
    return cells.set(is_marker.fill_null(False), None)


def _record_conversion_errors(
    block: Block, field: RawField, cells: pl.Series, parsed_values: pl.Series, reason: pl.Expr
) -> None:
    """Add an error to `block` for each null in `parsed_values` whose text is not missing."""
    if parsed_values.null_count() == cells.null_count():
        return
    text = pl.col("text")
    invalid_rows = block.rows.select("line", text=cells).filter(parsed_values.is_null())
    invalid_rows = invalid_rows.cast({"text": pl.String}).filter(~is_missing(text))
    if len(invalid_rows):
        name = pl.lit(field.name)
        cause = pl.format("{} is '{}', which {}", name, text.str.head(40), reason)
        block.parse_errors.append(build_parse_errors(invalid_rows, field, cause))


def require_field(block: Block, field: RawField) -> None:
    """Add a parse error to `block` for each row in which `field` is null."""
    if field.column_name in block.rows.columns and block.rows[field.column_name].has_nulls():
        null_rows = block.rows.filter(field.expression.is_null())
        cause = pl.lit(f"{field.name} is missing")
        block.parse_errors.append(build_parse_errors(null_rows, field, cause))


def normalize_text(texts: pl.Series) -> pl.Series:
    """Return `texts` trimmed and in NFC, with no-break spaces as spaces and "" as null."""
    if not is_ascii(texts):
        texts = texts.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)
    return texts.str.strip_chars().replace("", None)
