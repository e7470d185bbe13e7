"""Options that several jobs share, together with the logic that belongs to them."""

from typing import TYPE_CHECKING

import polars as pl

from foldstat.core.options import Options
from foldstat.mappers.source import Source

if TYPE_CHECKING:
    from foldstat.job.base import Job


class OptionGroup:
    """A job composes a group by creating it in `configure_options`, which declares its options.

    The job calls the groups' `resolve_options` after its own, and their `validate_options` before
    its own. A group may have `@step` methods.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.group_index = len(job.option_groups)
        job.option_groups.append(self)

    @property
    def options(self) -> Options:
        return self.job.options

    @property
    def reader(self) -> Source:
        return self.job.reader

    @property
    def is_task_side(self) -> bool:
        return self.job.is_task_side

    def resolve_options(self, options: Options) -> Options:
        """Return `options` with the group's defaults filled in."""
        return options

    def validate_options(self) -> None:
        """Raise UsageError if the group's options do not fit together or do not fit the input."""

    def list_role_columns(self) -> list[str]:
        """Return the source's columns that the group gives a role; they are no variables."""
        return []

    def list_result_keys(self) -> list[str]:
        """Return the group's part of the job's `list_result_keys`."""
        return []

    def build_skips(self) -> dict[str, pl.Expr]:
        """Return the group's part of a `TableJob`'s skips."""
        return {}

    def build_rejects(self) -> dict[str, pl.Expr]:
        """Return the group's part of a `TableJob`'s rejects."""
        return {}
