"""The charts of prevalences, trends, survey tables, ratios and percentiles."""

from collections.abc import Collection, Sequence
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import intervals, levels
from foldstat.charts import primitives as charts
from foldstat.charts.intervals import MAX_ROWS
from foldstat.charts.selection import select_largest_rows
from foldstat.core.column_descriptions import Unit
from foldstat.engine.description import UNRELIABLE_MARK, UNRELIABLE_NOTE, Description
from foldstat.engine.result import Result

MAX_TREND_PANELS = 12
_MAX_POINTS = 180
_INTERVAL = {"low": pl.col("ci_low"), "high": pl.col("ci_high")}


def build_prevalence_chart(
    result: Result, keys: Sequence[str], confidence: float, result_notes: Sequence[str]
) -> Any:
    """Return the prevalences by year if `keys` has years, and otherwise in rows."""
    description, table = result.description, result.table
    interval_note = f"Lines are {100 * confidence:g}% confidence intervals."
    notes = [interval_note, *result_notes, *_list_unreliable_notes(table, description)]
    if suppressed_count := table["prevalence"].null_count():
        notes.append(f"Withheld as unreliable: {suppressed_count:,}.")
    if "year" in keys and table["year"].dtype.is_integer() and table["year"].n_unique() > 1:
        points = _select_yearly_points(table, [key for key in keys if key != "year"], result)
        names = points["label"].unique(maintain_order=True)
        points = points.filter(pl.col("label").is_in(names.head(MAX_ROWS).implode()))
        notes.append(charts.format_truncation_note(MAX_ROWS, len(names), "groups."))
        chart = intervals.build_yearly_chart(points, points.with_columns(line=0), "Prevalence")
        return chart.properties(title=alt.Title(description.title, subtitle=" ".join(notes)))
    group_keys = [key for key in keys if key != "outcome"]
    heading_keys, label_keys, series_keys = ["outcome"] * ("outcome" in keys), group_keys, []
    if "variable" in keys and "level" in keys:
        table = _sort_variable_levels(table, description)
        heading_keys, label_keys = [*heading_keys, "variable"], ["level"]
        series_keys = [key for key in group_keys if key not in ("variable", "level")]
        if "outcome" in keys and not series_keys:
            heading_keys, series_keys = ["variable"], ["outcome"]
    else:
        table = table.sort("prevalence", descending=True, nulls_last=True, maintain_order=True)
        table = levels.sort_ordered_levels(table, group_keys, description)
        if not group_keys:
            heading_keys, label_keys = [], heading_keys
        elif len(group_keys) > 1 and table[group_keys[-1]].n_unique() <= 3:
            label_keys, series_keys = group_keys[:-1], group_keys[-1:]
    table = description.label_rows(table, result.main_table_name)
    rows, legend = _select_rows(
        table, description, heading_keys, label_keys, series_keys, "prevalence"
    )
    visible_rows = rows.head(_MAX_POINTS)
    notes.append(charts.format_truncation_note(len(visible_rows), len(rows), "estimates."))
    x = intervals.create_linear_axis(visible_rows, "Prevalence", "share")
    panels = intervals.build_interval_panels(_add_texts(visible_rows, "share"), x, legend)
    return intervals.stack_panels(panels, description.title, " ".join(notes))


