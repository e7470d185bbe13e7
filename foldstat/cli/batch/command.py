"""foldstat batch FILE.toml"""

import argparse
import copy
import datetime
import sys
from collections.abc import Sequence

from foldstat.cli.batch import config
from foldstat.cli.batch.run import BatchRun
from foldstat.cli.parser import ToolParser
from foldstat.core.errors import UsageError
from foldstat.job.base import Job
from foldstat.mappers.source import Source
from foldstat.output import messages
from foldstat.runners.factory import create_runner

DESCRIPTION = """\
Run the jobs of a TOML file over one scan, and write their tables, report.html and run.json.
Paths in the file are relative to it:

  inputs = ["downloads/indiv24.zip"]
  output = "reports/{date}"
  state = "state"

  [[job]]
  name = "committees"
  run = "donor-totals --by committee"

After FILE may come -r, --profile, --workers, --memory, --dry-run, -q and mrjob's options."""
_UNSUPPORTED_FLAGS = {
    "--format",
    "--output",
    "--output-dir",
    "--rejects",
    "--state-dir",
    "--mapper",
    "--combiner",
    "--reducer",
    "--live",
    "--live-window",
    "--title",
    "--source",
}


class Batch(Job):
    """Holds the runner options that a batch's jobs share. `get_name` derives "batch" from it."""

    source = Source
    jobs: Sequence[Job] = ()

    def list_input_names(self) -> list[str]:
        return [name for job in self.jobs for name in job.list_input_names()]


def main(arguments: Sequence[str]) -> None:
    parser = ToolParser("batch", DESCRIPTION)
    parser.add_argument("file", metavar="FILE.toml")
    parser.add_argument("--date", type=_parse_date, help="what {date} stands for (default: today)")
    parser.add_argument("--no-state", action="store_true", help="recompute the kept states")
    parser.add_argument(
        "--allow-shrink", action="store_true", help="accept a job or an input that has lost rows"
    )
    parser.add_argument(
        "--adopt-output", action="store_true", help="replace the output of another batch"
    )
    options, runner_arguments = parser.parse_known_args(arguments)
    with config.open_batch_file(options.file) as batch:
        batch.allow_shrink |= options.allow_shrink
        if options.no_state:
            if not batch.state:
                raise UsageError(f"--no-state: {options.file} keeps no state")
            runner_arguments.append("--no-state")
        launcher = _create_launcher(options.file, batch, runner_arguments)
        messages.set_log_level(launcher.options.quiet)
        with messages.record_warnings() as warnings, create_runner(launcher) as runner:
            date = options.date or datetime.date.today()
            run = BatchRun(batch, options.file, runner, date, warnings, options.adopt_output)
            launcher.jobs = run.jobs
            results = run.execute()
    lines = []
    for job, result in zip(run.jobs, results, strict=True):
        lines += [f"{job.alias}: note: {note}" for note in result.notes]
        lines.append(f"{job.alias}: {result.row_counts}")
        if changes := run.changes_by_job.get(job.alias):
            lines.append(f"{job.alias}: {changes.format_sentences()}")
    lines.append(f"wrote {run.display_path}")
    if run.is_backfill:
        lines.append("`latest` is unchanged, since it refers to a later date")
    if not launcher.options.quiet:
        print(*map(messages.sanitize_message, lines), sep="\n", file=sys.stderr)


def _create_launcher(file_name: str, batch: config.BatchConfig, arguments: Sequence[str]) -> Batch:
    """Return the job that configures the runner; `arguments` override the runner of `batch`.

    Raises UsageError if `arguments` contain an input, an output or a job's option.
    """
    job_class: type[Batch] = Batch
    launcher = job_class(arguments)
    if not launcher.options.runner:
        profile = launcher.options.profile or batch.profile or None
        launcher.options = copy.replace(
            launcher.options, runner=batch.runner or None, profile=profile
        )
    flags = [flag for flag in config.list_changed_flags(launcher) if flag in _UNSUPPORTED_FLAGS]
    declared_values = launcher.get_declared_values()
    flags += [f"--{name.replace('_', '-')}" for name, value in declared_values.items() if value]
    if invalid_arguments := [*launcher.options.args, *flags]:
        raise UsageError(
            f"{invalid_arguments[0]}: inputs, outputs and the jobs' options go in {file_name}"
        )
    launcher.validate_usage()
    return launcher


def _parse_date(text: str) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(text).date()
    except ValueError as error:
        raise argparse.ArgumentTypeError("write it as 2024-10-31") from error
