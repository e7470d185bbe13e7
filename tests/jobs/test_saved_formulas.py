"""predict, with the models that regression, glm and treatment-effect save."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows, run_command
from policies import (
    DATA,
    PATH,
    encode_csv,
    get_column,
    run_on_policies,
)
from pytest import approx


def compute_expected_predictions(kind):
    if kind == "formula":
        fit = smf.poisson("claims ~ region + age", DATA, offset=np.log(DATA.years)).fit(disp=0)
        return fit.predict()
    if kind == "uplift":
        fit = smf.logit("renewed ~ offered * score + region", DATA).fit(disp=0)
        return (fit.predict(DATA.assign(offered=1)) - fit.predict(DATA.assign(offered=0))).values
    rows = DATA.assign(p=smf.logit("offered ~ age + region", DATA).fit(disp=0).predict())
    return smf.ols("spend ~ offered + p", rows).fit().predict()


@pytest.mark.parametrize("kind", ["formula", "two_step", "uplift"])
def test_models_saved_by_an_earlier_version_still_score(kind):
    model = SAMPLES / "models" / f"policies_{kind}.json"
    scores = get_json_result("predict", model, PATH)
    assert get_column(scores, "prediction", "predictions") == approx(
        compute_expected_predictions(kind), abs=1e-7
    )
    edge_case_csv = encode_csv(
        region=["east", "south", None], age=40, score=0.5, years=1, offered=1
    )
    rows = get_table_rows("predict", model, stdin=edge_case_csv)
    assert [row["prediction"] is None for row in rows] == [False, True, True]
    assert "has not seen this level of region" in rows[1]["note"]
    assert "missing" in rows[2]["note"]
    assert get_table_rows("predict --where 'age > 99'", model, stdin=edge_case_csv) == []


@pytest.mark.parametrize("options", ["", "--stepwise forward", "--penalty ridge --lambdas 0.5"])
def test_a_saved_regression_needs_only_the_columns_that_it_uses(options, tmp_path):
    output = run_on_policies(
        f"regression --formula 'spend ~ district + region + age' {options}",
        "--save",
        tmp_path / "m.json",
    )
    required_columns = ["region", "age", "district"][: 2 if "stepwise" in options else 3]
    scores = get_json_result(
        "predict", tmp_path / "m.json", stdin=encode_csv(**DATA[required_columns])
    )
    errors = DATA.spend - get_column(scores, "prediction", "predictions")
    assert 1 - (errors**2).mean() / DATA.spend.var(ddof=0) == approx(output["summary"]["r2"])


def test_corrupt_model_is_rejected(tmp_path):
    model = json.loads((SAMPLES / "models" / "policies_formula.json").read_text())
    model["model"]["coefficients"].pop()
    (tmp_path / "m.json").write_text(json.dumps(model))
    assert "damaged" in assert_command_fails(65, "predict", tmp_path / "m.json", PATH)


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"glm --family {name} --formula 'renewed ~ region + age'"
            for name in ("logit", "probit")
        ),
        *(f"glm --family {name} --formula 'claims ~ region'" for name in ("poisson", "negbin")),
    ],
)
def test_saved_glm_reproduces_its_fitted_values(command, tmp_path):
    output = get_json_result(f"{command} --residuals --save", tmp_path / "m.json", PATH)
    scores = predict_with_unseen_level(tmp_path / "m.json")
    assert scores == approx(get_column(output, "fitted", "residuals"))


@pytest.mark.parametrize("method", ["propensity", "propensity --ipw att", "heckman", "uplift"])
def test_saved_treatment_model_predictions_equal_statsmodels(method, tmp_path):
    treatment = "offered" if method == "uplift" else "offered ~ region + age"
    command = f"treatment-effect --method {method} --family linear --treatment '{treatment}'"
    terms = "offered * region" if method == "uplift" else "offered"
    get_json_result(f"{command} --formula 'spend ~ {terms}' --save", tmp_path / "m.json", PATH)
    if method == "uplift":
        fit = smf.ols(f"spend ~ {terms}", DATA).fit()
        expected = fit.predict(DATA.assign(offered=1)) - fit.predict(DATA.assign(offered=0))
    else:
        treatment_fit = (smf.probit if method == "heckman" else smf.logit)(treatment, DATA).fit(
            disp=0
        )
        p = treatment_fit.predict()
        control_column = {"propensity": p, "heckman": treatment_fit.resid_generalized}.get(
            method, 0
        )
        weights = np.where(DATA.offered, 1, p / (1 - p)) if "att" in method else 1.0
        x = np.column_stack([np.ones(1500), DATA.offered, control_column + np.zeros(1500)])
        column_count = 2 if "att" in method else 3
        expected = sm.WLS(DATA.spend, x[:, :column_count], weights).fit().predict()
    assert predict_with_unseen_level(tmp_path / "m.json") == approx(np.asarray(expected))


def predict_with_unseen_level(model):
    """Return the policies' predictions; assert that a row with an unseen region is not scored."""
    assert json.loads(model.read_text())["version"] == 1
    rows = pd.concat([DATA, DATA.head(1).assign(region="south")])
    outcome = run_command("predict --format json", model, stdin=encode_csv(**rows))
    *scores, last = get_column(outcome.json, "prediction", "predictions")
    assert last is None
    assert "1 row: not scored, as the model has not seen this level of region" in outcome.err
    return np.array(scores)
