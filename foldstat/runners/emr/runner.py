"""The Amazon EMR runner. One cluster executes every pass of a run, and is then terminated."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, cast

from mrjob.conf import ClearedValue
from mrjob.emr import EMRJobRunner
from mrjob.job import MRJob
from mrjob.step import StepFailedException

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.mappers.splits import Split
from foldstat.runners import mrjob_internals
from foldstat.runners.cluster import ClusterRunner
from foldstat.runners.emr.cluster import EmrCluster, redact_secrets, translate_aws_errors
from foldstat.runners.emr.preflight.checks import validate_launch
from foldstat.runners.emr.retries import RetryingEmrJobRunner, may_have_executed
from foldstat.storage.base import S3_SCHEMES, get_uri_scheme
from foldstat.storage.resolve import get_store

log = logging.getLogger(__name__)


class EmrRunner(ClusterRunner):
    engine = EMRJobRunner

    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        self.cluster: EmrCluster = self.config_runner
        self._active_job: Any = None  # mrjob's runner of the current pass.
        self._is_started = False
        self.has_unfinished_step = False  # Whether a step of this run may be pending or running.
        if self.options.max_hours and self.mrjob_options["cluster_id"]:
            raise UsageError("--max-hours cannot end a cluster that --cluster-id names")
        if not self.options.dry_run:
            self.cluster.require_settings()
        self.enter_context(self.cluster)

    def create_config_runner(self) -> EmrCluster:
        return EmrCluster(self.options.max_hours, **self.settings)

    def count_task_slots(self) -> int:
        return (
            super().count_task_slots()
            if self.mrjob_options["cluster_id"]
            else int(self.config_runner.count_task_slots())
        )

    def get_scratch_root(self) -> str:
        return str(self.mrjob_options["cloud_tmp_dir"])

    def is_accessible_to_tasks(self, uri: str) -> bool:
        return get_uri_scheme(uri) in S3_SCHEMES

    def describe_plan(self, splits: Sequence[Split]) -> dict[str, Any]:
        return super().describe_plan(splits) | self.describe_cluster()

    def describe_cluster(self) -> dict[str, Any]:
        plan: dict[str, Any] = {"max_hours": self.cluster.max_hours}
        if missing_settings := self.cluster.list_missing_settings():
            plan["lacking"] = missing_settings
        if self.mrjob_options["cluster_id"]:
            return plan | {"cluster_id": self.mrjob_options["cluster_id"]}
        return plan | {"RunJobFlow": redact_secrets(self.cluster.build_request())}

    def submit_job(self, settings: dict[str, Any], scratch_uri: str) -> None:
        self.acquire_cluster()
        settings |= {"cluster_id": self.cluster.get_cluster_id(), "cloud_tmp_dir": scratch_uri}
        settings |= {"region": self.mrjob_options["region"], "pool_clusters": False}
        settings["cmdenv"].setdefault("AWS_DEFAULT_REGION", self.mrjob_options["region"])
        settings["bootstrap"] = ClearedValue([])
        settings["emr_action_on_failure"] = self.choose_action_on_failure()
        self._active_job = RetryingEmrJobRunner(**settings)
        with self.track_step_submission():
            try:
                self._active_job.run()
            except StepFailedException as error:
                self.has_unfinished_step = False
                raise FoldstatError(self.describe_failure(self.list_step_ids()[-1])) from error
        self.has_unfinished_step = False

    def list_step_ids(self) -> list[str]:
        """Return the IDs that EMR has given to the steps of the latest submission."""
        return mrjob_internals.list_step_ids(self._active_job) if self._active_job else []

    def choose_action_on_failure(self) -> str:
        """Return a step's ActionOnFailure. If steps run concurrently, EMR takes only CONTINUE."""
        if action := self.mrjob_options["emr_action_on_failure"]:
            return str(action)
        if self.cluster.is_owned and self._request.get("StepConcurrencyLevel", 1) == 1:
            return "TERMINATE_CLUSTER"  # This takes effect even if the launcher has exited.
        return "CONTINUE"  # CANCEL_AND_WAIT would also cancel the steps of other users.

    @contextmanager
    def track_step_submission(self) -> Iterator[None]:
        """Set `has_unfinished_step`, unless the block fails before EMR can have added a step."""
        self.has_unfinished_step = True
        with translate_aws_errors("run a step on EMR"):
            try:
                yield
            except Exception as error:
                if not self.list_step_ids() and not may_have_executed(error):
                    self.has_unfinished_step = False
                raise

    def acquire_cluster(self) -> None:
        """Start or join a cluster, unless this run has one."""
        if self._is_started:
            return
        cluster, scratch_uri = self.cluster, self.scratch_directory
        self._is_started = True
        self.push(self._release_cluster)
        # A pooled cluster outlives this run, and replacement nodes need the bootstrap files.
        self._bootstrap_uri = (
            f"{scratch_uri}-pool" if self.mrjob_options["pool_clusters"] else f"{scratch_uri}/node"
        )
        # Start it on a thread, so that Ctrl-C cannot occur between the creation of the cluster and
        # the recording of its ID.
        with translate_aws_errors("start a cluster"), ThreadPoolExecutor(1) as pool:
            if not cluster.join_existing_cluster(self._bootstrap_uri):
                input_names = cast("Any", self.launcher).list_input_names()
                validate_launch(cluster, input_names, self.options.output_dir)
                cluster.upload_bootstrap_files(self._bootstrap_uri)
                self._request = cluster.build_request()
                pool.submit(self._start_cluster).result()
        if cluster.is_owned:
            message = "started cluster %s, which takes some minutes; it ends within %g hours"
            log.info(message, cluster.get_cluster_id(), cluster.max_hours)
        else:
            log.info("using cluster %s", cluster.get_cluster_id())

    def _start_cluster(self) -> None:
        self.is_scratch_in_use = True
        try:
            self.cluster.start_cluster()
        except Exception as error:
            self.is_scratch_in_use = may_have_executed(error)
            raise

    def describe_failure(self, step_id: str) -> str:
        cluster_id = self.cluster.get_cluster_id()
        emr = self.cluster.make_emr_client()
        step_status = emr.describe_step(ClusterId=cluster_id, StepId=step_id)["Step"]["Status"]
        cluster_status = emr.describe_cluster(ClusterId=cluster_id)["Cluster"]["Status"]
        details = [step_status.get("FailureDetails", {}).get(key) for key in ("Reason", "Message")]
        details += [
            status.get("StateChangeReason", {}).get("Message")
            for status in (step_status, cluster_status)
        ]
        detail_text = f" ({'; '.join(filter(None, details))})" if any(details) else ""
        return (
            f"a step on cluster {cluster_id} ended as {step_status['State']}{detail_text}; "
            f"its logs will be in {self.cluster.get_log_uri()}"
        )

    def _release_cluster(
        self, error_type: Any, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Terminate an owned cluster, unless it is pooled and the run succeeded.

        Otherwise cancel the unfinished step and release the pool lock. AWS errors are only logged.
        `is_scratch_in_use` stays set unless EMR has confirmed that the work has ended.
        """
        cluster = self.cluster
        cluster_id = cluster.get_cluster_id()
        if not cluster_id:
            if self.is_scratch_in_use:
                log.error(
                    "warning: EMR may have started the cluster %s, which would end after %g idle "
                    "minutes. To find it: aws emr list-clusters --active",
                    self._request["Name"],
                    self.mrjob_options["max_mins_idle"],
                )
            return
        must_terminate = cluster.is_owned and bool(error or not self.mrjob_options["pool_clusters"])
        self.is_scratch_in_use = must_terminate or self.has_unfinished_step
        try:
            with translate_aws_errors(f"stop the work on cluster {cluster_id}"):
                if must_terminate:
                    self._terminate_cluster()
                else:
                    self._leave_cluster()
        except FoldstatError as release_error:  # Do not mask the result or the original error.
            command = f"aws emr terminate-clusters --cluster-ids {cluster_id}"
            log.error("warning: %s. To end it now: %s", release_error, command)

    def _terminate_cluster(self) -> None:
        cluster = self.cluster
        cluster.terminate_cluster()
        self.is_scratch_in_use = False
        message = "ended cluster %s; its logs will be in %s"
        log.info(message, cluster.get_cluster_id(), cluster.get_log_uri())
        with suppress(OSError, FoldstatError):
            get_store(self._bootstrap_uri).remove_directory(self._bootstrap_uri)

    def _leave_cluster(self) -> None:
        cluster = self.cluster
        cluster_id = cluster.get_cluster_id()
        if self.has_unfinished_step and (step_ids := self.list_step_ids()):
            cluster.make_emr_client().cancel_steps(ClusterId=cluster_id, StepIds=step_ids)
            log.warning(
                "warning: EMR was asked to cancel step %s, which it does not guarantee; on the "
                "primary node, `yarn application -list` shows a job that still runs",
                step_ids[-1],
            )
        cluster.release_cluster_lock()
        message = "cluster %s is still running; its logs are in %s"
        log.info(message, cluster_id, cluster.get_log_uri())
