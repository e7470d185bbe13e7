"""The four core analyses on real public files, against results computed by other programs."""

import json
import math
import runpy
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from helpers import (
    COMMAND,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    load_reference_values,
    run_in_subprocess,
)
from pytest import approx

import foldstat

pytestmark = pytest.mark.slow

FEC_SETS = ["2016/indiv16.zip", "2020/indiv20.zip", "2018/itcont.txt", "bad_dates/itcont.txt"]
MEDICARE_FILES = ["2012_tab27.txt.gz", "2012_tab28_assembled.txt", "tab26_assembled.txt"]
MEDICARE_FILES += [f"{year}_csv29_mohs.csv.gz" for year in (2013, 2018, 2021)] + ["2023_csv28.csv"]
HEALTH_REGRESSION = "regression --formula 'genhlth ~ income + education + bmi'"
FIRST_19_DAYS = "--where 'extract(day from dteday) <= 19'"


def get_column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("name", FEC_SETS)
def test_fec_totals_match_reference(name):
    reference = load_reference_values("fec")["itcont"][name]
    path = get_real_data_path(f"fec/{name}")
    # The reference counts every memo. So do groups in which none meets the row that it repeats.
    has_parties = "net_by_party" in reference
    output = get_json_result(f"donor-totals --by name,committee{',party' * has_parties}", path)
    summary, buckets = output["summary"], reference["buckets"]
    duplicates = summary.pop("memo_duplicates")
    assert 0 <= duplicates <= reference["counted_memo_rows"]["net"]
    summary.pop("unknown_committees", None)
    assert summary == {
        "gross": reference["gross"] - duplicates,
        "refunds": reference["refunds"],
        "net": reference["net"] - duplicates,
        "conduit": buckets["conduit"]["amount"],
        "candidate_own": buckets["candidate_15C"]["amount"],
        "other_types": 0,
    }
    assert (output["rows"]["read"], output["rows"]["used"]) == (
        reference["rows"],
        reference["counted_rows"],
    )

    def sum_by(key):
        sums = Counter()
        for row in output["tables"]["totals"]:
            sums[row[key]] += row["net"]
        return sums

    names, committees = sum_by("name"), sum_by("committee")
    assert len(names) == reference["distinct_names"]
    assert [net for _, net in names.most_common(10)] == reference["top10_name_net"]
    assert len(committees) == reference["distinct_committees"]
    top = [{"cmte_id": committee, "net": net} for committee, net in committees.most_common(5)]
    assert top == reference["top5_committees_net"]
    if has_parties:
        parties = {key.replace("no party", "(none)"): net for key, net in sum_by("party").items()}
        assert parties == reference["net_by_party"]


@pytest.mark.parametrize("name", FEC_SETS)
def test_fec_output_is_identical_in_five_execution_modes(name):
    path = get_real_data_path(f"fec/{name}")
    expected_json = run_in_subprocess("donor-totals --format json", path).out
    stage = f"{shlex.quote(COMMAND)} donor-totals"
    for combiner_stage in ("", f"| {stage} --combiner"):
        pipeline = f"{stage} --mapper | sort {combiner_stage} | {stage} --reducer --format json"
        completed = subprocess.run(
            pipeline, shell=True, input=path.read_bytes(), capture_output=True
        )
        assert completed.stdout.decode() == expected_json
    assert (
        run_in_subprocess("donor-totals --format json", stdin=path.read_bytes()).out
        == expected_json
    )
    for runner in ("inline", "local"):
        assert (
            run_in_subprocess(f"donor-totals --format json -r {runner}", path).out == expected_json
        )
    assert foldstat.run("donor-totals", path).summary == json.loads(expected_json)["summary"]


@pytest.mark.parametrize("name", MEDICARE_FILES)
def test_medicare_percentiles_match_reference(name):
    reference = load_reference_values("medicare")["files"][name]
    path = get_real_data_path(f"medicare/{name}")
    output = get_json_result("medicare-percentiles --block-bytes 400000", path)
    assert (output["rows"]["read"], output["rows"]["used"]) == (
        reference["data_rows"],
        reference["us_rows"],
    )
    areas = {row["zip3"]: row for row in output["tables"]["percentiles"]}
    assert len(areas) == reference["distinct_zip3"]
    for area in reference["top3_zip3"]:
        levels = {f"p{level}": value for level, value in area["percentiles"].items()}
        assert_json_close(areas[area["zip3"]], {"zip3": area["zip3"], "n": area["rows"], **levels})
    median = get_table_rows("percentiles --of payment --weight services --levels 50", path)[0][
        "p50"
    ]
    assert median == approx(reference["weighted_median"], 1e-9)


