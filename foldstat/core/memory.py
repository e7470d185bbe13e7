"""The memory that a run may use, and how it is divided."""

import os
from contextlib import suppress
from pathlib import Path

from foldstat.core.errors import FoldstatError

MIN_LIMIT_BYTES = 256 << 20
_PROGRAM_BYTES = 150 << 20  # The interpreter and the libraries.
# Merging, partitioning or sorting a state makes about two more copies of it.
_COPIES_PER_STATE = 3
# Each worker has several blocks at a time, and parsed rows take more bytes than their text.
_BYTES_PER_BLOCK_BYTE = 24
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def find_default_limit() -> int:
    """Return half of the bytes that the machine, or the control group of this process, allows."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _list_limit_files():
        with suppress(OSError, ValueError):  # Without a limit, the file is absent or holds "max".
            limits.append(int(path.read_text()))
    return max(MIN_LIMIT_BYTES, min(limits) // 2)


def compute_state_bytes(limit_bytes: int) -> int:
    """Return the size that all states together may reach in memory."""
    return max(limit_bytes - _PROGRAM_BYTES, limit_bytes // 4) // _COPIES_PER_STATE


def compute_block_bytes(limit_bytes: int, worker_count: int) -> int:
    """Return the size that a block of input may have: a power of two, of at least 1 MB."""
    return 1 << max(20, (limit_bytes // worker_count // _BYTES_PER_BLOCK_BYTE).bit_length() - 1)


def validate_fit(subject: str, size_bytes: int, limit_bytes: int) -> None:
    """Raise FoldstatError if `subject`, which cannot be divided, is too large to work on."""
    if 2 * size_bytes > limit_bytes:
        raise FoldstatError(
            f"{subject} needs over {format_size(2 * size_bytes)} of memory, and the limit is "
            f"{format_size(limit_bytes)}; raise --memory, or use fewer rows or groups"
        )


def format_size(byte_count: int) -> str:
    """Return `byte_count` as `--memory` takes it.

    >>> format_size(300 << 20), format_size(3 << 29)
    ('300MB', '1.5GB')
    """
    return f"{byte_count >> 20}MB" if byte_count < 1 << 30 else f"{byte_count / (1 << 30):.3g}GB"


def _list_limit_files() -> list[Path]:
    """Return the files that may limit this process, in cgroup versions 2 and 1."""
    paths = [_CGROUP_ROOT / "memory.max", _CGROUP_ROOT / "memory" / "memory.limit_in_bytes"]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            for group in (own_group := Path(name.lstrip("/")), *own_group.parents):
                if not controllers:
                    paths.append(_CGROUP_ROOT / group / "memory.max")
                elif "memory" in controllers:
                    paths.append(_CGROUP_ROOT / "memory" / group / "memory.limit_in_bytes")
    return paths
