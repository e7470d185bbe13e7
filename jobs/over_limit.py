from typing import Any

import polars as pl

from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.jobs.base.expressions import ComputedColumn
from foldstat.jobs.base.ledger import Ledger, LedgerKeys, LedgerTotals, read_column
from foldstat.jobs.base.ranking import Ranking
from foldstat.mappers.fec import limits
from foldstat.mappers.fec.contributions import GiftsWithMasters
from foldstat.mappers.fec.masters import NO_CANDIDATE
from foldstat.mappers.parsing import zip_codes
from foldstat.mappers.source import Column
from foldstat.passes import JobPlan
from foldstat.stats.tables.money import convert_columns_to_dollars, convert_to_dollars
lazy from foldstat.charts import primitives as charts

LEADS_NOTE = (
    "These are leads to check, not findings. A gift may since have been refunded, redesignated or "
    "reattributed, and two people may share a name and a ZIP code. Read the filings."
)
_FILING_URL = "https://docquery.fec.gov/cgi-bin/forms/{}/{}/"
_DONOR = ["name", "zip"]
_INPUT_COLUMNS = [
    *("committee", "committee_name", "committee_type", "designation", "candidate"),
    *("candidate_name", "election", "election_year", "year", "cycle", "type", "entity"),
    "other_id",
]


class OverLimit(Job):
    """Donors who gave a recipient more than the law allows, in the FEC's individual contributions.

    A candidate's committees share one limit for each election; parties and PACs have one for each
    year. Amounts are net of refunds, and joint fundraising shares count. The rows are leads to
    check against the filings, whose links are listed.

    Example:
      foldstat over-limit indiv24.zip --recipient 'jane doe'
    """

    result_title = "Gifts above the legal limit: leads to check"
    main_column = "excess"
    dollar_columns = ("net", "limit", "excess")
    source = GiftsWithMasters
    subject = "FEC campaign finance"
    reader: GiftsWithMasters

    def configure_options(self) -> None:
        self.ranking = Ranking(self, "only N rows")
        self.ledger = Ledger(self, self.build_keys)

    def build_keys(self) -> LedgerKeys:
        inputs = {f"input {name}": Column(name, "key") for name in _INPUT_COLUMNS}
        value = {name: pl.col(f"input {name}") for name in _INPUT_COLUMNS}
        is_campaign = limits.flag_campaigns(value["committee_type"], value["designation"])
        has_candidate = is_campaign & (value["candidate"] != NO_CANDIDATE)
        # Older filings give the kind of election without its year.
        election = pl.concat_str(
            value["election"].str.extract("^([A-Z])").fill_null("P"),
            pl.coalesce(
                value["election"].str.extract(r"(\d{4})$"), value["election_year"], value["cycle"]
            ),
        )
        year = pl.coalesce(value["year"], value["cycle"]).cast(pl.String)
        account = limits.build_account(value["type"])
        limit = limits.build_limit(
            value["cycle"],
            value["year"],
            value["committee"],
            value["committee_type"],
            value["designation"],
            account,
        )
        # A candidate may give any amount to their own campaign.
        is_own_money = is_campaign & value["entity"].eq_missing("CAN")
        # A PAC that passes on an earmarked gift names the campaign, whose limit is the one to use.
        campaign_ids = self.reader.side_inputs.list_campaign_ids()
        is_earmarked = (value["type"] == "15E") & value["other_id"].is_in(campaign_ids)
        is_exempt = is_own_money | (~is_campaign & is_earmarked.fill_null(False))
        expressions = {
            "recipient": pl.when(has_candidate)
            .then(value["candidate"])
            .otherwise(value["committee"]),
            "recipient_name": pl.coalesce(
                pl.when(has_candidate).then(value["candidate_name"]), value["committee_name"]
            ),
            "period": pl.when(is_campaign).then(election).otherwise(year),
            "account": account,
            "limit": pl.when(~is_exempt).then(100 * limit),
            "committee": value["committee"],
            "cycle": value["cycle"],
            "is_unknown": value["committee_name"].is_null(),
        }
        columns = {
            name: ComputedColumn(expression, inputs) for name, expression in expressions.items()
        }
        columns |= {name: read_column(name) for name in ("name", "file_number")}
        return LedgerKeys(
            columns | {"zip": read_column("zip", "zip_number")},
            donor=("name", "zip"),
            is_per_recipient=True,
        )

    def plan(self) -> JobPlan:
        return self.ledger.plan_totals(self.present, counts_shares=True)

    def present(self, totals: LedgerTotals) -> Result:
        gifts = totals.table
        limits.validate_cycles(gifts.collect_rows(lambda rows: rows[["cycle"]].unique())["cycle"])

        def find_leads(rows: pl.DataFrame) -> pl.DataFrame:
            """`rows` has all gifts of its donors, since their spellings have been merged."""
            rows = rows.drop_nulls(["limit", "name"])
            periods = rows.group_by(*_DONOR, "recipient", "account", "period").agg(
                pl.col("recipient_name", "limit").max(), pl.col("net", "count").sum()
            )
            return _find_leads(periods)

        leads = gifts.collect_rows(find_leads)
        summary = {"leads": len(leads), "excess": convert_to_dollars(int(leads["excess"].sum()))}
        leads = leads.sort(-pl.col("excess"), *_DONOR, "recipient", "account", "period")[
            : self.ranking.limit
        ]
        spellings = self.ledger.tabulate_spellings(totals, leads.columns, leads)
        rows = gifts.collect_rows(
            lambda part: part.drop_nulls("limit").join(leads, _DONOR, "semi", nulls_equal=True)
        )
        table = _add_filing_links(leads, rows).select(
            "name",
            zip_codes.format_zip_codes(pl.col("zip")),
            *("recipient", "recipient_name", "period", "account", "net", "limit", "excess"),
            *("count", "filings"),
        )
        notes = [LEADS_NOTE, *totals.notes]
        if unknown_cents := totals.sum_net("is_unknown"):
            dollars = convert_to_dollars(unknown_cents)
            notes.append(f"${dollars:,} went to committees that the master file lacks, unchecked.")
        table = convert_columns_to_dollars(table, ["net", "limit", "excess"])
        return Result(summary, notes, leads=table, **spellings)

    def chart(self, result: Result) -> Any:
        labels = ["name", "recipient_name", "period"]
        axis_title = "Above the limit (US dollars)"
        return charts.build_ranked_bar_chart(
            result.table,
            labels,
            "excess",
            result.description.title,
            axis_title,
            description=result.description,
        )


