"""Survey estimates, against a direct linearization of each record, and against R's results."""

import json

import numpy as np
import polars as pl
import pytest
from brfss_files import write_ascii_file
from helpers import assert_command_fails, get_json_result, get_real_data_path, get_table_rows
from pytest import approx
from scipy import stats

DESIGN = "--weight w --strata stratum --psu psu --no-suppress --block-bytes 5000"


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(3)
    stratum = np.append(rng.integers(0, 4, 399), 9)  # The last stratum has one PSU.
    return pl.DataFrame(
        {
            "stratum": stratum,
            "psu": rng.integers(0, 9, 400),
            "w": rng.uniform(1, 9, 400),
            "arm": rng.choice(["a", "b", "c", "NA"], 400),
            "colour": rng.choice(["red", "blue", "green"], 400),
            "size": 1e9 + rng.normal(size=400) + stratum,
            "sick": rng.integers(0, 2, 400),
        }
    )


def linearize_mean(sample, values, is_member):
    weights = sample["w"].to_numpy() * is_member.to_numpy()
    mean = np.average(values, weights=weights)
    return mean, weights * (values - mean) / weights.sum()


def compute_covariance(sample, *scores):
    covariance = 0
    for stratum in sample["stratum"].unique():
        psus = sample["psu"].to_numpy()
        is_member = sample["stratum"].to_numpy() == stratum
        totals = np.array(
            [[s[is_member & (psus == psu)].sum() for s in scores] for psu in set(psus[is_member])]
        )
        covariance += totals.T @ totals if len(totals) == 1 else len(totals) * np.cov(totals.T)
    return np.atleast_2d(covariance)


def run_on_sample(command, sample):
    return get_json_result(f"{command} {DESIGN}", stdin=sample.write_csv().encode())


def test_a_clustered_table_matches_the_linearization(sample):
    tables = run_on_sample("survey-table --vars colour,size --by arm", sample)["tables"]
    assert len(tables["estimates"]) == 4 * 4
    for row in tables["estimates"]:
        is_member = (sample["arm"] == row["arm"]) | (row["arm"] == "(all)")
        is_mean = row["variable"] == "size"
        values = sample["size"] - 1e9 if is_mean else sample["colour"] == row["level"]
        mean, scores = linearize_mean(sample, values.to_numpy(), is_member)
        assert row["estimate"] == approx(mean + 1e9 * is_mean, rel=1e-12)
        assert row["std_error"] ** 2 == approx(compute_covariance(sample, scores).item(), rel=1e-5)
    sizes = (sample["size"] - 1e9).to_numpy()
    means, scores = zip(
        *(linearize_mean(sample, sizes, sample["arm"] == arm) for arm in "abc"), strict=True
    )
    differences = np.diff(means)
    covariance = compute_covariance(sample, *np.diff(scores, axis=0))
    expected = differences @ np.linalg.solve(covariance, differences) / 2
    assert tables["tests"][1]["statistic"] == approx(expected, rel=1e-5)


def test_comparisons_match_the_linearization(sample):
    command = "prevalence --of sick --by-each colour,arm --reference red,arm=b --confidence 0.9"
    rows = run_on_sample(command, sample)["tables"]["prevalence"]
    assert [row["level"] for row in rows] == ["(all)", "blue", "green", "red", "a", "b", "c"]
    values = sample["sick"].to_numpy()
    blue, blue_scores = linearize_mean(sample, values, sample["colour"] == "blue")
    red, red_scores = linearize_mean(sample, values, sample["colour"] == "red")
    covariance = compute_covariance(
        sample, blue_scores - red_scores, blue_scores / blue - red_scores / red
    )
    std_error, log_std_error = np.sqrt(covariance.diagonal())
    used = sample.filter(pl.col("colour") != "green")
    t = stats.t(used.n_unique(["stratum", "psu"]) - used.n_unique("stratum") - 1)
    assert rows[1]["difference_ci_low"] == approx(blue - red - t.ppf(0.95) * std_error)
    assert rows[1]["p_value"] == approx(2 * t.sf(abs(blue - red) / std_error))
    assert rows[1]["ratio_ci_high"] == approx(blue / red * np.exp(t.ppf(0.95) * log_std_error))
    assert [row["ratio"] is None for row in rows[3:]] == [True, False, True, False]


