from functools import cached_property
from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.conditions import SqlExpression, parse_expression
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.medicare import Medicare
from foldstat.mappers.source import Column
from foldstat.reducers.rows import Rows
from foldstat.reducers.top_rows import TopRows
from foldstat.reducers.value_counts import ValueCounts
from foldstat.stats.tables.ranking import build_row_number, compute_quotient, rank_rows
lazy from foldstat.charts import primitives as charts

PEER_GROUP = make_internal_name("peer group")
LABEL_COLUMNS = ["last_name", "first_name", "provider_type", "state"]
STATISTICS = ["services", "value", "peer_median", "peers", "ratio", "percentile_rank"]
LEADS_NOTE = (
    "These are leads to check, not findings: sicker patients, a subspecialty, or a practice that "
    "bills under one NPI can each explain a high ratio."
)


class MedicareOutliers(TableJob[dict[str, Any]]):
    """The providers that lie furthest above their peers on any measure: leads to check.

    Peers are the rows with the same code, place and year that reach --min-services, including the
    provider's own. `ratio` is `value` over their median, and `percentile_rank` is the percentage
    of them at or below `value`. --where narrows the peers too.

    Examples:
      foldstat medicare-outliers MUP_PHY_D23_Prov_Svc.csv --of "services / beneficiaries"
      foldstat medicare-outliers MUP_PHY_D23_Prov_Svc.csv --of "charged / allowed" --by state
    """

    result_title = "Providers far above their peers in {of}"
    main_column = "ratio"
    source = Medicare
    subject = "Medicare payments"

    def configure_options(self) -> None:
        self.option(
            "--of",
            default="services / beneficiaries",
            metavar="EXPR",
            help="the measure: a column or a SQL expression (default: services / beneficiaries)",
        )
        self.grouping = Grouping(self, help="further columns that peers share, such as state")
        self.option(
            "--min-services",
            type=option_types.parse_count,
            default=30,
            metavar="N",
            help="skip the rows with fewer services, also as peers (default: 30)",
        )
        self.option(
            "--min-peers",
            affects_state=False,
            type=option_types.parse_positive_integer,
            default=10,
            metavar="N",
            help="rank no row of a smaller peer group (default: 10)",
        )
        self.option(
            "--top",
            type=option_types.parse_positive_integer,
            default=25,
            metavar="N",
            help="the rows to list (default: 25)",
        )

    @cached_property
    def measure(self) -> SqlExpression:
        return parse_expression(self.options.of, self.reader, "--of")

    def validate_options(self) -> None:
        if self.measure.type != "number" or not self.measure.columns:
            raise UsageError(f"--of {self.options.of!r} must compute a number from columns")
        self.grouping.validate_names(["rank", "npi", *STATISTICS])

    def list_peer_keys(self) -> list[str]:
        place = [] if self.options.pool_places else ["place"]
        return list(dict.fromkeys(["code", *place, "year", *self.grouping.names]))

    def list_row_keys(self) -> list[str]:
        """Return the columns that identify and describe a row of the result."""
        present_names = self.reader.get_default_columns()
        names = [name for name in (*LABEL_COLUMNS, "code", "place") if name in present_names]
        return list(dict.fromkeys(["npi", *names, *self.list_peer_keys()]))

    def columns(self) -> dict[str, Column]:
        key_columns = {name: Column(name, "key") for name in self.list_row_keys()}
        return key_columns | {"services": Column("services")} | self.measure.columns

    def list_required_columns(self) -> list[str]:
        return ["services", *(key for key in self.list_peer_keys() if key != "year")]

    def skips(self) -> dict[str, pl.Expr]:
        skips = super().skips()
        skips["missing"] |= ~self.measure.build_values().is_finite().fill_null(False)
        return skips | {"low volume": pl.col("services") < self.options.min_services}

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        key_texts = pl.col(self.list_peer_keys()).cast(pl.String).fill_null("")
        rows = block.select(
            *self.list_row_keys(),
            "services",
            pl.concat_str(key_texts, separator="\x1f").alias(PEER_GROUP),
            value=self.measure.build_values(),
        )
        # Within a peer group the ratio rises with the value, so no other row can reach the top.
        return {
            "candidates": TopRows.from_block(rows, PEER_GROUP, "value", self.options.top),
            "peers": ValueCounts.of(rows, "value", PEER_GROUP),
        }

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        if not (value_counts := state.get("peers")):
            return state
        medians = value_counts.percentiles([50]).rename({"n": "peers", "p50": "peer_median"})
        return state | {"peers": Rows(medians)}

    def present(self, state: dict[str, Any]) -> Result:
        min_peers = self.options.min_peers
        peer_groups = state["peers"].rows
        notes = [LEADS_NOTE]
        exclusions = {
            f"under --min-peers {min_peers}": pl.col("peers") < min_peers,
            "whose median is not positive": pl.col("peer_median") <= 0,
        }
        for reason, is_excluded in exclusions.items():
            if row_count := peer_groups.filter(is_excluded)["peers"].sum():
                notes.append(f"Rows that are not ranked, in peer groups {reason}: {row_count:,}.")
            peer_groups = peer_groups.filter(~is_excluded)
        candidates = state["candidates"].rows.join(peer_groups, PEER_GROUP)
        if candidates["year"].has_nulls():
            notes.append("Rows whose file has no year in its name are peers of each other.")
        # Every higher value of a candidate's peer group is a candidate too.
        higher_count = pl.col("value").rank("min", descending=True).over(PEER_GROUP) - 1
        table = candidates.with_columns(
            ratio=compute_quotient(pl.col("value"), pl.col("peer_median")),
            percentile_rank=compute_quotient(
                100 * (pl.col("peers") - higher_count), pl.col("peers")
            ),
        )
        keys = self.list_row_keys()
        table = rank_rows(table, [*keys, "services"], "ratio", [], self.options.top)
        summary = {
            "of": self.options.of,
            "peer_groups": len(peer_groups),
            "compared": peer_groups["peers"].sum(),
        }
        outliers = table.with_columns(rank=build_row_number([])).select("rank", *keys, *STATISTICS)
        return Result(summary, notes, outliers=outliers)

    def chart(self, result: Result) -> Any:
        names = [name for name in ("last_name", "npi") if name in result.table.columns]
        keys = list(dict.fromkeys([*names, *self.list_peer_keys()]))
        title = "Medicare providers far above their peers: leads to check"
        axis_title = f"{self.options.of}, as a multiple of the peer median"
        return charts.build_ranked_bar_chart(
            result.table, keys, "ratio", title, axis_title, description=result.description
        )


if __name__ == "__main__":
    MedicareOutliers.run()
