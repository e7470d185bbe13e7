"""Spark, through mrjob's harness."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import os
import re
import shutil
import tempfile
from typing import Any

from mrjob.job import MRJob
from mrjob.spark.runner import SparkMRJobRunner

from foldstat.core.errors import UsageError
from foldstat.runners import mrjob_internals
from foldstat.runners.cluster import ClusterRunner, JobSubmission
from foldstat.runners.streaming import SPARK_MAX_ATTEMPTS_VARIABLE
from foldstat.storage import hdfs

_DEFAULT_MAX_FAILURES = 4  # Of spark.task.maxFailures.


class _SparkEngine(mrjob_internals.SparkRunnerMixin, SparkMRJobRunner):
    def run_spark_command(self, command: list[str], cmdenv: dict[str, str]) -> None:
        # foldstat uses no counters, and saving them costs an extra Spark job.
        index = command.index("--counter-output-dir")
        del command[index : index + 2]
        JobSubmission("Spark").run_command(command, os.environ | cmdenv)


class SparkRunner(ClusterRunner):
    engine = _SparkEngine

    def __init__(self, launcher: MRJob) -> None:
        super().__init__(launcher)
        if not self.options.dry_run and not shutil.which(
            self.config_runner.get_spark_submit_bin()[0]
        ):
            raise UsageError("spark-submit was not found; install pyspark, or set SPARK_HOME")

    def count_task_slots(self) -> int:
        master = mrjob_internals.get_spark_master(self.config_runner)
        if match := re.match(r"local(?:-cluster)?\[(\d+)", master):
            return int(match[1])
        return self.worker_count if master.startswith("local") else super().count_task_slots()

    def get_scratch_root(self) -> str:
        if self.mrjob_options["spark_tmp_dir"]:
            root = self.mrjob_options["spark_tmp_dir"]
            return str(root if ":/" in root else os.path.abspath(root))
        if not mrjob_internals.get_spark_master(self.config_runner).startswith("local"):
            return hdfs.qualify_path("tmp/foldstat")
        may_keep_files = (
            "NONE" in self.mrjob_options["cleanup"] + self.mrjob_options["cleanup_on_failure"]
        )
        return (
            tempfile.mkdtemp(prefix="foldstat-") if may_keep_files else self.local_scratch_directory
        )

    def build_task_environment(self) -> dict[str, str]:
        """Add the attempt limit of a task, which Spark does not tell the task."""
        master = mrjob_internals.get_spark_master(self.config_runner)
        if match := re.fullmatch(r"local(?:\[[^,]*(?:,\s*(\d+))?\])?", master):
            max_attempts = match[1] or 1  # local[N,F] allows F attempts, and local[N] one.
        else:
            jobconf = self.mrjob_options["jobconf"]
            max_attempts = jobconf.get("spark.task.maxFailures", _DEFAULT_MAX_FAILURES)
        return super().build_task_environment() | {SPARK_MAX_ATTEMPTS_VARIABLE: str(max_attempts)}

    def submit_job(self, settings: dict[str, Any], scratch_uri: str) -> None:
        # spark-submit forwards only the settings that have the prefix "spark.".
        for name, value in list(settings["jobconf"].items()):
            if name.startswith("mapreduce."):
                settings["jobconf"][f"spark.hadoop.{name}"] = value
        _SparkEngine(**settings | {"spark_tmp_dir": scratch_uri.removeprefix("file://")}).run()
