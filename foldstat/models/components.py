"""Principal components."""

from typing import ClassVar

import numpy as np
import polars as pl

from foldstat.mappers.source import Column
from foldstat.models.base import MISSING_VALUE_CAUSE, Model, score_usable_rows
from foldstat.models.features import build_coordinate_columns
from foldstat.stats.learning.scaling import Scaling


class ComponentsModel(Model):
    KIND: ClassVar = "components"

    variables: list[str]
    scaling: Scaling
    loadings: list[list[float]]  # A list for each component, with a value for each variable.

    def __post_init__(self) -> None:
        variable_count = len(self.variables)
        if len(self.scaling.centre) != variable_count:
            raise ValueError(
                f"scaling has {len(self.scaling.centre)} values; expected {variable_count}"
            )
        if any(len(component) != variable_count for component in self.loadings):
            raise ValueError(f"each list in loadings must have {variable_count} values")

    def get_input_columns(self) -> dict[str, Column]:
        return build_coordinate_columns(self.variables)

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        def project_rows(rows: pl.DataFrame) -> pl.DataFrame:
            scores = np.array(self.loadings) @ self.scaling.scale_values(rows.to_numpy()).T
            return pl.DataFrame({f"pc{number}": values for number, values in enumerate(scores, 1)})

        conditions = {MISSING_VALUE_CAUSE: pl.any_horizontal(pl.all().is_null())}
        return score_usable_rows(
            block[list(self.get_input_columns())], conditions, project_rows, len(self.variables)
        )
