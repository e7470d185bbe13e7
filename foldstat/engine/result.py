"""The result of a job."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, Protocol

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError
from foldstat.engine.block_table import BlockTable, hold_frame
from foldstat.engine.dataset import Dataset
from foldstat.reducers.row_counts import RowCounts
from foldstat.storage.base import File
lazy from foldstat.engine.description import Description

_BLOCK_ROWS = 1 << 17
_MAX_CASE_CHECK_ROWS = 100_000

type Table = pl.DataFrame | Dataset


class SavedModel(Protocol):
    def encode_file(self) -> bytes: ...


class Result:
    """The result of a job: named tables, a summary, notes and row counts.

    `foldstat.run` returns one, and a job's `present` creates one. In the tables and the summary,
    NaN and infinite values become null (None).

    Args:
        summary: Values that describe the result as a whole, by name. NumPy values become Python
            values, and tuples become lists.
        notes: Sentences for the reader, such as caveats.
        tables: Polars frames or stored `Dataset`s, by name. The first is the main table.

    Attributes:
        tables: The tables by name, in order. After `foldstat.run`, all are Polars frames.
        summary: The summary, as a dict.
        notes: The notes, as a list. The command prints them to standard error.
        job: The job's name, such as "donor-totals".
        command: The job's name and the options that affect the result, in shell syntax.
        input_files: The files of the job's input.
        row_counts: The counts behind `rows`. Its `rejects` has each rejected row's file, line
            and cause.
        build_chart: A function that returns the job's Altair chart, or None if the job has none.
        prepare_map: A function that returns `build_map`, or raises UsageError to tell why there is
            no map. It is None if there is no job.
        build_description: A function that returns `description`, or None if there is no job.
        render_html: A function that returns what a notebook displays. `foldstat.run` sets it.
        chart_data: What the job's `chart` needs in addition to the tables.
        model: The fitted model if `--save` is given, or else None.
        write_parquet: A function that writes the Parquet output to a binary file, or None if
            that output is the main table.

    >>> Result(means=pl.DataFrame({"x": [float("nan")]}), summary={"n": 0})["means"].rows()
    [(None,)]
    """

    def __init__(
        self, summary: Mapping[str, Any] | None = None, notes: Sequence[str] = (), **tables: Table
    ) -> None:
        # A data set is streamed by the writers; `foldstat.run` returns it as a frame.
        self.tables: dict[str, Any] = {
            name: _nullify_non_finite(table) if isinstance(table, pl.DataFrame) else table
            for name, table in tables.items()
        }
        self.summary: dict[str, Any] = _convert_to_builtins(dict(summary or {}))
        self.notes = list(notes)
        self.job = ""
        self.row_counts = RowCounts()
        self.build_chart: Callable[[], Any] | None = None
        self.name_in_parts: str | None = None  # The table that tasks have written as parts.
        self.prepare_map: Callable[[], Callable[[], Any]] | None = None
        self.build_description: Callable[[], Description] | None = None
        self.render_html: Callable[[], str] | None = None
        self.chart_data: Any = None
        self.model: SavedModel | None = None
        self.command = ""
        self.input_files: list[File] = []
        self.write_parquet: Callable[[IO[bytes]], None] | None = None

    def __getitem__(self, name: str) -> pl.DataFrame:
        """Return the table `name` as a Polars frame. Raises KeyError if there is none."""
        return self.get_first_rows(name, None)

    @property
    def main_table_name(self) -> str:
        """The name of the first table."""
        return next(iter(self.tables))

    @property
    def table(self) -> pl.DataFrame:
        """The main table, as a Polars frame. The command prints this one as CSV."""
        return self[self.main_table_name]

    @property
    def rows(self) -> dict[str, Any]:
        """The counts of input rows.

        "read", "used" and "rejected" are integers, and "skipped" is a dict of counts by reason.
        """
        return self.row_counts.to_dict()

    @functools.cached_property
    def description(self) -> Description:
        """The titles, units, labels and source with which the result is shown to people."""
        if self.build_description:
            return self.build_description()
        return Description(self.job, shown_tables=list(self.tables), notes=self.notes)

    @functools.cached_property
    def build_map(self) -> Callable[[], Any] | None:
        """A function that returns the Altair map of the result by state, or None if it has none."""
        try:
            return self.prepare_map() if self.prepare_map else None
        except UsageError:
            return None

    def count_rows(self, name: str) -> int:
        """Return the height of the table `name`, which may be one of `description`'s own."""
        return int((self.tables | self.description.derived_tables)[name].height)

    def iter_labelled_frames(self, name: str) -> Iterator[pl.DataFrame]:
        """Return the table `name` for people, in blocks: with labels, and in natural order."""
        description = self.description
        table = (self.tables | description.derived_tables)[name]
        if isinstance(table, Dataset):
            frames = self.iter_frames(name)
        else:
            frames = _slice_table(description.sort_naturally(table))
        return (description.label_rows(frame, name) for frame in frames)

    def get_labelled_rows(self, name: str, count: int) -> pl.DataFrame:
        """Return the first `count` rows of `iter_labelled_frames`."""
        return _collect_rows(self.iter_labelled_frames(name), count)

    def iter_frames(self, name: str) -> Iterator[pl.DataFrame]:
        """Return an iterator over the table `name` in blocks of rows.

        An empty table has one empty block. Raises KeyError if there is no such table.
        """
        table = self.tables[name]
        if isinstance(table, Dataset):
            return map(_nullify_non_finite, table.iter_frames())
        return _slice_table(table)

    def open_table(self) -> BlockTable:
        """Return the main table, to be read in blocks if it is stored."""
        table = self.tables[self.main_table_name]
        if isinstance(table, pl.DataFrame):
            return BlockTable([hold_frame(table)])
        parts = [table.replace(fragments=[fragment]).collect for fragment in table.fragments]
        return BlockTable(parts or [table.collect]).map_parts(_nullify_non_finite)

    def get_first_rows(self, name: str, count: int | None) -> pl.DataFrame:
        """Return the first `count` rows of the table `name`, or all rows if `count` is None.

        Of a `Dataset`, only the necessary blocks are read. Raises KeyError if there is no such
        table.
        """
        if isinstance(table := self.tables[name], pl.DataFrame):
            return table[:count]
        return _collect_rows(self.iter_frames(name), count)

    def __repr__(self) -> str:
        first_rows = self.get_first_rows(self.main_table_name, 10)
        return f"{self.job}: {self.row_counts}\n{self.summary}\n{first_rows}"

    def _repr_html_(self) -> str | None:
        """Return the tables, notes and chart for a notebook. With None, it shows `repr`."""
        return self.render_html() if self.render_html else None


