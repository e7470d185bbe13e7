"""BRFSS records under the CDC's column names: SAS transport files, and CSV or Parquet extracts."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from foldstat.mappers.brfss import catalog, decoding
from foldstat.mappers.brfss.codes import CDC_NAMES, FloatArray, match_cdc_names
from foldstat.mappers.brfss.decoding import StoredCodes
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource
from foldstat.mappers.formats.sas_transport import TransportLayout, TransportRecords
from foldstat.mappers.parsing.block import (
    Block,
    ChunkParseError,
    Layout,
    build_line_numbers,
    build_parse_errors,
)
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import convert_cells

_DESIGN_NAMES = {"_LLCPWT", "_FINALWT", "_STSTR"}
_COMMON_WORDS = {"CHILDREN", "DECIDE", "EMPLOY", "MARITAL", "PREGNANT", "STRENGTH", "BLIND", "DEAF"}
_YEAR_NAMES = ("YEAR", "SURVEY_YEAR")
_YEAR_HINT = "keep _PSU or add a column `year`"
_MIN_YEAR, _MAX_YEAR = 2000, 2049
_MAX_ZERO = 1e-70  # pandas.read_sas turns 0 into 5.4e-79.


def normalize_name(header: str) -> str:
    """Return the CDC's spelling of a column name that R or Stata may have changed.

    >>> [normalize_name(name) for name in ("X_STATE", "x.llcpwt", "genhlth")]
    ['_STATE', '_LLCPWT', 'GENHLTH']
    """
    return re.sub("^X_", "_", header.strip().upper().replace(".", "_"))


def is_extract(header: Sequence[str]) -> bool:
    """Return whether a table has a design column, or several names that only the CDC would use.

    A name in mixed case, such as GenHlth, is taken for a column that has been recoded.
    """
    if any(f"_{normalize_name(name).lstrip('_')}" in _DESIGN_NAMES for name in header):
        return True
    candidates = [
        normalize_name(name)
        for name in header
        if name.isupper() or (name.islower() and name not in CDC_NAMES)
    ]
    candidates = [name for name in candidates if re.fullmatch(r"\w{4,8}", name)]
    if len(candidates) < 2:
        return False
    names = {name for name in candidates if name in catalog.load_entries()} - _COMMON_WORDS
    return len(names) + any(name.startswith("_") for name in names) >= 3


def map_cdc_headers(header: Sequence[str]) -> dict[str, str]:
    """Return the headers that are the CDC's variables or the survey year, by normalized name.

    A `sex` or `age` among upper-case names is a column that the user has derived.
    """
    headers = {normalize_name(name): name for name in header}
    known_names = catalog.load_entries().keys() | _DESIGN_NAMES
    if any(f"_{name}" in _DESIGN_NAMES for name in headers):  # The underscores have been dropped.
        headers = {
            f"_{name}" if name not in known_names and f"_{name}" in known_names else name: written
            for name, written in headers.items()
        }
    early_names = {name for plain in CDC_NAMES for name in match_cdc_names(plain, headers)}
    has_upper_case = any(name.isupper() for name in header)
    return {
        name: written_name
        for name, written_name in headers.items()
        if name in _YEAR_NAMES or name in early_names or name in known_names
        if written_name.isupper()
        or name.lower() not in CDC_NAMES
        or not (has_upper_case or name in ("AGE", "DIABETES"))
    }


def read_transport_codes(
    data: Any, layout: TransportLayout, fields: Sequence[RawField], year_option: int | None
) -> StoredCodes:
    """Return the columns of `data` that `fields` need."""
    records = TransportRecords(data, layout)
    block = Block(build_line_numbers(len(records)), len(records))
    headers = {normalize_name(name): name for name in layout.names}
    columns: dict[str, FloatArray | pl.Series] = {}
    for field in _list_stored_fields(fields, headers):
        cells = records.read_column(headers[field.name])
        if field.type == "text":
            texts = pl.Series(cells, nan_to_null=True).cast(pl.String)
            cells = cells if isinstance(cells, pl.Series) else texts.str.strip_suffix(".0")
        elif isinstance(cells, pl.Series):  # The dates and SEQNO are stored as text.
            cells = convert_cells(block, field, cells).to_numpy()
        columns[field.name] = cells
    return StoredCodes(block, _find_years(block, columns, layout, year_option), columns)


def read_table_codes(
    table: InferredSchemaSource,
    data: Any,
    layout: Layout,
    fields: Sequence[RawField],
    own_fields: Sequence[RawField],
    year_option: int | None,
) -> StoredCodes:
    """Return the columns of `data` that `fields` need. Its block has the table's `own_fields`."""
    headers = map_cdc_headers(layout.names)
    table_fields = {
        field.name: RawField(field.type, headers[field.name].strip())
        for field in _list_stored_fields(fields, headers)
    }
    block = table.parse_chunk(data, layout, sorted({*table_fields.values(), *own_fields}))
    columns: dict[str, FloatArray | pl.Series] = {}
    for name, field in table_fields.items():
        cells = block.rows.get_column(field.column_name)
        if field.type == "text":
            columns[name] = cells
        else:
            columns[name] = np.where(abs(cells.to_numpy()) < _MAX_ZERO, 0, cells.to_numpy())
    renames = {
        field.column_name: RawField(field.type, name).column_name
        for name, field in table_fields.items()
    }
    block.parse_errors = [
        errors.with_columns(pl.col("field").replace(renames)) for errors in block.parse_errors
    ]
    block.rows = block.rows[["line", *(field.column_name for field in own_fields)]]
    return StoredCodes(block, _find_years(block, columns, layout, year_option), columns)


