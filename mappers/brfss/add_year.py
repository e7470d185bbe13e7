"""Add a survey year to variables.tsv and positions.csv, or replace one. For maintainers.

The inputs are CSV files with these headers. Rows whose `year` is another are ignored.

  LAYOUT     name,start,width,implied_decimals
  --codes    year,variable,low,high,label,role
  --labels   year,variable,label,section
  --notes    year,variable,note (partial_list, or carried_from_YYYY)
  --renames  old_name,new_name,same_codes

A role is category, number, zero, missing or unit_coded. A variable without codes takes those of
its nearest year, and is marked as unconfirmed. Add the years in ascending order.

example:
  python -m foldstat.mappers.brfss.add_year 2026 layout2026.csv --renames renames.csv
"""

import argparse
import csv
import gzip
import json
import re
from collections import defaultdict
from collections.abc import Sequence

from foldstat.mappers.brfss import catalog, codes
from foldstat.mappers.brfss.catalog import CodeRange, Coding, Variable

type Row = dict[str, str]

# The CDC's programs multiply these by 100, which its layouts and codebooks do not all say.
_HUNDREDTHS = r"HTM4|DROCDY\d_|_DRNK(WEK|WK\d|DY\d)|[A-Z]{4}DA[Y\d]_|_(FRUT|VEGE)SU."
_DECIMAL_WORDS = {"one": 1, "two": 2, "2": 2, "3": 3}
_TEXT_VARIABLES = r"INTVID|IDATE|DLYOTHER|EXACTOT\d|TYPE(WORK|INDS)|HLTHCVRG|RCSRACE1|PCDMDECN"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("year", type=int)
    parser.add_argument("layout")
    for flag in ("--codes", "--labels", "--notes", "--renames"):
        parser.add_argument(flag, metavar="FILE")
    args = parser.parse_args(arguments)
    layout = read_rows(args.layout)
    variables = {name: catalog.get_variable(name) for name in catalog.load_entries()}
    for name, variable in variables.items():
        variables[name] = remove_year(variable, args.year)
    ranges, labels, notes = (
        group_by_variable(read_rows(path), args.year)
        for path in (args.codes, args.labels, args.notes)
    )
    for row in layout:
        name = row["name"]
        variable = variables.get(name) or create_variable(name)
        for label_row in labels[name]:
            if label_row["section"] or not variable.label:  # Otherwise it is a terse SAS label.
                variable = variable._replace(label=label_row["label"], section=label_row["section"])
        variable.spans[args.year] = int(row["start"]), int(row["width"])
        variables[name] = variable
    for row in read_rows(args.renames):
        link_names(variables, row)
    for row in layout:
        variable = variables[row["name"]]
        family = [variable, *(variables[name] for name in variable.synonyms)]
        coding = build_coding(args.year, row, ranges[variable.name], notes[variable.name], family)
        add_coding(variable, coding)
    write_variables(variables)
    write_positions(args.year, {row["name"]: row for row in layout})


def read_rows(path: str | None) -> list[Row]:
    if not path:
        return []
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def group_by_variable(rows: list[Row], year: int) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if int(row["year"]) == year:
            groups[row["variable"]].append(row)
    return groups


def create_variable(name: str) -> Variable:
    return Variable(name, "", "", {}, [], [], bool(re.fullmatch(_TEXT_VARIABLES, name)))


def remove_year(variable: Variable, year: int) -> Variable:
    spans = {other: span for other, span in variable.spans.items() if other != year}
    codings = [
        coding._replace(years=other_years)
        for coding in variable.codings
        if (other_years := [other for other in coding.years if other != year])
    ]
    return variable._replace(spans=spans, codings=codings)


def link_names(variables: dict[str, Variable], rename: Row) -> None:
    """Make the two names of `rename` synonyms, unless their categories differ."""
    if not {rename["old_name"], rename["new_name"]} <= variables.keys():
        return
    old, new = variables[rename["old_name"]], variables[rename["new_name"]]
    if rename["same_codes"] == "yes" or any(coding.is_numeric for coding in old.codings):
        family = {old.name, new.name, *old.synonyms, *new.synonyms}
        for name in family:
            variables[name] = variables[name]._replace(synonyms=sorted(family - {name}))


