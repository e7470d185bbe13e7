"""Local output directories that are published atomically, and the `latest` link.

A directory's manifest (run.json) lists the files that foldstat wrote. Only those are ever deleted,
and only while their content is unchanged.
"""

import datetime
import errno
import json
import os
import shutil
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import ctypes

import filelock

from foldstat.cli.batch import ownership
from foldstat.cli.batch.config import DATE_PLACEHOLDER, substitute_date
from foldstat.core.errors import BusyError, UsageError

MANIFEST_NAME = "run.json"
LATEST_NAME = "latest"
MANIFEST_FORMAT_VERSION = 1
_STAGING_SUFFIX = ".foldstat-draft"
_BACKUP_SUFFIX = ".foldstat-retired"


def get_dated_parent(template: str) -> str | None:
    """Return the parent of the dated directories, or None if `template` has no `{date}`.

    >>> get_dated_parent("reports/fec-{date}/tables")
    'reports/'
    """
    prefix, placeholder, _ = template.replace(os.sep, "/").partition(DATE_PLACEHOLDER)
    return prefix[: prefix.rfind("/") + 1] if placeholder else None


def parse_manifest(data: bytes) -> dict[str, Any]:
    """Parse the content of a run.json; return {} if foldstat did not write it.

    Raises UsageError if its format version is unsupported.
    """
    with suppress(ValueError):
        manifest = json.loads(data)
        if isinstance(manifest, dict) and "foldstat" in manifest.get("versions", ()):
            if manifest.get("format") != MANIFEST_FORMAT_VERSION:
                raise UsageError(f"{MANIFEST_NAME} in the output is from a newer foldstat")
            return manifest
    return {}


def validate_no_unmanaged_files(directory: str, conflicting_names: Collection[str]) -> None:
    """Raise UsageError if there are `conflicting_names`: files that foldstat did not write."""
    if conflicting_names:
        raise UsageError(
            f"output: {directory} holds {min(conflicting_names)}, which foldstat did not write "
            "and would replace; move it, or choose another directory"
        )


