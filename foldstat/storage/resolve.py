"""Resolves a path or URI to the store that holds it."""

import os
from collections.abc import Sequence
from pathlib import Path

from foldstat.core.errors import UsageError
from foldstat.storage.base import HADOOP_SCHEMES, S3_SCHEMES, Store, is_local
from foldstat.storage.file_names import is_hidden
from foldstat.storage.local import LocalStore
lazy from foldstat.storage.hdfs import HadoopStore, WebHdfsStore
lazy from foldstat.storage.s3 import S3Store


def get_store(uri: str) -> Store:
    """Return the store for the scheme of `uri`. Raises UsageError if it is not supported."""
    scheme, separator, _ = uri.partition("://")
    if not separator or scheme == "file":
        return LocalStore()
    if scheme in S3_SCHEMES:
        return S3Store()
    if scheme in HADOOP_SCHEMES:
        return WebHdfsStore() if scheme == "webhdfs" else HadoopStore()
    raise UsageError(f"{uri}: foldstat cannot read {scheme}:// addresses")


def make_paths_absolute(names: str | list[str] | None) -> str | list[str] | None:
    """Return an option's value with its local paths absolute, for a task in another directory."""

    def make_absolute(name: str) -> str:
        if name == "-" or not is_local(name):
            return name
        return os.path.abspath(os.path.expanduser(name.removeprefix("file://")))

    if isinstance(names, list):
        return list(map(make_absolute, names))
    return names and make_absolute(names)


def is_stream(name: str) -> bool:
    """Return whether `name` is standard input or a special file, such as a FIFO."""
    is_special = os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))
    return name == "-" or is_special


def validate_outside_inputs(directory: str, inputs: Sequence[str], label: str) -> None:
    """Raise UsageError, prefixed with `label`, if `directory` is inside one of `inputs`.

    The next run would read this run's output as input. A hidden directory is allowed.
    """
    resolve_path = os.path.realpath if is_local(directory) else str
    path = Path(resolve_path(os.path.expanduser(directory)))
    for name in inputs:
        input_path = Path(resolve_path(os.path.expanduser(name)))
        if path.is_relative_to(input_path) and not is_hidden(str(path.relative_to(input_path))):
            raise UsageError(
                f"{label}: {directory} is inside the input {name}; choose another directory"
            )
