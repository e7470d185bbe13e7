"""Output targets that are written in place: devices, pipes and links to file descriptors."""

import os
import re
from typing import IO
lazy import fcntl

from foldstat.storage.base import is_local
from foldstat.storage.resolve import is_stream

_MAX_LINK_DEPTH = 40
_DESCRIPTOR_PATH_PATTERN = r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>\d+)"


def is_special_file(target: str) -> bool:
    """Return whether `target` must be written in place, and never renamed over or truncated."""
    if target == "-" or not is_local(target):
        return False
    return is_stream(target) or bool(_match_descriptor_path(target))


def find_own_descriptor(target: str) -> int | None:
    """Return the file descriptor of this process that `target` links to, such as /dev/stdout."""
    match = _match_descriptor_path(target)
    if not match or (match["pid"] and match["pid"] != os.readlink("/proc/self")):
        return None
    return int(match["descriptor"])


def is_writable(target: str) -> bool:
    """Return whether the special file `target` is writable. Opening a FIFO would block."""
    descriptor = find_own_descriptor(target)
    if descriptor is None:
        return os.access(target, os.W_OK)
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except OSError:  # The descriptor is closed.
        return False


def open_special_file(target: str) -> IO[bytes]:
    """Open the special file `target` for writing, without creating or truncating it."""
    descriptor = find_own_descriptor(target)
    if descriptor is None:
        return open(os.open(target, os.O_WRONLY | os.O_APPEND), "wb")
    # Opening the link would create a second offset, and the two writers would overwrite each other.
    return open(descriptor, "wb", closefd=False)


def _match_descriptor_path(path: str) -> re.Match[str] | None:
    """Follow the symbolic links of `path` up to an entry of a file descriptor directory."""
    for _ in range(_MAX_LINK_DEPTH):
        directory = os.path.realpath(os.path.dirname(path))
        path = os.path.join(directory, os.path.basename(path))
        if match := re.fullmatch(_DESCRIPTOR_PATH_PATTERN, path):
            return match
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None
