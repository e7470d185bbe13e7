"""Resolves input names (files, directories, globs and pipes) to input files."""

import io
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any
lazy import fcntl

from foldstat.core.errors import UsageError
from foldstat.storage.base import File, Listing, is_local
from foldstat.storage.containers import (
    SIGNATURE_BYTES,
    STREAM_FORMATS,
    detect_container_format,
    translate_archive_errors,
)
from foldstat.storage.file_names import find_exclusion_reason
from foldstat.storage.input_files import FileSelection, PipeInput, expand_file
from foldstat.storage.omissions import Omission, build_omission_notes
from foldstat.storage.resolve import get_store
from foldstat.storage.spool import ExpandingStream, Spool, read_chunks
from foldstat.storage.streams import chain_streams


class InputFinder:
    """Finds input files. It caches each listing and each pipe, which can be read only once.

    A pipe is copied to `spool` if `streams_pipes` is false or its format requires seeking.
    """

    def __init__(self, stdin: IO[bytes], spool: Spool, streams_pipes: bool) -> None:
        self._stdin = stdin
        self._spool = spool
        self._streams_pipes = streams_pipes
        self._listings_by_name: dict[str, Listing] = {}
        self._pipes_by_name: dict[str, File | PipeInput] = {}

    def list_files(self, name: str) -> Listing:
        if name not in self._listings_by_name:
            self._listings_by_name[name] = get_store(name).list_files(name)
        return self._listings_by_name[name]

    def find_input_files(self, names: Sequence[str], sheet_name: str | None) -> FileSelection:
        """Return the input files that `names` match, each once, and those that are left out.

        `-`, or an empty `names`, means standard input. Raises UsageError if a name matches no data
        file, and the errors of `expand_file`.
        """

        def list_contents(file: File | PipeInput) -> FileSelection:
            if isinstance(file, PipeInput):
                return FileSelection([file])
            return expand_file(file, self._spool, sheet_name)

        selection = FileSelection()
        files_by_identity: dict[str, File] = {}
        omissions = []
        for name in dict.fromkeys(names or ["-"]):
            if name == "-" or _is_pipe(name):
                selection.extend(list_contents(self._open_pipe(name)))
                continue
            data_files, non_data_files = _select_data_files(name, self.list_files(name))
            omissions += non_data_files
            new_files = []
            for file in data_files:
                # A local fingerprint contains the inode, so links to one file have one identity.
                identity = file.fingerprint if is_local(file.uri) else file.uri
                if identity in files_by_identity:
                    omissions.append(Omission(file.name, "another name of a file that is read"))
                else:
                    files_by_identity[identity] = file
                    new_files.append(file)
            for file_selection in map_io_tasks(list_contents, new_files, is_local(name)):
                selection.extend(file_selection)
        if omissions:  # Another of `names` may have selected a file that one left out.
            read_paths = {os.path.abspath(file.name) for file in files_by_identity.values()}
            selection.omissions[:0] = [
                omission
                for omission in omissions
                if os.path.abspath(omission.name) not in read_paths
            ]
        return selection

    def _open_pipe(self, name: str) -> File | PipeInput:
        if name not in self._pipes_by_name:
            stream = self._stdin if name == "-" else open(name, "rb")  # noqa: SIM115
            display_name = "standard input" if name == "-" else name
            _configure_pipe(stream)
            with translate_archive_errors(display_name):
                self._pipes_by_name[name] = self._stream_or_spool_pipe(display_name, stream)
        return self._pipes_by_name[name]

    def _stream_or_spool_pipe(self, name: str, pipe: IO[bytes]) -> File | PipeInput:
        head = pipe.read(SIGNATURE_BYTES)
        raw = chain_streams([io.BytesIO(head), pipe])
        container_format = detect_container_format(head)
        if not self._streams_pipes or container_format not in ("plain", *STREAM_FORMATS):
            return self._spool.write_file(name, read_chunks(raw))
        content = raw
        if container_format != "plain":
            stream = ExpandingStream(name, raw, container_format)
            head = stream.content.read(SIGNATURE_BYTES)
            if detect_container_format(head) == "tar":
                return self._spool.write_file(name, stream.read_limited_chunks(head))
            content = chain_streams([io.BytesIO(head), stream.content])
        return PipeInput(File(name, name, 0, ""), container_format, 0, 0, stream=content)


def map_io_tasks[T](
    function: Callable[[Any], T], items: Sequence[Any], is_sequential: bool
) -> list[T]:
    """Apply `function` to each of `items`, on 16 threads unless `is_sequential`.

    Threads overlap the requests for remote files; local files do not need them.
    """
    if is_sequential:
        return list(map(function, items))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def _select_data_files(pattern: str, listing: Listing) -> tuple[list[File], list[Omission]]:
    """Return the data files in the `listing` of `pattern`, and the others.

    A document, backup or the like is data if `pattern` asks for its kind, as `a.bak` or `*.md` do.
    Raises UsageError if there is no data file.
    """
    requested_reasons = map(find_exclusion_reason, [pattern, re.sub("[*?]", "", pattern)])
    requested_reason = next(filter(None, requested_reasons), None)
    files = []
    omissions = []
    for file in listing.files:
        reason = find_exclusion_reason(file.name)
        if reason and not (file.is_explicit and reason == requested_reason):
            omissions.append(Omission(file.name, reason))
        else:
            files.append(file)
    omissions += [Omission(name, "hidden") for name in listing.hidden_names]
    if not files and not omissions:
        raise UsageError(f"{pattern}: no such file, and no file in or matching it")
    if not files:
        notes = " ".join(build_omission_notes(omissions))
        raise UsageError(f"{pattern}: no data file is in or matches it. {notes}")
    return files, omissions


def _configure_pipe(stream: IO[bytes]) -> None:
    """Prepare `stream` for reading. Raises UsageError if it is a terminal."""
    if stream.isatty():
        raise UsageError("no input: name a file, or pipe one in (see --help)")
    if sys.platform != "win32":  # Polars' handler would resume a read that Ctrl-C interrupts.
        signal.siginterrupt(signal.SIGINT, True)
    if sys.platform == "linux":
        with suppress(OSError):  # Not a pipe, or not permitted. It affects only throughput.
            fcntl.fcntl(stream.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)


def _is_pipe(name: str) -> bool:
    with suppress(OSError, ValueError):
        mode = os.stat(name).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False
