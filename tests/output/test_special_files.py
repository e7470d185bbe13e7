"""Output to devices, pipes and descriptors.

A device is reached only through a descriptor, so that a bug cannot replace a node in /dev.
"""

import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from helpers import COMMAND, assert_command_fails, run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/full")
JOB = "group-by in.csv --of v --stats sum --max-rejects 1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("v\n1\nx\n2\n")


@pytest.fixture
def full_device_descriptor():
    """A descriptor on which every write fails with ENOSPC, and whose link names no real node."""
    try:
        os.mknod("full", 0o20600, os.stat("/dev/full").st_rdev)
        descriptor = os.open("full", os.O_WRONLY)
    except PermissionError:  # Then /dev is not writable either.
        if os.access("/dev", os.W_OK):
            pytest.skip("device nodes cannot be created here")
        descriptor = os.open("/dev/full", os.O_WRONLY)
    yield descriptor
    os.close(descriptor)


@pytest.mark.parametrize(
    ("name", "options", "parse"),
    [
        ("pipe", "", pl.read_csv),
        ("pipe.parquet", "", pl.read_parquet),
        ("pipe", "--format json", lambda data: pl.DataFrame(*json.load(data)["tables"].values())),
    ],
)
def test_output_is_written_through_a_fifo(tmp_path, name, options, parse):
    os.mkfifo(name)
    with open(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        outcome = run_command(f"{JOB} -o {name} {options}")
        assert (outcome.status, outcome.out) == (0, ""), outcome.err
        assert parse(io.BytesIO(reader.read()))["sum"].to_list() == [3]
    assert (tmp_path / name).is_fifo()


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("directory", ["/proc/self/fd", "/dev/fd"])
def test_descriptor_link_shares_the_offset(tmp_path, mode, directory):
    with open("job.log", mode, buffering=0) as log:
        log.write(b"before\n")
        target = f"{directory}/{log.fileno()}"
        assert run_command(f"{JOB} -o {target} --rejects {target}").status == 0
        log.write(b"after\n")
    text = (tmp_path / "job.log").read_text()
    assert text.startswith(f"before\n{run_command(JOB).out}file,line,cause\nin.csv,3,")
    assert text.endswith("\nafter\n")


def test_unusable_descriptor_is_refused():
    with open("in.csv", "rb") as reader, open("in.csv", "ab") as appender:
        assert "not writable" in assert_command_fails(2, f"{JOB} -o /dev/fd/{reader.fileno()}")
        assert "also an input" in assert_command_fails(2, f"{JOB} -o /dev/fd/{appender.fileno()}")
    assert "closed" in assert_command_fails(2, f"{JOB} -o /dev/fd/999")


@pytest.mark.parametrize("extension", ["csv", "json", "parquet"])
def test_full_device_fails_and_replaces_nothing(tmp_path, full_device_descriptor, extension):
    os.symlink(f"/dev/fd/{full_device_descriptor}", f"out.{extension}")
    (tmp_path / "rejects.csv").write_text("old")
    # The output exceeds the stream's buffer, so that the write fails inside the format's library.
    pl.select(v=pl.int_range(30_000).hash() // 4).write_csv("in.csv")
    message = assert_command_fails(1, f"rows in.csv -o out.{extension} --rejects rejects.csv")
    assert f"No space left on device: 'out.{extension}'" in message
    assert (tmp_path / "rejects.csv").read_text() == "old"


def test_pipe_without_a_reader_fails():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb"):
        message = assert_command_fails(1, f"{JOB} -o out.csv --rejects /dev/fd/{write_descriptor}")
    assert "the reader closed it" in message and not os.path.exists("out.csv")


@pytest.mark.slow  # Each case starts a process.
def test_unwritable_standard_streams_give_no_traceback(full_device_descriptor):
    full = f">&{full_device_descriptor}"
    no_space = "foldstat: [Errno 28] No space left on device: 'standard output'\n"
    expected_outcomes = {
        f"{JOB} {full}": (1, no_space),
        f"{JOB} --format json {full}": (1, no_space),
        f"--version {full}": (1, no_space),
        f"group-by --version {full}": (1, no_space),
        f"{JOB} >&-": (1, "foldstat: [Errno 9] Bad file descriptor: 'standard output'\n"),
        "rows in.csv -q -o out.csv >&-": (0, ""),
        f"{JOB} 2>&-": (0, ""),
        f"{JOB} 2{full}": (1, ""),
        f"no-such-job 2{full}": (2, ""),
    }

    def run_shell(arguments):
        process = subprocess.run(
            ["bash", "-c", f'"$0" {arguments}', COMMAND],
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            pass_fds=[full_device_descriptor],
        )
        return arguments, (process.returncode, process.stderr)

    with ThreadPoolExecutor(2) as pool:
        assert dict(pool.map(run_shell, expected_outcomes)) == expected_outcomes
