"""k-means on points in memory: initialisation, Lloyd's algorithm and the silhouette."""

import itertools
from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial.distance import cdist

from foldstat.core.errors import InputError
from foldstat.reducers.cluster_sums import ClusterSums, find_nearest_centres
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.sample import hash_to_uniform, sample_indexes

MAX_ITERATIONS = 1000
MIN_TOLERANCE = 1e-22  # A smaller relative improvement is rounding error: no row was reassigned.
SILHOUETTE_ROWS = 2000


@dataclass
class KmeansFit:
    """Cluster centres, and the sums of the rows assigned to each."""

    centres: Floats
    sums: ClusterSums

    @property
    def within_sum_of_squares(self) -> float:
        """The within-cluster sum of squares."""
        return float(self.sums.squares.sum())

    def compute_next_centres(self) -> Floats:
        """Return the centres after one more iteration."""
        return np.asarray(self.centres + self.sums.compute_centre_shifts())

    def has_converged(self, tolerance: float) -> bool:
        is_fixed_point = np.allclose(self.compute_next_centres(), self.centres, rtol=1e-14, atol=0)
        return is_fixed_point or self.sums.compute_relative_improvement() <= max(
            tolerance, MIN_TOLERANCE
        )

    def reorder_clusters(self, order: Indexes) -> KmeansFit:
        sums = ClusterSums(*(array[order] for array in self.sums.get_field_values().values()))
        return KmeansFit(self.centres[order], sums)


def run_lloyd(points: Floats, centres: Floats, distance: str, tolerance: float) -> KmeansFit:
    """Iterate from `centres` until convergence, or for at most `MAX_ITERATIONS` iterations."""
    for iteration in itertools.count(1):
        fit = KmeansFit(centres, ClusterSums.from_points(points, centres, distance))
        if fit.has_converged(tolerance) or iteration == MAX_ITERATIONS:
            break
        centres = fit.compute_next_centres()
    return fit


def fit_random_starts(
    points: Floats, k: int, start_count: int, seed: int, distance: str, tolerance: float
) -> list[KmeansFit]:
    """Return the distinct fits from `start_count` random initialisations, best first."""
    points = np.asfortranarray(points)
    fits = [
        run_lloyd(points, init_kmeans_plus_plus(points, k, seed, start_index), distance, tolerance)
        for start_index in range(start_count if k > 1 else 1)
    ]
    # The sum of squares is rounded, so that every runner selects the same one of equal fits.
    distinct = {
        (not fit.sums.n.all(), float(f"{fit.within_sum_of_squares:.9e}")): fit
        for fit in reversed(fits)
    }
    return [distinct[key] for key in sorted(distinct)]


def init_kmeans_plus_plus(points: Floats, k: int, seed: int, start_index: int) -> Floats:
    """Return `k` initial centres by greedy k-means++.

    Each centre is the best of a few candidates sampled in proportion to their squared distance.
    Raises InputError if `points` has fewer than `k` distinct rows.
    """

    def compute_squared_distances(index: int) -> Floats:
        deviations = points - points[index]
        return np.asarray(np.einsum("ij,ij->i", deviations, deviations))

    candidate_count = 2 + int(np.log(k))
    uniforms = hash_to_uniform(np.arange(k * candidate_count), seed, stream=100 + start_index)
    uniforms = uniforms.reshape(k, candidate_count)
    centre_indices = [int(uniforms[0, 0] * len(points))]
    min_distances = compute_squared_distances(centre_indices[0])
    for draws in uniforms[1:]:
        cumulative = np.cumsum(min_distances)
        if not cumulative[-1]:
            raise InputError(
                f"{k} clusters need {k} different points, and {len(points):,} rows hold only "
                f"{len(centre_indices)}"
            )
        candidates = np.searchsorted(cumulative, draws * cumulative[-1], side="right").tolist()
        updated_distances = {
            index: np.minimum(min_distances, compute_squared_distances(index))
            for index in candidates
        }
        best_index = min(
            updated_distances, key=lambda index: float(f"{updated_distances[index].sum():.9e}")
        )
        centre_indices.append(best_index)
        min_distances = updated_distances[best_index]
    return points[centre_indices]


def assign_labels(points: Floats, centres: Floats, distance: str) -> Indexes:
    """Return the index of each point's nearest centre."""
    batches = np.array_split(points, 1 + len(points) * len(centres) // (1 << 21))
    labels = [find_nearest_centres(batch.T, centres, distance) for batch in batches]
    return np.concatenate(labels, dtype=int)


def order_by_first_row(labels: Indexes, k: int) -> Indexes:
    """Return the `k` cluster indices in order of first appearance in `labels`."""
    first_rows = np.full(k, len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    return np.argsort(first_rows, kind="stable")


def _compute_distances(points: Floats, distance: str) -> Floats:
    """Return all pairwise distances. Euclidean ones take less time than importing scipy."""
    if distance != "euclidean":
        return np.asarray(cdist(points, points, distance))
    distances = np.empty((len(points), len(points)))
    for index, point in enumerate(points):
        deviations = points - point
        distances[index] = np.einsum("ij,ij->i", deviations, deviations)
    return np.sqrt(distances, out=distances)


def compute_silhouette(points: Floats, labels: Indexes, distance: str, seed: int) -> float | None:
    """Return Rousseeuw's mean silhouette of a sample of at most SILHOUETTE_ROWS points.

    Returns None if the sample has one cluster, or one cluster per point.
    """
    sample_indices = sample_indexes(len(points), SILHOUETTE_ROWS, seed)
    _, labels, sizes = np.unique(labels[sample_indices], return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(labels):
        return None
    is_member = labels[:, None] == np.arange(len(sizes))
    distance_sums = _compute_distances(points[sample_indices], distance) @ is_member
    cohesion = distance_sums[is_member] / np.maximum(sizes[labels] - 1, 1)
    separation = np.where(is_member, np.inf, distance_sums / sizes).min(axis=1)
    widths = (separation - cohesion) / np.maximum(np.maximum(cohesion, separation), 1e-300)
    return float(np.where(sizes[labels] > 1, widths, 0).mean())
