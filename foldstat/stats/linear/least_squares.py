"""Least squares, computed from a merged QR factor without access to the rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from scipy.special import fdtrc, stdtr

from foldstat.reducers.groups import Floats, group_rows_by_keys
from foldstat.reducers.qr_factor import QRFactor, compute_r_factor
from foldstat.reducers.row_batches import fold_row_batches
from foldstat.stats.formula.formula import INTERCEPT, RESPONSE, DesignColumnKey, Formula
from foldstat.stats.inference.distributions import compute_t_critical_value
from foldstat.stats.linear.wald import compute_wald_statistic

# A column is collinear if its residual on the earlier columns is below this fraction of its norm.
# The fraction is 5e-8 in NIST's hardest full-rank problem, and about 1e-14 for an exact alias.
PIVOT_TOLERANCE = 1e-11
_MIN_GROUPED_LEVELS = 32  # With fewer, a dense QR is as fast.


@dataclass
class LeastSquaresFit:
    column_keys: list[DesignColumnKey]  # The column of each coefficient in `beta`.
    dropped_keys: list[DesignColumnKey]  # The columns that are collinear with earlier ones.
    beta: Floats
    r_inverse: Floats  # R⁻¹, so that (XᵀWX)⁻¹ = R⁻¹R⁻ᵀ.
    rss: float
    n: int

    @property
    def df(self) -> int:
        return self.n - len(self.column_keys)

    @property
    def variance(self) -> float:
        """The residual variance, or NaN if there are no degrees of freedom."""
        return self.rss / self.df if self.df > 0 else np.nan

    @property
    def covariance(self) -> Floats:
        return np.asarray(self.variance * self.r_inverse @ self.r_inverse.T)


def compute_qr_factor(formula: Formula, block: pl.DataFrame, weight_column: str | None) -> QRFactor:
    """Return the QR factor of every level's column and the response, scaled by √weight."""
    column_keys = formula.list_column_keys(block)
    if formula.response:
        column_keys.append(RESPONSE)
    level_counts = Counter(
        term_index
        for term_index, levels in column_keys
        if levels and len(levels) == len(formula.terms[term_index])  # It has no numeric factor.
    )
    for term_index, level_count in level_counts.most_common(1):
        if level_count >= _MIN_GROUPED_LEVELS:
            other_keys = [key for key in column_keys if key[0] != term_index]
            return _compute_grouped_factor(formula, block, weight_column, term_index, other_keys)

    def factorise_batch(rows: pl.DataFrame) -> QRFactor:
        matrix = formula.build_design_matrix(rows, column_keys)
        if weight_column:
            matrix *= np.sqrt(rows[weight_column].to_numpy())[:, None]
        return QRFactor.from_matrix(column_keys, matrix)

    qr_factor: QRFactor = fold_row_batches(block, len(column_keys), factorise_batch)
    return qr_factor


def _compute_grouped_factor(
    formula: Formula,
    block: pl.DataFrame,
    weight_column: str | None,
    term_index: int,
    other_keys: list[DesignColumnKey],
) -> QRFactor:
    """Return `compute_qr_factor` without building the indicator columns of the term `term_index`.

    They are orthogonal, so eliminating them only centres the columns `other_keys` in each level.
    The rows are then equivalent to the R of those deviations, and one row of means for each level.
    """

    def factorise_batch(rows: pl.DataFrame) -> QRFactor:
        levels, order, starts = group_rows_by_keys(
            rows[formula.list_level_columns(term_index)], len(rows)
        )
        level_sizes = np.diff(starts, append=len(rows))
        weights = rows[weight_column].to_numpy()[order] if weight_column else np.ones(len(rows))
        level_weights = np.add.reduceat(weights, starts)
        divisors = np.where(level_weights > 0, level_weights, 1)
        deviations = formula.build_design_matrix(rows, other_keys)
        means = np.zeros((len(levels), len(other_keys)))
        for column, column_means in zip(deviations.T, means.T, strict=True):
            column[:] = column[order]
            for _ in range(2):  # The second iteration removes the rounding error of the first.
                shifts = np.add.reduceat(column * weights, starts) / divisors
                column -= np.repeat(shifts, level_sizes)
                column_means += shifts
        deviations *= np.sqrt(weights)[:, None]
        scales = np.sqrt(level_weights)
        matrix = np.block(
            [
                [np.diag(scales), means * scales[:, None]],
                [np.zeros((len(other_keys), len(levels))), compute_r_factor(deviations)],
            ]
        )
        keys = [*((term_index, level) for level in levels.rows()), *other_keys]
        key_order = sorted(range(len(keys)), key=keys.__getitem__)
        return QRFactor(sorted(keys), compute_r_factor(matrix[:, key_order]), len(rows))

    qr_factor: QRFactor = fold_row_batches(block, len(other_keys), factorise_batch)
    return qr_factor


