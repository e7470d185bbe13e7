"""Hadoop Streaming, on a cluster that this machine is a client of."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from mrjob.hadoop import HadoopJobRunner
from mrjob.job import MRJob

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.runners import mrjob_internals
from foldstat.runners.cluster import ClusterRunner, JobSubmission
from foldstat.storage import hdfs


class _HadoopEngine(mrjob_internals.HadoopRunnerMixin, HadoopJobRunner):
    def run_hadoop_command(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        submission = JobSubmission("Hadoop")
        try:
            submission.run_command(command, env)
        except FoldstatError:
            raise
        except BaseException:
            if submission.job_id:  # The YARN job would keep running without its client.
                kill_command = [*self.get_hadoop_bin(), "job", "-kill", f"job_{submission.job_id}"]
                subprocess.run(kill_command, capture_output=True, check=False)
            raise


class HadoopRunner(ClusterRunner):
    engine = _HadoopEngine

    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        if self.options.dry_run:
            return
        if not shutil.which(command := self.config_runner.get_hadoop_bin()[0]):
            raise UsageError(
                f"the command {command} was not found; set HADOOP_HOME or --hadoop-bin"
            )
        if not (jar := self.config_runner.get_hadoop_streaming_jar()):
            raise UsageError("Hadoop's streaming jar was not found; give --hadoop-streaming-jar")
        self.settings["hadoop_streaming_jar"] = jar

    def get_scratch_root(self) -> str:
        return hdfs.qualify_path(self.mrjob_options["hadoop_tmp_dir"])

    def submit_job(self, settings: dict[str, Any], scratch_uri: str) -> None:
        job = _HadoopEngine(**settings | {"hadoop_tmp_dir": scratch_uri})
        # This file system caches the Hadoop version, which takes a second to query.
        mrjob_internals.set_filesystem(job, self.config_runner.fs)
        job.run()
