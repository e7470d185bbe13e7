"""The input of a mapper in a bare Hadoop Streaming command: lines from the middle of a file."""

import os
import re

from foldstat.core.errors import InputError
from foldstat.engine.context import InputCatalog
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.splits import Split
from foldstat.storage.input_files import InputFile
from foldstat.storage.resolve import get_store


def get_input_uri() -> str:
    """Return the file that standard input comes from, or "" outside Hadoop."""
    return re.sub("^file:/+", "/", _get_map_input_property("file"))


def create_stdin_split(catalog: InputCatalog, input_file: InputFile, layout: Layout) -> Split:
    """Return a split of standard input, which has lines of `input_file`, whose layout is `layout`.

    Raises InputError if Hadoop's line reader would corrupt `input_file`.
    """
    stdin = catalog.runner.launcher.stdin
    is_gzip = input_file.name.endswith(".gz")  # Hadoop chooses the codec by the extension.
    if (
        input_file.container_format != ("gzip" if is_gzip else "plain")
        or layout.encoding
        or not (layout.splittable or is_gzip)
    ):
        raise build_corruption_error(
            input_file.name, "it is an archive, not UTF-8, or has quoted line breaks"
        )
    start = int(_get_map_input_property("start") or 0)
    length = int(_get_map_input_property("length") or 0)
    name = f"{input_file.name} after byte {start}" if start else input_file.name
    layout = layout.replace(head_lines=0 if start else layout.head_lines, head_bytes=0)
    if is_gzip or (not start and length >= input_file.size):
        stdin_file = catalog.find_files("-")[0]
        stdin_file.file.name = name
        return Split(0, stdin_file, layout)
    # Spool to a file, since only a byte range is checked for a boundary inside a quoted field.
    for _ in range(layout.head_lines):
        stdin.readline()
    path = os.path.join(catalog.runner.local_scratch_directory, "split")
    file = get_store(path).write(path, stdin).replace(name=name)
    return Split(0, InputFile(file, "plain", file.size, file.size), layout, 0, file.size)


def _get_map_input_property(name: str) -> str:
    return os.environ.get(f"mapreduce_map_input_{name}", "")


def build_corruption_error(name: str, reason: str) -> InputError:
    return InputError(
        f"{name}: Hadoop's line reader would corrupt this file ({reason}); "
        "run foldstat with -r hadoop in place of a bare command"
    )
