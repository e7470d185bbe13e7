"""Parquet and zip files on a remote store, whose requests and bytes are counted."""

import io
import os
import sys

import numpy as np
import polars as pl
import pytest
from containers import build_table, build_zip, get_sum_and_notes
from helpers import assert_command_fails, assert_json_close, get_json_result, run_command

from foldstat.mappers.parquet_io import footer
from foldstat.mappers.parquet_io.row_ranges import read_row_ranges, read_type_sample
from foldstat.storage import hdfs
from foldstat.storage.base import File, FileChangedError, Listing
from foldstat.storage.input_files import HEAD_BYTES
from foldstat.storage.streams import ignore_progress

URI = "webhdfs://127.0.0.1/data"
SUM_COMMAND = "group-by --by key --of v --stats n,sum"


class FakeFile:
    """The content at URI, and the length of each range that has been read from it."""

    def __init__(self):
        self.content = b""
        self.read_lengths = []

    def store(self, content):
        self.content = content
        self.file = File(URI, URI, len(content), os.urandom(8).hex())

    def read(self, file, start, end):
        if file.fingerprint != self.file.fingerprint:
            raise FileChangedError.from_file(file)
        self.read_lengths.append(len(self.content[start:end]))
        return self.content[start:end]


@pytest.fixture
def remote(monkeypatch):
    fake = FakeFile()
    monkeypatch.setattr(hdfs.WebHdfsStore, "read", fake.read)
    monkeypatch.setattr(hdfs.WebHdfsStore, "list_files", lambda *_: Listing([fake.file], []))
    monkeypatch.setattr(hdfs, "_start_fs_command", None)
    return fake


def build_rows(row_count):
    rng = np.random.default_rng(0)
    columns = {name: rng.random(row_count) for name in ("v", "a", "b", "c", "d", "e")}
    return pl.DataFrame({"key": np.arange(row_count) % 3, **columns})


def encode_parquet(rows, **options):
    rows.write_parquet(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def test_a_job_fetches_only_the_footer_and_its_columns(remote, tmp_path):
    remote.store(encode_parquet(build_rows(100_000), row_group_size=25_000))
    splits = run_command(f"{SUM_COMMAND} --block-bytes 1000000 --dry-run", URI).json["splits"]
    assert len(splits) == 4
    assert sum(remote.read_lengths) < HEAD_BYTES * 3 < remote.file.size
    remote.read_lengths.clear()
    (rows,) = read_row_ranges(remote.file, range(remote.file.size), 1 << 26, ignore_progress)
    rows.read_columns(["key", "v"])
    assert len(remote.read_lengths) == 4
    assert sum(remote.read_lengths) < remote.file.size / 5
    (path := tmp_path / "a.parquet").write_bytes(remote.content)
    actual = get_json_result(f"{SUM_COMMAND} --block-bytes 1000000", URI)
    assert_json_close(actual, get_json_result(SUM_COMMAND, path))


@pytest.mark.parametrize("compression", ["zstd", "uncompressed"])
@pytest.mark.parametrize("row_group_size", [3000, 100_000])
def test_type_inference_fetches_the_first_pages_of_text(remote, compression, row_group_size):
    rows = build_rows(100_000).select(pl.col("a", "b").cast(pl.String), "v")
    options = {"compression": compression, "row_group_size": row_group_size}
    remote.store(encode_parquet(rows, data_page_size=20_000, **options))
    sample = read_type_sample(remote.file, 5000)
    assert sample.schema == rows.schema
    assert sample["a", "b"].equals(rows["a", "b"].head(5000))
    assert sum(remote.read_lengths) < remote.file.size / 5


@pytest.mark.parametrize("row_count", [0, 5])
@pytest.mark.parametrize("is_splittable", [True, False])
def test_nested_and_empty_files_equal_local_ones(remote, tmp_path, row_count, is_splittable):
    rows = build_rows(row_count).with_columns(
        pl.struct("a", "b").alias("^s$"), text=pl.lit("x"), day=pl.date(2024, 1, 2)
    )
    remote.store(encode_parquet(rows, row_group_size=2))
    remote.file.splittable = is_splittable
    (path := tmp_path / "a.parquet").write_bytes(remote.content)
    assert get_json_result("rows", URI) == get_json_result("rows", path)


def test_row_groups_are_read_without_the_c_extension_of_thrift(remote, monkeypatch):
    remote.store(encode_parquet(build_rows(10), row_group_size=4))
    expected = footer.read_row_groups(remote.file)
    monkeypatch.delattr("thrift.protocol.fastbinary", raising=False)
    monkeypatch.setitem(sys.modules, "thrift.protocol.fastbinary", None)
    assert footer.read_row_groups(remote.file) == expected


def test_a_changed_file_is_an_error(remote):
    remote.store(encode_parquet(build_rows(10)))
    (rows,) = read_row_ranges(remote.file, range(remote.file.size), 1 << 26, ignore_progress)
    remote.store(remote.content)
    with pytest.raises(FileChangedError):
        rows.read_columns(["v"])


def test_a_damaged_footer_is_an_error(remote):
    remote.store(encode_parquet(build_rows(10)))
    footer_bytes = len(footer.read_footer(remote.file))
    remote.store(
        remote.content[:-footer_bytes] + b"\xff" * 20 + remote.content[20 - footer_bytes :]
    )
    assert "cut short or damaged" in assert_command_fails(65, SUM_COMMAND, URI)


@pytest.mark.parametrize("runner", ["--workers 2", "-r inline --workers 3"])
def test_split_converted_file_counts_each_row_once(tmp_path, monkeypatch, runner):
    monkeypatch.setattr("foldstat.output.formats.ROW_GROUP_ROWS", 100)
    lines = [f"{index % 3},{'x' if index == 777 else index}" for index in range(1000)]
    lines[5] = "1,2,3"
    (source := tmp_path / "a.csv").write_text("\n".join(["key,v", *lines, "Total,0", ""]))
    path, rejects = tmp_path / "a.parquet", tmp_path / "rejects.csv"
    assert run_command("convert --totals skip --max-rejects 1", source, "-o", path).status == 0
    command = f"{SUM_COMMAND} --max-rejects 2"
    split_command = f"{command} {runner} --block-bytes 1000"
    plan = run_command(split_command, path, "--dry-run").json
    assert len(plan["splits"]) > 1
    assert plan.get("mappers", 2) > 1
    actual = get_json_result(split_command, path, "--rejects", rejects)
    assert actual == get_json_result(command, path)
    assert actual["rows"]["skipped"] == {"totals row": 1}
    assert sorted(pl.read_csv(rejects)["line"]) == [7, 777]


def test_a_zip_on_webhdfs_is_read_by_range(remote):
    remote.store(build_zip({"notes.pdf": os.urandom(3 << 20), "a.csv": build_table(1, 2)}))
    assert get_sum_and_notes(URI)[0] == 3
    assert sum(remote.read_lengths) < 1 << 20
