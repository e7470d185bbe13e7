"""Means and totals in the domains (subpopulations) of a survey, with linearized variances."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.column_names import make_internal_name
from foldstat.core.frames import sort_by_keys
from foldstat.core.key_index import index_groups
from foldstat.reducers.groups import Floats, Indexes
from foldstat.stats.inference import survey_cells
from foldstat.stats.inference.survey import PSU, STRATUM
from foldstat.stats.inference.survey_cells import (
    CENTRING_FACTOR,
    CORRECTION,
    RECORD_COUNT,
    SQUARED_WEIGHT_SUM,
    WEIGHT_SUM,
)

_DOMAIN, _CELL = make_internal_name("domain"), make_internal_name("cell")
_MAX_DENSE_VALUES = 1 << 22


class CellValues(NamedTuple):
    """A variable in each cell: its mean, and its mean and scatter under the squared weights."""

    mean: Floats
    second_mean: Floats
    second_scatter: Floats

    @classmethod
    def from_moments(cls, cells: pl.DataFrame) -> Self:
        """Return the numeric variable that `cells` were aggregated with."""
        names = (survey_cells.MEAN, survey_cells.SECOND_MEAN, survey_cells.SECOND_SCATTER)
        return cls(*(cells[name].to_numpy() for name in names))

    @classmethod
    def from_constants(cls, values: NDArray[Any]) -> Self:
        """Return a variable that has one of `values` throughout each cell."""
        return cls(values.astype(np.float64), values.astype(np.float64), np.zeros(len(values)))


class Scores(NamedTuple):
    """The sum of the records' scores in each cell, and the sum of their squares."""

    totals: Floats
    squares: Floats

    def scale_by(self, factors: Floats) -> Scores:
        return Scores(self.totals * factors, self.squares * factors**2)


