"""The coefficient path and residual charts of `regression`. Import this module lazily."""

from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import primitives as charts
from foldstat.engine.result import Result


def build_coefficient_path_chart(result: Result) -> Any:
    """Return a line chart of the largest standardised coefficients against the penalty."""
    rows = result["path_coefficients"].filter(pl.col("term") != "Intercept")
    magnitudes = rows.group_by("term").agg(pl.col("standardised").abs().max())
    visible_terms = magnitudes.sort(-pl.col("standardised"), "term")["term"][
        : charts.MAX_SERIES
    ].to_list()
    rows = rows.filter(pl.col("term").is_in(visible_terms)).select(
        x="lambda", y="standardised", series="term"
    )
    subtitle = f"Chosen: λ = {result.summary['lambda']:.4g}. " + charts.format_truncation_note(
        len(visible_terms), len(magnitudes), "terms"
    )
    lines = charts.build_line_chart(
        rows, "Coefficients by penalty", "λ", "Standardised coefficient", "Term", subtitle
    )
    return lines.encode(
        alt.X("x:Q", title="λ (log scale)", scale=alt.Scale(type="log", nice=False))
    )


def build_residuals_chart(result: Result) -> Any:
    """Return panels of residual quartiles by fitted value, normal quantiles and autocorrelation."""
    bins = result["residuals"].filter(against="fitted value").cast({"level": pl.Float64})
    quartiles = bins.unpivot(["p75", "p50", "p25"], index="level").select(
        x="level", y="value", series="variable"
    )
    qq = result["qq"].select(x="normal", y="residual")
    normal = charts.build_line_chart(
        qq, "Normal Q-Q", "Normal quantile", "Residual / σ", point=True
    )
    acf = charts.create_chart(result["acf"], "Autocorrelation, in file order").mark_bar(
        color=charts.BLUE
    )
    panels = [
        charts.build_line_chart(
            quartiles,
            "Residuals by fitted value",
            "Fitted value",
            "Residual",
            "Quartile",
            point=True,
        ),
        normal
        + normal.mark_line(color=charts.GREY).encode(
            alt.Y("x:Q", title="Residual / σ"), color=alt.value(charts.GREY)
        ),
        acf.encode(alt.X("lag:Q", title="Lag"), alt.Y("acf:Q", title="Correlation")),
    ]
    return alt.vconcat(*(panel.properties(height=200) for panel in panels))
