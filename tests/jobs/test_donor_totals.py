import json
import os
import random
import signal
import subprocess
import sys
import time

import duckdb
import polars as pl
import pytest
from helpers import (
    COMMAND,
    ROOT,
    SAMPLES,
    assert_command_fails,
    get_json_result,
    get_table_rows,
    run_command,
    run_in_subprocess,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from mrjob.job import MRJob

from foldstat import InputError, UsageError, run
from foldstat.jobs.donor_totals import DonorTotals

GIFTS = SAMPLES / "fec/itcont.txt"
LINES = GIFTS.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("by", "keys"),
    [
        ("donor", "column07, column10[:5]"),
        ("committee,state", "column00, column09"),
        ("occupation", "column12"),
        ("month", "column13[5:] || '-' || column13[:2]"),
    ],
)
def test_totals_equal_duckdb(by, keys):
    expected = duckdb.sql(f"""
        SELECT *, gross - refunds AS net FROM (
            SELECT {keys},
                   sum(if(column05 = '22Y', 0, column14::INT)) AS gross,
                   sum(if(column05 = '22Y', column14::INT, 0)) AS refunds
            FROM read_csv('{GIFTS}', sep='|', header=false, all_varchar=true)
            WHERE column05 IN ('10', '15', '15E', '22Y') GROUP BY ALL)
        ORDER BY net DESC, 1, 2""").fetchall()
    assert [
        tuple(row.values())[:-1] for row in get_table_rows(f"donor-totals --by {by}", GIFTS)
    ] == expected


def test_top_and_min_total_limit_the_table_but_not_the_summary():
    full_output = get_json_result("donor-totals", GIFTS)
    rows = full_output["tables"]["totals"]
    for options in ("", "-r inline --block-bytes 30000"):
        top = get_json_result(f"donor-totals --top 5 {options}", GIFTS)
        assert (top["tables"]["totals"], top["summary"]) == (rows[:5], full_output["summary"])
    assert get_table_rows(f"donor-totals --min-total {rows[9]['net']}", GIFTS) == rows[:10]


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.integers(3000, 90_000),
    st.integers(1, 4),
    st.lists(st.integers(0, 900), max_size=3),
    st.integers(),
)
def test_output_is_independent_of_splits_workers_and_file_order(
    tmp_path_factory, block_bytes, workers, split_indices, seed
):
    directory = tmp_path_factory.mktemp("cut")
    boundaries = [0, *sorted(split_indices), 900]
    paths = [directory / f"{index}.txt" for index in range(len(boundaries) - 1)]
    for path, start, end in zip(paths, boundaries, boundaries[1:], strict=False):
        path.write_bytes(b"".join(LINES[start:end]))
    random.Random(seed).shuffle(paths)
    command = "donor-totals --by donor,month --format json"
    actual = run_command(f"{command} --block-bytes {block_bytes} --workers {workers}", *paths)
    assert actual == run_command(command, GIFTS)


@pytest.mark.slow
def test_shell_pipeline_local_runner_and_python_api_agree():
    expected = run_command("donor-totals", GIFTS).out
    script = f"'{sys.executable}' '{ROOT}/jobs/donor_totals.py'"
    pipeline = f"cat '{GIFTS}' | {script} --mapper | sort | {script} --reducer"
    assert subprocess.run(pipeline, shell=True, capture_output=True, text=True).stdout == expected
    assert run_in_subprocess("donor-totals -r local", GIFTS).out == expected
    assert run("donor-totals", GIFTS).table.write_csv() == expected


def test_job_runs_through_the_mrjob_api():
    job = DonorTotals(["-r", "inline", "--no-conf", "--by", "state", str(GIFTS)])
    assert isinstance(job, MRJob)
    assert {"mapper", "combiner", "reducer"} <= set(job.steps()[0].description())
    with job.make_runner() as runner:
        runner.run()
        stdout = b"".join(runner.cat_output()).decode()
    assert stdout == run_command("donor-totals --by state", GIFTS).out


