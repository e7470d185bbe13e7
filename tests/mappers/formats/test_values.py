"""Exact integers, times, percentages, dates and missing markers, through the command."""

import io
import json
import time
from random import Random

import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result, get_table_rows

BASE = 4_000_000_000_000_000_000


def encode_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


ENCODERS = {
    "csv": lambda frame: frame.write_csv().encode(),
    "jsonl": lambda frame: frame.write_ndjson().encode(),
    "parquet": encode_parquet,
}


def list_column(command, name, text):
    return [row[name] for row in get_table_rows(command, stdin=text.encode())]


@pytest.mark.parametrize("input_format", ENCODERS)
@pytest.mark.parametrize("options", ["", "--block-bytes 300", "-r inline --block-bytes 900"])
def test_integer_statistics_are_exact(input_format, options, tmp_path):
    random = Random(3)
    groups = {
        "cancelling": [sign * (BASE + random.randrange(999)) for sign in (1, -1) * 15],
        "many": [2**51 + random.randrange(999) for _ in range(30)],
        "mixed": [2**53, 1, 1, 1],
        "small": [1, 2],
    }
    rows = [(key, value) for key, values in groups.items() for value in values]
    random.shuffle(rows)
    path = tmp_path / "input"
    path.write_bytes(ENCODERS[input_format](pl.DataFrame(rows, ["g", "v"], orient="row")))
    actual = get_table_rows(f"group-by --by g --of v --stats sum,min,max {options}", path)
    assert actual == [
        {"g": key, "sum": sum(values), "min": min(values), "max": max(values)}
        for key, values in groups.items()
    ]
    where = f"--where 'v = {groups['cancelling'][0]}'"
    assert get_json_result(f"rows {where} {options}", path)["rows"]["used"] == 1


def test_integer_overflow_is_an_error_whose_hint_works():
    data = b"v\n" + b"%d\n" % BASE * 3
    assert "overflows" in assert_command_fails(65, "group-by --of v", stdin=data)
    assert get_table_rows("group-by --of v --stats max", stdin=data) == [{"max": BASE}]
    command = """group-by --derive 'x="v" * 1.0' --of x --stats sum"""
    assert get_table_rows(command, stdin=data) == [{"sum": 1.2e19}]
    assert "overflows" in assert_command_fails(65, "rows --where 'v * v * v > 0'", stdin=data)


def test_large_floats_remain_floats():
    rows = get_table_rows("group-by --of v --stats sum,max", stdin=b"v\n1e20\n3e20\n")
    assert json.dumps(rows) == '[{"sum": 4e+20, "max": 3e+20}]'


def test_float32_compares_as_it_prints():
    data = encode_parquet(pl.DataFrame({"x": [0.1, 0.35, 0.7]}, {"x": pl.Float32}))
    assert get_table_rows("rows --where 'x in (0.1, 0.7)'", stdin=data) == [
        {"x": "0.1"},
        {"x": "0.7"},
    ]


def test_times_of_day_are_ordered_as_times():
    text = "at\n9:30 AM\n1:05 pm\n12:10 am\n"
    assert list_column("""rows --where "at > '9:00'" """, "at", text) == ["9:30 AM", "1:05 pm"]
    assert list_column("group-by --by hour(at)", "hour", text) == [0, 9, 13]
    assert "extract" in assert_command_fails(2, "rows --where 'at - at > 1'", stdin=text.encode())


def test_percentages_are_numbers_in_percent():
    data = b"rate\n10%\n4.5 %\n0\n30%\n"
    result = get_json_result(
        """group-by --of rate --stats sum --where "rate < '20%'" """, stdin=data
    )
    assert result["tables"]["groups"] == [{"sum": 14.5}]
    assert result["notes"] == ["rate is in percent: 10% is read as 10."]
    assert "'5%'" in assert_command_fails(2, "rows --where 'rate > 0.05'", stdin=data)
    assert "line 6" in assert_command_fails(65, "group-by --of rate", stdin=data + b"0.2\n")


def test_a_difference_of_dates_is_a_number_of_days():
    command = "group-by --derive 'days=e - s' --by days"
    assert list_column(command, "days", "s,e\n2024-02-01,2024-03-01 12:00\n") == [29.5]
    packed = "s,e\n20240201,20240301\n"
    assert "CAST(e AS DATE)" in assert_command_fails(2, command, stdin=packed.encode())
    command = "group-by --derive 'days=cast(e as date) - cast(s as date)' --by days"
    assert list_column(command, "days", packed) == [29]


def test_two_digit_years_follow_one_rule():
    command = "group-by --by year(d)"
    assert list_column(command, "year", "d\n1/31/29\n1/31/30\n2/29/68\n") == [1930, 1968, 2029]
    text = "d\n23.01.30\n23.01.31\n"
    assert "'%y.%m.%d'" in assert_command_fails(65, command, stdin=text.encode())
    assert list_column(f"{command} --date-format %y.%m.%d", "year", text) == [2023]


