import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.computed_grouping import ALL_GROUPS, ComputedGrouping, GroupKey
from foldstat.jobs.base.expressions import (
    ComputedColumn,
    is_source_column,
    merge_columns,
    parse_outcome,
    split_expressions,
    validate_binary_column,
)
from foldstat.jobs.base.options import add_confidence_option, get_confidence_level
from foldstat.jobs.base.pooled_years import PooledYears
from foldstat.jobs.base.references import References
from foldstat.jobs.base.suppression import Suppression, build_reason_expression
from foldstat.jobs.base.survey import SurveyDesign
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import Pass, step
from foldstat.reducers.groups import Floats
from foldstat.stats.inference import proportions, survey, survey_cells, survey_summaries
from foldstat.stats.inference.domains import CellValues, Domains, Scores
from foldstat.stats.inference.survey_summaries import ESTIMATE_SUFFIXES
lazy from foldstat.charts import estimates as estimate_charts
lazy from foldstat.engine.description import Description
lazy from foldstat.job.default_description import find_source_column, format_grouped_title

ESTIMATE_COLUMNS = ["prevalence", *ESTIMATE_SUFFIXES]
POPULATION_COLUMNS = ["population", *(f"population_{suffix}" for suffix in ESTIMATE_SUFFIXES)]
_OUTCOME = make_internal_name("outcome")
_LEVEL = make_internal_name("level")


@dataclass
class Breakdown:
    """The estimates of one outcome by the keys of --by, and by one column of --by-each if any."""

    outcome: str
    each_key: GroupKey | None
    domains: Domains
    scores: Scores
    table: pl.DataFrame  # A row for each domain, with its keys under their internal names.