def _find_leads(periods: pl.DataFrame) -> pl.DataFrame:
    """Return the `periods` whose net is above the limit, with their `excess`.

    A refund is often filed under another period than its gift. So a negative net is deducted from
    that donor's excesses at that recipient, the smallest first.
    """
    donor_account = [*_DONOR, "recipient", "account"]
    excess = pl.col("excess")
    leads = periods.with_columns(
        excess=pl.col("net") - pl.col("limit"),
        other_refunds=-pl.col("net").clip(upper_bound=0).sum().over(donor_account),
    )
    leads = leads.filter(excess > 0).sort("excess", "period")
    smaller_excesses = excess.cum_sum().over(donor_account) - excess
    deduction = (pl.col("other_refunds") - smaller_excesses).clip(0)
    return leads.with_columns(pl.col("net", "excess") - deduction).filter(excess > 0)


def _add_filing_links(leads: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `leads` with links to all `filings` that have that donor and that recipient."""
    keys = [*_DONOR, "recipient"]
    link = pl.format(_FILING_URL, "committee", "file_number")
    is_valid = pl.col("file_number").str.contains(r"^\d+$") & pl.col("committee").str.contains(
        r"^\w+$"
    )
    links = (
        rows.join(leads, keys, "semi", nulls_equal=True)
        .group_by(keys)
        .agg(filings=link.filter(is_valid).unique().sort().str.join(" "))
    )
    return leads.join(links, keys, "left", nulls_equal=True, maintain_order="left")


if __name__ == "__main__":
    OverLimit.run()
