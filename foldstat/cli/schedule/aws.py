"""Scheduling of a batch on AWS. Each run starts a new EMR cluster, which then terminates."""

import json
from pathlib import Path
from typing import Any

import jinja2

from foldstat.cli.batch.config import BatchConfig
from foldstat.cli.schedule import aws_checks
from foldstat.cli.schedule.cron import CronSchedule
from foldstat.core.errors import UsageError
from foldstat.core.installation import compute_source_digest
from foldstat.runners.emr.cluster import (
    NODE_SCRATCH_PATH,
    NODE_VENV_PATH,
    PLACEHOLDER_TMP_DIR,
    EmrCluster,
    build_cluster,
    redact_secrets,
)
from foldstat.runners.profiles import is_single_node
from foldstat.storage.resolve import get_store


def render_template(
    batch: BatchConfig,
    file: Path,
    name: str,
    cron: CronSchedule,
    profile: str | None,
    max_hours: float | None,
    upload: bool,
) -> str:
    """Return a CloudFormation template that runs `batch` on the schedule `cron`.

    `profile` overrides that of `batch`. If `upload` is set, also upload the bootstrap files and the
    batch `file`. Raises UsageError if the cluster could not start or could not access a URI of the
    batch, or if the EMR settings contain a secret.
    """
    aws_checks.validate_remote_uris(batch, file.name)
    expression = cron.to_eventbridge_expression()
    with _build_batch_cluster(batch, profile, max_hours) as cluster:
        scratch_uri = cluster.options["cloud_tmp_dir"]
        # Objects under tmp/ expire, so use another prefix. The source digest keeps an upgrade from
        # overwriting the files of an active schedule.
        base_uri = f"{_get_bucket_uri(scratch_uri)}/schedules/{name}"
        bootstrap_uri = f"{base_uri}/{compute_source_digest()[:12]}"
        batch_uri = f"{base_uri}/{name}.toml"
        request = cluster.build_transient_request(bootstrap_uri)
        settings = [request, cluster.options["cmdenv"], cluster.options["jobconf"]]
        if redact_secrets(settings) != settings:
            raise UsageError("the EMR settings hold a secret, which the template would show")
        aws_checks.validate_account(cluster, batch, file.name, batch_uri)
        # Downloads are stored beside the batch file, so it must be on the large volume.
        node_batch_path = f"{NODE_SCRATCH_PATH}/foldstat-batch/{name}.toml"
        command = _build_batch_command(cluster, node_batch_path)
        request["Name"] = f"foldstat-{name}"
        request["Steps"] = [
            _build_step(
                f"foldstat-{name}: fetch the file", ["aws", "s3", "cp", batch_uri, node_batch_path]
            ),
            _build_step(f"foldstat-{name}: run", command),
        ]
        if upload:
            cluster.upload_bootstrap_files(bootstrap_uri)
            get_store(batch_uri).write(batch_uri, file.read_bytes())
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), undefined=jinja2.StrictUndefined
    )
    environment.filters["quoted"] = json.dumps
    return environment.get_template("schedule.yaml.j2").render(
        name=name,
        base_uri=base_uri,
        is_uploaded=upload,
        expression=expression,
        request=json.dumps(request, indent=1),
        roles=[_format_role_arn(request[key]) for key in ("ServiceRole", "JobFlowRole")],
    )


def _build_batch_cluster(
    batch: BatchConfig, profile: str | None, max_hours: float | None
) -> EmrCluster:
    """Return the cluster for `batch`, using the output's bucket if the settings name none."""
    if not profile and batch.runner == "emr":
        profile = batch.profile or None
    settings: dict[str, Any] = {"max_hours": max_hours, "include_charts": batch.report}
    with build_cluster(profile, **settings) as configured_cluster:
        if configured_cluster.options["cloud_tmp_dir"] == PLACEHOLDER_TMP_DIR:
            bucket = _get_bucket_uri(batch.output)
            settings |= {"cloud_tmp_dir": f"{bucket}/tmp/", "cloud_log_dir": f"{bucket}/logs/"}
    return build_cluster(profile, **settings, pool_clusters=False)


def _build_batch_command(cluster: EmrCluster, batch_path: str) -> list[str]:
    """Return the argv that runs the batch at `batch_path` on the primary node of `cluster`."""
    options = cluster.options
    region_variables = {"AWS_DEFAULT_REGION": options["region"]} if options["region"] else {}
    task_variables = region_variables | options["cmdenv"]
    if is_single_node(options):
        # The thread limits are for tasks of one core, and this process has the whole node.
        launcher_variables = {
            name: value for name, value in task_variables.items() if not name.endswith("_THREADS")
        }
        runner_arguments = ["-r", "embedded"]
    else:
        launcher_variables = region_variables
        runner_arguments = ["-r", "hadoop", "--workers", str(cluster.count_task_slots())]
        runner_arguments += ["--hadoop-tmp-dir", options["cloud_tmp_dir"]]
        # Without these, the tasks would get the container sizes of hadoop.conf.
        for flag, values in (("--jobconf", options["jobconf"]), ("--cmdenv", task_variables)):
            for assignment in _format_assignments(values):
                runner_arguments += [flag, assignment]
    return [
        *("env", *_format_assignments({"TMPDIR": NODE_SCRATCH_PATH} | launcher_variables)),
        *(f"{NODE_VENV_PATH}/bin/foldstat", "batch", batch_path, *runner_arguments),
        *("--date", "<aws.scheduler.scheduled-time>"),
    ]


def _format_assignments(values: dict[str, Any]) -> list[str]:
    """Return NAME=VALUE for each of `values` that is set, with booleans as Java writes them.

    >>> _format_assignments({"a": "-Xmx1g", "b": True, "c": None})
    ['a=-Xmx1g', 'b=true']
    """
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in values.items()
        if value is not None
    ]


def _build_step(name: str, command: list[str]) -> dict[str, Any]:
    jar = {"Jar": "command-runner.jar", "Args": command}
    return {"Name": name, "ActionOnFailure": "TERMINATE_CLUSTER", "HadoopJarStep": jar}


def _format_role_arn(role: str) -> str:
    """Return the ARN of `role`.

    An instance profile is assumed to have its role's name, as in emr_configs/stack.yaml.
    """
    return "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/" + role.rpartition("/")[2]


def _get_bucket_uri(uri: str) -> str:
    return "s3://" + uri.split("/")[2]