def build_trends_chart(result: Result, confidence: float) -> Any:
    """Return each group's yearly points and line; or, for many groups, the ranked slopes."""
    description, trends, yearly = result.description, result.table, result["yearly"]
    keys = trends.columns[: trends.columns.index("years")]
    panel_keys = [key for key in keys if key != "period"]
    trends = trends.drop_nulls("change").sort("change", descending=True, maintain_order=True)
    trends = levels.sort_ordered_levels(trends, keys, description)
    trends = description.label_rows(trends, result.main_table_name)
    points = _select_yearly_points(yearly, panel_keys, result)
    interval_note = f"{100 * confidence:g}% confidence intervals."
    if points["label"].n_unique() > MAX_TREND_PANELS:
        rows, _ = _select_rows(trends.head(MAX_ROWS), description, [], keys, [], "change")
        rows = _add_texts(rows, "points").with_columns(pl.col("value", "low", "high") * 100)
        x = intervals.create_linear_axis(rows, "Change (percentage points a year)", "")
        note = charts.format_truncation_note(len(rows), len(trends), "groups.")
        panels = intervals.build_interval_panels(rows, x, baseline=0)
        subtitle = f"Lines are {interval_note} {note}"
        return intervals.stack_panels(panels, description.title, subtitle)
    lines = pl.concat(
        trends.select(
            label=charts.build_label_expression(panel_keys),
            line=pl.int_range(pl.len()),
            year=end,
            value=pl.col("prevalence") + pl.col("change") * (pl.col(end) - pl.col("mid_year")),
        )
        for end in ("first_year", "last_year")
    )
    notes = [f"Yearly estimates with {interval_note} The line is the fitted trend."]
    notes += _list_unreliable_notes(yearly, description)
    if len(trends) == 1:
        slope = trends.select(value="change", **_INTERVAL)
        notes.append(f"Change in points a year: {intervals.format_estimates(slope, 'points')[0]}.")
    if suppressed_count := yearly["prevalence"].null_count():
        notes.append(f"Withheld as unreliable: {suppressed_count:,}.")
    chart = intervals.build_yearly_chart(points, lines, "Prevalence")
    return chart.properties(title=alt.Title(description.title, subtitle=" ".join(notes)))


def build_survey_chart(
    result: Result, keys: Sequence[str], categories: Collection[str], confidence: float
) -> Any:
    """Return the shares of the variables `categories` on one axis, and each other on its own."""
    description = result.description
    is_share = pl.col("variable").is_in(list(categories))
    panels = []
    shares = result.table.filter(is_share)
    for table in [shares, *result.table.filter(~is_share).partition_by("variable")]:
        unit: Unit = "share" if table is shares else ""
        labelled = description.label_rows(table, "estimates")
        rows, legend = _select_rows(
            labelled, description, ["variable"], ["level"], keys, "estimate"
        )
        if len(rows := rows.head(_MAX_POINTS)):
            x = intervals.create_linear_axis(rows, "Share" if unit else "", unit, bool(unit))
            panels += intervals.build_interval_panels(_add_texts(rows, unit), x, legend)
    notes = [
        f"Lines are {100 * confidence:g}% confidence intervals.",
        *_list_unreliable_notes(result.table, description),
        charts.format_truncation_note(_MAX_POINTS, len(shares), "shares."),
    ]
    return intervals.stack_panels(panels, description.title, " ".join(notes))


def build_forest_chart(result: Result, keys: Sequence[str], confidence: float) -> Any:
    """Return the ratios of the table `publication` on a logarithmic axis."""
    description, table = result.description, result["publication"].drop_nulls("ratio")
    labelled = description.label_rows(table, "publication").with_columns(
        level=pl.when(table["level"].is_not_null())
        .then("level")
        .otherwise(pl.format("{}, {}", "term", "level")),
        term=pl.when(table["level"].is_not_null()).then("term").otherwise(pl.lit("")),
    )
    all_rows, legend = _select_rows(labelled, description, ["term"], ["level"], keys, "ratio")
    rows = all_rows.head(_MAX_POINTS)
    texts = [_format_ratio(*row) for row in rows["value", "low", "high"].rows()]
    kinds = " or ".join(table["kind"].unique(maintain_order=True)).capitalize()
    x = intervals.create_ratio_axis(rows, f"{kinds} (log scale)")
    rows = rows.with_columns(text=pl.Series(texts, dtype=pl.String))
    notes = [
        f"{kinds}s, with {100 * confidence:g}% confidence intervals",
        f"({result.summary['errors']} errors).",
        *description.footnotes.get("publication", []),
        charts.format_truncation_note(len(rows), len(all_rows), "ratios."),
    ]
    panels = intervals.build_interval_panels(rows, x, legend, baseline=1)
    return intervals.stack_panels(panels, description.title, " ".join(notes))


