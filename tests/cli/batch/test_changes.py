import shutil
import zipfile

import polars as pl
import pytest
from batching import run_batch, write_batch
from helpers import run_command

from foldstat.cli.batch.changes import compare_tables
from foldstat.output.changes import Changes

COMMAND = "group-by --by zip --of amount --stats sum"


def write_inputs(directory, rows, command=COMMAND, **config):
    (directory / "a.csv").write_text("zip,amount\n" + rows.replace(" ", "\n") + "\n")
    path = write_batch(directory, {"a": command}, inputs=["a.csv"], allow_shrink=True, **config)
    path.write_text(path.read_text() + "\nchanges = true\n")
    return path


def run_on_day(directory, day, rows, command=COMMAND, **config):
    """Return the job's "changes" in run.json, and the rows of its changes file as text."""
    date = f"2024-01-{day:02}"
    output = config.get("output", f"reports/{date}")
    path = write_inputs(directory, rows, command, **config)
    manifest = run_batch(path, "--date", date, output_directory=output)
    table = pl.read_csv(directory / output / "a.changes.csv", infer_schema=False)
    return manifest["jobs"][0]["changes"], table


@pytest.mark.parametrize("config", [{"formats": ["xlsx"]}, {"output": "out", "report": True}])
def test_changes_list_added_changed_and_removed_rows(tmp_path, config):
    entry, table = run_on_day(tmp_path, 1, "01001,1.5 01002,2.5 01003,3.5", **config)
    assert table.is_empty() and entry["since"] is None and "first run" in entry["notes"][0]
    entry, table = run_on_day(tmp_path, 2, "01001,1.5 01002,4.5 01004,9.5", **config)
    assert (table.columns[0], table.columns[-1]) == ("change", "previous_sum")
    assert table["change", "zip", "sum", "previous_sum"].rows() == [
        ("added", "01004", "9.5", None),
        ("changed", "01002", "4.5", "2.5"),
        ("removed", "01003", "3.5", None),
    ]
    assert (entry["since"], entry["notes"]) == ("2024-01-01", [])
    if "report" in config:
        page = (tmp_path / "out/report.html").read_text()
        assert page.index("1 added, 1 changed, 1 removed") < page.index('id="job-1"')
    else:
        assert zipfile.ZipFile(tmp_path / "reports/latest/a.xlsx").testzip() is None


def test_baseline_survives_a_failed_run_a_backfill_and_pruning(tmp_path):
    run_on_day(tmp_path, 2, "01001,1")
    run_on_day(tmp_path, 5, "01001,1 01002,2")
    failing_batch = write_inputs(tmp_path, "01001,1,1,1")
    assert run_command("batch", failing_batch, "--date", "2024-01-06").status
    assert run_on_day(tmp_path, 3, "01009,1")[0]["since"] == "2024-01-02"
    entry, table = run_on_day(tmp_path, 7, "01001,1 01002,2")
    assert entry["since"] == "2024-01-05" and table.is_empty()
    shutil.rmtree(tmp_path / "reports/2024-01-07")
    assert run_on_day(tmp_path, 8, "01001,1")[0]["since"] == "2024-01-05"
    (tmp_path / "reports/latest/a.snapshot.parquet").write_text("edited")
    entry, table = run_on_day(tmp_path, 9, "01002,1")
    assert table.is_empty() and "missing or edited" in entry["notes"][0]


def test_edited_job_is_compared_on_shared_columns_unless_its_keys_differ(tmp_path):
    run_on_day(tmp_path, 1, "01001,1")
    entry, table = run_on_day(tmp_path, 2, "01001,1", f"{COMMAND},max")
    assert table.is_empty() and "edited" in entry["notes"][0] and "max" in entry["notes"][1]
    entry, table = run_on_day(tmp_path, 3, "01001,1", "group-by --by amount")
    assert table.is_empty() and entry["since"] is None and "other keys" in entry["notes"][0]


def test_rows_without_keys_are_counted_with_multiplicity(tmp_path):
    run_on_day(tmp_path, 1, "01001,1 01001,1 01002, 01003,3", "rows")
    _, table = run_on_day(tmp_path, 2, "01002, 01001,1 01003,3 01003,3", "rows")
    assert table["change", "zip"].rows() == [("added", "01003"), ("removed", "01001")]


@pytest.mark.parametrize("keys", [["key"], []])
def test_float_noise_is_no_change_but_a_cent_is(keys):
    values = [0.0, 0.1234567890005, None, 123456789.12, 1e15]
    previous = pl.DataFrame({"key": [*"abcd", None], "change": values, "list": [["x"]] * 5})
    current = previous.with_columns(pl.col("change") + pl.Series([1e-12, -1e-12, 0, 0.01, 1]))
    rows = compare_tables(current, previous, keys, previous.columns, "change")
    table = Changes(rows, keys, "change").build_csv_table()
    assert table.columns == ["change", "key", "change_value", "list", "previous_change"]
    assert table["key"].to_list() == ["d", None] * (1 if keys else 2)


def test_report_says_that_a_row_left_the_top(tmp_path):
    command = f"{COMMAND} --top 1"
    run_on_day(tmp_path, 1, "01001,2 01002,1", command)
    _, table = run_on_day(tmp_path, 2, "01001,2 01002,3", command, report=True)
    assert table["change"].to_list() == ["added", "removed"]
    page = (tmp_path / "reports" / "2024-01-02" / "report.html").read_text()
    assert "1 entered the top 1, 1 left the top 1" in page and ">left the top 1<" in page
