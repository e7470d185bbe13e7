from typing import Any

import polars as pl

from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.jobs.base.fec_grouping import FecGrouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.mappers.fec.transfers import Spending
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.money import convert_columns_to_dollars, convert_to_dollars
lazy from foldstat.charts.money import build_spending_chart

TYPES_BY_COLUMN = {
    "support": ["24E"],
    "oppose": ["24A"],
    "total": ["24E", "24A"],
    "coordinated": ["24C"],
    "communications": ["24F", "24N"],
}
MONEY_COLUMNS = list(TYPES_BY_COLUMN)


class OutsideSpending(Job[KeyedSums]):
    """Independent spending for and against candidates, in the FEC's itoth or itpas2 file.

    `total` is `support` plus `oppose`. Parties' coordinated spending, and organizations'
    communications to their own members, are apart. Memo rows are estimates, and are left out.

    Examples:
      foldstat outside-spending pas224.zip --top 20
      foldstat outside-spending pas224.zip --recipient 'jane doe' --by spender
    """

    result_title = "Outside spending"
    main_column = "total"
    dollar_columns = (
        "support",
        "oppose",
        "total",
        "coordinated",
        "communications",
        "memo_estimates",
    )
    source = Spending
    subject = "FEC campaign finance"
    reader: Spending

    def configure_options(self) -> None:
        self.grouping = FecGrouping(
            self, "candidate, spender, or any columns", default=["candidate"]
        )
        self.ranking = Ranking(self, "only N rows", self.grouping)

    def columns(self) -> dict[str, Column]:
        keys = self.grouping.build_columns([*MONEY_COLUMNS, "count"])
        return keys | {"cents": Column("cents"), "type": Column("type")}

    def prepare(self, block: pl.DataFrame) -> KeyedSums:
        sums = {
            name: pl.col("cents") * pl.col("type").is_in(types)
            for name, types in TYPES_BY_COLUMN.items()
        }
        return KeyedSums.of(
            self.grouping.add_keys(block), list(self.grouping.keys), **sums, count=1
        )

    def present(self, state: KeyedSums) -> Result:
        totals = state.totals()
        summary = {name: convert_to_dollars(int(totals[name].sum())) for name in MONEY_COLUMNS}
        summary["memo_estimates"] = convert_to_dollars(
            self.context.row_counts.skipped_cents.get("memo", 0)
        )
        totals = self.ranking.rank_rows(totals, list(self.grouping.keys), "total")
        totals = convert_columns_to_dollars(self.grouping.label_keys(totals), MONEY_COLUMNS)
        return Result(summary, spending=totals)

    def chart(self, result: Result) -> Any:
        return build_spending_chart(result.table, self.grouping.names, result.description)


if __name__ == "__main__":
    OutsideSpending.run()
