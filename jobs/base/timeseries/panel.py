"""Converts a job's merged sums to regular series, with notes on the rows dropped or filled."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.formatting import format_value
from foldstat.core.frames import sort_by_keys
from foldstat.engine.partitioned_table import PartitionedTable
from foldstat.jobs.base.timeseries import series_ranges
from foldstat.jobs.base.timeseries.aggregation import TIME, TimeAggregationJob, parse_time_texts
from foldstat.reducers.row_counts import RowCounts
from foldstat.stats.timeseries import timeline
from foldstat.stats.timeseries.frequency import Frequency
from foldstat.stats.timeseries.timeline import FILLED, INDEX, PARTIAL, SERIES

MISSING_TIME_REASON = "no time"
OUTLIER_TIME_REASON = "stray time"
_GAP_RULE_DESCRIPTIONS = {
    "zero": "taken as 0",
    "previous": "given the value before",
    "skip": "passed over",
    "blank": "left blank",
}


class Panel:
    """The series of a job, ready to fit.

    It holds a row for each series and for each distinct time. The points may be in scratch files.

    Attributes:
        groups: One row per series, sorted by key. Its SERIES column is the row's index.
        range_starts: The first SERIES of each frame of `iter_points`.
        frequency: The interval between steps.
        seasonal_period: The steps in a calendar season, or None.
        time_cast: The cast of a table's time columns to the narrowest exact type.
        summary: The initial summary of the result.
        notes: The initial notes of the result.
    """

    def __init__(self, job: TimeAggregationJob, state: dict[str, Any]) -> None:
        """Build the series from the finished `state` of `job`, and update the job's row counts.

        Raises InputError if no row has a time and a value, UsageError if `--gaps` needs evenly
        spaced times and they are uneven, and FoldstatError if one series exceeds `--memory`.
        """
        options = job.options
        self._job = job
        self._keys = job.list_series_keys() or [SERIES]
        self._dropped_total = 0.0
        self.notes: list[str] = []

        points, observed_times = self._build_points(state)
        points = self._drop_points(points, pl.col("time").is_null(), MISSING_TIME_REASON)
        time_counts = _count_rows_by_time(points)
        if time_counts.is_empty():
            raise InputError(f"no row has a time and a value ({job.context.row_counts})")
        if not options.keep_strays and time_counts["time"].dtype.is_temporal():
            points, time_counts = self._drop_time_outliers(points, time_counts)

        times = time_counts["time"]
        if options.every:
            self.frequency = Frequency.from_period(options.every, times)
        else:
            self.frequency = Frequency.from_times(times)
        self._gap_rule = gap_rule = self._resolve_gap_rule()
        self._last_index = self._find_last_index(time_counts)
        self._is_partial = self._flag_partial_periods(observed_times)
        self.groups = self._summarise_series(points)

        counts = self.groups.select(pl.sum("gaps", "repeated")).row(0, named=True)
        self.summary = {"series": len(self.groups), "step": self.frequency.name, **counts}
        if options.of and job.get_combine_method() == "sum":
            self.summary["left_out"] = self._dropped_total
            self.notes += job.summation.build_notes(has_sum=True)
        # After a skipped gap, the steps are no longer aligned with the calendar.
        has_skipped_gaps = gap_rule == "skip" and counts["gaps"] > 0
        self.seasonal_period = None if has_skipped_gaps else self.frequency.seasonal_period
        self._add_spacing_notes(gap_rule, counts["gaps"], counts["repeated"])
        if counts["gaps"] and not has_skipped_gaps:  # One step shows the type of all filled times.
            second_time = self.frequency.build_time_expression(pl.lit(1, pl.Int64))
            times = pl.concat([times, pl.select(second_time).to_series().cast(times.dtype)])
        self.time_cast = timeline.narrow_time_columns(times)

        # Each series also has a result row for each step of the horizon or each lag.
        result_rows = getattr(options, "horizon", None) or getattr(options, "lags", None) or 0
        self.range_starts = series_ranges.find_range_starts(
            self.groups["n"], result_rows, job.context.memory_limit
        )
        points = points.map_parts(self._assign_series_ids)
        self._ranges = series_ranges.split_by_range(points, self.range_starts)

    def iter_points(self) -> Iterator[pl.DataFrame]:
        """Yield a frame for each range, with a row for each step of its series, in order."""
        return (self._regularise_points(table.collect_rows()) for table in self._ranges)

    def _build_points(self, state: dict[str, Any]) -> tuple[PartitionedTable, pl.Series]:
        """Return the sums by series and period, with each series in one part, and the times.

        Those are the distinct times at a finer resolution than `--every`, if the job needs them.
        """
        job = self._job
        sums = job.context.open_table(state["points"])
        if job.get_time_type() == "text":
            texts = sums.collect_rows(lambda part: part.select(pl.col(TIME).unique()))
            date_format = job.resolve_date_format(texts, job.list_date_formats())
            sums = sums.map_parts(lambda part: parse_time_texts(part, date_format))
            observed_times = parse_time_texts(texts, date_format)[TIME]
        else:
            observed_times = state["times"].totals()[TIME] if "times" in state else pl.Series()
        if not job.list_series_keys():
            only_series = pl.lit(0, pl.Int64).alias(SERIES)
            sums = sums.group_rows(lambda part: part.with_columns(only_series).select(SERIES))
            points = sums.map_parts(
                lambda part: job.aggregate_by_period(part).with_columns(only_series)
            )
            return points, observed_times
        sums = sums.group_rows(lambda part: part.select(self._keys))
        return sums.map_parts(job.aggregate_by_period), observed_times

    def _find_last_index(self, time_counts: pl.DataFrame) -> int:
        if self.frequency.unit == "uneven":
            return len(time_counts) - 1
        return int(time_counts.tail(1).select(self.frequency.build_index_expression()).item())

    def _summarise_series(self, points: PartitionedTable) -> pl.DataFrame:
        """Return `groups`. Raises InputError if filling the gaps would add too many points."""
        # With --every, a period is expected to have several rows, so the count is 0.
        repeated_count = (pl.col("rows") > 1).sum() * (not self._job.options.every)
        groups = points.collect_rows(
            lambda part: part.group_by(self._keys).agg(
                n=pl.len(), first=pl.min("time"), last=pl.max("time"), repeated=repeated_count
            )
        )
        point_counts = groups["n"].cast(pl.Int64)
        step_counts = point_counts
        if self.frequency.unit != "uneven":
            index = self.frequency.build_index_expression()
            first, last = (
                groups.select(time=name).select(index).to_series() for name in ("first", "last")
            )
            if self._gap_rule == "zero":
                end = self.frequency.build_time_expression(pl.lit(self._last_index, pl.Int64))
                is_extended = last < self._last_index
                groups = groups.with_columns(last=pl.when(is_extended).then(end).otherwise("last"))
                last = last.clip(self._last_index)
            step_counts = last - first + 1
        if self._gap_rule != "skip":
            timeline.validate_step_count(
                int(step_counts.sum()), int(point_counts.sum()), self._gap_rule
            )
            groups = groups.with_columns(n=step_counts.cast(groups["n"].dtype))
        groups = groups.select(
            *self._keys, "n", "first", "last", gaps=step_counts - point_counts, repeated="repeated"
        )
        return sort_by_keys(groups, self._keys).with_columns(pl.int_range(pl.len()).alias(SERIES))

    def _assign_series_ids(self, points: pl.DataFrame) -> pl.DataFrame:
        """Return `points` with SERIES instead of the keys."""
        if not (keys := self._job.list_series_keys()):
            return points
        series_ids = self.groups.select(*keys, SERIES)
        points = points.cast(series_ids.drop(SERIES).schema)
        return points.join(series_ids, keys, nulls_equal=True).drop(keys)

    def _regularise_points(self, points: pl.DataFrame) -> pl.DataFrame:
        job = self._job
        numeric_columns = ["value", *job.get_predictor_names()]
        points = timeline.regularise_series(
            job.compute_values(points),
            self.frequency,
            self._gap_rule,
            numeric_columns,
            self._last_index,
        )
        is_filled = (pl.col("rows") == 0) & (self._gap_rule != "zero")
        flags = [is_filled.alias(FILLED), self._is_partial.alias(PARTIAL)]
        return points.select(SERIES, INDEX, "time", "rows", *numeric_columns, *flags)

    def _add_spacing_notes(self, gap_rule: str, gap_count: int, repeated_count: int) -> None:
        if gap_count:
            description = _GAP_RULE_DESCRIPTIONS[gap_rule]
            self.notes.append(f"Steps with no row: {gap_count:,}, {description} (see --gaps).")
        if repeated_count:
            method = self._job.get_combine_method()
            self.notes.append(
                f"Repeated times: {repeated_count:,}, each given the {method} of its "
                "rows (see --combine, --by and --every)."
            )
        if self.frequency.unit == "uneven":
            self.notes.append(
                "The times are unevenly spaced, so each is one step (see --every and --combine)."
            )

    def _resolve_gap_rule(self) -> str:
        gap_rule: str | None = self._job.options.gaps
        if self.frequency.unit != "uneven":
            return gap_rule or self._job.get_default_gap_rule(self.frequency.unit == "weekday")
        if gap_rule not in (None, "skip"):
            raise UsageError(
                f"--gaps {gap_rule} needs evenly spaced times; give --every, with --combine mean "
                "unless the rows of a period add up"
            )
        return "skip"

    def _drop_time_outliers(
        self, points: PartitionedTable, time_counts: pl.DataFrame
    ) -> tuple[PartitionedTable, pl.DataFrame]:
        """Return `points` and their `time_counts` without the stray times."""
        period = self._job.options.every
        frequency = Frequency.from_period(period, time_counts["time"]) if period else None
        is_outlier = ~pl.col("time").is_between(*timeline.find_time_bounds(time_counts, frequency))
        if time_counts.filter(is_outlier).is_empty():
            return points, time_counts
        if not frequency:
            # A series of measurements that is mostly out of range covers another period.
            is_outlier = is_outlier & (is_outlier.mean().over(self._keys) < 0.5)
        points = self._drop_points(points, is_outlier, OUTLIER_TIME_REASON)
        return points, _count_rows_by_time(points)

    def _drop_points(
        self, points: PartitionedTable, condition: pl.Expr, reason: str
    ) -> PartitionedTable:
        """Return `points` without those that meet `condition`.

        Their input rows are counted as skipped for `reason`, and a note states their total.
        """
        job = self._job
        points, dropped = points.split_parts(
            lambda part: [part.filter(~condition), part.filter(condition)]
        )
        dropped_points = dropped.collect_rows()
        row_count = int(dropped_points["rows"].sum())
        if not row_count:
            return points
        job.context.row_counts = reclassify_as_skipped(job.context.row_counts, {reason: row_count})
        article = "a " if reason == OUTLIER_TIME_REASON else ""
        note = f"Rows with {article}{reason}: {row_count:,}, left out"
        if job.options.of:
            total = float(dropped_points["value"].sort().sum()) / (100 if job.is_money() else 1)
            self._dropped_total += total
            note += f"; their {job.get_value_name()} adds up to {format_value(total)}"
        if reason == OUTLIER_TIME_REASON:
            times = dropped_points["time"]
            bounds = [format_value(time, "year") for time in (times.min(), times.max())]
            note += f". They lie far from all others ({' to '.join(dict.fromkeys(bounds))}); "
            note += "--keep-strays keeps them"
        self.notes.append(f"{note}.")
        return points

    def _flag_partial_periods(self, observed_times: pl.Series) -> pl.Expr:
        """Return a mask of the first and last periods if `observed_times` cover them only in part.

        Their sums would bias every fit downwards. Each gets a note.
        """
        job = self._job
        last_index = self._last_index
        finer_period = job.get_finer_period()
        if not finer_period or job.options.keep_partial or not last_index:
            return pl.lit(False)
        start, end = (
            pl.select(self.frequency.build_time_expression(pl.lit(index, pl.Int64))).item()
            for index in (0, last_index + 1)
        )
        times = observed_times.cast(pl.Datetime("us")).dt.truncate(finer_period)
        times = times.filter(times.is_between(start, end, closed="left"))
        period = self.frequency.name
        causes = {}
        if timeline.is_first_period_partial(times, start, finer_period):
            causes[0] = f"start after the first {period} begins ({format_value(times.min())})"
        if timeline.is_last_period_partial(times, end):
            causes[last_index] = f"stop before the last {period} ends ({format_value(times.max())})"
        self.notes += [
            f"The rows {cause}, so it is in the history but not in the fit; --keep-partial fits it."
            for cause in causes.values()
        ]
        return pl.col(INDEX).is_in(list(causes))


def reclassify_as_skipped(row_counts: RowCounts, skip_counts: dict[str, int]) -> RowCounts:
    """Return `row_counts` with `skip_counts`, keyed by reason, moved from used to skipped.

    This is for rows that the mappers accepted, and that prove unusable after the merge.
    """
    nonzero_counts = {reason: count for reason, count in skip_counts.items() if count}
    adjustment = RowCounts(-sum(skip_counts.values()), nonzero_counts)
    return RowCounts.merge([row_counts, adjustment])


def _count_rows_by_time(points: PartitionedTable) -> pl.DataFrame:
    """Return the `rows` of each distinct `time`, sorted by time."""

    def count_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by("time").agg(pl.sum("rows"))

    return count_rows(points.collect_rows(count_rows)).sort("time")
