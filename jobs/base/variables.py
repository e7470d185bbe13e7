"""`--vars`."""

from collections.abc import Sequence

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Column
from foldstat.models.features import build_coordinate_columns, build_overflow_conditions
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.stats.formula.columns import build_omission_notes, is_numeric_text


class Variables(OptionGroup):
    """Columns of numbers: by default, all those that are not IDs and have no other role."""

    def __init__(self, job: Job, default: Sequence[str] = ()) -> None:
        super().__init__(job)
        text = f"the columns (default: {','.join(default) or 'all that hold numbers, except IDs'})"
        job.option(
            "--vars", type=option_types.parse_names, default=list(default), metavar="A,B", help=text
        )

    @property
    def names(self) -> list[str]:
        """The variables, as the source spells them."""
        reader = self.reader
        if self.options.vars:
            return [reader.resolve_name(name) for name in self.options.vars]
        return [name for name in self._list_numeric_columns() if not self._may_be_code(name)]

    def build_notes(self) -> list[str]:
        """Return the note that names the columns of numbers that the default omits, if any."""
        if self.options.vars:
            return []
        omitted_names = filter(self._may_be_code, self._list_numeric_columns())
        return build_omission_notes(omitted_names, "To use one, list the columns with --vars.")

    def validate_count(self) -> None:
        """Raise UsageError if there is no variable, and InputError if there are too many."""
        validate_column_count(count := len(self.names))
        if not count and self.reader.get_column_types():
            raise UsageError(f"{self.job.get_name()} needs columns of numbers; see --vars")

    def build_columns(self) -> dict[str, Column]:
        return build_coordinate_columns(self.names)

    def build_size_rejects(self) -> dict[str, pl.Expr]:
        """Return the rejects of values that are too large to square."""
        return build_overflow_conditions(self.build_columns())

    def _list_numeric_columns(self) -> list[str]:
        """Return the source's columns that hold numbers and have no other role."""
        reader = self.reader
        roles = [name for group in self.job.option_groups for name in group.list_role_columns()]
        excluded = {reader.resolve_name(name) for name in (*roles, *reader.survey_columns[:1])}
        return [
            name
            for name in reader.get_default_columns()
            if name not in excluded and reader.has_numeric_values(name)
        ]

    def _may_be_code(self, name: str) -> bool:
        return self.reader.is_identifier(name) or is_numeric_text(name, self.reader)


def build_cluster_table(statistics: dict[str, object], means: dict[str, object]) -> pl.DataFrame:
    """A variable in `means` that is called like one of the `statistics` gets the prefix mean_."""
    prefixed = {f"mean_{name}" if name in statistics else name: v for name, v in means.items()}
    return pl.DataFrame(statistics | prefixed)
