"""Byte streams that are chained or decompressed without intermediate copies."""

import io
from collections.abc import Callable, Iterable
from typing import IO, Any, cast
lazy from compression import bz2, lzma, zstd

lazy import inflate64
lazy import rapidgzip
lazy from isal import igzip, isal_zlib

from foldstat.storage.seekable_reader import SeekableReader

type ProgressCallback = Callable[[int], object]  # It receives the count of bytes just read.
# rapidgzip needs about 1.4 times isal's CPU time, and parsing needs cores too.
MIN_PARALLEL_INFLATE_THREADS = 4
_BUFFER_BYTES = 1 << 16
# inflate64 cannot limit its output, which may be 29,000 times its input.
_DEFLATE64_INPUT_BYTES = 4 << 10


class CorruptStreamError(Exception):
    """A bzip2, xz, Zstandard or Deflate64 stream is invalid or truncated."""


def ignore_progress(byte_count: int) -> None:
    """Do nothing. This is the `ProgressCallback` of a run without a progress display."""


def chain_streams(
    streams: Iterable[IO[bytes]], progress: ProgressCallback = ignore_progress
) -> IO[bytes]:
    """Return `streams` one after another, as one stream. It closes none of them."""
    return io.BufferedReader(_ChainedReader(streams, progress), _BUFFER_BYTES)


def inflate_gzip(stream: IO[bytes]) -> IO[bytes]:
    """Return the inflated bytes of a gzip stream. Reading raises an error if it is corrupt."""
    return cast(IO[bytes], igzip.IGzipFile(fileobj=stream, mode="rb"))  # type: ignore[no-untyped-call]


def decompress_stream(stream: IO[bytes], compression_format: str) -> IO[bytes]:
    """Return the content of a `stream` in gzip, bzip2, xz or zstd format.

    Reading raises an error if it is corrupt.
    """
    match compression_format:
        case "gzip":  # rapidgzip rejects the padding that gzip allows.
            return inflate_gzip(stream)
        case "bzip2":
            reader = _DecompressingReader(stream, bz2.BZ2Decompressor, OSError)
        case "xz":
            reader = _DecompressingReader(
                stream, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
            )
        case _:
            window_log = zstd.DecompressionParameter.window_log_max
            options: dict[int, int] = {window_log: window_log.bounds()[1]}  # For `zstd --long`.
            reader = _DecompressingReader(
                stream, lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError
            )
    return io.BufferedReader(reader, _BUFFER_BYTES)


def inflate_gzip_member(stream: IO[bytes], expected_size: int, thread_count: int) -> IO[bytes]:
    """Inflate a seekable `stream` of one gzip member, on up to `thread_count` threads.

    `expected_size` is the member's inflated size. Reading raises an error if it is corrupt.
    """
    if thread_count < MIN_PARALLEL_INFLATE_THREADS:
        return inflate_gzip(stream)
    return io.BufferedReader(_ParallelInflater(stream, expected_size, thread_count), _BUFFER_BYTES)


def inflate_deflate64(stream: IO[bytes], expected_size: int, expected_crc: int) -> IO[bytes]:
    """Return the content of a raw Deflate64 `stream`. Reading raises an error if it is corrupt."""
    return io.BufferedReader(_Deflate64Inflater(stream, expected_size, expected_crc), _BUFFER_BYTES)


def frame_range(
    stream: IO[bytes],
    byte_range: range,
    progress: ProgressCallback,
    header: bytes,
    trailer: bytes,
) -> IO[bytes]:
    """Return `header`, a range of the seekable `stream`, and `trailer`, as one seekable stream."""
    return io.BufferedReader(
        _FramedRange(stream, byte_range, progress, header, trailer), _BUFFER_BYTES
    )


class _FramedRange(SeekableReader):
    def __init__(
        self,
        stream: Any,
        byte_range: range,
        progress: ProgressCallback,
        header: bytes,
        trailer: bytes,
    ) -> None:
        super().__init__(len(header) + len(byte_range) + len(trailer))
        self._stream = stream
        self._range = byte_range
        self._progress = progress
        self._header = header
        self._trailer = trailer
        self._unreported_bytes = len(byte_range)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)
        offset = self._position - len(self._header)
        if 0 <= offset < len(self._range):
            if self._stream.tell() != self._range[offset]:
                self._stream.seek(self._range[offset])
            count: int = self._stream.readinto(target[: len(self._range) - offset])
            self._progress(min(count, self._unreported_bytes))  # Some bytes may be read twice.
            self._unreported_bytes -= min(count, self._unreported_bytes)
        else:
            framing = (
                self._header[offset:] if offset < 0 else self._trailer[offset - len(self._range) :]
            )
            count = min(len(framing), len(target))
            target[:count] = framing[:count]
        self._position += count
        return count


