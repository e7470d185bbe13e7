import copy
from typing import Any, ClassVar

import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.frames import sort_by_keys
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.computed_grouping import ComputedGrouping
from foldstat.jobs.base.options import get_confidence_level
from foldstat.jobs.brfss_prevalence import BrfssPrevalence
from foldstat.jobs.prevalence import Breakdown
from foldstat.mappers.brfss.codes import FIRST_RAKED_YEAR
from foldstat.stats.inference.trends import fit_trend_lines
lazy from foldstat.charts.estimates import build_trends_chart


class BrfssTrend(BrfssPrevalence):
    """Where diabetes, or any condition, is common and how fast it is rising.

    A straight line is fitted to each group's yearly prevalences: `prevalence` is its height in
    `mid_year`, and `change` its slope, as a share a year. The slope's error and p-value follow the
    survey's design. Years before 2011 get a line of their own, and withheld estimates are left
    out. --of is diabetes unless given.

    Example:
      foldstat brfss-trend LLCP20*ASC.zip --of obesity --by state
    """

    result_title = "Trend in {of}"
    main_column = "change"

    default_outcomes: ClassVar = ["diabetes"]

    def configure_options(self) -> None:
        super().configure_options()
        self.option(
            "--mid-year",
            affects_state=False,
            type=option_types.parse_number,
            metavar="YEAR",
            help="the year at which to give the prevalence (default: the middle of the period)",
        )

    def create_grouping(self) -> ComputedGrouping:
        text = "one line for each group of these; year alone gives just one"
        return ComputedGrouping(self, text, ["state"])

    def resolve_options(self, options: Options) -> Options:
        other_keys = [name for name in options.by if name.lower() != "year"]
        return copy.replace(super().resolve_options(options), by=[*other_keys, "year"])

    def build_result(self, breakdowns: list[Breakdown]) -> Result:
        yearly_result = super().build_result(breakdowns)
        points = yearly_result.table
        if points["year"].n_unique() == 1:
            raise InputError(
                f"a trend needs two years or more, and all of this is {points['year'][0]}"
            )
        lines = [self.fit_lines(breakdown, points["year"]) for breakdown in breakdowns]
        trends = pl.concat(lines, how="diagonal_relaxed")
        notes = yearly_result.notes
        if suppressed_count := points["prevalence"].null_count():
            notes.append(
                f"{suppressed_count:,} of {len(points):,} yearly estimates are withheld, "
                "and not fitted."
            )
        summary = {
            "n": self.context.row_counts.used,
            "r": trends.drop_nulls("change").select(pl.corr("prevalence", "change")).item(),
        }
        return Result(summary, notes, trends=trends, yearly=points)

    def fit_lines(self, breakdown: Breakdown, all_years: pl.Series) -> pl.DataFrame:
        """Return the lines of `breakdown`. `all_years` are those of the whole result."""
        year_key = list(self.grouping.keys)[-1]
        keys = [name for name in breakdown.domains.keys.columns if name != year_key]
        year = pl.col("year")
        years = all_years.unique().to_frame("year")
        is_early = year < FIRST_RAKED_YEAR
        mid_year = (year.min() + year.max()) / 2
        has_periods = years.select(is_early.n_unique()).item() > 1 and not self.options.pool_periods
        if has_periods or "period" in self.grouping.names:
            mid_year = mid_year.over(is_early)
        if self.options.mid_year is not None:
            mid_year = pl.lit(self.options.mid_year)
        points = breakdown.table.rename({year_key: "year"}).with_columns(
            domain=pl.int_range(pl.len())
        )
        points = points.join(years.with_columns(mid_year=mid_year), "year", maintain_order="left")
        if has_periods and "period" not in self.grouping.names:
            period = pl.when(is_early).then(pl.lit("to 2010")).otherwise(pl.lit("from 2011"))
            points, keys = points.with_columns(period=period), [*keys, "period"]
        points = points.filter(pl.col("prevalence").is_not_nan())
        level = get_confidence_level(self.options)
        lines = fit_trend_lines(points, keys, breakdown.domains, breakdown.scores, level)
        return self.label_rows(breakdown, sort_by_keys(lines, keys))

    def chart(self, result: Result) -> Any:
        return build_trends_chart(result, get_confidence_level(self.options))


if __name__ == "__main__":
    BrfssTrend.run()
