"""The description of a result that follows from its job's options, source and column names."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription, Unit, format_title
from foldstat.core.errors import FoldstatError
from foldstat.core.formatting import format_year_ranges
from foldstat.core.redaction import redact_text
from foldstat.engine.dataset import Dataset
from foldstat.engine.description import Description
from foldstat.engine.result import Result
from foldstat.job import standard_columns
from foldstat.job.default_headlines import build_headlines, build_summary_headlines, lower_title
from foldstat.storage.base import is_local
from foldstat.storage.file_names import get_basename

if TYPE_CHECKING:
    from foldstat.job.base import Job

# Columns of numbers that tell rows apart.
_NUMERIC_KEYS = {"year", "low", "high", "lag", "time", "cluster", "component", "period", "row"}
_TIME_KEYS = {"day", "week", "month", "quarter", "year", "weekday", "hour", "month_of_year"}
_MAX_NAMED_FILES = 3
_QUALIFIERS_BY_OPTION = {
    "real_dollars": "Amounts are in {} dollars, by the BLS's CPI-U.",
    "weight": "Weighted by {}.",
    "unweighted": "Unweighted: the survey's weights are not used.",
    "no_suppress": "Unreliable estimates are included.",
}
_ABSOLUTE_DIRECTORY = re.compile(r"(?<![\w:/.~-])(?:file://|~)?/(?:[\w.~@+-]+/)+")


def build_description(job: Job, result: Result) -> Description:
    """Return the description of `result`, without its headlines."""
    reader = job.reader
    input_names = [redact_text(get_basename(file.name)) for file in result.input_files]
    description = Description(
        title=format_title(result.job.replace("-", " ")),
        source=reader.publisher or _format_file_list(input_names),
        period=reader.period_format.format(format_year_ranges(years))
        if (years := result.row_counts.years)
        else "",
        condition=_format_condition(job),
        qualifiers=_list_qualifiers(job),
        unreliable_column="unreliable" if getattr(job.options, "no_suppress", False) else None,
        shown_tables=list(result.tables),
        command=_format_command(result.command, job),
        notes=[remove_local_paths(note, job) for note in result.notes],
        input_names=input_names,
    )
    if hasattr(job.options, "confidence"):
        description.interval_name = f"{100 * (job.options.confidence or 0.95):g}% CI"
    schema = _get_schema(result, result.main_table_name)
    group_keys = [name for name in job.list_result_keys() if name in schema]
    variables = getattr(job.options, "vars", None) or []
    description.keys = [] if job.lists_rows else _find_keys(schema, [*group_keys, *variables])
    variable_keys = [name for name in description.keys if name in variables]
    description.main_column = _find_main_column(job, schema)
    names = [name for table in result.tables for name in _get_schema(result, table)]
    for name in dict.fromkeys([*names, *result.summary]):
        description.columns[name] = _describe_column(job, name, name in group_keys + variable_keys)
    if job.lists_rows:  # Unlike its columns, its summary has foldstat's own names.
        for name in result.summary.keys() - set(names):
            description.columns[name] = standard_columns.get_standard_description(name)
    table = result.tables[result.main_table_name]
    for column in table if isinstance(table, pl.DataFrame) else ():
        if description.columns[column.name].unit == "share" and not _is_fraction(column):
            description.columns[column.name] = description.columns[column.name]._replace(unit="")
    if job.result_title:
        subject = job.result_title.format(of=format_measured_name(job))
        description.title = format_grouped_title(subject, description, group_keys)
    elif formula := getattr(job.options, "formula", None):
        description.title += f": {formula}"
    return description


def complete_description(description: Description, job: Job, result: Result) -> None:
    """Add to the job's `description` what follows from it, and apply `--title` and `--source`."""
    for table_name in result.tables:
        schema = _get_schema(result, table_name)
        _copy_estimate_units(description, table_name, schema)
        if not job.lists_rows:
            _add_intervals(description, table_name, schema)
    for key, column in description.columns.items():
        if not job.lists_rows and column.title.endswith(("CI low", "CI high")):
            title = re.sub(r"CI(?= \w+$)", description.interval_name, column.title)
            description.columns[key] = column._replace(title=title)
    if not description.headlines:
        if job.lists_rows:
            description.headlines = build_summary_headlines(description, result)
        else:
            is_cut = bool(getattr(job.options, "top", None))
            description.headlines = build_headlines(description, result, is_cut)
    description.title = job.options.result_title or description.title
    if job.options.result_source:
        description.source, description.period = job.options.result_source, ""


def format_measured_name(job: Job) -> str:
    """Return what `--of` names, as a phrase that can stand inside a title."""
    names = getattr(job.options, "of", None) or []
    titles = [
        lower_title(column.title) if (column := find_source_column(job, name)) else name
        for name in ([names] if isinstance(names, str) else names)
    ]
    return ", ".join(titles)


def format_grouped_title(subject: str, description: Description, keys: Iterable[str]) -> str:
    """Return a title such as "Obesity by state and year". Names beside their IDs are left out."""
    names = [key for key in keys if not key.endswith("_name") or key[:-5] not in keys]
    titles = [lower_title(description.get_column(name).title) for name in names]
    if len(titles) > 1:
        titles[-2:] = [" and ".join(titles[-2:])]
    title = f"{subject} by {', '.join(titles)}" if titles else subject
    return title[:1].upper() + title[1:]


def find_source_column(job: Job, name: str) -> ColumnDescription | None:
    try:
        return job.reader.get_description(job.reader.resolve_name(name))
    except FoldstatError:
        return None


