"""Builders of archives and workbooks, and helpers for the tests of input files."""

import bz2
import datetime
import gzip
import io
import lzma
import tarfile
import zipfile
from compression import zstd

import xlsxwriter
from helpers import get_json_result

SUM_COMMAND = "group-by --of v --stats n,sum"
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
_NUMBER_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm",
}


def build_table(*values):
    return "".join(f"{line}\n" for line in ("v", *values)).encode()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(members):
    """Return a tar of (name, content) pairs. Content of type str is a symbolic link's target."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def build_workbook(**rows_by_sheet):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        formats = {
            value_type: workbook.add_format({"num_format": number_format})
            for value_type, number_format in _NUMBER_FORMATS.items()
        }
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                for column_index, value in enumerate(row):
                    sheet.write(row_index, column_index, value, formats.get(type(value)))
    return buffer.getvalue()


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def get_sum_and_notes(*arguments, stdin=b""):
    """Return the sum of the column v over the inputs in `arguments`, and the notes as one text."""
    result = get_json_result(SUM_COMMAND, *arguments, stdin=stdin)
    (row,) = next(iter(result["tables"].values()))
    return row["sum"], "\n".join(result.get("notes", []))
