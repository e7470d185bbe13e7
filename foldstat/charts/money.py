"""Charts of FEC contributions."""

import operator
from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from foldstat.charts import levels
from foldstat.charts import primitives as charts
from foldstat.charts.selection import open_blocks, rank_keys, sum_by_keys
from foldstat.core.column_names import make_internal_name
from foldstat.engine.block_table import BlockTable
from foldstat.engine.description import Description
from foldstat.mappers.fec.masters import NO_CANDIDATE, NO_PARTY
from foldstat.mappers.fec.names import NOT_AN_EMPLOYER

_TIME_KEYS = ("day", "date", "month")
# For each key, the level that collects the rows without one. It would dwarf the other bars.
_REMAINDER_LEVELS = {"employer": NOT_AN_EMPLOYER, "candidate": NO_CANDIDATE}
_PARTY_COLOURS = {"DEM": charts.BLUE, "REP": charts.RED, NO_PARTY: charts.GREY, "other": "#d9a441"}
_OTHER_COLOURS = ["#3c8f5b", "#8a5fb0", "#d9822b", "#4bb3b8", "#8c564b", "#d670ad", "#a8ad2f"]
_LABEL = make_internal_name("label")


def find_party_key(keys: Sequence[str]) -> str | None:
    """Return the key that divides each bar into segments, if there is one."""
    return next((key for key in keys if key in ("party", "lean") and len(keys) > 1), None)


def build_totals_chart(
    table: pl.DataFrame | BlockTable,
    keys: Sequence[str],
    description: Description,
    axis_title: str,
    top: int | None = None,
) -> Any:
    """Return the main column of `totals`: over time, or as bars that a party divides.

    With `top`, there are at most that many bars, and no lines, which would bridge omitted rows.
    """
    value = str(description.main_column)
    totals, note = _drop_remainder_levels(open_blocks(table), keys, description)
    time_key = next((key for key in keys if key in _TIME_KEYS), None)
    if time_key and not top:
        return _build_time_chart(totals, time_key, keys, description, axis_title, note)
    limit = min(top or charts.MAX_BARS, charts.MAX_BARS)
    if not (party := find_party_key(keys)):
        return charts.build_ranked_bar_chart(
            totals, keys, value, description.title, axis_title, charts.MAX_BARS, description, note
        )
    bar_keys = [key for key in keys if key != party]
    bars = sum_by_keys(totals, bar_keys, pl.col(value))
    largest = bars.sort([value, *bar_keys], descending=[True, *[False] * len(bar_keys)]).head(limit)
    largest = levels.sort_ordered_levels(largest, bar_keys, description)
    labels = levels.label_levels(largest, bar_keys, description).select(
        charts.build_unique_labels(levels.list_label_keys(bar_keys))
    )
    series = (
        pl.when(pl.col(party).is_in(list(_PARTY_COLOURS))).then(party).otherwise(pl.lit("other"))
    )
    shown_totals = totals.collect_rows(
        lambda rows: rows.join(largest, bar_keys, "semi", nulls_equal=True, maintain_order="left")
    )
    segments = (
        largest.select(*bar_keys, labels.to_series().alias(_LABEL))
        .join(shown_totals.sort(party), bar_keys, nulls_equal=True, maintain_order="left_right")
        .group_by(label=_LABEL, series=series, maintain_order=True)
        .agg(value=pl.col(value).sum())
    )
    if len(largest) < len(bars):
        note = f"The {len(largest)} largest of {len(bars):,}. {note}"
    legend = description.get_column(party).title
    return charts.build_stacked_bar_chart(
        segments,
        description.title,
        axis_title,
        note,
        legend,
        _create_party_scale(segments["series"]),
    )


def build_spending_chart(
    totals: pl.DataFrame, keys: Sequence[str], description: Description
) -> Any:
    """Return bars that are divided into the columns `support` and `oppose`."""
    table, note = _drop_remainder_levels(open_blocks(totals), keys, description)
    totals = table.collect_rows()
    largest = levels.sort_ordered_levels(totals.head(charts.MAX_BARS), keys, description)
    labels = charts.build_unique_labels(levels.list_label_keys(keys))
    rows = levels.label_levels(largest, keys, description).select("support", "oppose", label=labels)
    sides = rows.unpivot(index="label", variable_name="series")
    subtitle = f"{charts.format_truncation_note(len(rows), len(totals), 'groups.')} {note}".strip()
    scale = alt.Scale(domain=["support", "oppose"], range=["#3c8f5b", "#d9822b"])
    return charts.build_stacked_bar_chart(
        sides, description.title, "Independent spending", subtitle, "", scale
    )


