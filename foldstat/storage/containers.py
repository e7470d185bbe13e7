"""Container formats: their signatures, their errors, and the limit on their expansion."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast
lazy import tarfile
lazy import zipfile
lazy import zlib

lazy from isal import igzip, isal_zlib

from foldstat.core.errors import InputError
from foldstat.storage.streams import CorruptStreamError

type ContainerFormat = Literal[
    "plain", "gzip", "bzip2", "xz", "zstd", "zip", "tar", "workbook", "parquet", "arrow"
]

# Each is one compressed stream, whose uncompressed size is unknown until it has been read.
STREAM_FORMATS = ("gzip", "bzip2", "xz", "zstd")
SIGNATURE_BYTES = 512
MAX_COMPRESSION_RATIO = 500  # Real data stays under 100.
EXPANSION_LIMIT_MIN_BYTES = 256 << 20  # The ratio is limited only for content above this size.

_SIGNATURES: dict[ContainerFormat, bytes] = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\(\xb5/\xfd|[\x50-\x5f]\*M\x18",  # A frame, or a skippable frame as in pzstd.
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "workbook": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",  # .xls; the other workbook formats are zips.
    "parquet": rb"PAR1\x15",
    "arrow": rb"ARROW1\x00\x00",
    "tar": rb".{257}ustar(?:\x00|  \x00)",
}
_SIGNATURE_PATTERN = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), value) for name, value in _SIGNATURES.items()), re.S
)


def detect_container_format(head: bytes) -> ContainerFormat:
    """Return the format of content whose first SIGNATURE_BYTES are `head`."""
    match = _SIGNATURE_PATTERN.match(head)
    return cast(ContainerFormat, match.lastgroup) if match else "plain"


def validate_expansion(name: str, size: int, stored_bytes: int) -> None:
    """Raise InputError if `size` exceeds the limit for content compressed to `stored_bytes`."""
    if size > max(EXPANSION_LIMIT_MIN_BYTES, MAX_COMPRESSION_RATIO * stored_bytes):
        raise InputError(
            f"{name} expands over {MAX_COMPRESSION_RATIO} times, which is past the limit; "
            "unpack it first if it is real data"
        )


@contextmanager
def translate_archive_errors(name: str) -> Iterator[None]:
    """Convert decompression errors to an InputError that is prefixed with `name`."""
    try:
        yield
    except (
        CorruptStreamError,
        EOFError,
        NotImplementedError,
        UnicodeDecodeError,
        igzip.BadGzipFile,
        cast(type[Exception], isal_zlib.error),  # Its stub declares an instance.
        struct.error,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{name}: the archive is cut short or damaged ({error})") from error
