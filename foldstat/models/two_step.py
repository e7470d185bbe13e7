"""The saved model of `treatment-effect` by propensity or Heckman's method."""

from typing import ClassVar

import numpy as np
import polars as pl

from foldstat.mappers.source import Column
from foldstat.models.base import NOTE_COLUMN, Model
from foldstat.models.formula import FormulaModel
from foldstat.stats.formula.formula import Formula
from foldstat.stats.glm.two_step import Adjustment, TwoStepSpecification


class TwoStepModel(Model):
    """Predicts a row's outcome under its observed treatment, or conditional on being selected."""

    KIND: ClassVar = "two_step"

    adjustment: Adjustment
    treatment: Formula  # Its response is the treatment.
    choice: FormulaModel  # The first step: the model of treatment assignment.
    outcome: FormulaModel  # The second step.

    def get_input_columns(self) -> dict[str, Column]:
        return self.choice.get_input_columns() | self.outcome.get_input_columns()

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        steps = TwoStepSpecification(
            self.adjustment, self.choice.specification, self.outcome.specification
        )
        treatment_scores = self.choice.score_block(block)
        with np.errstate(all="ignore"):
            eta = steps.compute_linear_predictor(self.choice.parameters, block)
            is_selection = self.adjustment == "selection"
            treated = (
                np.ones(len(block)) if is_selection else self.treatment.compute_response(block)
            )
            outcome_scores = self.outcome.score_block(steps.add_control_column(block, treated, eta))
        note = treatment_scores[NOTE_COLUMN].fill_null(outcome_scores[NOTE_COLUMN])
        prediction = pl.when(note.is_null()).then("prediction")
        propensity = treatment_scores["prediction"].alias("propensity")
        return outcome_scores.select(prediction).with_columns(propensity, note)
