"""brfss-trend and brfss-risk on the synthetic survey, the only one with several years."""

import gzip

import numpy as np
import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows
from oracles_counting import assert_risks_match_definition, parse_survey_fields
from pytest import approx
from scipy import stats

from foldstat.mappers.brfss.codes import load_positions

BRFSS = SAMPLES / "brfss"
YEARS = [2015, 2016, 2017]
BLOCK_OPTIONS = pytest.mark.parametrize("block_option", ["", "--block-bytes 1500000"])
STATES = {"AK": 2, "DC": 11, "DE": 10, "HI": 15}


def read_survey_lines(year):
    return gzip.decompress((BRFSS / f"LLCP{year}.ASC.gz").read_bytes()).splitlines()


@pytest.fixture(scope="module")
def yearly_fields():
    return [parse_survey_fields(read_survey_lines(year), load_positions()[year]) for year in YEARS]


@BLOCK_OPTIONS
def test_trends_equal_scipy(yearly_fields, block_option):
    output = get_json_result(f"brfss-trend {block_option}", BRFSS)
    coefficients = []
    assert [row["state"] for row in output["tables"]["trends"]] == list(STATES)
    for row in output["tables"]["trends"]:
        shares = [
            np.average(
                fields["diabetes"] == 1,
                weights=fields["weight"] * (fields["state"] == STATES[row["state"]]),
            )
            for fields in yearly_fields
        ]
        fit = stats.linregress([-1, 0, 1], shares)
        first, _, last = (
            year["std_error"]
            for year in output["tables"]["yearly"]
            if year["state"] == row["state"]
        )
        expected = [3, 2015, 2017, 2016, fit.intercept, fit.slope, np.hypot(first, last) / 2]
        assert list(row.values())[1:8] == approx(expected, 1e-9)
        assert row["adj_r2"] == approx(2 * fit.rvalue**2 - 1, 1e-9)
        coefficients.append([fit.intercept, fit.slope])
    assert output["summary"]["r"] == approx(np.corrcoef(np.transpose(coefficients))[0, 1], 1e-9)


def test_mid_year_sets_the_year_of_the_fitted_prevalence(yearly_fields):
    slope, intercept = np.polyfit(
        YEARS, [np.mean(year["diabetes"] == 1) for year in yearly_fields], 1
    )
    for year in (0, 2020):
        (row,) = get_table_rows(f"brfss-trend --by year --unweighted --mid-year {year}", BRFSS)
        assert [row["prevalence"], row["change"]] == approx([intercept + slope * year, slope])


def test_years_before_2011_are_fitted_separately(tmp_path):
    for year in (2009, 2010):
        field_spans = load_positions()[year]
        converted_lines = []
        for line in read_survey_lines(year + 6):
            record = bytearray(b" " * {2009: 1536, 2010: 1518}[year])
            for name in ("state", "psu", "stratum", "weight", "diabetes"):
                source_start, width = load_positions()[year + 6][name]
                start = field_spans[name][0]
                text = line[source_start - 1 : source_start - 1 + width][-field_spans[name][1] :]
                record[start - 1 : start - 1 + len(text)] = text
            record[field_spans["interview_year"][0] - 1 : field_spans["interview_year"][0] + 3] = (
                b"%d" % year
            )
            converted_lines.append(bytes(record) + b"\n")
        (tmp_path / f"CDBRFS{year % 100:02}.ASC").write_bytes(b"".join(converted_lines))
    inputs = [tmp_path, BRFSS / "LLCP2015.ASC.gz", BRFSS / "LLCP2016.ASC.gz"]
    late, early = get_table_rows("brfss-trend --by year", *inputs)
    assert [(row["period"], row["mid_year"]) for row in (early, late)] == [
        ("to 2010", 2009.5),
        ("from 2011", 2015.5),
    ]
    assert [early["prevalence"], early["change"]] == approx([late["prevalence"], late["change"]])
    (pooled,) = get_table_rows("brfss-trend --by year --pool-periods", *inputs)
    assert pooled["years"] == 4
    assert "--pool-periods" in assert_command_fails(2, "brfss-risk", *inputs)


@pytest.mark.parametrize("options", ["", "--unweighted --block-bytes 1500000"])
def test_risks_equal_brute_force_search(yearly_fields, options):
    fields = {
        name: np.concatenate([year[name] for year in yearly_fields]) for name in yearly_fields[0]
    }
    output = get_json_result(f"brfss-risk --min-records 6 {options}", BRFSS)
    assert_risks_match_definition(output, fields, 6, is_weighted=not options)


def test_categories_are_equidistant_and_too_few_records_give_null_risk():
    rows = get_table_rows("brfss-risk --vars race --min-records 2000", BRFSS)
    rows_by_race = {row["race"]: row for row in rows}
    white = rows_by_race.pop("White")
    assert white["pooled_n"] == white["n"]
    assert [row["pooled_n"] - row["n"] for row in rows_by_race.values()] == [white["n"]] * 3
    actual_rows = get_table_rows("brfss-risk --vars sex --min-records 9000", BRFSS)
    assert [row["risk"] for row in actual_rows] == [None, None]


def test_invalid_input_and_options_are_rejected():
    single_year_path = BRFSS / "LLCP2016.ASC.gz"
    assert "two years or more" in assert_command_fails(65, "brfss-trend", single_year_path)
    assert "bmi is not 0 or 1" in assert_command_fails(65, "brfss-risk --of bmi", single_year_path)
    assert "the limit is 100,000" in assert_command_fails(
        2, "brfss-risk --vars age,psu,income", single_year_path
    )
