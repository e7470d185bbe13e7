"""`--state-dir` and the state cache of a batch."""

import os
import random
import shutil
import signal
import subprocess
import sys
import zipfile

import polars as pl
import pytest
from batching import (
    GIFTS,
    assert_outputs_match_single_jobs,
    get_reuse_by_input,
    install_audit_listener,
    renumber_records,
    run_batch,
    run_single_job,
    write_batch,
    write_gifts,
    write_zip,
)
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    chdir_to_samples,
    get_json_result,
    get_real_data_path,
    list_case_commands,
    run_command,
)

import foldstat
from foldstat.jobs.donor_totals import DonorTotals

# Runs the command argv[2:], and kills itself at the file system operation with index argv[1].
KILL_SCRIPT = """
import itertools, os, signal, sys
from foldstat.cli import main as cli
count = itertools.count()
def kill_at_event(event, args):
    if event in ("os.rename", "os.remove", "os.symlink") and next(count) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_event)
cli.main(sys.argv[2:])
"""


class TwoPasses(DonorTotals):
    def plan(self):
        yield self.ledger.sum_gifts()
        return (yield from super().plan())


@pytest.fixture
def input_directory(tmp_path):
    write_gifts(tmp_path / "data/a.txt", 0, 300)
    write_zip(tmp_path / "data/b.zip", {"1.txt": GIFTS[300:500], "2.txt": GIFTS[500:700]})
    return tmp_path / "data"


@pytest.fixture
def rerun_batch(tmp_path, input_directory):
    """A function that runs the batch, compares it with uncached runs, and lists the files read."""

    def run_and_compare(*extra_args):
        record = run_batch(batch_path, *extra_args)
        assert_outputs_match_single_jobs(tmp_path / "reports/latest", input_directory)
        return [name for name, is_reused in get_reuse_by_input(record).items() if not is_reused]

    batch_path = write_batch(tmp_path, state="state")
    assert run_and_compare() == ["data/a.txt", "data/b.zip"]
    return run_and_compare


def list_opened_files(action):
    opened = []
    with install_audit_listener(
        lambda event, args: event == "open" and opened.append(str(args[0]))
    ):
        action()
    return opened


