"""Chunks of very short rows are cut into blocks of about a million rows."""

import gzip

import pytest
from helpers import assert_command_fails

from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.row_limit import MAX_BLOCK_ROWS, cut_chunk

LONG_ROWS = (b"x" * 49 + b"\n") * 100_000


def test_an_ordinary_chunk_is_unchanged():
    (part,) = cut_chunk(LONG_ROWS, Layout())
    assert part is LONG_ROWS


@pytest.mark.parametrize("prefix", [b"", LONG_ROWS], ids=["all", "later"])
def test_short_rows_are_cut_at_line_ends(prefix):
    data = prefix + b"1\n" * 4_000_000
    parts = list(map(bytes, cut_chunk(data, Layout())))
    assert b"".join(parts) == data
    assert all(part.endswith(b"\n") for part in parts)
    assert max(part.count(b"\n") for part in parts) < 1.1 * MAX_BLOCK_ROWS


def test_quoted_line_breaks_stay_in_one_part():
    data = b'1,"a\nb\nc\nd"\n' * 600_000
    parts = list(map(bytes, cut_chunk(data, Layout(["x", "y"], ",", '"', multiline=True))))
    assert len(parts) > 1
    assert b"".join(parts) == data
    assert all(part.startswith(b'1,"') for part in parts)


def test_fixed_length_records_are_cut_between_records():
    parts = cut_chunk(bytes(3 * (MAX_BLOCK_ROWS + 1)), Layout(record_bytes=3))
    assert list(map(len, parts)) == [3 * MAX_BLOCK_ROWS, 3]


def test_a_reject_after_a_cut_has_its_line_number(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"v\n" + b"1\n" * 1_500_000 + b"x\n", 1))
    message = assert_command_fails(65, "group-by --of v --stats sum", path)
    assert "1500002" in message.replace(",", "")
