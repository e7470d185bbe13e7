"""`--no-suppress`, and the CDC's rules for publishing an estimate."""

from collections.abc import Sequence

import polars as pl

from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup

MIN_RECORDS = 50
MAX_RELATIVE_ERROR = 0.30


def build_reason_expression(record_count: pl.Expr, proportion: pl.Expr) -> pl.Expr:
    """Return the first reason to withhold each estimate, or null.

    `record_count` is its denominator. `proportion` is null for an estimate of another kind. The
    table has the column `std_error`.
    """
    is_imprecise = pl.col("std_error") > MAX_RELATIVE_ERROR * proportion
    conditions = {
        f"under {MIN_RECORDS} records": record_count < MIN_RECORDS,
        "an age band has no records": proportion.is_nan(),
        "no cases": proportion == 0,
        "standard error over 30% of the estimate": is_imprecise,
    }
    return pl.coalesce(
        pl.when(condition).then(pl.lit(reason)) for reason, condition in conditions.items()
    )


class Suppression(OptionGroup):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        text = "show unreliable estimates too"
        job.option("--no-suppress", affects_state=False, action="store_true", help=text)

    @property
    def column(self) -> str:
        """The result's column of reasons."""
        return "unreliable" if self.options.no_suppress else "suppressed"

    def withhold_estimates(self, table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Return `table` with null in its columns `names`, wherever `column` has a reason."""
        if self.options.no_suppress:
            return table
        estimates = pl.selectors.by_name(names, require_all=False)
        return table.with_columns(pl.when(pl.col(self.column).is_null()).then(estimates))
