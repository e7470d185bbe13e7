"""Conversion of exact integer cents to dollars for results."""

from collections.abc import Sequence

import polars as pl

from foldstat.mappers.parsing.values import divide_exactly


def convert_columns_to_dollars(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Convert `columns` to dollars: integers if every amount is whole dollars, as in FEC data."""
    cents = pl.col(columns)
    if table.select(pl.all_horizontal(cents % 100 == 0).all()).item():
        return table.with_columns(cents // 100)
    return table.with_columns(divide_exactly(pl.col(name), 100) for name in columns)


def convert_to_dollars(cents: int) -> int | float:
    return cents / 100 if cents % 100 else cents // 100
