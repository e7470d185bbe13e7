"""Detect the survey year of BRFSS records."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from foldstat.mappers.brfss.codes import FloatArray, recode_variable
from foldstat.mappers.parsing import values
from foldstat.mappers.parsing.fixed_width import FieldSpan, FixedWidthRecords
from foldstat.storage.file_names import get_basename, remove_compression_suffix
from foldstat.storage.input_files import InputFile

# From this year on, a sequence number begins with the survey year.
_FIRST_DATED_SEQUENCE_YEAR = 2013


def parse_year_from_name(name: str) -> int | None:
    match = re.search(r"(?:LLCP|BRFSS?)[ _-]?(?:20)?(\d\d)(?!\d)", name, re.I)
    if not match or re.match(r"[ _-]*(to[ _-]*)?20\d\d(?!\d)", name[match.end() :]):  # A range.
        return None
    return 2000 + int(match[1])


def parse_year_from_file(input_file: InputFile) -> int | None:
    """Return the year in the name of `input_file` or of its archive."""
    archive_name = get_basename(input_file.file.name)
    return parse_year_from_name(input_file.basename) or parse_year_from_name(archive_name)


def has_ascii_name(input_file: InputFile) -> bool:
    """Return whether `input_file` is named as the CDC names its ASCII files."""
    basename = input_file.basename
    has_asc_extension = remove_compression_suffix(basename.lower().rstrip("_")).endswith(".asc")
    return has_asc_extension and bool(parse_year_from_name(basename))


def read_codes(records: FixedWidthRecords, span: FieldSpan) -> FloatArray:
    """Return the field at `span` as numbers, with NaN where it is not numeric."""
    numbers = records.read_numbers(span)
    return values.parse_floats(records.read_texts(span)).to_numpy() if numbers is None else numbers


def read_sequence_years(
    records: FixedWidthRecords, spans: Mapping[str, FieldSpan]
) -> NDArray[np.int64]:
    """Return the first four digits of each sequence number, or 0 where they are not numeric."""
    return np.nan_to_num(read_codes(records, (spans["psu"][0], 4))).astype(np.int64)


def is_plausible_layout(
    records: FixedWidthRecords, year: int, spans: Mapping[str, FieldSpan]
) -> bool:
    """Return whether most `records` have valid values for `year` at `spans`."""
    is_plausible = abs(read_codes(records, spans["interview_year"]) - year) <= 1
    if is_plausible.mean() <= 0.5:
        return False
    is_plausible &= read_codes(records, spans["weight"]) > 0
    is_plausible &= ~np.isnan(recode_variable("state", year, read_codes(records, spans["state"])))
    for name, max_code in (("age_group", 14), ("income", 99), ("education", 9), ("genhlth", 9)):
        if name in spans:
            codes = read_codes(records, spans[name])
            is_plausible &= ~((codes < 1) | (codes > max_code))
    return bool(is_plausible.mean() > 0.5)


def find_matching_years(
    records: FixedWidthRecords, layouts: Mapping[int, Mapping[str, FieldSpan]]
) -> list[int]:
    """Return the years in `layouts` that are consistent with `records`.

    Interviews continue into the next calendar year, so interview_year alone is ambiguous. Years
    that the sequence numbers confirm take precedence.
    """
    plausible_years, confirmed_years = [], []
    for year, spans in layouts.items():
        if not is_plausible_layout(records, year, spans):
            continue
        sequence_years = read_codes(records, (spans["psu"][0], 4))
        if (sequence_years == year).mean() > 0.5:
            confirmed_years.append(year)
        elif year < _FIRST_DATED_SEQUENCE_YEAR or (abs(sequence_years - year) <= 2).mean() <= 0.5:
            plausible_years.append(year)
    return confirmed_years or plausible_years
