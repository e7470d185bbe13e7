"""An inverted index from items to baskets, and itemset support counting."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.column_names import make_internal_name
from foldstat.reducers.groups import Indexes
from foldstat.reducers.keyed_sums import KeyedSums

BASKETS = make_internal_name("baskets")  # The block-local IDs of the baskets that have an item.
BASKET_COUNT = make_internal_name("size")  # The number of those baskets.
BASKET_SIZE_SUM = make_internal_name("reach")  # The sum of the sizes of those baskets.
ITEM_ID = make_internal_name("number")  # The item ID.
_BLOCK_BASKETS = 1 << 18  # Baskets per block, so that a bit set fits in the CPU cache.


def count_itemsets(item_ids: Indexes, matrix: Any, itemsets: Indexes) -> Indexes:
    """Return the number of baskets that contain each of `itemsets`, sorted rows of item IDs.

    `matrix` is a CSR array with one row for each of `item_ids` and one column per basket.
    """
    used_ids = np.unique(itemsets)
    bit_sets = np.zeros((len(used_ids), -(-matrix.shape[1] // 64)), np.uint64)
    _, indices, rows = np.intersect1d(used_ids, item_ids, assume_unique=True, return_indices=True)
    for index, row in zip(indices, rows, strict=True):
        has_item = np.zeros(bit_sets.shape[1] * 64, bool)
        has_item[matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]] = True
        bit_sets[index] = np.packbits(has_item).view(np.uint64)
    itemsets = np.searchsorted(used_ids, itemsets)
    counts = np.zeros(len(itemsets), np.int64)
    # Itemsets that differ only in their last item share the intersection of their prefix.
    starts = np.flatnonzero(np.diff(itemsets[:, :-1], axis=0, prepend=-1).any(axis=1))
    for start, end in zip(starts, [*starts[1:], len(itemsets)], strict=True):
        prefix_bits = np.bitwise_and.reduce(bit_sets[itemsets[start, :-1]])
        for batch_start in range(start, end, 64):
            batch = slice(batch_start, min(batch_start + 64, end))
            intersections = bit_sets[itemsets[batch, -1]]
            intersections &= prefix_bits
            counts[batch] = np.bitwise_count(intersections).sum(axis=1, dtype=np.uint32)
    return counts


def build_basket_state(
    items: pl.DataFrame, basket_ids: NDArray[Any], item_ids: NDArray[Any], basket_count: int
) -> dict[str, Any]:
    """Return the index blocks and the totals for the pairs of `basket_ids` and `item_ids`.

    `basket_ids` must be sorted. A pair may be repeated.
    """
    starts = np.searchsorted(basket_ids, np.arange(0, max(basket_count, 1), _BLOCK_BASKETS))
    blocks = [
        _build_index_block(items, basket_ids[start:end] & (_BLOCK_BASKETS - 1), item_ids[start:end])
        for start, end in zip(starts, [*starts[1:], len(basket_ids)], strict=True)
    ]
    item_totals = pl.concat([block.drop(BASKETS) for block in blocks])
    return {
        "blocks": (block.drop(BASKET_COUNT, BASKET_SIZE_SUM) for block in blocks),
        "items": KeyedSums(items.columns, item_totals),
        "baskets": KeyedSums([], pl.DataFrame({"n": [basket_count]})),
    }


def _build_index_block(
    items: pl.DataFrame, basket_ids: NDArray[Any], item_ids: NDArray[Any]
) -> pl.DataFrame:
    """Return one row per item that occurs.

    A row has the item's keys, `BASKETS`, `BASKET_COUNT` and `BASKET_SIZE_SUM`.
    """
    # 32-bit keys sort in half the time of 64-bit keys.
    key_type: Any = np.uint32 if len(items) * _BLOCK_BASKETS <= 1 << 32 else np.uint64
    block_size = key_type(_BLOCK_BASKETS)
    keys = item_ids.astype(key_type) * block_size + basket_ids.astype(key_type)
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
    item_ids = keys // block_size
    basket_ids = (keys % block_size).astype(np.int32)
    basket_sizes = np.bincount(basket_ids)[basket_ids]
    pairs = pl.DataFrame({ITEM_ID: item_ids, BASKETS: basket_ids, BASKET_SIZE_SUM: basket_sizes})
    postings = (
        pairs.set_sorted(ITEM_ID).group_by(ITEM_ID).agg(BASKETS, pl.col(BASKET_SIZE_SUM).sum())
    )
    basket_count = pl.col(BASKETS).list.len().cast(pl.Int64).alias(BASKET_COUNT)
    return items[postings[ITEM_ID]].hstack(postings.select(BASKETS, basket_count, BASKET_SIZE_SUM))
