"""Input files with the same content."""

import gzip

import pytest
from containers import COMPRESSORS, build_table, build_zip, get_sum_and_notes, write_files
from helpers import SAMPLES, assert_command_fails, get_json_result

from foldstat.storage.input_files import HEAD_BYTES, InputFile

GIFTS = (SAMPLES / "fec" / "itcont.txt").read_bytes()
GIFT_LINES = GIFTS.splitlines(keepends=True)
GIFTS_ZIP = build_zip({"itcont.txt": GIFTS})
BY_DATE_MEMBERS = {
    "itcont.txt": GIFTS,
    "by_date/a.txt": b"".join(GIFT_LINES[:400]),
    "by_date/b.txt": b"".join(GIFT_LINES[400:]),
}
BY_DATE_ZIP = build_zip(BY_DATE_MEMBERS)


@pytest.mark.parametrize(
    ("files", "omitted_name"),
    [
        ({"indiv.zip": GIFTS_ZIP, "indiv (1).zip": GIFTS_ZIP}, "indiv (1).zip"),
        ({"indiv.zip": GIFTS_ZIP, "a.gz": gzip.compress(GIFTS)}, "indiv.zip"),
        ({"indiv.zip": GIFTS_ZIP, "gifts.txt": GIFTS}, "indiv.zip"),
        ({"indiv.zip": BY_DATE_ZIP, "indiv (1).zip": BY_DATE_ZIP}, "indiv (1).zip:by_date/a.txt"),
        ({"indiv.zip": BY_DATE_ZIP, "itcont.txt": GIFTS}, "data/itcont.txt"),
        (
            {"indiv.zip": BY_DATE_ZIP}
            | {f"{name}.gz": gzip.compress(content) for name, content in BY_DATE_MEMBERS.items()},
            "itcont.txt",
        ),
    ],
)
def test_copy_of_an_agency_file_counts_once(working_directory, files, omitted_name):
    write_files(working_directory / "data", files)
    result = get_json_result("donor-totals data")
    assert result["rows"]["read"] == len(GIFT_LINES)
    assert omitted_name in " ".join(result["notes"])


def test_copy_that_appears_between_cached_runs_counts_once(working_directory):
    write_files(working_directory, {"data/indiv.zip": GIFTS_ZIP})
    expected = get_json_result("donor-totals data --state-dir state")
    write_files(working_directory, {"data/indiv (1).zip": GIFTS_ZIP})
    for _ in range(2):
        result = get_json_result("donor-totals data --state-dir state")
        assert "indiv (1).zip" in result.pop("notes")[0]
        assert result == expected


def test_two_versions_of_an_agency_file_are_refused(working_directory):
    earlier = GIFTS * (HEAD_BYTES // len(GIFTS) + 1)
    write_files(working_directory, {"a.txt": earlier, "b.txt": earlier + GIFT_LINES[0]})
    assert "count twice" in assert_command_fails(65, "donor-totals a.txt b.txt")


def test_identical_tables_all_count_with_a_note(working_directory):
    table = build_table(*[1] * 40_000)
    write_files(working_directory, {"a.csv": table, "b.csv": table, "c.csv": table[:-2] + b"2\n"})
    expected_note = "Files with identical content all count: b.csv = a.csv."
    assert get_sum_and_notes("*.csv") == (120_001, expected_note)


def test_files_of_different_sizes_are_not_compared(working_directory, monkeypatch):
    write_files(working_directory, {f"{n}.csv": build_table(*[1] * n) for n in (200, 201)})
    byte_counts = set()
    read_prefix = InputFile.read_prefix
    monkeypatch.setattr(
        InputFile, "read_prefix", lambda file, n: byte_counts.add(n) or read_prefix(file, n)
    )
    assert get_sum_and_notes("*.csv") == (401, "")
    assert byte_counts == {HEAD_BYTES}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_archive_beside_its_unpacked_content_counts_once(working_directory, suffix):
    archive = COMPRESSORS[suffix](build_table(1)) + COMPRESSORS[suffix](b"2\n")
    write_files(working_directory, {"a.csv": build_table(1, 2), f"a.csv.{suffix}": archive})
    assert get_sum_and_notes("*") == (3, f"Not read (its unpacked copy is read): a.csv.{suffix}.")
