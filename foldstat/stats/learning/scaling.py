"""Feature scaling, with parameters that are stored in the model."""

from typing import Self

import numpy as np
import polars as pl

from foldstat.core.wire import Record
from foldstat.reducers.groups import Floats
from foldstat.reducers.moments import Moments


class Scaling(Record):
    """The transform (x − centre) / spread. Model files store the field names."""

    centre: list[float]
    spread: list[float]

    def __post_init__(self) -> None:
        if len(self.centre) != len(self.spread):
            raise ValueError(f"spread has {len(self.spread)} values; expected {len(self.centre)}")
        if not all(value > 0 for value in self.spread):
            raise ValueError("every value of spread must be above 0")

    @classmethod
    def from_moments(cls, moments: Moments, kind: str) -> Self:
        """Return the scaling for `moments`: of all rows, or of each class if `kind` is "within".

        A constant column has zero spread, and is only centred.
        """
        centre = np.average(moments.mean, axis=0, weights=moments.weight)
        if kind == "range":
            centre = moments.low[0]
            spread = moments.high[0] - moments.low[0]
        elif kind == "within":
            sums_of_squares = np.diagonal(moments.scatter.sum(axis=0))
            spread = np.sqrt(sums_of_squares / max(1, (moments.n - 1).sum()))
        else:
            spread = moments.std()[0] if kind == "z" else np.ones(len(centre))
        return cls(centre.tolist(), np.where(spread > 0, spread, 1.0).tolist())

    @classmethod
    def from_array(cls, values: Floats, kind: str) -> Self:
        return cls.from_moments(
            Moments.of_array(values, pl.DataFrame(), np.ones(len(values))), kind
        )

    def scale_values(self, values: Floats) -> Floats:
        return np.asarray((values - np.array(self.centre)) / np.array(self.spread))

    def unscale_values(self, values: Floats) -> Floats:
        return np.asarray(values * np.array(self.spread) + np.array(self.centre))
