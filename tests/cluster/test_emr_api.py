"""The single profile, and lost connections to EMR. Everything runs in the test's process."""

import functools
import json
import shutil
import threading
from pathlib import Path

import botocore.loaders
import polars as pl
import pytest
from cluster.local_emr_api import DISCONNECT, REJECT, SERVER_ERROR, THROTTLE, LocalEmrApi
from cluster.support import GIFTS, SERVICES, list_keys
from helpers import assert_command_fails, run_command

import foldstat
from foldstat import Job, Result
from foldstat.mappers.any_input import AnyInput
from foldstat.reducers.state import State
from foldstat.runners.emr import cluster, pass_server, retries
from foldstat.runners.emr.bundle import Bundle

SINGLE = "-r emr --profile single"
RETRY_COUNT = 3
# Every boto3 session would parse the service models again, which takes most of a test's time.
create_shared_loader = functools.cache(botocore.loaders.create_loader)


class MatchCount(State):
    count: int

    @classmethod
    def merge(cls, states):
        return cls(sum(state.count for state in states))


class CountMatches(Job):
    source = AnyInput

    def configure_options(self):
        self.option("--name-list", names_files=True)

    def prepare(self, block):
        assert "/input/" in self.options.name_list  # The node's copy.
        with open(self.options.name_list) as stream:
            return MatchCount(block["name"].is_in(stream.read().split()).sum())

    def present(self, state):
        return Result(matches=pl.DataFrame({"count": [state.count]}))


@pytest.fixture
def api(aws, tmp_path, monkeypatch):
    monkeypatch.setattr("botocore.session.create_loader", create_shared_loader)
    with LocalEmrApi() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = {"region": "us-east-1", "emr_endpoint": server.url, "check_cluster_every": 0.02}
        settings |= {"cloud_tmp_dir": "s3://bucket/tmp/", "cloud_log_dir": "s3://bucket/logs/"}
        (tmp_path / "mrjob.conf").write_text(json.dumps({"runners": {"emr": settings}}))
        monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
        monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", [0] * RETRY_COUNT)
        monkeypatch.setattr(pass_server, "BUSY_MARKER_PATH", tmp_path / "isbusy")
        monkeypatch.setattr("foldstat.runners.emr.runner.validate_launch", lambda *_: None)
        # Nothing installs the bundle here, and writing it is slow.
        monkeypatch.setattr(cluster, "write_bundle", lambda *_: Bundle(GIFTS, SERVICES))
        yield server
        server.shutdown()


def assert_one_completed_step(api, aws):
    operations = ("RunJobFlow", "AddJobFlowSteps", "TerminateJobFlows")
    assert [len(api.requests[operation]) for operation in operations] == [1, 1, 1]
    assert api.step_state == "COMPLETED"
    assert list_keys(aws("s3")) == []


def test_one_step_runs_every_pass_and_gives_the_embedded_outputs(api, aws, tmp_path):
    rows = [f"{index % 7},{index % 11},{index % 3 % 2}" for index in range(200)]
    (tmp_path / "in.csv").write_text("\n".join(["a,b,y", *rows, "1,2,3,4\n"]))
    outputs = {}
    for name, options in {"embedded": "", "single": SINGLE}.items():
        paths = [tmp_path / f"{name}.json", tmp_path / f"{name}.csv"]
        command = f"glm --formula 'y ~ a + b' --family logit --max-rejects 1 {options}"
        outcome = run_command(
            command, tmp_path / "in.csv", "--save", paths[0], "--rejects", paths[1]
        )
        assert outcome.status == 0, outcome.err
        outputs[name] = [outcome.out, outcome.err.splitlines()[-1], *map(Path.read_text, paths)]
    assert outputs["single"] == outputs["embedded"]
    assert_one_completed_step(api, aws)
    assert (tmp_path / "isbusy").exists()
    args = api.requests["AddJobFlowSteps"][0]["Steps"][0]["HadoopJarStep"]["Args"]
    assert "TMPDIR=/mnt/tmp" in args and "POLARS_MAX_THREADS=1" not in args


def test_one_step_runs_a_batch_with_stored_rows_and_a_side_input(api, aws, tmp_path):
    (tmp_path / "left.csv").write_text("key,x\na,1\nb,2\n")
    (tmp_path / "right.csv").write_text("key,y\nb,3\n")
    shutil.copy(GIFTS, tmp_path)
    runs = {"gifts": "donor-totals itcont.txt", "joined": "join left.csv right.csv --on key"}
    jobs = [f"[[job]]\nname = '{name}'\nrun = '{run}'\n" for name, run in runs.items()]
    header = "output = 'out'\nstate = 'state'\nrunner = 'emr'\nprofile = 'single'\nreport = false\n"
    (tmp_path / "batch.toml").write_text("".join([header, *jobs]))
    outcome = run_command("batch", tmp_path / "batch.toml")
    assert outcome.status == 0, outcome.err
    assert (tmp_path / "out/gifts.csv").read_text() == run_command("donor-totals", GIFTS).out
    assert (tmp_path / "out/joined.csv").read_text() == "key,x,y\nb,2,3\n"
    assert_one_completed_step(api, aws)


