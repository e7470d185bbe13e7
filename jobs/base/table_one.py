"""The result of `survey-table`, laid out as a paper's Table 1."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.formatting import format_quantity
from foldstat.engine.description import Description
from foldstat.engine.result import Result
from foldstat.jobs.base.computed_grouping import ALL_GROUPS

TABLE_NAME = "table_1"
_INDENT = "\u00a0" * 3  # A spreadsheet or a page would drop ordinary spaces.
_WITHHELD, _UNRELIABLE_MARK = "—", "*"
_STATISTIC_NAMES = {"mean": "mean", "p50": "median"}


def add_table_one(
    result: Result,
    description: Description,
    keys: Sequence[str],
    variables: Mapping[str, tuple[str, bool]],
    confidence: float,
    is_weighted: bool,
) -> None:
    """Add the table and its footnotes to `description`.

    `variables` has each variable's title, and whether it is a category.
    """
    estimates = description.sort_naturally(result.table)
    group_titles = _build_group_titles(estimates, description, keys)
    estimates = estimates.with_columns(group_titles.alias(TABLE_NAME))
    p_values = dict(result["tests"][["variable", "p_value"]].rows()) if keys else {}
    rows: list[dict[str, Any]] = []
    for name, (title, is_category) in variables.items():
        variable_rows = estimates.filter(pl.col("variable") == name)
        p_value = {"p_value": p_values[name]} if keys else {}
        if is_category:
            rows.append({"Characteristic": f"{title}, %", **p_value})
        for (label,), level_rows in variable_rows.group_by("label", maintain_order=True):
            statistic = _STATISTIC_NAMES.get(str(label), label)
            heading = f"{_INDENT}{label}" if is_category else f"{title}, {statistic}"
            cells = _format_cells(level_rows, is_category)
            is_tested = not is_category and label == "mean"
            rows.append({"Characteristic": heading, **cells, **(p_value if is_tested else {})})
    headers = group_titles.unique(maintain_order=True).to_list()
    sizes = {title: f"{count:,}" for title, count in _count_records(estimates, variables)}
    schema = dict.fromkeys(["Characteristic", *headers], pl.String())
    table = pl.DataFrame(
        [{"Characteristic": "Records, unweighted", **sizes}, *rows],
        {**schema, **({"p_value": pl.Float64()} if keys else {})},
    )
    description.derived_tables[TABLE_NAME] = table
    for header in headers:
        description.columns[TABLE_NAME, header] = ColumnDescription(header)
    description.footnotes[TABLE_NAME] = _build_footnotes(
        result, bool(keys), confidence, is_weighted
    )


def _build_group_titles(
    estimates: pl.DataFrame, description: Description, keys: Sequence[str]
) -> pl.Series:
    """Return the heading of each row's group, such as "Diabetes: Yes"."""
    if not keys:
        return pl.Series(["Overall"] * len(estimates), dtype=pl.String)
    labelled = description.label_rows(estimates[list(keys)])
    parts = [pl.lit(f"{description.get_column(key).title}: ") + pl.col(key) for key in keys]
    title = pl.when(pl.col(keys[0]) == ALL_GROUPS).then(pl.lit("Overall"))
    return labelled.select(title.otherwise(pl.concat_str(parts, separator=", "))).to_series()


def _count_records(
    estimates: pl.DataFrame, variables: Mapping[str, tuple[str, bool]]
) -> list[tuple[str, int]]:
    """Return each group's title, and the most records that any variable has in it."""
    categories = [name for name, (_, is_category) in variables.items() if is_category]
    count = pl.when(pl.col("variable").first().is_in(categories)).then(pl.col("n").sum())
    counts = estimates.group_by(TABLE_NAME, "variable").agg(count.otherwise(pl.col("n").max()))
    return [(title, size) for title, size in counts.group_by(TABLE_NAME).agg(pl.max("n")).rows()]


def _format_cells(rows: pl.DataFrame, is_share: bool) -> dict[str, str]:
    """Return each group's estimate and interval, such as `31.4 (28.5–34.4)`."""
    scale = 100 if is_share else 1
    size = max((abs(value) for value in rows["estimate"] if value), default=1)
    decimals = 1 if is_share else max(0 if size >= 1000 else 1, 2 - math.floor(math.log10(size)))
    cells = {}
    for row in rows.iter_rows(named=True):
        estimate, low, high = (
            None if value is None else format_quantity(scale * value, "", decimals)
            for value in (row["estimate"], row["ci_low"], row["ci_high"])
        )
        separator = " to " if low and low.startswith("-") else "–"
        interval = f" ({low}{separator}{high})" if low and high else ""
        mark = _UNRELIABLE_MARK if row.get("unreliable") else ""
        cells[row[TABLE_NAME]] = f"{estimate}{interval}{mark}" if estimate else _WITHHELD
    return cells


def _build_footnotes(
    result: Result, has_groups: bool, confidence: float, is_weighted: bool
) -> list[str]:
    footnotes = [
        f"Cells are {'weighted ' * is_weighted}estimates with {100 * confidence:g}% confidence "
        "intervals. Each variable leaves out the records that lack it; Records counts those of "
        "the most complete one."
    ]
    if has_groups:
        footnotes.append(
            "p is from the Rao-Scott test for percentages, and the Wald test for means. Overall "
            "includes the records that are in no group."
        )
    rule = "fewer than 50 records, no cases, or a standard error over 30% of the percentage"
    for name, meaning in {
        "suppressed": f"{_WITHHELD} Withheld",
        "unreliable": f"{_UNRELIABLE_MARK} Unreliable",
    }.items():
        if name in result.table.columns and result.table[name].count():
            footnotes.append(f"{meaning}: {rule}.")
    return footnotes
