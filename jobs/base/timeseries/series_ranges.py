"""Divides the series of a job into consecutive ranges, each of which fits in memory."""

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from foldstat.core import memory
from foldstat.engine.partitioned_table import PartitionedTable
from foldstat.reducers.rows import Rows
from foldstat.reducers.state import partition_rows
from foldstat.stats.timeseries.timeline import SERIES

_BYTES_PER_STEP = 128  # A point, and its row of `history` with the keys.
_BYTES_PER_SERIES = 4096  # Its report, as Python objects.
_RANGES_PER_STATE = 4  # A range shares the memory with the states of both passes.


class SeriesRows(Rows):
    """Rows with a SERIES column. Those of one series stay together and in order."""

    def partition_by_key(self, count: int) -> list[Self]:
        return [type(self)(rows) for rows in partition_rows(self.rows, [SERIES], count)]


def find_range_starts(step_counts: pl.Series, result_rows: int, limit_bytes: int) -> list[int]:
    """Return the first series ID of each range. `step_counts` is indexed by series ID.

    Each series has `result_rows` rows in the result besides those of its steps.
    Raises FoldstatError if one series exceeds `limit_bytes`.
    """
    row_counts = step_counts.cast(pl.Int64).to_numpy() + result_rows
    sizes = row_counts * _BYTES_PER_STEP + _BYTES_PER_SERIES
    subject = f"a series of {step_counts[int(sizes.argmax())]:,} steps"
    memory.validate_fit(subject, int(sizes.max()), limit_bytes)
    state_bytes = memory.compute_state_bytes(limit_bytes)
    if sizes.sum() <= state_bytes:
        return [0]
    range_indices = (np.cumsum(sizes) - sizes) // (state_bytes // _RANGES_PER_STATE)
    return np.flatnonzero(np.diff(range_indices, prepend=-1)).tolist()


def split_by_range(table: PartitionedTable, range_starts: Sequence[int]) -> list[PartitionedTable]:
    """Return the rows of `table` for each range. The rows of a series keep their order."""
    if len(range_starts) == 1:
        return [table]

    def split_part(rows: pl.DataFrame) -> list[pl.DataFrame]:
        rows = rows.sort(SERIES, maintain_order=True)
        offsets = np.searchsorted(rows[SERIES].to_numpy(), range_starts).tolist()
        return [rows[start:end] for start, end in itertools.pairwise([*offsets, len(rows)])]

    return table.split_parts(split_part)
