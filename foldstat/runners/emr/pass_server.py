"""A single node's step, which runs each pass that the launcher requests on the embedded runner.

Spill files and stored rows are on the node's disk. A file is uploaded only if a pass's result
refers to it, and later passes read the local copy.
"""

import itertools
import operator
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from mrjob.job import MRJob

from foldstat.core.wire import Record
from foldstat.engine.protocol import Shard, TaskFailure, decode_text
from foldstat.engine.task_spec import TaskConfig
from foldstat.runners.embedded import EmbeddedRunner
from foldstat.runners.emr.exchange import Exchange, format_request_name, format_response_name
from foldstat.runners.partitioning import compute_hash_signature
from foldstat.storage.base import File, is_local
from foldstat.storage.resolve import get_store
from foldstat.storage.streams import ignore_progress

# EMR's idle timeout ignores work outside YARN, unless this file's modification time changes.
BUSY_MARKER_PATH = Path("/emr/metricscollector/isbusy")
_BUSY_MARKER_INTERVAL_SECONDS = 20


def serve_passes(exchange_uri: str, idle_timeout_seconds: float) -> None:
    """Respond to each request until one is None.

    Raises SystemExit, which fails the step, if no request arrives within `idle_timeout_seconds`.
    """
    exchange = Exchange(exchange_uri)
    stop_event = threading.Event()
    threading.Thread(target=_update_busy_marker, args=[stop_event], daemon=True).start()

    def wait_for_request(index: int) -> Any:
        deadline = time.monotonic() + idle_timeout_seconds

        def validate_deadline() -> None:
            if time.monotonic() > deadline:
                raise SystemExit(f"no request from the launcher in {idle_timeout_seconds:g} s")

        return exchange.wait_for_message(format_request_name(index), validate_deadline)

    try:
        if not (request := wait_for_request(0)):
            return
        launcher = SimpleNamespace(options=SimpleNamespace(**request["runner_options"]))
        with EmbeddedRunner(cast("MRJob", launcher)) as runner:
            executor = _PassExecutor(runner)
            for index in itertools.count():
                response = (compute_hash_signature(), executor.execute_request(request))
                exchange.write_message(format_response_name(index), response)
                del response
                if not (request := wait_for_request(index + 1)):
                    return
    finally:
        stop_event.set()


class _PassExecutor:
    def __init__(self, runner: EmbeddedRunner) -> None:
        self._runner = runner
        self._local_files: dict[str, File] = {}  # By the URI of the copy in S3.

    def execute_request(self, request: dict[str, Any]) -> list[Shard | TaskFailure]:
        config: TaskConfig = request["task_config"]
        try:
            for (_, spec), files_by_option in zip(
                config.passes, request["side_inputs"], strict=True
            ):
                for name, files in files_by_option.items():
                    values = spec.map_spec.options
                    values = values if name in values else spec.finish_options
                    values[name] = _replace_files(files, self._download_side_input)
            passes = config.build_passes()  # Loads the job's file before the splits are decoded.
            splits = _replace_files(decode_text(request["splits"]), self._find_local_copy)
            partials = self._runner.run_passes(passes, splits, config.finish, ignore_progress)
            shards = [Shard(group, 0, partial) for group, (partial,) in partials.items()]
            return list(_replace_files(shards, lambda file: self._upload_file(file, config)))
        except Exception as error:
            return [TaskFailure.from_error(error)]

    def _find_local_copy(self, file: File) -> File:
        return self._local_files.get(file.uri, file)

    def _upload_file(self, file: File, config: TaskConfig) -> File:
        """Return a copy of the scratch `file` that the launcher can read."""
        if not is_local(file.uri):
            return file
        uri = f"{config.scratch}/node-rows/{len(self._local_files)}"
        with get_store(file.uri).open(file) as stream:
            uploaded_file = get_store(uri).write(uri, stream)
        self._local_files[uploaded_file.uri] = file
        return uploaded_file

    def _download_side_input(self, file: File) -> str:
        """Return the path of a local copy of `file`, with the base name that the user gave."""
        directory = Path(self._runner.local_scratch_directory, "input", os.path.basename(file.uri))
        path = directory / os.path.basename(file.name)
        if not path.exists():
            directory.mkdir(parents=True)
            with get_store(file.uri).open(file) as stream, path.open("wb") as output:
                shutil.copyfileobj(stream, output)
        return str(path)


def _replace_files(value: Any, replace_file: Callable[[File], Any]) -> Any:
    """Return `value` with each `File` in it replaced. A part that has none is not copied."""
    if isinstance(value, File):
        return replace_file(value)
    if isinstance(value, Record):
        fields = value.get_field_values()
        new_fields = _replace_files(fields, replace_file)
        return value if new_fields is fields else value.replace(**new_fields)
    if not isinstance(value, dict | list | tuple):
        return value
    members = value.values() if isinstance(value, dict) else value
    new_members = [_replace_files(member, replace_file) for member in members]
    if all(map(operator.is_, members, new_members, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new_members, strict=True))
    return new_members if isinstance(value, list) else tuple(new_members)


def _update_busy_marker(stop_event: threading.Event) -> None:
    while not stop_event.is_set():
        with suppress(OSError):  # The pass can still end before the idle timeout.
            BUSY_MARKER_PATH.touch()
        stop_event.wait(_BUSY_MARKER_INTERVAL_SECONDS)
