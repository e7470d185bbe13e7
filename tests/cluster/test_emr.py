"""The life cycle of an EMR cluster, from account setup to termination."""

import base64
import datetime
import json
import signal
import subprocess
import zipfile
from importlib import metadata

import pytest
from cluster.support import (
    FAULTY_JOB,
    GIFTS,
    SERVICES,
    list_keys,
    on_emr,
    start_script,
    wait_for_outcome,
    wait_until,
)
from helpers import (
    COMMAND,
    ROOT,
    SAMPLES,
    assert_command_fails,
    get_json_result,
    run_command,
    run_in_subprocess,
)

from foldstat.runners.emr.bundle import write_bundle

pytestmark = on_emr


def test_one_cluster_runs_every_pass_and_then_terminates(emr, node, aws, tmp_path):
    options = "--block-bytes 30000 --format json"
    outcome = wait_for_outcome(start_script(FAULTY_JOB, f"{emr} {options} --max-hours 1.5", GIFTS))
    assert outcome.json == wait_for_outcome(start_script(FAULTY_JOB, options, GIFTS)).json
    (cluster,) = node.clusters.values()
    assert (cluster.state, len(cluster.steps)) == ("TERMINATED", 2)
    assert f"s3://bucket/logs/{cluster.id}/" in outcome.err
    assert (node.home / "shutdown").read_text() == "-h +90\n"
    assert list_keys(aws("s3")) == []

    list_command = [node.home / "venv/bin/python", "-m", "pip", "list", "--format", "json"]
    installed = json.loads(subprocess.check_output(list_command, env=node.env))
    versions = {package["name"]: package["version"] for package in installed}
    assert {"foldstat", "polars", "boto3"} <= versions.keys() and "pytest" not in versions
    for name in versions.keys() - {"pip", "setuptools"}:
        assert versions[name] == metadata.version(name)

    # The node's foldstat was built from the archive, and this one is a checkout.
    bundle_command = [node.home / "venv/bin/foldstat", "emr", "bundle", tmp_path / "node"]
    subprocess.run(bundle_command, env=node.env, cwd=tmp_path, check=True)
    for file in write_bundle(tmp_path / "here"):
        assert file.read_bytes() == (tmp_path / "node" / file.name).read_bytes()


def test_one_cluster_runs_every_job_of_a_batch(emr, node, tmp_path):
    runs = {"gifts": ("donor-totals", GIFTS), "paid": ("medicare-percentiles", SERVICES)}
    jobs = [
        f"[[job]]\nname = '{name}'\nrun = '{job}'\ninputs = ['{path}']\n"
        for name, (job, path) in runs.items()
    ]
    header = "output = 'out'\nrunner = 'emr'\nreport = false\n"
    (tmp_path / "batch.toml").write_text("".join([header, *jobs]))
    outcome = run_command("batch", tmp_path / "batch.toml")
    assert outcome.status == 0, outcome.err
    for name, run in runs.items():
        assert (tmp_path / "out" / f"{name}.csv").read_text() == run_command(*run).out
    assert [cluster.state for cluster in node.clusters.values()] == ["TERMINATED"]


def test_secret_key_is_not_uploaded_or_logged(emr, node, aws):
    options = f"donor-totals {emr} -v --cleanup NONE"
    outcome = wait_for_outcome(
        start_script(COMMAND, options, GIFTS, AWS_SECRET_ACCESS_KEY="hush-hush")
    )
    assert outcome.status == 0 and "hush-hush" not in outcome.err
    assert any("/manifests/" in key for key in list_keys(aws("s3")))
    for key in list_keys(aws("s3")):
        data = aws("s3").get_object(Bucket="bucket", Key=key)["Body"].read()
        assert b"hush-hush" not in (base64.b64decode(data) if "/manifests/" in key else data)


