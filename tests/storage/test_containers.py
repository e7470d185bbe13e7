"""Compressed streams and tar archives, valid and corrupt."""

import gzip
import json

import pytest
from batching import run_batch, write_batch
from containers import (
    COMPRESSORS,
    SUM_COMMAND,
    build_table,
    build_tar,
    build_workbook,
    get_sum_and_notes,
    write_files,
)
from helpers import assert_command_fails

from foldstat.storage import containers, spool

TAR = build_tar([("./a.csv", build_table(1, 2)), ("b/b.csv", build_table(4))])
ARCHIVES = {
    **{name: compress(build_table(1, 2, 4)) for name, compress in COMPRESSORS.items()},
    **{f"tar.{name}": compress(TAR) for name, compress in COMPRESSORS.items()},
    "tar": TAR,
    "xlsx": build_workbook(data=[["v"], [1], [2], [4]]),
}


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_container_is_detected_in_a_file_and_in_a_pipe(working_directory, suffix):
    write_files(working_directory, {"input": ARCHIVES[suffix]})
    assert get_sum_and_notes("input") == get_sum_and_notes(stdin=ARCHIVES[suffix]) == (7, "")


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["inline", "local"])
def test_containers_are_read_by_other_runners(working_directory, runner):
    write_files(working_directory, {f"data/{n}.{n}": content for n, content in ARCHIVES.items()})
    total, _ = get_sum_and_notes("data", "-", "-r", runner, stdin=ARCHIVES["tar.xz"])
    assert total == 7 * (len(ARCHIVES) + 1)


@pytest.mark.parametrize("suffix", sorted(ARCHIVES.keys() - {"tar"}))
def test_truncated_container_is_rejected(working_directory, suffix):
    write_files(working_directory, {"input": ARCHIVES[suffix][:-3]})
    assert "input: the archive is cut short" in assert_command_fails(65, SUM_COMMAND, "input")
    assert "cut short" in assert_command_fails(65, SUM_COMMAND, stdin=ARCHIVES[suffix][:-3])


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_frame_is_read_and_a_corrupt_one_is_rejected(suffix):
    first_frame, second_frame = ARCHIVES[suffix], COMPRESSORS[suffix](b"8\n")
    assert get_sum_and_notes(stdin=first_frame + second_frame + bytes(8)) == (15, "")
    corrupt_archive = first_frame + b"?" + second_frame[1:]
    assert "damaged" in assert_command_fails(65, SUM_COMMAND, stdin=corrupt_archive)


def test_tar_that_ends_early_or_has_a_corrupt_header_is_rejected():
    for archive in (TAR[:515], TAR[:1024], TAR[:1100], TAR[:1024] + b"?" + TAR[1025:], TAR + TAR):
        assert "damaged" in assert_command_fails(65, SUM_COMMAND, stdin=archive)


def test_tar_links_and_replaced_members_are_named():
    members = [("a.csv", build_table(1)), ("link.csv", "a.csv"), ("a.csv", build_table(2))]
    total, notes = get_sum_and_notes(stdin=build_tar(members))
    assert total == 2
    assert ":link.csv" in notes
    assert "later member" in notes


def test_compressed_tar_is_decompressed_once(working_directory, monkeypatch):
    members = [(f"{index}.csv", build_table(index)) for index in range(20)]
    write_files(working_directory, {"a.tgz": gzip.compress(build_tar(members))})
    calls = []
    decompress = spool.decompress_stream
    for module in ("spool", "input_files"):
        monkeypatch.setattr(
            f"foldstat.storage.{module}.decompress_stream",
            lambda *arguments: calls.append(arguments) or decompress(*arguments),
        )
    assert (get_sum_and_notes("a.tgz")[0], len(calls)) == (190, 1)


def test_expansion_of_a_tar_is_limited(working_directory, monkeypatch):
    monkeypatch.setattr(containers, "EXPANSION_LIMIT_MIN_BYTES", 1 << 20)
    archive = COMPRESSORS["zst"](build_tar([("a.csv", b"\n" * (4 << 20))]))
    write_files(working_directory, {"input": archive})
    assert "expands" in assert_command_fails(65, SUM_COMMAND, "input")
    assert "expands" in assert_command_fails(65, SUM_COMMAND, stdin=archive)


def test_nested_archive_is_rejected():
    archive = build_tar([("a.csv.xz", ARCHIVES["xz"])])
    assert "unpack this first" in assert_command_fails(65, SUM_COMMAND, stdin=archive)


def test_batch_lists_spooled_inputs_by_their_files_and_reuses_states(working_directory):
    write_files(working_directory / "data", {f"a.{n}": ARCHIVES[n] for n in ("tar.gz", "xlsx")})
    batch_path = write_batch(working_directory, {"sums": SUM_COMMAND}, state="state")
    run_batch(batch_path)
    changed_tar = build_tar([("a.csv", build_table(1, 2)), ("b/b.csv", build_table(5))])
    write_files(working_directory, {"data/a.tar.gz": gzip.compress(changed_tar)})
    manifest = run_batch(batch_path)
    assert "spool-" not in json.dumps(manifest)
    assert {
        entry["name"]: [member["reused"] for member in entry["members"]]
        for entry in manifest["inputs"]
    } == {"data/a.tar.gz": [True, False], "data/a.xlsx": [True]}