def test_rao_scott_is_pearson_in_a_simple_random_sample(sample):
    data = sample.filter(pl.col("arm") != "NA").write_csv().encode()
    pearson = get_json_result("crosstab --by colour,arm", stdin=data)["summary"]
    command = "survey-table --vars colour --by arm"
    (test,) = get_json_result(command, stdin=data)["tables"]["tests"]
    assert (test["statistic"] * 4, test["df_num"]) == approx((pearson["chi2"], 4))


def test_crosstab_has_the_test_of_the_table(sample):
    (test,) = run_on_sample("survey-table --vars colour --by arm", sample)["tables"]["tests"]
    command = "crosstab --by colour,arm --weight w --strata stratum --psu psu"
    summary = get_json_result(command, stdin=sample.write_csv().encode())["summary"]
    assert [summary["statistic"], summary["p_value"]] == approx(
        [test["statistic"], test["p_value"]]
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("prevalence --of sick --by colour --reference pink", "colour has blue, green, red"),
        ("prevalence --of sick --by colour --by-each colour", "both"),
        ("survey-table --vars size --stats mode", "design_effect"),
    ],
)
def test_wrong_options_are_refused(command, cause, sample):
    assert cause in assert_command_fails(2, command, stdin=sample.write_csv().encode())


@pytest.mark.parametrize(
    "command", ["survey-table --vars colour,size --by arm --stats median", "prevalence --of sick"]
)
def test_no_rows_give_no_estimates(command, sample):
    result = run_on_sample(f"{command} --where 'w < 0'", sample)
    assert next(iter(result["tables"].values())) == []


def test_totals_are_divided_by_the_years_that_cover_each_state(tmp_path):
    record = {"DIABETE3": 1, "_BMI5": 3000, "SEX": 1}
    write_ascii_file(tmp_path, 2016, [record, record | {"_STATE": 2}, record | {"SEX": 2}])
    write_ascii_file(tmp_path, 2017, [record])
    for command, column in {
        "brfss-prevalence --of diabetes --no-suppress": "population",
        "group-by --of diabetes": "sum",
        "crosstab": "weight",
        "histogram --of bmi --edges 0,99": "weight",
    }.items():
        rows = get_table_rows(f"{command} --by state,sex", tmp_path)
        totals = {(row["state"], row["sex"]): row[column] for row in rows if row["n"]}
        assert totals == {("AK", "Male"): 100, ("IA", "Male"): 100, ("IA", "Female"): 50}, command
    rows = get_table_rows("group-by --derive 'late=year > 2016' --by late", tmp_path)
    assert [row["weight"] for row in rows] == [300, 100]


def test_an_unknown_answer_is_in_no_share(tmp_path):
    path = write_ascii_file(tmp_path, 2017, [{"INCOME2": code} for code in (1, 8, 8, 8, 77, 99)])
    assert [row["share"] for row in get_table_rows("group-by --by income", path)] == [
        0.25,
        0.75,
        None,
    ]


def test_a_trend_has_sampling_error(tmp_path):
    for year, case_count in {2015: 30, 2016: 31, 2017: 32}.items():
        records = [{"DIABETE3": 1 if index < case_count else 3} for index in range(100)]
        write_ascii_file(tmp_path, year, records)
    (row,) = get_table_rows("brfss-trend", tmp_path)
    std_error = np.sqrt((0.3 * 0.7 + 0.32 * 0.68) / 99) / 2
    assert (row["change"], row["std_error"]) == approx((0.01, std_error))
    assert row["p_value"] == approx(2 * stats.t.sf(0.01 / std_error, 296))


def assert_estimate(row, names, expected):
    assert [row[name] for name in names.split()] == approx(expected, rel=1e-8)


