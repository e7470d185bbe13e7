"""Wald's test that several coefficients are all 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy from scipy.special import chdtrc, fdtrc

from foldstat.reducers.groups import Floats


def compute_wald_statistic(beta: Floats, covariance: Floats) -> float:
    """Return βᵀV⁻¹β / k for k coefficients, or NaN if k is 0 or `covariance` is singular."""
    standard_errors = np.sqrt(covariance.diagonal())
    if not len(beta) or not (standard_errors > 0).all():
        return np.nan
    correlation = covariance / np.outer(standard_errors, standard_errors)
    if np.linalg.matrix_rank(correlation, hermitian=True) < len(beta):
        return np.nan
    z = beta / standard_errors
    return float(z @ np.linalg.solve(correlation, z)) / len(beta)


def compute_wald_test(beta: Floats, covariance: Floats, df: float) -> dict[str, Any]:
    """Return Wald's F test. If `df` is inf, it is the chi-squared test, and `df_den` is None."""
    count = len(beta)
    statistic = compute_wald_statistic(beta, covariance)
    if np.isinf(df):
        df_den, p_value = None, chdtrc(count, count * statistic)
    else:
        df_den, p_value = int(df), fdtrc(count, df, statistic)
    return {"f": statistic, "df_num": count, "df_den": df_den, "p_value": p_value}


def build_test_table(rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Return the table `tests`, from `rows` with a `term` and the keys of `compute_wald_test`."""
    schema = {
        "term": pl.String,
        "f": pl.Float64,
        "df_num": pl.Int64,
        "df_den": pl.Int64,
        "p_value": pl.Float64,
    }
    return pl.DataFrame(rows, schema).rename({"f": "statistic"})
