"""Which files of a directory, a glob or an archive are read, and the notes on the others."""

import gzip
import os

import pytest
from containers import (
    SUM_COMMAND,
    build_table,
    build_tar,
    build_zip,
    get_sum_and_notes,
    write_files,
)
from helpers import SAMPLES, assert_command_fails, get_json_result

from foldstat.storage import hdfs, s3

DATA_FILES = {"a.csv": build_table(1), "licenses_2024.csv": build_table(2)}
DATA_FILES |= {"readme_scores.csv": build_table(4), "license.csv": build_table(8)}
NON_DATA_NAMES = ["LICENSE.txt", "README", "guide.pdf", "a.csv.bak", "a.csv~", "b.csv.part"]
NON_DATA_NAMES += ["c.csv.crdownload", "~$book.xlsx", ".old.csv"]
METADATA_NAMES = [".DS_Store", "_SUCCESS", "__MACOSX/._a.csv", ".a.csv.crc"]
ALL_FILES = DATA_FILES | dict.fromkeys(NON_DATA_NAMES + METADATA_NAMES, build_table(100))


@pytest.mark.parametrize("name", ["data", "data/*", "data/**", "d*a/", "all.zip", "all.tgz"])
def test_only_data_files_are_read_and_the_others_are_named(working_directory, name):
    write_files(working_directory / "data", ALL_FILES)
    tar = gzip.compress(build_tar(ALL_FILES.items()))
    write_files(working_directory, {"all.zip": build_zip(ALL_FILES), "all.tgz": tar})
    total, notes = get_sum_and_notes(name)
    assert total == 15
    assert [name for name in NON_DATA_NAMES + METADATA_NAMES if name in notes] == NON_DATA_NAMES


def test_non_data_file_is_read_if_its_name_or_kind_is_given(working_directory):
    write_files(working_directory / "data", {"a.csv": build_table(1), "a.bak": build_table(2)})
    assert get_sum_and_notes("data/a.bak") == (2, "")
    assert get_sum_and_notes("data/*.bak") == (2, "")
    assert get_sum_and_notes("data", "./data/a.bak") == (3, "")
    assert get_sum_and_notes("data/a.*") == (1, "Not read (backup): data/a.bak.")


def test_input_without_a_data_file_is_refused(working_directory):
    write_files(working_directory, {"data/b.csv.part": build_table(1)})
    assert "data/b.csv.part" in assert_command_fails(2, SUM_COMMAND, "data/*")


def test_long_list_of_names_is_cut(working_directory):
    write_files(working_directory, {f"{index}.pdf": b"" for index in range(8)} | DATA_FILES)
    assert get_sum_and_notes("*")[1].endswith(": 0.pdf, 1.pdf, 2.pdf, 3.pdf, 4.pdf and 3 more.")


def test_link_to_an_input_file_is_read_once_and_named(working_directory):
    write_files(working_directory, {"a.csv": build_table(1)})
    os.symlink("a.csv", "b.csv")
    total, notes = get_sum_and_notes("*.csv", "a.csv")
    assert (total, notes) == (1, "Not read (another name of a file that is read): b.csv.")


@pytest.mark.parametrize("name", ["data", "data/*/*.csv", "data/**/*.csv", "data/*/p.csv"])
def test_unreadable_directory_is_an_error(working_directory, monkeypatch, name):
    write_files(working_directory, dict.fromkeys(["data/a/p.csv", "data/b/p.csv"], build_table(1)))
    assert get_sum_and_notes(name) == (2, "")

    def deny_access(function):
        def call(path, **options):
            if str(path).startswith("data/b"):
                raise PermissionError(13, "Permission denied", path)
            return function(path, **options)

        return call

    monkeypatch.setattr(os, "scandir", deny_access(os.scandir))
    monkeypatch.setattr(os, "lstat", deny_access(os.lstat))
    assert "data/b" in assert_command_fails(2, SUM_COMMAND, name)


def test_side_inputs_have_notes(working_directory):
    committees = (SAMPLES / "fec" / "cm.txt").read_bytes()
    write_files(working_directory, {"cm/cm.txt": committees, "cm/cm.txt.bak": committees})
    result = get_json_result("donor-totals --committees cm", SAMPLES / "fec" / "itcont.txt")
    assert "Not read (backup): cm/cm.txt.bak." in result["notes"]
    write_files(working_directory, dict.fromkeys(["a.csv", "b/b.csv", "b/b.bak"], build_table(1)))
    notes = get_json_result("join a.csv --right b --on v")["notes"]
    assert notes.count("Not read (backup): b/b.bak.") == 1


def test_notes_are_current_in_runs_from_a_state_directory(working_directory):
    write_files(working_directory, {"data/a.csv": build_table(1), "data/a.bak": b""})
    for _ in range(2):
        assert get_sum_and_notes("data", "--state-dir=s") == (1, "Not read (backup): data/a.bak.")
    write_files(working_directory, {"data/.b.csv": build_table(1)})
    assert "data/.b.csv" in get_sum_and_notes("data", "--state-dir=s")[1]


REMOTE_KEYS = ["in/.a.csv.crc", "in/.b.csv", "in/_SUCCESS", "in/a.csv", "in/sub/.c.csv"]


def assert_remote_listing(listing, root):
    assert [file.name for file in listing.files] == [f"{root}/in/a.csv"]
    assert listing.hidden_names == [f"{root}/in/.b.csv", f"{root}/in/sub/.c.csv"]


@pytest.mark.parametrize("pattern", ["in", "in/*", "i?/**/*.csv"])
def test_s3_listing_has_the_hidden_names(monkeypatch, pattern):
    entries = [{"Key": key, "Size": 1, "ETag": "1"} for key in REMOTE_KEYS]
    monkeypatch.setattr(s3, "_stat_object", lambda uri: None)
    monkeypatch.setattr(
        s3, "_list_objects", lambda _, prefix: [e for e in entries if e["Key"].startswith(prefix)]
    )
    assert_remote_listing(s3.S3Store().list_files(f"s3://bucket/{pattern}"), "s3://bucket")


@pytest.mark.parametrize("pattern", ["in", "in/*"])
def test_hdfs_listing_has_the_hidden_names(monkeypatch, pattern):
    output = "".join(f"-rw-r--r-- 1 a b 1 2024-01-01 00:00 /{key}\n" for key in REMOTE_KEYS)
    monkeypatch.setattr(hdfs, "_run_fs_command", lambda *arguments, **options: output)
    monkeypatch.setattr(hdfs, "_stat_files", lambda uris: [(1, 0)] * len(uris))
    assert_remote_listing(hdfs.HadoopStore().list_files(f"hdfs:///{pattern}"), "hdfs://")
