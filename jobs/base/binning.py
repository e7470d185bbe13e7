"""`--range`, `--bins`, `--width` and `--edges`, and the passes that count rows in those bins."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.pooled_years import PooledYears
from foldstat.jobs.base.refunds import build_refund_columns, build_refund_skips
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.passes import JobPlan, Pass, Plan, SinglePassPlan, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
from foldstat.stats.tables.bins import compute_bin_edges, floor_to_multiple
from foldstat.stats.tables.ranking import compute_quotient

BIN = make_internal_name("bin")
DEFAULT_BIN_COUNT = 20
MAX_CELLS = 5_000_000


class BinPreset(NamedTuple):
    """The default bins, and the axis title, of one column."""

    column: str
    low: float
    high: float
    width: float
    axis_title: str


class Binning(OptionGroup):
    """Histograms of the job's `--of`, one for each group. The job must read these columns."""

    def __init__(
        self, job: TableJob, grouping: Grouping, weights: Weights, preset: BinPreset | None = None
    ) -> None:
        super().__init__(job)
        self._grouping, self._weights, self._preset = grouping, weights, preset
        self._pooled_years = PooledYears(job, weights, grouping)
        numbers = option_types.parse_numbers
        job.option("--range", type=numbers, metavar="LOW,HIGH", help="what the bins cover")
        text = f"how many (default: {DEFAULT_BIN_COUNT})"
        job.option("--bins", type=option_types.parse_positive_integer, metavar="N", help=text)
        job.option(
            "--width", type=option_types.parse_number, metavar="W", help="or how wide they are"
        )
        job.option("--edges", type=numbers, metavar="A,B,C", help="or every edge")

    @property
    def is_given(self) -> bool:
        options = self.options
        return bool(options.range or options.bins or options.width or options.edges)

    @property
    def axis_title(self) -> str:
        if self._preset and self.options.of == self._preset.column:
            return self._preset.axis_title
        return self.reader.resolve_name(self.options.of)

    def resolve_options(self, options: Options) -> Options:
        preset = self._preset
        if not preset or options.of != preset.column or options.edges:
            return options
        width = preset.width if options.width is None and not options.bins else options.width
        return copy.replace(options, range=options.range or [preset.low, preset.high], width=width)

    def validate_options(self) -> None:
        options = self.options
        has_equal_bins = options.range or options.bins or options.width
        if (options.edges and has_equal_bins) or (options.bins and options.width):
            raise UsageError("give --edges, --bins or --width, but only one of them")
        for flag, edges in (("--edges", options.edges), ("--range", options.range)):
            if edges and (len(edges) < 2 or edges != sorted(set(edges))):
                raise UsageError(f"{flag} takes rising numbers")
        is_range_wrong = options.range and len(options.range) != 2
        if is_range_wrong or (options.width is not None and options.width <= 0):
            raise UsageError("--range takes two numbers, and --width a positive one")

    def build_columns(self) -> dict[str, Column]:
        keys = self._grouping.build_columns(["low", "high", "n", "weight", "share"])
        values = {VALUE: Column(self.options.of, "number")}
        values |= build_refund_columns(self.reader, self.options.of)
        return keys | values | self._weights.build_columns() | self._pooled_years.build_columns()

    def build_skips(self) -> dict[str, pl.Expr]:
        return build_refund_skips(self.reader, self.options.of)

    def plan_histograms(self, present: Callable[[Result], Result]) -> JobPlan:
        """Return a plan whose result is `present` of the histograms. With known edges it has one
        pass; otherwise a first pass finds the range.
        """
        options = self.options
        if not (options.edges or options.range):
            return self._plan_with_range_pass(present)
        edges = options.edges or self._compute_edges(*options.range)
        return SinglePassPlan(
            self.count_input_rows(edges),
            lambda counts: present(self._tabulate_counts(counts, edges)),
        )

    @step
    def store_rows(self) -> Pass:
        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            return {"range": Moments.of(block, [VALUE]), "rows": block}

        return Pass(prepare, self.build_columns(), self.job.skips(), self.job.rejects())

    @step
    def count_input_rows(self, edges: list[float]) -> Pass:
        def prepare(block: pl.DataFrame) -> KeyedSums:
            return self._count_rows(block, edges, first_bin=-1)

        return Pass(prepare, self.build_columns(), self.job.skips(), self.job.rejects())

    @step
    def count_stored_rows(self, edges: list[float]) -> Pass:
        """The first bin includes its lower edge, which is the minimum."""
        columns = list(self.build_columns())
        return Pass(lambda block: self._count_rows(block, edges, first_bin=0), columns)

    def _plan_with_range_pass(self, present: Callable[[Result], Result]) -> Plan[Result]:
        state = yield self.store_rows()
        low, high = float(state["range"].low.sum()), float(state["range"].high.sum())
        if width := self.options.width:
            low = floor_to_multiple(low, width)
        edges = self._compute_edges(low, high)
        counts = yield self.count_stored_rows(edges).over(state["rows"])
        return present(self._tabulate_counts(counts, edges))

    def _compute_edges(self, low: float, high: float) -> list[float]:
        return compute_bin_edges(
            low, high, self.options.bins or DEFAULT_BIN_COUNT, self.options.width
        )

    def _count_rows(self, block: pl.DataFrame, edges: list[float], first_bin: int) -> KeyedSums:
        indexes = np.searchsorted(edges, block[VALUE].to_numpy()) - 1
        binned = block.with_columns(pl.Series(BIN, indexes.clip(first_bin)))
        weight = self._weights.block_column or 1
        keys = [*self._grouping.names, BIN, *self._pooled_years.build_columns()]
        return KeyedSums.of(binned, keys, n=1, weight=weight)

    def _tabulate_counts(self, counts: KeyedSums, edges: list[float]) -> Result:
        keys, yearly_totals = self._grouping.names, counts.totals()
        totals = KeyedSums.of(yearly_totals, [*keys, BIN], n="n", weight="weight").totals()
        totals = self._pooled_years.divide_totals(totals, ["weight"], yearly_totals).sort(BIN)
        grid = pl.DataFrame({BIN: range(len(edges) - 1), "low": edges[:-1], "high": edges[1:]})
        if keys:
            groups = totals[keys].unique()
            if len(groups) * len(grid) > MAX_CELLS:
                raise InputError(
                    f"{len(groups):,} groups of {len(grid):,} bins are past the limit of "
                    f"{MAX_CELLS:,} rows; is --by an ID?"
                )
            grid = groups.join(grid, how="cross")
        inside = grid.join(totals, [*keys, BIN], "left", nulls_equal=True).sort(BIN)
        weight = pl.col("weight").fill_null(0)
        share = compute_quotient(weight, weight.sum().over(keys or pl.lit(0)))
        inside = inside.select(*keys, "low", "high", pl.col("n").fill_null(0), weight, share=share)
        side = pl.when(pl.col(BIN) < 0).then(pl.lit("below")).otherwise(pl.lit("above"))
        outside = totals.filter(~pl.col(BIN).is_between(0, len(edges) - 2))
        outside = outside.select(*keys, side.alias("outside"), "n", "weight")
        summary = {name: outside.filter(outside=name)["n"].sum() for name in ("below", "above")}
        return Result(
            histogram=sort_by_keys(inside, keys),
            outside=sort_by_keys(outside, keys),
            summary={"n": inside["n"].sum(), **summary},
            notes=[*self._weights.build_notes(), *self._pooled_years.build_notes()],
        )
