"""The Python API."""

import copy
import csv
import functools
import io
import os
from collections.abc import Iterable
from typing import Any

from foldstat.core.errors import UsageError
from foldstat.engine.job_code import validate_not_loading
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.job.launcher import create_driver
from foldstat.job.reporting import validate_run
from foldstat.jobs import get_job_class
from foldstat.output import files
from foldstat.runners.factory import create_runner
lazy from foldstat.output import report

_SQL_OPTIONS = ("where", "derive")  # A list of these repeats the option.
type Path = str | os.PathLike[str]


def run(job: str | type[Job], *inputs: Path | Iterable[Path], **options: Any) -> Result:
    """Run `job` on `inputs`, and return its result.

    For example:

        result = run("donor-totals", "indiv24.zip", by=["employer", "party"], min_total=25000)
        result.table  # A Polars frame.

    It does not print the result, but writes the files that options such as `output`, `plot` and
    `save` name.

    Args:
        job: The name of a built-in job, as on the command line, or a subclass of `Job`.
        inputs: Files, directories, globs, or s3:// and hdfs:// URIs, or iterables of these.
            "-" is standard input.
        options: The command's options, with `_` for `-`. A trailing `_` is dropped, for names
            that are Python keywords. A list or tuple becomes comma-separated values (or repeats
            `where` or `derive`), True sets a flag, and None or False omits the option.

    Returns:
        The `Result`, with every table loaded into memory as a Polars frame. A notebook
        displays its tables, notes and chart.

    Raises:
        UsageError: The job, an option or a column is unknown or invalid, there is no input, or
            the options select `--live` or a single stage.
        InputError: The data is unreadable, has more than `max_rejects` rejected rows, or allows
            no result.
        FoldstatError: The run failed for another reason. It is the base class of both.
        OSError: Reading or writing a file failed.
    """
    validate_not_loading()
    arguments = [
        _format_argument(name, item)
        for name, value in options.items()
        for item in (value if name in _SQL_OPTIONS and isinstance(value, list | tuple) else [value])
        if _is_option_set(item)
    ]
    job_class = get_job_class(job) if isinstance(job, str) else job
    instance = job_class(arguments)
    paths = [
        os.fspath(path)
        for item in inputs
        for path in ([item] if isinstance(item, str | os.PathLike) else item)
    ]
    if not paths:
        raise UsageError('no input: name a file, or "-" for standard input')
    instance.options = copy.replace(instance.options, args=paths)
    if instance.options.live or instance.is_task():
        raise UsageError("--live and the single stages are for the command, in a pipe")
    validate_run(instance)
    with create_runner(instance) as runner:
        result = create_driver(instance, runner).run_jobs([instance])[0]
        files.write_targets(result, instance.options, instance.list_input_names())
        result.tables = {name: result[name] for name in result.tables}
    result.render_html = functools.partial(_render_html, result)
    return result


def _render_html(result: Result) -> str:
    """Import the report's libraries only when a notebook displays `result`."""
    return report.render_notebook_fragment(result)


def _is_option_set(value: Any) -> bool:
    return value is not None and value is not False


def _format_argument(name: str, value: Any) -> str:
    """Return the command-line argument for the keyword argument `name=value`."""
    flag = "--" + name.rstrip("_").replace("_", "-")
    if isinstance(value, list | tuple):
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="").writerow(value)
        value = buffer.getvalue()
    if len(name) == 1:
        return f"-{name}{value}"
    return flag if value is True else f"{flag}={value}"
