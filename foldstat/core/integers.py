"""Large integers: those that a Float64 may round. They travel as Int128, beside their floats."""

from typing import cast

import polars as pl

MIN_LARGE_INTEGER = 2.0**53


def has_large_values(floats: pl.Series) -> bool:
    """Return whether some magnitude in `floats` is at least MIN_LARGE_INTEGER."""
    low, high = cast(float, floats.min() or 0), cast(float, floats.max() or 0)
    return max(-low, high) >= MIN_LARGE_INTEGER


def parse_large_integers(texts: pl.Series, floats: pl.Series) -> pl.Series:
    """Return the large integers that `texts` spell out in digits, and null for any other number.

    `floats` holds the same cells as numbers.

    >>> texts = pl.Series(["-9,007,199,254,740,993", "1e20", "7"])
    >>> parse_large_integers(texts, pl.Series([-2.0**53, 1e20, 7])).to_list()
    [-9007199254740993, None, None]
    """
    number = pl.col("number")
    magnitude = pl.col("text").str.replace_all(r"\D+", "").cast(pl.Int128, strict=False)
    is_large = (number.abs() >= MIN_LARGE_INTEGER) & (magnitude.cast(pl.Float64) == number.abs())
    integer = pl.when(is_large).then(magnitude * number.sign().cast(pl.Int128))
    return pl.DataFrame({"text": texts, "number": floats}).select_seq(integer).to_series()
