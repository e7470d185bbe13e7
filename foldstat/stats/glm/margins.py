"""Predictive margins: mean predictions with one column set to each of its levels in every row."""

from typing import Any, Self

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.wire import Record
from foldstat.mappers.source import Source
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import DesignColumnKey, make_natural_sort_key
from foldstat.stats.glm.families import Family, PredictorValues
from foldstat.stats.glm.likelihood import ParameterVector, Specification
from foldstat.stats.glm.mle import Estimate
from foldstat.stats.linear.least_squares import build_coefficient_table, compute_mean_weight

type Level = tuple[Any, ...]  # A value for each of `MarginColumn.input_keys`.

MAX_LEVELS = 1000
_DIFFERENCE_STEP = 1e-5  # Of a linear predictor. A central difference is then accurate to 1e-10.
_DEPENDENCY_TOLERANCE = 1e-6


class MarginColumn(Record):
    """The source column of `--margins`, as the terms of a model read it."""

    name: str
    input_keys: list[str]  # The block columns that hold it: as text first, and then as numbers.
    is_categorical: bool  # If false, its values must be 0 or 1.
    reference: str | None

    @classmethod
    def from_name(cls, name: str, model: Specification, source: Source) -> Self:
        """Raises UsageError if no term of `model` reads the column `name`."""
        name = source.resolve_name(name)
        formulas = [
            formula.select_terms(include_response=False) for formula in model.formulas.values()
        ]
        inputs = {key: column for formula in formulas for key, column in formula.inputs.items()}
        is_text = {key: kind == "text" for key, (column, kind) in inputs.items() if column == name}
        if not is_text:
            names = [column for column, _ in inputs.values()]
            hint = suggest_name(name, names) if names else "it has no terms"
            raise UsageError(f"--margins: no term of the formula uses {name}; {hint}")
        references = (
            factor.reference
            for formula in formulas
            for term in formula.terms
            for factor in term
            if factor.label == name and factor.reference is not None
        )
        return cls(
            name,
            sorted(is_text, key=lambda key: not is_text[key]),
            any(is_text.values()) or source.is_nominal(name),
            next(references, None),
        )

    def list_levels(self, rows: pl.DataFrame) -> list[Level]:
        """Return the distinct levels in `rows`.

        Raises InputError if there are too many, or if a numeric column is not 0 or 1.
        """
        levels = rows[self.input_keys].unique()
        if not self.is_categorical and not levels.to_series().is_in([0.0, 1.0]).all():
            raise InputError(
                f"--margins needs a factor or a column of 0 and 1, and {self.name} has other "
                f"numbers; for a margin at each value, write C({self.name}) in the formula"
            )
        self._validate_level_count(len(levels))
        return levels.rows()

    def sort_levels(self, levels: list[Level]) -> list[Level]:
        """Return the reference level, and then the other `levels` in natural order."""
        self._validate_level_count(len(levels))
        texts = {level: format_level(level) for level in levels}
        return sorted(
            levels,
            key=lambda level: (texts[level] != self.reference, make_natural_sort_key(texts[level])),
        )

    def assign_level(self, rows: pl.DataFrame, level: Level) -> pl.DataFrame:
        """Return `rows` with the column set to `level`."""
        return rows.with_columns(
            pl.Series(key, [value]).new_from_index(0, len(rows))
            for key, value in zip(self.input_keys, level, strict=True)
        )

    def _validate_level_count(self, level_count: int) -> None:
        if level_count > MAX_LEVELS:
            raise InputError(f"--margins: {self.name} has more than {MAX_LEVELS:,} levels")


class ColumnDependencies(Record):
    """The linear dependencies among the design columns of one formula, in the fitted rows."""

    column_keys: list[DesignColumnKey]  # The estimated columns, and then the dropped ones.
    null_vectors: Floats  # A column for each dropped design column.
    scales: Floats  # The root mean square of each dropped design column.

    @classmethod
    def from_qr_factor(
        cls,
        qr_factor: QRFactor,
        fitted_keys: list[DesignColumnKey],
        dropped_keys: list[DesignColumnKey],
    ) -> Self:
        dropped_columns = qr_factor.select_columns(dropped_keys)
        q, r = np.linalg.qr(qr_factor.select_columns(fitted_keys))
        coefficients = np.linalg.solve(r, q.T @ dropped_columns)
        total_weight = compute_mean_weight(qr_factor) * qr_factor.n
        return cls(
            [*fitted_keys, *dropped_keys],
            np.vstack([coefficients, -np.eye(len(dropped_keys))]),
            np.linalg.norm(dropped_columns, axis=0) / np.sqrt(total_weight),
        )

    def is_satisfied(self, matrix: Floats) -> bool:
        """Return whether the dependencies hold in `matrix`, whose columns are `column_keys`."""
        magnitudes = np.abs(matrix) @ np.abs(self.null_vectors) + self.scales
        return bool(
            (np.abs(matrix @ self.null_vectors) <= _DEPENDENCY_TOLERANCE * magnitudes).all()
        )


