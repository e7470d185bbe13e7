"""k nearest neighbours. The model stores the training rows."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from foldstat.mappers.source import Column
from foldstat.models.base import Model
from foldstat.models.features import Features, build_class_predictions
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.nearest import NearestRows

_TIE_BREAKER_COUNT = 10  # The neighbours after the first k that can break a tie between classes.


class NearestNeighboursModel(Model):
    KIND: ClassVar = "neighbours"

    features: Features
    classes: list[str]  # Empty for regression.
    k: int
    distance: Literal["euclidean", "cityblock", "hamming"]
    decay: float  # The neighbour of 0-based rank r has the weight (1 - decay) ** r.
    spread: list[float]  # The scale of each feature.
    points: bytes  # Little-endian doubles, row by row: the features, then the class index or y.

    def __post_init__(self) -> None:
        feature_count = len(self.features.names)
        row_bytes = 8 * (feature_count + 1)
        if len(self.spread) != feature_count:
            raise ValueError(f"spread has {len(self.spread)} values; expected {feature_count}")
        if len(self.points) % row_bytes:
            raise ValueError(
                f"points has {len(self.points)} bytes; expected a multiple of {row_bytes}"
            )
        if self.k < 1:
            raise ValueError(f"k must be at least 1, got {self.k}")
        class_count = len(self.classes)
        if class_count and not np.isin(self.training_matrix[:, -1], range(class_count)).all():
            raise ValueError(f"points has a class index outside 0 to {class_count - 1}")

    @cached_property
    def training_matrix(self) -> Floats:
        return np.frombuffer(self.points, "<f8").reshape(-1, len(self.spread) + 1)

    @property
    def candidate_count(self) -> int:
        """The number of neighbours to find for each query, including the tie breakers."""
        return self.k + _TIE_BREAKER_COUNT if self.classes else self.k

    def get_input_columns(self) -> dict[str, Column]:
        return self.features.get_input_columns()

    def find_neighbours(
        self,
        points: Floats,
        row_numbers: Indexes,
        targets: Floats,
        queries: Floats,
        extra_count: int = 0,
    ) -> NearestRows:
        """Return the `candidate_count + extra_count` nearest of `points` to each of `queries`."""
        count = self.candidate_count + extra_count
        scale = np.array(self.spread)
        return NearestRows.from_points(
            points, row_numbers, targets, queries, count, scale, self.distance
        )

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        def predict_rows(rows: pl.DataFrame) -> pl.DataFrame:
            training = self.training_matrix
            queries = self.features.build_matrix(rows)
            nearest = self.find_neighbours(
                training[:, :-1], np.arange(len(training)), training[:, -1], queries
            )
            return self.predict_from_neighbours(nearest.to_matrix("value", len(queries)), self.k)

        return self.features.score_block(
            block, predict_rows, 8 * self.candidate_count + len(self.classes)
        )

    def predict_from_neighbours(self, targets: Floats, k: int) -> pl.DataFrame:
        """Return each query's prediction from its first `k` neighbours.

        `targets` has a row for each query, with its neighbours' targets in order of distance.
        """
        weights = (1 - self.decay) ** np.arange(k)
        if not len(targets):
            targets = np.zeros((0, k))
        if not self.classes:
            return pl.DataFrame({"prediction": targets[:, :k] @ weights / weights.sum()})
        neighbour_classes = targets.astype(np.int64)
        query_indices = np.arange(len(targets))
        votes = np.zeros((len(targets), len(self.classes)))
        for rank, weight in enumerate(weights):
            votes[query_indices, neighbour_classes[:, rank]] += weight
        has_most_votes = votes >= votes.max(axis=1, keepdims=True) - 1e-12
        # The first tie breaker in a tied class decides, or else the nearest neighbour in one.
        tie_break_order = np.roll(neighbour_classes[:, : k + _TIE_BREAKER_COUNT], -k, axis=1)
        deciding_indices = has_most_votes[query_indices[:, None], tie_break_order].argmax(axis=1)
        class_indices = tie_break_order[query_indices, deciding_indices]
        return build_class_predictions(votes / weights.sum(), class_indices, self.classes)
