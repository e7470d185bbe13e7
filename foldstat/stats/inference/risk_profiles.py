"""Risks by profile, a combination of categories: pooling of small profiles, and screening."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.spatial.distance import cdist

from foldstat.reducers.groups import Floats

_DISTANCES_PER_BATCH = 4_000_000  # Bounds the memory of a distance matrix.


def encode_profiles(profiles: pl.DataFrame) -> Floats:
    """Return a row of coordinates for each profile.

    Numbers are unchanged. Two different labels, such as two races, are at city-block distance 1.
    """
    coordinates = [
        column.to_dummies().to_numpy() / 2 if column.dtype == pl.String else column.to_numpy()
        for column in profiles
    ]
    return np.column_stack(coordinates).astype(np.float64)


def pool_small_profiles(coordinates: Floats, sums: Floats, is_large: NDArray[np.bool_]) -> Floats:
    """Return `sums`, with the rows of its nearest large profiles added to each small profile's.

    All large profiles at the minimum city-block distance between `coordinates` are added. If no
    profile is large, every value is NaN.
    """
    if not is_large.any():
        return np.full(sums.shape, np.nan)
    pooled_sums = sums.copy()
    small_indices = np.flatnonzero(~is_large)
    batch_count = 1 + len(small_indices) * is_large.sum() // _DISTANCES_PER_BATCH
    for indices in np.array_split(small_indices, batch_count):
        distances = cdist(coordinates[indices], coordinates[is_large], "cityblock")
        is_nearest = distances == distances.min(axis=1, keepdims=True)
        pooled_sums[indices] += is_nearest @ sums[is_large]
    return pooled_sums


def build_threshold_table(
    risks: Floats, case_weights: Floats, non_case_weights: Floats
) -> pl.DataFrame:
    """Return the sensitivity and specificity of `risks > threshold`, for 0.01 to 0.99.

    Each argument has a value for each profile. A profile whose risk is NaN is ignored.
    """
    thresholds = np.arange(1, 100) / 100
    is_positive = risks > thresholds[:, None]
    is_negative = risks <= thresholds[:, None]
    true_positives = is_positive @ case_weights
    true_negatives = is_negative @ non_case_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        sensitivity = true_positives / (true_positives + is_negative @ case_weights)
        specificity = true_negatives / (true_negatives + is_positive @ non_case_weights)
    return pl.DataFrame(
        {"threshold": thresholds, "sensitivity": sensitivity, "specificity": specificity}
    )
