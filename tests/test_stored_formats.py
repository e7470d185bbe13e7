"""Files in format 1, as release 0.1.0 wrote or accepted them, remain fully readable.

Never regenerate the fixtures in stored_formats/format_1/ with a later version. Release 0.1.0 wrote:

- run.json, for nightly.toml and the inputs of `write_batch_inputs`;
- note.json, for a download of `DOWNLOAD_BODY` from `serve_files`;
- predictions.json, for each model in data_samples/models/ and the input of `write_model_input`.

Machine-specific values were replaced by `<placeholders>`, which `read_fixture` fills in.
"""

import hashlib
import json
import os
import shutil
import tomllib

import msgspec
import pytest
from batching import GIFTS, run_batch, serve_files, write_zip
from helpers import (
    ROOT,
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_table_rows,
    run_command,
)

from foldstat.cli.batch.config import open_batch_file
from foldstat.models.base import load_model

FIXTURES = ROOT / "tests" / "stored_formats" / "format_1"
BATCH_DATE = "2024-11-05"
DOWNLOAD_BODY = b"state,amount\nOH,25\n"
MODEL_INPUTS = {
    "fruit_centres.json": "tables/fruit.csv",
    "fruit_components.json": "tables/fruit.csv",
    "fruit_estimator.json": "tables/fruit.csv",
    "fruit_neighbours.json": "tables/fruit.csv",
    "policies_formula.json": "tables/policies.csv",
    "policies_two_step.json": "tables/policies.csv",
    "policies_uplift.json": "tables/policies.csv",
    "topics.json": "text/messages.jsonl",
}


def read_fixture(name, **placeholders):
    """Return the text of the fixture `name`, with each `<key>` replaced by its value."""
    text = (FIXTURES / name).read_text(encoding="utf-8")
    for key, value in placeholders.items():
        text = text.replace(f"<{key}>", value)
    return text


def write_batch_inputs(directory):
    """Write nightly.toml and the files that it names to `directory`, and return its path."""
    write_zip(directory / "gifts.zip", {"itcont.txt": GIFTS[:100]})
    (directory / f"gifts-{BATCH_DATE}.txt").write_bytes(b"".join(GIFTS[100:160]) + b"C1|short\n")
    shutil.copy(SAMPLES / "fec/cm.txt", directory)
    (directory / "inline.conf").write_text("runners:\n  inline:\n    num_cores: 1\n")
    return shutil.copy(FIXTURES / "nightly.toml", directory / "nightly.toml")


def write_model_input(directory, model_name):
    """Copy the first five lines of the model's sample input to `directory`; return the path."""
    sample_path = SAMPLES / MODEL_INPUTS[model_name]
    input_path = directory / sample_path.name
    input_path.write_bytes(b"".join(sample_path.read_bytes().splitlines(keepends=True)[:5]))
    return input_path


def extract_keys(value):
    """Return the nested keys of the JSON `value`, with None in place of every scalar."""
    if isinstance(value, dict):
        return {key: extract_keys(item) for key, item in value.items()}
    if isinstance(value, list):
        return [extract_keys(item) for item in value]
    return None


@pytest.fixture
def previous_output(tmp_path):
    """Recreate the output directory of 0.1.0, with zero-filled files of the listed sizes."""
    write_batch_inputs(tmp_path)
    output_directory = tmp_path / "reports" / BATCH_DATE
    output_directory.mkdir(parents=True)
    manifest_text = read_fixture(
        "run.json", directory=tmp_path.resolve().as_posix(), times_and_inode="0-0-0"
    )
    (output_directory / "run.json").write_text(manifest_text)
    for name, size in json.loads(manifest_text)["files"].items():
        (output_directory / name).write_bytes(bytes(size))
    (tmp_path / "reports/latest").symlink_to(BATCH_DATE)
    return output_directory


