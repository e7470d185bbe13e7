"""Apriori candidate generation and association rules. An itemset is a row of sorted item IDs."""

import itertools
from collections.abc import Iterator, Sequence

import polars as pl

from foldstat.core.errors import UsageError

MAX_CANDIDATES = 5_000_000


def list_item_columns(itemset_size: int) -> list[str]:
    """Return the column names of a table of itemsets, excluding `count`."""
    return [str(index) for index in range(itemset_size)]


def generate_candidates(frequent: pl.DataFrame) -> pl.DataFrame:
    """Return the sorted itemsets with one more item whose subsets are all in `frequent`.

    Raises UsageError if there would be more than MAX_CANDIDATES before pruning.

    >>> generate_candidates(pl.DataFrame({"0": [0, 0, 1, 1], "1": [1, 2, 2, 3], "count": 9})).rows()
    [(0, 1, 2)]
    """
    itemsets = frequent.drop("count")
    columns = list_item_columns(itemsets.width + 1)
    *prefix_columns, last_column, new_column = columns
    prefix_counts = itemsets.group_by(prefix_columns).len()["len"].cast(pl.Int64)
    if (prefix_counts * (prefix_counts - 1) // 2).sum() > MAX_CANDIDATES:
        raise UsageError(
            f"more sets of {len(columns)} items could be frequent than the limit of "
            f"{MAX_CANDIDATES:,}; raise --support, or give --max-size {itemsets.width}"
        )
    extended = itemsets.join(itemsets.rename({last_column: new_column}), on=prefix_columns)
    extended = extended.filter(pl.col(last_column) < pl.col(new_column))
    for _, subset_columns in _iterate_subsets(columns):
        extended = extended.join(
            itemsets, left_on=subset_columns, right_on=itemsets.columns, how="semi"
        )
    return extended.select(columns).sort(columns)


def generate_rules(levels: Sequence[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield every rule with a single-item consequent. `levels` has one table per itemset size.

    The columns are `count`, `lhs_count`, `lhs`, `rhs` and `rhs_count`.
    """
    for subsets, itemsets in itertools.pairwise(levels):
        antecedents = subsets.rename({"count": "lhs_count"})
        for rhs_column, lhs_columns in _iterate_subsets(itemsets.columns[:-1]):
            joined = itemsets.join(
                antecedents, left_on=lhs_columns, right_on=antecedents.columns[:-1]
            )
            yield joined.select(
                "count",
                "lhs_count",
                lhs=pl.concat_list(lhs_columns),
                rhs=rhs_column,
                rhs_count=pl.lit(levels[0]["count"]).gather(pl.col(rhs_column)),
            )


def _iterate_subsets(columns: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each of `columns` with the list of the remaining columns."""
    for excluded in columns:
        yield excluded, [column for column in columns if column != excluded]
