"""Residual diagnostics of a least-squares fit, computed in one additional pass."""

from typing import Any, Self

import numpy as np
import polars as pl
lazy from scipy.special import ndtri

from foldstat.core.column_names import INTERNAL_PREFIX, make_internal_name
from foldstat.core.frames import ROW_NUMBER, sort_by_keys
from foldstat.core.wire import Record
from foldstat.reducers.groups import Floats
from foldstat.reducers.lagged_products import LaggedProducts
from foldstat.reducers.moments import Moments
from foldstat.reducers.row_batches import fold_row_batches
from foldstat.reducers.rows import Rows
from foldstat.reducers.sums import Sums
from foldstat.reducers.value_counts import ValueCounts
from foldstat.stats.formula.formula import INTERCEPT, DesignColumnKey, Formula
from foldstat.stats.linear.report import LeastSquaresReport

_MAX_LAG = 30
_INFLUENTIAL_ROW_COUNT = 10  # For each of leverage and Cook's distance.
_STEPS_PER_SIGMA = 1000  # The resolution to which residuals are quantised for their percentiles.
_QQ_PERCENTILES = [0.1, 0.5, 1, 2.5, *range(5, 100, 5), 97.5, 99, 99.5, 99.9]
_LEVERAGE = make_internal_name("leverage")
_COOKS_DISTANCE = make_internal_name("cooks_distance")
# Values of the column `against` in the table `residuals`.
_FITTED_LABEL = "fitted value"
_ROW_DECILE_LABEL = "tenth of the rows"


