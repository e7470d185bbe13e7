"""`--weight` and `--unweighted`."""

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Column, Source

WEIGHT = make_internal_name("weight")


class Weights(OptionGroup):
    """A survey is weighted unless told otherwise. A source that is never one needs no such option,
    and gives `help` instead.
    """

    def __init__(self, job: Job, help: str = "") -> None:
        super().__init__(job)
        self._allows_surveys = not help
        text = help or "weigh each row (default: a survey's weight)"
        job.option("--weight", metavar="COL", help=text)
        if self._allows_surveys:
            text = "ignore a survey's weights and design"
            job.option("--unweighted", action="store_true", help=text)

    @property
    def is_disabled(self) -> bool:
        return self._allows_surveys and bool(self.options.unweighted)

    @property
    def source_column(self) -> str | None:
        """The source's column of weights, if any."""
        if self.is_disabled:
            return None
        return self.options.weight or next(iter(self.reader.survey_columns), None)

    @property
    def block_column(self) -> str | None:
        """The block's column of weights, if any."""
        return WEIGHT if self.source_column else None

    def validate_options(self) -> None:
        if self.is_disabled and self.options.weight:
            raise UsageError("--weight and --unweighted contradict each other")
        if self.is_disabled and not self.reader.survey_columns:
            raise UsageError(
                "--unweighted is for a survey file; this input has no weights of its own"
            )

    def list_role_columns(self) -> list[str]:
        return [self.source_column] if self.source_column else []

    def build_columns(self) -> dict[str, Column]:
        if not self.source_column:
            return {}
        return {WEIGHT: Column(self.source_column, "number" if self.options.weight else "weight")}

    def build_skips(self) -> dict[str, pl.Expr]:
        if not self.source_column:
            return {}
        return {"missing": pl.col(WEIGHT).is_null(), "zero weight": pl.col(WEIGHT) == 0}

    def build_rejects(self) -> dict[str, pl.Expr]:
        if not self.source_column:
            return {}
        return {f"the weight ({self.source_column}) is negative": pl.col(WEIGHT) < 0}

    def build_notes(self) -> list[str]:
        name = self.source_column
        if name in self.reader.survey_columns:
            return ["Weighted by the survey's weights."]
        return [f"Weighted by {name}."] if name else []


def build_unweighted_notes(reader: Source) -> list[str]:
    """Return the note of a run that counts every row of a survey alike."""
    if not reader.survey_columns:
        return []
    return ["Every row counts the same: the survey's weights are not used."]
