"""The interface between the driver and an execution back end."""

import os
import signal
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from mrjob.job import MRJob

from foldstat.core import memory
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.scan import PassGroupKey
from foldstat.engine.spill import SpillPolicy, choose_partition_count
from foldstat.engine.task_spec import TaskPass
from foldstat.mappers.splits import Split
from foldstat.storage.input_files import InputFile
from foldstat.storage.streams import ProgressCallback
from foldstat.storage.temporary import create_scratch_directory


class Runner(ExitStack):
    """Runs passes over splits. Leaving its `with` block releases its resources."""

    reads_pipes = False
    is_cluster = False  # Whether its tasks may run on other machines.

    def __init__(self, launcher: MRJob) -> None:
        super().__init__()
        if hasattr(signal, "siginterrupt"):
            # Polars' handler restarts system calls, which would delay Ctrl-C until a task ends.
            signal.siginterrupt(signal.SIGINT, True)
        self.launcher = launcher
        self.options: Any = launcher.options
        self.worker_count: int = self.options.workers or self.options.num_cores or _count_cores()
        self.block_bytes: int | None = self.options.block_bytes

    @cached_property
    def memory_limit(self) -> int:
        """The bytes that the launcher, and its tasks on the same machine, may use together."""
        return int(self.options.memory_limit or memory.find_default_limit())

    def create_spill_policy(self, input_bytes: int) -> SpillPolicy:
        """Return the policy for states that are merged in the launcher."""
        partition_count = choose_partition_count(input_bytes, self.memory_limit)
        return SpillPolicy(self.scratch_directory, self.memory_limit, partition_count)

    @cached_property
    def local_scratch_directory(self) -> str:
        """The path of a local temporary directory, which is deleted when the runner exits."""
        path = str(self.enter_context(create_scratch_directory(self.options.local_tmp_dir)))
        self.callback(self._delete_stored_rows, os.path.join(path, "rows"))
        return path

    def _delete_stored_rows(self, directory: str) -> None:
        """Delete the files in `directory` in parallel, since freeing their pages is CPU-bound."""
        with suppress(OSError), ThreadPoolExecutor(self.worker_count) as pool:
            list(pool.map(os.unlink, [entry.path for entry in os.scandir(directory)]))

    @property
    def scratch_directory(self) -> str:
        """The path or URI of a directory that the launcher and every task can write to."""
        return self.local_scratch_directory

    def stage_input_file(self, input_file: InputFile) -> InputFile:
        """Return `input_file`, or a copy of it if the tasks cannot read the original."""
        return input_file

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        """Return the size of one split, for an input of `total_bytes`."""
        raise NotImplementedError

    def describe_plan(self, splits: Sequence[Split]) -> dict[str, Any]:
        """Return the runner's part of the `--dry-run` output. It must write nothing."""
        return {"workers": self.worker_count}

    def run_passes(
        self,
        passes: Sequence[TaskPass],
        splits: Sequence[Split],
        finish: bool,
        progress: ProgressCallback,
    ) -> dict[PassGroupKey, list[PartialAggregate]]:
        """Return the merged partitions of each pass group; with `finish`, after `Pass.finish`.

        Every partition lists the splits that were merged into it.
        Raises UnsplittableInputError if a byte range cannot be parsed independently.
        """
        raise NotImplementedError


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
