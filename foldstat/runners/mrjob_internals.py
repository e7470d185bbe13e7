"""Every use of a private member of mrjob, which is pinned to one release for that reason.

The functions wrap private calls and attributes. The mixins override private hooks and delegate to
public methods; a runner class lists one before mrjob's class among its bases, and implements those
methods. This module is imported at every start-up, so it imports none of mrjob's runners.
"""

# mypy: allow-untyped-calls

import functools
import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, override

from mrjob.job import MRJob
from mrjob.options import _RUNNER_OPTS
lazy from mrjob.fs.s3 import _endpoint_url

if TYPE_CHECKING:  # With these bases, mypy reports a private member that mrjob no longer has.
    from mrjob.emr import EMRJobRunner
    from mrjob.hadoop import HadoopJobRunner
    from mrjob.local import LocalMRJobRunner
    from mrjob.runner import MRJobRunner
    from mrjob.spark.runner import SparkMRJobRunner
else:
    EMRJobRunner = HadoopJobRunner = LocalMRJobRunner = SparkMRJobRunner = object


def get_runner_options(job: MRJob) -> dict[str, Any]:
    """Return the value of each of mrjob's runner options, including the unset ones."""
    return dict(job._kwargs_from_switches(set(_RUNNER_OPTS)))


def list_specified_runner_flags(job: MRJob) -> list[str]:
    """Return the flags of the runner options that are set on the command line of `job`."""
    return sorted(
        "--" + name.replace("_", "-")
        for name, value in get_runner_options(job).items()
        if value not in (None, [], {})
    )


def get_job_settings(job: MRJob) -> dict[str, Any]:
    """Return the runner settings that a job's class contributes to, such as `jobconf`."""
    return dict(job._job_kwargs())


def get_runner_settings(job: MRJob) -> dict[str, Any]:
    """Return all keyword arguments of the mrjob runner of `job`."""
    return dict(job._runner_kwargs())


def print_runner_help(job: MRJob) -> None:
    job._print_help(job.options)


def get_resolved_options(runner: MRJobRunner) -> dict[str, Any]:
    """Return the dictionary in which `runner` has merged its configuration files and arguments."""
    options: dict[str, Any] = runner._opts
    return options


def normalize_endpoint_url(host_or_url: str | None) -> str | None:
    """Prefix a bare host name with https://. Return a URL or an empty value unchanged."""
    url: str | None = _endpoint_url(host_or_url)
    return url


def set_filesystem(runner: HadoopJobRunner, filesystem: Any) -> None:
    """Set the value of the read-only property `runner.fs`."""
    runner._fs = filesystem


def get_spark_master(runner: SparkMRJobRunner) -> str:
    return str(runner._spark_master())


def list_step_ids(runner: EMRJobRunner) -> list[str]:
    """Return the IDs of the EMR steps that `runner` has submitted, in submission order."""
    return list(runner._step_ids)


