import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.core.integers import has_large_values
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.averages import DENOMINATOR, RateKeys, Summation
from foldstat.jobs.base.computed_grouping import ComputedGrouping
from foldstat.jobs.base.expressions import ComputedColumn, Outcome, merge_columns
from foldstat.jobs.base.keyed_table import KeyedTable, RowOrder, SideSums
from foldstat.jobs.base.pooled_years import PooledYears
from foldstat.jobs.base.ranking import Ranking
from foldstat.jobs.base.refunds import GIFTS_NOTE, REFUND, build_refund_columns, select_gifts
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import WEIGHT, Weights
from foldstat.mappers.source import Column
from foldstat.passes import JobPlan, Plan, SinglePassPlan
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.large_integers import LargeIntegers
from foldstat.reducers.summaries import STATISTICS, SUM_PARTS, Summaries
from foldstat.reducers.value_counts import (
    MAX_WEIGHT,
    MIN_WEIGHT,
    ValueCounts,
    format_percentile_name,
)
from foldstat.stats.tables.integer_statistics import cast_integer_statistics
from foldstat.stats.tables.ranking import compute_quotient
lazy from foldstat.charts.counting import build_groups_chart
lazy from foldstat.engine.description import Description
lazy from foldstat.job.default_description import (
    find_source_column,
    format_grouped_title,
    format_measured_name,
)

DISTRIBUTION_STATISTICS = ["mean", "std", "min", "max"]
VALUE_STATISTICS = ["sum", *DISTRIBUTION_STATISTICS]  # These need --of.
SUM_SHARE = "share_of_sum"
SUM_STATISTICS = {"sum", SUM_SHARE}
DISTINCT = make_internal_name("distinct")
_SIZE_TITLES = {"n": "Rows", "weight": "Weighted count", "share": "Share of rows"}
# In a table without units, the names of columns of money that adds up.
_MONEY_NAME = re.compile(r"amount|amt|sales|revenue|spend|cost|payment|profit|dollars|usd", re.I)


