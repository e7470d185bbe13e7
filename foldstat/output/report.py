"""Rendering of results as HTML that needs no network: a whole page, or a part of a notebook."""

import base64
import datetime
import hashlib
import logging
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from foldstat.core.formatting import format_value, sanitize_text
from foldstat.core.version import __version__
from foldstat.engine.result import Result
from foldstat.output import images
from foldstat.output.changes import Changes
from foldstat.output.provenance import describe_file
from foldstat.output.report_tables import build_changes_table, build_tables
from foldstat.storage.file_names import get_basename

log = logging.getLogger(__name__)

MAIN_TABLE_ROWS = 100
SECONDARY_TABLE_ROWS = 30
NOTEBOOK_MAIN_TABLE_ROWS = 20
NOTEBOOK_SECONDARY_TABLE_ROWS = 10
_TEMPLATE_DIRECTORY = Path(__file__).parent
# Widths in pixels of the chart variant for narrow screens.
_NARROW_PLOT_WIDTH = 190
_NARROW_LABEL_WIDTH = 120
_NARROW_TITLE_WIDTH = 320
_NARROW_LINE_LENGTHS = {"text": 36, "subtitle": 52}  # Of its title, in characters.
_DEFAULT_MARK_COLOR = "#7d8590"  # A grey that is legible on light and dark backgrounds.


@dataclass
class ReportSection:
    name: str
    result: Result
    file_names: list[str] = field(default_factory=list)  # Linked files in the page's directory.
    changes: Changes | None = None


def render_result(result: Result) -> bytes:
    """Return the HTML report of a single job."""
    inputs = [describe_file(file) for file in result.input_files]
    now = datetime.datetime.now().astimezone()
    return render_report(result.description.title, [ReportSection("", result)], inputs, now)


def render_notebook_fragment(result: Result) -> str:
    """Return HTML for a cell's output. It has no script, style sheet or ID."""
    figures, notes = _render_figures(result, lambda spec, _: images.render_svg(spec))
    return _load_template("notebook.html").render(
        description=result.description,
        tables=build_tables(result, NOTEBOOK_MAIN_TABLE_ROWS, NOTEBOOK_SECONDARY_TABLE_ROWS),
        images=[base64.b64encode(svg.encode()).decode() for svg in figures],
        notes=[*result.description.notes, *notes],
        summary=_format_summary(result),
        row_counts=result.row_counts,
    )


def render_report(
    title: str,
    sections: Sequence[ReportSection],
    inputs: Sequence[Mapping[str, Any]],
    created_at: datetime.datetime,
) -> bytes:
    """Return the HTML page in UTF-8. Each of `inputs` has the keys of `describe_file`."""
    style = (_TEMPLATE_DIRECTORY / "report.css").read_text("utf-8")
    script = (_TEMPLATE_DIRECTORY / "report.js").read_text("utf-8")
    page = _load_template("report.html").render(
        title=title,
        created_at=created_at,
        version=__version__,
        sections=[_build_section_context(index, section) for index, section in enumerate(sections)],
        inputs=[{**entry, "name": get_basename(entry["name"])} for entry in inputs],
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else sanitize_text(str(value)),
    )
    environment.filters.update(format_value=format_value)
    return environment.get_template(name)


def _build_section_context(index: int, section: ReportSection) -> dict[str, Any]:
    result, changes = section.result, section.changes
    description = result.description
    figures, notes = _render_figures(
        result, lambda spec, kind: _render_chart_variants(spec, f"{kind}{index}")
    )
    return {
        "id": f"job-{index + 1}",
        "name": section.name,
        "description": description,
        "summary": _format_summary(result),
        "has_summary_totals": description.main_column in result.summary,
        "notes": [*description.notes, *notes],
        "figures": figures,
        "tables": build_tables(result, MAIN_TABLE_ROWS, SECONDARY_TABLE_ROWS),
        "changes": changes,
        "changes_table": changes and len(changes.rows) and build_changes_table(result, changes),
        "rows": result.rows,
        "file_names": section.file_names,
    }


def _format_summary(result: Result) -> list[tuple[str, str]]:
    """Return the title and the text of each entry of the summary but nulls and counts of 0."""
    description = result.description
    return [
        (description.get_column(name).title, text)
        for name, value in result.summary.items()
        if (value, type(value)) != (0, int)
        if (text := description.format_values(name, [value])[0])
    ]


def _render_figures[T](
    result: Result, render: Callable[[dict[str, Any], str], T]
) -> tuple[list[T], list[str]]:
    """Return `render(spec, kind)` of the map and the chart, and a note for each that fails."""
    builders = {"map": result.build_map, "chart": result.build_chart}
    figures, notes = [], []
    for kind, build_figure in builders.items():
        if build_figure and result.count_rows(result.main_table_name):
            try:
                figures.append(render(build_figure().to_dict(), kind))
            except Exception as error:  # The tables are still valid without the figure.
                # The error may name a local path, so it stays out of the page.
                log.warning("warning: %s has no %s: %s", result.job, kind, error)
                notes.append(f"There is no {kind}, since it could not be drawn.")
    return figures, notes


def _render_chart_variants(spec: dict[str, Any], id_prefix: str) -> list[Markup]:
    """Return a wide and a narrow SVG of `spec`; the wide one is illegible at a phone's width."""
    config = spec.setdefault("config", {})
    for mark in ("text", "rule", "tick"):
        config.setdefault(mark, {}).setdefault("color", _DEFAULT_MARK_COLOR)
    spec["background"] = "transparent"
    narrow_spec = _build_narrow_spec(spec)
    if isinstance(title := narrow_spec.get("title"), dict):
        for part in _NARROW_LINE_LENGTHS.keys() & title.keys():
            text = title[part] if isinstance(title[part], str) else " ".join(title[part])
            title[part] = textwrap.wrap(text, _NARROW_LINE_LENGTHS[part])
    narrow_spec["config"] |= {
        "axis": config.get("axis", {}) | {"labelLimit": _NARROW_LABEL_WIDTH, "labelSeparation": 8},
        "title": config.get("title", {}) | {"limit": _NARROW_TITLE_WIDTH},
        "legend": config.get("legend", {}) | {"orient": "bottom", "columns": 2},
    }
    variants = []
    for variant_name, variant_spec in (("wide", spec), ("narrow", narrow_spec)):
        svg = images.render_svg(variant_spec)
        # Vega restarts its clip and gradient IDs in every SVG, so a prefix makes them unique.
        replacement = rf"\1{variant_name}-{id_prefix}-\2"
        svg = re.sub(r'(id="|url\(#)(clip\d|gradient_\d)', replacement, svg)
        variants.append(Markup(svg))  # Vega escapes all text.
    return variants


def _build_narrow_spec(spec: Any) -> Any:
    """Return a copy of the Vega-Lite `spec` with every `width` and `labelLimit` capped."""
    if isinstance(spec, list):
        return list(map(_build_narrow_spec, spec))
    if not isinstance(spec, dict):
        return spec
    narrow_spec = {
        key: value if key in ("data", "datasets") else _build_narrow_spec(value)
        for key, value in spec.items()
    }
    for key, limit in (("width", _NARROW_PLOT_WIDTH), ("labelLimit", _NARROW_LABEL_WIDTH)):
        if isinstance(narrow_spec.get(key), int | float) and narrow_spec[key] > limit:
            has_labels = key == "labelLimit" or isinstance(narrow_spec.get("height"), dict)
            max_width = limit if has_labels else limit + _NARROW_LABEL_WIDTH // 2
            narrow_spec[key] = min(narrow_spec[key], max_width)
    return narrow_spec
