"""Checks that a scheduled cluster can start, and can use every location of its batch."""

import datetime
from collections.abc import Iterator
from functools import partial

from foldstat.cli.batch.config import BatchConfig, create_jobs
from foldstat.cli.batch.local_output import get_dated_parent
from foldstat.core.errors import UsageError
from foldstat.runners.emr.cluster import EmrCluster
from foldstat.runners.emr.preflight import account, capacity, checks
from foldstat.runners.emr.preflight.node_access import (
    NodeAccess,
    build_read_access,
    build_write_access,
    is_s3_uri,
)
from foldstat.runners.emr.preflight.results import PreflightResult, require_no_gaps, run_check
from foldstat.storage.download import is_url

# The jobs are created for this date, which then marks where `{date}` was in their paths.
_MARKER_DATE = datetime.date.max
_STACK_WRITABLE_PREFIXES = ("results/", "tmp/", "logs/")  # As in emr_configs/stack.yaml.


def validate_remote_uris(batch: BatchConfig, file_name: str) -> None:
    """Raise UsageError unless output and state are on S3, and inputs are on S3 or HTTP(S)."""
    labeled_uris = [("output", batch.output), ("state", batch.state)]
    for job in create_jobs(batch, file_name, datetime.date.today(), must_exist=False):
        labeled_uris += [
            (f"job {job.alias!r}", uri) for uri in job.list_input_names() if not is_url(uri)
        ]
    for label, uri in labeled_uris:
        if uri and not is_s3_uri(uri):
            raise UsageError(
                f"{file_name}: {label}: a cluster in AWS cannot reach {uri}; "
                "output and state must be on s3://, and inputs on s3:// or https://"
            )


def validate_account(
    cluster: EmrCluster, batch: BatchConfig, file_name: str, batch_uri: str
) -> None:
    """Raise UsageError if `cluster` could not run `batch`, whose file is stored at `batch_uri`.

    A check that cannot be made is logged as a warning.
    """
    input_patterns, write_accesses = _list_locations(batch, file_name)
    identity = run_check("credentials", partial(account.check_credentials, cluster))
    if identity.status != "ok":
        detail = f"the quota and the node role's access are not checked: {identity.detail}"
        results = [PreflightResult("unknown", "credentials", detail)]
    else:
        accesses = [
            *checks.list_scratch_accesses(cluster),
            build_read_access(batch_uri, [batch_uri])._replace(subject="batch file"),
            *map(checks.resolve_read_access, input_patterns),
            *write_accesses,
        ]
        results = [
            run_check("service role", partial(account.get_service_role_arn, cluster)),
            run_check("subnet", partial(account.check_subnets, cluster)),
            run_check("zone", partial(capacity.check_zone, cluster)),
            *checks.check_quotas(cluster, starts_now=False),
            *checks.check_node_accesses(cluster, accesses),
        ]
    simulated_subjects = {result.subject for result in results if result.status != "unknown"}
    unsimulated = [access for access in write_accesses if access.subject not in simulated_subjects]
    require_no_gaps([*results, *_check_against_template(cluster, unsimulated)])


def _list_locations(batch: BatchConfig, file_name: str) -> tuple[list[str], list[NodeAccess]]:
    """Return the S3 inputs of `batch`, with `*` for `{date}`, and the directories it writes."""
    # `latest` is written beside the dated directories.
    directories = {"output": get_dated_parent(batch.output) or batch.output, "state": batch.state}
    patterns = []
    for job in create_jobs(batch, file_name, _MARKER_DATE, must_exist=False):
        patterns += [name.replace(str(_MARKER_DATE), "*") for name in job.list_input_names()]
        if model_uri := getattr(job.options, "save", None):
            constant_prefix = model_uri.partition(str(_MARKER_DATE))[0]
            directories[f"--save of job {job.alias!r}"] = constant_prefix.rpartition("/")[0]
    return list(filter(is_s3_uri, dict.fromkeys(patterns))), [
        build_write_access(subject, uri) for subject, uri in directories.items() if is_s3_uri(uri)
    ]


def _check_against_template(
    cluster: EmrCluster, write_accesses: list[NodeAccess]
) -> Iterator[PreflightResult]:
    """Yield a gap for each of `write_accesses` that the stack's node role lacks as created."""
    if cluster.options["iam_instance_profile"] != account.STACK_NODE_ROLE:
        return
    bucket = cluster.options["cloud_tmp_dir"].split("/")[2]
    writable_paths = tuple(f"{bucket}/{prefix}" for prefix in _STACK_WRITABLE_PREFIXES)
    for access in write_accesses:
        if not access.pattern.partition("://")[2].startswith(writable_paths):
            detail = (
                f"the stack does not let the node role write {access.pattern}, and no other grant "
                f"could be confirmed; use a directory under s3://{bucket}/results/"
            )
            yield PreflightResult("missing", access.subject, detail)
