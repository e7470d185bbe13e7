"""A result with a row for each group, of which there may be more than fit in memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from foldstat.engine.block_table import Transform
from foldstat.engine.dataset import Dataset, PartRows
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.result import Table
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.keyed_sums import KeyedSums
lazy from foldstat.job import parts


class SideSums(NamedTuple):
    """Sums by some of a table's keys, to which several partitions may each have added a row."""

    keys: list[str]
    rows: ResultRows


class RowOrder(NamedTuple):
    """Attributes:
    leading_keys: The keys by which rows are sorted first, in the order of `sort_by_keys`.
    is_cut: Whether only the best rows of each group of those keys are kept.
    """

    leading_keys: Sequence[str] = ()
    is_cut: bool = False


_ANY_ORDER = RowOrder()


class KeyedTable(OptionGroup):
    """Turns the `ResultRows` of a job's `finish` into its table, in three steps.

    Args:
        complete_rows: Adds what a row needs from the totals of all rows, its second argument.
        sort_rows: Orders rows. It may also keep only the best ones, as `--top` does.
        label_rows: Gives ordered rows the columns and the values that users see.
    """

    def __init__(
        self,
        job: Job,
        sort_rows: Transform,
        label_rows: Transform,
        complete_rows: Callable[[pl.DataFrame, Any], pl.DataFrame] = lambda rows, totals: rows,
    ) -> None:
        super().__init__(job)
        self._complete_rows, self._sort_rows, self._label_rows = (
            complete_rows,
            sort_rows,
            label_rows,
        )

    def plan_table(
        self,
        rows: ResultRows,
        totals: Any = None,
        side_sums: Sequence[SideSums] = (),
        order: RowOrder = _ANY_ORDER,
    ) -> Plan[Table]:
        """Return the table. `totals` must be a value that `wire.encode` takes.

        Each row gets the columns of `side_sums` before it is completed. If the table will be
        written as parts, tasks do these steps, and only each part is in order.
        """
        context = self.job.context
        small_sums, large_sums = [], []
        for keys, sum_rows in side_sums:
            sums = context.open_table(sum_rows)
            if sums.is_in_memory or not keys:
                is_grouped = len(sum_rows.frames) + len(sum_rows.stored) == 1
                small_sums.append(
                    KeyedSums.merge([KeyedSums(keys, sums.collect_rows(), is_grouped)])
                )
            else:
                large_sums.append((keys, sums))
        is_row_wise = not (order.is_cut or large_sums)
        if (
            self.options.output_dir
            and is_row_wise
            and parts.choose_part_format(self.job, rows.height)
        ):
            stored = rows.store_frames(context.scratch_directory, (0,)).stored
            if (dataset := Dataset.merge(stored)).height:
                formatting = self.format_part(dataset.template.columns, totals, small_sums)
                table: Table = yield formatting.over(dataset)
                return table
        groups = context.open_table(rows)
        for keys, sums in large_sums:
            groups = groups.join_table(sums, keys, functools.partial(_join_sum_rows, keys))
        groups = groups.map_parts(lambda part: self._complete_part(part, totals, small_sums))
        if order.is_cut:
            groups = groups.select_top_rows(self._sort_rows, order.leading_keys)
        return groups.sort_rows(self._sort_rows, self._label_rows, order.leading_keys)

    @step
    def format_part(self, names: list[str], totals: Any, side_sums: list[KeyedSums]) -> Pass:
        def prepare(block: pl.DataFrame) -> PartRows:
            rows = self._complete_part(block, totals, side_sums)
            return PartRows(self._label_rows(self._sort_rows(rows)))

        return Pass(prepare, names)

    def _complete_part(
        self, rows: pl.DataFrame, totals: Any, side_sums: list[KeyedSums]
    ) -> pl.DataFrame:
        return self._complete_rows(functools.reduce(_join_sums, side_sums, rows), totals)


def _join_sums(rows: pl.DataFrame, sums: KeyedSums) -> pl.DataFrame:
    if not sums.by:
        return rows.with_columns(pl.lit(column).first() for column in sums.totals())
    return rows.join(sums.totals(), sums.by, "left", nulls_equal=True, maintain_order="left")


def _join_sum_rows(keys: list[str], rows: pl.DataFrame, sum_rows: pl.DataFrame) -> pl.DataFrame:
    return _join_sums(rows, KeyedSums(keys, sum_rows))
