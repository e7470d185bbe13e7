"""The mergeable state of descriptive survey estimates.

A *cell* holds the records of one stratum that agree in all keys: those of one PSU, or all those
that are PSUs by themselves. Its sums are enough for the variance of any estimate whose score is
w·(a + b·y), where w is the weight, y a numeric variable, and a and b depend only on the keys.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.column_names import make_internal_name
from foldstat.core.key_index import GroupIndexes, index_groups
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
from foldstat.stats.inference import survey
from foldstat.stats.inference.survey import PSU, STRATUM

RECORD_COUNT = make_internal_name("record count")
WEIGHT_SUM = make_internal_name("weight sum")
SQUARED_WEIGHT_SUM = make_internal_name("squared weight sum")
# The results of `survey.compute_stratum_factors`.
CORRECTION = make_internal_name("correction")
CENTRING_FACTOR = make_internal_name("centring factor")
# Of a numeric variable: its mean and scatter under the weights, and under the squared weights.
MEAN = make_internal_name("mean")
SCATTER = make_internal_name("scatter")
SECOND_MEAN = make_internal_name("second mean")
SECOND_SCATTER = make_internal_name("second scatter")
_MAX_SPARSITY = 16


class CellAggregator:
    """Builds states of one block's `rows`. The `keys` that they share are hashed only once.

    `weight` names a column that has no nulls.
    """

    def __init__(self, rows: pl.DataFrame, keys: Sequence[str], weight: str | None) -> None:
        design = survey.add_design_columns(rows)
        self._keys, (self._key_indexes,) = index_groups([design], [*keys, STRATUM, PSU])
        self._weights = rows.get_column(weight).to_numpy() if weight else np.ones(len(rows))

    def aggregate_levels(self, *levels: pl.Series) -> dict[str, Any]:
        """Return the state with the further keys `levels`. A row that lacks one is left out."""
        rows, keys, cells = self._index_cells(levels, levels)
        weights = self._weights[rows]
        sums = [
            pl.Series(name, np.bincount(cells, terms, len(keys)), dtype)
            for name, terms, dtype in (
                (RECORD_COUNT, None, pl.Int64),
                (WEIGHT_SUM, weights, pl.Float64),
                (SQUARED_WEIGHT_SUM, weights**2, pl.Float64),
            )
        ]
        return {"sums": KeyedSums(keys.columns, keys.hstack(sums), grouped=True)}

    def aggregate_numbers(self, values: pl.Series) -> dict[str, Any]:
        """Return the state of a numeric variable. A row that lacks it is left out."""
        rows, keys, cells = self._index_cells([], [values])
        numbers, weights = [values.to_numpy()[rows]], self._weights[rows]
        return {
            "first": Moments.of_groups(numbers, keys, cells, weights),
            "second": Moments.of_groups(numbers, keys, cells, weights**2),
        }

    def _index_cells(
        self, levels: Sequence[pl.Series], required_columns: Sequence[pl.Series]
    ) -> tuple[NDArray[np.intp] | slice, pl.DataFrame, GroupIndexes]:
        """Return the rows that have `required_columns`, the cells' keys, and each row's cell."""
        masks = [
            column.is_not_null().to_numpy() for column in required_columns if column.has_nulls()
        ]
        rows = np.flatnonzero(np.logical_and.reduce(masks)) if masks else slice(None)
        key_tables, codes = [self._keys], [self._key_indexes[rows]]
        for column in levels:
            distinct_levels, indexes = _index_levels(column)
            key_tables.append(distinct_levels)
            codes.append(indexes[rows])
        shape = [max(1, len(table)) for table in key_tables]
        positions = codes[0].astype(np.intp)
        for size, level_codes in zip(shape[1:], codes[1:], strict=True):
            positions = positions * size + level_codes
        if math.prod(shape) <= _MAX_SPARSITY * len(positions):  # Counting is faster than sorting.
            is_filled = np.bincount(positions) > 0
            filled, cells = np.flatnonzero(is_filled), (np.cumsum(is_filled) - 1)[positions]
        else:
            filled, cells = np.unique(positions, return_inverse=True)
        key_indexes = (
            pl.Series(part.astype(np.uint32)) for part in np.unravel_index(filled, shape)
        )
        keys = [
            column[indexes]
            for table, indexes in zip(key_tables, key_indexes, strict=True)
            for column in table
        ]
        return rows, pl.DataFrame(keys), cells.astype(np.int32)


def _index_levels(column: pl.Series) -> tuple[pl.DataFrame, NDArray[Any]]:
    """Return a table of levels, which may include unused ones, and each value's index into it."""
    if column.dtype in (pl.Int32, pl.Int64) and column.count():
        low, high = cast(int, column.min()), cast(int, column.max())
        if high - low < _MAX_SPARSITY:  # Codes need no hashing.
            levels = pl.Series(column.name, range(low, high + 1), column.dtype)
            return levels.to_frame(), column.fill_null(low).to_numpy() - low
    distinct_levels, (indexes,) = index_groups([column.to_frame()], [column.name])
    return distinct_levels, indexes


def tabulate_cells(state: dict[str, Any], units: KeyedSums | None) -> pl.DataFrame:
    """Return a row for each cell of the merged `state`.

    `units` is the merged result of `survey.count_sampling_units`. None stands for a simple random
    sample with no design, in which a proportion p has the binomial variance p(1 − p)/n.
    """
    if "sums" in state:
        cells = state["sums"].totals()
    else:
        first, second = state["first"], state["second"]
        first_columns = {
            RECORD_COUNT: first.n,
            WEIGHT_SUM: first.weight,
            MEAN: first.mean[:, 0],
            SCATTER: first.scatter[:, 0, 0],
        }
        second_columns = {
            SQUARED_WEIGHT_SUM: second.weight,
            SECOND_MEAN: second.mean[:, 0],
            SECOND_SCATTER: second.scatter[:, 0, 0],
        }
        cells = first.table(**first_columns).join(
            second.table(**second_columns),
            first.keys.columns,
            nulls_equal=True,
            maintain_order="left",
        )
    factors = np.ones(len(cells)), np.zeros(len(cells))
    if units is not None:
        factors = survey.compute_stratum_factors(survey.count_psus(units, cells[STRATUM]))
    names = (CORRECTION, CENTRING_FACTOR)
    return pl.DataFrame([*cells, *map(pl.Series, names, factors, strict=True)])


def count_lonely_strata(cells: pl.DataFrame) -> int:
    """Return the number of strata among `cells` that have a single PSU."""
    return cells.filter(pl.col(CENTRING_FACTOR) == 0)[STRATUM].n_unique()
