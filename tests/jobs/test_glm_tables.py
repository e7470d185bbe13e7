"""glm's publication table, Wald tests, prevalence ratios and margins."""

import csv

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import (
    assert_command_fails,
    assert_json_close,
    get_json_result,
    run_command,
)
from policies import DATA, PATH, get_column, run_on_policies
from pytest import approx
from statsmodels.tools.numdiff import approx_fprime

REGIONS = sorted(DATA.region.unique())


def test_publication_table_and_wald_tests_equal_statsmodels(tmp_path):
    command = "glm --family logit --formula \"renewed ~ age + C(region, 'west')\""
    fit = smf.logit("renewed ~ age + C(region, Treatment('west'))", DATA).fit(disp=0)
    assert run_command(command, PATH, "--output-dir", tmp_path).status == 0
    age, reference, *levels = csv.DictReader(
        (tmp_path / "publication.csv").read_text().splitlines()
    )
    assert list(reference.values()) == [
        "region",
        "west",
        "odds ratio",
        "1.0",
        "",
        "",
        "",
        "true",
        "",
    ]
    assert [float(row["ratio"]) for row in (*levels, age)] == approx(np.exp(fit.params.values[1:]))
    assert [float(row["p_value"]) for row in (*levels, age)] == approx(fit.pvalues.values[1:])
    _, test = run_on_policies(command)["tables"]["tests"]
    expected = fit.wald_test(np.eye(len(fit.params))[1:-1], scalar=True)
    assert list(test.values()) == approx(
        ["region", expected.statistic / len(levels), len(levels), None, expected.pvalue]
    )


def test_regression_tests_equal_the_analysis_of_variance():
    output = run_on_policies("regression --formula 'spend ~ region + age'")
    expected = sm.stats.anova_lm(smf.ols("spend ~ region + age", DATA).fit(), typ=2)
    assert get_column(output, "statistic", "tests") == approx(expected["F"].values[:2])


def test_a_factor_that_replaces_the_intercept_has_no_ratios():
    output = run_on_policies("glm --family logit --formula 'renewed ~ 0 + region + age'")
    assert [row["term"] for row in output["tables"]["publication"]] == ["age"]


def test_prevalence_ratios_have_robust_errors_with_frequency_weights():
    command = "glm --family poisson --formula 'renewed ~ offered + region'"
    output = run_on_policies(command)
    assert output["summary"]["errors"] == "robust"
    assert {row["kind"] for row in output["tables"]["publication"]} == {"prevalence ratio"}
    assert_json_close(output["tables"], run_on_policies(f"{command} --robust")["tables"])
    counts = DATA.groupby(["renewed", "offered", "region"], as_index=False).size()
    weighted = get_json_result(
        f"{command} --weight size", stdin=counts.to_csv(index=False).encode()
    )
    assert_json_close(weighted["tables"], output["tables"], 1e-6)
    rates = run_on_policies(f"{command} --offset I(0)")
    assert rates["summary"]["errors"] == "classical"
    assert {row["kind"] for row in rates["tables"]["ratios"]} == {"rate"}


@pytest.mark.parametrize(("column", "levels"), [("offered", [0, 1]), ("region", REGIONS)])
def test_margins_follow_interactions_and_transformed_terms(column, levels):
    formula = "renewed ~ region * offered + age + I(offered * score)"
    output = run_on_policies(f"glm --family probit --formula '{formula}' --margins {column}")
    fit = smf.probit(formula, DATA).fit(disp=0, tol=1e-12)
    design_info = patsy.dmatrices(formula, DATA)[1].design_info
    matrices = [patsy.dmatrix(design_info, DATA.assign(**{column: level})) for level in levels]

    def compute_margins(parameters):
        return np.array([fit.model.predict(parameters, matrix).mean() for matrix in matrices])

    def compute_errors(jacobian):
        return np.sqrt((jacobian @ fit.cov_params().values @ jacobian.T).diagonal())

    means = compute_margins(fit.params.values)
    jacobian = approx_fprime(fit.params.values, compute_margins, centered=True)
    rows = output["tables"]["margins"]
    assert [row["level"] for row in rows] == list(map(str, levels))
    assert [row["estimate"] for row in rows] == approx(means)
    assert [row["std_error"] for row in rows] == approx(compute_errors(jacobian), 1e-5)
    assert [row["ratio"] for row in rows] == approx(means / means[0])
    assert [row["difference_std_error"] for row in rows[1:]] == approx(
        compute_errors(jacobian[1:] - jacobian[0]), 1e-5
    )


def test_margins_by_group_equal_those_of_each_group():
    command = "glm --family negbin --formula 'claims ~ offered + age' --margins offered"
    rows = run_on_policies(f"{command} --by region")["tables"]["margins"]
    expected = run_on_policies(f"{command} --where \"region = 'west'\"")["tables"]["margins"]
    assert_json_close([row for row in rows if row.pop("region") == "west"], expected, 1e-6)


def test_only_margins_that_the_fit_does_not_determine_are_null():
    def list_null_margins(options):
        rows = run_on_policies(f"glm --family logit {options}")["tables"]["margins"]
        return [row["level"] for row in rows if row["estimate"] is None]

    collinear = "--formula 'renewed ~ offered + region + age + I(2 * age)' --margins offered"
    assert list_null_margins(collinear) == []
    empty_cell = "--where \"not (region = 'west' and offered = 1)\""
    for term in ("offered", "C(offered)"):
        options = f"--formula 'renewed ~ region * {term}' {empty_cell}"
        assert list_null_margins(f"{options} --margins offered") == ["1"]
        assert list_null_margins(f"{options} --margins region") == ["west"]


def test_margins_refuse_an_unsuitable_column():
    command = "glm --family logit --formula 'renewed ~ age + offered' --margins"
    assert "C(age)" in assert_command_fails(65, f"{command} age", PATH)
    assert "no term" in assert_command_fails(2, f"{command} renewed", PATH)
