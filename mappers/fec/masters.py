"""The master files of committees (cm) and candidates (cn), as columns of each recipient."""

import posixpath
from collections.abc import Callable, Sequence

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.mappers.fec import files as fec_files
from foldstat.storage.input_files import InputFile, PipeInput
from foldstat.storage.resolve import get_store

type FileFinder = Callable[[str], list[InputFile]]

NO_PARTY = "no party"
NO_CANDIDATE = "no candidate"
COMMITTEE_COLUMNS = ["committee_name", "candidate", "committee_type", "designation"]
CANDIDATE_COLUMNS = [
    "candidate_name",
    "party",
    "lean",
    "office",
    "candidate_state",
    "district",
    "election_year",
]
DEFAULT_LABELS = {"party": NO_PARTY, "lean": NO_PARTY, "candidate": NO_CANDIDATE}
_LEAN_BY_PARTY = {"DEM": "DEM", "DFL": "DEM", "REP": "REP"} | dict.fromkeys(
    ["UNK", "NNE", NO_PARTY], NO_PARTY
)
_COMMITTEE_FIELDS = {
    "id": "CMTE_ID",
    "committee_name": "CMTE_NM",
    "committee_type": "CMTE_TP",
    "designation": "CMTE_DSGN",
    "committee_party": "CMTE_PTY_AFFILIATION",
    "candidate_id": "CAND_ID",
}
_CANDIDATE_FIELDS = {
    "candidate_id": "CAND_ID",
    "candidate_name": "CAND_NAME",
    "candidate_party": "CAND_PTY_AFFILIATION",
    "office": "CAND_OFFICE",
    "candidate_state": "CAND_OFFICE_ST",
    "district": "CAND_OFFICE_DISTRICT",
    "election_year": "CAND_ELECTION_YR",
}


def find_sibling_names(
    cycles_by_file: Sequence[tuple[InputFile, int | None]], prefix: str, stem: str
) -> dict[int | None, str]:
    """Return the file `prefix`YY.zip or `stem`.txt beside each cycle's input, if there is one."""
    cycles_by_directory: dict[str, set[int | None]] = {}
    for input_file, cycle in cycles_by_file:
        if not isinstance(input_file, PipeInput):
            cycles_by_directory.setdefault(posixpath.dirname(input_file.file.name), set()).add(
                cycle
            )
    names_by_cycle: dict[int | None, str] = {}
    for directory, cycles in cycles_by_directory.items():
        for cycle in cycles:
            basenames = (
                [f"{prefix}{cycle % 100:02}.{suffix}" for suffix in ("zip", "txt")] if cycle else []
            )
            if len(cycles) == 1:  # Its name does not tell its cycle.
                basenames.append(f"{stem}.txt")
            paths = (posixpath.join(directory, basename) for basename in basenames)
            if path := next((path for path in paths if get_store(path).find_files(path)), None):
                names_by_cycle.setdefault(cycle, path)
    return names_by_cycle


def assign_to_cycles(
    master_files: Sequence[InputFile], cycles: Sequence[int | None], flag: str
) -> dict[int | None, list[InputFile]]:
    """Return the given `master_files` of each of the input's `cycles`.

    A single file applies to all cycles, as does one whose name has none. Raises UsageError if
    there are files for several cycles, but none for one of `cycles`.
    """
    named_cycles = [fec_files.parse_cycle_from_name(file.file.name) for file in master_files]
    if len(set(named_cycles)) == 1:
        return {cycle: list(master_files) for cycle in cycles}
    files_by_cycle = {}
    for cycle in cycles:
        pairs = zip(master_files, named_cycles, strict=True)
        files_by_cycle[cycle] = [file for file, named in pairs if named in (cycle, None)]
        if not files_by_cycle[cycle]:
            raise UsageError(f"{flag} names no file of the {cycle} cycle")
    return files_by_cycle


def read_filers(
    committee_files: Sequence[InputFile], candidate_files: Sequence[InputFile]
) -> pl.DataFrame:
    """Return one row per committee and candidate: its `id`, and the COMMITTEE_COLUMNS.

    With `candidate_files`, it has the CANDIDATE_COLUMNS too.
    """
    rows = fec_files.read_master_file(committee_files, fec_files.COMMITTEES, _COMMITTEE_FIELDS)
    # Only principal (P) and authorized (A) committees raise money for a candidate, although
    # party committees may have a CAND_ID too.
    rows = rows.with_columns(is_authorized=pl.col("designation").is_in(["P", "A"]))
    is_authorized = pl.col("is_authorized")
    candidate = pl.when(is_authorized).then("candidate_id").fill_null(NO_CANDIDATE)
    if not candidate_files:
        return rows.with_columns(candidate=candidate).select("id", *COMMITTEE_COLUMNS)
    candidates = fec_files.read_master_file(
        candidate_files, fec_files.CANDIDATES, _CANDIDATE_FIELDS
    )
    # Spending for or against a candidate names the candidate's own ID.
    candidate_rows = candidates.select("candidate_id", id="candidate_id", is_authorized=True)
    rows = pl.concat([rows, candidate_rows], how="diagonal")
    rows = rows.join(candidates, on="candidate_id", how="left", maintain_order="left")
    party = pl.coalesce("committee_party", "candidate_party", pl.lit(NO_PARTY))
    own_columns = [name for name in CANDIDATE_COLUMNS if name in _CANDIDATE_FIELDS]
    return rows.with_columns(
        pl.when(is_authorized).then(pl.col(own_columns)),
        candidate=candidate,
        party=party,
        lean=party.replace_strict(_LEAN_BY_PARTY, default="other"),
    ).select("id", *COMMITTEE_COLUMNS, *CANDIDATE_COLUMNS)


def flag_participants() -> pl.Expr:
    """Return whether a row of `read_filers` is not a joint fundraising committee."""
    return pl.col("designation").ne_missing("J")


def read_summaries(input_files: Sequence[InputFile]) -> tuple[str, pl.DataFrame]:
    """Return what a summary file lists ("committee" or "candidate"), and its rows.

    They have the `id`, and the `individual_cents` that it has received, itemized or not.
    """
    file_type = fec_files.identify_file_type(input_files[0])
    if file_type not in (fec_files.COMMITTEE_SUMMARIES, fec_files.CANDIDATE_SUMMARIES):
        raise UsageError(f"--summary {input_files[0].name}: give the cycle's webk or weball file")
    key, fields = "committee", {"id": "CMTE_ID", "dollars": "INDV_CONTRIB"}
    if file_type is fec_files.CANDIDATE_SUMMARIES:
        key, fields = "candidate", {"id": "CAND_ID", "dollars": "TTL_INDIV_CONTRIB"}
    rows = fec_files.read_master_file(input_files, file_type, fields)
    cents = (pl.col("dollars").cast(pl.Float64, strict=False) * 100).round().cast(pl.Int64)
    return key, rows.select("id", individual_cents=cents)
