import copy
import dataclasses
import functools
from typing import Any

import polars as pl

from foldstat.core.optional_dependencies import require_models_extra
from foldstat.core.options import Options
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.jobs.base.options import get_confidence_level
from foldstat.jobs.base.timeseries import method_options, online, series_option_types
from foldstat.jobs.base.timeseries.analysis import SeriesJob, iter_frames, select_tables
from foldstat.jobs.base.timeseries.panel import Panel
from foldstat.stats.timeseries import accuracy
from foldstat.stats.timeseries.methods import METHODS, build_forecast_report
from foldstat.stats.timeseries.online import DEFAULT_HORIZON as ONLINE_HORIZON
from foldstat.stats.timeseries.types import ForecastSettings
from foldstat.stats.timeseries.workers import Analysis
lazy from foldstat.charts.timeseries import build_forecast_chart

DEFAULT_HORIZON = 12


class Forecast(SeriesJob):
    """Forecasts of one series or thousands, with intervals and errors.

    Rows may come in any order, and --every sums raw rows into periods. With --holdout, the
    method is first fitted without the last points and scored on them, beside the naive forecast.
    A series that cannot be fitted is listed with its reason. --format json gives every table.

    Examples:
      foldstat forecast indiv24.zip --time date --every week --of amount --by state
      foldstat forecast riders.csv --time month --of riders --method holt-winters --holdout 36
      tail -f quotes.jsonl | foldstat forecast --time at --of price --live 2
    """

    result_title = "Forecast"
    main_column = "forecast"
    result_columns = (
        "forecast ci_low ci_high actual fitted centred sample steps method term estimate std_error "
        "loglik aic aicc bic sigma adj_r2 naive_rmse fading_rmse "
        f"{' '.join(accuracy.ERROR_MEASURES)}"
    )

    def configure_options(self) -> None:
        self.add_series_options()
        help_text = (
            f"{', '.join(METHODS)} (default: auto, which tries several on the last points; "
            "with --live, holt)"
        )
        self.option(
            "--method", affects_state=False, choices=list(METHODS), metavar="NAME", help=help_text
        )
        self.add_horizon_options(f"{DEFAULT_HORIZON}; for a running forecast, {ONLINE_HORIZON}")
        help_text = "test on the last N points of each series"
        self.option(
            "--holdout",
            affects_state=False,
            type=series_option_types.parse_step_count,
            metavar="N",
            help=help_text,
        )
        help_text = (
            "the steps in a season (default: none for trend, ets and arima, else the calendar's, "
            "such as 12 months)"
        )
        self.option(
            "--season",
            affects_state=False,
            type=option_types.parse_positive_integer,
            metavar="N",
            help=help_text,
        )
        self.option(
            "--log", affects_state=False, action="store_true", help="fit the values' logarithms"
        )
        method_options.add_method_options(self)
        help_text = "with --live: step only when the value changes"
        self.option("--on-change", affects_state=False, action="store_true", help=help_text)

    def resolve_options(self, options: Options) -> Options:
        default_method = "holt" if options.live else "auto"
        options = copy.replace(options, method=options.method or default_method)
        default_horizon = ONLINE_HORIZON if method_options.is_online(options) else DEFAULT_HORIZON
        return copy.replace(options, horizon=options.horizon or default_horizon)

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        method_options.validate_method_options(options)
        if METHODS[options.method].needs_extra:
            require_models_extra(f"--method {options.method}", "statsmodels")

    def get_default_gap_rule(self, is_weekdays: bool) -> str:
        """Fill gaps for a seasonal method, since skipping a holiday would shift the season."""
        can_skip_gaps = is_weekdays and not method_options.is_seasonal(self.options)
        return super().get_default_gap_rule(can_skip_gaps)

    def build_forecast_settings(self, seasonal_period: int | None) -> ForecastSettings:
        field_names = {field.name for field in dataclasses.fields(ForecastSettings)}
        arguments = {
            name: value
            for name, value in vars(self.options).items()
            if name in field_names and value is not None
        }
        arguments["predictors"] = tuple(self.get_predictor_names().values())
        return ForecastSettings(**arguments, cycle=self.options.season or seasonal_period)

    def create_analysis(self, seasonal_period: int | None) -> Analysis:
        settings = self.build_forecast_settings(seasonal_period)
        return functools.partial(build_forecast_report, settings=settings)

    def estimate_seconds(self) -> float:
        options = self.options
        method = METHODS[options.residuals or options.method]
        return method.cost * (2 if options.holdout else 1) * (20 if options.tune else 1)

    def create_online_aggregator(self) -> online.OnlineForecastAggregator | None:
        if not method_options.is_online(self.options):
            return None
        return online.OnlineForecastAggregator(self, self.build_forecast_settings(None))

    def format_table(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        if name != "fits":
            return rows
        # Sort the fit statistics: they differ by method, and batches are merged in any order.
        statistic_names = rows.drop(*self.list_series_keys(), "sample", "method").columns
        return rows.select(
            pl.selectors.all() - pl.selectors.by_name(statistic_names), *sorted(statistic_names)
        )

    def build_result(self, tables: dict[str, Table], panel: Panel) -> Result:
        options = self.options
        if options.season and not method_options.is_seasonal(options):
            panel.notes.append(
                f"This {options.method} has no season: --season sets only the baseline and MASE."
            )
        if panel.summary["series"] == 1:
            [fits], [errors] = iter_frames(tables["fits"]), iter_frames(tables["errors"])
            panel.summary |= _summarise_single_series(fits, errors)
        table_names = "forecasts errors holdout coefficients fits series history failed"
        return Result(panel.summary, panel.notes, **select_tables(tables, table_names))

    def chart(self, result: Result) -> Any:
        confidence = get_confidence_level(self.options)
        return build_forecast_chart(
            result, self.list_series_keys(), self.get_value_name(), confidence
        )


def _summarise_single_series(fits: pl.DataFrame, errors: pl.DataFrame) -> dict[str, Any]:
    """Return the method and the error measures, from the `fits` and `errors` of one series."""
    final_method = fits["method"][-1]
    test_method = fits["method"][0]
    summary = {"method": final_method}
    if test_method != final_method:
        summary["test_method"] = test_method
    test_errors = errors.filter(sample="test")
    for row in test_errors.filter(method=test_method).to_dicts():
        summary |= {f"test_{name}": row[name] for name in accuracy.ERROR_MEASURES}
        summary["naive_rmse"] = test_errors.filter(method="naive")["rmse"].item()
    summary["train_rmse"] = errors.filter(sample="training", steps=1)["rmse"][0]
    return summary


if __name__ == "__main__":
    Forecast.run()
