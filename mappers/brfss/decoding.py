"""From the codes that a file stores to the values of the requested variables, in any format.

A requested name is a plain name (`bmi`), an indicator (`copd`), one of the CDC's names
(`CHCCOPD3`), such a name with CODE_SUFFIX, or another column of the file.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core import arrow
from foldstat.mappers.brfss import catalog, units
from foldstat.mappers.brfss.catalog import CODE_SUFFIX, Coding
from foldstat.mappers.brfss.codes import (
    CDC_NAMES,
    FIRST_RAKED_YEAR,
    INDICATORS,
    FloatArray,
    load_positions,
    match_cdc_names,
    recode_variable,
)
from foldstat.mappers.parsing.block import Block, ChunkParseError, build_parse_errors
from foldstat.mappers.parsing.field_reference import RawField

YEAR_FIELD = RawField("number", "year")
# The plain variable `weight`, where a job weights by it.
DESIGN_WEIGHT_FIELD = RawField("number", "design weight")
_REQUIRED_VARIABLES = ("weight", "stratum")
_HINTS = {
    "weight": "; add the survey's weight, or give --weight COL or --unweighted",
    "stratum": "; standard errors need the strata, so add them or give --strata COL",
}

type Rows = NDArray[np.bool_] | slice


@dataclass
class StoredCodes:
    """Some columns of a chunk, as the file has them.

    Attributes:
        block: Has `line`, and an error for each cell that is no number, as a "number" field.
        years: Each record's survey year, or that of all of them.
        columns: By the CDC's name, or by plain name. Codes are NaN where they are blank.
        has_decoded_plain_columns: Whether the columns with plain names hold values, not codes.
    """

    block: Block
    years: FloatArray | int
    columns: dict[str, FloatArray | pl.Series]
    has_decoded_plain_columns: bool = False


def get_variable_name(field: RawField) -> str:
    return "weight" if field == DESIGN_WEIGHT_FIELD else field.name


def find_cdc_name(name: str) -> str | None:
    """Return the name in the catalog that `name` reads, with or without CODE_SUFFIX."""
    if name != name.upper():  # So the plain names never load the catalog.
        return None
    stem = name.removesuffix(CODE_SUFFIX)
    return stem if stem in catalog.load_entries() else None


def list_operands(condition: str) -> list[str]:
    """Return the variables in one of an indicator's conditions."""
    return re.findall(r"(\w+) [<=>]", condition)


def list_stored_names(name: str) -> list[str]:
    """Return the names, plain or the CDC's, of the columns from which `name` can be computed."""
    if name in INDICATORS:
        operands = [
            operand for sql in INDICATORS[name].conditions for operand in list_operands(sql)
        ]
        return [stored_name for operand in operands for stored_name in list_stored_names(operand)]
    if cdc_name := find_cdc_name(name):
        return [variable.name for variable in catalog.list_family(cdc_name)]
    return [name]


def select_columns(names: Iterable[str], file_names: Collection[str]) -> list[str]:
    """Return those of a file's columns `file_names` that the variables `names` need."""
    selected_names = []
    for name in names:
        for stored_name in list_stored_names(name):
            if stored_name in file_names:
                selected_names.append(stored_name)
            elif stored_name in CDC_NAMES:
                selected_names += match_cdc_names(stored_name, file_names)
    return list(dict.fromkeys(selected_names))


def is_asked(name: str, year: int) -> bool:
    """Return whether the survey of `year` has the variable `name`. True if that is unknown."""
    if year not in load_positions():
        return True
    if name in INDICATORS:
        return year < FIRST_RAKED_YEAR or any(
            all(is_asked(operand, year) for operand in list_operands(sql))
            for sql in INDICATORS[name].conditions
        )
    if name in CDC_NAMES:
        return name in load_positions()[year]
    cdc_name = find_cdc_name(name)
    return not cdc_name or year < FIRST_RAKED_YEAR or year in catalog.list_years(cdc_name)