def _drop_remainder_levels(
    totals: BlockTable, keys: Sequence[str], description: Description
) -> tuple[BlockTable, str]:
    """Return `totals` without such levels as "no candidate", and a note with their amounts."""
    value, amounts = str(description.main_column), []
    for key in keys:
        if key in _REMAINDER_LEVELS and totals.get_template()[key].dtype == pl.String:
            is_remainder = pl.col(key).eq_missing(level := _REMAINDER_LEVELS[key])
            flags = totals.map_parts(operator.methodcaller("select", is_remainder, value))
            amounts_by_flag = dict(sum_by_keys(flags, [key], pl.col(value)).rows())
            if len(amounts_by_flag) > 1:
                (amount,) = description.format_values(value, [amounts_by_flag[True]])
                amounts.append(f"{level}, {amount}")
                totals = totals.map_parts(operator.methodcaller("remove", is_remainder))
    return totals, f"Not shown: {'; '.join(amounts)}." if amounts else ""


def _create_party_scale(parties: pl.Series) -> Any:
    colours = {party: colour for party, colour in _PARTY_COLOURS.items() if party in parties}
    others = sorted(set(parties) - set(colours))
    return alt.Scale(domain=[*colours, *others], range=[*colours.values(), *_OTHER_COLOURS])


def _build_time_chart(
    totals: BlockTable,
    key: str,
    keys: Sequence[str],
    description: Description,
    axis_title: str,
    note: str,
) -> Any:
    other_keys = [name for name in levels.list_label_keys(keys) if name != key]

    def select_points(rows: pl.DataFrame) -> pl.DataFrame:
        day = (rows[key].cast(pl.String) + ("-01" if key == "month" else "")).str.to_date("%F")
        series = charts.build_label_expression(other_keys)
        return levels.label_levels(rows, keys, description).select(
            "count", x=day, y=description.main_column, series=series
        )

    points = _drop_outlying_dates(totals.map_parts(select_points))
    if omitted_count := totals.count_rows() - points.count_rows():
        note += f" Left out for an unknown or outlying {key}: {omitted_count:,} of the totals."
    titles = (description.title, description.get_column(key).title, axis_title)
    ranked_series = rank_keys(points, "series", "y")
    largest = ranked_series.head(charts.MAX_SERIES).to_list()
    visible_rows = points.collect_rows(lambda rows: rows.filter(pl.col("series").is_in(largest)))
    visible_rows = visible_rows.sort("x", "series")
    if other_keys or key == "month":
        if len(largest) < len(ranked_series):
            note += f" The {len(largest)} largest of {len(ranked_series):,} groups."
        legend = levels.format_key_titles(other_keys, description)
        chart = charts.build_line_chart(
            visible_rows, *titles, legend, note.strip(), "dollars", point=key == "month"
        )
        if other_keys in (["party"], ["lean"]):
            scale = _create_party_scale(visible_rows["series"])
            return chart.encode(color=alt.Color("series:N", title=legend, scale=scale))
        return chart
    is_weekend = pl.col("x").dt.weekday() > 5
    visible_rows = visible_rows.with_columns(
        series=pl.when(is_weekend).then(pl.lit("weekend")).otherwise(pl.lit("weekday"))
    )
    line = charts.build_line_chart(
        visible_rows, *titles, "", note.strip(), "dollars", strokeWidth=1, opacity=0.3
    )
    scale = alt.Scale(domain=["weekday", "weekend"], range=[charts.BLUE, charts.RED])
    points = line.mark_point(filled=True, opacity=1).encode(
        color=alt.Color("series:N", title=None, scale=scale)
    )
    return line + points


def _drop_outlying_dates(points: BlockTable) -> BlockTable:
    """Keep the dates near the central 99% of contributions: a mistyped year stretches the axis."""
    counts = sum_by_keys(points, ["x"], pl.col("count")).drop_nulls("x").sort("x")
    cumulative_share = pl.col("count").cum_sum() / pl.col("count").sum()
    central_dates = counts.filter(
        cumulative_share > 0.005, cumulative_share.shift(fill_value=0) < 0.995
    )["x"]
    is_shown = pl.col("x").is_not_null()
    if len(central_dates):
        margin = pl.duration(days=92)
        is_shown = pl.col("x").is_between(
            central_dates.min() - margin, central_dates.max() + margin
        )
    return points.map_parts(lambda rows: rows.filter(is_shown))
