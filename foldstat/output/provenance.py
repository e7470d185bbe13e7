"""Descriptions of the input files and options of a result, for reports and run.json."""

import datetime
from typing import Any

from foldstat.core.redaction import redact_text
from foldstat.storage.base import File, is_local
lazy from foldstat.storage.download import get_origin_url


def describe_file(file: File) -> dict[str, Any]:
    """Return the metadata of `file`. The keys are stored in run.json."""
    modified = datetime.datetime.fromtimestamp(file.modified, datetime.UTC)
    return {
        "uri": redact_text(file.uri),
        "name": redact_text(file.name),
        "origin": get_origin_url(file.uri) if is_local(file.uri) else redact_text(file.uri),
        "bytes": file.size,
        "modified": modified.isoformat(timespec="seconds") if file.modified else None,
        "fingerprint": file.fingerprint,
    }


def is_literal_value(value: Any) -> bool:
    """Return whether an option's `value` is a command-line literal rather than loaded data."""
    if isinstance(value, list | tuple):
        return len(value) <= 100 and all(map(is_literal_value, value))
    return value is None or isinstance(value, str | int | float | datetime.date)
