"""The CDC's variables by name, in every file format."""

import csv
import gzip
import io
import random
import shutil
import zipfile

import pandas as pd
import polars as pl
import pytest
from brfss_files import build_transport_file, complete_records, write_ascii_file
from helpers import (
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    run_command,
)
from pytest import approx

from foldstat.mappers.brfss import add_year, catalog, codes

TABLE_COMMAND = "survey-table --vars sex,bmi,POORHLTH,depression --by diabetes --no-suppress"


def generate_records(year, count=120):
    rng = random.Random(year)
    sex, diabetes, depression = {
        2017: ("SEX", "DIABETE3", "ADDEPEV2"),
        2021: ("_SEX", "DIABETE4", "ADDEPEV3"),
    }[year]
    records = [
        {
            "_STSTR": rng.choice([191, 192]),
            "_LLCPWT": rng.randrange(100, 9000) / 8,
            sex: rng.choice([1, 2]),
            diabetes: rng.choice([1, 3, 7]),
            depression: rng.choice([1, 2, 9]),
            "EDUCA": 4,  # With it, a record is not as long as a card of a transport file.
            "POORHLTH": rng.choice([3, 30, 88, 77]),
            "_BMI5": rng.randrange(1800, 4000),
        }
        for _ in range(count)
    ]
    return complete_records(year, records)


def list_values(name, *paths):
    return [row[name] for row in get_table_rows(f"rows --keep {name}", *paths)]


@pytest.mark.parametrize(
    ("name", "written_codes", "expected"),
    [
        ("POORHLTH", [88, 20, 77, 99], [0, 20, None, None]),
        ("INCOME2", [7, 77], [7, None]),
        ("WTKG3", [8165], [81.65]),
        ("HEIGHT3", [511, 9254, 7777], [71, 100, None]),
        ("ALCDAY5", [107, 215, 888, 777], [30, 15, 0, None]),
        ("FRUIT2", [102, 214, 555], [2, 2, 0]),
        ("ASTHMAGE", [40, 97], [40, None]),
    ],
)
def test_codes_are_decoded(name, written_codes, expected, tmp_path):
    path = write_ascii_file(tmp_path, 2017, [{name: code} for code in written_codes])
    assert list_values(name, path) == approx(expected)
    assert list_values(f"{name}_CODE", path) == written_codes


def test_a_variable_is_followed_across_renames(tmp_path):
    write_ascii_file(tmp_path, 2012, [{"CHCCOPD1": 1, "CVDINFR4": 7, "CVDCRHD4": 1}])
    write_ascii_file(tmp_path, 2022, [{"CHCCOPD3": 2, "_MICHD": 2}, {"CHCCOPD3": 9}])
    assert list_values("CHCCOPD2", tmp_path) == [1, 2, None]
    assert list_values("copd", tmp_path) == list_values("heart_disease", tmp_path) == [1, 0, None]


@pytest.mark.parametrize(
    "outcome", ["hypertension = 1 or diabetes = 1", "coalesce(hypertension, 0) = 1", "hypertension"]
)
def test_a_year_that_did_not_ask_is_named_and_not_counted(outcome, tmp_path):
    path = write_ascii_file(tmp_path, 2016, [{"DIABETE3": 1}, {"DIABETE3": 3}])
    write_ascii_file(tmp_path, 2017, [{"_RFHYPE5": code, "DIABETE3": 3} for code in (1, 1, 1, 2)])
    result = get_json_result("brfss-prevalence --no-suppress --of", outcome, tmp_path)
    (row,) = result["tables"]["prevalence"]
    assert (row["prevalence"], row["population"]) == (0.25, 100)
    assert any("2016 survey did not ask hypertension" in note for note in result["notes"])
    assert "2015, 2017" in assert_command_fails(65, "brfss-prevalence --of", outcome, path)


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--of 'insured = 2'", 2, "0 (No), 1 (Yes)"),
        ("--of diabetes --where \"race != 'white'\"", 2, "'White'"),
        ("--of 'ADDEPEV2 in (1, 9)'", 2, "ADDEPEV2 is null"),
        ("--of 'POORHLTH = 88'", 2, "1 to 30"),
        ("--of 'HIVTSTD3 > 2000'", 2, "HIVTSTD3_CODE"),
        ("--of 'CASTHDX2 = 1'", 2, "--weight _CLLCPWT"),
        ("--of 'CVDSTRK3 = 1'", 65, "line 1: CVDSTRK3 is 3"),
        ("--of ADDEPEV2", 2, "1 (Yes), 2 (No)"),
        ("--of '_BMI5 >= 3000'", 2, "write 30"),
        ("--of asthma", 65, "brfss-variables"),
    ],
)
def test_impossible_questions_are_refused(options, status, cause, tmp_path):
    path = write_ascii_file(tmp_path, 2017, [{"CVDSTRK3": 3}])
    assert cause in assert_command_fails(status, f"brfss-prevalence {options}", path)