def remove_local_paths(text: str, job: Job) -> str:
    """Return `text` without credentials, and with only the base name of each local file."""
    files = job.context.catalog.list_found_files()
    paths = {path for file in files if is_local(file.uri) for path in (file.name, file.uri)}
    for name in filter(None, [*job.list_input_names(), getattr(job.options, "save", None)]):
        if is_local(name):
            paths |= {name.rstrip("/"), os.path.abspath(name)}
    for directory in sorted({os.path.dirname(path) for path in paths}, key=len, reverse=True):
        if directory.strip("./"):
            text = re.sub(rf"(?<![\w/]){re.escape(directory)}/", "", text)
    return _ABSOLUTE_DIRECTORY.sub("", redact_text(text))


def _format_command(command: str, job: Job) -> str:
    """Return `command` without credentials, and without the directories of its local files."""
    paths_by_flag = {
        job.option_declarations[name].flag: paths
        for name, paths in job.get_side_input_paths().items()
    }
    if model_path := getattr(job.options, "save", None):
        paths_by_flag["--save"] = [model_path]
    words = shlex.split(command)
    for index, flag in enumerate(words[:-1]):
        if paths := paths_by_flag.get(flag):
            words[index + 1] = ",".join(
                os.path.basename(path.rstrip("/")) if is_local(path) else path for path in paths
            )
    return " ".join(_quote_argument(redact_text(word)) for word in words)


def _quote_argument(text: str) -> str:
    """Return `text` as one shell word: in double quotes if it has single ones and that is safe."""
    if "'" in text and not re.search(r'["$`\\]|!(?!=)', text):
        return f'"{text}"'
    return shlex.quote(text)


def _get_schema(result: Result, table_name: str) -> pl.Schema:
    table: pl.DataFrame | Dataset = result.tables[table_name]
    return table.template.schema if isinstance(table, Dataset) else table.schema


def _format_file_list(names: list[str]) -> str:
    if len(names) > _MAX_NAMED_FILES:
        return f"{names[0]} and {len(names) - 1:,} other files"
    return ", ".join(name for name in names if name != "standard input")


def _format_condition(job: Job) -> str:
    conditions = [*job.reader.list_selections(), job.options.where and f"where {job.options.where}"]
    text = ", ".join(filter(None, conditions))
    return text and f"Only rows {text}"


def _list_qualifiers(job: Job) -> list[str]:
    return [
        template.format(value)
        for name, template in _QUALIFIERS_BY_OPTION.items()
        if (value := getattr(job.options, name, None))
    ]


def _find_keys(schema: Mapping[str, pl.DataType], group_keys: list[str]) -> list[str]:
    """Return the columns before the first statistic, except for a rank."""
    keys = []
    for name, dtype in schema.items():
        if not dtype.is_numeric() or name in (*group_keys, *_NUMERIC_KEYS):
            keys.append(name)
        elif name != "rank":
            break
    return keys


def _find_main_column(job: Job, schema: Mapping[str, pl.DataType]) -> str | None:
    """Return the job's main column or, in a list of rows, the number that they are sorted by."""
    if job.lists_rows and (sort_names := getattr(job.options, "sort", None)):
        name = sort_names[0]
        return name if name in schema and schema[name].is_numeric() else None
    return job.main_column if job.main_column in schema else None


def _is_fraction(column: pl.Series) -> bool:
    return column.dtype.is_float() and not (column.abs() > 1).any()


def _describe_column(job: Job, name: str, is_group_key: bool) -> ColumnDescription:
    reader = job.reader
    standard = standard_columns.get_standard_description(name)
    source_column = find_source_column(job, name) if reader.get_column_types() else None
    if job.lists_rows:
        return source_column or ColumnDescription(name)
    if source_column and (is_group_key or reader.get_column_type(name) != "number"):
        return source_column
    if is_group_key:
        return standard._replace(
            unit="year" if name == "year" else "", is_ordered=name in _TIME_KEYS
        )
    if name in job.dollar_columns:
        return standard._replace(unit="dollars")
    measured_name = getattr(job.options, "of", None)
    if standard_columns.is_value_statistic(name) and isinstance(measured_name, str):
        return standard._replace(unit=_choose_statistic_unit(job, measured_name, name))
    return standard


def _choose_statistic_unit(job: Job, measured_name: str, statistic: str) -> Unit:
    """Return the unit of a `statistic` of `--of`. The mean of a condition is a share."""
    column = find_source_column(job, measured_name)
    is_condition = not column and re.search(r"[<>=]|\b(is|in|between|like)\b", measured_name, re.I)
    if is_condition or (column and list(column.labels) == ["0", "1"]):
        units: dict[str, Unit] = {"mean": "share", "control_mean": "share", "sum": "count"}
        return units.get(statistic, "")
    return column.unit if column and column.unit == "dollars" else ""


def _copy_estimate_units(description: Description, table_name: str, names: Iterable[str]) -> None:
    """Give each error and limit the unit of its estimate: if unnamed, the column before it."""
    previous_estimate = ""
    for name in names:
        estimate, suffix = standard_columns.split_error_name(name) or (name, "")
        column = description.get_column(name, table_name)
        if not suffix:
            previous_estimate = name
        elif suffix != "p_value" and not column.unit:
            unit = description.get_column(estimate or previous_estimate, table_name).unit
            description.columns[table_name, name] = column._replace(unit=unit)


def _add_intervals(description: Description, table_name: str, schema: pl.Schema) -> None:
    """Group each pair of limits with its estimate: if unnamed, `estimate` or the column before."""
    previous_estimate = ""
    for name in schema:
        estimate, suffix = standard_columns.split_error_name(name) or (name, "")
        if not suffix and previous_estimate != "estimate":
            previous_estimate = name
        elif suffix == "ci_low":
            names = [estimate or previous_estimate, name, name.removesuffix("low") + "high"]
            if all(schema.get(member) == pl.Float64 for member in names):
                description.intervals |= {(table_name, member): names for member in names}
