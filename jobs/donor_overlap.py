from typing import Any

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.errors import UsageError
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.jobs.base.ledger import Ledger, LedgerKeys, LedgerTotals, read_column
from foldstat.jobs.base.ranking import Ranking
from foldstat.mappers.fec.contributions import ItemizedGifts
from foldstat.mappers.fec.scope import RECIPIENT_ID_COLUMN
from foldstat.mappers.parsing import zip_codes
from foldstat.passes import JobPlan
from foldstat.stats.tables.money import convert_columns_to_dollars, convert_to_dollars
lazy from foldstat.charts import primitives as charts
lazy from foldstat.engine.description import Description


class DonorOverlap(Job):
    """The donors who gave to each of several recipients, in the FEC's individual contributions.

    A donor is listed if their net to every --recipient is positive. Each recipient has a column,
    named by its ID. Joint fundraising shares count.

    Example:
      foldstat donor-overlap indiv24.zip --recipient 'jane doe' --recipient C00900005
    """

    result_title = "Donors who gave to each recipient"
    main_column = "total"
    source = ItemizedGifts
    subject = "FEC campaign finance"
    reader: ItemizedGifts

    def configure_options(self) -> None:
        self.ranking = Ranking(self, "only N donors")
        self.ledger = Ledger(self, self.build_keys)

    def validate_usage(self) -> None:
        super().validate_usage()
        if len(self.options.recipient or []) < 2:
            raise UsageError("donor-overlap needs --recipient at least twice")

    def build_keys(self) -> LedgerKeys:
        columns = {
            "name": read_column("name"),
            "zip": read_column("zip", "zip_number"),
            "recipient": read_column("recipient", RECIPIENT_ID_COLUMN),
        }
        return LedgerKeys(columns, donor=("name", "zip"), is_per_recipient=True)

    def plan(self) -> JobPlan:
        return self.ledger.plan_totals(self.present, counts_shares=True)

    def present(self, totals: LedgerTotals) -> Result:
        recipient_ids = list(self.reader.side_inputs.recipient_names)
        is_gift = (pl.col("net") > 0) & pl.col("name").is_not_null()
        gifts = totals.table.collect_rows(lambda rows: rows.filter(is_gift))
        amounts = [
            pl.col("net").filter(pl.col("recipient") == recipient_id).sum().alias(recipient_id)
            for recipient_id in recipient_ids
        ]
        shared_gifts = gifts.filter(pl.len().over("name", "zip") == len(recipient_ids))
        donors = shared_gifts.group_by("name", "zip").agg(*amounts, total=pl.col("net").sum())
        summary: dict[str, Any] = {"donors": len(donors)}
        for recipient_id in recipient_ids:
            summary[f"{recipient_id}_donors"] = len(gifts.filter(recipient=recipient_id))
            summary[f"{recipient_id}_shared"] = convert_to_dollars(int(donors[recipient_id].sum()))
        donors = donors.sort(-pl.col("total"), "name", "zip")[: self.ranking.limit]
        spellings = self.ledger.tabulate_spellings(totals, donors.columns, donors)
        donors = donors.with_columns(zip_codes.format_zip_codes(pl.col("zip")))
        donors = convert_columns_to_dollars(donors, [*recipient_ids, "total"])
        return Result(summary, totals.notes, donors=donors, **spellings)

    def chart(self, result: Result) -> Any:
        title = "Donors to each of " + " and ".join(
            self.reader.side_inputs.recipient_names.values()
        )
        axis_title = "Gifts less refunds (US dollars)"
        return charts.build_ranked_bar_chart(
            result.table,
            ["name", "zip"],
            "total",
            title,
            axis_title,
            description=result.description,
        )

    def describe_result(self, result: Result, description: Description) -> None:
        names = self.reader.side_inputs.recipient_names
        for name in (*names, "total"):
            title = names.get(name) or description.get_column(name).title
            description.columns[name] = ColumnDescription(title, "dollars")


if __name__ == "__main__":
    DonorOverlap.run()
