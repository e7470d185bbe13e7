"""The runner options, and the creation of the runner that `-r NAME` selects."""

import argparse
import importlib
from typing import Any

from mrjob.job import MRJob

from foldstat.core.errors import UsageError
from foldstat.engine.runner import Runner
from foldstat.runners import mrjob_internals
lazy from foldstat.runners.dry_run import DryRunner

# The module and constructor of each runner. Only the selected one is imported, for a fast start-up.
_RUNNER_CONSTRUCTORS = {
    "embedded": ("runners.embedded", "EmbeddedRunner"),
    "inline": ("runners.simulated", "InlineRunner"),
    "local": ("runners.simulated", "LocalRunner"),
    "hadoop": ("runners.hadoop", "HadoopRunner"),
    "spark": ("runners.spark", "SparkRunner"),
    "emr": ("runners.emr.single_node", "create_emr_runner"),
}
RUNNER_NAMES = list(_RUNNER_CONSTRUCTORS)
DEFAULT_MAX_HOURS = 4.0


def parse_hours(text: str) -> float:
    if not 0.25 <= (hours := float(text)) <= 24 * 30:
        raise argparse.ArgumentTypeError("must be from 0.25 to 720")
    return hours


def add_runner_options(group: Any) -> None:
    group.add_argument(
        "-r",
        "--runner",
        choices=RUNNER_NAMES,
        help="where to run (default: embedded, on all cores); with --help, lists mrjob's options",
    )
    group.add_argument(
        "--profile",
        metavar="NAME",
        help="single, small, graviton, large, spot or pooled for EMR, hadoop, spark, "
        "or an mrjob configuration file",
    )
    help_text = f"an EMR cluster shuts itself down after this long (default: {DEFAULT_MAX_HOURS:g})"
    group.add_argument("--max-hours", type=parse_hours, metavar="HOURS", help=help_text)
    help_text = "print the plan of splits, and EMR's request, and run nothing"
    group.add_argument("--dry-run", action="store_true", help=help_text)


def validate_runner_options(launcher: MRJob) -> None:
    """Raise UsageError for an option that the selected runner would ignore."""
    options = launcher.options
    runner_name = options.runner or "embedded"
    if runner_name == "embedded" and (options.profile or options.conf_paths):
        flag = "--profile" if options.profile else "-c"
        raise UsageError(f"{flag} is for a cluster; choose one with -r emr, -r hadoop or -r spark")
    if runner_name == "embedded" and not launcher.is_task():
        for flag in mrjob_internals.list_specified_runner_flags(launcher):
            if flag not in ("--local-tmp-dir", "--num-cores"):
                raise UsageError(f"{flag} is an option of mrjob's runners; choose one with -r")
    if options.max_hours and runner_name != "emr":
        raise UsageError("--max-hours is for -r emr")
    if options.step_output_dir or options.max_output_files:
        raise UsageError("--step-output-dir and --max-output-files mean nothing to these jobs")
    if (options.cleanup or options.cleanup_on_failure) and runner_name in ("inline", "local"):
        raise UsageError(
            f"-r {runner_name} always removes its temporary files; leave out --cleanup"
        )
    if launcher.is_task() and (runner_name != "embedded" or options.dry_run):
        flag = "--dry-run" if options.dry_run else "-r"
        raise UsageError(f"{flag} is for a whole run, not one stage")


def create_runner(launcher: MRJob) -> Runner:
    """Return the runner that the options of `launcher` select. Raises UsageError if invalid."""
    validate_runner_options(launcher)
    options = launcher.options
    module_name, constructor_name = _RUNNER_CONSTRUCTORS[options.runner or "embedded"]
    constructor = getattr(importlib.import_module(f"foldstat.{module_name}"), constructor_name)
    runner: Runner = constructor(launcher)
    if options.dry_run:
        return DryRunner(runner)
    return runner
