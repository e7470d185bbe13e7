import copy
from functools import partial
from typing import Any

import numpy as np
import polars as pl
lazy import altair as alt

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.options import Options
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.jobs.base.likelihood import LikelihoodJob
from foldstat.jobs.base.model import GroupKey
from foldstat.jobs.base.options import get_confidence_level
from foldstat.models.formula import FormulaModel
from foldstat.models.two_step import TwoStepModel
from foldstat.models.uplift import UpliftModel, build_decile_table, build_uplift_state
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.groups import Floats
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
from foldstat.reducers.row_batches import fold_row_batches
from foldstat.stats.formula.formula import Formula
from foldstat.stats.glm.likelihood import ParameterVector, Specification
from foldstat.stats.glm.mle import Estimate
from foldstat.stats.glm.report import GlmReport
from foldstat.stats.glm.two_step import (
    ADJUSTED_WEIGHT,
    TwoStepSpecification,
    compute_heckman_covariance,
    find_treatment_terms,
)
from foldstat.stats.linear import least_squares
lazy from foldstat.charts import primitives as charts

_IS_TREATED = make_internal_name("d")
_OUTCOME = make_internal_name("y")


class TreatmentEffect(LikelihoodJob):
    """What a treatment achieved, where it was not given at random; or whom it moves most.

    propensity and heckman first model who is treated, and then the outcome; the effect is the
    treatment's coefficient, and its error allows for both steps. uplift fits the outcome once, and
    scores each row as treated and as not.

    Examples:
      foldstat treatment-effect jobs.csv --method propensity --formula 'pay ~ trained' \\
          --treatment 'trained ~ age + school'
      foldstat treatment-effect mail.csv --method uplift --formula 'bought ~ sent * (age + city)' \\
          --treatment sent --save uplift.json
    """

    def configure_options(self) -> None:
        self.option("--method", required=True, choices=["propensity", "heckman", "uplift"])
        self.option(
            "--treatment",
            required=True,
            metavar="FORMULA",
            help="who is treated (0 or 1), such as 'd ~ a + b'; for uplift, just d",
        )
        self.add_model_options(allow_grouping=False)
        self.option(
            "--family",
            choices=["linear", "logit", "probit", "poisson"],
            help="of the outcome (default: logit for uplift, else linear)",
        )
        self.option(
            "--ipw",
            choices=["ate", "att"],
            help="propensity: weigh by its inverse, for the effect on all (ate) or on the treated "
            "(att)",
        )
        self.option(
            "--selected-only",
            action="store_true",
            help="heckman: the outcome is known only where the treatment is 1",
        )

    def resolve_options(self, options: Options) -> Options:
        default_family = "logit" if options.method == "uplift" else "linear"
        return copy.replace(options, family=options.family or default_family)

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        if options.ipw and options.method != "propensity":
            raise UsageError("--ipw is for --method propensity")
        if options.selected_only and options.method != "heckman":
            raise UsageError("--selected-only is for --method heckman")
        is_formula = "~" in options.treatment
        if options.method == "uplift" and is_formula:
            raise UsageError("--treatment: --method uplift needs the column alone")
        if options.method != "uplift" and not is_formula:
            raise UsageError(
                f"--treatment: --method {options.method} needs a formula such as 'd ~ a + b'"
            )

    @property
    def covariance_type(self) -> str:
        """Never "classical" with weights: they are sampling weights, of arbitrary scale."""
        covariance_type = super().covariance_type
        if covariance_type == "classical" and self.weights.block_column:
            return "robust"
        return covariance_type

    def plan(self) -> Plan[Result]:
        options = self.options
        outcome = self.parse_formula_option("formula")
        if options.method == "uplift":
            treatment = self.parse_formula_option("treatment", form="y")
            return (yield from self.plan_uplift(treatment, Specification(options.family, outcome)))
        treatment = self.parse_formula_option("treatment", outcome.select_terms([]).source_columns)
        adjustment: Any = options.ipw or options.method
        if options.selected_only:
            adjustment = "selection"
            treatment_columns = treatment.select_terms([]).source_columns
            outcome = self.parse_formula_option("formula", treatment_columns)
        model = TwoStepSpecification.from_formulas(adjustment, treatment, outcome, options.family)
        return (yield from self.plan_two_steps(model))

    def plan_two_steps(self, model: TwoStepSpecification) -> Plan[Result]:
        """Fit the treatment, then the adjusted outcome, and correct the outcome's covariance.

        Raises InputError if the treatment or the inverse Mills ratio is collinear.
        """
        effect_key = model.find_effect_column()
        stored_state = yield self.store_rows(model.treatment_model, model.outcome_model)
        rows = stored_state["rows"]
        columns = rows.template.columns
        arm_summary = _summarise_arms(stored_state["arms"])

        weight_column = self.weights.block_column
        treatment_fit = yield from self.fit_model(model.treatment_model, rows, weight_column)
        adjusted_rows = yield self.adjust_rows(model, treatment_fit.parameters, columns).over(rows)
        outcome_fit = yield from self.fit_model(model.outcome_model, adjusted_rows, ADJUSTED_WEIGHT)
        outcome_keys = outcome_fit.parameters.column_keys["main"]
        if effect_key and effect_key not in outcome_keys:
            raise InputError("the treatment is collinear with the other terms of --formula")
        if self.options.method == "heckman" and model.control_column_key not in outcome_keys:
            raise InputError("imr is collinear; give --treatment a term that --formula lacks")

        correction_state = yield self.aggregate_corrections(
            model, treatment_fit.parameters, outcome_fit.parameters, columns
        ).over(rows)
        uncorrected_table = self.build_coefficient_table(model.outcome_model, outcome_fit)
        summary = self.correct_covariances(
            treatment_fit, outcome_fit, correction_state, stored_state["units"]
        )
        coefficients = self.build_coefficient_table(model.outcome_model, outcome_fit)
        if not (self.options.ipw or weight_column):
            coefficients = coefficients.with_columns(
                std_error_uncorrected=uncorrected_table["std_error"]
            )
        if effect_key:
            effect_summary = _summarise_effect(coefficients[outcome_keys.index(effect_key)])
            summary = effect_summary | arm_summary | summary
        summary["propensity_min"] = correction_state["propensity"].low.item()
        summary["propensity_max"] = correction_state["propensity"].high.item()

        tables = {
            "coefficients": coefficients,
            "treatment": self.build_coefficient_table(model.treatment_model, treatment_fit),
        }
        notes = self.build_two_step_notes(summary)
        dropped_labels = treatment_fit.dropped_labels + outcome_fit.dropped_labels
        result = self.build_result(summary, notes, dropped_labels, tables)
        if self.options.save:
            result.model = _build_two_step_model(model, treatment_fit, outcome_fit)
        return result

    def correct_covariances(
        self,
        treatment_fit: Estimate,
        outcome_fit: Estimate,
        correction_state: dict[str, Any],
        sampling_units: KeyedSums | None,
    ) -> dict[str, Any]:
        """Correct the covariance of `outcome_fit` for the estimation of `treatment_fit`.

        Unless `covariance_type` is "classical", also replace that of `treatment_fit`.
        `correction_state` is the state of `aggregate_corrections`. Returns the summary's entries.
        """
        correction_sums = correction_state["correction_sums"]
        bread = outcome_fit.bread
        summary: dict[str, Any] = {"n_outcome": outcome_fit.n}
        is_classical = self.covariance_type == "classical"
        if is_classical and self.options.method == "heckman" and "rss" in outcome_fit.totals:
            mills_coefficient = outcome_fit.parameters.values[-1]
            mean_squared_residual = float(outcome_fit.totals["rss"]) / outcome_fit.n
            outcome_fit.covariance, sigma = compute_heckman_covariance(
                correction_sums,
                bread,
                treatment_fit.covariance,
                mills_coefficient,
                mean_squared_residual,
                outcome_fit.n,
            )
            outcome_fit.df = np.inf
            return summary | {"sigma": sigma, "rho": mills_coefficient / sigma, "errors": "heckman"}

        compute_covariance = partial(
            self.compute_sandwich_covariance,
            correction_state["scores"][()],
            sampling_units,
            treatment_fit.n,
        )
        # Each row of scores has the outcome's parameters, then the treatment's.
        outcome_parameter_count = len(outcome_fit.parameters.values)
        shift = correction_sums.totals["shift"] @ treatment_fit.covariance
        influence_matrix = bread @ np.hstack([np.eye(outcome_parameter_count), shift])
        outcome_fit.covariance, outcome_fit.df = compute_covariance(
            outcome_fit.covariance, influence_matrix
        )
        if is_classical:
            return summary | {"errors": "robust"}
        influence_matrix = np.pad(treatment_fit.covariance, [(0, 0), (outcome_parameter_count, 0)])
        treatment_fit.covariance, treatment_fit.df = compute_covariance(
            treatment_fit.covariance, influence_matrix
        )
        return summary | {"errors": self.covariance_type}

    def build_two_step_notes(self, summary: dict[str, Any]) -> list[str]:
        """Return warnings about extreme propensities and an out-of-range rho in `summary`."""
        notes = []
        low, high = summary["propensity_min"], summary["propensity_max"]
        if self.options.ipw and (high > 0.99 or (low < 0.01 and self.options.ipw == "ate")):
            notes.append(
                f"Propensities run from {low:.2g} to {high:.4g}, so a few rows may weigh heavily."
            )
        if abs(summary.get("rho", 0)) > 1:
            notes.append("rho is outside -1 to 1, so Heckman's model does not suit these data.")
        return notes

    def plan_uplift(self, treatment: Formula, model: Specification) -> Plan[Result]:
        """Fit the outcome `model`, and score each row as treated and as untreated.

        Raises UsageError if no term has the treatment, and InputError if such a term is collinear.
        """
        treatment_terms = find_treatment_terms(treatment, model.formula)
        if not treatment_terms:
            raise UsageError(f"--formula must have the term {treatment.response_label}")
        stored_state = yield self.store_rows(Specification("logit", treatment), model)
        rows = stored_state["rows"]
        arm_summary = _summarise_arms(stored_state["arms"])

        fit = yield from self.fit_model(model, rows, self.weights.block_column)
        _validate_treatment_terms(model.formula, fit, treatment_terms)
        yield from self.apply_robust_errors(model, {(): fit}, stored_state)
        uplift_model = UpliftModel.from_formula_model(
            _build_formula_model(model, fit), treatment.response_label
        )
        pass_ = self.aggregate_uplift(uplift_model, treatment, model.formula, rows.template.columns)
        uplift_state = yield pass_.over(rows)

        summary = self.summarise_mean_uplift(uplift_state, fit) | arm_summary
        summary |= {
            "uplift_min": uplift_state["uplift"].low.item(),
            "uplift_max": uplift_state["uplift"].high.item(),
            "errors": self.covariance_type,
        }
        tables = {
            "coefficients": self.build_coefficient_table(model, fit),
            "ranking": build_decile_table(uplift_state["ranks"]),
        }
        result = self.build_result(summary, [], fit.dropped_labels, tables)
        if self.options.save:
            result.model = uplift_model
        return result

    def summarise_mean_uplift(self, uplift_state: dict[str, Any], fit: Estimate) -> dict[str, Any]:
        """Return the summary's entries for the mean uplift, with its error by the delta method."""
        moments = uplift_state["uplift"]
        gradient = uplift_state["slopes"].totals["total"] / moments.weight
        variance = np.array([[gradient @ fit.covariance @ gradient]])
        table = least_squares.build_coefficient_table(
            [""], moments.mean[0], variance, fit.df, get_confidence_level(self.options)
        )
        return _summarise_effect(table)

    def fit_model(
        self, model: Specification, rows: Dataset, weight_column: str | None
    ) -> Plan[Estimate]:
        """Fit `model` by least squares if it is linear, and otherwise by maximum likelihood."""
        if model.family_name != "linear":
            estimates, _ = yield from self.maximise_likelihood(model, rows, weight_column)
            return estimates[()]
        pass_ = self.compute_qr_factors(model, rows.template.columns, weight_column)
        qr_factors = yield pass_.over(rows)
        return Estimate.from_least_squares(model.formula, qr_factors[()]["main"])

    def build_coefficient_table(self, model: Specification, fit: Estimate) -> pl.DataFrame:
        return GlmReport(model, fit, get_confidence_level(self.options)).build_coefficient_table()

    def build_result(
        self,
        summary: dict[str, Any],
        notes: list[str],
        dropped_labels: list[str],
        tables: dict[str, Any],
    ) -> Result:
        collinearity_summary, collinearity_notes = self.describe_collinearity({(): dropped_labels})
        summary = {
            "n": self.context.row_counts.used,
            **summary,
            "passes": self.context.pass_count,
            "converged": True,
            **collinearity_summary,
        }
        notes = [
            *self.weights.build_notes(),
            *notes,
            *self.build_error_notes(tables["coefficients"]),
            *collinearity_notes,
        ]
        return Result(summary, notes, **tables)

    def chart(self, result: Result) -> Any:
        if len(result.tables.get("ranking", [])) < 2:
            return super().chart(result)
        rows = result["ranking"].select(x="tenth", predicted="uplift", observed="observed")
        rows = rows.unpivot(index="x", variable_name="series", value_name="y")
        x_title = "Tenth of the rows, from the most moved"
        line_chart = charts.build_line_chart(
            rows, "Uplift by rank", x_title, "Treated less untreated", "Uplift", point=True
        )
        return line_chart.encode(alt.X("x:O", title=x_title, axis=alt.Axis(labelAngle=0)))

    @step
    def store_rows(self, treatment_model: Specification, outcome_model: Specification) -> Pass:
        """Return the first pass: the stored rows, and the outcome's moments in the two `arms`.

        With `--selected-only`, the outcome's skips and rejects apply only to the treated rows.
        """
        outcome = outcome_model.formula
        is_treated = treatment_model.formula.get_response_expression() == 1
        if self.options.selected_only:
            needs_outcome = is_treated
            response = pl.lit(0.0)
        else:
            needs_outcome = pl.lit(True)
            response = outcome.get_response_expression()

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            state = self.build_stored_state(block)
            rows = state["rows"].with_columns(
                is_treated.alias(_IS_TREATED), response.alias(_OUTCOME)
            )
            state["arms"] = Moments.of(rows, [_OUTCOME], _IS_TREATED, self.weights.block_column)
            return state

        pass_ = self.build_model_pass(prepare, treatment_model.formula)
        pass_.columns = {**pass_.columns, **outcome.get_input_columns()}  # type: ignore[dict-item]
        is_missing = pass_.skips["missing"] | (needs_outcome & outcome.build_missing_condition())
        pass_.skips = {**pass_.skips, "missing": is_missing}
        conditions = outcome.build_reject_conditions() | outcome_model.build_reject_conditions()
        outcome_rejects = {
            cause: needs_outcome & condition
            for cause, condition in conditions.items()
            if cause not in pass_.rejects
        }
        treatment_rejects = treatment_model.build_reject_conditions()
        pass_.rejects = {**pass_.rejects, **treatment_rejects, **outcome_rejects}
        return pass_

    @step
    def adjust_rows(
        self, model: TwoStepSpecification, treatment_parameters: ParameterVector, columns: list[str]
    ) -> Pass:
        """Return the pass that stores the rows to which the outcome is fitted."""

        def prepare(block: pl.DataFrame) -> pl.DataFrame:
            linear_predictor = model.compute_linear_predictor(treatment_parameters, block)
            return model.build_outcome_rows(block, linear_predictor, self.weights.block_column)

        return Pass(prepare, columns)

    @step
    def aggregate_corrections(
        self,
        model: TwoStepSpecification,
        treatment_parameters: ParameterVector,
        outcome_parameters: ParameterVector,
        columns: list[str],
    ) -> Pass:
        """Return the pass of the sums for `correct_covariances`, and of the propensity's range."""
        weight_column = self.weights.block_column
        parameter_count = len(treatment_parameters.values) + len(outcome_parameters.values)

        def compute_scores(group: GroupKey, rows: pl.DataFrame) -> Floats:
            return model.compute_stacked_scores(
                treatment_parameters, outcome_parameters, rows, weight_column
            )

        def build_batch_state(rows: pl.DataFrame) -> dict[str, Any]:
            linear_predictor = model.compute_linear_predictor(treatment_parameters, rows)
            propensities = model.treatment_model.family.predict([linear_predictor])
            return {
                "correction_sums": model.compute_correction_sums(
                    treatment_parameters, outcome_parameters, rows, weight_column
                ),
                "propensity": Moments.of(pl.DataFrame(propensities), ["prediction"]),
                "scores": self.aggregate_scores_by_group(rows, parameter_count, compute_scores),
            }

        def prepare(block: pl.DataFrame) -> Any:
            return fold_row_batches(block, parameter_count, build_batch_state)

        return Pass(prepare, columns)

    @step
    def aggregate_uplift(
        self, model: UpliftModel, treatment: Formula, outcome: Formula, columns: list[str]
    ) -> Pass:
        """Return the pass of `build_uplift_state`."""
        weight_column = self.weights.block_column
        parameters = model.treated.parameters

        def build_batch_state(rows: pl.DataFrame) -> dict[str, Any]:
            weights = rows[weight_column].to_numpy() if weight_column else np.ones(len(rows))
            return build_uplift_state(
                model,
                rows,
                outcome.compute_response(rows),
                treatment.compute_response(rows),
                weights,
            )

        def prepare(block: pl.DataFrame) -> Any:
            if block.is_empty():
                return None
            return fold_row_batches(block, len(parameters.values), build_batch_state)

        return Pass(prepare, columns)


