"""The title and the source line that every chart and map gets."""

import textwrap
from typing import Any

import altair as alt

from foldstat.core.formatting import sanitize_text
from foldstat.engine.description import Description

# In characters. A line of either is about as wide as a chart.
_TITLE_LINE_LENGTH = 70
_SUBTITLE_LINE_LENGTH = 105


def add_caption(chart: Any, description: Description, title: str | None) -> Any:
    """Return a copy of `chart` with the caption of `description` below its title and subtitle.

    The title is `title` if given, or else the chart's own, or else that of `description`.
    """
    heading = _find_heading(chart)
    text = title or heading.get("text") or description.title
    notes = _wrap_lines(heading.get("subtitle", ""), _SUBTITLE_LINE_LENGTH)
    caption = _wrap_lines(description.format_caption(), _SUBTITLE_LINE_LENGTH)
    style: dict[str, Any] = {
        "anchor": "start",
        "offset": 14,
        "fontSize": 15,
        "subtitleFontSize": 11,
    }
    lines = {"text": _wrap_lines(text, _TITLE_LINE_LENGTH), "subtitle": [*notes, *caption]}
    spacing = {"subtitlePadding": 6, "subtitleLineHeight": 14}
    properties: dict[str, Any] = style | spacing | heading | lines
    return chart.properties(title=alt.TitleParams(**properties))


def _find_heading(chart: Any) -> dict[str, Any]:
    """Return the title's properties. A layered chart without a title shows its first layer's."""
    if isinstance(chart.title, alt.TitleParams):
        return dict(chart.title.to_dict())
    if isinstance(chart.title, dict):
        return chart.title
    if chart.title is not alt.Undefined:
        return {"text": chart.title}
    layers = chart.layer if isinstance(chart, alt.LayerChart) else []
    return next(filter(None, map(_find_heading, layers)), {})


def _wrap_lines(text: str | list[str], line_length: int) -> list[str]:
    paragraphs = text if isinstance(text, list) else [text]
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(sanitize_text(paragraph), line_length, break_on_hyphens=False)
    ]
