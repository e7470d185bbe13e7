"""Refunds, which belong in a sum of gifts but not in their distribution."""

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.mappers.source import Column, Source

REFUND = make_internal_name("refund")
GIFTS_NOTE = "Only a sum is net of refunds; the other statistics of amounts describe gifts."


def build_refund_columns(reader: Source, name: str | None) -> dict[str, Column]:
    """Return the column REFUND if `name` is a column that has refunds."""
    return {REFUND: Column("refund")} if name and reader.has_refunds(name) else {}


def build_refund_skips(reader: Source, name: str | None) -> dict[str, pl.Expr]:
    return {"refund": pl.col(REFUND) == 1} if build_refund_columns(reader, name) else {}


def select_gifts(block: pl.DataFrame) -> pl.DataFrame:
    """Return `block` without refunds, if it has the column REFUND."""
    return block.filter(pl.col(REFUND) == 0) if REFUND in block.columns else block
