"""The objects in S3 through which the launcher and a single node exchange passes and states."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foldstat.core import wire
from foldstat.runners.emr.retries import retry_storage_call
from foldstat.storage.resolve import get_store

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 2.0


@dataclass(frozen=True)
class Exchange:
    directory_uri: str

    def write_message(self, name: str, value: Any) -> None:
        """Store `value`, which `wire.encode` takes."""
        uri, data = f"{self.directory_uri}/{name}", wire.encode(value)
        retry_storage_call(lambda: get_store(uri).write(uri, data))

    def wait_for_message(self, name: str, validate_waiting: Callable[[], None]) -> Any:
        """Return the message `name`. `validate_waiting` raises an exception if none can arrive."""
        uri = f"{self.directory_uri}/{name}"
        store = get_store(uri)
        start_time = time.monotonic()
        while not (files := retry_storage_call(lambda: store.find_files(uri))):
            validate_waiting()
            # Polling adds at most a tenth to the duration of a pass.
            delay = (time.monotonic() - start_time) / 10
            time.sleep(min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, delay)))
        return wire.decode(retry_storage_call(lambda: store.read(files[0], 0, files[0].size)))


# Zero-padded, so that no name is a prefix of another.
def format_request_name(index: int) -> str:
    return f"request-{index:06}"


def format_response_name(index: int) -> str:
    return f"response-{index:06}"
