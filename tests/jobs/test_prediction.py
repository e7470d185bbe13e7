"""knn, train, predict and evaluate, and model files."""

import base64
import json
import shutil
from unittest import mock

import numpy as np
import polars as pl
import pytest
import skops.io
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_table_rows,
    run_command,
)
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeRegressor

from foldstat.models.estimator import TRUSTED_TYPES

FRUIT, NEW_FRUIT, SCORES = (
    SAMPLES / "tables" / f"fruit{suffix}.csv" for suffix in ("", "_new", "_scores")
)
FEATURES = ["width", "height", "sugar"]
INPUTS = " + ".join(FEATURES)
ROWS = pl.read_csv(FRUIT).drop_nulls()
X = ROWS[FEATURES].to_numpy()


def get_frame(output, name):
    return pl.DataFrame(output["tables"][name])


def predict_scored_rows(model):
    return pl.DataFrame(get_table_rows("predict", model, FRUIT)).filter(pl.col("note").is_null())


def test_leave_one_out_reports_every_smaller_k():
    command = f"knn --formula 'grams ~ {INPUTS}' -k 3 --leave-one-out --block-bytes 20000"
    z = X / X.std(axis=0)
    y = ROWS["grams"].to_numpy()
    expected = [KNeighborsRegressor(k).fit(z, y).predict(None) for k in (1, 2, 3)]
    rmse = [metrics.root_mean_squared_error(y, predictions) for predictions in expected]
    assert [row["rmse"] for row in get_table_rows(command, FRUIT)] == pytest.approx(rmse)


@pytest.mark.parametrize("scale", ["none", "range", "within"])
def test_knn_queries_and_saved_model_equal_scikit_learn(scale, tmp_path):
    command = f"knn --formula 'sold ~ {INPUTS}' -k 7 --decay 0.2 --scale {scale} --queries"
    output = get_json_result(
        command, NEW_FRUIT, FRUIT, "--save", tmp_path / "m.json", "--block-bytes", 20000
    )
    y = ROWS["sold"].to_numpy()
    residuals = X - np.array([X[y == label].mean(axis=0) for label in (0, 1)])[y]
    divisors = {"none": 1, "range": np.ptp(X, axis=0), "within": residuals.std(axis=0)}[scale]
    reference_model = KNeighborsClassifier(
        7, weights=lambda distances: 0.8 ** np.arange(7) + 0 * distances
    )
    queries = pl.read_csv(NEW_FRUIT).drop_nulls()[FEATURES].to_numpy() / divisors
    probabilities = reference_model.fit(X / divisors, y).predict_proba(queries)
    assert get_frame(output, "predictions")["p_0", "p_1"].drop_nulls().to_numpy() == pytest.approx(
        probabilities
    )
    assert (
        get_frame(output, "neighbours")["row"].to_list()
        == (reference_model.kneighbors(queries)[1].ravel() + 1).tolist()
    )
    assert get_frame(output, "neighbours")["query"].unique().to_list() == [1, 2, 4]
    assert_json_close(
        get_table_rows("predict", tmp_path / "m.json", NEW_FRUIT), output["tables"]["predictions"]
    )


def test_the_next_neighbour_breaks_a_tied_vote(tmp_path):
    (queries := tmp_path / "q.csv").write_text("x\n0\n")
    rows = b"x,y\n1,a\n2,b\n3,c\n4,b\n5,a\n"
    assert (
        get_table_rows("knn --formula 'y ~ x' -k 2 --queries", queries, stdin=rows)[0]["prediction"]
        == "b"
    )


def test_pruned_tree_equals_scikit_learn(tmp_path):
    command = f"train --model tree --formula 'grams ~ {INPUTS}' --prune 0.01 --holdout 0 --save"
    output = get_json_result(command, tmp_path / "m.json", FRUIT)
    y = ROWS["grams"].to_numpy()
    expected = DecisionTreeRegressor(ccp_alpha=0.01 * y.var()).fit(X, y)
    assert output["summary"]["leaves"] == expected.get_n_leaves()
    assert predict_scored_rows(tmp_path / "m.json")["prediction"].to_numpy() == pytest.approx(
        expected.predict(X)
    )


def test_cross_validation_prunes_and_eliminates_noise_features(tmp_path):
    rng = np.random.default_rng(1)
    rows = pl.DataFrame(rng.normal(size=(300, 3)), ["a", "b", "c"])
    rows = rows.with_columns(y=((pl.col("b") > 0) ^ pl.Series(rng.random(300) < 0.1)).cast(int))
    command = "train --model tree --formula 'Y ~ .' --eliminate --save"
    output = get_json_result(command, tmp_path / "m.json", stdin=rows.write_csv().encode())
    assert output["summary"]["leaves"] == 2
    assert get_frame(output, "importance")["term"].to_list() == ["b"]
    predictions = get_table_rows("predict", tmp_path / "m.json", stdin=b"b\n-1\n1\n")
    assert [row["prediction"] for row in predictions] == ["0", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["variety", "sold", "grams"])
