"""treatment-effect against statsmodels and stacked estimating equations."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_command_fails, get_json_result
from policies import (
    DATA,
    OFFERED,
    PATH,
    compute_survey_errors,
    encode_csv,
    get_column,
    run_on_policies,
)
from pytest import approx
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime

EFFECT = f"treatment-effect {OFFERED} --method propensity --formula"
UPLIFT = "treatment-effect --method uplift --treatment offered --formula"


def solve_estimating_equations(evaluate_equations, theta):
    """Return the root of the equations and each row's influence, using numerical derivatives."""
    theta = optimize.root(lambda t: evaluate_equations(t).sum(axis=0), theta, tol=1e-13).x
    bread = np.linalg.inv(
        approx_fprime(theta, lambda t: evaluate_equations(t).sum(axis=0), centered=True)
    )
    return theta, evaluate_equations(theta) @ bread.T


def concatenate_step_columns(output, name):
    return np.concatenate([get_column(output, name, "treatment"), get_column(output, name)])


@pytest.mark.parametrize(
    "method", ["propensity", "propensity --ipw ate", "propensity --ipw att", "heckman --robust"]
)
def test_two_step_errors_account_for_the_first_step(method):
    output = run_on_policies(
        f"treatment-effect {OFFERED} --formula 'spend ~ offered + years' --method {method}"
    )
    w = sm.add_constant(DATA[["age", "score"]].values)
    d = DATA.offered.values

    def evaluate_equations(theta):
        u = w @ theta[:3]
        p = special.expit(u)
        sign = 2 * d - 1
        mills = sign * stats.norm.pdf(u) / stats.norm.cdf(sign * u)
        control_columns = [] if "ipw" in method else [mills if "heckman" in method else p]
        weight = {"ate": d / p + (1 - d) / (1 - p), "att": d + (1 - d) * p / (1 - p)}.get(
            method[-3:], 1
        )
        x = np.column_stack([np.ones(1500), d, DATA.years, *control_columns])
        treatment_residuals = mills if "heckman" in method else d - p
        outcome_residuals = weight * (DATA.spend.values - x @ theta[3:])
        return np.hstack([w * treatment_residuals[:, None], x * outcome_residuals[:, None]])

    theta, influence = solve_estimating_equations(
        evaluate_equations, concatenate_step_columns(output, "estimate") * 1.01
    )
    errors = np.linalg.norm(influence, axis=0)
    assert get_column(output) == approx(theta[3:])
    correction = np.sqrt(1500 / (1500 - len(theta[3:])))
    assert get_column(output, "std_error") == approx(errors[3:] * correction, 1e-5)


def test_selection_model_needs_no_outcome_for_unselected_rows(tmp_path):
    rows = encode_csv(**DATA.assign(spend=DATA.spend.where(DATA.offered == 1)))
    command = f"treatment-effect --method heckman --selected-only {OFFERED} --formula 'spend ~ age'"
    output = get_json_result(command, "--save", tmp_path / "m.json", stdin=rows)
    u = smf.probit("offered ~ age + score", DATA).fit(disp=0).fittedvalues
    augmented_data = DATA.assign(imr=stats.norm.pdf(u) / stats.norm.cdf(u))
    fit = smf.ols("spend ~ age + imr", augmented_data[DATA.offered == 1]).fit()
    assert get_column(output) == approx(fit.params.values)
    scores = get_json_result(
        "predict", tmp_path / "m.json", stdin=encode_csv(**DATA[["age", "score"]])
    )
    assert get_column(scores, "prediction", "predictions") == approx(
        fit.predict(augmented_data).values
    )


