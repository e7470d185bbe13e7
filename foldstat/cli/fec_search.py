"""Find candidates and committees in the FEC's master files, by name or ID.

Every word of TEXT must start a word of the name. The files are cmYY.zip and cnYY.zip (or cm.txt and
cn.txt): by default those of every cycle in the current directory.

example:
  foldstat fec-search 'jane doe' data/
"""

import os
import re
import sys
from collections.abc import Sequence

import polars as pl

from foldstat.cli.parser import ToolParser
from foldstat.core.errors import UsageError
from foldstat.engine.result import Result
from foldstat.mappers.fec import files as fec_files
from foldstat.mappers.fec import masters
from foldstat.mappers.fec.recipients import CANDIDATE_ID_PATTERN, search_filers
from foldstat.output.files import print_result
from foldstat.storage.file_names import get_basename
from foldstat.storage.input_files import InputFile, list_input_files
from foldstat.storage.resolve import get_store

_MASTER_NAME = re.compile(r"c[mn](\d\d)?\.(zip|txt)(\.gz)?", re.I)
_COLUMNS = [
    *("id", "name", "kind", "party", "office", "candidate_state", "district", "election_year"),
    *("candidate", "committee_type", "designation", "cycle"),
]


def main(arguments: Sequence[str]) -> None:
    parser = ToolParser("fec-search", __doc__)
    parser.add_argument("text", metavar="TEXT", help="some words of a name, or an ID")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="master files, or their directory")
    for flag, stem in (("--committees", "cm"), ("--candidates", "cn")):
        parser.add_argument(
            flag, action="append", default=[], metavar="FILE", help=f"a {stem} file"
        )
    help_text = "(default: table on a terminal, else csv)"
    parser.add_argument("--format", choices=["table", "csv", "json"], help=help_text)
    args = parser.parse_intermixed_args(arguments)
    files_by_cycle = _find_master_files([*args.paths, *args.committees, *args.candidates] or ["."])
    tables = [
        search_filers(_read_filers(files), args.text).with_columns(cycle=pl.lit(cycle, pl.Int64))
        for cycle, files in files_by_cycle.items()
    ]
    is_candidate = pl.col("id").str.contains(CANDIDATE_ID_PATTERN)
    matches = (
        pl.concat(tables, how="diagonal")
        .with_columns(
            kind=pl.when(is_candidate).then(pl.lit("candidate")).otherwise(pl.lit("committee"))
        )
        .sort("kind", ~pl.col("is_exact"), "name", "id", "cycle")
        .select(pl.selectors.by_name(_COLUMNS, require_all=False))
    )
    result = Result({"n": len(matches)}, matches=matches)
    result.job = "fec-search"
    print_result(result, args.format, sys.stdout.buffer, sys.stdout.isatty(), None)


def _find_master_files(paths: Sequence[str]) -> dict[int | None, list[InputFile]]:
    """Return the files that `paths` name, and the master files directly in such directories."""
    files_by_cycle: dict[int | None, list[InputFile]] = {}
    for path in paths:
        is_directory = os.path.isdir(path) or path.endswith("/")
        pattern = os.path.join(path, "c[mn]*") if is_directory else path
        files = [
            file
            for file in get_store(pattern).find_files(pattern)
            if not is_directory or _MASTER_NAME.fullmatch(get_basename(file.name))
        ]
        if not files:
            raise UsageError(f"{path}: no cmYY.zip or cnYY.zip; see foldstat fetch fec")
        for file in files:
            cycle = fec_files.parse_cycle_from_name(file.name)
            files_by_cycle.setdefault(cycle, []).extend(list_input_files(file))
    return files_by_cycle


def _read_filers(files: Sequence[InputFile]) -> pl.DataFrame:
    is_candidate_file = [
        fec_files.identify_file_type(file) is fec_files.CANDIDATES for file in files
    ]
    candidate_files = [file for file, flag in zip(files, is_candidate_file, strict=True) if flag]
    committee_files = [
        file for file, flag in zip(files, is_candidate_file, strict=True) if not flag
    ]
    if not committee_files:
        raise UsageError(f"{files[0].name} needs the cm file of its cycle too")
    return masters.read_filers(committee_files, candidate_files)
