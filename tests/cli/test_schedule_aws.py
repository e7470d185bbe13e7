"""`foldstat schedule --for aws`: the scheduled step, the template's policy, and the checks."""

import json

import pytest
from aws_account import (
    configure_account,
    evaluate_statements,
    list_aws_commands,
    list_statements,
    load_resources,
)
from batching import GIFTS, write_batch
from helpers import assert_command_fails, run_command

from foldstat.cli.batch import command as batch_command

SCHEDULE = "schedule --cron @midnight --for aws"
SCHEDULED_TIME = "<aws.scheduler.scheduled-time>"
LOCATIONS = {"inputs": ["s3://news/inputs/{date}.txt"], "output": "s3://news/results/{date}"}


@pytest.fixture
def account(monkeypatch, tmp_path):
    settings = {"cmdenv": {"TZ": "UTC"}, "jobconf": {"mapreduce.map.speculative": False}}
    return configure_account(monkeypatch, tmp_path, **settings)


def render_resources(batch_file, *arguments):
    outcome = run_command(SCHEDULE, batch_file, *arguments)
    assert outcome.status == 0, outcome.err
    return load_resources(outcome.out)


def get_request(resources):
    target_input = resources["Schedule"]["Target"]["Input"]
    return json.loads(target_input.replace(SCHEDULED_TIME, "2030-01-02T00:00:00Z"))


def split_batch_step(request):
    """Return the environment of the batch's step, and its arguments after the batch file."""
    arguments = request["Steps"][1]["HadoopJarStep"]["Args"]
    index = arguments.index("/opt/foldstat/bin/foldstat")
    assert arguments[index + 2] == request["Steps"][0]["HadoopJarStep"]["Args"][-1]
    return dict(entry.split("=") for entry in arguments[1:index]), arguments[index + 3 :]


def test_single_profile_runs_the_uploaded_batch_with_the_embedded_runner(account, tmp_path):
    batch_file = write_batch(tmp_path, **LOCATIONS, runner="emr", profile="large", report=False)
    request = get_request(render_resources(batch_file, "--profile", "single", "--upload"))
    assert [group["InstanceCount"] for group in request["Instances"]["InstanceGroups"]] == [1]
    environment, arguments = split_batch_step(request)
    assert environment.items() >= {("TMPDIR", "/mnt/tmp"), ("TZ", "UTC")}
    assert "POLARS_MAX_THREADS" not in environment
    assert account.objects["news/schedules/nightly/nightly.toml"] == batch_file.read_bytes()

    account.objects["news/inputs/2030-01-02.txt"] = b"".join(GIFTS)
    outcome = run_command("batch", batch_file, *arguments)
    assert outcome.status == 0, outcome.err
    assert json.loads(account.objects["news/results/2030-01-02/run.json"])["runner"] == "embedded"


def test_hadoop_step_keeps_the_settings_of_the_emr_profile(account, tmp_path):
    account.quotas["L-1216C47A"] = 20
    batch_file = write_batch(tmp_path, **LOCATIONS)
    _, arguments = split_batch_step(get_request(render_resources(batch_file)))
    launcher = batch_command.Batch([*arguments[:-2], "--dry-run", "--no-conf"])
    with batch_command.create_runner(launcher) as runner:
        options = runner._delegate.mrjob_options
    assert options["jobconf"]["mapreduce.map.memory.mb"] == "2816"
    assert options["jobconf"]["mapreduce.map.speculative"] == "false"
    assert options["cmdenv"].items() >= {("TZ", "UTC"), ("POLARS_MAX_THREADS", "1")}


def test_template_can_start_a_first_cluster_and_alerts_on_cancellation(account, tmp_path):
    resources = render_resources(write_batch(tmp_path, **LOCATIONS, runner="emr", profile="single"))
    assert "AutoTerminationPolicy" not in get_request(resources)
    assert resources["FailedStep"]["EventPattern"]["detail"]["state"] == ["FAILED", "CANCELLED"]
    statements = list_statements(*resources["SchedulerRole"]["Policies"])
    path = "aws-service-role/elasticmapreduce.amazonaws.com/AWSServiceRoleForEMRCleanup"
    arn = f"arn:aws:iam::123456789012:role/{path}"
    assert evaluate_statements(statements, "iam:CreateServiceLinkedRole", arn) == "allowed"


def test_gaps_stop_the_upload_until_the_printed_commands_are_applied(account, tmp_path):
    locations = {"inputs": ["s3://other/{date}/a.txt"], "output": "s3://news/out/run-{date}"}
    batch_file = write_batch(tmp_path, **locations, state="s3://news/state")
    message = assert_command_fails(2, SCHEDULE, batch_file, "--upload")
    commands = list_aws_commands(message)
    assert len(commands) == 4 and not account.objects
    for command in commands:
        account.apply_command(command)
    render_resources(batch_file)
    for action, path in [("GetObject", "other/2040-05-06/a.txt"), ("PutObject", "news/out/latest")]:
        arn = f"arn:aws:s3:::{path}"
        assert evaluate_statements(account.node_statements, f"s3:{action}", arn) == "allowed"


@pytest.mark.parametrize("operation", ["SimulatePrincipalPolicy", "GetCallerIdentity"])
def test_without_the_simulator_outputs_must_be_under_results(account, tmp_path, caplog, operation):
    account.error_codes[operation] = "AccessDenied"
    render_resources(write_batch(tmp_path, **LOCATIONS), "--profile", "single")
    assert "not checked" in caplog.text
    batch_file = write_batch(tmp_path, **LOCATIONS, state="s3://news/state")
    message = assert_command_fails(2, SCHEDULE, batch_file, "--profile", "single")
    assert "state: " in message and "under s3://news/results/" in message


def test_secret_in_cmdenv_is_refused(monkeypatch, tmp_path):
    configure_account(monkeypatch, tmp_path, cmdenv={"API_TOKEN": "hush"})
    message = assert_command_fails(2, SCHEDULE, write_batch(tmp_path, **LOCATIONS))
    assert "secret" in message and "hush" not in message
