"""The result tables and summary of one least-squares fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor
from foldstat.stats.formula.formula import INTERCEPT, DesignColumnKey, Formula
from foldstat.stats.linear import least_squares
from foldstat.stats.linear.least_squares import LeastSquaresFit


@dataclass
class LeastSquaresReport:
    formula: Formula
    qr_factor: QRFactor
    fit: LeastSquaresFit
    unit_weight: float = 1.0  # The weight that counts as 1 in `sigma` and `rss`.
    covariance: Floats | None = None  # A robust covariance, or None for classical errors.
    df: float | None = None  # The degrees of freedom of `covariance`.

    def build_coefficient_table(self, level: float) -> pl.DataFrame:
        fit = self.fit
        covariance = fit.covariance if self.covariance is None else self.covariance
        labels = [self.formula.format_column_label(key) for key in fit.column_keys]
        return least_squares.build_coefficient_table(
            labels, fit.beta, covariance, self._residual_df, level
        )

    def build_summary(self) -> dict[str, Any]:
        fit = self.fit
        has_intercept = self.formula.has_intercept
        r2, adjusted_r2 = self._compute_r_squared(fit, centred=has_intercept)
        sigma = np.sqrt(fit.variance / self.unit_weight)
        summary = {"n": fit.n, "r2": r2, "adj_r2": adjusted_r2, "sigma": sigma}
        if not has_intercept:  # r2 is then uncentred, as in R.
            summary["centred_r2"], summary["centred_adj_r2"] = self._compute_r_squared(
                fit, centred=True
            )
        overall_test = self._test_reduced_model([INTERCEPT] if has_intercept else [])
        summary |= {"rss": fit.rss / self.unit_weight, "df_resid": self._residual_df}
        return summary | {"f": overall_test["f"], "f_p_value": overall_test["p_value"]}

    def build_drop_one_table(self) -> pl.DataFrame:
        """Return an F test for dropping each term that no interaction contains."""
        rows = [
            {
                "term": self.formula.format_term_label(index),
                **self._test_reduced_model(self._list_columns_except({index})),
            }
            for index in self.formula.list_droppable_terms()
        ]
        return pl.DataFrame(rows).rename({"adj_r2": "adj_r2_without"}, strict=False)

    def build_nested_test_table(self, reduced_formula: Formula) -> pl.DataFrame:
        """Return the F test of this fit against the nested `reduced_formula`, as one row."""
        reduced_terms = reduced_formula.list_factor_sets()
        dropped_terms = {
            index
            for index, factors in enumerate(self.formula.list_factor_sets())
            if factors not in reduced_terms
        }
        column_keys = self._list_columns_except(dropped_terms)
        if not reduced_formula.has_intercept:
            column_keys = [key for key in column_keys if key != INTERCEPT]
        return pl.DataFrame(
            [{"against": reduced_formula.text, **self._test_reduced_model(column_keys)}]
        )

    @property
    def _residual_df(self) -> float:
        return self.fit.df if self.df is None else self.df

    def _list_columns_except(self, term_indices: set[int]) -> list[DesignColumnKey]:
        return [
            key
            for key in self.formula.apply_treatment_coding(self.qr_factor.names)
            if key[0] not in term_indices
        ]

    def _test_reduced_model(self, column_keys: list[DesignColumnKey]) -> dict[str, Any]:
        """Return the adjusted R² and RSS of the fit on `column_keys`, and its F test."""
        reduced_fit = least_squares.fit(self.qr_factor, column_keys)
        _, adjusted_r2 = self._compute_r_squared(reduced_fit, centred=self.formula.has_intercept)
        test = least_squares.compare_nested_fits(
            reduced_fit, self.fit, self.covariance, self._residual_df
        )
        return {"adj_r2": adjusted_r2, "rss": reduced_fit.rss / self.unit_weight, **test}

    def _compute_r_squared(self, fit: LeastSquaresFit, centred: bool) -> tuple[float, float]:
        total_sum_of_squares = least_squares.compute_total_sum_of_squares(self.qr_factor, centred)
        return least_squares.compute_r_squared(fit, total_sum_of_squares, centred)


def validate_nested_formula(reduced_formula: Formula, formula: Formula) -> None:
    """Raise UsageError unless `reduced_formula` has the response and only terms of `formula`."""
    adds_terms = not set(reduced_formula.list_factor_sets()) <= set(formula.list_factor_sets())
    adds_intercept = reduced_formula.has_intercept and not formula.has_intercept
    if adds_terms or adds_intercept or reduced_formula.response != formula.response:
        raise UsageError(
            "--against must have the response of --formula, and only terms that it has"
        )
