"""`--unweighted`, for the jobs that cannot use a survey's weights."""

from foldstat.core.errors import UsageError
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.weights import build_unweighted_notes


class UnweightedOnly(OptionGroup):
    """Refuses a survey unless `--unweighted` is given.

    `TableJob` adds it to every job that can read a survey and has no `Weights`.
    """

    def __init__(self, job: Job, alternative: str) -> None:
        """`alternative` names the jobs that use the weights, for the error message."""
        super().__init__(job)
        self._alternative = alternative
        help_text = "accept a survey, although its weights and design are not used"
        job.option("--unweighted", affects_state=False, action="store_true", help=help_text)

    def validate_options(self) -> None:
        if self.reader.survey_columns and not self.options.unweighted:
            raise build_unweighted_error(self.job.get_name(), self._alternative)
        if self.options.unweighted and not self.reader.survey_columns:
            raise UsageError(
                "--unweighted is for a survey file; this input has no weights of its own"
            )

    def build_notes(self) -> list[str]:
        return build_unweighted_notes(self.reader)


def build_unweighted_error(analysis: str, alternative: str) -> UsageError:
    """Return the error for an `analysis` that would ignore the weights that `alternative` uses."""
    return UsageError(
        f"{analysis} cannot use the survey's weights; for population estimates use {alternative}, "
        "or give --unweighted to describe only the respondents"
    )
