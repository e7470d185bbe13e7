"""Writes a job's result where its options say."""

from typing import IO

from foldstat.engine.job_code import validate_not_loading
from foldstat.engine.result import Result
from foldstat.job.command_line import CommandLineJob
from foldstat.output import files, messages


def validate_run(job: CommandLineJob) -> None:
    """Raise UsageError for wrong usage, and for an output that is unwritable or is an input."""
    validate_not_loading()
    job.validate_usage()
    files.validate_targets(job.options, job.list_input_names())


def write_result(job: CommandLineJob, result: Result, out: IO[bytes]) -> None:
    """Write the files that the options name, and to `out` what belongs on standard output."""
    options = job.options
    files.write_targets(result, options, job.list_input_names())
    has_stdout_format = options.format and not files.is_output_format_unnamed(options)
    if has_stdout_format or options.cat_output or not (options.output or options.output_dir):
        row_limit = getattr(options, "top", None)
        with files.name_write_errors(files.STDOUT_NAME):
            files.print_result(result, options.format, out, job.stdout.isatty(), row_limit)


def write_notes(job: CommandLineJob, result: Result) -> None:
    """Write the notes and row counts to standard error; with `--quiet`, only the rejected rows."""
    row_counts = result.row_counts
    if not job.options.quiet:
        lines = [*(f"note: {note}" for note in result.notes), str(row_counts)]
    elif row_counts.rejects:
        lines = [messages.WARNING_PREFIX + messages.format_rejects_warning(row_counts)]
    else:
        return
    job.stderr.write("".join(f"{messages.sanitize_message(line)}\n" for line in lines).encode())
    job.stderr.flush()
