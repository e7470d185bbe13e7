"""Checks of what the node role may read and write on S3, by IAM's policy simulator.

The simulator evaluates a role's own policies, its permissions boundary and the organization's
policies. It does not evaluate bucket policies or KMS keys.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from foldstat.runners.emr.preflight.results import (
    InconclusiveCheckError,
    MissingPrerequisiteError,
    format_aws_command,
)
from foldstat.storage.base import S3_SCHEMES, get_uri_scheme

_READ_ACTIONS = ["s3:GetObject"]
_WRITE_ACTIONS = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
_LIST_ACTION = "s3:ListBucket"
_RESOURCES_PER_REQUEST = 50
# The wildcards of a glob, and the start of a variable in an IAM policy.
_SPECIAL_CHARACTER_PATTERN = re.compile(r"[*?[$]")


class NodeAccess(NamedTuple):
    """An S3 location that the nodes use."""

    subject: str  # For messages, such as "input".
    pattern: str  # The URI of an object, a directory or a glob.
    object_uris: Sequence[str]  # Objects that `pattern` matches, which need not exist.
    is_write: bool = False
    needs_listing: bool = True


def build_write_access(subject: str, directory_uri: str) -> NodeAccess:
    directory_uri = directory_uri.removesuffix("/") + "/"
    return NodeAccess(subject, directory_uri, [f"{directory_uri}object"], is_write=True)


def build_read_access(pattern: str, file_uris: Sequence[str]) -> NodeAccess:
    """Return the access to the input `pattern`. `file_uris` is empty if it matches nothing yet."""
    placeholder_uri = re.sub(r"/$", "/object", re.sub(r"[*?]", "0", pattern))
    return NodeAccess("input", pattern, file_uris or [placeholder_uri])


def is_s3_uri(uri: str) -> bool:
    return get_uri_scheme(uri) in S3_SCHEMES


def check_node_access(iam: Any, role_arn: str, region: str, access: NodeAccess) -> str:
    """Return a detail text if `role_arn` has `access`; else raise as `run_check` expects."""
    partition = role_arn.split(":")[1]
    bucket, key_pattern = _split_uri(access.pattern)
    bucket_arn = f"arn:{partition}:s3:::{bucket}"
    object_arns = [f"{bucket_arn}/{key}" for key in _sample_keys(access.object_uris)]
    object_actions = _WRITE_ACTIONS if access.is_write else _READ_ACTIONS
    key_prefix = _SPECIAL_CHARACTER_PATTERN.split(key_pattern)[0]
    context = {"aws:RequestedRegion": region}
    denials = list(_find_denials(iam, role_arn, object_actions, object_arns, context))
    if access.needs_listing:
        context["s3:prefix"] = key_prefix
        denials += _find_denials(iam, role_arn, [_LIST_ACTION], [bucket_arn], context)

    verb = "write" if access.is_write else "read"
    if not denials:
        return f"the node role may {verb} {access.pattern}"
    certain_denials = [denial for denial in denials if not denial.get("MissingContextValues")]
    if not certain_denials:
        condition_keys = ", ".join(denials[0]["MissingContextValues"])
        raise InconclusiveCheckError(
            f"the node role's access to {access.pattern} depends on {condition_keys}"
        )
    actions = ", ".join(dict.fromkeys(denial["EvalActionName"] for denial in certain_denials))
    message = f"the node role may not {verb} {access.pattern} ({actions})"
    if blocking_policy := next(filter(None, map(_find_blocking_policy, certain_denials)), None):
        raise MissingPrerequisiteError(f"{message}; {blocking_policy} forbids it")
    if key_prefix != key_pattern or not key_prefix or key_prefix.endswith("/"):
        granted_arns = [f"{bucket_arn}/{key_prefix}*"]
    else:  # It names an object or a directory.
        granted_arns = [f"{bucket_arn}/{key_prefix}", f"{bucket_arn}/{key_prefix}/*"]
    granted_actions = [*object_actions, *(["s3:AbortMultipartUpload"] if access.is_write else [])]
    statements = [
        {"Effect": "Allow", "Action": granted_actions, "Resource": granted_arns},
        {"Effect": "Allow", "Action": [_LIST_ACTION], "Resource": [bucket_arn]},
    ]
    raise MissingPrerequisiteError(message, _format_grant_command(role_arn, verb, statements))


def _find_denials(
    iam: Any,
    role_arn: str,
    actions: Sequence[str],
    resource_arns: Sequence[str],
    context: dict[str, str],
) -> Iterator[dict[str, Any]]:
    """Yield the simulator's evaluation results that are not "allowed"."""
    context_entries = [
        {"ContextKeyName": name, "ContextKeyValues": [value], "ContextKeyType": "string"}
        for name, value in context.items()
    ]
    for arn_batch in itertools.batched(resource_arns, _RESOURCES_PER_REQUEST, strict=False):
        pages = iam.get_paginator("simulate_principal_policy").paginate(
            PolicySourceArn=role_arn,
            ActionNames=actions,
            ResourceArns=arn_batch,
            ContextEntries=context_entries,
        )
        for evaluation in pages.search("EvaluationResults"):
            resource_results = evaluation.get("ResourceSpecificResults", [])
            decisions = {result["EvalResourceDecision"] for result in resource_results}
            if decisions | {evaluation["EvalDecision"]} != {"allowed"}:
                yield evaluation


def _find_blocking_policy(denial: dict[str, Any]) -> str | None:
    """Return the description of a policy that no further grant to the role can override."""
    if denial.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False:
        return "a service control policy of the organization"
    boundary_detail = denial.get("PermissionsBoundaryDecisionDetail", {})
    if boundary_detail.get("AllowedByPermissionsBoundary") is False:
        return "the role's permissions boundary"
    if denial["EvalDecision"] == "explicitDeny":
        names = [statement["SourcePolicyId"] for statement in denial.get("MatchedStatements", [])]
        return f"a Deny statement in {', '.join(names) or 'its policies'}"
    return None


def _format_grant_command(role_arn: str, verb: str, statements: list[dict[str, Any]]) -> str:
    document = json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))
    # The digest keeps one grant from replacing another.
    policy_name = f"foldstat-{verb}-{hashlib.sha256(document.encode()).hexdigest()[:8]}"
    arguments = ["iam", "put-role-policy", "--role-name", role_arn.rpartition("/")[2]]
    arguments += ["--policy-name", policy_name, "--policy-document", document]
    return format_aws_command(None, *arguments)


def _sample_keys(uris: Iterable[str]) -> list[str]:
    """Return the first and the last key of each directory, since policies grant by prefix.

    >>> _sample_keys(["s3://b/a/1", "s3://b/a/2", "s3://b/a/3", "s3://b/c"])
    ['a/1', 'a/3', 'c']
    """
    keys_by_directory: dict[str, list[str]] = {}
    for key in sorted(_split_uri(uri)[1] for uri in uris):
        keys_by_directory.setdefault(key.rpartition("/")[0], []).append(key)
    return sorted({key for keys in keys_by_directory.values() for key in (keys[0], keys[-1])})


def _split_uri(uri: str) -> tuple[str, str]:
    """Return the bucket and the key of the S3 `uri`."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key
