"""A one-pass job as one mrjob step: its mapper, combiner and reducer.

They serve `--mapper | sort | --reducer`, a bare Hadoop Streaming command and `make_runner`. All
lines have one key, so they go to one reducer however many Hadoop starts.
"""

import io
import os
import secrets
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from foldstat.core.errors import FoldstatError, InputError, UsageError
from foldstat.core.options import OptionScope
from foldstat.core.wire import Record
from foldstat.engine.context import InputCatalog, PlanContext, read_layouts
from foldstat.engine.driver import Driver, merge_partitions, schedule_pass
from foldstat.engine.partial import PartialAggregate, locate_rejects, validate_reject_count
from foldstat.engine.protocol import (
    Shard,
    TaskFailure,
    collect_partitions,
    combine_shards,
    decode_text,
    encode_text,
)
from foldstat.engine.scan import Scan
from foldstat.job import hadoop_input
from foldstat.job.reporting import validate_run, write_notes, write_result
from foldstat.mappers.source import Source
from foldstat.mappers.splits import Split, UnsplittableInputError, plan_splits
from foldstat.passes import Input, SinglePassPlan
from foldstat.reducers.row_counts import RowCounts
from foldstat.runners.embedded import EmbeddedRunner

if TYPE_CHECKING:
    from foldstat.job.base import Job

_BUCKET_COUNT = 8  # To keep the lines of a large state short.
KEY = "foldstat"
ROW_COUNTERS = "foldstat rows"
SKIP_COUNTERS = "foldstat skipped rows"


class SplitManifest(Record):
    """One input record of a mapper: some splits, and the source that reads them."""

    source: Source
    splits: list[Split]


class RecordProtocol:
    """An mrjob protocol for lines of `KEY<TAB>base64`. A blank line has the value None."""

    def read(self, line: bytes) -> tuple[str, Any]:
        if not line.strip():
            return KEY, None
        key, _, value = line.partition(b"\t")
        if key != KEY.encode():
            raise InputError("--combiner and --reducer read the output of --mapper, not raw data")
        return KEY, decode_text(value)

    def write(self, key: str, value: Record) -> bytes:
        return f"{key}\t{encode_text(value)}".encode()


def map_input(job: Job, step_number: int) -> None:
    """Run the mapper on one manifest of the job's input files or standard input."""
    with EmbeddedRunner(job) as runner:
        catalog = InputCatalog(runner)
        hadoop_uri = "" if job.options.args else hadoop_input.get_input_uri()
        names = [hadoop_uri] if hadoop_uri else job.options.args
        job.validate_usage()
        data = catalog.open_input(job.source, names, vars(job.options))
        files = read_layouts(data.source, data.files)
        if hadoop_uri:
            splits = [hadoop_input.create_stdin_split(catalog, *files[0])]
        else:
            splits = plan_splits(files, None)
        pairs = [(KEY, SplitManifest(data.source, splits))]
        try:
            for key, value in job.map_pairs(pairs, step_number):
                _write_record(job, key, value)
        except UnsplittableInputError:
            reason = "it has quoted line breaks, or a second header"
            raise hadoop_input.build_corruption_error(hadoop_uri, reason) from None


def map_manifest(job: Job, manifest: object) -> Iterator[tuple[str, Shard]]:
    """Scan the splits of `manifest`, and yield the `_BUCKET_COUNT` partitions of their state.

    Raises UsageError unless `manifest` is a `SplitManifest`, and InputError for too many rejects.
    """
    if not isinstance(manifest, SplitManifest):
        raise UsageError(
            "`mapper` takes a manifest of splits, not a line of data; give the data to "
            "sandbox(stdin=...) and call run_mapper(), or call `prepare` with a frame"
        )
    with EmbeddedRunner(job) as runner:
        data = Input(manifest.source, [split.input_file for split in manifest.splits])
        plan = bind_single_pass(job, data, InputCatalog(runner))
        task_pass = schedule_pass(job, plan.scan, is_single_pass=True).task_pass
        scan = Scan([task_pass], "", runner.worker_count, block_bytes=runner.block_bytes)
        partial = scan.fold_splits(manifest.splits).get((0, 0), PartialAggregate())
    locate_rejects(partial, manifest.splits)
    validate_reject_count(partial.row_counts, job.options.max_rejects)
    _increment_counters(job, RowCounts(), partial.row_counts)
    partial.splits = [(secrets.randbits(62), 0)]  # A mapper ID, to detect lost or repeated lines.
    for bucket, partition in enumerate(partial.partition_by_key(_BUCKET_COUNT)):
        shard = Shard((0, 0), bucket, partition)
        if not bucket:
            signature = (_build_signature(job), tuple(scan.fields))
            shard.mapper_contexts = [(signature, manifest.source)]
        yield KEY, shard


