"""Chained and inflated streams, valid and corrupt."""

import gzip
import io
import os
import zipfile
from collections import Counter
from random import Random

import pytest
from helpers import assert_command_fails, get_table_rows, run_command
from isal import igzip

from foldstat.engine.scan import Scan
from foldstat.storage import streams
from foldstat.storage.input_files import HEAD_BYTES

COMMAND = "group-by --by k --of x --stats sum --workers 2 --block-bytes 200000"
_rng = Random(0)
ROWS = [(_rng.choice("abc"), _rng.randrange(10)) for _ in range(5000)]
# Larger than HEAD_BYTES, so that corruption is detected by the scan and not by sniffing.
CONTENT = ("k,x,pad\n" + "".join(f"{k},{x},{'p' * 400}\n" for k, x in ROWS)).encode()
EXPECTED = sorted(Counter(k for k, x in ROWS for _ in range(x)).items())


def build_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("input.csv"), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


ARCHIVES = {
    "gzip": gzip.compress(CONTENT, mtime=0),
    "members": b"".join(gzip.compress(half, mtime=0) for half in (CONTENT[:999], CONTENT[999:])),
    "zip": build_zip(CONTENT),
}


@pytest.fixture
def inflater(request, monkeypatch):
    """Select isal or rapidgzip for the scan, and check that the selected one ran."""
    is_parallel = request.param == "parallel"
    thread_counts = []
    inflater_class = streams._ParallelInflater

    def create_inflater(stream, expected_size, thread_count):
        thread_counts.append(thread_count)
        return inflater_class(stream, expected_size, thread_count)

    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(streams, "MIN_PARALLEL_INFLATE_THREADS", 2 if is_parallel else 99)
    monkeypatch.setattr(streams, "_ParallelInflater", create_inflater)
    yield
    assert bool(thread_counts) == is_parallel


def list_sums(rows):
    return [(row["k"], row["sum"]) for row in rows]


# Only a zip member is inflated in parallel.
ARCHIVE_TYPES_AND_INFLATERS = [
    *((archive_type, "serial") for archive_type in ARCHIVES),
    ("zip", "parallel"),
]


@pytest.mark.parametrize(
    ("archive_type", "inflater"), ARCHIVE_TYPES_AND_INFLATERS, indirect=["inflater"]
)
def test_valid_archive_yields_expected_sums(tmp_path, inflater, archive_type):
    assert len(CONTENT) > 1.5 * HEAD_BYTES
    (path := tmp_path / "input").write_bytes(ARCHIVES[archive_type])
    assert list_sums(get_table_rows(COMMAND, path)) == EXPECTED


