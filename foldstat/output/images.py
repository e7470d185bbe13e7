"""Rendering of a chart to PNG, SVG, PDF or HTML. Neither it nor the output uses a network."""

from typing import Any

import vl_convert


def render_chart(chart: Any, extension: str) -> bytes:
    """Return `chart` in the format of `extension`: ".png", ".svg", ".pdf", or else HTML."""
    spec = chart.to_dict()
    if extension == ".png":
        return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
    if extension == ".pdf":
        return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    html_header = '<!doctype html>\n<meta charset="utf-8">\n<title>foldstat</title>\n'
    return (render_svg(spec) if extension == ".svg" else html_header + render_svg(spec)).encode()


def render_svg(spec: dict[str, Any]) -> str:
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
