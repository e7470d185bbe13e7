"""Text encodings, and the detection of binary input."""

import io
from typing import IO

from foldstat.core.errors import InputError
from foldstat.storage.containers import detect_container_format
from foldstat.storage.input_files import InputFile
from foldstat.storage.streams import chain_streams

BOM = b"\xef\xbb\xbf"
_7Z_SIGNATURE = b"7z\xbc"


def validate_text_file(input_file: InputFile, expected_format: str) -> None:
    """Raise InputError if the content of `input_file` is compressed, UTF-16 or binary."""
    name = input_file.name
    head = input_file.head
    content_format = detect_container_format(head)
    if content_format not in ("plain", "parquet", "arrow") or head.startswith(_7Z_SIGNATURE):
        raise InputError(
            f"{name}: foldstat reads no 7z, and no archive or workbook inside another archive; "
            "unpack this first"
        )
    if content_format == "parquet" and input_file.container_format not in ("plain", "parquet"):
        raise InputError(f"{name}: this is Parquet inside an archive; unpack it first")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{name}: this is UTF-16 text, not {expected_format}; save it as UTF-8")
    if content_format != "plain" or head.count(b"\0", 0, 512) > 3:
        raise InputError(f"{name}: this is a binary file, not {expected_format}")


def transcode_to_utf8(stream: IO[bytes], encoding: str) -> IO[bytes]:
    """Return `stream` as UTF-8 with LF line ends, or unchanged if `encoding` is empty."""
    if not encoding:
        return stream
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    return chain_streams(
        io.BytesIO(chunk.encode()) for chunk in iter(lambda: text.read(1 << 20), "")
    )
