"""Byte ranges of a local file, mapped from the page cache instead of copied."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from foldstat.core.errors import FoldstatError
from foldstat.storage.base import File
from foldstat.storage.local import LocalStore
lazy from foldstat.core import mapping_guard

_NEEDS_GUARD = sys.platform != "win32"  # Windows refuses to truncate a mapped file.


class _Mapping(mmap.mmap):
    guard_slot: int | None = None

    def __del__(self) -> None:
        """Runs before the range is unmapped, unlike the callback of a weak reference."""
        if self.guard_slot is not None:
            mapping_guard.release_slot(self.guard_slot)


def map_range(file: File, start: int, end: int) -> memoryview:
    """Return the bytes from `start` to `end`. Use them only inside `validate_mapped_reads`."""
    offset = start - start % mmap.ALLOCATIONGRANULARITY
    with LocalStore().open(file) as stream:
        mapping = _Mapping(stream.fileno(), end - offset, access=mmap.ACCESS_READ, offset=offset)
    if _NEEDS_GUARD:
        mapping.guard_slot = mapping_guard.guard_mapping(np.frombuffer(mapping, np.uint8))
    return memoryview(mapping)[start - offset :]


@contextmanager
def validate_mapped_reads(file: File) -> Iterator[None]:
    """Raise an error if `file` changed, or a mapping was unreadable, during the `with` block.

    That error replaces any raised by the block, which the invalid bytes may have caused.
    """
    fault_count = mapping_guard.get_fault_count() if _NEEDS_GUARD else 0
    try:
        yield
    finally:
        LocalStore().open(file).close()
        if _NEEDS_GUARD and mapping_guard.get_fault_count() > fault_count:
            raise FoldstatError(f"{file.name}: an I/O error occurred while it was being read")
