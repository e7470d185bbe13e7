"""User-defined jobs, task failures and interrupted runs on the cluster runners."""

import signal
from pathlib import Path
from unittest import mock

import pytest
from cluster.support import (
    FAULTY_JOB,
    GIFTS,
    on_emr,
    parametrize_runners,
    start_script,
    wait_for_outcome,
    wait_until,
)
from helpers import ROOT, assert_command_fails

SMALL_BLOCKS = "--block-bytes 30000 --format json"


@pytest.fixture
def start_faulty_job(tmp_path):
    for name in ("pids", "tmp"):
        (tmp_path / name).mkdir()
    arguments = (GIFTS, "--pid-dir", tmp_path / "pids")
    return lambda runner_options: start_script(
        FAULTY_JOB, f"{runner_options} {SMALL_BLOCKS}", *arguments, TMPDIR=str(tmp_path / "tmp")
    )


def list_temporary_files(tmp_path):
    return [*(tmp_path / "tmp").iterdir(), *(tmp_path / "shared").glob("*")]


@parametrize_runners("local", "hadoop", "emr")
def test_documented_job_matches_the_embedded_runner(runner_options):
    example = ROOT / "docs" / "large_gifts.py"
    expected = wait_for_outcome(start_script(example, f"--least 500 {SMALL_BLOCKS}", GIFTS)).json
    assert (
        wait_for_outcome(
            start_script(example, f"--least 500 {SMALL_BLOCKS} {runner_options}", GIFTS)
        ).json
        == expected
    )


def test_documented_job_runs_on_separate_spark_executors(spark):
    import pyspark

    example = ROOT / "docs" / "large_gifts.py"
    spark_home = pyspark.__path__[0]
    runner_options = (
        f"{spark.replace('local[2]', 'local-cluster[2,1,1024]')} -D spark.master.rest.enabled=false"
    )
    actual = wait_for_outcome(
        start_script(example, f"{SMALL_BLOCKS} {runner_options}", GIFTS, SPARK_HOME=spark_home)
    )
    assert actual.json == wait_for_outcome(start_script(example, SMALL_BLOCKS, GIFTS)).json


def test_a_killed_task_is_retried_and_counts_once(spark, start_faulty_job, tmp_path):
    actual = wait_for_outcome(
        start_faulty_job(f"{spark.replace('local[2]', 'local[2,2]')} --fault die-once")
    ).json
    assert any((tmp_path / "pids").iterdir())
    assert actual == wait_for_outcome(start_faulty_job("")).json
    assert not list_temporary_files(tmp_path)


@parametrize_runners("local", "hadoop")
def test_task_killed_on_every_attempt_fails_the_run(runner_options, start_faulty_job, tmp_path):
    actual = wait_for_outcome(start_faulty_job(f"{runner_options} --fault die"))
    assert (actual.status, actual.out) == (1, "")
    assert "killed by signal 9" in actual.err or "failed with code 137" in actual.err
    assert "Traceback" not in actual.err and not list_temporary_files(tmp_path)


@parametrize_runners("local")
def test_task_exception_is_reported_by_the_launcher(runner_options, start_faulty_job):
    actual = wait_for_outcome(start_faulty_job(f"{runner_options} --fault raise"))
    assert (actual.status, actual.err) == (
        1,
        "foldstat: a task failed: ValueError: injected fault\n",
    )


@parametrize_runners("hadoop", "emr")
def test_malformed_row_error_gives_the_original_file_and_line(runner_options, tmp_path):
    lines = GIFTS.read_bytes().splitlines(keepends=True)
    lines[776] = b"too|short\n"
    (path := tmp_path / "gifts.txt").write_bytes(b"".join(lines))
    assert f"{path}, line 777: 2 fields" in assert_command_fails(
        65, f"donor-totals {runner_options} {SMALL_BLOCKS}", path
    )


@on_emr
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda outputs: [*outputs, outputs[0]], "repeated: [0]"),
        (lambda outputs: outputs[:1], "lost: [1]"),
    ],
)
def test_repeated_or_lost_output_is_an_error(emr, node, transform, message):
    node.transform_mapper_outputs = transform
    assert message in assert_command_fails(1, f"donor-totals {emr} {SMALL_BLOCKS}", GIFTS)


@parametrize_runners("hadoop")
def test_version_mismatch_on_a_node_fails_the_run(runner_options):
    with mock.patch("foldstat.runners.cluster.get_package_versions", lambda: {"polars": "0.1"}):
        assert "and the launcher 0.1" in assert_command_fails(
            1, f"donor-totals {runner_options}", GIFTS
        )


@parametrize_runners("local", "hadoop", "spark")
def test_sigint_terminates_tasks_and_removes_temporary_files(
    runner_options, start_faulty_job, tmp_path
):
    process = start_faulty_job(f"{runner_options} --fault hang")
    wait_until(lambda: any((tmp_path / "pids").iterdir()), process)
    process.send_signal(signal.SIGINT)
    actual = wait_for_outcome(process, timeout_seconds=60)
    assert (actual.status, actual.out, actual.err) == (130, "", "")
    wait_until(
        lambda: not any(is_running(pid_file.name) for pid_file in (tmp_path / "pids").iterdir())
    )
    assert not list_temporary_files(tmp_path)


def is_running(process_id):
    try:
        return "zombie" not in Path(f"/proc/{process_id}/status").read_text()
    except OSError:
        return False
