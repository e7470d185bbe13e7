"""Sums of arrays of one shape."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from foldstat.reducers.groups import Floats
from foldstat.reducers.state import MERGE_BYTES, Accumulator, MergeBuffer, State


class Sums(State):
    """Named totals, each a number or an array, such as a likelihood and its derivatives.

    >>> Sums.merge([Sums({"a": np.ones(2)}), Sums({"a": np.ones(2)})]).totals["a"].tolist()
    [2.0, 2.0]
    """

    totals: dict[str, Floats]

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        totals: dict[str, Floats] = {}
        with np.errstate(all="ignore"):  # A trial step may overflow; the solver then backtracks.
            for state in states:
                for name, value in state.totals.items():
                    totals[name] = totals.get(name, 0.0) + value
        return cls(totals)

    def create_accumulator(self) -> Accumulator[Self]:
        """Buffer few states, since adding them later saves nothing."""
        return MergeBuffer(MERGE_BYTES)
