"""Memory-mapped reads, including those of a file that is truncated while it is mapped."""

import csv
import io
import mmap
import os
import signal
import subprocess
import sys
from collections import Counter
from random import Random

import pytest
from helpers import get_table_rows

from foldstat.core.errors import FoldstatError, InputError
from foldstat.storage.local import LocalStore
from foldstat.storage.mapped_ranges import map_range, validate_mapped_reads

FILE_BYTES = 8 * mmap.PAGESIZE


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "input").write_bytes(b"x" * FILE_BYTES)
    return LocalStore().find_files(str(path))[0]


def test_reading_truncated_mapping_raises_input_error(file):
    with pytest.raises(InputError, match="changed"), validate_mapped_reads(file):
        data = map_range(file, 5, FILE_BYTES)
        assert data[-1:] == b"x"
        os.truncate(file.uri, 10)
        assert data[-1:] == b"\0"


def test_fault_in_unchanged_file_raises_io_error(file, monkeypatch):
    with pytest.raises(FoldstatError, match="I/O error"), validate_mapped_reads(file):
        data = map_range(file, 0, FILE_BYTES)
        monkeypatch.setattr(LocalStore, "open", lambda *_: io.BytesIO())
        os.truncate(file.uri, 0)
        bytes(data)


def test_slots_are_released_with_their_mappings(file):
    assert all(map_range(file, 1, 2) == b"x" for _ in range(5000))


def test_sigbus_outside_guarded_range_terminates_process(file):
    script = f"""
import mmap, os
from foldstat.storage.mapped_ranges import map_range
from foldstat.storage.base import File
guarded = map_range({file!r}, 0, 10)
unguarded = mmap.mmap(os.open({file.uri!r}, os.O_RDWR), 0)
os.truncate({file.uri!r}, 0)
unguarded[-1]"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == -signal.SIGBUS


@pytest.mark.parametrize("block_bytes", [3000, 70_000])
def test_large_file_with_quoted_newlines_is_split_at_record_boundaries(tmp_path, block_bytes):
    rng = Random(block_bytes)
    rows = [(rng.choice("abc"), 'a "line",\n' * rng.randrange(600), 1) for _ in range(400)]
    with open(path := tmp_path / "input.csv", "w", encoding="utf-8-sig", newline="") as output:
        csv.writer(output).writerows([("key", "note", "x"), *rows])
    assert path.stat().st_size > 1 << 20
    actual = get_table_rows(f"group-by --by key --block-bytes {block_bytes}", path)
    assert {row["key"]: row["n"] for row in actual} == Counter(row[0] for row in rows)
