"""Compiled loops that add rows to their groups. `groups` holds each row's group index.

The loops do not check those indexes: they must come from `core.key_index`, and the output arrays
must have an element for every group.
"""

# The Makefile and conftest.py identify kernel sources by the exact line `import cython`.
# ruff: noqa: F401
import cython

from foldstat.reducers.kernel.matrices import add_deviations, add_weighted_gram, find_nearest_rows
from foldstat.reducers.kernel.segments import (
    count_runs,
    distribute_values,
    locate_values,
    sort_short_segments,
)
from foldstat.reducers.kernel.summaries import (
    SUMMARY_COLUMNS,
    add_first_moments,
    add_products,
    center_values,
    compute_sums,
    merge_summaries,
    summarize_values,
)
from foldstat.reducers.kernel.sums import add_floats, add_integers, count_rows, order_rows

__all__ = [
    "SUMMARY_COLUMNS",
    "add_deviations",
    "add_first_moments",
    "add_floats",
    "add_integers",
    "add_products",
    "add_weighted_gram",
    "center_values",
    "compute_sums",
    "count_rows",
    "count_runs",
    "distribute_values",
    "find_nearest_rows",
    "locate_values",
    "merge_summaries",
    "order_rows",
    "sort_short_segments",
    "summarize_values",
]
