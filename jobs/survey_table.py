import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.computed_grouping import ALL_GROUPS, ComputedGrouping, GroupKey
from foldstat.jobs.base.expressions import (
    is_source_column,
    merge_columns,
    parse_outcome,
    split_type_marker,
)
from foldstat.jobs.base.options import add_confidence_option, get_confidence_level
from foldstat.jobs.base.pooled_years import PooledYears
from foldstat.jobs.base.suppression import Suppression, build_reason_expression
from foldstat.jobs.base.survey import SurveyDesign
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import Pass, step
from foldstat.reducers.value_counts import format_percentile_name
from foldstat.stats.inference import survey, survey_cells, survey_summaries, survey_tests
from foldstat.stats.inference.domains import Domains
from foldstat.stats.inference.survey_summaries import ESTIMATE_SUFFIXES, TOTAL_COLUMNS
lazy from foldstat.charts import estimates as estimate_charts
lazy from foldstat.engine.description import Description
lazy from foldstat.job.default_description import find_source_column
lazy from foldstat.jobs.base import table_one

ESTIMATE_COLUMNS = ["estimate", *ESTIMATE_SUFFIXES, "population"]
MAX_LEVELS = 200
MEAN_LEVEL = "mean"
_VALUE = make_internal_name("value")
_RECORDS = make_internal_name("records")  # The denominator of an estimate.
_COLUMNS_BY_STATISTIC = {"total": TOTAL_COLUMNS, "design_effect": ["design_effect"]}
_STATISTIC_ALIASES = {
    "totals": ["total"],
    "deff": ["design_effect"],
    "median": ["p50"],
    "quantiles": ["p25", "p50", "p75"],
}


@dataclass
class TableVariable:
    key: GroupKey
    is_category: bool
    level_labels: dict[str, str]


