import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import SAMPLES, CommandOutcome, build_arguments

GIFTS = SAMPLES / "fec" / "itcont.txt"
SERVICES = SAMPLES / "medicare" / "services_2023.csv"
FAULTY_JOB = Path(__file__).with_name("faulty_job.py")
# One xdist worker runs all EMR tests, so the node is installed once.
on_emr = pytest.mark.xdist_group("emr")


def parametrize_runners(*runners):
    """Return a mark that runs a test with `runner_options` set for each of `runners`."""
    params = [pytest.param(name, marks=[on_emr] if name == "emr" else []) for name in runners]
    return pytest.mark.parametrize("runner_options", params, indirect=True)


def start_script(script, options, *arguments, **env):
    command = [sys.executable, script, *build_arguments(options, *arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | env, text=True, **pipes)


def wait_for_outcome(process, timeout_seconds=300):
    try:
        out, err = process.communicate(timeout=timeout_seconds)
    finally:
        process.kill()
    return CommandOutcome(process.returncode, out, err)


def wait_until(condition, process=None):
    for _ in range(3000):
        if condition():
            return
        assert not process or process.poll() is None, process.communicate()
        time.sleep(0.1)
    pytest.fail("timed out waiting for the condition")


def list_keys(s3, prefix=""):
    return [
        entry["Key"]
        for entry in s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    ]


def compute_hadoop_partition(key, reducer_count):
    """Return the partition of Hadoop's HashPartitioner for a Text with the bytes `key`."""
    hash_code = 1  # As in WritableComparator.hashBytes, whose bytes are signed.
    for byte in memoryview(key).cast("b"):
        hash_code = 31 * hash_code + byte
    return (hash_code & 0x7FFFFFFF) % reducer_count
