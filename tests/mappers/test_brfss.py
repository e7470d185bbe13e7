import csv
import os
import zipfile

import pytest
from helpers import assert_command_fails, get_json_result, get_real_data_path, get_table_rows
from pytest import approx

from foldstat.mappers.brfss.codes import load_positions
from foldstat.mappers.brfss.source import Brfss

DESCRIBE_COMMAND = "describe --vars year,bmi,income,physhlth,age_group,diabetes"


def build_record(year, spans=None, **overrides):
    spans = spans or load_positions()[year]
    bmi = {2000: "305", 2001: "305000"}.get(year, "3050")
    values = {"state": "02", "interview_year": year, "psu": f"{year}000001"[-spans["psu"][1] :]}
    values |= {"stratum": 11, "weight": "1.5", "bmi": bmi, "income": "07", "education": 4}
    values |= {
        "genhlth": 2,
        "physhlth": 88,
        "age_group": "09",
        "diabetes": 2,
        "race": 3,
    } | overrides
    line = bytearray(b" " * max(map(sum, spans.values())))
    for name in values.keys() & spans.keys():
        start, width = spans[name]
        line[start - 1 : start - 1 + width] = str(values[name]).rjust(width).encode()
    return bytes(line) + b"\r\n"


def compute_means(*arguments, **settings):
    return [row["mean"] for row in get_table_rows(*arguments, **settings)]


@pytest.mark.parametrize("year", range(2000, 2026))
def test_each_year_is_recognised_and_has_the_same_codes(year):
    late_interview = build_record(year, interview_year=year + 1)
    assert compute_means(DESCRIBE_COMMAND, stdin=late_interview * 3) == [year, 30.5, 7, 0, 9, 0]


def test_positions_agree_with_the_codebooks():
    with get_real_data_path("brfss/years.csv").open() as file:
        for row in csv.DictReader(file):
            with get_real_data_path(f"brfss/layouts/{row['year']}.csv").open() as layout:
                spans = {
                    variable["name"]: (int(variable["start"]), int(variable["width"]))
                    for variable in csv.DictReader(layout)
                }
            for name in (
                "weight",
                "stratum",
                "psu",
                "income",
                "education",
                "bmi",
                "sex",
                "diabetes",
            ):
                assert load_positions()[int(row["year"])][name] == spans[row[name]]


def test_missing_value_codes_depend_on_variable_and_year():
    missing_record = build_record(2005, bmi=9999, income=77, physhlth=99, age_group=14, diabetes=7)
    assert compute_means(DESCRIBE_COMMAND, stdin=missing_record) == [
        2005,
        None,
        None,
        None,
        None,
        None,
    ]
    assert compute_means(
        DESCRIBE_COMMAND, stdin=build_record(2022, bmi=9999, income=11, diabetes=1)
    )[1:3] == [99.99, 8]
    races = [
        get_table_rows("describe --vars bmi --by race", stdin=build_record(year))[0]["race"]
        for year in (2012, 2013)
    ]
    assert races == ["Asian", "American Indian or Alaska Native"]


def test_padded_member_name_non_ascii_bytes_and_blank_lines_are_accepted(tmp_path):
    non_ascii_record = build_record(2015)[:850] + b"\xe9\x85" + build_record(2015)[852:]
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr(
            "LLCP2015.ASC ", non_ascii_record + b"\r\n" + build_record(2015).replace(b"\r\n", b"")
        )
    actual = get_json_result(DESCRIBE_COMMAND, path)
    assert (actual["rows"]["read"], actual["tables"]["columns"][1]["mean"]) == (2, 30.5)


@pytest.mark.parametrize("years", [(2016, 2018), (2006, 2007), (2024, 2011)])
@pytest.mark.parametrize("block_bytes", [3000, 10**6])
def test_concatenated_years_are_detected(years, block_bytes):
    data = b"".join(build_record(year) * 4 for year in years)
    rows = get_table_rows(f"describe --vars bmi --by year --block-bytes {block_bytes}", stdin=data)
    assert [(row["year"], row["n"], row["mean"]) for row in rows] == [
        (year, 4, 30.5) for year in sorted(years)
    ]


