import argparse
import math
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.model import GroupKey, ModelJob, validate_group_count
from foldstat.jobs.base.options import get_confidence_level
from foldstat.models.formula import FormulaModel
from foldstat.passes import JobPlan, Pass, Plan, SinglePassPlan, step
from foldstat.reducers.groups import Floats
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.qr_factor import QRFactor
from foldstat.reducers.sample import hash_to_uniform
from foldstat.stats.formula.formula import DesignColumnKey, Formula
from foldstat.stats.glm.likelihood import ParameterVector, Specification
from foldstat.stats.linear import least_squares, stepwise
from foldstat.stats.linear.cross_validation import MAX_FOLDS
from foldstat.stats.linear.diagnostics import ResidualDiagnostics
from foldstat.stats.linear.model_selection import (
    SelectedLinearModel,
    fit_penalised_model,
    fit_unpenalised_model,
)
from foldstat.stats.linear.report import LeastSquaresReport, validate_nested_formula
from foldstat.stats.linear.wald import build_test_table
lazy from foldstat.charts import regression as regression_charts

_UNPENALISED_ONLY_OPTIONS = [
    "stepwise",
    "against",
    "diagnostics",
    "confidence",
    "robust",
    "cluster",
    "strata",
    "psu",
]


def parse_l1_ratio(text: str) -> float:
    """Return the L1 fraction of an elastic net: 1 for "lasso", 0 for "ridge", or the number `text`.

    Raises ArgumentTypeError for any other text, or a number that is not from 0 to 1.
    """
    try:
        l1_ratio = float({"lasso": "1", "ridge": "0"}.get(text, text))
    except ValueError:
        l1_ratio = math.nan
    if not 0 <= l1_ratio <= 1:
        raise argparse.ArgumentTypeError(
            f"must be lasso, ridge or a number from 0 to 1, got {text!r}"
        )
    return l1_ratio


