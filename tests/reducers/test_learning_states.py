import numpy as np
import polars as pl
import pytest
from laws import create_merge_laws_test
from scipy.spatial.distance import cdist
from scipy.stats import chisquare

from foldstat.reducers import nearest
from foldstat.reducers.cluster_sums import ClusterSums
from foldstat.reducers.nearest import NearestRows
from foldstat.reducers.sample import Sample

CENTRES = np.array([[0.0, 0.0], [100.0, 20.0], [-60.0, 90.0]])


def create_nearest_state(rows):
    rows = rows.sort("integer")
    row_numbers = rows["integer"].to_numpy()
    return NearestRows.from_points(
        rows["x", "y"].to_numpy(), row_numbers, row_numbers, CENTRES, 3, np.array([1.0, 3.0])
    )


test_sample_merge_laws = create_merge_laws_test(
    lambda rows: Sample.from_block(rows.select(row_number="integer"), 5, seed=3),
    lambda state: [state.n, state.get_sorted_rows().rows()],
)
test_cluster_sums_merge_laws = create_merge_laws_test(
    lambda rows: ClusterSums.from_points(rows["x", "y"].to_numpy(), CENTRES),
    lambda state: [array.tolist() for array in state.get_field_values().values()],
)
test_nearest_merge_laws = create_merge_laws_test(
    create_nearest_state, lambda state: state.rows.rows()
)


def test_sample_is_uniform_and_draws_equal_rows_independently():
    rows = pl.DataFrame({"row_number": range(100_000)}).with_columns(
        value=pl.when(pl.col("row_number") % 4 == 0).then("row_number").otherwise(-1)
    )
    sample = Sample.from_block(rows, 4000, seed=1).get_sorted_rows()
    assert (sample["value"] == -1).mean() == pytest.approx(0.75, abs=0.025)
    assert chisquare(np.bincount(sample["row_number"] // 5000)).pvalue > 0.001
    prefiltered = [
        Sample.from_block(block, 4000, 1, total=len(rows)) for block in rows.iter_slices(7000)
    ]
    assert Sample.merge(prefiltered).get_sorted_rows().equals(sample)
    other_sample = Sample.from_block(rows, 4000, seed=2).rows
    assert len(sample.join(other_sample, "row_number")) == pytest.approx(160, abs=50)


@pytest.mark.parametrize("distance", ["euclidean", "cityblock", "hamming"])
def test_neighbours_are_exact_with_ties_and_large_offsets(distance, monkeypatch):
    monkeypatch.setattr(nearest, "_TILE_POINTS", 300)
    monkeypatch.setattr(nearest, "_TILE_QUERIES", 16)
    rng = np.random.default_rng(0)
    points, queries = (
        rng.integers(0, 6, (n, 3)) + 1e9 * rng.integers(0, 2, (n, 1)) for n in (2000, 40)
    )
    state = NearestRows.from_points(
        points, np.arange(2000), points[:, 0], queries, 7, np.ones(3), distance
    )
    expected = np.argsort(cdist(queries, points, distance), axis=1, kind="stable")[:, :7]
    assert state.to_matrix("row", 40).tolist() == expected.tolist()
