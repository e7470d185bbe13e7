"""The charts of the time-series jobs: a panel for each of the largest series."""

from collections.abc import Iterator, Sequence
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import primitives as charts
from foldstat.core.formatting import sanitize_text
from foldstat.engine.result import Result

MAX_PANELS = 6
MAX_POINTS = 2500
_COLOURS = {
    "actual": "#333333",
    "fitted": "#9dbfe0",
    "holdout forecast": charts.RED,
    "forecast": charts.BLUE,
}


def build_forecast_chart(result: Result, keys: Sequence[str], name: str, confidence: float) -> Any:
    panels = []
    for label, tables in _iterate_largest_series(result, keys):
        history, future = _add_x_columns(tables)
        frames = {
            "actual": history.select("x", y="value"),
            "fitted": history.select("x", y="fitted"),
            "forecast": future,
        }
        holdout_boundary = history.select("x").clear()
        if "holdout" in tables:
            # The last point of the history may be a partial period, which is not held out.
            history_x = history.filter(pl.col("x") < future["x"][0])["x"]
            holdout_count = min(len(tables["holdout"]), len(history_x) - 1)
            frames["holdout forecast"] = (
                tables["holdout"].tail(holdout_count).with_columns(history_x[-holdout_count:])
            )
            holdout_boundary = history_x.to_frame()[-holdout_count - 1]
        rows = _stack_series(frames, "forecast")
        panel = _build_line_panel(rows, name, history)
        band = panel.mark_area(opacity=0.18).encode(alt.Y("ci_low:Q"), alt.Y2("ci_high:Q"))
        layers = [band.transform_filter("isValid(datum.ci_low)"), panel]
        if len(future) == 1:  # One point makes no line and no band.
            is_forecast = "datum.series == 'forecast'"
            bar = panel.mark_rule().encode(alt.Y("ci_low:Q"), alt.Y2("ci_high:Q"))
            layers += [
                layer.transform_filter(is_forecast) for layer in (bar, panel.mark_circle(opacity=1))
            ]
        if len(holdout_boundary):
            holdout_line = charts.create_untitled_chart(holdout_boundary).mark_rule(
                color=charts.GREY, strokeDash=[4, 3]
            )
            layers.append(holdout_line.encode(x=panel.encoding.x))
        panels.append(_build_titled_panel(layers, label))
    subtitle = f"{confidence * 100:g}% intervals"
    if method := result.summary.get("method"):
        if test_method := result.summary.get("test_method"):
            method += f" ({test_method} for the holdout)"
        subtitle = f"Method: {method}; {subtitle}"
    return _concatenate_panels(panels, result, f"Forecast of {name}", subtitle)


def build_volatility_chart(result: Result, keys: Sequence[str], name: str) -> Any:
    panels = []
    for label, tables in _iterate_largest_series(result, keys):
        history, future = _add_x_columns(tables)
        rows = _stack_series({"actual": history, "forecast": future}, "volatility")
        rows = rows.with_columns(pl.col("series").replace("actual", "fitted"))
        panel = _build_line_panel(rows, f"Standard deviation of {name}", history)
        panels.append(_build_titled_panel([panel], label))
    return _concatenate_panels(panels, result, f"Volatility of {name}", "GARCH(1,1)")


