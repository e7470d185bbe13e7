import functools
from typing import Any

from foldstat.core.optional_dependencies import require_models_extra
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.jobs.base.options import get_confidence_level
from foldstat.jobs.base.timeseries import series_option_types
from foldstat.jobs.base.timeseries.analysis import SeriesJob, iter_frames, select_tables
from foldstat.jobs.base.timeseries.panel import Panel
from foldstat.stats.timeseries.garch import build_volatility_report
from foldstat.stats.timeseries.workers import Analysis
lazy from foldstat.charts.timeseries import build_volatility_chart

DEFAULT_HORIZON = 12


class Volatility(SeriesJob):
    """How the variance of returns moves: GARCH(1,1), and its forecast.

    The variance is omega + alpha * (last error)^2 + beta * (last variance). The mean is a
    constant, to which --predictors and --arma add; all is fitted jointly by Gaussian likelihood.

    Example:
      foldstat volatility prices.csv --time Date --of Return --arma 1,1
    """

    result_columns = (
        "term estimate std_error statistic p_value ci_low ci_high residual variance volatility "
        "loglik aic aicc bic persistence"
    )
    default_gaps_help = "skip"

    def configure_options(self) -> None:
        self.add_series_options(can_count_rows=False)
        help_text = "columns on which the mean depends"
        self.option("--predictors", type=option_types.parse_names, metavar="A,B", help=help_text)
        help_text = "the past values and past errors in the mean (default: 0,0)"
        self.option(
            "--arma",
            affects_state=False,
            type=series_option_types.create_order_parser(2),
            default=(0, 0),
            metavar="P,Q",
            help=help_text,
        )
        self.add_horizon_options(str(DEFAULT_HORIZON))

    def validate_options(self) -> None:
        super().validate_options()
        require_models_extra("volatility", "arch", "statsmodels")

    def get_default_gap_rule(self, is_weekdays: bool) -> str:
        """Skip gaps: a day on which the market is closed is not a day of zero volatility."""
        return "skip"

    def create_analysis(self, seasonal_period: int | None) -> Analysis:
        return functools.partial(
            build_volatility_report,
            predictors=list(self.get_predictor_names().values()),
            arma=self.options.arma,
            horizon=self.options.horizon or DEFAULT_HORIZON,
            confidence=get_confidence_level(self.options),
        )

    def estimate_seconds(self) -> float:
        return 0.02

    def build_result(self, tables: dict[str, Table], panel: Panel) -> Result:
        if panel.summary["series"] == 1:
            [fits] = iter_frames(tables["fits"])
            panel.summary |= fits.drop(self.list_series_keys()).row(0, named=True)
        if any(rows["std_error"].is_nan().any() for rows in iter_frames(tables["coefficients"])):
            panel.notes.append(
                "A fit with no standard errors has alpha or beta at 0, their sum at 1, or a flat "
                "likelihood: GARCH does not suit that series."
            )
        result_tables = select_tables(tables, "coefficients forecasts fits series history failed")
        return Result(panel.summary, panel.notes, **result_tables)

    def chart(self, result: Result) -> Any:
        return build_volatility_chart(result, self.list_series_keys(), self.get_value_name())


if __name__ == "__main__":
    Volatility.run()
