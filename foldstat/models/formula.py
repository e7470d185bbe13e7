"""The saved model of `regression` and `glm`."""

from typing import ClassVar, Self

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.source import Column
from foldstat.models.base import MISSING_VALUE_CAUSE, NOTE_COLUMN, Model, build_unscored_note
from foldstat.stats.formula.formula import DesignColumnKey, Formula
from foldstat.stats.glm.families import FAMILIES
from foldstat.stats.glm.likelihood import ParameterVector, Specification


class FormulaModel(Model):
    """A row with a missing value or an unseen level gets no prediction."""

    KIND: ClassVar = "formula"

    specification: Specification  # Its main formula has no response.
    names: dict[str, list[DesignColumnKey]]  # By role: the columns that have a coefficient.
    seen: dict[
        str, list[DesignColumnKey]
    ]  # By role: the column of every level in the training data.
    coefficients: list[float]

    @classmethod
    def from_parameters(
        cls,
        model: Specification,
        parameters: ParameterVector,
        observed_levels: dict[str, list[DesignColumnKey]],
    ) -> Self:
        specification = model.replace(formula=model.formula.select_terms(include_response=False))
        categorical_keys = {
            role: [(term_index, levels) for term_index, levels in column_keys if levels]
            for role, column_keys in observed_levels.items()
        }
        return cls(
            specification, parameters.column_keys, categorical_keys, parameters.values.tolist()
        )

    def __post_init__(self) -> None:
        if inconsistency := self._find_inconsistency():
            raise InputError(f"this model file is damaged: {inconsistency}")

    @property
    def parameters(self) -> ParameterVector:
        return ParameterVector(self.names, np.array(self.coefficients))

    def get_input_columns(self) -> dict[str, Column]:
        formulas = self.specification.list_input_formulas()
        return {
            key: column
            for formula in formulas
            for key, column in formula.get_input_columns().items()
        }

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        model = self.specification
        parameters = self.parameters
        batches = []
        with np.errstate(all="ignore"):
            for rows in parameters.iter_batches(block):
                _, eta = parameters.evaluate_predictors(model, rows)
                batches.append(pl.DataFrame(model.family.predict(eta)))
        predictions = pl.concat(batches) if batches else self._build_empty_predictions()
        notes = self._build_notes(block.with_columns(prediction=predictions["prediction"]))
        return predictions.select(pl.when(notes.is_null()).then(pl.all())).with_columns(notes)

    def _find_inconsistency(self) -> str | None:
        """Return a description of the first invalid field, or None if all are valid."""
        model = self.specification
        coefficient_count = len(self.coefficients)
        if model.family_name not in FAMILIES:
            return f"family_name {model.family_name!r} is unknown"
        if not 0 <= model.classes <= coefficient_count:
            return f"classes is {model.classes}; expected 0 to {coefficient_count}"
        if not self.names.keys() == self.seen.keys() == model.formulas.keys():
            return f"the keys of names and seen must be {list(model.formulas)}"
        expected_count = sum(len(self.names[role]) for role in model.roles)
        if coefficient_count != expected_count:
            return f"coefficients has {coefficient_count} values; expected {expected_count}"
        return None

    def _build_empty_predictions(self) -> pl.DataFrame:
        eta = [np.zeros(1)] * len(self.specification.predictors)
        return pl.DataFrame(self.specification.family.predict(eta)).clear()

    def _build_notes(self, block: pl.DataFrame) -> pl.Series:
        """Return each row's reason for not being scored, or null. `block` has `prediction`."""
        model = self.specification
        conditions = {
            MISSING_VALUE_CAUSE: pl.any_horizontal(
                formula.build_missing_condition() for formula in model.list_input_formulas()
            )
        }
        for role, formula in model.formulas.items():
            conditions |= _build_unseen_level_conditions(formula, self.seen[role])
        is_not_finite = ~pl.col("prediction").is_finite()
        for formula in model.list_input_formulas():
            is_not_finite = pl.any_horizontal(
                is_not_finite, *formula.build_reject_conditions().values()
            )
        conditions["a term or the prediction is not a finite number"] = is_not_finite
        return block.with_columns(build_unscored_note(conditions))[NOTE_COLUMN]


def _build_unseen_level_conditions(
    formula: Formula, observed_keys: list[DesignColumnKey]
) -> dict[str, pl.Expr]:
    """Return, by reason, the conditions under which a term's levels are not in `observed_keys`."""
    conditions = {}
    for term_index in range(len(formula.terms)):
        if level_columns := formula.list_level_columns(term_index):
            known = ["\0".join(levels) for index, levels in observed_keys if index == term_index]
            reason = f"the model has not seen this level of {formula.format_term_label(term_index)}"
            conditions[reason] = ~pl.concat_str(level_columns, separator="\0").is_in(known)
    return conditions