def _list_stored_fields(fields: Sequence[RawField], headers: dict[str, str]) -> list[RawField]:
    """Return the file's columns that `fields` and the survey year need, by normalized name."""
    year_names = [*match_cdc_names("psu", headers)[:1], *(headers.keys() & _YEAR_NAMES)]
    year_names = year_names or list(headers.keys() & {"IYEAR"})  # To check the assumed year.
    stored_fields = [RawField("number", name) for name in year_names]
    for field in fields:
        names = decoding.select_columns([decoding.get_variable_name(field)], headers)
        stored_fields += [RawField(field.type, name) for name in names]
    return list(dict.fromkeys(stored_fields))


def _find_years(
    block: Block, columns: dict[str, FloatArray | pl.Series], layout: Layout, option: int | None
) -> FloatArray:
    """Return each record's survey year. The first four of a sequence number's ten digits have
    precedence over a year column, and that over `layout.year`.

    Raises ChunkParseError if the file has none of these, or contradicts the --year `option`.
    """
    candidates = [np.asarray(columns[name]) for name in _YEAR_NAMES if name in columns]
    for name in match_cdc_names("psu", columns)[:1]:
        candidates.append(np.floor(np.asarray(columns[name]) / 1e6))
    years = np.full(len(block.rows), layout.year or np.nan, np.float64)
    for candidate in candidates:
        years = np.where((candidate >= _MIN_YEAR) & (candidate <= _MAX_YEAR), candidate, years)
    is_unknown = np.isnan(years)
    if is_unknown.any():
        cause = f"the survey year is unknown; {_YEAR_HINT}, or if it is all one year give --year"
        if is_unknown.all():
            raise ChunkParseError(cause)
        errors = build_parse_errors(block.rows.filter(is_unknown), None, pl.lit(cause))
        block.parse_errors.append(errors)
    if not candidates and "IYEAR" in columns:
        interview_years = np.asarray(columns["IYEAR"])
        if (is_other := (interview_years < years) | (interview_years > years + 1)).any():
            raise ChunkParseError(
                f"IYEAR {interview_years[is_other][0]:.0f} does not fit the survey of "
                f"{layout.year}, which --year or the file's name gives; {_YEAR_HINT}"
            )
    if option and (other_years := years[~is_unknown & (years != option)]).size:
        raise ChunkParseError(f"--year says {option}, but records are from {other_years[0]:.0f}")
    return years
