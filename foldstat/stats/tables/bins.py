"""Histogram bin edges."""

import math
from decimal import Decimal

from foldstat.core.errors import UsageError

MAX_BINS = 100_000


def compute_bin_edges(low: float, high: float, bin_count: int, width: float | None) -> list[float]:
    """Return equally spaced edges that cover `low` to `high`. `width` overrides `bin_count`.

    Decimal arithmetic makes an edge of 0.3 equal to a parsed value of 0.3.
    Raises UsageError if there would be more than MAX_BINS bins.

    >>> compute_bin_edges(0, 0.35, 20, 0.1)
    [0.0, 0.1, 0.2, 0.3, 0.4]
    """
    start = Decimal(repr(low))
    span = Decimal(repr(high)) - start
    if width:
        bin_count = max(1, math.ceil(span / Decimal(repr(width))))
        span = bin_count * Decimal(repr(width))
    if bin_count > MAX_BINS:
        raise UsageError(f"that makes {bin_count:,} bins, and the limit is {MAX_BINS:,}")
    edges = sorted({float(start + span * index / bin_count) for index in range(bin_count + 1)})
    return edges if len(edges) > 1 else edges * 2


def floor_to_multiple(value: float, width: float) -> float:
    """Return the largest multiple of `width` that is at most `value`, in decimal arithmetic.

    >>> floor_to_multiple(0.3, 0.1)
    0.3
    """
    step = Decimal(repr(width))
    return min(value, float(math.floor(Decimal(repr(value)) / step) * step))
