"""glm, treatment-effect and model selection against reference fits of published data."""

import json

import pytest
from helpers import assert_command_fails, get_json_result, get_real_data_path, load_reference_values
from pytest import approx

SMALL_BLOCKS = pytest.param("--block-bytes 9000", id="small blocks")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("block_option", [pytest.param("", id="default blocks"), SMALL_BLOCKS]),
]
ARTICLES_FORMULA = "--formula 'art ~ fem + mar + kid5 + phd + ment'"
TREATMENT_OPTION = "--treatment 'treat ~ age + educ + race + married + nodegree + re74 + re75'"
FIRST_19_DAYS = "--where 'extract(day from dteday) <= 19'"
PRICE_FORMULA = "Price ~ Age_08_04 + KM + HP + Automatic + CC + Doors + Quarterly_Tax + Weight"


def run_reference_check(check, command, block_option):
    """Return the result, the reference values and an `approx` with the tolerance of `check`."""
    entry = load_reference_values("reference")[check]
    output = get_json_result(
        f"{command} {block_option}", get_real_data_path(f"reference/{entry['file']}")
    )
    return (
        output,
        entry["values"],
        lambda values: approx(values, entry["rtol"], entry["rtol"] / 100),
    )


def get_terms(output, column="estimate", part="", name="coefficients"):
    """Return `column` by term, for the terms prefixed with `part` (by default, unprefixed)."""
    values = {}
    for row in output["tables"][name]:
        prefix, _, term = row["term"].partition(": ")
        if not term:
            prefix, term = "", prefix
        if prefix == part:
            values[term] = row[column]
    return values


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("bank_logit", "logit --formula '`Personal Loan` ~ . - ID - `ZIP Code`'"),
        ("bank_probit", "probit --formula '`Personal Loan` ~ . - ID - `ZIP Code`'"),
        ("count_poisson", f"poisson {ARTICLES_FORMULA}"),
        ("count_negbin", f"negbin {ARTICLES_FORMULA}"),
    ],
)
def test_one_part_families_match_reference(check, options, block_option):
    output, reference, approx_reference = run_reference_check(
        check, f"glm --family {options}", block_option
    )
    assert get_terms(output) == approx_reference(reference.pop("coef"))
    assert get_terms(output, "std_error") == approx_reference(reference.pop("se"))
    assert {name: output["summary"][name] for name in reference} == approx_reference(reference)


@pytest.mark.parametrize("family", ["hurdle-poisson", "hurdle-negbin", "zip", "zinb"])
def test_two_part_families_match_reference(family, block_option):
    check = "count_" + family.replace("-", "_")
    output, reference, approx_reference = run_reference_check(
        check, f"glm --family {family} {ARTICLES_FORMULA}", block_option
    )
    assert {k: v for k, v in get_terms(output).items() if k != "alpha"} == approx_reference(
        reference.pop("count")
    )
    for part, key in (("positive", "positive_logit"), ("inflation", "inflation")):
        if key in reference:
            assert get_terms(output, part=part) == approx_reference(reference.pop(key))
    assert {name: output["summary"][name] for name in reference} == approx(reference, 1e-6)


def test_latent_classes_match_reference(block_option):
    command = f"glm --family latent-class {ARTICLES_FORMULA}"
    output, reference, approx_reference = run_reference_check(
        "count_latent_class", command, block_option
    )
    assert [row["share"] for row in output["tables"]["classes"]] == approx_reference(
        reference["shares"]
    )
    for number, coefficients in enumerate(reference["coef"], 1):
        assert get_terms(output, part=f"class {number}") == approx_reference(coefficients)
    assert output["summary"]["loglik"] == approx(reference["loglik"], 1e-9)


def test_setosa_is_separated(block_option):
    formula = "\"I(Species == 'setosa') ~ Petal.Length\""
    command = f"glm --family logit --formula {formula} {block_option}"
    assert "separation: Petal.Length" in assert_command_fails(
        65, command, get_real_data_path("reference/iris.csv")
    )