@pytest.mark.parametrize(
    "model",
    [
        "forest --trees 8",
        "boosting --trees 15 --rate 0.3",
        "boosting --trees 15 --rate 0.3 --subsample 0.5",
        "network --hidden 2 --starts 1",
    ],
)
def test_saved_learner_reproduces_its_holdout_score(model, target, tmp_path):
    command = f"train --model {model} --formula '{target} ~ {INPUTS} + soil'"
    holdout_options = ("--where", "number > 700", "--holdout-where", "number > 1000")
    training_summary = get_json_result(
        command, FRUIT, *holdout_options, "--save", tmp_path / "m.json"
    )["summary"]
    predictions = run_command(
        "predict --where 'number > 1000'", tmp_path / "m.json", FRUIT
    ).out.encode()
    evaluation_summary = get_json_result("evaluate --actual", target, stdin=predictions)["summary"]
    metric = "r2" if target == "grams" else "accuracy"
    assert evaluation_summary[metric] == pytest.approx(training_summary[f"holdout_{metric}"])
    assert evaluation_summary[metric] > 0.7


def test_train_reports_the_sample_size():
    outcome = run_command(
        "train --model tree --depth 1 --formula 'sold ~ sugar' --sample 300", FRUIT
    )
    assert "learned from 300 of 1,199 rows" in outcome.err


def replace_estimator(estimator, model):
    """Replace the estimator stored in the file `model`, and return its path."""
    content = json.loads(model.read_text())
    content["model"] |= {
        "skops": base64.b64encode(skops.io.dumps(estimator)).decode(),
        "inputs": None,
    }
    model.write_text(json.dumps(content))
    return model


@pytest.fixture
def stump(tmp_path):
    rows = b"a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n1,1,0\n"
    get_json_result(
        "train --model tree --depth 1 --formula 'y ~ a + b' --save", tmp_path / "m.json", stdin=rows
    )
    return tmp_path / "m.json"


@pytest.mark.filterwarnings("ignore:Stochastic")
def test_network_with_fixed_weights_predicts_known_probability(stump):
    network = MLPClassifier((3,), activation="logistic", max_iter=1).fit([[0, 0], [1, 1]], [0, 1])
    network.coefs_ = [np.array([[0.8, 0.4, 0.3], [0.2, 0.9, 0.5]]), np.array([[0.3], [0.5], [0.9]])]
    network.intercepts_ = [np.zeros(3), np.zeros(1)]
    del network._optimizer
    actual_rows = get_table_rows("predict", replace_estimator(network, stump), stdin=b"a,b\n1,1\n")
    assert actual_rows[0]["p_1"] == pytest.approx(0.774, abs=5e-4)


def test_corrupt_or_untrusted_estimator_is_rejected(stump):
    stored = base64.b64decode(json.loads(stump.read_text())["model"]["skops"])
    tree = skops.io.loads(stored, trusted=TRUSTED_TYPES)
    tree.tree_.children_left[0] = 99
    assert "do not fit" in assert_command_fails(
        65, "predict", replace_estimator(tree, stump), stdin=b"a,b\n1,1\n"
    )
    assert "not trusted" in assert_command_fails(
        65, "predict", replace_estimator(len, stump), stdin=b"a,b\n1,1\n"
    )


def test_missing_extra_reports_the_install_command():
    with mock.patch("importlib.util.find_spec", return_value=None):
        assert "pip install '.[models]'" in assert_command_fails(
            1, "train --model tree --formula 'sold ~ sugar'", FRUIT
        )


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("components", "pc1", [-0.98619904548, 1.44670754223, None, -0.38416066436]),
        ("centres", "prediction", [3, 2, None, 1]),
        ("neighbours", "prediction", ["amber", None, None, "blush"]),
    ],
)
def test_stored_models_still_load_and_score(kind, name, expected):
    actual_rows = get_table_rows("predict", SAMPLES / "models" / f"fruit_{kind}.json", NEW_FRUIT)
    assert_json_close([row[name] for row in actual_rows], expected)
    assert actual_rows[2]["note"] == "not scored, as a value is missing"


def test_predict_reports_unseen_level_and_renames_conflicting_column():
    rows = b"note,soil,width,height,sugar\nmine,peat,6,7,11\n"
    outcome = run_command(
        "predict --keep note", SAMPLES / "models" / "fruit_neighbours.json", stdin=rows
    )
    assert outcome.out.startswith("input_note,prediction,")
    assert "1 row: not scored, as the model has not seen this level of soil" in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "upgrade"),
        ('"kind":"centres"', '"kind":"os"', "upgrade"),
        ('"variables":["width",', '"variables":[', "damaged"),
        ("}}", "", "cut short"),
        ("foldstat model", "other", "not a model"),
    ],
)
def test_invalid_model_file_is_rejected(old, new, message, tmp_path):
    text = (SAMPLES / "models" / "fruit_centres.json").read_text()
    (tmp_path / "m.json").write_text(text.replace(old, new))
    assert message in assert_command_fails(65, "predict", tmp_path / "m.json", NEW_FRUIT)


