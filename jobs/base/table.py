"""The base of the jobs that read any table."""

from typing import Any, ClassVar

import polars as pl

from foldstat.core.column_names import INTERNAL_PREFIX
from foldstat.core.errors import InputError
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.jobs.base.unweighted import UnweightedOnly
from foldstat.mappers.any_input import AnyInput
from foldstat.mappers.source import Source


class TableJob[StateT = Any, FinishedT = StateT](Job[StateT, FinishedT]):
    """Skips rows with a missing value, and applies the skips and rejects of its option groups.

    A job without the `Weights` group refuses a survey unless `--unweighted` is given.

    Attributes:
        survey_alternative: The jobs that such a refusal recommends.
    """

    source: type[Source] = AnyInput
    survey_alternative: ClassVar[str] = "survey-table or brfss-prevalence"

    def configure_args(self) -> None:
        super().configure_args()
        can_read_survey = issubclass(self.source, AnyInput) or bool(self.source.survey_columns)
        if can_read_survey and "unweighted" not in self.option_declarations:
            UnweightedOnly(self, self.survey_alternative)

    def finalize_result(self, result: Result) -> Result:
        for group in self.option_groups:
            if isinstance(group, UnweightedOnly):
                result.notes += group.build_notes()
        return super().finalize_result(result)

    def list_required_columns(self) -> list[str]:
        """Return the block's columns in which a missing value leaves the row out."""
        return [name for name in self.columns() if name.startswith(INTERNAL_PREFIX)]

    def list_category_columns(self) -> list[str]:
        """Return the block's columns in which a null or a missing marker leaves the row out."""
        return []

    def skips(self) -> dict[str, pl.Expr]:
        nulls = [pl.col(name).is_null() for name in self.list_required_columns()]
        markers = map(is_missing_key, self.list_category_columns())
        skips = {"missing": pl.any_horizontal(pl.lit(False), *nulls, *markers)}
        for group in self.option_groups:
            for reason, condition in group.build_skips().items():
                skips[reason] = skips[reason] | condition if reason in skips else condition
        return skips

    def rejects(self) -> dict[str, pl.Expr]:
        return {
            cause: condition
            for group in self.option_groups
            for cause, condition in group.build_rejects().items()
        }

    def validate_has_rows(self) -> None:
        """Raise InputError if the passes so far have used no row."""
        if not self.context.row_counts.used:
            raise InputError(f"there is no row to work on ({self.context.row_counts})")


def is_missing_key(name: str) -> pl.Expr:
    """Return whether the block's column `name`, of any scalar type, is null or a missing marker."""
    return is_missing_category(pl.col(name).cast(pl.String))
