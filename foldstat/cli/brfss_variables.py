"""Find BRFSS variables by name or label, with their years and codes.

Every word of TEXT must occur in the name, the label or the section. The codes are those of --year,
or of the variable's latest year. `unconfirmed` lists the years whose codes are another year's.

example:
  foldstat brfss-variables asthma
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from foldstat.cli.parser import ToolParser
from foldstat.core.formatting import format_year_ranges
from foldstat.engine.result import Result
from foldstat.mappers.brfss import catalog, decoding, labels, units
from foldstat.mappers.brfss.codes import (
    CDC_NAMES,
    FIRST_RAKED_YEAR,
    INDICATORS,
    load_positions,
)
from foldstat.output.files import print_result

_COLUMNS = ["name", "label", "years", "codes", "other_names", "unconfirmed", "section"]


def main(arguments: Sequence[str]) -> None:
    parser = ToolParser("brfss-variables", __doc__)
    parser.add_argument("words", nargs="*", metavar="TEXT", help="(default: all variables)")
    parser.add_argument("--year", type=int, help="only the variables of this survey year")
    help_text = "(default: table on a terminal, else csv)"
    parser.add_argument("--format", choices=["table", "csv", "json"], help=help_text)
    args = parser.parse_intermixed_args(arguments)
    words = " ".join(args.words).lower().split()
    matches = [
        row
        for row in (*_describe_plain_variables(args.year), *_describe_cdc_variables(args.year))
        if all(word in f"{row['name']} {row['label']} {row['section']}".lower() for word in words)
    ]
    matches.sort(key=lambda row: [row["name"].lower()] != words)
    table = pl.DataFrame(matches, dict.fromkeys(_COLUMNS, pl.String))
    result = Result({"n": len(table)}, variables=table.select(pl.all().replace("", None)))
    result.job = "brfss-variables"
    print_result(result, args.format, sys.stdout.buffer, sys.stdout.isatty(), None)


def _describe_plain_variables(year: int | None) -> Iterator[dict[str, Any]]:
    for name, title in labels.TITLES.items():
        first_year = FIRST_RAKED_YEAR if name in INDICATORS else 0
        years = [
            known_year
            for known_year in load_positions()
            if known_year >= first_year and decoding.is_asked(name, known_year)
        ]
        if year and year not in years:
            continue
        codes = [
            label if level == label else f"{level} {label}"
            for level, label in labels.get_value_labels(name).items()
        ]
        origins: Sequence[str] = INDICATORS[name].conditions if name in INDICATORS else []
        if name in CDC_NAMES:
            origins = decoding.select_columns([name], catalog.load_entries())
        yield {
            "name": name,
            "label": title,
            "years": format_year_ranges(years),
            "codes": "; ".join(codes),
            "other_names": "; ".join(origins),
            "section": "Plain names",
        }


def _describe_cdc_variables(year: int | None) -> Iterator[dict[str, Any]]:
    for name in catalog.load_entries():
        variable = catalog.get_variable(name)
        if year and year not in variable.spans:
            continue
        unconfirmed_years = [
            coding_year
            for coding in variable.codings
            if not coding.is_confirmed
            for coding_year in coding.years
        ]
        yield {
            "name": name,
            "label": variable.label,
            "years": format_year_ranges(sorted(variable.spans)),
            "codes": _format_codes(name, catalog.get_coding(name, year or max(variable.spans))),
            "other_names": "; ".join(variable.synonyms),
            "unconfirmed": format_year_ranges(sorted(unconfirmed_years)),
            "section": variable.section,
        }


def _format_codes(name: str, coding: catalog.Coding) -> str:
    unit = units.find_unit(name)
    meanings = {
        "number": f"divided by {10**coding.decimals}" if coding.decimals else "as written",
        "unit_coded": f"converted to {unit.name}" if unit else "with a unit or a date",
        "zero": "is 0",
        "missing": "is missing",
    }
    return "; ".join(
        f"{low if low == high else f'{low}-{high}'} {meanings.get(role, label)}"
        for low, high, role, label in coding.ranges
    )
