import datetime
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import botocore.session
import pytest
from aws_account import configure_account
from batching import write_batch, write_gifts
from botocore.validate import validate_parameters
from helpers import assert_command_fails, run_command

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd-analyze")
S3_SETTINGS = {"inputs": ["s3://news/in/"], "output": "s3://news/results/{date}"}


@pytest.fixture
def batch_file(tmp_path):
    directory = tmp_path / 'it\'s 100% "$HOME"; x'
    write_gifts(directory / "data/a.txt")
    return write_batch(directory)


def run_schedule(batch_file, cron, scheduler, *arguments):
    outcome = run_command("schedule", batch_file, "--cron", cron, "--for", scheduler, *arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def test_cron_line_runs_silently_with_special_characters_in_the_path(batch_file):
    line = run_schedule(batch_file, "0 6 * * *", "cron").splitlines()[-1]
    assert line.startswith("0 6 * * * /") and not re.search(r"(?<!\\)%", line)
    command = line.split(" ", 5)[5].replace("\\%", "%")
    completed = subprocess.run(["/bin/sh", "-c", command], cwd="/", env={}, capture_output=True)
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, b"", b"")
    assert (batch_file.parent / "reports/latest/donors.csv").exists()


@pytest.mark.parametrize(
    ("macro", "fields"), [("@midnight", "0 0 * * *"), ("@annually", "0 0 1 1 *")]
)
def test_cron_macros_are_expanded(batch_file, macro, fields):
    assert run_schedule(batch_file, macro, "cron").splitlines()[-1].startswith(f"{fields} /")


@needs_systemd
def test_systemd_accepts_the_units(batch_file, tmp_path):
    text = run_schedule(batch_file, "0 6 * * *", "systemd")
    _, *sections = re.split(r"^# ~/.config/systemd/user/(\S+)\n", text, flags=re.M)
    for name, unit in zip(sections[::2], sections[1::2], strict=True):
        (tmp_path / name).write_text(unit)
    units = [tmp_path / f"foldstat-nightly.{unit_type}" for unit_type in ("service", "timer")]
    completed = subprocess.run(
        ["systemd-analyze", "verify", *units], capture_output=True, text=True
    )
    assert completed.returncode == 0 and "foldstat" not in completed.stderr, completed.stderr
    assert 'it\'s 100%% \\"$$HOME\\"; x/nightly.toml"' in text


@needs_systemd
@pytest.mark.parametrize(
    ("cron", "is_due"),
    [
        ("30 6 * * 1-5", lambda day: day.weekday() < 5),
        ("30 6 * * 7", lambda day: day.weekday() == 6),
        ("30 6 13 * fri", lambda day: day.day == 13 or day.weekday() == 4),
        ("30 6 */10 * mon", lambda day: day.day % 10 == 1 and day.weekday() == 0),
        ("30 6 1-31 * 1", lambda day: True),
        ("30 6 2-10/4 jan,MAR *", lambda day: day.day in (2, 6, 10) and day.month in (1, 3)),
    ],
)
def test_systemd_calendar_matches_the_cron_days(batch_file, cron, is_due):
    calendars = re.findall("OnCalendar=(.*)", run_schedule(batch_file, cron, "systemd"))
    command = [
        "systemd-analyze",
        "calendar",
        "--base-time=2030-01-01",
        "--iterations=99",
        *calendars,
    ]
    output = subprocess.run(command, capture_output=True, text=True, env={"TZ": "UTC"}).stdout
    days = [datetime.date(2030, 1, 1) + datetime.timedelta(offset) for offset in range(90)]
    actual_days = set(re.findall(r"(2030-0[123]-\d\d) 06:30:00", output))
    assert actual_days and actual_days == {str(day) for day in days if is_due(day)}


@pytest.mark.slow
def test_aws_template_passes_lint_and_holds_a_valid_request(tmp_path, monkeypatch):
    configure_account(monkeypatch, tmp_path).quotas["L-1216C47A"] = 20
    text = run_schedule(write_batch(tmp_path, **S3_SETTINGS), "0 6 * * 0,1", "aws")
    (tmp_path / "stack.yaml").write_text(text)
    lint_command = [Path(sys.executable).with_name("cfn-lint"), tmp_path / "stack.yaml"]
    completed = subprocess.run(lint_command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout
    assert "cron(0 6 ? * SUN,MON *)" in text and "TERMINATED_WITH_ERRORS" in text
    request = json.JSONDecoder().raw_decode(text.partition("Input: |")[2].lstrip())[0]
    model = botocore.session.get_session().get_service_model("emr")
    validate_parameters(request, model.operation_model("RunJobFlow").input_shape)
    assert request["Instances"]["KeepJobFlowAliveWhenNoSteps"] is False
    script = request["BootstrapActions"][0]["ScriptBootstrapAction"]["Path"]
    assert script.startswith("s3://news/schedules/nightly/")

    # Run the step's arguments, with the scheduler's substitution, on a local batch file.
    arguments = request["Steps"][1]["HadoopJarStep"]["Args"]
    arguments = arguments[arguments.index("batch") + 2 :]
    arguments[arguments.index("<aws.scheduler.scheduled-time>")] = "2030-01-02T06:00:00Z"
    write_gifts(tmp_path / "data/2030-01-02.txt")
    local_batch_file = write_batch(
        tmp_path, inputs=["data/{date}.txt"], runner="emr", profile="spot"
    )
    assert (
        run_command("batch", local_batch_file, *arguments, "--dry-run").json["runner"] == "hadoop"
    )


@pytest.mark.parametrize(
    ("cron", "scheduler", "message"),
    [
        ("0 6 * *", "cron", "five fields"),
        ("0 24 * * *", "cron", "no hour"),
        ("0 6 * * *;id", "cron", "no weekday"),
        ("0 6 30 2 *", "systemd", "never run"),
        ("0 6 * * *", "aws", "cannot reach reports/{date}"),
    ],
)
def test_invalid_schedules_are_usage_errors(batch_file, cron, scheduler, message):
    assert message in assert_command_fails(
        2, "schedule", batch_file, "--cron", cron, "--for", scheduler
    )
