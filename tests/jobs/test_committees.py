"""The jobs on transactions between committees, against DuckDB."""

import shutil
import zipfile

import duckdb
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    run_command,
)

FEC = SAMPLES / "fec"
MADE_TYPES = "'24K', '24Z', '24G'"
RECEIVED_TYPES = "'15K', '15Z', '18K', '18G', '30K', '31K', '32K', '30G', '31G', '32G'"
FILES = ["itoth.txt", "itpas2.txt", "2016/oth16.zip", "2020/oth20.zip", "2020/pas220.zip"]


def resolve_input_path(name):
    return get_real_data_path(f"fec/{name}") if "/" in name else FEC / name


def run_query(path, sql, tmp_path):
    """Run `sql` over the rows `t`, among which the only memos are joint fundraising shares."""
    memo_code = "column19" if "pas2" in path.name else "column18"
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            path = archive.extract(archive.namelist()[0], tmp_path)
    source_query = f"""SELECT column00 filer, column05 kind, column14::BIGINT amount,
        coalesce(column15, upper(trim(column07))) other
        FROM read_csv('{path}', sep='|', quote='', header=false, all_varchar=true)
        WHERE column05 LIKE '%J' OR {memo_code} IS NULL"""
    return duckdb.sql(f"WITH t AS ({source_query}) {sql}").fetchall()


def select_columns(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]


@pytest.mark.parametrize(
    ("name", "direction"),
    [(name, "made") for name in FILES] + [(name, "received") for name in FILES if "oth" in name],
)
def test_recipient_totals_equal_duckdb(name, direction, tmp_path):
    key_columns = "filer, other"
    transaction_types = MADE_TYPES
    refund_types = "'17R'"
    if direction == "received":
        key_columns = "other, filer"
        transaction_types = RECEIVED_TYPES
        refund_types = "'22Z', '40Z', '41Z', '42Z'"
    sql = f"""SELECT {key_columns}, sum(if(kind IN ({refund_types}), -amount, amount)), count(*)
        FROM t WHERE kind IN ({transaction_types}, {refund_types})
        GROUP BY ALL ORDER BY 3 DESC, 1, 2"""
    expected = run_query(resolve_input_path(name), sql, tmp_path)
    command = f"committee-recipients {resolve_input_path(name)} --direction {direction}"
    output = get_json_result(command, "--by", "giver,recipient")
    rows = output["tables"]["recipients"]
    assert select_columns(rows, "giver recipient net count") == expected
    assert output["summary"]["net"] == sum(row[2] for row in expected)
    for row in rows:
        assert (
            row["contributions"] + row["in_kind"] + row["transfers"] - row["refunds"] == row["net"]
        )
    giver = expected[0][0]
    giver_rows = [row[1:] for row in expected if row[0] == giver]
    assert (
        select_columns(get_table_rows(command, "--giver", giver.lower()), "recipient net count")
        == giver_rows
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("direction", "transaction_types"),
    [("made", MADE_TYPES), ("both", f"{MADE_TYPES}, {RECEIVED_TYPES}")],
)
def test_similarity_equals_duckdb(name, direction, transaction_types, tmp_path):
    min_size = 15 if "/" in name else 2
    sql = f""", sets AS (SELECT *, count(*) OVER (PARTITION BY filer) size
            FROM (SELECT DISTINCT filer, other FROM t WHERE kind IN ({transaction_types}))
            QUALIFY size >= {min_size})
        SELECT a.filer, b.filer, count(*), count(*) / (a.size + b.size - count(*)),
            count(*) / b.size, count(*) / a.size
        FROM sets a JOIN sets b ON a.other = b.other AND a.filer < b.filer
        GROUP BY a.filer, b.filer, a.size, b.size ORDER BY 4 DESC, 1, 2"""
    expected = run_query(resolve_input_path(name), sql, tmp_path)
    rows = get_table_rows(
        f"committee-similarity --direction {direction} --min-size {min_size}",
        resolve_input_path(name),
    )
    assert expected
    assert_json_close(select_columns(rows, "a b both jaccard p_a_given_b p_b_given_a"), expected)


