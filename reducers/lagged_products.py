"""Sums of products of a sequence with lagged copies of itself."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from foldstat.reducers.groups import Floats
from foldstat.reducers.state import State


class LaggedProducts(State):
    """The products within each segment, and the boundary values for those between segments.

    >>> first = LaggedProducts.from_segment(np.array([1.0, 2.0]), 0, lags=1)
    >>> second = LaggedProducts.from_segment(np.array([3.0]), 2, lags=1)
    >>> LaggedProducts.merge([second, first]).compute_products().tolist()
    [14.0, 8.0]
    """

    segment_products: Floats  # By lag, from 0.
    boundaries: dict[int, tuple[Floats, Floats]]  # By segment start: its head and tail values.

    @classmethod
    def from_segment(cls, values: Floats, start: int, lags: int) -> Self:
        """Return the state of one segment. `start` is used only to order the segments."""
        boundaries = values[:lags].copy(), values[-lags:].copy()
        return cls(_compute_products(values, lags), {start: boundaries} if len(values) else {})

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        boundaries = {start: pair for state in states for start, pair in state.boundaries.items()}
        return cls(np.sum([state.segment_products for state in states], axis=0), boundaries)

    def compute_products(self) -> Floats:
        """Return Σ xₜ·xₜ₊ₖ for each lag k from 0."""
        lags = len(self.segment_products) - 1
        total = self.segment_products.copy()
        previous_tail = np.zeros(0)
        for _, (head, tail) in sorted(self.boundaries.items()):
            joined_products = _compute_products(np.concatenate([previous_tail, head]), lags)
            total += (
                joined_products
                - _compute_products(previous_tail, lags)
                - _compute_products(head, lags)
            )
            previous_tail = np.concatenate([previous_tail, tail])[-lags:]
        return total

    def get_end_values(self) -> tuple[float, float]:
        """Return the first and the last value of the sequence."""
        return self.boundaries[min(self.boundaries)][0][0], self.boundaries[max(self.boundaries)][
            1
        ][-1]


def _compute_products(values: Floats, lags: int) -> Floats:
    count = len(values)
    return np.array([values[lag:] @ values[: max(0, count - lag)] for lag in range(lags + 1)])
