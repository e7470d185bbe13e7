"""Writing one of a batch's files durably, with the checksum that its manifest records."""

import hashlib
import io
import os
from collections.abc import Buffer
from pathlib import Path
from typing import IO, NamedTuple, cast

from foldstat.output.files import Writer


class WrittenFile(NamedTuple):
    size: int
    checksum: str  # As `ownership.compute_checksum` returns it.


def write_file(path: Path, writer: Writer) -> WrittenFile:
    """Create `path` with `writer`, and sync it to disk."""
    with open(path, "xb") as out:
        sink = _HashingSink(out)
        writer(cast(IO[bytes], sink))
        out.flush()
        os.fsync(out.fileno())  # Otherwise a power failure could leave empty files in `latest`.
    return WrittenFile(path.stat().st_size, sink.digest.hexdigest())


class _HashingSink(io.RawIOBase):
    """Hashes what it forwards to `out`, while other threads format what follows."""

    def __init__(self, out: IO[bytes]) -> None:
        self._out = out
        self.digest = hashlib.sha256()

    def write(self, data: Buffer) -> int:
        self.digest.update(data)
        return self._out.write(data)
