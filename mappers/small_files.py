"""Batches of small files, each parsed as one chunk because every chunk has a fixed cost."""

from collections.abc import Sequence

from foldstat.mappers.parsing.delimited import find_complete_records
from foldstat.mappers.parsing.encoding import BOM
from foldstat.mappers.parsing.scanner import count_lines
from foldstat.mappers.splits import Split
from foldstat.storage.base import is_local
from foldstat.storage.resolve import get_store

_MAX_SMALL_FILE_BYTES = 512 << 10
_MAX_BATCH_BYTES = 4 << 20
_MAX_BATCH_FILES = 256


def batch_splits(splits: Sequence[Split], block_bytes: int) -> list[list[Split]]:
    """Return `splits` in order, with consecutive small files of equal layout in one batch."""
    batches: list[list[Split]] = []
    remaining_bytes = 0
    for split in splits:
        is_small = _is_small_file(split)
        if (
            is_small
            and split.input_file.size <= remaining_bytes
            and len(batches[-1]) < _MAX_BATCH_FILES
            and (split.group, split.layout) == (batches[-1][0].group, batches[-1][0].layout)
        ):
            batches[-1].append(split)
        else:
            batches.append([split])
            remaining_bytes = min(block_bytes, _MAX_BATCH_BYTES) if is_small else 0
        remaining_bytes -= split.input_file.size
    return batches


def read_batch(splits: Sequence[Split]) -> tuple[bytes, list[int]] | None:
    """Return the files' records as one chunk, and each file's line count after its header.

    Returns None if a file ends inside quotes, since its last record would span two files.
    """
    bodies = []
    line_counts = []
    for split in splits:
        file = split.input_file.file
        body = get_store(file.uri).read(file, split.layout.head_bytes, file.size).removeprefix(BOM)
        if body and not body.endswith(b"\n"):
            body += b"\n"
        if find_complete_records(body, split.layout) < len(body):
            return None
        bodies.append(body)
        line_counts.append(count_lines(body))
    return b"".join(bodies), line_counts


def _is_small_file(split: Split) -> bool:
    input_file = split.input_file
    return (
        split.end is None
        and input_file.container_format == "plain"
        and not (split.layout.encoding or split.layout.samples_ids or split.layout.record_bytes)
        and 0 < input_file.size <= _MAX_SMALL_FILE_BYTES
        and is_local(input_file.file.uri)
    )
