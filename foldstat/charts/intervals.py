"""Points with intervals: in rows under headings, or by year."""

import math
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import levels
from foldstat.charts import primitives as charts
from foldstat.core.column_descriptions import Unit
from foldstat.core.formatting import format_quantities
from foldstat.engine.description import UNRELIABLE_MARK

MAX_ROWS = 60
SERIES_COLOURS = [charts.BLUE, "#d9822b", "#3c8f5b", "#8a5fb0", charts.RED, "#6b7280"]
_PLOT_WIDTH = 420
_RATIO_LIMITS = (1e-3, 1e3)  # A ratio of a separated level can be arbitrarily far from 1.


def format_estimates(rows: pl.DataFrame, unit: Unit) -> pl.Series:
    """Return each row's `value`, with its `low` and `high`, as in "31.4% (28.5–34.4)"."""
    texts = format_quantities([*rows["value"], *rows["low"], *rows["high"]], unit)
    count = len(rows)
    separator = " to " if any(text.startswith("-") for text in texts) else "–"
    estimates = [
        f"{value} ({low}{separator}{high})" if low and high else value
        for value, low, high in zip(texts[:count], texts[count:-count], texts[-count:], strict=True)
    ]
    return pl.Series("text", estimates, pl.String).str.replace_all(r"%([–)])", "$1")


def create_linear_axis(rows: pl.DataFrame, title: str, unit: Unit, has_zero: bool = True) -> Any:
    """Return an x channel that spans the `value`, `low` and `high` of `rows`."""
    values = [*_list_values(rows), *[0] * has_zero] or [0]
    low, high = min(values), max(values)
    margin = 0.03 * ((high - low) or abs(high) or 1)
    scale = alt.Scale(domain=[low and low - margin, high + margin], nice=False, zero=False)
    axis = alt.Axis(format=levels.get_tick_format(unit), tickCount=6)
    return alt.X("value:Q", title=title, scale=scale, axis=axis)


def create_ratio_axis(rows: pl.DataFrame, title: str) -> Any:
    """Return a logarithmic x channel that spans 1 and the intervals of `rows`."""
    values = [1, *_list_values(rows)]
    low = max(min(values), _RATIO_LIMITS[0]) / 1.08
    high = min(max(values), _RATIO_LIMITS[1]) * 1.08
    decades = math.log10(high / low)
    steps = [1] if decades > 3 else [1, 2, 5] if decades > 1 else [1, 1.5, 2, 3, 5, 7]
    ticks = [step * 10**power for power in range(-3, 4) for step in steps]
    ticks = [tick for tick in ticks if low <= tick <= high]
    axis = alt.Axis(format=",.3~r", values=ticks if len(ticks) > 2 else alt.Undefined)
    scale = alt.Scale(type="log", domain=[low, high], nice=False, clamp=True)
    return alt.X("value:Q", title=title, scale=scale, axis=axis)


def build_interval_panels(
    rows: pl.DataFrame, x: Any, legend: str = "", baseline: float | None = None
) -> list[Any]:
    """Return a panel for each run of rows with one `heading`. The last one shows the axis `x`.

    `rows` has `heading`, `label`, `value`, `low`, `high` and `text`; `series` if `legend` is given;
    and optionally `inner_low` and `inner_high`, for a thicker bar. A point without an interval is
    hollow. `baseline` is the position of a vertical line.
    """
    rows = charts.replace_control_characters(rows)  # The scales' domains must match the data.
    channels: dict[str, Any] = {"color": alt.value(charts.BLUE)}
    row_height = 18
    if legend:
        names = rows["series"].unique(maintain_order=True).to_list()
        row_height = 13 * len(names) + 8
        channels = {
            "color": _encode_series_colour(names, legend),
            "yOffset": alt.YOffset("series:N", scale=alt.Scale(domain=names, paddingOuter=0.3)),
        }
    sections = rows.with_columns(section=pl.col("heading").rle_id()).partition_by("section")
    panels = []
    for section in sections:
        panel_x = x
        if section is not sections[-1]:
            axis = x.to_dict()["axis"] | {"labels": False, "ticks": False, "domain": False}
            panel_x = x.axis(**axis).title(None)
        chart = charts.create_untitled_chart(section).properties(
            width=_PLOT_WIDTH, height=alt.Step(row_height, **{"for": "position"})
        )
        y = charts.encode_label_axis(section["heading"][0] or None)
        y = y.scale(domain=section["label"].unique(maintain_order=True).to_list())
        marks = chart.encode(y, **channels)
        layers = [marks.mark_rule(strokeWidth=1.5).encode(x="low:Q", x2="high:Q")]
        if "inner_low" in rows.columns:
            inner_bars = marks.mark_rule(strokeWidth=7, opacity=0.45)
            layers.append(inner_bars.encode(x="inner_low:Q", x2="inner_high:Q"))
        points = marks.mark_point(filled=True, size=50, opacity=1).encode(panel_x)
        hollow_points = marks.mark_point(filled=False, size=45, opacity=1).encode(x="value:Q")
        texts = chart.mark_text(align="left", dx=8, fontSize=10).encode(
            y,
            x=alt.datum(x.to_dict()["scale"]["domain"][1]),
            text="text:N",
            yOffset=channels.get("yOffset", alt.Undefined),
        )
        # The first layer's axis and scale take precedence.
        layers.insert(0, points.transform_filter("isValid(datum.low)"))
        layers += [hollow_points.transform_filter("!isValid(datum.low)"), texts]
        if baseline is not None:
            layers.append(chart.mark_rule(color=charts.GREY).encode(x=alt.datum(baseline)))
        panels.append(alt.layer(*layers))
    return panels


