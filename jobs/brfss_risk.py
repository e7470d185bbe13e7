import functools
import math
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.expressions import Outcome
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.weights import WEIGHT, Weights
from foldstat.mappers.brfss.source import Brfss
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.inference.risk_profiles import (
    build_threshold_table,
    encode_profiles,
    pool_small_profiles,
)
lazy from foldstat.charts import primitives as charts

DEFAULT_VARIABLES = ["age_group", "income", "education", "bmi"]
MAX_PROFILES = 100_000
_CASE_WEIGHT = make_internal_name("case weight")
_TOTAL_WEIGHT = make_internal_name("total weight")
_KEY_PREFIX = make_internal_name("is ")  # Of the profile columns' names in the block.


class BrfssRisk(TableJob[KeyedSums]):
    """The risk of diabetes, or any condition, by profile, and how well profiles screen for it.

    BMI is rounded to an even number from 18 to 60. A profile with few records, or none, is pooled
    with the nearest profiles that have enough. `thresholds` has the sensitivity and specificity of
    flagging everyone whose risk is above each threshold.

    Example:
      foldstat brfss-risk LLCP20*ASC.zip --vars age_group,sex,bmi --output-dir risk
    """

    result_title = "Risk of {of}"
    main_column = "risk"
    source = Brfss
    subject = "BRFSS health survey"

    def configure_options(self) -> None:
        self.outcome = Outcome(
            self,
            is_binary=True,
            default="diabetes",
            metavar="EXPR",
            help="a column of 0 and 1, or a SQL condition (default: diabetes)",
        )
        self.option(
            "--vars",
            type=option_types.parse_names,
            default=DEFAULT_VARIABLES,
            metavar="A,B",
            help=f"what makes a profile (default: {','.join(DEFAULT_VARIABLES)})",
        )
        self.option(
            "--min-records",
            affects_state=False,
            type=option_types.parse_positive_integer,
            default=50,
            metavar="N",
            help="pool a profile that has fewer (default: 50)",
        )
        self.weights = Weights(self)

    def validate_options(self) -> None:
        self.reader.validate_group_keys(self.list_variables())

    def list_variables(self) -> list[str]:
        return [self.reader.resolve_name(name) for name in self.options.vars]

    def build_profile_columns(self) -> dict[str, Column]:
        return {_KEY_PREFIX + name: Column(name, "key") for name in self.list_variables()}

    def columns(self) -> dict[str, Column]:
        return (
            self.build_profile_columns()
            | self.outcome.build_columns()
            | self.weights.build_columns()
        )

    def prepare(self, block: pl.DataFrame) -> KeyedSums:
        bmi = pl.selectors.by_name(_KEY_PREFIX + "bmi", require_all=False)
        rows = block.with_columns(((bmi / 2 + 0.5).floor() * 2).clip(18, 60).cast(pl.Int64))
        outcome = self.outcome.expression
        weight = pl.col(WEIGHT) if self.weights.block_column else pl.repeat(1.0, pl.len())
        weight_sums = {_CASE_WEIGHT: weight * outcome, _TOTAL_WEIGHT: weight}
        keys = list(self.build_profile_columns())
        return KeyedSums.of(rows, keys, n=1, cases=outcome.cast(pl.Int64), **weight_sums)

    def present(self, state: KeyedSums) -> Result:
        table = _build_profile_grid(state)
        min_records = self.options.min_records
        sums = table.select(_CASE_WEIGHT, _TOTAL_WEIGHT, "n").to_numpy()
        case_weights, total_weights, record_counts = sums.T
        coordinates = encode_profiles(table.select(state.by))
        pooled_sums = pool_small_profiles(coordinates, sums, record_counts >= min_records)
        pooled_case_weights, pooled_total_weights, pooled_counts = pooled_sums.T
        risks = pooled_case_weights / pooled_total_weights
        profiles = table.select(*state.by, "n", "cases", risk=risks, pooled_n=pooled_counts)
        profiles = profiles.with_columns(pl.col("pooled_n").fill_nan(None).cast(pl.Int64))
        summary = {
            "n": self.context.row_counts.used,
            "profiles": len(table),
            "seen": (table["n"] > 0).sum(),
        }
        if np.isnan(risks).all():
            notes = [
                f"No profile has {min_records} records, so there are no risks; use fewer --vars."
            ]
        else:
            notes = [
                *self.weights.build_notes(),
                "The thresholds are judged on the records that gave the risks.",
            ]
        return Result(
            summary,
            notes,
            profiles=profiles.rename(lambda name: name.removeprefix(_KEY_PREFIX)),
            thresholds=build_threshold_table(risks, case_weights, total_weights - case_weights),
        )

    def chart(self, result: Result) -> Any:
        curves = result["thresholds"].unpivot(["sensitivity", "specificity"], index="threshold")
        rows = curves.select(x="threshold", y="value", series="variable")
        title = f"Screening for {self.options.of} by {', '.join(self.list_variables())}"
        return charts.build_line_chart(
            rows, title, "Flagged if the risk is above", "Share", "Measure", unit="share"
        )


def _build_profile_grid(state: KeyedSums) -> pl.DataFrame:
    """Return the totals of `state` for every combination of the observed levels, 0 if unobserved.

    Raises UsageError if there are more than MAX_PROFILES combinations.
    """
    totals = state.totals()
    levels = [totals.select(key).unique() for key in state.by]
    profile_count = math.prod(map(len, levels))
    if profile_count > MAX_PROFILES:
        raise UsageError(
            f"--vars makes {profile_count:,} profiles, and the limit is {MAX_PROFILES:,}"
        )
    grid = functools.reduce(lambda left, right: left.join(right, how="cross"), levels)
    return grid.join(totals, state.by, "left").fill_null(0).sort(state.by)


if __name__ == "__main__":
    BrfssRisk.run()
