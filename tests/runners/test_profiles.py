"""Profiles, dry runs and the node bundle. No test calls AWS."""

import json
import os
import zipfile

import pytest
from helpers import SAMPLES, assert_command_fails, run_command, run_in_subprocess

from foldstat.runners import profiles
from foldstat.runners.emr.bundle import write_bundle

GIFTS = SAMPLES / "fec" / "itcont.txt"
CORES = {"small": 16, "large": 320, "spot": 320, "pooled": 16, "graviton": 16}


def get_dry_run_plan(options):
    return run_command(f"donor-totals --dry-run {options}", GIFTS).json


@pytest.fixture
def write_user_settings(tmp_path, monkeypatch):
    def write_settings(**settings):
        (tmp_path / "mrjob.conf").write_text(json.dumps({"runners": {"emr": settings}}))
        monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))

    return write_settings


def test_builtin_profiles_are_listed():
    assert profiles.list_profiles() == sorted([*CORES, "single", "hadoop", "spark"])


@pytest.mark.parametrize("profile", CORES)
def test_each_request_matches_the_botocore_model_and_auto_terminates(profile, write_user_settings):
    import botocore.session
    import botocore.validate

    write_user_settings(region="eu-west-1", subnet="subnet-1", cloud_tmp_dir="s3://mine/tmp/")
    plan = get_dry_run_plan(f"-r emr --profile {profile} --block-bytes 100")
    request = plan["RunJobFlow"]
    model = botocore.session.get_session().get_service_model("emr").operation_model("RunJobFlow")
    botocore.validate.validate_parameters(request, model.input_shape)
    assert_valid_enums(request, model.input_shape)
    assert (plan["max_hours"], plan["mappers"]) == (4, CORES[profile] - 1)
    assert request["AutoTerminationPolicy"] == {"IdleTimeout": 900}
    assert request["Tags"] == [{"Key": "for-use-with-amazon-emr-managed-policies", "Value": "true"}]
    assert request["Instances"]["Ec2SubnetId"] == "subnet-1"
    assert request["LogUri"].startswith("s3://mine/") and "lacking" not in plan


def assert_valid_enums(value, shape):
    """Check the enum values in `value`, which botocore's validator leaves to the server."""
    if shape.type_name == "structure":
        for name, member in value.items():
            assert_valid_enums(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            assert_valid_enums(member, shape.member)
    elif getattr(shape, "enum", None):
        assert value in shape.enum


@pytest.mark.parametrize("runner", ["embedded", "local", "hadoop", "spark", "emr"])
def test_a_dry_run_lists_splits_that_cover_the_file(runner):
    splits = get_dry_run_plan(f"-r {runner} --workers 3 --block-bytes 50000")["splits"]
    assert [(split["start"], split["end"]) for split in splits] == [
        (0, 50000),
        (50000, 100000),
        (100000, GIFTS.stat().st_size),
    ]


def test_command_line_overrides_user_config_which_overrides_profile(write_user_settings):
    write_user_settings(num_core_instances=5, core_instance_type="r6i.xlarge")
    plan = get_dry_run_plan("-r emr --profile large --num-core-instances 7")
    core = plan["RunJobFlow"]["Instances"]["InstanceGroups"][1]
    assert (core["InstanceType"], core["InstanceCount"]) == ("r6i.xlarge", 7)
    assert plan["lacking"] == ["bucket (cloud_tmp_dir)"]


def test_dry_run_prints_no_credentials(write_user_settings):
    core_site = {"Classification": "core-site", "Properties": {"fs.s3a.secret.key": "hush"}}
    write_user_settings(
        aws_access_key_id="hush", aws_secret_access_key="hush", emr_configurations=[core_site]
    )
    outcome = run_in_subprocess("donor-totals -r emr --dry-run -v", GIFTS)
    assert outcome.status == 0 and "hush" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--profile small", "choose one with -r"),
        ("-r emr --profile smal", "did you mean 'small'"),
        ("-r hadoop --profile small", "no settings for -r hadoop"),
        ("-r spark --max-hours 2", "is for -r emr"),
        ("-r emr --max-hours 0", "from 0.25"),
        ("-r emr", "needs your bucket"),
        ("-r emr --cluster-id j-1 --max-hours 2", "cannot end"),
        ("-r emr --release-label emr-spark-8.0.0", "7.0.0 or later"),
        ("-r emr --cloud-tmp-dir here", "Invalid S3 URI"),
        ("-r emr -c absent.conf", "absent.conf: No such file"),
        ("-r emr --cmdenv AWS_SECRET_ACCESS_KEY=hush", "give the nodes a role"),
        ("-r local --region us-east-1", "not an option of -r local"),
        ("-r hadoop --hadoop-bin absent", "set HADOOP_HOME"),
        ("-r local --cleanup NONE", "always removes"),
        ("-r local --mapper", "not one stage"),
    ],
)
def test_invalid_runner_options_are_usage_errors(options, message):
    assert message in assert_command_fails(2, f"donor-totals {options}", GIFTS)


@pytest.mark.parametrize(
    ("unset", "overrides", "message"),
    [
        (["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION"], {}, "no AWS credentials"),
        ([], {"AWS_PROFILE": "absent"}, "(absent) could not be found"),
    ],
)
def test_emr_check_reports_missing_credentials(unset, overrides, message):
    env = {key: value for key, value in os.environ.items() if key.removeprefix("AWS_") not in unset}
    outcome = run_in_subprocess("emr check", env=env | overrides)
    assert (
        outcome.status and message in outcome.out + outcome.err and "Traceback" not in outcome.err
    )


def test_invalid_config_error_gives_the_line_number_without_its_content(tmp_path):
    (path := tmp_path / "my.conf").write_text(
        "runners:\n  emr:\n    aws_secret_access_key: hush: 1"
    )
    message = assert_command_fails(2, "donor-totals -r emr --profile", path, GIFTS)
    assert "my.conf, line 3" in message and "hush" not in message


def test_bundle_contains_the_package_and_pins_its_dependencies(tmp_path):
    import polars

    requirements, archive = write_bundle(tmp_path)
    names = {name.partition("/")[2] for name in zipfile.ZipFile(archive).namelist()}
    assert {"foldstat/jobs/donor_totals.py", "foldstat/emr_configs/small.conf"} < names
    assert not [name for name in names if name.endswith((".pyc", ".so"))]
    assert {
        "setup.py",
        "foldstat/core/intrinsics.pxd",
        "foldstat/mappers/parsing/scanner.py",
    } < names
    pins = requirements.read_text().split()
    assert f"polars=={polars.__version__}" in pins
    assert not [pin for pin in pins if pin.startswith(("foldstat", "pytest", "altair"))]
