"""The labels, the order and the number formats of a chart, from a result's description."""

from collections.abc import Sequence

import polars as pl

from foldstat.core.column_descriptions import Unit
from foldstat.core.frames import argsort_rows
from foldstat.engine.description import Description

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_TICK_FORMATS = {"dollars": "$,.12~r", "share": ".4~%"}


def get_tick_format(unit: Unit) -> str:
    """Return the d3 format of an axis in `unit`."""
    return _TICK_FORMATS.get(unit, ",.12~r")


def list_label_keys(keys: Sequence[str]) -> list[str]:
    """Return `keys` without the names of IDs, which `label_levels` puts in the IDs' columns."""
    return [key for key in keys if not key.endswith("_name") or key[:-5] not in keys]


def label_levels(
    table: pl.DataFrame, keys: Sequence[str], description: Description
) -> pl.DataFrame:
    """Return `table` with labels in place of codes, and with each ID's name if `keys` has it."""
    names = {key: pl.coalesce(f"{key}_name", key) for key in keys if f"{key}_name" in keys}
    return description.label_rows(table.with_columns(**names))


def format_key_titles(keys: Sequence[str], description: Description) -> str:
    return " · ".join(description.get_column(key).title for key in list_label_keys(keys))


def is_ordered(levels: pl.Series, description: Description) -> bool:
    return description.get_column(levels.name).is_ordered or levels.dtype.is_temporal()


def sort_ordered_levels(
    table: pl.DataFrame, keys: Sequence[str], description: Description
) -> pl.DataFrame:
    """Return `table` sorted by `keys` if one is ordered, and otherwise as it is.

    The levels of the other keys keep the order of their first rows.
    """
    if not any(is_ordered(table[key], description) and table[key].n_unique() > 1 for key in keys):
        return table
    return table[argsort_rows([_rank_levels(table[key], description) for key in keys])]


def _rank_levels(levels: pl.Series, description: Description) -> pl.Series:
    if not is_ordered(levels, description):
        rows = levels.to_frame("level").with_row_index()
        return rows.select(pl.col("index").min().over("level")).to_series()
    if description.get_column(levels.name).labels and levels.dtype == pl.String:
        return description.rank_levels(levels)
    if levels.name == "weekday" and levels.dtype == pl.String:
        days = levels.str.head(3).str.to_lowercase()
        return days.replace_strict(_WEEKDAYS, range(len(_WEEKDAYS)), default=None)
    return levels
