"""The few rows that a chart shows, from a table that may exceed memory."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from foldstat.engine.block_table import BlockTable, hold_frame


class FirstRows(NamedTuple):
    rows: pl.DataFrame
    total_count: int
    are_largest: bool  # Whether they are the table's largest rows, in descending order.


def open_blocks(table: pl.DataFrame | BlockTable) -> BlockTable:
    return BlockTable([hold_frame(table)]) if isinstance(table, pl.DataFrame) else table


def select_first_rows(table: BlockTable, value: str, limit: int) -> FirstRows:
    rows = table.reduce_rows(lambda part: part.head(limit))
    largest = select_largest_rows(table.map_parts(lambda part: part[[value]]), value, limit)
    return FirstRows(rows, largest.total_count, rows[value].equals(largest.rows[value]))


def select_largest_rows(table: BlockTable, value: str, limit: int) -> FirstRows:
    """Return the rows with the largest `value`. Ties keep their order, and nulls are last."""

    def rank_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.sort(value, descending=True, nulls_last=True, maintain_order=True).head(limit)

    return FirstRows(table.reduce_rows(rank_rows), table.count_rows(), are_largest=True)


def sum_by_keys(table: BlockTable, keys: Sequence[str], value: pl.Expr) -> pl.DataFrame:
    """Return `keys` and the sums of `value`, under its own name."""
    terms = table.map_parts(lambda part: part.select(*keys, value))
    return terms.reduce_rows(lambda rows: rows.group_by(keys).sum())


def rank_keys(table: BlockTable, key: str, measure: str) -> pl.Series:
    """Return the values of `key`, in descending order of their sums of absolute `measure`."""
    totals = sum_by_keys(table, [key], pl.col(measure).abs())
    return totals.sort([measure, key], descending=[True, False])[key]
