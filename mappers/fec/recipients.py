"""Finding candidates and committees by ID or by name."""

import re

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.mappers.fec.masters import NO_CANDIDATE

COMMITTEE_ID = re.compile(r"C\d{8}")
CANDIDATE_ID_PATTERN = r"^[HSP]\d\w{7}$"
_MAX_LISTED_MATCHES = 12
_RACE_COLUMNS = ["office", "candidate_state", "election_year"]


def search_filers(filers: pl.DataFrame, text: str) -> pl.DataFrame:
    """Return the `filers` whose ID is `text`, or whose `name` has a word that starts with each of
    its words. `is_exact` tells whether the name has just those words.
    """
    words = re.findall(r"\w+", text.upper().replace("'", ""))
    candidate_name = pl.selectors.by_name("candidate_name", require_all=False)
    rows = filers.with_columns(name=pl.coalesce("committee_name", candidate_name))
    name = pl.col("name").str.replace_all("'", "")
    has_words = pl.all_horizontal(bool(words), *(name.str.contains(rf"\b{word}") for word in words))
    is_exact = name.str.extract_all(r"\w+").list.sort() == pl.lit(sorted(words), pl.List(pl.String))
    has_id = pl.col("id") == text.strip().upper()
    return rows.filter(has_id | has_words).with_columns(is_exact=has_id | is_exact)


def resolve_recipient(filers: pl.DataFrame | None, text: str) -> tuple[str, str, list[str]]:
    """Return the ID and the name of the recipient `text`, and the IDs that its money is under.

    Those of a candidate are its own, and its principal and authorized committees'. Raises
    UsageError unless `text` identifies exactly one.
    """
    matches = (
        pl.DataFrame() if filers is None else search_filers(filers, text).unique("id", keep="last")
    )
    if matches.is_empty():
        if COMMITTEE_ID.fullmatch(committee_id := text.strip().upper()):
            return committee_id, committee_id, [committee_id]
        raise UsageError(f"--recipient {text!r} matches no candidate or committee; see fec-search")
    assert filers is not None
    is_candidate = pl.col("id").str.contains(CANDIDATE_ID_PATTERN)
    # A candidate's own committees often have their name, which is not an ambiguity.
    matches = matches.filter(is_candidate | ~pl.col("candidate").is_in(pl.col("id").implode()))
    if len(exact_matches := matches.filter("is_exact")) == 1:
        matches = exact_matches
    if len(matches) > 1:
        listed = matches.sort(~is_candidate, "name", "id").head(_MAX_LISTED_MATCHES)
        details = pl.when(is_candidate).then(pl.concat_str(_RACE_COLUMNS, separator=" "))
        line = pl.concat_str(pl.lit(""), "id", "name", details, separator="  ", ignore_nulls=True)
        lines = listed.select(line).to_series()
        raise UsageError(
            f"--recipient {text!r} matches {len(matches)}; give one ID (fec-search lists all):\n"
            + "\n".join(lines)
        )
    recipient_id, name = matches["id", "name"].row(0)
    committee_ids = filers.filter(pl.col("candidate") == recipient_id)["id"]
    return recipient_id, name, sorted({recipient_id, *committee_ids})


def describe_recipient(filers: pl.DataFrame | None, recipient_id: str, name: str) -> str:
    """Return a note that names the recipient, and the candidate of a campaign committee."""
    if filers is None or name == recipient_id:
        return f"The recipient is {recipient_id}."
    candidate_id = filers.filter(id=recipient_id)["candidate"].last()
    note = f"The recipient is {name} ({recipient_id})"
    if candidate_id in (recipient_id, NO_CANDIDATE):
        return f"{note}."
    return f"{note}, one committee of the candidate {candidate_id!s}; fec-search finds others."
