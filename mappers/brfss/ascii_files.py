"""The CDC's ASCII files: fixed width, with positions that change every year."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.brfss import catalog, decoding, years
from foldstat.mappers.brfss.codes import (
    CDC_NAMES,
    FIRST_RAKED_YEAR,
    FloatArray,
    load_positions,
    match_cdc_names,
)
from foldstat.mappers.brfss.decoding import StoredCodes
from foldstat.mappers.parsing.block import (
    Block,
    ChunkParseError,
    Layout,
    LayoutChange,
    build_parse_errors,
)
from foldstat.mappers.parsing.dialect import transcode_head
from foldstat.mappers.parsing.encoding import BOM, validate_text_file
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import convert_cells
from foldstat.mappers.parsing.fixed_width import FieldSpan, FixedWidthRecords
from foldstat.storage.input_files import InputFile

POOLING_MESSAGE = (
    "the CDC changed its methods in 2011, and earlier years are not comparable with later"
)
_REQUIRED_VARIABLES = ["state", "interview_year", "psu", "weight"]
_SAMPLE_BYTES = 1 << 18

type CustomVariables = dict[str, tuple[int, int, int]]  # The start, width and implied decimals.


class SurveyLayout(Layout):
    record_length: int = 0
    sequence_year: int = 0  # The first record's value of `years.read_sequence_years`.
    has_declared_year: bool = False  # Whether the year came from the file name or --year.


@dataclass
class AsciiReader:
    """Its fields are the options --year, --encoding, --pool-periods and --layout."""

    year: int | None
    encoding: str | None
    pool_periods: bool
    custom_variables: CustomVariables

    def detect_file_layout(self, input_file: InputFile) -> SurveyLayout:
        """Raises InputError if the file has another format, or its year is undetermined."""
        if not self.encoding:
            validate_text_file(input_file, "a BRFSS ASCII file")
        if version := re.search(r"LLCP\d\dV(\d)", input_file.basename, re.I):
            raise InputError(
                f"{input_file.name}: the modules of one questionnaire version need that version's "
                f"weight; use its SAS transport file, with --weight _LCPWTV{version[1]}"
            )
        head, encoding = transcode_head(input_file, self.encoding)
        declared_year = self.year or years.parse_year_from_file(input_file)
        try:
            layout = self._detect_layout(head.removeprefix(BOM), declared_year)
            return layout.replace(encoding=encoding)
        except ChunkParseError as error:
            raise InputError(f"{input_file.name}, line 1: {error}") from None

    def read_codes(
        self, data: Any, layout: SurveyLayout, fields: Sequence[RawField]
    ) -> StoredCodes:
        """Return the columns of `data` that `fields` need."""
        if layout.year is None:
            records = FixedWidthRecords(data)
            if len(records.lines):
                raise LayoutChange(0, self._detect_layout(bytes(data[records.starts[0] :]), None))
            return StoredCodes(self._create_block(records), np.empty(0), {})
        spans = self._get_spans(layout.year)
        spans_by_field = {
            RawField(field.type, name): span
            for field in fields
            for name in decoding.list_stored_names(decoding.get_variable_name(field))
            if (span := spans.get(name) or _find_catalog_span(name, layout.year))
        }
        requested_spans = [spans["interview_year"], *spans_by_field.values()]
        records = FixedWidthRecords(data, [*requested_spans, (spans["psu"][0], 4)])
        self._detect_year_change(records, layout, spans)
        block = self._create_block(records)
        required_length = max(map(sum, requested_spans)) - 1
        layout_end = max(map(sum, spans.values()))
        interview_years = years.read_codes(records, spans["interview_year"])
        for is_invalid, cause in (
            (
                records.lengths < required_length,
                f"the line is too short: {required_length} columns are needed",
            ),
            (
                records.lengths > 1.5 * max(layout.record_length, layout_end),
                "two records share the line",
            ),
            (
                abs(interview_years - layout.year) > 1,
                f"the interview's year does not fit the {layout.year} survey",
            ),
        ):
            if is_invalid.any():
                block.parse_errors.append(
                    build_parse_errors(block.rows.filter(is_invalid), None, pl.lit(cause))
                )
        columns: dict[str, FloatArray | pl.Series] = {}
        for field, span in spans_by_field.items():
            if field.type == "text":
                columns[field.name] = records.read_texts(span)
            else:
                columns[field.name] = self._read_numbers(block, records, field, span, layout.year)
        return StoredCodes(block, layout.year, columns)

    def list_names(self, year: int) -> list[str]:
        """Return the plain, the CDC's and the custom names of the variables in a file of `year`."""
        cdc_names = [name for name in catalog.load_entries() if _find_catalog_span(name, year)]
        return list(dict.fromkeys([*self._get_spans(year), *cdc_names]))

    def _create_block(self, records: FixedWidthRecords) -> Block:
        return Block(pl.Series("line", records.lines).to_frame(), records.line_count)

    def _read_numbers(
        self, block: Block, records: FixedWidthRecords, field: RawField, span: FieldSpan, year: int
    ) -> FloatArray:
        """Return the codes of `field`, and add its errors to `block`."""
        codes = records.read_numbers(span)
        if codes is None:
            codes = convert_cells(block, field, records.read_texts(span)).to_numpy()
        is_coded = year >= FIRST_RAKED_YEAR and decoding.find_cdc_name(field.name)
        if field.name in self.custom_variables and not is_coded and field.name not in CDC_NAMES:
            _, _, implied_decimals = self.custom_variables[field.name]
            return np.asarray(codes / 10**implied_decimals)
        return codes

    def _get_spans(self, year: int) -> dict[str, FieldSpan]:
        """Return the start and width of each plain or custom variable in `year`.

        Raises `ChunkParseError` if `year` is not built in and --layout lacks a required variable.
        """
        spans = {name: span[:2] for name, span in self.custom_variables.items()}
        if year in load_positions():
            return spans | load_positions()[year]
        for plain_name in CDC_NAMES:
            for name in match_cdc_names(plain_name, self.custom_variables)[:1]:
                spans[plain_name] = spans[name]
        if missing_names := [CDC_NAMES[name] for name in _REQUIRED_VARIABLES if name not in spans]:
            hint = (
                f"the layout lacks {missing_names[0]}"
                if self.custom_variables
                else "give --layout FILE"
            )
            raise ChunkParseError(
                f"foldstat knows the surveys of {_format_known_years()}; for {year}, {hint}"
            )
        return spans

    def _detect_layout(self, head: bytes, declared_year: int | None) -> SurveyLayout:
        """Return the layout of the records at the start of `head`.

        Raises `ChunkParseError` if they contradict `declared_year` or do not determine one year.
        """
        sample = head[: head.rfind(b"\n", 0, _SAMPLE_BYTES) + 1] or head[:_SAMPLE_BYTES]
        records = FixedWidthRecords(sample)
        if not len(records.lines):
            return SurveyLayout(year=declared_year, has_declared_year=bool(declared_year))
        # Records of another year, with a different length, may follow the first ones.
        same_length_records = FixedWidthRecords(
            records.join_sample(records.lengths == records.lengths[0])
        )
        candidate_years = self._find_candidate_years(same_length_records, declared_year)
        if not candidate_years:
            candidate_years = self._find_candidate_years(records, declared_year)
        if declared_year and candidate_years and declared_year not in candidate_years:
            year_origin = "--year" if self.year else "its name"
            raise ChunkParseError(
                f"{year_origin} says {declared_year}, "
                f"but the records are from the {candidate_years[0]} survey"
            )
        if not declared_year and not candidate_years:
            raise ChunkParseError(
                f"this fits no BRFSS layout from {_format_known_years()}; a new year needs --layout"
            )
        if not declared_year and len(candidate_years) > 1:
            year_list = " and ".join(map(str, candidate_years))
            raise ChunkParseError(f"the records fit the surveys of {year_list}; give --year")
        year = declared_year or candidate_years[0]
        spans = self._get_spans(year)
        if not candidate_years and np.isnan(years.read_codes(records, spans["weight"])).all():
            raise ChunkParseError(
                f"these are not records of the {year} BRFSS survey: no weight in them"
            )
        self._validate_custom_variables(year)
        sequence_year = int(years.read_sequence_years(records, spans)[0])
        record_length = int(records.lengths[0])
        return SurveyLayout(
            year=year,
            record_length=record_length,
            sequence_year=sequence_year,
            has_declared_year=bool(declared_year),
        )

    def _find_candidate_years(
        self, records: FixedWidthRecords, declared_year: int | None
    ) -> list[int]:
        if declared_year:
            spans = self._get_spans(declared_year)
            is_forced = self.year and years.is_plausible_layout(records, declared_year, spans)
            if is_forced or years.find_matching_years(records, {declared_year: spans}):
                return [declared_year]
        layouts = dict(load_positions())
        with suppress(ChunkParseError):  # Raised unless --layout has every required variable.
            layouts |= {year: self._get_spans(year) for year in range(max(layouts) + 1, 2050)}
        return years.find_matching_years(records, layouts)

    def _validate_custom_variables(self, year: int) -> None:
        """Raise `ChunkParseError` if --layout contradicts a known position of `year`."""
        expected_spans = {name: _find_catalog_span(name, year) for name in self.custom_variables}
        for plain_name in ("weight", "bmi", "psu"):
            for name in match_cdc_names(plain_name, self.custom_variables)[:1]:
                expected_spans[name] = load_positions().get(year, {}).get(plain_name)
        for name, expected_span in expected_spans.items():
            if expected_span not in (None, self.custom_variables[name][:2]):
                raise ChunkParseError(f"--layout is not that of {year}: it has {name} elsewhere")

    def _detect_year_change(
        self, records: FixedWidthRecords, layout: SurveyLayout, spans: Mapping[str, FieldSpan]
    ) -> None:
        """Raise `LayoutChange` at the first record of another survey year, as after `cat a b`.

        Such a record differs in its length or in the year in its sequence number.
        Raises `ChunkParseError` instead if the year was declared, --layout was given, the new
        year is ambiguous, or it is in the other period without --pool-periods.
        """
        assert layout.year
        signatures = records.lengths << 32
        expected_signature = layout.record_length << 32
        if layout.year > 2000:
            signatures = signatures + years.read_sequence_years(records, spans)
            expected_signature += layout.sequence_year
        if (signatures == expected_signature).all():
            return
        for first_index in np.sort(np.unique(signatures, return_index=True)[1])[:20]:
            sample = records.join_sample(signatures == signatures[first_index])
            matching_years = years.find_matching_years(FixedWidthRecords(sample), load_positions())
            if (
                signatures[first_index] == expected_signature
                or not matching_years
                or layout.year in matching_years
            ):
                continue
            next_year = matching_years[0]
            if layout.has_declared_year or self.custom_variables or len(matching_years) > 1:
                raise ChunkParseError(
                    f"records of {next_year} follow those of {layout.year}; name each year's file"
                )
            crosses_periods = (next_year < FIRST_RAKED_YEAR) != (layout.year < FIRST_RAKED_YEAR)
            if crosses_periods and not self.pool_periods:
                raise ChunkParseError(
                    f"{POOLING_MESSAGE}; name each year's file, or give --pool-periods"
                )
            raise LayoutChange(int(records.starts[first_index]), self._detect_layout(sample, None))


