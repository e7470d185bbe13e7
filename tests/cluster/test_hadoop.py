"""hdfs:// access through Hadoop's shell, and the plain streaming command of docs/clusters.md."""

import gzip
import http.server
import json
import re
import shlex
import signal
import subprocess
import threading
import urllib.parse
import zipfile

import pytest
from cluster.support import GIFTS, SERVICES, start_script, wait_for_outcome, wait_until
from helpers import (
    COMMAND,
    ROOT,
    assert_command_fails,
    get_json_result,
    get_table_rows,
    run_command,
)

from foldstat.core.errors import InputError
from foldstat.storage.resolve import get_store


def test_hdfs_and_local_inputs_combine_and_hdfs_scratch_is_removed(hdfs, tmp_path):
    lines = GIFTS.read_bytes().splitlines(keepends=True)
    (hdfs / "in").mkdir()
    (hdfs / "in" / "a [1].txt").write_bytes(b"".join(lines[:500]))
    (hdfs / "in" / "_SUCCESS").touch()
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"".join(lines[500:])))
    command = "donor-totals -r hadoop --workers 1 --block-bytes 20000 hdfs://namenode/in"
    assert get_json_result(command, tmp_path / "b.gz") == get_json_result("donor-totals", GIFTS)
    assert [path for path in (hdfs / "user").rglob("*") if path.is_file()] == []


def test_job_reads_a_zip_from_hdfs_and_writes_to_hdfs(hdfs):
    with zipfile.ZipFile(hdfs / "indiv24.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(GIFTS, "itcont.txt")
    assert run_command("donor-totals hdfs:///indiv24.zip -o hdfs:///out/totals.csv").status == 0
    assert (hdfs / "out" / "totals.csv").read_text() == run_command("donor-totals", GIFTS).out
    assert "no such file" in assert_command_fails(2, "donor-totals hdfs:///none")


class WebHdfsHandler(http.server.BaseHTTPRequestHandler):
    """A name node that redirects reads to a data node."""

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        path = self.server.root / urllib.parse.unquote(url.path).removeprefix("/webhdfs/v1/")
        query = dict(urllib.parse.parse_qsl(url.query))
        data = path.read_bytes()
        status = {"length": len(data), "modificationTime": path.stat().st_mtime_ns // 10**6}
        body = json.dumps({"FileStatus": status}).encode()
        headers = {}
        if query["op"] == "OPEN" and "datanode" not in query:
            body = b""
            headers = {"Location": f"http://{self.headers['Host']}{self.path}&datanode=1"}
        elif query["op"] == "OPEN":
            body = data[int(query["offset"]) :][: int(query["length"])]
        self.send_response_only(307 if "Location" in headers else 200)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def test_a_file_on_webhdfs_is_split(hadoop, hdfs):
    (hdfs / "my gifts.txt").write_bytes(GIFTS.read_bytes())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), WebHdfsHandler) as server:
        server.root = hdfs
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        uri = f"webhdfs://127.0.0.1:{server.server_port}/my gifts.txt"
        command = f"donor-totals {hadoop} --block-bytes 20000"
        assert run_command(command, uri, "--dry-run").json["mappers"] == 2
        assert get_json_result(command, uri) == get_json_result("donor-totals", GIFTS)
        server.shutdown()


def test_a_file_rewritten_at_the_same_size_is_an_error(hdfs):
    (hdfs / "moving").write_text("one")
    (file,) = (store := get_store("hdfs://")).find_files("hdfs:///moving")
    (hdfs / "moving").write_text("two")
    with pytest.raises(InputError, match="changed while"):
        store.read(file, 0, 3)


def test_quoted_line_breaks_after_the_sniffed_prefix_are_parsed(hadoop, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "x,note\n" + "1,a\n" * 300_000 + '2,"' + "9,b\n" * 400_000 + '"\n'
    )
    rows = get_table_rows(f"percentiles --of x --levels 100 {hadoop} --block-bytes 500000", path)
    assert rows == [{"n": 300_001, "p100": 2}]


def test_sigint_kills_the_yarn_job(tmp_path):
    """On YARN a job outlives its client, so a stub `hadoop` prints YARN's job ID line."""
    (hadoop := tmp_path / "hadoop").write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(tmp_path))}\ncase $1 in\n"
        "version) echo Hadoop 3.4.2 ;;\n"
        "jar) echo INFO mapreduce.Job: Running job: job_17_0001; sleep 1; touch up; sleep 120 ;;\n"
        'job) echo "$@" > killed ;;\nesac\n'
    )
    hadoop.chmod(0o755)
    options = ["--hadoop-bin", hadoop, "--hadoop-streaming-jar", hadoop]
    options += ["--hadoop-tmp-dir", tmp_path.as_uri()]
    launcher = start_script(COMMAND, "donor-totals -r hadoop", GIFTS, *options)
    wait_until((tmp_path / "up").exists, launcher)
    launcher.send_signal(signal.SIGINT)
    assert wait_for_outcome(launcher, timeout_seconds=60).status == 130
    assert (tmp_path / "killed").read_text() == "job -kill job_17_0001\n"


def test_documented_streaming_command_matches_the_embedded_runner(hdfs, hadoop_home, tmp_path):
    """The second split must also receive the header."""
    page = (ROOT / "docs" / "clusters.md").read_text()
    argv = shlex.split(re.search(r"^hadoop jar (.*\\\n)*.*", page, re.M)[0].replace("\\\n", ""))
    argv = [re.sub("^foldstat", COMMAND, argument) for argument in argv]
    argv[argv.index("-input") + 1] = str(SERVICES)
    argv[argv.index("-output") + 1] = str(tmp_path / "out")
    settings = ["mapreduce.job.maps=2", "mapreduce.job.reduces=2"]
    settings += ["mapreduce.input.linerecordreader.line.maxlength=1000000"]
    argv[:3] = [hadoop_home / "bin/hadoop", *argv[1:3], *(f"-D{setting}" for setting in settings)]
    completed = subprocess.run(argv, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    actual_csv = "".join(path.read_text() for path in sorted((tmp_path / "out").glob("part-*")))
    assert actual_csv == run_command("medicare-percentiles", SERVICES).out
