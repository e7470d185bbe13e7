"""A converted file gives every job the result and row counts of its original."""

import datetime
import functools
import json
import shlex
from pathlib import Path

import duckdb
import polars as pl
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    build_arguments,
    chdir_to_samples,
    get_json_result,
    get_real_data_path,
    list_case_commands,
    run_command,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import foldstat as api
from foldstat.jobs import get_job_class
from foldstat.mappers.fec.contributions import Gifts

STORED_DIRECTORY = SAMPLES / "converted"
EDGE_CASE_TABLE = (
    b"Sales report\n\nshop,price,id,day,stamp,sold,code\n"
    b"north,1.50,4000000000000000001,03/14/2024,2024-03-14 10:30:00,true,007\n"
    b'south,"$1,200",4000000000000000002,3/15/2024,2024-03-15 00:00:00,false,7\n'
    b"north,NA,-3,,2024-03-16 08:00:01,TRUE,A1\n"
    b"Total,1201.5,,,,,\n"
    b"south,-0,0,03/31/2024,,false,\n"
    b"too,few\n"
    b" caf\xc3\xa9 ,1e-7,12,03/31/2024,2024-03-16 08:00:01,true,007\n"
)
EDGE_CASE_OPTIONS = "--totals skip --max-rejects 1"


def convert_to_parquet(directory, *inputs, options=""):
    path = Path(directory) / f"{len(list(Path(directory).iterdir()))}.parquet"
    outcome = run_command(f"convert {options} -o", path, *inputs)
    assert outcome.status == 0, outcome.err
    return path


def write_input(directory, content, name="input.csv"):
    (path := directory / name).write_bytes(content)
    return path


def read_metadata(path):
    return json.loads(pl.read_parquet_metadata(path)["foldstat"])


@pytest.fixture(scope="module")
def sample_converter(tmp_path_factory):
    directory = tmp_path_factory.mktemp("converted")
    return functools.cache(lambda name: convert_to_parquet(directory, SAMPLES / name))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [case for case in list_case_commands() if "baskets.txt" not in case]
)
def test_every_job_gives_the_result_of_the_original(case, sample_converter):
    with chdir_to_samples():
        inputs = get_job_class(build_arguments(case)[0])(build_arguments(case)[1:]).options.args
        arguments = [
            str(sample_converter(argument)) if argument in inputs else argument
            for argument in build_arguments(case)
        ]
        assert_json_close(get_json_result(shlex.join(arguments)), get_json_result(case), 1e-9)


@pytest.mark.parametrize(
    "command",
    [
        "rows",
        "describe",
        "group-by --by price,day,stamp,code --of sold",
        "group-by --by month(day),hour(stamp) --of price",
        "group-by --by id --where \"day > '2024-03-14' and price < 5\"",
    ],
)
def test_source_text_skipped_rows_and_rejects_are_preserved(command, tmp_path):
    original = write_input(tmp_path, EDGE_CASE_TABLE)
    converted = convert_to_parquet(tmp_path, original, options=EDGE_CASE_OPTIONS)
    expected = get_json_result(f"{command} {EDGE_CASE_OPTIONS}", original)
    assert (expected["rows"]["skipped"]["totals row"], expected["rows"]["rejected"]) == (1, 1)
    assert get_json_result(f"{command} {EDGE_CASE_OPTIONS}", converted) == expected
    assert "input.csv, line 9: 2 fields" in assert_command_fails(65, command, converted)


def test_other_tools_read_typed_columns(tmp_path):
    content = EDGE_CASE_TABLE.replace(b",id,", b",serial,")
    converted = convert_to_parquet(
        tmp_path, write_input(tmp_path, content), options=EDGE_CASE_OPTIONS
    )
    rows = duckdb.sql(f"SELECT shop, price, serial, day, stamp FROM '{converted}'").fetchall()
    assert rows[1] == (
        "south",
        1200.0,
        4000000000000000002,
        datetime.date(2024, 3, 15),
        datetime.datetime(2024, 3, 15),
    )
    assert [row[1] for row in rows] == [1.5, 1200, None, 0, 1e-7]
    assert "serial (as written)" not in pl.read_parquet_schema(converted)