def test_missing_codes_may_be_excluded_by_hand(tmp_path):
    path = write_ascii_file(tmp_path, 2017, [{"ADDEPEV2": code} for code in (1, 2, 9)])
    command = "group-by --where 'ADDEPEV2 not in (7, 9)'"
    assert get_json_result(command, path)["rows"]["used"] == 2


def test_unconfirmed_codes_are_named(tmp_path):
    path = write_ascii_file(tmp_path, 2025, [{"POORHLTH": 88}])
    assert "2025 codes of POORHLTH are unconfirmed" in run_command("rows --keep POORHLTH", path).err


def write_zipped_transport_file(path, records):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("survey.XPT ", build_transport_file(records))


def write_r_extract(path, records):
    table = pl.DataFrame(records).rename(lambda name: f"X{name}" if name[0] == "_" else name)
    table.with_row_index("").write_csv(path, quote_style="non_numeric")


WRITERS = {
    "xpt": lambda path, records: path.write_bytes(build_transport_file(records)),
    "xpt.gz": lambda path, records: path.write_bytes(gzip.compress(build_transport_file(records))),
    "zip": write_zipped_transport_file,
    "parquet": lambda path, records: pl.DataFrame(records).write_parquet(path),
    "csv": write_r_extract,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_result_of_the_ascii_files(suffix, tmp_path):
    ascii_paths, paths = [], []
    for index, year in enumerate((2017, 2021)):
        ascii_paths.append(write_ascii_file(tmp_path, year, generate_records(year)))
        paths.append(tmp_path / f"part{index}.{suffix}")
        WRITERS[suffix](paths[-1], generate_records(year))
    expected = get_json_result(TABLE_COMMAND, *ascii_paths)["tables"]
    actual = get_json_result(f"{TABLE_COMMAND} --block-bytes 4000", *paths)["tables"]
    assert_json_close(actual, expected)


def test_a_converted_file_has_every_variable_of_every_year(tmp_path):
    records = [record | {"_RFHYPE5": 2} for record in generate_records(2017, 30)]
    paths = [write_ascii_file(tmp_path, 2017, records), tmp_path / "LLCP2021.XPT"]
    paths[1].write_bytes(build_transport_file(generate_records(2021, 30)))
    converted = tmp_path / "all.parquet"
    assert not run_command("convert -o", converted, *paths).status
    command = f"{TABLE_COMMAND} --vars _RFHYPE5"
    expected, actual = get_json_result(command, *paths), get_json_result(command, converted)
    assert_json_close(actual["tables"], expected["tables"])
    assert actual["notes"] == expected["notes"]


def test_transport_numbers_agree_with_pandas():
    rng = random.Random(1)
    values = [None, 0.0, 1.0, *(rng.uniform(-1, 1) * 10 ** rng.randint(-9, 9) for _ in range(99))]
    data = build_transport_file(complete_records(2017, [{"SCORE": value} for value in values]))
    expected = pd.read_sas(io.BytesIO(data), format="xport")["SCORE"].tolist()
    actual = [row["SCORE"] for row in get_table_rows("rows --keep score", stdin=data)]
    assert actual == values
    assert actual[1:] == approx(expected[1:], rel=1e-15, abs=1e-70)


@pytest.mark.parametrize("cut_bytes", [7, 80, 160])
def test_a_cut_transport_file_is_refused(cut_bytes, tmp_path):
    data = build_transport_file(generate_records(2017, 10))[:-cut_bytes]
    (path := tmp_path / "a.xpt").write_bytes(data)
    assert "cut short" in assert_command_fails(65, TABLE_COMMAND, path)
    assert "cut short" in assert_command_fails(65, TABLE_COMMAND, stdin=data)


def test_an_extract_keeps_its_own_columns():
    data = (
        b"_STSTR,_LLCPWT,DIABETE3,sex,weight,year\n"
        b"1,100,1,m,80,2016\n1,900,3,m,90,2016\n1,5,3,NA,70,2016\n"
    )
    (row, _) = get_table_rows("group-by --by sex --of weight --stats mean", stdin=data)[::-1]
    assert row == {"sex": "m", "mean": approx(89)}
    (row,) = get_table_rows("prevalence --of diabetes --no-suppress", stdin=data)
    assert row["prevalence"] == approx(100 / 1005)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("_STATE,_PSU,DIABETE3\n19,2016000001,1", 65, "--unweighted"),
        ("_LLCPWT,_PSU,DIABETE3\n19,2016000001,1", 65, "_STSTR"),
        ("_LLCPWT,_STSTR,DIABETE3\n19,1,1", 65, "--year"),
        ("_LLCPWT,_STSTR,year,DIABETE3\n19,1,2016,1\n19,1,2016,0", 65, "line 3: DIABETE3 is 0"),
        ("_LLCPWT,_STSTR,year,DIABETE3\n19,1,2016,Yes", 65, "line 2: DIABETE3 is 'Yes'"),
        ("SEX,MENTHLTH,GENHLTH,DIABETE3,YEAR\n1,88,1,1,2016", 65, "--unweighted"),
        ("_LCPWTV1,_STSTR,year,DIABETE3\n19,1,2016,1", 2, "--weight _LCPWTV1"),
    ],
)
def test_an_unusable_extract_is_refused(text, status, cause):
    assert cause in assert_command_fails(status, "prevalence --of diabetes", stdin=text.encode())


