"""A fixed-size set of indexes, stored as bits."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldstat.reducers.state import State


class BitSet(State):
    """A bit for each index below `item_count`, which must be equal in all merged states.

    >>> sets = [BitSet.from_indexes(np.array([0]), 3), BitSet.from_indexes(np.array([2, -1]), 3)]
    >>> BitSet.merge(sets).to_flags().tolist()
    [True, False, True]
    """

    bits: NDArray[np.uint8]
    item_count: int

    @classmethod
    def from_indexes(cls, indexes: NDArray[np.integer], item_count: int) -> Self:
        """Return the set of `indexes`. An index of -1 is ignored."""
        flags = np.zeros(item_count + 1, bool)
        flags[indexes] = True
        return cls(np.packbits(flags[:-1]), item_count)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(np.bitwise_or.reduce([state.bits for state in states]), states[0].item_count)

    def to_flags(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.bits, count=self.item_count).view(bool)
