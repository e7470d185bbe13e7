"""Files in a run's scratch storage."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from foldstat.core import wire
from foldstat.core.errors import FoldstatError
from foldstat.core.wire import Record
from foldstat.storage.base import File, is_local
from foldstat.storage.local import LocalStore
from foldstat.storage.resolve import get_store


def write_scratch_file(
    buffers: Iterable[memoryview], scratch: str, name: str, suffix: str = ""
) -> File:
    """Write a new file under the URI `scratch`. Raises FoldstatError if its disk is full."""
    # The random suffix prevents a task's retry from overwriting the first attempt's file.
    uri = f"{scratch}/rows/{name}-{os.urandom(6).hex()}{suffix}"
    if not is_local(uri):
        return get_store(uri).write(uri, b"".join(buffers))
    try:
        return LocalStore().write_buffers(uri, buffers)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FoldstatError(
            f"the temporary directory {os.path.dirname(scratch)} is full ({error.strerror}); "
            "name one with more space by --local-tmp-dir, or raise --memory"
        ) from error


class PartitionFile(Record):
    """One value for each of some partitions, each of which can be read by itself."""

    file: File
    ranges: dict[int, tuple[int, int]]  # Each value's bytes, by the index of its partition.
    partition_count: int

    @classmethod
    def from_values(cls, values: Sequence[Any], scratch: str) -> Self:
        """Store `values`, which `wire.encode` takes. A None leaves its partition out."""
        ranges: dict[int, tuple[int, int]] = {}

        def encode_values() -> Iterator[memoryview]:
            offset = 0
            for index, value in enumerate(values):
                if value is not None:
                    buffers = wire.encode_buffers(value, is_raw=True)
                    start, offset = offset, offset + sum(map(len, buffers))
                    ranges[index] = start, offset
                    yield from buffers

        return cls(write_scratch_file(encode_values(), scratch, "partitions"), ranges, len(values))

    def read_value(self, index: int) -> Any:
        return wire.decode(get_store(self.file.uri).read(self.file, *self.ranges[index]))

    def count_bytes(self, index: int) -> int:
        start, end = self.ranges.get(index, (0, 0))
        return end - start

    def select_bucket(self, bucket: int, bucket_count: int) -> Self:
        """Return the partitions whose keys belong to `bucket`, if `bucket_count` divides theirs."""
        indexes = [index for index in self.ranges if index % bucket_count == bucket]
        return self.replace(ranges={index: self.ranges[index] for index in indexes})

    def delete_local_file(self) -> None:
        if is_local(self.file.uri):
            LocalStore().delete_file(self.file.uri)
