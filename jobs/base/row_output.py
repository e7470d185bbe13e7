"""Rows that go unchanged from a pass into a result's main table."""

import polars as pl

from foldstat.engine.dataset import CsvRows
from foldstat.output.formats import format_csv


def encode_output_rows(rows: pl.DataFrame, is_csv_only: bool) -> pl.DataFrame | CsvRows:
    """Return `rows` for `prepare` to return. With `is_csv_only`, each task formats its own."""
    if not is_csv_only:
        return rows
    return CsvRows(rows.clear(), len(rows), format_csv(rows, include_header=False))