def _validate_treatment_terms(formula: Formula, fit: Estimate, term_indices: list[int]) -> None:
    """Raise InputError if `fit` dropped a collinear column of a term in `term_indices`."""
    coded_keys = formula.apply_treatment_coding(fit.observed_levels["main"])
    dropped_keys = set(coded_keys) - set(fit.parameters.column_keys["main"])
    labels = [formula.format_column_label(key) for key in dropped_keys if key[0] in term_indices]
    if labels:
        raise InputError(
            f"{min(labels)} is collinear with other terms, so the uplift cannot be told from "
            "them; drop a term, or merge levels that lack treated or untreated rows"
        )


def _build_formula_model(model: Specification, fit: Estimate) -> FormulaModel:
    return FormulaModel.from_parameters(model, fit.parameters, fit.observed_levels)


def _build_two_step_model(
    model: TwoStepSpecification, treatment_fit: Estimate, outcome_fit: Estimate
) -> TwoStepModel:
    return TwoStepModel(
        model.adjustment,
        model.treatment_model.formula.select_terms([]),
        _build_formula_model(model.treatment_model, treatment_fit),
        _build_formula_model(model.outcome_model, outcome_fit),
    )


def _summarise_effect(coefficients: pl.DataFrame) -> dict[str, Any]:
    """Return the summary's `effect` entries, from the first row of `coefficients`."""
    row = coefficients.row(0, named=True)
    statistics = ("std_error", "p_value", "ci_low", "ci_high")
    return {"effect": row["estimate"]} | {f"effect_{name}": row[name] for name in statistics}


def _summarise_arms(arms: Moments) -> dict[str, Any]:
    """Return the unadjusted difference of the means in `arms`, and the count of treated rows.

    Raises InputError if either arm has no rows.
    """
    if len(arms.n) < 2:
        raise InputError("the usable rows must include both treated and untreated ones")
    untreated_index, treated_index = arms.keys.to_series().arg_sort()
    difference = arms.mean[treated_index, 0] - arms.mean[untreated_index, 0]
    return {"raw_difference": difference, "n_treated": arms.n[treated_index]}


if __name__ == "__main__":
    TreatmentEffect.run()
