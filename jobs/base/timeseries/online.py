"""Forecasts on a live stream, in memory that is independent of the stream's length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.jobs.base.timeseries.aggregation import ROW_COUNT, TIME, TimeAggregationJob
from foldstat.jobs.base.timeseries.panel import MISSING_TIME_REASON, reclassify_as_skipped
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.timeseries.online import OnlineForecastState
from foldstat.stats.timeseries.timeline import narrow_time_columns
from foldstat.stats.timeseries.types import Floats, ForecastSettings

METHODS = ("smoothing", "holt", "time-varying")
MAX_SERIES = 10_000
LATE_ROW_REASON = "late"


@dataclass
class _TrackedSeries:
    committed_state: OnlineForecastState  # Excludes `latest_time`, for which rows may still arrive.
    current_state: OnlineForecastState  # Includes `latest_time`.
    latest_time: Any = None


class OnlineForecastAggregator:
    """A `live.OnlineAggregator`. Each new time or period of a series is one step."""

    def __init__(self, job: TimeAggregationJob, settings: ForecastSettings) -> None:
        self._job = job
        self._settings = settings
        self._date_formats = job.list_date_formats()
        self._series_by_key: dict[tuple[Any, ...], _TrackedSeries] = {}
        self._skip_counts = {MISSING_TIME_REASON: 0, LATE_ROW_REASON: 0}
        self._schema = pl.Schema()  # Of the series keys and the time.

    def consume_state(self, state: dict[str, KeyedSums]) -> dict[str, KeyedSums]:
        """Update the forecasts from `state`, and return its sums for each series' latest period.

        Raises UsageError if there are more than MAX_SERIES series.
        """
        job = self._job
        keys = job.list_series_keys()
        sums = state["points"].totals()
        if sums.is_empty():
            return state
        parsed_sums, self._date_formats = job.parse_times(sums, self._date_formats)
        points = job.compute_values(job.aggregate_by_period(parsed_sums)).sort("time")
        missing_time_count = parsed_sums.filter(pl.col(TIME).is_null())[ROW_COUNT].sum()
        self._skip_counts[MISSING_TIME_REASON] += int(missing_time_count)
        points = points.drop_nulls("time")
        self._schema = points.select(*keys, "time").schema
        points_by_key = points.partition_by(keys, as_dict=True) if keys else {(): points}
        for key, series_points in points_by_key.items():
            self._update_series(key, series_points)
        latest_times = self._build_latest_times().rename({"time": TIME})
        periods = parsed_sums.with_columns(job.build_period_expression(parsed_sums))
        open_periods = periods.with_row_index().join(
            latest_times, latest_times.columns, "semi", nulls_equal=True
        )
        return {"points": state["points"].replace(rows=sums[open_periods["index"]], grouped=True)}

    def build_result(self) -> Result:
        """Return the current forecast of each series. Raise InputError if there is no series."""
        job = self._job
        settings = self._settings
        job.context.row_counts = reclassify_as_skipped(job.context.row_counts, self._skip_counts)
        if not self._series_by_key:
            raise InputError("no row has a time and a value")
        rows = [
            {"step": settings.horizon, **series.current_state.build_row(settings.confidence)}
            for series in self._series_by_key.values()
        ]
        table = self._build_latest_times().hstack(pl.DataFrame(rows))
        table = table.with_columns(narrow_time_columns(table["time"]))
        table = sort_by_keys(table, job.list_series_keys())
        return Result(running=table, summary={"series": len(table), "method": settings.method})

    def _build_latest_times(self) -> pl.DataFrame:
        rows = [(*key, series.latest_time) for key, series in self._series_by_key.items()]
        return pl.DataFrame(rows, self._schema, orient="row")

    def _update_series(self, key: tuple[Any, ...], points: pl.DataFrame) -> None:
        """Add the time-sorted `points` to the series `key`, skipping any before its latest time."""
        if points.is_empty():
            return
        columns = ["value", *self._job.get_predictor_names()]
        if key not in self._series_by_key:
            if len(self._series_by_key) == MAX_SERIES:
                raise UsageError(f"--live follows at most {MAX_SERIES:,} series; see --by")
            empty_state = OnlineForecastState(
                np.zeros((0, len(columns))), np.full(self._settings.horizon, np.nan)
            )
            self._series_by_key[key] = _TrackedSeries(empty_state, empty_state, points["time"][0])
        series = self._series_by_key[key]
        is_late = points["time"] < series.latest_time
        self._skip_counts[LATE_ROW_REASON] += int(points["rows"].filter(is_late).sum())
        new_points = points.filter(~is_late).select(columns).to_numpy()
        series.committed_state = self._advance_state(series.committed_state, new_points[:-1])
        series.current_state = self._advance_state(series.committed_state, new_points[-1:])
        series.latest_time = points["time"][-1]

    def _advance_state(self, state: OnlineForecastState, points: Floats) -> OnlineForecastState:
        """Return `state` after `points`. With `--on-change`, a repeated value is ignored."""
        if self._job.options.on_change:
            previous_value = state.recent_points[-1, 0] if state.point_count else np.nan
            points = points[np.diff(points[:, 0], prepend=previous_value) != 0]
        return state.add_points(points, self._settings)