def build_acf_chart(result: Result, keys: Sequence[str], name: str) -> Any:
    panels = []
    for label, tables in _iterate_largest_series(result, keys):
        rows = tables["autocorrelations"].select("lag", "acf", "band", below=-pl.col("band"))
        chart = charts.create_untitled_chart(rows)
        scale = alt.Scale(domain=[0.5, len(rows) + 0.5], nice=False)
        x = alt.X("lag:Q", title="Lag", scale=scale, axis=alt.Axis(format="d", tickMinStep=1))
        width = max(1, min(14, charts.WIDTH // (3 * len(rows))))
        bars = chart.mark_bar(color=charts.BLUE, size=width)
        band = chart.mark_rule(color=charts.RED, strokeDash=[4, 3])
        layers = [bars.encode(x, alt.Y("acf:Q", title="Autocorrelation"))]
        layers += [band.encode(y=f"mean({side}):Q") for side in ("band", "below")]
        panels.append(_build_titled_panel(layers, label))
    subtitle = "Noise stays between the dashed lines 95% of the time"
    return _concatenate_panels(panels, result, f"Autocorrelation of {name}", subtitle)


def _iterate_largest_series(
    result: Result, keys: Sequence[str]
) -> Iterator[tuple[str, dict[str, pl.DataFrame]]]:
    """Yield the label and the filtered result tables of at most MAX_PANELS series."""
    if not keys:
        yield "", result.tables
        return
    sizes = pl.concat(
        rows.group_by(keys).agg(value=pl.col("value").abs().sum())
        for rows in result.iter_frames("history")
    )
    sizes = sizes.join(result["failed"], keys, "anti", nulls_equal=True)
    sizes = sizes.group_by(keys).agg(pl.sum("value"))  # A series may span two blocks.
    largest = sizes.sort("value", *keys, descending=[True, *[False] * len(keys)]).head(MAX_PANELS)
    tables = {
        name: pl.concat(
            rows.join(largest, keys, "semi", nulls_equal=True, maintain_order="left")
            for rows in result.iter_frames(name)
        )
        for name in result.tables
    }
    for series_key in largest.iter_slices(1):
        series_tables = {
            name: table.join(series_key, keys, "semi", nulls_equal=True, maintain_order="left")
            for name, table in tables.items()
        }
        yield (
            sanitize_text(series_key.select(charts.build_label_expression(keys)).item()),
            series_tables,
        )


def _add_x_columns(tables: dict[str, pl.DataFrame]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the history and forecasts with `x`: the time, or the step if times are irregular."""
    history = tables["history"]
    future = tables["forecasts"]
    x = pl.col("time")
    if future["time"].has_nulls():
        history = history.with_columns(time=pl.int_range(1, len(history) + 1))
        future = future.with_columns(time=pl.col("step") + len(history))
    elif history.schema["time"].is_temporal():
        x = x.cast(pl.Datetime).dt.epoch("ms")
    return history.tail(MAX_POINTS).with_columns(x=x), future.with_columns(x=x)


def _stack_series(frames: dict[str, pl.DataFrame], value: str) -> pl.DataFrame:
    bounds = pl.selectors.by_name("ci_low", "ci_high", require_all=False)
    return pl.concat(
        [
            rows.select("x", bounds, y=value if value in rows else "y", series=pl.lit(name))
            for name, rows in frames.items()
        ],
        how="diagonal_relaxed",
    ).drop_nulls("y")


def _build_line_panel(rows: pl.DataFrame, axis_title: str, history: pl.DataFrame) -> Any:
    visible_colours = {name: colour for name, colour in _COLOURS.items() if name in rows["series"]}
    if "actual" not in visible_colours:
        visible_colours["fitted"] = _COLOURS["actual"]
    x = alt.X("x:T", title="Time", scale=alt.Scale(type="utc"))
    if history.schema["time"].is_temporal():
        span_days = (rows["x"].to_numpy().max() - rows["x"].to_numpy().min()) / 86_400_000
        x = x.axis(format=charts.select_date_format(span_days, max_month_days=1800), tickCount=5)
    else:
        x = alt.X("x:Q", title="Time", scale=alt.Scale(zero=False, nice=False)).axis(format="~f")
    colours = alt.Scale(domain=list(visible_colours), range=list(visible_colours.values()))
    return (
        charts.create_untitled_chart(rows)
        .mark_line(strokeWidth=1.3)
        .encode(
            x,
            alt.Y("y:Q", title=sanitize_text(axis_title), scale=alt.Scale(zero=False)),
            alt.Color("series:N", title=None, scale=colours, legend=alt.Legend(symbolOpacity=1)),
        )
    )


def _build_titled_panel(layers: list[Any], label: str) -> Any:
    size = {"width": 340, "height": 170} if label else {}
    return alt.layer(*(layer.properties(**size) for layer in layers), title=label or alt.Undefined)


def _concatenate_panels(panels: list[Any], result: Result, title: str, subtitle: str) -> Any:
    series_count = result.summary["series"] - result.summary["failed"]
    if len(panels) < series_count:
        subtitle += f". The {len(panels)} largest of {series_count:,} series"
    if (
        result["series"].select((pl.col("n") > MAX_POINTS).any()).item()
        and "forecasts" in result.tables
    ):
        subtitle += f". The last {MAX_POINTS:,} points"
    heading = alt.Title(sanitize_text(title), subtitle=subtitle, anchor="start", offset=12)
    return alt.concat(*panels, columns=2, title=heading)
