"""States past the memory limit: their hash partitions go to scratch files, and are finished apart.

It relies only on `State.partition_by_key`, as reducers do, so every keyed state has it.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from foldstat.core import memory
from foldstat.engine.scratch_files import PartitionFile
from foldstat.reducers import state as states
from foldstat.reducers.state import NestedAccumulator

_MIN_PARTITIONS, _MAX_PARTITIONS = 32, 1024
_UNKNOWN_SIZE_PARTITIONS = 256
_MIN_PARTITION_BYTES = 1 << 17
# If every row is a group, a state is about this many times the size of the input's text.
_MAX_EXPANSION = 8


@dataclass(frozen=True)
class SpillPolicy:
    """Attributes:
    scratch: The URI of a directory that every task of the run can read.
    limit_bytes: The memory of this process.
    partition_count: It is the same in all tasks, and a multiple of the reducers' bucket count.
    """

    scratch: str
    limit_bytes: int
    partition_count: int

    @property
    def state_bytes(self) -> int:
        return memory.compute_state_bytes(self.limit_bytes)

    def is_worth_a_file(self, size_bytes: int) -> bool:
        """Return whether a state of that size has partitions that are efficient to read."""
        return size_bytes >= self.partition_count * _MIN_PARTITION_BYTES

    def write_partitions(self, state: Any) -> PartitionFile:
        partitions = states.partition_state(state, self.partition_count)
        return PartitionFile.from_values(partitions, self.scratch)

    def finish_partitions(
        self,
        files: Sequence[PartitionFile],
        finish: Callable[[Any, int], Any],
        worker_count: int = 1,
    ) -> Any:
        """Merge each partition of `files`, call `finish` on it and its index, and merge those.

        Raises FoldstatError if one partition, or all that is finished, does not fit in memory.
        """
        files = [part for file in files for part in self._conform_file(file)]
        indexes = sorted({index for file in files for index in file.ranges})

        def finish_partition(index: int) -> Any:
            accumulator = NestedAccumulator()
            for file in files:
                if index in file.ranges:
                    accumulator.add(file.read_value(index))
                    self._validate_size("one partition of the groups", accumulator)
            return finish(accumulator.build_state(), index)

        sizes = [sum(file.count_bytes(index) for file in files) for index in indexes]
        thread_count = max(1, min(worker_count, self.state_bytes // max([1, *sizes])))
        total = NestedAccumulator()
        with ThreadPoolExecutor(thread_count) as pool:
            for finished in pool.map(finish_partition, indexes, buffersize=thread_count):
                total.add(finished)
                self._validate_size("this job's result", total)
        return total.build_state()

    def _conform_file(self, file: PartitionFile) -> list[PartitionFile]:
        """Return `file`, written again if a task with another partition count has spilled it."""
        if file.partition_count == self.partition_count:
            return [file]
        batch_size = max(1, len(file.ranges) * self.state_bytes // file.file.size)
        return [
            self.write_partitions(states.merge([file.read_value(index) for index in indexes]))
            for indexes in itertools.batched(file.ranges, batch_size, strict=False)
        ]

    def _validate_size(self, subject: str, accumulator: NestedAccumulator) -> None:
        if accumulator.estimate_bytes() > self.limit_bytes // 2:
            accumulator.compact_state()
            memory.validate_fit(subject, accumulator.estimate_bytes(), self.limit_bytes)


def choose_partition_count(input_bytes: int, limit_bytes: int, bucket_count: int = 1) -> int:
    """Return a multiple of `bucket_count`. `input_bytes` is uncompressed, and 0 if unknown."""
    # Then even the largest possible state has partitions of which several fit in memory.
    count = (
        3 * _MAX_EXPANSION * input_bytes // limit_bytes if input_bytes else _UNKNOWN_SIZE_PARTITIONS
    )
    count = min(_MAX_PARTITIONS, max(_MIN_PARTITIONS, count))
    return -(-count // bucket_count) * bucket_count
