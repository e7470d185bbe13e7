import functools
from typing import Any, ClassVar

from foldstat.engine.result import Result, Table
from foldstat.jobs.base.timeseries import series_option_types
from foldstat.jobs.base.timeseries.analysis import SeriesJob, select_tables
from foldstat.jobs.base.timeseries.panel import Panel
from foldstat.stats.timeseries.accuracy import build_acf_report
from foldstat.stats.timeseries.workers import Analysis
lazy from foldstat.charts.timeseries import build_acf_chart

DEFAULT_LAGS = 20


class Acf(SeriesJob):
    """Autocorrelations: how much a series resembles itself some steps earlier.

    `acf` divides by the whole sum of squares, and `acf_adjusted` multiplies that by n / (n - lag).
    Noise stays within ±`band` 95% of the time.

    Examples:
      foldstat acf riders.csv --time month --of riders --lags 12
      foldstat acf complaints.csv --time received --every day --by product
    """

    result_title = "Autocorrelations"
    result_columns = "lag acf acf_adjusted band"
    # Filling a gap with the previous value would itself add autocorrelation.
    gap_rules: ClassVar = [*SeriesJob.gap_rules, "blank"]
    default_gaps_help = "zero for sums, blank for means, skip for weekdays"

    def configure_options(self) -> None:
        self.add_series_options()
        help_text = f"the longest lag (default: {DEFAULT_LAGS})"
        self.option(
            "--lags",
            affects_state=False,
            type=series_option_types.parse_step_count,
            default=DEFAULT_LAGS,
            metavar="N",
            help=help_text,
        )

    def get_default_gap_rule(self, is_weekdays: bool) -> str:
        return super().get_default_gap_rule(is_weekdays).replace("previous", "blank")

    def create_analysis(self, seasonal_period: int | None) -> Analysis:
        return functools.partial(build_acf_report, lags=self.options.lags)

    def build_result(self, tables: dict[str, Table], panel: Panel) -> Result:
        result_tables = select_tables(tables, "autocorrelations series history failed")
        return Result(panel.summary, panel.notes, **result_tables)

    def chart(self, result: Result) -> Any:
        return build_acf_chart(result, self.list_series_keys(), self.get_value_name())


if __name__ == "__main__":
    Acf.run()
