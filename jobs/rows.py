import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.dataset import CsvRows, Dataset
from foldstat.engine.partitioned_table import ROW_INDEX
from foldstat.engine.result import Result, Table
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.jobs.base.row_output import encode_output_rows
from foldstat.mappers.any_input import AnyInput
from foldstat.mappers.fec.contributions import Gifts
from foldstat.mappers.fec.transfers import Transfers
from foldstat.mappers.source import Column, ColumnType
from foldstat.passes import Pass, SinglePassPlan, step

_SORT_PREFIX = make_internal_name("sort ")
_MAX_HELD_ROWS = 20_000  # With a larger --top, all rows are sorted, within --memory.


class Rows(Job[pl.DataFrame, Dataset]):
    """List the rows that meet --where, to check what lies behind a number.

    A table's values stay as written, except that a decimal comma becomes a point. FEC rows show
    how donor-totals counts each one, including those that it leaves out, and link to the filing.
    itoth and itpas2 list one --direction.

    Example:
      foldstat rows indiv24.zip --where "name LIKE 'DOE, J%'" --sort amount --top 20
    """

    lists_rows = True
    source = AnyInput

    def configure_options(self) -> None:
        self.option(
            "--keep",
            type=option_types.parse_names,
            metavar="A,B",
            help="the columns (default: all)",
        )
        self.option(
            "--sort",
            type=option_types.parse_names,
            default=[],
            metavar="A,B",
            help="largest first by these columns",
        )
        self.option("--ascending", action="store_true", help="smallest first")
        self.option(
            "--top", type=option_types.parse_positive_integer, metavar="N", help="only N rows"
        )

    @property
    def is_fec(self) -> bool:
        return isinstance(self.reader, Gifts)

    def list_default_columns(self) -> list[str]:
        """Return the result's columns when there is no `--keep`."""
        names = list(self.reader.get_default_columns())
        if self.is_fec:
            names = ["employer_as_filed" if name == "employer" else name for name in names]
            names += ["counted_as", "memo_text", "filing"]
        return names

    def validate_options(self) -> None:
        if self.options.ascending and not self.options.sort:
            raise UsageError("--ascending needs --sort")

    def build_sort_columns(self) -> dict[str, Column]:
        def choose_type(name: str) -> ColumnType:
            if self.reader.get_value_format(name) == "time":
                return "time"
            return "number" if self.reader.has_numeric_values(name) else "auto"

        return {_SORT_PREFIX + name: Column(name, choose_type(name)) for name in self.options.sort}

    def columns(self) -> dict[str, Column]:
        names = self.options.keep or self.list_default_columns()
        columns = {self.reader.resolve_name(name): Column(name, "key") for name in names}
        return columns | self.build_sort_columns()

    def plan(self) -> SinglePassPlan:
        is_final = self.context.is_csv_only and not (self.options.sort or self.options.top)
        return SinglePassPlan(self.select_rows(is_final), self.present)

    @step
    def select_rows(self, is_csv_only: bool) -> Pass:
        def encode_block(block: pl.DataFrame) -> pl.DataFrame | CsvRows:
            return encode_output_rows(self.prepare(block), is_csv_only)

        # In a transfer of another direction, the giver and the recipient would be swapped.
        return Pass(encode_block, self.columns(), source_rules=isinstance(self.reader, Transfers))

    def prepare(self, block: pl.DataFrame) -> pl.DataFrame:
        if not self.columns():
            return pl.DataFrame()
        return self.rank_rows(block) if self.options.top else block

    def rank_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.sort_rows(rows)[: self.options.top]

    def sort_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` in the order of `--sort`. Ties are in the order of the input."""
        if keys := list(self.build_sort_columns()):
            is_descending = dict.fromkeys(keys, not self.options.ascending)
            if ROW_INDEX in rows:
                is_descending[ROW_INDEX] = False
            rows = rows.sort(
                list(is_descending),
                descending=list(is_descending.values()),
                nulls_last=True,
                maintain_order=True,
            )
        return rows

    def build_table(self, rows: Dataset) -> Table:
        """Return the first `--top` of `rows` by `--sort`, without the columns to sort by."""

        def drop_sort_columns(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.drop(ROW_INDEX, *self.build_sort_columns())

        top = self.options.top
        if top and top <= _MAX_HELD_ROWS:
            return drop_sort_columns(self.context.open_table(rows).reduce_rows(self.rank_rows))
        table: Table = rows
        if self.options.sort:
            table = self.context.open_table(rows).sort_rows(self.sort_rows, drop_sort_columns)
        if isinstance(table, pl.DataFrame):
            return table[:top]
        return table.take_first_rows(top or table.height, self.context.scratch_directory)

    def present(self, rows: Dataset) -> Result:
        notes = []
        if isinstance(self.reader, Transfers):
            notes.append(f"These are the rows of --direction {self.reader.direction}.")
        elif self.is_fec:
            notes.append("Only the rows counted as gift or refund add up to a donor's net.")
        if self.is_fec and "committee_name" not in self.reader.get_column_types():
            notes.append("--committees cmYY.zip adds each committee's name.")
        table = self.build_table(rows) if self.options.sort or self.options.top else rows
        return Result({"n": table.height}, notes, rows=table)


if __name__ == "__main__":
    Rows.run()
