from collections.abc import Sequence
from typing import Any

import polars as pl

from foldstat.core import memory
from foldstat.core.errors import UsageError
from foldstat.engine.partitioned_table import ResultRows
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.jobs.base.baskets import BasketJob, build_item_label
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.passes import Plan
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.itemsets.baskets import BASKET_COUNT
lazy from foldstat.charts import primitives as charts

MAX_PAIRS = 50_000_000
_SORT_COLUMNS = ["jaccard", "a", "b"]
_SORT_DESCENDING = [True, False, False]


class Similarity(BasketJob):
    """Which sets have the most in common: Jaccard's index and both conditional probabilities.

    Each value of --by has the set of its distinct --of values. With --baskets, each item has the
    set of the baskets that hold it. Pairs that share nothing are not listed.

    Examples:
      foldstat similarity orders.csv --by shop --of customer --min-size 100 --top 50
      foldstat similarity --baskets groceries.txt --min-jaccard 0.1
    """

    result_title = "Most similar pairs"
    main_column = "jaccard"

    default_min_size = 1

    def configure_options(self) -> None:
        self.grouping = Grouping(self, help="the columns that name a set")
        self.option(
            "--of", type=option_types.parse_names, metavar="A,B", help="those that name a member"
        )
        self.add_limit_options()

    def add_limit_options(self) -> None:
        help_text = f"only sets of at least N members (default: {self.default_min_size})"
        self.option(
            "--min-size",
            type=option_types.parse_positive_integer,
            default=self.default_min_size,
            metavar="N",
            help=help_text,
        )
        help_text = "only pairs that are at least this alike"
        self.option(
            "--min-jaccard",
            type=option_types.parse_number,
            default=0.0,
            metavar="J",
            help=help_text,
        )
        self.ranking = Ranking(self, "only N pairs")

    def validate_options(self) -> None:
        self.validate_basket_columns()
        if not 0 <= self.options.min_jaccard <= 1:
            raise UsageError("--min-jaccard must be from 0 to 1")

    def get_basket_and_item_columns(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.options.of, self.options.by

    def plan(self) -> Plan[Result]:
        blocks, all_sets, _ = yield from self.read_baskets()
        compared_sets = all_sets.filter(pl.col(BASKET_COUNT) >= self.options.min_size)
        pairs, overlap_count = ResultRows([]), 0
        for count_pass in self.plan_pair_counts(blocks, compared_sets):
            state = yield count_pass
            pairs = ResultRows.merge([pairs, state["pairs"]])
            overlap_count += state["all"].totals().item()
            if pairs.height > MAX_PAIRS:
                raise UsageError(
                    f"more pairs overlap than the limit of {MAX_PAIRS:,}; "
                    "give --top, --min-jaccard or --min-size"
                )
            if pairs.estimate_bytes() > memory.compute_state_bytes(self.context.memory_limit) // 2:
                pairs = pairs.store_frames(self.context.scratch_directory, (0,))
        label = build_item_label(self.list_key_columns("item"))
        labels = pl.lit(compared_sets.select(label).to_series())

        def sort_pairs(rows: pl.DataFrame) -> pl.DataFrame:
            rows = self.select_top_pairs(rows)
            return rows.sort(_SORT_COLUMNS, descending=_SORT_DESCENDING, maintain_order=True)

        def label_pairs(rows: pl.DataFrame) -> pl.DataFrame:
            labelled_rows = rows.select(
                labels.gather(pl.col("a")).alias("a"),
                labels.gather(pl.col("b")).alias("b"),
                pl.col("size_a", "size_b", "both", "jaccard"),
                p_a_given_b=pl.col("both") / pl.col("size_b"),
                p_b_given_a=pl.col("both") / pl.col("size_a"),
            )
            return self.add_name_columns(labelled_rows)

        unsorted_pairs = self.context.open_table(pairs)
        table: Table
        if self.ranking.limit:
            table = label_pairs(unsorted_pairs.reduce_rows(sort_pairs))
        else:
            table = unsorted_pairs.sort_rows(sort_pairs, label_pairs)
        notes = []
        if len(compared_sets) < len(all_sets):
            notes.append(
                f"{len(compared_sets):,} of {len(all_sets):,} sets are compared: the others have "
                f"fewer than {self.options.min_size:,} members (--min-size)."
            )
        summary = {
            "sets": len(all_sets),
            "compared": len(compared_sets),
            "overlapping_pairs": overlap_count,
        }
        return Result(summary, notes, similarities=table)

    def select_pairs(self, pairs: pl.DataFrame) -> dict[str, Any]:
        jaccard = pl.col("both") / (pl.col("size_a") + pl.col("size_b") - pl.col("both"))
        similar_pairs = pairs.with_columns(jaccard=jaccard).filter(
            pl.col("jaccard") >= self.options.min_jaccard
        )
        return {
            "pairs": ResultRows([self.select_top_pairs(similar_pairs)]),
            "all": KeyedSums([], pl.DataFrame({"n": [len(pairs)]})),
        }

    def select_top_pairs(self, pairs: pl.DataFrame) -> pl.DataFrame:
        limit = self.ranking.limit
        return pairs.bottom_k(limit, by=_SORT_COLUMNS, reverse=_SORT_DESCENDING) if limit else pairs

    def add_name_columns(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Return `pairs`. A subclass may add the display names `name_a` and `name_b`."""
        return pairs

    def chart(self, result: Result) -> Any:
        labels = [pl.coalesce(pl.col(f"^name_{side}$"), side).str.head(28) for side in ("a", "b")]
        pair = pl.concat_str(labels, separator=" and ")
        pairs = result.open_table().map_parts(lambda rows: rows.select("jaccard", pair=pair))
        return charts.build_ranked_bar_chart(
            pairs, ["pair"], "jaccard", "Most alike", "Jaccard's index"
        )


if __name__ == "__main__":
    Similarity.run()
