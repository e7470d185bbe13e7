"""The files and the processes that a run leaves after SIGKILL."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import run_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs flock and /proc")

TEMPORARY_FILES_SCRIPT = """
from foldstat.storage.temporary import create_scratch_directory, open_replacement
with create_scratch_directory(".") as directory, open_replacement("other.csv"):
    (directory / "rows").mkdir()
    print(flush=True)
    input()
"""
SUBPROCESS_SCRIPT = """
from foldstat.runners.processes import SubprocessManager
manager = SubprocessManager()
print(*(manager.start_process(["sleep", "30"]).pid for _ in range(2)), flush=True)
input()
"""
POOL_SCRIPT = """
import os, time
from foldstat.stats.timeseries import workers
with workers.start_pool(2) as pool_id:
    pool = workers._pools[pool_id]
    pid = pool.submit(os.getpid).result()
    for _ in range(2):
        pool.submit(time.sleep, 30)
    print(pid, flush=True)
    input()
"""


@contextmanager
def run_until_killed(script):
    """Yield the first line that `script` prints, and kill its process when the block exits."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.kill()


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_temporary_files_are_deleted_only_after_their_process_has_died(tmp_path, monkeypatch):
    def run_and_list_files():
        outcome = run_command("rows -o out.csv --local-tmp-dir .", stdin=b"v\n1\n")
        assert outcome.status == 0, outcome.err
        return set(os.listdir()) - {"out.csv"}

    monkeypatch.chdir(tmp_path)
    os.mkdir("foldstat-notes")
    with run_until_killed(TEMPORARY_FILES_SCRIPT):
        names = set(os.listdir())
        assert len(names) == 3 and run_and_list_files() == names
    assert run_and_list_files() == {"foldstat-notes"}


@pytest.mark.parametrize(
    "script",
    [SUBPROCESS_SCRIPT, pytest.param(POOL_SCRIPT, marks=pytest.mark.slow)],
    ids=["tasks", "pool"],
)
def test_workers_exit_with_their_parent(script):
    with run_until_killed(script) as line:
        pids = list(map(int, line.split()))
        assert pids and all(map(is_running, pids))
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