class ReferenceRun:
    """Runs commands on real records. `expected` has R's results for them."""

    def __init__(self, path, options, expected):
        self.path, self.options, self.expected = path, options, expected

    def get_tables(self, command):
        return get_json_result(f"{command} --no-suppress {self.options}", self.path)["tables"]

    def iter_groups(self, section, extra_options=""):
        """Yield R's result for each group, with that group's rows of `survey-table`."""
        for name, groups in self.expected[section].items():
            variable, _, by = name.partition("_by_")
            variable = f"I({variable})" if section == "totals" else variable
            command = f"survey-table --vars '{variable}' {extra_options}"
            if by == "state":  # R has the FIPS code.
                command += " --derive state=_STATE"
            rows = self.get_tables(f"{command} --by {by}" if by else command)["estimates"]
            for group in groups if by else [groups]:
                yield group, [row for row in rows if not by or row[by] == str(group[by])]


@pytest.fixture(
    params=[
        ("five_areas", "LLCP2016_5areas.zip", ""),
        ("five_areas", "LLCP2016_5areas.zip", "--block-bytes 8000000"),
        ("all_records", "records2016.csv.gz", ""),
    ],
    ids=["whole", "blocks", "extract"],
)
def reference(request):
    section, name, options = request.param
    expected = json.loads(get_real_data_path("brfss/expected_survey.json").read_text())
    return ReferenceRun(get_real_data_path(f"brfss/{name}"), options, expected[section])


@pytest.mark.slow
def test_tables_match_r(reference):
    for group, rows in reference.iter_groups("level_shares", "--stats total"):
        rows_by_level = {row["level"]: row for row in rows if row["n"]}
        assert len(rows_by_level) == len(group["levels"])
        for level in group["levels"]:
            assert_estimate(
                rows_by_level[level["level"]],
                "n estimate std_error population total_std_error ci_low ci_high",
                [level[name] for name in ("n", "share", "std_error", "total", "total_std_error")]
                + level["ci_logit"],
            )
    for group, (row,) in reference.iter_groups("means", "--stats deff"):
        expected = [group[name] for name in ("mean", "std_error", "design_effect", "weight_sum")]
        names = "estimate std_error design_effect population ci_low ci_high"
        assert_estimate(row, names, expected + group["ci"])
    for group, (row,) in reference.iter_groups("totals", "--stats total"):
        names = "total total_std_error total_ci_low total_ci_high"
        assert_estimate(row, names, [group["total"], group["std_error"], *group["ci"]])
    for group, rows in reference.iter_groups("quantiles", "--stats quantiles,p90"):
        for row, quantile in zip(rows[1:], group["quantiles"], strict=True):
            expected = [quantile["quantile"], quantile["std_error"], *quantile["ci"]]
            assert_estimate(row, "estimate std_error ci_low ci_high", expected)
    for test in reference.expected["rao_scott"]:
        command = f"survey-table --vars {test['rows']} --by {test['columns']}"
        (row,) = reference.get_tables(f'{command} --where "{test.get("where", "true")}"')["tests"]
        expected = [test[name] for name in ("rao_scott_f", "numerator_df", "denominator_df")]
        assert_estimate(row, "statistic df_num df_den", expected)
        assert row["p_value"] == approx(test["p_value"], rel=1e-8, abs=1e-300)


def assert_contrast(row, contrast):
    difference, ratio = contrast["difference"], contrast["ratio"]
    assert_estimate(
        row,
        "difference difference_std_error p_value difference_ci_low difference_ci_high ratio",
        [
            *map(difference.get, ("estimate", "std_error", "p_value")),
            *difference["ci"],
            ratio["estimate"],
        ],
    )
    log_margin = np.log(row["ratio_ci_high"] / row["ratio"])
    assert log_margin / stats.t.ppf(0.975, difference["df"]) == approx(ratio["log_std_error"], 1e-6)


