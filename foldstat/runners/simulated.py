"""mrjob's single-machine Hadoop simulators: `inline` in this process, `local` in subprocesses."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, ClassVar

from mrjob.inline import InlineMRJobRunner
from mrjob.local import LocalMRJobRunner
from mrjob.sim import SimMRJobRunner

from foldstat.engine.protocol import TaskFailure
from foldstat.runners import local_task, mrjob_internals
from foldstat.runners.mrjob_runner import MrjobRunner
from foldstat.runners.processes import SubprocessManager


class _ResourceOwner(SimMRJobRunner):
    resources: ExitStack | None = None  # Owns the input's temporary files; `cleanup` closes it.

    def cleanup(self, mode: Any = None) -> None:
        try:
            super().cleanup(mode)
        finally:
            if self.resources:
                self.resources.close()


class InlineEngine(_ResourceOwner, InlineMRJobRunner):
    """mrjob's inline runner, which also closes `resources` on cleanup."""


class LocalEngine(mrjob_internals.LocalRunnerMixin, _ResourceOwner, LocalMRJobRunner):
    """mrjob's local runner, with a thread pool instead of a process pool.

    Tasks are already subprocesses, and mrjob's pool would fork a process that runs Polars.
    """

    def run_tasks(self, tasks: Iterable[Callable[[], None]]) -> None:
        self._subprocesses = SubprocessManager()
        worker_count = mrjob_internals.get_resolved_options(self)["num_cores"]
        with ThreadPoolExecutor(worker_count) as pool:
            try:
                for future in as_completed([pool.submit(task) for task in tasks]):
                    future.result()
            finally:
                self._subprocesses.terminate_processes()

    def run_task_process(
        self,
        task_type: str,
        command: Sequence[str],
        stdin: IO[bytes],
        stdout: IO[bytes],
        stderr: IO[bytes],
        working_directory: str,
        env: Mapping[str, str],
    ) -> None:
        """Run `command`. On failure, raise FoldstatError with the last error line in `stderr`."""
        process = self._subprocesses.start_process(
            command, cwd=working_directory, env=env, stdin=stdin, stdout=stdout, stderr=stderr
        )
        exit_status = self._subprocesses.wait_for_process(process)
        if not exit_status:
            return
        lines = Path(stderr.name).read_text(errors="replace").splitlines()
        error_lines = [line for line in lines if not line.startswith("reporter:")]
        if exit_status < 0:
            summary = f"a {task_type} was killed by signal {-exit_status}"
        else:
            summary = f"a {task_type} exited with {exit_status}"
        TaskFailure(exit_status, ": ".join([summary, *error_lines[-1:]])).raise_error()


class InlineRunner(MrjobRunner):
    engine: ClassVar[Any] = InlineEngine

    def launch_step(
        self,
        settings: dict[str, Any],
        manifest_directory: str,
        output_directory: str,
        reducer_count: int,
    ) -> None:
        settings["cmdenv"] = {"POLARS_MAX_THREADS": "1", **(settings["cmdenv"] or {})}
        settings |= {
            "input_paths": [manifest_directory],
            "output_dir": output_directory,
            "num_cores": self.worker_count,
        }
        with self.engine(**settings) as job:
            job.run()


class LocalRunner(InlineRunner):
    engine = LocalEngine

    def launch_step(
        self,
        settings: dict[str, Any],
        manifest_directory: str,
        output_directory: str,
        reducer_count: int,
    ) -> None:
        local_settings = settings | {"mr_job_script": local_task.__file__}
        super().launch_step(local_settings, manifest_directory, output_directory, reducer_count)
