"""--where against DuckDB, which is given each column's type."""

import duckdb
import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows

CSV_CONTENT = b"""id,parent_id,age,zip,code,day,ok
10,9,9,02139,99213,20240105,True
9,10,100,10001,99214,20240320,False
200,30,30,94110,G0008,20241101,True
"""
TYPED_VALUES_SQL = """(VALUES
    (10, 9, 9, '02139', '99213', DATE '2024-01-05', true),
    (9, 10, 100, '10001', '99214', DATE '2024-03-20', false),
    (200, 30, 30, '94110', 'G0008', DATE '2024-11-01', true)
) t(id, parent_id, age, zip, code, day, ok)"""
GIFTS = SAMPLES / "fec" / "itcont.txt"


@pytest.mark.parametrize(
    "where",
    [
        "id > age",
        "id > parent_id",
        "id > '9'",
        "age >= '30'",
        "'10' < age",
        "age between '9' and '30'",
        "age not between '10' and '99'",
        "zip < '10002' and age > '10' and code in ('99213', '99214')",
        "code = '99213' or age > '50'",
        "day >= '2024-03-01'",
        "day = '2024-03-20'",
        "day between '2024-01-01' and date '2024-03-31'",
        "ok = true",
        "ok != true",
        "ok is false",
        "case when ok = true then age else 0 end > 10",
        "code != '2024-01-01'",
        "coalesce(age, 0) > 10 and code like '9%'",
    ],
)
def test_selected_rows_match_duckdb(where):
    expected = duckdb.sql(f"SELECT id::VARCHAR FROM {TYPED_VALUES_SQL} WHERE {where}").fetchall()
    rows = get_table_rows("rows --keep id --where", where, stdin=CSV_CONTENT)
    assert [(row["id"],) for row in rows] == expected


@pytest.mark.parametrize("operator", [">", "="])
def test_quoted_amount_is_compared_as_number(operator):
    expected = get_json_result("donor-totals --where", f"amount {operator} 250", GIFTS)
    assert get_json_result("donor-totals --where", f"amount {operator} '250'", GIFTS) == expected
    assert expected["rows"]["used"]


@pytest.mark.parametrize(
    ("where", "expected_message"),
    [
        ("date >= 2024-07-01", "2024-07-01 would be arithmetic"),
        ("date >= 7/1/2024", "7/1/2024 would be arithmetic"),
        ("date >= '7/1/2024'", "write a date like '2024-07-01'"),
        ("date >= 2024", "write a date like '2024-07-01'"),
        ("zip = 02138", "(zip: text); put text in single quotes"),
    ],
)
def test_mistyped_literal_is_usage_error(where, expected_message):
    assert expected_message in assert_command_fails(2, "donor-totals --where", where, GIFTS)


def test_condition_without_matches_adds_note():
    assert "ILIKE" in get_json_result("donor-totals --where", "state = 'ma'", GIFTS)["notes"][0]
