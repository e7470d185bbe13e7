"""`--parts`: tasks write the first table as several files, so it never enters the launcher."""

import io
import itertools
import os
from typing import TYPE_CHECKING

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.output import files, formats
from foldstat.output.part_files import LIST_NAME
from foldstat.passes import Pass, Plan
from foldstat.reducers.rows import Rows
from foldstat.storage.base import is_local
from foldstat.storage.resolve import get_store

if TYPE_CHECKING:
    from foldstat.job.base import Job

MAX_LAUNCHER_ROWS = 5_000_000
_LIST_SCHEMA = pl.Schema({"file": pl.String, "rows": pl.Int64})


def validate_part_options(job: Job) -> None:
    """Raise UsageError if `--parts` is given, and the tasks could not write the whole result."""
    options = job.options
    if not options.output_dir or _needs_whole_table(job):
        raise UsageError("--parts needs --output-dir, and no -o, --format, --plot or --map")
    if job.context.catalog.runner.is_cluster and is_local(options.output_dir):
        raise UsageError("--parts: a cluster cannot write to a local --output-dir; give a URI")


def choose_part_format(job: Job, row_count: int) -> str | None:
    """Return the format in which a first table of `row_count` rows is written as parts, if any."""
    options = job.options
    is_shared = options.output_dir and not is_local(options.output_dir)
    is_large = job.context.catalog.runner.is_cluster and row_count > MAX_LAUNCHER_ROWS
    return options.part_format or (
        "csv" if is_shared and is_large and not _needs_whole_table(job) else None
    )


def plan_parts(job: Job, result: Result) -> Plan[None]:
    """If it is due, write the first table of `result` as parts, and replace it with their list.

    Each run's parts have their own suffix. `write_targets` deletes the earlier ones.
    """
    name = result.main_table_name
    table = result.tables[name]
    if not (part_format := choose_part_format(job, table.height)):
        return
    files.list_superseded_files(job.options, name, True, job.list_input_names())  # It validates.
    if not isinstance(table, Dataset):
        table = job.context.store_blocks([table])
    directory = f"{job.options.output_dir.rstrip('/')}/{name}"
    directory = os.path.abspath(directory) if is_local(directory) else directory
    suffix = f"-{os.urandom(4).hex()}.{part_format}"
    first_rows = [0, *itertools.accumulate(fragment.row_count for fragment in table.fragments)]
    try:
        request = job.write_parts(directory, suffix, table.template.columns, first_rows)
        parts = (yield request.over(table)).rows.sort("file")
        if parts.is_empty():  # So that a reader of the parts finds the columns.
            parts = _write_part(directory, f"part-00000{suffix}", table.template)
    except BaseException:
        store = get_store(directory)
        for file in store.find_files(directory):
            if file.uri.endswith(suffix):
                store.delete_file(file.uri)
        raise
    result.name_in_parts = name
    del result.tables[name]
    result.tables = {LIST_NAME: parts, **result.tables}
    result.notes.append(f"The table {name} is in the files that {LIST_NAME}.csv lists.")


def build_writing_pass(
    directory: str, suffix: str, names: list[str], first_rows: list[int]
) -> Pass:
    """Return the pass that writes each block. `first_rows` has each block's first row number."""

    def write_part(block: pl.DataFrame) -> Rows:
        if block.is_empty():
            return Rows(pl.DataFrame(schema=_LIST_SCHEMA))
        file_name = f"part-{first_rows.index(block[ROW_NUMBER][0]):05}{suffix}"
        return Rows(_write_part(directory, file_name, block.drop(ROW_NUMBER)))

    return Pass(write_part, [*names, ROW_NUMBER])


def _write_part(directory: str, file_name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Write `rows` in the format that `file_name` tells, and return its row of the list."""
    buffer = io.BytesIO()
    if file_name.endswith(".csv"):
        formats.write_csv([rows], buffer)
    else:
        rows.write_parquet(buffer)
    get_store(directory).write(f"{directory}/{file_name}", buffer.getvalue())
    relative_name = f"{directory.rpartition('/')[2]}/{file_name}"
    return pl.DataFrame([(relative_name, len(rows))], _LIST_SCHEMA, orient="row")


def _needs_whole_table(job: Job) -> bool:
    options = job.options
    return bool(
        options.output or options.format or options.plot or options.result_map or options.cat_output
    )