@pytest.mark.slow
def test_contrasts_and_age_adjustment_match_r(reference):
    *contrasts, mean_contrast = reference.expected["contrasts"]
    for contrast in contrasts:
        key = "_STATE" if contrast["by"] == "state" else contrast["by"]
        command = f"brfss-prevalence --of {contrast['of']} --by {key}"
        rows = reference.get_tables(f"{command} --reference {contrast['reference']}")["prevalence"]
        assert_contrast(next(row for row in rows if row[key] == contrast["group"]), contrast)
    (test,) = reference.get_tables("survey-table --vars bmi --by diabetes")["tests"]
    difference = mean_contrast["difference"]
    assert_estimate(test, "statistic df_den", [difference["statistic"] ** 2, difference["df"]])
    for name, options in {
        "diabetes": "--of diabetes",
        "insured_age_18_to_64": "--of insured --where 'age between 18 and 64'",
    }.items():
        (row,) = reference.get_tables(f"brfss-prevalence --age-adjust {options}")["prevalence"]
        expected = reference.expected["age_adjusted"][name]
        assert_estimate(row, "prevalence std_error", [expected["estimate"], expected["std_error"]])


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--block-bytes 500000"])
def test_years_of_iowa_match_r(options):
    expected = json.loads(get_real_data_path("brfss/iowa_expected.json").read_text())
    run = ReferenceRun(get_real_data_path("brfss/iowa.csv.gz"), options, expected)
    rows = run.get_tables("brfss-prevalence --of obesity,diabetes --by year")["prevalence"]
    years = expected["prevalence_by_year"]
    for row, year in zip(rows, years["obesity"] + years["diabetes"], strict=True):
        values = [year["n"], year["prevalence"], year["std_error"], *year["ci_logit"]]
        assert_estimate(row, "n prevalence std_error ci_low ci_high", values)
    rows = rows[8:] + run.get_tables("brfss-prevalence --of diabetes")["prevalence"]
    pooled = expected["pooled"]["all_years"]["weight_over_year_count"]["diabetes_total"]
    for row, total in zip(rows, [*expected["diabetes_total_by_year"], pooled], strict=True):
        names = "population population_std_error population_ci_low population_ci_high"
        assert_estimate(row, names, [total["total"], total["std_error"], *total["ci"]])
    for contrast in expected["contrasts"]:
        command = f"brfss-prevalence --of {contrast['of']} --by year"
        rows = run.get_tables(f"{command} --reference {contrast['reference']}")["prevalence"]
        assert_contrast(next(row for row in rows if row["year"] == contrast["group"]), contrast)
    for trend in expected["trends"]:
        where = f"year in ({', '.join(map(str, trend['years']))})"
        (row,) = run.get_tables(f"brfss-trend --of {trend['of']} --where '{where}'")["trends"]
        slope = trend["slope_of_yearly_prevalences"]
        values = [slope["estimate"], slope["std_error"], slope["p_value"], *slope["ci"]]
        assert_estimate(row, "change std_error p_value ci_low ci_high", values)


def test_a_key_covers_only_the_years_that_asked_it(tmp_path):
    write_ascii_file(tmp_path, 2016, [{"DIABETE3": 1}])
    write_ascii_file(tmp_path, 2017, [{"DIABETE3": 1, "_RFHYPE5": 2}])
    rows = get_table_rows(
        "brfss-prevalence --of diabetes --no-suppress --by hypertension", tmp_path
    )
    assert (
        rows[0]["population"]
        == get_table_rows("group-by --by hypertension", tmp_path)[0]["weight"]
        == 100
    )
    for options in ("--by IYEAR", "--where 'interview_year > 2000'"):
        assert "use year" in assert_command_fails(2, f"group-by {options}", tmp_path)


def test_references_are_matched_to_columns_in_order(tmp_path):
    records = [{"DIABETE3": 1, "EDUCA": code, "INCOME2": code} for code in (4, 6)]
    command = "brfss-prevalence --of diabetes --by-each education,income --reference 6,4"
    rows = get_table_rows(f"{command} --no-suppress", write_ascii_file(tmp_path, 2016, records))
    assert [row["ratio"] for row in rows[1:]] == [1, None, None, 1]
