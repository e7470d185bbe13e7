"""Shuffle keys, idle-cluster warnings and engine settings. No test starts a cluster."""

import datetime
import gzip
import sys
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest
from cluster.support import GIFTS, SERVICES, compute_hadoop_partition
from helpers import assert_command_fails, run_command
from mrjob.emr import EMRJobRunner

from foldstat.core.errors import FoldstatError
from foldstat.jobs import get_job_class
from foldstat.runners import partitioning, streaming, utilization
from foldstat.runners.emr.bundle import Bundle
from foldstat.runners.emr.cluster import build_cluster
from foldstat.runners.factory import create_runner
from foldstat.storage import hdfs, s3
from foldstat.storage.resolve import get_store


@pytest.fixture(autouse=True)
def _skip_bundle(monkeypatch):
    """Writing the bundle is slow, and nothing installs it here."""
    bundle = Bundle(GIFTS, SERVICES)
    monkeypatch.setattr("foldstat.runners.emr.cluster.write_bundle", lambda *_: bundle)


def test_partitioner_double_matches_java():
    # "hello".hashCode() is 99162322, and Text.hashCode() starts from 1 instead of 0.
    assert compute_hadoop_partition(b"hello", 1 << 31) == 99162322 + 31**5


@pytest.mark.parametrize("reducer_count", [2, 15, 31, 64, 256])
@pytest.mark.parametrize("pass_group", [(0, 0), (3, 1200)])
def test_every_reducer_gets_the_same_number_of_buckets(reducer_count, pass_group):
    bucket_count = 2 * reducer_count
    keys = [
        partitioning.build_shuffle_key(pass_group, bucket, bucket_count)
        for bucket in range(bucket_count)
    ]
    counts = Counter(compute_hadoop_partition(key.encode(), reducer_count) for key in keys)
    assert counts == dict.fromkeys(range(reducer_count), 2)


def test_tasks_with_different_row_hashes_give_an_error(monkeypatch):
    signatures = map(str, range(1000))
    monkeypatch.setattr(partitioning, "compute_hash_signature", lambda: next(signatures))
    assert "hash keys differently" in assert_command_fails(1, "donor-totals -r inline", GIFTS)


def test_launcher_hash_matters_only_if_it_merges_spilled_states():
    partitioning.validate_hash_signatures({"other"}, merges_in_launcher=False)
    with pytest.raises(FoldstatError, match="without --state-dir"):
        partitioning.validate_hash_signatures({"other"}, merges_in_launcher=True)


@pytest.mark.parametrize(
    ("options", "is_compressed", "expected_hints"),
    [
        ("-r emr", True, {"foldstat convert", "--profile single"}),
        ("-r emr", False, {"--profile single"}),
        ("-r emr --block-bytes 1000", False, set()),
        ("-r emr --profile single", True, set()),
        ("-r hadoop", True, {"foldstat convert"}),
        ("-r hadoop", False, set()),
    ],
)
def test_dry_run_warns_of_an_idle_cluster(
    tmp_path, monkeypatch, caplog, options, is_compressed, expected_hints
):
    if is_compressed:
        monkeypatch.setattr(utilization, "_MIN_SLOW_SPLIT_BYTES", 1000)
    (path := tmp_path / "itcont.txt.gz").write_bytes(gzip.compress(GIFTS.read_bytes(), 1))
    outcome = run_command(f"donor-totals --dry-run {options}", path if is_compressed else GIFTS)
    assert outcome.status == 0
    hints = {hint for hint in ("foldstat convert", "--profile single") if hint in caplog.text}
    assert hints == expected_hints


def test_single_profile_is_one_instance_of_four_cores():
    import botocore.session
    import botocore.validate

    plan = run_command("donor-totals -r emr --profile single --dry-run", GIFTS).json
    model = botocore.session.get_session().get_service_model("emr").operation_model("RunJobFlow")
    botocore.validate.validate_parameters(plan["RunJobFlow"], model.input_shape)
    (group,) = plan["RunJobFlow"]["Instances"]["InstanceGroups"]
    assert (group["InstanceCount"], plan["workers"]) == (1, 4)


def test_transient_cluster_has_no_idle_timeout():
    with build_cluster("single") as cluster:
        request = cluster.build_transient_request("s3://bucket/schedules/nightly")
    assert "AutoTerminationPolicy" not in request
    assert request["Instances"]["KeepJobFlowAliveWhenNoSteps"] is False


def test_pooled_cluster_with_a_reported_root_volume_size_matches():
    timeline = {"CreationDateTime": datetime.datetime.now(datetime.UTC)}
    description = {"Status": {"Timeline": timeline}, "EbsRootVolumeSize": 15}
    with (
        build_cluster("pooled") as cluster,
        mock.patch.object(EMRJobRunner, "_cluster_description_matches") as match_in_mrjob,
    ):
        assert cluster._cluster_description_matches(description)
    assert "EbsRootVolumeSize" not in match_in_mrjob.call_args.args[0]


def create_spark_runner(*options):
    job = get_job_class("donor-totals")(["-r", "spark", "--spark-submit-bin", "true", *options])
    return create_runner(job)


def test_spark_harness_is_found_without_pyspark(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    monkeypatch.setitem(sys.modules, "pyspark.accumulators", None)
    with create_spark_runner() as runner:
        assert runner.config_runner._spark_harness_path().endswith("harness.py")


@pytest.mark.parametrize(
    ("options", "expected_attempts"),
    [
        ("--spark-master local[2]", 1),
        ("--spark-master local[*,3]", 3),
        ("--spark-master yarn", 4),
        ("--spark-master local-cluster[2,1,1024] -D spark.task.maxFailures=2", 2),
    ],
)
def test_only_the_last_spark_attempt_emits_an_io_error(monkeypatch, options, expected_attempts):
    with create_spark_runner(*options.split()) as runner:
        for name, value in runner.build_task_environment().items():
            monkeypatch.setenv(name, value)
    pyspark = SimpleNamespace(TaskContext=mock.Mock())
    monkeypatch.setitem(sys.modules, "pyspark", pyspark)
    pyspark.TaskContext.get().attemptNumber.side_effect = range(expected_attempts)
    retries = [streaming._is_retryable_error(OSError(), "map") for _ in range(expected_attempts)]
    assert retries == [True] * (expected_attempts - 1) + [False]


def test_missing_credentials_are_retried_and_looked_up_again(monkeypatch):
    s3.configure_client()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("mapreduce_framework_name", "yarn")
    client = s3.get_client()
    with pytest.raises(FoldstatError, match="no AWS credentials") as raised:
        get_store("s3://bucket/key").find_files("s3://bucket/key")
    assert streaming._is_retryable_error(raised.value, "map")
    assert s3.get_client() is not client
    s3.configure_client()


def test_hdfs_home_is_named_by_hadoop(monkeypatch):
    monkeypatch.setattr(hdfs, "_hadoop_command", ["sh", "-c", "echo principal"])
    assert hdfs.qualify_path("tmp/foldstat") == "hdfs:///user/principal/tmp/foldstat"
    assert hdfs.qualify_path("/tmp") == "hdfs:///tmp"
