from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.frames import sort_by_keys
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.averages import RateKeys
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.refunds import GIFTS_NOTE, REFUND, build_refund_columns, select_gifts
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import Pass, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
lazy from foldstat.charts import primitives as charts

STATISTICS = ["mean", "std", "min", "max"]
_ROW_COUNT = make_internal_name("rows")
_UNREADABLE_SUFFIX = " unreadable"
_SHARE = make_internal_name("share")


class Describe(TableJob[dict[str, Any]]):
    """The count, missing values, mean, standard deviation and range of each column.

    A column that mixes numbers with other text is text.

    Example:
      foldstat describe diamonds.csv --by cut
    """

    result_title = "Summary of the columns"

    def configure_options(self) -> None:
        self.option(
            "--vars",
            type=option_types.parse_names,
            metavar="A,B",
            help="the columns (default: all)",
        )
        self.grouping = Grouping(self)
        self.weights = Weights(self)
        self.rate_keys = RateKeys(
            self, lambda: self.options.vars or self.reader.get_default_columns()
        )

    def build_variable_columns(self) -> dict[str, Column]:
        """Return the columns to describe, by their internal names in the block."""
        names = [
            self.reader.resolve_name(name)
            for name in self.options.vars or self.reader.get_default_columns()
        ]
        if not self.options.vars:
            role_columns = (*self.grouping.names, self.weights.source_column)
            names = [name for name in names if name not in role_columns]
        return {
            make_internal_name(f"column {index}"): Column(
                name, "number" if self.reader.get_column_type(name) == "number" else "text"
            )
            for index, name in enumerate(names)
        }

    def columns(self) -> dict[str, Column]:
        key_columns = self.grouping.build_columns(["column", "n", "missing", *STATISTICS, "type"])
        columns = key_columns | self.build_variable_columns() | self.weights.build_columns()
        for column in self.build_variable_columns().values():
            columns |= build_refund_columns(self.reader, column.name)
        return columns

    def list_required_columns(self) -> list[str]:
        return list(self.weights.build_columns())

    @step
    def scan(self) -> Pass:
        variables = self.build_variable_columns()
        free_text_names = [
            name for name, column in variables.items() if self.reader.has_markers(column.name)
        ]
        return Pass(
            self.prepare,
            self.columns(),
            self.skips(),
            self.rejects(),
            lenient_columns=free_text_names,
        )

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        keys = self.grouping.names
        variables = self.build_variable_columns()
        has_value = {}
        for name, column in variables.items():
            if column.kind == "number":
                has_value[name] = pl.col(name).is_not_null()
                has_value[name + _UNREADABLE_SUFFIX] = pl.col(name).is_nan()
            else:
                has_value[name] = ~is_missing_category(pl.col(name))
        counts = KeyedSums.of(block, keys, **{_ROW_COUNT: 1}, **has_value)
        state: dict[str, Any] = {"counts": counts}
        for name, column in variables.items():
            if column.kind == "number":
                rows = select_gifts(block) if self.reader.has_refunds(column.name) else block
                rows = rows[[*keys, name, *self.weights.build_columns()]].drop_nulls(name)
                if rows[name].is_nan().any():
                    rows = rows.drop_nans(name)
                state[name] = Moments.of(rows, [name], keys, self.weights.block_column)
        return state

    def present(self, state: dict[str, Any]) -> Result:
        keys = self.grouping.names
        counts = state["counts"].totals()
        schema = {"column": pl.String, "n": pl.Int64, "missing": pl.Int64}
        schema |= dict.fromkeys(STATISTICS, pl.Float64) | {"type": pl.String}
        tables = [pl.DataFrame(schema={**counts.select(keys).schema, **schema})]
        notes = self.weights.build_notes() + ([GIFTS_NOTE] if REFUND in self.columns() else [])
        notes += self.rate_keys.build_notes()
        for name, column in self.build_variable_columns().items():
            column_type: str = self.reader.get_column_type(column.name)
            if self.reader.get_value_format(column.name) == "time":
                column_type = "time"
            if column.kind == "number" and (text_count := counts[name + _UNREADABLE_SUFFIX].sum()):
                column_type = "text"
                notes.append(
                    f"{column.name} is text: {text_count:,} of its values cannot be read as "
                    "numbers. If they mean missing, add them to --na-values."
                )
            table = counts.select(
                *keys,
                column=pl.lit(column.name),
                n=name,
                missing=pl.col(_ROW_COUNT) - pl.col(name),
                type=pl.lit(column_type),
            )
            if column_type == "number" and (moments := state.get(name)) and len(moments.n):
                statistics = moments.table(
                    mean=moments.mean[:, 0],
                    std=moments.std()[:, 0],
                    min=moments.low[:, 0],
                    max=moments.high[:, 0],
                )
                if keys:
                    table = table.join(statistics, keys, "left", nulls_equal=True)
                else:
                    table = table.hstack(statistics)
            tables.append(table)
        descriptions = sort_by_keys(pl.concat(tables, how="diagonal_relaxed"), keys)
        return Result(columns=descriptions, notes=notes)

    def chart(self, result: Result) -> Any:
        percent_complete = (100 * pl.col("n") / (pl.col("n") + pl.col("missing"))).fill_nan(None)
        table = result.table.with_columns(percent_complete.alias(_SHARE))
        label_columns = [*self.grouping.names, "column"]
        title = "How complete each column is"
        axis_title = "Rows with a value (%)"
        return charts.build_ranked_bar_chart(
            table, label_columns, _SHARE, title, axis_title, 40, result.description
        )


if __name__ == "__main__":
    Describe.run()
