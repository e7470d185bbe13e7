"""foldstat fetch fec|brfss|medicare YEARS, fetch prices TICKER, and fetch URL."""

import argparse
import datetime
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from foldstat.cli.fetch import agencies, prices
from foldstat.cli.parser import ToolParser
from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.formatting import sanitize_text
from foldstat.core.redaction import redact_url
from foldstat.job import option_types
from foldstat.output.files import open_output
from foldstat.output.formats import write_csv
from foldstat.output.progress import show_progress
from foldstat.output.special_files import is_special_file
from foldstat.storage import download
from foldstat.storage.base import File
from foldstat.storage.local import LocalStore
from foldstat.storage.temporary import create_scratch_directory

DESCRIPTION = """\
Download files and print their paths. A download resumes, retries, and is skipped if unchanged.

  foldstat fetch fec 2024          gifts, committees and candidates of a cycle
  foldstat fetch brfss 2011-2014
  foldstat fetch medicare 2023     by provider and service
  foldstat fetch URL ...
  foldstat fetch prices SPY --url 'https://example.org/{ticker}.csv?a={from}&b={to}'"""
_AGENCIES = ("fec", "brfss", "medicare")
_DEFAULT_START_DATE = datetime.date(1900, 1, 1)
_SUBJECT_SPECIFIC_OPTIONS = {  # Maps an argparse dest to its flag and the subjects that accept it.
    "files": ("--files", ["fec"]),
    "mirror": ("--mirror", _AGENCIES),
    "output": ("-o", ["prices", "URL"]),
    "url": ("--url", ["prices"]),
    "start": ("--from", ["prices"]),
    "end": ("--to", ["prices"]),
    "date_format": ("--date-format", ["prices"]),
}


def main(arguments: Sequence[str]) -> None:
    args = _build_parser().parse_intermixed_args(arguments)
    subject, *operands = args.positionals
    if download.is_url(subject):
        subject, operands = "URL", args.positionals
    elif subject not in (known_subjects := [*_AGENCIES, "prices"]):
        suggestion = suggest_name(subject, known_subjects)
        raise UsageError(f"{subject!r} is no http:// or https:// address; {suggestion}")
    for dest, (flag, subjects) in _SUBJECT_SPECIFIC_OPTIONS.items():
        if getattr(args, dest) and subject not in subjects:
            raise UsageError(f"{flag} does not apply to fetch {subject}")
    if args.output and (args.output_dir or len(operands) > 1):
        raise UsageError("-o names one file; for several, give --output-dir alone")
    for name in filter(None, (args.output, args.output_dir)):
        if "://" in name:
            raise UsageError(f"{name}: downloads go to a local directory")
    if subject == "prices":
        _fetch_prices(operands, args)
        return
    urls = list(
        dict.fromkeys(operands if subject == "URL" else _list_agency_urls(subject, operands, args))
    )
    targets = [_resolve_target_path(download.derive_file_name(url), args) for url in urls]
    if len(set(targets)) < len(targets):
        raise UsageError("two addresses end in the same name; fetch them one by one, with -o")
    for url, target in zip(urls, targets, strict=True):
        if is_special_file(str(target)):
            raise UsageError(f"{target}: a download needs a regular file, not a device or a pipe")
        progress_factory = functools.partial(show_progress, quiet=args.quiet)
        is_new = download.download_file(url, target, progress_factory, force=args.force)
        _print_outcome(target, f"{target.stat().st_size:,} bytes" if is_new else "unchanged", args)


def _build_parser() -> argparse.ArgumentParser:
    parser = ToolParser("fetch", DESCRIPTION)
    add_argument = parser.add_argument
    parse_date = datetime.date.fromisoformat
    add_argument("positionals", nargs="+", metavar="WHAT")
    add_argument("--output-dir", metavar="DIR", help="where to put the files (default: here)")
    add_argument("-o", "--output", metavar="FILE", help="the name of a single file")
    add_argument("--force", action="store_true", help="download anew, over any file of that name")
    add_argument("--mirror", metavar="URL", help="a server with the same paths as the agency's")
    help_text = (
        f"fec: some of {', '.join(agencies.FEC_FILE_TYPES)} (default: indiv,cm,cn,weball,webk)"
    )
    add_argument("--files", type=option_types.parse_names, metavar="A,B", help=help_text)
    help_text = (
        "prices: an address or file, with {ticker}, {from} and {to}, or {to:%%Y%%m%%d}, {to:epoch}"
    )
    add_argument("--url", metavar="TEMPLATE", help=help_text)
    add_argument(
        "--from", dest="start", type=parse_date, metavar="DATE", help="prices: the first day"
    )
    add_argument(
        "--to",
        dest="end",
        type=parse_date,
        metavar="DATE",
        help="prices: the last day (default: today)",
    )
    add_argument(
        "--date-format", metavar="FORMAT", help="prices: of the source (default: %%Y-%%m-%%d)"
    )
    add_argument("-q", "--quiet", action="store_true", help="print no progress or notes")
    return parser