def stack_panels(panels: list[Any], title: str, subtitle: str) -> Any:
    return alt.vconcat(*panels, spacing=8, title=alt.Title(title, subtitle=subtitle))


def build_yearly_chart(points: pl.DataFrame, lines: pl.DataFrame, axis_title: str) -> Any:
    """Return shares by year, with a panel for each `label`.

    `points` has `label`, `year`, `value`, `low`, `high` and `is_unreliable`. `lines` has `label`,
    `year`, `value` and `line`, which tells a panel's lines apart.
    """
    points, lines = map(charts.replace_control_characters, (points, lines))
    labels = points["label"].unique(maintain_order=True).to_list()
    years = points["year"].unique().sort().to_list()
    column_count = 1 if len(labels) == 1 else 2 if len(labels) in (2, 4) else 3
    column_count = 6 if len(labels) > 15 else column_count
    width, height = {1: (560, 300), 2: (290, 180), 3: (200, 140), 6: (110, 80)}[column_count]
    tick_step = math.ceil((years[-1] - years[0] + 1) / (width // 40))
    x = alt.X(
        "year:Q",
        title=None,
        scale=alt.Scale(domain=[years[0] - 0.5, years[-1] + 0.5], nice=False, zero=False),
        axis=alt.Axis(format="d", grid=False, values=[*range(years[0], years[-1] + 1, tick_step)]),
    )
    scale = alt.Scale(domain=[0, max(_list_values(points), default=1) * 1.08])
    ticks = alt.Axis(format=levels.get_tick_format("share"), tickCount=height // 45 + 1)
    points = points.with_columns(text=pl.Series(format_quantities([*points["value"]], "share")))
    panels = []
    for index, label in enumerate(labels):
        has_axis_title = index % column_count == 0
        title = (axis_title if column_count == 1 else "Prevalence") if has_axis_title else None
        y = alt.Y("value:Q", title=title, scale=scale, axis=ticks)
        chart = charts.create_untitled_chart(points.filter(label=label).drop_nulls("value"))
        line = charts.create_untitled_chart(lines.filter(label=label))
        layers = [
            chart.mark_circle(color=charts.BLUE, size=width // 14 + 10, opacity=1).encode(x, y),
            chart.mark_rule(color=charts.BLUE).encode(x, y="low:Q", y2="high:Q"),
            line.mark_line(color=charts.BLUE, opacity=0.5, clip=True).encode(x, y, detail="line:N"),
        ]
        if tick_step == 1:
            layers.append(chart.mark_text(dy=-7, fontSize=10).encode(x, y="high:Q", text="text:N"))
        if points["is_unreliable"].any():
            marks = chart.transform_filter("datum.is_unreliable")
            layers.append(marks.mark_text(dx=8, text=UNRELIABLE_MARK).encode(x, y))
        is_grouped = label != charts.UNGROUPED_LABEL
        heading = alt.Title(label, fontSize=12, limit=width) if is_grouped else alt.Undefined
        sized_layers = (layer.properties(width=width, height=height) for layer in layers)
        panels.append(alt.layer(*sized_layers, title=heading))
    return alt.concat(*panels, columns=column_count, spacing=14)


def _encode_series_colour(names: list[str], title: str) -> Any:
    scale = alt.Scale(domain=names, range=SERIES_COLOURS[: len(names)])
    legend = alt.Legend(orient="top", columns=3, labelLimit=240, titleLimit=420)
    return alt.Color("series:N", title=title, scale=scale, legend=legend)


def _list_values(rows: pl.DataFrame) -> list[float]:
    return [value for name in ("value", "low", "high") for value in rows[name].drop_nulls()]