def test_the_file_records_its_format_years_and_version(sample_converter):
    metadata = read_metadata(sample_converter("brfss"))
    assert metadata["format_version"] == 1
    assert (metadata["source_format"], metadata["years"]) == ("brfss", [2015, 2016, 2017])
    assert metadata["inputs"] == [f"LLCP{year}.ASC.gz" for year in (2015, 2016, 2017)]
    assert read_metadata(sample_converter("medicare"))["years"] == [2023]
    assert read_metadata(sample_converter("fec/itpas2.txt"))["fec_file"] == "itpas2"


_CELLS = [
    "",
    "NA",
    "1",
    "-0",
    "1.0",
    "007",
    "2.50",
    "1e3",
    "9007199254740993",
    "x",
    "0.00001",
    "(5)",
]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.sampled_from(_CELLS), min_size=1, max_size=6), st.sampled_from([",", ";"]))
def test_any_number_format_gives_the_same_result(tmp_path_factory, cells, separator):
    directory = tmp_path_factory.mktemp("spellings")
    lines = [f"a{separator}{cell}\n" for cell in ["1", "2", "3", "4", "5", "6", "7", *cells]]
    text = f"k{separator}x\n{''.join(lines)}".replace(".", "," if separator == ";" else ".")
    original = write_input(directory, text.encode())
    converted = convert_to_parquet(directory, original, options="--block-bytes 20")
    for command in ("rows", "group-by --of x --max-rejects 9"):
        assert get_json_result(command, converted) == get_json_result(command, original)


def test_invalid_value_fails_only_the_jobs_that_read_it(tmp_path):
    rows = (SAMPLES / "fec/itcont.txt").read_bytes().splitlines(keepends=True)
    fields = rows[5].split(b"|")
    rows[5] = b"|".join([*fields[:14], b"12X", *fields[15:]])
    converted = convert_to_parquet(tmp_path, write_input(tmp_path, b"".join(rows), "itcont.txt"))
    assert "line 6: TRANSACTION_AMT is '12X'" in assert_command_fails(65, "donor-totals", converted)
    assert get_json_result("group-by --by state", converted)["rows"]["read"] == len(rows)


def test_converted_and_original_files_can_be_combined(tmp_path):
    rows = (SAMPLES / "fec/itcont.txt").read_bytes().splitlines(keepends=True)
    converted = convert_to_parquet(tmp_path, write_input(tmp_path, b"".join(rows[:500]), "old.txt"))
    recent = write_input(tmp_path, b"".join(rows[500:]), "new.txt")
    assert get_json_result("donor-totals", converted, recent) == get_json_result(
        "donor-totals", stdin=b"".join(rows)
    )


def test_ambiguous_date_format_can_be_specified_after_conversion(tmp_path):
    converted = convert_to_parquet(
        tmp_path, write_input(tmp_path, b"day\n01/02/2024\n01/03/2024\n")
    )
    assert "--date-format" in assert_command_fails(65, "group-by --by month(day)", converted)
    months = get_json_result("group-by --by month(day) --date-format %d/%m/%Y", converted)
    assert [row["month"] for row in months["tables"]["groups"]] == ["2024-02", "2024-03"]


@pytest.mark.parametrize("options", ["-r inline --block-bytes 40000", "--workers 1"])
def test_runners_write_the_same_rows(options, tmp_path, sample_converter):
    converted = convert_to_parquet(tmp_path, SAMPLES / "fec/itcont.txt", options=options)
    assert pl.read_parquet(converted).equals(pl.read_parquet(sample_converter("fec/itcont.txt")))
    assert get_json_result("donor-totals -r inline", converted) == get_json_result(
        "donor-totals", converted
    )


def test_python_api_and_stdin_convert(tmp_path):
    original = SAMPLES / "fec/itcont.txt"
    expected = get_json_result("donor-totals", original)
    schema = api.run("convert", original, output=tmp_path / "a.parquet").table
    assert dict(schema.rows())["TRANSACTION_DT"] == "Date"
    assert (
        run_command("convert -o", tmp_path / "b.parquet", stdin=original.read_bytes()).status == 0
    )
    for name in ("a.parquet", "b.parquet"):
        assert get_json_result("donor-totals", tmp_path / name) == expected