def test_registered_name_falls_back_to_filed_name():
    command = f"committee-recipients {FEC / 'itoth.txt'} --committees {FEC / 'cm.txt'}"
    names = dict(select_columns(get_table_rows(command), "recipient recipient_name"))
    assert names["C00900001"] == "VEXMOR FOR SENATE"
    assert names["C00900116"].endswith(" FOR CONGRESS")
    lines = (FEC / "itoth.txt").read_text().splitlines()
    gifts = [line for line in lines if "|24K|" in line and "|C00900001|" in line]
    data = "\n".join([gifts[0].replace("VEXMOR FOR", "A VEXMOR"), *gifts[1:]]).encode()
    rows = get_table_rows("committee-recipients", stdin=data)
    assert select_columns(rows, "recipient_name count") == [("VEXMOR FOR SENATE", len(gifts))]


@pytest.mark.parametrize(
    ("gifts", "memos"), [("itcont.txt", "itoth.txt"), ("2020/indiv20.zip", "2020/oth20.zip")]
)
def test_joint_shares_change_no_total(gifts, memos, tmp_path):
    command = f"donor-totals {resolve_input_path(gifts)} --by committee"
    baseline = get_json_result(command)
    output = get_json_result(command, "--joint", resolve_input_path(memos))
    rows = output["tables"]["totals"]
    expected = run_query(
        resolve_input_path(memos),
        "FROM t SELECT filer, sum(amount) WHERE kind IN ('15J', '31J') GROUP BY 1",
        tmp_path,
    )
    assert {row["committee"]: row["joint_share"] for row in rows if row["joint_share"]} == dict(
        expected
    )
    assert output["summary"] == baseline["summary"]
    names = "committee gross refunds net count"
    assert select_columns([r for r in rows if r["count"]], names) == select_columns(
        baseline["tables"]["totals"], names
    )
    assert get_table_rows(command, "--joint", resolve_input_path(memos), "--top", 2) == rows[:2]
    if "/" in gifts:
        assert dict(expected)["C00003418"] == 7_092_920 + 48_100  # Types 15J and 31J.


def test_joint_shares_apply_where_and_need_no_direct_contribution(tmp_path):
    command = f"donor-totals --by committee --joint {FEC / 'itoth.txt'} --where 'amount > 2000'"
    sql = """SELECT filer, 0, sum(amount) FROM t WHERE kind = '15J' AND amount > 2000
        GROUP BY 1 ORDER BY 1"""
    assert select_columns(get_table_rows(command), "committee net joint_share") == run_query(
        FEC / "itoth.txt", sql, tmp_path
    )


@pytest.mark.parametrize(
    ("direction", "transaction_types"),
    [("made", MADE_TYPES), ("against", "'24A'"), ("joint", "'15J'")],
)
def test_general_jobs_count_one_direction(direction, transaction_types, tmp_path):
    key_column = "filer" if direction == "joint" else "other"
    sql = f"""SELECT {key_column}, count(*) FROM t WHERE kind IN ({transaction_types})
        GROUP BY 1 ORDER BY 1"""
    command = f"percentiles --of amount --by recipient --where 'amount > 0' --direction {direction}"
    rows = get_table_rows(command, FEC / "itoth.txt")
    assert select_columns(rows, "recipient n") == run_query(FEC / "itoth.txt", sql, tmp_path)


@pytest.mark.parametrize(
    ("status", "command", "message"),
    [
        (65, "committee-recipients {0}/itoth.txt {0}/itpas2.txt", "count twice"),
        (65, "describe {0}/itpas2.txt {0}/itoth.txt", "count twice"),
        (65, "committee-recipients {0}/itcont.txt", "holds individual contributions"),
        (65, "committee-recipients {0}/itpas2.txt --direction received", "give itoth"),
        (65, "donor-totals {0}/itcont.txt --by committee --joint {0}/itpas2.txt", "give itoth"),
        (2, "donor-totals {0}/itcont.txt --joint {0}/itoth.txt", "--by committee or candidate"),
        (2, "committee-recipients {0}/itoth.txt --giver ANVIL", "committee's ID"),
        (2, "describe {0}/itcont.txt --direction made", "does not apply"),
    ],
)
def test_invalid_input_and_options_are_rejected(status, command, message):
    assert message in assert_command_fails(status, command.format(FEC))


def test_a_lookup_column_without_master_files_is_rejected(tmp_path):
    input_path = shutil.copy(FEC / "itoth.txt", tmp_path)
    assert "--committees" in assert_command_fails(2, "committee-recipients --by party", input_path)


def test_empty_input_gives_no_rows_and_small_sets_are_reported():
    assert get_table_rows("committee-recipients") == get_table_rows("committee-similarity") == []
    assert "0 of 7 sets are compared" in run_command("committee-similarity", FEC / "itoth.txt").err