@pytest.fixture(scope="module")
def rebuilt_survey(tmp_path_factory):
    path = tmp_path_factory.mktemp("brfss") / "LLCP2016.ASC"
    with path.open("wb") as file:
        file.writelines(runpy.run_path(str(get_real_data_path("brfss/rebuild.py")))["records"]())
    yield path
    path.unlink()


@pytest.mark.parametrize("areas", ["five_areas", "all_records"])
def test_brfss_equals_r_survey(areas, request):
    reference = load_reference_values("brfss")[areas]
    is_small = areas == "five_areas"
    path = (
        get_real_data_path("brfss/LLCP2016_5areas.zip")
        if is_small
        else request.getfixturevalue("rebuilt_survey")
    )
    pairs = get_table_rows("brfss-correlation", path)
    for name, key in (("r", "weighted"), ("r_unweighted", "unweighted")):
        matrix = reference["correlation"][key]
        assert get_column(pairs, name) == approx([matrix[0][1], matrix[0][2], matrix[1][2]], 1e-9)
    for option, key in (("", "svyglm"), ("--unweighted", "ols")):
        output = get_json_result(f"{HEALTH_REGRESSION} {option}", path)
        model = reference[key]
        rows = output["tables"]["coefficients"]
        assert get_column(rows, "estimate") == approx(list(model["coefficients"].values()), 1e-9)
        assert get_column(rows, "std_error") == approx(list(model["se"].values()), 1e-9)
        assert output["summary"]["adj_r2"] == approx(
            model.get("adj_r2") or model["weighted_adj_r2"], 1e-9
        )
        assert output["summary"]["df_resid"] == model.get("df_residual", model["n"] - 4)
    checks = [("--of obesity --where 'diabetes = 1'", [reference["obesity_among_diabetic"]])]
    for name in ("obesity", "diabetes"):
        by_state = sorted(reference[name]["by_state"], key=lambda row: row["abbr"])
        checks += [
            (f"--of {name}", [reference[name]["overall"]]),
            (f"--of {name} --by state", by_state),
        ]
    for options, rows in checks:
        prevalences = get_table_rows(f"brfss-prevalence {options}", path)
        for column_name, reference_key in (
            ("n", "n"),
            ("prevalence", "prevalence"),
            ("std_error", "se"),
        ):
            assert get_column(prevalences, column_name) == approx(
                get_column(rows, reference_key), 1e-9
            )
    output = get_json_result("brfss-histogram", path)
    bins = reference["bmi_histogram"]
    assert get_column(output["tables"]["histogram"], "n") == bins["n"]
    assert get_column(output["tables"]["histogram"], "share") == approx(bins["proportion"], 1e-9)
    assert output["summary"]["above"] == bins["above_75"]["n"]


def test_alaska_interval_and_age_adjustment_match_reference():
    path = get_real_data_path("brfss/LLCP2016_5areas.zip")
    command = "brfss-prevalence --of diabetes --by state"
    crude = get_table_rows(command, path)[0]
    adjusted = get_table_rows(command, "--age-adjust", path)[0]
    assert [crude["ci_low"], crude["ci_high"]] == approx([0.0612729, 0.0903544], abs=1e-7)
    assert [adjusted["prevalence"], adjusted["std_error"]] == approx(
        [0.0773708, 0.0073749], abs=1e-7
    )


def test_real_brfss_lines_are_parsed_from_stdin():
    lines = get_real_data_path("brfss/LLCP2016_first11_real.ASC").read_bytes()
    rows = get_table_rows("describe --vars year,bmi --by state --unweighted", stdin=lines)
    assert (rows[0]["state"], rows[0]["n"], rows[0]["mean"]) == ("AL", 11, 2016)


def count_correct_digits(actual, certified):
    errors = [abs(a / float(b) - 1) for a, b in zip(actual, certified, strict=True)]
    return -math.log10(max(*errors, sys.float_info.epsilon))


@pytest.mark.parametrize("block_option", ["", "--block-bytes 60", "--block-bytes 333"])
def test_results_match_nist_certified_values(block_option):
    certified = json.loads(get_real_data_path("reference/nist/certified.json").read_text())
    for name, reference in certified["linear"].items():
        path = get_real_data_path(f"reference/nist/{reference['file']}")
        terms = path.read_text().split()[0].split(",")
        terms = [term for term in terms if term != "y"]
        terms += [f"I(x**{power})" for power in range(2, (reference.get("degree") or 1) + 1)]
        formula = "y ~ " + " + ".join(terms) + ("" if reference["intercept"] else " - 1")
        rows = get_table_rows(f"regression --formula '{formula}' {block_option}", path)
        min_digits = {"Filip": 6 if block_option else 7}.get(name, 5 if "Wampler" in name else 10)
        assert (
            count_correct_digits(get_column(rows, "estimate"), reference["coef"]) >= min_digits
        ), name
    block_option = block_option.replace("60", "160")
    row = get_table_rows(
        f"describe {block_option}", get_real_data_path("reference/nist/NumAcc4.csv")
    )[0]
    assert count_correct_digits([row["std"]], [certified["univariate"]["NumAcc4"]["sd"]]) >= 8


