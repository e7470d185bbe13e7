"""The totals of FEC gifts by any keys, with memo duplicates removed and spellings merged."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.key_index import flag_matching_keys
from foldstat.engine.conditions import parse_condition
from foldstat.engine.partitioned_table import PartitionedTable, ResultRows
from foldstat.engine.result import Result, Table
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.expressions import ComputedColumn, merge_columns
from foldstat.mappers.fec import masters, memos
from foldstat.mappers.fec.aliases import identify_spellings
from foldstat.mappers.fec.contributions import DETAILS_COLUMN, Gifts
from foldstat.mappers.fec.files import parse_cycle_from_name
from foldstat.mappers.fec.transfers import JointShares
from foldstat.mappers.parsing import zip_codes
from foldstat.mappers.source import Column
from foldstat.passes import Input, JobPlan, Pass, Plan, SinglePassPlan, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.rows import Rows
from foldstat.stats.tables.money import convert_columns_to_dollars
from foldstat.stats.tables.spellings import SPELLING, merge_spellings

SUM_COLUMNS = ["refunds", "net", "count"]
MISSING_SHARES_NOTE = (
    "Shares of gifts to joint fundraising committees are missing, and may be most of the money: "
    "give --joint othYY.zip, or put that file beside the input."
)
_POOLED_SHARES_NOTE = (
    "Shares of gifts to joint fundraising committees are missing, because a --recipient may be "
    "such a committee, or the master files are absent. For them, give one --recipient at a time."
)
_FILER, _DONOR, _GROSS = map(make_internal_name, ("filer", "donor", "gross"))


@dataclass(frozen=True)
class LedgerKeys:
    """How a job groups gifts.

    Attributes:
        columns: The keys, by name in the block.
        donor: The keys that hold a donor's name as filed and `zip_number`, if donors are merged.
        employer: The key that holds `employer_as_filed`, if employers are merged.
        inner_names: The keys that the job adds up afterwards, so that they divide no total.
        identity: If a group has one donor: the keys that hold the name, and the ZIP code if any.
        is_per_recipient: Whether the job's own keys keep recipients apart.
    """

    columns: dict[str, ComputedColumn]
    donor: tuple[str, str] | None = None
    employer: str | None = None
    inner_names: Sequence[str] = ()
    identity: Sequence[str] = ()
    is_per_recipient: bool = False

    @property
    def names(self) -> list[str]:
        return list(self.columns)


@dataclass
class LedgerTotals:
    """Amounts are in cents.

    Attributes:
        table: The keys and SUM_COLUMNS, and `joint_share` if a pass has read shares.
        refunds, net: Of all rows together, in which no dollar counts twice.
        memo_duplicates: What `net` leaves out for that reason.
        share_memos: The keys and `cents` of the memos that are shares of joint gifts.
        spellings: For "donor" and "employer", the second table of `merge_spellings`.
    """

    table: PartitionedTable
    refunds: int
    net: int
    memo_duplicates: int
    share_memos: pl.DataFrame
    spellings: dict[str, PartitionedTable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def sum_net(self, flag: str) -> int:
        """Return the net of the rows in which the key `flag` is true."""
        sums = self.table.collect_rows(lambda rows: rows.filter(flag)[["net"]].sum())
        return int(sums["net"].sum())


def read_column(name: str, source_name: str = "") -> ComputedColumn:
    """Return the key `name` that is the source's column `source_name`, by default `name` too."""
    return ComputedColumn(pl.col(name), {name: Column(source_name or name, "key")})


