"""S3 as input and output: on SeaweedFS, and on moto behind a proxy that injects faults."""

import gzip
import http.server
import io
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from cluster.support import GIFTS, list_keys
from helpers import assert_command_fails, get_json_result, run_command

from foldstat.core.errors import InputError
from foldstat.storage import s3
from foldstat.storage.resolve import get_store

pytestmark = pytest.mark.xdist_group("s3")
DATA = GIFTS.read_bytes()


@pytest.fixture(params=["aws", "seaweed"])
def server(request, monkeypatch):
    monkeypatch.setattr(s3, "CHUNK_BYTES", 7000)
    fixture_value = request.getfixturevalue(request.param)
    return fixture_value("s3") if request.param == "aws" else fixture_value


@pytest.fixture
def faults(aws, moto, monkeypatch):
    """A queue of faults, one for each subsequent read that starts at a nonzero offset."""
    pending_faults = []

    class FaultInjectingProxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            has_offset = not self.headers.get("Range", "bytes=0-").startswith("bytes=0-")
            fault = pending_faults.pop(0) if has_offset and pending_faults else None
            if callable(fault):
                fault()
            if fault == "busy":
                return self.send_error(503)
            response = client.request(self.command, moto + self.path, headers=dict(self.headers))
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(response.content[: 100 if fault == "cut" else None])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    aws("s3").put_object(Bucket="bucket", Key="itcont.txt", Body=DATA)
    with (
        httpx.Client(trust_env=False) as client,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingProxy) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(s3, "RETRY_DELAYS_SECONDS", (0, 0, 0))
        yield pending_faults
        proxy.shutdown()


def put_objects(client, files):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda key: client.put_object(Bucket="bucket", Key=key, Body=files[key]), files
            )
        )


def test_inputs_resolve_from_keys_prefixes_and_globs(server):
    lines = DATA.splitlines(keepends=True)
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("itcont.txt", b"".join(lines[600:]))
    files = {
        "all [1] +é.txt": DATA,
        "in/a.txt": b"".join(lines[:300]),
        "in/deep/b.txt.gz": gzip.compress(b"".join(lines[300:600])),
        "in/deep/c.zip": zip_buffer.getvalue(),
        "in/_SUCCESS": b"",
        "in/.a.txt.crc": b"litter",
        "input-too/d.txt": DATA,
    }
    put_objects(server, files)
    expected = get_json_result("donor-totals", GIFTS)
    for names in (
        ["all [1] +é.txt"],
        ["in"],
        ["in/", "in/a.txt"],
        ["in/*"],
        ["in/*.txt", "i?/**/*.gz", "in/deep/[c].zip"],
    ):
        uris = [f"s3://bucket/{name}" for name in names]
        assert get_json_result("donor-totals --block-bytes 20000", *uris) == expected, names
    assert get_json_result("donor-totals s3://bucket/in/*.txt")["rows"]["read"] == 300
    assert "no such file" in assert_command_fails(2, "donor-totals s3://bucket/i")


def test_listing_and_removal_paginate_beyond_1000_keys(server):
    put_objects(server, {f"many/{index:04}": b"x" for index in range(1005)})
    store = get_store("s3://bucket")
    assert [file.uri[-4:] for file in store.find_files("s3://bucket/many")] == [
        f"{index:04}" for index in range(1005)
    ]
    store.remove_directory("s3://bucket/many")
    assert list_keys(server, "many") == []


def test_a_stream_reads_and_seeks_as_a_file_does(server):
    store = get_store("s3://bucket")
    rng = random.Random(0)
    data = rng.randbytes(400_000)
    with store.open(store.write("s3://bucket/noise", io.BytesIO(data))) as stream:
        assert stream.read() == data
        for _ in range(5):
            start, byte_count = rng.randrange(len(data)), rng.randrange(100_000)
            assert stream.seek(start) == start
            assert stream.read(byte_count) == data[start : start + byte_count]


def test_a_changed_object_is_an_error(server):
    store = get_store("s3://bucket")
    file = store.write("s3://bucket/moving", b"one")
    store.write("s3://bucket/moving", b"two")
    with pytest.raises(InputError, match="changed while"):
        store.read(file, 1, 2)


def test_result_is_written_to_s3(server):
    assert run_command("donor-totals -o s3://bucket/results/totals.csv", GIFTS).status == 0
    actual_csv = server.get_object(Bucket="bucket", Key="results/totals.csv")["Body"].read()
    assert actual_csv.decode() == run_command("donor-totals", GIFTS).out


def test_hadoop_reads_s3(seaweed, hadoop):
    put_objects(seaweed, {"for-hadoop.txt": DATA})
    actual = get_json_result(
        f"donor-totals s3://bucket/for-hadoop.txt --block-bytes 20000 {hadoop}"
    )
    assert actual == get_json_result("donor-totals", GIFTS)


def test_invalid_credentials_are_reported_without_the_secret(seaweed, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    message = assert_command_fails(2, "donor-totals s3://bucket/itcont.txt")
    assert "SignatureDoesNotMatch" in message and "not-the-secret" not in message


def test_interrupted_read_is_retried(faults):
    faults += ["cut", "busy", None, "cut"]
    actual = get_json_result("donor-totals s3://bucket/itcont.txt --block-bytes 20000")
    assert actual == get_json_result("donor-totals", GIFTS) and not faults


@pytest.mark.parametrize("runner", ["embedded", "inline"])
@pytest.mark.parametrize("fault", ["cut", "busy"])
def test_read_that_exhausts_its_retries_fails_the_run(faults, runner, fault):
    faults += [None, None, *[fault] * 1000]
    command = f"donor-totals s3://bucket/itcont.txt --block-bytes 20000 -r {runner}"
    assert "s3://bucket/itcont.txt: " in assert_command_fails(1, command)


def test_an_object_replaced_in_mid_run_fails_the_run(faults, aws):
    faults += [
        None,
        None,
        lambda: put_objects(aws("s3"), {"itcont.txt": DATA.replace(b"|100|", b"|200|")}),
    ]
    assert "changed while" in assert_command_fails(
        65, "donor-totals s3://bucket/itcont.txt --block-bytes 20000"
    )
