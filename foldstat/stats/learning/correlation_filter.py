"""Feature selection by pairwise correlation."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldstat.reducers.groups import Floats


def find_redundant_columns(
    correlations: Floats, names: Sequence[str], cutoff: float
) -> pl.DataFrame:
    """Return the columns to drop, in order, so that no |r| exceeds `cutoff`.

    Each step takes the most correlated pair, and drops the column with the larger mean |r|
    against the remaining columns. On a tie it drops the later column.

    >>> r = np.array([[1, 0.9, 0.5], [0.9, 1, 0.1], [0.5, 0.1, 1]])
    >>> find_redundant_columns(r, "abc", 0.8).rows()
    [('a', 'b', 0.9, 0.7)]
    """
    # Rounded, so that ties do not depend on how the input was split.
    magnitudes = np.abs(np.nan_to_num(correlations)).round(12)
    np.fill_diagonal(magnitudes, 0)
    rows: list[tuple[str, str, float, float]] = []
    while magnitudes.max() > cutoff:
        first, second = divmod(int(magnitudes.argmax()), len(names))
        means = (magnitudes.sum(axis=1) / (len(names) - len(rows) - 1)).round(11)
        dropped, other = (first, second) if means[first] > means[second] else (second, first)
        rows.append((names[dropped], names[other], correlations[dropped, other], means[dropped]))
        magnitudes[dropped] = magnitudes[:, dropped] = 0
    schema = {"column": str, "close_to": str, "r": float, "mean_abs_r": float}
    return pl.DataFrame(rows, schema, orient="row")
