"""The command's standard streams, and the messages and log records on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO
lazy import traceback

from foldstat.core.formatting import sanitize_text
from foldstat.core.redaction import redact_text
from foldstat.reducers.row_counts import RowCounts

WARNING_PREFIX = "warning: "
_package_logger = logging.getLogger("foldstat")


def sanitize_message(message: str) -> str:
    """Return `message` as one line, without control characters or the credentials of URLs."""
    return sanitize_text(redact_text(message))


def sanitize_lines(text: str) -> str:
    return "\n".join(map(sanitize_message, text.split("\n")))


def format_rejects_warning(row_counts: RowCounts) -> str:
    """Return the number of rejected rows and the first of them. There must be at least one."""
    return (
        f"{len(row_counts.rejects):,} of {row_counts.read_count:,} rows were rejected; "
        f"the first is {row_counts.rejects[0]}"
    )


def configure_messages() -> None:
    """Send log records and the traceback of an uncaught exception to stderr, sanitized."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SanitizingFormatter())
    logging.basicConfig(handlers=[handler])
    set_log_level(quiet=False)
    sys.excepthook = _print_traceback


def set_log_level(quiet: bool) -> None:
    """Show foldstat's warnings and, unless `quiet` is set, its progress messages."""
    _package_logger.setLevel(logging.WARNING if quiet else logging.INFO)


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning that foldstat logs during the block."""
    recorder = _WarningRecorder()
    _package_logger.addHandler(recorder)
    try:
        yield recorder.messages
    finally:
        _package_logger.removeHandler(recorder)


def replace_closed_streams() -> None:
    """Open the null device for each standard stream that was closed when the process started.

    Otherwise the next file to be opened would get that descriptor. The access modes make reading
    stdin and writing stdout fail with EBADF, while messages to stderr are discarded.
    """
    streams = {"stdin": os.O_WRONLY, "stdout": os.O_RDONLY, "stderr": os.O_WRONLY}
    for name, access_mode in streams.items():
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, access_mode)
            os.set_inheritable(descriptor, True)
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, open(descriptor, mode, encoding="utf-8"))  # noqa: SIM115


def flush_or_discard(stream: TextIO) -> None:
    """Flush `stream`. If that fails, discard its buffer, or the flush at exit would fail too."""
    try:
        stream.flush()
    except OSError:
        discard_output(stream)


def discard_output(stream: TextIO) -> None:
    """Redirect the file descriptor of `stream`, if it has one, to the null device."""
    with suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def _print_traceback(_: Any, error: BaseException, __: Any) -> None:
    sys.stderr.write(redact_text("".join(traceback.format_exception(error))))


class _SanitizingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return sanitize_lines(super().format(record))


class _WarningRecorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = redact_text(record.getMessage().removeprefix(WARNING_PREFIX))
        if message not in self.messages:
            self.messages.append(message)
