"""The sufficient statistics of one k-means iteration."""

from collections.abc import Sequence
from typing import Self

import numpy as np
lazy from scipy.spatial.distance import cdist

from foldstat.core.key_index import GroupIndexes
from foldstat.reducers import kernels
from foldstat.reducers.groups import Floats
from foldstat.reducers.state import State

_SLICE_CELLS = 1 << 17  # The arrays of one slice fit in the CPU cache.


class ClusterSums(State):
    """For each centre: the row count, the sum of deviations from it, and the sum of squares.

    >>> sums = ClusterSums.from_points(np.array([[0.0], [1.0], [9.0]]), np.array([[0.0], [8.0]]))
    >>> sums.n.tolist(), sums.compute_centre_shifts().tolist(), sums.squares.tolist()
    ([2.0, 1.0], [[0.5], [1.0]], [1.0, 1.0])
    """

    n: Floats
    deviations: Floats
    squares: Floats

    @classmethod
    def from_points(cls, points: Floats, centres: Floats, distance: str = "euclidean") -> Self:
        """Assign each point to its nearest centre. Column-major `points` are fastest."""
        k, width = centres.shape
        centres = np.ascontiguousarray(centres, np.float64)
        counts, deviations, squares = np.zeros(k, np.int64), np.zeros((k, width)), np.zeros(k)
        slice_rows = max(256, _SLICE_CELLS // (k + width))
        for start in range(0, len(points), slice_rows):
            columns = np.asarray(points[start : start + slice_rows].T, np.float64)
            labels = find_nearest_centres(columns, centres, distance)
            kernels.count_rows(labels, counts)
            kernels.add_deviations(labels, columns, centres, deviations, squares)
        return cls(counts.astype(np.float64), deviations, squares)

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        arrays_by_field = zip(*(state.get_field_values().values() for state in states), strict=True)
        return cls(*(np.sum(arrays, axis=0) for arrays in arrays_by_field))

    def compute_centre_shifts(self) -> Floats:
        """Return the vector from each centre to the mean of its rows."""
        return np.asarray(self.deviations / np.maximum(self.n, 1)[:, None])

    def compute_relative_improvement(self) -> float:
        """Return the fraction of `squares` that moving each centre to its mean would remove."""
        total = self.squares.sum()
        return (
            float((self.compute_centre_shifts() * self.deviations).sum() / total) if total else 0.0
        )


def find_nearest_centres(columns: Floats, centres: Floats, distance: str) -> GroupIndexes:
    """Return the index of the centre (a row) that is nearest to each point (a column).

    Ties within rounding error go to the first centre, so that rounding cannot change a label.
    """
    if distance == "euclidean":  # Half the squared distance, less a term that all centres share.
        distances, offsets = -centres @ columns, np.einsum("ij,ij->i", centres, centres) / 2
    else:
        distances, offsets = cdist(centres, columns.T, distance), np.zeros(len(centres))
    labels = np.empty(columns.shape[1], np.int32)
    kernels.find_nearest_rows(np.ascontiguousarray(distances), offsets, labels)
    return labels