class Ledger(OptionGroup):
    """Declares `--joint`. The job's source must be an `ItemizedGifts`."""

    def __init__(self, job: Job, build_keys: Callable[[], LedgerKeys]) -> None:
        super().__init__(job)
        self._build_keys = build_keys
        job.option(
            "--joint",
            affects_state=False,
            names_files=True,
            metavar="FILE",
            help="the cycle's oth zip, for each recipient's share of the gifts to joint "
            "fundraising committees (default for one recipient's total: beside the input)",
        )

    @property
    def source(self) -> Gifts:
        assert isinstance(self.reader, Gifts)
        return self.reader

    def plan_totals(
        self, present: Callable[[LedgerTotals], Result], counts_shares: bool
    ) -> JobPlan:
        """Return a plan whose result is `present` of the totals.

        With `counts_shares`, joint fundraising shares count as gifts. Otherwise those of `--joint`
        are only in the column `joint_share`.
        """
        share_names, notes = self._find_share_files(counts_shares)

        def present_state(state: dict[str, Any], shares: dict[str, Any] | None = None) -> Result:
            totals = self._build_totals(state, shares, counts_shares)
            totals.notes += notes
            return present(totals)

        if share_names:
            return self._plan_with_shares(share_names, present_state)
        return SinglePassPlan(self.sum_gifts(), present_state)

    def _find_share_files(self, counts_shares: bool) -> tuple[list[str], list[str]]:
        """Return the names of the oth files, and notes on them.

        Raises UsageError if `--joint` names a file of a cycle that the input does not have.
        """
        if not (counts_shares or self.options.joint):
            has_recipients = self.source.side_inputs.recipient_names
            return [], [_POOLED_SHARES_NOTE] if has_recipients else []
        cycles_by_file = self.source.list_cycles(self.job.context.input.files)
        cycles = {cycle for _, cycle in cycles_by_file}
        if not self.options.joint:
            names_by_cycle = masters.find_sibling_names(cycles_by_file, "oth", "itoth")
            names = sorted(set(names_by_cycle.values()))
            notes = [f"Joint fundraising shares are from {', '.join(names)}."] if names else []
            return names, notes + [MISSING_SHARES_NOTE] * (len(names_by_cycle) < len(cycles))
        files = self.job.context.catalog.find_files(self.options.joint)
        named_cycles = {parse_cycle_from_name(file.file.name) for file in files}
        if cycles and None not in {*cycles, *named_cycles} and named_cycles != cycles:
            raise UsageError(
                f"--joint {self.options.joint} must have the input's cycles "
                f"({', '.join(sorted(map(str, cycles)))}); it may be a glob, such as 'oth*.zip'"
            )
        return [self.options.joint], []

    def _plan_with_shares(
        self, names: Sequence[str], present: Callable[[Any, Any], Result]
    ) -> Plan[Result]:
        options = {"cycle": self.options.cycle}
        share_files = self.job.context.catalog.open_input(JointShares, names, options).files
        state = yield self.sum_gifts()
        shares = yield self.sum_shares().over(Input(self._build_share_source(), share_files))
        return present(state, shares)

    def _build_share_source(self) -> JointShares:
        return JointShares(cycle=self.source.cycle, side_inputs=self.source.side_inputs)

    @step
    def sum_gifts(self) -> Pass:
        keys = self._build_keys()

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            rows = _add_keys(block, keys)
            refunds = -pl.col("cents") * pl.col("refund")
            state = {
                "sums": KeyedSums.of(rows, keys.names, refunds=refunds, net="cents", count=1),
                "marked": _select_marked_rows(rows, keys, rows[DETAILS_COLUMN].is_not_null()),
            }
            if _FILER in columns:
                state["filers"] = KeyedSums.of(rows, _FILER, gross=pl.col("cents") + refunds)
            return state

        columns = _list_columns(keys, "cents", "refund", DETAILS_COLUMN)
        if self.source.scope.selects_names:
            columns[_FILER] = Column("committee")
        return Pass(prepare, columns, finish=_finish_sums)

    @step
    def sum_shares(self) -> Pass:
        keys = self._build_keys()
        columns = _list_columns(keys, "cents", "refund", DETAILS_COLUMN)
        skips = {}
        if self.options.where:  # The engine applies --where only to the job's own input.
            condition, condition_columns = parse_condition(
                self.options.where, self._build_share_source(), "--where"
            )
            columns |= condition_columns
            skips["where"] = ~condition.fill_null(False)

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            rows = _add_keys(block, keys)
            # Some committees file a partner's attribution under the type of a share.
            is_marked = memos.flag_attributions(rows[DETAILS_COLUMN])
            return {
                "sums": KeyedSums.of(rows, keys.names, joint_share="cents", count=1),
                "marked": _select_marked_rows(rows, keys, is_marked),
            }

        return Pass(prepare, columns, skips)

    def _build_totals(
        self,
        state: dict[str, Any],
        shares: dict[str, Any] | None,
        counts_shares: bool,
    ) -> LedgerTotals:
        keys = self._build_keys()
        table = self.job.context.open_table(state["sums"])
        marked = state["marked"].rows.with_columns(is_share=False)
        if shares is not None:
            share_rows = shares["sums"].totals().with_columns(refunds=0, net="joint_share")
            if counts_shares:
                marked = pl.concat([marked, shares["marked"].rows.with_columns(is_share=True)])
            else:
                share_rows = share_rows.with_columns(net=0, count=0)
            table = table.map_parts(lambda rows: rows.with_columns(joint_share=pl.lit(0, pl.Int64)))
            table = _add_rows(table, share_rows, keys.names)
        marked = memos.unpack_suspects(marked, DETAILS_COLUMN)
        duplicates = self._find_duplicates(marked, keys)
        share_memos = duplicates.filter("is_joint_share")
        duplicates = duplicates.filter(~pl.col("is_joint_share"))
        duplicate_cents = int(duplicates["cents"].sum())
        if len(share_memos) and self._has_joint_gifts(state, share_memos):
            duplicate_cents += int(share_memos["cents"].sum())
            duplicates = pl.concat([duplicates, self._drop_parentless(share_memos, table, keys)])
        refunds, net = table.collect_rows(lambda rows: rows["refunds", "net"].sum()).sum().row(0)
        net -= duplicate_cents
        if len(removed := duplicates.filter("shares_group")):
            cents = -pl.col("cents")
            changes = removed.with_columns(
                refunds=0, net=cents, count=-1, joint_share=cents * pl.col("is_share")
            )
            table = _add_rows(table, changes, keys.names)
            has_amounts = pl.any_horizontal(pl.exclude(keys.names) != 0)
            table = table.map_parts(lambda rows: rows.filter(has_amounts))
        totals = LedgerTotals(table, refunds, net, duplicate_cents, share_memos)
        self._merge_spellings(totals, keys, marked.filter(memos.flag_organizations()))
        return totals

    def _has_joint_gifts(self, state: dict[str, Any], share_memos: pl.DataFrame) -> bool:
        """Return whether the selected rows may include the gifts that `share_memos` repeat."""
        if self.source.scope.excludes_joint_gifts:
            return False
        if "filers" not in state:
            return True
        participant_ids = self.source.side_inputs.list_filer_ids(masters.flag_participants())
        participant_ids += share_memos["CMTE_ID"].unique().to_list()
        other_filers = state["filers"].totals().filter(~pl.col(_FILER).is_in(participant_ids))
        return bool(other_filers["gross"].sum() >= share_memos["cents"].sum())

    def _drop_parentless(
        self, share_memos: pl.DataFrame, table: PartitionedTable, keys: LedgerKeys
    ) -> pl.DataFrame:
        """Return `share_memos` without those of donors whose other gifts add up to less."""
        if not keys.identity:
            return share_memos
        name, *scope = keys.identity

        def identify_donors(rows: pl.DataFrame) -> pl.DataFrame:
            _, donors = identify_spellings("donor", rows[name], self.source.side_inputs.aliases)
            return rows.with_columns(donors.alias(_DONOR))

        donor = [_DONOR, *scope]
        gross = (pl.col("net") + pl.col("refunds")).sum().alias(_GROSS)
        memo_rows = identify_donors(share_memos)

        def select_gifts(rows: pl.DataFrame) -> pl.DataFrame:
            rows = rows.join(share_memos, scope, "semi", nulls_equal=True) if scope else rows
            return identify_donors(rows).join(memo_rows, donor, "semi", nulls_equal=True)

        donors = table.collect_rows(select_gifts).group_by(donor).agg(gross)
        rows = memo_rows.join(donors, donor, nulls_equal=True)
        has_parent = pl.col(_GROSS) >= 2 * pl.col("cents").sum().over(donor)
        return rows.filter(has_parent).select(share_memos.columns)

    def _find_duplicates(self, marked: pl.DataFrame, keys: LedgerKeys) -> pl.DataFrame:
        group_names = [name for name in keys.names if name not in keys.inner_names]
        if keys.employer:  # A partnership and its retired partner have the same non-employer.
            _, employers = identify_spellings(
                "employer", marked[keys.employer], self.source.side_inputs.aliases
            )
            marked = marked.with_columns(employer_identity=employers)
            group_names[group_names.index(keys.employer)] = "employer_identity"
        is_pooled = pl.lit(False)
        if not (keys.is_per_recipient or self.source.scope.separates_committees):
            is_pooled = self.source.flag_pooled(pl.col("CMTE_ID"))
        return memos.find_duplicates(marked.filter(refund=0), group_names, is_pooled)

    def _merge_spellings(
        self, totals: LedgerTotals, keys: LedgerKeys, organizations: pl.DataFrame
    ) -> None:
        aliases = self.source.side_inputs.aliases
        if keys.donor:
            name, zip_number = keys.donor

            def merge_donors(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
                is_organization = None
                if len(organizations):
                    is_organization = flag_matching_keys(rows, organizations[name, zip_number])
                forms = identify_spellings("donor", rows[name], aliases, is_organization)
                return merge_spellings(rows, keys.names, [zip_number], *forms)

            table = totals.table.group_rows(lambda rows: rows[[zip_number]])
            totals.table, totals.spellings["donor"] = table.split_parts(merge_donors)
        if employer := keys.employer:

            def identify_employers(rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
                return identify_spellings("employer", rows[employer], aliases)

            table = totals.table.group_rows(lambda rows: identify_employers(rows)[1].to_frame())
            totals.table, totals.spellings["employer"] = table.split_parts(
                lambda rows: merge_spellings(rows, keys.names, [], *identify_employers(rows))
            )

    def tabulate_spellings(
        self, totals: LedgerTotals, shown_keys: Collection[str], shown_rows: pl.DataFrame | None
    ) -> dict[str, Table]:
        """Return the table `spellings`, if any of the names in a result are merged.

        `shown_keys` are the result's columns, and `shown_rows` its rows; None stands for all.
        """
        keys = self._build_keys()
        identities = {"donor": list(keys.donor or ()), "employer": [keys.employer or ""]}
        tables = [
            totals.spellings[column].map_parts(
                functools.partial(_list_spellings, column, identity, shown_rows)
            )
            for column, identity in identities.items()
            if column in totals.spellings and set(identity) <= set(shown_keys)
        ]
        if not tables:
            return {}
        order = ["column", "shown_as", "zip", -pl.col("net"), "spelling"]
        table = functools.reduce(PartitionedTable.append_table, tables).sort_rows(
            lambda rows: rows.sort(order, maintain_order=True),
            lambda rows: convert_columns_to_dollars(rows, ["net"]),
        )
        return {"spellings": table} if table.height else {}


def _list_spellings(
    column: str, identity: list[str], shown_rows: pl.DataFrame | None, rows: pl.DataFrame
) -> pl.DataFrame:
    """Return those of `rows`, a second result of `merge_spellings`, that `shown_rows` name."""
    if shown_rows is not None:
        rows = rows.join(shown_rows, identity, "semi", nulls_equal=True)
    zip_code = pl.lit(None, pl.String)
    if column == "donor":
        zip_code = zip_codes.format_zip_codes(pl.col(identity[1]))
    return rows.select(
        column=pl.lit(column),
        shown_as=identity[0],
        zip=zip_code,
        spelling=SPELLING,
        net="net",
        count="count",
    )


def _finish_sums(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"sums": state["sums"] and ResultRows([state["sums"].totals()])}


def _list_columns(keys: LedgerKeys, *names: str) -> dict[str, Column]:
    key_columns = (key.columns for key in keys.columns.values())
    return merge_columns(*key_columns, {name: Column(name) for name in names})


def _add_keys(block: pl.DataFrame, keys: LedgerKeys) -> pl.DataFrame:
    computed = {
        name: key.expression
        for name, key in keys.columns.items()
        if name not in key.columns or not key.expression.meta.is_column()
    }
    return block.with_columns_seq(**computed) if computed else block


def _select_marked_rows(rows: pl.DataFrame, keys: LedgerKeys, is_marked: pl.Series) -> Rows:
    columns = []
    for name in (*keys.names, "cents", "refund", DETAILS_COLUMN):
        column = rows.get_column(name).filter(is_marked)
        if name == DETAILS_COLUMN:
            column = column.cast(pl.String)
        elif column.dtype == pl.String:
            column += ""  # The copy does not keep the whole block's buffers alive.
        columns.append(column)
    return Rows(pl.DataFrame(columns))


def _add_rows(table: PartitionedTable, rows: pl.DataFrame, keys: list[str]) -> PartitionedTable:
    """Return `table` with the sums in `rows` added to it."""
    template = table.get_template()
    rows = rows.select(template.columns).cast(template.schema)
    table, affected = table.split_parts(lambda part: _split_rows(part, rows[keys]))
    return table.append_rows(KeyedSums(keys, pl.concat([affected.collect_rows(), rows])).totals())


def _split_rows(rows: pl.DataFrame, keys: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `rows` that match none of `keys`, and the others."""
    is_match = flag_matching_keys(rows, keys)
    return rows.filter(~is_match), rows.filter(is_match)
