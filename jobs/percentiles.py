from typing import Any

import polars as pl

from foldstat.core.column_names import VALUE
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.jobs.base.averages import RateKeys
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.keyed_table import KeyedTable
from foldstat.jobs.base.refunds import build_refund_columns, build_refund_skips
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import WEIGHT, Weights
from foldstat.mappers.source import Column
from foldstat.passes import JobPlan, Plan, SinglePassPlan
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.value_counts import (
    MAX_WEIGHT,
    MIN_WEIGHT,
    ValueCounts,
    format_percentile_name,
)
lazy from foldstat.charts import primitives as charts
lazy from foldstat.charts.estimates import build_percentiles_chart
lazy from foldstat.engine.description import Description

DEFAULT_LEVELS = [5, 10, 25, 50, 70, 75, 85, 90, 95]


class Percentiles(TableJob[dict[str, Any]]):
    """Exact percentiles of a column.

    They interpolate as numpy.percentile does. With weights, each is the smallest value at which
    the running weight reaches that share. Memory grows with the number of distinct values.

    Example:
      foldstat percentiles diamonds.csv --of price --by cut --levels 25,50,75
    """

    result_title = "Percentiles of {of}"
    main_column = "p50"
    divisor = 1  # Converts the block's values to the result's unit: 100 for cents to dollars.

    def configure_options(self) -> None:
        self.option("--of", required=True, metavar="COL", help="the column of numbers")
        self.grouping = Grouping(self)
        self.weights = Weights(self)
        self.add_percentile_options()

    def add_percentile_options(self) -> None:
        self.table = KeyedTable(self, self.sort_rows, self.label_rows)
        self.rate_keys = RateKeys(self, lambda: [self.options.of])
        self.option(
            "--levels",
            affects_state=False,
            type=option_types.parse_numbers,
            default=DEFAULT_LEVELS,
            metavar="P,Q",
            help=f"from 0 to 100 (default: {','.join(map(str, DEFAULT_LEVELS))})",
        )
        self.option(
            "--min-rows",
            affects_state=False,
            type=option_types.parse_positive_integer,
            metavar="N",
            help="leave out the groups with fewer rows",
        )

    def validate_options(self) -> None:
        if not all(0 <= level <= 100 for level in self.options.levels):
            raise UsageError("--levels must be from 0 to 100")
        self.grouping.validate_names(["n", *map(format_percentile_name, self.options.levels)])

    def columns(self) -> dict[str, Column]:
        value_columns = {VALUE: Column(self.options.of, "number")}
        value_columns |= build_refund_columns(self.reader, self.options.of)
        return self.grouping.build_columns() | value_columns | self.weights.build_columns()

    def skips(self) -> dict[str, pl.Expr]:
        return super().skips() | build_refund_skips(self.reader, self.options.of)

    def rejects(self) -> dict[str, pl.Expr]:
        rejects = super().rejects()
        if self.weights.block_column:
            cause = (
                f"the weight is outside the limits, {MIN_WEIGHT:g} to {MAX_WEIGHT:g}; rescale it"
            )
            rejects[cause] = ~pl.col(WEIGHT).is_between(MIN_WEIGHT, MAX_WEIGHT)
        return rejects

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        value_counts = ValueCounts.of(block, VALUE, self.grouping.names, self.weights.block_column)
        return {"values": value_counts}

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        others = {name: part for name, part in state.items() if not isinstance(part, ValueCounts)}
        if not (tables := self.tabulate_percentiles(state)):
            return others
        table = pl.concat(tables, how="diagonal_relaxed")
        is_small = pl.col("n") < (self.options.min_rows or 0)
        small_groups = KeyedSums.of(table.filter(is_small), [], groups=1, rows="n")
        return others | {"groups": ResultRows([table.filter(~is_small)]), "small": small_groups}

    def tabulate_percentiles(self, state: dict[str, Any]) -> list[pl.DataFrame]:
        """Return the rows of each `ValueCounts` that this partition of `state` has."""
        values = state["values"]
        return [values.percentiles(self.options.levels, self.divisor)] if values else []

    def sort_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        return sort_by_keys(table, self.grouping.names)

    def label_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        return table

    def plan(self) -> JobPlan:
        return SinglePassPlan(self.scan(), self.plan_result)

    def plan_result(self, state: dict[str, Any]) -> Plan[Result]:
        table = yield from self.table.plan_table(state["groups"])
        notes = self.rate_keys.build_notes()
        for group_count, row_count in state["small"].totals().rows():
            if group_count:
                notes.append(
                    f"Groups under --min-rows {self.options.min_rows} are left out: "
                    f"{group_count:,}, with {row_count:,} rows."
                )
        return self.build_result(table, state, notes)

    def build_result(self, table: Table, state: dict[str, Any], notes: list[str]) -> Result:
        return Result(percentiles=table, notes=[*self.weights.build_notes(), *notes])

    def get_axis_title(self) -> str:
        return self.reader.resolve_name(self.options.of)

    def describe_result(self, result: Result, description: Description) -> None:
        middle_level = min(self.options.levels, key=lambda level: abs(level - 50))
        description.main_column = format_percentile_name(middle_level)
        if min_rows := self.options.min_rows:
            description.has_threshold = True
            description.qualifiers.append(f"Only groups of at least {min_rows:,} rows.")

    def chart(self, result: Result) -> Any:
        description, keys = result.description, self.grouping.names
        levels = sorted(self.options.levels)
        columns = [format_percentile_name(level) for level in levels]
        axis_title = self.get_axis_title()
        notes = [note for note in self.weights.build_notes() if note not in description.qualifiers]
        if keys:
            return build_percentiles_chart(result, keys, columns, axis_title, notes)
        curve = pl.concat(
            result.table.select(x=pl.lit(float(level)), y=column)
            for level, column in zip(levels, columns, strict=True)
        )
        unit = description.get_column(columns[0]).unit
        return charts.build_line_chart(
            curve,
            description.title,
            "Percentile",
            axis_title,
            "",
            " ".join(notes),
            unit,
            point=True,
        )


if __name__ == "__main__":
    Percentiles.run()