def test_spot_profile_reads_a_zip_from_s3_and_writes_to_s3(emr, aws, tmp_path):
    with zipfile.ZipFile(tmp_path / "indiv24.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(GIFTS, "itcont.txt")
    aws("s3").upload_file(tmp_path / "indiv24.zip", "bucket", "indiv24.zip")
    command = f"donor-totals s3://bucket/indiv24.zip {emr} --profile spot -o s3://bucket/out.csv"
    assert run_command(command).status == 0
    actual_csv = aws("s3").get_object(Bucket="bucket", Key="out.csv")["Body"].read().decode()
    assert actual_csv == run_command("donor-totals", GIFTS).out


def test_pooled_cluster_is_reused_until_half_of_max_hours(emr, node, monkeypatch):
    monkeypatch.setattr("mrjob.pool._WAIT_AFTER_ADD_TAG", 0)
    command = f"donor-totals --top 3 {emr} --profile pooled"
    for _ in range(2):
        assert get_json_result(command, GIFTS) == get_json_result("donor-totals --top 3", GIFTS)
    (cluster,) = node.clusters.values()
    assert (cluster.state, len(cluster.steps)) == ("WAITING", 2)
    assert "__mrjob_pool_lock" not in {tag["Key"] for tag in cluster.tags}
    cluster.creation_datetime -= datetime.timedelta(hours=3)
    get_json_result(command, GIFTS)
    assert len(node.clusters) == 2


@pytest.mark.parametrize("profile", ["small", "pooled"])
def test_sigint_terminates_the_cluster(emr, node, aws, profile):
    node.is_paused = True
    launcher = start_script(COMMAND, f"donor-totals {emr} --profile {profile}", GIFTS)
    wait_until(lambda: node.clusters, launcher)
    launcher.send_signal(signal.SIGINT)  # The launcher may not have received the cluster ID yet.
    outcome = wait_for_outcome(launcher)
    (cluster,) = node.clusters.values()
    assert (outcome.status, outcome.out, cluster.state) == (130, "", "TERMINATED")
    assert f"s3://bucket/logs/{cluster.id}/" in outcome.err
    assert list_keys(aws("s3")) == []


def test_failed_step_terminates_the_cluster_and_reports_the_log_uri(emr, node):
    message = assert_command_fails(1, f"donor-totals {emr} --python-bin false", GIFTS)
    (cluster,) = node.clusters.values()
    assert cluster.state == "TERMINATED"
    assert "FAILED" in message and f"s3://bucket/logs/{cluster.id}/" in message


def test_cluster_given_by_id_is_not_terminated(emr, node):
    get_json_result(f"donor-totals {emr} --profile pooled", GIFTS)
    (cluster,) = node.clusters.values()
    assert_command_fails(
        1, f"donor-totals {emr} --cluster-id {cluster.id} --python-bin false", GIFTS
    )
    assert cluster.state != "TERMINATED" and len(node.clusters) == 1


def test_usage_errors_and_dry_runs_create_no_cluster_or_object(emr, node, aws):
    aws("s3").upload_file(GIFTS, "bucket", "itcont.txt")
    plan = run_command(f"donor-totals s3://bucket/itcont.txt {emr} --dry-run").json
    assert plan["RunJobFlow"]["LogUri"] == "s3://bucket/logs/"
    assert run_command(f"donor-totals {emr} --dry-run", GIFTS).status == 0
    assert "no such file" in assert_command_fails(2, f"donor-totals s3://bucket/other.txt {emr}")
    assert "NoSuchBucket" in assert_command_fails(
        2, f"donor-totals {emr} --cloud-tmp-dir s3://other/", GIFTS
    )
    assert not node.clusters and list_keys(aws("s3")) == ["itcont.txt"]


def test_template_and_config_make_an_empty_account_pass_the_check(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    monkeypatch.setenv("HOME", str(tmp_path))
    before = run_in_subprocess("emr check s3://bucket/none.txt")
    missing = [line[9:23].strip() for line in before.out.splitlines() if line.startswith("missing")]
    assert (before.status, missing) == (
        1,
        ["settings", "service role", "subnet", "input", "node role"],
    )

    aws("cloudformation").create_stack(
        StackName="foldstat",
        TemplateBody=run_command("emr template").out,
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    assert run_command("emr config").out == (tmp_path / "mrjob.conf").read_text()
    after = run_command("emr check", GIFTS)
    assert after.status == 0, after.out
    assert {line.split()[0] for line in after.out.splitlines()} == {"ok"}

    (tmp_path / "mrjob.conf").write_text("# mine\n")
    assert "left as it is" in run_command("emr config").err
    assert (tmp_path / "mrjob.conf").read_text() == "# mine\n"


def test_the_template_passes_cfn_lint():
    linter = COMMAND.removesuffix("foldstat") + "cfn-lint"
    completed = subprocess.run(
        [linter, ROOT / "emr_configs/stack.yaml"], capture_output=True, text=True
    )
    assert (completed.returncode, completed.stdout) == (0, "")


def test_tasks_write_parts_of_a_table_that_the_launcher_has_sorted_on_disk(emr, aws, monkeypatch):
    command = f"rows {SAMPLES}/tables/payments.csv --sort amount --block-bytes 12000"
    expected = run_command(command).out
    monkeypatch.setattr("foldstat.core.memory.compute_state_bytes", lambda limit_bytes: 64)
    assert run_command(f"{command} {emr} --parts csv --output-dir s3://bucket/out").status == 0
    listing = aws("s3").list_objects_v2(Bucket="bucket", Prefix="out/rows/")["Contents"]
    assert len(listing) > 1
    assert run_command("rows s3://bucket/out/rows/").out == expected
