"""The consumer price index, for converting nominal dollars to those of one year."""

import argparse

import polars as pl

# Source: U.S. Bureau of Labor Statistics, CPI-U, series CUUR0000SA0 (1982-84 = 100), annual
# averages. There is no index for October 2025, so that year averages 11 months.
CPI_BY_YEAR = {
    2000: 172.2, 2001: 177.1, 2002: 179.9, 2003: 184.0, 2004: 188.9, 2005: 195.3,
    2006: 201.6, 2007: 207.342, 2008: 215.303, 2009: 214.537, 2010: 218.056, 2011: 224.939,
    2012: 229.594, 2013: 232.957, 2014: 236.736, 2015: 237.017, 2016: 240.007, 2017: 245.120,
    2018: 251.107, 2019: 255.657, 2020: 258.811, 2021: 270.970, 2022: 292.655, 2023: 304.702,
    2024: 313.689, 2025: 321.943,
}  # fmt: skip
INDEX_YEARS_TEXT = f"{min(CPI_BY_YEAR)} to {max(CPI_BY_YEAR)}"


def parse_index_year(text: str) -> int:
    """Parse a year. Raises argparse.ArgumentTypeError unless it is in CPI_BY_YEAR."""
    if not text.isdecimal() or int(text) not in CPI_BY_YEAR:
        raise argparse.ArgumentTypeError(
            f"there is no CPI-U for {text!r}; give a year from {INDEX_YEARS_TEXT}"
        )
    return int(text)


def build_inflation_factor(year: pl.Expr, target_year: int) -> pl.Expr:
    """Return the factor from dollars of `year`, a key of CPI_BY_YEAR, to those of `target_year`."""
    factors = {key: CPI_BY_YEAR[target_year] / index for key, index in CPI_BY_YEAR.items()}
    return year.cast(pl.Int32).replace_strict(factors, return_dtype=pl.Float64)
