"""Hierarchical clustering of points in memory. Merges are stored as a scipy linkage matrix."""

import numpy as np
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial.distance import cdist, pdist

from foldstat.core.errors import InputError
from foldstat.reducers.groups import Floats, Indexes
from foldstat.stats.clustering.kmeans import order_by_first_row


def compute_linkage(points: Floats, linkage: str, distance: str) -> Floats:
    """Return the linkage matrix of `points`. Raises InputError if a distance is undefined."""
    distances = pdist(points, distance)
    if not np.isfinite(distances).all():
        raise InputError("a point has the same value in every column, so it has no correlation")
    if linkage == "centroid" and distance != "euclidean":
        return _compute_centroid_linkage(points, distance)
    return np.asarray(hierarchy.linkage(distances, linkage))


def _compute_centroid_linkage(points: Floats, distance: str) -> Floats:
    """Merge the two clusters with the nearest centroids until one cluster remains.

    scipy's distance update formula is valid only for the Euclidean distance.
    """
    point_count = len(points)
    indices = np.arange(point_count)
    centroids = points.copy()
    distances = cdist(centroids, centroids, distance)
    np.fill_diagonal(distances, np.inf)
    merges = np.zeros((point_count - 1, 4))
    cluster_ids = indices.copy()
    sizes = np.ones(point_count)
    nearest = distances.argmin(axis=1)
    for step in range(point_count - 1):
        first = int(distances[indices, nearest].argmin())
        second = int(nearest[first])
        pair = [first, second]
        merged_size = sizes[pair].sum()
        merges[step] = *sorted(cluster_ids[pair]), distances[first, second], merged_size
        centroids[first] = np.average(centroids[pair], axis=0, weights=sizes[pair])
        cluster_ids[first] = point_count + step
        sizes[first] = merged_size
        sizes[second] = 0
        # A centroid with zero variance is treated as uncorrelated, at distance 1.
        new_distances = np.nan_to_num(cdist(centroids[[first]], centroids, distance)[0], nan=1.0)
        distances[first] = distances[:, first] = np.where(sizes > 0, new_distances, np.inf)
        distances[second] = distances[:, second] = distances[first, first] = np.inf
        is_stale = (sizes > 0) & (np.isin(nearest, pair) | (indices == first))
        nearest[is_stale] = distances[is_stale].argmin(axis=1)
    return merges


def cut_tree(merges: Floats, k: int) -> Indexes:
    """Return each point's cluster before the last k − 1 merges, numbered by first appearance.

    The merge order is used, because the heights of centroid linkage need not be monotonic.

    >>> cut_tree(np.array([[1, 2, 1.0, 2], [0, 3, 2.0, 3]]), 2).tolist()
    [0, 1, 1]
    """
    point_count = len(merges) + 1
    roots = np.arange(2 * point_count - 1)
    for step in reversed(range(point_count - k)):
        roots[merges[step, :2].astype(np.int64)] = roots[point_count + step]
    return renumber_clusters(np.unique(roots[:point_count], return_inverse=True)[1], k)


def renumber_clusters(labels: Indexes, k: int) -> Indexes:
    """Return `labels` with the `k` clusters numbered by first appearance."""
    return np.argsort(order_by_first_row(labels, k))[labels]
