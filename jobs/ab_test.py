from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import VALUE
from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.jobs.base.computed_grouping import ComputedGrouping
from foldstat.jobs.base.expressions import Outcome, merge_columns
from foldstat.jobs.base.options import add_confidence_option, get_confidence_level
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.summaries import Summaries
lazy from foldstat.charts import primitives as charts
lazy from foldstat.stats.inference import two_samples

MAX_ARMS = 1000


class AbTest(TableJob[dict[str, Any]]):
    """Whether each arm of an experiment differs from the control.

    An outcome of only 0 and 1 is a rate, and gets the pooled z test; any other gets Welch's t test.
    Tests are two-sided. Each row must be one independent subject.

    Examples:
      foldstat ab-test visits.csv --by variant --of bought --control A
      foldstat ab-test visits.csv --by variant --of "status = 'paid'"
    """

    result_title = "Difference from the control in {of}"
    main_column = "difference"
    survey_alternative = "brfss-prevalence or regression"

    def configure_options(self) -> None:
        self.grouping = ComputedGrouping(self, "the column that names each row's arm")
        self.outcome = Outcome(
            self,
            self.grouping.derived,
            required=True,
            metavar="COL",
            help="the outcome: a column of numbers, or a SQL condition",
        )
        self.option(
            "--control",
            affects_state=False,
            metavar="ARM",
            help="the arm to compare with (default: the one named control, or else the first "
            "in order)",
        )
        add_confidence_option(self)

    def validate_options(self) -> None:
        if len(self.options.by) != 1:
            raise UsageError("ab-test needs one column of arms: --by COL")

    def columns(self) -> dict[str, Column]:
        return merge_columns(self.grouping.build_columns(), self.outcome.build_columns())

    def list_required_columns(self) -> list[str]:
        return []

    def skips(self) -> dict[str, pl.Expr]:
        return {"missing": super().skips()["missing"] | self.grouping.flag_missing_keys()}

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        rows = self.grouping.add_keys(block, **{VALUE: self.outcome.expression})
        is_non_binary = (pl.col(VALUE) != 0) & (pl.col(VALUE) != 1)
        return {
            "arms": Summaries.from_block(rows, VALUE, list(self.grouping.keys)),
            "non_binary": KeyedSums.of(rows, [], n=is_non_binary),
        }

    def present(self, state: dict[str, Any]) -> Result:
        arms = self.build_arm_table(state["arms"])
        control_name = self.select_control_arm(arms["arm"].to_list())
        is_control = arms["arm"] == control_name
        treatments = arms.filter(~is_control)
        control = arms.filter(is_control)
        is_rate = not state["non_binary"].totals().item()
        compare_arms = two_samples.compare_rates if is_rate else two_samples.compare_means
        with np.errstate(divide="ignore", invalid="ignore"):
            test_columns = compare_arms(
                two_samples.SampleStatistics(*treatments.drop("arm").to_numpy().T),
                two_samples.SampleStatistics(*control.drop("arm").to_numpy().T),
                get_confidence_level(self.options),
            )
            test_columns["lift"] = test_columns["difference"] / abs(control["mean"].item())
        comparisons = treatments.select(
            "arm",
            pl.lit(control_name).alias("control"),
            "n",
            "mean",
            control_n=control["n"].item(),
            control_mean=control["mean"].item(),
            **test_columns,
        )
        notes = []
        if len(treatments) > 1:
            notes.append("The p-values are not adjusted for testing several arms.")
        minority_count = pl.col("n") * pl.min_horizontal("mean", 1 - pl.col("mean"))
        if is_rate and arms.select((minority_count < 4.5).any()).item():
            notes.append("An arm has under 5 of one outcome, so the p-value is rough.")
        test_name = "two-proportion z" if is_rate else "Welch t"
        summary = {"test": test_name, "n": self.context.row_counts.used}
        return Result(summary, notes, comparisons=comparisons, arms=arms)

    def build_arm_table(self, summaries: Summaries) -> pl.DataFrame:
        """Return the columns `arm`, `n`, `mean` and `std`, sorted by arm.

        Raises InputError unless there are 2 to MAX_ARMS arms.
        """
        (key,) = self.grouping.keys
        table = summaries.build_table()
        if not 2 <= len(table) <= MAX_ARMS:
            raise InputError(
                f"a test needs 2 to {MAX_ARMS:,} arms with outcomes, "
                f"and {self.grouping.names[0]} has {len(table):,}"
            )
        table = sort_by_keys(table, [key])
        arm_names = self.grouping.label_keys(table.select(key)).to_series().cast(pl.String)
        return table.select("n", "mean", "std").insert_column(0, arm_names.alias("arm"))

    def select_control_arm(self, arm_names: list[str]) -> str:
        """Return `--control` or its default. Raises InputError if it is not in `arm_names`."""
        requested_arm: str | None = self.options.control
        if requested_arm is not None and requested_arm not in arm_names:
            suggestion = suggest_name(requested_arm, arm_names)
            raise InputError(f"--control: there is no arm {requested_arm!r}; {suggestion}")
        if requested_arm:
            return requested_arm
        return next((name for name in arm_names if name.lower() == "control"), arm_names[0])

    def chart(self, result: Result) -> Any:
        table = result.table.head(60)
        rows = table.select(label="arm", value="difference", low="ci_low", high="ci_high")
        title = f"Difference in {self.options.of} from {table['control'][0]}"
        subtitle = charts.format_truncation_note(len(rows), len(result.table), "arms")
        quantity = "means" if "df" in table.columns else "rates"
        confidence_percent = 100 * get_confidence_level(self.options)
        axis_title = f"Difference of {quantity}, with {confidence_percent:g}% interval"
        return charts.build_interval_chart(rows, title, axis_title, subtitle)


if __name__ == "__main__":
    AbTest.run()
