"""Workbooks as input."""

import datetime

from containers import SUM_COMMAND, build_table, build_workbook, build_zip, get_sum_and_notes
from helpers import assert_command_fails, get_table_rows

from foldstat.storage.workbooks import convert_sheet

TWO_SHEETS = build_workbook(first=[["v"], [1]], empty=[], second=[["v"], [2]])


def test_cells_keep_their_values():
    expected_lines_by_value = [
        (12, "12"),
        (-123456789012345, "-123456789012345"),
        (0.1234567890123456, "0.1234567890123456"),
        (1.5e-12, "1.5e-12"),
        ("007", "007"),
        ("1.50", "1.50"),
        ("NA", "NA"),
        (True, "true"),
        (None, ""),
        ('é, "b"; c', '"é, ""b""; c"'),
        ("a\nb", "a b"),
        (datetime.date(2024, 2, 29), "2024-02-29"),
        (datetime.time(13, 30), "13:30:00"),
    ]
    workbook = build_workbook(data=[[value] for value, _ in expected_lines_by_value])
    lines = convert_sheet("a.xlsx", workbook, None).content.decode().splitlines()
    assert lines == [line for _, line in expected_lines_by_value]


def test_column_with_times_keeps_midnight():
    rows = [[datetime.datetime(2024, 1, 2, hour)] for hour in (0, 3)]
    content = convert_sheet("a.xlsx", build_workbook(data=rows), None).content
    assert content == b"2024-01-02 00:00:00\n2024-01-02 03:00:00\n"


def test_table_rules_apply_and_line_numbers_are_row_numbers():
    rows = [[], [None, "Sales\nin 2024"], [], [None, "k", "v"], [None, "007", 1.125], []]
    rows += [[None, "7", 2]]
    result_rows = get_table_rows(f"{SUM_COMMAND} --by k", stdin=build_workbook(data=rows))
    assert {row["k"]: row["sum"] for row in result_rows} == {"007": 1.125, "7": 2}
    workbook = build_workbook(data=[*rows, [None, "8", "many"]])
    assert "standard input:data, line 8" in assert_command_fails(65, SUM_COMMAND, stdin=workbook)


def test_sheet_option_selects_one_of_several_sheets():
    assert "'first', 'second';" in assert_command_fails(2, SUM_COMMAND, stdin=TWO_SHEETS)
    assert "'second'" in assert_command_fails(2, SUM_COMMAND, "--sheet=third", stdin=TWO_SHEETS)
    total, notes = get_sum_and_notes("--sheet=second", stdin=TWO_SHEETS)
    assert (total, ":first" in notes) == (2, True)
    assert get_sum_and_notes(stdin=build_workbook(empty=[], data=[["v"], [3]])) == (3, "")


def test_cached_state_belongs_to_one_sheet(working_directory):
    (working_directory / "a.xlsx").write_bytes(TWO_SHEETS)
    for sheet, expected in [("first", 1), ("second", 2), ("second", 2)]:
        assert get_sum_and_notes("a.xlsx", "--state-dir=state", "--sheet", sheet)[0] == expected


def test_options_that_do_not_apply_are_refused():
    assert "no workbook" in assert_command_fails(2, SUM_COMMAND, "--sheet=a", stdin=build_table(1))
    for option in ("--encoding=latin-1", "--decimal=,", "--separator=;", "--quote=none"):
        error = assert_command_fails(2, SUM_COMMAND, "--sheet=first", option, stdin=TWO_SHEETS)
        assert "does not apply to the workbook" in error


def test_other_office_files_are_rejected():
    document = build_zip({"[Content_Types].xml": b"<Types/>", "word/document.xml": b"<a/>"})
    for content in (document, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(1000)):
        assert "no workbook" in assert_command_fails(65, SUM_COMMAND, stdin=content)