class GroupBy(TableJob[dict[str, Any]]):
    """Counts, sums, means and more for each group of rows.

    Without --of it counts the rows. A row with no value is left out; rows with an empty key are a
    group. Sums of integers, and of amounts with up to two decimals, are exact. A sum of a
    Medicare amount is in total dollars: each row's average times its services.

    Examples:
      foldstat group-by diamonds.csv --by cut --of price --levels 50
      foldstat group-by sales.csv --by "month(date),shop" --of amount --top 3 --within month
    """

    def configure_options(self) -> None:
        self.grouping = ComputedGrouping(self, "the keys")
        self.outcome = Outcome(
            self,
            self.grouping.derived,
            metavar="COL",
            help="a column of numbers, or a SQL condition (0 or 1)",
        )
        self.option(
            "--stats",
            affects_state=False,
            type=option_types.parse_names,
            metavar="A,B",
            help=f"some of n, weight, share, {', '.join(VALUE_STATISTICS)}, {SUM_SHARE}",
        )
        self.option(
            "--levels",
            type=option_types.parse_numbers,
            default=[],
            metavar="P,Q",
            help="add these percentiles, from 0 to 100",
        )
        self.option("--distinct", metavar="COL", help="add how many different values it has")
        self.weights = Weights(self)
        self.option(
            "--sort",
            affects_state=False,
            metavar="STAT",
            help="largest first by this statistic (default: by the keys; with --top, sum or "
            "else n)",
        )
        self.ranking = Ranking(self, "only N rows", self.grouping)
        self.summation = Summation(self, self.grouping.derived)
        self.pooled_years = PooledYears(self, self.weights, self.grouping)
        self.table = KeyedTable(self, self.sort_rows, self.grouping.label_keys, self.complete_rows)
        self.rate_keys = RateKeys(self, self.list_distribution_columns)

    def has_distribution(self) -> bool:
        statistics = self.list_output_statistics()
        return bool(self.options.levels or set(DISTRIBUTION_STATISTICS) & set(statistics))

    def list_distribution_columns(self) -> list[str]:
        return self.summation.list_input_columns() if self.has_distribution() else []

    @property
    def size_column(self) -> str:
        """The statistic from which `share` is computed."""
        return "weight" if self.weights.block_column else "n"

    def list_output_statistics(self) -> list[str]:
        """Return the result's columns, other than the keys."""
        options = self.options
        weight_statistics = ["weight"] if self.weights.block_column else []
        if options.stats:
            names = list(options.stats)
        elif options.of:
            names = ["n", *VALUE_STATISTICS, *weight_statistics]
        else:
            names = ["n", *weight_statistics, "share"]
        names.extend(map(format_percentile_name, options.levels))
        if options.distinct:
            names.append("distinct")
        if options.of and options.by and not options.stats:
            names.append(SUM_SHARE)
        if not options.stats and not self.summation.has_default_sum:
            names = [name for name in names if name not in SUM_STATISTICS]
        return list(dict.fromkeys(names))

    def list_available_statistics(self) -> list[str]:
        """Return the names that `--stats` accepts, given the other options."""
        names = ["n", "weight", "share"] if self.weights.block_column else ["n", "share"]
        if self.options.of:
            names += [*VALUE_STATISTICS, SUM_SHARE]
        return names

    def validate_options(self) -> None:
        options = self.options
        statistics = self.list_output_statistics()
        self.grouping.validate_names(statistics)
        valid_statistics = self.list_available_statistics()
        for name in options.stats or []:
            if name not in valid_statistics:
                choices = ", ".join(valid_statistics)
                raise UsageError(f"--stats {name}: with these options there are {choices}")
        if SUM_STATISTICS & set(statistics):
            self.summation.validate_sum()
        if options.levels and not (
            options.of and all(0 <= level <= 100 for level in options.levels)
        ):
            raise UsageError("--levels needs --of, and must be from 0 to 100")
        if options.sort and options.sort not in statistics:
            raise UsageError(f"--sort {options.sort}: choose from {', '.join(statistics)}")
        within_keys = self.ranking.list_within_keys()
        if within_keys and not (
            options.top or options.sort or {"share", SUM_SHARE} & set(statistics)
        ):
            raise UsageError("--within needs --top, --sort or a share")
        if (options.top or options.sort or options.within) and len(within_keys) == len(options.by):
            raise UsageError(
                "--top, --sort and --within need a key of --by that is not in --within"
            )
        if options.weight and set(statistics) <= {"n", "min", "max", "distinct"}:
            raise UsageError(f"--weight does not change {', '.join(statistics)}; add to --stats")

    def get_large_integers(self) -> ComputedColumn | None:
        """Return the exact values of `--of` that floats would round. Weighted sums are floats."""
        is_exact = self.options.of and not (self.weights.block_column or self.summation.denominator)
        return self.outcome.large_integers if is_exact else None

    def build_refund_columns(self) -> dict[str, Column]:
        return build_refund_columns(self.reader, self.options.of)

    def columns(self) -> dict[str, Column]:
        columns = merge_columns(
            self.weights.build_columns(),
            self.grouping.build_columns(),
            self.outcome.build_columns(),
            self.build_refund_columns(),
            self.summation.build_columns(),
            self.pooled_years.build_columns(),
            large_integers.columns if (large_integers := self.get_large_integers()) else {},
        )
        if self.options.distinct:
            return columns | {DISTINCT: Column(self.options.distinct, "key")}
        return columns

    def list_required_columns(self) -> list[str]:
        return []

    def rejects(self) -> dict[str, pl.Expr]:
        rejects = super().rejects()
        if self.weights.block_column and self.options.levels:
            cause = f"percentiles need weights from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}; rescale them"
            rejects[cause] = ~pl.col(WEIGHT).is_between(MIN_WEIGHT, MAX_WEIGHT)
        return rejects

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        value_columns = {VALUE: self.outcome.expression} if self.options.of else {}
        rows = self.grouping.add_keys(block, **value_columns)
        keys = list(self.grouping.keys)
        state: dict[str, Any] = {}
        if self.options.of:
            state["main"] = Summaries.from_block(rows, VALUE, keys, self.weights.block_column)
        else:
            weight_sum = {"weight": WEIGHT} if self.weights.block_column else {}
            state["main"] = KeyedSums.of(rows, keys, n=1, **weight_sum)
        if (large_integers := self.get_large_integers()) and has_large_values(rows[VALUE]):
            state["large"] = LargeIntegers.from_block(rows, keys, VALUE, large_integers.expression)
        if DENOMINATOR in rows.columns:
            totals = rows.with_columns_seq(pl.col(VALUE) * pl.col(DENOMINATOR))
            state["totals"] = Summaries.from_block(totals, VALUE, keys)
        if year_keys := self.pooled_years.list_keys():
            state["years"] = KeyedSums.of(rows, year_keys, n=1)
        gifts = select_gifts(rows)
        if REFUND in rows.columns:
            state["gifts"] = Summaries.from_block(gifts, VALUE, keys, self.weights.block_column)
        if self.options.levels:
            state["values"] = ValueCounts.of(gifts, VALUE, keys, self.weights.block_column)
        if self.options.distinct:
            state["distinct"] = KeyedSums.of(rows, [*keys, DISTINCT], n=1)
        return state

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        finished_state = {name: state[name] for name in ("large", "years") if state.get(name)}
        if distinct_counts := state.get("distinct"):
            has_value = pl.col(DISTINCT).is_not_null()
            if self.reader.has_markers(self.options.distinct):
                has_value = ~is_missing_category(pl.col(DISTINCT))
            keys = list(self.grouping.keys)
            counts = KeyedSums.of(distinct_counts.totals(), keys, distinct=has_value)
            finished_state["distinct"] = ResultRows([counts.totals()])
        if state["main"]:
            table = self.tabulate_groups(state)
            finished_state |= {"groups": ResultRows([table]), "sizes": self.sum_sizes(table)}
        return finished_state

    def tabulate_groups(self, state: dict[str, Any]) -> pl.DataFrame:
        """Return the statistics of the states that have only the groups' keys, in one table."""
        if not self.options.of:
            table: pl.DataFrame = state["main"].totals()
            return table
        tables = [self.tabulate_summaries(state["main"], bool(state.get("large")))]
        if total_state := state.get("totals"):
            tables.append(total_state.build_table(["sum"]))
        if gift_state := state.get("gifts"):
            tables.append(gift_state.build_table(DISTRIBUTION_STATISTICS))
        if value_counts := state.get("values"):
            tables.append(value_counts.percentiles(self.options.levels).drop("n"))
        return _join_statistics(tables, list(self.grouping.keys))

    def build_share_sizes(self) -> dict[str, pl.Expr]:
        """Return each share's numerator. In a survey, a group without an answer is in no share."""
        within_keys = self.ranking.list_within_keys()
        answer_keys = [key for key in self.grouping.keys if key not in within_keys]
        sizes = {"share": pl.col(self.size_column), SUM_SHARE: pl.col("sum")}
        if self.reader.survey_columns and answer_keys:
            is_answered = pl.all_horizontal(pl.col(answer_keys).is_not_null())
            sizes = {name: pl.when(is_answered).then(size) for name, size in sizes.items()}
        return {name: sizes[name] for name in sizes if name in self.list_output_statistics()}

    def sum_sizes(self, table: pl.DataFrame) -> ResultRows | None:
        """Return the denominators of the shares, for each group of `--within`."""
        if not (sizes := self.build_share_sizes()):
            return None
        return ResultRows([KeyedSums.of(table, self.ranking.list_within_keys(), **sizes).totals()])

    def tabulate_summaries(self, summaries: Summaries, has_large_integers: bool) -> pl.DataFrame:
        """Return the statistics that the result shows, and those that it is computed from."""
        required_statistics = {*self.list_output_statistics(), self.size_column}
        if SUM_SHARE in required_statistics:
            required_statistics.add("sum")
        if self.summation.denominator:
            required_statistics.discard("sum")
        if self.build_refund_columns():
            required_statistics -= set(DISTRIBUTION_STATISTICS)
        statistics = [name for name in STATISTICS if name in required_statistics]
        table = summaries.build_table(statistics)
        has_large_sums = "sum" in statistics and has_large_values(table["sum"])
        if self.get_large_integers() and (has_large_integers or has_large_sums):
            return summaries.build_table([*statistics, *SUM_PARTS])
        return table

    def plan(self) -> JobPlan:
        return SinglePassPlan(self.scan(), self.plan_result)

    def plan_result(self, state: dict[str, Any]) -> Plan[Result]:
        rows, sizes = state["groups"], state["sizes"]
        if "years" in state:  # A survey has few groups.
            table = self.context.open_table(rows).collect_rows()
            years = state["years"].totals()
            table = self.pooled_years.divide_totals(table, ["sum", "weight"], years)
            rows, sizes = ResultRows([table]), self.sum_sizes(table)
        keys, within_keys = list(self.grouping.keys), self.ranking.list_within_keys()
        side_sums = [SideSums(within_keys, sizes)] if sizes else []
        if "distinct" in state:
            side_sums.append(SideSums(keys, state["distinct"]))
        large_rows = LargeIntegers.merge([state["large"]]).rows if "large" in state else None
        order = RowOrder([] if self.options.sort else keys)
        if self.ranking.limit:
            order = RowOrder(within_keys, is_cut=True)
        groups = yield from self.table.plan_table(rows, large_rows, side_sums, order)
        summary = {"groups": rows.height, "n": self.context.row_counts.used}
        notes = self.weights.build_notes() + self.rate_keys.build_notes()
        notes += self.pooled_years.build_notes()
        has_sum = bool(SUM_STATISTICS & set(self.list_output_statistics()))
        if has_sum or not self.options.stats:
            notes += self.summation.build_notes(has_sum)
        if self.has_distribution() and self.build_refund_columns():
            notes.append(GIFTS_NOTE)
        return Result(summary, notes, groups=groups)

    def complete_rows(self, table: pl.DataFrame, large_rows: pl.DataFrame | None) -> pl.DataFrame:
        """Return the keys and the result's statistics, given the rows of `LargeIntegers`.

        In `table`, a share's column has its denominator, from `sum_sizes`.
        """
        keys, statistics = list(self.grouping.keys), self.list_output_statistics()
        if sizes := self.build_share_sizes():
            table = table.with_columns(
                compute_quotient(size, pl.col(name)).fill_nan(None).alias(name)
                for name, size in sizes.items()
            )
        if "sum" not in statistics:
            table = table.drop("sum", strict=False)
        table = cast_integer_statistics(table, large_rows, keys, self.options.of)
        return table.select(*keys, *statistics)

    def sort_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        keys = list(self.grouping.keys)
        if self.options.sort or self.ranking.limit:
            return self.ranking.rank_rows(table, keys, self.select_measure())
        return sort_by_keys(table, keys)

    def select_measure(self) -> str:
        """Return the statistic by which groups are ranked."""
        statistics = self.list_output_statistics()
        candidates = [self.options.sort, "sum", "weight", "n", *statistics]
        return str(next(name for name in candidates if name in statistics))

    def select_main_statistic(self) -> str:
        """Return the statistic that people see first: that of a ranking, or a requested one."""
        options, statistics = self.options, self.list_output_statistics()
        if options.sort or self.ranking.limit:
            return self.select_measure()
        column = find_source_column(self, options.of) if options.of else None
        is_money = column and (column.unit == "dollars" or _MONEY_NAME.search(options.of))
        defaults = ["sum", "mean"] if is_money else ["mean", "sum"]
        requested_names = options.stats or []
        candidates = [
            *(name for name in defaults if name in requested_names),
            *map(format_percentile_name, sorted(options.levels, key=lambda level: abs(level - 50))),
            *(name for name in requested_names if name not in _SIZE_TITLES),
            "distinct",
            *defaults,
            self.select_measure(),
        ]
        return next(name for name in candidates if name in statistics)

    def format_statistic_title(self, statistic: str, description: Description) -> str:
        if statistic == "distinct":
            return f"Distinct values of {self.options.distinct}"
        title = f"{description.get_column(statistic).title} of {format_measured_name(self)}"
        return _SIZE_TITLES.get(statistic) or title + " codes" * bool(self.get_code_labels())

    def get_code_labels(self) -> Mapping[str, str]:
        """Return the labels of `--of` if its values are codes of categories other than 0 and 1."""
        column = find_source_column(self, self.options.of) if self.options.of else None
        return column.labels if column and list(column.labels) != ["0", "1"] else {}

    def describe_result(self, result: Result, description: Description) -> None:
        description.main_column = self.select_main_statistic()
        description.tracked_column = self.select_measure()
        subject = self.format_statistic_title(description.main_column, description)
        description.title = format_grouped_title(subject, description, self.grouping.names)
        if labels := self.get_code_labels():
            codes = list(labels)
            examples = " to ".join(f"{code} ({labels[code]})" for code in (codes[0], codes[-1]))
            description.qualifiers.append(f"The statistics are of category codes: {examples}.")

    def chart(self, result: Result) -> Any:
        is_ranked = bool(self.options.sort or self.ranking.limit)
        axis_title = self.format_statistic_title(self.select_main_statistic(), result.description)
        date_parts = [key.date_part for key in self.grouping.keys.values()]
        return build_groups_chart(result, self.grouping.names, date_parts, axis_title, is_ranked)


def _join_statistics(tables: list[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """Return the first of `tables` with the columns of the others, joined on `keys`."""
    joined, *other_tables = tables
    for other_table in other_tables:
        if keys:
            joined = joined.join(other_table, keys, "left", nulls_equal=True)
        else:  # A group of refunds alone has no distribution.
            joined = joined.hstack(
                (other_table if len(other_table) else other_table.clear(1))[: len(joined)]
            )
    return joined


if __name__ == "__main__":
    GroupBy.run()
