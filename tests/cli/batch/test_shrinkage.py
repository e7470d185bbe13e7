"""The shrink check on each job's used rows, backfills, and the warnings in run.json."""

import pytest
from batching import run_batch, write_batch
from helpers import assert_command_fails

TOTAL_JOB = {"total": "group-by --of v"}


def write_values(path, row_count, blank_count=0):
    path.parent.mkdir(exist_ok=True)
    path.write_text("g,v\n" + "a,1\n" * row_count + "a,\n" * blank_count)


def test_dated_input_is_compared_with_the_previous_date(tmp_path):
    batch_file = write_batch(tmp_path, TOTAL_JOB, inputs=["{date}.csv"])
    for day, row_count in enumerate((100, 95, 90), 1):
        write_values(tmp_path / f"2024-01-0{day}.csv", row_count)
    run_batch(batch_file, "--date", "2024-01-01")
    assert run_batch(batch_file, "--date", "2024-01-02")["warnings"] == []
    message = assert_command_fails(65, "batch --date 2024-01-03", batch_file)
    assert "job 'total' has shrunk to 90 used rows (of 90 read) from 95" in message
    assert not (tmp_path / "reports/2024-01-03").exists()
    run_batch(batch_file, "--date", "2024-01-03", "--allow-shrink")
    run_batch(batch_file, "--date", "2024-01-03")


def test_values_that_turn_blank_fail_unless_the_job_allows_it(tmp_path):
    batch_file = write_batch(tmp_path, TOTAL_JOB, state="state")
    write_values(tmp_path / "data/a.csv", 100)
    run_batch(batch_file)
    write_values(tmp_path / "data/a.csv", 10, blank_count=90)
    assert "10 used rows (of 100 read)" in assert_command_fails(65, "batch", batch_file)
    batch_file.write_text(batch_file.read_text() + "\nallow_shrink = true")
    run_batch(batch_file)


def test_vanished_file_is_a_warning_up_to_the_limit(tmp_path):
    batch_file = write_batch(tmp_path, TOTAL_JOB)
    for name, row_count in {"a": 100, "b": 100, "c": 1}.items():
        write_values(tmp_path / f"data/{name}.csv", row_count)
    run_batch(batch_file)
    (tmp_path / "data/c.csv").unlink()
    warnings = run_batch(batch_file, "-q")["warnings"]
    assert warnings == ["data/c.csv was read by the last good run, and not now"]
    (tmp_path / "data/b.csv").unlink()
    assert "has shrunk" in assert_command_fails(65, "batch", batch_file)


def test_loss_in_a_redefined_job_is_a_warning(tmp_path):
    write_values(tmp_path / "data/a.csv", 100)
    run_batch(write_batch(tmp_path, TOTAL_JOB))
    manifest = run_batch(write_batch(tmp_path, {"total": "group-by --of v --where 'v > 1'"}))
    assert "its run or inputs have changed" in manifest["warnings"][0]


@pytest.mark.parametrize("output", ["reports/{date}", "./reports/[a]-{date}/tables/"])
def test_backfill_leaves_latest_and_compares_with_the_preceding_date(tmp_path, output):
    for date, row_count in {"01-01": 10, "02-01": 20, "02-15": 10, "03-01": 90}.items():
        write_values(tmp_path / f"2024-{date}.csv", row_count)
    batch_file = write_batch(tmp_path, TOTAL_JOB, inputs=["{date}.csv"], output=output)
    for date in ("03-01", "02-01", "01-01"):
        assert run_batch(batch_file, "--date", f"2024-{date}")["date"] == "2024-03-01"
    assert "of 2024-02-01" in assert_command_fails(65, "batch --date 2024-02-15", batch_file)


def test_latest_in_the_future_is_a_warning(tmp_path, caplog):
    write_values(tmp_path / "data/a.csv", 1)
    batch_file = write_batch(tmp_path, TOTAL_JOB)
    run_batch(batch_file, "--date", "9024-01-01")
    run_batch(batch_file)
    assert "stays at the future date 9024-01-01" in caplog.text


def test_rejected_rows_reach_the_manifest_and_the_log(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("v\n1\nx\n")
    batch_file = write_batch(tmp_path, {"a": "group-by --of v --max-rejects 1"}, inputs=["a.csv"])
    manifest = run_batch(batch_file, "-q")
    assert [(row["file"], row["line"]) for row in manifest["jobs"][0]["rejects"]] == [("a.csv", 3)]
    assert manifest["warnings"][0].startswith("job 'a': 1 of 2 rows were rejected")
    assert caplog.messages == [f"warning: {manifest['warnings'][0]}"]