@pytest.mark.parametrize("archive_type", ["gzip", "members"])
def test_truncated_gzip_is_rejected(tmp_path, archive_type):
    archive = ARCHIVES[archive_type]
    path = tmp_path / "input"
    for missing_bytes in [1, 4, 8, 9, 100, len(archive) // 4, len(archive) - 5]:
        path.write_bytes(archive[:-missing_bytes])
        assert "cut short or damaged" in assert_command_fails(65, COMMAND, path), missing_bytes


def test_truncated_zip_is_rejected(tmp_path):
    for missing_bytes in [1, 30, 100, 5000]:
        (path := tmp_path / "input").write_bytes(ARCHIVES["zip"][:-missing_bytes])
        assert "cut short or damaged" in assert_command_fails(65, COMMAND, path)


@pytest.mark.parametrize(
    ("archive_type", "inflater"), ARCHIVE_TYPES_AND_INFLATERS, indirect=["inflater"]
)
def test_flipped_bit_is_detected(tmp_path, inflater, archive_type):
    archive = ARCHIVES[archive_type]
    path = tmp_path / "input"
    rng = Random(1)
    # The CRC and the size, in gzip's trailer or zip's central directory.
    header = archive.rfind(b"PK\x01\x02")
    offsets = [header + 16, header + 24] if archive_type == "zip" else [-8, -4]
    for offset in [*offsets, *rng.sample(range(len(archive) * 2 // 3, len(archive) - 200), 6)]:
        corrupt_archive = bytearray(archive)
        corrupt_archive[offset] ^= 1 << rng.randrange(8)
        path.write_bytes(corrupt_archive)
        assert str(path) in assert_command_fails(65, COMMAND, path), offset


@pytest.mark.parametrize("thread_count", [1, 4])
@pytest.mark.parametrize("missing_bytes", [1, 8, 100_000])
def test_large_truncated_gzip_raises(thread_count, missing_bytes):
    content = Random(0).randbytes(400_000).hex().encode()
    archive = gzip.compress(content, 1, mtime=0)
    source = io.BytesIO(archive[:-missing_bytes])
    with (
        pytest.raises((EOFError, OSError)),
        streams.inflate_gzip_member(source, len(content), thread_count) as stream,
    ):
        stream.read()


@pytest.mark.parametrize(
    "suffix", [bytes(512), b"junk", ARCHIVES["gzip"][:3], ARCHIVES["gzip"][:10]], ids=len
)
def test_only_zero_padding_may_follow_last_member(tmp_path, suffix):
    """Zeros are padding. Other bytes may be a corrupt member, whose rows would be lost."""
    (path := tmp_path / "input").write_bytes(ARCHIVES["gzip"] + suffix)
    if any(suffix):
        assert "cut short or damaged" in assert_command_fails(65, COMMAND, path)
    else:
        assert list_sums(get_table_rows(COMMAND, path)) == EXPECTED


def test_corrupt_header_of_later_member_is_rejected(tmp_path):
    member = gzip.compress(b"a,1,p\n", mtime=0)
    (path := tmp_path / "input").write_bytes(ARCHIVES["gzip"] + b"\x1e" + member[1:])
    assert "cut short or damaged" in assert_command_fails(65, COMMAND, path)


@pytest.mark.parametrize("options", ["--workers 1", "--workers 2", "--workers 1 --encoding cp1252"])
def test_truncation_during_run_is_detected(tmp_path, monkeypatch, options):
    (path := tmp_path / "input.csv").write_bytes(CONTENT)
    fold_chunk = Scan.fold_chunk

    def truncate_and_fold_chunk(*arguments):
        os.truncate(path, CONTENT.index(b"\n", len(CONTENT) // 2) + 1)
        return fold_chunk(*arguments)

    monkeypatch.setattr(Scan, "fold_chunk", truncate_and_fold_chunk)
    outcome = run_command(f"{COMMAND.replace('--workers 2', '')} {options}", path)
    assert outcome.status != 0 and outcome.out == ""
    assert outcome.err.startswith(f"foldstat: {path}") and "changed" in outcome.err


def test_chain_streams_concatenates_without_closing():
    sources = [io.BytesIO(data) for data in (b"", b"abc", b"", b"de")]
    byte_counts = []
    with streams.chain_streams(sources, byte_counts.append) as stream:
        assert stream.read() == b"abcde"
    assert sum(byte_counts) == 5
    assert not any(source.closed for source in sources)


@pytest.mark.parametrize("offset", range(9))
def test_frame_range_is_seekable_and_reports_bytes_once(offset):
    byte_counts = []
    stream = streams.frame_range(
        io.BytesIO(b"0123456"), range(2, 5), byte_counts.append, b"<<", b">>"
    )
    assert stream.read() == b"<<234>>"
    stream.seek(offset)
    assert stream.read() == b"<<234>>"[offset:]
    assert (stream.seek(0, io.SEEK_END), sum(byte_counts)) == (7, 3)


@pytest.mark.parametrize("inflater", ["serial", "parallel"], indirect=True)
def test_bad_row_stops_inflation(tmp_path, inflater):
    (path := tmp_path / "input").write_bytes(build_zip(CONTENT + b"a\n" + CONTENT * 3))
    assert f"line {len(ROWS) + 2}: 1 field" in assert_command_fails(65, COMMAND, path)


def check_corrupt_gzip(rng):
    """Check that parallel inflation returns the content or raises. The fuzzer runs this too."""
    content = rng.randbytes(rng.choice([10, 3000, 300_000])).hex().encode()
    archive = bytearray(gzip.compress(content, rng.choice([0, 1, 6]), mtime=0))
    # Without its first 2 bytes, a file is not detected as gzip.
    offset = rng.choice([rng.randrange(2, len(archive)), rng.randrange(2, 24), -rng.randint(1, 12)])
    if is_truncated := rng.random() < 0.5:
        del archive[offset:]
    else:
        archive[offset] ^= 1 << rng.randrange(8)
    try:
        with streams.inflate_gzip_member(io.BytesIO(archive), len(content), 4) as stream:
            inflated = stream.read()
    except EOFError, igzip.BadGzipFile:
        return
    assert (is_truncated, inflated == content) == (False, True), (offset, len(archive))


CHECKS = {check_corrupt_gzip: 20}


@pytest.mark.parametrize(("check", "input_count"), CHECKS.items())
def test_random_corruption_never_yields_wrong_content(check, input_count):
    for seed in range(input_count):
        check(Random(seed))


@pytest.mark.parametrize("thread_count", [1, 4])
def test_gzip_header_without_body_raises(thread_count):
    source = io.BytesIO(ARCHIVES["gzip"][:10])
    with (
        pytest.raises((EOFError, OSError)),
        streams.inflate_gzip_member(source, len(CONTENT), thread_count) as stream,
    ):
        stream.read()
