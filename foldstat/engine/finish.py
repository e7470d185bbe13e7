"""The reduce side of every runner: applies a pass's `finish` to its merged state."""

from typing import Any

from foldstat.engine.dataset import store_frames
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.spill import SpillPolicy
from foldstat.engine.task_spec import TaskPass

_MAX_SHARD_ROW_BYTES = 4 << 20  # A reducer stores more than this, and sends only the file's name.


def finalize_state(pass_: TaskPass, state: Any, scratch_directory: str, bucket: int = 0) -> Any:
    """Apply `pass_.finish` to `state`, a merged partition, and store the frames that it returns."""
    if pass_.finish is None or state is None:
        return state
    return store_frames(pass_.finish(state), scratch_directory, (bucket,))


def finalize_partial(
    pass_: TaskPass,
    partial: PartialAggregate,
    policy: SpillPolicy,
    worker_count: int = 1,
    bucket: int | None = None,
) -> None:
    """Replace the state of `partial`, including what it has spilled, with the finished state.

    In a reducer, `bucket` is the index of the keys that it has.
    """
    if not partial.spills:
        partial.state = finalize_state(pass_, partial.state, policy.scratch, bucket or 0)
        if bucket is not None:
            partial.state = _store_rows(partial.state, policy.scratch, bucket, _MAX_SHARD_ROW_BYTES)
        return
    partial.spill_state(policy)
    files, partial.spills = partial.spills, []

    def finish_partition(state: Any, index: int) -> Any:
        finished_state = finalize_state(pass_, state, policy.scratch, index)
        return _store_rows(finished_state, policy.scratch, index, 0)

    partial.state = policy.finish_partitions(files, finish_partition, worker_count)
    for file in files if bucket is None else ():  # Other reducers read a mapper's file too.
        file.delete_local_file()


def _store_rows(state: Any, scratch: str, index: int, max_bytes: int) -> Any:
    """Return `state` with each `ResultRows` stored, if it has more than `max_bytes`."""
    if isinstance(state, dict):
        return {
            name: _store_rows(member, scratch, index, max_bytes) for name, member in state.items()
        }
    if isinstance(state, ResultRows) and state.estimate_bytes() > max_bytes:
        return state.store_frames(scratch, (index,))
    return state
