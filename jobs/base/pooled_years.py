"""Totals over several years of a survey. Each year's weights add up to the whole population."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.conditions import parse_condition
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column

SURVEY_YEAR = make_internal_name("survey year")
_YEAR_COUNT = make_internal_name("year count")


class PooledYears(OptionGroup):
    """Divides weighted totals by the number of survey years that they cover.

    The years are counted for each state and period among the keys. A small group still covers the
    years in which the sample happens to have none of its members.
    """

    def __init__(self, job: Job, weights: Weights, grouping: Grouping) -> None:
        super().__init__(job)
        self._weights, self._grouping = weights, grouping
        self._has_divided = False

    def build_columns(self) -> dict[str, Column]:
        """Return SURVEY_YEAR, or nothing unless the rows have a yearly survey's own weights."""
        name = self._weights.source_column
        if not (name and self.reader.coverage_columns):
            return {}
        if self.options.weight and self.reader.has_markers(name):  # It may be pooled already.
            return {}
        return {SURVEY_YEAR: Column(self.reader.coverage_columns[0], "key")}

    def list_keys(self) -> list[str]:
        """Return the block's columns whose distinct values `divide_totals` needs."""
        return [*self._grouping.list_key_inputs(), SURVEY_YEAR] if self.build_columns() else []

    def divide_totals(
        self,
        table: pl.DataFrame,
        names: Sequence[str],
        covered: pl.DataFrame,
        further_inputs: Mapping[str, set[str]] | None = None,
    ) -> pl.DataFrame:
        """Return `table` with those of the columns `names` that it has divided.

        `covered` has `list_keys` for the used rows. `further_inputs` is as `list_key_inputs`, for
        keys that are not the grouping's. A key that `table` lacks is pooled.
        Raises UsageError if the years are told apart by the date of the interview.
        """
        if not self.build_columns() or covered[SURVEY_YEAR].n_unique() < 2:
            return table
        inputs_by_key = self._grouping.list_key_inputs() | dict(further_inputs or {})
        self._validate_time_columns(inputs_by_key.values())
        # A year that did not ask a key's question covers only the group in which that is null.
        coverage_keys = [
            pl.col(key) if inputs <= set(self.reader.coverage_columns) else pl.col(key).is_null()
            for key, inputs in inputs_by_key.items()
            if key in table.columns
        ]
        constant = pl.repeat(0, pl.len()).alias(_YEAR_COUNT)
        year_counts = covered.group_by(constant, *coverage_keys).agg(pl.n_unique(SURVEY_YEAR))
        table_keys = table.select(constant, *coverage_keys)
        divisors = table_keys.join(
            year_counts, table_keys.columns, "left", nulls_equal=True, maintain_order="left"
        )[SURVEY_YEAR]
        totals = table.select(pl.selectors.by_name(names, require_all=False))
        self._has_divided |= bool(totals.width and (divisors > 1).any())
        return table.with_columns(column / divisors for column in totals)

    def _validate_time_columns(self, key_inputs: Iterable[set[str]]) -> None:
        names = set().union(*key_inputs)
        if self.options.where:
            _, columns = parse_condition(self.options.where, self.reader, "--where")
            names |= {self.reader.resolve_name(column.name) for column in columns.values()}
        for name in sorted(names & set(self.reader.interview_date_columns)):
            raise UsageError(
                f"a survey's interviews run into the next year, so {name} mixes the weights of "
                f"two surveys; use {self.reader.coverage_columns[0]}"
            )

    def build_notes(self) -> list[str]:
        if self._weights.block_column and self.reader.coverage_columns and not self.build_columns():
            return [f"{self.options.weight} is used as given, and not divided by the survey years."]
        if not self._has_divided:
            return []
        return ["Weighted totals are yearly averages over the survey years that each one covers."]
