"""Local directories and globs. Unlike the `glob` module, this reports what it cannot list."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import NamedTuple

from foldstat.core.errors import UsageError
from foldstat.storage.file_names import is_hidden, is_hidden_from_glob, is_system_metadata

_WILDCARD_PATTERN = re.compile(r"[*?[]")


class Match(NamedTuple):
    path: str
    real_path: str  # Without symbolic links.
    is_explicit: bool  # False if it is inside a directory that matched.


class LocalWalker:
    """Finds files, and collects the `hidden_paths` that it leaves out."""

    def __init__(self) -> None:
        self.hidden_paths: set[str] = set()

    def find_matches(self, pattern: str) -> list[Match]:
        """Return the files that match `pattern`. Raises UsageError if a listing is denied."""
        if os.path.exists(pattern):
            paths = [pattern]
        elif pattern:
            components = PurePath(pattern).parts
            paths = sorted(set(self._expand_glob("./" * pattern.startswith("./"), components)))
            if pattern.endswith(("/", os.sep)):
                paths = list(filter(os.path.isdir, paths))
        else:
            paths = []
        matches = []
        for path in paths:
            if os.path.isdir(path):
                matches += sorted(self._walk_directory(path, os.path.realpath(path)))
            else:
                matches.append(Match(path, os.path.realpath(path), True))
        return matches

    def _expand_glob(self, path: str, components: Sequence[str]) -> Iterator[str]:
        """Yield the paths below `path` that match the glob `components`."""
        if not components or list(components) == ["**"]:  # A directory is walked in full anyway.
            if _is_existing_path(path or os.curdir):
                yield path or os.curdir
            return
        component, *remaining = components
        if not _WILDCARD_PATTERN.search(component):
            yield from self._expand_glob(os.path.join(path, component), remaining)
            return
        if component == "**":
            yield from self._expand_glob(path, remaining)
            remaining = list(components)
        for entry in _list_directory(path or os.curdir):
            if not fnmatch.fnmatch(entry.name, component) or (remaining and not entry.is_dir()):
                continue
            entry_path = os.path.join(path, entry.name)
            if is_hidden_from_glob(entry.name, component):
                self._record_hidden_entry(entry, entry_path)
            else:
                yield from self._expand_glob(entry_path, remaining)

    def _walk_directory(self, directory: str, real_directory: str) -> Iterator[Match]:
        for entry in _list_directory(directory):
            if is_hidden(entry.name):
                self._record_hidden_entry(entry, entry.path)
                continue
            real_path = os.path.join(real_directory, entry.name)
            if entry.is_symlink():
                real_path = os.path.realpath(real_path)
            if entry.is_dir():
                yield from self._walk_directory(entry.path, real_path)
            else:
                yield Match(entry.path, real_path, False)

    def _record_hidden_entry(self, entry: os.DirEntry[str], path: str) -> None:
        if not is_system_metadata(entry.name):
            self.hidden_paths.add(path + os.sep if entry.is_dir() else path)


def _list_directory(directory: str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, or none if it is not a directory."""
    with _handle_lookup_errors(directory), os.scandir(directory) as entries:
        return list(entries)
    return []


def _is_existing_path(path: str) -> bool:
    with _handle_lookup_errors(path):
        os.lstat(path)
        return True
    return False


@contextmanager
def _handle_lookup_errors(path: str) -> Iterator[None]:
    """Suppress the error for a `path` that does not exist, and make a denied one a UsageError."""
    try:
        yield
    except FileNotFoundError, NotADirectoryError:
        pass
    except PermissionError as error:
        raise UsageError(f"{path}: no permission to read it") from error