def build_coding(
    year: int, position: Row, code_rows: list[Row], note_rows: list[Row], family: list[Variable]
) -> Coding:
    """Return the coding in `year` of the first variable of `family`."""
    other_codings = [coding for variable in family for coding in variable.codings]
    # For a quantity that no record of the year has, the CDC lists only the special codes.
    numeric_codings = [coding for coding in other_codings if coding.is_numeric]
    lacks_numbers = numeric_codings and not Coding([], build_ranges(code_rows)).is_numeric
    if lacks_numbers or (other_codings and not code_rows):
        nearest = min(
            numeric_codings or other_codings, key=lambda coding: abs(coding.years[-1] - year)
        )
        return nearest._replace(years=[year], is_confirmed=not nearest.ranges)
    decimals = int(position.get("implied_decimals") or 0)
    for row in code_rows:
        if match := re.search(r"(\w+) implied decimal", row["label"]):
            decimals = decimals or _DECIMAL_WORDS[match[1]]
    if re.fullmatch(_HUNDREDTHS, position["name"]):
        decimals = 2
    notes = [row["note"] for row in note_rows]
    is_carried = any(note.startswith("carried") for note in notes)
    return Coding(
        [year], build_ranges(code_rows), decimals, "partial_list" in notes, not is_carried
    )


def build_ranges(code_rows: list[Row]) -> list[CodeRange]:
    """Return the ranges in order. Those of quantities lose their labels, and are joined."""
    ranges: list[CodeRange] = []
    for row in sorted(code_rows, key=lambda row: int(row["low"])):
        current = CodeRange(int(row["low"]), int(row["high"]), row["role"], row["label"])  # type: ignore[arg-type]
        if current.role in ("number", "unit_coded"):
            current = current._replace(label="")
            if ranges and (ranges[-1].role, ranges[-1].high + 1) == (current.role, current.low):
                current = current._replace(low=ranges.pop().low)
        ranges.append(current)
    return ranges


def add_coding(variable: Variable, coding: Coding) -> None:
    """Add `coding` to `variable`, in place of one that differs only in the spelling of labels."""

    def describe_meaning(coding: Coding) -> object:
        labels = [
            re.sub(r"\W", "", codes.label.lower()) for codes in coding.list_ranges("category")
        ]
        return [codes[:3] for codes in coding.ranges], labels, coding[2:]

    for other in variable.codings:
        if describe_meaning(other) == describe_meaning(coding):
            variable.codings.remove(other)
            coding = coding._replace(years=sorted([*other.years, *coding.years]))
            break
    variable.codings.append(coding)


def write_variables(variables: dict[str, Variable]) -> None:
    lines = [
        f"{name}\t{json.dumps(variable[1:], separators=(',', ':'), ensure_ascii=False)}\n"
        for name, variable in sorted(variables.items())
        if variable.spans
    ]
    catalog.TABLE_PATH.write_text("".join(lines), "utf-8")
    catalog.load_entries.cache_clear()
    catalog.get_variable.cache_clear()


def write_positions(year: int, layout: dict[str, Row]) -> None:
    """Write the row of `year` in positions.csv, which has the variables with plain names."""
    rows = {int(row["year"]): row for row in read_rows(str(codes.POSITIONS_PATH))}
    rows[year] = {"year": str(year)}
    for plain_name in codes.CDC_NAMES:
        for name in codes.match_cdc_names(plain_name, layout)[:1]:
            rows[year][plain_name] = f"{layout[name]['start']}+{layout[name]['width']}"
    with codes.POSITIONS_PATH.open("w", newline="") as file:
        columns = ["year", *codes.CDC_NAMES]
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(row for _, row in sorted(rows.items()))


if __name__ == "__main__":
    main()
