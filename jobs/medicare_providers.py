from typing import Any

import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.result import Result
from foldstat.jobs.base.averages import RateKeys
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.ranking import Ranking
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.medicare import AMOUNTS, Medicare
from foldstat.mappers.parsing.values import divide_exactly
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.ranking import build_row_number
lazy from foldstat.charts import primitives as charts
lazy from foldstat.engine.description import Description

SERVICES = make_internal_name("services")
YEAR = make_internal_name("year")
MEASURES = ["total", "mean", "per_service", "services"]
RATE_MEASURES = ["mean", "per_service"]
LABEL_COLUMNS = ["last_name", "first_name", "provider_type"]
FIXED_POINT_SCALE = 10**8  # Sums are of integers, so the order of addition cannot change a rank.
MAX_MAGNITUDE = 1e12


class MedicareProviders(TableJob[KeyedSums]):
    """The provider types, or the providers, that Medicare paid most in each area.

    `total` is the sum of services times the average payment. `mean` is the mean of the rows'
    averages, and `per_service` is the total over the services. The area is the provider's.

    Examples:
      foldstat medicare-providers MUP_PHY_D23_Prov_Svc.csv
      foldstat medicare-providers MUP_PHY_D23_Prov_Svc.csv --rank provider --by state --top 10
    """

    result_title = "Providers ranked by {of}"
    main_column = "total"
    dollar_columns = ("total", "mean", "per_service")
    source = Medicare
    subject = "Medicare payments"

    def configure_options(self) -> None:
        self.option(
            "--rank",
            choices=["type", "provider"],
            default="type",
            help="what to rank (default: type)",
        )
        self.grouping = Grouping(
            self, ["zip3"], "the areas; one or more of: zip3, zip, state, country, year, code"
        )
        self.option(
            "--of",
            type=str.lower,
            choices=AMOUNTS,
            default="payment",
            help="which average amount (default: payment)",
        )
        self.option(
            "--sort",
            affects_state=False,
            choices=MEASURES,
            default="total",
            help="largest first by this (default: total)",
        )
        self.ranking = Ranking(self, "rows for each area (default: 5)", default=5)
        self.rate_keys = RateKeys(
            self, lambda: [self.options.of] if self.options.sort in RATE_MEASURES else []
        )

    def validate_options(self) -> None:
        if self.ranked_column in self.grouping.names:
            raise UsageError(f"--by {self.ranked_column}: that is what is ranked")

    @property
    def ranked_column(self) -> str:
        """The column that identifies the entities that `--rank` names."""
        return "npi" if self.options.rank == "provider" else "provider_type"

    def list_label_columns(self) -> list[str]:
        """Return the columns that describe a provider's NPI. They split no group of the result."""
        if self.options.rank != "provider":
            return []
        return [
            name
            for name in LABEL_COLUMNS
            if name in self.reader.get_default_columns() and name not in self.grouping.names
        ]

    def columns(self) -> dict[str, Column]:
        area_columns = self.grouping.build_columns(["rank", "n", *MEASURES])
        entity_columns = {
            name: Column(name) for name in (self.ranked_column, *self.list_label_columns())
        }
        amount_columns = {VALUE: Column(self.options.of), SERVICES: Column("services")}
        return area_columns | entity_columns | amount_columns | {YEAR: Column("year")}

    def list_required_columns(self) -> list[str]:
        return [VALUE, SERVICES]

    def skips(self) -> dict[str, pl.Expr]:
        null_zips = [pl.col(key).is_null() for key in self.grouping.names if key in ("zip", "zip3")]
        if not null_zips:
            return super().skips()
        return {"no US ZIP": pl.any_horizontal(null_zips)} | super().skips()

    def rejects(self) -> dict[str, pl.Expr]:
        is_out_of_range = pl.max_horizontal(pl.col(VALUE, SERVICES).abs()) > MAX_MAGNITUDE
        return {f"an amount or a number of services is over {MAX_MAGNITUDE:g}": is_out_of_range}

    def prepare(self, block: pl.DataFrame) -> KeyedSums:
        terms = {
            "total": pl.col(VALUE) * pl.col(SERVICES),
            "mean": pl.col(VALUE),
            "services": pl.col(SERVICES),
        }
        scaled_terms = {
            name: (term * FIXED_POINT_SCALE).round().cast(pl.Int128) for name, term in terms.items()
        }
        keys = [*self.grouping.names, self.ranked_column, *self.list_label_columns(), YEAR]
        return KeyedSums.of(block, keys, n=1, **scaled_terms)

    def present(self, state: KeyedSums) -> Result:
        area_keys = self.grouping.names
        label_columns = self.list_label_columns()
        keys = [*area_keys, self.ranked_column]
        yearly_sums = state.totals()
        sums = yearly_sums.group_by(keys).agg(pl.col("n", "total", "mean", "services").sum())
        total = pl.col("total").cast(pl.Float64)
        services = pl.col("services").cast(pl.Float64)
        table = sums.select(
            *keys,
            "n",
            services=divide_exactly(services, FIXED_POINT_SCALE),
            total=_convert_scaled_to_dollars(pl.col("total")),
            mean=divide_exactly(pl.col("mean").cast(pl.Float64) / pl.col("n"), FIXED_POINT_SCALE),
            per_service=pl.when(services > 0).then(total / services),
        )
        table = self.ranking.rank_rows(table, keys, self.options.sort, area_keys)
        if label_columns:  # Each provider gets the labels of its latest year.
            ranked_rows = yearly_sums.join(table, keys, "semi", nulls_equal=True)
            ranked_rows = ranked_rows.sort(YEAR, *label_columns)
            latest_labels = ranked_rows.group_by(keys).agg(pl.col(label_columns).last())
            table = table.join(latest_labels, keys, "left", nulls_equal=True, maintain_order="left")
        table = table.with_columns(rank=build_row_number(area_keys))
        leading_columns = [*area_keys, "rank", self.ranked_column, *label_columns]
        years = yearly_sums[YEAR].unique().sort(nulls_last=True).to_list()
        grand_total = yearly_sums.select(_convert_scaled_to_dollars(pl.col("total").sum())).item()
        dollars = "Real" if self.options.real_dollars else "Nominal"
        note = f"{dollars} dollars. CMS leaves out rows of 10 or fewer patients, so totals run low."
        return Result(
            {"of": self.options.of, "total": grand_total, "years": years},
            [note, *self.rate_keys.build_notes()],
            providers=table.select(
                *leading_columns, "n", "services", "total", "mean", "per_service"
            ),
        )

    def describe_result(self, result: Result, description: Description) -> None:
        description.main_column = measure = self.options.sort
        if self.ranking.limit == 1:  # An area's only row could be read as the area's total.
            entity = "provider" if self.options.rank == "provider" else "provider type"
            column = description.get_column(measure)
            title = f"{column.title} of the top {entity}"
            description.columns[result.main_table_name, measure] = column._replace(title=title)
            subject = description.title.removeprefix("Providers ")
            description.title = f"The top {entity}, {subject}"

    def chart(self, result: Result) -> Any:
        measure = self.options.sort
        amount_name = self.options.of
        table = result.table.sort(measure, descending=True, nulls_last=True, maintain_order=True)
        dollars = f"{self.options.real_dollars or ''} US dollars".lstrip()
        axis_title = {
            "total": f"Total {amount_name} ({dollars})",
            "mean": f"Mean of the rows' average {amount_name} ({dollars})",
            "per_service": f"Amount per service, {amount_name} ({dollars})",
        }.get(measure, "Services")
        label_columns = self.list_label_columns()
        entity_name = "providers" if label_columns else "provider types"
        title = f"Leading Medicare {entity_name}"
        keys = [*self.grouping.names, *label_columns[:2], self.ranked_column]
        return charts.build_ranked_bar_chart(
            table, keys, measure, title, axis_title, description=result.description
        )


def _convert_scaled_to_dollars(scaled_sum: pl.Expr) -> pl.Expr:
    """Return the fixed-point `scaled_sum` in dollars, rounded to cents. Apply it after summing."""
    units_per_cent = FIXED_POINT_SCALE // 100
    cents = (scaled_sum + units_per_cent // 2) // units_per_cent
    return divide_exactly(cents.cast(pl.Float64), 100)


if __name__ == "__main__":
    MedicareProviders.run()