def test_invalid_usage_and_files_are_rejected(tmp_path, sample_converter):
    gifts = sample_converter("fec/itcont.txt")
    output = tmp_path / "out.parquet"
    assert "-o FILE.parquet" in assert_command_fails(2, "convert", SAMPLES / "fec/itcont.txt")
    assert "later jobs" in assert_command_fails(2, "convert --where 'amount > 5' -o", output, gifts)
    assert "Parquet already" in assert_command_fails(2, "convert -o", output, gifts)
    assert "nothing to convert" in assert_command_fails(65, "convert -o", output, stdin=b"")
    assert "line 3" in assert_command_fails(65, "convert -o", output, stdin=b"a,b\n1,2\n3\n4,5\n")
    assert not output.exists()
    assert "not from a BRFSS file" in assert_command_fails(65, "brfss-correlation", gifts)
    assert "itoth" in assert_command_fails(65, "donor-totals", sample_converter("fec/itoth.txt"))
    converted_table = sample_converter("tables/fruit.csv")
    assert "already converted" in assert_command_fails(2, "describe --totals keep", converted_table)
    assert "damaged" in assert_command_fails(65, "donor-totals", stdin=gifts.read_bytes()[:-9])


def test_unsupported_format_version_is_rejected(tmp_path, sample_converter):
    original = sample_converter("fec/itcont.txt")
    metadata = {"foldstat": json.dumps(read_metadata(original) | {"format_version": 2})}
    pl.read_parquet(original).write_parquet(tmp_path / "new.parquet", metadata=metadata)
    assert "format 2" in assert_command_fails(65, "donor-totals", tmp_path / "new.parquet")


@pytest.mark.parametrize(
    ("command", "stored", "original"),
    [
        ("rows", "itcont.parquet", "fec/itcont.txt"),
        ("rows", "services.parquet", "medicare/services_2023.csv"),
        ("brfss-prevalence --of obesity --by state", "brfss.parquet", "brfss/LLCP2016.ASC.gz"),
        ("rows", "payments.parquet", "tables/payments.csv"),
    ],
)
def test_stored_files_of_format_1_still_open(command, stored, original):
    assert_json_close(
        get_json_result(command, STORED_DIRECTORY / stored),
        get_json_result(command, SAMPLES / original),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("donor-totals --by donor,employer,day", "fec/2020/indiv20.zip"),
        ("rows", "fec/2016/indiv16.zip"),
        ("medicare-percentiles --by year,state", "medicare/2012_tab27.txt.gz"),
        ("describe", "medicare/2018_csv29_mohs.csv.gz"),
        ("brfss-prevalence --of diabetes --by state,sex", "brfss/LLCP2016_5areas.zip"),
        ("rows", "reference/bike_hour.csv.gz"),
    ],
)
def test_real_files_give_the_same_result(command, path, tmp_path):
    assert_json_close(
        get_json_result(command, convert_to_parquet(tmp_path, get_real_data_path(path))),
        get_json_result(command, get_real_data_path(path)),
        1e-12,
    )


@pytest.mark.parametrize("change", ["truncate", "replace"])
def test_parquet_file_modified_during_a_run_is_rejected(change, tmp_path, monkeypatch):
    path = convert_to_parquet(tmp_path, SAMPLES / "fec/itcont.txt").rename(
        tmp_path / "a b%41#.parquet"
    )
    assert get_json_result("donor-totals", path)["rows"]["read"] == 900
    content = path.read_bytes()
    parse = Gifts.parse_chunk

    def modify_file_and_parse(source, *arguments):
        if change == "replace":
            path.unlink()
        path.write_bytes(content if change == "replace" else content[:100])
        return parse(source, *arguments)

    monkeypatch.setattr(Gifts, "parse_chunk", modify_file_and_parse)
    assert "changed while" in assert_command_fails(65, "donor-totals", path)
