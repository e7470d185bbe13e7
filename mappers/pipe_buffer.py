"""A buffer over a slow pipe, which returns the complete records received before a deadline."""

import io
import sys
import threading
import time
from typing import IO, Self

from foldstat.core.errors import InputError, UsageError
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import find_complete_records
from foldstat.mappers.parsing.encoding import BOM
from foldstat.mappers.splits import MAX_RECORD_BYTES
from foldstat.storage.base import File
from foldstat.storage.input_files import HEAD_BYTES, PipeInput

_MAX_BUFFER_BYTES = 4 << 20  # At this size the thread stops reading, which blocks the writer.


class PipeBuffer:
    """Reads `stream` in a background thread, so that the consumer can wait with a deadline.

    Deadlines are values of `time.monotonic`.
    """

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self.has_ended = False
        self._buffer = bytearray()
        self._partial_record = b""
        self._read_error: OSError | None = None
        self._condition = threading.Condition()
        # A raw stream returns the available bytes, and holds no lock that would block shutdown.
        raw_stream = getattr(stream, "raw", stream)
        threading.Thread(target=self._read_stream, args=(raw_stream,), daemon=True).start()

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Open `path`, or standard input for "-". Raises UsageError if the latter is a terminal."""
        if path != "-":
            return cls(path, open(path, "rb", buffering=0))
        if sys.stdin.isatty():
            raise UsageError("no input: pipe one in (see --help)")
        return cls("standard input", sys.stdin.buffer)

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= _MAX_BUFFER_BYTES

    @property
    def is_exhausted(self) -> bool:
        """Whether the stream has ended and all of its data has been consumed."""
        return self.has_ended and not self._buffer and not self._partial_record

    def peek_head(self, deadline: float) -> PipeInput:
        """Return the complete lines received by `deadline` as an input file, consuming nothing."""
        with self._condition:
            self._wait_for_data(deadline)
            head = bytes(self._buffer[:HEAD_BYTES])
            if len(head) < HEAD_BYTES and not self.has_ended:
                head = head[: head.rfind(b"\n") + 1]
        return PipeInput(File(self.name, self.name, 0, ""), "plain", 0, 0, stream=io.BytesIO(head))

    def discard_header(self, byte_count: int) -> None:
        """Discard the first `byte_count` bytes or, if it is 0, a leading byte order mark."""
        with self._condition:
            if not byte_count and self._buffer.startswith(BOM):
                byte_count = len(BOM)
            del self._buffer[:byte_count]
            self._condition.notify_all()

    def take_records(self, layout: Layout, deadline: float) -> bytes:
        """Remove and return the complete records received by `deadline`.

        Returns earlier if the buffer fills or the stream ends.
        Raises InputError if a record is longer than MAX_RECORD_BYTES.
        """
        with self._condition:
            self._wait_for_data(deadline)
            data = self._partial_record + self._buffer
            is_last_chunk = self.has_ended
            self._buffer.clear()
            self._condition.notify_all()
        if is_last_chunk:
            end = len(data)
        else:
            end = find_complete_records(data[: data.rfind(b"\n") + 1], layout)
        self._partial_record = data[end:]
        if len(self._partial_record) > MAX_RECORD_BYTES:
            limit = MAX_RECORD_BYTES >> 20
            raise InputError(f"{self.name}: a record is longer than the limit of {limit} MB")
        return data[:end]

    def _wait_for_data(self, deadline: float) -> None:
        timeout = deadline - time.monotonic()
        self._condition.wait_for(lambda: self.has_ended or self.is_full, timeout)
        if self._read_error:
            raise self._read_error

    def _read_stream(self, stream: IO[bytes]) -> None:
        try:
            while chunk := stream.read(1 << 20):
                with self._condition:
                    self._buffer += chunk
                    if self.is_full:
                        self._condition.notify_all()
                        self._condition.wait_for(lambda: not self.is_full)
        except OSError as error:
            self._read_error = error
        with self._condition:
            self.has_ended = True
            self._condition.notify_all()