class Domains:
    """The cells of a survey, grouped by `keys`. Results have one value for each domain.

    Attributes:
        cells: A result of `survey_cells.tabulate_cells`.
        keys: A row for each domain, sorted. It has no columns if there are no keys.
        indexes: Each cell's domain.
        record_counts, weights: The number of records, and the sum of their weights.
    """

    def __init__(self, cells: pl.DataFrame, keys: Sequence[str]) -> None:
        self.cells = cells
        distinct_keys, (indexes,) = index_groups([cells], keys)
        self.count = len(distinct_keys) if keys else int(len(cells) > 0)
        self.keys, self.indexes = distinct_keys, indexes.astype(np.int64)
        if keys:
            sorted_keys = sort_by_keys(distinct_keys.with_row_index(_DOMAIN), keys)
            self.keys = sorted_keys.drop(_DOMAIN)
            self.indexes = np.argsort(sorted_keys[_DOMAIN].to_numpy())[indexes]
        self._is_clustered = cells[PSU].is_not_null().to_numpy()
        self._cell_weights = cells[WEIGHT_SUM].to_numpy()
        self._squared_weights = cells[SQUARED_WEIGHT_SUM].to_numpy()
        self._corrections = cells[CORRECTION].to_numpy()
        self._centring_factors = cells[CENTRING_FACTOR].to_numpy()
        self.record_counts = self.sum_values(cells[RECORD_COUNT].to_numpy()).astype(np.int64)
        self.weights = self.sum_values(self._cell_weights)

    @cached_property
    def df(self) -> Indexes:
        """The number of PSUs minus the number of strata, among the records."""
        psu_counts = self.cells[RECORD_COUNT].to_numpy()
        if self._is_clustered.any():
            psu_counts = np.where(self._is_clustered, self._units.flag_first_cells(), psu_counts)
        return self.sum_values(psu_counts - self._strata.flag_first_cells()).astype(np.int64)

    @cached_property
    def _strata(self) -> _Partition:
        return self._partition_domains([STRATUM])

    @cached_property
    def _units(self) -> _Partition:
        return self._partition_domains([STRATUM, PSU])

    def _partition_domains(self, keys: list[str]) -> _Partition:
        columns = [pl.Series(_DOMAIN, self.indexes), *map(self.cells.get_column, keys)]
        return _Partition(pl.DataFrame(columns), [_DOMAIN, *keys])

    def build_table(self, **columns: NDArray[Any]) -> pl.DataFrame:
        """Return a row for each domain: its keys, then `columns`."""
        return pl.DataFrame({**self.keys.to_dict(), **columns})

    def sum_values(self, values: NDArray[Any]) -> Floats:
        """Return the sums of `values`, which has one for each cell."""
        return np.bincount(self.indexes, values, self.count).astype(np.float64)

    def estimate_totals(self, values: CellValues) -> tuple[Floats, Scores]:
        scores = self._score_deviations(values, np.zeros(self.count))
        return self.sum_values(scores.totals), scores

    def estimate_means(self, values: CellValues) -> tuple[Floats, Scores]:
        means = self.sum_values(self._cell_weights * values.mean) / self.weights
        return means, self._score_deviations(values, means).scale_by(1 / self.weights[self.indexes])

    def compute_variances(self, scores: Scores) -> Floats:
        """Return the variance of each domain's sum of `scores`."""
        # Each cell adds its share of the square of its PSU's total, and of its stratum's total.
        squares = scores.squares
        if self._is_clustered.any():
            psu_squares = scores.totals * self._units.broadcast_sums(scores.totals)
            squares = np.where(self._is_clustered, psu_squares, squares)
        stratum_squares = scores.totals * self._strata.broadcast_sums(scores.totals)
        terms = self._corrections * (squares - self._centring_factors * stratum_squares)
        return self.sum_values(terms).clip(0)

    def compute_combined_variances(
        self, scores: Scores, combinations: Indexes, members: Indexes, coefficients: Floats
    ) -> tuple[Floats, Indexes]:
        """Return the variances of linear combinations of the domains' estimates, and their df.

        Term i adds `coefficients[i]` times the estimate of domain `members[i]` to the combination
        `combinations[i]`. These are numbered from 0, with no gap.
        """
        terms = pl.DataFrame(
            {"combination": combinations, "coefficient": coefficients, _DOMAIN: members}
        )
        cell_domains = pl.DataFrame({_DOMAIN: self.indexes}).with_row_index(_CELL)
        terms = terms.join(cell_domains, _DOMAIN, maintain_order="left_right")
        cell_indexes = terms[_CELL].to_numpy()
        combined = Domains(self.cells[cell_indexes].hstack([terms["combination"]]), ["combination"])
        term_scores = Scores(scores.totals[cell_indexes], scores.squares[cell_indexes])
        term_scores = term_scores.scale_by(terms["coefficient"].to_numpy())
        return combined.compute_variances(term_scores), combined.df

    def compute_covariance(self, scores: Scores) -> Floats:
        """Return the covariance matrix of the domains' sums of `scores`."""
        single_squares = np.where(self._is_clustered, 0, self._corrections * scores.squares)
        covariance = np.diag(self.sum_values(single_squares))
        for keys, factors, sign in (
            ([STRATUM, PSU], self._corrections * self._is_clustered, 1),
            ([STRATUM], self._corrections * self._centring_factors, -1),
        ):
            rows = _Partition(self.cells, keys).indexes
            values = scores.totals * np.sqrt(factors)
            covariance += sign * _compute_gram_matrix(rows, self.indexes, values, self.count)
        return covariance

    def _score_deviations(self, values: CellValues, centres: Floats) -> Scores:
        """Return the scores w·(y − c), where c is the one of `centres` for the record's domain."""
        cell_centres = centres[self.indexes]
        return Scores(
            self._cell_weights * (values.mean - cell_centres),
            values.second_scatter
            + self._squared_weights * (values.second_mean - cell_centres) ** 2,
        )


class _Partition:
    """The cells, grouped by `keys`."""

    def __init__(self, cells: pl.DataFrame, keys: Sequence[str]) -> None:
        _, (indexes,) = index_groups([cells], keys)
        self.indexes = indexes.astype(np.int64)

    def broadcast_sums(self, values: Floats) -> Floats:
        """Return, for each cell, the sum of `values` in its group."""
        return np.bincount(self.indexes, values).astype(np.float64)[self.indexes]

    def flag_first_cells(self) -> Indexes:
        """Return 1 for one cell of each group, and 0 for the others."""
        return pl.Series(self.indexes).is_first_distinct().cast(pl.Int64).to_numpy()


def _compute_gram_matrix(rows: Indexes, columns: Indexes, values: Floats, width: int) -> Floats:
    """Return AᵀA for the sparse matrix A, whose entries at equal positions add up."""
    gram_matrix = np.zeros((width, width))
    batch_rows = max(1, _MAX_DENSE_VALUES // width)
    batches = np.where(values != 0, rows // batch_rows, -1)
    for batch in np.unique(batches[batches >= 0]):
        is_member = batches == batch
        batch_row_indexes = rows[is_member] % batch_rows
        size = (batch_row_indexes.max() + 1) * width
        positions = batch_row_indexes * width + columns[is_member]
        dense = np.bincount(positions, values[is_member], size).reshape(-1, width)
        gram_matrix += dense.T @ dense
    return gram_matrix
