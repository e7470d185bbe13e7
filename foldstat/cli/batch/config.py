"""Parsing and validation of a batch file, and creation of its jobs.

Paths are relative to the working directory, which `open_batch_file` sets.
"""

import contextlib
import copy
import datetime
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from foldstat.core.errors import UsageError, suggest_name
from foldstat.core.redaction import redact_strings
from foldstat.job.base import Job
from foldstat.jobs import get_job_class
from foldstat.runners.factory import RUNNER_NAMES
from foldstat.storage.download import is_url
from foldstat.storage.resolve import get_store, is_stream, validate_outside_inputs

BATCH_FORMAT_VERSION = 1
DATE_PLACEHOLDER = "{date}"
_CAPTION_FLAGS = ("--title", "--source")
_JOB_NAME_PATTERN = re.compile(r"\w[\w-]{0,99}")


class BatchJobConfig(msgspec.Struct, forbid_unknown_fields=True):
    """One `[[job]]` table. The field names are its keys, so they are a stored format."""

    name: str
    run: str
    inputs: list[str] = []
    allow_shrink: bool = False
    changes: bool = False


class BatchConfig(msgspec.Struct, forbid_unknown_fields=True):
    """A batch file. The field names are its top-level keys, so they are a stored format."""

    output: str
    job: list[BatchJobConfig]
    inputs: list[str] = []
    state: str = ""
    downloads: str = "downloads"
    runner: str = ""
    profile: str = ""
    formats: list[Literal["csv", "json", "parquet", "xlsx"]] = msgspec.field(
        default_factory=lambda: ["csv"]
    )
    report: bool = True
    title: str = ""
    allow_shrink: bool = False
    version: int = BATCH_FORMAT_VERSION


@contextlib.contextmanager
def open_batch_file(file_name: str) -> Iterator[BatchConfig]:
    """Yield the configuration in `file_name`, with its directory as the working directory.

    Raises UsageError if the file is missing or invalid.
    """
    path = Path(file_name)
    if not path.is_file():
        raise UsageError(f"{file_name}: no such file")
    with _prefix_usage_errors(file_name):
        try:
            batch = _parse_config(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"this is not TOML in UTF-8: {error}") from error
    with contextlib.chdir(path.parent):
        yield batch


def create_jobs(
    batch: BatchConfig, file_name: str, date: datetime.date, must_exist: bool = True
) -> list[Job]:
    """Return the jobs of `batch`, each with its alias and its inputs set.

    Raises UsageError, prefixed with `file_name` and the key, if a command or an input is invalid
    or, with `must_exist`, an input is missing.
    """
    jobs = []
    for index, job_config in enumerate(batch.job):
        key = f"job[{index}]"
        with _prefix_usage_errors(f"{file_name}: {key}.run (job {job_config.name!r})"):
            job = _parse_job_command(substitute_date(job_config.run, date))
            if job.options.args and job_config.inputs:
                raise UsageError("it names inputs, and so does `inputs`; keep one of them")
            side_inputs = [path for paths in job.get_side_input_paths().values() for path in paths]
            _validate_inputs([*job.options.args, *side_inputs], must_exist)
        if not job.options.args:
            inputs_key = f"{key}.inputs" if job_config.inputs else "inputs"
            with _prefix_usage_errors(f"{file_name}: {inputs_key}"):
                inputs = [substitute_date(name, date) for name in job_config.inputs or batch.inputs]
                job.options = copy.replace(job.options, args=inputs)
                if not job.options.args:
                    raise UsageError(f"job {job_config.name!r} has none")
                _validate_inputs(job.options.args, must_exist)
        directories = {"output": substitute_date(batch.output, date), "state": batch.state}
        with _prefix_usage_errors(file_name):
            for directory_key, directory in directories.items():
                if directory:
                    validate_outside_inputs(directory, job.options.args, directory_key)
        job.alias = job_config.name
        jobs.append(job)
    return jobs


def build_job_definitions(batch: BatchConfig) -> dict[str, Any]:
    """Return each job's `run` and `inputs` by name, with `{date}` intact and URLs redacted."""
    return {
        job.name: redact_strings(
            {"run": shlex.split(job.run), "inputs": job.inputs or batch.inputs}
        )
        for job in batch.job
    }


def substitute_date(text: str, date: datetime.date) -> str:
    return text.replace(DATE_PLACEHOLDER, date.isoformat())


