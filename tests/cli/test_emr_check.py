"""The checks of an AWS account that `emr check` and a run make, and the stack's policies."""

import json
import shlex
import subprocess

import pytest
from aws_account import (
    NODE_ROLE_ARN,
    STACK_RESOURCES,
    configure_account,
    evaluate_statements,
    list_aws_commands,
    list_statements,
)
from batching import write_batch
from botocore.parsers import ResponseParserError
from helpers import SAMPLES, assert_command_fails, run_command

from foldstat.runners.emr.preflight.results import run_check

GIFTS = (SAMPLES / "fec" / "itcont.txt").read_bytes()
LAUNCHER_STATEMENTS = list_statements(
    STACK_RESOURCES["LauncherPolicy"], STACK_RESOURCES["DataPolicy"]
)


@pytest.fixture
def account(monkeypatch, tmp_path):
    account = configure_account(monkeypatch, tmp_path)
    account.objects = {"news/inputs/itcont.txt": GIFTS, "other/fec/itcont.txt": GIFTS}
    return account


def list_lines(outcome, status):
    return [line[9:] for line in outcome.out.splitlines() if line.startswith(status)]


def test_single_profile_passes_on_a_new_account_with_the_launcher_policies(account):
    outcome = run_command(
        "emr check s3://news/inputs --profile single --output-dir s3://news/results"
    )
    assert outcome.status == 0, outcome.out
    assert {line.split()[0] for line in outcome.out.splitlines()} == {"ok"}
    assert "needs 4 On-Demand vCPUs, and the quota is 5" in outcome.out
    for action in set(account.calls) - {"sts:GetCallerIdentity"}:
        if not action.startswith("s3:"):
            assert evaluate_statements(LAUNCHER_STATEMENTS, action, NODE_ROLE_ARN) == "allowed"


@pytest.mark.parametrize(
    ("profile", "expected_quotas"),
    [("small", [20, 5]), ("graviton", [20, 5]), ("large", [328, 5]), ("spot", [40, 288])],
)
def test_printed_commands_raise_the_quotas_to_the_profile(account, profile, expected_quotas):
    outcome = run_command("emr check --profile", profile)
    assert outcome.status == 1 and "--profile single" in outcome.out
    for command in list_aws_commands(outcome.out):
        account.apply_command(command)
    assert list(account.quotas.values()) == expected_quotas
    assert run_command("emr check --profile", profile).status == 0


def test_running_instances_count_against_their_own_quota(account):
    instance = {"InstanceType": "t3.xlarge"}
    account.running_instances = [
        instance,
        instance | {"InstanceLifecycle": "spot"},
        instance | {"InstanceType": "inf2.xlarge"},
    ]
    outcome = run_command("emr check --profile single")
    assert outcome.status == 1 and "running instances use 4;" in outcome.out
    assert "--desired-value 8 " in outcome.out


@pytest.mark.parametrize(
    ("operation", "code", "subjects"),
    [
        ("GetServiceQuota", "AccessDeniedException", ["quota"]),
        ("DescribeInstances", "UnauthorizedOperation", ["quota"]),
        ("DescribeInstanceTypeOfferings", "UnauthorizedOperation", ["zone"]),
        ("SimulatePrincipalPolicy", "AccessDenied", ["scratch", "logs", "output"]),
    ],
)
def test_denied_check_is_unknown(account, operation, code, subjects):
    account.error_codes[operation] = code
    outcome = run_command("emr check --profile single --output-dir s3://news/results/")
    lines = list_lines(outcome, "unknown")
    assert (outcome.status, [line.split()[0] for line in lines]) == (0, subjects)
    assert all(f"you may not call {operation}" in line for line in lines)


def test_an_unparsable_response_leaves_a_check_unknown():
    def parse_response():
        raise ResponseParserError("invalid XML received")

    assert run_check("quota", parse_response)[:3] == (
        "unknown",
        "quota",
        "not checked: invalid XML received",
    )


def test_printed_commands_grant_only_the_inputs_and_outputs(account):
    directory = 's3://other/it\'s $(here); "x"'
    account.objects[f"{directory.removeprefix('s3://')}/a.txt"] = GIFTS
    arguments = [directory, "s3://other/fec/*.txt", "--output-dir", "s3://news/reports"]
    outcome = run_command("emr check --profile single", *arguments)
    assert outcome.status == 1 and len(list_lines(outcome, "missing")) == 3
    for command in list_aws_commands(outcome.out):
        shell_words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
        assert shell_words.splitlines() == shlex.split(command)
        account.apply_command(command)
    assert run_command("emr check --profile single", *arguments).status == 0
    for action, path in [("s3:GetObject", "other/private"), ("s3:PutObject", "other/fec/a")]:
        decision = evaluate_statements(account.node_statements, action, f"arn:aws:s3:::{path}")
        assert decision == "implicitDeny"


def test_explicit_denial_gets_no_grant_command(account):
    account.node_statements.append(
        {"Effect": "Deny", "Action": "s3:*", "Resource": "arn:aws:s3:::news/inputs/*"}
    )
    outcome = run_command("emr check --profile single s3://news/inputs/")
    assert outcome.status == 1 and "a Deny statement" in outcome.out
    assert not list_aws_commands(outcome.out)


