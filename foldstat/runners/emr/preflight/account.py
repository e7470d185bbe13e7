"""Checks of what the stack creates: the roles, the bucket and the subnet.

Each check returns a detail text, or raises as `run_check` expects.
"""

import functools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from foldstat.runners.emr.cluster import EmrCluster
from foldstat.runners.emr.preflight.results import (
    MissingPrerequisiteError,
    format_aws_command,
    format_deploy_command,
    get_error_code,
)
from foldstat.storage import s3
from foldstat.storage.resolve import get_store

STACK_NODE_ROLE = "foldstat-emr-node"
CONFIG_COMMAND = "foldstat emr config"
_STACK_SERVICE_ROLE = "foldstat-emr-service"
_MANAGED_POLICY_TAG = {"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}


@functools.lru_cache(maxsize=8)
def get_client(cluster: EmrCluster, service: str) -> Any:
    """Return a client that the checks share, since loading a service's model is slow."""
    return cluster.create_client(service)


def check_credentials(cluster: EmrCluster) -> str:
    try:
        return str(get_client(cluster, "sts").get_caller_identity()["Arn"])
    except (BotoCoreError, ClientError) as error:
        raise MissingPrerequisiteError(s3.format_error(error)) from error


def get_service_role_arn(cluster: EmrCluster) -> str:
    name = cluster.options["iam_service_role"].rpartition("/")[2]
    with _translate_missing_entity(cluster, name):
        return str(get_client(cluster, "iam").get_role(RoleName=name)["Role"]["Arn"])


def get_node_role_arn(cluster: EmrCluster) -> str:
    name = cluster.options["iam_instance_profile"].rpartition("/")[2]
    with _translate_missing_entity(cluster, name):
        response = get_client(cluster, "iam").get_instance_profile(InstanceProfileName=name)
    if not (roles := response["InstanceProfile"]["Roles"]):
        raise MissingPrerequisiteError(f"the instance profile {name} has no role")
    return str(roles[0]["Arn"])


def check_bucket(cluster: EmrCluster) -> str:
    directory_uri: str = cluster.options["cloud_tmp_dir"]
    store = get_store(directory_uri)
    probe_uri = f"{directory_uri}foldstat-check-{secrets.token_hex(4)}"
    store.read(store.write(probe_uri, b"-"), 0, 1)
    store.delete_file(probe_uri)
    return f"{directory_uri} can be written and read"


def describe_subnets(cluster: EmrCluster) -> list[dict[str, Any]]:
    """Return EC2's descriptions of the configured subnets, of which there may be none."""
    if not (configured_subnets := cluster.options["subnet"]):
        return []
    subnet_ids = [configured_subnets] if isinstance(configured_subnets, str) else configured_subnets
    try:
        return list(get_client(cluster, "ec2").describe_subnets(SubnetIds=subnet_ids)["Subnets"])
    except ClientError as error:
        if get_error_code(error).startswith("InvalidSubnet"):
            raise MissingPrerequisiteError(s3.format_error(error), CONFIG_COMMAND) from error
        raise


def check_subnets(cluster: EmrCluster) -> str:
    needs_tag = cluster.options["iam_service_role"] == _STACK_SERVICE_ROLE
    if not (subnets := describe_subnets(cluster)):
        if needs_tag:
            raise MissingPrerequisiteError("no subnet in ~/.mrjob.conf", CONFIG_COMMAND)
        return "none is set, so EMR chooses one in the default VPC"
    for subnet in subnets:
        if needs_tag and _MANAGED_POLICY_TAG not in subnet.get("Tags", []):
            arguments = ["ec2", "create-tags", "--resources", subnet["SubnetId"], subnet["VpcId"]]
            arguments += ["--tags", "Key={Key},Value={Value}".format_map(_MANAGED_POLICY_TAG)]
            raise MissingPrerequisiteError(
                f"{subnet['SubnetId']} needs the tag {_MANAGED_POLICY_TAG['Key']}=true",
                format_aws_command(cluster.options["region"], *arguments),
            )
    return ", ".join(f"{subnet['SubnetId']} in {subnet['AvailabilityZone']}" for subnet in subnets)


def check_emr_access(cluster: EmrCluster) -> str:
    states = ["STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING"]
    active_clusters = get_client(cluster, "emr").list_clusters(ClusterStates=states)["Clusters"]
    running_ids = ", ".join(summary["Id"] for summary in active_clusters) or "none"
    region = cluster.options["region"]
    return f"{cluster.count_task_slots()} tasks at once in {region}; running now: {running_ids}"


@contextmanager
def _translate_missing_entity(cluster: EmrCluster, name: str) -> Iterator[None]:
    """Convert IAM's error that the role or instance profile `name` does not exist."""
    try:
        yield
    except ClientError as error:
        if get_error_code(error) != "NoSuchEntity":
            raise
        is_from_stack = name in (STACK_NODE_ROLE, _STACK_SERVICE_ROLE)
        fix_command = format_deploy_command(cluster.options["region"]) if is_from_stack else ""
        raise MissingPrerequisiteError(f"{name} does not exist", fix_command) from error
