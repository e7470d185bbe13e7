import numpy as np
import polars as pl
import pytest
from laws import create_merge_laws_test
from pytest import approx

from foldstat.reducers.summaries import Summaries


def get_rows_by_key(state: Summaries):
    return state.build_table().sort("key").rows()


test_merge_laws = create_merge_laws_test(
    lambda rows: Summaries.from_block(rows, "x", "key"), get_rows_by_key
)
test_merge_laws_with_weights = create_merge_laws_test(
    lambda rows: Summaries.from_block(rows, "x", "key", "weight"), get_rows_by_key
)
test_merge_laws_without_keys = create_merge_laws_test(
    lambda rows: Summaries.from_block(rows, "x"), lambda state: state.build_table().rows()
)


def summarize_matrix(values, block_rows):
    """Return the summary table of `values` (a row for each group), from shuffled blocks."""
    keys = np.repeat(np.arange(len(values)), values.shape[1])
    rows = pl.DataFrame({"key": keys, "x": values.ravel()}).sample(fraction=1, shuffle=True, seed=1)
    states = [
        Summaries.merge([Summaries.from_block(block, "x", "key")])
        for block in rows.iter_slices(block_rows)
    ]
    return Summaries.merge(states).build_table().sort("key")


@pytest.mark.parametrize(
    ("maximum", "unit"), [(10**6, 100), (10**12, 100), (10**12, 1), (10**13, 1)]
)
def test_sums_of_money_and_integers_are_exact(maximum, unit):
    integers = np.random.default_rng(1).integers(-maximum // 10, maximum, (30, 1000))
    assert (
        summarize_matrix(integers / unit, 4000)["sum"].to_list()
        == (integers.sum(axis=1) / unit).tolist()
    )


def test_standard_deviation_is_accurate_with_large_mean():
    values = 1e9 + np.random.default_rng(1).random((5, 200))
    assert summarize_matrix(values, 70)["std"].to_numpy() == approx(
        values.std(axis=1, ddof=1), 1e-6
    )


def test_groups_with_one_row_in_a_block_are_merged():
    values = np.random.default_rng(1).normal(size=(5000, 3))
    table = summarize_matrix(values, 5000)
    assert table["mean"].to_numpy() == approx(values.mean(axis=1), 1e-9)
    assert table["std"].to_numpy() == approx(values.std(axis=1, ddof=1), 1e-9)
