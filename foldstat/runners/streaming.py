"""The mrjob step that executes every pass. mrjob uploads this file to the nodes as its script."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import BytesValueProtocol, TextProtocol
from mrjob.step import MRStep

from foldstat.core import memory, wire
from foldstat.engine.finish import finalize_partial
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.protocol import Shard, TaskFailure, combine_shards, decode_text, encode_text
from foldstat.engine.scan import Scan
from foldstat.engine.spill import SpillPolicy
from foldstat.engine.task_spec import TaskConfig, TaskPass
from foldstat.mappers.splits import Split
from foldstat.reducers.state import estimate_value_bytes
from foldstat.runners.partitioning import build_shuffle_key
lazy from foldstat.storage import hdfs, s3

HEARTBEAT_INTERVAL_SECONDS = 60.0
SPARK_MAX_ATTEMPTS_VARIABLE = "FOLDSTAT_SPARK_MAX_ATTEMPTS"
_MAX_SHARD_BYTES = 32 << 20  # Hadoop holds a line in its heap several times over.
type KeyValuePairs = Iterator[tuple[str, str]]


class StreamingTaskJob(MRJob):
    """Mappers read split manifests and emit shards; reducers merge the shards."""

    INPUT_PROTOCOL = BytesValueProtocol  # type: ignore[assignment]
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = TextProtocol  # type: ignore[assignment]

    _bytes_read = 0

    def configure_args(self) -> None:
        MRJob.configure_args(self)
        self.add_file_arg("--task-config", help="the settings of a task that foldstat has started")

    def steps(self) -> list[MRStep]:
        # Each mapper already merges its states, so a combiner would only add a process.
        return [MRStep(mapper=self.mapper, reducer=self.reducer)]

    @cached_property
    def task_config(self) -> TaskConfig:
        task_config: TaskConfig = wire.decode(Path(self.options.task_config).read_bytes())
        return task_config

    @cached_property
    def passes(self) -> list[TaskPass]:
        if self.task_config.hadoop:
            hdfs.set_hadoop_command(self.task_config.hadoop)
        return self.task_config.build_passes()

    def map_pairs(self, pairs: Any, step_num: int = 0) -> KeyValuePairs:
        with self._send_heartbeats():
            yield from MRJob.map_pairs(self, pairs, step_num)

    def reduce_pairs(self, pairs: Any, step_num: int = 0) -> KeyValuePairs:
        with self._send_heartbeats():
            yield from MRJob.reduce_pairs(self, pairs, step_num)

    def mapper(self, key: Any, value: bytes) -> KeyValuePairs:
        splits: list[Split] = []
        try:
            config = self.task_config
            passes = self.passes  # Loads the job's file before the manifest is decoded.
            splits = decode_text(value)
            policy = self._create_spill_policy("map")
            scan = Scan(
                passes, config.scratch, 1, self._report_progress, config.block_bytes, policy
            )
            for pass_group, partial in scan.fold_splits(splits).items():
                partitions = _partition_partial(partial, config.bucket_count, policy)
                for bucket, partition in enumerate(partitions):
                    shuffle_key = build_shuffle_key(pass_group, bucket, config.bucket_count)
                    yield shuffle_key, encode_text(Shard(pass_group, bucket, partition))
        except Exception as error:
            if _is_retryable_error(error, "map"):
                raise
            split_index = splits[0].index if splits else 0
            yield "failure", encode_text(TaskFailure.from_error(error, split_index))

    def reducer(self, key: str, values: Iterable[str]) -> KeyValuePairs:
        try:
            policy = self._create_spill_policy("reduce")
            for record in combine_shards(self._decode_records(values), policy):
                if isinstance(record, Shard) and self.task_config.finish:
                    pass_ = self.passes[record.pass_group[0]]
                    finalize_partial(pass_, record.partial, policy, bucket=record.bucket)
                yield key, encode_text(record)
        except Exception as error:
            if _is_retryable_error(error, "reduce"):
                raise
            yield key, encode_text(TaskFailure.from_error(error))

    def _create_spill_policy(self, stage: str) -> SpillPolicy:
        """Without `--memory`, a task takes half of its container, or its share of the node."""
        config = self.task_config
        container_megabytes = int(os.environ.get(f"mapreduce_{stage}_memory_mb") or 0)
        default_bytes = max(0, container_megabytes << 19) or (
            memory.find_default_limit() // (os.process_cpu_count() or 1)
        )
        return SpillPolicy(
            config.scratch, config.memory_limit or default_bytes, config.partition_count
        )

    def _decode_records(self, values: Iterable[str]) -> Iterator[Any]:
        self.passes  # noqa: B018  Loads the user's job file, which may define a state class.
        for value in values:
            self._report_progress(len(value))
            yield decode_text(value)

    def _report_progress(self, byte_count: int) -> None:
        """Update the task status. Hadoop kills a task that reports nothing for ten minutes."""
        self._bytes_read += byte_count
        self.set_status(f"read {self._bytes_read >> 20} MB")

    @contextmanager
    def _send_heartbeats(self) -> Iterator[None]:
        """Update the task status periodically, as long as the process uses CPU time.

        A long model fit reads no input. A hung task uses no CPU time, so Hadoop can still kill it.
        """

        def report_cpu_activity() -> None:
            previous_cpu_seconds = time.process_time()
            while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
                cpu_seconds = time.process_time()
                if cpu_seconds - previous_cpu_seconds > HEARTBEAT_INTERVAL_SECONDS / 100:
                    self.set_status("computing")
                previous_cpu_seconds = cpu_seconds

        stop_event = threading.Event()
        threading.Thread(target=report_cpu_activity, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()


def _partition_partial(
    partial: PartialAggregate, bucket_count: int, policy: SpillPolicy
) -> list[PartialAggregate]:
    """Return each bucket's part of `partial`, as a file's name if one is too long for a line."""
    if estimate_value_bytes(partial.state) <= _MAX_SHARD_BYTES * bucket_count:
        partitions = partial.partition_by_key(bucket_count)
        if all(estimate_value_bytes(part.state) <= _MAX_SHARD_BYTES for part in partitions):
            return partitions
    partial.spill_state(policy)
    return partial.partition_by_key(bucket_count)


def _is_retryable_error(error: Exception, stage: str) -> bool:
    """Return whether `error` may be transient, and this task has another attempt.

    The last attempt emits the error as output instead, so that the user sees it. `stage` is "map"
    or "reduce".
    """
    return _has_further_attempt(stage) and isinstance(error, OSError | s3.MissingCredentialsError)


def _has_further_attempt(stage: str) -> bool:
    if (pyspark := sys.modules.get("pyspark")) and (context := pyspark.TaskContext.get()):
        return bool(context.attemptNumber() + 1 < int(os.environ[SPARK_MAX_ATTEMPTS_VARIABLE]))
    jobconf = os.environ  # Hadoop Streaming exports the job's configuration to the environment.
    if jobconf.get("mapreduce_framework_name") != "yarn":
        return False
    attempt_index = int(jobconf.get("mapreduce_task_attempt_id", "_0").rpartition("_")[2])
    max_attempts = int(jobconf.get(f"mapreduce_{stage}_maxattempts", 4))
    return attempt_index + 1 < max_attempts


if __name__ == "__main__":
    StreamingTaskJob.run()
