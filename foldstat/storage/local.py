"""The local file system."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
lazy import shutil

from foldstat.core.errors import UsageError
from foldstat.storage.base import File, FileChangedError, Listing, Store
from foldstat.storage.local_listing import LocalWalker

_READ_BUFFER_BYTES = 512  # With the default, reading a few bytes would read 128 KB.


class LocalStore(Store):
    def list_files(self, pattern: str) -> Listing:
        walker = LocalWalker()
        matches = walker.find_matches(os.path.expanduser(pattern.removeprefix("file://")))
        files = [self._describe_file(*match) for match in matches]
        return Listing(files, sorted(walker.hidden_paths))

    def open(self, file: File) -> IO[bytes]:
        stream = open(file.uri, "rb")  # noqa: SIM115
        try:
            _validate_unchanged(file, stream)
        except FileChangedError:
            stream.close()
            raise
        return stream

    def read(self, file: File, start: int, end: int) -> bytes:
        with open(file.uri, "rb", buffering=_READ_BUFFER_BYTES) as stream:
            stream.seek(start)
            data = stream.read(max(0, min(end, file.size) - start))
            _validate_unchanged(file, stream)
            return data

    def write(self, uri: str, data: bytes | IO[bytes]) -> File:
        uri = uri.removeprefix("file://")
        os.makedirs(os.path.dirname(os.path.abspath(uri)), exist_ok=True)
        with write_atomically(uri) as path, open(path, "wb") as output:
            if isinstance(data, bytes):
                output.write(data)
            else:
                shutil.copyfileobj(data, output)
        return self._describe_file(uri, os.path.realpath(uri), is_explicit=True)

    def write_buffers(self, path: str, buffers: Iterable[memoryview]) -> File:
        """Write a new scratch file. Unlike `write`, it leaves a partial file after a failure."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "xb") as output:
            output.writelines(buffers)
        return self._describe_file(path, os.path.realpath(path), is_explicit=True)

    def delete_file(self, uri: str) -> None:
        Path(uri.removeprefix("file://")).unlink(missing_ok=True)

    def remove_directory(self, directory: str) -> None:
        shutil.rmtree(directory, ignore_errors=True)

    def _describe_file(self, name: str, real_path: str, is_explicit: bool) -> File:
        if not os.access(name, os.R_OK):
            raise UsageError(f"{name}: no permission to read it, or a broken link")
        stat = os.stat(name)
        return File(
            real_path, name, stat.st_size, _compute_fingerprint(stat), stat.st_mtime, is_explicit
        )


@contextmanager
def write_atomically(target: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` only if the `with` block succeeds."""
    target = Path(os.path.realpath(target))
    temporary_path = target.with_name(f".{os.urandom(4).hex()}.{target.name}")
    try:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _validate_unchanged(file: File, stream: IO[bytes]) -> None:
    """Raise FileChangedError if `file`, which is open as `stream`, changed since its listing."""
    if _compute_fingerprint(os.fstat(stream.fileno())) != file.fingerprint:
        raise FileChangedError.from_file(file)


def _compute_fingerprint(stat: os.stat_result) -> str:
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}"
