"""QR factors of a model's columns, which avoid the precision loss of sums of squares."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from foldstat.core.errors import InputError
from foldstat.reducers.groups import Floats
from foldstat.reducers.state import MERGE_BYTES, Accumulator, MergeBuffer, State

MAX_COLUMNS = 1000
_CACHED_CELLS = 16_000  # Householder QR is several times faster on slices that fit in cache.


class QRFactor(State):
    """R of the QR decomposition of named columns, so that RᵀR is their cross-product.

    Blocks may have different columns, such as a factor's levels; an absent one is all zeros.

    >>> QRFactor.from_matrix(["x"], np.array([[3.0], [4.0]])).compute_gram(["x"]).round(9).tolist()
    [[25.0]]
    """

    names: list[Any]  # In sorted order.
    factor: Floats
    n: int

    @classmethod
    def from_matrix(cls, names: Sequence[Hashable], matrix: Floats) -> Self:
        return cls(list(names), compute_r_factor(matrix), len(matrix))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        names = sorted({name for state in states for name in state.names})
        validate_column_count(len(names))
        stacked_factors = np.vstack([state.select_columns(names) for state in states])
        return cls(names, compute_r_factor(stacked_factors), sum(state.n for state in states))

    def create_accumulator(self) -> Accumulator[Self]:
        """Buffer few factors: `merge` copies them several times, and its cost is linear in them."""
        return MergeBuffer(MERGE_BYTES)

    def select_columns(self, names: Sequence[Hashable]) -> Floats:
        """Return R's columns `names`, which can replace the data's in a least-squares problem."""
        indexes = {name: index for index, name in enumerate(self.names)}
        padded = np.column_stack([self.factor, np.zeros(len(self.factor))])
        return padded[:, [indexes.get(name, -1) for name in names]]

    def compute_gram(self, names: Sequence[Hashable]) -> Floats:
        columns = self.select_columns(names)
        return np.asarray(columns.T @ columns)


def compute_r_factor(matrix: Floats) -> Floats:
    """Return a square R, padded with zero rows if `matrix` has fewer rows than columns."""
    row_count, width = matrix.shape
    slice_rows = max(4 * width, _CACHED_CELLS // max(1, width))
    if row_count >= 2 * slice_rows:
        remainder_start = row_count - row_count % slice_rows
        slices = matrix[:remainder_start].T.reshape(width, -1, slice_rows).transpose(1, 2, 0)
        factors = np.asarray(np.linalg.qr(slices, mode="r")).reshape(-1, width)
        return compute_r_factor(np.vstack([factors, matrix[remainder_start:]]))
    padding = np.zeros((max(0, width - row_count), width))
    return np.asarray(np.linalg.qr(np.vstack([matrix, padding]), mode="r"))


def validate_column_count(count: int, term_label: str = "a factor") -> None:
    """Raise InputError, naming `term_label` as the likely cause, if `count` exceeds MAX_COLUMNS."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"the model has more than the limit of {MAX_COLUMNS:,} columns; "
            f"is {term_label} an ID, a date, or a number that was read as text?"
        )
