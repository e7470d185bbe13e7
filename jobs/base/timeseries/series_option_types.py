"""Parsers of the time-series options. Each raises ArgumentTypeError for an invalid value."""

import argparse
from collections.abc import Callable

from foldstat.job import option_types

MAX_STEPS = 10_000
MAX_ORDER = 24


def parse_step_count(text: str) -> int:
    """Parse an integer from 1 to MAX_STEPS."""
    if (value := option_types.parse_positive_integer(text)) > MAX_STEPS:
        raise argparse.ArgumentTypeError(f"the limit is {MAX_STEPS:,}")
    return value


def parse_smoothing_constant(text: str) -> float:
    """Parse a number from 0 to 1."""
    if not 0 <= (value := option_types.parse_number(text)) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return value


def create_order_parser(length: int) -> Callable[[str], tuple[int, ...]]:
    """Return a parser of `length` comma-separated integers from 0 to MAX_ORDER."""
    message = f"give {length} numbers from 0 to {MAX_ORDER}"

    def parse_order(text: str) -> tuple[int, ...]:
        try:
            order = tuple(int(item) for item in text.split(","))
        except ValueError:
            raise argparse.ArgumentTypeError(f"{message}; {text!r} has a non-integer") from None
        if len(order) != length or not all(0 <= value <= MAX_ORDER for value in order):
            raise argparse.ArgumentTypeError(message)
        return order

    return parse_order
