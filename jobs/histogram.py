from typing import Any, ClassVar

import polars as pl

from foldstat.engine.result import Result
from foldstat.jobs.base.averages import RateKeys
from foldstat.jobs.base.binning import Binning, BinPreset
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import JobPlan
lazy from foldstat.charts import primitives as charts


class Histogram(TableJob):
    """How a column's values fall into bins, each from above `low` up to and including `high`.

    Shares are of the weight inside the bins; what falls outside is reported apart. Without --range
    or --edges, a first pass finds the range, and the first bin includes its lower edge.

    Example:
      foldstat histogram diamonds.csv --of carat --range 0,6 --width 0.25 --by cut
    """

    result_title = "Distribution of {of}"
    main_column = "share"
    bin_preset: ClassVar[BinPreset | None] = None

    def configure_options(self) -> None:
        if self.bin_preset:
            column = self.bin_preset.column
            self.option(
                "--of", type=str.lower, default=column, metavar="COL", help=f"(default: {column})"
            )
        else:
            self.option("--of", required=True, metavar="COL", help="the column of numbers")
        self.grouping = Grouping(self)
        self.weights = Weights(self)
        self.binning = Binning(self, self.grouping, self.weights, self.bin_preset)
        self.rate_keys = RateKeys(self, lambda: [self.options.of])

    def columns(self) -> dict[str, Column]:
        return self.binning.build_columns()

    def plan(self) -> JobPlan:
        return self.binning.plan_histograms(self.add_notes)

    def add_notes(self, result: Result) -> Result:
        result.notes += self.rate_keys.build_notes()
        return result

    def chart(self, result: Result) -> Any:
        keys = self.grouping.names
        description = result.description
        bins = description.label_rows(description.sort_naturally(result.table)).select(
            "low", "high", y=100 * pl.col("share"), series=charts.build_label_expression(keys)
        )
        series_names = bins["series"].unique(maintain_order=True)
        plotted_names = series_names.head(charts.MAX_SERIES)
        bins = bins.filter(pl.col("series").is_in(plotted_names.implode()))
        # A step line needs one more point, at the upper edge of its last bin.
        end_points = bins.unique("series", keep="last", maintain_order=True).with_columns(
            low="high"
        )
        points = pl.concat([bins, end_points]).rename({"low": "x"})
        truncation_note = charts.format_truncation_note(
            len(plotted_names), len(series_names), "groups."
        )
        subtitle = " ".join([truncation_note, *self.weights.build_notes()]).strip()
        legend_title = ", ".join(description.get_column(key).title for key in keys)
        axis_titles = (self.binning.axis_title, "Share in each bin (%)")
        return charts.build_line_chart(
            points,
            description.title,
            *axis_titles,
            legend_title,
            subtitle,
            interpolate="step-after",
        )


if __name__ == "__main__":
    Histogram.run()