class LocalRunnerMixin(LocalMRJobRunner):
    """Replaces the way in which mrjob's local runner schedules and starts tasks."""

    def run_tasks(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Call all `tasks` of the map phase or the reduce phase, and wait for them."""
        raise NotImplementedError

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
        """Run `command` to completion. `task_type` is "mapper", "combiner" or "reducer"."""
        raise NotImplementedError

    @override
    def _run_multiple(self, funcs: Iterable[Callable[[], None]], num_processes: Any = None) -> None:
        self.run_tasks(funcs)

    @override
    def _invoke_task_func(self, task_type: str, step_num: int, task_num: int) -> Any:
        command = self._substep_args(step_num, task_type)
        return functools.partial(self.run_task_process, task_type, command)


class HadoopRunnerMixin(HadoopJobRunner):
    """Replaces the way in which mrjob's Hadoop runner executes `hadoop jar`."""

    def run_hadoop_command(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Run `command` until its job finishes, and raise an exception if it fails."""
        raise NotImplementedError

    @override
    def _run_hadoop(self, hadoop_args: Any, env: Any, record_callback: Any) -> tuple[int, Any]:
        self.run_hadoop_command(hadoop_args, env)
        return 0, {}  # The exit status and the parsed log.


class SparkRunnerMixin(SparkMRJobRunner):
    """Replaces the way in which mrjob's Spark runner executes `spark-submit`."""

    def run_spark_command(self, command: list[str], cmdenv: dict[str, str]) -> None:
        """Run `command` with `cmdenv` added to the environment; raise an exception on failure."""
        raise NotImplementedError

    @override
    def _spark_harness_path(self) -> str:
        # mrjob imports the harness, and so pyspark, which only spark-submit's Python must have.
        spec = importlib.util.find_spec("mrjob.spark.harness")
        assert spec and spec.origin
        return spec.origin

    @override
    def _run_step_on_spark(self, step: Any, step_num: int, last_step_num: Any = None) -> None:
        command = self._args_for_spark_step(step_num, last_step_num)
        self.run_spark_command(command, self._spark_cmdenv(step_num))


class EmrRunnerMixin(EMRJobRunner):
    """Exposes the stages in which mrjob's EMR runner configures, creates and pools a cluster."""

    _upload_mgr: Any

    # Hooks that a subclass implements.

    @classmethod
    def get_default_overrides(cls) -> dict[str, Any]:
        """Return the option defaults that replace mrjob's."""
        raise NotImplementedError

    def complete_options(self, options: dict[str, Any]) -> None:
        """Complete and validate the merged `options` in place. The constructor calls this."""
        raise NotImplementedError

    def configure_bootstrap(self) -> None:
        """Add bootstrap files and commands, before mrjob writes its bootstrap script."""
        raise NotImplementedError

    def complete_request(self, request: dict[str, Any]) -> None:
        """Modify the RunJobFlow `request` in place."""
        raise NotImplementedError

    def record_cluster_creation(self) -> None:
        """Record that this runner has created the cluster, before any further AWS call."""
        raise NotImplementedError

    def is_cluster_reusable(self, description: dict[str, Any]) -> bool:
        """Return whether a pooled cluster is eligible. mrjob's own conditions also apply."""
        raise NotImplementedError

    # Operations that a subclass calls.

    def get_local_temporary_directory(self) -> str:
        return str(self._get_local_tmp_dir())

    def remove_local_temporary_directory(self) -> None:
        self._cleanup_local_tmp()

    def list_instance_groups(self) -> list[dict[str, Any]]:
        return list(self._instance_groups())

    def set_upload_prefix(self, prefix: str) -> None:
        self._upload_mgr.prefix = prefix

    def add_bootstrap_file(self, path: str, name: str) -> dict[str, str]:
        """Have the nodes download `path` as `name`. Return its token for a bootstrap command."""
        token = {"type": "file", "name": name, "path": path}
        self._bootstrap_dir_mgr.add(**token)
        return token

    def prepend_bootstrap_command(self, tokens: list[str | dict[str, str]]) -> None:
        self._bootstrap.insert(0, tokens)

    def build_cluster_request(self) -> dict[str, Any]:
        """Write the bootstrap script if necessary, and return the RunJobFlow request."""
        self._add_bootstrap_files_for_upload()
        return self._cluster_kwargs()

    def create_directory_archives(self) -> None:
        """Write the archives of the directories that bootstrap commands refer to."""
        self._create_dir_archives()

    def get_bootstrap_file_uris(self) -> dict[str, str]:
        """Map the local path of each bootstrap file to its URI. Build the request first."""
        return dict(self._upload_mgr.path_to_uri())

    def start_cluster(self) -> None:
        """Create the cluster. Upload the bootstrap files first."""
        self._create_cluster()

    def lock_pooled_cluster(self) -> None:
        """Lock and use an idle pooled cluster that matches the request, if there is one."""
        self._cluster_id = self._find_cluster()[0]
        self._locked_cluster = bool(self._cluster_id)

    def release_cluster_lock(self) -> None:
        self._release_cluster_lock()

    # Overrides of mrjob's private methods.

    @classmethod
    @override
    def _default_opts(cls) -> dict[str, Any]:
        return dict(super()._default_opts()) | cls.get_default_overrides()

    @override
    def _combine_opts(self, opt_list: Any) -> Any:
        options = super()._combine_opts(opt_list)
        self.complete_options(options)
        return options

    @override
    def _add_bootstrap_files_for_upload(self, persistent: bool = False) -> None:
        if not self._master_bootstrap_script_path:
            self.configure_bootstrap()
        super()._add_bootstrap_files_for_upload(persistent)

    @override
    def _cluster_kwargs(self, persistent: bool = False) -> dict[str, Any]:
        request: dict[str, Any] = super()._cluster_kwargs(persistent)
        self.complete_request(request)
        return request

    @override
    def _add_tags(self, tags: dict[str, str], cluster_id: str) -> None:
        # This is the first call that mrjob makes after it creates a cluster. Record the cluster
        # now, so that it can be terminated even if tagging fails.
        self._cluster_id = cluster_id
        self.record_cluster_creation()
        super()._add_tags({key: str(value) for key, value in tags.items()}, cluster_id)

    @override
    def _cluster_description_matches(self, cluster: dict[str, Any]) -> bool:
        if not self._opts["ebs_root_volume_gb"]:
            # mrjob would reject any reported size, even the release's default.
            cluster = {key: cluster[key] for key in cluster if key != "EbsRootVolumeSize"}
        return bool(
            self.is_cluster_reusable(cluster) and super()._cluster_description_matches(cluster)
        )