def test_save_and_output_never_overwrite_an_input(tmp_path):
    (data := tmp_path / "rows.json").write_text(rows := '{"x": 1, "y": 2}\n{"x": 2, "y": 1}\n')
    assert "also an input" in assert_command_fails(2, "pca", data, "--save", data)
    assert "cannot be written" in assert_command_fails(
        2, "pca", data, "--save", tmp_path / "no" / "m.json"
    )
    assert data.read_text() == rows
    model = shutil.copy(SAMPLES / "models" / "fruit_centres.json", tmp_path)
    assert "also an input" in assert_command_fails(2, "predict", model, NEW_FRUIT, "-o", model)


def test_classification_metrics_equal_scikit_learn():
    rows = pl.read_csv(SCORES)
    command = "evaluate --actual sold --score chance --threshold 0.3"
    output = get_json_result(f"{command} --block-bytes 5000", SCORES)
    y = rows["sold"].to_numpy()
    p = rows["chance"].to_numpy()
    expected = {"auc": metrics.roc_auc_score(y, p), "log_loss": metrics.log_loss(y, p)}
    expected |= {"f1": metrics.f1_score(y, p > 0.3), "kappa": metrics.cohen_kappa_score(y, p > 0.3)}
    assert {name: output["summary"][name] for name in expected} == pytest.approx(expected)
    false_positive_rate, true_positive_rate, _ = metrics.roc_curve(y, p, drop_intermediate=False)
    roc = get_frame(output, "roc")["specificity", "sensitivity"].to_numpy()
    assert roc == pytest.approx(np.column_stack([1 - false_positive_rate, true_positive_rate]))
    rounded_summary = get_json_result(f"{command} --digits 1", SCORES)["summary"]
    assert 0 < abs(rounded_summary["auc"] - expected["auc"]) <= rounded_summary["auc_error_bound"]


def test_tied_scores_share_their_positives_among_the_deciles():
    rows = b"y,s\n" + b"won,7\nlost,7\nlost,7\nwon,7\n" + b"lost,2\n" * 6
    output = get_json_result("evaluate --actual y --score s --positive won", stdin=rows)
    assert get_frame(output, "lift")["lift"].to_list() == pytest.approx([2.5] * 4 + [0] * 6)
    assert output["summary"]["log_loss"] is None


def test_regression_metrics_by_group_equal_scikit_learn():
    rows = pl.read_csv(SCORES).with_columns(usual=200)
    command = "evaluate --actual grams --by soil --median --baseline usual --block-bytes 9000"
    actual = get_table_rows(command, stdin=rows.write_csv().encode())[1]
    y, p = rows.filter(soil="loam")["grams", "prediction"].to_numpy().T
    expected = {"soil": "loam", "n": len(y), "me": np.mean(y - p)}
    expected |= {
        "rmse": metrics.root_mean_squared_error(y, p),
        "mae": metrics.mean_absolute_error(y, p),
    }
    expected |= {"mpe": 100 * np.mean(1 - p / y), "mape": 100 * np.mean(abs(1 - p / y))}
    expected |= {"r2": metrics.r2_score(y, p), "squared_correlation": np.corrcoef(y, p)[0, 1] ** 2}
    expected["median_abs_error"] = metrics.median_absolute_error(y, p)
    expected["gain_over_baseline"] = 1 - np.mean((y - p) ** 2) / np.mean((y - 200) ** 2)
    assert_json_close(actual, expected)


@pytest.mark.parametrize(
    ("command", "rows", "status", "message"),
    [
        ("knn --formula 'y ~ x' --leave-one-out", "x,y\n1,a\n2,b\n", 65, "too few"),
        ("knn --formula 'y ~ x'", "x,y\n1,a\n", 2, "give one of"),
        (
            "knn --formula 'y ~ x' -k 1 --holdout-where 'x > 5'",
            "x,y\n1,a\n2,b\n",
            65,
            "no row falls",
        ),
        ("train --model tree --formula 'y ~ x'", "x,y\n1,a\n2,a\n", 65, "always a"),
        ("train --model tree --formula 'y ~ x'", "x,y\n1,7\n2,7\n", 65, "does not vary"),
        ("train --model tree --formula 'log(y) ~ .'", "x,y\n1,-1\n", 65, "not a finite"),
        ("train --model tree --formula 'y ~ x + log(y)'", "x,y\n1,2\n", 2, "both sides"),
        ("train --model tree --formula 'y ~ x' --trees 5", "x,y\n1,a\n", 2, "not for tree"),
        ("evaluate --actual y --score x", "x,y\n1,a\n2,b\n", 65, "--positive"),
        ("evaluate --actual y --score x --positive c", "x,y\n1,a\n", 65, "no row's class"),
        ("evaluate --actual y --predicted x --threshold 0", "x,y\n1,2\n", 2, "is for scores"),
    ],
)
def test_invalid_input_and_options_are_rejected(command, rows, status, message):
    assert message in assert_command_fails(status, command, stdin=rows.encode())
