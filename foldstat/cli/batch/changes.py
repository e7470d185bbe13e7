"""What has changed in a job's main table since the last good run.

Each run stores the table as a Parquet snapshot, which keeps its types for the next comparison.
"""

import hashlib
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.output.changes import CHANGE_COLUMN, PREVIOUS_COLUMN, Changes
from foldstat.storage.resolve import get_store

# Relative to the larger of 1 and the value. It absorbs the effect of the order of summation.
FLOAT_TOLERANCE = 1e-11
# Columns that follow from the other rows, so that one new row would change every row.
_RELATIVE_COLUMNS = {"rank", "percentile_rank", "share", "share_of_sum"}
_ROW_INDEX = make_internal_name("row index")
_PREVIOUS_INDEX = make_internal_name("previous row index")
_OCCURRENCE = make_internal_name("occurrence")


def get_snapshot_name(job_name: str) -> str:
    return f"{job_name}.snapshot.parquet"


def get_changes_name(job_name: str) -> str:
    return f"{job_name}.changes.csv"


def find_changes(
    job: Job,
    result: Result,
    definition: Mapping[str, Any],
    previous_manifest: Mapping[str, Any],
    directories: Iterable[str],
) -> Changes:
    """Compare the main table of `result` with that of the run that wrote `previous_manifest`.

    That run's snapshot is looked for in `directories`. If there can be no comparison, the result
    has no rows, and a note gives the reason.
    """
    table, description = result.table, result.description
    keys, main_column = description.keys, description.tracked_column or description.main_column

    def skip_comparison(reason: str) -> Changes:
        rows = compare_tables(table.clear(), table.clear(), [], table.columns, main_column)
        note = f"{reason}, so nothing is compared. The next run is compared with this one."
        return Changes(rows, keys, main_column, notes=[note])

    previous_jobs = {entry["name"]: entry for entry in previous_manifest.get("jobs", [])}
    previous_job = previous_jobs.get(job.alias, {})
    if "changes" not in previous_job:
        return skip_comparison("This is the first run that tracks this job's changes")
    date = previous_manifest["date"]
    name = get_snapshot_name(job.alias)
    previous = _read_snapshot(name, previous_manifest["sha256"][name], directories)
    if previous is None:
        return skip_comparison(f"{name} of the run of {date} is missing or edited")
    ignored_names = set() if job.lists_rows else _RELATIVE_COLUMNS - {main_column, *keys}
    names = [name for name in table.columns if name in previous and name not in ignored_names]
    is_same_job = previous_job["job"] == result.job
    if not (is_same_job and names and {*previous_job["changes"]["keys"]} == {*keys}):
        return skip_comparison(f"The table has other keys or columns than on {date}")
    notes = []
    if previous_job["definition"] != definition:
        notes.append("The job's run or inputs have been edited, which may explain some changes.")
    if unshared_names := sorted({*table.columns} ^ {*previous.columns}):
        notes.append(f"Columns in only one run are not compared: {', '.join(unshared_names)}.")
    rows = compare_tables(table, previous, keys, names, main_column)
    top = getattr(job.options, "top", None) if keys else None
    return Changes(rows, keys, main_column, date, notes, top)


def compare_tables(
    current: pl.DataFrame,
    previous: pl.DataFrame,
    keys: Sequence[str],
    compared_names: Sequence[str],
    main_column: str | None,
) -> pl.DataFrame:
    """Return `Changes.rows`, given the columns `compared_names`, which include `keys`.

    If `keys` is empty or not unique in both tables, a row is identified by all of
    `compared_names`, and each of its repetitions counts.
    """
    rows = pl.concat([current, previous], how="diagonal_relaxed").select(current.columns)
    codes = pl.DataFrame([_encode_values(rows[name]) for name in compared_names])
    codes = codes.with_row_index(_ROW_INDEX)
    new, old = codes[: len(current)], codes[len(current) :]
    if not keys or any(side.select(keys).is_duplicated().any() for side in (new, old)):
        occurrence = pl.col(_ROW_INDEX).cum_count().over(pl.struct(compared_names))
        new, old = (side.with_columns(occurrence.alias(_OCCURRENCE)) for side in (new, old))
        keys = compared_names = [*compared_names, _OCCURRENCE]

    def subtract_rows(left: pl.DataFrame, right: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
        return left.join(right, on=on, how="anti", nulls_equal=True, maintain_order="left")

    old_indexes = old.select(*keys, pl.col(_ROW_INDEX).alias(_PREVIOUS_INDEX))
    indexes_by_change = {
        "added": subtract_rows(new, old, keys),
        "changed": subtract_rows(new, old, compared_names).join(
            old_indexes, on=keys, nulls_equal=True, maintain_order="left"
        ),
        "removed": subtract_rows(old, new, keys),
    }
    indexes = pl.concat(
        [
            frame.with_columns(pl.lit(change).alias(CHANGE_COLUMN))
            for change, frame in indexes_by_change.items()
        ],
        how="diagonal",
    )
    columns = [indexes[CHANGE_COLUMN], *rows[indexes[_ROW_INDEX]]]
    if main_column:
        columns.append(rows[main_column].gather(indexes[_PREVIOUS_INDEX]).alias(PREVIOUS_COLUMN))
    return pl.DataFrame(columns)


def _encode_values(column: pl.Series) -> pl.Series:
    """Return `column` with an integer for each float, which floats within the tolerance share.

    Rounding would not do: it separates two such floats on either side of a boundary.
    """
    if column.dtype == pl.Null:
        return column.cast(pl.Boolean)
    if not column.dtype.is_float():
        return column
    values = column.drop_nulls().unique().sort()
    value = pl.first()
    is_integer = (value % 1 == 0) & (value.abs() < 2**53)
    is_distinct = value.diff() > FLOAT_TOLERANCE * value.abs().clip(lower_bound=1)
    starts_group = (is_distinct | (is_integer & is_integer.shift())).fill_null(False)
    codes = values.to_frame().select(starts_group.cum_sum()).to_series()
    return column.replace_strict(values, codes, default=None, return_dtype=codes.dtype)


def _read_snapshot(name: str, checksum: str, directories: Iterable[str]) -> pl.DataFrame | None:
    """Return the file `name` from the first of `directories` in which it has `checksum`."""
    for directory in directories:
        store = get_store(directory)
        for file in store.find_files(f"{directory}/{name}"):
            data = store.read(file, 0, file.size)
            if hashlib.sha256(data).hexdigest() == checksum:
                return pl.read_parquet(io.BytesIO(data))
    return None
