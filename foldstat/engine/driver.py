"""Runs the plans of jobs on a runner. Concurrent passes over the same input share one scan."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from foldstat.core import wire
from foldstat.core.errors import FoldstatError
from foldstat.engine.context import InputCatalog, PlanContext, PlannedJob, read_layouts
from foldstat.engine.dataset import Dataset
from foldstat.engine.finish import finalize_state
from foldstat.engine.partial import (
    PartialAggregate,
    locate_rejects,
    validate_distinct_records,
    validate_reject_count,
    validate_split_coverage,
)
from foldstat.engine.result import Result
from foldstat.engine.runner import Runner
from foldstat.engine.scan import Scan
from foldstat.engine.task_spec import PassSpec, TaskPass
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.splits import Split, UnsplittableInputError, plan_splits
from foldstat.passes import Input, Pass, Plan, SinglePassPlan
from foldstat.reducers import state as states
from foldstat.reducers.row_counts import RowCounts
from foldstat.storage.input_files import InputFile
from foldstat.storage.streams import ProgressCallback, ignore_progress

# Given the bytes to read (0 if unknown), it returns a context in which progress can be reported.
type ProgressFactory = Callable[[int], AbstractContextManager[ProgressCallback]]
type InputFileKey = tuple[str, str]  # A file's URI and zip member.


def create_silent_progress(total_bytes: int) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(ignore_progress)


@dataclass(frozen=True)
class ScheduledPass:
    job: PlannedJob
    task_pass: TaskPass
    data: Input | Dataset
    is_only_input_pass: bool  # Whether it is the scan of a `SinglePassPlan`.


def schedule_pass(job: PlannedJob, request: Pass, is_single_pass: bool) -> ScheduledPass:
    """Build the pass that a plan has requested.

    Raises UsageError for an unknown column before any row is read, and FoldstatError if a
    single-pass plan requests a second pass over input files.
    """
    data = request.data or job.context.input
    reads_input = isinstance(data, Input)
    if is_single_pass and reads_input and job.context.pass_count:
        raise FoldstatError(
            "the `present` of a SinglePassPlan may yield only passes over stored data sets"
        )
    task_pass = PassSpec.from_request(job, request).build_pass(type(job))
    fields = Scan([task_pass], "").fields  # Validates the columns.
    if isinstance(data, Input):
        data.source.validate_fields(fields, data.files)
    return ScheduledPass(job, task_pass, data, is_single_pass and reads_input)


class Driver:
    """Runs jobs, and records what a batch reports about them.

    Attributes:
        line_counts: The line count of each input file that contributes to a result.
        scanned_files: The input files that this run has read.
        seconds_by_job: The wall time by job alias; a shared scan counts for each of its jobs.
    """

    def __init__(
        self, runner: Runner, create_progress: ProgressFactory = create_silent_progress
    ) -> None:
        self.runner = runner
        self.catalog = InputCatalog(runner)
        self._create_progress = create_progress
        self.line_counts: dict[InputFileKey, int] = {}
        self.scanned_files: set[InputFileKey] = set()
        self.seconds_by_job: dict[str, float] = defaultdict(float)

    def run_jobs(self, jobs: Sequence[PlannedJob], is_csv_only: bool = False) -> list[Result]:
        """Open the input of each job, run its plan, and return the results in the same order."""
        plans = []
        for job in jobs:
            with prefix_errors_with_job_names(job):
                job.bind_context(PlanContext(self.open_job_input(job), self.catalog, is_csv_only))
                plans.append(job.plan())
        complete_plans = [
            job.complete_plan(iter(plan)) for job, plan in zip(jobs, plans, strict=True)
        ]
        is_single_pass = [isinstance(plan, SinglePassPlan) for plan in plans]
        return self._run_plans(jobs, complete_plans, is_single_pass)

    def resume_job(
        self, job: PlannedJob, plan: SinglePassPlan, partial: PartialAggregate
    ) -> Result:
        """Return the result of `plan`, given the merged `partial` of a scan that ran elsewhere."""
        scheduled = schedule_pass(job, plan.scan, is_single_pass=True)
        state = finalize_state(scheduled.task_pass, partial.state, self.runner.scratch_directory)
        state = self._finalize_partial(scheduled, partial.replace(state=state))
        return self._run_plans([job], [plan.resume(state)], [True])[0]

    def open_job_input(self, job: PlannedJob) -> Input:
        return self.catalog.open_input(job.source, job.options.args, vars(job.options))

    def read_input(self, passes: Sequence[ScheduledPass], data: Input) -> list[PartialAggregate]:
        """Return each pass's finished partial over `data`."""
        return self.scan_files(passes, read_layouts(data.source, data.files))[0]

    def scan_files(
        self,
        passes: Sequence[ScheduledPass],
        files: Sequence[tuple[InputFile, Layout]],
        group_by_file: bool = False,
    ) -> list[list[PartialAggregate]]:
        """Return one list of finished partials by pass; with `group_by_file`, an unfinished list
        for each file.
        """
        keys = [get_input_file_key(file) for file, _ in files]
        self.scanned_files.update(keys)
        # Cached states will meet those of other files in a later run.
        if passes[0].task_pass.source.samples_record_ids() and (group_by_file or len(files) > 1):
            files = [(file, layout.replace(samples_ids=True)) for file, layout in files]
        files = [(self.runner.stage_input_file(file), layout) for file, layout in files]
        keys_by_id = {id(file): key for (file, _), key in zip(files, keys, strict=True)}
        task_passes = [scheduled.task_pass for scheduled in passes]
        block_bytes = Scan(task_passes, "", block_bytes=self.runner.block_bytes).block_bytes
        split_bytes = self.runner.choose_split_bytes(
            sum(file.stored_bytes for file, _ in files), block_bytes
        )
        try:
            splits = plan_splits(files, split_bytes, group_by_file)
            return self._scan_splits(passes, splits, group_by_file, keys_by_id)
        except UnsplittableInputError:
            splits = plan_splits(files, None, group_by_file)
            return self._scan_splits(passes, splits, group_by_file, keys_by_id)

    def _run_plans(
        self,
        jobs: Sequence[PlannedJob],
        plans: Sequence[Plan[Result]],
        is_single_pass: Sequence[bool],
    ) -> list[Result]:
        """Advance all `plans` together, a pass at a time, and return their results."""
        results: dict[int, Result] = {}
        last_states: dict[int, Any] = dict.fromkeys(range(len(plans)))
        while last_states:
            passes_by_scan: dict[bytes, dict[int, ScheduledPass]] = defaultdict(dict)
            for index, state in last_states.items():
                job = jobs[index]
                with prefix_errors_with_job_names(job), self._measure_time(job):
                    try:
                        request = plans[index].send(state)
                    except StopIteration as stop:
                        results[index] = job.finalize_result(stop.value)
                    else:
                        scheduled = schedule_pass(job, request, is_single_pass[index])
                        passes_by_scan[_build_scan_key(scheduled.data)][index] = scheduled
            last_states = {}
            for passes in passes_by_scan.values():
                scan_jobs = [jobs[index] for index in passes]
                with prefix_errors_with_job_names(*scan_jobs), self._measure_time(*scan_jobs):
                    final_states = self._execute_passes(list(passes.values()))
                last_states.update(zip(passes, final_states, strict=True))
        return [results[index] for index in range(len(jobs))]

    def _execute_passes(self, passes: Sequence[ScheduledPass]) -> list[Any]:
        """Return the final state of each of `passes`, which share their data."""
        data = passes[0].data
        if isinstance(data, Dataset):
            partials = self.scan_files(passes, data.list_input_files())[0]
        else:
            partials = self.read_input(passes, data)
        return list(map(self._finalize_partial, passes, partials, strict=True))

    def _finalize_partial(self, scheduled: ScheduledPass, partial: PartialAggregate) -> Any:
        """Add the row counts of a finished `partial` to the job's, and return the final state.

        Returns the pass's empty state if `partial.state` is None.
        Raises InputError if the rejected rows exceed `--max-rejects`.
        """
        _validate_reject_count(scheduled, partial)
        validate_distinct_records(partial.row_counts)
        scheduled.job.context.record_pass(scheduled.data, partial.row_counts)
        if partial.state is not None:
            return partial.state
        task_pass, scratch = scheduled.task_pass, self.runner.scratch_directory
        return finalize_state(
            task_pass, states.merge([Scan([task_pass], scratch).build_empty_state(0)]), scratch
        )

    @contextmanager
    def _measure_time(self, *jobs: PlannedJob) -> Iterator[None]:
        start = time.perf_counter()
        yield
        for job in jobs:
            self.seconds_by_job[job.alias] += time.perf_counter() - start

    def _scan_splits(
        self,
        passes: Sequence[ScheduledPass],
        splits: list[Split],
        group_by_file: bool,
        keys_by_id: Mapping[int, InputFileKey],
    ) -> list[list[PartialAggregate]]:
        if not splits:
            return [] if group_by_file else [[PartialAggregate() for _ in passes]]
        task_passes = [scheduled.task_pass for scheduled in passes]
        with self._create_progress(sum(split.stored_bytes for split in splits)) as progress:
            partitions = self.runner.run_passes(task_passes, splits, not group_by_file, progress)
        file_names = {split.index: split.input_file.name for split in splits}
        for (index, _), pass_partitions in sorted(partitions.items()):
            locate_rejects(pass_partitions[0], splits)
            _validate_reject_count(passes[index], pass_partitions[0])
            if id_samples := pass_partitions[0].row_counts.id_samples:
                pass_partitions[0].row_counts.id_samples = id_samples.rename(file_names)
        partials_by_group = []
        line_counts = Counter[InputFileKey]()
        for group, group_splits in itertools.groupby(splits, lambda split: split.group):
            expected_indices = [split.index for split in group_splits]
            partitions_by_pass = [
                partitions.pop((index, group), []) for index in range(len(passes))
            ]
            partials_by_group.append(
                [
                    merge_partitions(pass_partitions, expected_indices)
                    for pass_partitions in partitions_by_pass
                ]
            )
            for split_index, line_count in partitions_by_pass[0][0].splits:
                line_counts[keys_by_id[id(splits[split_index].input_file)]] += line_count
        self.line_counts.update(line_counts)
        return partials_by_group


