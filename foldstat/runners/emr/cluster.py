"""The RunJobFlow request and the life cycle of one EMR cluster. mrjob makes the API calls."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import datetime
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.runners import mrjob_internals
from foldstat.runners.cluster import configure_s3
from foldstat.runners.emr.bundle import write_bundle
from foldstat.runners.emr.retries import RetryingEmrJobRunner
from foldstat.runners.factory import DEFAULT_MAX_HOURS
from foldstat.runners.profiles import PROFILE_DIRECTORY, is_single_node, resolve_conf_paths
from foldstat.storage import s3

NODE_VENV_PATH = "/opt/foldstat"
NODE_SCRATCH_PATH = "/mnt/tmp"  # EMR mounts the first EBS data volume at /mnt.
PLACEHOLDER_TMP_DIR = "s3://YOUR-BUCKET/tmp/"
SETUP_HINT = "`foldstat emr --help` gives the steps"
_SECRET_KEY_PATTERN = re.compile(r"secret|passw|token|credential|access.?key", re.I)


class EmrCluster(mrjob_internals.EmrRunnerMixin, RetryingEmrJobRunner):
    """An EMR cluster, configured by mrjob's options and `resolve_conf_paths`.

    The constructor makes no AWS call. The nodes install this foldstat, with the chart libraries if
    `include_charts` is set, and shut down `max_hours` after they start.
    """

    def __init__(
        self, max_hours: float | None = None, include_charts: bool = False, **options: Any
    ) -> None:
        self.max_hours = max_hours or DEFAULT_MAX_HOURS
        self._include_charts = include_charts
        self.is_owned = False  # Whether this process started it.
        super().__init__(**options | {"label": options.get("label") or "foldstat"})
        self.options = mrjob_internals.get_resolved_options(self)
        configure_s3(self.options)

    def list_missing_settings(self) -> list[str]:
        """Return the names of the required settings that have no default and are unset."""
        settings = {
            "region": self.options["region"],
            "bucket (cloud_tmp_dir)": self.options["cloud_tmp_dir"] != PLACEHOLDER_TMP_DIR,
        }
        return [name for name, is_set in settings.items() if not is_set]

    def require_settings(self) -> None:
        """Raise UsageError if a required setting is missing."""
        if missing_settings := self.list_missing_settings():
            raise UsageError(
                f"EMR needs your {' and '.join(missing_settings)} in ~/.mrjob.conf; {SETUP_HINT}"
            )

    def build_request(self, bootstrap_uri: str | None = None) -> dict[str, Any]:
        """Return the RunJobFlow request. It has no steps; the cluster waits for them.

        The bootstrap files are expected under `bootstrap_uri`, or else under a temporary prefix.
        """
        if bootstrap_uri:
            self.set_upload_prefix(bootstrap_uri.removesuffix("/") + "/")
        return self.build_cluster_request()

    def build_transient_request(self, bootstrap_uri: str) -> dict[str, Any]:
        """Return the request of a cluster that ends after its steps, which the caller adds.

        It has no idle timeout, because EMR may count a step that runs outside YARN as idle.
        """
        request = self.build_request(bootstrap_uri)
        request["Instances"]["KeepJobFlowAliveWhenNoSteps"] = False
        del request["AutoTerminationPolicy"]
        return request

    def upload_bootstrap_files(self, bootstrap_uri: str | None = None) -> None:
        self.build_request(bootstrap_uri)
        self.create_directory_archives()
        for path, uri in self.get_bootstrap_file_uris().items():
            with open(path, "rb") as stream:
                s3.S3Store().write(uri, stream)

    def join_existing_cluster(self, bootstrap_uri: str) -> bool:
        """Use the cluster in the options, or lock an idle pooled one; return whether one exists."""
        if not self.get_cluster_id() and self.options["pool_clusters"]:
            # Pooled clusters are matched by their bootstrap files.
            self.build_request(bootstrap_uri)
            self.lock_pooled_cluster()
        return bool(self.get_cluster_id())

    def terminate_cluster(self) -> None:
        self.make_emr_client().terminate_job_flows(JobFlowIds=[self.get_cluster_id()])

    def count_task_slots(self) -> int:
        """Return the number of concurrent tasks, estimated from the instance type names."""
        fleets = self.options["instance_fleets"] or []
        groups = [] if fleets else self.list_instance_groups()
        cores_by_role = {fleet["InstanceFleetType"]: _count_fleet_cores(fleet) for fleet in fleets}
        for group in groups:
            role = group["InstanceRole"]
            group_cores = group["InstanceCount"] * _count_instance_cores(group["InstanceType"])
            cores_by_role[role] = cores_by_role.get(role, 0) + group_cores
        if is_single_node(self.options):
            return int(cores_by_role["MASTER"])
        worker_cores = cores_by_role.get("CORE", 0) + cores_by_role.get("TASK", 0)
        # Reserve one core for YARN's application master; an excess task would run after all the
        # others.
        return int(worker_cores or cores_by_role["MASTER"]) - 1

    def get_log_uri(self) -> str:
        return f"{self.options['cloud_log_dir']}{self.get_cluster_id()}/"

    def cleanup(self, mode: Any = None) -> None:
        self.remove_local_temporary_directory()

    # The hooks of EmrRunnerMixin.

    @classmethod
    def get_default_overrides(cls) -> dict[str, Any]:
        """Override mrjob's defaults, which would select us-west-2 and create a bucket there."""
        return {"region": None, "cloud_tmp_dir": PLACEHOLDER_TMP_DIR}

    def complete_options(self, options: dict[str, Any]) -> None:
        try:
            options["region"] = options["region"] or boto3.Session().region_name
        except BotoCoreError as error:
            raise UsageError(s3.format_error(error)) from error
        label = options["release_label"] or ""
        if not re.fullmatch(r"emr-([7-9]|\d\d)(\.\d+)+", label):
            raise UsageError(f"the EMR release must be 7.0.0 or later, with Hadoop; not {label!r}")

    def configure_bootstrap(self) -> None:
        bundle_directory = os.path.join(self.get_local_temporary_directory(), "bundle")
        bundle = write_bundle(bundle_directory, self._include_charts)
        script, requirements, archive = [
            self.add_bootstrap_file(str(path), path.name)
            for path in (PROFILE_DIRECTORY / "install.sh", *bundle)
        ]
        python = "python{}.{}".format(*sys.version_info)
        arguments = shlex.join([str(math.ceil(self.max_hours * 60)), python, NODE_VENV_PATH])
        # Run before the user's bootstrap commands, which may install into the environment.
        self.prepend_bootstrap_command(
            ["sh ", script, f" {arguments} ", requirements, " ", archive]
        )

    def complete_request(self, request: dict[str, Any]) -> None:
        request["Instances"]["KeepJobFlowAliveWhenNoSteps"] = True  # For the next pass.
        idle_seconds = max(60, round(self.options["max_mins_idle"] * 60))
        request.setdefault("AutoTerminationPolicy", {"IdleTimeout": idle_seconds})
        # mrjob adds tags after creation, which is too late for IAM policies that require one.
        tags = {tag["Key"]: tag["Value"] for tag in request.get("Tags", [])} | self.options["tags"]
        request["Tags"] = [{"Key": key, "Value": str(value)} for key, value in tags.items()]

    def record_cluster_creation(self) -> None:
        self.is_owned = True

    def is_cluster_reusable(self, description: dict[str, Any]) -> bool:
        """Reject a pooled cluster older than `max_hours / 2`, which might shut down mid-run."""
        creation_time: datetime.datetime = description["Status"]["Timeline"]["CreationDateTime"]
        age = datetime.datetime.now(datetime.UTC) - creation_time
        return age < datetime.timedelta(hours=self.max_hours / 2)


