import copy
from typing import Any

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.frames import argsort_rows, sort_by_keys
from foldstat.core.options import Options
from foldstat.engine.partitioned_table import PartitionedTable, ResultRows
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.jobs.base.computed_grouping import WEEKDAYS
from foldstat.jobs.base.fec_grouping import FecGrouping
from foldstat.jobs.base.ledger import Ledger, LedgerKeys, LedgerTotals, read_column
from foldstat.jobs.base.ranking import Ranking
from foldstat.mappers.fec import masters
from foldstat.mappers.fec.contributions import ItemizedGifts
from foldstat.mappers.fec.files import parse_cycle_from_name
from foldstat.mappers.fec.names import NOT_AN_EMPLOYER
from foldstat.passes import JobPlan
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.money import convert_columns_to_dollars, convert_to_dollars
from foldstat.stats.tables.ranking import build_row_number
lazy from foldstat.charts.money import build_totals_chart, find_party_key
lazy from foldstat.engine.description import Description

SUMMARY_KEYS_BY_SKIP_REASON = {
    "conduit": "conduit",
    "candidate": "candidate_own",
    "other": "other_types",
}
# In their order. The first four are always present.
RESULT_COLUMNS = [
    "gross",
    "refunds",
    "net",
    "count",
    "joint_share",
    "donors",
    "unitemized",
    "total",
]
MONEY_COLUMNS = [name for name in RESULT_COLUMNS if name not in ("count", "donors")]
_DONOR_KEYS = (make_internal_name("donor name"), make_internal_name("donor zip"))
_MAX_SORTED_LEVELS = 70  # Enough for the states and territories.
_IS_UNKNOWN = make_internal_name("unknown committee")