def run_reference_check(check, command):
    """Run `command` on the file of `check`, and return the result and the reference values."""
    entry = load_reference_values("reference")[check]
    return get_json_result(command, get_real_data_path(f"reference/{entry['file']}")), entry[
        "values"
    ]


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("ginzberg_ols", "'depression ~ fatalism + simplicity'"),
        ("ais_ols", "\"pcBfat ~ ssf + C(sex, 'm')\""),
        ("ais_interaction", "\"pcBfat ~ ssf * C(sex, Treatment('m'))\""),
        ("mtcars_ols", "'mpg ~ wt + hp'"),
        ("mtcars_wls", "'mpg ~ wt + hp' --weight cyl"),
    ],
)
def test_least_squares_fits_match_reference(check, options):
    output, reference = run_reference_check(
        check, f"regression --block-bytes 900 --formula {options}"
    )
    for column_name, reference_key in (("estimate", "coef"), ("std_error", "se")):
        values = {row["term"]: row[column_name] for row in output["tables"]["coefficients"]}
        assert values == approx(reference[reference_key], 1e-7)
    for name in ("n", "r2", "adj_r2", "sigma", "rss", "df_resid"):
        assert output["summary"][name] == approx(reference[name], 1e-7)
    if "drop_one_adj_r2" in reference:
        drop_one_adj_r2 = {row["term"]: row["adj_r2_without"] for row in output["tables"]["terms"]}
        assert drop_one_adj_r2 == approx(reference["drop_one_adj_r2"], 1e-7)


@pytest.mark.parametrize(
    ("check", "reduced_formula", "full_formula"),
    [
        ("ais_f_sport", "rcc ~ sex", "rcc ~ sex + sport"),
        ("ais_f_interaction", "rcc ~ sex + sport", "rcc ~ sex * sport"),
        ("anorexia_f", "Postwt ~ Prewt + Treat", "Postwt ~ Prewt * Treat"),
    ],
)
def test_nested_f_tests_match_reference(check, reduced_formula, full_formula):
    output, reference = run_reference_check(
        check, f"regression --formula '{full_formula}' --against '{reduced_formula}'"
    )
    test = output["tables"]["test"][0]
    actual = [test[name] for name in ("rss", "df_num", "df_den", "f", "p_value")]
    assert actual == approx(
        [reference[name] for name in ("rss_small", "df_num", "df_den", "F", "p")], 1e-7
    )


def test_bike_regressions_match_reference():
    output, reference = run_reference_check(
        "bike_registered", f"regression --formula 'registered ~ C(hr) + workingday' {FIRST_19_DAYS}"
    )
    last = output["tables"]["coefficients"][-1]
    assert [last["ci_low"], last["ci_high"]] == approx(reference["workingday_ci95"], 1e-7)
    for name in ("n", "sigma", "adj_r2"):
        assert output["summary"][name] == approx(reference[name], 1e-7)
    output, reference = run_reference_check(
        "bike_no_intercept", f"regression --formula 'registered ~ 0 + C(hr)' {FIRST_19_DAYS}"
    )
    actual = [output["summary"][name] for name in ("centred_r2", "centred_adj_r2", "r2")]
    assert actual == approx(list(reference.values()), 1e-7)


def test_diamonds_statistics_match_reference():
    output, reference = run_reference_check("diamonds_summary", "describe --vars price")
    row = output["tables"]["columns"][0]
    actual = [row[name] for name in ("n", "mean", "std", "min", "max")]
    assert actual == approx([reference[name] for name in ("n", "mean", "sd", "min", "max")], 1e-7)
    row = run_reference_check("diamonds_summary", "percentiles --of price")[0]["tables"][
        "percentiles"
    ][0]
    assert list(row.values())[1:] == approx(list(reference["percentiles"].values()), 1e-9)
    output = run_reference_check("diamonds_summary", "correlation --vars carat,price")[0]
    assert output["tables"]["correlations"][0]["r"] == approx(reference["r_carat_price"], 1e-7)
    output, reference = run_reference_check(
        "diamonds_histogram", "histogram --of carat --weight price --range 0,6 --bins 6"
    )
    assert get_column(output["tables"]["histogram"], "share") == approx(reference["share"], 1e-7)
