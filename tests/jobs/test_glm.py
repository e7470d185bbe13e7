"""glm against statsmodels and scipy."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_command_fails, assert_json_close, get_json_result, run_command
from policies import (
    DATA,
    PATH,
    TERMS,
    X,
    assert_fit_matches,
    compute_survey_errors,
    encode_csv,
    get_column,
    run_on_policies,
)
from pytest import approx
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from foldstat.jobs.base import likelihood
from foldstat.stats.glm import count_distributions, newton


@pytest.mark.parametrize("sample_rows", [10**6, 300, 4], ids=["all rows", "a sample", "no start"])
@pytest.mark.parametrize(("family", "y"), [("logit", "renewed"), ("poisson", "claims")])
def test_glm_with_weights_and_offset_equals_statsmodels(family, y, sample_rows, monkeypatch):
    monkeypatch.setattr(likelihood, "SAMPLE_ROWS", sample_rows)
    output = run_on_policies(
        f"glm --family {family} --formula '{y} ~ {TERMS}' --offset log(years) --weight weight"
    )
    reference_family = sm.families.Binomial() if family == "logit" else sm.families.Poisson()
    fit = sm.GLM(DATA[y], X, reference_family, np.log(DATA.years), freq_weights=DATA.weight).fit(
        tol=1e-13
    )
    assert_fit_matches(output, fit)
    actual = [output["summary"][name] for name in ("loglik", "aic", "deviance")]
    assert actual == approx([fit.llf, fit.aic, fit.deviance], 1e-10)
    assert get_column(output, "ratio", "ratios") == approx(np.exp(fit.params.values[1:]))


def test_robust_and_survey_errors_equal_statsmodels():
    command = f"glm --family probit --formula 'renewed ~ {TERMS}'"
    model = sm.Probit(DATA.renewed, X)
    assert_fit_matches(
        run_on_policies(f"{command} --cluster branch"),
        model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": DATA.branch}),
    )
    robust = model.fit(disp=0, cov_type="HC0").bse.values * np.sqrt(1500 / 1495)
    assert get_column(run_on_policies(f"{command} --robust"), "std_error") == approx(robust)
    output = run_on_policies(
        f"{command} --strata district --psu branch".replace("probit", "logit"), "--weight", "weight"
    )
    fit = sm.GLM(DATA.renewed, X, sm.families.Binomial(), freq_weights=DATA.weight).fit(tol=1e-13)
    influence = fit.model.score_obs(fit.params) @ fit.cov_params().values
    assert get_column(output, "std_error") == approx(compute_survey_errors(influence))
    assert output["summary"]["aic"] is None


def get_estimates_and_errors(output):
    """Return the estimates, ordered as `theta` of `compute_likelihoods`, and standard errors."""
    rows = output["tables"]["coefficients"] + output["tables"].get("classes", [])[:1]
    return np.array([(row.get("estimate", row.get("share")), row["std_error"]) for row in rows]).T


def compute_likelihoods(family, theta, y):
    """Return each row's likelihood at the parameters `theta`, using scipy's distributions."""
    x = X[:, [0, 4]]
    mean = np.exp(x @ theta[:2]) * DATA.years.values

    def compute_pmf(y, mean):
        if family.endswith(("negbin", "nb")):
            return stats.nbinom.pmf(y, 1 / theta[-1], 1 / (1 + theta[-1] * mean))
        return stats.poisson.pmf(y, mean)

    if family == "negbin":
        return compute_pmf(y, mean)
    second_predictor = x @ theta[2:4]
    if family == "latent-class":
        second_class_pmf = compute_pmf(y, np.exp(second_predictor) * DATA.years.values)
        return theta[4] * compute_pmf(y, mean) + (1 - theta[4]) * second_class_pmf
    p = special.expit(second_predictor)
    if family.startswith("hurdle"):
        return np.where(y == 0, 1 - p, p * compute_pmf(y, mean) / (1 - compute_pmf(0, mean)))
    return p * (y == 0) + (1 - p) * compute_pmf(y, mean)


@pytest.mark.parametrize(
    "family", ["hurdle-poisson", "hurdle-negbin", "zip", "zinb", "latent-class"]
)
def test_mixtures_maximise_likelihood_with_errors_from_the_hessian(family, monkeypatch, tmp_path):
    monkeypatch.setattr(likelihood, "SAMPLE_ROWS", 500)
    command = f"glm --family {family} --formula 'claims ~ score' --offset log(years)"
    output = run_on_policies(command, "--save", tmp_path / "m.json")
    theta, actual_errors = get_estimates_and_errors(output)

    def compute_loglik(theta):
        return np.log(compute_likelihoods(family, theta, DATA.claims.values)).sum()

    assert output["summary"]["loglik"] == approx(compute_loglik(theta), 1e-11)
    assert approx_fprime(theta, compute_loglik, centered=True) == approx(0, abs=1e-4)
    expected_errors = np.sqrt(np.linalg.inv(-approx_hess(theta, compute_loglik)).diagonal())
    assert actual_errors == approx(expected_errors, 1e-4)
    scores = get_json_result("predict", tmp_path / "m.json", PATH)
    count_probabilities = compute_likelihoods(family, theta, np.arange(150)[:, None])
    assert get_column(scores, "p_zero", "predictions") == approx(count_probabilities[0])
    assert get_column(scores, "prediction", "predictions") == approx(
        np.arange(150) @ count_probabilities, 1e-5
    )


def test_negative_binomial_of_large_counts_equals_statsmodels(monkeypatch):
    monkeypatch.setattr(count_distributions, "_MAX_SUMMED_TERMS", 3)
    output = run_on_policies(f"glm --family negbin --formula 'calls ~ {TERMS}' --residuals")
    fit = sm.NegativeBinomial(DATA.calls, X).fit(get_column(output) * 1.01, "newton", disp=0)
    assert_fit_matches(output, fit)
    fixed_alpha_fit = sm.GLM(
        DATA.calls, X, sm.families.NegativeBinomial(alpha=fit.params.iloc[-1])
    ).fit(tol=1e-13)
    assert get_column(output, "deviance_residual", "residuals") == approx(
        fixed_alpha_fit.resid_deviance.values, abs=1e-6
    )
    assert output["summary"]["deviance"] == approx(fixed_alpha_fit.deviance)


def test_latent_memberships_average_to_the_shares():
    output = run_on_policies("glm --family latent-class --formula 'calls ~ age' --residuals")
    shares = [get_column(output, f"p_class_{number}", "residuals").mean() for number in (1, 2)]
    assert shares == approx(get_column(output, "share", "classes"))
    assert shares == approx([0.7, 0.3], abs=0.04)


def test_glm_keeps_precision_on_ill_conditioned_columns_and_drops_aliases():
    output = run_on_policies(
        "glm --family logit --formula 'renewed ~ I(age + 1e4) + I((age + 1e4)**2) + age'"
    )
    fit = smf.logit("renewed ~ age + I(age**2)", DATA).fit(disp=0)
    assert output["summary"]["dropped"] == ["age"]
    assert output["summary"]["loglik"] == approx(fit.llf, 1e-10)
    assert get_column(output, "std_error")[-1] == approx(fit.bse.iloc[-1])


def test_a_level_that_the_sample_misses_or_separates_is_still_fitted(monkeypatch):
    monkeypatch.setattr(likelihood, "SAMPLE_ROWS", 400)
    rows = DATA.assign(kind=np.where(DATA.index < 60, DATA.index // 2, 99))
    rows.loc[:59, "renewed"] = rows.index[:60] % 2
    output = get_json_result(
        'glm --family logit --formula "renewed ~ C(kind) + age"', stdin=encode_csv(**rows)
    )
    fit = smf.logit("renewed ~ C(kind) + age", rows).fit(disp=0)
    assert get_column(output) == approx(fit.params.values, abs=1e-8)


def test_separated_sample_converges_in_few_passes(monkeypatch):
    monkeypatch.setattr(likelihood, "SAMPLE_ROWS", 200)
    rng = np.random.default_rng(1)
    x = rng.normal(size=3000)
    y = (60 * x + rng.logistic(size=3000) > 0).astype(int)
    output = get_json_result("glm --family logit --formula 'y ~ x'", stdin=encode_csv(x=x, y=y))
    assert_fit_matches(output, sm.Logit(y, sm.add_constant(x)).fit(disp=0))
    assert output["summary"]["passes"] < 12


def test_a_separated_group_is_named_and_the_others_are_fitted():
    rows = encode_csv(g=list("aaaabbbb"), x=[1, 2, 3, 4] * 2, y=[0, 1, 0, 1, 0, 0, 1, 1])
    outcome = run_command("glm --family logit --formula 'y ~ x' --by g --format json", stdin=rows)
    assert list(get_column(outcome.json, "g")) == ["a", "a"]
    assert list(get_column(outcome.json, "converged", "fits")) == [True, False]
    assert outcome.json["summary"]["converged"] is False
    assert "g b: not fitted; separation: x" in outcome.err


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ("logit --formula 'y ~ x'", [0, 0, 0, 1, 1, 1], "separation: x"),
        ("probit --formula 'y ~ x'", [0, 0, 0, 1, 1, 1], "separation: x"),
        ("logit --formula 'y ~ x + g'", [0, 1, 1, 0, 1, 1], "separation: g[b]"),
        ("logit --formula 'y ~ x'", [1] * 6, "separation"),
        ("poisson --formula 'y ~ g'", [3, 1, 2, 0, 0, 0], "separation: g[b]"),
        ("poisson --formula 'y ~ x'", [0] * 6, "separation"),
        ("hurdle-poisson --formula 'y ~ 1'", [2, 3, 1, 2, 2, 3], "positive: Intercept"),
        ("negbin --formula 'y ~ x'", [2, 3, 2, 3, 2, 3], "alpha runs to 0"),
        ("zip --formula 'y ~ 1'", [0, 1, 1, 1, 1, 1], "inflation: Intercept"),
        ("latent-class --formula 'y ~ 1'", [2, 3, 2, 3, 2, 3], "2 classes"),
        ("logit --formula 'y ~ x'", [0, 1, 2, 0, 1, 0], "line 4: y must be 0 or 1"),
        ("poisson --formula 'y ~ x'", [0, 1, -2, 0, 1, 0], "line 4: y must be a count"),
        ("zinb --formula 'y ~ x'", [0, 1, 2.5, 0, 1, 0], "line 4: y must be a count"),
        ("poisson --formula 'y ~ x' --offset log(x)", [1] * 6, "log(x) is not a finite"),
        ("logit --formula 'y ~ x' --where 'x > 9'", [1] * 6, "no usable rows"),
    ],
)
def test_glm_reports_the_cause_of_a_failed_fit(options, y, message):
    rows = encode_csv(x=range(6), g=list("aaaabb"), y=y)
    assert message in assert_command_fails(65, f"glm --family {options}", stdin=rows)


def test_integer_weights_equal_repeated_rows():
    rows = DATA.head(300).assign(weight=DATA.weight.round() + 1)
    command = "glm --family poisson --formula 'claims ~ age'"
    output = get_json_result(f"{command} --weight weight", stdin=encode_csv(**rows))
    expected = get_json_result(
        command, stdin=encode_csv(**rows.loc[rows.index.repeat(rows.weight)])
    )
    assert_json_close(output["tables"], expected["tables"], 1e-6)
    assert output["summary"] == approx(expected["summary"] | {"n": 300})


def test_a_survey_fit_does_not_depend_on_the_scale_of_the_weights():
    command = f"glm --family poisson --formula 'claims ~ {TERMS}' --weight weight --psu branch"
    summary = get_json_result(command, stdin=encode_csv(**DATA.assign(weight=DATA.weight * 5000)))[
        "summary"
    ]
    weights = DATA.weight / DATA.weight.mean()
    fit = sm.GLM(DATA.claims, X, sm.families.Poisson(), freq_weights=weights).fit(tol=1e-13)
    actual = [
        summary[name] for name in ("loglik", "deviance", "null_deviance", "pearson_dispersion")
    ]
    assert actual == approx([fit.llf, fit.deviance, fit.null_deviance, fit.pearson_chi2 / 1495])
    assert summary["df_resid"] == 40 - 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["negbin", "hurdle-poisson", "hurdle-negbin", "zip", "zinb", "latent-class"]
)
def test_multi_part_survey_errors_equal_numerical_sandwich(family):
    output = get_json_result(
        f"glm --family {family} --formula 'claims ~ score' --offset log(years) "
        "--weight weight --strata district --psu branch",
        stdin=PATH.read_bytes(),
    )
    theta, errors = get_estimates_and_errors(output)

    def compute_row_logliks(theta):
        return DATA.weight.values * np.log(compute_likelihoods(family, theta, DATA.claims.values))

    scores = approx_fprime(theta, compute_row_logliks, centered=True)
    assert scores.sum(axis=0) == approx(0, abs=1e-3)
    bread = np.linalg.inv(approx_hess(theta, lambda theta: compute_row_logliks(theta).sum()))
    assert errors == approx(compute_survey_errors(scores @ bread), 1e-4)


def test_formula_dot_excludes_offset_and_response():
    rows = encode_csv(**DATA[["claims", "years", "score"]])
    command = "glm --family zip --formula 'claims ~ .' --zero-formula . --offset log(years)"
    terms = ["Intercept", "score", "inflation: Intercept", "inflation: score"]
    assert list(get_column(get_json_result(command, stdin=rows), "term")) == terms


def test_a_fit_that_does_not_converge_gives_no_table(monkeypatch):
    monkeypatch.setattr(newton, "MAX_EVALUATIONS", 2)
    assert "no convergence" in assert_command_fails(
        65, "glm --family logit --formula 'renewed ~ age'", PATH
    )


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("glm --family logit --formula 'renewed ~ age' --zero-formula age", 2, "--zero-formula"),
        ("glm --family zip --formula 'claims ~ age' --classes 3", 2, "latent-class"),
        ("glm --family poisson --formula 'claims ~ offset(years)'", 2, "--offset"),
        ("glm --family zip --formula 'claims ~ age' --offset f(age)", 2, "--offset: f(age)"),
    ],
)
def test_invalid_options_are_rejected(command, status, message):
    assert message in assert_command_fails(status, command, PATH)
