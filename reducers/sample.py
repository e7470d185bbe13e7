"""A seeded random sample of rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from foldstat.core.frames import ROW_NUMBER
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.state import State


class Sample(State):
    """A simple random sample: the `limit` rows with the lowest uniform draws.

    A draw depends on `seed` and on the row's number in the entire input, and not on its values.
    So the splits do not affect the sample, and equal rows are drawn independently.

    >>> block = pl.DataFrame({"x": [5, 5, 5, 7], "row_number": range(4)})
    >>> sample = Sample.merge([Sample.from_block(block[:1], 2), Sample.from_block(block[1:], 2)])
    >>> sample.n, sample.get_sorted_rows().equals(Sample.from_block(block, 2).get_sorted_rows())
    (4, True)
    """

    limit: int
    seed: int
    n: int  # The population's row count.
    rows: pl.DataFrame

    @classmethod
    def from_block(cls, block: pl.DataFrame, limit: int, seed: int = 0, total: int = 0) -> Self:
        """Sample `block`, which must have the column `row_number`.

        If `total`, the row count of all blocks, is passed, rows whose draws are too high for the
        merged sample are dropped first, which is much faster.
        """
        rows = block
        if total > limit:
            # The probability that fewer than `limit` draws are below this is under 1e-15.
            threshold = (limit + 9 * limit**0.5 + 40) / total
            rows = block[
                np.flatnonzero(hash_to_uniform(block[ROW_NUMBER].to_numpy(), seed) < threshold)
            ]
        return cls(limit, seed, len(block), _select_lowest_draws(rows, limit, seed))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        limit = states[0].limit
        seed = states[0].seed
        rows = pl.concat([state.rows for state in states], how="vertical_relaxed")
        return cls(
            limit, seed, sum(state.n for state in states), _select_lowest_draws(rows, limit, seed)
        )

    def get_sorted_rows(self) -> pl.DataFrame:
        """Return the sampled rows in input order."""
        return self.rows.sort(ROW_NUMBER)


def hash_to_uniform(row_numbers: Indexes, seed: int, stream: int = 0) -> Floats:
    """Return a uniform draw from [0, 1) for each row number, by SplitMix64.

    The draws do not depend on any library's version. Those of different `stream`s are independent.
    """
    stream_seed = _mix_bits(_mix_bits(np.array([seed % 2**64], np.uint64)) + np.uint64(stream))
    hashes = _mix_bits(row_numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + stream_seed)
    return np.asarray((hashes >> np.uint64(11)) * 2.0**-53)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _select_lowest_draws(rows: pl.DataFrame, limit: int, seed: int) -> pl.DataFrame:
    if len(rows) <= limit:
        return rows
    row_numbers = rows[ROW_NUMBER].to_numpy()
    return rows[np.lexsort((row_numbers, hash_to_uniform(row_numbers, seed)))[:limit]]


def sample_indexes(row_count: int, limit: int, seed: int) -> Indexes:
    """Return the sorted indexes of a random sample of at most `limit` of `row_count` rows."""
    return np.sort(np.argsort(hash_to_uniform(np.arange(row_count), seed, stream=1))[:limit])