def list_changed_flags(job: Job) -> list[str]:
    """Return the flags with non-default values, excluding `job.option_declarations`."""
    values = vars(job.options)
    declarations = job.option_declarations
    return [
        action.option_strings[-1]
        for action in job.arg_parser._actions
        if action.option_strings
        and action.dest not in declarations
        and values.get(action.dest) not in (action.default, None, False, [], {})
    ]


def _parse_config(table: dict[str, Any]) -> BatchConfig:
    """Convert the TOML `table`; raise UsageError, naming the key, if it is invalid."""
    if table.get("version", BATCH_FORMAT_VERSION) != BATCH_FORMAT_VERSION:
        raise UsageError(f"version: this foldstat reads version {BATCH_FORMAT_VERSION}")
    try:
        batch = msgspec.convert(table, BatchConfig)
    except msgspec.ValidationError as error:
        raise UsageError(_format_validation_error(str(error))) from error
    for key in ("output", "job", "formats", "downloads"):
        if not getattr(batch, key):
            raise UsageError(f"{key}: it is empty")
    for key in ("output", "state", "downloads"):
        value = getattr(batch, key)
        with _prefix_usage_errors(key):
            get_store(value)  # Validates the URI scheme.
            if re.search(
                r"[{}]", value.replace(DATE_PLACEHOLDER, "") if key == "output" else value
            ):
                raise UsageError(
                    f"only {DATE_PLACEHOLDER} is filled in, and only in output, inputs and run"
                )
    if batch.runner not in ("", *RUNNER_NAMES):
        raise UsageError(f"runner: choose from {', '.join(RUNNER_NAMES)}")
    if batch.profile and batch.runner in ("", "embedded"):
        raise UsageError("profile: it is for a cluster, so set runner too")
    used_names = {"run"}  # Reserved: the JSON output of a job named "run" would be run.json.
    for index, job_config in enumerate(batch.job):
        name = job_config.name
        with _prefix_usage_errors(f"job[{index}].name"):
            if not _JOB_NAME_PATTERN.fullmatch(name):
                raise UsageError(f"{name!r} names files, so use letters, digits, - and _")
            if name.casefold() in used_names:
                raise UsageError(f"{name!r} is taken")
        used_names.add(name.casefold())
    return batch


def _format_validation_error(message: str) -> str:
    """Rewrite msgspec's `message` in TOML terminology, with the key first."""
    cause, _, key_path = message.partition(" - at `$.")
    key_path = key_path.rstrip("`")
    if match := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", cause):
        problem, field_name = match.groups()
        key = f"{key_path}.{field_name}".lstrip(".")
        if problem == "missing required":
            return f"{key}: this key is missing"
        if not key_path and field_name == "changes":
            return f"{key}: this key belongs in a [[job]]"
        if key_path and field_name in BatchConfig.__struct_fields__:
            return f"{key}: this key belongs above the first [[job]]"
        valid_keys = (BatchJobConfig if key_path else BatchConfig).__struct_fields__
        return f"{key}: there is no such key; {suggest_name(field_name, valid_keys)}"
    if key_path.startswith("formats["):
        return f"{key_path}: choose from csv, json, parquet, xlsx"
    hint = "; each job begins with [[job]]" if key_path == "job" else ""
    return f"{key_path}: {cause.lower().replace('`', '').replace('object', 'table')}{hint}"


def _parse_job_command(command: str) -> Job:
    """Return the job of a `run` value; raise UsageError if `command` is invalid in a batch."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise UsageError(str(error).lower()) from error
    if arguments[:1] == ["foldstat"]:
        arguments = arguments[1:]
    if not arguments or {"-h", "--help", "--version"} & set(arguments):
        raise UsageError("give a job and its options, as in 'donor-totals --by state'")
    job = get_job_class(arguments[0])(arguments[1:])
    if flags := [flag for flag in list_changed_flags(job) if flag not in _CAPTION_FLAGS]:
        raise UsageError(f"{flags[0]} cannot be given here: the batch decides where and how to run")
    job.validate_usage()
    return job


def _validate_inputs(names: Sequence[str], must_exist: bool) -> None:
    """Raise UsageError for a stream or, with `must_exist`, a non-URL name that matches no file."""
    for name in names:
        if is_stream(name):
            raise UsageError(f"{name}: a batch reads files, not a pipe")
        if must_exist and not is_url(name) and not get_store(name).find_files(name):
            raise UsageError(f"{name}: no such file, and no file in or matching it")


@contextlib.contextmanager
def _prefix_usage_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{prefix}: {error}") from error
