"""`--live`: a one-pass job over a pipe that may never end, with its result at intervals."""

import itertools
import math
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from foldstat.core.errors import InputError, UsageError
from foldstat.core.options import Options
from foldstat.engine.context import PlanContext
from foldstat.engine.dataset import Dataset
from foldstat.engine.driver import Driver, schedule_pass
from foldstat.engine.partial import PartialAccumulator, PartialAggregate, validate_reject_count
from foldstat.engine.result import Result
from foldstat.engine.scan import Scan
from foldstat.job.live_display import ResultCallback, open_display
from foldstat.mappers.parsing.block import ChunkParseError, Layout
from foldstat.mappers.pipe_buffer import PipeBuffer
from foldstat.output import files
from foldstat.output.messages import sanitize_message
from foldstat.passes import Input, SinglePassPlan
from foldstat.reducers.row_counts import RowCounts
from foldstat.storage.resolve import is_stream

if TYPE_CHECKING:
    from foldstat.job.base import Job

MAX_STATE_BYTES = 256 << 20
# A window advances in steps of at most its length divided by this, or of one interval.
_SLICES_PER_WINDOW = 100
_MIN_SCHEMA_SAMPLE_LINES = 20  # A smaller sample may lack a column that later lines have.


class OnlineAggregator(Protocol):
    """Consumes the older part of a job's state, so that the state does not grow."""

    def consume_state(self, state: Any) -> Any:
        """Consume the complete part of `state`, and return the remainder."""

    def build_result(self) -> Result: ...


@runtime_checkable
class OnlineJob(Protocol):
    def create_online_aggregator(self) -> OnlineAggregator | None: ...


def run_live(job: Job, driver: Driver) -> None:
    """Aggregate the pipe of `job` until it ends, and show the result every `--live` seconds.

    Raises UsageError if the job or its options do not support `--live`, and InputError for
    unreadable input or a state larger than MAX_STATE_BYTES.
    """
    _validate_live_options(job.options)
    pipe = PipeBuffer.from_path((job.options.args or ["-"])[0])
    deadlines = _generate_deadlines(job.options.live)
    layout = _bind_input(job, driver, pipe, deadlines)
    aggregation = LiveAggregation(job, driver, layout, pipe.name)
    pipe.discard_header(layout.head_bytes)
    with open_display(job.stdout, job.options) as show_result:
        # The first interval has elapsed in `_bind_input`.
        for deadline in itertools.chain([0.0], deadlines):
            while True:
                aggregation.add_records(pipe.take_records(aggregation.layout, deadline))
                if pipe.is_exhausted or time.monotonic() >= deadline:
                    break
            aggregation.evict_expired_slices()
            if aggregation.has_unreported_changes or pipe.is_exhausted:
                aggregation.report_result(show_result, pipe.is_exhausted)
            if pipe.is_exhausted:
                return


class LiveAggregation:
    """The running state of a job. With `--live-window`, it is sliced by time of arrival."""

    def __init__(self, job: Job, driver: Driver, layout: Layout, input_name: str) -> None:
        """Raises UsageError if `job` needs several passes or stores rows."""
        self.job = job
        self.layout = layout
        self.has_unreported_changes = True
        self._input_name = input_name
        self._runner = driver.runner
        self._plan = _get_single_pass_plan(job)
        self._scan = Scan([schedule_pass(job, self._plan.scan, is_single_pass=True).task_pass], "")
        empty_state = self._scan.build_empty_state(0)
        members = empty_state.values() if isinstance(empty_state, dict) else [empty_state]
        if any(isinstance(member, Dataset) for member in members):
            raise UsageError(
                f"--live shows a summary, and {job.get_name()} keeps or writes every row"
            )
        self._empty_partial = PartialAggregate(empty_state)
        self._window_seconds: float = job.options.live_window or math.inf
        self._aggregator: OnlineAggregator | None = None
        if isinstance(job, OnlineJob) and not job.options.live_window:
            self._aggregator = job.create_online_aggregator()
        self._slices: deque[tuple[float, PartialAccumulator]] = deque()  # With their start times.
        self._reject_counts = RowCounts()  # Of the entire stream, regardless of the window.
        self._line_count = layout.head_lines
        self._chunk_indices = itertools.count()

    def add_records(self, records: bytes) -> None:
        """Add `records` to the newest slice.

        Raises InputError if they cannot be parsed, or if the rejects exceed `--max-rejects`.
        """
        if not records:
            return
        try:
            chunk = self._scan.fold_chunk(records, self.layout, (0, next(self._chunk_indices)))
        except ChunkParseError as error:
            raise InputError(f"{self._input_name}: {error}") from error
        partial = chunk.partials[0]
        for reject in partial.row_counts.rejects:
            reject.file = self._input_name
            reject.line += self._line_count
        self._reject_counts.rejects += partial.row_counts.rejects
        validate_reject_count(self._reject_counts, self.job.options.max_rejects)
        self.layout = chunk.layout
        self._line_count += chunk.line_count
        now = time.monotonic()
        slice_seconds = self._window_seconds / _SLICES_PER_WINDOW
        if not self._slices or now - self._slices[-1][0] > slice_seconds:
            self._slices.append((now, PartialAccumulator()))
        self._slices[-1][1].add_partial(partial)
        self.has_unreported_changes = True

    def evict_expired_slices(self) -> None:
        while self._slices and time.monotonic() - self._slices[0][0] > self._window_seconds:
            self._slices.popleft()
            self.has_unreported_changes = True

    def report_result(self, show_result: ResultCallback, is_final: bool) -> None:
        """Write the current result to the job's output files, and pass it to `show_result`.

        Raises InputError if `is_final` and the data allows no result, or if not `is_final` and
        the state exceeds MAX_STATE_BYTES.
        """
        slice_totals = [accumulator.build_total() for _, accumulator in self._slices]
        partial = PartialAggregate.merge([self._empty_partial, *slice_totals])
        try:
            result = self._build_result(partial)
        except InputError as error:  # Such as too few rows so far.
            if is_final:
                raise
            result = Result(notes=[f"No result yet: {error}"])
            result.job = self.job.get_name()
            result.row_counts = partial.row_counts
        else:
            files.write_targets(result, self.job.options, self.job.list_input_names())
        show_result(result, is_final)
        self.has_unreported_changes = False
        shutil.rmtree(os.path.join(self._runner.scratch_directory, "rows"), ignore_errors=True)
        if not is_final and sum(total.estimate_bytes() for total in slice_totals) > MAX_STATE_BYTES:
            raise InputError(
                f"the running state exceeds the limit of {MAX_STATE_BYTES >> 20} MB, since it "
                "grows with each distinct value; a short enough --live-window discards old ones"
            )

    def _build_result(self, partial: PartialAggregate) -> Result:
        job = self.job
        # A driver records every file that it has read, so each result gets a new one.
        driver = Driver(self._runner)
        job.context = PlanContext(job.context.input, driver.catalog)
        if not self._aggregator:
            return driver.resume_job(job, self._plan, partial)
        job.context.record_pass(job.context.input, partial.row_counts)
        accumulator = PartialAccumulator()
        accumulator.add_partial(
            partial.replace(state=self._aggregator.consume_state(partial.state))
        )
        self._slices = deque([(time.monotonic(), accumulator)])
        return job.finalize_result(self._aggregator.build_result())