def test_only_added_and_changed_files_are_read(tmp_path, input_directory, rerun_batch):
    entry_count = len(list((tmp_path / "state").iterdir()))
    write_gifts(input_directory / "c.txt", 700)
    assert rerun_batch() == ["data/c.txt"]
    write_gifts(input_directory / "a.txt", 5, 320)
    assert rerun_batch() == ["data/a.txt"]
    (input_directory / "c.txt").unlink()
    assert rerun_batch("--allow-shrink") == []
    assert len(list((tmp_path / "state").iterdir())) == entry_count
    assert rerun_batch("--no-state") == ["data/a.txt", "data/b.zip"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_edit_with_same_size_and_mtime_is_detected(input_directory, rerun_batch, is_replaced):
    path = input_directory / "a.txt"
    original_stat = path.stat()
    edited = path.read_bytes().replace(b"|CA|", b"|WY|")
    if is_replaced:
        path.unlink()
    path.write_bytes(edited)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert rerun_batch() == ["data/a.txt"]


def test_only_the_changed_member_of_a_zip_is_read(tmp_path, input_directory, rerun_batch):
    edited = [line.replace(b"|CA|", b"|WY|") for line in GIFTS[500:700]]
    write_zip(input_directory / "b.zip", {"1.txt": GIFTS[300:500], "2.txt": edited})
    members = run_batch(tmp_path / "nightly.toml")["inputs"][1]["members"]
    assert [(member["reused"], member["rows"]) for member in members] == [(True, 200), (False, 200)]
    assert rerun_batch() == []


def test_new_version_and_corrupt_entries_invalidate_cache(tmp_path, rerun_batch, monkeypatch):
    monkeypatch.setattr("foldstat.engine.incremental.__version__", "99.0")
    assert len(rerun_batch()) == 2
    for corrupt_entry in (
        lambda entry: entry[:-9],
        lambda entry: entry[:-30] + b"\7" * 30,
        lambda _: b"",
    ):
        for path in (tmp_path / "state").iterdir():
            path.write_bytes(corrupt_entry(path.read_bytes()))
        assert len(rerun_batch()) == 2
    assert rerun_batch() == []


def test_changed_lookup_invalidates_cache_and_cache_hit_opens_no_input(tmp_path, input_directory):
    lookup = shutil.copy(SAMPLES / "fec/cm.txt", tmp_path / "cm.txt")
    jobs = {"a": f"donor-totals --by committee --committees {lookup}", "b": "donor-totals"}
    batch_path = write_batch(tmp_path, jobs, state="state")
    assert str(input_directory / "a.txt") in list_opened_files(lambda: run_batch(batch_path))
    opened = list_opened_files(lambda: run_batch(batch_path))
    assert not [name for name in opened if name.endswith(("a.txt", "b.zip", "cm.txt"))]
    lookup.write_bytes(lookup.read_bytes().replace(b"|", b"|RENAMED ", 1))
    run_batch(batch_path)
    assert "RENAMED" in (tmp_path / "reports/latest/a.csv").read_text()
    assert_outputs_match_single_jobs(tmp_path / "reports/latest", input_directory, jobs=jobs)


def test_changed_options_replace_entries_and_preserve_unrelated_files(tmp_path, input_directory):
    (state := tmp_path / "state").mkdir()
    (state / "unrelated.state").write_text("unrelated")
    entry_counts = set()
    for options in ("--by state", "--by zip", "--by zip --top 2", "--where 'amount > 99'", ""):
        command = f"donor-totals {options}"
        assert get_json_result(command, input_directory, "--state-dir", state) == get_json_result(
            command, input_directory
        )
        entry_counts.add(len(list(state.iterdir())))
    assert len(entry_counts) == 1 and (state / "unrelated.state").read_text() == "unrelated"


def test_cached_rejects_count_against_lower_limit(tmp_path, input_directory):
    (input_directory / "c.txt").write_bytes(b"".join(GIFTS[-9:]) + b"C1|short\n")
    arguments = (input_directory, "--state-dir", tmp_path / "state")
    assert get_json_result("donor-totals --max-rejects 1", *arguments)["rows"]["rejected"] == 1
    assert assert_command_fails(65, "donor-totals", *arguments) == assert_command_fails(
        65, "donor-totals", input_directory
    )


def test_uncacheable_run_is_usage_error(tmp_path, input_directory):
    assert "pipe" in assert_command_fails(
        2, "donor-totals --state-dir", tmp_path / "s", stdin=GIFTS[0]
    )
    assert "inside the input" in assert_command_fails(
        2, "donor-totals", input_directory, "--state-dir", input_directory / "s"
    )
    assert "--state-dir" in assert_command_fails(2, "donor-totals --no-state", input_directory)
    with pytest.raises(foldstat.UsageError, match="nothing to keep"):
        foldstat.run(TwoPasses, input_directory, state_dir=tmp_path / "s")


def test_batch_recomputes_multi_pass_job(tmp_path, input_directory, monkeypatch):
    job_classes = {"twice": TwoPasses, "donor-totals": DonorTotals}
    monkeypatch.setattr("foldstat.cli.batch.config.get_job_class", job_classes.get)
    batch_path = write_batch(tmp_path, {"a": "twice", "b": "donor-totals"}, state="state")
    for _ in range(2):
        assert not any(get_reuse_by_input(run_batch(batch_path)).values())
        equivalent_jobs = dict.fromkeys("ab", "donor-totals")
        assert_outputs_match_single_jobs(
            tmp_path / "reports/latest", input_directory, jobs=equivalent_jobs
        )


def test_python_api_accepts_state_dir(tmp_path, input_directory):
    for _ in range(2):
        result = foldstat.run(
            "donor-totals", input_directory, by="state", state_dir=tmp_path / "state"
        )
        assert result.table.write_csv() == run_single_job(
            "donor-totals --by state", input_directory
        )
    assert isinstance(result.table, pl.DataFrame) and any((tmp_path / "state").iterdir())


@pytest.mark.slow  # It grows with the number of jobs.
@pytest.mark.parametrize("case", list_case_commands())
def test_cached_result_matches_uncached_for_every_job(tmp_path, case):
    with chdir_to_samples():
        first = run_command(case, "--state-dir", tmp_path, "--format", "json")
        if first.status == 2 and "nothing to keep" in first.err:
            assert not [path for path in tmp_path.iterdir() if path.stat().st_size > 1 << 20]
            pytest.skip("it needs the rows themselves")
        mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        expected = get_json_result(case)
        assert_json_close(first.json, expected)
        assert_json_close(get_json_result(case, "--state-dir", tmp_path), expected)
        assert mtimes == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_real_data_matches_after_random_adds_edits_removals_and_kills(tmp_path):
    rng = random.Random(5)
    input_directory = tmp_path / "data"
    input_directory.mkdir()
    real_paths = [
        get_real_data_path("fec/2016/indiv16.zip"),
        get_real_data_path("fec/2020/indiv20.zip"),
    ]
    lines = [
        zipfile.ZipFile(path).read("itcont.txt").splitlines(keepends=True) for path in real_paths
    ]
    committees_path = get_real_data_path("fec/2020/cm20.zip")
    candidates_path = get_real_data_path("fec/2020/cn20.zip")
    lookups = f"--committees {committees_path} --candidates {candidates_path}"
    jobs = {"donors": "donor-totals", "parties": f"donor-totals --by party,month {lookups}"}
    batch_path = write_batch(tmp_path, jobs, state="state", allow_shrink=True)
    for path in real_paths:
        shutil.copyfile(path, input_directory / path.name)
    run_batch(batch_path)
    steps = ["add", "edit", "remove", "kill"] * 3
    rng.shuffle(steps)
    latest = tmp_path / "reports/latest"
    reuse_count = 0
    for step_index, step in enumerate(steps):
        input_paths = sorted(input_directory.iterdir())
        sampled_lines = renumber_records(rng.sample(rng.choice(lines), 2000), str(step_index))
        if step == "remove" and len(input_paths) > 1:
            rng.choice(input_paths).unlink()
        elif step == "edit":
            with zipfile.ZipFile(path := rng.choice(input_paths)) as archive:
                members = {name: [archive.read(name)] for name in archive.namelist()}
            write_zip(path, members | {rng.choice([*members, "more.txt"]): sampled_lines})
        else:
            write_zip(
                input_directory / f"week{step_index}.zip",
                {"1.txt": sampled_lines[:900], "2.txt": sampled_lines[900:]},
            )
        if step == "kill":
            previous_output = (latest / "donors.csv").read_text()
            arguments = [
                sys.executable,
                "-c",
                KILL_SCRIPT,
                str(rng.randrange(11)),
                "batch",
                batch_path,
            ]
            assert subprocess.run(arguments, capture_output=True).returncode == -signal.SIGKILL
            assert (latest / "donors.csv").read_text() in (
                previous_output,
                run_single_job(jobs["donors"], input_directory),
            )
        reuse_count += sum(get_reuse_by_input(run_batch(batch_path)).values())
        assert_outputs_match_single_jobs(latest, input_directory, jobs=jobs)
    assert reuse_count > len(steps)
