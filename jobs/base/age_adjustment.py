"""`--age-adjust`: direct standardization to the 2000 US standard population."""

import itertools
from functools import cached_property

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.engine.conditions import parse_conjuncts
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Column

AGE = make_internal_name("age")
_BAND_STARTS = [18, 45, 65]
_TOP_AGE = 80  # It stands for all older ages too.
_AGES = np.arange(_BAND_STARTS[0], _TOP_AGE + 1)
# Thousands of people, by the first age of each group (Klein and Schoenborn, "Age adjustment using
# the 2000 projected U.S. population", 2001, table 1).
_STANDARD_POPULATION = {
    18: 8001,
    20: 18257,
    25: 17722,
    30: 19511,
    35: 22180,
    40: 22479,
    45: 19806,
    50: 17224,
    55: 13307,
    60: 10654,
    65: 9410,
    70: 8726,
    75: 7415,
    80: 4900 + 4259,
}
# The first age of each code, from 1, of the survey's age groups.
_FIVE_YEAR_STARTS = [18, *range(25, _TOP_AGE + 1, 5)]
_GROUP_STARTS = {
    "age_group": _FIVE_YEAR_STARTS,
    "_AGEG5YR": _FIVE_YEAR_STARTS,
    "_AGE65YR": [18, 65],
    "_AGE_G": [18, 25, 35, 45, 55, 65],
}


class AgeAdjustment(OptionGroup):
    """The bands are 18–44, 45–64, and 65 and over, cut to the ages that `--where` admits."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        text = "adjust to the ages of the 2000 US standard population that --where admits"
        job.option("--age-adjust", action="store_true", help=text)

    def build_columns(self) -> dict[str, Column]:
        return {AGE: Column("age", "number")} if self.options.age_adjust else {}

    def build_band_indexes(self) -> pl.Expr:
        """Return each row's index into `list_band_shares`."""
        later_starts = [ages[0] for ages in self._bands[1:]]
        is_past = [(pl.col(AGE) >= int(start)).cast(pl.Int32) for start in later_starts]
        return pl.sum_horizontal(pl.col(AGE).is_null().cast(pl.Int32), *is_past)

    def list_band_shares(self) -> list[float]:
        """Return the shares of the standard population, to four decimals as published."""
        groups = itertools.pairwise([*_STANDARD_POPULATION, _TOP_AGE + 1])
        size_by_age = {
            age: _STANDARD_POPULATION[start] / (end - start)
            for start, end in groups
            for age in range(start, end)
        }
        sizes = np.array([sum(size_by_age[age] for age in ages) for ages in self._bands])
        shares = np.round(sizes / sizes.sum(), 4)
        return [float(share) for share in shares / shares.sum()]

    def build_notes(self) -> list[str]:
        if not self.options.age_adjust:
            return []
        if sum(map(len, self._bands)) == len(_AGES):
            return ["Age-adjusted to the 2000 US standard."]
        bands = [
            f"{ages[0]}{'+' if ages[-1] == _TOP_AGE else f'–{ages[-1]}'}: {share:.4f}"
            for ages, share in zip(self._bands, self.list_band_shares(), strict=True)
        ]
        return [f"Age-adjusted to the 2000 US standard for these ages ({', '.join(bands)})."]

    @cached_property
    def _bands(self) -> list[list[int]]:
        """The ages in each band that has any."""
        ages = _AGES[self._flag_admitted_ages()]
        ages = ages if len(ages) else _AGES
        band_numbers = np.searchsorted(_BAND_STARTS, ages, "right")
        return [ages[band_numbers == number].tolist() for number in np.unique(band_numbers)]

    def _flag_admitted_ages(self) -> np.ndarray:
        """Return whether each of `_AGES` meets the parts of `--where` that read only the age."""
        values_by_name = {"age": _AGES, "_AGE80": _AGES, "_IMPAGE": _AGES} | {
            name: np.searchsorted(starts, _AGES, "right") for name, starts in _GROUP_STARTS.items()
        }
        is_admitted = np.ones(len(_AGES), np.bool_)
        where = self.options.where
        for conjunct in parse_conjuncts(where, self.reader, "--where") if where else []:
            columns = conjunct.columns
            names = {key: self.reader.resolve_name(column.name) for key, column in columns.items()}
            if names and set(names.values()) <= values_by_name.keys():
                rows = pl.DataFrame(
                    _convert_ages(pl.Series(key, values_by_name[names[key]]), column)
                    for key, column in columns.items()
                )
                is_true = rows.select(conjunct.build_values().fill_null(False)).to_series()
                is_admitted &= is_true.to_numpy()
        return is_admitted


def _convert_ages(values: pl.Series, column: Column) -> pl.Series:
    """Return integer `values` as a source reads them for `column`."""
    if column.kind == "large_integer":
        return pl.Series(values.name, dtype=pl.Null).clear(len(values))
    return values.cast(pl.String if column.kind == "text" else pl.Float64)