class Regression(ModelJob):
    """Linear regression by least squares, with classical, robust or survey errors.

    Text columns and C(name) are factors; C(name, 'level') picks the reference. On BRFSS files the
    survey's design is the default. Errors other than the classical, folds and diagnostics each
    take one more pass.

    Examples:
      foldstat regression cars.csv --formula 'mpg ~ wt + I(wt**2) + C(cyl)' --robust
      foldstat regression cars.csv --formula 'mpg ~ . - model' --penalty lasso --save mpg.json
      foldstat regression LLCP2016ASC.zip --formula 'genhlth ~ income + education + bmi'
    """

    result_title = "Linear regression"

    def configure_options(self) -> None:
        self.add_model_options()
        self.option(
            "--against",
            affects_state=False,
            metavar="FORMULA",
            help="F test against a smaller model",
        )
        self.option(
            "--stepwise",
            affects_state=False,
            choices=stepwise.DIRECTIONS,
            metavar="WAY",
            help=f"choose terms by AIC: {', '.join(stepwise.DIRECTIONS)}",
        )
        self.option(
            "--penalty",
            type=parse_l1_ratio,
            metavar="KIND",
            help="lasso, ridge, or the lasso's share of an elastic net, such as 0.5",
        )
        self.option(
            "--lambdas",
            type=option_types.parse_numbers,
            metavar="A,B",
            help="the penalty's strengths (default: a grid); of several, cross-validation picks "
            "one",
        )
        self.option(
            "--folds",
            type=option_types.parse_positive_integer,
            metavar="K",
            help="cross-validate over K random folds (default: 10 to pick a penalty, else none)",
        )
        self.option("--folds-in-turn", action="store_true", help="deal rows to the folds in turn")
        self.option(
            "--seed", type=option_types.parse_count, metavar="N", help="of the folds (default: 0)"
        )
        self.option(
            "--diagnostics",
            action="store_true",
            help="describe the residuals, and list the most influential rows",
        )

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        if options.penalty is None and options.lambdas:
            raise UsageError("--lambdas needs --penalty")
        if options.penalty is not None:
            for name in _UNPENALISED_ONLY_OPTIONS:
                if getattr(options, name):
                    raise UsageError(f"--{name} does not apply to a fit with --penalty")
            if options.lambdas and min(options.lambdas) <= 0:
                raise UsageError("--lambdas must be above 0")
        if options.stepwise and options.against:
            raise UsageError("--against cannot test terms that --stepwise has chosen")
        if options.folds and not 2 <= options.folds <= MAX_FOLDS:
            raise UsageError(f"--folds is from 2 to {MAX_FOLDS}; --diagnostics leaves one row out")
        has_seed = options.seed is not None
        if (has_seed or options.folds_in_turn) and not self.fold_count:
            raise UsageError("--seed and --folds-in-turn need --folds")
        if has_seed and options.folds_in_turn:
            raise UsageError("--seed and --folds-in-turn exclude each other")

    @property
    def fold_count(self) -> int:
        """The number of cross-validation folds, or 0 without cross-validation."""
        options = self.options
        if options.folds:
            return int(options.folds)
        selects_lambda = options.penalty is not None and len(set(options.lambdas or [])) != 1
        return 10 if selects_lambda else 0

    def plan(self) -> JobPlan:
        options = self.options
        formula = self.parse_formula_option("formula")
        nested_formula = None
        if options.against:
            nested_formula = self.parse_formula_option("against")
            validate_nested_formula(nested_formula, formula)
        if options.penalty is not None and not formula.has_intercept:
            raise UsageError("--penalty centres the columns, so --formula must keep its intercept")
        needs_scores = self.covariance_type != "classical" and options.penalty is None
        needs_rows = bool(needs_scores or self.fold_count or options.diagnostics)
        plan = SinglePassPlan(
            self.compute_qr_factors(formula, needs_rows),
            partial(self.fit_groups, formula, nested_formula),
        )
        return iter(plan) if needs_rows else plan  # A cached state cannot include the rows.

    def fit_groups(
        self, formula: Formula, nested_formula: Formula | None, state: dict[str, Any]
    ) -> Plan[Result]:
        """Fit each group from the `state` of `compute_qr_factors`, and further passes if needed.

        Raises InputError if there are too many groups, or no rows for `--save`.
        """
        options = self.options
        qr_factors = state["qr_factors"]
        validate_group_count(len(qr_factors))
        rows: Any = state.get("rows")
        fold_factors = {}
        if self.fold_count and qr_factors:
            pass_ = self.compute_fold_factors(formula, rows.template.columns)
            fold_factors = yield pass_.over(rows)
        models = {
            group: self.select_model(formula, qr_factor, fold_factors.get(group))
            for group, qr_factor in qr_factors.items()
        }
        reports = {group: model.report for group, model in models.items() if model.report}
        if reports and self.covariance_type != "classical":
            yield from self.apply_robust_errors(reports, rows, state["units"])
        notes: list[str] = []
        if options.diagnostics:
            notes = yield from self.add_diagnostics(models, reports, rows)
        if options.save and not models:
            raise InputError("there are no usable rows, so there is no model to save")
        result = self.build_result(models, reports, nested_formula, notes)
        if options.save:
            result.model = _build_saved_model(models[()])
        return result

    def select_model(
        self, formula: Formula, qr_factor: QRFactor, fold_factors: dict[int, QRFactor] | None
    ) -> SelectedLinearModel:
        """Fit one group, selecting its terms by `--stepwise` or its lambda by cross-validation."""
        options = self.options
        if options.penalty is None:
            is_survey = self.covariance_type == "survey"
            return fit_unpenalised_model(
                formula, qr_factor, options.stepwise, fold_factors, is_survey
            )
        return fit_penalised_model(
            formula, qr_factor, options.penalty, options.lambdas, fold_factors
        )

    def apply_robust_errors(
        self,
        reports: dict[GroupKey, LeastSquaresReport],
        rows: Dataset,
        sampling_units: KeyedSums | None,
    ) -> Plan[None]:
        """Replace the covariances of `reports` with sandwich estimates, in one pass over `rows`."""
        fits = {
            group: (report.formula, report.fit.column_keys, report.fit.beta, report.fit.r_inverse)
            for group, report in reports.items()
        }
        scores = yield self.aggregate_influence(fits, rows.template.columns).over(rows)
        for group, report in reports.items():
            fit = report.fit
            covariance, report.df = self.compute_sandwich_covariance(
                scores[group], sampling_units, fit.n, fit.covariance
            )
            # The covariance of an exact fit is rounding error. A product preserves its NaNs.
            report.covariance = covariance if fit.rss > 0 else covariance * 0.0

    def add_diagnostics(
        self,
        models: dict[GroupKey, SelectedLinearModel],
        reports: dict[GroupKey, LeastSquaresReport],
        rows: Dataset,
    ) -> Plan[list[str]]:
        """Add residual diagnostics to `models`, and return a note for each exact fit."""
        diagnostics = {
            group: ResidualDiagnostics.from_report(report)
            for group, report in reports.items()
            if report.fit.variance > 0
        }
        if diagnostics:
            pass_ = self.aggregate_residuals(diagnostics, rows.template.columns, rows.height)
            residual_states = yield pass_.over(rows)
            for group, group_diagnostics in diagnostics.items():
                models[group].summary |= group_diagnostics.build_summary(residual_states[group])
                models[group].tables |= group_diagnostics.build_tables(residual_states[group])
        exact_groups = reports.keys() - diagnostics
        return self.format_group_notes(
            dict.fromkeys(exact_groups, "an exact fit has no residuals to describe.")
        )

    @step
    def compute_qr_factors(self, formula: Formula, store_rows: bool) -> Pass:
        """Return the first pass: each group's QR factor, and the rows if `store_rows`."""

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            state = self.build_stored_state(block)
            state["qr_factors"] = {
                group: least_squares.compute_qr_factor(formula, rows, self.weights.block_column)
                for group, rows in self.iter_groups(state["rows"])
            }
            if not store_rows:
                state["rows"] = None
            return state

        return self.build_model_pass(prepare, formula)

    @step
    def compute_fold_factors(self, formula: Formula, columns: list[str]) -> Pass:
        """Return the pass that computes a QR factor for each group and fold.

        The fold depends on the row number: a hash of the values would put duplicates in one fold.
        """

        def factorise_folds(rows: pl.DataFrame) -> dict[int, QRFactor]:
            indices = rows[ROW_NUMBER].to_numpy()
            if not self.options.folds_in_turn:
                uniforms = hash_to_uniform(indices, self.options.seed or 0)
                indices = (uniforms * self.fold_count).astype(np.int64)
            rows = rows.with_columns(pl.Series(ROW_NUMBER, indices % self.fold_count))
            return {
                fold: least_squares.compute_qr_factor(formula, fold_rows, self.weights.block_column)
                for (fold,), fold_rows in rows.partition_by(ROW_NUMBER, as_dict=True).items()
            }

        def prepare(block: pl.DataFrame) -> dict[GroupKey, dict[int, QRFactor]]:
            return {group: factorise_folds(rows) for group, rows in self.iter_groups(block)}

        return Pass(prepare, [*columns, ROW_NUMBER])

    @step
    def aggregate_influence(
        self,
        fits: dict[GroupKey, tuple[Formula, list[DesignColumnKey], Floats, Floats]],
        columns: list[str],
    ) -> Pass:
        """Return the pass that sums the rows' influences.

        `fits` has each group's formula, column keys, coefficients and inverse R factor.
        """

        def compute_influence(group: GroupKey, rows: pl.DataFrame) -> Floats:
            formula, column_keys, beta, r_inverse = fits[group]
            x = formula.build_design_matrix(rows, column_keys)
            residuals = formula.compute_response(rows) - x @ beta
            if weight_column := self.weights.block_column:
                residuals = residuals * rows[weight_column].to_numpy()
            return np.asarray((x * residuals[:, None]) @ r_inverse @ r_inverse.T)

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Any]:
            return self.aggregate_scores_by_group(block, parameter_count, compute_influence)

        parameter_count = max(len(column_keys) for _, column_keys, _, _ in fits.values())
        return Pass(prepare, columns)

    @step
    def aggregate_residuals(
        self,
        diagnostics: dict[GroupKey, ResidualDiagnostics],
        columns: list[str],
        total_row_count: int,
    ) -> Pass:
        """Return the pass that builds the state of each group's `diagnostics`."""

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Any]:
            weight_column = self.weights.block_column
            return {
                group: diagnostics[group].build_state(rows, weight_column, total_row_count)
                for group, rows in self.iter_groups(block, diagnostics)
            }

        return Pass(prepare, [*columns, ROW_NUMBER])

    def build_result(
        self,
        models: dict[GroupKey, SelectedLinearModel],
        reports: dict[GroupKey, LeastSquaresReport],
        nested_formula: Formula | None,
        notes: list[str],
    ) -> Result:
        confidence_level = get_confidence_level(self.options)
        for group, report in reports.items():
            report_tables = {
                "coefficients": report.build_coefficient_table(confidence_level),
                "terms": report.build_drop_one_table(),
            }
            if nested_formula:
                report_tables["test"] = report.build_nested_test_table(nested_formula)
            test_table = build_test_table(report_tables["terms"].to_dicts())
            models[group].tables = report_tables | models[group].tables | {"tests": test_table}
            models[group].summary = report.build_summary() | models[group].summary
        tables = self.stack_model_tables(models)

        row_count = self.context.row_counts.used
        summary: dict[str, Any]
        if self.grouping.names:
            tables["fits"] = self.build_fits_table(
                {group: model.summary for group, model in models.items()}
            )
            summary = {"n": row_count, "groups": len(models)}
        elif models:
            summary = models[()].summary
        else:
            summary = {"n": row_count, "r2": None, "adj_r2": None, "sigma": None}
        collinearity_summary, collinearity_notes = self.describe_collinearity(
            {
                group: list(map(report.formula.format_column_label, report.fit.dropped_keys))
                for group, report in reports.items()
            }
        )
        summary["errors"] = self.covariance_type if self.options.penalty is None else None
        summary |= collinearity_summary

        notes = [*self.weights.build_notes(), *collinearity_notes, *notes]
        if reports:
            notes += self.build_error_notes(tables["coefficients"])
        if self.options.stepwise:
            notes.append("The errors and p-values ignore that these terms were chosen from more.")
        return Result(summary, notes, **tables)

    def stack_model_tables(
        self, models: dict[GroupKey, SelectedLinearModel]
    ) -> dict[str, pl.DataFrame]:
        """Concatenate the tables of `models` by name. The result always has `coefficients`."""
        empty_table = least_squares.build_coefficient_table([], np.zeros(0), np.zeros((0, 0)), 1)
        tables = {"coefficients": self.stack_group_tables({}, empty_table)}
        templates = max((model.tables for model in models.values()), key=len, default={})
        for name, template in templates.items():
            group_tables = {
                group: model.tables[name] for group, model in models.items() if name in model.tables
            }
            tables[name] = self.stack_group_tables(group_tables, template.clear())
        return tables

    def chart(self, result: Result) -> Any:
        if not self.grouping.names and "path" in result.tables and len(result["path"]) > 1:
            return regression_charts.build_coefficient_path_chart(result)
        if not self.grouping.names and "residuals" in result.tables:
            return regression_charts.build_residuals_chart(result)
        return super().chart(result)


def _build_saved_model(model: SelectedLinearModel) -> FormulaModel:
    parameters = ParameterVector({"main": model.column_keys}, model.beta)
    specification = Specification("linear", model.formula)
    return FormulaModel.from_parameters(specification, parameters, {"main": model.qr_factor.names})


if __name__ == "__main__":
    Regression.run()
