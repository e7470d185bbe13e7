"""The saved model of `treatment-effect --method uplift`."""

from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldstat.mappers.source import Column
from foldstat.models.base import NOTE_COLUMN, Model
from foldstat.models.formula import FormulaModel
from foldstat.reducers.groups import Floats
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import Factor

_FINITE_DIFFERENCE_STEP = 1e-5


class UpliftModel(Model):
    """One fit, with the treatment fixed at 1 and at 0. The prediction is their difference."""

    KIND: ClassVar = "uplift"

    treated: FormulaModel
    untreated: FormulaModel

    @classmethod
    def from_formula_model(cls, model: FormulaModel, treatment_label: str) -> Self:
        def fix_treatment(value: str) -> FormulaModel:
            formula = model.specification.formula
            constant = Factor(treatment_label, value)
            terms = [
                [constant if factor.label == treatment_label else factor for factor in term]
                for term in formula.terms
            ]
            formula = formula.replace(terms=terms).select_terms()  # Drops the treatment's inputs.
            return model.replace(specification=model.specification.replace(formula=formula))

        return cls(fix_treatment("1"), fix_treatment("0"))

    def get_input_columns(self) -> dict[str, Column]:
        return self.treated.get_input_columns()

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        treated = self.treated.score_block(block)
        untreated = self.untreated.score_block(block)
        return pl.DataFrame(
            {
                "prediction": treated["prediction"] - untreated["prediction"],
                "if_treated": treated["prediction"],
                "if_untreated": untreated["prediction"],
                NOTE_COLUMN: treated[NOTE_COLUMN].fill_null(untreated[NOTE_COLUMN]),
            }
        )


def build_uplift_state(
    model: UpliftModel, rows: pl.DataFrame, y: Floats, treated: Floats, weights: Floats
) -> dict[str, Any]:
    """Return the mergeable state of the predicted uplift of `rows`.

    `ranks` has sums by rounded uplift, `uplift` has its weighted moments, and `slopes` has the
    gradient of its weighted total with respect to the coefficients.
    """
    treated_mean, treated_gradient = _compute_mean_and_gradient(model.treated, rows, weights)
    untreated_mean, untreated_gradient = _compute_mean_and_gradient(model.untreated, rows, weights)
    scored = pl.DataFrame(
        {"uplift": treated_mean - untreated_mean, "y": y, "treated": treated, "weight": weights}
    )
    # Rounding to four significant digits bounds the size of the state and keeps ties together.
    ranked = scored.with_columns(rank=pl.col("uplift").round_sig_figs(4))
    treated_weight = pl.col("weight") * pl.col("treated")
    untreated_weight = pl.col("weight") * (1 - pl.col("treated"))
    sums = {
        "uplift_sum": pl.col("weight") * pl.col("uplift"),
        "treated_weight": treated_weight,
        "untreated_weight": untreated_weight,
        "treated_sum": treated_weight * pl.col("y"),
        "untreated_sum": untreated_weight * pl.col("y"),
    }
    return {
        "ranks": KeyedSums.of(ranked, "rank", n=1, **sums),
        "uplift": Moments.of(scored, ["uplift"], weight="weight"),
        "slopes": Sums({"total": treated_gradient - untreated_gradient}),
    }


def build_decile_table(ranks: KeyedSums) -> pl.DataFrame:
    """Return the predicted and observed uplift by decile of descending predicted uplift."""
    n = pl.col("n")
    decile = (10 * (2 * n.cum_sum() - n) // (2 * n.sum()) + 1).alias("tenth")
    sums = ranks.totals().sort("rank", descending=True).with_columns(decile).group_by("tenth").sum()
    treated_weight = pl.col("treated_weight")
    untreated_weight = pl.col("untreated_weight")
    return sums.sort("tenth").select(
        "tenth",
        "n",
        uplift=pl.col("uplift_sum") / (treated_weight + untreated_weight),
        observed=pl.col("treated_sum") / treated_weight
        - pl.col("untreated_sum") / untreated_weight,
    )


def _compute_mean_and_gradient(
    arm: FormulaModel, rows: pl.DataFrame, weights: Floats
) -> tuple[Floats, Floats]:
    """Return each row's predicted mean, and the gradient of the weighted total of those means."""
    model = arm.specification
    (x,), (eta,) = arm.parameters.evaluate_predictors(model, rows)
    mean, upper_mean, lower_mean = (
        model.family.predict([eta + step])["prediction"]
        for step in (0, _FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP)
    )
    if model.family_name == "linear":
        derivative = np.ones(len(rows))
    else:
        derivative = (upper_mean - lower_mean) / (2 * _FINITE_DIFFERENCE_STEP)
    return mean, x @ (weights * derivative)
