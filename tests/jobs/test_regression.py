"""regression against statsmodels and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import (
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_table_rows,
    run_command,
)
from policies import (
    DATA,
    PATH,
    SPEND,
    TERMS,
    X,
    assert_fit_matches,
    compute_survey_errors,
    encode_csv,
    get_column,
    run_on_policies,
)
from pytest import approx
from scipy import stats


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("option", "fit_options"),
    [
        ("--robust", {"cov_type": "HC1"}),
        ("--cluster branch", {"cov_type": "cluster", "cov_kwds": {"groups": DATA.branch}}),
    ],
)
def test_robust_errors_equal_statsmodels(option, fit_options, weighted):
    weight_option = "--weight weight" if weighted else ""
    output = run_on_policies(f"{SPEND} {option} {weight_option}")
    fit = sm.WLS(DATA.spend, X, DATA.weight if weighted else 1).fit(use_t=True, **fit_options)
    assert_fit_matches(output, fit)
    assert get_column(output, "ci_low") == approx(fit.conf_int()[0].values)
    assert output["summary"]["f"] == approx(fit.fvalue)


def test_subpopulation_survey_errors_equal_definition():
    output = run_on_policies(
        f"{SPEND} --weight weight --strata district --psu branch --where 'branch > 1'"
    )
    rows = DATA[DATA.branch > 1]
    fit = smf.wls(f"spend ~ {TERMS}", rows, weights=rows.weight).fit()
    scores = fit.model.exog * (fit.resid * rows.weight).values[:, None]
    expected = compute_survey_errors(scores @ fit.normalized_cov_params.values, rows)
    assert get_column(output, "std_error") == approx(expected)


def test_grouped_fits_equal_statsmodels():
    output = run_on_policies("regression --formula 'spend ~ age + score' --by region --robust")
    fits = [
        smf.ols("spend ~ age + score", group).fit(cov_type="HC1")
        for _, group in DATA.groupby("region")
    ]
    assert get_column(output, "std_error") == approx(np.concatenate([fit.bse for fit in fits]))
    assert get_column(output, "r2", "fits") == approx([fit.rsquared for fit in fits])


@pytest.mark.parametrize("l1_ratio", [1, 0.4, 0])
def test_penalty_paths_and_cross_validation_equal_scikit_learn(l1_ratio):
    from sklearn.linear_model import ElasticNet, Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def build_pipeline(strength, row_count):
        estimator = (
            ElasticNet(strength, l1_ratio=l1_ratio, tol=1e-13)
            if l1_ratio
            else Ridge(strength * row_count)
        )
        return make_pipeline(StandardScaler(), estimator)

    output = run_on_policies(
        f"{SPEND} --penalty {l1_ratio} --lambdas 0.01,20,2 --folds 5 --folds-in-turn"
    )
    path = get_column(output, "standardised", "path_coefficients").reshape(3, -1)
    folds = PredefinedSplit(DATA.index % 5)
    x = X[:, 1:]
    y = DATA.spend
    for row, slopes in zip(output["tables"]["path"], path, strict=True):
        assert slopes[1:] == approx(
            build_pipeline(row["lambda"], 1500).fit(x, y)[-1].coef_, abs=1e-7
        )
        held_out = cross_val_predict(build_pipeline(row["lambda"], 1200), x, y, cv=folds)
        assert row["cv_rmse"] == approx(np.sqrt(np.mean((y - held_out) ** 2)))
    best_lambda = min(output["tables"]["path"], key=lambda row: row["cv_rmse"])["lambda"]
    assert X @ get_column(output) == approx(build_pipeline(best_lambda, 1500).fit(x, y).predict(x))


def test_lasso_with_more_columns_than_rows_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 20))
    x[:, 1] = x[:, 0]
    y = x[:, :4].sum(axis=1) + rng.normal(size=12)
    rows = encode_csv(y=y, constant=5, **{f"x{i}": values for i, values in enumerate(x.T)})
    output = get_json_result("regression --formula 'y ~ .' --penalty lasso --folds 3", stdin=rows)
    z = stats.zscore(x)
    path = get_column(output, "standardised", "path_coefficients").reshape(-1, 22)
    assert not path[:, 1].any()
    for strength, slopes in zip(get_column(output, "lambda", "path"), path[:, 2:], strict=True):
        subgradient = z.T @ (y - y.mean() - z @ slopes) / 12 / strength
        assert np.abs(subgradient).max() < 1 + 1e-6
        assert subgradient[slopes != 0] == approx(np.sign(slopes[slopes != 0]), 1e-6)


def test_stepwise_keeps_main_effects_of_interactions_and_selects_within_folds():
    output = run_on_policies(
        "regression --formula 'renewed ~ years + offered * score + region' --stepwise backward "
        "--folds 2 --folds-in-turn --robust"
    )
    assert output["summary"]["selected"] == "offered + score + region + offered:score"
    fit = smf.ols("renewed ~ region + offered * score", DATA).fit(cov_type="HC1")
    assert sorted(get_column(output, "std_error")) == approx(sorted(fit.bse))
    squared_error_sum = 0
    for fold in (0, 1):
        train = DATA[DATA.index % 2 != fold]
        test = DATA[DATA.index % 2 == fold]
        command = "regression --formula 'renewed ~ years + offered * score + region'"
        selected_terms = get_json_result(
            command, "--stepwise", "backward", stdin=encode_csv(**train)
        )["summary"]["selected"]
        squared_error_sum += (
            (test.renewed - smf.ols(f"renewed ~ {selected_terms}", train).fit().predict(test)) ** 2
        ).sum()
    assert output["summary"]["cv_rmse"] == approx(np.sqrt(squared_error_sum / 1500))


def test_diagnostics_equal_statsmodels():
    output = run_on_policies(f"{SPEND} --diagnostics")
    fit = sm.OLS(DATA.spend, X).fit()
    influence = fit.get_influence()
    residuals = fit.resid.values
    cooks = influence.cooks_distance[0]
    leverage = influence.hat_matrix_diag
    rows = get_column(output, "row", "influential") - 1
    assert set(rows) == {*np.argsort(cooks)[-10:], *np.argsort(leverage)[-10:]}
    assert get_column(output, "cooks_distance", "influential") == approx(cooks[rows])
    assert get_column(output, "acf", "acf") == approx(sm.tsa.acf(residuals, nlags=30)[1:])
    assert output["summary"]["durbin_watson"] == approx(sm.stats.durbin_watson(residuals))
    assert output["summary"]["loo_rmse"] == approx(
        np.sqrt(np.mean((residuals / (1 - leverage)) ** 2))
    )
    quantiles = np.quantile(residuals / np.sqrt(fit.scale), get_column(output, "probability", "qq"))
    assert get_column(output, "residual", "qq") == approx(quantiles, abs=5e-4)
    west = next(row for row in output["tables"]["residuals"] if row["level"] == "west")
    assert west["std"] == approx(residuals[DATA.region == "west"].std(ddof=1))


def test_a_survey_fit_does_not_depend_on_the_scale_of_the_weights():
    command = f"{SPEND} --weight weight --psu branch --stepwise backward --diagnostics --folds 3"
    output, scaled = (
        get_json_result(command, stdin=encode_csv(**DATA.assign(weight=DATA.weight * factor)))
        for factor in (1, 4096)
    )
    assert_json_close(scaled, output)
    fit = sm.WLS(DATA.spend, X, DATA.weight / DATA.weight.mean()).fit()
    assert output["summary"]["sigma"] == approx(np.sqrt(fit.scale))
    assert [output["summary"]["rss"], get_column(output, "rss", "steps")[-1]] == approx(
        [fit.ssr] * 2
    )


def test_formula_dot_excludes_response_group_and_design_columns():
    output = run_on_policies(
        "regression --formula 'Spend ~ . - claims - calls' --by region --where 'age < 30' "
        "--weight weight --strata district --psu branch"
    )
    terms = {"Intercept", "age", "score", "years", "offered", "renewed"}
    assert set(get_column(output, "term")) == terms


@pytest.mark.parametrize(
    ("options", "has_std_error"),
    [
        ("'spend ~ C(district)' --cluster district", [False] * 5),
        ("'spend ~ age' --psu branch --where 'branch = 1'", [False] * 2),
        ("'spend ~ 0 + C(calls)' --robust --where 'calls < 2 OR spend = TOP'", [True, True, False]),
    ],
)
def test_estimate_from_one_cluster_or_row_has_null_standard_error(options, has_std_error):
    top_caller_spend = DATA.spend[DATA.calls.idxmax()]
    command = f"regression --format json --formula {options}".replace("TOP", str(top_caller_spend))
    outcome = run_command(command, PATH)
    assert [error is not None for error in get_column(outcome.json, "std_error")] == has_std_error
    assert "too few" in outcome.err


@pytest.mark.parametrize("options", ["", "--robust"])
def test_exact_fit_has_null_p_values(options):
    rows = encode_csv(x=[1, 2, 4, 8], y=[0.5, 1, 2, 4])
    output = get_json_result(f"regression --formula 'y ~ x' {options}", stdin=rows)
    assert list(get_column(output, "p_value")) == [None, None]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("regression --formula 'spend ~ agee'", 65, "did you mean 'age'"),
        ("regression --formula 'spend ~ age^2'", 2, "I(x**2)"),
        ("regression --formula 'spend ~'", 2, "--formula"),
        ("regression --formula 'region ~ age'", 65, "region"),
        ("regression --formula 'spend ~ log(claims)'", 65, "log(claims) is not a finite"),
        ("regression --formula \"spend ~ C(region, 'south')\"", 65, "no level 'south'"),
        (f"{SPEND} --weight score", 65, "negative"),
        (f"{SPEND} --psu branch --robust", 2, "robust already"),
        (f"{SPEND} --penalty lasso --robust", 2, "--robust does not apply"),
        (f"{SPEND} --penalty 2", 2, "--penalty"),
        (f"{SPEND} --lambdas 1", 2, "needs --penalty"),
        (f"{SPEND} --folds 1", 2, "--folds"),
        (f"{SPEND} --seed 1", 2, "need --folds"),
        (f"{SPEND} --by region --save m.json", 2, "one model"),
        (f"{SPEND} --cluster branch --robust", 2, "robust already"),
        (f"{SPEND} --penalty lasso --confidence 0.9", 2, "--confidence does not apply"),
    ],
)
def test_invalid_input_and_options_are_rejected(command, status, message):
    assert message in assert_command_fails(status, command, PATH)


@pytest.mark.parametrize(
    "options", ["--robust", "--cluster g", "--psu g", "--diagnostics --folds 2", "--stepwise both"]
)
@pytest.mark.parametrize("row_count", [0, 1, 2])
def test_too_few_rows_give_null_standard_errors(options, row_count):
    rows = encode_csv(y=[1, 3, 9], x=[0, 1, 2], g=1)
    actual_rows = get_table_rows(
        f"regression --formula 'y ~ x' --where 'x < {row_count}' {options}", stdin=rows
    )
    assert [(row["estimate"], row["std_error"]) for row in actual_rows] == [
        (approx(value), None) for value in (1, 2)[:row_count]
    ]