class MarginEstimator(Record):
    """Computes the margins of one fit."""

    column: MarginColumn
    levels: list[Level]  # The reference is first.
    parameters: ParameterVector
    observed_levels: dict[str, list[DesignColumnKey]]  # By role.
    dependencies: dict[str, ColumnDependencies]  # By role, for the roles with collinear columns.

    @classmethod
    def from_estimate(
        cls,
        column: MarginColumn,
        levels: list[Level],
        model: Specification,
        fit: Estimate,
        qr_factors: dict[str, QRFactor],
    ) -> Self:
        """`qr_factors`, by role, may be empty if `fit` dropped no column."""
        dependencies = {}
        for role, qr_factor in qr_factors.items():
            fitted_keys = fit.parameters.column_keys[role]
            coded_keys = model.formulas[role].apply_treatment_coding(fit.observed_levels[role])
            if dropped_keys := [key for key in coded_keys if key not in fitted_keys]:
                dependencies[role] = ColumnDependencies.from_qr_factor(
                    qr_factor, fitted_keys, dropped_keys
                )
        return cls(
            column, column.sort_levels(levels), fit.parameters, fit.observed_levels, dependencies
        )

    def compute_sums(
        self, model: Specification, rows: pl.DataFrame, weight_column: str | None
    ) -> Sums:
        """Return the total `weight` of `rows`, and three sums with an entry for each level.

        They are the weighted `prediction`, its `gradient` in the parameters, and `inestimable`,
        which is positive if the fit does not determine some row's prediction.
        """
        level_count = len(self.levels)
        totals = {
            "weight": np.zeros(()),
            "prediction": np.zeros(level_count),
            "gradient": np.zeros((level_count, len(self.parameters.values))),
            "inestimable": np.zeros(level_count),
        }
        for batch in self.parameters.iter_batches(rows):
            weights = batch[weight_column].to_numpy() if weight_column else np.ones(len(batch))
            totals["weight"] += weights.sum()
            for index, level in enumerate(self.levels):
                assigned_rows = self.column.assign_level(batch, level)
                with np.errstate(all="ignore"):
                    matrices, eta = self.parameters.evaluate_predictors(model, assigned_rows)
                    totals["prediction"][index] += weights @ model.family.predict(eta)["prediction"]
                    totals["gradient"][index] += np.concatenate(
                        [
                            matrix @ (weights * _differentiate_mean(model.family, eta, i))
                            for i, matrix in enumerate(matrices)
                        ]
                    )
                    totals["inestimable"][index] += not self._is_estimable(model, assigned_rows)
        return Sums(totals)

    def build_table(
        self, sums: Sums, fit: Estimate, confidence_level: float, labels: dict[str, str]
    ) -> pl.DataFrame:
        """Return each level's margin, and its difference from and ratio to the reference's.

        Errors are by the delta method, with the other columns held fixed.
        """
        totals = sums.totals
        texts = [format_level(level) for level in self.levels]
        divisors = np.where(totals["inestimable"] > 0, np.nan, totals["weight"])
        means = totals["prediction"] / divisors
        gradients = totals["gradient"] / divisors[:, None]

        def build_estimates(values: Floats, jacobian: Floats) -> pl.DataFrame:
            covariance = jacobian @ fit.covariance @ jacobian.T
            return build_coefficient_table(texts, values, covariance, fit.df, confidence_level)

        def build_contrasts(values: Floats, jacobian: Floats) -> pl.DataFrame:
            contrast_jacobian = jacobian - jacobian[0]
            contrast_jacobian[0] = np.nan  # The reference has no error or test against itself.
            return build_estimates(values - values[0], contrast_jacobian)

        with np.errstate(all="ignore"):
            margins = build_estimates(means, gradients)
            differences = build_contrasts(means, gradients)
            log_ratios = build_contrasts(np.log(means), gradients / means[:, None])
        interval = ["ci_low", "ci_high"]
        return pl.DataFrame(
            {
                "term": [self.column.name] * len(texts),
                "level": texts,
                **{name: margins[name] for name in ["estimate", "std_error", *interval]},
                "difference": differences["estimate"],
                **{
                    f"difference_{name}": differences[name]
                    for name in ["std_error", *interval, "p_value"]
                },
                "ratio": log_ratios["estimate"].exp(),
                **{f"ratio_{name}": log_ratios[name].exp() for name in interval},
                "ratio_p_value": log_ratios["p_value"],
                "is_reference": np.arange(len(texts)) == 0,
                "label": pl.Series(map(labels.get, texts), dtype=pl.String),
            }
        )

    def _is_estimable(self, model: Specification, rows: pl.DataFrame) -> bool:
        """Return whether `rows` have only observed level combinations, and meet `dependencies`."""
        formulas = model.formulas
        return all(
            set(formula.list_column_keys(rows)) <= set(self.observed_levels[role])
            for role, formula in formulas.items()
        ) and all(
            dependencies.is_satisfied(
                formulas[role].build_design_matrix(rows, dependencies.column_keys)
            )
            for role, dependencies in self.dependencies.items()
        )


def format_level(level: Level) -> str:
    value = level[0]
    return value if isinstance(value, str) else f"{value:.15g}"


def _differentiate_mean(family: Family, eta: PredictorValues, predictor_index: int) -> Floats:
    """Return the derivative of each row's mean in one linear predictor, by a central difference."""

    def predict_mean(shift: float) -> Floats:
        shifted = [values + shift * (i == predictor_index) for i, values in enumerate(eta)]
        return family.predict(shifted)["prediction"]

    difference = predict_mean(_DIFFERENCE_STEP) - predict_mean(-_DIFFERENCE_STEP)
    return difference / (2 * _DIFFERENCE_STEP)
