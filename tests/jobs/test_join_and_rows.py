"""The jobs that list rows, against DuckDB."""

import csv
import random
from collections import Counter

import duckdb
import polars as pl
import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows, run_command

from foldstat.stats.tables import hash_join

PAYMENTS, ACCOUNTS, COMPLAINTS = (
    SAMPLES / "tables" / f"{name}.csv" for name in ("payments", "accounts", "complaints")
)
FEC = SAMPLES / "fec"
BROADCAST_OPTIONS = pytest.mark.parametrize("broadcast_option", ["", "--broadcast-bytes 0"])
JOIN_TYPES = pytest.mark.parametrize("join_type", ["inner", "left", "full"])
SLOW = pytest.mark.slow


def convert_to_tuples(rows):
    return [tuple(row.values()) for row in rows]


def join_with_duckdb(left, right, keys, join_type):
    relations = [f"read_csv('{path}', all_varchar=true)" for path in (left, right)]
    return duckdb.sql(
        f"from {relations[0]} a {join_type} join {relations[1]} b using ({keys})"
    ).fetchall()


@pytest.fixture
def file_factory(tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@BROADCAST_OPTIONS
def test_inner_join_returns_matches_and_counts_unmatched_rows(file_factory, broadcast_option):
    accounts = file_factory("accounts.csv", "id,owner\n1,a\n2,b\n3,c\n")
    transactions = b"id,amount\n1,10\n1,20\n2,30\n1,40\n2,50\n4,60\n"
    output = get_json_result(
        f"join --on id {broadcast_option} --right", accounts, stdin=transactions
    )
    assert sorted(row["amount"] + row["owner"] for row in output["tables"]["joined"]) == [
        *("10a", "20a", "30b", "40a", "50b")
    ]
    unmatched = {"left_unmatched": 1, "right_unmatched": 1}
    assert output["summary"] == {"n": 5, "left_rows": 6, "right_rows": 3, **unmatched}


@SLOW
@JOIN_TYPES
@BROADCAST_OPTIONS
@pytest.mark.parametrize("paths", [(PAYMENTS, ACCOUNTS), (ACCOUNTS, PAYMENTS)])
def test_join_equals_duckdb_at_any_block_size(paths, broadcast_option, join_type):
    command = f"join --on account --how {join_type} {broadcast_option}"
    actual_rows = get_table_rows(command, *paths)
    assert Counter(convert_to_tuples(actual_rows)) == Counter(
        join_with_duckdb(*paths, "account", join_type)
    )
    assert get_table_rows(f"{command} --block-bytes 9000", *paths) == actual_rows


@JOIN_TYPES
@pytest.mark.parametrize("broadcast_option", ["", "--broadcast-bytes 0", "--broadcast-bytes 700"])
def test_duplicate_and_empty_composite_keys_equal_duckdb(
    file_factory, monkeypatch, broadcast_option, join_type
):
    monkeypatch.setattr(hash_join, "_OUTPUT_ROWS", 50)
    rng = random.Random(1)

    def write_random_table(name, row_count, keys):
        rows = (f"{rng.choice(keys)},{rng.choice(keys)},{name}{i}\n" for i in range(row_count))
        return file_factory(f"{name}.csv", "a,b,v\n" + "".join(rows))

    paths = (
        write_random_table("l", 40, ["1", "11", "", "x"]),
        write_random_table("r", 150, ["1", "11", "", "y"]),
    )
    actual_rows = get_table_rows(
        f"join --on a,b --how {join_type} {broadcast_option} --block-bytes 500", *paths
    )
    assert list(actual_rows[0]) == ["a", "b", "v", "v_right"]
    assert Counter(convert_to_tuples(actual_rows)) == Counter(
        join_with_duckdb(*paths, "a, b", join_type)
    )


@pytest.mark.parametrize("broadcast_option", ["", pytest.param("--broadcast-bytes 0", marks=SLOW)])
def test_keys_match_only_by_exact_text(file_factory, tmp_path, broadcast_option):
    keys = ["7", "007", "7.0", str(2**53), "", '""', "NA", "NaN", "1", "0"]
    text_path = file_factory(
        "text.csv", "k,line\n" + "".join(f"{key},{i}\n" for i, key in enumerate(keys))
    )
    parquet_path = tmp_path / "typed.parquet"
    columns = {"integer": [7, 2**53 + 1, None], "real": [7.0, float("nan"), None]}
    pl.DataFrame(columns | {"flag": [True, False, None]}).write_parquet(parquet_path)
    for key, expected in {"integer": [("7",)], "real": [("7.0",)], "flag": []}.items():
        assert (
            convert_to_tuples(
                get_table_rows(
                    f"join --on k --right-on {key} --keep k {broadcast_option}",
                    text_path,
                    parquet_path,
                )
            )
            == expected
        )
    for option, expected in {"": "012389", "--na-is-key": "01236789"}.items():
        actual_rows = get_table_rows(
            f"join --on k --keep line,line_right {broadcast_option} {option}", text_path, text_path
        )
        assert sorted(convert_to_tuples(actual_rows)) == [(line, line) for line in expected]


@BROADCAST_OPTIONS
def test_left_join_accepts_an_empty_side(file_factory, broadcast_option):
    paths = file_factory("some.csv", "k,a\n1,x\n"), file_factory("none.csv", "k,b\n")
    assert get_table_rows(f"join --on k --how left {broadcast_option}", *paths) == [
        {"k": "1", "a": "x", "b": None}
    ]
    assert get_table_rows(f"join --on k --how left {broadcast_option}", *reversed(paths)) == []


def test_notes_report_unmatched_and_duplicate_keys(file_factory):
    left = file_factory("l.csv", "k,a\n1,x\n1,y\n,z\n")
    right = file_factory("r.csv", "k,b\n1,01\n1,02\n")
    stderr = run_command("join --on k", left, right).err
    assert "No match for 1 of 3 left rows (1 with an empty or missing key)" in stderr
    assert "a sum would count some twice" in stderr
    assert "compared as written" in run_command("join --on k --right-on b", left, right).err


def test_join_rejects_invalid_input_and_options(file_factory):
    left = file_factory("l.csv", "k,a\n1,x\n")
    right = file_factory("r.csv", "k,b\n1,x\n2,x\n3,x,y\n")
    assert "r.csv, line 4" in assert_command_fails(65, "join --on k", left, right)
    assert "no column 'account'" in assert_command_fails(65, "join --on account", PAYMENTS, left)
    assert "needs --right" in assert_command_fails(2, "join --on k", left)
    assert "as many columns" in assert_command_fails(2, "join --on k --right-on k,a", left, left)
    assert "--keep c" in assert_command_fails(2, "join --on k --keep c", left, left)
    assert "only the left side" in assert_command_fails(2, "join --on k --right -", left)
    assert_command_fails(2, "join --on account --right-on k -o", left, PAYMENTS, left)
    assert left.read_text() == "k,a\n1,x\n"


@pytest.mark.parametrize("block_option", ["", "--block-bytes 7000"])
def test_rows_preserves_source_text_and_order(block_option):
    with COMPLAINTS.open(newline="") as lines:
        expected = [row for row in csv.DictReader(lines) if row["State"] == "MA"]
    actual_rows = get_table_rows(f"rows {block_option} --where", "State = 'MA'", COMPLAINTS)
    assert [{name: value or "" for name, value in row.items()} for row in actual_rows] == expected
    assert "no column 'nope'" in assert_command_fails(65, "rows --keep nope", COMPLAINTS)


def test_donor_rows_sum_to_the_donor_total():
    top_donor = get_table_rows("donor-totals --by name --top 1", FEC / "itcont.txt")[0]
    lines = [line.split("|") for line in (FEC / "itcont.txt").read_text().splitlines()]
    lines = [line for line in lines if line[7] == top_donor["name"]]
    where = f"name = '{top_donor['name']}'"
    actual_rows = get_table_rows(
        "rows --where", where, "--committees", FEC / "cm.txt", FEC / "itcont.txt"
    )
    names = dict(line.split("|")[:2] for line in (FEC / "cm.txt").read_text().splitlines())
    for row, line in zip(actual_rows, lines, strict=True):
        assert row["date"] == f"{line[13][4:]}-{line[13][:2]}-{line[13][2:4]}"
        assert row["filing"] == f"https://docquery.fec.gov/cgi-bin/fecimg/?{line[4]}"
        assert row["committee_name"] == names.get(line[0])
        assert row["employer_as_filed"] == (line[11] or None)
    counted_amounts = [
        row["amount"] for row in actual_rows if row["counted_as"] in ("gift", "refund")
    ]
    assert len(counted_amounts) < len(actual_rows)
    assert sum(counted_amounts) == top_donor["net"]


@pytest.mark.parametrize(("direction", "transaction_type"), [("made", "24G"), ("received", "18G")])
def test_transfer_direction_is_independent_of_the_filer(direction, transaction_type):
    actual_rows = get_table_rows(
        f"rows --direction {direction} --keep type,giver", FEC / "itoth.txt"
    )
    committee_id = "C00900005"  # The joint fundraising committee, the source of every transfer.
    assert {row for row in convert_to_tuples(actual_rows) if row[0].endswith("G")} == {
        (transaction_type, committee_id)
    }


@pytest.mark.parametrize("broadcast_bytes", [0, 40, 10**6])
@pytest.mark.parametrize("right_repeats", [1, 50])
def test_anti_join_keeps_the_left_rows_without_a_match(broadcast_bytes, right_repeats, tmp_path):
    (left := tmp_path / "left.csv").write_text("k,x\na,1\nb,2\nb,3\n,4\nc,5\n")
    (right := tmp_path / "right.csv").write_text("k,y\n" + "a,7\nd,8\n" * right_repeats)
    command = f"join --on k --how anti --broadcast-bytes {broadcast_bytes}"
    rows = get_table_rows(command, left, right)
    query = f"select k, x::text from '{left}' anti join '{right}' using (k) order by x"
    assert sorted((tuple(row.values()) for row in rows), key=lambda row: row[1]) == (
        duckdb.sql(query).fetchall()
    )
