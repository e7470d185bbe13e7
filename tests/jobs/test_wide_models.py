"""Models with a factor of many levels."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

from foldstat.reducers import row_batches
from foldstat.reducers.sums import Sums
from tests.helpers import run_command

LEVEL_COUNT = 40


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    levels = random.permutation(600) % LEVEL_COUNT
    x = random.integers(1000, size=600)
    columns = {
        "y": levels + 0.01 * x + random.normal(size=600),
        "x": x,
        "g": [f"L{level:02}" for level in levels],
        "z": levels * 0.1,  # It is constant in each level.
        "w": random.uniform(0.5, 2, 600),
    }
    return pl.DataFrame(columns)


def fit_table(table, options):
    return run_command(f"regression --format json {options}", stdin=table.write_csv().encode()).json


def test_large_factor_matches_dense_least_squares(table):
    # The offset would cost raw sums of squares 12 digits.
    shifted = table.with_columns(pl.col("x") + 10**9)
    result = fit_table(shifted, "--formula 'y ~ x + g + z' --weight w --block-bytes 8000")
    indicators = [(table["g"] == f"L{level:02}").to_numpy() for level in range(1, LEVEL_COUNT)]
    matrix = np.column_stack([np.ones(len(table)), table["x"], *indicators])
    scales = np.sqrt(table["w"].to_numpy())
    expected = np.linalg.lstsq(matrix * scales[:, None], table["y"].to_numpy() * scales)[0]
    estimates = [row["estimate"] for row in result["tables"]["coefficients"]]
    assert estimates[1:] == pytest.approx(expected[1:], rel=1e-7)
    assert result["summary"]["dropped"] == ["z"]


@pytest.mark.parametrize("option", ["--robust", "--cluster z", "--diagnostics"])
def test_result_is_independent_of_batch_size(table, option, monkeypatch):
    options = f"--formula 'y ~ x + g' {option}"
    expected = fit_table(table, options)
    monkeypatch.setattr(row_batches, "_MAX_MATRIX_CELLS", 250 * LEVEL_COUNT)
    monkeypatch.setattr("foldstat.reducers.state.MERGE_BYTES", 1000)
    result = fit_table(table, options)
    assert result["summary"] == pytest.approx(expected["summary"])
    assert result["tables"]["coefficients"][1] == pytest.approx(
        expected["tables"]["coefficients"][1]
    )


def test_states_of_batches_do_not_accumulate():
    block = pl.DataFrame({"x": range(60)})
    tracemalloc.start()
    try:
        sums = row_batches.fold_row_batches(
            block, 1 << 21, lambda rows: Sums({"total": np.ones(1 << 19)})
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sums.totals["total"][0] == 60
    assert peak_bytes < 40 << 20
