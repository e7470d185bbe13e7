"""Parsers of option values, for the `type` of an option.

Each raises argparse.ArgumentTypeError for invalid text. For a ValueError, argparse would print the
name of the function instead of a message.
"""

import argparse
import csv
import math
import re

from foldstat.core import memory


def parse_names(text: str) -> list[str]:
    """Parse comma-separated, distinct names. A name that contains a comma is in double quotes."""
    try:
        fields = next(csv.reader([text], skipinitialspace=True), [])
    except csv.Error:  # Such as an unquoted line break.
        fields = []
    names = [field.strip() for field in fields]
    if not names or not all(names):
        raise argparse.ArgumentTypeError("give names separated by commas")
    if has_repeated_name(names):
        raise argparse.ArgumentTypeError("a name is repeated")
    return names


def has_repeated_name(names: list[str]) -> bool:
    """Return whether two of `names` are equal, ignoring case."""
    return len({name.lower() for name in names}) < len(names)


def parse_number(text: str) -> float:
    """Parse a finite number."""
    try:
        value = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def parse_probability(text: str) -> float:
    """Parse a number strictly between 0 and 1."""
    if not 0 < (value := parse_number(text)) < 1:
        raise argparse.ArgumentTypeError("must be between 0 and 1, such as 0.95")
    return value


def parse_numbers(text: str) -> list[float]:
    """Parse comma-separated finite numbers."""
    return [parse_number(item) for item in text.split(",")]


def parse_count(text: str) -> int:
    """Parse a non-negative integer."""
    if (value := _parse_integer(text)) < 0:
        raise argparse.ArgumentTypeError("must not be negative")
    return value


def parse_positive_integer(text: str) -> int:
    if (value := _parse_integer(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def parse_seconds(text: str) -> float:
    if not 0.01 <= (value := parse_number(text)) <= 1e8:
        raise argparse.ArgumentTypeError("must be from 0.01 to 100,000,000 seconds")
    return value


def _parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer") from None


def parse_memory_size(text: str) -> int:
    """Parse a size with a unit, in which 1 GB is 1,024 MB.

    >>> parse_memory_size("1.5GB"), parse_memory_size("512 m")
    (1610612736, 536870912)
    """
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([MGT])(?:i?B)?", text.strip(), re.I)):
        raise argparse.ArgumentTypeError("give a size with a unit, such as 800MB or 4GB")
    size = int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2].upper())))
    if size < memory.MIN_LIMIT_BYTES:
        minimum = memory.format_size(memory.MIN_LIMIT_BYTES)
        raise argparse.ArgumentTypeError(f"must be at least {minimum}")
    return size
