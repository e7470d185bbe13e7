"""The members of zip and tar archives."""

import shlex
import struct
from collections.abc import Sequence
from typing import IO, NamedTuple
lazy import tarfile
lazy import zipfile

lazy from isal import isal_zlib

from foldstat.core.errors import InputError
from foldstat.storage.base import File
from foldstat.storage.file_names import find_exclusion_reason, is_hidden, is_system_metadata
from foldstat.storage.omissions import Omission, build_omission_notes
from foldstat.storage.streams import (
    ProgressCallback,
    chain_streams,
    frame_range,
    inflate_deflate64,
    inflate_gzip_member,
)

_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_CHUNK_BYTES = 1 << 20
_ZIP_DEFLATE64 = 9  # The method that Windows uses above 2 GB.
_ZIP_ENCRYPTED_FLAG = 1
_ZIP_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of two variable fields.


class Member(NamedTuple):
    """An entry of an archive, other than a directory."""

    name: str
    size: int
    stored_bytes: int
    crc: int
    offset: int = 0  # Of the content of a tar member.
    is_regular: bool = True  # False for a link or a device.


def list_zip_members(file: File, raw: IO[bytes]) -> list[Member]:
    """Return the members of the zip `file`, which is open as `raw`."""
    entries = zipfile.ZipFile(raw).infolist()
    if any(not 0 <= entry.header_offset < file.size for entry in entries):
        raise InputError(f"{file.name}: the archive is cut short or damaged")
    return [
        Member(entry.filename, entry.file_size, entry.compress_size, entry.CRC)
        for entry in entries
        if not entry.is_dir()
    ]


def list_tar_members(file: File, raw: IO[bytes]) -> list[Member]:
    """Return the members of the uncompressed tar `file`, which is open as `raw`.

    It reads each member once for its CRC, which is the key of its cached states.
    """
    members = []
    with tarfile.open(fileobj=raw, mode="r:", errors="backslashreplace") as archive:
        for entry in archive:
            name = entry.name.removeprefix("./")
            if entry.issparse():
                raise InputError(f"{file.name}: {name} is a sparse file; unpack it first")
            if entry.isreg() and (content := archive.extractfile(entry)):
                size, crc = compute_checksum(content)
                members.append(Member(name, size, size, crc, entry.offset_data))
            elif not entry.isdir():
                members.append(Member(name, 0, 0, 0, is_regular=False))
        # tarfile stops without an error at a missing or corrupt header.
        raw.seek(archive.offset)
        if file.size - archive.offset < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("no end-of-archive marker")
        while chunk := raw.read(_CHUNK_BYTES):
            if chunk.strip(b"\0"):
                raise tarfile.ReadError(f"unreadable data after byte {archive.offset:,}")
    return members


def select_data_members(
    archive_name: str, members: Sequence[Member]
) -> tuple[list[Member], list[Omission]]:
    """Return the `members` that are data, and the others. Raises InputError if none is data."""
    last_by_name = {member.name: member for member in members}
    data_members = []
    omissions = []
    for member in members:
        if is_system_metadata(member.name):
            continue
        if is_hidden(member.name):
            reason: str | None = "hidden"
        elif not member.is_regular:
            reason = "link or special file"
        elif member is not last_by_name[member.name]:
            reason = "replaced by a later member of the same name"
        else:
            reason = find_exclusion_reason(member.name)
        if reason:
            omissions.append(Omission(f"{archive_name}:{member.name}", reason))
        else:
            data_members.append(member)
    if not data_members:
        message = f"{archive_name}: the archive holds no data file"
        raise InputError(". ".join([message, *build_omission_notes(omissions)]))
    return data_members, omissions


def compute_checksum(stream: IO[bytes]) -> tuple[int, int]:
    """Return the size and the CRC-32 of the rest of `stream`."""
    size = crc = 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        crc = isal_zlib.crc32(chunk, crc)
    return size, crc


def open_zip_member(
    file: File, raw: IO[bytes], name: str, progress: ProgressCallback, thread_count: int
) -> IO[bytes]:
    """Return the content of the member `name` of the zip `file`, which is open as `raw`.

    Raises InputError if it is encrypted, or has an unsupported compression method.
    """
    archive = zipfile.ZipFile(raw)
    member = archive.getinfo(name)
    if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
        raise _build_unsupported_error(file, f"{name} is encrypted")
    if member.compress_type == _ZIP_DEFLATE64:
        body = frame_range(raw, _locate_zip_body(raw, member), progress, b"", b"")
        return inflate_deflate64(body, member.file_size, member.CRC)
    try:
        member_stream = archive.open(member)
    except RuntimeError as error:
        cause = f"{name} has compression method {member.compress_type} ({error})"
        raise _build_unsupported_error(file, cause) from error
    if member.compress_type != zipfile.ZIP_DEFLATED:
        compressed_fraction = member.compress_size / max(1, member.file_size)
        return chain_streams(
            [member_stream], lambda count: progress(round(count * compressed_fraction))
        )
    # Framed as gzip, the member is inflated and its CRC checked outside the GIL.
    trailer = struct.pack("<II", member.CRC, member.file_size & 0xFFFFFFFF)
    gzip_stream = frame_range(raw, _locate_zip_body(raw, member), progress, _GZIP_HEADER, trailer)
    return inflate_gzip_member(gzip_stream, member.file_size, thread_count)


def _locate_zip_body(raw: IO[bytes], member: zipfile.ZipInfo) -> range:
    """Return the range of the compressed bytes of `member`."""
    raw.seek(member.header_offset)
    signature, *field_lengths = _ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile(f"no member header at byte {member.header_offset:,}")
    start = member.header_offset + _ZIP_HEADER.size + sum(field_lengths)
    return range(start, start + member.compress_size)


def _build_unsupported_error(file: File, cause: str) -> InputError:
    return InputError(
        f"{file.name}: {cause}; unpack it first, with `7z x {shlex.quote(file.name)}`"
    )
