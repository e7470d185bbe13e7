"""US ZIP codes, which are text in results and integers while rows are grouped by them."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core import arrow
from foldstat.core.frames import map_distinct
from foldstat.mappers.parsing import scanner
from foldstat.mappers.parsing.field_reference import RawField

ZIP_FIELD = RawField("zip", "")  # A source derives it with `parse_zip_numbers`.
# The states whose ZIP codes begin with 0, which a spreadsheet drops.
_LEADING_ZERO_STATES = ["CT", "MA", "ME", "NH", "NJ", "RI", "VT"]


def parse_zip_numbers(
    codes: pl.Series, gather_states: Callable[[NDArray[np.intp]], pl.Series] | None = None
) -> pl.Series:
    """Return the first five digits of each ZIP or ZIP+4 code as an integer, and otherwise null.

    A dropped leading zero is restored; with `gather_states`, which returns the states of some
    rows, only in `_LEADING_ZERO_STATES`.

    >>> parse_zip_numbers(pl.Series(["02139-4307", "2139", "100011234", "KT207NS"])).to_list()
    [2139, 2139, 10001, None]
    """
    numbers = scanner.parse_zip_codes(arrow.get_string_views(codes)[0])
    is_valid = codes.is_not_null().to_numpy() if codes.has_nulls() else None
    failed_indices = np.flatnonzero(numbers < 0 if is_valid is None else (numbers < 0) & is_valid)
    result = arrow.wrap_numbers(numbers, is_valid).alias(codes.name)
    if not len(failed_indices):
        return result
    code = pl.col("code").str.strip_chars()
    needs_zero = code.str.contains(r"^\d{4}(-?\d{4})?$")
    if gather_states:
        state = pl.lit(gather_states(failed_indices)).str.strip_chars()
        needs_zero &= state.is_in(_LEADING_ZERO_STATES)
    padded_code = pl.when(needs_zero).then("0" + code).otherwise(code)
    zip_number = padded_code.str.extract(r"^([0-9]{5})([- ]?\d{4})?$").cast(pl.Int32)
    reparsed = codes.gather(failed_indices).to_frame("code").select(zip_number).to_series()
    return result.scatter(failed_indices, reparsed)


def format_zip_codes(zip_number: pl.Expr, digit_count: int = 5) -> pl.Expr:
    """Return the first `digit_count` digits of each five-digit ZIP code as text."""

    def format_codes(numbers: pl.Series) -> pl.Series:
        return (numbers // int(10 ** (5 - digit_count))).cast(pl.String).str.zfill(digit_count)

    return zip_number.map_batches(
        lambda numbers: map_distinct(numbers, format_codes), pl.String, is_elementwise=True
    )
