"""The base of the runners that use mrjob. A step reads split manifests and writes shards."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from mrjob.job import MRJob

from foldstat.core import wire
from foldstat.core.errors import UsageError
from foldstat.engine.job_code import JobCode
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.protocol import Shard, collect_partitions, decode_text, encode_text
from foldstat.engine.runner import Runner
from foldstat.engine.scan import PassGroupKey
from foldstat.engine.spill import choose_partition_count
from foldstat.engine.task_spec import TaskConfig, TaskPass
from foldstat.mappers.splits import Split, estimate_uncompressed_bytes
from foldstat.runners import mrjob_internals, profiles
from foldstat.runners.partitioning import parse_hash_signature, validate_hash_signatures
from foldstat.runners.streaming import StreamingTaskJob
from foldstat.storage.resolve import get_store
from foldstat.storage.streams import ProgressCallback

MAX_SPLIT_BYTES = 4 << 30  # So that a task's state fits its container, and a retry is cheap.
_MAX_BUCKET_COUNT = 256
_CONCURRENT_TRANSFER_COUNT = 8  # Files uploaded or downloaded at once.
_INPUT_BYTES_PER_BUCKET = 1 << 30
_MIN_INPUT_BYTES_PER_REDUCER = 4 << 20  # Less input does not justify another process.
_ASSUMED_TASK_BYTES = 1 << 30  # The memory of a cluster's task, as far as the launcher knows.


class MrjobRunner(Runner):
    """Runs each pass as a one-step mrjob job, with a separate directory in scratch storage."""

    engine: ClassVar[Any]  # mrjob's runner class.

    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        self._step_count = 0
        self._hash_signatures: set[str] = set()  # Of the tasks of every pass.
        # At DEBUG, mrjob logs the environment, and with it any credentials.
        level = logging.INFO if self.options.verbose else logging.ERROR
        logging.getLogger("mrjob").setLevel(level)
        self.alias: str = self.engine.alias
        runner_options = mrjob_internals.get_runner_options(launcher)
        for name in sorted(runner_options.keys() - self.engine.OPT_NAMES):
            if runner_options[name] not in (None, [], {}):
                raise UsageError(f"--{name.replace('_', '-')} is not an option of -r {self.alias}")
        conf_paths = profiles.resolve_conf_paths(
            self.alias, self.options.profile, self.options.conf_paths
        )
        # The user's mrjob options, for every pass.
        self.settings: dict[str, Any] = {
            **runner_options,
            **mrjob_internals.get_job_settings(launcher),
            "conf_paths": conf_paths,
        }

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        return max(block_bytes, min(-(-total_bytes // self.worker_count), MAX_SPLIT_BYTES))

    def describe_plan(self, splits: Sequence[Split]) -> dict[str, Any]:
        mapper_count = len(self.plan_map_tasks(splits))
        return {"mappers": mapper_count, "reducers": self._count_reducers(splits, mapper_count)}

    def run_passes(
        self,
        passes: Sequence[TaskPass],
        splits: Sequence[Split],
        finish: bool,
        progress: ProgressCallback,
    ) -> dict[PassGroupKey, list[PartialAggregate]]:
        self._step_count += 1
        specs = [(JobCode.from_class(pass_.job_class), pass_.spec) for pass_ in passes]
        pass_name = f"pass-{self._step_count}"
        map_tasks = self.plan_map_tasks(splits)
        reducer_count = self._count_reducers(splits, len(map_tasks))
        size_based_count = estimate_uncompressed_bytes(splits) // _INPUT_BYTES_PER_BUCKET
        buckets_per_reducer = -(-max(2, size_based_count) // reducer_count)
        bucket_count = reducer_count * min(buckets_per_reducer, _MAX_BUCKET_COUNT // reducer_count)

        task_config = TaskConfig(
            specs, self.scratch_directory, bucket_count, finish, self.block_bytes
        )
        task_config.memory_limit = self.options.memory_limit
        if not self.is_cluster:
            task_config.memory_limit = self.memory_limit // self.worker_count
        task_config.partition_count = choose_partition_count(
            estimate_uncompressed_bytes(splits),
            task_config.memory_limit or _ASSUMED_TASK_BYTES,
            bucket_count,
        )
        task_config = self.complete_task_config(task_config)
        config_path = os.path.join(self.local_scratch_directory, f"{pass_name}.bin")
        get_store(config_path).write(config_path, wire.encode(task_config))
        manifest_directory = self.get_manifest_directory(pass_name)
        output_directory = f"{self.scratch_directory}/{pass_name}/output"
        _write_split_manifests(map_tasks, manifest_directory)

        task_job = StreamingTaskJob(["-r", self.alias, "--task-config", config_path])
        settings = mrjob_internals.get_runner_settings(task_job) | self.settings
        settings |= {
            "bootstrap_mrjob": False,
            "check_input_paths": False,
            "local_tmp_dir": self.local_scratch_directory,
        }
        self.launch_step(settings, manifest_directory, output_directory, reducer_count)
        hash_signatures: set[str] = set()
        records = _read_output_records(output_directory, hash_signatures)
        partitions = collect_partitions(records, bucket_count)
        self.validate_partitions(partitions, hash_signatures)
        progress(sum(split.stored_bytes for split in splits))
        return partitions

    def validate_partitions(
        self, partitions: dict[PassGroupKey, list[PartialAggregate]], hash_signatures: set[str]
    ) -> None:
        """Raise FoldstatError if `partitions`, from tasks with `hash_signatures`, cannot merge."""
        self._hash_signatures |= hash_signatures
        has_spills = any(partial.spills for group in partitions.values() for partial in group)
        validate_hash_signatures(self._hash_signatures, merges_in_launcher=has_spills)

    def complete_task_config(self, task_config: TaskConfig) -> TaskConfig:
        """Return `task_config` with the fields that are specific to this runner."""
        return task_config

    def get_manifest_directory(self, pass_name: str) -> str:
        return f"{self.scratch_directory}/{pass_name}/manifests"

    def launch_step(
        self,
        settings: dict[str, Any],
        manifest_directory: str,
        output_directory: str,
        reducer_count: int,
    ) -> None:
        """Run the step to completion. `settings` are the keyword arguments of `engine`."""
        raise NotImplementedError

    def plan_map_tasks(self, splits: Sequence[Split]) -> list[list[Split]]:
        min_task_count = -(-estimate_uncompressed_bytes(splits) // MAX_SPLIT_BYTES)
        return assign_splits_to_tasks(splits, max(self.worker_count, min_task_count))

    def _count_reducers(self, splits: Sequence[Split], mapper_count: int) -> int:
        size_based_count = estimate_uncompressed_bytes(splits) // _MIN_INPUT_BYTES_PER_REDUCER
        return min(self.worker_count, _MAX_BUCKET_COUNT, max(mapper_count, size_based_count))


def assign_splits_to_tasks(splits: Sequence[Split], max_task_count: int) -> list[list[Split]]:
    """Partition `splits` into at most `max_task_count` contiguous groups of similar byte size."""
    sizes = [split.stored_bytes + 1 for split in splits]
    total_size = sum(sizes)
    splits_by_task: dict[int, list[Split]] = {}
    for split, size, end_offset in zip(splits, sizes, itertools.accumulate(sizes), strict=True):
        midpoint = end_offset - size // 2 - 1
        splits_by_task.setdefault(midpoint * max_task_count // total_size, []).append(split)
    return list(splits_by_task.values())


def _write_split_manifests(map_tasks: Sequence[Sequence[Split]], directory: str) -> None:
    def write_manifest(task_index: int) -> None:
        # One line per file, so that each manifest is exactly one task on every runner.
        line = encode_text(map_tasks[task_index]).encode() + b"\n"
        get_store(directory).write(f"{directory}/{task_index:06}", line)

    with ThreadPoolExecutor(_CONCURRENT_TRANSFER_COUNT) as pool:
        list(pool.map(write_manifest, range(len(map_tasks))))


def _read_output_records(directory: str, hash_signatures: set[str]) -> Iterator[Any]:
    """Yield the shards and task failures in the part files of `directory`.

    The signature in each shard's key is added to `hash_signatures`.
    """
    store = get_store(directory)
    files = [
        file
        for file in store.find_files(directory)
        if file.size and os.path.basename(file.uri).startswith("part-")
    ]
    with ThreadPoolExecutor(_CONCURRENT_TRANSFER_COUNT) as pool:
        for data in pool.map(lambda file: store.read(file, 0, file.size), files):
            for line in data.splitlines():
                key, _, value = line.partition(b"\t")
                if isinstance(record := decode_text(value), Shard):
                    hash_signatures.add(parse_hash_signature(key.decode()))
                yield record
