"""Prepare inputs, time processes and compare their results.

A child inherits its parent's peak memory, so all work on data runs in subprocesses.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
BIN_DIRECTORY = Path(sys.executable).parent
FOLDSTAT = BIN_DIRECTORY / "foldstat"


class CommandError(Exception):
    """A subprocess exited with a nonzero status."""


class Measurement(NamedTuple):
    """Wall time, and the peak resident memory of the largest process."""

    seconds: float
    peak_megabytes: int

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.peak_megabytes:,} MB"


def join_arguments(*arguments):
    return shlex.join(map(str, arguments))


def format_script_command(script_name, *arguments):
    return join_arguments(sys.executable, BENCHMARK_DIRECTORY / script_name, *arguments)


def list_files(path):
    return sorted(path.iterdir()) if path.is_dir() else [path]


def load_page_cache(paths):
    for path in paths:
        for file_path in list_files(path):
            with file_path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def measure_command(command, working_directory=None):
    with tempfile.TemporaryFile() as log:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            command,
            shell=True,
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
        _, wait_status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        child.returncode = os.waitstatus_to_exitcode(wait_status)
        if child.returncode:
            log.seek(0)
            message = log.read().decode(errors="replace")[-1500:]
            raise CommandError(f"exit status {child.returncode}: {command}\n{message}")
    return Measurement(seconds, usage.ru_maxrss // 1024)


@dataclass
class Harness:
    input_directory: Path
    temporary_directory: Path
    scale: float
    seed: int
    run_count: int
    selected_names: list[str] | None
    baseline_directory: Path | None
    failed_names: list[str] = field(default_factory=list)

    def select_cases(self, cases):
        names = self.selected_names or cases
        return {name: case for name, case in cases.items() if name in names}

    def prepare_input(self, name):
        """Return the path of input `name`, generating it if it does not exist."""
        directory = self.input_directory / f"scale-{self.scale:g}-seed-{self.seed}"
        if not (directory / name).exists():
            directory.mkdir(parents=True, exist_ok=True)
            measure_command(
                format_script_command("inputs.py", directory, name, self.scale, self.seed)
            )
            os.sync()  # Prevents writeback during a timed run.
        return directory / name

    def get_output_path(self, label, file_name="result.csv"):
        """Return a path in the directory that is emptied before each run of command `label`."""
        return self.temporary_directory / "output" / label / file_name

    def measure_commands(self, commands, input_paths, working_directory=None):
        """Interleave `commands`, a dict by label, and return the fastest run of each."""
        measurements = {label: [] for label in commands}
        for _ in range(self.run_count):
            for label, command in commands.items():
                output_directory = self.get_output_path(label).parent
                shutil.rmtree(output_directory, ignore_errors=True)
                output_directory.mkdir(parents=True)
                load_page_cache(input_paths)
                measurement = measure_command(command, working_directory or output_directory)
                measurements[label].append(measurement)
        return {label: min(runs) for label, runs in measurements.items()}

    def compare_results(self, actual_label, expected_label, keys, tolerance=1e-8):
        paths = map(self.get_output_path, (actual_label, expected_label))
        measure_command(format_script_command("compare.py", *paths, keys, tolerance))