class _ChainedReader(io.RawIOBase):
    def __init__(self, streams: Iterable[IO[bytes]], progress: ProgressCallback) -> None:
        self._streams = iter(streams)
        self._progress = progress
        self._stream: Any = next(self._streams, None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)
        while self._stream is not None and len(target):
            # One system call at a time, so that Ctrl-C is handled while a pipe is idle.
            if count := int(getattr(self._stream, "readinto1", self._stream.readinto)(target)):
                self._progress(count)
                return count
            self._stream = next(self._streams, None)
        return 0


class _DecompressingReader(io.RawIOBase):
    """Decompresses concatenated frames, which zero bytes may pad.

    `BZ2File` and `LZMAFile` take a corrupt later frame for trailing garbage, and drop its rows.
    """

    def __init__(
        self, stream: IO[bytes], create_decompressor: Callable[[], Any], error_type: type[Exception]
    ) -> None:
        self._stream: Any = stream
        self._create_decompressor = create_decompressor
        self._error_type = error_type
        self._decompressor = create_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content and len(buffer):
            data = b""
            if self._decompressor.eof:
                if not (data := self._read_next_frame_start()):
                    return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (data := self._stream.read1(_BUFFER_BYTES)):
                raise CorruptStreamError("it ends before the end-of-stream marker")
            try:
                content = self._decompressor.decompress(data, len(buffer))
            except self._error_type as error:
                raise CorruptStreamError(str(error)) from error
        memoryview(buffer)[: len(content)] = content
        return len(content)

    def _read_next_frame_start(self) -> bytes:
        """Return the first bytes after the current frame and its padding; b"" if there are none."""
        data: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (chunk := self._stream.read1(_BUFFER_BYTES)):
            data = chunk.lstrip(b"\0")
        return data


class _Deflate64Inflater(io.RawIOBase):
    def __init__(self, stream: IO[bytes], expected_size: int, expected_crc: int) -> None:
        self._stream = stream
        self._expected_size = expected_size
        self._expected_crc = expected_crc
        self._inflater = inflate64.Inflater()
        self._unread = memoryview(b"")
        self._size = self._crc = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread:
            if self._inflater.eof or not (data := self._stream.read(_DEFLATE64_INPUT_BYTES)):
                if (self._size, self._crc) != (self._expected_size, self._expected_crc):
                    raise CorruptStreamError("its size or its CRC-32 is wrong")
                return 0
            self._unread = memoryview(self._inflate_bytes(data))
        count = min(len(buffer), len(self._unread))
        memoryview(buffer)[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count

    def _inflate_bytes(self, data: bytes) -> bytes:
        try:
            content: bytes = self._inflater.inflate(data)
        except ValueError as error:
            raise CorruptStreamError(str(error)) from error
        self._size += len(content)
        self._crc = isal_zlib.crc32(content, self._crc)
        if self._size > self._expected_size:
            raise CorruptStreamError(f"it inflates to more than {self._expected_size} bytes")
        return content


class _ParallelInflater(io.RawIOBase):
    """Inflates one gzip member with rapidgzip. Corrupt data raises isal's BadGzipFile."""

    def __init__(self, stream: IO[bytes], expected_size: int, thread_count: int) -> None:
        self._stream = stream
        self._expected_size = expected_size % (1 << 32)  # As ISIZE in RFC 1952, which isal checks.
        self._thread_count = thread_count
        self._file: Any = None
        self._inflated_size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            if self._file is None:
                self._file = rapidgzip.RapidgzipFile(self._stream, self._thread_count)
            count = int(self._file.readinto(buffer))
        except (RuntimeError, ValueError) as error:
            raise igzip.BadGzipFile(str(error)) from error
        self._inflated_size += count
        # rapidgzip reports no error for a stream that ends before its first block.
        if not count and len(buffer) and self._inflated_size % (1 << 32) != self._expected_size:
            raise igzip.BadGzipFile(
                f"inflated {self._inflated_size} bytes, expected {self._expected_size}"
            )
        return count

    def close(self) -> None:
        if self._file is not None:
            self._file.close()  # It joins the library's threads.
        super().close()
