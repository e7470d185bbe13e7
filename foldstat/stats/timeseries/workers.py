"""Fits series on a process pool, since statsmodels holds the GIL."""

import importlib.util
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
lazy from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from foldstat.core.errors import FoldstatError
from foldstat.stats.timeseries.types import Series, SeriesFitError

type Analysis = Callable[[Series], dict[str, Any]]
_IDLE_TIMEOUT_SECONDS = 20  # Ends orphaned workers on Windows, where the parent PID never changes.
_PARENT_POLL_SECONDS = 0.2
_warnings_lock = threading.Lock()  # The warning filters are shared by all threads.
_pools: dict[str, Any] = {}  # By ID. Only the launcher's process has any.


def analyse_batch(analysis: Analysis, batch: Sequence[Series]) -> list[dict[str, Any] | str]:
    """Return the result of `analysis` for each series of `batch`, or the message of its error."""
    results: list[dict[str, Any] | str] = []
    with _warnings_lock, warnings.catch_warnings(record=True), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for series in batch:
            try:
                results.append(analysis(series))
            except SeriesFitError as error:
                results.append(str(error))
            except (ArithmeticError, ValueError) as error:  # Raised by the libraries.
                results.append(f"the fit failed: {error}")
    return results


def _initialize_worker(parent_pid: int) -> None:
    """Leave the handling of Ctrl-C to the process `parent_pid`, and exit when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


@contextmanager
def start_pool(process_count: int) -> Iterator[str]:
    """Yield the ID of a pool of processes, which start on first use and end with the block."""
    pool_id = os.urandom(8).hex()
    if process_count < 2 or not importlib.util.find_spec("joblib"):
        yield pool_id
        return
    # loky starts fresh interpreters, which do not import the caller's `__main__`.
    _pools[pool_id] = ProcessPoolExecutor(
        process_count,
        timeout=_IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    )
    try:
        yield pool_id
    finally:
        _pools.pop(pool_id).shutdown(kill_workers=True)


def analyse_batch_in_pool(
    pool_id: str, analysis: Analysis, batch: Sequence[Series]
) -> list[dict[str, Any] | str]:
    """Run `analyse_batch` on the pool `pool_id`, or in this process if it has no such pool.

    Raises FoldstatError if a worker process terminates abnormally.
    """
    if not batch or pool_id not in _pools:
        return analyse_batch(analysis, batch)
    try:
        return list(_pools[pool_id].submit(analyse_batch, analysis, batch).result())
    except BrokenProcessPool as error:
        raise FoldstatError("a process that was fitting series died; try --workers 1") from error
