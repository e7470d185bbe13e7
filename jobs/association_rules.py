import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.baskets import BasketJob, build_item_label
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.groups import Indexes
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.rows import Rows
from foldstat.stats.itemsets import apriori
from foldstat.stats.itemsets.baskets import BASKET_COUNT, BASKETS, count_itemsets
from foldstat.stats.tables.ranking import compute_quotient
lazy from foldstat.charts import primitives as charts


class AssociationRules(BasketJob):
    """What is bought together: rules such as {flour, sugar} → eggs, by descending lift.

    Support is the share of baskets that hold all of a rule's items. Confidence is the share of
    those with its left side that hold its right side too, and lift is that over the right side's
    own share.

    Examples:
      foldstat association-rules --baskets --support 0.01 --confidence 0.5 groceries.txt
      foldstat association-rules orders.csv --by order_id --of product
    """

    result_title = "Association rules"
    main_column = "lift"

    def configure_options(self) -> None:
        self.grouping = Grouping(
            self, help="in a table with a row an item: the columns that name its basket"
        )
        self.option(
            "--of", type=option_types.parse_names, metavar="A,B", help="those that name the item"
        )
        for flag, default in (("--support", 0.01), ("--confidence", 0.5)):
            help_text = f"the least that a rule must have (default: {default})"
            self.option(
                flag,
                type=option_types.parse_number,
                default=default,
                metavar="SHARE",
                help=help_text,
            )
        help_text = "at most N items in a rule (default: any number)"
        self.option(
            "--max-size", type=option_types.parse_positive_integer, metavar="N", help=help_text
        )
        self.ranking = Ranking(self, "only N rules")

    def validate_options(self) -> None:
        self.validate_basket_columns()
        if not 0 < self.options.support <= 1:
            raise UsageError("--support must be above 0 and at most 1, such as 0.05 for 5%")
        if not 0 <= self.options.confidence <= 1:
            raise UsageError("--confidence must be from 0 to 1, such as 0.05 for 5%")
        if self.options.max_size == 1:
            raise UsageError("--max-size must be at least 2, since a rule has two sides")

    def get_basket_and_item_columns(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.options.by, self.options.of

    def plan(self) -> Plan[Result]:
        blocks, all_items, basket_count = yield from self.read_baskets()
        min_count = math.ceil(Fraction(str(self.options.support)) * basket_count)
        items = all_items.filter(pl.col(BASKET_COUNT) >= min_count)
        levels, notes = yield from self.find_frequent_itemsets(blocks, items, min_count)
        labels = items.select(build_item_label(self.list_key_columns("item"))).to_series()

        def format_itemset(column: str) -> pl.Expr:
            label = pl.element().replace_strict(range(len(labels)), labels, return_dtype=pl.String)
            return pl.col(column).list.eval(label).list.join(", ")

        count = pl.col("count")
        support = compute_quotient(count, pl.lit(basket_count))
        side_count_product = pl.col("lhs_count").cast(pl.Float64) * pl.col("rhs_count")
        lift = count.cast(pl.Float64) * basket_count / side_count_product
        rules = (
            pl.concat(apriori.generate_rules(levels))
            .with_columns(support=support, confidence=count / pl.col("lhs_count"), lift=lift)
            .filter(pl.col("confidence") >= self.options.confidence)
            .sort("lift", "count", "lhs", "rhs", descending=[True, True, False, False])
        )
        top_rules = rules[: self.ranking.limit].select(
            format_itemset("lhs"),
            pl.lit(labels).gather(pl.col("rhs")).alias("rhs"),
            pl.col("count", "support", "confidence", "lift"),
        )
        itemsets = (
            pl.concat(
                level.select(items=pl.concat_list(pl.exclude("count")), size=size, count=count)
                for size, level in enumerate(levels, 1)
            )
            .sort("size", "count", "items", descending=[False, True, False])
            .with_columns(format_itemset("items"), support=support)
        )
        if rules.is_empty() and basket_count:
            notes.append("No rule has that much support and confidence.")
        summary = {
            "baskets": basket_count,
            "items": len(all_items),
            "itemsets": len(itemsets),
            "rules": len(rules),
        }
        return Result(summary, notes, rules=top_rules, itemsets=itemsets)

    def find_frequent_itemsets(
        self, blocks: Dataset, items: pl.DataFrame, min_count: int
    ) -> Plan[tuple[list[pl.DataFrame], list[str]]]:
        """Return the itemsets that are in at least `min_count` baskets, one frame per size.

        Also returns the notes: one if `--max-size` stopped the search, else none.
        """
        item_id = pl.int_range(pl.len(), dtype=pl.Int64)
        levels = [items.select(item_id.alias("0"), count=BASKET_COUNT)]
        pair_frames = []
        for count_pass in self.plan_pair_counts(blocks, items, min_count):
            pairs = yield count_pass
            pair_frames.append(pairs.rows)
        levels.append(pl.concat(pair_frames))
        # A frequent itemset of size k + 1 has k + 1 frequent subsets of size k = len(levels).
        while len(levels[-1]) > len(levels):
            if len(levels) == self.options.max_size:
                return levels, [f"Sets of more than {len(levels)} items were not looked for."]
            candidates = apriori.generate_candidates(levels[-1])
            if candidates.is_empty():
                break
            counts = yield self.count_candidates(items, candidates.to_numpy()).over(blocks)
            frequent = counts.totals().filter(pl.col("count") >= min_count)
            levels.append(candidates[frequent["set"]].with_columns(frequent["count"]))
        return levels, []

    def select_pairs(self, pairs: pl.DataFrame) -> Rows:
        return Rows(pairs["a", "b", "both"].rename({"a": "0", "b": "1", "both": "count"}))

    @step
    def count_candidates(self, items: pl.DataFrame, candidates: Indexes) -> Pass:
        """Return the pass that counts the baskets of each itemset, a row of `candidates`."""

        def prepare(block: pl.DataFrame) -> KeyedSums:
            item_ids, matrix = self.build_incidence_matrix(block, items)
            counts = count_itemsets(item_ids, matrix, candidates)
            indices = np.flatnonzero(counts)
            return KeyedSums(["set"], pl.DataFrame({"set": indices, "count": counts[indices]}))

        return Pass(prepare, [*self.list_key_columns("item"), BASKETS])

    def chart(self, result: Result) -> Any:
        rules = result.table.select("lift", rule=pl.format("{} → {}", "lhs", "rhs"))
        return charts.build_ranked_bar_chart(
            rules, ["rule"], "lift", "Rules with the highest lift", "Lift"
        )


if __name__ == "__main__":
    AssociationRules.run()
