"""The base of the Hadoop, Spark and EMR runners: remote tasks and shared storage."""

import logging
import re
import secrets
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any

from mrjob.job import MRJob

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.core.installation import get_package_versions
from foldstat.engine.task_spec import TaskConfig
from foldstat.mappers.splits import Split
from foldstat.runners import mrjob_internals
from foldstat.runners.mrjob_runner import MAX_SPLIT_BYTES, MrjobRunner
from foldstat.runners.processes import SubprocessManager
from foldstat.runners.utilization import describe_idle_slots
from foldstat.storage import hdfs
from foldstat.storage.base import HADOOP_SCHEMES, File, get_uri_scheme, is_local
from foldstat.storage.input_files import InputFile
from foldstat.storage.resolve import get_store
lazy from foldstat.storage import s3

log = logging.getLogger(__name__)

AWS_CREDENTIAL_OPTIONS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
DEFAULT_TASK_SLOTS = 64  # Assumed when the cluster size is unknown.
_MIN_SPLIT_BYTES = 256 << 20  # A task takes seconds to start.
# These override the site's defaults: one task per split manifest, no dropped lines, and
# uncompressed output.
_REQUIRED_JOBCONF = {
    "mapreduce.input.fileinputformat.split.minsize": 1 << 40,
    "mapreduce.input.linerecordreader.line.maxlength": 2**31 - 1,
    "mapreduce.output.fileoutputformat.compress": False,
}
_ERROR_LINE_PATTERN = re.compile(r"Error|Exception|[Ff]ailed|not found|No such file")


class ClusterRunner(MrjobRunner):
    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        self._uploaded_files: dict[str, File] = {}
        self.is_scratch_in_use = False  # Whether a cluster may need the files after the run ends.
        self._is_first_plan = True
        try:
            self.config_runner = self.create_config_runner()
        except (TypeError, ValueError) as error:
            raise UsageError(f"mrjob refuses these settings: {error}") from error
        # The configuration files' options, merged with those of the command line.
        self.mrjob_options = mrjob_internals.get_resolved_options(self.config_runner)
        cmdenv_names = {name.lower() for name in self.mrjob_options["cmdenv"]}
        if cmdenv_names & set(AWS_CREDENTIAL_OPTIONS[1:]):
            raise UsageError("cmdenv would put AWS keys in the job's logs; give the nodes a role")
        self.worker_count = self.options.workers or self.count_task_slots()
        hdfs.set_hadoop_command(self.mrjob_options.get("hadoop_bin") or [])
        configure_s3(self.mrjob_options)

    def create_config_runner(self) -> Any:
        """Return an mrjob runner that only resolves the configuration and runs no pass."""
        return self.engine(**self.settings)

    def count_task_slots(self) -> int:
        return DEFAULT_TASK_SLOTS

    def get_scratch_root(self) -> str:
        """Return the parent of the scratch directory, as a URI that Hadoop accepts."""
        raise NotImplementedError

    @cached_property
    def scratch_directory(self) -> str:
        root = re.sub("^file:/+", "/", self.get_scratch_root()).rstrip("/")
        directory = f"{root}/foldstat-{secrets.token_hex(8)}"
        store = get_store(directory)

        def remove_scratch(
            error_type: Any, error: BaseException | None, _: TracebackType | None
        ) -> None:
            if "NONE" in self.mrjob_options["cleanup_on_failure" if error else "cleanup"]:
                log.info("temporary files are kept in %s", directory)
                return
            if self.is_scratch_in_use:
                message = "warning: temporary files are kept in %s, since the cluster may use them"
                log.warning(message, directory)
                return
            try:
                store.remove_directory(directory)
            except (OSError, FoldstatError) as cleanup_error:
                # The same error type means that the storage was never accessible.
                if not (error and type(error) is type(cleanup_error)):
                    log.warning("warning: temporary files are left in %s", cleanup_error)

        self.push(remove_scratch)
        return directory

    def is_accessible_to_tasks(self, uri: str) -> bool:
        """Return whether tasks can read `uri`. Local scratch storage implies shared local files."""
        return not is_local(uri) or is_local(self.scratch_directory)

    def stage_input_file(self, input_file: InputFile) -> InputFile:
        file = input_file.file
        if (
            not file.splittable
            and input_file.container_format == "plain"
            and file.size > MAX_SPLIT_BYTES
        ):
            log.info(
                "%s is read by one task; by its webhdfs:// address it would be split", file.name
            )
        if self.is_accessible_to_tasks(file.uri):
            return input_file
        uploaded_part: InputFile = input_file.replace(file=self.upload_file(file))
        return uploaded_part

    def upload_file(self, file: File) -> File:
        """Return a copy of `file` in the scratch directory, under the same name for messages."""
        if file.uri not in self._uploaded_files:
            uri = f"{self.scratch_directory}/input/{len(self._uploaded_files)}"
            source_store = get_store(file.uri)
            if file.size > _MIN_SPLIT_BYTES // 16:
                log.info("uploading %s (%s MB)", file.name, f"{file.size >> 20:,}")
            with source_store.open(file) as stream:
                self._uploaded_files[file.uri] = get_store(uri).write(uri, stream)
            source_store.read(file, 0, 0)  # Raises if the file changed during the upload.
        return self._uploaded_files[file.uri].replace(name=file.name)

    def plan_map_tasks(self, splits: Sequence[Split]) -> list[list[Split]]:
        """Also warn if the first pass would leave most of the cluster idle."""
        map_tasks = super().plan_map_tasks(splits)
        if self._is_first_plan and (
            warning := describe_idle_slots(map_tasks, self.worker_count, self.alias == "emr")
        ):
            log.warning("warning: %s", warning)
        self._is_first_plan = False
        return map_tasks

    def choose_split_bytes(self, total_bytes: int, block_bytes: int) -> int:
        return super().choose_split_bytes(total_bytes, self.block_bytes or _MIN_SPLIT_BYTES)

    def complete_task_config(self, task_config: TaskConfig) -> TaskConfig:
        task_config.versions = get_package_versions()
        task_config.hadoop = self.mrjob_options.get("hadoop_bin") or []
        return task_config

    def get_manifest_directory(self, pass_name: str) -> str:
        """Return a local directory if scratch storage is on HDFS.

        Each write to HDFS starts a JVM, so mrjob uploads the directory in one command instead.
        """
        if get_uri_scheme(self.scratch_directory) in HADOOP_SCHEMES:
            return f"{self.local_scratch_directory}/{pass_name}/manifests"
        return super().get_manifest_directory(pass_name)

    def build_task_environment(self) -> dict[str, str]:
        cmdenv = dict(self.mrjob_options["cmdenv"])
        if endpoint := mrjob_internals.normalize_endpoint_url(
            self.mrjob_options.get("s3_endpoint")
        ):
            cmdenv.setdefault("AWS_ENDPOINT_URL_S3", endpoint)
        return cmdenv

    def launch_step(
        self,
        settings: dict[str, Any],
        manifest_directory: str,
        output_directory: str,
        reducer_count: int,
    ) -> None:
        jobconf = {
            "mapreduce.job.reduces": reducer_count,
            **self.mrjob_options["jobconf"],
            **_REQUIRED_JOBCONF,
        }
        if not int(jobconf["mapreduce.job.reduces"]):
            raise UsageError("mapreduce.job.reduces must not be 0")
        input_paths = [
            _to_uri(manifest_directory)
            if manifest_directory.startswith(self.scratch_directory)
            else manifest_directory
        ]
        settings |= {
            "input_paths": input_paths,
            "output_dir": _to_uri(output_directory),
            "cmdenv": self.build_task_environment(),
        }
        settings |= {
            "jobconf": jobconf,
            "python_bin": self.mrjob_options["python_bin"] or [sys.executable],
        }
        settings |= {"label": self.mrjob_options["label"] or "foldstat"}
        try:
            # mrjob's temporary files are removed with the scratch directory.
            self.submit_job(settings, _to_uri(self.scratch_directory))
        except subprocess.CalledProcessError as error:
            raise FoldstatError(f"hadoop {' '.join(error.cmd[1:3])} failed") from error

    def submit_job(self, settings: dict[str, Any], scratch_uri: str) -> None:
        raise NotImplementedError


