"""Select and fit one group's linear model: as specified, stepwise, or penalised."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor
from foldstat.stats.formula.formula import DesignColumnKey, Formula
from foldstat.stats.linear import least_squares, stepwise
from foldstat.stats.linear.cross_validation import (
    build_learning_curve,
    compute_cv_rmse,
    compute_rmse,
)
from foldstat.stats.linear.penalties import ElasticNetProblem
from foldstat.stats.linear.report import LeastSquaresReport


@dataclass
class SelectedLinearModel:
    """The selected model, with the summary entries and tables that its selection produced."""

    formula: Formula
    qr_factor: QRFactor
    column_keys: list[DesignColumnKey]
    beta: Floats
    report: LeastSquaresReport | None = (
        None  # None for a penalised fit, which has no hypothesis tests.
    )
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)


def fit_unpenalised_model(
    formula: Formula,
    qr_factor: QRFactor,
    direction: str | None,
    folds: dict[int, QRFactor] | None,
    is_survey: bool,
) -> SelectedLinearModel:
    """Fit by least squares, after stepwise selection if there is a `direction`.

    Cross-validates if `folds` is not None. Survey weights have an arbitrary scale, so with
    `is_survey` the sums of squares are reported for a mean weight of 1.
    """
    all_keys = qr_factor.names
    unit_weight = least_squares.compute_mean_weight(qr_factor) if is_survey else 1.0

    def fit_fold(train: QRFactor) -> tuple[list[DesignColumnKey], Floats]:
        """Fit `train`, repeating the term selection, since that is part of the fit."""
        fold_formula = formula
        original_indices = list(range(len(formula.terms)))
        train = QRFactor(all_keys, train.select_columns(all_keys), train.n)
        if direction:
            fold_formula, train, _ = stepwise.select_terms_by_aic(formula, train, direction)
            original_indices = [formula.terms.index(term) for term in fold_formula.terms]
        fit = least_squares.fit(train, fold_formula.apply_treatment_coding(train.names))
        column_keys = [
            (original_indices[index] if index >= 0 else index, levels)
            for index, levels in fit.column_keys
        ]
        return column_keys, fit.beta[None]

    selected_formula = formula
    summary: dict[str, Any] = {}
    tables: dict[str, pl.DataFrame] = {}
    if direction:
        selected_formula, qr_factor, steps = stepwise.select_terms_by_aic(
            formula, qr_factor, direction
        )
        tables["steps"] = steps.with_columns(
            pl.col("rss") / unit_weight, pl.col("aic") - qr_factor.n * np.log(unit_weight)
        )
        term_labels = map(selected_formula.format_term_label, range(len(selected_formula.terms)))
        summary = {"selected": " + ".join(term_labels), "aic": tables["steps"]["aic"][-1]}
    if folds is not None:
        summary["cv_rmse"] = compute_cv_rmse(folds, fit_fold).item()
        if not direction:
            tables["learning_curve"] = build_learning_curve(folds, fit_fold)
    fit = least_squares.fit(qr_factor, selected_formula.apply_treatment_coding(qr_factor.names))
    report = LeastSquaresReport(selected_formula, qr_factor, fit, unit_weight)
    return SelectedLinearModel(
        selected_formula, qr_factor, fit.column_keys, fit.beta, report, summary, tables
    )


def fit_penalised_model(
    formula: Formula,
    qr_factor: QRFactor,
    l1_ratio: float,
    requested_lambdas: list[float] | None,
    folds: dict[int, QRFactor] | None,
) -> SelectedLinearModel:
    """Compute the regularisation path, and select the λ of least cross-validated RMSE.

    Uses the training RMSE if `folds` is None. Raises InputError if there are fewer than two folds.
    """
    column_keys = formula.apply_treatment_coding(qr_factor.names)
    problem = ElasticNetProblem(qr_factor, column_keys)
    lambdas = (
        np.unique(requested_lambdas)[::-1]
        if requested_lambdas
        else problem.build_lambda_grid(l1_ratio)
    )

    def fit_fold(train: QRFactor) -> tuple[list[DesignColumnKey], Floats]:
        fold_problem = ElasticNetProblem(train, column_keys)
        fold_slopes = fold_problem.compute_path(l1_ratio, lambdas)
        return column_keys, fold_problem.unstandardise_path(fold_slopes)

    slopes = problem.compute_path(l1_ratio, lambdas)
    betas = problem.unstandardise_path(slopes)
    errors = {"rmse": compute_rmse([(qr_factor, column_keys, betas)])}
    if folds is not None:
        if len(folds) < 2:
            raise InputError("too few rows to cross-validate; give one value of --lambdas")
        errors["cv_rmse"] = compute_cv_rmse(folds, fit_fold)
    criterion = errors.get("cv_rmse", errors["rmse"])
    best_index = int(np.argmax(criterion <= criterion.min() * (1 + 1e-10)))
    path = pl.DataFrame({"lambda": lambdas, "nonzero": np.count_nonzero(slopes, axis=1), **errors})
    labels = [formula.format_column_label(key) for key in column_keys]
    standardised = np.column_stack([np.full(len(lambdas), problem.means[-1]), slopes])
    nan_covariance = np.full((len(column_keys), len(column_keys)), np.nan)
    coefficients = least_squares.build_coefficient_table(
        labels, betas[best_index], nan_covariance, 1
    )
    tables = {
        "coefficients": coefficients.with_columns(standardised=standardised[best_index]),
        "path": path,
        "path_coefficients": pl.DataFrame(
            {
                "lambda": lambdas.repeat(len(column_keys)),
                "term": labels * len(lambdas),
                "estimate": betas.ravel(),
                "standardised": standardised.ravel(),
            }
        ),
    }
    total_weight = qr_factor.compute_gram(column_keys[:1]).item()
    rss = errors["rmse"][best_index] ** 2 * total_weight
    r2 = 1 - rss / least_squares.compute_total_sum_of_squares(qr_factor, centred=True)
    summary = {"n": qr_factor.n, "r2": r2, "adj_r2": None, "sigma": None}
    summary |= path.row(best_index, named=True)
    return SelectedLinearModel(
        formula, qr_factor, column_keys, betas[best_index], None, summary, tables
    )
