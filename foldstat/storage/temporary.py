"""Temporary files and directories that a later run deletes if their process was killed.

The creating process holds an advisory lock, which the operating system releases on any exit. Only
a path whose lock can be acquired is deleted, so nothing is on Windows or without file locks.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
lazy import fcntl
lazy import shutil
lazy import tempfile

_SCRATCH_PREFIX = "foldstat-"
_SCRATCH_LOCK_NAME = ".foldstat-owner"
_TEMPORARY_FILE_PATTERN = ".foldstat-*.tmp"


@contextmanager
def create_scratch_directory(parent: str | None = None) -> Iterator[Path]:
    """Yield the absolute path of a new directory, which is deleted when the block exits.

    `parent` defaults to the system's temporary directory. Orphaned directories in it are deleted.
    """
    parent_path = Path(os.path.abspath(parent or tempfile.gettempdir()))
    for directory in parent_path.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), _lock_orphaned_file(directory / _SCRATCH_LOCK_NAME):
            _delete_scratch_directory(directory)
    lock_file = None
    while not lock_file:
        directory = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent_path))
        lock_file = _create_locked_file(directory / _SCRATCH_LOCK_NAME)
    try:
        with lock_file:
            yield directory
    finally:
        _delete_scratch_directory(directory)


@contextmanager
def open_replacement(target: str | Path) -> Iterator[IO[bytes]]:
    """Yield a new file, which replaces `target` atomically if the block exits without an error."""
    target = Path(os.path.realpath(target))
    stream = None
    while not stream:
        path = target.with_name(_TEMPORARY_FILE_PATTERN.replace("*", os.urandom(8).hex()))
        stream = _create_locked_file(path)
    try:
        # The duplicate holds the lock after `stream` is closed. Windows cannot rename an open file.
        with open(os.dup(stream.fileno()), "wb") as duplicate:
            with stream:
                yield stream
            if sys.platform == "win32":
                duplicate.close()
            if target.exists():
                shutil.copymode(target, path)
            path.replace(target)
    finally:
        path.unlink(missing_ok=True)


def delete_orphaned_replacements(directory: str | Path) -> None:
    """Delete the files that `open_replacement` created in `directory` for killed processes."""
    for path in Path(directory).glob(_TEMPORARY_FILE_PATTERN):
        with suppress(OSError), _lock_orphaned_file(path):
            path.unlink()


def _create_locked_file(path: Path) -> IO[bytes] | None:
    """Create and lock `path`. Return None if another run deleted it before it was locked."""
    stream = open(path, "xb")  # noqa: SIM115
    if sys.platform != "win32":
        with suppress(OSError):  # The file system has no locks.
            fcntl.flock(stream, fcntl.LOCK_EX)
    if path.exists():
        return stream
    stream.close()
    return None


@contextmanager
def _lock_orphaned_file(path: Path) -> Iterator[None]:
    """Hold the lock of `path`. Raise OSError if it is held, or `path` is another user's."""
    if sys.platform == "win32" or path.lstat().st_uid != os.getuid():
        raise PermissionError(path)
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "wb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _delete_scratch_directory(directory: Path) -> None:
    """Delete `directory`, its lock file last, so that a later run can finish after a kill."""
    if directory.is_symlink():
        return
    with suppress(OSError):
        for path in directory.iterdir():
            if path.is_dir(follow_symlinks=False):
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != _SCRATCH_LOCK_NAME:
                path.unlink()
    shutil.rmtree(directory, ignore_errors=True)
