"""Small files that are parsed as one chunk must behave as if each were parsed alone."""

from random import Random
from unittest import mock

import duckdb
import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result, get_table_rows

from foldstat.engine import scan

COMMAND = "group-by --by k --of x --stats n,sum"


def write_files(directory, contents):
    for number, content in enumerate(contents):
        (directory / f"{number:03}.csv").write_bytes(content.encode())


def list_rows(command, directory):
    return [tuple(row.values()) for row in get_table_rows(command, directory)]


@pytest.mark.parametrize("options", ["--workers 1", "--workers 2 --block-bytes 600"])
def test_batched_files_match_duckdb(tmp_path, options):
    rng = Random(0)
    keys = ["a", "b", '"c,d"', '"e ""f"""']
    contents = [
        "k,x"
        + "".join(f"\n{rng.choice(keys)},{rng.randrange(99)}" for _ in range(rng.randint(1, 5)))
        + rng.choice(["", "\n"])
        for _ in range(270)
    ]
    write_files(tmp_path, contents)
    expected = duckdb.execute(
        "SELECT k, count(*), sum(x) FROM read_csv(?, header = true, auto_detect = false, "
        "columns = {'k': 'TEXT', 'x': 'INT'}) GROUP BY k ORDER BY k",
        [f"{tmp_path}/*.csv"],
    ).fetchall()
    with mock.patch.object(scan, "read_batch", wraps=scan.read_batch) as read_batch:
        assert list_rows(f"{COMMAND} {options}", tmp_path) == expected
    assert read_batch.call_count > 1


def test_batching_preserves_row_order(tmp_path):
    contents = ["k,x\na,1", "k,x\nb,2\n\n", "k,x\n", "", "k,x", "\ufeffk,x\r\nc,3\r\n"]
    write_files(tmp_path, [*contents, 'k,x\n"d\ne",4', 'k,x\nf,"5"', "x,k\n6,g\n", "k,x\nh,7"])
    expected = list(zip(["a", "b", "c", "d\ne", "f", "g", "h"], "1234567", strict=True))
    assert list_rows("rows", tmp_path) == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [("b", "1 field"), ("b,oops", "not a number"), ('b,"2', "never closes"), ("Total,9", "totals")],
)
@pytest.mark.parametrize("suffix", ["", "\n"])
def test_error_reports_file_and_line(tmp_path, row, cause, suffix):
    valid_content = "k,x\na,1\na,2\n"
    write_files(
        tmp_path, [valid_content, valid_content, f"k,x\na,1\n\n{row}{suffix}", valid_content]
    )
    message = assert_command_fails(65, COMMAND, tmp_path)
    assert "002.csv, line 4:" in message and cause in message


def test_quote_does_not_close_in_the_next_file(tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    write_files(inputs, ["k,x\na,1\n", 'k,x\na,2\n"b,4\n', 'k,x\nc",8\n'])
    output = get_json_result(
        f"{COMMAND} --max-rejects 9 --rejects", tmp_path / "rejects.csv", inputs
    )
    assert [row["sum"] for row in output["tables"].popitem()[1]] == [3, 8]
    rejects = pl.read_csv(tmp_path / "rejects.csv")
    assert rejects.select("file", "line").rows() == [(str(inputs / "001.csv"), 3)]


def test_later_header_applies_only_to_its_file(tmp_path):
    write_files(tmp_path, ["k,x\na,1\n", "k,x\na,2\nx,k\n4,a\n", "k,x\na,8\n"])
    assert list_rows(COMMAND, tmp_path) == [("a", 4, 15)]


def test_error_after_a_later_header_reports_file_and_line(tmp_path):
    write_files(tmp_path, ["k,x\na,1\n", "k,x\na,2\nx,k\noops,a\n", "k,x\na,8\n"])
    assert "001.csv, line 4:" in assert_command_fails(65, COMMAND, tmp_path)


def test_missing_column_error_reports_file(tmp_path):
    write_files(tmp_path, ["k,x\na,1\n", "k,y\na,2\n", "k,y\na,4\n", "k,x\na,8\n"])
    assert "001.csv" in assert_command_fails(65, COMMAND, tmp_path)