def test_reducer_rejects_incomplete_or_invalid_mapper_output():
    mapper_outputs = [
        run_command("donor-totals --mapper", stdin=b"".join(half)).out
        for half in (LINES[:9], LINES[9:])
    ]
    lines = "".join(mapper_outputs).encode().splitlines(keepends=True)
    assert get_json_result("donor-totals --reducer", stdin=b"".join(lines)) == get_json_result(
        "donor-totals", GIFTS
    )
    failed_output = run_command("donor-totals --mapper", stdin=b"C00900001|N\n").out.encode()
    for status, reducer_input in [
        (1, lines[:-1]),
        (1, [*lines, lines[3]]),
        (65, [*lines, failed_output]),
    ]:
        assert_command_fails(status, "donor-totals --reducer", stdin=b"".join(reducer_input))
    for reducer_input in ([], LINES, [*lines[:-1], lines[-1][:-50]]):
        assert_command_fails(65, "donor-totals --reducer", stdin=b"".join(reducer_input))
    assert "options" in assert_command_fails(
        2, "donor-totals --by state --reducer", stdin=b"".join(lines)
    )


def test_python_api_raises_usage_and_input_errors(tmp_path):
    assert run(DonorTotals, [GIFTS], by=["state", "month"], top=3)["totals"].shape == (3, 6)
    with pytest.raises(UsageError, match="no column 'colour'"):
        run("donor-totals", GIFTS, by="colour")
    with pytest.raises(InputError, match=r"cm\.txt"):
        run("donor-totals", SAMPLES / "fec/cm.txt")


@pytest.mark.parametrize(
    "options",
    ["--top 0", "--out x", "-o x.docx", "-o no/such/x.csv", "--region us-east-1",
     "--where 'amount'",
     "--where 'amount > avg(amount)'", "--where 'amount > 5 oops'", "--where 'amont > 5'"],
)  # fmt: skip
def test_invalid_usage_exits_with_status_2(options):
    assert_command_fails(2, f"donor-totals {options}", GIFTS)


def test_outputs_escape_formulas_control_codes_and_markup(tmp_path):
    name = "=CMD(\x1b[2J)[BOLD]<B>"
    data = LINES[0].split(b"|")
    data[5] = b"15"
    data[7] = name.encode()
    data = b"|".join(data)
    assert run_command("donor-totals", stdin=data).out.splitlines()[1].startswith(f"'{name}")
    terminal_output = run_command("donor-totals --format table", stdin=data).out
    assert "\x1b" not in terminal_output
    assert "[BOLD]<B>" in terminal_output
    for extension in ("json", "parquet"):
        assert run_command("donor-totals -o", tmp_path / f"t.{extension}", stdin=data).out == ""
    assert json.loads((tmp_path / "t.json").read_text())["tables"]["totals"][0]["name"] == name
    assert pl.read_parquet(tmp_path / "t.parquet")["name"].item() == name
    run_command(
        "donor-totals --plot", tmp_path / "t.svg", "--output-dir", tmp_path / "all", stdin=data
    )
    assert "&lt;B&gt;" in (tmp_path / "t.svg").read_text()
    assert os.listdir(tmp_path / "all") == ["totals.csv"]


def test_truncated_table_reports_truncation():
    assert "First 60 of" in run_command("donor-totals --format table", GIFTS).out


def test_closed_stdout_prints_no_error(tmp_path):
    rows = (LINES[i % 900].replace(b"|IND|", f"|IND|{i}".encode()) for i in range(20_000))
    (path := tmp_path / "many.txt").write_bytes(b"".join(rows))
    pipeline = f"'{COMMAND}' donor-totals '{path}' | head -1"
    completed = subprocess.run(pipeline, shell=True, capture_output=True, text=True)
    assert (completed.stdout, completed.stderr) == ("name,zip,gross,refunds,net,count\n", "")


def test_sigint_prints_nothing_and_removes_temporary_files(tmp_path):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    child = subprocess.Popen(
        [COMMAND, "donor-totals", "-r", "local"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **pipes,
    )
    child.stdin.write(b"".join(LINES))
    child.stdin.flush()
    while not list(tmp_path.glob("*/*")) and child.poll() is None:
        time.sleep(0.02)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130
    assert child.communicate() == (b"", b"")
    assert not list(tmp_path.iterdir())
