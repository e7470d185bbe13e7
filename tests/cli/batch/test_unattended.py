import errno
import hashlib
import itertools
import json
import os
import resource
import shutil
import threading
import time

import pytest
from batching import (
    JOBS,
    install_audit_listener,
    run_batch,
    run_single_job,
    write_batch,
    write_gifts,
)
from helpers import assert_command_fails, run_command, run_in_subprocess

from foldstat.cli.batch import local_output, ownership

SINGLE_JOB = {"donors": JOBS["donors"]}
CREATION_EVENTS = {"os.mkdir", "os.symlink", "os.rename"}
MUTATION_EVENTS = CREATION_EVENTS | {"os.remove", "os.rmdir"}


def is_open_for_writing(event, args):
    return event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)


@pytest.fixture
def published_batch(tmp_path):
    """Run a batch once, add an unmanaged file to its output, and append rows to its input.

    Return the batch file and the expected CSV before and after the append.
    """
    (batch_directory := tmp_path / "home").mkdir()
    gifts = write_gifts(tmp_path / "a.txt", 0, 400)
    batch_file = write_batch(batch_directory, SINGLE_JOB, inputs=[str(gifts)], state="state")
    run_batch(batch_file, "--date", "2024-01-01")
    (batch_directory / "reports/2024-01-01/notes.txt").write_text("mine")
    old_csv = run_single_job("donor-totals", gifts)
    return batch_file, old_csv, run_single_job("donor-totals", write_gifts(gifts))


def assert_output_complete(directory, *accepted_csvs):
    file_sizes = json.loads((directory / "run.json").read_text())["files"]
    assert file_sizes == {"donors.csv": (directory / "donors.csv").stat().st_size}
    assert (directory / "donors.csv").read_text() in accepted_csvs


def assert_next_run_recovers(batch_directory, old_csv, new_csv):
    run_batch(batch_directory / "nightly.toml", "--date", "2024-01-03")
    assert_output_complete(batch_directory / "reports/latest", new_csv)
    assert_output_complete(batch_directory / "reports/2024-01-01", old_csv, new_csv)
    assert (batch_directory / "reports/2024-01-01/notes.txt").read_text() == "mine"
    assert [
        path.name for path in batch_directory.rglob(".*") if not path.name.endswith("lock")
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("date", "can_swap"), [("2024-01-01", True), ("2024-01-02", True), ("2024-01-01", False)]
)
def test_batch_recovers_from_a_kill_at_any_file_system_change(
    tmp_path, published_batch, date, can_swap, monkeypatch
):
    """A snapshot taken before each file system change is the state that a kill there leaves."""
    batch_file, old_csv, new_csv = published_batch
    snapshots = []
    snapshot_lock = threading.RLock()

    def take_snapshot(event, args):
        if (event in MUTATION_EVENTS or is_open_for_writing(event, args)) and str(
            tmp_path / "c"
        ) not in str(args):
            with snapshot_lock:
                snapshots.append(tmp_path / f"c{len(snapshots)}")
                shutil.copytree(batch_file.parent, snapshots[-1], symlinks=True)

    if not can_swap:
        monkeypatch.setattr(local_output, "_exchange_directories", lambda *_: False)
    with install_audit_listener(take_snapshot):
        run_batch(batch_file, "--date", date)
    assert len(snapshots) > 12
    for batch_directory in snapshots:
        if can_swap:
            for directory in (
                batch_directory / "reports/latest",
                *batch_directory.glob("reports/2*"),
            ):
                assert_output_complete(directory, old_csv, new_csv)
        assert_next_run_recovers(batch_directory, old_csv, new_csv)


@pytest.mark.slow
def test_batch_recovers_from_a_full_disk_at_any_write(tmp_path, published_batch):
    batch_file, old_csv, new_csv = published_batch
    for allowed_writes in itertools.count():
        batch_directory = shutil.copytree(
            batch_file.parent, tmp_path / f"c{allowed_writes}", symlinks=True
        )
        write_counter = itertools.count()

        def simulate_full_disk(
            event, args, write_counter=write_counter, allowed_writes=allowed_writes
        ):
            if (event in CREATION_EVENTS or is_open_for_writing(event, args)) and next(
                write_counter
            ) >= allowed_writes:
                raise OSError(errno.ENOSPC, "No space left on device")

        with install_audit_listener(simulate_full_disk):
            outcome = run_command("batch --date 2024-01-01", batch_directory / batch_file.name)
        if not outcome.status:
            break
        assert outcome.status == 1 and "No space left" in outcome.err
        assert_output_complete(batch_directory / "reports/latest", old_csv, new_csv)
        assert_next_run_recovers(batch_directory, old_csv, new_csv)
    assert allowed_writes > 8


