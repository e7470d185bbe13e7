"""A formula's terms as a learner's features: no intercept, and a column for every level."""

import re
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.wire import Record
from foldstat.mappers.source import Column, Source
from foldstat.models.base import MISSING_VALUE_CAUSE, score_usable_rows
from foldstat.reducers.groups import Floats
from foldstat.stats.formula.columns import (
    is_categorical_column,
    is_column_name,
    validate_unambiguous_type,
)
from foldstat.stats.formula.expressions import FactorExpression
from foldstat.stats.formula.formula import INTERCEPT, DesignColumnKey, Formula


class Features(Record):
    """The columns of a feature matrix. Model files store these field names."""

    formula: Formula  # It has no response.
    names: list[DesignColumnKey]  # The key of each column.

    def __post_init__(self) -> None:
        term_count = len(self.formula.terms)
        if not self.names:
            raise ValueError("names is empty")
        for term_index, _ in self.names:
            if not 0 <= term_index < term_count:
                raise ValueError(
                    f"names refers to term {term_index}; formula has {term_count} terms"
                )

    @classmethod
    def from_column_keys(cls, formula: Formula, column_keys: Sequence[DesignColumnKey]) -> Self:
        return cls(formula, sorted(set(column_keys) - {INTERCEPT}))

    def get_input_columns(self) -> dict[str, Column]:
        return self.formula.get_input_columns()

    def build_matrix(self, rows: pl.DataFrame) -> Floats:
        return self.formula.build_design_matrix(rows, self.names)

    def list_labels(self) -> list[str]:
        return [self.formula.format_column_label(key) for key in self.names]

    def group_columns_by_term(self) -> dict[str, list[int]]:
        """Return the indices of each term's columns, by term label."""
        column_indices: dict[str, list[int]] = {}
        for column_index, (term_index, _) in enumerate(self.names):
            label = self.formula.format_term_label(term_index)
            column_indices.setdefault(label, []).append(column_index)
        return column_indices

    def select_terms(self, term_labels: Sequence[str]) -> Self:
        """Return the features of only `term_labels`, so that new data needs only their inputs."""
        formula = self.formula
        term_indices = [
            i for i in range(len(formula.terms)) if formula.format_term_label(i) in term_labels
        ]
        column_keys = [
            (term_indices.index(term_index), levels)
            for term_index, levels in self.names
            if term_index in term_indices
        ]
        return type(self)(formula.select_terms(term_indices), column_keys)

    def get_unscorable_conditions(self) -> dict[str, pl.Expr]:
        """Return, by reason, the conditions under which a row cannot be scored."""
        formula = self.formula
        levels = formula.collect_levels(self.names)
        conditions = {MISSING_VALUE_CAUSE: formula.build_missing_condition()}
        for factor in (
            factor for term in formula.terms for factor in term if factor.is_categorical
        ):
            is_known = pl.col(f" text {factor.code}").is_in(levels[factor.label])
            conditions[f"the model has not seen this level of {factor.label}"] = ~is_known
        numeric_conditions = formula.build_reject_conditions() | build_overflow_conditions(
            self.get_input_columns()
        )
        is_not_finite = pl.any_horizontal(False, *numeric_conditions.values())
        return conditions | {"a term is not a finite number": is_not_finite}

    def score_block(
        self,
        block: pl.DataFrame,
        predict_rows: Callable[[pl.DataFrame], pl.DataFrame],
        values_per_row: int,
    ) -> pl.DataFrame:
        """Apply `predict_rows` to the scorable rows of `block`; the others get nulls and a note.

        `values_per_row` is the number of values that it allocates for a row besides the features.
        """
        return score_usable_rows(
            block, self.get_unscorable_conditions(), predict_rows, values_per_row + len(self.names)
        )


class LearningTask(Record):
    """The inputs and the target of a supervised learning problem."""

    inputs: Formula
    response: Formula | None  # None for classification.
    target: str  # The target's label.
    label_column: str | None  # The source column of the classes; None for regression.

    @classmethod
    def from_formula_text(cls, text: str, source: Source) -> Self:
        """Parse the formula `text`. A text, nominal or `C()` response means classification.

        Raises UsageError if it has no response, no terms, or a column on both sides.
        """
        left, tilde, right = text.partition("~")
        if not tilde or not left.strip():
            raise UsageError(f"--formula {text!r}: write it like 'y ~ a + b', or 'y ~ . - id'")
        target_column = left.strip().strip("`")
        is_classification = False
        if re.match(r"C\(", target_column) and (
            categorical := FactorExpression(left.strip()).parse_categorical()
        ):
            target_column = categorical[0]
            is_classification = True
        elif is_column_name(target_column, source):
            validate_unambiguous_type(source.resolve_name(target_column), source, "--formula")
            is_classification = is_categorical_column(target_column, source)
        else:
            target_column = ""  # The response is an expression.
        if target_column:
            # Use the source's spelling, or else "." would include the response among the inputs.
            left = f"`{source.resolve_name(target_column)}`"
        formula = Formula.from_text(
            f"{left} ~ {right}", source, has_class_response=is_classification
        )
        if not formula.terms:
            raise UsageError(f"--formula {text!r} has nothing to predict from")
        input_formula = formula.select_terms(include_response=False)
        response_formula = formula.select_terms([])
        if leaked_columns := response_formula.source_columns & input_formula.source_columns:
            raise UsageError(f"--formula: {min(leaked_columns)} is on both sides")
        if is_classification:
            return cls(
                input_formula, None, formula.response_label, source.resolve_name(target_column)
            )
        return cls(input_formula, response_formula, formula.response_label, None)


def build_class_predictions(
    probabilities: Floats, class_indices: np.ndarray, classes: list[str]
) -> pl.DataFrame:
    """Return the classes at `class_indices` as `prediction`, and `probabilities` as `p_CLASS`."""
    columns = {f"p_{name}": values for name, values in zip(classes, probabilities.T, strict=True)}
    return pl.DataFrame({"prediction": pl.Series(classes).gather(class_indices), **columns})


def build_overflow_conditions(columns: dict[str, Column]) -> dict[str, pl.Expr]:
    """Return, by reason, the conditions under which squaring a numeric column could overflow."""
    return {
        f"{column.name} is too large to square": pl.col(name).abs() > 1e150
        for name, column in columns.items()
        if column.kind == "number"
    }


def build_coordinate_columns(variables: Sequence[str]) -> dict[str, Column]:
    """Return `variables` as numeric columns under internal names."""
    return {
        make_internal_name(f"variable {i}"): Column(name, "number")
        for i, name in enumerate(variables)
    }
