"""Local Hadoop, Spark, EMR and S3 services. Each runner fixture returns that runner's options."""

import contextlib
import json
import logging
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest

CLUSTER_TEST_DIRECTORY = Path(__file__).parent
NODE_ROLE = "test-node"  # Not the stack's name, because one test creates the stack.


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(CLUSTER_TEST_DIRECTORY):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(autouse=True)
def _reset_s3_client():
    """Discard the S3 client, which is cached per process, because tests change the endpoint."""
    from foldstat.storage import s3

    s3.configure_client()


@pytest.fixture(scope="session")
def hadoop_home(tmp_path_factory):
    from cluster import local_hadoop

    local_hadoop.install_hadoop(directory := tmp_path_factory.mktemp("hadoop"))
    return directory


@pytest.fixture
def hdfs(hadoop_home, monkeypatch):
    """The local directory that backs hdfs://."""
    monkeypatch.setenv("HADOOP_HOME", str(hadoop_home))
    yield hadoop_home / "hdfs"
    shutil.rmtree(hadoop_home / "hdfs")
    (hadoop_home / "hdfs").mkdir()


@pytest.fixture
def hadoop(hdfs, tmp_path):
    return f"-r hadoop --workers 2 --hadoop-tmp-dir {shlex.quote(f'file://{tmp_path}/shared')}"


@pytest.fixture
def spark(monkeypatch):
    monkeypatch.delenv("SPARK_HOME", raising=False)
    fast_startup_flags = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions"
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"{fast_startup_flags} -XX:-BytecodeVerificationRemote")
    return "-r spark --spark-master local[2] -D spark.driver.host=127.0.0.1"


@pytest.fixture
def local():
    return "-r local --workers 2"


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint_url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    _create_client("s3", endpoint_url).create_bucket(Bucket="bucket")
    with _add_preflight_operations():
        yield endpoint_url
    server.stop()


@pytest.fixture
def aws(moto, monkeypatch):
    """A factory of boto3 clients for moto, which has an empty bucket named `bucket`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    yield lambda service: _create_client(service, moto)
    from moto.s3.models import s3_backends

    s3_backends["123456789012"]["aws"].buckets["bucket"].keys.clear()


@pytest.fixture(scope="session")
def _session_node(moto, tmp_path_factory):
    from cluster.local_emr import LocalEmrNode

    with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=moto):
        node = LocalEmrNode(tmp_path_factory.mktemp("node"), _create_client("s3", moto))
    iam = _create_client("iam", moto)
    iam.create_role(RoleName=NODE_ROLE, AssumeRolePolicyDocument="{}")
    iam.create_instance_profile(InstanceProfileName=NODE_ROLE)
    iam.add_role_to_instance_profile(InstanceProfileName=NODE_ROLE, RoleName=NODE_ROLE)
    with node:
        yield node


@pytest.fixture
def node(_session_node, aws):
    _session_node.clusters.clear()
    _session_node.transform_mapper_outputs = None
    _session_node.is_paused = False
    return _session_node


@pytest.fixture
def emr(node, tmp_path, monkeypatch):
    settings = {"region": "us-east-1", "cloud_tmp_dir": "s3://bucket/tmp/"}
    settings |= {"cloud_log_dir": "s3://bucket/logs/", "check_cluster_every": 0.2}
    settings["iam_instance_profile"] = NODE_ROLE
    (tmp_path / "mrjob.conf").write_text(json.dumps({"runners": {"emr": settings}}))
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    return "-r emr --workers 2"


@pytest.fixture
def runner_options(request):
    """The options of the runner that the test is parametrised with."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def _seaweed_endpoint(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not installed")
    directory = tmp_path_factory.mktemp("seaweed")
    keys = [{"accessKey": "testing", "secretKey": "testing"}]
    user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
    port_options = [
        f"{component}.port{suffix}"
        for component in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_options, _find_free_ports(len(port_options)), strict=True))
    command = ["weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += [f"-s3.config={directory}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=40", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint_url = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        open(directory / "log", "wb") as log,
        subprocess.Popen(command, cwd=directory, stderr=log) as server,
    ):
        try:
            _wait_for_port(ports["s3.port"], server, directory / "log")
            _create_client("s3", endpoint_url).create_bucket(Bucket="bucket")
            yield endpoint_url
        finally:
            server.kill()


@pytest.fixture
def seaweed(_seaweed_endpoint, monkeypatch):
    """A client of a real S3 server, with a bucket named `bucket`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", _seaweed_endpoint)
    return _create_client("s3", _seaweed_endpoint)


@contextlib.contextmanager
def _add_preflight_operations():
    """Make moto grant every quota and every simulated action. It implements neither."""
    from moto.core.responses import ActionResult
    from moto.iam.responses import IamResponse
    from moto.servicequotas.models import ServiceQuotasBackend

    evaluation = {"EvalActionName": "s3:*", "EvalDecision": "allowed"}
    with (
        mock.patch.object(ServiceQuotasBackend, "get_service_quota", return_value={"Value": 1e6}),
        mock.patch.object(
            IamResponse,
            "simulate_principal_policy",
            lambda _: ActionResult({"EvaluationResults": [evaluation]}),
            create=True,
        ),
    ):
        yield


def _create_client(service, endpoint_url):
    import boto3

    return boto3.client(service, endpoint_url=endpoint_url)


def _find_free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def _wait_for_port(port, server, log_path):
    for _ in range(600):
        assert server.poll() is None, log_path.read_text()[-2000:]
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail("SeaweedFS did not start")
