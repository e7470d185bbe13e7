"""The warning about a plan that would leave most of a cluster idle."""

import shlex
from collections.abc import Sequence

from foldstat.mappers.splits import Split, estimate_uncompressed_bytes

_MIN_UTILIZATION = 0.5
_MIN_SLOW_SPLIT_BYTES = 256 << 20  # One task reads less than this in seconds.


def describe_idle_slots(
    map_tasks: Sequence[Sequence[Split]], slot_count: int, is_emr: bool
) -> str | None:
    """Return a warning if `map_tasks` keep under half of `slot_count` task slots busy, or None.

    Only EMR bills for idle slots, so on another cluster a small input gets no warning.
    """
    task_bytes = [estimate_uncompressed_bytes(splits) + 1 for splits in map_tasks]
    busy_slot_count = sum(task_bytes) / max(task_bytes)  # The mean until the longest task ends.
    if busy_slot_count >= _MIN_UTILIZATION * slot_count:
        return None
    largest_split = max(
        (split for splits in map_tasks for split in splits),
        key=lambda split: estimate_uncompressed_bytes([split]),
    )
    summary = f"the first pass keeps {busy_slot_count:.0f} of {slot_count} task slots busy"
    single_node_hint = "--profile single runs it on one node, which costs less"
    is_slow = estimate_uncompressed_bytes([largest_split]) >= _MIN_SLOW_SPLIT_BYTES
    input_file = largest_split.input_file
    if not is_slow or largest_split.end or input_file.container_format == "parquet":
        return f"{summary}; {single_node_hint}" if is_emr else None
    stem = input_file.file.name.rpartition("/")[2].partition(".")[0]
    command = shlex.join(["foldstat", "convert", input_file.file.name, "-o", f"{stem}.parquet"])
    return (
        f"{summary}, because one task must read all of {input_file.name}; "
        f"`{command}` writes a file that can be split"
        + (f", or {single_node_hint}" if is_emr else "")
    )
