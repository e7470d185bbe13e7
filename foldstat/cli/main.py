"""Dispatch of the command line to a job or a tool, by its first argument."""

import importlib
import sys
from collections.abc import Sequence
lazy import inspect

from foldstat.core.errors import UsageError
from foldstat.core.version import __version__
from foldstat.job.command_line import INPUT_HELP
from foldstat.job.launcher import run_with_exit_status
from foldstat.jobs import get_job_class, list_job_names

# Maps each command that is not a job to the module that defines its `main`, and to its help text.
TOOLS = {
    "batch": ("batch.command", "Run the jobs of a TOML file over one scan, and write a report."),
    "brfss-variables": ("brfss_variables", "Find a BRFSS variable, with its years and codes."),
    "emr": ("emr", "Check an AWS account before a run on Amazon EMR."),
    "fec-search": ("fec_search", "Find the ID of a candidate or a committee."),
    "fetch": ("fetch.command", "Download the agencies' files, or any other."),
    "schedule": ("schedule.command", "Print what to install so that a batch runs by itself."),
}


def main(arguments: Sequence[str]) -> int:
    """Run the command in `arguments`, and return its exit status."""
    return run_with_exit_status(lambda: _dispatch_command(list(arguments)))


def format_overview() -> str:
    """Return the top-level help: the jobs grouped by subject, followed by the tools."""
    groups: dict[str, dict[str, str]] = {}
    for name in list_job_names():
        job_class = get_job_class(name)
        summary = (inspect.getdoc(job_class) or "").partition("\n")[0]
        groups.setdefault(job_class.subject, {})[name] = summary
    groups = dict(sorted(groups.items()))
    groups["Tools"] = {name: summary for name, (_, summary) in TOOLS.items()}
    lines = ["usage: foldstat JOB [INPUT ...] [options]", "", INPUT_HELP]
    for subject, summaries in groups.items():
        if summaries:
            lines += ["", f"{subject}:"]
            lines += [f"  {name:<23}{summary}" for name, summary in summaries.items()]
    return "\n".join([*lines, "", "foldstat JOB --help gives a job's options and an example.", ""])


def _dispatch_command(arguments: list[str]) -> None:
    match arguments:
        case []:
            sys.stderr.write(format_overview())
            raise UsageError("name a job")
        case ["--help" | "-h" | "help"]:
            sys.stdout.write(format_overview())
        case ["--version"]:
            print(f"foldstat {__version__}")
        case [name, *command_arguments] if name in TOOLS:
            importlib.import_module(f"foldstat.cli.{TOOLS[name][0]}").main(command_arguments)
        case [name, *command_arguments]:
            get_job_class(name)(command_arguments).execute()
