"""The sampling frequency of a series: set by `--every`, or inferred from its times."""

from decimal import Decimal
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.wire import Record

_MICROSECONDS_PER_DAY = 86_400 * 10**6
_MICROSECONDS_BY_PERIOD = {
    "week": 7 * _MICROSECONDS_PER_DAY,
    "day": _MICROSECONDS_PER_DAY,
    "hour": _MICROSECONDS_PER_DAY // 24,
    "minute": 60 * 10**6,
    "second": 10**6,
}
_MONTHS_BY_PERIOD = {"year": 12, "quarter": 3, "month": 1}
_SEASONAL_PERIODS = {"quarter": 4, "month": 12, "week": 52, "day": 7, "weekday": 5, "hour": 24}
# Polars duration strings. Polars weeks begin on Monday.
POLARS_DURATIONS = {
    "second": "1s",
    "minute": "1m",
    "hour": "1h",
    "day": "1d",
    "week": "1w",
    "month": "1mo",
    "quarter": "1q",
    "year": "1y",
}


class Frequency(Record):
    """Maps times to integer indices counted from `origin`, in steps of `step_size` units.

    `unit` is "month", "month end", "weekday", "microsecond" or "number"; or "uneven", where
    consecutive times have consecutive indices whatever their spacing.
    """

    unit: str
    step_size: float
    origin: pl.DataFrame  # One row, with the column `time`.

    @classmethod
    def from_period(cls, period: str, times: pl.Series) -> Self:
        """Return the frequency named `period`, with the earliest of `times` as its origin."""
        origin = times.sort().head(1).to_frame("time")
        if period in _MONTHS_BY_PERIOD:
            return cls("month", _MONTHS_BY_PERIOD[period], origin)
        return cls("microsecond", _MICROSECONDS_BY_PERIOD[period], origin)

    @classmethod
    def from_times(cls, times: pl.Series) -> Self:
        """Infer the coarsest grid that contains all `times`.

        The unit is "uneven" unless `times` fill at least half of that grid.
        """
        times = times.unique().sort()
        origin = times.head(1).to_frame("time")
        if len(times) < 2:
            return cls("uneven", 1, origin)
        unit = _infer_unit(times)
        offset = cls(unit, 1, origin)._build_offset_expression()
        gaps = np.diff(times.to_frame("time").select(offset).to_series().to_numpy())
        step_size = float(f"{gaps.min():.9g}") if unit == "number" else int(np.gcd.reduce(gaps))
        steps = gaps / step_size
        if np.abs(steps - steps.round()).max() < 1e-6 and steps.sum() < 2 * len(times):
            return cls(unit, step_size, origin)
        return cls("uneven", 1, origin)

    @property
    def name(self) -> str:
        if self.unit == "number":
            return f"{self.step_size:g}"
        if self.unit in ("weekday", "uneven"):
            return self.unit
        sizes = _MICROSECONDS_BY_PERIOD if self.unit == "microsecond" else _MONTHS_BY_PERIOD
        period = next((name for name, size in sizes.items() if not self.step_size % size), "second")
        period_count = self.step_size / sizes[period]
        return period if period_count == 1 else f"{period_count:g} {period}s"

    @property
    def seasonal_period(self) -> int | None:
        """The number of steps in the calendar's seasonal cycle, if there is one."""
        return _SEASONAL_PERIODS.get(self.name)

    def build_index_expression(self) -> pl.Expr:
        """Return the step index of the column `time`."""
        return (self._build_offset_expression() / self.step_size).round().cast(pl.Int64)

    def build_time_expression(self, index: pl.Expr) -> pl.Expr:
        """Return the time at step `index`, or null if the unit is "uneven"."""
        origin = self.origin["time"]
        offset = index * self.step_size
        start = pl.lit(origin.first(), origin.dtype)
        match self.unit:
            case "month" | "month end":
                shifted = start.dt.offset_by(pl.format("{}mo", offset))
                return shifted.dt.month_end() if self.unit == "month end" else shifted
            case "weekday":
                return start.dt.add_business_days(offset)
            case "microsecond":
                return start + pl.duration(microseconds=offset)
            case "number":
                decimal_places = [
                    -int(Decimal(str(number)).as_tuple().exponent)
                    for number in (origin[0], self.step_size)
                ]
                return (start + offset).round(max(0, *decimal_places))
        return pl.lit(None, origin.dtype)

    def _build_offset_expression(self) -> pl.Expr:
        """Return the number of units from `origin` to the column `time`."""
        time = pl.col("time")
        origin = pl.lit(self.origin["time"][0], self.origin["time"].dtype)
        match self.unit:
            case "month" | "month end":
                years = time.dt.year().cast(pl.Int64) - origin.dt.year()
                return years * 12 + time.dt.month() - origin.dt.month()
            case "weekday":
                return pl.business_day_count(origin.dt.date(), time.dt.date()).cast(pl.Int64)
            case "microsecond":
                return (time - origin).dt.total_microseconds()
        return time - origin


def _infer_unit(times: pl.Series) -> str:
    if not times.dtype.is_temporal():
        return "number"
    if times.dt.time().n_unique() > 1:
        return "microsecond"
    if (times == times.dt.month_end()).all():
        return "month end"
    if times.dt.day().n_unique() == 1:
        return "month"
    days = set(times.dt.weekday())
    has_only_business_days = len(days) >= 4 and not days & {6, 7} and times.dt.week().n_unique() > 1
    return "weekday" if has_only_business_days else "microsecond"
