"""The counting jobs on real files, against published results, DuckDB and numpy."""

import csv
import zipfile

import duckdb
import numpy as np
import pytest
from helpers import (
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    load_reference_values,
)
from oracles_counting import assert_risks_match_definition, parse_survey_fields
from pytest import approx

from foldstat.mappers.brfss.codes import load_positions

pytestmark = pytest.mark.slow

CSV_NAMES = """Rndrng_NPI as npi, Rndrng_Prvdr_Type as provider_type, Rndrng_Prvdr_Zip5 as zip,
    Rndrng_Prvdr_State_Abrvtn as state, Rndrng_Prvdr_Cntry as country, Tot_Srvcs as served,
    Avg_Mdcr_Pymt_Amt as paid"""
TAB_NAMES = """npi, provider_type, nppes_provider_zip as zip, nppes_provider_state as state,
    nppes_provider_country as country, line_srvc_cnt as served,
    average_Medicare_payment_amt as paid"""


def run_reference_check(check, command):
    """Run `command` on the file of `check`, and return the result and the reference values."""
    entry = load_reference_values("reference")[check]
    return get_json_result(command, get_real_data_path(f"reference/{entry['file']}")), entry[
        "values"
    ]


def test_diamonds_groups_match_reference():
    output, reference = run_reference_check(
        "diamonds_groups", "group-by --by cut --of price --block-bytes 500000"
    )
    actual = {
        name: {row["cut"]: row[name] for row in output["tables"]["groups"]}
        for name in ("n", "sum", "mean")
    }
    assert (actual["n"], actual["sum"]) == (reference["count"], reference["sum"])
    assert actual["mean"] == approx(reference["mean"], 1e-7)
    test = run_reference_check("diamonds_groups", "crosstab --by cut,color")[0]["summary"]
    assert [test["chi2"], test["df"]] == approx([reference["chi2"], reference["df"]], 1e-7)


def test_derived_bins_match_reference_histogram():
    command = "group-by --by bin --derive bin=ceil(carat) --weight price"
    output, reference = run_reference_check("diamonds_histogram", command)
    assert [row["share"] for row in output["tables"]["groups"]] == approx(reference["share"], 1e-7)


def test_haircare_z_test_matches_reference():
    output, reference = run_reference_check(
        "haircare_ab", "ab-test --by Promotion_ord --of Purchase"
    )
    arms = output["tables"]["arms"]
    (row,) = output["tables"]["comparisons"]
    assert {arm["arm"]: arm["n"] for arm in arms} == reference["n"]
    assert {arm["arm"]: arm["n"] * arm["mean"] for arm in arms} == approx(reference["purchases"])
    assert [row["statistic"], row["p_value"]] == approx([reference["z"], reference["p"]], 1e-7)


def test_anorexia_welch_test_matches_reference():
    output, reference = run_reference_check(
        "anorexia_welch", "ab-test --by Treat --of Postwt --control Cont"
    )
    row = next(row for row in output["tables"]["comparisons"] if row["arm"] == "FT")
    actual = [row[name] for name in ("difference", "statistic", "df", "p_value")]
    assert actual == approx([reference[name] for name in ("diff", "t", "df", "p")], 1e-7)


@pytest.mark.parametrize("name", ["2012_tab27.txt.gz", "2021_csv29_mohs.csv.gz", "2023_csv28.csv"])
@pytest.mark.parametrize(
    ("options", "area", "ranked_column", "measure"),
    [
        ("", "zip3", "provider_type", "total"),
        ("--sort mean --block-bytes 400000", "zip3", "provider_type", "mean"),
        ("--rank provider --by state", "state", "npi", "total"),
    ],
)
def test_medicare_providers_equal_duckdb(name, options, area, ranked_column, measure):
    path = get_real_data_path(f"medicare/{name}")
    names, quote = (TAB_NAMES, "") if "tab" in name else (CSV_NAMES, '"')
    reference = duckdb.sql(f"""
        with filed as (select {names} from read_csv('{path}', all_varchar=true, quote='{quote}')),
        typed as (
            select *, case when country = 'US' then left(zip, 3) end as zip3,
                served::decimal(18, 2) as s, paid::decimal(28, 12) as p from filed),
        sums as (
            select {area}, {ranked_column}, count(*) as n, sum(s)::double as services,
                round(sum(s * p), 2)::double as total, avg(p) as mean,
                sum(s * p) / sum(s) as per_service
            from typed where {area} is not null group by all)
        select *,
            row_number() over (partition by {area} order by {measure} desc, {ranked_column}) as rank
        from sums qualify rank <= 5 order by {area}, rank""")
    actual_rows = get_table_rows(f"medicare-providers {options}", path)
    actual_values = [[row[name] for name in reference.columns] for row in actual_rows]
    expected_values = reference.fetchall()
    assert_json_close(actual_values, expected_values)
    assert [row[4] for row in actual_values] == [
        row[4] for row in expected_values
    ]  # The totals, to the cent.


