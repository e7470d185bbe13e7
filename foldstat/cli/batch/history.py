"""The earlier runs of a batch whose output has `{date}`."""

import datetime
import glob
import os
from pathlib import Path
from typing import Any

from foldstat.cli.batch.config import DATE_PLACEHOLDER, substitute_date
from foldstat.cli.batch.local_output import MANIFEST_NAME, parse_manifest
from foldstat.storage.resolve import get_store


def read_preceding_manifest(template: str, date: datetime.date) -> dict[str, Any]:
    """Return the manifest of the last run dated `date` or earlier, or {} if there is none.

    `template` is the batch's `output`.
    """
    template = _normalize_template(template)
    pattern = glob.escape(template).replace(DATE_PLACEHOLDER, "????-??-??")
    store = get_store(template)
    files = store.find_files(f"{pattern}/{MANIFEST_NAME}")
    # The names differ only in their dates, so the later ones are skipped without being read.
    last_name = f"{substitute_date(template, date)}/{MANIFEST_NAME}"
    for file in reversed([file for file in files if Path(file.name) <= Path(last_name)]):
        manifest = parse_manifest(store.read(file, 0, file.size))
        if manifest:
            return manifest
    return {}


def get_run_directory(template: str, manifest: dict[str, Any]) -> str:
    """Return the directory that the batch's `output`, `template`, has at the date of `manifest`."""
    return _normalize_template(template).replace(DATE_PLACEHOLDER, manifest["date"])


def _normalize_template(template: str) -> str:
    template = os.path.expanduser(template.removeprefix("file://")).rstrip("/")
    return template.replace("s3a://", "s3://", 1)  # As the store lists it.
