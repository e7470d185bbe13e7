"""The shrink check: a run's row counts against those in the manifest of the last good run."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from foldstat.core.errors import InputError

log = logging.getLogger(__name__)

MAX_ROW_LOSS_FRACTION = 0.05
type Entry = Mapping[str, Any]


def validate_no_shrinkage(current: Entry, previous: Entry, exempt_jobs: Collection[str]) -> None:
    """Raise InputError if a file or a job lost more than `MAX_ROW_LOSS_FRACTION` of its rows.

    `current` and `previous` are manifests. The used rows of `exempt_jobs` are not compared. Logs
    a warning for a file that is no longer read, and for a loss in a job that has been redefined.
    """
    if previous:
        _validate_file_rows(current, previous)
        jobs = [job for job in current["jobs"] if job["name"] not in exempt_jobs]
        _validate_used_rows(jobs, previous)


def _validate_file_rows(current: Entry, previous: Entry) -> None:
    entries = [*current["inputs"], *current["lookups"]]
    entries_by_name = {entry["name"]: entry for entry in entries}
    entries_by_address = {_get_address(entry): entry for entry in entries}
    for section in ("inputs", "lookups"):
        for previous_entry in previous[section]:
            entry = entries_by_name.get(previous_entry["name"])
            if not entry:
                # Its name changes with {date}, and that of a download with the URL's query.
                address = _get_address(previous_entry)
                entry = entries_by_address.get(address.replace(previous["date"], current["date"]))
                if not entry:
                    log.warning("warning: %s was read by the last good run, and not now", address)
                if not entry or section == "inputs":  # The jobs' used rows cover these.
                    continue
            previous_count = previous_entry.get("rows", 0)
            if "rows" in entry and _has_shrunk(entry["rows"], previous_count):
                raise InputError(
                    f"{_get_address(entry)} has shrunk to {entry['rows']:,} rows from "
                    f"{previous_count:,} in the last good run, so nothing was written; if that is "
                    "right, run once with --allow-shrink, or set allow_shrink = true"
                )


def _validate_used_rows(jobs: Sequence[Entry], previous: Entry) -> None:
    previous_jobs = {job["name"]: job for job in previous["jobs"]}
    for job in jobs:
        if not (previous_job := previous_jobs.get(job["name"])):
            continue
        used_count, previous_count = job["rows"]["used"], previous_job["rows"]["used"]
        if not _has_shrunk(used_count, previous_count):
            continue
        description = (
            f"job {job['name']!r} has shrunk to {used_count:,} used rows (of "
            f"{job['rows']['read']:,} read) from {previous_count:,} (of "
            f"{previous_job['rows']['read']:,}) in the last good run, of {previous['date']}"
        )
        if _is_redefined(job, previous_job):
            log.warning("warning: %s; its run or inputs have changed since", description)
        else:
            raise InputError(
                f"{description}, so nothing was written; if that is right, run once with "
                "--allow-shrink, or set allow_shrink = true in that [[job]]"
            )


def _is_redefined(job: Entry, previous_job: Entry) -> bool:
    key = "definition" if "definition" in previous_job else "job"  # Release 0.1.0 has only "job".
    return bool(job[key] != previous_job[key])


def _has_shrunk(row_count: int, previous_row_count: int) -> bool:
    return row_count < previous_row_count * (1 - MAX_ROW_LOSS_FRACTION)


def _get_address(entry: Entry) -> str:
    return str(entry["origin"] or entry["name"])