def test_denial_that_depends_on_a_condition_is_unknown(account):
    account.missing_context_keys = ["aws:SourceVpc"]
    outcome = run_command("emr check --profile single s3://other/fec/")
    assert "aws:SourceVpc" in list_lines(outcome, "unknown")[0]


def test_zone_without_the_instance_type_names_another(account):
    account.zones = ["us-east-1-bos-1a", "us-east-1c"]
    outcome = run_command("emr check --profile single")
    assert outcome.status == 1 and "us-east-1a does not offer m6i.xlarge" in outcome.out
    assert "--parameter-overrides ZoneLetter=c " in outcome.out
    account.zones = []
    assert "no zone of us-east-1 offers" in run_command("emr check --profile single").out


@pytest.mark.parametrize(
    ("quota", "arguments", "message"),
    [
        (5, "s3://news/inputs/", "needs 20 On-Demand vCPUs"),
        (5, "s3://other/fec/ --profile single", "may not read s3://other/fec/"),
        (20, "s3://news/inputs/ --output-dir s3://news/out", "may not write s3://news/out/"),
    ],
)
def test_run_with_a_gap_starts_no_cluster(account, quota, arguments, message):
    account.quotas["L-1216C47A"] = quota
    error_text = assert_command_fails(2, f"donor-totals -r emr {arguments}")
    assert message in error_text and len(list_aws_commands(error_text)) == 1
    assert "elasticmapreduce:RunJobFlow" not in account.calls and len(account.objects) == 2


def test_batch_checks_the_inputs_of_every_job_before_the_first_pass(account, tmp_path):
    jobs = {"own": "donor-totals s3://news/inputs/", "other": "donor-totals s3://other/fec/"}
    batch_file = write_batch(tmp_path, jobs)
    message = assert_command_fails(2, "batch", batch_file, "-r", "emr", "--profile", "single")
    assert "may not read s3://other/fec/" in message


def test_run_warns_of_a_denied_check_and_continues(account, caplog):
    account.error_codes = {"GetServiceQuota": "AccessDeniedException", "RunJobFlow": "Refused"}
    assert "Refused" in assert_command_fails(1, "donor-totals -r emr s3://news/inputs/")
    assert "you may not call GetServiceQuota" in caplog.text


@pytest.mark.parametrize("prefix", ["inputs", "schedules"])
def test_only_the_launcher_may_write_inputs_and_schedules(account, prefix):
    arn = f"arn:aws:s3:::news/{prefix}/a"
    assert evaluate_statements(LAUNCHER_STATEMENTS, "s3:PutObject", arn) == "allowed"
    assert evaluate_statements(account.node_statements, "s3:PutObject", arn) == "implicitDeny"
    assert evaluate_statements(account.node_statements, "s3:GetObject", arn) == "allowed"


def test_stack_lets_the_launcher_read_it_and_emr_create_the_spot_role():
    action = "cloudformation:DescribeStacks"
    assert evaluate_statements(LAUNCHER_STATEMENTS, action, "${AWS::StackId}") == "allowed"
    statements = list_statements(*STACK_RESOURCES["ServiceRole"]["Policies"])
    path = "aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"
    arn = f"arn:aws:iam::123456789012:role/{path}"
    assert evaluate_statements(statements, "iam:CreateServiceLinkedRole", arn) == "allowed"


def test_teardown_removes_the_dependents_before_the_stack(account):
    ids = {"Network": "vpc-1", "NodeRole": "node", "Bucket": "news"}
    ids["DataPolicy"] = "arn:aws:iam::123456789012:policy/data"
    metadata = {"ResourceType": "-", "Timestamp": 0, "ResourceStatus": "CREATE_COMPLETE"}
    account.describe_stack_resources = lambda **_: {
        "StackResources": [
            {"LogicalResourceId": name, "PhysicalResourceId": value, **metadata}
            for name, value in ids.items()
        ]
    }
    rules = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": "sg-1"}]}]
    names = ["default", "ElasticMapReduce-master", "ElasticMapReduce-slave"]
    account.describe_security_groups = lambda **_: {
        "SecurityGroups": [
            {"GroupName": name, "GroupId": f"sg-{index}", "IpPermissions": rules}
            for index, name in enumerate(names)
        ]
    }
    account.list_role_policies = lambda **_: {"PolicyNames": ["foldstat-read-1"]}
    account.list_entities_for_policy = lambda **_: {
        "PolicyUsers": [{"UserName": "reporter"}],
        "PolicyRoles": [{"RoleName": "node"}],
    }
    commands = list(map(shlex.split, list_aws_commands(run_command("emr teardown").out)))
    assert [(command[2], command[4]) for command in commands] == [
        ("revoke-security-group-ingress", "sg-1"),
        ("revoke-security-group-ingress", "sg-2"),
        ("delete-security-group", "sg-1"),
        ("delete-security-group", "sg-2"),
        ("delete-role-policy", "node"),
        ("detach-user-policy", "reporter"),
        ("delete-stack", "foldstat"),
        ("wait", "--stack-name"),
    ]
    assert json.loads(commands[0][6]) == rules
    del ids["NodeRole"]
    assert "is not that of" in assert_command_fails(1, "emr teardown")
