"""The base of the jobs that fit a formula: their options, first pass, and robust errors."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import ROW_NUMBER, sort_by_keys
from foldstat.engine.result import Result
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.options import add_confidence_option, add_save_option, get_confidence_level
from foldstat.jobs.base.survey import SurveyDesign
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import Pass
from foldstat.reducers.groups import Floats
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.row_batches import fold_row_batches
from foldstat.stats.formula.columns import build_dot_notes, list_omitted_identifiers
from foldstat.stats.formula.formula import Formula
from foldstat.stats.inference import survey
from foldstat.stats.inference.survey import PSU
lazy from foldstat.charts import primitives as charts

type GroupKey = tuple[Any, ...]  # The values of the `--by` columns.

COEFFICIENT_COLUMNS = ["term", "estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"]
MAX_GROUPS = 100_000
# A variance below this fraction of the classical variance is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-18


class ModelJob(TableJob):
    """A job that fits `--formula`, once for each `--by` group.

    A subclass calls `add_model_options` from `configure_options`.
    """

    subject = "Models"

    def add_model_options(self, allow_grouping: bool = True) -> None:
        """Declare the options of every formula job; `--by` only if `allow_grouping`."""
        self.option(
            "--formula", required=True, help="such as 'y ~ a + C(b) + a:c + log(d) + I(e**2)'"
        )
        self._omitted_identifiers: list[str] = []  # By a `.` in the formulas parsed so far.
        self.grouping = Grouping(
            self, help="one fit for each group of these columns", is_declared=allow_grouping
        )
        self.weights = Weights(self)
        self.design = SurveyDesign(self, self.weights)
        self.option("--robust", action="store_true", help="errors robust to unequal variance (HC1)")
        self.option("--cluster", metavar="COL", help="errors robust to correlation within clusters")
        add_confidence_option(self)
        add_save_option(self)

    def validate_options(self) -> None:
        if self.options.save and self.grouping.given_names:
            raise UsageError("--save writes one model; pick a group with --where, not --by")
        if self.design.build_columns() and (self.options.robust or self.options.cluster):
            raise UsageError(
                "a survey's errors are robust already; drop --robust and --cluster, or ignore "
                "the design with --unweighted"
            )
        if self.options.robust and self.options.cluster:
            raise UsageError("clustered errors are robust already; drop --robust")

    @property
    def covariance_type(self) -> str:
        """One of "survey", "clustered", "robust" and "classical"."""
        if self.design.build_columns():
            return "survey"
        if self.options.cluster:
            return "clustered"
        return "robust" if self.options.robust else "classical"

    def parse_formula_option(
        self, option: str, excluded_columns: Iterable[str] = (), form: str = "y ~ x"
    ) -> Formula:
        """Parse the value of `--<option>` as a formula of `form`: "y ~ x", "x" or "y".

        Its `.` omits IDs, `excluded_columns` and the columns of the groups, weights, design and
        clusters. Raises UsageError, naming the option, if the formula is invalid.
        """
        text = getattr(self.options, option.replace("-", "_"))
        option_name = f"--{option}"
        if form == "y":
            return Formula.from_expression(text, self.reader, option_name=option_name)
        role_columns = [name for group in self.option_groups for name in group.list_role_columns()]
        used_columns = list(filter(None, [*excluded_columns, *role_columns, self.options.cluster]))
        formula = Formula.from_text(
            text, self.reader, form != "x", used_columns, option_name=option_name
        )
        self._omitted_identifiers += list_omitted_identifiers(
            text, self.reader, [*used_columns, *formula.source_columns]
        )
        return formula

    def build_context_columns(self) -> dict[str, Column]:
        """Return the columns that a pass needs besides those of the formula."""
        cluster_columns = {PSU: Column(self.options.cluster, "key")} if self.options.cluster else {}
        return (
            self.grouping.build_columns([*COEFFICIENT_COLUMNS, "n", ROW_NUMBER])
            | self.weights.build_columns()
            | self.design.build_columns()
            | cluster_columns
        )

    def list_required_columns(self) -> list[str]:
        return list(self.weights.build_columns())

    def list_category_columns(self) -> list[str]:
        return [PSU] if self.options.cluster else []

    def finalize_result(self, result: Result) -> Result:
        result.notes += build_dot_notes(self._omitted_identifiers)
        return super().finalize_result(result)

    def iter_groups(
        self, block: pl.DataFrame, included_groups: Container[GroupKey] | None = None
    ) -> Iterator[tuple[GroupKey, pl.DataFrame]]:
        """Yield the key and rows of each group in `block`, or only of `included_groups`.

        Raises InputError if `block` has more than MAX_GROUPS groups.
        """
        if key_names := self.grouping.names:
            if len(block) > MAX_GROUPS:
                validate_group_count(block.n_unique(key_names))
            for group, rows in block.partition_by(key_names, as_dict=True).items():
                if included_groups is None or group in included_groups:
                    yield group, rows
        elif len(block):
            yield (), block

    def build_model_pass(self, prepare: Callable[[pl.DataFrame], Any], *formulas: Formula) -> Pass:
        """Return a pass over the input that reads the columns of `formulas`.

        Its blocks include the skipped rows: see `survey.drop_skipped_rows`.
        """
        columns = self.build_context_columns()
        skips = self.skips()
        rejects = self.rejects()
        for formula in formulas:
            columns |= formula.get_input_columns()
            skips["missing"] |= formula.build_missing_condition()
            rejects |= formula.build_reject_conditions()
        return Pass(prepare, columns, skips, rejects, keep_skipped=True)

    def build_stored_state(self, block: pl.DataFrame) -> dict[str, Any]:
        """Return a first pass's state: the usable `rows`, and a survey's sampling `units`."""
        units = survey.count_sampling_units(block) if self.covariance_type == "survey" else None
        return {"rows": survey.drop_skipped_rows(block), "units": units}

    def aggregate_scores_by_group(
        self,
        block: pl.DataFrame,
        parameter_count: int,
        compute_scores: Callable[[GroupKey, pl.DataFrame], Floats],
        included_groups: Container[GroupKey] | None = None,
    ) -> dict[GroupKey, Any]:
        """Return each group's `scores` state for `compute_sandwich_covariance`.

        `compute_scores` returns each row's influence on the estimates of its group.
        """

        def aggregate_batch(group: GroupKey, batch: pl.DataFrame) -> dict[str, Any]:
            return survey.aggregate_scores_by_psu(batch, [], compute_scores(group, batch))

        return {
            group: fold_row_batches(rows, parameter_count, partial(aggregate_batch, group))
            for group, rows in self.iter_groups(block, included_groups)
        }

    def compute_sandwich_covariance(
        self,
        scores: Any,
        sampling_units: KeyedSums | None,
        row_count: int,
        classical_covariance: Floats,
        influence_matrix: Floats | None = None,
    ) -> tuple[Floats, float]:
        """Return the covariance of the estimates, and its degrees of freedom.

        `influence_matrix` maps `scores` to influences; omit it if they are influences already.
        """
        design_variance = survey.compute_design_variance(scores, sampling_units)
        covariance = design_variance.covariance[0]
        df = int(design_variance.df[0])
        if influence_matrix is not None:
            covariance = influence_matrix @ covariance @ influence_matrix.T
        parameter_count = len(covariance)
        if not df or row_count <= parameter_count:
            return covariance * np.nan, 0
        mask_undefined_variances(covariance, classical_covariance)
        if self.covariance_type == "survey":
            return covariance, max(0, df + 1 - parameter_count)
        # The small-sample correction of Stata and statsmodels.
        residual_df = row_count - parameter_count
        covariance = covariance * (row_count - 1) / residual_df
        return covariance, df if self.options.cluster else residual_df

    def build_error_notes(self, coefficients: pl.DataFrame) -> list[str]:
        """Return a note that explains the null errors or intervals of `coefficients`, if any."""
        if np.isfinite(coefficients["ci_low"].to_numpy()).all():
            return []
        units = {"survey": "PSUs", "clustered": "clusters"}.get(self.covariance_type, "rows")
        return [f"There are too few {units} for these terms, so some errors or tests are null."]

    def stack_group_tables(
        self, tables: dict[GroupKey, pl.DataFrame], template: pl.DataFrame
    ) -> pl.DataFrame:
        """Concatenate `tables` in key order, with the key columns first.

        If they have no rows, the result has the key columns and those of `template`.
        """
        key_names = self.grouping.names
        # A key may have the name of a column of a later table, such as `level` or `class`.
        renames = {name: f"{name}_2" for name in key_names}
        keyed_tables = [
            table.rename(renames, strict=False).select(
                *(pl.lit(value).alias(name) for name, value in zip(key_names, group, strict=True)),
                pl.all(),
            )
            for group, table in tables.items()
            if len(table)
        ]
        if not keyed_tables:
            return pl.DataFrame(schema={**dict.fromkeys(key_names, pl.String), **template.schema})
        return sort_by_keys(pl.concat(keyed_tables, how="diagonal_relaxed"), key_names)

    def build_fits_table(self, summaries: dict[GroupKey, dict[str, Any]]) -> pl.DataFrame:
        """Return a row for each of `summaries`, with null for the entries that it lacks."""
        longest_first = sorted(summaries.values(), key=len)[::-1]
        null_row = {name: None for summary in longest_first for name in summary}
        rows = {group: pl.DataFrame([null_row | summary]) for group, summary in summaries.items()}
        return self.stack_group_tables(rows, pl.DataFrame())

    def format_group_notes(self, texts: dict[GroupKey, str]) -> list[str]:
        """Return `texts`, each prefixed with the key of its group, in sorted order."""
        return sorted(
            format_group_prefix(self.grouping.names, group) + text for group, text in texts.items()
        )

    def describe_collinearity(
        self, dropped_labels: dict[GroupKey, list[str]]
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the summary entries and the notes for each group's `dropped_labels`."""
        key_names = self.grouping.names
        distinct_labels = sorted({label for labels in dropped_labels.values() for label in labels})
        summary = {"dropped": distinct_labels} if distinct_labels else {}
        notes = sorted(
            f"{format_group_prefix(key_names, group)}{label} was dropped as collinear."
            for group, labels in dropped_labels.items()
            for label in labels
        )
        return summary, notes

    def chart(self, result: Result) -> Any:
        terms = result.table.drop_nulls("estimate").with_row_index(ROW_NUMBER)
        slopes = terms.filter(~pl.col("term").str.ends_with("Intercept"))
        if len(slopes):
            terms = slopes
        terms = terms.sort(pl.col(ROW_NUMBER).min().over("term"), maintain_order=True)
        label = charts.build_label_expression(["term", *self.grouping.names])
        rows = terms.head(60).select(label=label, value="estimate", low="ci_low", high="ci_high")
        axis_title = "Coefficient"
        if covariance_type := result.summary["errors"]:
            level = get_confidence_level(self.options)
            axis_title += f", with {100 * level:g}% interval ({covariance_type} errors)"
        subtitle = charts.format_truncation_note(len(rows), len(terms), "coefficients")
        title = ", by ".join([self.options.formula[:90], *self.grouping.names])
        return charts.build_interval_chart(rows, title, axis_title, subtitle)


def mask_undefined_variances(covariance: Floats, classical_covariance: Floats) -> None:
    """Set to NaN, in place, the variances of the sandwich `covariance` that are rounding error.

    The scores of an estimate that is determined by one row or cluster sum to 0.
    """
    undefined_indices = np.flatnonzero(
        covariance.diagonal() < _MIN_RELATIVE_VARIANCE * classical_covariance.diagonal()
    )
    covariance[undefined_indices, undefined_indices] = np.nan


def validate_group_count(group_count: int) -> None:
    """Raise InputError if `group_count` exceeds MAX_GROUPS."""
    if group_count > MAX_GROUPS:
        raise InputError(f"there are more groups than the limit of {MAX_GROUPS:,}; is --by an ID?")


def format_group_prefix(key_names: Sequence[str], group: GroupKey) -> str:
    """Return the prefix of a note about `group`, such as "region north: ", or "" without keys."""
    labels = [f"{name} {value}" for name, value in zip(key_names, group, strict=True)]
    return f"{', '.join(labels)}: " if labels else ""
