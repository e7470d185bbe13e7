"""pca, the correlation filter, kmeans, cluster and brfss-clusters."""

import itertools

import numpy as np
import polars as pl
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_table_rows,
)
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

FRUIT = SAMPLES / "tables" / "fruit.csv"
FEATURES = ["width", "height", "sugar"]
VARS = "--vars " + ",".join(FEATURES)
ROWS = pl.read_csv(FRUIT).drop_nulls()
X = ROWS[FEATURES].to_numpy()


def get_frame(output, name):
    return pl.DataFrame(output["tables"][name])


def predict_scored_rows(model):
    return pl.DataFrame(get_table_rows("predict --keep number", model, FRUIT)).filter(
        pl.col("note").is_null()
    )


def test_covariance_pca_and_scores_equal_scikit_learn(tmp_path):
    output = get_json_result(
        f"pca {VARS} --scale none --components 2 --save", tmp_path / "m.json", FRUIT
    )
    expected = PCA(2).fit(X)
    assert get_frame(output, "components")["share"].to_numpy() == pytest.approx(
        expected.explained_variance_ratio_
    )
    assert predict_scored_rows(tmp_path / "m.json")["pc1", "pc2"].to_numpy() == pytest.approx(
        expected.transform(X)
    )


def test_weighted_pca_equals_numpy():
    covariance = np.cov(X.T, aweights=ROWS["grams"].to_numpy())
    std = np.sqrt(np.diag(covariance))
    expected = np.linalg.eigvalsh(covariance / np.outer(std, std))[::-1]
    assert [
        row["variance"] for row in get_table_rows(f"pca {VARS} --weight grams", FRUIT)
    ] == pytest.approx(expected)


def test_correlation_filter_leaves_no_pair_above_cutoff():
    names = [*FEATURES, "grams", "sold"]
    summary = get_json_result("correlation --cutoff 0.45 --vars", ",".join(names), FRUIT)["summary"]
    r = np.abs(np.corrcoef(ROWS[names].to_numpy().T))
    assert summary["dropped"][0] == names[max((0, 3), key=lambda i: r[i].mean())]
    retained_indices = [names.index(name) for name in summary["kept"]]
    assert max(r[pair] for pair in itertools.combinations(retained_indices, 2)) <= 0.45


@pytest.mark.parametrize("options", ["", "--sample 100 --tolerance 0 --block-bytes 20000"])
def test_kmeans_with_initial_centres_equals_lloyd(options):
    initial_centres = ";".join(",".join(map(str, row)) for row in X[:4])
    output = get_json_result(f"kmeans {VARS} -k 4 --centres '{initial_centres}' {options}", FRUIT)
    expected = KMeans(4, init=X[:4], tol=0).fit(X)
    actual = get_frame(output, "clusters")
    assert actual[FEATURES].to_numpy() == pytest.approx(expected.cluster_centers_, rel=1e-10)
    assert actual["size"].to_list() == np.bincount(expected.labels_).tolist()
    assert output["summary"]["within_ss"] == pytest.approx(expected.inertia_, rel=1e-10)
    assert output["summary"]["total_ss"] == pytest.approx(X.var(axis=0).sum() * len(X), rel=1e-10)


def test_elbow_from_stdin_matches_scikit_learn_inertia():
    output = get_json_result(
        f"kmeans {VARS} -k 3 --elbow 4 --scale z --sample 400", stdin=FRUIT.read_bytes()
    )
    z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    expected = [KMeans(k, n_init=5, random_state=0).fit(z).inertia_ for k in range(1, 5)]
    assert get_frame(output, "elbow")["within_ss"].to_list() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("distance", ["euclidean", "cityblock"])
def test_cluster_sizes_match_saved_centres_after_early_stopping(distance, tmp_path):
    command = f"kmeans {VARS} -k 5 --sample 50 --tolerance 0.05 --distance {distance} --save"
    output = get_json_result(command, tmp_path / "m.json", FRUIT)
    clusters = get_frame(output, "clusters")
    expected = cdist(X, clusters[FEATURES].to_numpy(), distance).argmin(axis=1)
    assert clusters["size"].to_list() == np.bincount(expected).tolist()
    assert (
        predict_scored_rows(tmp_path / "m.json")["prediction"].to_list() == (expected + 1).tolist()
    )


def test_kmeans_keeps_precision_with_large_offset():
    rows = "size\n" + "".join(f"{1e9 + 100 * (i % 2) + i % 5}\n" for i in range(200))
    output = get_json_result("kmeans -k 2 --sample 20 --block-bytes 500", stdin=rows.encode())
    assert output["summary"]["within_ss"] == pytest.approx(400, rel=1e-12)
    assert sorted(get_frame(output, "clusters")["mean_size"]) == pytest.approx(
        [1e9 + 2, 1e9 + 102], abs=1e-6
    )


