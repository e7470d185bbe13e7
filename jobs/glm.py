from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError
from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.likelihood import LikelihoodJob
from foldstat.jobs.base.margins import Margins
from foldstat.jobs.base.model import GroupKey
from foldstat.jobs.base.options import get_confidence_level
from foldstat.models.formula import FormulaModel
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.sums import Sums
from foldstat.stats.glm.families import FAMILIES
from foldstat.stats.glm.likelihood import ParameterVector, Specification
from foldstat.stats.glm.publication import build_publication_table, build_wald_test_table
from foldstat.stats.glm.report import GlmReport, build_residual_table, sort_latent_classes
lazy from foldstat.charts.estimates import build_forest_chart
lazy from foldstat.engine.description import Description
lazy from foldstat.jobs.base.glm_description import describe_glm_tables

MAX_CLASSES = 10


class Glm(LikelihoodJob):
    """Models of yes-or-no outcomes and of counts, by maximum likelihood on all rows.

    Formulas, errors and survey designs are those of `regression`. A logit or probit needs a
    response of 0 and 1, such as I(answer == 'yes'); with one, poisson gives prevalence ratios. The
    table `publication` has the ratios with reference levels, and `tests` has Wald tests;
    --output-dir writes them as CSV.

    Examples:
      foldstat glm loans.csv --family logit --formula 'repaid ~ income + C(region)' --save m.json
      foldstat glm claims.csv --family negbin --formula 'claims ~ age' --offset 'log(years)'
      foldstat glm LLCP2016ASC.zip --family poisson --formula 'diabetes ~ obesity + race + age' \\
          --margins obesity --output-dir tables
    """

    def configure_options(self) -> None:
        families = [name for name in FAMILIES if name != "linear"]
        self.option(
            "--family", required=True, choices=families, metavar="NAME", help=", ".join(families)
        )
        self.add_model_options()
        self.option(
            "--offset",
            metavar="EXPR",
            help="a term with a coefficient of 1, such as 'log(exposure)'",
        )
        self.option(
            "--zero-formula",
            metavar="TERMS",
            help="terms for the zeros of a hurdle or inflated model (default: those of --formula)",
        )
        self.option(
            "--classes",
            type=option_types.parse_positive_integer,
            metavar="K",
            help="latent ones (default: 2)",
        )
        self.option(
            "--seed",
            type=option_types.parse_count,
            metavar="N",
            help="of the latent classes' random starts (default: 0)",
        )
        self.option(
            "--residuals",
            action="store_true",
            help="add a table of each row's fit, residuals and class memberships",
        )
        self.margins = Margins(self)

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        predictors = FAMILIES[options.family].list_predictors()
        if options.zero_formula and all(predictor.role != "zero" for predictor in predictors):
            raise UsageError("--zero-formula is for the hurdle and zero-inflated families")
        if options.family != "latent-class" and (options.classes or options.seed is not None):
            raise UsageError("--classes and --seed are for --family latent-class")
        if options.classes and not 2 <= options.classes <= MAX_CLASSES:
            raise UsageError(f"--classes is from 2 to {MAX_CLASSES}")
        if options.residuals and options.by:
            raise UsageError("--residuals takes one fit; pick a group with --where, not --by")

    def plan(self) -> Plan[Result]:
        options = self.options
        model = self.build_specification()
        margin_column = self.margins.parse_column(model)
        stored_state = yield self.store_rows(model)
        rows = stored_state["rows"]
        if margin_column:  # Before the fit, so that an unsuitable column fails early.
            levels = yield self.margins.collect_levels(margin_column, rows.template.columns).over(
                rows
            )
        estimates, failures = yield from self.maximise_likelihood(
            model, rows, self.weights.block_column, options.seed or 0
        )
        if model.classes:
            for estimate in estimates.values():
                sort_latent_classes(model, estimate)
        is_prevalence_model = (
            _can_model_prevalence(model) and not stored_state["responses"].totals["above_one"]
        )
        error_type = self.covariance_type
        if is_prevalence_model and error_type == "classical":
            # A 0/1 response has the variance μ(1 − μ), so Poisson errors are too large.
            error_type = "robust"
            yield from self.apply_frequency_robust_errors(model, estimates, rows)
        else:
            yield from self.apply_robust_errors(model, estimates, stored_state)
        extra_tables = {}
        if options.residuals:
            pass_ = self.compute_residuals(model, estimates[()].parameters, rows.template.columns)
            extra_tables["residuals"] = yield pass_.over(rows)
        reports = {
            group: GlmReport(model, estimate, get_confidence_level(options), is_prevalence_model)
            for group, estimate in estimates.items()
        }
        extra_tables |= self.stack_report_tables(
            reports,
            publication=partial(
                build_publication_table, get_value_labels=self.reader.get_value_labels
            ),
            tests=build_wald_test_table,
        )
        notes = []
        if is_prevalence_model:
            notes.append(f"The ratios are prevalence ratios, with {error_type} errors.")
        if margin_column:
            extra_tables["margins"] = yield from self.margins.plan_table(
                margin_column, levels, model, estimates, rows
            )
            notes += self.margins.build_notes(extra_tables["margins"])
        result = self.build_result(model, reports, failures, extra_tables, error_type)
        result.notes += notes
        if options.save:
            result.model = FormulaModel.from_parameters(
                model, estimates[()].parameters, estimates[()].observed_levels
            )
        return result

    def describe_result(self, result: Result, description: Description) -> None:
        description.title = f"{self.options.family.capitalize()} model: {self.options.formula}"
        describe_glm_tables(self, result, description)

    def chart(self, result: Result) -> Any:
        if "publication" not in result.tables:
            return super().chart(result)
        return build_forest_chart(result, self.grouping.names, get_confidence_level(self.options))

    def build_specification(self) -> Specification:
        """Return the model that the options describe. Raises UsageError for an invalid formula."""
        options = self.options
        offset = self.parse_formula_option("offset", form="y") if options.offset else None
        offset_columns = offset.source_columns if offset else set()
        formula = self.parse_formula_option("formula", offset_columns)
        zero_formula = None
        if options.zero_formula:
            excluded_columns = offset_columns | formula.select_terms([]).source_columns
            zero_formula = self.parse_formula_option("zero-formula", excluded_columns, form="x")
        class_count = (options.classes or 2) if options.family == "latent-class" else 0
        return Specification(options.family, formula, zero_formula, offset, class_count)

    @step
    def store_rows(self, model: Specification) -> Pass:
        """Return the first pass. For a possible prevalence model, it counts responses above 1."""

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            state = self.build_stored_state(block)
            if _can_model_prevalence(model):
                count = (model.formula.compute_response(state["rows"]) > 1).sum()
                state["responses"] = Sums({"above_one": np.array(count, float)})
            return state

        pass_ = self.build_model_pass(prepare, *model.list_input_formulas())
        pass_.rejects = {**pass_.rejects, **model.build_reject_conditions()}
        return pass_

    @step
    def compute_residuals(
        self, model: Specification, parameters: ParameterVector, columns: list[str]
    ) -> Pass:
        """Return the pass that stores the `residuals` table."""

        def prepare(block: pl.DataFrame) -> Iterator[pl.DataFrame]:
            for rows in parameters.iter_batches(block):
                identifiers = model.formula.select_identifying_columns(rows)
                residuals = build_residual_table(model, parameters, rows)
                yield identifiers.hstack(residuals.drop(identifiers.columns, strict=False))

        return Pass(prepare, [*columns, ROW_NUMBER])

    def stack_report_tables(
        self,
        reports: dict[GroupKey, GlmReport],
        **table_builders: Callable[[GlmReport], pl.DataFrame],
    ) -> dict[str, pl.DataFrame]:
        """Return each table of `table_builders` for all groups, unless it has no rows."""
        tables = {}
        for name, build_table in table_builders.items():
            group_tables = {group: build_table(report) for group, report in reports.items()}
            table = self.stack_group_tables(group_tables, pl.DataFrame())
            if len(table):
                tables[name] = table
        return tables

    def build_result(
        self,
        model: Specification,
        reports: dict[GroupKey, GlmReport],
        failures: dict[GroupKey, str],
        extra_tables: dict[str, Any],
        error_type: str,
    ) -> Result:
        table_builders = {
            "coefficients": GlmReport.build_coefficient_table,
            "ratios": GlmReport.build_ratio_table,
        }
        if model.classes:
            table_builders["classes"] = GlmReport.build_class_table
        tables = self.stack_report_tables(reports, **table_builders)

        summaries = {
            group: report.build_summary(self.covariance_type) for group, report in reports.items()
        }
        collinearity_summary, collinearity_notes = self.describe_collinearity(
            {group: report.fit.dropped_labels for group, report in reports.items()}
        )
        failure_texts = {group: f"not fitted; {reason}." for group, reason in failures.items()}
        notes = [
            *self.weights.build_notes(),
            *self.build_classical_error_notes(list(summaries.values()), error_type),
            *self.build_error_notes(tables["coefficients"]),
            *self.format_group_notes(failure_texts),
            *collinearity_notes,
        ]

        summary: dict[str, Any]
        if self.grouping.names:
            failure_summaries = {group: {"converged": False} for group in failures}
            tables["fits"] = self.build_fits_table(summaries | failure_summaries)
            summary = {"n": self.context.row_counts.used, "groups": len(summaries) + len(failures)}
        else:
            summary = summaries[()]
        summary |= {
            "converged": not failures,
            "passes": self.context.pass_count,
            "family": model.family_name,
            "errors": error_type,
        }
        return Result(summary | collinearity_summary, notes, **tables, **extra_tables)

    def build_classical_error_notes(
        self, summaries: list[dict[str, Any]], error_type: str
    ) -> list[str]:
        """Return warnings where classical errors are unreliable: weights and overdispersion."""
        if self.covariance_type != "classical":
            return []
        notes = []
        if self.weights.block_column:
            notes.append(
                "A row counts as many times as its weight; for sampling weights, add --robust."
            )
        dispersion = max(summary.get("pearson_dispersion") or 0 for summary in summaries)
        if dispersion > 1.5 and error_type == "classical":
            notes.append(
                f"The counts vary {dispersion:.2g} times as much as Poisson counts, so these "
                "errors are too small; use --robust or --family negbin."
            )
        return notes


def _can_model_prevalence(model: Specification) -> bool:
    """Return whether `model` gives prevalence ratios if its response is only 0 and 1."""
    return model.family_name == "poisson" and not model.offset


if __name__ == "__main__":
    Glm.run()
