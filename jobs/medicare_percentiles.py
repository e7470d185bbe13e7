from typing import Any

import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.result import Result, Table
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.weights import Weights
from foldstat.jobs.percentiles import Percentiles
from foldstat.mappers.medicare import AMOUNTS, Medicare
from foldstat.mappers.parsing import zip_codes
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.value_counts import ValueCounts

_NOTE_COLUMNS = ("year", "code")  # The summary and notes report their distinct values.
_IS_NATIONAL = make_internal_name("is national")
_AREA_KEYS = ("zip3", "zip", "city", "state", "country")
NATIONAL_LABEL = "US"


class MedicarePercentiles(Percentiles):
    """Percentiles of Medicare payments in each three-digit ZIP area.

    A row is one provider's average for one service, rounded to cents. Over all codes, the
    percentiles show the mix of services; to compare prices, fix one code with --where. Its
    office and facility rates then get a row each.

    Example:
      foldstat medicare-percentiles MUP_PHY_D23_Prov_Svc.csv \\
          --where "code = '99213' and place = 'O'" --weight services
    """

    source = Medicare
    subject = "Medicare payments"
    divisor = 100

    def configure_options(self) -> None:
        self.option(
            "--of",
            type=str.lower,
            choices=AMOUNTS,
            default="payment",
            help="which average amount (default: payment)",
        )
        self.grouping = Grouping(
            self, ["zip3"], "one or more of: zip3, zip, state, year, provider_type, code, place"
        )
        self.weights = Weights(self, help="services: count each service, not each row")
        self.add_percentile_options()
        self.option(
            "--national",
            action="store_true",
            help=f"add a last row for all areas together, labelled {NATIONAL_LABEL}",
        )

    def validate_options(self) -> None:
        super().validate_options()
        if self.options.national and self.list_national_keys() == self.grouping.names:
            raise UsageError(f"--national needs an area in --by: {', '.join(_AREA_KEYS)}")

    def list_national_keys(self) -> list[str]:
        return [name for name in self.grouping.names if name not in _AREA_KEYS]

    def columns(self) -> dict[str, Column]:
        columns = super().columns() | {VALUE: Column(f"{self.options.of}_cents")}
        if "zip3" in columns:
            columns["zip3"] = Column("zip3_number")
        return columns | {name: Column(name, "key") for name in _NOTE_COLUMNS}

    def skips(self) -> dict[str, pl.Expr]:
        null_zips = [pl.col(key).is_null() for key in self.grouping.names if key in ("zip", "zip3")]
        if not null_zips:
            return super().skips()
        return {"no US ZIP": pl.any_horizontal(null_zips)} | super().skips()

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        distinct_values = {name: KeyedSums.of(block, name) for name in _NOTE_COLUMNS}
        state = super().prepare(block) | distinct_values
        if self.options.national:
            keys = self.list_national_keys()
            state["national"] = ValueCounts.of(block, VALUE, keys, self.weights.block_column)
        return state

    def tabulate_percentiles(self, state: dict[str, Any]) -> list[pl.DataFrame]:
        tables = super().tabulate_percentiles(state)
        if national := state.get("national"):
            rows = national.percentiles(self.options.levels, self.divisor)
            tables.append(rows.with_columns(pl.lit(True).alias(_IS_NATIONAL)))
        return tables

    def sort_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        table = super().sort_rows(table)
        if _IS_NATIONAL not in table:
            return table
        return table.sort(pl.col(_IS_NATIONAL).is_not_null(), maintain_order=True)

    def label_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        zip3 = pl.selectors.by_name("zip3", require_all=False)
        table = table.with_columns(zip_codes.format_zip_codes(zip3 * 100, 3))
        if _IS_NATIONAL not in table:
            return table
        labels = [
            pl.when(_IS_NATIONAL).then(pl.lit(NATIONAL_LABEL)).otherwise(key).alias(key)
            for key in self.grouping.names
            if key in _AREA_KEYS
        ]
        return table.with_columns(labels).drop(_IS_NATIONAL)

    def build_result(self, table: Table, state: dict[str, Any], notes: list[str]) -> Result:
        years = state["year"].totals()["year"].sort(nulls_last=True).to_list()
        code_count = state["code"].totals().height
        weight_column = self.weights.source_column
        unit = "service" if weight_column == "services" else weight_column or "row"
        year_list = ", ".join(
            "a year not in the file's name" if year is None else str(year) for year in years
        )
        dollars = "Real" if self.options.real_dollars else "Nominal"
        notes = [f"{dollars} dollars, one value a {unit}, from {year_list or 'no year'}.", *notes]
        if code_count > 1 and "code" not in self.grouping.names:
            notes.append(
                f"It pools {code_count:,} codes, so it shows the mix of services, not prices."
            )
        summary = {"of": self.options.of, "per": unit, "years": years, "codes": code_count}
        return Result(percentiles=table, summary=summary, notes=notes)

    def get_axis_title(self) -> str:
        dollars = f"{self.options.real_dollars or ''} US dollars".lstrip()
        return f"Average {self.options.of} per service ({dollars})"


if __name__ == "__main__":
    MedicarePercentiles.run()
