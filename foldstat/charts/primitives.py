"""Chart primitives with a shared style. Import this module lazily: Altair loads slowly."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import levels
from foldstat.charts.selection import FirstRows, open_blocks, select_first_rows
from foldstat.core.column_descriptions import Unit
from foldstat.core.formatting import CONTROL_CHARACTER_PATTERN, format_quantities
from foldstat.engine.block_table import BlockTable
from foldstat.engine.description import Description

WIDTH = 560
HEIGHT = 340
BLUE, GREY, RED = "#2a6fb0", "#8a8f98", "#c8452f"
MAX_SERIES = 10
MAX_BARS = 25
UNGROUPED_LABEL = "all rows"


def replace_control_characters(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with U+FFFD for each character that is invalid in SVG."""
    return table.with_columns(
        pl.selectors.string().str.replace_all(CONTROL_CHARACTER_PATTERN, "\ufffd")
    )


def create_chart(table: pl.DataFrame, title: str, subtitle: str = "") -> Any:
    """Return a chart of a small `table`, whose column names must be constants, not user input."""
    table = replace_control_characters(table)
    data = alt.InlineData(table.cast({pl.Date: pl.String, pl.Datetime: pl.String}).to_dicts())
    heading = alt.Title(title, subtitle=subtitle or alt.Undefined, anchor="start", offset=12)
    return alt.Chart(data, title=heading, width=WIDTH, height=HEIGHT)


def create_untitled_chart(table: pl.DataFrame) -> Any:
    chart = create_chart(table, "")
    chart.title = alt.Undefined
    return chart


def build_label_expression(keys: Sequence[str]) -> pl.Expr:
    """Return an expression that joins the `keys` of each row into one string."""
    if not keys:
        return pl.lit(UNGROUPED_LABEL)
    texts = [pl.col(key).cast(pl.String).fill_null("unknown").replace("", None) for key in keys]
    return pl.concat_str(texts, separator=" · ", ignore_nulls=True)


def build_unique_labels(keys: Sequence[str]) -> pl.Expr:
    """Return each row's label, numbered if it repeats: equal labels would share one bar."""
    label = build_label_expression(keys)
    if not keys:
        label = pl.repeat(label, pl.len())
    occurrence = pl.int_range(1, pl.len() + 1).over(label)
    return pl.when(occurrence > 1).then(pl.format("{} ({})", label, occurrence)).otherwise(label)


def format_truncation_note(shown_count: int, total_count: int, item_label: str) -> str:
    """Return "The first N of M <item_label>", or "" if `shown_count` >= `total_count`."""
    if shown_count >= total_count:
        return ""
    return f"The first {shown_count:,} of {total_count:,} {item_label}"


def build_ranked_bar_chart(
    table: pl.DataFrame | BlockTable | FirstRows,
    keys: Sequence[str],
    value: str,
    title: str,
    axis_title: str,
    limit: int = MAX_BARS,
    description: Description | None = None,
    note: str = "",
) -> Any:
    """Return a bar chart of the column `value` in the first `limit` rows of `table`.

    `description` gives the unit, the labels, and the order of ordered levels.
    """
    description = description or Description(title)
    if not isinstance(table, FirstRows):
        table = select_first_rows(open_blocks(table), value, limit)
    visible_rows = levels.sort_ordered_levels(table.rows, keys, description)
    rows = levels.label_levels(visible_rows, keys, description).select(
        label=build_unique_labels(levels.list_label_keys(keys)), value=visible_rows[value]
    )
    unit = description.get_column(value).unit
    truncation_note = format_truncation_note(len(rows), table.total_count, "rows.")
    if truncation_note and table.are_largest:
        truncation_note = f"The {len(rows):,} largest of {table.total_count:,} rows."
    subtitle = f"{truncation_note} {note}".strip()
    y = encode_label_axis(levels.format_key_titles(keys, description))
    bars = create_chart(rows, title, subtitle).mark_bar(color=BLUE)
    bars = bars.encode(_encode_value_axis(axis_title, unit), y).properties(height=alt.Step(20))
    return bars + _build_bar_texts(rows.with_columns(end=pl.col("value").clip(0)), unit, y)


def build_stacked_bar_chart(
    rows: pl.DataFrame,
    title: str,
    axis_title: str,
    subtitle: str,
    legend: str,
    scale: Any = alt.Undefined,
) -> Any:
    """Return stacked bars of dollars, with totals, from the columns `label`, `series`, `value`."""
    chart = create_chart(rows, title, subtitle).mark_bar().properties(height=alt.Step(20))
    colour = alt.Color("series:N", title=legend, scale=scale, legend=alt.Legend(orient="top"))
    y = encode_label_axis(None)
    totals = rows.group_by("label", maintain_order=True).agg(
        pl.col("value").sum(), end=pl.col("value").clip(0).sum()
    )
    bars = chart.encode(_encode_value_axis(axis_title, "dollars"), y, colour)
    return bars + _build_bar_texts(totals, "dollars", y)


def _encode_value_axis(title: str, unit: Unit) -> Any:
    axis = alt.Axis(format=levels.get_tick_format(unit), tickCount=6, labelSeparation=6)
    return alt.X("value:Q", title=title, axis=axis)