def test_groups_are_clustered_by_their_weighted_means(tmp_path):
    command = f"cluster {VARS} --by orchard --weight grams -k 3 --linkage average --save"
    output = get_json_result(command, tmp_path / "m.json", FRUIT)
    means = (pl.col(FEATURES) * pl.col("grams")).sum() / pl.col("grams").sum()
    points = ROWS.group_by("orchard").agg(means).sort("orchard")[FEATURES].to_numpy()
    expected = hierarchy.linkage(points, "average")
    assert get_frame(output, "merges")["height"].to_numpy() == pytest.approx(expected[:, 2])
    labels = hierarchy.cut_tree(expected, 3).ravel()
    assert get_frame(output, "members")["cluster"].to_list() == (labels + 1).tolist()
    assert output["summary"]["silhouette"] == pytest.approx(silhouette_score(points, labels))
    nearest = cdist(X, get_frame(output, "clusters")[FEATURES].to_numpy()).argmin(axis=1)
    assert (
        predict_scored_rows(tmp_path / "m.json")["prediction"].to_list() == (nearest + 1).tolist()
    )


def compute_centroid_merge_heights(points):
    """Return the merge heights of centroid linkage under the L1 distance."""
    clusters = [[i] for i in range(len(points))]
    heights = []
    while len(clusters) > 1:
        distance, a, b = min(
            (np.abs(points[a].mean(axis=0) - points[b].mean(axis=0)).sum(), a, b)
            for a, b in itertools.combinations(clusters, 2)
        )
        clusters = [cluster for cluster in clusters if cluster not in (a, b)] + [a + b]
        heights.append(distance)
    return heights


def test_centroid_linkage_with_cityblock_distance_equals_definition():
    points = np.random.default_rng(5).normal(size=(30, 4))
    rows = pl.DataFrame(points).write_csv().encode()
    output = get_json_result("cluster -k 2 --linkage centroid --distance cityblock", stdin=rows)
    assert get_frame(output, "merges")["height"].to_list() == pytest.approx(
        compute_centroid_merge_heights(points)
    )


def test_states_are_clustered_by_their_histograms():
    survey = SAMPLES / "brfss" / "LLCP2016.ASC.gz"
    bins = pl.DataFrame(
        get_table_rows("brfss-histogram --by state --range 12,72 --width 2", survey)
    )
    shares = bins["share"].to_numpy().reshape(-1, 30)
    output = get_json_result("brfss-clusters -k 2", survey)
    assert get_frame(output, "merges")["height"].to_list() == pytest.approx(
        compute_centroid_merge_heights(shares)
    )
    first_cluster_mean = shares[get_frame(output, "members")["cluster"].to_numpy() == 1].mean(
        axis=0
    )
    assert get_frame(output, "histograms").filter(cluster=1)["share"].to_numpy() == pytest.approx(
        first_cluster_mean
    )
    labels = get_frame(get_json_result("brfss-clusters -k 2 --method kmeans", survey), "members")[
        "cluster"
    ]
    expected = KMeans(2, n_init=20, random_state=0).fit_predict(shares)
    assert labels.to_list() == (1 + (expected != expected[0])).tolist()


def test_row_sample_depends_on_seed_but_not_block_size():
    command = f"cluster {VARS} -k 2 --sample 40"
    single_block_output = get_json_result(command, FRUIT)
    assert_json_close(get_json_result(f"{command} --block-bytes 5000", FRUIT), single_block_output)
    assert (
        get_json_result(f"{command} --seed 1", FRUIT)["tables"]["members"]
        != single_block_output["tables"]["members"]
    )


@pytest.mark.parametrize(
    ("command", "rows", "status", "message"),
    [
        ("kmeans -k 3", "x\n1\n2\n2\n1\n", 65, "3 different points"),
        ("kmeans -k 2 --vars x", "x\n", 65, "no row"),
        ("kmeans -k 2", "x\n1\n1e200\n", 65, "too large"),
        ("kmeans -k 2 --centres '1;99'", "x\n1\n2\n", 65, "no rows"),
        ("kmeans -k 2 --centres '1,2;3'", "x\n1\n2\n", 2, "2 points of 1"),
        ("kmeans -k 2 --sample 2 --max-passes 1", "x\n1\n2\n5\n9\n", 65, "did not converge"),
        ("kmeans -k 2", "x\na\nb\n", 2, "columns of numbers"),
        ("cluster -k 3", "x\n1\n2\n", 65, "3 different points"),
        ("cluster -k 2 --distance cityblock", "x\n1\n2\n", 2, "Ward"),
        ("cluster -k 2 --linkage single --distance correlation", "x,y\n1,1\n2,3\n", 65, "no corr"),
        ("cluster -k 2 --by g --of x --range 5,9", "g,x\na,1\nb,2\n", 65, "different points"),
        ("pca", "x,y\n1,2\n1,3\n", 65, "x is constant"),
        ("pca", "x,y\n1,2\n", 65, "all rows are the same"),
        ("correlation --cutoff 2", "x,y\n1,2\n", 2, "--cutoff"),
    ],
)
def test_invalid_input_and_options_are_rejected(command, rows, status, message):
    assert message in assert_command_fails(status, command, stdin=rows.encode())