def test_batch_recovers_from_a_partial_write(published_batch):
    batch_file, old_csv, new_csv = published_batch

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    outcome = run_in_subprocess(
        "batch --date 2024-01-01", batch_file, preexec_fn=limit_file_size, env=environment
    )
    assert outcome.status == 1 and "job 'donors'" in outcome.err and "Traceback" not in outcome.err
    assert_output_complete(batch_file.parent / "reports/latest", old_csv)
    assert_next_run_recovers(batch_file.parent, old_csv, new_csv)


def test_concurrent_run_exits_75(published_batch, monkeypatch):
    batch_file, _, new_csv = published_batch
    publish = local_output.LocalOutputDirectory.publish_files
    concurrent_outcomes = []

    def publish_after_concurrent_run(self, updates_latest):
        concurrent_outcomes.append(run_in_subprocess("batch --date 2024-02-02", batch_file))
        publish(self, updates_latest)

    monkeypatch.setattr(
        local_output.LocalOutputDirectory, publish.__name__, publish_after_concurrent_run
    )
    run_batch(batch_file)
    assert concurrent_outcomes[0].status == 75 and "already running" in concurrent_outcomes[0].err
    assert_output_complete(batch_file.parent / "reports/latest", new_csv)


def test_replacing_a_directory_deletes_only_managed_files(tmp_path):
    write_gifts(tmp_path / "data/a.txt")
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "states.csv").write_text("mine")
    batch_file = write_batch(tmp_path, output="out")
    assert "states.csv, which foldstat did not write" in assert_command_fails(
        2, "batch", batch_file
    )
    (output_directory / "drafts").mkdir()
    (output_directory / "states.csv").rename(output_directory / "drafts/states.csv")
    run_batch(batch_file, output_directory="out")
    (output_directory / "donors.csv").write_text("annotated")
    run_batch(write_batch(tmp_path, SINGLE_JOB, output="out"), output_directory="out")
    assert sorted(os.listdir(output_directory)) == [
        "donors.csv",
        "donors.kept-1.csv",
        "drafts",
        "run.json",
    ]
    assert (output_directory / "donors.kept-1.csv").read_text() == "annotated"
    assert (output_directory / "drafts/states.csv").read_text() == "mine"


def test_latest_of_a_user_or_another_batch_is_not_overwritten(tmp_path):
    write_gifts(tmp_path / "data/a.txt")
    (tmp_path / "reports/latest").mkdir(parents=True)
    batch_file = write_batch(tmp_path, SINGLE_JOB)
    assert "latest, which foldstat did not write" in assert_command_fails(2, "batch", batch_file)
    (tmp_path / "reports/latest").rmdir()
    run_batch(batch_file)
    other_batch_file = write_batch(tmp_path, SINGLE_JOB, output="reports/b-{date}").rename(
        tmp_path / "b.toml"
    )
    assert "belongs to the batch 'nightly'" in assert_command_fails(2, "batch", other_batch_file)


def test_failed_batch_preserves_the_saved_model(tmp_path):
    gifts = write_gifts(tmp_path / "data" / "a.txt", 0, 400)
    batch_file = write_batch(tmp_path, {"fit": "regression --formula amount~1 --save model.json"})
    run_batch(batch_file)
    saved_model = (tmp_path / "model.json").read_bytes()
    write_gifts(gifts, 0, 100)
    assert "allow_shrink" in assert_command_fails(65, "batch", batch_file)
    assert (tmp_path / "model.json").read_bytes() == saved_model


def test_a_cached_checksum_follows_an_edit_of_the_same_size(tmp_path):
    path, cache = tmp_path / "large.csv", ownership.ChecksumCache()
    for letter in (b"a", b"b"):
        content = letter * ownership.MIN_CACHED_BYTES
        path.write_bytes(content)
        assert cache.compute_checksum(path) == hashlib.sha256(content).hexdigest()
        time.sleep(0.02)  # Longer than a tick of the file system's clock.
