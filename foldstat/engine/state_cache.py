"""The files of a state directory."""

import logging
import os
import re
from typing import Any
lazy import hashlib

import polars as pl

from foldstat.core import wire
from foldstat.core.errors import InputError, UsageError
from foldstat.storage.base import is_local
from foldstat.storage.resolve import get_store
from foldstat.storage.temporary import delete_orphaned_replacements, open_replacement

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1


class StateCache:
    """One owner's entries in a state directory. With `is_readable` false, every lookup misses.

    A file's name derives from the entry's key, and its content holds a digest of the entry's
    dependencies. So a new state overwrites the old one, and concurrent runs cannot read a stale
    entry.
    """

    def __init__(self, directory: str, owner: str, is_readable: bool = True) -> None:
        self._directory = os.path.expanduser(directory.removeprefix("file://")).rstrip("/") or "/"
        self._store = get_store(directory)
        self._prefix = compute_digest(owner)[:8]
        self._is_readable = is_readable
        self._used_names: set[str] = set()
        if is_local(directory):
            os.makedirs(self._directory, exist_ok=True)
            if not os.access(self._directory, os.W_OK):
                raise UsageError(f"{directory} cannot be written")
            delete_orphaned_replacements(self._directory)
        pattern = re.compile(rf"{self._prefix}-[0-9a-f]{{24}}\.state")
        listed_files = self._store.find_files(f"{self._directory}/")
        files = {file.name.rpartition("/")[2]: file for file in listed_files}
        self._files = {name: file for name, file in files.items() if pattern.fullmatch(name)}

    def load_entry(self, key: Any, dependency_digest: str) -> Any:
        """Return the value stored for `key`, or None if it is absent, out of date or damaged."""
        name = self._claim_file_name(key)
        if not self._is_readable or not (file := self._files.get(name)):
            return None
        try:
            entry = wire.decode(self._store.read(file, 0, file.size))
        except InputError, OSError:
            return None
        is_current = isinstance(entry, tuple) and entry[:2] == (_FORMAT_VERSION, dependency_digest)
        return entry[2] if is_current else None

    def save_entry(self, key: Any, dependency_digest: str, value: Any) -> None:
        uri = f"{self._directory}/{self._claim_file_name(key)}"
        data = wire.encode((_FORMAT_VERSION, dependency_digest, value))
        try:
            if is_local(uri):
                with open_replacement(uri) as stream:
                    stream.write(data)
            else:
                self._store.write(uri, data)
        except OSError as error:  # The result is correct without it.
            log.warning("warning: a state was not kept, so the next run reads again: %s", error)

    def delete_unused_entries(self) -> None:
        for name in self._files.keys() - self._used_names:
            self._store.delete_file(f"{self._directory}/{name}")

    def _claim_file_name(self, key: Any) -> str:
        name = f"{self._prefix}-{compute_digest(key)[:24]}.state"
        self._used_names.add(name)
        return name


def compute_digest(value: Any) -> str:
    """Return a hash of anything that `wire.encode` takes. Equal values have equal digests."""
    return hashlib.sha256(wire.encode(_canonicalize_value(value))).hexdigest()


def _canonicalize_value(value: Any) -> Any:
    """Replace frames by row hashes, since equal frames may differ in memory and in encoding."""
    match value:
        case pl.DataFrame() if value.width:
            rows = value.cast({pl.Categorical: pl.String})
            return [str(value.schema), *(rows.hash_rows(seed).to_numpy() for seed in (1, 2))]
        case wire.Record():
            return [type(value).__name__, _canonicalize_value(value.get_field_values())]
        case dict():
            return {name: _canonicalize_value(member) for name, member in value.items()}
        case list() | tuple():
            return list(map(_canonicalize_value, value))
    return value
