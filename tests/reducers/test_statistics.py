import numpy as np
import polars as pl
import pytest
from laws import create_merge_laws_test

from foldstat.reducers.moments import Moments
from foldstat.reducers.qr_factor import QRFactor
from foldstat.reducers.rows import Rows
from foldstat.reducers.value_counts import ValueCounts


def get_moments_by_key(state):
    arrays = {"n": state.n, "mean": state.mean, "low": state.low, "scatter": state.scatter}
    keys = [str(key) for key in state.keys.rows()] or [""] * len(state.n)
    return {keys[i]: [array[i].tolist() for array in arrays.values()] for i in np.argsort(keys)}


def create_qr_factor(rows):
    levels = sorted(set(rows["level"]))
    columns = [(rows["level"] == level).to_numpy() for level in levels]
    return QRFactor.from_matrix([*levels, "x"], np.column_stack([*columns, rows["x"].to_numpy()]))


test_moments_merge_laws = create_merge_laws_test(
    lambda rows: Moments.of(rows, ["x", "y"], "key", "weight"), get_moments_by_key
)
test_moments_merge_laws_without_keys = create_merge_laws_test(
    lambda rows: Moments.of(rows, ["x"]), get_moments_by_key
)
test_value_counts_merge_laws = create_merge_laws_test(
    lambda rows: ValueCounts.of(rows, "x", "key", "weight"),
    lambda state: state.percentiles([0, 30, 50, 100]).rows(),
    tolerance=0,
)
test_value_counts_merge_laws_with_integers = create_merge_laws_test(
    lambda rows: ValueCounts.of(rows.cast({"x": pl.Int64, "y": pl.Int32}), "x", "y"),
    lambda state: state.percentiles([0, 30, 50, 100]).rows(),
    tolerance=0,
)
test_qr_factor_merge_laws = create_merge_laws_test(
    create_qr_factor, lambda state: [state.n, state.compute_gram(list("pqrx")).tolist()]
)
test_rows_merge_laws = create_merge_laws_test(Rows, lambda state: state.rows.sort(pl.all()).rows())


def test_tall_matrix_is_factored_in_slices():
    matrix = np.random.default_rng(0).normal(size=(50_001, 3))
    np.testing.assert_allclose(
        QRFactor.from_matrix("abc", matrix).compute_gram("abc"), matrix.T @ matrix, 1e-10
    )


@pytest.mark.parametrize("max_magnitude", [1, 2**30, 2**58, 2**62])
def test_integer_percentiles_match_numpy_at_any_magnitude(max_magnitude):
    random = np.random.default_rng(max_magnitude)
    keys, values = random.integers(-2, 2, 500), random.integers(-max_magnitude, max_magnitude, 500)
    state = ValueCounts.of(pl.DataFrame({"k": keys, "x": values}), "x", "k")
    for key, _, *actual in ValueCounts.merge([state, state]).percentiles([0, 37, 100]).rows():
        duplicated_values = np.repeat(values[keys == key], 2)
        assert actual == pytest.approx(np.percentile(duplicated_values, [0, 37, 100]), rel=1e-12)