def test_propensity_matches_reference(block_option):
    def fit_propensity_model(options):
        command = f"treatment-effect --method propensity {TREATMENT_OPTION} --formula {options}"
        return run_reference_check("lalonde_propensity", command, block_option)

    def get_renamed_terms(output):
        return {
            "p" if term == "propensity" else term: estimate
            for term, estimate in get_terms(output).items()
        }

    output, reference, approx_reference = fit_propensity_model("'re78 ~ treat'")
    assert get_renamed_terms(output) == approx_reference(reference["linear"])
    assert get_terms(output, name="treatment") == approx_reference(reference["score_model"]["coef"])
    assert get_terms(output, "std_error", name="treatment") == approx_reference(
        reference["score_model"]["se"]
    )
    assert output["summary"]["raw_difference"] == approx_reference(reference["raw_difference"])
    assert output["summary"]["effect"] == approx_reference(reference["linear"]["treat"])
    output = fit_propensity_model("'I(re78 > 0) ~ treat + age + educ' --family logit")[0]
    assert get_renamed_terms(output) == approx_reference(reference["binary"])
    for estimand in ("ate", "att"):
        output = fit_propensity_model(f"'re78 ~ treat' --ipw {estimand}")[0]
        assert output["summary"]["effect"] == approx_reference(reference[f"ipw_{estimand}"])


def test_heckman_matches_reference(block_option):
    command = f"treatment-effect --method heckman {TREATMENT_OPTION} --formula"
    for key, options in {
        "linear": "'re78 ~ treat + age + educ'",
        "binary": "'I(re78 > 0) ~ treat + age + educ' --family probit",
    }.items():
        output, reference, approx_reference = run_reference_check(
            "lalonde_heckman", f"{command} {options}", block_option
        )
        assert get_terms(output) == approx_reference(reference[key])
    output, reference, approx_reference = run_reference_check(
        "mroz_heckman",
        "treatment-effect --method heckman --selected-only "
        "--treatment 'lfp ~ nwifeinc + educ + exper + I(exper**2) + age + kids5 + kids618' "
        "--formula 'log(wage) ~ educ + exper + I(exper**2)'",
        block_option,
    )
    assert get_terms(output, name="treatment") == approx_reference(reference["probit"]["coef"])
    assert get_terms(output) == approx_reference(reference["coef"])
    assert get_terms(output, "std_error") == approx_reference(reference["se_heckman"])
    assert get_terms(output, "std_error_uncorrected") == approx_reference(
        reference["se_uncorrected"]
    )
    for name in ("n_outcome", "sigma", "rho"):
        assert output["summary"][name] == approx_reference(reference[name])


def test_uplift_matches_reference(block_option):
    output, reference, approx_reference = run_reference_check(
        "haircare_uplift",
        "treatment-effect --method uplift --treatment Promotion_ord "
        "--formula 'Purchase ~ Promotion_ord * (Age + Gender_ord + Residence_ord)'",
        block_option.replace("9000", "50000"),
    )
    assert get_terms(output) == approx_reference(reference["coef"])
    actual = [output["summary"][name] for name in ("effect", "uplift_min", "uplift_max")]
    assert actual == approx([reference["mean"], reference["min"], reference["max"]], 1e-6)


@pytest.mark.parametrize(
    ("direction", "key"), [("both", "from_full"), ("both-from-empty", "from_empty")]
)
def test_stepwise_matches_reference(direction, key, block_option):
    command = f"regression --formula 'mpg ~ . - model' --stepwise {direction}"
    output, reference, approx_reference = run_reference_check(
        "mtcars_stepwise", command, block_option.replace("9000", "300")
    )
    assert sorted(get_terms(output)) == ["Intercept", *reference[key]["terms"]]
    assert output["summary"]["aic"] == approx_reference(reference[key]["aic"])


@pytest.mark.parametrize(("penalty", "strength"), [("lasso", 100), ("ridge", 0.1)])
def test_penalised_fits_match_reference(penalty, strength, block_option):
    command = f"regression --formula '{PRICE_FORMULA}' --penalty {penalty} --lambdas {strength}"
    output, reference, approx_reference = run_reference_check(
        f"toyota_{penalty}", command, block_option
    )
    assert get_terms(output, "standardised") == approx_reference(
        {"Intercept": reference["intercept"], **reference["coef"]}
    )


