"""The base of the jobs that count the co-occurrences of items in baskets.

A first pass stores the baskets in blocks. A block has one row per item, which lists the baskets
that contain it. Later passes read a block as a sparse matrix or as bit sets, and parse no text.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
lazy from scipy import sparse

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.dataset import Dataset
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.text import SUBJECT
from foldstat.mappers.any_input import BasketInput
from foldstat.mappers.formats.text_lines import ITEMS_COLUMN, BasketLines, normalize_cell
from foldstat.mappers.source import Column, Source
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.groups import Indexes
from foldstat.reducers.incidence import IncidenceMatrix, factorize_rows, pack_index_pairs
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.itemsets.baskets import (
    BASKET_COUNT,
    BASKET_SIZE_SUM,
    BASKETS,
    ITEM_ID,
    build_basket_state,
)

_MAX_PAIRS_PER_PASS = 20_000_000  # The approximate maximum number of item pairs in one pass.


class BasketJob(TableJob):
    """A job on baskets: one per line of text, or a table with one row per basket and item.

    A subclass overrides `get_basket_and_item_columns`, `select_pairs` and `plan`.
    """

    source: type[Source] = BasketInput
    subject = SUBJECT

    def get_basket_and_item_columns(self) -> tuple[Sequence[str], Sequence[str]]:
        """Return the source's columns that identify a basket, and those that identify an item."""
        raise NotImplementedError

    @property
    def has_basket_per_line(self) -> bool:
        return isinstance(self.reader, BasketLines)

    def validate_basket_columns(self) -> None:
        """Raise UsageError unless both `--by` and `--of` are set, or only `--baskets`."""
        basket_columns, item_columns = self.get_basket_and_item_columns()
        if self.has_basket_per_line and (basket_columns or item_columns):
            raise UsageError("--by and --of are for a table; with --baskets, a line is a basket")
        if not self.has_basket_per_line and not (basket_columns and item_columns):
            raise UsageError("give --by and --of for a table, or --baskets for a basket a line")

    def columns(self) -> dict[str, Column]:
        if self.has_basket_per_line:
            return {make_internal_name("item 0"): Column(ITEMS_COLUMN)}
        basket_columns, item_columns = self.get_basket_and_item_columns()
        return {
            make_internal_name(f"{role} {index}"): Column(name, "key")
            for role, names in (("basket", basket_columns), ("item", item_columns))
            for index, name in enumerate(names)
        }

    def list_key_columns(self, role: str) -> list[str]:
        """Return the block's columns that identify a `role`: "basket" or "item"."""
        prefix = make_internal_name(f"{role} ")
        return [name for name in self.columns() if name.startswith(prefix)]

    def list_category_columns(self) -> list[str]:
        return [] if self.has_basket_per_line else list(self.columns())

    def prepare(self, block: pl.DataFrame) -> Any:
        if not self.has_basket_per_line:
            return IncidenceMatrix.from_block(
                block, self.list_key_columns("basket"), self.list_key_columns("item")
            )
        baskets = block.to_series()
        raw_cells, cell_codes = factorize_rows(baskets.explode().to_frame())
        cell = normalize_cell(pl.first())
        normalized_cells = raw_cells.select(pl.when(~is_missing_category(cell)).then(cell))
        items, item_id_by_code = factorize_rows(normalized_cells)
        basket_sizes = baskets.list.len().to_numpy()
        basket_ids = np.repeat(np.arange(len(baskets), dtype=np.uint32), basket_sizes)
        if normalized_cells.to_series().has_nulls():  # Short rows are padded with blanks or NA.
            is_nonempty = normalized_cells.to_series().is_not_null().to_numpy()[cell_codes]
            basket_ids = basket_ids[is_nonempty]
            cell_codes = cell_codes[is_nonempty]
        return build_basket_state(items, basket_ids, item_id_by_code[cell_codes], len(baskets))

    def finish(self, state: Any) -> Any:
        if isinstance(state, IncidenceMatrix):
            return build_basket_state(
                state.items, state.group_indexes, state.item_indexes, len(state.groups)
            )
        return state

    def read_baskets(self) -> Plan[tuple[Dataset, pl.DataFrame, int]]:
        """Return the stored blocks, the sorted items and the number of baskets.

        The items have their key columns, BASKET_COUNT and BASKET_SIZE_SUM.
        """
        state = yield self.scan()
        items = sort_by_keys(state["items"].totals(), self.list_key_columns("item"))
        return state["blocks"], items, state["baskets"].totals().item()

    def plan_pair_counts(
        self, blocks: Dataset, items: pl.DataFrame, min_count: int = 1
    ) -> Iterator[Pass]:
        """Yield the passes that count the pairs of `items` that share at least `min_count` baskets.

        Each pass covers a range of `items` whose pairs fit in memory.
        """
        later_item_counts = np.arange(len(items))[::-1]
        max_pair_counts = np.minimum(items[BASKET_SIZE_SUM].to_numpy(), later_item_counts)
        pass_indices = (max_pair_counts.cumsum() - max_pair_counts) // _MAX_PAIRS_PER_PASS
        starts = np.flatnonzero(np.diff(pass_indices, prepend=-1)).tolist() or [0]
        for start, end in zip(starts, [*starts[1:], len(items)], strict=True):
            count_pass = self.count_pairs_in_range(items[start:], start, end - start, min_count)
            yield count_pass.over(blocks)

    @step
    def count_pairs_in_range(
        self, items: pl.DataFrame, first_id: int, range_size: int, min_count: int
    ) -> Pass:
        """Return the pass that pairs each of the first `range_size` of `items` with the later ones.

        In its result, `items` are numbered from `first_id`.
        """

        def prepare(block: pl.DataFrame) -> KeyedSums:
            item_ids, matrix = self.build_incidence_matrix(block, items)
            product = (matrix[: np.searchsorted(item_ids, range_size)] @ matrix.T).tocoo()
            is_pair = product.row < product.col
            cells = pack_index_pairs(item_ids[product.row[is_pair]], item_ids[product.col[is_pair]])
            return KeyedSums(["cell"], pl.DataFrame({"cell": cells, "both": product.data[is_pair]}))

        def finish(state: KeyedSums) -> Any:
            index_a = pl.col("cell") // (1 << 32)
            index_b = pl.col("cell") % (1 << 32)
            basket_counts = pl.lit(items[BASKET_COUNT])
            frequent_cells = state.totals().filter(pl.col("both") >= min_count)
            pairs = frequent_cells.select(
                "both",
                a=index_a + first_id,
                b=index_b + first_id,
                size_a=basket_counts.gather(index_a),
                size_b=basket_counts.gather(index_b),
            )
            return self.select_pairs(pairs)

        return Pass(prepare, [*self.list_key_columns("item"), BASKETS], finish=finish)

    def select_pairs(self, pairs: pl.DataFrame) -> Any:
        """Return a state for one reducer's `pairs`: `a`, `b`, `both`, `size_a` and `size_b`."""
        raise NotImplementedError

    def build_incidence_matrix(
        self, block: pl.DataFrame, items: pl.DataFrame
    ) -> tuple[Indexes, Any]:
        """Return the indices of the `items` that occur in `block`, and their incidence matrix.

        It is a CSR array with one row per index and one column per basket.
        """
        keys = self.list_key_columns("item")
        matches = items[keys].with_row_index(ITEM_ID).join(block, on=keys, maintain_order="left")
        row_ends = matches[BASKETS].list.len().to_numpy().cumsum(dtype=np.int32)
        row_offsets = np.append(np.int32(0), row_ends)
        basket_ids = matches[BASKETS].explode().to_numpy()
        entries = np.ones(len(basket_ids), np.int32)
        shape = (len(matches), int(basket_ids.max(initial=0)) + 1)
        matrix = sparse.csr_array((entries, basket_ids, row_offsets), shape)
        return matches[ITEM_ID].to_numpy().astype(np.int64), matrix


def build_item_label(key_columns: Sequence[str]) -> pl.Expr:
    """Return the values of an item's `key_columns`, joined into one string."""
    return pl.concat_str(key_columns, separator=" · ")
