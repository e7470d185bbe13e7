"""`--strata` and `--psu`."""

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.table import is_missing_key
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.inference.survey import PSU, STRATUM, count_sampling_units


class SurveyDesign(OptionGroup):
    """The strata and primary sampling units that standard errors follow."""

    def __init__(self, job: Job, weights: Weights) -> None:
        super().__init__(job)
        self._weights = weights
        job.option("--strata", metavar="COL", help="a survey's strata (default: the survey's own)")
        job.option("--psu", metavar="COL", help="its primary sampling units within the strata")

    def validate_options(self) -> None:
        if self._weights.is_disabled and self._get_given_names():
            raise UsageError("--unweighted ignores the design, so drop --strata and --psu")

    def list_role_columns(self) -> list[str]:
        return list(self._get_given_names().values())

    def build_columns(self) -> dict[str, Column]:
        """Return no columns if the rows are not from a survey."""
        if self._weights.is_disabled:
            return {}
        survey_names = dict(zip((STRATUM, PSU), self.reader.survey_columns[1:], strict=False))
        names = survey_names | self._get_given_names()
        return {role: Column(name, "key") for role, name in names.items()}

    def count_units(self, block: pl.DataFrame) -> KeyedSums | None:
        """Return the state of the sampled PSUs, or None if the rows have no weights or design.

        `block` must include the skipped rows.
        """
        return count_sampling_units(block) if self.is_present else None

    @property
    def is_present(self) -> bool:
        return bool(self.build_columns() or self._weights.block_column)

    def build_rejects(self) -> dict[str, pl.Expr]:
        names = self._get_given_names()
        return {f"{name} is missing": is_missing_key(role) for role, name in names.items()}

    def _get_given_names(self) -> dict[str, str]:
        names = {STRATUM: self.options.strata, PSU: self.options.psu}
        return {role: name for role, name in names.items() if name}