def test_the_periods_are_pooled_only_on_request(tmp_path):
    for name, year in (("CDBRFS10.ASC", 2010), ("LLCP2011.ASC", 2011)):
        (tmp_path / name).write_bytes(build_record(year))
    assert "--pool-periods" in assert_command_fails(2, "brfss-histogram", tmp_path)
    assert "--pool-periods" in assert_command_fails(
        65, "brfss-histogram", stdin=build_record(2010) + build_record(2011)
    )
    for option in ("--by year", "--pool-periods"):
        assert get_json_result(f"brfss-histogram {option}", tmp_path)["summary"]["n"] == 2


def test_invalid_input_is_rejected_with_its_cause(tmp_path):
    (path := tmp_path / "LLCP2018.ASC").write_bytes(build_record(2016))
    assert "says 2018, but the records are from the 2016" in assert_command_fails(
        65, "brfss-correlation", path
    )
    assert get_json_result("brfss-correlation --year 2016", path)["rows"]["used"] == 1
    valid_records = build_record(2016) * 5
    for data, cause in [
        (valid_records + build_record(2016)[:1800], "line 6: the line is too short"),
        (valid_records + build_record(2016, bmi="3x50"), "line 6: bmi is '3x50'"),
        (
            valid_records + build_record(2016, weight="-2"),
            "line 6: the weight (weight) is negative",
        ),
        (valid_records + build_record(2016, weight=""), "line 6: weight is missing"),
        (valid_records + build_record(2016).rstrip(b"\r\n") + valid_records, "line 6: two records"),
        (b"HEADER RECORD*******LIBRARY", "cut short"),
        (b"a,b\n1,2\n", "none of its columns is a BRFSS variable"),
        (b"1" * 2000, "fits no BRFSS layout"),
    ]:
        assert cause in assert_command_fails(65, "brfss-correlation", stdin=data)
    assert (
        get_json_result("brfss-correlation", stdin=valid_records + build_record(2016, genhlth="x"))[
            "rows"
        ]["used"]
        == 6
    )


def test_layout_option_adds_variables_and_new_years(tmp_path):
    spans = {"state": (1, 2), "interview_year": (23, 4), "psu": (36, 10), "weight": (50, 10)}
    spans |= {"bmi": (70, 4), "height": (80, 3)}
    names = ["_STATE", "IYEAR", "_PSU", "_LLCPWT", "_BMI5", "HTM4"]
    lines = [
        f"{name},{start},{width},2"
        for name, (start, width) in zip(names, spans.values(), strict=True)
    ]
    (layout := tmp_path / "2026.csv").write_text(
        "\n".join(["name,start,width,implied_decimals", *lines])
    )
    data = build_record(2026, spans, height=183)
    actual = compute_means(
        "describe --input-format brfss --vars year,bmi,htm4 --layout", layout, stdin=data
    )
    assert actual == approx([2026, 30.5, 1.83])
    assert "--layout" in assert_command_fails(65, "brfss-correlation --year 2026", stdin=data)
    assert "not that of 2016" in assert_command_fails(
        65, "brfss-correlation --layout", layout, stdin=build_record(2016)
    )


def test_interleaved_years_in_one_block_are_detected():
    data = b"".join(build_record(year) for year in (2016, 2018, 2017, 2016, 2018))
    rows = get_table_rows("describe --vars bmi --by year", stdin=data)
    assert [(row["year"], row["n"]) for row in rows] == [(2016, 2), (2017, 1), (2018, 2)]


@pytest.mark.parametrize("record_count", [0, 5, 10])
def test_file_resized_during_a_run_is_rejected(record_count, tmp_path, monkeypatch):
    (path := tmp_path / "LLCP2016.ASC").write_bytes(build_record(2016) * 9)
    parse = Brfss.parse_chunk

    def resize_and_parse(source, data, *arguments):
        os.truncate(path, record_count * len(build_record(2016)))
        return parse(source, data, *arguments)

    monkeypatch.setattr(Brfss, "parse_chunk", resize_and_parse)
    block_bytes = 4 * len(build_record(2016))
    assert "changed while" in assert_command_fails(
        65, f"{DESCRIBE_COMMAND} --workers 1 --block-bytes {block_bytes}", path
    )
