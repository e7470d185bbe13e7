"""The entries of the manifest (run.json).

The dictionary keys are a stored format.
"""

import platform
from collections.abc import Mapping, Sequence
from typing import Any

import mrjob
import numpy as np
import polars as pl

from foldstat.core.redaction import redact_strings, redact_text
from foldstat.core.version import __version__
from foldstat.engine.driver import Driver, get_input_file_key
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.output.provenance import describe_file, is_literal_value
from foldstat.storage.base import File
from foldstat.storage.input_files import InputFile, list_input_files
from foldstat.storage.resolve import get_store

MAX_LISTED_REJECTS = 100
type ManifestEntries = list[dict[str, Any]]


def get_versions() -> dict[str, str]:
    modules: list[Any] = [mrjob, np, pl]
    libraries = {module.__name__: module.__version__ for module in modules}
    return {"foldstat": __version__, **libraries, "python": platform.python_version()}


def build_job_entry(
    job: Job, definition: Mapping[str, Any], result: Result, driver: Driver
) -> dict[str, Any]:
    return {
        "name": job.alias,
        "job": result.job,
        "options": {
            name: redact_strings(value)
            for name, value in job.get_declared_values().items()
            if is_literal_value(value)
        },
        "inputs": list(
            dict.fromkeys(
                redact_text(input_file.file.uri) for input_file in job.context.input.files
            )
        ),
        "rows": result.rows,
        "summary": result.summary,
        "notes": redact_strings(result.notes),
        "seconds": round(driver.seconds_by_job[job.alias], 3),
        "definition": definition,
        "rejects": [
            redact_strings({"file": reject.file, "line": reject.line, "cause": reject.cause})
            for reject in result.row_counts.rejects[:MAX_LISTED_REJECTS]
        ],
    }


def build_input_entries(jobs: Sequence[Job], driver: Driver) -> ManifestEntries:
    """Return one entry per input file of `jobs`; an archive's entry also lists its members."""
    members_by_uri: dict[str, dict[str, InputFile]] = {}
    for job in jobs:
        for input_file in job.context.input.files:
            members_by_uri.setdefault(input_file.file.uri, {})[input_file.member] = input_file
    entries = []
    for members in members_by_uri.values():
        input_files = list(members.values())
        member_entries = [_build_member_entry(input_file, driver) for input_file in input_files]
        entry = describe_file(input_files[0].file)
        entry["rows"] = sum(member["rows"] for member in member_entries)
        entry["reused"] = all(member["reused"] for member in member_entries)
        if input_files[0].member:
            entry["members"] = member_entries
        entries.append(entry)
    return entries


def build_lookup_entries(
    jobs: Sequence[Job], driver: Driver, previous_manifest: Mapping[str, Any]
) -> ManifestEntries:
    """Return one entry per side input of `jobs`.

    Data files get a row count, because they can be truncated too. The count in `previous_manifest`
    is reused if the fingerprint is unchanged.
    """
    rows_by_fingerprint = {
        entry["fingerprint"]: entry.get("rows") for entry in previous_manifest.get("lookups", [])
    }
    entries: dict[str, dict[str, Any]] = {}
    for job in jobs:
        for dest, names in job.get_side_input_paths().items():
            for file in (file for name in names for file in get_store(name).find_files(name)):
                entry = entries.setdefault(file.uri, describe_file(file))
                if f"--{dest.replace('_', '-')}" in job.source.file_options:
                    row_count = rows_by_fingerprint.get(file.fingerprint) or _count_lines(file)
                    entry["rows"] = rows_by_fingerprint[file.fingerprint] = row_count
                elif line_counts := [
                    count for key, count in driver.line_counts.items() if key[0] == file.uri
                ]:
                    entry["rows"] = sum(line_counts)
    return list(entries.values())


def _build_member_entry(input_file: InputFile, driver: Driver) -> dict[str, Any]:
    key = get_input_file_key(input_file)
    return {
        "name": input_file.member,
        "crc": f"{input_file.crc:08x}",
        "rows": driver.line_counts.get(key, 0),
        "reused": key not in driver.scanned_files,
    }


def _count_lines(file: File) -> int:
    line_count = 0
    for input_file in list_input_files(file):
        with input_file.open() as stream:
            while chunk := stream.read(1 << 20):
                line_count += chunk.count(b"\n")
    return line_count
