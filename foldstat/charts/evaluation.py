"""The charts of `evaluate`. Import this module lazily: Altair loads slowly."""

from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import primitives as charts
from foldstat.engine.result import Result

PANEL_SIZE = 260
MAX_CLASSES = 30
MAX_MATRICES = 4


def build_evaluation_chart(result: Result, keys: list[str], actual_name: str) -> Any:
    groups = result.table.select(charts.build_label_expression(keys)).to_series()
    truncation_note = charts.format_truncation_note(
        min(len(groups), charts.MAX_SERIES), len(groups), "groups"
    )

    def select_rows(name: str, **columns: Any) -> pl.DataFrame:
        rows = result[name].select(series=charts.build_label_expression(keys), **columns)
        return rows.filter(pl.col("series").is_in(groups.head(charts.MAX_SERIES).implode()))

    def build_line_panel(
        rows: pl.DataFrame,
        title: str,
        x_title: str,
        y_title: str,
        subtitle: str = truncation_note,
        **mark: Any,
    ) -> Any:
        chart = charts.build_line_chart(
            rows.with_row_index("step"), title, x_title, y_title, ", ".join(keys), subtitle, **mark
        )
        return chart.encode(order="step:Q").properties(width=PANEL_SIZE, height=PANEL_SIZE)

    if "calibration" in result.tables:
        bands = select_rows("calibration", x="predicted", y="actual")
        subtitle = f"Means of up to 20 bands of predictions. {truncation_note}".strip()
        calibration_panel = build_line_panel(
            bands, "Actual against predicted", "Predicted", actual_name, subtitle, point=True
        )
        errors = select_rows("calibration", x="predicted", y="rmse")
        error_panel = build_line_panel(
            errors, "Size of the errors", "Predicted", "RMSE", subtitle, point=True
        )
        return alt.hconcat(_add_diagonal(calibration_panel), error_panel, spacing=36)
    cells = select_rows("confusion", x="predicted", y="actual", value="n")
    matrices = [
        _build_confusion_chart(cells.filter(series=name), name if keys else "")
        for name in groups[:MAX_MATRICES]
    ]
    confusion = alt.hconcat(*matrices, spacing=36)
    if "roc" not in result.tables:
        return confusion
    roc = select_rows("roc", x=1 - pl.col("specificity"), y="sensitivity")
    flagged = pl.col("flagged") / pl.col("flagged").max().over(keys or pl.lit(0))
    auc = result.summary.get("auc")
    curves = [
        build_line_panel(
            roc,
            "ROC curve",
            "1 − specificity",
            "Sensitivity",
            f"AUC {auc:.3f}" if auc else truncation_note,
        ),
        build_line_panel(
            select_rows("roc", x=flagged, y="sensitivity"),
            "Gains",
            "Share of rows flagged",
            "Share of positives found",
        ),
    ]
    lift = build_line_panel(
        select_rows("lift", x="decile", y="lift"),
        "Lift",
        "Decile, by falling score",
        "Lift",
        point=True,
    )
    top_row = alt.hconcat(*(_add_diagonal(curve) for curve in curves), lift, spacing=36)
    return alt.vconcat(top_row, confusion, spacing=36).resolve_scale(color="independent")


def _add_diagonal(chart: Any) -> Any:
    diagonal = chart.mark_line(strokeDash=[4, 4], strokeWidth=1)
    return (
        diagonal.encode(
            y=alt.Y("x:Q", title=chart.encoding.y["title"]),
            color=alt.value(charts.GREY),
            order=alt.Order("x:Q"),
        )
        + chart
    )


def _build_confusion_chart(cells: pl.DataFrame, group: str) -> Any:
    classes = cells["y"].unique(maintain_order=True)
    visible_classes = classes.head(MAX_CLASSES).implode()
    visible_cells = cells.filter(
        pl.col("x").is_in(visible_classes), pl.col("y").is_in(visible_classes)
    )
    truncation_note = charts.format_truncation_note(
        min(len(classes), MAX_CLASSES), len(classes), "classes."
    )
    subtitle = f"Actual down, predicted across. {truncation_note}".strip()
    chart = charts.build_heat_map(
        visible_cells, group or "Confusion matrix", "Rows", subtitle, scheme="blues"
    )
    if isinstance(chart, alt.LayerChart):  # Do not round the counts.
        chart.layer[1] = chart.layer[1].encode(text=alt.Text("value:Q", format=",d"))
    return chart
