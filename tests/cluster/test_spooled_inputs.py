"""Compressed tars and workbooks, whose spool files a cluster's tasks must be able to read."""

import gzip

from containers import build_table, build_tar, build_workbook, get_sum_and_notes, write_files

TAR = build_tar([("a.csv", build_table(1)), ("b.csv", build_table(2))])
FILES = {"a.tgz": gzip.compress(TAR), "b.xlsx": build_workbook(data=[["v"], [4]])}


def test_spool_files_are_staged_on_hdfs(hdfs, tmp_path):
    write_files(tmp_path / "data", FILES)
    assert get_sum_and_notes(tmp_path / "data", "-r", "hadoop", "--workers=1") == (7, "")


def test_tars_and_workbooks_are_read_from_s3(aws):
    for name, content in (FILES | {"c.tar": TAR, "c.bak": b"", ".d.csv": b""}).items():
        aws("s3").put_object(Bucket="bucket", Key=f"in/{name}", Body=content)
    total, notes = get_sum_and_notes("s3://bucket/in")
    assert total == 10
    assert "in/c.bak" in notes
    assert "in/.d.csv" in notes