def test_every_batch_file_key_is_loaded():
    expected = tomllib.loads(read_fixture("nightly.toml"))
    expected["job"][0]["inputs"] = []  # The default.
    for job in expected["job"]:
        job |= {"allow_shrink": False, "changes": False}  # The defaults of keys added after 0.1.0.
    with open_batch_file(str(FIXTURES / "nightly.toml")) as batch:
        actual = msgspec.to_builtins(batch)
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gifts.zip", "gifts.zip has shrunk to 3 rows from 100"),
        ("cm.txt", "cm.txt has shrunk to 3 rows from 7"),
    ],
    ids=["input", "lookup"],
)
def test_shrink_check_uses_the_stored_row_counts(tmp_path, previous_output, name, message):
    path = tmp_path / name
    if path.suffix == ".zip":
        write_zip(path, {"itcont.txt": GIFTS[:3]})
    else:
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:3]))
    stored_manifest = (previous_output / "run.json").read_bytes()
    stderr = assert_command_fails(65, "batch", tmp_path / "nightly.toml", "--date", BATCH_DATE)
    assert message in stderr
    assert (previous_output / "run.json").read_bytes() == stored_manifest


def test_batch_replaces_the_listed_files_and_writes_the_same_keys(tmp_path, previous_output):
    expected = json.loads((previous_output / "run.json").read_text())
    actual = run_batch(tmp_path / "nightly.toml", "--date", BATCH_DATE)
    # These keys were added after 0.1.0.
    for key in ("batch_file", "sha256", "warnings"):
        del actual[key]
    for job, expected_job in zip(actual["jobs"], expected["jobs"], strict=True):
        del job["definition"], job["rejects"]
        for section in ("options", "summary"):
            job[section] = {name: job[section][name] for name in expected_job[section]}
    assert extract_keys(actual) == extract_keys(expected)
    assert actual["format"] == expected["format"] == 1
    for section in ("inputs", "lookups", "jobs"):
        for actual_entry, expected_entry in zip(actual[section], expected[section], strict=True):
            assert actual_entry["name"] == expected_entry["name"]
            assert actual_entry["rows"] == expected_entry["rows"]
    # A file that is not recognized as listed would fail the run, or remain as NAME.kept-1.EXT.
    assert set(os.listdir(previous_output)) == {*expected["files"], "run.json"}
    for name in expected["files"]:
        assert any((previous_output / name).read_bytes()), f"{name} is still zero-filled"


def test_fetch_finds_a_stored_download_unchanged(tmp_path, monkeypatch):
    with serve_files(monkeypatch) as server:
        server.files["/a.csv"] = DOWNLOAD_BODY
        url = f"{server.url}/a.csv"
        # The hash is part of the format, so it is not computed with the current `hash_url`.
        url_hash = hashlib.sha256(url.encode()).hexdigest()[:12]
        metadata_text = read_fixture("note.json", url=url, url_hash=url_hash)
        metadata = json.loads(metadata_text)
        metadata_path = tmp_path / ".a.csv.fetch" / "note.json"
        metadata_path.parent.mkdir()
        metadata_path.write_text(metadata_text)
        target = tmp_path / "a.csv"
        target.write_bytes(DOWNLOAD_BODY)
        _, mtime_ns = metadata["stat"]
        os.utime(target, ns=(mtime_ns, mtime_ns))

        outcome = run_command("fetch", url, "--output-dir", tmp_path)
        assert (outcome.status, outcome.err) == (0, "a.csv: unchanged\n")
        # An unconditional request for identical content would also report "unchanged".
        [(_, headers)] = server.requests
        assert headers["If-None-Match"] == metadata["whole"]["etag"]
        assert target.read_bytes() == DOWNLOAD_BODY

        assert run_command("fetch --force", url, "--output-dir", tmp_path).status == 0
        assert json.loads(metadata_path.read_text()) == metadata


@pytest.mark.parametrize("model_name", MODEL_INPUTS)
def test_stored_model_gives_the_stored_predictions(tmp_path, model_name):
    expected = json.loads(read_fixture("predictions.json"))[model_name]
    input_path = write_model_input(tmp_path, model_name)
    actual = get_table_rows("predict --model", SAMPLES / "models" / model_name, input_path)
    # The tolerance allows only for rounding differences between processors.
    assert_json_close(actual, expected, tolerance=1e-12)


@pytest.mark.parametrize("model_name", MODEL_INPUTS)
def test_stored_model_is_encoded_unchanged(model_name):
    path = SAMPLES / "models" / model_name
    expected = json.loads(path.read_bytes())
    actual = json.loads(load_model(str(path)).encode_file())
    assert expected["foldstat"] == "0.1.0"
    assert actual | {"foldstat": "0.1.0"} == expected