def test_cross_validation_matches_reference(block_option):
    command = f"regression --formula '{PRICE_FORMULA} + Fuel_Type' --folds 5 --folds-in-turn"
    output, reference, approx_reference = run_reference_check(
        "toyota_ols", command, block_option.replace("9000", "40000")
    )
    assert get_terms(output) == approx_reference(reference.pop("coef"))
    assert get_terms(output, "std_error") == approx_reference(reference.pop("se"))
    assert {name: output["summary"][name] for name in reference} == approx_reference(reference)


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("ginzberg_ols", "'depression ~ fatalism + simplicity'"),
        ("ais_ols", "\"pcBfat ~ ssf + C(sex, 'm')\""),
        ("ais_interaction", "\"pcBfat ~ ssf * C(sex, 'm')\""),
        ("mtcars_ols", "'mpg ~ wt + hp'"),
        ("mtcars_wls", "'mpg ~ wt + hp' --weight cyl"),
    ],
)
def test_least_squares_matches_reference(check, options, block_option):
    command = f"regression --formula {options}"
    output, reference, approx_reference = run_reference_check(
        check, command, block_option.replace("9000", "300")
    )
    assert get_terms(output) == approx_reference(reference["coef"])
    assert get_terms(output, "std_error") == approx_reference(reference["se"])
    for name in ("sigma", "rss", "adj_r2"):
        assert output["summary"][name] == approx_reference(reference[name])


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("ais_f_sport", "'rcc ~ sex + sport' --against 'rcc ~ sex'"),
        ("ais_f_interaction", "'rcc ~ sex * sport' --against 'rcc ~ sex + sport'"),
        ("anorexia_f", "'Postwt ~ Prewt * Treat' --against 'Postwt ~ Prewt + Treat'"),
    ],
)
def test_nested_f_tests_match_reference(check, options, block_option):
    command = f"regression --formula {options}"
    output, reference, approx_reference = run_reference_check(
        check, command, block_option.replace("9000", "500")
    )
    (test,) = output["tables"]["test"]
    assert [test["f"], test["p_value"]] == approx_reference([reference["F"], reference["p"]])


@pytest.mark.parametrize("response", ["casual", "registered"])
def test_bike_regressions_match_reference(response, block_option):
    output, reference, approx_reference = run_reference_check(
        f"bike_{response}",
        f"regression --formula '{response} ~ C(hr) + workingday' {FIRST_19_DAYS}",
        block_option.replace("9000", "300000"),
    )
    last = output["tables"]["coefficients"][-1]
    assert last["estimate"] == approx_reference(reference.pop("workingday"))
    assert [last["ci_low"], last["ci_high"]] == approx_reference(reference.pop("workingday_ci95"))
    assert {name: output["summary"][name] for name in reference} == approx_reference(reference)


def test_residual_diagnostics_match_reference(block_option):
    output, reference, approx_reference = run_reference_check(
        "bike_residuals",
        f"regression --formula 'registered ~ C(hr) + holiday + workingday' "
        f"--diagnostics {FIRST_19_DAYS}",
        block_option.replace("9000", "300000"),
    )
    acf = {str(row["lag"]): row["acf"] for row in output["tables"]["acf"]}
    assert {lag: acf[lag] for lag in reference["acf"]} == approx_reference(reference.pop("acf"))
    assert {name: output["summary"][name] for name in reference} == approx_reference(reference)


@pytest.mark.parametrize(
    ("family", "name"), [("logit", "odds_ratios"), ("poisson", "prevalence_ratios")]
)
def test_survey_tables_equal_r(family, name, block_option):
    survey_block_option = block_option and "--block-bytes 1000000"  # A record has 2 kB.
    reference = json.loads(get_real_data_path("brfss/expected_survey.json").read_text())
    tables = get_json_result(
        f"glm --family {family} --margins obesity {survey_block_option} --formula",
        reference["meta"]["equivalent_formula"],
        get_real_data_path("brfss/LLCP2016_5areas.zip"),
    )["tables"]
    expected = reference["five_areas"][name]
    rows = [row for row in tables["publication"] if not row["is_reference"]]
    for column in ("ratio", "p_value"):
        assert sorted(row[column] for row in rows) == pytest.approx(
            sorted(term[column] for term in expected["terms"][1:]), rel=1e-8, abs=0
        )
    tests = {row.pop("term"): list(row.values()) for row in tables["tests"]}
    for test in expected["wald_tests"]:
        assert tests[test.pop("term").removesuffix("_level")] == pytest.approx(list(test.values()))
    if family == "logit":
        margins = reference["five_areas"]["predictive_margins"]
        for row, key in zip(tables["margins"], ["at_0", "at_1"], strict=True):
            assert [row["estimate"], row["std_error"]] == pytest.approx(list(margins[key].values()))
