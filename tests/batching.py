"""Helpers shared by the batch and download tests."""

import contextlib
import hashlib
import json
import sys
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import SAMPLES, run_command

GIFTS = (SAMPLES / "fec" / "itcont.txt").read_bytes().splitlines(keepends=True)
JOBS = {"donors": "donor-totals", "states": "donor-totals --by state --top 3"}
_listeners = []


def _dispatch_audit_event(event, args):
    if _listeners:
        _listeners[-1](event, args)


sys.addaudithook(_dispatch_audit_event)


@contextlib.contextmanager
def install_audit_listener(listener):
    """Call `listener(event, args)` on every audit event, so before each file operation."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def write_gifts(path, start=0, end=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(renumber_records(GIFTS[start:end], path.name)))
    return path


def renumber_records(lines, name):
    """Return FEC `lines` with SUB_IDs that only the file `name` has."""
    first_id = 5 * 10**18 + zlib.crc32(name.encode()) * 10**6
    return [
        b"%s|%d\n" % (line.rpartition(b"|")[0], first_id + index)
        for index, line in enumerate(lines)
    ]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, lines in members.items():
            archive.writestr(name, b"".join(lines))
    return path


def write_batch(directory, jobs=JOBS, **config):
    config = {"inputs": ["data"], "output": "reports/{date}", "report": False} | config
    lines = [f"{key} = {json.dumps(value)}" for key, value in config.items()]
    for name, command in jobs.items():
        lines += ["[[job]]", f"name = {json.dumps(name)}", f"run = {json.dumps(command)}"]
    (directory / "nightly.toml").write_text("\n".join(lines))
    return directory / "nightly.toml"


def run_batch(batch_path, *extra_args, output_directory="reports/latest"):
    """Run a batch, assert exit status 0 and return the parsed run.json in `output_directory`."""
    outcome = run_command("batch", batch_path, *extra_args)
    assert (outcome.status, outcome.out) == (0, ""), outcome.err
    return json.loads((batch_path.parent / output_directory / "run.json").read_text())


def get_reuse_by_input(manifest):
    return {entry["name"]: entry["reused"] for entry in manifest["inputs"]}


def run_single_job(command, *inputs):
    """Run one job outside a batch, assert exit status 0 and return its stdout."""
    outcome = run_command(command, *inputs)
    assert outcome.status == 0, outcome.err
    return outcome.out


def assert_outputs_match_single_jobs(directory, *inputs, jobs=JOBS):
    for name, command in jobs.items():
        assert (directory / f"{name}.csv").read_text() == run_single_job(command, *inputs), name


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else None
        body = server.files.get(self.path)
        if body is None or isinstance(fault, int):
            return self.send_reply(fault or 404)
        if isinstance(body, str):
            return self.send_reply(302, {"Location": body})
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        headers = {"ETag": etag, "Last-Modified": "Tue, 05 Nov 2024 06:00:00 GMT"}
        if server.omits_validators:
            return self.send_reply(200, {}, body, fault)
        if self.headers["If-None-Match"] == etag:
            return self.send_reply(304)
        if self.headers["Range"] and (
            self.headers["If-Range"] == etag or fault == "ignore_if_range"
        ):
            start = int(self.headers["Range"][6:-1])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            return self.send_reply(206, headers, body[start:], fault)
        return self.send_reply(200, headers, body, fault)

    def send_reply(self, status, headers=(), body=b"", fault=None):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "truncate" else body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_files(monkeypatch):
    """Yield a loopback HTTP server, configured and inspected through its attributes.

    `files` maps a path to a body (bytes) or a redirect target (str). Each request consumes one
    of `faults`: an HTTP status, "truncate" (send half the body) or "ignore_if_range".
    `omits_validators` disables cache validators and ranges. `requests` records each path and its
    headers, and `retry_delays` records the downloader's delays in seconds.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = {}
        server.faults = []
        server.requests = []
        server.retry_delays = []
        server.omits_validators = False
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("foldstat.storage.download.sleep", server.retry_delays.append)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
