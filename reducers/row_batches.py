"""Batches of a block's rows, sized by the matrix that they become: rows times columns."""

from collections.abc import Callable
from typing import Any

import polars as pl

from foldstat.reducers import state as states

_MAX_MATRIX_CELLS = 1 << 21


def split_row_batches(
    block: pl.DataFrame, column_count: int, max_rows: int = _MAX_MATRIX_CELLS
) -> list[pl.DataFrame]:
    """Return `block` as one or more batches whose matrices of `column_count` columns stay small."""
    batch_rows = max(1, min(max_rows, _MAX_MATRIX_CELLS // max(1, column_count)))
    return list(block.iter_slices(batch_rows)) or [block]


def fold_row_batches(
    block: pl.DataFrame,
    column_count: int,
    build_state: Callable[[pl.DataFrame], Any],
    max_rows: int = _MAX_MATRIX_CELLS,
) -> Any:
    """Return the merge of `build_state` of each of `split_row_batches`.

    A state of `column_count` squared cells can be as large as its batch's matrix, so the states
    are merged as they accumulate.
    """
    batches = split_row_batches(block, column_count, max_rows)
    if len(batches) == 1:
        return states.merge([build_state(batches[0])])
    accumulator = states.NestedAccumulator()
    max_bytes = states.MERGE_BYTES
    for batch in batches:
        accumulator.add(build_state(batch))
        if accumulator.estimate_bytes() > max_bytes:
            accumulator.compact_state()
            max_bytes = max(states.MERGE_BYTES, 2 * accumulator.estimate_bytes())
    return accumulator.build_state()