@pytest.mark.parametrize("input_format", ENCODERS)
def test_na_values_are_missing_in_every_role(input_format):
    frame = pl.DataFrame({"g": ["a", "REFUSED", "a"], "v": [1.0, 2.0, -999.0]})
    command = "group-by --by g --of v --stats n,sum --na-values=-999,Refused"
    rows = get_table_rows(command, stdin=ENCODERS[input_format](frame))
    assert rows == [{"g": "a", "n": 1, "sum": 1}, {"g": None, "n": 1, "sum": 2}]


def test_markers_in_conditions():
    text = "k,answer\n1,yes\n2,NA\n3,no\n4,None\n"
    assert list_column("""group-by --of "answer = 'yes'" """, "n", text) == [3]
    assert list_column("""group-by --of "answer = 'NA'" """, "sum", text) == [1]
    assert list_column("rows --where 'answer is null'", "k", text) == ["2"]
    assert list_column("""rows --where "answer <> 'no'" """, "k", text) == ["1", "2", "4"]


@pytest.mark.parametrize(
    "where",
    [
        "g <> 'b'",
        "v > 0 and g <> 'b'",
        "v <> 'Suppressed'",
        "try_cast(v as double) > 0",
        "g <> 'b' and cast(trim(v) as int) > 0",
    ],
)
def test_an_excluded_row_is_never_an_error(where):
    data = b"g,v\na,1\nb,Suppressed\nc,3\n"
    for outcome in ("v", "x --derive 'x=cast(trim(v) as double)'"):
        rows = get_table_rows(f"group-by --stats n,sum --of {outcome} --where", where, stdin=data)
        assert rows == [{"n": 2, "sum": 4}]


@pytest.mark.parametrize("where", ["v > 0", "coalesce(v, 0) > 0", "g = 'b' and v > 0"])
def test_an_unreadable_value_that_decides_the_condition_is_an_error(where):
    data = b"g,v\na,1\nb,Suppressed\nc,3\n"
    message = assert_command_fails(65, "group-by --where", where, stdin=data)
    assert "line 3" in message and "--na-values" in message


def test_describe_calls_a_mixed_column_text():
    data = b"code,v,name\n" + b"15,1,a\n" * 1500 + b"15E,3,caf\xe9\n"
    rows = get_table_rows("describe --block-bytes 4000", stdin=data)
    assert [(row["type"], row["n"], row["max"]) for row in rows] == [
        ("text", 1501, None),
        ("number", 1501, 3),
        ("text", 1501, None),
    ]


def test_a_condition_on_the_clock_is_not_cached(tmp_path):
    due = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - 86400))
    (path := tmp_path / "input.csv").write_text(f"at\n{due}\n")
    for where, is_cached in [("at < current_timestamp", False), ("at < '2999-01-01'", True)]:
        state_directory = tmp_path / str(is_cached)
        rows = get_table_rows("group-by --where", where, path, "--state-dir", state_directory)
        assert rows[0]["n"] == 1
        # One entry describes the input, and a second one is the state.
        assert sum(entry.is_file() for entry in state_directory.rglob("[!.]*")) == 1 + is_cached


MIXED_TABLE = f"""name;ts;sex;big;v;late
Roe, Ann;01/31/2024 12:30;1.0;{BASE + 1};1,5;
Poe, Bob;02/29/2024 09:00;2.0;{BASE + 2};unknown;
Coe, Kim;03/15/2024 10:00;1.0;{BASE + 3};3.000;
"""


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("split_part(name, ',', 1) = 'Poe'", "P"),
        ("cast(ts as time) > '11:00'", "R"),
        ("date(ts) in ('2024-01-31', '2024-2-29')", "RP"),
        ("try_cast(left(ts, 10) as date) > '2024-03-01'", "C"),
        ("cast(length(name) + sex as int) & 1 = 1", "RC"),
        ("sex = '1'", "RC"),
        (f"trunc(big) = {BASE + 2} or try_cast(big as bigint) = {BASE + 3}", "PC"),
        ("try_cast(v as double) in (1.5, 3000)", "RC"),
        ("late - ts is null", "RPC"),
    ],
)
def test_functions_and_casts_follow_the_file(where, expected):
    text = MIXED_TABLE.replace(".0;", ",0;")
    rows = get_table_rows("rows --decimal , --where", where, stdin=text.encode())
    assert "".join(row["name"][0] for row in rows) == expected


def test_a_date_in_another_spelling_is_never_compared_as_text():
    data = b"d\n2019-01-31\n2019-02-01\n"
    assert "'2024-07-01'" in assert_command_fails(
        2, "rows --where", "d != '01/31/2019'", stdin=data
    )


def test_mostly_suppressed_numbers_are_not_ordered_as_text():
    data = b"a,b\n9,10\n100,20\n" + b"Suppressed,Suppressed\n" * 3
    assert "--na-values" in assert_command_fails(65, "rows --where 'a > b'", stdin=data)
    rows = get_table_rows("rows --where 'a > b' --na-values Suppressed", stdin=data)
    assert rows == [{"a": "100", "b": "20"}]


def test_a_quoted_number_equals_a_typed_one():
    data = encode_parquet(pl.DataFrame({"x": ["10.50", "3"]}).cast(pl.Decimal(10, 2)))
    assert get_json_result("rows --where", "x = '10.5'", stdin=data)["rows"]["used"] == 1
