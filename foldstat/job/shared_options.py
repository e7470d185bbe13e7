"""The options that every job has for its output and for how it runs."""

from collections.abc import Collection
from typing import Any

from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.core.version import __version__
from foldstat.job import option_types
from foldstat.runners.factory import add_runner_options


def add_output_options(group: Any, has_chart: bool) -> None:
    group.add_argument(
        "--format",
        choices=["table", "csv", "json"],
        help="of standard output (default: table on a terminal, else csv)",
    )
    group.add_argument(
        "-o", "--output", metavar="FILE", help="write a .csv, .json, .parquet, .xlsx or .html file"
    )
    group.add_argument("--output-dir", metavar="DIR", help="write every table as DIR/NAME.csv")
    group.add_argument("--rejects", metavar="FILE", help="list the unreadable rows in a CSV file")
    if has_chart:
        group.add_argument(
            "--plot", metavar="FILE", help="draw the chart as .png, .svg, .pdf or .html"
        )


def add_later_options(outputs: Any, running: Any, job_flags: Collection[str]) -> None:
    """Declare the options that 0.1.0 lacked, except those that a user's job has as `job_flags`."""

    def add_option(group: Any, flag: str, dest: str, **settings: Any) -> None:
        group.set_defaults(**{dest: None})
        if flag not in job_flags:
            group.add_argument(flag, dest=dest, **settings)

    for flag, dest, metavar, text in (
        ("--map", "result_map", "FILE", "map a result by state as .png, .svg, .pdf or .html"),
        ("--title", "result_title", "TEXT", "of the chart, map, report or workbook"),
        ("--source", "result_source", "TEXT", "their source line (default: agency and period)"),
    ):
        add_option(outputs, flag, dest, metavar=metavar, help=text)
    text = "have the tasks write the first table as parts in --output-dir"
    add_option(outputs, "--parts", "part_format", choices=["csv", "parquet"], help=text)
    add_option(
        running,
        "--memory",
        "memory_limit",
        type=option_types.parse_memory_size,
        metavar="SIZE",
        help="past it, groups go to scratch files in --local-tmp-dir DIR "
        "(default: half of the machine's or container's)",
    )


def add_run_options(group: Any) -> None:
    add_runner_options(group)
    group.add_argument(
        "--workers",
        type=option_types.parse_positive_integer,
        metavar="N",
        help="cores to use (default: all)",
    )
    group.add_argument(
        "--block-bytes",
        type=option_types.parse_positive_integer,
        metavar="N",
        help="bytes to parse at a time",
    )
    group.add_argument(
        "--state-dir", metavar="DIR", help="keep states there, and re-read only what has changed"
    )
    group.add_argument("--no-state", action="store_true", help="recompute the kept states")
    help_text = "read a pipe as it fills, and show the result this often"
    group.add_argument("--live", type=option_types.parse_seconds, metavar="SECONDS", help=help_text)
    help_text = "with --live: use only the rows that arrived this recently"
    group.add_argument(
        "--live-window", type=option_types.parse_seconds, metavar="SECONDS", help=help_text
    )
    for stage, description in (
        ("mapper", "read data and print states"),
        ("combiner", "merge states"),
        ("reducer", "merge states and print the result"),
    ):
        flag, dest = f"--{stage}", f"run_{stage}"
        group.add_argument(flag, dest=dest, action="store_true", help=f"one stage: {description}")
    group.add_argument("-q", "--quiet", action="store_true", help="print no progress or notes")
    group.add_argument("--version", action="version", version=f"foldstat {__version__}")


def validate_shared_options(options: Options) -> None:
    """Raise UsageError for an option of every job, or of mrjob, that the run would ignore."""
    if options.live_window and not options.live:
        raise UsageError("--live-window needs --live")
    stage_count = options.run_mapper + options.run_combiner + options.run_reducer
    if stage_count > 1:
        raise UsageError("give only one of --mapper, --combiner and --reducer")
    if options.run_spark:
        raise UsageError("--spark is for mrjob's Spark steps; run on Spark with -r spark")
    if options.step_num:
        raise UsageError(f"--step-num {options.step_num}: a job has only step 0")
    if options.deprecated:
        raise UsageError("--deprecated is for --help")
    if options.verbose and options.runner in (None, "embedded"):
        raise UsageError("--verbose prints the log of mrjob's runners; choose one with -r")
    if options.workers and options.num_cores not in (None, options.workers):
        raise UsageError("--workers and --num-cores set the same value; give only one")
    if options.cat_output is False and (
        options.format or not (options.output or options.output_dir)
    ):
        raise UsageError("--no-cat-output needs -o or --output-dir, and no --format")