def build_cluster(
    profile: str | None, user_conf_paths: Sequence[str] | None = None, **options: Any
) -> EmrCluster:
    """Return the cluster configured by `profile` and the user's configuration files.

    Use it as a context manager to remove its temporary files. Raises UsageError if mrjob rejects
    the settings.
    """
    try:
        return EmrCluster(conf_paths=resolve_conf_paths("emr", profile, user_conf_paths), **options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"mrjob refuses these settings: {error}") from error


def redact_secrets(value: Any) -> Any:
    """Return a copy of `value` with the values of secret keys masked.

    >>> redact_secrets([{"Properties": {"fs.s3.awsSecretAccessKey": "x", "io.sort.mb": "9"}}])
    [{'Properties': {'fs.s3.awsSecretAccessKey': '(hidden)', 'io.sort.mb': '9'}}]
    """
    if isinstance(value, dict):
        return {
            key: "(hidden)" if _SECRET_KEY_PATTERN.search(key) else redact_secrets(value[key])
            for key in value
        }
    return [redact_secrets(item) for item in value] if isinstance(value, list) else value


@contextmanager
def translate_aws_errors(action: str) -> Iterator[None]:
    """Convert a boto error into a FoldstatError that reads "could not <action>: ..."."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        hint = "`foldstat emr check` says what is missing"
        raise FoldstatError(f"could not {action}: {s3.format_error(error)}; {hint}") from error


def _count_instance_cores(instance_type: str) -> int:
    """Estimate the vCPU count from the name `instance_type`.

    >>> _count_instance_cores("m6i.xlarge"), _count_instance_cores("r7g.16xlarge")
    (4, 64)
    """
    match = re.search(r"\.(\d*)xlarge$", instance_type)
    return 4 * int(match[1] or 1) if match else 2


def _count_fleet_cores(fleet: dict[str, Any]) -> int:
    capacity_units = fleet.get("TargetOnDemandCapacity", 0) + fleet.get("TargetSpotCapacity", 0)
    first_config = fleet["InstanceTypeConfigs"][0]
    return int(
        capacity_units
        * _count_instance_cores(first_config["InstanceType"])
        // first_config.get("WeightedCapacity", 1)
    )
