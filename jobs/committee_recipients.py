import copy
import re
from typing import Any

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.mappers.fec.transfers import Payments
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.money import convert_columns_to_dollars, convert_to_dollars
lazy from foldstat.charts.money import build_totals_chart, find_party_key

GROUP_KEYS = ["recipient", "giver", "candidate", "party", "lean", "month"]
# For each column of the result, the value of `counted_as` that it sums.
PAYMENT_TYPES = {
    "contributions": "contribution",
    "in_kind": "in kind",
    "transfers": "transfer",
    "refunds": "refund",
}
MONEY_COLUMNS = [*PAYMENT_TYPES, "net"]


class CommitteeRecipients(Job[KeyedSums]):
    """Where a committee's money goes, in the FEC's itoth or itpas2 file.

    Net is contributions, gifts in kind and transfers to affiliates, less refunds. Both sides may
    report a payment, so only one side's reports count. Spending for or against a candidate is
    left out, and so are the memos of joint fundraising.

    Example:
      foldstat committee-recipients oth24.zip --giver C00900004 --committees cm24.zip
    """

    result_title = "Money from committees"
    main_column = "net"
    dollar_columns = ("contributions", "in_kind", "transfers", "refunds", "net")
    source = Payments
    subject = "FEC campaign finance"
    reader: Payments

    def configure_options(self) -> None:
        self.option(
            "--giver",
            type=option_types.parse_names,
            metavar="ID,ID",
            help="only the money of these committees (default: all)",
        )
        self.grouping = Grouping(self, ["recipient"], choices=GROUP_KEYS)
        self.ranking = Ranking(self, "only N rows")

    def resolve_options(self, options: Options) -> Options:
        return copy.replace(options, giver=[giver.upper() for giver in options.giver or []])

    def validate_options(self) -> None:
        for giver in self.options.giver:
            if not re.fullmatch(r"C\d{8}", giver):
                raise UsageError(f"--giver {giver}: give a committee's ID, which is C and 8 digits")

    def list_key_columns(self) -> list[str]:
        """Return the columns of `--by`, each followed by its name column if the source has one."""
        column_types = self.reader.get_column_types()
        candidates = (name for key in self.options.by for name in (key, f"{key}_name"))
        return [name for name in candidates if name in column_types or name in GROUP_KEYS]

    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.list_key_columns(), "giver", "counted_as", "cents"]))

    def skips(self) -> dict[str, pl.Expr]:
        if not self.options.giver:
            return {}
        return {"other giver": ~pl.col("giver").is_in(self.options.giver).fill_null(False)}

    def prepare(self, block: pl.DataFrame) -> KeyedSums:
        cents = pl.col("cents")
        sums = {
            name: cents * (pl.col("counted_as") == payment_type)
            for name, payment_type in PAYMENT_TYPES.items()
        }
        sums["refunds"] = -sums["refunds"]
        return KeyedSums.of(block, self.list_key_columns(), **sums, net=cents, count=1)

    def present(self, state: KeyedSums) -> Result:
        keys = self.options.by
        key_columns = self.list_key_columns()
        labels = [name for name in key_columns if name not in keys]
        # Filers spell a name in many ways. Without a registered name, use the most frequent one.
        spellings = state.totals().sort("count", *labels, descending=[True, *[False] * len(labels)])
        totals = spellings.group_by(keys).agg(
            *(pl.col(name).drop_nulls().first() for name in labels),
            pl.col(*MONEY_COLUMNS, "count").sum(),
        )
        totals = totals.sort("net", *keys, descending=[True, *[False] * len(keys)], nulls_last=True)
        top_rows = totals.select(*key_columns, *MONEY_COLUMNS, "count")[: self.ranking.limit]
        summary = {name: convert_to_dollars(int(totals[name].sum())) for name in MONEY_COLUMNS}
        notes = []
        if self.options.giver and totals.is_empty():
            notes.append("No payment of that committee is here.")
        result = Result(
            summary, notes, recipients=convert_columns_to_dollars(top_rows, MONEY_COLUMNS)
        )
        result.chart_data = totals
        return result

    def chart(self, result: Result) -> Any:
        table = result.table
        keys = [name for key in self.options.by for name in (key, f"{key}_name") if name in table]
        if find_party_key(keys):  # The ranked rows may lack some segments of a bar.
            table = convert_columns_to_dollars(result.chart_data, ["net"])
        axis_title = "Payments less refunds"
        return build_totals_chart(table, keys, result.description, axis_title, self.ranking.limit)


if __name__ == "__main__":
    CommitteeRecipients.run()
