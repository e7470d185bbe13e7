"""Child processes that are terminated with the run. Those that mrjob starts survive Ctrl-C."""

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from foldstat.core.errors import UsageError

_TERMINATE_TIMEOUT_SECONDS = 20
# Each input line lists the process groups that are running. The input ends when this process
# exits, even by SIGKILL, and the groups of the last line are then terminated.
_WATCHDOG_SCRIPT = 'while read -r line; do ids=$line; done; [ -z "$ids" ] || kill -s TERM -- $ids'


class SubprocessManager:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._is_closed = False
        self._watchdog: subprocess.Popen[bytes] | None = None

    def start_process(
        self, command: Sequence[str], **popen_options: Any
    ) -> subprocess.Popen[bytes]:
        """Start `command` in a new process group, so that its descendants can be terminated too.

        Raises UsageError if the command is not found, and InterruptedError if the processes have
        already been terminated.
        """
        with self._lock:
            if self._is_closed:
                raise InterruptedError
            try:
                self._processes.append(
                    subprocess.Popen(command, start_new_session=True, **popen_options)
                )
            except FileNotFoundError:
                raise UsageError(f"the command {command[0]} was not found") from None
            self._update_watchdog()
            return self._processes[-1]

    def wait_for_process(self, process: subprocess.Popen[bytes]) -> int:
        """Return the exit status of `process`, once the watchdog has dropped its reusable ID."""
        exit_status = process.wait()
        with self._lock:
            if not self._is_closed:
                self._update_watchdog()
        return exit_status

    def terminate_processes(self) -> None:
        """Send SIGTERM to each running process group, and SIGKILL after its exit or a timeout."""
        with self._lock:
            self._is_closed = True
        running = [process for process in self._processes if process.poll() is None]
        for process in running:
            _signal_process_group(process, "SIGTERM")
        for process in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TERMINATE_TIMEOUT_SECONDS)
            _signal_process_group(process, "SIGKILL")
            process.wait()
        if self._watchdog:
            self._watchdog.communicate(b"\n")
            self._watchdog = None

    def _update_watchdog(self) -> None:
        """Send the running process groups to the watchdog, which is started on first use."""
        if os.name != "posix":
            return
        self._watchdog = self._watchdog or subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        group_ids = [f"-{process.pid}" for process in self._processes if process.returncode is None]
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):  # The run is correct without a watchdog.
            self._watchdog.stdin.write(f"{' '.join(group_ids)}\n".encode())


def _signal_process_group(process: subprocess.Popen[bytes], signal_name: str) -> None:
    with suppress(OSError):  # The process has already exited.
        if os.name == "posix":
            os.killpg(process.pid, getattr(signal, signal_name))
        else:
            process.kill()
