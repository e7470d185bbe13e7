import itertools
import json
import re
import tempfile

import pytest
from batching import GIFTS, get_reuse_by_input, run_single_job, write_batch, write_gifts
from helpers import assert_command_fails, run_command

from foldstat import __version__
from foldstat.storage import s3

pytestmark = pytest.mark.cluster
DATE_OPTION = "--date 2024-01-01"


@pytest.fixture
def bucket(monkeypatch, tmp_path_factory):
    from moto.server import ThreadedMotoServer

    # The lock file of an S3 output is named by its URI, which concurrent tests share.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("locks")))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    s3.configure_client()
    s3.get_client().create_bucket(Bucket="news")
    yield s3.S3Store()
    s3.S3Store().remove_directory("s3://news/results")
    server.stop()
    s3.configure_client()


def read_object_text(uri):
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return s3.get_client().get_object(Bucket=bucket, Key=key)["Body"].read().decode()


def list_keys(prefix):
    objects = s3.get_client().list_objects_v2(Bucket="news", Prefix=prefix).get("Contents", [])
    return [entry["Key"].removeprefix(prefix) for entry in objects]


def test_batch_uses_s3_for_inputs_state_and_output(tmp_path, bucket):
    def run_and_list_reuse():
        assert run_command(f"batch {DATE_OPTION}", batch_file).status == 0
        assert read_object_text("s3://news/results/latest") == "s3://news/results/2024-01-01\n"
        return list(
            get_reuse_by_input(
                json.loads(read_object_text("s3://news/results/2024-01-01/run.json"))
            ).values()
        )

    output_settings = {"output": "s3://news/results/{date}", "state": "s3://news/results/state"}
    batch_file = write_batch(tmp_path, inputs=["s3://news/results/in/"], **output_settings)
    bucket.write("s3://news/results/in/a.txt", b"".join(GIFTS[:500]))
    bucket.write("s3://news/results/2024-01-01/notes.txt", b"mine")
    assert run_and_list_reuse() == [False]
    bucket.write("s3://news/results/in/b.txt", b"".join(GIFTS[500:]))
    assert run_and_list_reuse() == [True, False]
    expected = run_single_job("donor-totals", write_gifts(tmp_path / "all.txt"))
    assert read_object_text("s3://news/results/2024-01-01/donors.csv") == expected
    write_batch(
        tmp_path, {"donors": "donor-totals"}, inputs=["s3://news/results/in/"], **output_settings
    )
    assert run_and_list_reuse() == [True, True]
    assert list_keys("results/2024-01-01/") == ["donors.csv", "notes.txt", "run.json"]
    assert len(list_keys("results/state/")) == 3
    bucket.write("s3://news/results/in/b.txt", b"".join(GIFTS[700:]))
    assert "has shrunk" in assert_command_fails(65, "batch", batch_file)


def test_latest_refers_to_a_complete_directory_after_any_failed_write(
    tmp_path, bucket, monkeypatch
):
    gifts = write_gifts(tmp_path / "data/a.txt", 0, 400)
    batch_file = write_batch(tmp_path, output="s3://news/results/{date}")
    write = s3.S3Store.write
    for allowed_writes in itertools.count():
        assert run_command(f"batch {DATE_OPTION}", batch_file).status == 0
        assert list_keys("results/2024-01-01/") == ["donors.csv", "run.json", "states.csv"]
        write_gifts(gifts, 0, 440 + 40 * allowed_writes)
        write_counter = itertools.count()

        def write_or_fail(*args, write_counter=write_counter, allowed_writes=allowed_writes):
            if next(write_counter) >= allowed_writes:
                raise OSError("the connection was lost")
            return write(*args)

        with monkeypatch.context() as patch:
            patch.setattr(s3.S3Store, "write", write_or_fail)
            status = run_command(f"batch {DATE_OPTION}", batch_file).status
        latest_uri = read_object_text("s3://news/results/latest").strip()
        row_count = json.loads(read_object_text(f"{latest_uri}/run.json"))["inputs"][0]["rows"]
        equivalent_input = write_gifts(tmp_path / "same.txt", 0, row_count)
        assert read_object_text(f"{latest_uri}/donors.csv") == run_single_job(
            "donor-totals", equivalent_input
        )
        if not status:
            break
    assert allowed_writes > 6


