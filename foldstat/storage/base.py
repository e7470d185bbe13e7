"""The file system interface. Everything that reads or writes a URI goes through a `Store`."""

from typing import IO, NamedTuple, Protocol, Self

from foldstat.core.errors import InputError
from foldstat.core.wire import Record

S3_SCHEMES = ("s3", "s3a")
HADOOP_SCHEMES = ("hdfs", "viewfs", "webhdfs")


class File(Record):
    """The metadata of one file at the time it was listed."""

    uri: str  # Absolute, so that any task can open it.
    name: str  # For messages: as the user wrote it.
    size: int
    fingerprint: str  # Changes whenever the content may have changed.
    modified: float = 0.0  # Seconds since the epoch; 0 if unknown.
    is_explicit: bool = True  # False if it was found by listing a directory.
    splittable: bool = True  # False if its store can only read it sequentially from offset 0.


class Listing(NamedTuple):
    """What a file name, a directory or a glob matches. Each list is sorted by name."""

    files: list[File]
    hidden_names: list[str]  # Hidden files and directories, other than system metadata.


class FileChangedError(InputError):
    """A file was modified or deleted after it was listed."""

    @classmethod
    def from_file(cls, file: File) -> Self:
        return cls(f"{file.name}: the file changed while it was being read")


class Store(Protocol):
    """A file system: local, S3 or HDFS."""

    def list_files(self, pattern: str) -> Listing:
        """Return what `pattern`, a file, directory or glob, matches.

        Raises UsageError or OSError if a directory cannot be listed.
        """

    def find_files(self, pattern: str) -> list[File]:
        """Return the files that `pattern` matches, without the hidden ones."""
        return self.list_files(pattern).files

    def open(self, file: File) -> IO[bytes]:
        """Return a seekable stream. Raises FileChangedError if `file` changed since its listing."""

    def read(self, file: File, start: int, end: int) -> bytes:
        """Return the bytes from `start` to `min(end, file.size)`. Raises the errors of `open`."""

    def write(self, uri: str, data: bytes | IO[bytes]) -> File:
        """Write `data` to `uri` atomically, and return the new file's metadata."""

    def delete_file(self, uri: str) -> None:
        """Delete the file at `uri`, if it exists."""

    def remove_directory(self, directory: str) -> None:
        """Delete the scratch `directory` recursively."""


def is_local(uri: str) -> bool:
    return "://" not in uri.removeprefix("file://")


def get_uri_scheme(uri: str) -> str:
    return "file" if is_local(uri) else uri.partition("://")[0]
