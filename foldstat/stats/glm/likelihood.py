"""A model's specification and parameters, and its log-likelihood over a set of rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.wire import Record
from foldstat.reducers import kernels
from foldstat.reducers.groups import Floats
from foldstat.reducers.row_batches import fold_row_batches, split_row_batches
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import DesignColumnKey, Formula
from foldstat.stats.glm.derivatives import ValueWithDerivatives
from foldstat.stats.glm.families import Family, LinearPredictor, get_family

_INTERCEPT_ONLY = Formula("1", None, [], True, {})
_BATCH_ROWS = 30_000  # Not a power of two, or the columns would map to the same CPU cache sets.
_MAX_KERNEL_COLUMNS = 32
_MAX_CONDITION_NUMBER = 30


class Specification(Record):
    """A family with its formulas. Model files store these field names."""

    family_name: str
    formula: Formula
    zero_formula: Formula | None = None  # If None, the zero model has the terms of `formula`.
    offset: Formula | None = None  # Its response is the offset.
    classes: int = 0  # The number of latent classes; 0 for every other family.

    @cached_property
    def family(self) -> Family:
        return get_family(self.family_name, self.classes)

    @cached_property
    def predictors(self) -> list[LinearPredictor]:
        return self.family.list_predictors()

    @cached_property
    def roles(self) -> list[str]:
        """Each linear predictor's key in `formulas`. Those with one key share a design matrix."""
        fallback_roles = {} if self.zero_formula else {"zero": "main"}
        return [fallback_roles.get(predictor.role, predictor.role) for predictor in self.predictors]

    @property
    def formulas(self) -> dict[str, Formula]:
        formula_by_role = {
            "main": self.formula,
            "zero": self.zero_formula or _INTERCEPT_ONLY,
            "constant": _INTERCEPT_ONLY,
        }
        return {role: formula_by_role[role] for role in self.roles}

    def list_input_formulas(self) -> list[Formula]:
        """Return every formula that reads input columns."""
        return [formula for formula in (self.formula, self.zero_formula, self.offset) if formula]

    def build_reject_conditions(self) -> dict[str, pl.Expr]:
        """Return, by reason, the condition that the response is outside the family's support."""
        if not self.family.support_description:
            return {}
        reason = f"{self.formula.response_label} must be {self.family.support_description}"
        return {reason: self.family.is_outside_support(self.formula.get_response_expression())}


