"""Checks that EC2 can supply a profile's instances: vCPU quotas, and the zone's offerings."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from foldstat.runners.emr.cluster import EmrCluster
from foldstat.runners.emr.preflight.account import CONFIG_COMMAND, describe_subnets, get_client
from foldstat.runners.emr.preflight.results import (
    DEFAULT_STACK_NAME,
    InconclusiveCheckError,
    MissingPrerequisiteError,
    format_aws_command,
    format_deploy_command,
)

_QUOTA_CODES = {"On-Demand": "L-1216C47A", "Spot": "L-34B43A08"}  # Of the Standard families.
_STANDARD_FAMILY_PATTERN = re.compile(r"([acdhimrtz]|i[ms])\d")
_SINGLE_PROFILE_VCPUS = 4


class InstanceDemand(NamedTuple):
    """An instance group, or one market's part of a fleet. Any one of its types satisfies it."""

    market: str  # A key of `_QUOTA_CODES`.
    counts_by_type: dict[str, int]


def list_instance_demands(cluster: EmrCluster) -> list[InstanceDemand]:
    if not (fleets := cluster.options["instance_fleets"]):
        return [
            InstanceDemand(
                "Spot" if group.get("Market") == "SPOT" else "On-Demand",
                {group["InstanceType"]: group["InstanceCount"]},
            )
            for group in cluster.list_instance_groups()
            if group["InstanceCount"]
        ]
    capacity_keys = {"On-Demand": "TargetOnDemandCapacity", "Spot": "TargetSpotCapacity"}
    return [
        InstanceDemand(
            market,
            {
                config["InstanceType"]: math.ceil(fleet[key] / config.get("WeightedCapacity", 1))
                for config in fleet["InstanceTypeConfigs"]
            },
        )
        for fleet in fleets
        for market, key in capacity_keys.items()
        if fleet.get(key)
    ]


def check_quota(cluster: EmrCluster, market: str, starts_now: bool) -> str:
    """Compare the vCPUs that `cluster` needs in `market` with the account's quota.

    If `starts_now` is set, the instances that are running count against the quota too.
    """
    demands = [demand for demand in list_instance_demands(cluster) if demand.market == market]
    instance_types = _list_instance_types(demands)
    if other_types := [name for name in instance_types if not _STANDARD_FAMILY_PATTERN.match(name)]:
        raise InconclusiveCheckError(f"{other_types[0]} is outside EC2's Standard quota")
    quota_code = _QUOTA_CODES[market]
    quotas = get_client(cluster, "service-quotas")
    quota = int(quotas.get_service_quota(ServiceCode="ec2", QuotaCode=quota_code)["Quota"]["Value"])
    ec2 = get_client(cluster, "ec2")
    vcpus_by_type = _fetch_vcpus_by_type(ec2, instance_types)
    required_vcpus = sum(
        min(count * vcpus_by_type[name] for name, count in demand.counts_by_type.items())
        for demand in demands
    )
    used_vcpus = _count_used_vcpus(ec2, market) if starts_now else 0
    detail = f"the profile needs {required_vcpus} {market} vCPUs, and the quota is {quota}"
    if used_vcpus:
        detail += f", of which running instances use {used_vcpus}"
    if required_vcpus + used_vcpus <= quota:
        return detail
    if required_vcpus <= quota:
        detail += "; wait until they end, or request more"
    elif used_vcpus + _SINGLE_PROFILE_VCPUS <= quota:
        detail += "; use --profile single, or request more"
    arguments = ["service-quotas", "request-service-quota-increase", "--service-code", "ec2"]
    arguments += ["--quota-code", quota_code, "--desired-value", str(required_vcpus + used_vcpus)]
    raise MissingPrerequisiteError(
        detail, format_aws_command(cluster.options["region"], *arguments)
    )


def check_zone(cluster: EmrCluster) -> str:
    """Check that the zone of one of the subnets offers a type for each instance group or fleet."""
    demands = list_instance_demands(cluster)
    region = cluster.options["region"]
    subnets = describe_subnets(cluster)
    paginator = get_client(cluster, "ec2").get_paginator("describe_instance_type_offerings")
    instance_types = _list_instance_types(demands)
    types_by_zone = defaultdict(set)
    for offering in paginator.paginate(
        LocationType="availability-zone",
        Filters=[{"Name": "instance-type", "Values": instance_types}],
    ).search("InstanceTypeOfferings"):
        types_by_zone[offering["Location"]].add(offering["InstanceType"])
    suitable_zones = [
        zone
        for zone, offered_types in sorted(types_by_zone.items())
        if re.fullmatch(f"{re.escape(region)}[a-z]", zone)  # Not a Local Zone.
        and all(offered_types & demand.counts_by_type.keys() for demand in demands)
    ]
    if not suitable_zones:
        raise MissingPrerequisiteError(
            f"no zone of {region} offers {', '.join(instance_types)}; choose other instance types"
        )
    for zone in [subnet["AvailabilityZone"] for subnet in subnets] or suitable_zones:
        if zone in suitable_zones:
            return f"{zone} offers the profile's instance types"
    zone = subnets[0]["AvailabilityZone"]
    absent_types = [name for name in instance_types if name not in types_by_zone[zone]]
    raise MissingPrerequisiteError(
        f"{zone} does not offer {', '.join(absent_types)}; "
        f"set subnet in ~/.mrjob.conf to one in {' or '.join(suitable_zones)}",
        _format_zone_command(region, subnets[0], suitable_zones),
    )


def _format_zone_command(region: str, subnet: dict[str, Any], zones: list[str]) -> str:
    """Return the command that moves the stack's `subnet` to `zones`, or lists the subnets there."""
    tags = {tag["Key"]: tag["Value"] for tag in subnet.get("Tags", [])}
    # Another stack must not be overwritten with foldstat's template.
    if tags.get("aws:cloudformation:stack-name") == DEFAULT_STACK_NAME:
        deploy_command = format_deploy_command(region, f"ZoneLetter={zones[0][-1]}")
        return f"{deploy_command} && {CONFIG_COMMAND} --region {shlex.quote(region)}"
    filters = [f"Name=vpc-id,Values={subnet['VpcId']}"]
    filters.append(f"Name=availability-zone,Values={','.join(zones)}")
    return format_aws_command(region, "ec2", "describe-subnets", "--filters", *filters)


def _list_instance_types(demands: Iterable[InstanceDemand]) -> list[str]:
    return sorted({name for demand in demands for name in demand.counts_by_type})


def _fetch_vcpus_by_type(ec2: Any, instance_types: list[str]) -> dict[str, int]:
    descriptions = ec2.describe_instance_types(InstanceTypes=instance_types)["InstanceTypes"]
    return {entry["InstanceType"]: entry["VCpuInfo"]["DefaultVCpus"] for entry in descriptions}


def _count_used_vcpus(ec2: Any, market: str) -> int:
    pages = ec2.get_paginator("describe_instances").paginate(
        Filters=[{"Name": "instance-state-name", "Values": ["running"]}]
    )
    running_types = [
        instance["InstanceType"]
        for instance in pages.search("Reservations[].Instances[]")
        if _STANDARD_FAMILY_PATTERN.match(instance["InstanceType"])
        and (instance.get("InstanceLifecycle") == "spot") == (market == "Spot")
    ]
    if not running_types:
        return 0
    vcpus_by_type = _fetch_vcpus_by_type(ec2, sorted(set(running_types)))
    return sum(vcpus_by_type[name] for name in running_types)