def test_task_of_a_users_job_reads_a_local_side_input(api, tmp_path):
    (tmp_path / "in.csv").write_text("name,x\na,1\nb,2\na,3\n")
    (tmp_path / "names.txt").write_text("a\n")
    options = {"name_list": tmp_path / "names.txt", "runner": "emr", "profile": "single"}
    assert foldstat.run(CountMatches, tmp_path / "in.csv", **options).table.item() == 2


def test_input_error_has_the_embedded_message_and_exit_status(api, aws, tmp_path):
    (path := tmp_path / "in.csv").write_text("a,b\n1,2\n3,4,5\n")
    expected_message = assert_command_fails(65, "describe", path)
    assert expected_message.strip() in assert_command_fails(65, f"describe {SINGLE}", path)
    assert_one_completed_step(api, aws)


def test_failed_step_is_reported_with_the_log_uri(api):
    api.runs_steps, api.step_state = False, "FAILED"
    message = assert_command_fails(1, f"donor-totals {SINGLE}", GIFTS)
    assert "ended as FAILED" in message and "s3://bucket/logs/j-1/" in message


def test_step_fails_if_the_launcher_sends_no_request(api):
    with pytest.raises(SystemExit, match="no request from the launcher"):
        pass_server.serve_passes("s3://bucket/tmp/exchange", 0.01)


def test_run_survives_transient_errors(api, aws):
    api.faults["RunJobFlow"] = [THROTTLE]
    for operation in ("DescribeStep", "TerminateJobFlows"):
        api.faults[operation] = [DISCONNECT, SERVER_ERROR, THROTTLE]
    outcome = run_command(f"donor-totals {SINGLE}", GIFTS)
    assert (outcome.status, outcome.out) == (0, run_command("donor-totals", GIFTS).out)
    assert not any(api.faults.values()) and list_keys(aws("s3")) == []


@pytest.mark.parametrize("profile", ["single", "small"])
def test_files_are_kept_if_termination_fails(api, aws, caplog, profile):
    api.runs_steps = False
    for operation in ("DescribeStep", "TerminateJobFlows"):
        api.faults[operation] = [DISCONNECT] * (RETRY_COUNT + 1)
    assert_command_fails(1, f"donor-totals -r emr --profile {profile}", GIFTS)
    assert not any(api.faults.values())
    assert "aws emr terminate-clusters --cluster-ids j-1" in caplog.text
    assert any("/input/" in key for key in list_keys(aws("s3")))
    assert any("/node/" in key for key in list_keys(aws("s3")))


@pytest.mark.parametrize(("fault", "may_be_running"), [(DISCONNECT, True), (REJECT, False)])
def test_cluster_request_is_not_repeated(api, aws, caplog, fault, may_be_running):
    api.faults["RunJobFlow"] = [fault]
    assert "could not start a cluster" in assert_command_fails(1, f"donor-totals {SINGLE}", GIFTS)
    assert len(api.requests["RunJobFlow"]) == 1
    assert ("aws emr list-clusters" in caplog.text) == may_be_running
    assert bool(list_keys(aws("s3"))) == may_be_running


def test_files_are_kept_for_a_cancelled_step_on_a_shared_cluster(api, aws):
    api.runs_steps = False
    api.faults["DescribeStep"] = [REJECT]
    assert_command_fails(1, "donor-totals -r emr --cluster-id j-1", GIFTS)
    assert api.requests["AddJobFlowSteps"][0]["Steps"][0]["ActionOnFailure"] == "CONTINUE"
    assert api.requests["CancelSteps"] == [{"ClusterId": "j-1", "StepIds": ["s-1"]}]
    assert not api.requests["TerminateJobFlows"] and list_keys(aws("s3"))


@pytest.mark.parametrize(("level", "expected_action"), [(1, "TERMINATE_CLUSTER"), (2, "CONTINUE")])
def test_action_on_failure_is_valid_for_the_step_concurrency(api, level, expected_action):
    api.faults["AddJobFlowSteps"] = [REJECT]
    assert_command_fails(1, f"donor-totals {SINGLE} --max-concurrent-steps {level}", GIFTS)
    assert api.requests["AddJobFlowSteps"][0]["Steps"][0]["ActionOnFailure"] == expected_action
