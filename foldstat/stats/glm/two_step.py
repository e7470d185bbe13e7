"""Two-step estimation: a model of treatment assignment, and an outcome model adjusted by it."""

from typing import Literal, Self

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.wire import Record
from foldstat.reducers.groups import Floats
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import DesignColumnKey, Factor, Formula
from foldstat.stats.glm.likelihood import ParameterVector, Specification, compute_row_scores

type Adjustment = Literal["propensity", "ate", "att", "heckman", "selection"]
ADJUSTED_WEIGHT = make_internal_name("adjusted weight")
# A formula's input key for the numeric column " control", a name that no source column has.
_CONTROL_INPUT_KEY = " number  control"
_FINITE_DIFFERENCE_STEP = 1e-5


class TwoStepSpecification(Record):
    """The second step gets a control term (`propensity` or `imr`) or weights from the first.

    Both depend on `eta`, a row's linear predictor in the first step.
    """

    adjustment: Adjustment
    treatment_model: Specification  # The first step.
    outcome_model: Specification  # The second step.

    @classmethod
    def from_formulas(
        cls,
        adjustment: Adjustment,
        treatment_formula: Formula,
        outcome_formula: Formula,
        family_name: str,
    ) -> Self:
        is_heckman = adjustment in ("heckman", "selection")
        if adjustment not in ("ate", "att"):
            control = Factor("imr" if is_heckman else "propensity", "` control`")
            outcome_formula = outcome_formula.replace(terms=[*outcome_formula.terms, [control]])
        first_step = Specification("probit" if is_heckman else "logit", treatment_formula)
        return cls(adjustment, first_step, Specification(family_name, outcome_formula))

    @property
    def control_column_key(self) -> DesignColumnKey:
        """The key of the outcome model's control term. Invalid if the adjustment is by weights."""
        return len(self.outcome_model.formula.terms) - 1, ()

    def find_effect_column(self) -> DesignColumnKey | None:
        """Return the key of the outcome column whose coefficient is the treatment effect.

        Returns None for a selection model. Raises UsageError if a selection model has the
        treatment as a term, or if another model does not have it as exactly one main effect.
        """
        treatment = self.treatment_model.formula
        formula = self.outcome_model.formula
        term_indices = find_treatment_terms(treatment, formula)
        label = treatment.response_label
        if self.adjustment == "selection":
            if term_indices:
                raise UsageError(
                    f"--selected-only: {label} is then always 1; take it out of --formula"
                )
            return None
        if len(term_indices) != 1 or len(formula.terms[term_indices[0]]) > 1:
            raise UsageError(
                f"--formula must have the term {label} once, with no interaction, since the effect "
                "is its coefficient (see also --method uplift and --selected-only)"
            )
        return term_indices[0], ()

    def compute_linear_predictor(self, parameters: ParameterVector, rows: pl.DataFrame) -> Floats:
        """Return `eta` for `rows`, given the first step's `parameters`."""
        batch_values = (
            parameters.evaluate_predictors(self.treatment_model, batch)[1][0]
            for batch in parameters.iter_batches(rows)
        )
        return np.concatenate([[], *batch_values])

    def has_outcome(self, rows: pl.DataFrame) -> np.ndarray:
        if self.adjustment == "selection":
            return np.asarray(self.treatment_model.formula.compute_response(rows) == 1)
        return np.ones(len(rows), bool)

    def build_outcome_rows(
        self, rows: pl.DataFrame, eta: Floats, weight_column: str | None
    ) -> pl.DataFrame:
        """Return the rows of the second step, with the control term and ADJUSTED_WEIGHT."""
        treated = self.treatment_model.formula.compute_response(rows)
        weights = rows[weight_column].to_numpy() if weight_column else np.ones(len(rows))
        if self.adjustment in ("ate", "att"):
            odds_against = np.exp(eta * (1 - 2 * treated))  # Against the row's observed arm.
            if self.adjustment == "ate":
                weights = weights * (1 + odds_against)
            else:
                weights = weights * np.where(treated, 1, odds_against)
        columns = {_CONTROL_INPUT_KEY: self.compute_control(treated, eta), ADJUSTED_WEIGHT: weights}
        return rows.hstack(pl.DataFrame(columns)).filter(self.has_outcome(rows))

    def compute_control(self, treated: Floats, eta: Floats) -> Floats:
        """Return the propensity if the first step is a logit, or else the inverse Mills ratio."""
        family = self.treatment_model.family
        if self.treatment_model.family_name == "logit":
            return family.predict([eta])["prediction"]
        # A probit's score is the inverse Mills ratio, in either arm.
        return np.asarray(family.compute_log_likelihood(treated, [eta]).gradient[0])

    def add_control_column(self, rows: pl.DataFrame, treated: Floats, eta: Floats) -> pl.DataFrame:
        return rows.with_columns(pl.Series(_CONTROL_INPUT_KEY, self.compute_control(treated, eta)))

    def compute_stacked_scores(
        self,
        treatment_parameters: ParameterVector,
        outcome_parameters: ParameterVector,
        rows: pl.DataFrame,
        weight_column: str | None,
    ) -> Floats:
        """Return each row's gradient in the second step, followed by that in the first."""
        eta = self.compute_linear_predictor(treatment_parameters, rows)
        outcome_scores = self._compute_outcome_scores(outcome_parameters, rows, eta, weight_column)
        treatment_scores = compute_row_scores(
            self.treatment_model, treatment_parameters, rows, weight_column
        )
        return np.hstack([outcome_scores, treatment_scores])

    def compute_correction_sums(
        self,
        treatment_parameters: ParameterVector,
        outcome_parameters: ParameterVector,
        rows: pl.DataFrame,
        weight_column: str | None,
    ) -> Sums:
        """Return the sums that correct the second step's covariance for the first step.

        `shift` is the Jacobian of the second step's gradient with respect to the first step's
        coefficients. After a probit, the other entries are the sums in Heckman's covariance.
        """
        (treatment_x,), (eta,) = treatment_parameters.evaluate_predictors(
            self.treatment_model, rows
        )
        upper_scores, lower_scores = (
            self._compute_outcome_scores(outcome_parameters, rows, eta + step, weight_column)
            for step in (_FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP)
        )
        difference = (treatment_x @ (upper_scores - lower_scores)).T
        totals = {"shift": difference / (2 * _FINITE_DIFFERENCE_STEP)}
        if self.treatment_model.family_name == "probit":
            has_outcome = self.has_outcome(rows)
            outcome_rows = self.build_outcome_rows(rows, eta, weight_column)
            inverse_mills = outcome_rows[_CONTROL_INPUT_KEY].to_numpy()
            (outcome_x,), _ = outcome_parameters.evaluate_predictors(
                self.outcome_model, outcome_rows
            )
            delta = inverse_mills * (inverse_mills + eta[has_outcome])
            totals["delta"] = delta.sum()
            totals["outcome_product"] = (outcome_x * delta) @ outcome_x.T
            totals["cross_product"] = (outcome_x * delta) @ treatment_x[:, has_outcome].T
        return Sums(totals)

    def _compute_outcome_scores(
        self,
        parameters: ParameterVector,
        rows: pl.DataFrame,
        eta: Floats,
        weight_column: str | None,
    ) -> Floats:
        """Return each row's gradient in the second step, which is 0 if it has no outcome."""
        gradients = np.zeros((len(rows), len(parameters.values)))
        outcome_rows = self.build_outcome_rows(rows, eta, weight_column)
        gradients[self.has_outcome(rows)] = compute_row_scores(
            self.outcome_model, parameters, outcome_rows, ADJUSTED_WEIGHT
        )
        return gradients


