"""`--aliases`: the user's list of spellings that mean the same."""

import csv
import functools
import io
from collections.abc import Callable

import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.fec import names
from foldstat.storage.input_files import InputFile

type Aliases = dict[str, dict[str, str]]  # For each column: a normal form, and its new spelling.

NORMALIZERS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "donor": names.normalize_donors,
    "employer": names.normalize_employers,
    "occupation": lambda texts: texts,
    "city": lambda texts: texts,
}


def read_aliases(input_file: InputFile) -> Aliases:
    """Return the aliases of a CSV file, each chain resolved to its end.

    Raises InputError for a wrong header, an unknown column, a conflict or a cycle.
    """
    with input_file.open() as stream:
        text = stream.read().decode("utf-8-sig", "replace")
    header = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=header.count))
    rows = [(reader.line_num, [" ".join(cell.upper().split()) for cell in row]) for row in reader]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if not rows or rows[0][1][:3] != ["COLUMN", "FROM", "TO"]:
        raise InputError(
            f"{input_file.name}: an alias file is a CSV with the header column,from,to"
        )
    rules: dict[str, list[tuple[int, str, str]]] = {}
    for line, cells in rows[1:]:
        location = f"{input_file.name}, line {line}"
        if len(cells) != len(rows[0][1]) or not all(cells[:3]):
            raise InputError(f"{location}: give column, from and to; quote a name that has a comma")
        if "\ufffd" in "".join(cells):
            raise InputError(f"{location}: this is not UTF-8")
        column = cells[0].lower().replace("name", "donor")
        if column not in NORMALIZERS:
            raise InputError(
                f"{location}: no column {cells[0].lower()!r} takes aliases; "
                f"choose from {', '.join(NORMALIZERS)}"
            )
        rules.setdefault(column, []).append((line, cells[1], cells[2]))
    return {column: _resolve_chains(input_file.name, column, rules[column]) for column in rules}


def identify_spellings(
    column: str, spellings: pl.Series, aliases: Aliases, is_organization: pl.Series | None = None
) -> tuple[pl.Series, pl.Series]:
    """Return `spellings` of `column` with their aliases applied, and then their normal forms."""
    normalize = NORMALIZERS[column]
    if column == "donor":
        normalize = functools.partial(names.normalize_donors, is_organization=is_organization)
    if column == "employer":
        spellings = names.label_non_employers(spellings)
    normal_forms = normalize(spellings)
    if not aliases.get(column):
        return spellings, normal_forms
    targets = list(aliases[column].values())
    sources, target_forms = list(aliases[column]), NORMALIZERS[column](pl.Series(targets))
    new_spellings = normal_forms.replace_strict(sources, targets, default=spellings)
    return new_spellings.alias(spellings.name), normal_forms.replace(sources, target_forms)


def _resolve_chains(
    file_name: str, column: str, rules: list[tuple[int, str, str]]
) -> dict[str, str]:
    lines, sources, targets = zip(*rules, strict=True)
    source_keys, target_keys = (
        NORMALIZERS[column](pl.Series(texts)) for texts in (sources, targets)
    )
    steps: dict[str, tuple[str, str, int]] = {}
    for line, source_key, target_key, target in zip(
        lines, source_keys, target_keys, targets, strict=True
    ):
        if source_key == target_key:  # The rules merge these anyway.
            continue
        if steps.setdefault(source_key, (target_key, target, line))[0] != target_key:
            raise InputError(f"{file_name}, line {line}: {source_key!r} has two different aliases")
    aliases = {}
    for source_key, (target_key, target, line) in steps.items():
        visited_keys = {source_key}
        while target_key in steps:
            if target_key in visited_keys:
                raise InputError(
                    f"{file_name}, line {line}: the aliases of {source_key!r} form a cycle"
                )
            visited_keys.add(target_key)
            target_key, target, _ = steps[target_key]
        aliases[source_key] = target
    return aliases