class SurveyTable(TableJob[dict[str, Any]]):
    """A paper's Table 1: the shares of categories and the means of numbers, by group, with tests.

    Errors and tests follow the survey's design: Rao-Scott's F for a category, and Wald's for a
    number. Text and a survey's coded variables are categories; C(x) or I(x) in --vars makes x a
    category or a number. The group (all) includes the rows that lack a key. An estimate that the
    CDC would not report is withheld, and `suppressed` says why.

    Examples:
      foldstat survey-table LLCP2024XPT.zip --vars sex,race,age --by diabetes
      foldstat survey-table poll.csv --vars 'C(vote),age' --weight wt --strata region --psu block
    """

    result_title = "Characteristics"

    def configure_options(self) -> None:
        self.option(
            "--vars",
            type=option_types.parse_names,
            required=True,
            metavar="A,B",
            help="the variables of the rows",
        )
        self.grouping = ComputedGrouping(self, "the groups to compare")
        self.option(
            "--stats",
            type=option_types.parse_names,
            default=[],
            metavar="A,B",
            help="add some of total, design_effect, median, quantiles, or a percentile such as p90",
        )
        self.weights = Weights(self)
        self.design = SurveyDesign(self, self.weights)
        self.pooled_years = PooledYears(self, self.weights, self.grouping)
        add_confidence_option(self)
        self.suppression = Suppression(self)

    def validate_options(self) -> None:
        for variable in self.variables.values():
            for name in variable.key.list_inputs(self.reader):
                if self.reader.get_denominator(name) or not self.reader.is_additive(name):
                    raise UsageError(f"each row's {name} is a summary already; use group-by")
        for name in self.list_statistics():
            if name not in _COLUMNS_BY_STATISTIC and not re.fullmatch(r"p\d\d?(\.\d+)?", name):
                raise UsageError(
                    f"--stats {name}: choose from total, design_effect, median, quantiles, or a "
                    "percentile such as p90"
                )

    def list_statistics(self) -> list[str]:
        names = map(str.lower, self.options.stats)
        aliases = (_STATISTIC_ALIASES.get(name, [name]) for name in names)
        return list(dict.fromkeys(name for names in aliases for name in names))

    def list_percentiles(self) -> list[float]:
        names = (name for name in self.list_statistics() if name not in _COLUMNS_BY_STATISTIC)
        return [float(name[1:]) for name in names]

    def list_result_columns(self) -> list[str]:
        """Return the columns of `estimates` after its keys, without the column of reasons."""
        further_columns = [
            column
            for name, columns in _COLUMNS_BY_STATISTIC.items()
            if name in self.list_statistics()
            for column in columns
        ]
        return ["variable", "level", "n", *ESTIMATE_COLUMNS, *further_columns, "label"]

    @cached_property
    def variables(self) -> dict[str, TableVariable]:
        """The variables, by their internal names."""
        names = (f"{_VALUE} {index}" for index in range(len(self.options.vars)))
        return {
            name: self.parse_variable(text, name)
            for name, text in zip(names, self.options.vars, strict=True)
        }

    def parse_variable(self, text: str, internal_name: str) -> TableVariable:
        marker, name = (
            ("", text) if is_source_column(text, self.reader) else split_type_marker(text)
        )
        key = self.grouping.parse_key(name, internal_name)
        derived_column = self.grouping.derived.find_column(name)
        labels = {}
        if derived_column or key.date_part:
            is_number = bool(derived_column and derived_column.type == "number")
        else:
            labels = self.reader.get_value_labels(name)
            is_number = self.reader.get_column_type(name) == "number" and not labels
        if marker == "C" or not (is_number or marker):
            return TableVariable(key, True, labels)
        column = parse_outcome(name, self.reader, derived_column, internal_name)
        return TableVariable(GroupKey(key.name, column), False, {})

    def columns(self) -> dict[str, Column]:
        return merge_columns(
            self.grouping.build_columns([*self.list_result_columns(), "suppressed", "unreliable"]),
            *(variable.key.column.columns for variable in self.variables.values()),
            self.weights.build_columns(),
            self.design.build_columns(),
            self.pooled_years.build_columns(),
        )

    def list_required_columns(self) -> list[str]:
        return list(self.weights.build_columns())

    @step
    def scan(self) -> Pass:
        return Pass(self.prepare, self.columns(), self.skips(), self.rejects(), keep_skipped=True)

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        values = {
            name: variable.key.build_levels(self.reader)
            if variable.is_category
            else variable.key.column.expression.cast(pl.Float64)
            for name, variable in self.variables.items()
        }
        values |= {name: key.build_levels(self.reader) for name, key in self.grouping.keys.items()}
        rows = survey.drop_skipped_rows(block).with_columns_seq(**values)
        keys = [*self.grouping.keys, *self.pooled_years.build_columns()]
        aggregator = survey_cells.CellAggregator(rows, keys, self.weights.block_column)
        state: dict[str, Any] = {"units": self.design.count_units(block)}
        for name, variable in self.variables.items():
            answers = rows.get_column(name).alias(_VALUE)
            state[name] = {}
            if not variable.is_category:
                state[name]["moments"] = aggregator.aggregate_numbers(answers)
            if variable.is_category or self.list_percentiles():
                state[name]["levels"] = aggregator.aggregate_levels(answers)
        return state

    def present(self, state: dict[str, Any]) -> Result:
        keys = list(self.grouping.keys)
        overall_tables, group_tables, tests = [], [], []
        for name, variable in self.variables.items():
            cells = {
                part: survey_cells.tabulate_cells(part_state, state["units"])
                for part, part_state in state[name].items()
            }
            levels = self.list_levels(variable, cells["levels"]) if variable.is_category else {}
            overall_tables.append(self.summarize_variable(variable, levels, cells, []))
            if keys:
                cells = {part: table.drop_nulls(keys) for part, table in cells.items()}
                group_tables.append(self.summarize_variable(variable, levels, cells, keys))
                tests.append(self.test_variable(variable, cells))
        estimates = pl.concat(overall_tables, how="diagonal_relaxed")
        tables = {}
        if keys:
            groups = sort_by_keys(pl.concat(group_tables, how="diagonal_relaxed"), keys)
            names = self.grouping.names
            groups = self.grouping.label_keys(groups).cast(dict.fromkeys(names, pl.String))
            overall = estimates.with_columns(pl.lit(ALL_GROUPS).alias(name) for name in names)
            estimates = pl.concat([overall, groups], how="diagonal_relaxed")
            tables["tests"] = pl.DataFrame(tests)
        names = [*self.grouping.names, *self.list_result_columns(), self.suppression.column]
        notes = [*self.weights.build_notes(), *self.pooled_years.build_notes()]
        if not self.design.is_present:
            notes.append("The rows have no weights, so they are taken as a simple random sample.")
        summary = {"n": self.context.row_counts.used}
        return Result(summary, notes, estimates=estimates[names], **tables)

    def list_levels(self, variable: TableVariable, cells: pl.DataFrame) -> dict[str, Any]:
        """Return the observed levels in their natural order, by their text.

        Raises InputError if there are more than MAX_LEVELS.
        """
        values = sort_by_keys(cells[[_VALUE]].unique(), [_VALUE]).to_series()
        if len(values) > MAX_LEVELS:
            raise InputError(
                f"{variable.key.name} has {len(values):,} levels, and the limit is {MAX_LEVELS}; "
                f"if it is a number, write I({variable.key.name})"
            )
        levels = dict(zip(variable.key.label_values(values).cast(pl.String), values, strict=True))
        return {text: levels[text] for text in variable.level_labels if text in levels} | levels

    def summarize_variable(
        self,
        variable: TableVariable,
        levels: dict[str, Any],
        cells: dict[str, pl.DataFrame],
        keys: list[str],
    ) -> pl.DataFrame:
        """Return the rows of `variable` in each group of `keys`."""
        confidence = get_confidence_level(self.options)
        tables = {}
        if variable.is_category:
            domains = Domains(cells["levels"], keys)
            for text, value in (levels or {"": None}).items():  # With no level, there is no row.
                is_member = domains.cells[_VALUE].eq_missing(value).to_numpy()
                tables[text] = survey_summaries.summarize_share(domains, is_member, confidence)
        else:
            domains = Domains(cells["moments"], keys)
            tables[MEAN_LEVEL] = survey_summaries.summarize_mean(domains, confidence)
            for percentile in self.list_percentiles():
                value_domains = Domains(cells["levels"], keys)
                tables[format_percentile_name(percentile)] = survey_summaries.summarize_quantile(
                    value_domains, cells["levels"][_VALUE].to_numpy(), percentile / 100, confidence
                )
        table = pl.concat(
            [
                table.with_columns(
                    pl.Series(_RECORDS, domains.record_counts),
                    variable=pl.lit(variable.key.name),
                    level=pl.lit(text),
                    label=pl.lit(variable.level_labels.get(text, text)),
                )
                for text, table in tables.items()
            ],
            how="diagonal",
        )
        table = self.pooled_years.divide_totals(
            table, ["population", *TOTAL_COLUMNS], domains.cells
        )
        share = pl.when(variable.is_category).then("estimate")
        reasons = build_reason_expression(pl.col(_RECORDS), share).alias(self.suppression.column)
        withheld_columns = [*ESTIMATE_COLUMNS, *TOTAL_COLUMNS, "design_effect"]
        return self.suppression.withhold_estimates(table.with_columns(reasons), withheld_columns)

    def test_variable(
        self, variable: TableVariable, cells: dict[str, pl.DataFrame]
    ) -> dict[str, Any]:
        keys = list(self.grouping.keys)
        if variable.is_category:
            test = survey_tests.compute_rao_scott_test(cells["levels"], [_VALUE], keys)
        else:
            test = survey_tests.compute_wald_test(cells["moments"], keys)
        method = "Rao-Scott" if variable.is_category else "Wald"
        return {"variable": variable.key.name, **test._asdict(), "test": method}

    def describe_result(self, result: Result, description: Description) -> None:
        variables = {}
        for variable in self.variables.values():
            column = find_source_column(self, name := variable.key.name)
            variables[name] = column.title if column else name, variable.is_category
        description.keys = self.grouping.names
        is_weighted = bool(self.weights.block_column)
        confidence = get_confidence_level(self.options)
        table_one.add_table_one(
            result, description, self.grouping.names, variables, confidence, is_weighted
        )
        description.keys = [*self.grouping.names, "variable", "level"]
        has_further_columns = bool(_COLUMNS_BY_STATISTIC.keys() & self.list_statistics())
        description.shown_tables = [table_one.TABLE_NAME, *["estimates"] * has_further_columns]
        titles = {name: title for name, (title, _) in variables.items()}
        description.columns["variable"] = description.get_column("variable")._replace(labels=titles)
        description.converters["estimates"] = lambda rows: rows.with_columns(level="label").drop(
            "label"
        )

    def chart(self, result: Result) -> Any:
        variables = self.variables.values()
        categories = [variable.key.name for variable in variables if variable.is_category]
        confidence = get_confidence_level(self.options)
        return estimate_charts.build_survey_chart(
            result, self.grouping.names, categories, confidence
        )


if __name__ == "__main__":
    SurveyTable.run()
