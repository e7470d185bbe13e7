"""Conversion of sums by series and time into regular series with a value at every step."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError
from foldstat.mappers.parsing import values
from foldstat.stats.timeseries.frequency import Frequency

MAX_FILLED_POINTS = 50_000_000
SERIES = make_internal_name("series")
INDEX = make_internal_name("index")
FILLED = make_internal_name("filled")
PARTIAL = make_internal_name("partial")
_MAX_OUTLIER_FRACTION = 0.01  # Of all rows, at either end.
_SPARSE_PERIOD_FRACTION = 0.1  # Of the median row count per period.
_MAX_NORMAL_GAP_PERIODS = 4
_MICROSECONDS_PER_YEAR = 365 * 86_400 * 10**6
_EDGE_TIME_COUNT = 60  # The spacing of this many first or last times predicts the adjacent time.
_IRREGULAR_INTERVAL_TOLERANCE = 1.15


def resolve_date_format(column_name: str, texts: pl.Series, candidates: Sequence[str]) -> str:
    """Return the date format among `candidates` that parses all `texts`.

    Formats that give identical dates count as one. Raises InputError unless exactly one remains.
    """
    texts = texts.unique().drop_nulls().sort()
    parsed = {candidate: values.parse_dates(texts, candidate) for candidate in candidates}
    valid_formats = [candidate for candidate, dates in parsed.items() if not dates.has_nulls()]
    if not valid_formats:
        mismatches = ", ".join(
            f"{texts.filter(dates.is_null())[0][:40]!r} is not {candidate}"
            for candidate, dates in parsed.items()
        )
        raise InputError(f"{column_name!r} mixes forms of date: {mismatches}; see --date-format")
    if all(parsed[candidate].equals(parsed[valid_formats[0]]) for candidate in valid_formats):
        return valid_formats[0]
    return values.get_unique_date_format(column_name, valid_formats)


def find_time_bounds(counts: pl.DataFrame, frequency: Frequency | None) -> tuple[Any, Any]:
    """Return the first and last times that are not outliers, as one with a mistyped year is.

    `counts` has the `rows` of each distinct `time`, sorted by time.

    One row, or up to 1% of the rows, at either end is an outlier if it lies beyond a gap longer
    than both a year and the span of the other rows. A late outlier would move every forecast
    origin. So if rows are events aggregated by `frequency`, sparse periods after any unusual gap
    are outliers too.
    """
    timestamps = counts["time"].to_physical().to_numpy()
    row_counts = counts["rows"].to_numpy()
    gaps = np.diff(timestamps)
    cumulative_rows = np.cumsum(row_counts)
    max_outlier_rows = max(1, _MAX_OUTLIER_FRACTION * cumulative_rows[-1])
    low = int(np.searchsorted(cumulative_rows, max_outlier_rows, "right"))
    high = int(np.searchsorted(cumulative_rows, cumulative_rows[-1] - max_outlier_rows, "left"))
    if high <= low:
        return counts["time"][0], counts["time"][-1]
    inner_span = timestamps[high] - timestamps[low]
    is_large_gap = gaps > max(inner_span, _MICROSECONDS_PER_YEAR, 2 * gaps[low:high].max())
    if frequency:
        indices = counts.select(frequency.build_index_expression()).to_series().to_numpy()
        empty_periods = np.diff(indices) - 1
        is_unusual = empty_periods > max(_MAX_NORMAL_GAP_PERIODS, 2 * empty_periods[low:high].max())
        max_later_rows = np.maximum.accumulate(row_counts[::-1])[::-1][1:]
        sparse_threshold = _SPARSE_PERIOD_FRACTION * np.median(row_counts[low : high + 1])
        is_large_gap |= is_unusual & (max_later_rows < sparse_threshold)
    gap_indices = np.flatnonzero(is_large_gap)
    first = int(gap_indices[gap_indices < low].max(initial=-1)) + 1
    last = int(gap_indices[gap_indices >= high].min(initial=len(timestamps) - 1))
    return counts["time"][first], counts["time"][last]


def is_first_period_partial(times: pl.Series, start: datetime, resolution: str) -> bool:
    """Return whether the spacing of the first `times` predicts an earlier time from `start` on.

    `times` are truncated to the Polars duration `resolution`.
    """
    boundary = pl.Series([start]).dt.offset_by(f"-{resolution}").item()
    return _is_time_missing(times.unique().sort(descending=True).tail(_EDGE_TIME_COUNT), boundary)


def is_last_period_partial(times: pl.Series, end: datetime) -> bool:
    """Return whether the spacing of the last `times` predicts another time before `end`."""
    return _is_time_missing(times.unique().sort().tail(_EDGE_TIME_COUNT), end)


def _is_time_missing(times: pl.Series, boundary: datetime) -> bool:
    """Return whether another time is expected strictly between the last of `times` and `boundary`.

    `times` are distinct, and sorted towards `boundary`.
    """
    if len(times) < 2:
        return False
    distance = abs(boundary - times[-1])
    frequency = Frequency.from_times(times)
    if frequency.unit in ("month", "month end"):  # Months differ in length, so use the calendar.
        index = times.tail(1).to_frame("time").select(frequency.build_index_expression()).item()
        next_index = pl.lit(index + (1 if boundary > times[-1] else -1), pl.Int64)
        next_time = pl.select(frequency.build_time_expression(next_index)).item()
        return bool(abs(next_time - times[-1]) < distance)
    intervals = times.diff().drop_nulls().abs().sort()
    tolerance = 1 if intervals[0] == intervals[-1] else _IRREGULAR_INTERVAL_TOLERANCE
    return bool(distance > tolerance * intervals[-1])


def validate_step_count(step_count: int, point_count: int, gap_policy: str) -> None:
    """Raise InputError if `step_count` exceeds the observed `point_count` by MAX_FILLED_POINTS."""
    if step_count - point_count > MAX_FILLED_POINTS:
        # Skipping the periods whose sum is 0 would bias the fit upwards.
        alternative = "" if gap_policy == "zero" else ", or --gaps skip"
        raise InputError(
            f"the series would have {step_count:,} steps, past the limit of "
            f"{MAX_FILLED_POINTS:,} without a row; give a longer --every{alternative}"
        )


def regularise_series(
    points: pl.DataFrame,
    frequency: Frequency,
    gap_policy: str,
    value_columns: Sequence[str],
    last_index: int,
) -> pl.DataFrame:
    """Return `points` sorted, with an INDEX column and with gaps filled by `gap_policy`.

    An imputed point has 0 `rows`. Each series begins at its first point. With the policy "zero",
    it ends at `last_index`.
    """
    if frequency.unit == "uneven":
        point_index = pl.int_range(pl.len()).over(SERIES).alias(INDEX)
        return points.sort(SERIES, "time").with_columns(point_index)
    points = points.with_columns(frequency.build_index_expression().alias(INDEX))
    if gap_policy == "skip":
        return points.sort(SERIES, INDEX)
    spans = points.group_by(SERIES).agg(start=pl.min(INDEX), end=pl.max(INDEX) + 1).sort(SERIES)
    if gap_policy == "zero":
        spans = spans.with_columns(end=pl.lit(last_index + 1, pl.Int64))
    if (spans["end"] - spans["start"]).sum() == len(points):
        return points.sort(SERIES, INDEX)
    grid = spans.select(SERIES, pl.int_ranges("start", "end").alias(INDEX)).explode(INDEX)
    # No policy reads later points, which would leak into forecasts with an earlier origin.
    observed = pl.col(value_columns)
    fills = {"zero": observed.fill_null(0), "previous": observed.forward_fill(), "blank": observed}
    return grid.join(points, [SERIES, INDEX], "left", maintain_order="left").with_columns(
        fills[gap_policy],
        pl.col("rows").fill_null(0),
        time=pl.coalesce("time", frequency.build_time_expression(pl.col(INDEX))),
    )


def narrow_time_columns(times: pl.Series) -> pl.Expr:
    """Return a cast of a table's time columns to Date or Int64, if that is exact for `times`."""
    columns = pl.selectors.by_name("time", "first", "last", require_all=False)
    if times.dtype.is_temporal():
        return columns.cast(pl.Date if (times == times.dt.truncate("1d")).all() else times.dtype)
    is_integral = ((times == times.round()) & (times.abs() < 2**53)).all()
    return columns.cast(pl.Int64 if is_integral else times.dtype)