class Prevalence(TableJob[dict[str, Any]]):
    """The share of rows that meet a condition, with a survey's standard errors.

    Intervals are on the logit scale. An estimate from under 50 records, with no cases, or with a
    standard error over 30% of its size is withheld, and `suppressed` says why. `population` is the
    weighted number of cases.

    Example:
      foldstat prevalence survey.csv --of "age >= 65" --by region --weight wt --strata stratum
    """

    result_title = "Prevalence of {of}"
    main_column = "prevalence"

    default_outcomes: ClassVar[list[str] | None] = None

    def configure_options(self) -> None:
        self.option(
            "--of",
            action="extend",
            type=lambda text: [text],
            required=True,
            default=self.default_outcomes,
            metavar="EXPR",
            help="a column of 0 and 1, or a SQL condition; may be several",
        )
        self.grouping = self.create_grouping()
        self.option(
            "--by-each",
            type=option_types.parse_names,
            default=[],
            metavar="A,B",
            help="a total, and a separate breakdown by each of these columns",
        )
        self.references = References(self)
        self.weights = Weights(self)
        self.design = SurveyDesign(self, self.weights)
        self.pooled_years = PooledYears(self, self.weights, self.grouping)
        add_confidence_option(self)
        self.suppression = Suppression(self)

    def create_grouping(self) -> ComputedGrouping:
        return ComputedGrouping(self, "one result for each group of these columns")

    def resolve_options(self, options: Options) -> Options:
        outcomes = [
            outcome
            for text in options.of
            for outcome in (
                [text] if is_source_column(text, self.reader) else split_expressions(text)
            )
        ]
        return copy.replace(options, of=list(dict.fromkeys(outcomes)))

    def validate_options(self) -> None:
        for text in self.options.of:
            if not self.grouping.derived.find_column(text):
                validate_binary_column(text, self.reader)
        if self.options.reference:
            self.grouping.validate_names(proportions.COMPARISON_COLUMNS)
        for key in self.each_keys.values():
            if key.name in self.grouping.names:
                raise UsageError(f"{key.name} is in both --by and --by-each; drop it from one")

    @cached_property
    def outcomes(self) -> dict[str, ComputedColumn]:
        return {
            text: parse_outcome(
                text, self.reader, self.grouping.derived.find_column(text), f"{_OUTCOME} {index}"
            )
            for index, text in enumerate(self.options.of)
        }

    @cached_property
    def each_keys(self) -> dict[str, GroupKey]:
        return {
            text: self.grouping.parse_key(text, f"{_LEVEL} {index}")
            for index, text in enumerate(self.options.by_each)
        }

    def list_label_columns(self) -> list[str]:
        """Return the result's columns that tell its rows apart."""
        outcome_columns = ["outcome"] if len(self.options.of) > 1 else []
        level_columns = ["variable", "level"] if self.options.by_each else []
        return [*outcome_columns, *self.grouping.names, *level_columns]

    def columns(self) -> dict[str, Column]:
        labels = self.list_label_columns()
        reserved_names = [
            *("n", *ESTIMATE_COLUMNS, "suppressed"),
            *(name for name in labels if labels.count(name) > 1),
            *(POPULATION_COLUMNS if self.weights.block_column else ()),
        ]
        return merge_columns(
            self.grouping.build_columns(reserved_names),
            *(key.column.columns for key in self.each_keys.values()),
            *(outcome.columns for outcome in self.outcomes.values()),
            self.weights.build_columns(),
            self.design.build_columns(),
            self.pooled_years.build_columns(),
        )

    def list_required_columns(self) -> list[str]:
        return list(self.weights.build_columns())

    def skips(self) -> dict[str, pl.Expr]:
        skips = super().skips()
        outcomes = self.outcomes.values()
        skips["missing"] |= pl.all_horizontal(outcome.expression.is_null() for outcome in outcomes)
        return skips

    def rejects(self) -> dict[str, pl.Expr]:
        return {
            f"{text} is not 0 or 1": ~outcome.expression.cast(pl.Float64).is_in([0.0, 1.0])
            for text, outcome in self.outcomes.items()
        } | super().rejects()

    @step
    def scan(self) -> Pass:
        return Pass(self.prepare, self.columns(), self.skips(), self.rejects(), keep_skipped=True)

    def build_cell_keys(self) -> dict[str, pl.Expr]:
        """Return the further keys that `estimate_proportions` needs."""
        return {}

    def estimate_proportions(self, domains: Domains, outcomes: CellValues) -> tuple[Floats, Scores]:
        return domains.estimate_means(outcomes)

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        cell_keys = self.build_cell_keys()
        rows = self.grouping.add_keys(survey.drop_skipped_rows(block), **cell_keys)
        keys = [*self.grouping.keys, *cell_keys, *self.pooled_years.build_columns()]
        aggregator = survey_cells.CellAggregator(rows, keys, self.weights.block_column)
        levels = {
            name: rows.with_columns_seq(key.build_levels(self.reader).alias(_LEVEL))[_LEVEL]
            for name, key in self.each_keys.items()
        }
        state: dict[Any, Any] = {"units": self.design.count_units(block)}
        for text, outcome in self.outcomes.items():
            answers = rows.select_seq(outcome.expression.cast(pl.Int32).alias(_OUTCOME)).to_series()
            state[text, ""] = aggregator.aggregate_levels(answers)
            for name in self.each_keys:
                state[text, name] = aggregator.aggregate_levels(answers, levels[name])
        return state

    def present(self, state: dict[Any, Any]) -> Result:
        return self.build_result(list(self.iter_breakdowns(state)))

    def iter_breakdowns(self, state: dict[Any, Any]) -> Iterator[Breakdown]:
        for outcome in self.outcomes:
            for name, each_key in {"": None, **self.each_keys}.items():
                cells = survey_cells.tabulate_cells(state[outcome, name], state["units"])
                yield self.estimate_breakdown(cells, outcome, each_key)

    def estimate_breakdown(
        self, cells: pl.DataFrame, outcome: str, each_key: GroupKey | None
    ) -> Breakdown:
        level = get_confidence_level(self.options)
        domains = Domains(cells, [*self.grouping.keys, *([_LEVEL] if each_key else [])])
        outcomes = CellValues.from_constants(cells[_OUTCOME].to_numpy())
        prevalences, scores = self.estimate_proportions(domains, outcomes)
        table = domains.build_table(
            n=domains.record_counts,
            prevalence=prevalences,
            **survey_summaries.describe_proportions(domains, prevalences, scores, level),
        )
        reasons = build_reason_expression(pl.col("n"), pl.col("prevalence"))
        table = table.with_columns(reasons.alias(self.suppression.column))
        if self.weights.block_column:
            totals = survey_summaries.describe_totals(domains, outcomes, level)
            table = table.hstack(list(map(pl.Series, POPULATION_COLUMNS, totals, strict=True)))
            inputs = {_LEVEL: each_key.list_inputs(self.reader)} if each_key else {}
            table = self.pooled_years.divide_totals(table, POPULATION_COLUMNS, cells, inputs)
        estimate_columns = [
            *ESTIMATE_COLUMNS,
            *(POPULATION_COLUMNS if self.weights.block_column else ()),
        ]
        table = self.suppression.withhold_estimates(table, estimate_columns)
        breakdown = Breakdown(outcome, each_key, domains, scores, table)
        if self.options.reference:
            self.add_comparisons(breakdown)
        return breakdown

    def add_comparisons(self, breakdown: Breakdown) -> None:
        """Add the comparisons with the reference level. Those of withheld estimates are null."""
        keys = self.grouping.keys | ({_LEVEL: breakdown.each_key} if breakdown.each_key else {})
        if not (pairs := self.references.find_pairs(breakdown.domains.keys, keys)):
            return
        prevalences = breakdown.table["prevalence"].to_numpy()
        comparisons = proportions.compare_proportions(
            breakdown.domains,
            prevalences,
            breakdown.scores,
            pairs,
            get_confidence_level(self.options),
        )
        comparisons = comparisons.select(pl.when(pl.col("difference").is_not_nan()).then(pl.all()))
        empty_columns = comparisons.clear(len(breakdown.table)).get_columns()
        breakdown.table = breakdown.table.hstack(
            [column.scatter(pairs[0], comparisons[column.name]) for column in empty_columns]
        )

    def label_rows(self, breakdown: Breakdown, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table`, which has keys of `breakdown`, with `list_label_columns` first."""
        labels: dict[str, pl.Expr | pl.Series] = {}
        if len(self.outcomes) > 1:
            labels["outcome"] = pl.lit(breakdown.outcome)
        if key := breakdown.each_key:
            levels = key.label_values(table[_LEVEL]).cast(pl.String)
            labels |= {"variable": pl.lit(key.name), "level": levels}
        elif self.each_keys:
            labels |= {"variable": pl.lit(ALL_GROUPS), "level": pl.lit(ALL_GROUPS)}
        table = self.grouping.label_keys(table.with_columns(**labels)).drop(_LEVEL, strict=False)
        label_columns = [name for name in self.list_label_columns() if name in table.columns]
        return table.select(
            pl.selectors.by_name(label_columns), ~pl.selectors.by_name(label_columns)
        )

    def build_result(self, breakdowns: list[Breakdown]) -> Result:
        if self.context.row_counts.used:
            self.references.validate_matches()
        tables = [self.label_rows(breakdown, breakdown.table) for breakdown in breakdowns]
        lonely_counts = [
            survey_cells.count_lonely_strata(item.domains.cells) for item in breakdowns
        ]
        summary = {
            "n": self.context.row_counts.used,
            "lonely_strata": max(lonely_counts) if self.design.is_present else 0,
        }
        notes = [*self.weights.build_notes(), *self.pooled_years.build_notes()]
        return Result(summary, notes, prevalence=pl.concat(tables, how="diagonal_relaxed"))

    def describe_result(self, result: Result, description: Description) -> None:
        names = [key.name for key in self.each_keys.values()]
        columns = {
            name: find_source_column(self, name) or ColumnDescription(name)
            for name in (*names, *self.outcomes)
        }
        titles = {name: column.title for name, column in columns.items()} | {ALL_GROUPS: "Total"}
        if len(self.outcomes) > 1:
            description.columns["outcome"] = ColumnDescription("Outcome", labels=titles)
        if names:
            description.columns |= {name: columns[name] for name in names}
            word = ", and" if self.grouping.names else ""
            description.title = format_grouped_title(description.title + word, description, names)
            description.columns["variable"] = ColumnDescription("Variable", labels=titles)
            levels = [
                pl.when(pl.col("variable") == name).then(pl.col("level").replace(dict(labels)))
                for name in names
                if (labels := columns[name].labels)
            ]
            level = pl.when(pl.col("variable") == ALL_GROUPS).then(pl.lit("All"))
            converter = pl.coalesce(level, *levels, "level").alias("level")
            description.converters = dict.fromkeys(
                result.tables, lambda rows: rows.with_columns(converter)
            )
        description.columns["difference"] = ColumnDescription("Difference (points)", "points")
        description.columns["change"] = ColumnDescription("Change (points a year)", "points")
        description.columns["population"] = ColumnDescription("Cases, weighted", "count")
        for suffix in ESTIMATE_SUFFIXES:
            title = f"Cases {description.get_column(suffix).title.replace('Std', 'std')}"
            description.columns[f"population_{suffix}"] = ColumnDescription(title, "count")

    def chart(self, result: Result) -> Any:
        confidence = get_confidence_level(self.options)
        description, keys = result.description, self.list_label_columns()
        # The chart shows no totals, and its caption has the qualifiers.
        omitted_notes = {*self.pooled_years.build_notes(), *description.qualifiers}
        notes = [note for note in description.notes if note not in omitted_notes]
        return estimate_charts.build_prevalence_chart(result, keys, confidence, notes)


if __name__ == "__main__":
    Prevalence.run()
