"""The EMR runner for a cluster of one node, whose one step runs every pass without Hadoop."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, cast

from mrjob.job import MRJob

from foldstat.core.errors import FoldstatError
from foldstat.core.options import Options, get_side_input_paths
from foldstat.engine.job_code import JobCode
from foldstat.engine.partial import PartialAggregate
from foldstat.engine.protocol import collect_partitions, encode_text
from foldstat.engine.scan import PassGroupKey
from foldstat.engine.task_spec import TaskConfig, TaskPass
from foldstat.mappers.splits import Split
from foldstat.runners.embedded import EmbeddedRunner
from foldstat.runners.emr.cluster import NODE_SCRATCH_PATH, translate_aws_errors
from foldstat.runners.emr.exchange import Exchange, format_request_name, format_response_name
from foldstat.runners.emr.runner import EmrRunner
from foldstat.runners.profiles import is_single_node
from foldstat.storage.resolve import get_store
from foldstat.storage.streams import ProgressCallback

_NODE_MODULE = "foldstat.runners.emr.node"
_ASSUMED_BYTES_PER_CORE = 2 << 30  # Half of the memory of a general-purpose instance.
_THREAD_LIMIT_VARIABLES = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS")  # Set for one-core tasks.
_UNFINISHED_STEP_STATES = ("PENDING", "CANCEL_PENDING", "RUNNING")


def create_emr_runner(launcher: MRJob) -> EmrRunner:
    """Return the runner for the cluster that the options of `launcher` describe."""
    runner = EmrRunner(launcher)
    if not is_single_node(runner.mrjob_options):
        return runner
    runner.close()
    return SingleNodeRunner(launcher)


class SingleNodeRunner(EmrRunner):
    """Sends each pass to the step of `pass_server`. The plan stays in the launcher."""

    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        self._step_id = ""
        self._request_count = 0
        self._is_awaiting_response = False
        self._next_status_check_time = 0.0

    def count_task_slots(self) -> int:
        return int(self.config_runner.count_task_slots())

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        with EmbeddedRunner(self.launcher) as node_runner:
            node_runner.worker_count = self.worker_count
            node_runner.memory_limit = self.options.memory_limit or (
                self.count_task_slots() * _ASSUMED_BYTES_PER_CORE
            )
            return node_runner.choose_split_bytes(total_bytes, block_bytes)

    def describe_plan(self, splits: Sequence[Split]) -> dict[str, Any]:
        return {"workers": self.worker_count} | self.describe_cluster()

    def list_step_ids(self) -> list[str]:
        return [self._step_id] if self._step_id else []

    def run_passes(
        self,
        passes: Sequence[TaskPass],
        splits: Sequence[Split],
        finish: bool,
        progress: ProgressCallback,
    ) -> dict[PassGroupKey, list[PartialAggregate]]:
        specs = [(JobCode.from_class(pass_.job_class), pass_.spec) for pass_ in passes]
        task_config = TaskConfig(specs, self.scratch_directory, 1, finish, self.block_bytes)
        runner_options = ("workers", "num_cores", "block_bytes", "memory_limit")
        request = {
            "task_config": self.complete_task_config(task_config),
            "splits": encode_text(list(splits)),
            "side_inputs": list(map(self._stage_side_inputs, passes)),
            "runner_options": {name: getattr(self.options, name) for name in runner_options}
            | {"local_tmp_dir": None},
        }
        index = self._send_request(request)
        self._is_awaiting_response = True
        if not self._step_id:
            self._start_step()
        hash_signature, records = self._exchange.wait_for_message(
            format_response_name(index), self._validate_step_unfinished
        )
        self._is_awaiting_response = False
        partitions = collect_partitions(records, 1)
        self.validate_partitions(partitions, {hash_signature})
        progress(sum(split.stored_bytes for split in splits))
        return partitions

    @property
    def _exchange(self) -> Exchange:
        return Exchange(f"{self.scratch_directory}/exchange")

    def _send_request(self, request: dict[str, Any] | None) -> int:
        """Store `request`, and return its index. None ends the step."""
        self._exchange.write_message(format_request_name(self._request_count), request)
        self._request_count += 1
        return self._request_count - 1

    def _stage_side_inputs(self, pass_: TaskPass) -> dict[str, Any]:
        """Return the options of a user's job that name local files, with uploaded `File`s.

        A built-in job reads its side inputs in the launcher, or as the input of a pass.
        """
        if pass_.job_class.__module__.startswith("foldstat."):
            return {}
        job = cast("Any", pass_.job_class)([])
        values = pass_.spec.map_spec.options | pass_.spec.finish_options
        options = Options(values)
        staged_values: dict[str, Any] = {}
        for name, paths in get_side_input_paths(options, job.option_declarations).items():
            files = [
                self.upload_file(get_store(path).find_files(path)[0])
                if os.path.isfile(path)
                else path
                for path in paths
            ]
            staged_values[name] = files[0] if isinstance(values[name], str) else files
        return staged_values

    def _start_step(self) -> None:
        self.acquire_cluster()
        options = self.mrjob_options
        env = {"TMPDIR": NODE_SCRATCH_PATH, "AWS_DEFAULT_REGION": options["region"]}
        env |= self.build_task_environment()
        command = [
            "env",
            *(f"{name}={env[name]}" for name in env if name not in _THREAD_LIMIT_VARIABLES),
            *options["python_bin"],
            *("-m", _NODE_MODULE, self._exchange.directory_uri),
            f"{options['max_mins_idle'] * 60:g}",
        ]
        step = {
            "Name": "foldstat: every pass",
            "ActionOnFailure": self.choose_action_on_failure(),
            "HadoopJarStep": {"Jar": "command-runner.jar", "Args": command},
        }
        with self.track_step_submission():
            (self._step_id,) = self.cluster.make_emr_client().add_job_flow_steps(
                JobFlowId=self.cluster.get_cluster_id(), Steps=[step]
            )["StepIds"]
        self.push(self._stop_step)

    def _validate_step_unfinished(self) -> None:
        """Raise FoldstatError if the step has ended. EMR is asked every `check_cluster_every` s."""
        if time.monotonic() >= self._next_status_check_time:
            self._next_status_check_time = (
                time.monotonic() + self.mrjob_options["check_cluster_every"]
            )
            with translate_aws_errors("run a step on EMR"):
                if not self._poll_step():
                    raise FoldstatError(self.describe_failure(self._step_id))

    def _poll_step(self) -> bool:
        """Update `has_unfinished_step` from EMR, and return it."""
        step = self.cluster.make_emr_client().describe_step(
            ClusterId=self.cluster.get_cluster_id(), StepId=self._step_id
        )["Step"]
        self.has_unfinished_step = step["Status"]["State"] in _UNFINISHED_STEP_STATES
        return self.has_unfinished_step

    def _stop_step(
        self, error_type: Any, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """End an idle step. Releasing the cluster handles a busy step, and a failure here."""
        if self._is_awaiting_response or not isinstance(error, Exception | None):
            return
        with suppress(OSError, FoldstatError), translate_aws_errors("end the step"):
            self._send_request(None)
            while self._poll_step():
                time.sleep(self.mrjob_options["check_cluster_every"])
