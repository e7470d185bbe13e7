"""What an FEC source loads beside its input: master files, aliases and the recipients."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.core.wire import Record
from foldstat.mappers.fec import masters
from foldstat.mappers.fec.aliases import Aliases, read_aliases
from foldstat.mappers.fec.masters import FileFinder
from foldstat.storage.input_files import InputFile
lazy from foldstat.mappers.fec.recipients import COMMITTEE_ID, describe_recipient, resolve_recipient

# The options of the built-in jobs whose values name columns.
_COLUMN_OPTIONS = (
    "by",
    "where",
    "derive",
    "keep",
    "of",
    "formula",
    "vars",
    "distinct",
    "sort",
    "on",
)
_MASTER_FILES = {"committees": "cm", "candidates": "cn"}


class SideInputs(Record):
    # For each cycle of the input: `masters.read_filers`.
    filers_by_cycle: list[tuple[int | None, pl.DataFrame]] = field(default_factory=list)
    found_names: list[str] = field(default_factory=list)  # Of master files beside the input.
    aliases: Aliases = field(default_factory=dict)
    recipient_names: dict[str, str] = field(default_factory=dict)  # Of `--recipient`, by ID.
    recipients_by_filer: dict[str, str] = field(default_factory=dict)  # Their IDs.

    def list_lookup_columns(self) -> list[str]:
        return self.filers_by_cycle[0][1].columns[1:] if self.filers_by_cycle else []

    def get_all_filers(self) -> pl.DataFrame | None:
        """Return the filers of every cycle, the latest last."""
        tables = [filers for _, filers in self.filers_by_cycle]
        return pl.concat(tables) if tables else None

    def list_filer_ids(self, condition: pl.Expr) -> list[str]:
        """Return the IDs whose row in a master file meets `condition`."""
        filers = self.get_all_filers()
        return [] if filers is None else filers.filter(condition)["id"].to_list()

    def list_campaign_ids(self) -> list[str]:
        """Return the IDs of the candidates, and of their principal and authorized committees."""
        return self.list_filer_ids(pl.col("candidate") != masters.NO_CANDIDATE)

    def may_be_joint(self, filer_id: str) -> bool:
        """Return False if the master files list `filer_id`, and not as a joint committee."""
        return not self.list_filer_ids((pl.col("id") == filer_id) & masters.flag_participants())

    def list_notes(self) -> list[str]:
        notes = [
            describe_recipient(self.get_all_filers(), recipient_id, name)
            for recipient_id, name in self.recipient_names.items()
        ]
        if self.found_names:
            notes.append(f"Names and parties are from {', '.join(self.found_names)}.")
        return notes


def list_named_columns(options: Mapping[str, Any], *option_names: str) -> set[str]:
    """Return the words, outside quoted text, of `option_names` or of all that name columns."""
    values = [options.get(name) or [] for name in option_names or _COLUMN_OPTIONS]
    text = " ".join(value if isinstance(value, str) else " ".join(value) for value in values)
    return list_words(text)


def list_words(sql: str) -> set[str]:
    """Return the words of `sql` outside quoted text, in lower case."""
    return set(re.findall(r"\w+", re.sub(r"'[^']*'", " ", sql.lower())))


def load_side_inputs(
    options: Mapping[str, Any],
    find_files: FileFinder,
    cycles_by_file: Sequence[tuple[InputFile, int | None]],
    needs_masters: bool,
) -> SideInputs:
    """Load the files that `options` name, and if `needs_masters`, those beside the input.

    Raises UsageError if `--recipient` is unknown or ambiguous.
    """
    side_inputs = SideInputs()
    cycles = sorted({cycle for _, cycle in cycles_by_file}, key=lambda cycle: cycle or 0) or [None]
    files: dict[str, dict[int | None, list[InputFile]]] = {}
    for option, stem in _MASTER_FILES.items():
        if options.get(option):
            files[option] = masters.assign_to_cycles(
                find_files(options[option]), cycles, f"--{option}"
            )
        elif needs_masters and (option == "committees" or "committees" in files):
            names = masters.find_sibling_names(cycles_by_file, stem, stem)
            if len(names) == len(cycles):
                files[option] = {cycle: find_files(name) for cycle, name in names.items()}
                side_inputs.found_names += sorted(set(names.values()))
    if "committees" in files:
        side_inputs.filers_by_cycle = [
            (
                cycle,
                masters.read_filers(
                    files["committees"][cycle], files.get("candidates", {}).get(cycle, [])
                ),
            )
            for cycle in cycles
        ]
    elif "candidates" in files:
        raise UsageError("--candidates needs --committees, which links gifts to candidates")
    if options.get("aliases"):
        side_inputs.aliases = read_aliases(find_files(options["aliases"])[0])
    for text in options.get("recipient") or []:
        _add_recipient(side_inputs, text)
    return side_inputs


def _add_recipient(side_inputs: SideInputs, text: str) -> None:
    has_candidates = "candidate_name" in side_inputs.list_lookup_columns()
    if not has_candidates and not COMMITTEE_ID.fullmatch(text.strip().upper()):
        raise UsageError(
            f"--recipient {text!r} needs --committees cmYY.zip and --candidates cnYY.zip, or those "
            "files beside the input; a committee's ID needs neither"
        )
    recipient_id, name, filer_ids = resolve_recipient(side_inputs.get_all_filers(), text)
    if not side_inputs.recipients_by_filer.keys().isdisjoint(filer_ids):
        raise UsageError(f"--recipient {text!r} is part of another --recipient")
    side_inputs.recipient_names[recipient_id] = name
    side_inputs.recipients_by_filer |= dict.fromkeys(filer_ids, recipient_id)
