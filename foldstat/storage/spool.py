"""Temporary local copies of content that cannot be read in place."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO
lazy import tempfile

from foldstat.storage.base import File
from foldstat.storage.containers import STREAM_FORMATS, ContainerFormat, validate_expansion
from foldstat.storage.local import LocalStore
from foldstat.storage.streams import chain_streams, decompress_stream

_CHUNK_BYTES = 1 << 20


class Spool:
    """Writes spool files to the directory that `get_directory` returns, and which its owner
    deletes. `get_directory` is not called until a file is written.
    """

    def __init__(self, get_directory: Callable[[], str]) -> None:
        self._get_directory = get_directory
        self._file_numbers = itertools.count()

    def write_file(self, name: str, chunks: Iterable[bytes]) -> File:
        """Write `chunks` to a new spool file, which has `name` in messages."""
        path = os.path.join(self._get_directory(), f"spool-{next(self._file_numbers)}")
        return LocalStore().write_buffers(path, map(memoryview, chunks)).replace(name=name)


@functools.cache
def get_process_spool() -> Spool:
    """Return a spool for use outside a run. Its files are deleted when the process exits."""
    create_directory = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="foldstat-"))
    return Spool(lambda: create_directory().name)


def read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK_BYTES), b"")


class ExpandingStream:
    """The uncompressed `content` of the stream `raw`, with a count of the stored bytes read."""

    def __init__(self, name: str, raw: IO[bytes], container_format: ContainerFormat) -> None:
        self._name = name
        self._stored_bytes = 0
        self.content = raw
        if container_format in STREAM_FORMATS:
            self.content = decompress_stream(
                chain_streams([raw], self._add_stored_bytes), container_format
            )

    def read_limited_chunks(self, head: bytes = b"") -> Iterator[bytes]:
        """Yield `head` and the rest of `content`. Raises InputError past the expansion limit."""
        size = 0
        for chunk in itertools.chain([head], read_chunks(self.content)):
            size += len(chunk)
            if self._stored_bytes:  # It stays 0 if `raw` is not compressed.
                validate_expansion(self._name, size, self._stored_bytes)
            yield chunk

    def _add_stored_bytes(self, byte_count: int) -> None:
        self._stored_bytes += byte_count
