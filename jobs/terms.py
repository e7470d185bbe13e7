from typing import Any

import polars as pl

from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.jobs.base.text import TermJob
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.ranking import compute_quotient
from foldstat.stats.text.tokeniser import COUNT, TERM
lazy from foldstat.charts import primitives as charts


class Terms(TermJob[KeyedSums]):
    """The commonest words or hashtags in text, JSON lines or a table.

    A word is a run of letters, in lower case. `share` is of all the terms in the group.

    Examples:
      foldstat terms speeches.txt --stop-words common.txt
      foldstat terms messages.jsonl --hashtags
    """

    result_title = "Commonest terms"
    main_column = "count"

    def configure_options(self) -> None:
        self.add_term_options()
        self.grouping = Grouping(self)
        help_text = "only N terms for each group; 0 for all (default: 20)"
        self.ranking = Ranking(self, help_text, type=option_types.parse_count, default=20)

    def columns(self) -> dict[str, Column]:
        return self.grouping.build_columns(["term", "count", "share"]) | self.build_text_column()

    def prepare(self, block: pl.DataFrame) -> KeyedSums:
        keys = self.grouping.names
        return KeyedSums.of(self.tokeniser.count_terms(block, keys), [*keys, TERM], count=COUNT)

    def present(self, state: KeyedSums) -> Result:
        keys = self.grouping.names
        limit = self.ranking.limit
        counts = self.remove_stop_words(state.totals()).rename({TERM: "term"})
        summary = {"terms": counts["count"].sum(), "distinct": counts["term"].n_unique()}
        count = pl.col("count")
        group_total = count.sum().over(keys) if keys else count.sum()
        table = counts.with_columns(share=compute_quotient(count, group_total))
        if limit and not keys:
            table = table.top_k(limit, by=["count", "term"], reverse=[False, True])
        table = sort_by_keys(table.sort("count", "term", descending=[True, False]), keys)
        if limit and keys:
            table = table.filter(pl.int_range(pl.len()).over(keys) < limit)
        notes = []
        if len(table) < len(counts):
            notes.append(f"The top {len(table):,} of {len(counts):,} rows; --top 0 lists all.")
        return Result(summary, notes, terms=table)

    def chart(self, result: Result) -> Any:
        title = f"Commonest {'hashtags' if self.options.hashtags else 'terms'}"
        ranked_terms = result.table.sort("count", descending=True, maintain_order=True)
        return charts.build_ranked_bar_chart(
            ranked_terms,
            [*self.grouping.names, "term"],
            "count",
            title,
            "Occurrences",
            description=result.description,
        )


if __name__ == "__main__":
    Terms.run()
