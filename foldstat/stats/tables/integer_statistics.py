"""The sums, minima and maxima of integers, as exact Int64 columns."""

from collections.abc import Sequence

import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.integers import MIN_LARGE_INTEGER, has_large_values
from foldstat.reducers.large_integers import FLOAT_COUNT, MAXIMUM, MINIMUM, ROUNDING_ERROR
from foldstat.reducers.summaries import SUM_PARTS

INTEGER_STATISTICS = ("sum", "min", "max")


def cast_integer_statistics(
    table: pl.DataFrame, large_rows: pl.DataFrame | None, keys: Sequence[str], name: str
) -> pl.DataFrame:
    """Return `table` with its sum, min and max as Int64, if column `name` gives integers.

    `large_rows` are those of a `LargeIntegers` state, if it has any. Large statistics are cast only
    if their rows have the SUM_PARTS. Raises InputError if a statistic exceeds 64 bits.
    """
    statistics = [statistic for statistic in INTEGER_STATISTICS if statistic in table.columns]
    values = pl.col(statistics)
    if not statistics or not all(table.select((values == values.floor()).all()).row(0)):
        return table
    if SUM_PARTS[0] not in table.columns:
        is_exact = not any(has_large_values(table[statistic]) for statistic in statistics)
        return table.with_columns(values.cast(pl.Int64)) if is_exact else table
    exact_table = _join_large_rows(table, large_rows, keys)
    is_large = pl.any_horizontal(values.abs() >= MIN_LARGE_INTEGER)
    has_fractions = (pl.col("cents") % 100 != 0) | (pl.col("remainder") != 0)
    if exact_table.select((is_large & has_fractions | (pl.col(FLOAT_COUNT) > 0)).any()).item():
        return table
    integers = exact_table.select(map(_build_exact_statistic, statistics))
    for column in integers:
        if column.cast(pl.Int64, strict=False).has_nulls():
            raise InputError(
                f"the {column.name} of {name} overflows 64-bit integers; leave it out of --stats, "
                f"or approximate it with --derive 'x=\"{name}\" * 1.0' --of x"
            )
    return table.with_columns(integers.cast(pl.Int64))


def _join_large_rows(
    table: pl.DataFrame, large_rows: pl.DataFrame | None, keys: Sequence[str]
) -> pl.DataFrame:
    if large_rows is None:
        names = (ROUNDING_ERROR, MINIMUM, MAXIMUM, FLOAT_COUNT)
        return table.with_columns(pl.lit(None, pl.Int128).alias(name) for name in names)
    if not keys:
        return table.join(large_rows, how="cross")
    return table.join(large_rows, keys, "left", nulls_equal=True, maintain_order="left")


def _build_exact_statistic(statistic: str) -> pl.Expr:
    def cast_to_integers(floats: pl.Expr) -> pl.Expr:
        return floats.cast(pl.Int128, strict=False)

    rounded = pl.col(statistic)
    if statistic == "sum":
        float_sum = cast_to_integers(pl.col("units")) + cast_to_integers(pl.col("cents")) // 100
        exact = float_sum.fill_null(cast_to_integers(rounded)) + pl.col(ROUNDING_ERROR).fill_null(0)
    else:
        large_extreme = pl.col(MINIMUM if statistic == "min" else MAXIMUM)
        exact = (
            pl.when(rounded.abs() < MIN_LARGE_INTEGER)
            .then(cast_to_integers(rounded))
            .otherwise(large_extreme)
        )
    return exact.alias(statistic)