def test_edited_objects_survive_a_rerun(tmp_path, bucket):
    write_gifts(tmp_path / "data/a.txt")
    batch_file = write_batch(tmp_path, output="s3://news/results/out")
    assert run_command("batch", batch_file).status == 0
    original = read_object_text("s3://news/results/out/donors.csv")
    bucket.write("s3://news/results/out/donors.csv", original.swapcase().encode())
    bucket.write("s3://news/results/out/states.csv", b"annotated")
    write_batch(tmp_path, {"donors": "donor-totals"}, output="s3://news/results/out")
    for _ in range(2):
        assert run_command("batch", batch_file).status == 0
    assert list_keys("results/out/") == [
        "donors.csv",
        "donors.kept-1.csv",
        "run.json",
        "states.csv",
    ]
    assert read_object_text("s3://news/results/out/donors.csv") == original
    assert read_object_text("s3://news/results/out/donors.kept-1.csv") == original.swapcase()
    assert read_object_text("s3://news/results/out/states.csv") == "annotated"
    other_batch_file = tmp_path / "other.toml"
    other_batch_file.write_text(batch_file.read_text())
    assert "belongs to the batch 'nightly'" in assert_command_fails(2, "batch", other_batch_file)


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_backfill_leaves_latest_and_compares_with_the_preceding_date(tmp_path, bucket, scheme):
    for date, row_count in {"01-01": 100, "02-01": 200, "02-15": 100, "03-01": 900}.items():
        write_gifts(tmp_path / f"2024-{date}.txt", 0, row_count)
    output = f"{scheme}://news/results/{{date}}"
    batch_file = write_batch(tmp_path, inputs=["{date}.txt"], output=output)
    for date in ("03-01", "02-01", "01-01", "01-01"):
        assert run_command(f"batch --date 2024-{date}", batch_file).status == 0
        assert read_object_text("s3://news/results/latest").endswith("/2024-03-01\n")
    assert list_keys("results/2024-01-01/") == ["donors.csv", "run.json", "states.csv"]
    assert "of 2024-02-01" in assert_command_fails(65, "batch --date 2024-02-15", batch_file)


def test_schedule_uploads_the_batch_file_and_bootstrap_files(tmp_path, bucket, monkeypatch):
    # This server has only S3. test_schedule_aws.py covers the checks of the account.
    monkeypatch.setattr("foldstat.cli.schedule.aws_checks.validate_account", lambda *_: None)
    batch_file = write_batch(tmp_path, inputs=["s3://news/in/"], output="s3://news/results/{date}")
    outcome = run_command("schedule --cron @daily --for aws --upload", batch_file)
    assert outcome.status == 0, outcome.err
    assert read_object_text("s3://news/schedules/nightly/nightly.toml") == batch_file.read_text()
    script = read_object_text(re.search(r'"Path": "(.*)"', outcome.out)[1])
    fetched_keys = re.findall(r"s3://news/(schedules/[^\s'\"]+)", script)
    assert any(key.endswith(f"/foldstat-{__version__}.zip") for key in fetched_keys)
    assert set(fetched_keys) <= set(list_keys(""))


def test_changes_are_found_against_a_snapshot_on_s3(tmp_path, bucket):
    output = "s3://news/results/{date}"
    batch_file = write_batch(tmp_path, {"a": "group-by --by zip"}, inputs=["a.csv"], output=output)
    batch_file.write_text(batch_file.read_text() + "\nchanges = true\n")
    for date, rows in (("2024-01-01", "01001\n"), ("2024-01-02", "01001\n01002\n")):
        (tmp_path / "a.csv").write_text(f"zip\n{rows}")
        assert run_command("batch", batch_file, "--date", date).status == 0
    lines = read_object_text("s3://news/results/2024-01-02/a.changes.csv").splitlines()
    assert lines[1:] == ["added,01002,1,0.5,"]