def configure_s3(mrjob_options: Mapping[str, Any]) -> None:
    """Configure foldstat's S3 client with the credentials and endpoint in `mrjob_options`."""
    client_options = {name: mrjob_options.get(name) for name in AWS_CREDENTIAL_OPTIONS}
    client_options["endpoint_url"] = mrjob_internals.normalize_endpoint_url(
        mrjob_options.get("s3_endpoint")
    )
    client_options["region_name"] = mrjob_options.get("region") or mrjob_options.get("s3_region")
    if any(client_options.values()):
        s3.configure_client(**client_options)


class JobSubmission:
    """The client command of Hadoop or Spark, which runs until its job finishes."""

    is_cluster = True

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self.job_id = ""  # The YARN job ID, once it appears in the output.

    def run_command(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Run `command` and log its output; on failure, raise FoldstatError with its errors."""
        subprocesses = SubprocessManager()
        last_line = deque[str](maxlen=1)
        error_lines: dict[str, None] = {}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocesses.start_process(command, env=env, **pipes) as process:
            try:
                for raw_line in process.stdout or ():
                    line = raw_line.decode(errors="replace").rstrip()
                    last_line.append(line)
                    logging.getLogger("mrjob").info("  %s", line)
                    if match := re.search(r"\b(?:job|application)_(\d+_\d+)", line):
                        self.job_id = match[1]
                    if (
                        len(error_lines) < 5
                        and _ERROR_LINE_PATTERN.search(line)
                        and not re.match(r"\s+(at|File) ", line)
                    ):
                        error_lines[line.strip()[:300]] = None
                exit_status = process.wait()
            finally:
                subprocesses.terminate_processes()
        if exit_status:
            log_hint = (
                f"`yarn logs -applicationId application_{self.job_id}`" if self.job_id else "-v"
            )
            heading = f"the {self.framework} job failed ({log_hint} shows its logs):"
            raise FoldstatError("\n  ".join([heading, *(error_lines or last_line)]))


def _to_uri(path_or_uri: str) -> str:
    return f"file://{path_or_uri}" if is_local(path_or_uri) else path_or_uri
