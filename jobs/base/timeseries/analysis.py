"""The base of the jobs that analyse each series in a second pass, over batches of entire series."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from foldstat.core.errors import InputError
from foldstat.engine.dataset import Dataset, PartRows
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.result import Result, Table
from foldstat.jobs.base.timeseries.aggregation import TimeAggregationJob
from foldstat.jobs.base.timeseries.panel import Panel
from foldstat.jobs.base.timeseries.series_ranges import SeriesRows, split_by_range
from foldstat.passes import Pass, Plan, SinglePassPlan, step
from foldstat.stats.timeseries import batches, workers
from foldstat.stats.timeseries.timeline import FILLED, PARTIAL, SERIES

_BATCH_SECONDS = 0.4  # Short, because Ctrl-C waits for the running batches.
_MIN_POOL_SECONDS = 3  # Below this estimated time, starting processes costs more than it saves.
_BATCHES_PER_WORKER = 4  # In each of several ranges, so that the running batches fit in memory.
_MAX_LISTED_FAILURES = 3


class SeriesJob(TimeAggregationJob):
    """A job that applies one function to each series.

    A subclass overrides `create_analysis` and `build_result`. The plan raises InputError if the
    function fails for every series.
    """

    def create_analysis(self, seasonal_period: int | None) -> workers.Analysis:
        """Return a picklable function from a series to the columns or rows of its tables."""
        raise NotImplementedError

    def estimate_seconds(self) -> float:
        """Return the approximate time to analyse 100 points."""
        return 0.0001

    def format_table(self, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the final form of `rows`, which are some series' rows of the table `name`."""
        return rows

    def build_result(self, tables: dict[str, Table], panel: Panel) -> Result:
        """Return the result for `tables`, which hold the rows of every series in `panel`."""
        raise NotImplementedError

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {"points": ResultRows([state["points"].totals()])}

    def plan(self) -> SinglePassPlan:
        return SinglePassPlan(self.scan(), self.plan_fits)

    def plan_fits(self, state: dict[str, Any]) -> Plan[Result]:
        panel = Panel(self, state)
        state.clear()  # The caller's reference would keep the sums in memory.
        # The points are needed twice. Those of several ranges are computed again, to save memory.
        held_points = list(panel.iter_points()) if len(panel.range_starts) == 1 else None
        min_batch_count = 1 if held_points else _BATCHES_PER_WORKER * self.context.worker_count
        blocks = Dataset.merge(
            [
                self._store_batches(points, min_batch_count)
                for points in held_points or panel.iter_points()
            ]
        )
        worker_count = 1
        if self.estimate_seconds() * blocks.height / 100 > _MIN_POOL_SECONDS:
            worker_count = min(self.context.worker_count, len(blocks.fragments))
        with workers.start_pool(worker_count) as pool_id:
            reports = yield self.fit_series(panel.seasonal_period, pool_id).over(blocks)
        failed_rows = self.context.open_table(reports.pop("failed")).collect_rows()
        failures = self._label_rows("failed", failed_rows.sort(SERIES), panel)
        _report_failures(failures, panel)
        tables = self._build_tables(reports, held_points or panel.iter_points(), panel)
        series = self._label_rows("series", panel.groups.drop(self.list_series_keys()), panel)
        return self.build_result(tables | {"failed": failures, "series": series}, panel)

    @step
    def fit_series(self, seasonal_period: int | None, pool_id: str) -> Pass:
        analysis = self.create_analysis(seasonal_period)
        predictors = list(self.get_predictor_names())

        def prepare(block: pl.DataFrame) -> dict[str, SeriesRows]:
            series_ids, series = batches.extract_series(block, predictors)
            reports = workers.analyse_batch_in_pool(pool_id, analysis, series)
            tables = batches.build_report_tables(series_ids, reports)
            return {name: SeriesRows(rows) for name, rows in tables.items()}

        def finish(tables: dict[str, SeriesRows]) -> dict[str, ResultRows]:
            return {name: ResultRows([table.rows]) for name, table in tables.items() if table}

        return Pass(prepare, [SERIES, "value", FILLED, PARTIAL, *predictors], finish=finish)

    def _store_batches(self, points: pl.DataFrame, min_batch_count: int) -> Dataset:
        seconds = self.estimate_seconds() * len(points) / 100
        batch_count = max(min_batch_count, round(seconds / _BATCH_SECONDS))
        return self.context.store_blocks(batches.split_into_batches(points, batch_count))

    def _build_tables(
        self, reports: dict[str, ResultRows], points_by_range: Iterable[pl.DataFrame], panel: Panel
    ) -> dict[str, Table]:
        """Return the tables sorted by series: frames for one range, and else data sets."""
        rows_by_name = {
            name: self._split_report_rows(reports.pop(name), panel) for name in list(reports)
        }
        datasets: dict[str, list[Dataset]] = {}
        for index, points in enumerate(points_by_range):
            frames = {name: next(rows) for name, rows in rows_by_name.items()}
            frames = batches.add_time_columns(frames, points, panel.frequency)
            frames = {name: self._label_rows(name, rows, panel) for name, rows in frames.items()}
            if len(panel.range_starts) == 1:
                return dict(frames)
            for name, rows in frames.items():
                dataset = Dataset.from_rows(
                    PartRows(rows), self.context.scratch_directory, (index,)
                )
                datasets.setdefault(name, []).append(dataset)
        return {name: Dataset.merge(parts) for name, parts in datasets.items()}

    def _split_report_rows(self, rows: ResultRows, panel: Panel) -> Iterator[pl.DataFrame]:
        """Return an iterator over each range's `rows`, sorted, with the columns of all ranges."""
        table = self.context.open_table(rows)
        template = table.collect_rows(lambda part: part.head(1)).clear()
        return (
            pl.concat([template, range_table.collect_rows()], how="diagonal_relaxed").sort(
                SERIES, maintain_order=True
            )
            for range_table in split_by_range(table, panel.range_starts)
        )

    def _label_rows(self, name: str, rows: pl.DataFrame, panel: Panel) -> pl.DataFrame:
        """Return `rows` of the table `name` with the keys instead of SERIES, and formatted."""
        key_columns = [panel.groups[key].gather(rows[SERIES]) for key in self.list_series_keys()]
        labelled_rows = pl.DataFrame([*key_columns, *rows.drop(SERIES).get_columns()])
        return self.format_table(name, labelled_rows.with_columns(panel.time_cast))


def _report_failures(failures: pl.DataFrame, panel: Panel) -> None:
    """Add `failures` to the notes and summary of `panel`. Raise InputError if all series failed."""
    first_rows = failures.head(_MAX_LISTED_FAILURES).cast(pl.String).fill_null("unknown").rows()
    descriptions = [": ".join(row) for row in first_rows]
    if len(failures) > len(first_rows):
        descriptions.append("…")
    details = "; ".join(descriptions)
    series_count = len(panel.groups)
    if len(failures) == series_count:
        raise InputError(f"no series can be fitted: {details}")
    if len(failures):
        panel.notes.append(
            f"No result for {len(failures):,} of {series_count:,} series ({details}). "
            "The table 'failed' lists them."
        )
    panel.summary["failed"] = len(failures)


def iter_frames(table: Table) -> Iterator[pl.DataFrame]:
    """Return an iterator over the frames of `table`. The rows of a series are in one frame."""
    return table.iter_frames() if isinstance(table, Dataset) else iter([table])


def select_tables(tables: dict[str, Table], names: str) -> dict[str, Table]:
    """Return those of `tables` that the space-separated `names` lists, in that order."""
    return {name: tables[name] for name in names.split() if name in tables}