@pytest.mark.parametrize("family", ["logit", "linear --robust"])
def test_average_uplift_and_ranking_equal_statsmodels(family):
    command = (
        "treatment-effect --method uplift --treatment offered --formula 'renewed ~ offered * score'"
    )
    output = run_on_policies(f"{command} --family {family}")
    if family == "logit":
        fit = smf.logit("renewed ~ offered * score", DATA).fit(disp=0)
    else:
        fit = smf.ols("renewed ~ offered * score", DATA).fit(cov_type="HC1")
    arms = [
        np.column_stack([np.ones(1500), [d] * 1500, DATA.score, d * DATA.score]) for d in (1, 0)
    ]

    def compute_uplift(beta):
        return fit.model.predict(beta, arms[0]) - fit.model.predict(beta, arms[1])

    gradient = approx_fprime(
        fit.params.values, lambda beta: compute_uplift(beta).mean(), centered=True
    )
    assert output["summary"]["effect"] == approx(compute_uplift(fit.params).mean())
    assert output["summary"]["effect_std_error"] == approx(
        np.sqrt(gradient @ fit.cov_params() @ gradient)
    )
    decile_means = np.sort(compute_uplift(fit.params))[::-1].reshape(10, -1).mean(axis=1)
    assert get_column(output, "uplift", "ranking") == approx(decile_means, abs=2e-3)


def test_two_steps_follow_a_survey_design():
    design = "--weight weight --strata district --psu branch"
    output = run_on_policies(f"{EFFECT} 'claims ~ offered' --family poisson {design}")
    w = sm.add_constant(DATA[["age", "score"]].values)
    d = DATA.offered.values

    def evaluate_equations(theta):
        p = special.expit(w @ theta[:3])
        x = np.column_stack([np.ones(1500), d, p])
        residual = DATA.claims.values - np.exp(x @ theta[3:])
        return np.hstack([w * (d - p)[:, None], x * residual[:, None]]) * DATA[["weight"]].values

    theta, influence = solve_estimating_equations(
        evaluate_equations, concatenate_step_columns(output, "estimate") * 1.01
    )
    assert concatenate_step_columns(output, "estimate") == approx(theta)
    assert concatenate_step_columns(output, "std_error") == approx(
        compute_survey_errors(influence), 1e-5
    )


def test_uplift_does_not_depend_on_the_scale_of_the_weights():
    command = f"{UPLIFT} 'renewed ~ offered' --weight weight"
    summary = get_json_result(command, stdin=encode_csv(**DATA.assign(weight=DATA.weight * 5000)))[
        "summary"
    ]
    fit = smf.wls("renewed ~ offered", DATA, weights=DATA.weight).fit(cov_type="HC1")
    assert summary["effect"] == approx(fit.params["offered"])
    assert summary["effect_std_error"] == approx(fit.bse["offered"])


def test_treatment_formula_dot_excludes_the_outcome():
    command = "treatment-effect --method propensity --treatment 'offered ~ .' --formula"
    output = get_json_result(
        command, "spend ~ offered", stdin=encode_csv(**DATA[["spend", "offered", "age"]])
    )
    assert list(get_column(output, "term", "treatment")) == ["Intercept", "age"]


@pytest.mark.slow
def test_the_uplift_chart_shows_the_ranking(tmp_path):
    run_on_policies(f"{UPLIFT} 'renewed ~ offered * score'", "--plot", tmp_path / "chart.svg")
    assert "Uplift by rank" in (tmp_path / "chart.svg").read_text()


def test_an_uplift_needs_both_arms_in_each_level():
    where = "region <> 'west' OR offered = 0"
    message = assert_command_fails(
        65, f"{UPLIFT} 'renewed ~ offered * region' --where", where, PATH
    )
    assert "offered:region[west] is collinear" in message


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (f"{EFFECT} 'spend ~ age'", 2, "must have the term offered"),
        (f"{EFFECT} 'spend ~ offered * age'", 2, "no interaction"),
        (f"{EFFECT} 'spend ~ offered + I(offered * age)'", 2, "reads the treatment"),
        (f"{EFFECT} 'spend ~ offered' --where 'offered = 1'", 65, "both treated and untreated"),
        (f"{EFFECT} 'spend ~ C(offered)'", 2, "offered is a factor"),
        (f"{EFFECT} 'spend ~ offered' --selected-only", 2, "heckman"),
        (
            "treatment-effect --method uplift --treatment age --formula 'renewed ~ age'",
            65,
            "0 or 1",
        ),
        (
            "treatment-effect --method heckman --treatment offered~1 --formula spend~offered",
            65,
            "imr is collinear",
        ),
    ],
)
def test_invalid_input_and_options_are_rejected(command, status, message):
    assert message in assert_command_fails(status, command, PATH)
