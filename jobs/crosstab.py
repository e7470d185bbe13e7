from typing import Any

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.jobs.base.computed_grouping import ComputedGrouping
from foldstat.jobs.base.pooled_years import PooledYears
from foldstat.jobs.base.survey import SurveyDesign
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import Pass, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.inference import contingency, survey, survey_cells, survey_tests
from foldstat.stats.tables.ranking import compute_quotient
lazy from foldstat.charts.counting import build_shares_chart
lazy from foldstat.engine.description import Description

COUNT = make_internal_name("count")
ROW_TOTAL = "row_total"
COLUMN_TOTAL = "column_total"
SHARES = ["share", "row_share", "column_share"]
RESULT_COLUMNS = ["n", "weight", ROW_TOTAL, COLUMN_TOTAL, *SHARES, "expected", "residual", "total"]
MAX_FILLED_CELLS = 100_000  # A larger table omits its empty cells.
MAX_GRID_COLUMNS = 50


class Crosstab(TableJob[dict[str, Any]]):
    """Two categories against each other, with margins, shares and Pearson's chi-square test.

    The first table has a row for each cell, and the second is the usual grid. The test has no
    continuity correction. For a survey or weighted rows it is Rao-Scott's F, which follows the
    design.

    Example:
      foldstat crosstab diamonds.csv --by cut,color
    """

    result_title = "Counts"

    def configure_options(self) -> None:
        self.grouping = ComputedGrouping(self, "the rows' column, then the columns'")
        self.option("--counts", metavar="COL", help="each row stands for this many cases")
        self.weights = Weights(self)
        self.design = SurveyDesign(self, self.weights)
        self.pooled_years = PooledYears(self, self.weights, self.grouping)

    def validate_options(self) -> None:
        if len(self.options.by) != 2:
            raise UsageError("crosstab needs two columns: --by ROWS,COLUMNS")
        if self.options.counts and self.design.is_present:
            raise UsageError("--counts cannot be used with weights, --strata or --psu")

    def columns(self) -> dict[str, Column]:
        key_columns = self.grouping.build_columns(RESULT_COLUMNS)
        columns = self.weights.build_columns() | key_columns
        columns |= self.design.build_columns() | self.pooled_years.build_columns()
        if self.options.counts:
            columns[COUNT] = Column(self.options.counts, "number")
        return columns

    def list_required_columns(self) -> list[str]:
        return []

    def skips(self) -> dict[str, pl.Expr]:
        skips = super().skips()
        skips["missing"] |= self.grouping.flag_missing_keys()
        if self.options.counts:
            skips["missing"] |= pl.col(COUNT).is_null()
            skips["zero count"] = pl.col(COUNT) == 0
        return skips

    def rejects(self) -> dict[str, pl.Expr]:
        if not self.options.counts:
            return super().rejects()
        is_invalid = ~pl.col(COUNT).is_between(0, 1e12) | (pl.col(COUNT) % 1 != 0)
        return {f"{self.options.counts} is not a whole number from 0 to 1e12": is_invalid}

    @step
    def scan(self) -> Pass:
        keep_skipped = self.design.is_present
        return Pass(self.prepare, self.columns(), self.skips(), self.rejects(), None, keep_skipped)

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        keys = list(self.grouping.keys)
        if self.design.is_present:
            rows = self.grouping.add_keys(survey.drop_skipped_rows(block))
            keys += self.pooled_years.build_columns()
            aggregator = survey_cells.CellAggregator(rows, keys, self.weights.block_column)
            return {"cells": aggregator.aggregate_levels(), "units": self.design.count_units(block)}
        case_count = pl.col(COUNT).cast(pl.Int64) if self.options.counts else 1
        return {"counts": KeyedSums.of(self.grouping.add_keys(block), keys, n=case_count)}

    def tabulate_cells(self, state: dict[str, Any]) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Return the keys with `n` and any `weight`, and a survey's cells if there is a design."""
        if not self.design.is_present:
            return state["counts"].totals(), None
        design_cells = survey_cells.tabulate_cells(state["cells"], state["units"])
        weight_sum = {"weight": survey_cells.WEIGHT_SUM} if self.weights.block_column else {}
        sums = KeyedSums.of(
            design_cells, list(self.grouping.keys), n=survey_cells.RECORD_COUNT, **weight_sum
        )
        return self.pooled_years.divide_totals(
            sums.totals(), ["weight"], design_cells
        ), design_cells

    def present(self, state: dict[str, Any]) -> Result:
        row_key, column_key = self.grouping.keys
        keys = [row_key, column_key]
        size_column = "weight" if self.weights.block_column else "n"
        size = pl.col(size_column)
        cells, design_cells = self.tabulate_cells(state)
        row_totals = cells.group_by(row_key).agg(size.sum().alias(ROW_TOTAL))
        column_totals = cells.group_by(column_key).agg(size.sum().alias(COLUMN_TOTAL))
        row_count = len(row_totals)
        column_count = len(column_totals)
        notes = [*self.weights.build_notes(), *self.pooled_years.build_notes()]
        is_filled = row_count * column_count <= MAX_FILLED_CELLS
        if is_filled:
            key_pairs = row_totals.select(row_key).join(
                column_totals.select(column_key), how="cross"
            )
            cells = key_pairs.join(cells, keys, "left").with_columns(pl.exclude(keys).fill_null(0))
        else:
            notes.append("Empty cells are not listed.")
        cells = sort_by_keys(cells.join(row_totals, row_key).join(column_totals, column_key), keys)
        cells = cells.with_columns(
            share=compute_quotient(size, size.sum()),
            row_share=compute_quotient(size, pl.col(ROW_TOTAL)),
            column_share=compute_quotient(size, pl.col(COLUMN_TOTAL)),
        )
        summary: dict[str, Any] = {"n": cells["n"].sum()}
        if design_cells is not None:
            test = survey_tests.compute_rao_scott_test(design_cells, [row_key], [column_key])
            summary |= {"test": "Rao-Scott", **test._asdict()}
        else:
            cells = contingency.add_pearson_residuals(
                cells, pl.col(ROW_TOTAL), pl.col(COLUMN_TOTAL)
            )
            summary |= contingency.compute_chi_square(cells, row_count, column_count)
            if contingency.has_small_expected_counts(cells, row_count, column_count):
                notes.append("Over a fifth of the cells expect under 5, so the p-value is rough.")
        tables = {"cells": self.grouping.label_keys(cells)}
        if is_filled and 0 < column_count <= MAX_GRID_COLUMNS:
            tables["grid"] = self.build_grid(tables["cells"], size_column, column_count)
        return Result(summary, notes, **tables)

    def build_grid(self, cells: pl.DataFrame, size_column: str, column_count: int) -> pl.DataFrame:
        """Return `size_column` in wide form, with margins. `cells` is sorted and omits no cell."""
        row_key, column_key = self.grouping.names
        values = cells[size_column].to_numpy().reshape(-1, column_count)
        column_levels = cells[column_key][:column_count].cast(pl.String)
        headers = [f"{column_key}={level}" for level in column_levels]
        body = pl.DataFrame(values, headers, orient="row").with_columns(total=values.sum(axis=1))
        row_labels = [*cells[row_key].gather_every(column_count).cast(pl.String), "(total)"]
        return pl.concat([body, body.sum()]).insert_column(0, pl.Series(row_key, row_labels))

    def describe_result(self, result: Result, description: Description) -> None:
        """Give the grid the labels and the order of the cells."""
        if "grid" not in result.tables:
            return
        row_key, column_key = self.grouping.names
        cells = description.sort_naturally(result.table)
        levels = cells[[column_key]].unique(maintain_order=True)
        headers = [f"{column_key}={level}" for level in levels[column_key].cast(pl.String)]
        title = description.get_column(column_key).title
        labels = description.label_rows(levels)[column_key].cast(pl.String)
        for header, label in zip(headers, labels, strict=True):
            description.columns["grid", header] = ColumnDescription(f"{title}: {label}", "count")
        description.columns["grid", "total"] = ColumnDescription("Total", "count")
        row_levels = cells[row_key].unique(maintain_order=True).cast(pl.String)
        ranks = {level: index for index, level in enumerate(row_levels)}
        rank = pl.col(row_key).replace_strict(ranks, default=len(ranks))
        description.converters["grid"] = lambda rows: rows.sort(rank)[[row_key, *headers, "total"]]

    def chart(self, result: Result) -> Any:
        return build_shares_chart(result, *self.grouping.names)


if __name__ == "__main__":
    Crosstab.run()
