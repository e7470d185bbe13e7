"""Zip members that Python's zipfile cannot read."""

import io
import struct
import zipfile
import zlib

import inflate64
import pytest
from containers import SUM_COMMAND, build_table, get_sum_and_notes
from helpers import assert_command_fails

CONTENT = build_table(*range(20_000))
CONTENT_BYTES = len(CONTENT)


def write_zip(directory, body, method=9, flags=0, size=CONTENT_BYTES, content=CONTENT):
    """Write a zip whose one member has the compressed bytes `body`, and return its path."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", body)
    data = bytearray(buffer.getvalue())
    for flags_offset in (6, data.rindex(b"PK\x01\x02") + 8):
        struct.pack_into("<HH", data, flags_offset, flags, method)
        struct.pack_into("<III", data, flags_offset + 8, zlib.crc32(content), len(body), size)
    (path := directory / "a.zip").write_bytes(data)
    return path


@pytest.fixture(scope="module")
def body():
    deflater = inflate64.Deflater()
    return deflater.deflate(CONTENT) + deflater.flush()


def test_deflate64_is_read(tmp_path, body):
    assert get_sum_and_notes(write_zip(tmp_path, body))[0] == sum(range(20_000))


@pytest.mark.parametrize("fault", ["truncated", "invalid", "crc", "size"])
def test_corrupt_deflate64_is_an_error(tmp_path, body, fault):
    body = {"truncated": body[:-100], "invalid": b"\xff" * 100}.get(fault, body)
    options = {"crc": {"content": b"other"}, "size": {"size": 100}}.get(fault, {})
    path = write_zip(tmp_path, body, **options)
    assert "cut short or damaged" in assert_command_fails(65, SUM_COMMAND, path)


@pytest.mark.parametrize(
    ("options", "cause"), [({"flags": 1}, "is encrypted"), ({"method": 98}, "method 98")]
)
def test_an_unsupported_member_is_refused_by_its_cause(tmp_path, body, options, cause):
    message = assert_command_fails(65, SUM_COMMAND, write_zip(tmp_path, body, **options))
    assert cause in message
    assert "7z x" in message
    assert "damaged" not in message
