"""The commands that delete the stack of `foldstat emr template`."""

import json
from collections.abc import Iterator
from typing import Any

from foldstat.core.errors import FoldstatError
from foldstat.runners.emr.preflight.results import format_aws_command


def list_teardown_commands(session: Any, stack_name: str) -> Iterator[str]:
    """Yield the lines of a shell script that deletes the stack, but not its bucket.

    CloudFormation cannot delete a resource that has dependents from outside the stack, so those
    are removed first. `session` is a boto3 session, which is used only to read.
    """
    cloudformation = session.client("cloudformation")
    region = cloudformation.meta.region_name
    resources = cloudformation.describe_stack_resources(StackName=stack_name)["StackResources"]
    ids = {entry["LogicalResourceId"]: entry.get("PhysicalResourceId") for entry in resources}
    if not all(map(ids.get, ("Network", "NodeRole", "Bucket"))):
        raise FoldstatError(f"the stack {stack_name} is not that of `foldstat emr template`")
    yield "# First delete the stacks of your schedules, and wait until every cluster has ended."
    yield "set -e"
    yield from _list_security_group_commands(session.client("ec2"), region, ids["Network"])
    iam = session.client("iam")
    for policy_name in iam.list_role_policies(RoleName=ids["NodeRole"])["PolicyNames"]:
        arguments = ["--role-name", ids["NodeRole"], "--policy-name", policy_name]
        yield format_aws_command(None, "iam", "delete-role-policy", *arguments)
    for policy_arn in filter(None, map(ids.get, ("LauncherPolicy", "DataPolicy", "InputPolicy"))):
        yield from _list_detach_commands(iam, policy_arn, ids["NodeRole"])
    for action in (["delete-stack"], ["wait", "stack-delete-complete"]):
        yield format_aws_command(region, "cloudformation", *action, "--stack-name", stack_name)
    yield "# The bucket is kept. This deletes it, with your inputs and results:"
    yield "# " + format_aws_command(region, "s3", "rb", f"s3://{ids['Bucket']}", "--force")


def _list_security_group_commands(ec2: Any, region: str, vpc_id: str) -> Iterator[str]:
    """Yield the commands that delete the security groups that EMR created in the VPC `vpc_id`."""
    filters = [{"Name": "vpc-id", "Values": [vpc_id]}]
    groups = [
        group
        for group in ec2.describe_security_groups(Filters=filters)["SecurityGroups"]
        if group["GroupName"].startswith("ElasticMapReduce-")
    ]
    for group in groups:  # Their rules refer to each other, which prevents deletion.
        if rules := group["IpPermissions"]:
            arguments = ["--group-id", group["GroupId"], "--ip-permissions", json.dumps(rules)]
            yield format_aws_command(region, "ec2", "revoke-security-group-ingress", *arguments)
    for group in groups:
        arguments = ["--group-id", group["GroupId"]]
        yield format_aws_command(region, "ec2", "delete-security-group", *arguments)


def _list_detach_commands(iam: Any, policy_arn: str, node_role_name: str) -> Iterator[str]:
    """Yield the commands that detach `policy_arn` from all but the node role."""
    pages = iam.get_paginator("list_entities_for_policy").paginate(PolicyArn=policy_arn)
    entities = pages.build_full_result()
    for kind in ("user", "group", "role"):
        for entity in entities.get(f"Policy{kind.title()}s", []):
            name = entity[f"{kind.title()}Name"]
            if (kind, name) != ("role", node_role_name):
                arguments = [f"--{kind}-name", name, "--policy-arn", policy_arn]
                yield format_aws_command(None, "iam", f"detach-{kind}-policy", *arguments)