class ParameterVector(Record):
    """A model's parameter values, concatenated in the order of its linear predictors.

    With `bases`, they are the coefficients of `matrix @ basis`, whose columns are approximately
    orthonormal. The information matrix is then accurate for any scale of the original columns.
    """

    column_keys: dict[str, list[DesignColumnKey]]  # By role.
    values: Floats
    bases: dict[str, Floats] | None = None  # By role.
    # Row statistics take much of a pass's time, and only those of the last pass are used.
    needs_row_statistics: bool = True

    def get_spans(self, model: Specification) -> list[slice]:
        """Return the slice of `values` that belongs to each linear predictor."""
        ends = np.cumsum([len(self.column_keys[role]) for role in model.roles]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def build_basis(self, model: Specification) -> Floats:
        """Return the matrix that maps `values` to the coefficients of the original columns."""
        basis = np.eye(len(self.values))
        if self.bases:
            for role, span in zip(model.roles, self.get_spans(model), strict=True):
                basis[span, span] = self.bases[role]
        return basis

    def replace_values(self, values: Floats) -> Self:
        return self.replace(values=values)

    def iter_batches(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield `rows` in batches whose design matrices fit in the CPU cache."""
        if len(rows):
            yield from split_row_batches(rows, len(self.values), _BATCH_ROWS)

    def evaluate_predictors(
        self, model: Specification, rows: pl.DataFrame
    ) -> tuple[list[Floats], list[Floats]]:
        """Return each linear predictor's transposed design matrix, and its values for `rows`."""
        matrix_by_role = {
            role: formula.build_design_matrix(rows, self.column_keys[role]).T
            for role, formula in model.formulas.items()
        }
        if self.bases:
            matrix_by_role = {role: self.bases[role].T @ x for role, x in matrix_by_role.items()}
        matrices = [matrix_by_role[role] for role in model.roles]
        spans = self.get_spans(model)
        eta = [self.values[span] @ x for span, x in zip(spans, matrices, strict=True)]
        if model.offset:
            offset = model.offset.compute_response(rows)
            for predictor, predictor_values in zip(model.predictors, eta, strict=True):
                predictor_values += offset * (predictor.role == "main")
        return matrices, eta


def compute_likelihood_sums(
    model: Specification, parameters: ParameterVector, rows: pl.DataFrame, weight_column: str | None
) -> Sums:
    """Return the sums `loglik`, `gradient` and `information` over `rows`.

    If `parameters.needs_row_statistics`, add `weight` and the family's weighted row statistics.
    """
    basis = parameters.build_basis(model)
    # Changing the basis of the sums is far cheaper than changing that of every row. It multiplies
    # their rounding error by the square of the basis's condition number.
    transforms_sums = parameters.bases and all(map(_is_well_conditioned, parameters.bases.values()))
    if transforms_sums:
        parameters = parameters.replace(values=basis @ parameters.values, bases=None)
    with np.errstate(all="ignore"):
        sums: Sums = fold_row_batches(
            rows,
            len(parameters.values),
            lambda batch: _compute_batch_sums(model, parameters, batch, weight_column),
            _BATCH_ROWS,
        )
        if transforms_sums:
            sums.totals["gradient"] = basis.T @ sums.totals["gradient"]
            sums.totals["information"] = basis.T @ sums.totals["information"] @ basis
    return sums


def _is_well_conditioned(basis: Floats) -> bool:
    """Return whether `basis` is small, finite and well conditioned once its rows are normalised.

    Its rows correspond to the original columns, whose scale causes no loss of precision.
    """
    if not 0 < len(basis) <= _MAX_KERNEL_COLUMNS or not np.isfinite(basis).all():
        return False
    normalised = basis / np.linalg.norm(basis, axis=1, keepdims=True)
    return bool(np.linalg.cond(normalised) < _MAX_CONDITION_NUMBER)


def _compute_weighted_product(left: Floats, weights: Floats, right: Floats) -> Floats:
    """Return `left * weights @ right.T`. For few columns, BLAS spends most of its time packing."""
    if left is not right or len(left) > _MAX_KERNEL_COLUMNS or np.ndim(weights) != 1:
        return np.asarray((left * weights) @ right.T)
    gram = np.zeros((len(left), len(left)))
    kernels.add_weighted_gram(np.ascontiguousarray(left), np.ascontiguousarray(weights), gram)
    return np.asarray(gram + np.tril(gram, -1).T)


def compute_row_scores(
    model: Specification, parameters: ParameterVector, rows: pl.DataFrame, weight_column: str | None
) -> Floats:
    """Return a matrix with the weighted log-likelihood gradient of each row of `rows`."""
    matrices, eta = parameters.evaluate_predictors(model, rows)
    y = model.formula.compute_response(rows)
    loglik = _apply_weights(model.family.compute_log_likelihood(y, eta), rows, weight_column)
    return np.vstack([x * loglik.gradient[i] for i, x in enumerate(matrices)]).T


def _compute_batch_sums(
    model: Specification, parameters: ParameterVector, rows: pl.DataFrame, weight_column: str | None
) -> Sums:
    y = model.formula.compute_response(rows)
    matrices, eta = parameters.evaluate_predictors(model, rows)
    loglik = _apply_weights(model.family.compute_log_likelihood(y, eta), rows, weight_column)
    spans = parameters.get_spans(model)
    information = np.zeros((len(parameters.values), len(parameters.values)))
    for (i, j), second_derivative in loglik.hessian.items():
        hessian_block = _compute_weighted_product(matrices[i], second_derivative, matrices[j])
        information[spans[i], spans[j]] = -hessian_block
        information[spans[j], spans[i]] = -hessian_block.T
    totals = {
        "gradient": np.concatenate([x @ loglik.gradient[i] for i, x in enumerate(matrices)]),
        "information": information,
        "loglik": np.array(loglik.value.sum()),
    }
    if parameters.needs_row_statistics:
        weights = rows[weight_column].to_numpy() if weight_column else np.ones(len(y))
        statistics = model.family.compute_row_statistics(y, eta) | {
            "saturated": model.family.compute_saturated_log_likelihood(y, eta)
        }
        totals |= {
            name: weights @ values for name, values in statistics.items() if values is not None
        }
        totals["weight"] = np.array(weights.sum())
    return Sums(totals)


def _apply_weights(
    loglik: ValueWithDerivatives, rows: pl.DataFrame, weight_column: str | None
) -> ValueWithDerivatives:
    return loglik * rows[weight_column].to_numpy() if weight_column else loglik
