"""The selection of a result's values for a map. It does not import Altair."""

from typing import NamedTuple

import polars as pl

from foldstat.charts.states import parse_state
from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.errors import UsageError
from foldstat.core.formatting import CONTROL_CHARACTER_PATTERN
from foldstat.engine.description import UNRELIABLE_NOTE
from foldstat.engine.result import Result

MAX_PANELS = 12
_MAX_NAMED_VALUES = 8
_MAX_ROWS = 100_000


class MapData(NamedTuple):
    """Attributes:
    rows: `panel`, `state` (a postal code), `value`, `is_suppressed` and `is_unreliable`.
    column: The description of the result's column that `value` comes from.
    notes: Sentences about what the map leaves out.
    """

    rows: pl.DataFrame
    column: ColumnDescription
    notes: list[str]


def select_map_data(result: Result, state_keys: list[str]) -> MapData:
    """Return the main column by the first of `state_keys` that has states.

    Raises UsageError if none has, if there is no main column, or if a state has too many rows.
    """
    description, table_name = result.description, result.main_table_name
    if result.count_rows(table_name) > _MAX_ROWS:
        raise UsageError("--map needs one row for each state; group by state alone")
    table = description.sort_naturally(result.table)
    for key in state_keys:
        codes = pl.Series([parse_state(value) for value in table[key]], dtype=pl.String)
        is_indicator = set(table[key].drop_nulls().cast(pl.String)) == {"0", "1"}
        if codes.count() and not is_indicator:
            break
    else:
        raise UsageError("--map: the result has no postal codes, FIPS codes or names of US states")
    other_keys = [name for name in description.keys if name != key]
    numbers = table.drop(key, *other_keys).select(pl.selectors.numeric()).columns
    value_name = description.main_column or (numbers[0] if numbers and not other_keys else None)
    if not value_name:
        raise UsageError(f"--map: the result of {result.job} has no single value for each state")
    reasons = pl.selectors.by_name("suppressed", require_all=False).cast(pl.String).is_not_null()
    labelled = description.label_rows(table, table_name)
    other_keys = [name for name in other_keys if labelled[name].n_unique() > 1]
    levels = [pl.col(name).cast(pl.String).fill_null("unknown") for name in other_keys]
    rows = labelled.select(
        panel=pl.concat_str(levels, separator=" · ").str.replace_all(
            CONTROL_CHARACTER_PATTERN, "\ufffd"
        )
        if levels
        else pl.lit(""),
        state=codes,
        value=table[value_name].cast(pl.Float64),
        is_suppressed=pl.any_horizontal(False, reasons) & table[value_name].is_null(),
        is_unreliable=description.flag_unreliable_rows(table) & table[value_name].is_not_null(),
    ).drop_nulls("state")
    is_ranking = "rank" in table and "rank" not in description.keys
    if rows["state"].is_unique().all() and (is_ranking or rows["panel"].n_unique() > MAX_PANELS):
        rows = rows.with_columns(panel=pl.lit(""))  # The other keys only describe each state.
    if (panel_count := rows["panel"].n_unique()) > MAX_PANELS:
        raise UsageError(
            f"--map draws one map for each value of {', '.join(other_keys)}, and the result has "
            f"{panel_count:,}; group by {key} alone, or select at most {MAX_PANELS} with --where"
        )
    if len(repeated := rows.filter(pl.struct("panel", "state").is_duplicated())):
        raise UsageError(
            f"--map needs one row for each state, and {repeated['state'][0]} has several; "
            f"if they differ in case, group by a column from --derive 'state_code=upper({key})'"
        )
    if other_keys and table[other_keys[0]].dtype.is_numeric():
        order = table[other_keys[0]].filter(codes.is_not_null())
        rows = rows.sort(pl.lit(order), maintain_order=True)
    notes = _build_omission_notes(result, table.filter(codes.is_null()), key, value_name)
    if rows["is_unreliable"].any():
        notes.append(UNRELIABLE_NOTE)
    has_values = pl.col("value").count().over("panel") > 0
    empty_panels = rows.filter(~has_values)["panel"].unique(maintain_order=True)
    if 0 < len(empty_panels) < panel_count:
        notes.append(f"No state has a value for: {', '.join(empty_panels)}.")
        rows = rows.filter(has_values)
    return MapData(rows, description.get_column(value_name, table_name), notes)


def _build_omission_notes(
    result: Result, omitted: pl.DataFrame, key: str, value_name: str
) -> list[str]:
    """Return a note that names the `omitted` rows, with their values if each has only one."""
    if omitted.is_empty():
        return []
    omitted = omitted.sort(value_name, descending=True, nulls_last=True, maintain_order=True)
    names = omitted[key].cast(pl.String).fill_null("unknown").to_list()
    if omitted[key].is_unique().all():
        values = result.description.format_values(value_name, omitted[value_name].to_list())
        names = [
            f"{name} ({value})" if value else name
            for name, value in zip(names, values, strict=True)
        ]
    names = list(dict.fromkeys(names))
    text = ", ".join(names[:_MAX_NAMED_VALUES])
    if len(names) > _MAX_NAMED_VALUES:
        text += f" and {len(names) - _MAX_NAMED_VALUES:,} more"
    return [f"Not on the map: {text}."]
