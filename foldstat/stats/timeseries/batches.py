"""Conversion between tables of many series and per-series arrays."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from foldstat.stats.timeseries.frequency import Frequency
from foldstat.stats.timeseries.timeline import FILLED, INDEX, PARTIAL, SERIES
from foldstat.stats.timeseries.types import Series

_MAX_BATCHES = 5000


def split_into_batches(points: pl.DataFrame, batch_count: int) -> list[pl.DataFrame]:
    """Split the sorted `points` at series boundaries into at most `batch_count` frames."""
    offsets = _find_series_offsets(points)
    targets = np.linspace(0, len(points), min(max(1, batch_count), _MAX_BATCHES) + 1)
    boundaries = np.unique(offsets[np.searchsorted(offsets, targets)])
    return [points[start:end] for start, end in itertools.pairwise(boundaries.tolist())]


def extract_series(
    block: pl.DataFrame, predictors: Sequence[str]
) -> tuple[list[int], list[Series]]:
    """Return the ID and the arrays of each series in `block`, without its PARTIAL points."""
    offsets = _find_series_offsets(block)
    is_filled = block[FILLED].to_numpy()
    values = block.select("value", *predictors).to_numpy(order="fortran")
    is_partial = block[PARTIAL].to_numpy()  # Only a first or a last point can be.
    starts = offsets[:-1] + is_partial[offsets[:-1]]
    ends = offsets[1:] - is_partial[offsets[1:] - 1]
    series = [
        Series(values[start:end, 0].copy(), values[start:end, 1:], is_filled[start:end])
        for start, end in zip(starts, ends, strict=True)
    ]
    return block[SERIES].gather(offsets[:-1]).to_list(), series


def build_report_tables(
    series_ids: Sequence[int], reports: Sequence[dict[str, Any] | str]
) -> dict[str, pl.DataFrame]:
    """Concatenate the per-series `reports` into tables with a SERIES column.

    A report maps each table name to a dict of columns or a list of rows. A report that is a
    string is a failure reason, and goes to the `failed` table.
    """
    failures = []
    fragments_by_table = defaultdict[str, list[tuple[int, Any]]](list)
    for series_id, report in zip(series_ids, reports, strict=True):
        if isinstance(report, str):
            failures.append((series_id, report))
            continue
        for name, fragment in report.items():
            if fragment:
                fragments_by_table[name].append((series_id, fragment))
    failure_schema = {SERIES: pl.Int64, "reason": pl.String}
    frames = {"failed": pl.DataFrame(failures, failure_schema, orient="row")}
    for name, fragments in fragments_by_table.items():
        frames[name] = _concatenate_fragments(fragments)
    return frames


def _concatenate_fragments(fragments: list[tuple[int, Any]]) -> pl.DataFrame:
    """Return one table from (series ID, dict of columns or list of rows) pairs."""
    first_fragment = fragments[0][1]
    if isinstance(first_fragment, list):
        rows = [{SERIES: series_id, **row} for series_id, fragment in fragments for row in fragment]
        return pl.DataFrame(rows, infer_schema_length=None)
    series_ids = [series_id for series_id, _ in fragments]
    row_counts = [len(next(iter(fragment.values()))) for _, fragment in fragments]
    columns = {
        name: np.concatenate([fragment[name] for _, fragment in fragments])
        for name in first_fragment
    }
    return pl.DataFrame({SERIES: np.repeat(series_ids, row_counts), **columns})


def add_time_columns(
    frames: dict[str, pl.DataFrame], points: pl.DataFrame, frequency: Frequency
) -> dict[str, pl.DataFrame]:
    """Return `frames` with `time` columns. `history` includes the series that failed to fit."""
    frames = dict(frames)
    key_columns = pl.col(SERIES, "time")
    is_fitted = ~pl.col(PARTIAL)
    fitted_index = pl.when(is_fitted).then(is_fitted.cum_sum().over(SERIES).cast(pl.Int64) - 1)
    history = points.select(key_columns, "value", "rows", fitted_index.alias(INDEX))
    if "history" in frames:
        point_index = pl.int_range(pl.len()).over(SERIES).alias(INDEX)
        fitted = frames["history"].with_columns(point_index)
        history = history.join(fitted, [SERIES, INDEX], "left", maintain_order="left")
    frames["history"] = history.drop(INDEX)
    points = points.filter(is_fitted)
    if "forecasts" in frames:
        last_indices = points.group_by(SERIES).agg(pl.last(INDEX))
        forecasts = frames["forecasts"].join(last_indices, SERIES, maintain_order="left")
        forecast_time = frequency.build_time_expression(pl.col(INDEX) + pl.col("step"))
        forecasts = forecasts.with_columns(time=forecast_time).drop(INDEX)
        frames["forecasts"] = forecasts.select(key_columns, pl.exclude(SERIES, "time"))
    if "holdout" in frames:
        last_step = frames["holdout"]["step"].max() or 0  # It is empty if every series failed.
        holdout_step = pl.int_range(1, pl.len() + 1) - pl.len() + last_step
        times = points.select(key_columns, step=holdout_step.over(SERIES))
        frames["holdout"] = times.join(frames["holdout"], [SERIES, "step"], maintain_order="right")
    return frames


def _find_series_offsets(points: pl.DataFrame) -> Any:
    """Return the first row index of each series, followed by `len(points)`."""
    return np.flatnonzero(np.diff(points[SERIES].to_numpy(), prepend=-1, append=-1))