def _validate_live_options(options: Options) -> None:
    if options.live_window and options.live_window < options.live:
        raise UsageError("--live-window must be at least as long as --live")
    if len(options.args) > 1 or not all(map(is_stream, options.args)):
        raise UsageError("--live reads one pipe; for a file: tail -n +1 -f FILE | foldstat …")
    conflicts = {
        "-r": options.runner not in (None, "embedded"),
        "a single stage": options.run_mapper or options.run_combiner or options.run_reducer,
        "--dry-run": options.dry_run,
        "--sheet": options.sheet,
        "--format csv": options.format == "csv",
    }
    for name, is_set in conflicts.items():
        if is_set:
            raise UsageError(f"--live does not go with {name}")


def _get_single_pass_plan(job: Job) -> SinglePassPlan:
    plan = job.plan()
    if not isinstance(plan, SinglePassPlan):
        raise UsageError("--live is for one pass over the data, and this run needs several")
    return plan


def _generate_deadlines(interval_seconds: float) -> Iterator[float]:
    """Yield the monotonic time at which each result is due.

    Each is at least half an interval away, so that there is time to read after a slow result.
    """
    deadline = time.monotonic()
    while True:
        deadline = max(deadline + interval_seconds, time.monotonic() + interval_seconds / 2)
        yield deadline


def _bind_input(job: Job, driver: Driver, pipe: PipeBuffer, deadlines: Iterator[float]) -> Layout:
    """Wait for the first rows of `pipe`, bind `job` to a source for them, and return the layout.

    It retries after an InputError until the pipe ends, its buffer is full, or the sample has more
    than _MIN_SCHEMA_SAMPLE_LINES lines. Raises UsageError for text that needs transcoding.
    """
    options = vars(job.options)
    previous_message = ""
    while True:
        sample = pipe.peek_head(next(deadlines))
        if not sample.head.strip() and not pipe.has_ended:
            continue
        try:
            source = job.source.from_options(options, [sample])
            source = source.load_side_inputs(options, driver.catalog.find_files, [])
            layout: Layout = source.detect_layout(sample)
            if layout.encoding:
                raise UsageError("--live reads UTF-8 with LF line ends; convert it in the pipe")
            if sample.head[layout.head_bytes :].strip() or pipe.has_ended:
                job.bind_context(PlanContext(Input(source, [sample]), driver.catalog))
                schedule_pass(job, _get_single_pass_plan(job).scan, is_single_pass=True)
                return layout
        except InputError as error:
            if (
                pipe.has_ended
                or pipe.is_full
                or sample.head.count(b"\n") > _MIN_SCHEMA_SAMPLE_LINES
            ):
                raise
            message = str(error)
            if message != previous_message and not job.options.quiet:
                print(
                    f"waiting for more rows: {sanitize_message(message)}",
                    file=sys.stderr,
                    flush=True,
                )
            previous_message = message
