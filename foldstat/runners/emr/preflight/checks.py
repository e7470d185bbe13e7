"""The sequences of checks that `emr check`, a run and a schedule make."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.runners.emr.cluster import EmrCluster
from foldstat.runners.emr.preflight import account, capacity
from foldstat.runners.emr.preflight.node_access import (
    NodeAccess,
    build_read_access,
    build_write_access,
    check_node_access,
    is_s3_uri,
)
from foldstat.runners.emr.preflight.results import PreflightResult, require_no_gaps, run_check
from foldstat.storage.base import is_local
from foldstat.storage.resolve import get_store


def run_preflight_checks(
    cluster: EmrCluster, input_names: Sequence[str], output_directories: Sequence[str]
) -> Iterator[PreflightResult]:
    """Yield the result of every check. This writes and deletes one object in `cloud_tmp_dir`."""
    missing_settings = cluster.list_missing_settings()
    for setting in missing_settings:
        detail = f"no {setting} in ~/.mrjob.conf"
        yield PreflightResult("missing", "settings", detail, account.CONFIG_COMMAND)
    identity = run_check("credentials", partial(account.check_credentials, cluster))
    yield identity
    if identity.status != "ok":
        return
    yield run_check("service role", partial(account.get_service_role_arn, cluster))
    if not missing_settings:
        yield run_check("bucket", partial(account.check_bucket, cluster))
    if cluster.options["region"]:
        subnet_result = run_check("subnet", partial(account.check_subnets, cluster))
        yield subnet_result
        if subnet_result.status != "missing":
            yield run_check("zone", partial(capacity.check_zone, cluster))
        # The running instances may be those of the pooled cluster that a run would join.
        yield from check_quotas(cluster, starts_now=not cluster.options["pool_clusters"])
        yield run_check("EMR", partial(account.check_emr_access, cluster))
    for name in input_names:
        yield run_check("input", partial(_check_input, name))
    accesses = [] if missing_settings else list_scratch_accesses(cluster)
    accesses += [resolve_read_access(name) for name in input_names if is_s3_uri(name)]
    accesses += [build_write_access("output", uri) for uri in output_directories if is_s3_uri(uri)]
    yield from check_node_accesses(cluster, accesses)


def validate_launch(
    cluster: EmrCluster, input_names: Sequence[str], output_directory: str | None
) -> None:
    """Raise UsageError if a new `cluster` would lack its instances, or access to S3.

    Tasks read `input_names`, which the launcher lists, and may write to `output_directory`. A check
    that cannot be made is logged as a warning.
    """
    accesses = list_scratch_accesses(cluster)
    for name in filter(is_s3_uri, dict.fromkeys(input_names)):
        accesses.append(resolve_read_access(name)._replace(needs_listing=False))
    if output_directory and is_s3_uri(output_directory):
        accesses.append(build_write_access("output", output_directory))
    zone_result = run_check("zone", partial(capacity.check_zone, cluster))
    quota_results = check_quotas(cluster, starts_now=True)
    require_no_gaps([zone_result, *quota_results, *check_node_accesses(cluster, accesses)])


def check_quotas(cluster: EmrCluster, starts_now: bool) -> Iterator[PreflightResult]:
    for market in sorted({demand.market for demand in capacity.list_instance_demands(cluster)}):
        yield run_check("quota", partial(capacity.check_quota, cluster, market, starts_now))


def check_node_accesses(
    cluster: EmrCluster, accesses: Sequence[NodeAccess]
) -> Iterator[PreflightResult]:
    """Yield the result of finding the node role, and then of each of `accesses`."""
    role_result = run_check("node role", partial(account.get_node_role_arn, cluster))
    yield role_result
    if role_result.status != "ok":
        return
    iam = account.get_client(cluster, "iam")
    region = cluster.options["region"] or "us-east-1"
    for access in accesses:
        check = partial(check_node_access, iam, role_result.detail, region, access)
        yield run_check(access.subject, check)


def list_scratch_accesses(cluster: EmrCluster) -> list[NodeAccess]:
    directories = {"scratch": "cloud_tmp_dir", "logs": "cloud_log_dir"}
    return [
        build_write_access(subject, cluster.options[option])
        for subject, option in directories.items()
        if cluster.options[option]
    ]


def resolve_read_access(pattern: str) -> NodeAccess:
    """Return the access to the S3 input `pattern`, with the files that the launcher can list."""
    file_uris = []
    with suppress(FoldstatError, OSError):  # The nodes may have access that the launcher lacks.
        file_uris = [file.uri for file in get_store(pattern).find_files(pattern)]
    return build_read_access(pattern, file_uris)


def _check_input(name: str) -> str:
    store = get_store(name)
    if not (files := store.find_files(name)):
        raise UsageError(f"{name}: no such file, and no file in or matching it")
    store.read(files[0], 0, 1)
    size_mb = sum(file.size for file in files) / 1e6
    count_text = f"{len(files):,} files" if len(files) > 1 else "1 file"
    return f"{name}: {count_text}, {size_mb:,.1f} MB" + (
        ", to be uploaded" if is_local(name) else ""
    )