def build_case_variant_notes(result: Result, keys: Sequence[str]) -> list[str]:
    """Return a note for each of the main table's columns `keys` with values that differ in case.

    `North` and `NORTH` may or may not mean one group, so they are reported and not merged.
    """
    table = result.tables[result.main_table_name]
    if not isinstance(table, pl.DataFrame) or len(table) > _MAX_CASE_CHECK_ROWS:
        return []
    notes = []
    for column in table.select(pl.selectors.string()):
        if column.name.lower() in map(str.lower, keys):
            values = column.alias("value").unique().drop_nulls().sort()
            lowercase_values = values.str.to_lowercase()
            if len(variants := values.filter(lowercase_values.is_duplicated())):
                examples = values.filter(lowercase_values == variants[0].lower()).to_list()
                notes.append(
                    f"{column.name} has values that differ only in case, such as {examples}."
                )
    return notes


def _slice_table(table: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return table.iter_slices(_BLOCK_ROWS) if len(table) else iter([table])


def _collect_rows(frames: Iterator[pl.DataFrame], count: int | None) -> pl.DataFrame:
    """Return the first `count` rows of `frames`, or all if it is None, reading no further."""
    first_frames: list[pl.DataFrame] = []
    for frame in frames:
        first_frames.append(frame)
        if count is not None and sum(map(len, first_frames)) >= count:
            break
    return pl.concat(first_frames, how="vertical_relaxed")[:count]


def _nullify_non_finite(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with null in place of NaN and infinite values."""
    floats = pl.selectors.float()
    return table.with_columns(pl.when(floats.is_finite()).then(floats))


def _convert_to_builtins(value: Any) -> Any:
    """Convert NumPy values to Python's, tuples to lists, and NaN and infinity to None."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _convert_to_builtins(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtins(member) for member in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