def _build_bar_texts(rows: pl.DataFrame, unit: Unit, y: Any) -> Any:
    """Return each row's `value` as text, to the right of the position `end`."""
    texts = pl.Series(format_quantities(rows["value"].to_list(), unit), dtype=pl.String)
    chart = create_untitled_chart(rows.with_columns(text=texts)).properties(height=alt.Step(20))
    return chart.mark_text(align="left", dx=4, fontSize=10).encode(y, x="end:Q", text="text:N")


def build_line_chart(
    rows: pl.DataFrame,
    title: str,
    x_title: str,
    y_title: str,
    legend: str = "",
    subtitle: str = "",
    unit: Unit = "",
    **mark: Any,
) -> Any:
    """Return a line chart of the columns `x` (numbers or dates), `y` and `series`.

    `x_title`, `y_title` and `legend` are titles, and `unit` is that of `y`. `mark` is passed to
    `mark_line`.
    """
    is_time = rows.schema["x"].is_temporal()
    is_monthly = rows.schema["x"] == pl.Date and (rows["x"].dt.day() == 1).all()
    if is_time:
        rows = rows.with_columns(pl.col("x").cast(pl.Datetime).dt.epoch("ms"))
    scale = alt.Scale(type="utc") if is_time else alt.Scale(zero=False, nice=False)
    is_year = not is_time and x_title.lower().endswith("year")
    ticks = alt.Axis(format="d", tickMinStep=1) if is_year else alt.Undefined
    if is_time and len(rows):
        span_days = rows.select((pl.col("x").max() - pl.col("x").min()) / 86_400_000).item() or 0
        ticks = alt.Axis(format=select_date_format(span_days, max_month_days=2500), tickCount=6)
        if is_monthly and span_days < 366:
            ticks = alt.Axis(format="%b %Y", values=rows["x"].unique().sort().to_list())
    colour = alt.Color("series:N", title=legend, sort=None) if legend else alt.value(BLUE)
    return (
        create_chart(rows, title, subtitle)
        .mark_line(**mark)
        .encode(
            alt.X("x:T" if is_time else "x:Q", title=x_title, scale=scale, axis=ticks),
            alt.Y("y:Q", title=y_title, axis=alt.Axis(format=levels.get_tick_format(unit))),
            color=colour,
        )
    )


def build_interval_chart(
    rows: pl.DataFrame,
    title: str,
    axis_title: str,
    subtitle: str = "",
    number_format: str = ",.6~g",
) -> Any:
    """Return points with error bars, from the columns `label`, `value`, `low` and `high`."""
    chart = (
        create_chart(rows, title, subtitle)
        .encode(encode_label_axis(None))
        .properties(height=alt.Step(22))
    )
    ticks = alt.Axis(format=number_format, tickCount=7)
    bars = chart.mark_rule(color=BLUE, strokeWidth=2).encode(
        alt.X("low:Q", title=axis_title, axis=ticks), alt.X2("high:Q")
    )
    points = chart.mark_point(color=BLUE, filled=True, size=60, opacity=1).encode(alt.X("value:Q"))
    zero_line = (
        create_chart(rows.head(1), title, subtitle).mark_rule(color=GREY).encode(x=alt.datum(0))
    )
    return zero_line.properties(height=alt.Step(22)) + bars + points


def build_heat_map(
    rows: pl.DataFrame, title: str, legend: str, subtitle: str = "", unit: Unit = "", **scale: Any
) -> Any:
    """Return a heat map of the columns `x`, `y` and `value`. `scale` configures the colour."""
    step = max(14, min(70, WIDTH // max(1, rows["x"].n_unique())))
    chart = create_chart(rows, title, subtitle).properties(
        width=alt.Step(step), height=alt.Step(min(step, 44))
    )
    chart = chart.encode(
        alt.X("x:N", title=None, sort=None, axis=alt.Axis(labelAngle=-35)),
        alt.Y("y:N", title=None, sort=None),
    )
    ticks = alt.Legend(format=".0%" if unit == "share" else alt.Undefined)
    colour = alt.Color("value:Q", title=legend, scale=alt.Scale(**scale), legend=ticks)
    cells = chart.mark_rect().encode(colour)
    if step < 36:
        return cells
    max_magnitude = max(map(abs, scale.get("domain", [rows["value"].abs().max() or 1])))
    text_colour = alt.when(f"abs(datum.value) > {0.6 * max_magnitude}").then(alt.value("white"))
    number_format = ".1%" if unit == "share" else ".2f" if max_magnitude <= 1 else ",.4~r"
    cell_text = alt.Text("value:Q", format=number_format)
    return cells + chart.mark_text().encode(
        cell_text, color=text_colour.otherwise(alt.value("black"))
    )


def select_date_format(span_days: float, max_month_days: int) -> str:
    """Return the tick format of a time axis. Above `max_month_days`, it shows only years."""
    if span_days > max_month_days:
        return "%Y"
    if span_days > 240:
        return "%b %Y"
    return "%d %b %Y" if span_days > 4 else "%d %b %H:%M"


def encode_label_axis(title: str | None) -> Any:
    # The title is above the labels: beside them, its position would depend on the viewer's font.
    axis = alt.Axis(
        labelLimit=320, titleAngle=0, titleAlign="right", titleX=-7, titleY=-4, titleLimit=420
    )
    return alt.Y("label:N", title=title, sort=None, axis=axis)
