"""Formats values as human-readable text."""

import datetime
import math
import re
from collections.abc import Sequence
from typing import Any

from foldstat.core.column_descriptions import Unit

# Control characters, and Unicode's bidirectional embedding, override and isolate characters.
CONTROL_CHARACTER_PATTERN = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# Integers in a column with such a name are identifiers, and get no thousands separator.
_IDENTIFIER_NAME_PATTERN = re.compile(r"(^|_)(years?|cycle|id|line|zip|step|lag)$", re.I)


def sanitize_text(text: str) -> str:
    """Return `text` with tabs and newlines as spaces, and other control characters as U+FFFD."""
    return re.sub(CONTROL_CHARACTER_PATTERN, "\ufffd", re.sub("[\t\n]", " ", text))


def format_value(value: Any, name: str = "") -> str:
    """Return `value` rounded and formatted for display in the column `name`.

    >>> [format_value(value) for value in (1234567, 1234.567, 0.28638229, 2.5e-9, 3.0, None)]
    ['1,234,567', '1,234.57', '0.2864', '2.5e-09', '3', '']
    """
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return str(value) if _IDENTIFIER_NAME_PATTERN.search(name) else f"{value:,}"
        case float() if value.is_integer() and abs(value) < 1e15:
            return format_value(int(value), name)
        case float():
            return f"{value:,.2f}" if 10 <= abs(value) < 1e15 else f"{value:.4g}"
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case list():
            return ", ".join(format_value(item, name) for item in value)
        case dict():
            return ", ".join(f"{key} {format_value(item, key)}" for key, item in value.items())
    return sanitize_text(str(value))


def choose_decimals(values: Sequence[Any], unit: Unit) -> int | None:
    """Return the decimals with which all `values` are shown, or None if each takes its own.

    >>> choose_decimals([12.0, 3.5], "dollars"), choose_decimals([0.0004, 0.0002], "share")
    (2, 3)
    """
    sizes = sorted(abs(value) for value in values if isinstance(value, int | float) and value)
    median_size = sizes[len(sizes) // 2] if sizes else 1
    match unit:
        case "dollars":
            return 2 if any(size % 1 for size in sizes) and median_size < 10_000 else 0
        case "share" | "points":  # Two significant digits, in percent.
            return min(6, max(1, -1 - math.floor(math.log10(median_size))))
        case "count":
            return 0 if median_size >= 100 or not any(size % 1 for size in sizes) else None
        case "p_value":
            return 3
        case "" if any(size % 1 for size in sizes) and sizes[-1] < 1e15:
            # Four significant digits for the median, unless a small value would lose its own.
            max_decimals = max(2, 3 - math.floor(math.log10(median_size)))
            if max_decimals <= 6 and sizes[0] * 10**max_decimals >= 10:
                for decimals in range(1, max_decimals):
                    if all(round(size, decimals) == size for size in sizes):
                        return decimals
                return max_decimals
    return None


def format_quantity(value: Any, unit: Unit, decimals: int | None, name: str = "") -> str:
    """Return `value` in its `unit`. `decimals` is a result of `choose_decimals`.

    >>> format_quantity(-1234.5, "dollars", 2), format_quantity(0.3141, "share", 1)
    ('-$1,234.50', '31.4%')
    """
    if unit in ("year", "identifier") and isinstance(value, int | float):
        return str(value).removesuffix(".0")
    if decimals is None or isinstance(value, bool) or not isinstance(value, int | float):
        return format_value(value, name)
    match unit:
        case "dollars":
            return f"{'-' * (value < 0)}${abs(value):,.{decimals}f}"
        case "share":
            return f"{100 * value:z,.{decimals}f}%"
        case "points":
            return f"{100 * value:z,.{decimals}f}"
        case "p_value" if value < 0.001:
            return "<0.001"
    return f"{value:z,.{decimals}f}"


def format_quantities(values: Sequence[Any], unit: Unit, name: str = "") -> list[str]:
    """Return the values of the column `name` as text, all with the same decimals."""
    decimals = choose_decimals(values, unit)
    return [format_quantity(value, unit, decimals, name) for value in values]


def format_year_ranges(years: list[int]) -> str:
    """Return ascending `years` as text.

    >>> format_year_ranges([2011, 2012, 2013, 2015])
    '2011-2013, 2015'
    """
    firsts = [year for year in years if year - 1 not in years]
    lasts = [year for year in years if year + 1 not in years]
    runs = zip(firsts, lasts, strict=True)
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