def compute_heckman_covariance(
    correction_sums: Sums,
    inverse_gram: Floats,
    treatment_covariance: Floats,
    mills_coefficient: float,
    mean_squared_residual: float,
    row_count: int,
) -> tuple[Floats, float]:
    """Return the second step's covariance, and σ.

    `inverse_gram` is (XᵀX)⁻¹, `treatment_covariance` is the first step's, `mills_coefficient` is
    the coefficient of the inverse Mills ratio, and `mean_squared_residual` is RSS/n.
    """
    totals = correction_sums.totals
    variance = mean_squared_residual + mills_coefficient**2 * float(totals["delta"]) / row_count
    cross_product = totals["cross_product"]
    inner = cross_product @ treatment_covariance @ cross_product.T - totals["outcome_product"]
    correction = mills_coefficient**2 * inverse_gram @ inner @ inverse_gram
    return variance * inverse_gram + correction, variance**0.5


def find_treatment_terms(treatment: Formula, formula: Formula) -> list[int]:
    """Return the indices of the terms of `formula` that have the treatment as a numeric factor.

    The treatment is the response of `treatment`. Raises UsageError if another factor reads one of
    its source columns.
    """
    label = treatment.response_label
    treatment_columns = treatment.select_terms([]).source_columns
    term_indices = []
    for index, term in enumerate(formula.terms):
        other_factors = [
            factor for factor in term if factor.label != label or factor.is_categorical
        ]
        other_formula = formula.replace(terms=[other_factors]).select_terms(include_response=False)
        if treatment_columns & other_formula.source_columns:
            if any(factor.label == label for factor in other_factors):
                raise UsageError(
                    f"the treatment must be 0 or 1, and {label} is a factor; write it as "
                    f"\"I({label} == 'B')\" in --treatment and in --formula"
                )
            raise UsageError(
                f"--formula: {formula.format_term_label(index)} reads the treatment; "
                f"write it as {label}, and an interaction as {label}:x"
            )
        if len(other_factors) < len(term):
            term_indices.append(index)
    return term_indices
