"""Design-based tests of association, as R's `svychisq` and `regTermTest` compute them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.special import fdtrc

from foldstat.stats.inference.domains import CellValues, Domains

MAX_TEST_CELLS = 2000  # A test inverts a matrix of about this order.


class FTest(NamedTuple):
    """All are NaN if the data allow no test."""

    statistic: float = math.nan
    df_num: float = math.nan
    df_den: float = math.nan
    p_value: float = math.nan


def compute_rao_scott_test(
    cells: pl.DataFrame, row_keys: Sequence[str], column_keys: Sequence[str]
) -> FTest:
    """Return the test of independence with Rao and Scott's (1984) second-order correction."""
    rows, columns = Domains(cells, row_keys), Domains(cells, column_keys)
    size, df = rows.count * columns.count, Domains(cells, []).df.sum()
    if min(rows.count, columns.count) < 2 or size > MAX_TEST_CELLS or not df:
        return FTest()
    positions = pl.Series("position", rows.indexes * columns.count + columns.indexes)
    table = Domains(cells.hstack([positions]), [positions.name])
    weights, scores = table.estimate_totals(CellValues.from_constants(np.ones(len(cells))))
    filled = table.keys[positions.name].to_numpy()
    shares = weights / weights.sum()
    centring = (np.eye(table.count) - shares[:, None]) / weights.sum()
    covariance = centring @ table.compute_covariance(scores) @ centring.T

    # A basis of the interactions: the contrasts that the margins leave free.
    interactions = np.kron(_build_contrasts(rows.count), _build_contrasts(columns.count))[filled]
    scaled = interactions / shares[:, None]
    # The generalized design effects, divided by the record count, which cancels below.
    effects = np.linalg.lstsq(interactions.T @ scaled, scaled.T @ covariance @ scaled)[0]
    observed = np.bincount(filled, shares, size).reshape(rows.count, columns.count)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0))
    trace = np.trace(effects)
    if not trace > 0:
        return FTest()
    df_num = trace**2 / np.sum(effects * effects.T)
    return _build_test(np.sum((observed - expected) ** 2 / expected) / trace, df_num, df_num * df)


def compute_wald_test(cells: pl.DataFrame, keys: Sequence[str]) -> FTest:
    """Return the test that the mean of the cells' numeric variable is equal in all groups."""
    groups = Domains(cells, keys)
    df_num = groups.count - 1
    df_den = Domains(cells, []).df.sum() - df_num
    if not 0 < df_num < MAX_TEST_CELLS or df_den < 1:
        return FTest()
    means, scores = groups.estimate_means(CellValues.from_moments(cells))
    contrasts = _build_contrasts(groups.count)
    differences = means @ contrasts
    covariance = contrasts.T @ groups.compute_covariance(scores) @ contrasts
    solution, _, rank, _ = np.linalg.lstsq(covariance, differences)
    if rank < df_num:
        return FTest()
    return _build_test(differences @ solution / df_num, df_num, df_den)


def _build_contrasts(level_count: int) -> np.ndarray:
    """Return a column for each level but the first: that level minus the first."""
    return np.vstack([-np.ones(level_count - 1), np.eye(level_count - 1)])


def _build_test(statistic: Any, df_num: Any, df_den: Any) -> FTest:
    values = (statistic, df_num, df_den, fdtrc(df_num, df_den, statistic))
    return FTest(*map(float, values))