class DonorTotals(Job):
    """Who gave most, and to whom, in the FEC's individual contributions.

    Net is gifts less refunds. Conduits' copies of gifts, memos that repeat another row, and
    candidates' own money are left out, and reported in the summary. A donor is a last name, a first
    name and a ZIP code; the table `spellings` lists what was merged.

    Examples:
      foldstat donor-totals indiv24.zip --min-total 25000
      foldstat donor-totals indiv24.zip --recipient 'jane doe' --by state --count-donors
      foldstat donor-totals indiv24.zip --by party,employer --top 20 --within party
    """

    result_title = "Net contributions"
    main_column = "net"
    dollar_columns = (
        "gross",
        "refunds",
        "net",
        "joint_share",
        "unitemized",
        "total",
        "conduit",
        "candidate_own",
        "other_types",
        "memo_duplicates",
    )
    source = ItemizedGifts
    subject = "FEC campaign finance"
    reader: ItemizedGifts

    def configure_options(self) -> None:
        self.grouping = FecGrouping(self, "any columns, or donor", default=["donor"])
        self.ranking = Ranking(self, "only N rows", self.grouping)
        self.option(
            "--min-total",
            affects_state=False,
            type=option_types.parse_number,
            metavar="DOLLARS",
            help="only rows with at least this net",
        )
        self.option(
            "--count-donors", action="store_true", help="add the donors whose net is positive"
        )
        self.option(
            "--summary",
            affects_state=False,
            names_files=True,
            metavar="FILE",
            help="the cycle's webk or weball zip: add each committee's or candidate's unitemized "
            "money, and rank by the total",
        )
        self.ledger = Ledger(self, self.build_keys)

    @property
    def counts_shares(self) -> bool:
        """Whether joint fundraising shares are gifts, as they are without the joint committee's."""
        return bool(self.options.recipient) and self.reader.scope.excludes_joint_gifts

    def resolve_options(self, options: Options) -> Options:
        derived_names = [text.partition("=")[0].strip().lower() for text in options.derive or []]
        by = [name if name.lower() in derived_names else name.lower() for name in options.by]
        return copy.replace(options, by=by)

    def validate_options(self) -> None:
        options = self.options
        self.grouping.validate_names(RESULT_COLUMNS)
        if options.within and not options.top:
            raise UsageError("--within needs --top")
        is_by_recipient = set(options.by) <= {"committee", "candidate"}
        if options.joint and not (is_by_recipient or self.counts_shares):
            raise UsageError(
                "--joint needs one --recipient, or --by committee or candidate: anywhere else, a "
                "share would repeat the gift to the joint committee"
            )
        if options.summary and (options.where or len(options.by) > 1 or not is_by_recipient):
            raise UsageError(
                "--summary holds whole totals, so it needs --by committee (webk) or --by candidate "
                "(weball), and no --where"
            )

    def build_keys(self) -> LedgerKeys:
        grouping = self.grouping
        columns = {name: key.column for name, key in grouping.keys.items()}
        if employer := grouping.find_key("employer"):
            columns[employer] = read_column(employer, "employer_as_filed")
        donor = None
        name_key, zip_key = grouping.find_key("name"), grouping.find_key("zip")
        if "donor" in self.options.by and name_key and zip_key:
            donor = (name_key, zip_key)
        elif self.options.count_donors:
            donor = _DONOR_KEYS
            columns[donor[0]] = read_column(donor[0], "name")
            columns[donor[1]] = read_column(donor[1], "zip_number")
        if self.reader.side_inputs.filers_by_cycle:
            is_unknown = pl.col(_IS_UNKNOWN).is_null()
            columns[_IS_UNKNOWN] = read_column(_IS_UNKNOWN, "committee_name")._replace(
                expression=is_unknown
            )
        inner_names = [name for name in columns if name not in grouping.keys]
        identity = [key for key in (name_key, zip_key) if key] if name_key else []
        return LedgerKeys(columns, donor, employer, inner_names, identity)

    def plan(self) -> JobPlan:
        return self.ledger.plan_totals(self.present, self.counts_shares)

    def present(self, totals: LedgerTotals) -> Result:
        summary = self.build_summary(totals)
        gross = pl.col("net") + pl.col("refunds")
        groups = self.sum_inner_keys(totals).map_parts(lambda rows: rows.with_columns(gross=gross))
        if self.options.summary:  # There is a row for each recipient, so they are few.
            recipients = self.add_unitemized_money(groups.collect_rows(), totals)
            groups = self.context.open_table(ResultRows([recipients]))
        table, shown_rows = self.tabulate_groups(groups)
        spellings = self.ledger.tabulate_spellings(
            totals, groups.get_template().columns, shown_rows
        )
        notes = totals.notes
        if "employer" in self.options.by:
            notes.append("Refunds name no employer, so a firm's net is really its gross.")
        if "joint_share" in groups.get_template() and not self.counts_shares:
            notes.append("joint_share is in no total: the joint committee's net has that money.")
        if unknown_dollars := summary.get("unknown_committees"):
            notes.append(f"${unknown_dollars:,} went to committees that the master file lacks.")
        result = Result(summary, notes, totals=table, **spellings)
        if {"party", "lean"} & set(self.grouping.names):
            result.chart_data = groups
        return result

    def build_summary(self, totals: LedgerTotals) -> dict[str, int | float]:
        cents = {"gross": totals.net + totals.refunds, "refunds": totals.refunds, "net": totals.net}
        for reason, summary_key in SUMMARY_KEYS_BY_SKIP_REASON.items():
            cents[summary_key] = self.context.row_counts.skipped_cents.get(reason, 0)
        cents["memo_duplicates"] = totals.memo_duplicates
        if _IS_UNKNOWN in self.build_keys().columns:
            cents["unknown_committees"] = totals.sum_net(_IS_UNKNOWN)
        return {name: convert_to_dollars(amount) for name, amount in cents.items()}

    def sum_inner_keys(self, totals: LedgerTotals) -> PartitionedTable:
        """Return one row for each group of `--by`, and with `--count-donors` its donors."""
        keys, table = self.build_keys(), totals.table
        if _IS_UNKNOWN in keys.columns:
            flags = table.collect_rows(lambda rows: rows.select(pl.col(_IS_UNKNOWN).any()))
            if flags[_IS_UNKNOWN].any():
                table = _sum_groups(
                    table, [name for name in keys.names if name != _IS_UNKNOWN], keys
                )
        if self.options.count_donors:
            table = table.map_parts(lambda rows: rows.with_columns(donors=pl.col("net") > 0))
            table = _sum_groups(table, list(self.grouping.keys), keys)
        return table

    def tabulate_groups(self, groups: PartitionedTable) -> tuple[Table, pl.DataFrame | None]:
        """Return the result's table, and its rows with internal keys; None if it has all groups."""
        if self.options.min_total is not None:
            min_cents = round(self.options.min_total * 100, 6)
            groups = groups.map_parts(lambda rows: rows.filter(pl.col("net") >= min_cents))
        within_keys = self.ranking.list_within_keys()
        if self.ranking.limit:
            groups = groups.select_top_rows(self.rank_groups, within_keys)
        table = groups.sort_rows(self.rank_groups, self.label_groups, within_keys)
        if self.options.min_total is None and not self.ranking.limit:
            return table, None
        return table, groups.collect_rows(lambda rows: rows[list(self.grouping.keys)])

    def label_groups(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns = [name for name in RESULT_COLUMNS if name in rows.columns]
        table = self.grouping.label_keys(rows.select(*self.grouping.keys, *columns))
        return convert_columns_to_dollars(
            table, [name for name in MONEY_COLUMNS if name in columns]
        )

    def add_unitemized_money(self, table: pl.DataFrame, totals: LedgerTotals) -> pl.DataFrame:
        """Return `table` with `unitemized` and `total`, and with the recipients that it lacks."""
        key_name, summaries = masters.read_summaries(
            self.context.catalog.find_files(self.options.summary)
        )
        if not (key := self.grouping.find_key(key_name)):
            raise UsageError(f"--summary {self.options.summary} needs --by {key_name}")
        cycles = {cycle for _, cycle in self.reader.list_cycles(self.context.input.files)}
        if len(cycles | {parse_cycle_from_name(self.options.summary)} - {None}) > 1:
            raise UsageError("--summary and the input must all be of one cycle")
        summaries = summaries.filter(pl.col("individual_cents") > 0).rename({"id": key})
        table = table.join(
            summaries, key, "left" if self.options.recipient else "full", coalesce=True
        )
        table = table.with_columns(
            pl.selectors.by_name(RESULT_COLUMNS, require_all=False).fill_null(0)
        )
        label_key, filers = (
            self.grouping.find_key(f"{key_name}_name"),
            self.reader.side_inputs.get_all_filers(),
        )
        if label_key and filers is not None:
            names = pl.col(key).replace_strict(
                filers["id"], filers[f"{key_name}_name"], default=None
            )
            table = table.with_columns(pl.coalesce(label_key, names))
        # A summary has joint fundraising shares among the transfers.
        shares = totals.share_memos.group_by(key).agg(pl.col("cents").sum())
        itemized = pl.col("gross") - pl.col(key).replace_strict(*shares, default=0)
        if self.counts_shares and "joint_share" in table.columns:
            itemized -= pl.col("joint_share")
        unitemized = (pl.col("individual_cents") - itemized).clip(0)
        totals.notes.append(
            "unitemized is the summary's individual contributions less the itemized gifts, so both "
            "files must be of the same date. It is empty where the summary has none."
        )
        return table.with_columns(
            unitemized=unitemized, total=pl.col("net") + unitemized.fill_null(0)
        )

    def rank_groups(self, table: pl.DataFrame) -> pl.DataFrame:
        """Sort by descending net, with non-employers last, and keep the `--top` rows."""
        sort_keys = [
            -pl.col("total" if self.options.summary else "net"),
            *map(pl.col, self.grouping.keys),
        ]
        if employer := self.grouping.find_key("employer"):
            sort_keys.insert(0, pl.col(employer) == NOT_AN_EMPLOYER)
        limit, within_keys = self.ranking.limit, self.ranking.list_within_keys()
        if limit and not within_keys:
            table = table.bottom_k(limit, by=sort_keys)
        table = table[argsort_rows([table.select(key).to_series() for key in sort_keys])]
        if within_keys:
            table = sort_by_keys(table, within_keys).filter(build_row_number(within_keys) <= limit)
        return table

    def describe_result(self, result: Result, description: Description) -> None:
        if self.options.summary:
            description.main_column = "total"
            subject = description.title.removeprefix(self.result_title)
            description.title = f"Itemized and unitemized contributions{subject}"
        if self.options.min_total is not None:
            (min_total,) = description.format_values("net", [self.options.min_total])
            description.has_threshold = True
            description.qualifiers.append(f"Only groups with a net of at least {min_total}.")
        if "weekday" in description.keys:
            labels = {day: day for day in WEEKDAYS}
            description.columns["weekday"] = ColumnDescription("Weekday", "", labels, True)
        if not self.ranking.limit:
            description.sort_keys = _list_sort_keys(result, description)

    def chart(self, result: Result) -> Any:
        options, keys, totals = self.options, self.grouping.names, result.open_table()
        if party := find_party_key(keys):  # The ranked rows may lack some segments of a bar.
            bar_keys = [key for key in keys if key != party]
            omits_bars = options.within or options.min_total is not None
            shown_bars = totals.collect_rows(lambda rows: rows[bar_keys]) if omits_bars else None

            def label_segments(rows: pl.DataFrame) -> pl.DataFrame:
                rows = self.grouping.label_keys(rows[[*self.grouping.keys, "net", "count"]])
                if shown_bars is not None:
                    rows = rows.join(shown_bars, bar_keys, "semi", nulls_equal=True)
                return convert_columns_to_dollars(rows, ["net"])

            totals = result.chart_data.map_parts(label_segments)
        top = options.top and (result.count_rows("totals") if options.within else options.top)
        return build_totals_chart(totals, keys, result.description, "Gifts less refunds", top)


def _list_sort_keys(result: Result, description: Description) -> list[str]:
    """Return the keys up to the last one with a natural order, such as a month.

    There are none if a key before it has many levels, as donors have: a ranking then tells more.
    """
    keys = description.keys
    ordered_keys = [key for key in keys if description.get_column(key).is_ordered]
    if not ordered_keys or not isinstance(table := result.tables["totals"], pl.DataFrame):
        return []
    keys = keys[: keys.index(ordered_keys[-1]) + 1]
    level_counts = [table[key].n_unique() for key in keys if key not in ordered_keys]
    return keys if max(level_counts, default=0) <= _MAX_SORTED_LEVELS else []


def _sum_groups(table: PartitionedTable, names: list[str], keys: LedgerKeys) -> PartitionedTable:
    """Return the sums of `table` by `names`, which are some of its `keys`."""

    def sum_rows(rows: pl.DataFrame) -> pl.DataFrame:
        sums = {name: name for name in rows.columns if name not in keys.columns}
        return KeyedSums.of(rows, names, **sums).totals()

    if not table.is_in_memory:
        table = table.map_parts(sum_rows).group_rows(lambda rows: rows[names])
    return table.map_parts(sum_rows)


if __name__ == "__main__":
    DonorTotals.run()