def get_input_file_key(file: InputFile) -> InputFileKey:
    return file.file.uri, file.member


def merge_partitions(
    partitions: Sequence[PartialAggregate], expected_indices: Sequence[int]
) -> PartialAggregate:
    """Return `partitions` as one partial.

    Raises FoldstatError unless each lists every split of `expected_indices` exactly once.
    """
    for partition in partitions or [PartialAggregate()]:
        validate_split_coverage([index for index, _ in partition.splits], expected_indices)
    partition_states = [partition.state for partition in partitions]
    state = partition_states[0] if len(partitions) == 1 else states.merge(partition_states)
    return PartialAggregate(
        state,
        RowCounts.merge([partition.row_counts for partition in partitions]),
        spills=[file for partition in partitions for file in partition.spills],
    )


@contextmanager
def prefix_errors_with_job_names(*jobs: PlannedJob) -> Iterator[None]:
    """In a batch, make an error name the jobs that it is about, unless it names some already."""
    names = [job.alias for job in jobs if job.alias]
    try:
        yield
    except Exception as error:
        if not names or (isinstance(error, FoldstatError) and error.job_names):
            raise
        subject = f"{'jobs' if len(names) > 1 else 'job'} {', '.join(map(repr, names))}"
        if not isinstance(error, FoldstatError | OSError):
            error.add_note(f"in {subject}")
            raise
        error_class = type(error) if isinstance(error, FoldstatError) else FoldstatError
        prefixed_error = error_class(f"{subject}: {error}")
        prefixed_error.job_names = names
        raise prefixed_error from error


def _validate_reject_count(scheduled: ScheduledPass, partial: PartialAggregate) -> None:
    with prefix_errors_with_job_names(scheduled.job):
        validate_reject_count(partial.row_counts, scheduled.task_pass.spec.max_rejects)


def _build_scan_key(data: Input | Dataset) -> bytes:
    """Return a key that is equal for data that one scan can serve."""
    if isinstance(data, Dataset):
        return str(id(data)).encode()
    return wire.encode([data.source.drop_side_inputs(), list(map(get_input_file_key, data.files))])
