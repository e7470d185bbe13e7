"""Workbooks, read back with openpyxl."""

import datetime
import zipfile

import openpyxl
import pytest
from helpers import SAMPLES, assert_command_fails, get_table_rows, run_command

from foldstat.output import workbook


def write_workbook(directory, command, *paths, stdin=b""):
    outcome = run_command(command, *paths, "-o", directory / "out.xlsx", stdin=stdin)
    assert outcome.status == 0, outcome.err
    return openpyxl.load_workbook(directory / "out.xlsx")


def test_amounts_are_dollars_and_zip_codes_are_text(tmp_path):
    arguments = "donor-totals --where \"state = 'MA'\"", SAMPLES / "fec" / "itcont.txt"
    expected = get_table_rows(*arguments)
    book = write_workbook(tmp_path, *arguments)
    header, *rows = book["Totals"].rows
    assert [cell.value for cell in header[:2]] == ["Name", "ZIP"]
    assert [[cell.value for cell in row] for row in rows] == [
        list(row.values()) for row in expected
    ]
    assert (rows[0][1].value, rows[0][4].number_format) == ("02139", "$#,##0;-$#,##0")
    assert (book["Totals"].freeze_panes, book["Totals"].auto_filter.ref) == (
        "A2",
        f"A1:F{len(rows) + 1}",
    )
    notes = dict(book["Notes"].values)
    assert (notes["Input"], notes["Rows read"]) == ("itcont.txt", "900")
    assert notes["Source"].startswith("Federal Election Commission")
    assert "--where" in notes["Command"] and "state = 'MA'" in notes["Filter"]
    assert not any(str(SAMPLES) in text for text in notes.values())


def test_shares_are_percents_and_codes_have_labels(tmp_path):
    arguments = "brfss-prevalence --of obesity --by genhlth", SAMPLES / "brfss" / "LLCP2016.ASC.gz"
    book = write_workbook(tmp_path, *arguments)
    level, _, share, *_ = book["Prevalence"][2]
    assert (level.value, share.number_format) == ("Excellent", "#,##0.0%")
    assert share.value == pytest.approx(get_table_rows(*arguments)[0]["prevalence"], rel=1e-15)
    assert dict(book["Notes"].values)["Period"] == "2016"


def test_a_survey_table_is_a_table_one(tmp_path):
    arguments = "survey-table --vars sex,age --by diabetes", SAMPLES / "brfss" / "LLCP2016.ASC.gz"
    book = write_workbook(tmp_path, *arguments)
    assert book.sheetnames == ["Table 1", "Estimates", "Tests", "Notes"]
    header, _, sex, male, *others = book["Table 1"].values
    assert header == ("Characteristic", "Overall", "Diabetes: No", "Diabetes: Yes", "p")
    row = get_table_rows(*arguments)[0]
    cell = "{:.1f} ({:.1f}–{:.1f})".format(
        *(100 * row[name] for name in ("estimate", "ci_low", "ci_high"))
    )
    assert (sex[0], male[0].strip(), male[1]) == ("Sex, %", "Male", cell)
    assert any("Rao-Scott" in (row[0] or "") for row in others)


def test_text_is_never_a_formula_a_link_or_markup(tmp_path):
    texts = ["=1+1", "{=A1}", "https://example.com/a", "<r><t>x</t></r>", "007", "a_x0041_"]
    data = "\n".join(["=name", *texts]).encode()
    book = write_workbook(tmp_path, "rows --title =2+2", stdin=data)
    cells = [cell for (cell,) in book["Rows"].rows]
    assert [cell.value for cell in cells[:-1]] == ["=name", *texts[:-1]]
    assert not any(
        cell.data_type == "f" or cell.hyperlink for cell in [*cells, book["Notes"]["B1"]]
    )
    assert b"a_x005F_x0041_" in zipfile.ZipFile(tmp_path / "out.xlsx").read(
        "xl/worksheets/sheet1.xml"
    )


def test_values_that_excel_cannot_hold_are_text(tmp_path):
    data = b"day,x\n1850-01-07,1234567890123456789\n2024-01-01,5\n"
    book = write_workbook(tmp_path, "group-by --by 'day(day)' --of x --stats sum", stdin=data)
    assert list(book["Groups"].values)[1:] == [
        ("1850-01-07", "1234567890123456789"),
        (datetime.datetime(2024, 1, 1), 5),
    ]


def test_listed_numbers_are_numbers(tmp_path):
    book = write_workbook(tmp_path, "rows", stdin=b"zip,price\n02139,1.50\n10001,NA\n60601,7\n")
    assert list(book["Rows"].values)[1:] == [("02139", 1.5), ("10001", "NA"), ("60601", 7)]


def test_a_table_past_the_row_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 2)
    message = assert_command_fails(2, "rows -o", tmp_path / "a.xlsx", stdin=b"x\na\nb\nc\n")
    assert "3 rows" in message and not list(tmp_path.iterdir())
