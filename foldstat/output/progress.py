"""The progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

from foldstat.storage.streams import ProgressCallback, ignore_progress

_MIN_PROGRESS_BAR_BYTES = 32 << 20


@contextmanager
def show_progress(total: int, quiet: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that advances a bar showing bytes, transfer rate and remaining time.

    `total` is in bytes, or 0 if unknown. No bar is shown if `quiet` is set, stderr is not a
    terminal, or a known `total` is below `_MIN_PROGRESS_BAR_BYTES`.
    """
    if quiet or not sys.stderr.isatty() or 0 < total < _MIN_PROGRESS_BAR_BYTES:
        yield ignore_progress
        return
    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total or None)
        yield lambda byte_count: bar.advance(task, byte_count)
