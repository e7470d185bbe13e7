"""The variables whose codes hold a unit beside the quantity, such as 203 for three times a week."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foldstat.core.errors import UsageError
from foldstat.mappers.brfss import catalog
from foldstat.mappers.brfss.codes import FloatArray

_METRIC_OFFSET = 9000
_POUNDS_PER_KILOGRAM = 2.20462
# The CDC's own value, in times per day, for the code of "less than once a month".
_RARELY_CODE, _RARELY_PER_DAY = 300, 0.02


class Unit(NamedTuple):
    """`convert` takes the codes of answers, and returns NaN for one that is no quantity."""

    name: str
    convert: Callable[[FloatArray], FloatArray]


def _convert_rates(codes: FloatArray, *factors: float) -> FloatArray:
    """Multiply the last two digits by the factor that the hundreds digit selects, from 1."""
    is_selected = [codes // 100 == digit for digit in range(1, len(factors) + 1)]
    return np.asarray(codes % 100 * np.select(is_selected, factors, np.nan))


def _convert_daily_rates(codes: FloatArray) -> FloatArray:
    rates = _convert_rates(codes, 1, 1 / 7, 1 / 30, 1 / 365)
    return np.where(codes == _RARELY_CODE, _RARELY_PER_DAY, rates)


def _convert_weights(codes: FloatArray) -> FloatArray:
    return np.where(codes < _METRIC_OFFSET, codes, (codes - _METRIC_OFFSET) * _POUNDS_PER_KILOGRAM)


def _convert_heights(codes: FloatArray) -> FloatArray:
    inches = codes // 100 * 12 + codes % 100
    return np.where(codes < _METRIC_OFFSET, inches, (codes - _METRIC_OFFSET) / 2.54)


_UNITS_BY_PATTERN = {
    r"WEIGHT\d": Unit("pounds", _convert_weights),
    r"HEIGHT\d": Unit("inches", _convert_heights),
    r"EXERHMM\d": Unit("minutes", lambda codes: codes // 100 * 60 + codes % 100),
    r"ALCDAY\d": Unit("days in 30", lambda codes: _convert_rates(codes, 30 / 7, 1)),
    r"EXEROFT\d|STRENGTH": Unit("times per week", lambda codes: _convert_rates(codes, 1, 7 / 30)),
    r"(FRUIT|FV|VEGETAB|FRENCHF|POTATOE|SSB|BLDSUGAR|FEETCHK)\w*": Unit(
        "times per day", _convert_daily_rates
    ),
}


def find_unit(name: str) -> Unit | None:
    """Return the unit to which the unit-coded variable `name` is converted, if there is one."""
    units = (unit for pattern, unit in _UNITS_BY_PATTERN.items() if re.fullmatch(pattern, name))
    return next(units, None)


def validate_unit(name: str) -> None:
    """Raise UsageError if the CDC's variable `name` has unit codes that are not converted."""
    is_unit_coded = any(coding.list_ranges("unit_coded") for coding in catalog.list_codings(name))
    if is_unit_coded and not find_unit(name):
        raise UsageError(
            f"the codes of {name} hold a date or a unit, so they are no quantity; "
            f"{name}{catalog.CODE_SUFFIX} has them as written"
        )