def test_fec_rows_equal_duckdb():
    path = get_real_data_path("fec/2018/itcont.txt")
    expected_rows = duckdb.sql(f"""
        select column20, column05, try_strptime(column13, '%m%d%Y')::date::text,
            abs(column14::double), 'https://docquery.fec.gov/cgi-bin/fecimg/?' || column04
        from read_csv('{path}', delim='|', quote='', header=false, all_varchar=true)
        where column09 = 'CA' and abs(column14::double) >= 500""").fetchall()
    command = "rows --keep sub_id,type,date,amount,filing --block-bytes 500000 --where"
    actual_rows = get_table_rows(command, "state = 'CA' and abs(amount) >= 500", path)
    assert len(expected_rows) > 100
    assert [
        tuple((row | {"amount": abs(row["amount"])}).values()) for row in actual_rows
    ] == expected_rows


@pytest.fixture(scope="module")
def survey():
    path = get_real_data_path("brfss/LLCP2016_5areas.zip")
    with zipfile.ZipFile(path) as archive:
        lines = archive.read(archive.namelist()[0]).splitlines()
    with get_real_data_path("brfss/layouts/2016.csv").open() as file:
        field_spans = {
            row["name"]: (int(row["start"]), int(row["width"])) for row in csv.DictReader(file)
        }
    names = {"age_group": "_AGEG5YR", "income": "INCOME2", "education": "EDUCA", "bmi": "_BMI5"}
    names |= {"state": "_STATE", "diabetes": "DIABETE3", "weight": "_LLCPWT"}
    return (
        path,
        lines,
        parse_survey_fields(
            lines, {name: field_spans[cdc_name] for name, cdc_name in names.items()}
        ),
    )


@pytest.mark.parametrize("options", ["", "--unweighted"])
def test_brfss_risk_equals_definition(survey, options):
    path, _, fields = survey
    assert_risks_match_definition(
        get_json_result(f"brfss-risk {options}", path), fields, 50, is_weighted=not options
    )


def test_brfss_trend_equals_two_year_difference(survey, tmp_path):
    """Only one real year is available, so every second record is relabelled as 2015."""
    path, lines, fields = survey
    assert "two years or more" in assert_command_fails(65, "brfss-trend", path)
    previous_year_lines = []
    for line in lines[::2]:
        record = bytearray(b" " * 2155)
        for name in ("state", "psu", "stratum", "weight", "diabetes"):
            (source_start, width) = load_positions()[2016][name]
            (start, _) = load_positions()[2015][name]
            record[start - 1 : start - 1 + width] = line[
                source_start - 1 : source_start - 1 + width
            ]
        record[22:26] = record[35:39] = b"2015"
        previous_year_lines.append(bytes(record) + b"\n")
    (tmp_path / "LLCP2015.ASC").write_bytes(b"".join(previous_year_lines))
    rows_by_state = {row["state"]: row for row in get_table_rows("brfss-trend", path, tmp_path)}
    areas = load_reference_values("brfss")["five_areas"]["diabetes"]["by_state"]
    assert len(rows_by_state) == len(areas) == 5
    for area in areas:
        weight = fields["weight"] * (fields["state"] == area["state"]) * (fields["diabetes"] <= 4)
        previous_prevalence = np.average(fields["diabetes"][::2] == 1, weights=weight[::2])
        expected_values = [
            (area["prevalence"] + previous_prevalence) / 2,
            area["prevalence"] - previous_prevalence,
        ]
        row = rows_by_state[area["abbr"]]
        assert [row["prevalence"], row["change"]] == approx(expected_values, abs=1e-10)
