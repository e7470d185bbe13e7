"""Input files, and the expansion of a stored file into the input files that it contains."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

from foldstat.core.errors import InputError
from foldstat.core.wire import Record
from foldstat.storage.base import File, is_local
from foldstat.storage.containers import (
    SIGNATURE_BYTES,
    STREAM_FORMATS,
    ContainerFormat,
    detect_container_format,
    translate_archive_errors,
    validate_expansion,
)
from foldstat.storage.file_names import get_basename, remove_compression_suffix
from foldstat.storage.omissions import Omission, build_omission_notes
from foldstat.storage.resolve import get_store
from foldstat.storage.spool import ExpandingStream, Spool, get_process_spool
from foldstat.storage.streams import (
    ProgressCallback,
    chain_streams,
    decompress_stream,
    frame_range,
    ignore_progress,
)
lazy from foldstat.storage import archives, workbooks

HEAD_BYTES = 1 << 20
_ARCHIVE_SUFFIXES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar", ".xlsx")


class InputFile(Record):
    """One sequence of records: a file, a member of an archive, or a sheet of a workbook."""

    file: File
    container_format: ContainerFormat
    size: int  # Uncompressed bytes; unless `has_known_size`, the compressed size.
    stored_bytes: int  # Bytes to read from the store.
    member: str = ""  # The name within an archive, or of a sheet.
    crc: int = 0  # The CRC-32 of a member's content.
    offset: int = 0  # Of a member's content in an uncompressed tar.
    # A decompressed tar, or a sheet as CSV. It is read instead of `file`, and lasts for one run.
    spool_file: File | None = None

    @property
    def name(self) -> str:
        return f"{self.file.name}:{self.member.strip()}" if self.member else self.file.name

    @property
    def basename(self) -> str:
        is_archive_member = self.member and self.container_format != "workbook"
        return get_basename(self.member if is_archive_member else self.file.name)

    @property
    def uncompressed_basename(self) -> str:
        """`basename` without a suffix such as .gz."""
        return remove_compression_suffix(self.basename)

    @property
    def has_known_size(self) -> bool:
        """Whether `size` is that of the content, unlike in a compressed stream such as gzip."""
        return self.container_format not in STREAM_FORMATS

    @cached_property
    def head(self) -> bytes:
        """The first HEAD_BYTES uncompressed bytes."""
        return self.read_prefix(HEAD_BYTES)

    def release_head(self) -> None:
        """Free the cached `head`, which would take too much memory for thousands of files."""
        vars(self).pop("head", None)

    def read_prefix(self, byte_count: int) -> bytes:
        """Return the first `byte_count` uncompressed bytes, without caching them."""
        if self.container_format in ("plain", "parquet"):
            return get_store(self.file.uri).read(self.file, 0, byte_count)
        with self.open() as stream:
            return stream.read(byte_count)

    @contextmanager
    def open(
        self, progress: ProgressCallback = ignore_progress, thread_count: int = 1
    ) -> Iterator[IO[bytes]]:
        """Yield a stream of the uncompressed bytes.

        `progress` receives the count of stored bytes as they are read. A local zip member is
        inflated on up to `thread_count` threads. Raises InputError if the archive is corrupt or
        the file has changed.
        """
        file = self.spool_file or self.file
        store = get_store(file.uri)
        if not is_local(file.uri):  # Each seek would be another request.
            thread_count = 1
        with translate_archive_errors(self.name), store.open(file) as raw:
            if self.container_format == "zip":
                stream = archives.open_zip_member(file, raw, self.member, progress, thread_count)
            elif self.container_format == "tar":
                content_range = range(self.offset, self.offset + self.size)
                stream = frame_range(raw, content_range, progress, b"", b"")
            elif self.container_format in STREAM_FORMATS:
                stream = decompress_stream(chain_streams([raw], progress), self.container_format)
            else:
                stream = chain_streams([raw], progress)
            with stream:
                yield stream
            if is_local(file.uri):
                store.open(file).close()  # Raises FileChangedError if it was modified.


class PipeInput(InputFile):
    """An input that can be read only once, and only by this process."""

    stream: Any = None

    @cached_property
    def head(self) -> bytes:
        with translate_archive_errors(self.name):
            return bytes(self.stream.read(HEAD_BYTES))

    def release_head(self) -> None:
        """Keep `head`, because a pipe cannot be read again."""

    @contextmanager
    def open(
        self, progress: ProgressCallback = ignore_progress, thread_count: int = 1
    ) -> Iterator[IO[bytes]]:
        with translate_archive_errors(self.name):
            yield chain_streams([io.BytesIO(self.head), self.stream], progress)


@dataclass
class FileSelection:
    """The input files to read, those that are left out, and notes on anything else."""

    files: list[InputFile] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def extend(self, other: FileSelection) -> None:
        self.files += other.files
        self.omissions += other.omissions
        self.notes += other.notes

    def keep_subset(self, subset: FileSelection) -> FileSelection:
        """Return the files of `subset`, with the omissions and the notes of both selections."""
        return FileSelection(
            subset.files, self.omissions + subset.omissions, self.notes + subset.notes
        )

    def build_notes(self) -> list[str]:
        return [*build_omission_notes(self.omissions), *dict.fromkeys(self.notes)]


def list_input_files(file: File) -> list[InputFile]:
    """Return the input files in `file`, for a caller outside a run. See `expand_file`."""
    return expand_file(file, get_process_spool()).files


def expand_file(file: File, spool: Spool, sheet_name: str | None = None) -> FileSelection:
    """Return the data members of an archive, one sheet of a workbook, or else `file` itself.

    Raises InputError if an archive is corrupt, has no data member, or exceeds the expansion limit,
    and UsageError if `sheet_name` does not select one sheet of a workbook.
    """
    store = get_store(file.uri)
    head = store.read(file, 0, SIGNATURE_BYTES) if file.size else b""
    container_format = detect_container_format(head)
    if container_format == "zip":
        return _expand_zip(file, spool, sheet_name)
    if container_format == "tar":
        return _expand_tar(file, None)
    if container_format == "workbook":
        return _expand_workbook(file, spool, sheet_name)
    if container_format in STREAM_FORMATS:
        with translate_archive_errors(file.name), store.open(file) as raw:
            stream = ExpandingStream(file.name, raw, container_format)
            head = stream.content.read(SIGNATURE_BYTES)
            if detect_container_format(head) == "tar":
                # Otherwise each member would need the decompression of all the earlier ones.
                tar_file = spool.write_file(file.name, stream.read_limited_chunks(head))
                store.read(file, 0, 0)  # Raises FileChangedError if it was modified.
                return _expand_tar(file, tar_file)
    elif container_format == "plain" and file.name.lower().endswith(_ARCHIVE_SUFFIXES):
        _validate_not_failed_download(file, head)
    return FileSelection([InputFile(file, container_format, file.size, file.size)])


def _expand_zip(file: File, spool: Spool, sheet_name: str | None) -> FileSelection:
    with translate_archive_errors(file.name), get_store(file.uri).open(file) as raw:
        members = archives.list_zip_members(file, raw)
    if workbooks.is_workbook_archive({member.name for member in members}):
        validate_expansion(file.name, sum(member.size for member in members), file.size)
        return _expand_workbook(file, spool, sheet_name)
    members, omissions = archives.select_data_members(file.name, members)
    input_files = []
    for name, size, stored_bytes, crc, *_ in members:
        validate_expansion(f"{file.name}: {name}", size, stored_bytes)
        input_files.append(InputFile(file, "zip", size, stored_bytes, name, crc))
    return FileSelection(input_files, omissions)


def _expand_tar(file: File, spool_file: File | None) -> FileSelection:
    tar_file = spool_file or file
    with translate_archive_errors(file.name), get_store(tar_file.uri).open(tar_file) as raw:
        members = archives.list_tar_members(tar_file, raw)
    members, omissions = archives.select_data_members(file.name, members)
    input_files = [
        InputFile(file, "tar", size, stored_bytes, name, crc, offset, spool_file)
        for name, size, stored_bytes, crc, offset, _ in members
    ]
    return FileSelection(input_files, omissions)


def _expand_workbook(file: File, spool: Spool, sheet_name: str | None) -> FileSelection:
    workbook = get_store(file.uri).read(file, 0, file.size)
    with translate_archive_errors(file.name):
        sheet = workbooks.convert_sheet(file.name, workbook, sheet_name)
    size, crc = archives.compute_checksum(io.BytesIO(sheet.content))
    validate_expansion(file.name, size, file.size)
    spool_file = spool.write_file(file.name, [sheet.content])
    input_file = InputFile(file, "workbook", size, size, sheet.name, crc, spool_file=spool_file)
    omissions = [Omission(f"{file.name}:{name}", "other sheet") for name in sheet.other_sheet_names]
    notes = ["A line break in a workbook's cell is read as a space."] * sheet.has_line_breaks
    return FileSelection([input_file], omissions, notes)


def _validate_not_failed_download(file: File, head: bytes) -> None:
    """Raise InputError if a file that is only named like an archive is nearly empty or is markup.

    A failed download leaves such a file. Other text is accepted: a browser may have inflated it.
    """
    if len(head) < 8 or head.lstrip().startswith(b"<"):
        raise InputError(f"{file.name}: not the archive that its name says; the download failed")