@contextmanager
def hold_lock(path: Path, output_name: str) -> Iterator[None]:
    """Hold the file lock at `path`; raise BusyError if it is already held.

    The operating system releases the lock when the process exits, for any reason.
    """
    lock = filelock.FileLock(path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise BusyError(f"a batch that writes to {output_name} is already running") from error
    try:
        yield
    finally:
        lock.release()


class LocalOutputDirectory:
    """A batch's output directory on the local file system."""

    def __init__(self, template: str, date: datetime.date) -> None:
        template = os.path.expanduser(template.removeprefix("file://"))
        self.name = substitute_date(template, date)
        self._path = Path(os.path.realpath(self.name))
        self.uri = str(self._path)
        parent = get_dated_parent(template)
        self._latest_path = None if parent is None else Path(os.path.realpath(parent), LATEST_NAME)
        # The staging and lock paths do not depend on the date, so that the next run finds them.
        base_path = self._latest_path or self._path
        if Path.cwd().is_relative_to(self._path) or os.path.ismount(self._path):
            raise UsageError(
                f"output: {self.name} is replaced as a whole, so it cannot be a mount point or "
                "hold the batch file; name a directory inside it"
            )
        self.base_directory = str(base_path.parent)  # The same for every date.
        self._staging_directory = base_path.with_name(f".{base_path.name}{_STAGING_SUFFIX}")
        self._lock_path = base_path.with_name(f".{base_path.name}.foldstat-lock")
        self._kept_names: dict[str, str] = {}
        self._checksums = ownership.ChecksumCache()

    @contextmanager
    def acquire_staging_directory(self) -> Iterator[Path]:
        """Lock the output against other batches, and yield an empty staging directory.

        Raises BusyError if the lock is held, and UsageError if the output is a file or foldstat did
        not write `latest`.
        """
        self._lock_path.parent.mkdir(parents=True, exist_ok=True)
        with hold_lock(self._lock_path, self.name):
            self._recover_interrupted_run()
            if self._path.exists() and not self._path.is_dir():
                raise UsageError(f"output: {self.name} is a file")
            if self._latest_path and self._latest_path.exists() and not self._resolve_latest():
                validate_no_unmanaged_files(str(self._latest_path.parent), [LATEST_NAME])
            self._staging_directory.mkdir()
            self._prefetch_checksums()
            try:
                yield self._staging_directory
            finally:
                shutil.rmtree(self._staging_directory, ignore_errors=True)

    def _prefetch_checksums(self) -> None:
        """Hash the large files that this run will replace, while it starts and reads its states."""
        sizes = self.read_manifest().get("files", {})
        paths = [self._path / name for name in sizes if sizes[name] >= ownership.MIN_CACHED_BYTES]

        def compute_checksums() -> None:
            for path in filter(Path.is_file, paths):
                with suppress(OSError):  # The check that needs the checksum reports it.
                    self._checksums.compute_checksum(path)

        if paths:
            threading.Thread(target=compute_checksums, daemon=True).start()

    def read_manifest(self) -> dict[str, Any]:
        """Return the manifest of the directory that this run replaces, or {} if there is none."""
        return _read_manifest(self._path)

    def read_latest_manifest(self) -> dict[str, Any]:
        """Return the manifest of the directory that `latest` refers to, or {} if there is none."""
        directory = self._latest_path and self._resolve_latest()
        return _read_manifest(directory) if directory else {}

    def list_published_directories(self) -> list[str]:
        """Return the directories of `read_latest_manifest` and `read_manifest`."""
        latest = self._latest_path and self._resolve_latest()
        return [str(path) for path in (latest, self._path) if path]

    def validate_file_names(self, names: Collection[str]) -> None:
        """Raise UsageError if `names` would overwrite a file that foldstat did not write."""
        existing_names = {name for name in names if os.path.lexists(self._path / name)}
        manifest = self.read_manifest()
        managed_names = {*manifest["files"], MANIFEST_NAME} if manifest else set()
        validate_no_unmanaged_files(self.name, existing_names - managed_names)

    def plan_kept_files(self, names: Collection[str]) -> dict[str, str]:
        """Return the new name of each edited file that one of `names` is about to replace."""
        manifest = self.read_manifest()
        existing_names = os.listdir(self._path) if manifest else []
        self._kept_names = {
            name: ownership.choose_kept_name(name, {*existing_names, *names})
            for name in names
            if name in existing_names and not self._is_disposable(self._path / name, manifest)
        }
        return self._kept_names

    def publish_files(self, updates_latest: bool) -> None:
        """Move the staging directory to the output path; with `updates_latest`, link `latest`."""
        self.validate_file_names(os.listdir(self._staging_directory))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._path.exists():
            self._replace_directory()
        else:
            self._staging_directory.rename(self._path)
        if self._latest_path and updates_latest:
            self._update_latest(self._latest_path)

    def _replace_directory(self) -> None:
        backup = self._path.with_name(f".{self._path.name}{_BACKUP_SUFFIX}")
        shutil.copymode(self._path, self._staging_directory)
        # The old directory may hold a user's files, so it must never get the staging path, which is
        # deleted unconditionally.
        self._staging_directory.rename(backup)
        if not _exchange_directories(backup, self._path):
            backup.rename(self._staging_directory)
            self._path.rename(backup)
            self._staging_directory.rename(self._path)
        self._remove_backup(backup, self._path, reported_names=self._kept_names)

    def _recover_interrupted_run(self) -> None:
        """Remove the staging directory of a killed run, and remove or restore its backups."""
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        for backup in self._list_backups():
            directory = backup.with_name(backup.name[1:].removesuffix(_BACKUP_SUFFIX))
            if directory.exists():
                self._remove_backup(backup, directory)
            else:
                backup.rename(directory)

    def _is_disposable(self, path: Path, manifest: ownership.Manifest) -> bool:
        """Return whether `path` is `manifest` itself, or an unedited file that it lists."""
        if path.name == MANIFEST_NAME:
            return bool(manifest)
        return path.is_file(follow_symlinks=False) and ownership.is_file_unmodified(
            manifest, path.name, path.stat().st_size, lambda: self._checksums.compute_checksum(path)
        )

    def _remove_backup(
        self, backup: Path, directory: Path, reported_names: Collection[str] = ()
    ) -> None:
        """Delete foldstat's files in `backup`, and move all other entries into `directory`.

        Logs a warning for each entry that gets a new name, unless it is one of `reported_names`.
        """
        manifest = _read_manifest(backup)
        for path in sorted(backup.iterdir(), key=lambda path: path.name == MANIFEST_NAME):
            if self._is_disposable(path, manifest):
                path.unlink()
                continue
            name = path.name
            if os.path.lexists(directory / name):
                name = ownership.choose_kept_name(
                    name, {*os.listdir(backup), *os.listdir(directory)}
                )
                if path.name not in reported_names:
                    ownership.warn_of_kept_file(path.name, name)
            path.rename(directory / name)
        backup.rmdir()

    def _list_backups(self) -> list[Path]:
        if not self._latest_path:
            backup = self._path.with_name(f".{self._path.name}{_BACKUP_SUFFIX}")
            return [backup] if backup.exists() else []
        depth = len(Path(os.path.relpath(self._path, self._latest_path.parent)).parts) - 1
        return list(self._latest_path.parent.glob("*/" * depth + f".*{_BACKUP_SUFFIX}"))

    def _resolve_latest(self) -> Path | None:
        """Return the directory that `latest` refers to, or None if it is not a link or pointer."""
        assert self._latest_path
        if self._latest_path.is_symlink():
            return self._latest_path
        with suppress(OSError, ValueError):
            marker, _, relative_path = (
                self._latest_path.read_text(encoding="utf-8").strip().partition(": ")
            )
            return self._latest_path.parent / relative_path if marker == LATEST_NAME else None
        return None

    def _update_latest(self, latest_path: Path) -> None:
        relative_path = os.path.relpath(self._path, latest_path.parent)
        temporary_path = self._staging_directory / LATEST_NAME
        self._staging_directory.mkdir()
        try:
            temporary_path.symlink_to(relative_path, target_is_directory=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            # Symbolic links are not permitted, so write a pointer file.
            temporary_path.write_text(f"{LATEST_NAME}: {relative_path}\n", encoding="utf-8")
        temporary_path.replace(latest_path)


def _read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST_NAME
    return parse_manifest(path.read_bytes()) if path.is_file() else {}


def _exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically; return False if the OS or the file system cannot."""
    if sys.platform not in ("linux", "darwin"):
        return False
    function_name = "renameat2" if sys.platform == "linux" else "renameatx_np"
    swap = getattr(ctypes.CDLL(None), function_name, None)
    directory_fd = 0  # Ignored, because the paths are absolute.
    exchange_flag = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS.
    return bool(
        swap and swap(directory_fd, bytes(first), directory_fd, bytes(second), exchange_flag) == 0
    )
