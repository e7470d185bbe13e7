"""The learning jobs against reference values on public data, at default and small block sizes."""

import numpy as np
import polars as pl
import pytest
from helpers import get_json_result, get_real_data_path, load_reference_values, run_command

pytestmark = pytest.mark.slow

BANK_FORMULA = ("--formula", "`Personal Loan` ~ . - ID - `ZIP Code`")
IRIS_CENTRES = "--centres '5.1,3.5,1.4,0.2;7,3.2,4.7,1.4;6.3,3.3,6,2.5'"
HOLDOUT_OPTIONS = ("--holdout-where", "ID % 5 = 0")


@pytest.fixture(params=["default blocks", "small blocks"])
def reference_runner(request):
    def run_check(command, check, *extra_args):
        """Run `command` on the file of `check`, and return the result and the reference values."""
        entry = load_reference_values("reference")[check]
        path = get_real_data_path(f"reference/{entry['file']}")
        block_option = (
            ["--block-bytes", path.stat().st_size // 7] if request.param == "small blocks" else []
        )
        return get_json_result(command, path, *extra_args, *block_option), entry["values"]

    return run_check


def get_column(output, table_name, name):
    return [row[name] for row in output["tables"][table_name]]


def build_approx(expected_value, tolerance=1e-7):
    return pytest.approx(expected_value, rel=tolerance, abs=1e-9)


def test_diamonds_pca_matches_reference(reference_runner):
    output, reference = reference_runner("pca --vars carat,depth,table,price", "diamonds_pca")
    assert get_column(output, "components", "variance") == build_approx(reference["eigenvalues"])
    assert get_column(output, "components", "share") == build_approx(reference["share"])
    for name in ("pc1", "pc2"):
        assert get_column(output, "loadings", name) == build_approx(list(reference[name].values()))


def test_diamonds_correlation_filter_drops_carat(reference_runner):
    output, _ = reference_runner(
        "correlation --vars carat,depth,table,price --cutoff 0.8", "diamonds_pca"
    )
    assert output["summary"] == {"kept": ["depth", "table", "price"], "dropped": ["carat"]}
    assert get_column(output, "dropped", "r") == build_approx([0.9215913012])


@pytest.mark.parametrize("options", ["", IRIS_CENTRES, f"{IRIS_CENTRES} --sample 60"])
def test_iris_kmeans_matches_reference(reference_runner, options):
    output, reference = reference_runner(f"kmeans -k 3 {options}", "iris_kmeans")
    assert get_column(output, "clusters", "size") == reference["sizes"]
    assert output["summary"]["within_ss"] == build_approx(reference["wss"])
    centres = np.array([list(row.values())[3:] for row in output["tables"]["clusters"]])
    assert centres == build_approx(np.array(reference["centres"]))
    if "sample" not in options:
        assert output["summary"]["silhouette"] == build_approx(reference["silhouette"])


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "centroid", "ward"])
def test_hierarchical_clustering_matches_reference(reference_runner, linkage):
    for options, check in (("-k 3", "iris"), ("-k 4 --scale z --id Company", "utilities")):
        output, reference = reference_runner(
            f"cluster {options} --linkage {linkage}", f"{check}_hierarchical"
        )
        if linkage in reference:
            assert get_column(output, "clusters", "size") == reference[linkage]["sizes"]
            assert get_column(output, "merges", "height")[-1] == build_approx(
                reference[linkage]["last_height"]
            )


def test_bank_knn_matches_reference(reference_runner):
    output, reference = reference_runner("knn -k 5", "bank_knn", *BANK_FORMULA, *HOLDOUT_OPTIONS)
    cells = np.ravel(reference["confusion_actual_by_predicted"]).tolist()
    assert get_column(output, "confusion", "n") == cells


def test_bank_tree_matches_reference(reference_runner):
    output, reference = reference_runner("train --model tree --depth 2", "bank_tree", *BANK_FORMULA)
    nodes = [
        {
            "n": node["n"],
            "positives": node["n_1"],
            "split": node["split"] and [node["split"], node["threshold"]],
        }
        for node in output["tables"]["nodes"]
    ]
    assert nodes == reference["nodes_preorder"]
    assert get_column(output, "scores", "accuracy")[0] == build_approx(reference["accuracy"])


@pytest.mark.parametrize("model", ["forest", "boosting"])
def test_bank_ensembles_match_reference(reference_runner, model):
    output, reference = reference_runner(
        f"train --model {model}", "bank_ensembles", *BANK_FORMULA, *HOLDOUT_OPTIONS
    )
    assert (output["summary"]["trained"], output["summary"]["holdout_n"]) == (4000, 1000)
    for name, value in reference[model].items():
        assert output["summary"][f"holdout_{name}"] == build_approx(value, 0.02)


@pytest.mark.parametrize("block_option", ["", "--block-bytes 2000"])
def test_accidents_network_matches_reference_accuracy(block_option):
    rows = pl.read_csv(get_real_data_path("reference/accidents.csv")).with_row_index("row_index")
    levels = " + ".join(f"I(SUR_COND == {level})" for level in range(1, 5))
    output = get_json_result(
        f"train --model network --hidden 2 --activation logistic --starts 5 {block_option}",
        *("--formula", f"C(MAX_SEV_IR) ~ I(ALCHL_I == 1) + PROFIL_I_R + VEH_INVL + {levels}"),
        *("--holdout-where", "row_index % 5 >= 3"),
        stdin=rows.write_csv().encode(),
    )
    reference = load_reference_values("reference")["accidents_network"]["values"]["accuracy"]
    assert output["summary"]["holdout_accuracy"] == build_approx(reference, 0.03)


@pytest.mark.parametrize("block_option", ["", "--block-bytes 9000"])
def test_bank_classification_metrics_match_reference(block_option, tmp_path):
    bank = get_real_data_path("reference/UniversalBank.csv")
    model = tmp_path / "logit.json"
    get_json_result("glm --family logit", bank, *BANK_FORMULA, "--save", model)
    scores = run_command(f"predict {block_option}", model, bank).out.encode()
    output = get_json_result(
        f"evaluate --actual 'Personal Loan' --score prediction {block_option}", stdin=scores
    )
    reference = load_reference_values("reference")["bank_scoring"]["values"]
    assert get_column(output, "confusion", "n") == [
        reference[name] for name in ("tn", "fp", "fn", "tp")
    ]
    for name in ("accuracy", "sensitivity", "specificity", "precision", "f1", "kappa", "auc"):
        assert output["summary"][name] == build_approx(reference[name], 1e-6)
    assert output["summary"]["log_loss"] == build_approx(reference["log_loss"], 1e-6)
    assert get_column(output, "lift", "positives") == build_approx(reference["decile_positives"])
    assert get_column(output, "lift", "lift") == build_approx(reference["decile_lift"])


@pytest.mark.parametrize("block_option", ["", "--block-bytes 40"])
def test_confusion_metrics_match_reference(block_option):
    rows = b"actual,prediction\n" + b"a,a\n" * 14 + b"b,b\n" * 18 + b"c,b\n" + b"c,c\n" * 12
    summary = get_json_result(f"evaluate --actual actual {block_option}", stdin=rows)["summary"]
    summary["ci95"] = [summary["ci_low"], summary["ci_high"]]
    for name, value in load_reference_values("reference")["confusion_table"]["values"].items():
        assert summary[name] == build_approx(value)


def test_district_of_columbia_is_a_singleton_cluster():
    output = get_json_result("brfss-clusters -k 2", get_real_data_path("brfss/LLCP2016_5areas.zip"))
    assert get_column(output, "clusters", "members") == ["AK, DE, GU, VI", "DC"]
