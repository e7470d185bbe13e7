"""An output directory in an object store, which has neither renames nor links.

All files are written locally before the first upload. A directory is complete exactly when it has
its manifest (run.json), and `latest` is a small object that holds the URI of a complete one.
"""

import datetime
import getpass
import json
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from foldstat.cli.batch import local_output, ownership
from foldstat.cli.batch.config import substitute_date
from foldstat.cli.batch.local_output import LATEST_NAME, MANIFEST_NAME
from foldstat.storage.base import File
from foldstat.storage.download import hash_url
from foldstat.storage.resolve import get_store
from foldstat.storage.temporary import create_scratch_directory

# Holds a complete copy of the new files while they overwrite the old ones.
_STANDBY_SUFFIX = "/.replacing"
_JOURNAL_NAME = ".unfinished"  # Lists foldstat's files while there is no manifest.


class RemoteOutputDirectory:
    """A batch's output directory in an object store."""

    base_directory = ""  # There is no local directory that a path could be relative to.

    def __init__(self, template: str, date: datetime.date) -> None:
        self.name = substitute_date(template, date).rstrip("/")
        self._store = get_store(template)
        self.uri = self.name
        parent = local_output.get_dated_parent(template)
        self._latest_uri = None if parent is None else parent + LATEST_NAME
        self._edited_files: dict[str, File] = {}
        self._kept_names: dict[str, str] = {}

    @contextmanager
    def acquire_staging_directory(self) -> Iterator[Path]:
        """Lock the output, on this machine only, and yield an empty local staging directory.

        Raises BusyError if the lock is held.
        """
        lock_name = f"foldstat-{hash_url(getpass.getuser() + (self._latest_uri or self.name))}.lock"
        with (
            local_output.hold_lock(Path(tempfile.gettempdir(), lock_name), self.name),
            create_scratch_directory() as scratch_directory,
        ):
            self._staging_directory = scratch_directory / "output"
            self._staging_directory.mkdir()
            yield self._staging_directory

    def read_manifest(self) -> dict[str, Any]:
        """Return the manifest of the directory that this run replaces, or {} if there is none."""
        return self._read_manifest(self.name) or self._read_manifest(self.name + _STANDBY_SUFFIX)

    def read_latest_manifest(self) -> dict[str, Any]:
        """Return the manifest of the directory that `latest` refers to, or {} if there is none."""
        latest_target = self._resolve_latest()
        return self._read_manifest(latest_target) if latest_target else {}

    def list_published_directories(self) -> list[str]:
        """Return the directories of `read_latest_manifest` and `read_manifest`."""
        return list(filter(None, [self._resolve_latest(), self.name, self.name + _STANDBY_SUFFIX]))

    def validate_file_names(self, names: Collection[str]) -> None:
        """Raise UsageError if `names` would overwrite a file that foldstat did not write."""
        local_output.validate_no_unmanaged_files(
            self.name, (self._list_files().keys() & names) - self._list_managed_files()
        )

    def plan_kept_files(self, names: Collection[str]) -> dict[str, str]:
        """Return the new name of each edited file that one of `names` is about to replace."""
        manifest = self._read_manifest(self.name)
        files = self._list_files()
        self._edited_files = {
            name: file
            for name, file in files.items()
            if name in manifest.get("files", ()) and self._is_edited(manifest, name, file)
        }
        self._kept_names = {
            name: ownership.choose_kept_name(name, {*files, *names})
            for name in self._edited_files
            if name in names
        }
        return self._kept_names

    def publish_files(self, updates_latest: bool) -> None:
        """Upload the staged files, so that `latest` always refers to a complete directory.

        `plan_kept_files` must have been called. `latest` changes only with `updates_latest`.
        """
        names = [path.name for path in self._staging_directory.iterdir()]
        self.validate_file_names(names)
        for name, kept_name in self._kept_names.items():
            with self._store.open(self._edited_files[name]) as stream:
                self._store.write(f"{self.name}/{kept_name}", stream)
        old_names = self._list_managed_files() - self._edited_files.keys()
        standby_uri = self.name + _STANDBY_SUFFIX
        latest_target = self._resolve_latest() if updates_latest else ""
        if self._read_manifest(self.name) and latest_target != standby_uri:
            self._store.remove_directory(standby_uri)
            self._upload_files(standby_uri, names, updates_latest)
        self._store.write(f"{self.name}/{_JOURNAL_NAME}", json.dumps([*old_names, *names]).encode())
        for name in sorted(
            old_names - {*names} | {MANIFEST_NAME}, key=lambda name: name != MANIFEST_NAME
        ):
            self._store.delete_file(f"{self.name}/{name}")
        self._upload_files(self.name, names, updates_latest)
        self._store.delete_file(f"{self.name}/{_JOURNAL_NAME}")
        for directory_uri in {
            standby_uri,
            latest_target if latest_target.endswith(_STANDBY_SUFFIX) else standby_uri,
        }:
            self._store.remove_directory(directory_uri)

    def _upload_files(
        self, directory_uri: str, names: Collection[str], updates_latest: bool
    ) -> None:
        """Upload `names` to `directory_uri`, the manifest last, and then update `latest`."""
        for name in sorted(names, key=lambda name: name == MANIFEST_NAME):
            with open(self._staging_directory / name, "rb") as stream:
                self._store.write(f"{directory_uri}/{name}", stream)
        if self._latest_uri and updates_latest:
            self._store.write(self._latest_uri, f"{directory_uri}\n".encode())

    def _is_edited(self, manifest: ownership.Manifest, name: str, file: File) -> bool:
        def compute_checksum() -> str:
            with self._store.open(file) as stream:
                return ownership.compute_checksum(stream)

        return not ownership.is_file_unmodified(manifest, name, file.size, compute_checksum)

    def _list_files(self) -> dict[str, File]:
        """Return the files below the directory, by their paths relative to it."""
        depth = self.name.count("/") + 1  # A listing may spell the scheme differently.
        files = self._store.find_files(f"{self.name}/")
        return {file.name.split("/", depth)[-1]: file for file in files}

    def _resolve_latest(self) -> str:
        """Return the URI in `latest`, or ""; raise UsageError if it is outside the output."""
        if not self._latest_uri:
            return ""
        parent = self._latest_uri.removesuffix(LATEST_NAME)
        directory_uri = self._read_object(self._latest_uri).decode(errors="replace").strip()
        if directory_uri and not directory_uri.startswith(parent):
            local_output.validate_no_unmanaged_files(parent, [LATEST_NAME])
        return directory_uri

    def _list_managed_files(self) -> set[str]:
        manifest = self._read_manifest(self.name)
        journal_names = json.loads(self._read_object(f"{self.name}/{_JOURNAL_NAME}") or b"[]")
        return {*journal_names, *([*manifest["files"], MANIFEST_NAME] if manifest else [])}

    def _read_manifest(self, directory_uri: str) -> dict[str, Any]:
        return local_output.parse_manifest(self._read_object(f"{directory_uri}/{MANIFEST_NAME}"))

    def _read_object(self, uri: str) -> bytes:
        """Return the content of the object at `uri`, or b"" if it does not exist."""
        matches = [file for file in self._store.find_files(uri) if file.is_explicit]
        return self._store.read(matches[0], 0, matches[0].size) if matches else b""
