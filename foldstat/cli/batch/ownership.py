"""Which batch an output directory belongs to, and which of its files the user has edited."""

import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstat.core.errors import UsageError

log = logging.getLogger(__name__)

type Manifest = Mapping[str, Any]

MIN_CACHED_BYTES = 1 << 20


@dataclass(frozen=True)
class BatchIdentity:
    """What distinguishes one batch from another that writes to the same output.

    Attributes:
        path: The absolute path of the batch file.
        base_directory: What the manifest's "batch_file" is relative to; "" if it is absolute.
        output: The batch's `output`, as the manifest records it.
        job_definitions: The "definition" of each job's manifest entry, by job name.
    """

    path: Path
    base_directory: str
    output: str
    job_definitions: Mapping[str, Any]

    def format_path(self) -> str:
        """Return "batch_file". A relative one survives moving the file along with its output."""
        if self.base_directory and Path(self.base_directory).anchor == self.path.anchor:
            return Path(os.path.relpath(self.path, self.base_directory)).as_posix()
        return self.path.as_posix()

    def validate_owns(self, manifest: Manifest, label: str) -> None:
        """Raise UsageError if another batch wrote `manifest`, which is that of `label`."""
        if manifest and not self._is_author(manifest):
            raise UsageError(
                f"output: {label} belongs to the batch {manifest['batch']!r} "
                f"({self._resolve_author_path(manifest)}); give each batch a directory of its "
                "own, or, if this batch replaces that one, run once with --adopt-output"
            )

    def _is_author(self, manifest: Manifest) -> bool:
        author_path = self._resolve_author_path(manifest)
        if os.path.exists(author_path):
            return self.path.samefile(author_path)
        # The batch file was moved or renamed, or is on another machine.
        definitions = {
            job["name"]: job.get("definition", self.job_definitions.get(job["name"]))
            for job in manifest["jobs"]
        }
        is_renamed = (manifest["output"], definitions) == (self.output, self.job_definitions)
        return manifest["batch"] == self.path.stem or is_renamed

    def _resolve_author_path(self, manifest: Manifest) -> str:
        if "batch_file" not in manifest:  # Release 0.1.0 recorded only the name.
            return str(self.path.with_name(manifest["batch"] + self.path.suffix))
        return os.path.normpath(os.path.join(self.base_directory, manifest["batch_file"]))


class ChecksumCache:
    """The checksums of local files. A large file is read again only if it has been changed."""

    def __init__(self) -> None:
        self._checksums_by_version: dict[tuple[int, ...], str] = {}

    def compute_checksum(self, path: Path) -> str:
        status = path.stat()
        version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        if status.st_size < MIN_CACHED_BYTES or version not in self._checksums_by_version:
            with path.open("rb") as stream:
                self._checksums_by_version[version] = compute_checksum(stream)
        return self._checksums_by_version[version]


def compute_checksum(stream: Any) -> str:
    """Return the SHA-256 of the binary `stream`, in hexadecimal."""
    return hashlib.file_digest(stream, "sha256").hexdigest()


def is_file_unmodified(
    manifest: Manifest, name: str, size: int, get_checksum: Callable[[], str]
) -> bool:
    """Return whether the file `name`, of `size` bytes, has the content that `manifest` records.

    A manifest of release 0.1.0 records only the size.
    """
    if manifest.get("files", {}).get(name) != size:
        return False
    if "sha256" not in manifest:
        return True
    return bool(get_checksum() == manifest["sha256"].get(name))


def choose_kept_name(name: str, used_names: Collection[str]) -> str:
    """Return the name under which the edited file `name` is kept.

    >>> choose_kept_name("a.csv", ["a.csv", "a.kept-1.csv"])
    'a.kept-2.csv'
    """
    stem, suffix = os.path.splitext(name)
    candidates = (f"{stem}.kept-{number}{suffix}" for number in itertools.count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)


def warn_of_kept_file(name: str, kept_name: str) -> None:
    log.warning("warning: %s had been edited, and is kept as %s", name, kept_name)