def test_the_assumed_year_is_checked_against_the_interviews():
    data = b"llcpwt,ststr,iyear,diabete3\n1,1,2013,1\n3,1,2014,3\n"
    command = "prevalence --of diabetes --no-suppress --year"
    assert get_table_rows(command, 2013, stdin=data)[0]["prevalence"] == 0.25
    assert "IYEAR 2013" in assert_command_fails(65, command, 2014, stdin=data)


def test_a_table_with_similar_names_is_no_extract():
    data = b"GenHlth,MentHlth,Sex,Age,Income2\n1,0,0,9,3\n"
    assert get_table_rows("group-by --of MentHlth --stats mean", stdin=data) == [{"mean": 0}]


def test_variables_are_found_by_name_or_label():
    rows = {row["name"]: row for row in get_table_rows("brfss-variables depress")}
    assert rows["depression"]["years"] == "2011-2025"
    assert (rows["ADDEPEV2"]["years"], rows["ADDEPEV2"]["other_names"]) == ("2011-2018", "ADDEPEV3")
    assert rows["ADDEPEV3"]["codes"] == "1 Yes; 2 No; 7 is missing; 9 is missing"


def test_a_maintainer_can_add_a_year(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "TABLE_PATH", shutil.copy(catalog.TABLE_PATH, tmp_path / "v.tsv"))
    monkeypatch.setattr(codes, "POSITIONS_PATH", shutil.copy(codes.POSITIONS_PATH, tmp_path / "p"))
    (layout := tmp_path / "layout.csv").write_text("name,start,width\n_BMI5,70,4\nNEWVAR,80,1\n")
    try:
        add_year.main(["2026", str(layout)])
        assert catalog.get_variable("NEWVAR").spans == {2026: (80, 1)}
        carried = catalog.get_variable("_BMI5").codings[-1]
        assert (2026 in carried.years, carried.decimals, carried.is_confirmed) == (True, 2, False)
        assert ",70+4," in codes.POSITIONS_PATH.read_text().splitlines()[-1]
    finally:
        catalog.load_entries.cache_clear()
        catalog.get_variable.cache_clear()


@pytest.mark.slow
def test_the_table_agrees_with_the_codebooks():
    for year in range(2011, 2026):
        with get_real_data_path(f"brfss/layouts/{year}.csv").open() as file:
            for row in csv.DictReader(file):
                expected = int(row["start"]), int(row["width"])
                assert catalog.get_variable(row["name"]).spans[year] == expected
    code_rows = pl.read_csv(get_real_data_path("brfss/codes.csv.gz")).filter(role="missing")
    for year, name, low, *_ in code_rows.iter_rows():
        if name in catalog.load_entries() and year in catalog.get_variable(name).spans:
            ranges = catalog.get_coding(name, year).list_ranges("missing")
            assert any(codes.low <= low <= codes.high for codes in ranges), (year, name, low)


@pytest.mark.slow
def test_every_variable_of_real_records_is_read():
    path = get_real_data_path("brfss/LLCP2016_first11_real.ASC")
    names = [row["name"] for row in get_table_rows("brfss-variables --year 2016")]
    names = [name for name in names if name.isupper() and name not in ("FLSHTMY2", "HIVTSTD3")]
    rows = get_table_rows("rows --keep", ",".join(names), path)
    assert len(names) > 270 and len(rows) == 11
    for row in rows:  # The CDC has calculated these from the variables that foldstat converts.
        assert row["HEIGHT3"] == row["HTIN4"]
        assert (row["WEIGHT2"] or 0) / 2.2046 == approx(row["WTKG3"] or 0, abs=0.01)
        assert (row["ALCDAY5"] or 0) / 30 == approx(row["DROCDY3_"] or 0, abs=0.006)
