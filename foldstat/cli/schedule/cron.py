"""Parsing of a crontab expression, and its conversion to systemd and EventBridge syntax."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass

from foldstat.core.errors import UsageError

_WEEKDAY_NAMES = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]
_MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass
class CronSchedule:
    """A parsed five-field crontab expression.

    >>> weekdays = CronSchedule.from_expression("30 6 * * 1-5")
    >>> weekdays.to_systemd_calendars(), weekdays.to_eventbridge_expression()
    (['Mon,Tue,Wed,Thu,Fri *-*-* 6:30:00'], 'cron(30 6 ? * MON,TUE,WED,THU,FRI *)')
    """

    expression: str
    minutes: str  # This field and the next four are "*" or a comma-separated list.
    hours: str
    days: str
    months: str
    weekdays: str
    # Cron matches a date by `days` or `weekdays`; by both if either field starts with "*".
    matches_either_day_field: bool

    @classmethod
    def from_expression(cls, expression: str) -> CronSchedule:
        """Parse five crontab fields, or a macro such as `@daily`.

        Raises UsageError if `expression` is malformed or matches no date.
        """
        fields = _MACROS.get(expression.strip(), expression).split()
        if len(fields) != 5:
            raise UsageError("--cron takes five fields: minute, hour, day, month and weekday")
        minutes = _parse_field(fields[0], "minute", 0, 59)
        hours = _parse_field(fields[1], "hour", 0, 23)
        days = _parse_field(fields[2], "day", 1, 31)
        months = _parse_field(fields[3], "month", 1, 12, _MONTH_NAMES)
        weekdays = sorted(
            {day % 7 for day in _parse_field(fields[4], "weekday", 0, 7, _WEEKDAY_NAMES)}
        )
        matches_either_day_field = not (fields[2].startswith("*") or fields[4].startswith("*"))
        if not matches_either_day_field and all(
            days[0] > calendar.monthrange(2000, month)[1] for month in months
        ):
            raise UsageError("--cron: those months have no such day, so it would never run")
        if matches_either_day_field and (len(days) == 31 or len(weekdays) == 7):
            days = list(range(1, 32))
            weekdays = list(range(7))
            matches_either_day_field = False
        return cls(
            expression=" ".join(fields),
            minutes=_format_field(minutes, 60),
            hours=_format_field(hours, 24),
            days=_format_field(days, 31),
            months=_format_field(months, 12),
            weekdays=_format_field([_WEEKDAY_NAMES[day] for day in weekdays], 7),
            matches_either_day_field=matches_either_day_field,
        )

    def to_systemd_calendars(self) -> list[str]:
        """Return the OnCalendar values.

        A date must match every component of a value, so `matches_either_day_field` needs two
        values.
        """
        day_fields = [(self.weekdays, self.days)]
        if self.matches_either_day_field:
            day_fields = [(self.weekdays, "*"), ("*", self.days)]
        return [
            f"{weekdays} *-{self.months}-{days} {self.hours}:{self.minutes}:00".removeprefix("* ")
            for weekdays, days in day_fields
        ]

    def to_eventbridge_expression(self) -> str:
        """Return the EventBridge expression, with weekday names because it numbers days from 1.

        Raises UsageError if both `days` and `weekdays` are restricted.
        """
        if "*" not in (self.days, self.weekdays):
            raise UsageError("--cron: EventBridge takes a day of the month or a weekday, not both")
        days, weekdays = (self.days, "?") if self.weekdays == "*" else ("?", self.weekdays.upper())
        return f"cron({self.minutes} {self.hours} {days} {self.months} {weekdays} *)"


def _format_field(values: Sequence[int | str], domain_size: int) -> str:
    return "*" if len(values) == domain_size else ",".join(map(str, values))


def _parse_field(
    field: str, field_name: str, minimum: int, maximum: int, names: list[str] | None = None
) -> list[int]:
    """Return the sorted values that `field` matches, with `names` numbered from `minimum`.

    Raises UsageError if `field` is malformed or outside `minimum` to `maximum`.
    """
    numbers_by_name = {name.lower(): number for number, name in enumerate(names or [], minimum)}
    numeric_field = re.sub(
        "[a-z]+", lambda name: str(numbers_by_name.get(name[0], "?")), field.lower()
    )
    values: set[int] = set()
    for item in numeric_field.split(","):
        range_text = re.sub(r"^\*", f"{minimum}-{maximum}", item)
        match = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2})(?:/([1-9][0-9]?))?)?", range_text)
        if not match or not minimum <= int(match[1]) <= int(match[2] or match[1]) <= maximum:
            raise UsageError(
                f"--cron: {field!r} is no {field_name}; "
                f"write {minimum} to {maximum}, A-B, A,B, * or */N"
            )
        values.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return sorted(values)