def _format_known_years() -> str:
    return f"{min(load_positions())} to {max(load_positions())}"


def _find_catalog_span(name: str, year: int) -> FieldSpan | None:
    return catalog.get_variable(name).spans.get(year) if decoding.find_cdc_name(name) else None


def read_layout_file(input_file: InputFile) -> CustomVariables:
    """Return the start, width and implied decimals of each variable in a --layout file.

    Raises InputError for an invalid row.
    """
    rows = csv.DictReader(io.StringIO(input_file.head.decode("utf-8-sig", "replace"), newline=""))
    rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or []]
    variables = {}
    for row in rows:
        try:
            start = int(row["start"])
            width = int(row["width"])
            decimals = int(row.get("implied_decimals") or 0)
            if start < 1 or width < 1 or not 0 <= decimals <= 20 or start + width > 100_000:
                raise ValueError(start, width, decimals)
            name = row["name"].strip()
            variables[name.upper() if decoding.find_cdc_name(name.upper()) else name] = (
                start,
                width,
                decimals,
            )
        except KeyError, TypeError, ValueError, AttributeError:
            raise InputError(
                f"{input_file.name}, line {rows.line_num}: a layout is a CSV with the header "
                "name,start,width (and perhaps implied_decimals), in which start counts from 1"
            ) from None
    return variables