def _list_agency_urls(
    agency: str, year_arguments: Sequence[str], args: argparse.Namespace
) -> list[str]:
    def apply_mirror(url: str) -> str:
        mirror_url = (args.mirror or "").rstrip("/")
        return re.sub(r"^https?://[^/]+", lambda match: mirror_url or match[0], url)

    if agency == "fec":
        file_types = args.files or ["indiv", "cm", "cn", "weball", "webk"]
        for file_type in file_types:
            if file_type not in agencies.FEC_FILE_TYPES:
                suggestion = suggest_name(file_type, agencies.FEC_FILE_TYPES)
                raise UsageError(f"--files {file_type}: {suggestion}")
        cycles = agencies.parse_years(year_arguments, 1979, step=2)
        return [
            apply_mirror(agencies.build_fec_url(cycle, file_type))
            for cycle in cycles
            for file_type in file_types
        ]
    if agency == "brfss":
        return [
            apply_mirror(agencies.build_brfss_url(year))
            for year in agencies.parse_years(year_arguments, 2000)
        ]
    years = agencies.parse_years(year_arguments, 2013)
    with _provide_local_file(apply_mirror(agencies.CMS_CATALOGUE_URL)) as catalogue:
        urls_by_year = agencies.parse_medicare_catalogue(Path(catalogue.uri).read_bytes())
    if missing_years := [year for year in years if year not in urls_by_year]:
        raise InputError(
            f"CMS lists no file for {missing_years[0]}; "
            f"it has {min(urls_by_year)} to {max(urls_by_year)}"
        )
    return [apply_mirror(urls_by_year[year]) for year in years]


def _fetch_prices(tickers: Sequence[str], args: argparse.Namespace) -> None:
    if not tickers or not args.url:
        raise UsageError("fetch prices needs a ticker and --url TEMPLATE (see --help)")
    if len(tickers) > 1 and "{ticker}" not in args.url:
        raise UsageError("--url needs {ticker}, or every ticker would get the same prices")
    start = args.start or _DEFAULT_START_DATE
    end = args.end or datetime.date.today()
    if start > end:
        raise UsageError("--from is after --to")
    if args.output and not args.output.lower().endswith(".csv"):
        raise UsageError(f"-o {args.output}: the name must end in .csv")
    is_url = download.is_url(args.url)
    escape = functools.partial(quote, safe="") if is_url else str
    for ticker in tickers:
        target = _resolve_target_path(re.sub(r"[^\w.=-]", "_", ticker).lstrip("._-") + ".csv", args)
        is_replaced = target.exists() and not is_special_file(str(target))
        if is_replaced and not args.force and not _has_return_columns(target):
            raise UsageError(f"{target} is not from fetch prices; move it, or give --force")
        with _provide_local_file(
            prices.expand_url_template(args.url, ticker, start, end, escape)
        ) as file:
            rows, dropped_count = prices.load_prices(
                file, start, end, args.date_format or "%Y-%m-%d"
            )
        with open_output(str(target)) as stream:
            write_csv([rows], stream)
        _print_outcome(
            target, f"{len(rows):,} days; {dropped_count:,} blank, zero or repeated left out", args
        )


def _has_return_columns(path: Path) -> bool:
    """Return whether the header of `path` ends with the columns that `fetch prices` adds."""
    with open(path, "rb") as stream:
        return stream.readline(1 << 16).strip().endswith(",".join(prices.RETURN_COLUMNS).encode())


@contextmanager
def _provide_local_file(path_or_url: str) -> Iterator[File]:
    """Yield the local file at `path_or_url`, or a temporary download if it is a URL.

    Raises UsageError if a local path is not a file.
    """
    with create_scratch_directory() as directory:
        path = Path(path_or_url).expanduser()
        if download.is_url(path_or_url):
            path = Path(directory, "content")
            download.download_file(path_or_url, path)
        elif not path.is_file():
            raise UsageError(f"{path_or_url}: no such file")
        yield LocalStore().find_files(str(path))[0].replace(name=redact_url(path_or_url))


def _resolve_target_path(name: str, args: argparse.Namespace) -> Path:
    return Path(args.output or Path(args.output_dir or "", name)).expanduser()


def _print_outcome(target: Path, outcome: str, args: argparse.Namespace) -> None:
    print(target, flush=True)
    if not args.quiet:
        print(sanitize_text(f"{target.name}: {outcome}"), file=sys.stderr)
