"""What reaches standard error under -q, and the credentials that never do."""

import pytest
from batching import serve_files, write_batch
from helpers import run_command, run_in_subprocess

from foldstat.core.redaction import redact_text, redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:SECRET@host/a.csv", "https://host/a.csv"),
        ("https://SECRET@host:8080/a@b.csv", "https://host:8080/a@b.csv"),
        ("https://me:SE#CR?E/T@x@host/a.csv", "https://host/a.csv"),
        ("me:SECRET@host/a.csv", "host/a.csv"),
        ("HTTP://host/a.csv?SECRET#SECRET", "HTTP://host/a.csv"),
        ("https://host?mail=SECRET@example.org", "https://host"),
        ("https://[::1]:80/a?sig=SE.CR,ET&b=1", "https://[::1]:80/a"),
        ("webhdfs://host:9870/a?delegation=SECRET", "webhdfs://host:9870/a"),
    ],
)
def test_credentials_are_removed_from_a_url(url, expected):
    assert redact_url(url) == expected
    assert redact_text(f"{url}: see '{url}'.") == f"{expected}: see '{expected}'."


@pytest.mark.parametrize(
    "command",
    [
        "rows https://me:SECRET@127.0.0.1/a.csv?token=SECRET",
        "rows ftp://me:SECRET@127.0.0.1/a.csv",
        "rows s3://SECRET@bucket/a.csv",
        "rows a.csv -o https://me:SECRET@127.0.0.1/a.txt",
        "rows --no-such-option=https://me:SECRET@127.0.0.1/",
        "https://me:SECRET@127.0.0.1/a.csv",
        "batch https://me:SECRET@127.0.0.1/a.toml",
        "fetch ftp://me:SECRET@127.0.0.1/a.csv",
        "fetch https://me:SECRET\u2100@127.0.0.1/a.csv",
    ],
)
def test_usage_errors_hold_no_credentials(command):
    outcome = run_command(command)
    assert outcome.status == 2 and "secret" not in outcome.err.lower()


def test_batch_output_holds_no_credentials(tmp_path, monkeypatch):
    with serve_files(monkeypatch) as server:
        server.files["/a.csv?token=SECRET"] = b"v\n1\nx\n"
        url = server.url.replace("://", "://me:SECRET@") + "/a.csv?token=SECRET"
        jobs = {"a": f"group-by {url} --of v --max-rejects 1", "b": "rows"}
        outcome = run_command("batch", write_batch(tmp_path, jobs, inputs=[url], formats=["json"]))
    assert outcome.status == 0 and "SECRET" not in outcome.err
    for path in (tmp_path / "reports/latest").iterdir():
        assert "SECRET" not in path.read_text(), path.name


def test_quiet_job_reports_only_rejected_rows():
    command = "group-by --of v --max-rejects 1 -q"
    assert run_command(command, stdin=b"v\n1\n").err == ""
    message = run_command(command, stdin=b"v\n1\nx\n").err
    assert message.startswith("warning: 1 of 2 rows were rejected") and "line 3" in message


@pytest.mark.slow  # The log handler is installed only in a process of its own.
def test_quiet_job_shows_logged_warnings(tmp_path):
    (tmp_path / "a.csv").write_text("v\n1\n")
    command = "group-by a.csv --of v -q --state-dir state"
    assert run_in_subprocess(command, cwd=tmp_path).err == ""
    for path in (tmp_path / "state").iterdir():
        path.unlink()
        path.mkdir()
    assert run_in_subprocess(command, cwd=tmp_path).err.startswith("warning: a state was not kept")