def select_independent_columns(
    qr_factor: QRFactor, column_keys: Sequence[DesignColumnKey]
) -> list[DesignColumnKey]:
    """Return those of `column_keys` that are not collinear with earlier ones."""
    remaining_keys = list(column_keys)
    columns = qr_factor.select_columns(remaining_keys)
    norms = np.linalg.norm(columns, axis=0)
    while True:
        columns = compute_r_factor(columns)
        collinear_indices = np.flatnonzero(np.abs(np.diagonal(columns)) <= PIVOT_TOLERANCE * norms)
        if not len(collinear_indices):
            return remaining_keys
        # The pivots after a near-zero one are invalid until its column is removed.
        index = collinear_indices[0]
        del remaining_keys[index]
        columns = np.delete(columns, index, 1)
        norms = np.delete(norms, index)


def fit(qr_factor: QRFactor, column_keys: Sequence[DesignColumnKey]) -> LeastSquaresFit:
    """Regress RESPONSE on `column_keys`, dropping the collinear columns."""
    fitted_keys = select_independent_columns(qr_factor, column_keys)
    r = compute_r_factor(qr_factor.select_columns([*fitted_keys, RESPONSE]))
    # Elimination leaves a triangular matrix unchanged, so this is back-substitution.
    solution = np.linalg.solve(r[:-1, :-1], np.column_stack([r[:-1, -1], np.eye(len(fitted_keys))]))
    exceeds_rounding_error = abs(r[-1, -1]) > 1e-15 * np.linalg.norm(r[:, -1])
    rss = float(r[-1, -1] ** 2) * exceeds_rounding_error
    fitted_key_set = set(fitted_keys)
    dropped_keys = [key for key in column_keys if key not in fitted_key_set]
    return LeastSquaresFit(
        fitted_keys, dropped_keys, solution[:, 0], solution[:, 1:], rss, qr_factor.n
    )


def compute_mean_weight(qr_factor: QRFactor) -> float:
    return float(qr_factor.compute_gram([INTERCEPT]).item() / qr_factor.n)


def compute_total_sum_of_squares(qr_factor: QRFactor, centred: bool) -> float:
    """Return the response's sum of squares about its mean if `centred`, or else about 0.

    Returns NaN for a constant response, which has no variation to explain.
    """
    null_keys = [INTERCEPT] if centred else []
    if RESPONSE not in select_independent_columns(qr_factor, [*null_keys, RESPONSE]):
        return np.nan
    return fit(qr_factor, null_keys).rss


def compute_r_squared(
    model: LeastSquaresFit, total_sum_of_squares: float, centred: bool
) -> tuple[float, float]:
    """Return R² and adjusted R²."""
    total_df = model.n - 1 if centred else model.n
    total_variance = total_sum_of_squares / max(1, total_df)
    return 1 - model.rss / total_sum_of_squares, 1 - model.variance / total_variance


def compare_nested_fits(
    reduced: LeastSquaresFit, full: LeastSquaresFit, covariance: Floats | None, df: float
) -> dict[str, Any]:
    """Test the columns that `full` has and `reduced` lacks, by F, or by Wald's F with `covariance`.

    The statistic and the p-value are NaN if the test is undefined.
    """
    extra_count = len(full.column_keys) - len(reduced.column_keys)
    reduced_keys = set(reduced.column_keys)
    statistic: Any = np.nan
    if extra_count and covariance is None and full.variance > 0:
        statistic = max(0.0, reduced.rss - full.rss) / extra_count / full.variance
    elif extra_count and covariance is not None and reduced_keys <= set(full.column_keys):
        extra_indices = [i for i, key in enumerate(full.column_keys) if key not in reduced_keys]
        extra_covariance = covariance[np.ix_(extra_indices, extra_indices)]
        statistic = compute_wald_statistic(full.beta[extra_indices], extra_covariance)
    p_value = fdtrc(extra_count, df, statistic)
    return {"df_num": extra_count, "df_den": df, "f": statistic, "p_value": p_value}


def build_coefficient_table(
    terms: Sequence[str], beta: Floats, covariance: Floats, df: float, level: float = 0.95
) -> pl.DataFrame:
    """Return `beta` with intervals at confidence `level` and t tests, or z tests if `df` is inf."""
    with np.errstate(divide="ignore", invalid="ignore"):
        standard_errors = np.sqrt(covariance.diagonal())
        # An exact fit has no tests: its zero coefficients are rounding errors, which would all be
        # significant.
        statistic = beta / np.where(standard_errors > 0, standard_errors, np.nan)
        margin = compute_t_critical_value(df, level) * standard_errors
    return pl.DataFrame(
        {
            "term": pl.Series(terms, dtype=pl.String),
            "estimate": beta,
            "std_error": standard_errors,
            "statistic": statistic,
            "p_value": 2 * stdtr(df, -np.abs(statistic)),
            "ci_low": beta - margin,
            "ci_high": beta + margin,
        }
    )