def build_percentiles_chart(
    result: Result,
    keys: Sequence[str],
    columns: Sequence[str],
    axis_title: str,
    notes: Sequence[str],
) -> Any:
    """Return a row for each group, ranked by the main column. `columns` are ascending."""
    description = result.description
    middle = str(description.main_column)
    largest, group_count, _ = select_largest_rows(result.open_table(), "n", MAX_ROWS)
    largest = largest.sort(middle, descending=True, nulls_last=True, maintain_order=True)
    largest = description.label_rows(levels.sort_ordered_levels(largest, keys, description))
    rows = largest.select(
        heading=pl.lit(levels.format_key_titles(keys, description)),
        label=charts.build_unique_labels(keys),
        value=middle,
        low=columns[0],
        high=columns[-1],
        text=pl.Series(description.format_values(middle, [*largest[middle]]), dtype=pl.String),
    )
    key = [f"Point and number: {description.get_column(middle).title.lower()}."]
    if {"p25", "p75"} <= set(columns):
        rows = rows.with_columns(inner_low=largest["p25"], inner_high=largest["p75"])
        key.append("Bar: percentiles 25 to 75.")
    if len(columns) > 1:
        key.append(f"Line: percentiles {columns[0][1:]} to {columns[-1][1:]}.")
    if len(rows) < group_count:
        key.append(f"The {len(rows)} groups with the most rows, of {group_count:,}.")
    x = intervals.create_linear_axis(rows, axis_title, description.get_column(middle).unit)
    panels = intervals.build_interval_panels(rows, x)
    return intervals.stack_panels(panels, description.title, " ".join([*key, *notes]))


def _select_rows(
    table: pl.DataFrame,
    description: Description,
    heading_keys: Sequence[str],
    label_keys: Sequence[str],
    series_keys: Sequence[str],
    value: str,
) -> tuple[pl.DataFrame, str]:
    """Return the labelled `table` as rows for `build_interval_panels`, and the legend's title.

    If there are more series than colours, `series_keys` become part of the labels.
    """
    if series_keys and table[list(series_keys)].n_unique() > len(intervals.SERIES_COLOURS):
        heading_keys, label_keys, series_keys = [*heading_keys, *label_keys], series_keys, []
    key_titles = pl.lit(levels.format_key_titles(label_keys, description))
    rows = table.select(
        heading=charts.build_label_expression(heading_keys) if heading_keys else key_titles,
        label=charts.build_label_expression(label_keys),
        series=charts.build_label_expression(series_keys),
        value=value,
        is_unreliable=description.flag_unreliable_rows(table),
        **_INTERVAL,
    )
    first_index = pl.col("index").min().over("heading")
    legend = levels.format_key_titles(series_keys, description)
    section = pl.when(pl.col("heading") != "").then(first_index).otherwise("index")
    return rows.with_row_index().sort(section, maintain_order=True).drop("index"), legend


def _add_texts(rows: pl.DataFrame, unit: Unit) -> pl.DataFrame:
    texts = intervals.format_estimates(rows, unit).replace("", "withheld")
    marks = pl.when("is_unreliable").then(pl.lit(f" {UNRELIABLE_MARK}")).otherwise(pl.lit(""))
    return rows.with_columns(text=pl.lit(texts) + marks)


def _list_unreliable_notes(table: pl.DataFrame, description: Description) -> list[str]:
    return [UNRELIABLE_NOTE] if description.flag_unreliable_rows(table).any() else []


def _select_yearly_points(table: pl.DataFrame, keys: Sequence[str], result: Result) -> pl.DataFrame:
    table = levels.sort_ordered_levels(table.drop_nulls("year"), keys, result.description)
    points = result.description.label_rows(table, result.main_table_name).select(
        "year",
        label=charts.build_label_expression(keys),
        value="prevalence",
        is_unreliable=result.description.flag_unreliable_rows(table),
        **_INTERVAL,
    )
    estimated_points = points.filter(pl.col("value").count().over("label") > 0)
    return estimated_points if len(estimated_points) else points


def _sort_variable_levels(table: pl.DataFrame, description: Description) -> pl.DataFrame:
    """Return `table` with the levels of each `variable` in their natural order."""
    return pl.concat(
        rows[description.rank_levels(rows["level"].alias(name)).arg_sort(nulls_last=True)]
        if description.get_column(name := rows["variable"][0]).labels
        else rows
        for rows in table.partition_by("variable") or [table]
    )


def _format_ratio(ratio: float, low: float | None, high: float | None) -> str:
    """Return `ratio` and its interval, with enough decimals to tell the limits apart."""
    if low is None or high is None:
        return f"{ratio:.3g}"
    decimals = next((count for count in range(2, 7) if high - low >= 2 * 10**-count), 7)
    texts = [
        f"{value:.{decimals}f}" if value < 1e3 else f"{value:.3g}" for value in (ratio, low, high)
    ]
    return "{} ({}–{})".format(*texts)
