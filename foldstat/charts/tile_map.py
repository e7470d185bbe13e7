"""A map of the US with an equal tile for each state."""

import bisect
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import primitives as charts
from foldstat.charts.map_data import MapData
from foldstat.charts.states import TILE_POSITIONS
from foldstat.core.column_descriptions import Unit
from foldstat.core.formatting import choose_decimals, format_quantity
from foldstat.engine.description import UNRELIABLE_MARK, Description

# ColorBrewer's Blues and PuOr, which readers with a colour deficiency can tell apart.
_SEQUENTIAL_COLOURS = ["#deebf7", "#b3d2e9", "#79b5d9", "#2a6fb0", "#08306b"]
_DIVERGING_COLOURS = ["#542788", "#b2abd2", "#d8daeb", "#f7f7f7", "#fee0b6", "#fdb863", "#b35806"]
_DARK_COLOURS = {"#2a6fb0", "#08306b", "#542788", "#b35806"}
_SUPPRESSED_LABEL = "* Withheld as unreliable"
_SUPPRESSED_COLOUR, _MISSING_COLOUR = "#c4c4c4", "#ffffff"


def build_tile_map(data: MapData, description: Description, is_truncated: bool) -> Any:
    """Return a map for each panel of `data`, all with one legend.

    `is_truncated` tells that a state without a row may have data, as after `--top`.
    """
    column = data.column
    values = sorted(data.rows["value"].drop_nulls())
    texts = _format_tile_values(values, column.unit)
    # Values with the same text get one colour, so that the legend's classes do not overlap.
    values_by_text = {text: value for value, text in texts.items()}
    class_colours = _assign_colours([values_by_text[texts[value]] for value in values], column.unit)
    colours = {value: class_colours[values_by_text[text]] for value, text in texts.items()}
    legend = {}
    for colour in dict.fromkeys(colours.values()):
        members = [texts[value] for value in values if colours[value] == colour]
        legend[colour] = " to ".join(dict.fromkeys([members[0], members[-1]]))
    rows = {(row["panel"], row["state"]): row for row in data.rows.to_dicts()}
    panel_names = data.rows["panel"].unique(maintain_order=True).to_list()
    tiles = []
    for panel in panel_names:
        for state, (x, y) in TILE_POSITIONS.items():
            row = rows.get((panel, state), {})
            colour, text = _MISSING_COLOUR, ""
            if row.get("is_suppressed"):
                colour, text = _SUPPRESSED_COLOUR, "*"
            elif row.get("value") is not None:
                colour, text = colours[row["value"]], texts[row["value"]]
                text += UNRELIABLE_MARK * row["is_unreliable"]
            tiles.append((panel, state, x, y, colour, text, colour in _DARK_COLOURS))
    names = ["panel", "state", "x", "y", "colour", "text", "is_dark"]
    table = pl.DataFrame(tiles, names, orient="row")
    missing_label = "Below the minimum, or no data" if description.has_threshold else "No data"
    missing_label = "Not among the top rows" if is_truncated else missing_label
    for colour, label in {
        _SUPPRESSED_COLOUR: _SUPPRESSED_LABEL,
        _MISSING_COLOUR: missing_label,
    }.items():
        if colour in table["colour"]:
            legend[colour] = label
    fill = _encode_fill(legend, column.title)
    size = 54 if len(panel_names) == 1 else 40
    panels = [_build_panel(table.filter(panel=name), fill, size) for name in panel_names]
    heading = alt.Title(description.title, subtitle=" ".join(data.notes))
    chart = alt.concat(*panels, columns=2 if len(panels) < 7 else 3, spacing=28, title=heading)
    return chart.configure_view(stroke=None)


def _assign_colours(values: list[float], unit: Unit) -> dict[float, str]:
    """Return the colour of each of the ascending `values`, in classes of about equal counts.

    Signed values get a diverging scale, with the same classes of magnitude on both sides of 0.
    """
    if unit == "points" or (values and values[0] < 0):
        magnitudes = sorted(abs(value) for value in values if value)
        steps = {
            value: 1 + 3 * bisect.bisect_left(magnitudes, abs(value)) // len(magnitudes)
            if value
            else 0
            for value in values
        }
        return {
            value: _DIVERGING_COLOURS[3 + (step if value > 0 else -step)]
            for value, step in steps.items()
        }
    return {
        value: _SEQUENTIAL_COLOURS[int(5 * (bisect.bisect_left(values, value) + 0.5) / len(values))]
        for value in values
    }


def _format_tile_values(values: list[float], unit: Unit) -> dict[float, str]:
    """Return a text of at most about 7 characters for each of `values`."""
    decimals = choose_decimals(values, unit)
    texts = {}
    for value in values:
        magnitude = float(f"{abs(value):.3g}")
        text = format_quantity(value, unit, decimals)
        if magnitude >= 1000 and len(text) > 6:
            power = min(4, (len(f"{magnitude:.0f}") - 1) // 3)
            prefix = "-" * (value < 0) + "$" * (unit == "dollars")
            text = f"{prefix}{magnitude / 1000**power:g}{' KMBT'[power]}"
        texts[value] = "+" * (unit == "points" and value > 0) + text
    return texts


def _encode_fill(labels_by_colour: dict[str, str], title: str) -> Any:
    colours = list(labels_by_colour)
    legend = alt.Legend(
        orient="bottom",
        direction="horizontal",
        columns=4,
        labelExpr=f"{labels_by_colour!r}[datum.value]",
        labelFontSize=11,
        labelLimit=220,
        symbolType="square",
        symbolSize=220,
        symbolStrokeColor=charts.GREY,
        symbolStrokeWidth=0.5,
        titleLimit=420,
    )
    scale = alt.Scale(domain=colours, range=colours)
    return alt.Fill("colour:N", title=title, scale=scale, legend=legend)


def _build_panel(tiles: pl.DataFrame, fill: Any, size: int) -> Any:
    """Return the map of `tiles`, each `size` pixels wide."""
    chart = charts.create_untitled_chart(tiles).properties(
        width=alt.Step(size), height=alt.Step(size)
    )
    scale = alt.Scale(paddingInner=0.07, paddingOuter=0)
    chart = chart.encode(alt.X("x:O", axis=None, scale=scale), alt.Y("y:O", axis=None, scale=scale))
    is_missing = f"datum.colour == '{_MISSING_COLOUR}'"
    outlines = chart.transform_filter(is_missing).mark_rect(
        filled=False, stroke=charts.GREY, strokeWidth=0.7, strokeDash=[3, 2]
    )
    text_colour = alt.expr(f"datum.is_dark ? '#ffffff' : {is_missing} ? '#6b7280' : '#111111'")
    font_size = 11 if size > 50 else 9
    codes = chart.mark_text(
        dy=-size // 7, fontSize=font_size + 1, fontWeight="bold", color=text_colour
    )
    values = chart.mark_text(dy=size // 6, fontSize=font_size, color=text_colour)
    return alt.layer(
        chart.mark_rect().encode(fill),
        outlines,
        codes.encode(text="state:N"),
        values.encode(text="text:N"),
        title=tiles["panel"][0] or alt.Undefined,
    )