def combine_states(values: Iterable[Any]) -> Iterator[tuple[str, Shard | TaskFailure]]:
    for item in combine_shards(value for value in values if value is not None):
        yield KEY, item


def reduce_states(job: Job, values: Iterable[Any]) -> Iterator[tuple[None, str]]:
    """Merge the shards `values`, and yield the text of the result.

    Raises InputError if there is no state, and UsageError if the stages' signatures differ.
    """
    items = [item for _, item in combine_states(values)]
    if not items and "mapreduce_task_id" in os.environ:
        return  # One of the reducers to which Hadoop sent no key.
    partitions = collect_partitions(items, _BUCKET_COUNT).get((0, 0), [])
    contexts = [
        context for item in items if isinstance(item, Shard) for context in item.mapper_contexts
    ]
    if not contexts:
        raise InputError("--reducer got no state from a --mapper")
    mapper_ids = sorted(
        {mapper_id for partition in partitions for mapper_id, _ in partition.splits}
    )
    (signature, _), source = contexts[0]
    with EmbeddedRunner(job) as runner:
        driver = Driver(runner)
        plan = bind_single_pass(job, Input(source, []), driver.catalog)
        if len(contexts) > 1 or signature != _build_signature(job):
            raise UsageError("the stages were run with different jobs, options or kinds of input")
        partial = merge_partitions(partitions, mapper_ids)
        result = driver.resume_job(job, plan, partial)
        write_result(job, result, output := io.BytesIO())
    # A job may skip rows after the merge.
    _increment_counters(job, partial.row_counts, result.row_counts)
    if text := output.getvalue().decode():
        yield None, text.removesuffix("\n")  # mrjob ends each value with a line feed.
    job.stdout.flush()
    write_notes(job, result)


def bind_single_pass(job: Job, data: Input, catalog: InputCatalog) -> SinglePassPlan:
    """Begin a run of `job` on `data`, and return its plan.

    Raises UsageError if the plan needs several passes over the input.
    """
    validate_run(job)
    job.bind_context(PlanContext(data, catalog))
    plan = job.plan()
    if not isinstance(plan, SinglePassPlan):
        stage_flags = ("--mapper", "--combiner", "--reducer")
        arguments = [argument for argument in job.arguments if argument not in stage_flags]
        program = ["foldstat", job.get_name()]
        if not type(job).__module__.startswith("foldstat."):
            program = ["python", job.mr_job_script() or "JOB.py"]
        raise UsageError(
            "this run needs several passes over the data, which one mrjob step cannot make; "
            f"call foldstat.run(), or run: {shlex.join([*program, *arguments])}"
        )
    return plan


@contextmanager
def forward_failure(job: Job) -> Iterator[None]:
    """Write a mapper's error to its output too, since a shell reports only a pipe's last status."""
    try:
        yield
    except FoldstatError as error:
        _write_record(job, KEY, TaskFailure.from_error(error))
        raise


def _build_signature(job: Job) -> str:
    return repr([job.get_name(), job.get_declared_values(OptionScope.STATE)])


def _write_record(job: Job, key: str, value: Record) -> None:
    job.stdout.write(RecordProtocol().write(key, value) + b"\n")


def _increment_counters(job: Job, reported: RowCounts, actual: RowCounts) -> None:
    """Add to Hadoop's counters by how much `actual` differs from what has been `reported`."""
    if job.options.quiet or job.stderr.isatty():
        return
    reported_counts = _build_counters(reported)
    actual_counts = _build_counters(actual)
    for counter in actual_counts | reported_counts:
        difference = actual_counts.get(counter, 0) - reported_counts.get(counter, 0)
        if difference:
            job.increment_counter(*counter, difference)


def _build_counters(row_counts: RowCounts) -> dict[tuple[str, str], int]:
    totals = row_counts.to_dict() | {"skipped": sum(row_counts.skipped.values())}
    return {(ROW_COUNTERS, name): count for name, count in totals.items()} | {
        (SKIP_COUNTERS, reason): count for reason, count in row_counts.skipped.items()
    }
