"""The table of the CDC's variables from 2011 on: their positions, codes and renames.

variables.tsv has a line for each variable: its name, a tab, and JSON. A line is decoded only when
it is needed. `add_year.py` writes the file.
"""

import functools
import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

from foldstat.mappers.parsing.fixed_width import FieldSpan

TABLE_PATH = Path(__file__).with_name("variables.tsv")
CODE_SUFFIX = "_CODE"  # After a variable's name, it selects the codes as they are written.
_CHILD_SECTIONS = "Child |Childhood (Asthma|Immunization)|Random Child"

type Role = Literal["category", "number", "zero", "missing", "unit_coded"]


class CodeRange(NamedTuple):
    """Codes with one meaning. The bounds are inclusive, and have no implied decimals."""

    low: int
    high: int
    role: Role
    label: str


class Coding(NamedTuple):
    """How a variable is written in some survey years."""

    years: list[int]
    ranges: list[CodeRange]  # Empty for a weight, an identifier or free text.
    decimals: int = 0
    is_partial: bool = False  # Whether codes outside `ranges` are valid too.
    is_confirmed: bool = True  # False if `ranges` are carried over from another year.

    @property
    def is_numeric(self) -> bool:
        """Whether the codes are quantities, as opposed to categories."""
        return any(codes.role in ("number", "zero", "unit_coded") for codes in self.ranges)

    def list_ranges(self, *roles: Role) -> list[CodeRange]:
        return [codes for codes in self.ranges if codes.role in roles]


class Variable(NamedTuple):
    name: str
    label: str
    section: str
    spans: dict[int, FieldSpan]  # By survey year.
    codings: list[Coding]
    synonyms: list[str]  # The variable's names in other years.
    is_text: bool = False

    @property
    def describes_child(self) -> bool:
        return bool(re.match(_CHILD_SECTIONS, self.section))


@functools.cache
def load_entries() -> dict[str, str]:
    """Return the undecoded JSON of each variable, by name."""
    lines = TABLE_PATH.read_text("utf-8").splitlines()
    return {name: entry for name, _, entry in (line.partition("\t") for line in lines)}


@functools.cache
def get_variable(name: str) -> Variable:
    """Raises KeyError if the CDC has no variable of that `name`."""
    label, section, spans, codings, synonyms, is_text = json.loads(load_entries()[name])
    return Variable(
        name,
        label,
        section,
        {int(year): (start, width) for year, (start, width) in spans.items()},
        [
            Coding(years, [CodeRange(*codes) for codes in ranges], *settings)
            for years, ranges, *settings in codings
        ],
        synonyms,
        is_text,
    )


def list_family(name: str) -> list[Variable]:
    """Return the variable `name`, followed by itself under its other names."""
    variable = get_variable(name)
    return [variable, *map(get_variable, variable.synonyms)]


def list_years(name: str) -> list[int]:
    """Return the survey years that have the variable `name`, under any of its names."""
    return sorted({year for variable in list_family(name) for year in variable.spans})


def list_codings(name: str) -> list[Coding]:
    """Return the codings of the variable `name` under all its names, the latest last."""
    codings = [coding for variable in list_family(name) for coding in variable.codings]
    return sorted(codings, key=lambda coding: coding.years[-1])


@functools.cache
def get_coding(name: str, year: int) -> Coding:
    """Return the coding of the variable `name` in `year`, or else in the nearest year."""

    def measure_distance(coding: Coding) -> int:
        return min(abs(year - coding_year) for coding_year in coding.years)

    nearest = min(list_codings(name), key=measure_distance)
    return nearest._replace(is_confirmed=False) if measure_distance(nearest) else nearest