class ResidualDiagnostics(Record):
    """The values of a fit that tasks need to analyse its residuals.

    With weights, each residual is scaled to that of a row of mean weight.
    """

    formula: Formula
    column_keys: list[DesignColumnKey]
    beta: Floats
    r_inverse: Floats
    sigma: float
    mean_weight: float
    fitted_mean: float
    bin_width: float  # Half the standard deviation of the fitted values.

    @classmethod
    def from_report(cls, report: LeastSquaresReport) -> Self:
        fit = report.fit
        intercept = report.qr_factor.select_columns([INTERCEPT])[:, 0]
        fitted = report.qr_factor.select_columns(fit.column_keys) @ fit.beta
        total_weight = float(intercept @ intercept)
        fitted_mean = float(intercept @ fitted) / total_weight
        fitted_std = np.linalg.norm(fitted - fitted_mean * intercept) / np.sqrt(total_weight)
        sigma = np.sqrt(fit.variance * fit.n / total_weight)
        mean_weight = total_weight / fit.n
        bin_width = max(fitted_std / 2, 1e-6 * sigma)
        return cls(
            report.formula,
            fit.column_keys,
            fit.beta,
            fit.r_inverse,
            sigma,
            mean_weight,
            fitted_mean,
            bin_width,
        )

    def build_state(
        self, block: pl.DataFrame, weight_column: str | None, total_row_count: int
    ) -> Any:
        """Return the mergeable state of `block`. `total_row_count` includes all groups."""
        return fold_row_batches(
            block,
            len(self.column_keys),
            lambda rows: self._build_batch_state(rows, weight_column, total_row_count),
        )

    def build_summary(self, state: dict[str, Any]) -> dict[str, Any]:
        power_sums = state["sums"].totals["powers"]
        row_count = power_sums[0]
        _, mean, second, third, fourth = power_sums / row_count  # The raw moments.
        variance = second - mean**2
        third_central = third - 3 * mean * second + 2 * mean**3
        fourth_central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        lag_products = state["lagged"].compute_products()
        boundary_squares = sum(value**2 for value in state["lagged"].get_end_values())
        squared_differences = 2 * (lag_products[0] - lag_products[1]) - boundary_squares
        return {
            "durbin_watson": squared_differences / lag_products[0],
            "skew": third_central / variance**1.5,
            "excess_kurtosis": fourth_central / variance**2 - 3,
            "loo_rmse": self.sigma * np.sqrt(state["sums"].totals["press"] / row_count),
        }

    def build_tables(self, state: dict[str, Any]) -> dict[str, pl.DataFrame]:
        row_count = state["sums"].totals["powers"][0].astype(int)
        lag_products = state["lagged"].compute_products()
        autocorrelations = {
            "lag": range(1, _MAX_LAG + 1),
            "acf": lag_products[1:] / lag_products[0],
        }
        probabilities = np.array(_QQ_PERCENTILES) / 100
        quantiles = state["histogram"].percentiles(_QQ_PERCENTILES, _STEPS_PER_SIGMA).row(0)[1:]
        influential = _select_influential_rows(state["influential"].rows).sort(
            -pl.col(_COOKS_DISTANCE).round_sig_figs(9), "row", nulls_last=True
        )
        # A diagnostic column replaces an input column of the same name.
        diagnostic_names = [
            name.removeprefix(INTERNAL_PREFIX)
            for name in influential.columns
            if name.startswith(INTERNAL_PREFIX)
        ]
        return {
            "residuals": pl.concat(
                self._build_residual_table(variable, bins)
                for variable, bins in state["bins"].items()
            ),
            "qq": pl.DataFrame(
                {
                    "probability": probabilities,
                    "normal": ndtri(probabilities),
                    "residual": quantiles,
                }
            ),
            "acf": pl.DataFrame(autocorrelations).head(row_count - 1),
            "influential": influential.drop(diagnostic_names, strict=False).rename(
                lambda name: name.removeprefix(INTERNAL_PREFIX)
            ),
        }

    def _build_batch_state(
        self, rows: pl.DataFrame, weight_column: str | None, total_row_count: int
    ) -> dict[str, Any]:
        x = self.formula.build_design_matrix(rows, self.column_keys)
        row_numbers = rows[ROW_NUMBER]
        weights = rows[weight_column].to_numpy() if weight_column else 1.0
        fitted = x @ self.beta
        residual = self.formula.compute_response(rows) - fitted
        z = residual * np.sqrt(weights / self.mean_weight) / self.sigma
        leverage = weights * ((x @ self.r_inverse) ** 2).sum(axis=1)
        leave_one_out_z = z / np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
        diagnostic_columns = {
            make_internal_name("fitted"): fitted,
            make_internal_name("residual"): residual,
            _LEVERAGE: leverage,
            _COOKS_DISTANCE: leave_one_out_z**2 * leverage / max(1, len(self.column_keys)),
        }
        row_diagnostics = self.formula.select_identifying_columns(rows).hstack(
            pl.DataFrame(diagnostic_columns).fill_nan(None)
        )
        residuals = pl.DataFrame({"z": z, "step": np.rint(z * _STEPS_PER_SIGMA)})
        fitted_bins = np.rint((fitted - self.fitted_mean) / self.bin_width).clip(-6, 6)
        levels_by_variable = {
            _FITTED_LABEL: pl.Series(fitted_bins.astype(np.int64)),
            _ROW_DECILE_LABEL: row_numbers * 10 // total_row_count + 1,
        }
        for input_key, (source_column, column_type) in self.formula.inputs.items():
            if column_type == "text":
                levels_by_variable[source_column] = rows[input_key]
        bins = {}
        for variable, levels in levels_by_variable.items():
            binned_residuals = residuals.with_columns(level=levels)
            bins[variable] = {
                "moments": Moments.of(binned_residuals, ["z"], "level"),
                "counts": ValueCounts.of(binned_residuals, "step", "level"),
            }
        power_sums = np.vander(z, 5, increasing=True).sum(axis=0)
        return {
            "sums": Sums({"powers": power_sums, "press": (leave_one_out_z**2).sum()}),
            "lagged": LaggedProducts.from_segment(z, row_numbers[0], _MAX_LAG),
            "histogram": ValueCounts.of(residuals, "step"),
            "bins": bins,
            "influential": Rows(_select_influential_rows(row_diagnostics)),
        }

    def _build_residual_table(self, variable: str, state: dict[str, Any]) -> pl.DataFrame:
        """Return the residuals' mean, standard deviation and quartiles by level of `variable`."""
        moments = state["moments"]
        quartiles = state["counts"].percentiles([25, 50, 75], _STEPS_PER_SIGMA)
        table = moments.table(n=moments.n, mean=moments.mean[:, 0], std=moments.std()[:, 0])
        table = sort_by_keys(table.join(quartiles.drop("n"), "level"), ["level"])
        levels = table["level"].cast(pl.String)
        if variable == _FITTED_LABEL:
            levels = pl.Series(
                [f"{self.fitted_mean + i * self.bin_width:.6g}" for i in table["level"]]
            )
        in_response_units = pl.selectors.float() * self.sigma
        return table.select(
            pl.lit(variable).alias("against"), levels.alias("level"), "n", in_response_units
        )


def _select_influential_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of greatest leverage or Cook's distance. Ties at 9 digits go to the first."""
    top_rows = [
        rows.top_k(
            _INFLUENTIAL_ROW_COUNT,
            by=[pl.col(name).round_sig_figs(9), "row"],
            reverse=[False, True],
        )
        for name in (_LEVERAGE, _COOKS_DISTANCE)
    ]
    return pl.concat(top_rows).unique("row")
