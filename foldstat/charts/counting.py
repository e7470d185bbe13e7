"""The charts of group-by and crosstab."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from foldstat.charts import levels
from foldstat.charts import primitives as charts
from foldstat.charts.selection import open_blocks, rank_keys, select_first_rows, select_largest_rows
from foldstat.engine.result import Result

MAX_POINTS = 20_000
MAX_LEVELS = 30
MAX_ORDERED_BARS = 60
# For each date part that can be an x axis: the conversion from its formatted value.
_TIME_PARSERS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda x: x,
    "quarter": lambda x: pl.date(x.str.head(4).cast(int), x.str.tail(1).cast(int) * 3 - 2, 1),
    "month": lambda x: x.str.to_date("%Y-%m"),
    "week": lambda x: x,
    "day": lambda x: x,
    "hour": lambda x: x,
    "month_of_year": lambda x: x,
}


def build_groups_chart(
    result: Result, keys: Sequence[str], date_parts: Sequence[str], axis_title: str, is_ranked: bool
) -> Any:
    """Return a line chart if a key is a time and `is_ranked` is false, or else a bar chart."""
    description, table = result.description, result.open_table()
    measure, title = str(description.main_column), description.title
    row_count = result.count_rows(result.main_table_name)
    first_rows = result.get_first_rows(result.main_table_name, MAX_ORDERED_BARS)
    time_keys = [
        (key, part or "day")
        for key, part in zip(keys, date_parts, strict=True)
        if part in _TIME_PARSERS or first_rows[key].dtype.is_temporal()
    ]
    if is_ranked or not time_keys:
        keeps_order = row_count <= MAX_ORDERED_BARS and any(
            levels.is_ordered(first_rows[key], description)
            or (first_rows[key].dtype.is_numeric() and not description.get_column(key).labels)
            for key in keys
        )
        limit = MAX_ORDERED_BARS if keeps_order else charts.MAX_BARS
        select_bars = select_first_rows if is_ranked or keeps_order else select_largest_rows
        return charts.build_ranked_bar_chart(
            select_bars(table, measure, limit), keys, measure, title, axis_title, limit, description
        )
    time_key, part = time_keys[0]
    other_keys = [key for key in keys if key != time_key]

    def select_points(rows: pl.DataFrame) -> pl.DataFrame:
        times = rows.select(_TIME_PARSERS[part](pl.col(time_key))).to_series()
        return description.label_rows(rows).select(
            x=times, y=measure, series=charts.build_label_expression(other_keys)
        )

    points = table.map_parts(select_points)
    largest = rank_keys(points, "series", "y").head(charts.MAX_SERIES).to_list()
    visible_rows = points.reduce_rows(
        lambda rows: rows.drop_nulls("x").filter(pl.col("series").is_in(largest)).head(MAX_POINTS)
    )
    subtitle = (
        f"{len(visible_rows):,} of {row_count:,} groups" if len(visible_rows) < row_count else ""
    )
    return charts.build_line_chart(
        visible_rows,
        title,
        description.get_column(time_key).title,
        axis_title,
        levels.format_key_titles(other_keys, description),
        subtitle,
        description.get_column(measure).unit,
        point=len(visible_rows) < 200,
    )


def build_shares_chart(result: Result, row_key: str, column_key: str) -> Any:
    description = result.description
    row_title, column_title = (description.get_column(key).title for key in (row_key, column_key))
    cells = levels.sort_ordered_levels(result.table, [row_key, column_key], description)
    rows = description.label_rows(cells).select(
        "share",
        x=charts.build_label_expression([column_key]),
        y=charts.build_label_expression([row_key]),
        value="row_share",
    )
    visible_rows = rows.filter(
        pl.col(axis).is_in(rank_keys(open_blocks(rows), axis, "share").head(MAX_LEVELS).to_list())
        for axis in ("x", "y")
    )
    subtitle = (
        f"The commonest levels: {len(visible_rows):,} of {len(rows):,} cells"
        if len(visible_rows) < len(rows)
        else ""
    )
    return charts.build_heat_map(
        visible_rows,
        f"{column_title} within each {row_title}",
        "Share of row",
        subtitle,
        "share",
        scheme="blues",
    )
