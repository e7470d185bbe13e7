"""Cluster centres. A row is assigned to the nearest centre."""

from typing import ClassVar, Literal

import numpy as np
import polars as pl
lazy from scipy.spatial.distance import cdist

from foldstat.mappers.source import Column
from foldstat.models.base import MISSING_VALUE_CAUSE, Model, score_usable_rows
from foldstat.models.features import build_coordinate_columns
from foldstat.stats.learning.scaling import Scaling


class CentresModel(Model):
    KIND: ClassVar = "centres"

    variables: list[str]
    scaling: Scaling
    centres: list[list[float]]  # In scaled coordinates.
    distance: Literal["euclidean", "cityblock", "correlation"]

    def __post_init__(self) -> None:
        variable_count = len(self.variables)
        if not self.centres:
            raise ValueError("centres is empty")
        if len(self.scaling.centre) != variable_count:
            raise ValueError(
                f"scaling has {len(self.scaling.centre)} values; expected {variable_count}"
            )
        if any(len(centre) != variable_count for centre in self.centres):
            raise ValueError(f"each list in centres must have {variable_count} values")

    def get_input_columns(self) -> dict[str, Column]:
        return build_coordinate_columns(self.variables)

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        def assign_clusters(rows: pl.DataFrame) -> pl.DataFrame:
            points = self.scaling.scale_values(rows.to_numpy())
            distances = cdist(points, np.array(self.centres), self.distance)
            assignments = pl.DataFrame(
                {"prediction": distances.argmin(axis=1) + 1, "distance": distances.min(axis=1)}
            )
            return assignments.select(pl.when(pl.col("distance").is_finite()).then(pl.all()))

        conditions = {MISSING_VALUE_CAUSE: pl.any_horizontal(pl.all().is_null())}
        values_per_row = len(self.variables) + len(self.centres)
        return score_usable_rows(
            block[list(self.get_input_columns())], conditions, assign_clusters, values_per_row
        )
