"""Helpers that run the CLI, locate test data and compare results."""

import contextlib
import io
import json
import math
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from foldstat.cli import main as cli

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "data_samples"
COMMAND = str(Path(sys.executable).with_name("foldstat"))


@dataclass
class CommandOutcome:
    """The exit status, stdout and stderr of one command."""

    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def get_real_data_path(relative_path):
    """Return the path of a real data file outside the repository; skip the test if absent."""
    data_path = ROOT.parent / "shared" / "data" / relative_path
    if not data_path.exists():
        pytest.skip("the real data in ../shared/data is absent")
    return data_path


def load_reference_values(directory):
    """Return the parsed expected.json of the real data set in `directory`."""
    return json.loads(get_real_data_path(f"{directory}/expected.json").read_text())


def build_arguments(command, *extra_args):
    """Split `command` with shell syntax and append `extra_args` (such as paths) verbatim."""
    return [*shlex.split(command), *map(str, extra_args)]


def run_command(command, *extra_args, stdin=b""):
    """Run the CLI entry point in this process, which is ten times faster than a subprocess."""
    streams = [io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin, b"", b"")]
    with (
        mock.patch.multiple(sys, stdin=streams[0], stdout=streams[1], stderr=streams[2]),
        mock.patch("signal.signal"),
        mock.patch("logging.basicConfig"),
    ):
        try:
            status = cli.main(build_arguments(command, *extra_args))
        except SystemExit as exit_error:
            status = exit_error.code
    for stream in streams[1:]:
        stream.flush()
    return CommandOutcome(status, *(stream.buffer.getvalue().decode() for stream in streams[1:]))


def run_in_subprocess(command, *extra_args, stdin=b"", **run_options):
    """Run the installed executable in a subprocess; `run_options` go to `subprocess.run`."""
    arguments = [COMMAND, *build_arguments(command, *extra_args)]
    completed = subprocess.run(
        arguments, input=stdin, capture_output=True, timeout=600, **run_options
    )
    return CommandOutcome(
        completed.returncode, completed.stdout.decode(), completed.stderr.decode()
    )


def get_json_result(command, *extra_args, stdin=b""):
    """Run `command`, assert exit status 0 and return the parsed JSON result."""
    return run_command(command, *extra_args, "--format", "json", stdin=stdin).json


def get_table_rows(command, *extra_args, stdin=b""):
    """Run `command`, assert exit status 0 and return the rows of the first result table."""
    return next(iter(get_json_result(command, *extra_args, stdin=stdin)["tables"].values()))


def assert_command_fails(status, command, *extra_args, stdin=b""):
    """Assert that `command` exits with `status` and empty stdout, and return its stderr."""
    outcome = run_command(command, *extra_args, stdin=stdin)
    assert (outcome.status, outcome.out) == (status, ""), outcome.err
    assert outcome.err.startswith("foldstat: ")
    return outcome.err


def list_case_commands():
    """Return the commands in tests/cases/, whose paths are relative to data_samples/."""
    files = sorted((ROOT / "tests" / "cases").glob("*.txt"))
    lines = [line.strip() for file in files for line in file.read_text().splitlines()]
    return [line for line in lines if line and not line.startswith("#")]


def chdir_to_samples():
    return contextlib.chdir(SAMPLES)


def assert_json_close(actual, expected, tolerance=1e-9, where="result"):
    """Assert that two JSON values are equal, with floats compared within `tolerance`.

    `tolerance` is both relative and absolute. `where` labels the value in failure messages.
    """
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        for key in expected:
            assert_json_close(actual[key], expected[key], tolerance, f"{where}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_json_close(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(expected, float) and actual is not None:
        is_close = math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)
        assert is_close or (math.isnan(actual) and math.isnan(expected)), (where, actual, expected)
    else:
        assert actual == expected, (where, actual, expected)