def decode_fields(stored: StoredCodes, fields: Sequence[RawField]) -> Block:
    """Return the block of `stored` with the raw `fields` added.

    Raises ChunkParseError if the file lacks a variable that its survey has.
    """
    block = stored.block
    columns = [_FieldDecoder(stored, field).decode_field() for field in fields]
    block.rows = block.rows.hstack(columns)
    block.years = [int(year) for year in np.unique(stored.years) if np.isfinite(year)]
    if len(block.years) > 1:
        block.row_years = pl.DataFrame({"line": block.rows["line"], "year": stored.years})
    return block


class _FieldDecoder:
    """Computes one field, and attributes its errors and notes to it."""

    def __init__(self, stored: StoredCodes, field: RawField) -> None:
        self._stored, self._field = stored, field
        self._block = stored.block
        self._row_count = len(stored.block.rows)

    def decode_field(self) -> pl.Series:
        field, years = self._field, self._stored.years
        if field == YEAR_FIELD:
            return pl.Series(field.column_name, np.full(self._row_count, years, np.float64))
        name = get_variable_name(field)
        column_names = select_columns([name], self._stored.columns)
        self._adopt_errors(column_names)
        if field.type == "text":
            return self._decode_texts(name, column_names).alias(field.column_name)
        values = np.full(self._row_count, np.nan)
        for year, rows in self._list_year_rows():
            year_values = self._decode_variable(name, year, rows)
            if year_values is not None:
                values[rows] = year_values
            if year_values is None or not (is_asked(name, year) or np.isfinite(year_values).any()):
                self._report_absence(name, year)
        is_missing = np.isnan(values)
        if name in _REQUIRED_VARIABLES:
            self._add_errors(is_missing, pl.lit(f"{name} is missing"))
        series = arrow.wrap_numbers(values, ~is_missing if is_missing.any() else None)
        return series.alias(field.column_name)

    def _list_year_rows(self) -> list[tuple[int, Rows]]:
        years = self._stored.years
        if isinstance(years, int):
            return [(years, slice(None))]
        return [(int(year), years == year) for year in np.unique(years[np.isfinite(years)])]

    def _decode_texts(self, name: str, column_names: list[str]) -> pl.Series:
        if column_names:
            return pl.Series(self._stored.columns[column_names[0]])
        for year, _ in self._list_year_rows():
            self._report_absence(name, year)
        return pl.Series(dtype=pl.String).clear(self._row_count)

    def _decode_variable(self, name: str, year: int, rows: Rows) -> FloatArray | None:
        """Return the values of `rows`, which are of `year`; None if the file has no such column."""
        if name in INDICATORS:
            return self._compute_indicator(name, year, rows)
        column_names = select_columns([name], self._stored.columns)
        if not column_names:
            return None
        is_raw = name.endswith(CODE_SUFFIX)
        codes = self._read_codes(column_names[0], year, rows, is_raw)
        for column_name in column_names[1:]:
            other_codes = self._read_codes(column_name, year, rows, is_raw)
            codes = np.where(np.isnan(codes), other_codes, codes)
        if name in CDC_NAMES and not self._stored.has_decoded_plain_columns:
            return recode_variable(name, year, codes)
        if is_raw or year < FIRST_RAKED_YEAR or not find_cdc_name(name):
            return codes
        coding = catalog.get_coding(name, year)
        if coding.ranges and not coding.is_confirmed and np.isfinite(codes).any():
            self._add_note(f"The {year} codes of {name} are unconfirmed: they are another year's.")
        return _apply_coding(name, coding, codes)

    def _read_codes(self, column_name: str, year: int, rows: Rows, is_raw: bool) -> FloatArray:
        """Return a column's codes in `rows`, and add an error for each that `year` lacks."""
        all_codes = np.asarray(self._stored.columns[column_name])
        codes = all_codes[rows]
        if is_raw or year < FIRST_RAKED_YEAR or not find_cdc_name(column_name):
            return codes
        coding = catalog.get_coding(column_name, year)
        if coding.ranges and not coding.is_partial:
            is_invalid = np.zeros(self._row_count, np.bool_)
            is_listed = _flag_codes(codes, coding.ranges) & (codes == np.floor(codes))
            is_invalid[rows] = ~(is_listed | np.isnan(codes))
            if is_invalid.any():
                code = pl.lit(pl.Series(all_codes[is_invalid])).cast(pl.String)
                cause = pl.format(
                    f"{column_name} is {{}}, which is none of the CDC's codes for {year}; "
                    f"{column_name}{CODE_SUFFIX} reads it as written",
                    code.str.strip_suffix(".0"),
                )
                self._add_errors(is_invalid, cause)
        return codes

    def _compute_indicator(self, name: str, year: int, rows: Rows) -> FloatArray | None:
        conditions = []
        operands: dict[str, FloatArray | None] = {}
        for sql in INDICATORS[name].conditions:
            names = list_operands(sql)
            if all(is_asked(operand, year) for operand in names):
                values = {operand: self._decode_variable(operand, year, rows) for operand in names}
                if all(value is not None for value in values.values()):
                    conditions.append(pl.sql_expr(sql))
                    operands |= values
        if not conditions:
            return None
        frame = pl.DataFrame(operands, nan_to_null=True)
        return frame.select_seq(pl.coalesce(conditions).cast(pl.Float64)).to_series().to_numpy()

    def _report_absence(self, name: str, year: int) -> None:
        """Add a note if `year` did not ask `name`, and otherwise raise ChunkParseError."""
        if not is_asked(name, year):
            self._add_note(f"The {year} survey did not ask {name}, so it is missing in that year.")
            return
        stored_names = [
            CDC_NAMES.get(stored_name, stored_name).replace("|", " or ").replace(r"\d", "#")
            for stored_name in list_stored_names(name)
        ]
        hint = _HINTS.get(name, "")
        if isinstance(self._stored.years, int) and not hint:
            hint = "; for an ASCII file, --layout gives its position"
        raise ChunkParseError(
            f"the {year} records have no column for {name} ({' or '.join(stored_names)}){hint}"
        )

    def _adopt_errors(self, column_names: list[str]) -> None:
        """Make the errors in the stored columns `column_names` errors of this field."""
        field_name = self._field.column_name
        stored_fields = {RawField("number", name).column_name for name in column_names}
        self._block.parse_errors += [
            errors.filter(pl.col("field").is_in(stored_fields - {field_name})).with_columns(
                field=pl.lit(field_name)
            )
            for errors in self._block.parse_errors
            if len(errors)
        ]

    def _add_errors(self, is_invalid: NDArray[np.bool_], cause: pl.Expr) -> None:
        if is_invalid.any():
            rows = self._block.rows.filter(is_invalid)
            self._block.parse_errors.append(build_parse_errors(rows, self._field, cause))

    def _add_note(self, note: str) -> None:
        self._block.field_notes.append((self._field, note))


def _flag_codes(codes: FloatArray, ranges: Sequence[catalog.CodeRange]) -> NDArray[np.bool_]:
    """Return whether each code is in one of `ranges`, which ascend."""
    bounds = [bound for codes in ranges for bound in (codes.low, codes.high + 1)]
    return np.asarray(np.searchsorted(bounds, codes, side="right") % 2 == 1)


def _apply_coding(name: str, coding: Coding, codes: FloatArray) -> FloatArray:
    """Return the values of `codes`: NaN if missing, and in a quantity also if it is a category."""
    unit = units.find_unit(name) if coding.list_ranges("unit_coded") else None
    values = unit.convert(codes) if unit else codes / 10**coding.decimals
    values[_flag_codes(codes, coding.list_ranges("zero"))] = 0
    values[_flag_codes(codes, coding.list_ranges("missing"))] = np.nan
    if coding.is_numeric and not unit:
        values[_flag_codes(codes, coding.list_ranges("category"))] = np.nan
    return values
