import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association

from foldstat.stats.inference import contingency


def build_cells(observed, omits_empty_cells=False):
    rows, columns = np.indices(observed.shape).reshape(2, -1)
    cells = pl.DataFrame({"row": rows, "column": columns, "n": observed.ravel()})
    if omits_empty_cells:
        cells = cells.filter(pl.col("n") > 0)
    total = pl.col("n").sum()
    return contingency.add_pearson_residuals(cells, total.over("row"), total.over("column"))


@pytest.mark.parametrize("omits_empty_cells", [False, True])
@pytest.mark.parametrize("counts", [[[12, 5], [7, 9]], [[10, 0, 4, 8], [3, 9, 0, 6], [1, 2, 7, 5]]])
def test_chi_square_matches_scipy(counts, omits_empty_cells):
    observed = np.array(counts)
    expected = chi2_contingency(observed, correction=False)
    actual = contingency.compute_chi_square(
        build_cells(observed, omits_empty_cells), *observed.shape
    )
    assert actual == pytest.approx(
        {
            "chi2": expected.statistic,
            "df": expected.dof,
            "p_value": expected.pvalue,
            "cramers_v": association(observed, correction=False),
        }
    )


def test_single_row_has_no_test_statistic():
    actual = contingency.compute_chi_square(build_cells(np.array([[3, 4, 5]])), 1, 3)
    assert actual == {"chi2": None, "df": 0, "p_value": None, "cramers_v": None}


@pytest.mark.parametrize(
    ("counts", "expected"), [([4, 5, 5, 5, 5], False), ([4, 4, 5, 5, 5], True)]
)
def test_small_expected_counts_are_flagged_above_a_fifth_of_cells(counts, expected):
    cells = build_cells(np.array([counts, counts]))
    assert contingency.has_small_expected_counts(cells, 2, 5) is expected
