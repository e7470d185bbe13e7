"""Exact k-nearest-neighbour search."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
lazy from scipy.spatial.distance import cdist

from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.state import State, partition_rows

_TILE_QUERIES, _TILE_POINTS = 128, 8192  # The shape of one tile of the distance matrix.
type Pairs = tuple[Indexes, Indexes, Floats]  # Query indexes, point indexes and distances.


class NearestRows(State):
    """For each `query`, the `k` rows of least `distance`, with their `row` numbers and `value`s.

    `rows` is sorted by query, distance and row number, so ties go to the lower row number.

    >>> points, queries = np.array([[0.0], [5.0], [2.0]]), np.array([[4.0]])
    >>> values = np.array([7, 8, 9])
    >>> NearestRows.from_points(points, np.arange(3), values, queries, 2, np.ones(1)).rows.rows()
    [(0, 1.0, 1, 8), (0, 2.0, 2, 9)]
    """

    k: int
    rows: pl.DataFrame

    @classmethod
    def from_points(
        cls,
        points: Floats,
        row_numbers: Indexes,
        values: np.ndarray,
        queries: Floats,
        k: int,
        scale: Floats,
        distance: str = "euclidean",
    ) -> Self:
        """Search `points`. Differences are divided by `scale`, and `row_numbers` must ascend."""
        batches = [_create_empty_pairs()]
        if len(points):
            search = _NeighbourSearch(points, scale, distance, k)
            for start in range(0, len(queries), _TILE_QUERIES):
                query_indexes, point_indexes, distances = search.find_nearest(
                    queries[start : start + _TILE_QUERIES]
                )
                batches.append((query_indexes + start, point_indexes, distances))
        query_indexes, point_indexes, distances = _concatenate_pairs(batches)
        columns = {
            "query": query_indexes,
            "distance": distances,
            "row": row_numbers[point_indexes],
            "value": values[point_indexes],
        }
        return cls(k, pl.DataFrame(columns))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        rows = pl.concat([state.rows for state in states], how="vertical_relaxed")
        rows = rows.sort("query", "distance", "row")
        k = states[0].k
        return cls(k, rows.filter(_compute_ranks(rows["query"].to_numpy()) < k))

    def partition_by_key(self, count: int) -> list[Self]:
        return [self.replace(rows=rows) for rows in partition_rows(self.rows, ["query"], count)]

    def to_matrix(self, column: str, query_count: int) -> np.ndarray:
        """Return `column` as a matrix with a row for each query, nearest first."""
        neighbour_count = len(self.rows) // max(1, query_count)
        return self.rows[column].to_numpy().reshape(query_count, neighbour_count)


class _NeighbourSearch:
    """Excludes most pairs by a fast distance estimate, and computes the rest exactly.

    The exact distance uses only the pair's values, so it is independent of block boundaries.
    """

    def __init__(self, points: Floats, scale: Floats, distance: str, k: int) -> None:
        self.points = points
        self.scale = scale
        self.distance = distance
        self.k = k
        self.origin = np.median(points[:: 1 + len(points) // 256], axis=0)
        self.scaled_points = np.ascontiguousarray((points - self.origin) / scale)
        self.squared_norms = np.einsum("ij,ij->i", self.scaled_points, self.scaled_points)

    def find_nearest(self, queries: Floats) -> Pairs:
        k = self.k
        nearest = _create_empty_pairs()
        bounds = np.full(len(queries), np.inf)  # Each query's kth distance so far.
        for start in range(0, len(self.points), _TILE_POINTS):
            estimates, errors = self.estimate_distances(queries, slice(start, start + _TILE_POINTS))
            limits = bounds**2 if self.distance == "euclidean" else bounds
            is_candidate = estimates <= (limits + errors)[:, None]
            if np.count_nonzero(is_candidate) > 8 * k * len(queries):
                kth_estimates = np.partition(estimates, k - 1, axis=1)[:, k - 1]
                is_candidate &= estimates <= (kth_estimates + 2 * errors)[:, None]
            query_indexes, offsets = np.divmod(np.flatnonzero(is_candidate), is_candidate.shape[1])
            distances = self.compute_distances(queries, query_indexes, offsets + start)
            is_nearer = distances < bounds[query_indexes]  # Ties go to the earlier point.
            candidates = query_indexes[is_nearer], offsets[is_nearer] + start, distances[is_nearer]
            query_indexes, point_indexes, distances = _concatenate_pairs([nearest, candidates])
            order = np.lexsort((distances, query_indexes))  # Stable: earlier points stay first.
            ranks = _compute_ranks(query_indexes[order])
            top_pairs = order[ranks < k]
            nearest = query_indexes[top_pairs], point_indexes[top_pairs], distances[top_pairs]
            kth_pairs = order[ranks == k - 1]
            bounds[query_indexes[kth_pairs]] = distances[kth_pairs]
        return nearest

    def estimate_distances(self, queries: Floats, tile: slice) -> tuple[Floats, Floats]:
        """Return the estimates (squared, if Euclidean), and each query's bound on their error."""
        width = len(self.scale)
        scaled_queries = (queries - self.origin) / self.scale
        squared_norms = np.einsum("ij,ij->i", scaled_queries, scaled_queries)
        magnitudes = (squared_norms + self.squared_norms[tile].max()) * (width + 8)
        if self.distance == "euclidean":
            estimates = (-2 * scaled_queries) @ self.scaled_points[tile].T
            estimates += self.squared_norms[tile]
            estimates += squared_norms[:, None]
            return estimates, 2e-15 * magnitudes
        if self.distance == "hamming":
            mismatch_fractions = cdist(queries, self.points[tile], "hamming")
            return mismatch_fractions * width, np.full(len(queries), 0.1)
        estimates = cdist(scaled_queries, self.scaled_points[tile], "cityblock")
        return estimates, 2e-15 * width * magnitudes**0.5

    def compute_distances(
        self, queries: Floats, query_indexes: Indexes, point_indexes: Indexes
    ) -> Floats:
        totals = np.zeros(len(query_indexes))
        for column, scale in enumerate(self.scale):
            differences = (
                np.abs(queries[query_indexes, column] - self.points[point_indexes, column]) / scale
            )
            if self.distance == "hamming":
                totals += differences > 0
            else:
                totals += differences**2 if self.distance == "euclidean" else differences
        return np.sqrt(totals) if self.distance == "euclidean" else totals


def _create_empty_pairs() -> Pairs:
    return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)


def _concatenate_pairs(batches: Sequence[Pairs]) -> Pairs:
    query_indexes, point_indexes, distances = zip(*batches, strict=True)
    return np.concatenate(query_indexes), np.concatenate(point_indexes), np.concatenate(distances)


def _compute_ranks(sorted_keys: Indexes) -> Indexes:
    """Return each element's index, from 0, within its run of equal `sorted_keys`."""
    return np.arange(len(sorted_keys)) - np.searchsorted(sorted_keys, sorted_keys)
