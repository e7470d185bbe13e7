"""`--margins`."""

import polars as pl

from foldstat.engine.dataset import Dataset
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.likelihood import LikelihoodJob
from foldstat.jobs.base.model import GroupKey
from foldstat.jobs.base.options import get_confidence_level
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.sums import Sums
from foldstat.stats.glm.likelihood import Specification
from foldstat.stats.glm.margins import Level, MarginColumn, MarginEstimator
from foldstat.stats.glm.mle import Estimate

type LevelsByGroup = dict[GroupKey, dict[Level, None]]  # Such dicts merge as sets.


class Margins(OptionGroup):
    """The predictive margins of each group's fit."""

    job: LikelihoodJob

    def __init__(self, job: LikelihoodJob) -> None:
        super().__init__(job)
        job.option(
            "--margins",
            metavar="COL",
            help="add the mean prediction at each level of a factor or 0/1 column, with "
            "differences and ratios",
        )

    def parse_column(self, model: Specification) -> MarginColumn | None:
        """Return the column of `--margins`, if given. Raises UsageError if no term uses it."""
        name = self.options.margins
        return MarginColumn.from_name(name, model, self.reader) if name else None

    def plan_table(
        self,
        column: MarginColumn,
        levels: LevelsByGroup,
        model: Specification,
        estimates: dict[GroupKey, Estimate],
        rows: Dataset,
    ) -> Plan[pl.DataFrame]:
        """Return the table `margins`. `levels` is the state of `collect_levels`."""
        job = self.job
        columns = rows.template.columns
        qr_factors = {}
        if any(fit.dropped_labels for fit in estimates.values()):
            pass_ = job.compute_qr_factors(model, columns, job.weights.block_column)
            qr_factors = yield pass_.over(rows)
        estimators = {
            group: MarginEstimator.from_estimate(
                column, list(levels[group]), model, fit, qr_factors.get(group, {})
            )
            for group, fit in estimates.items()
        }
        sums = yield self.sum_predictions(model, estimators, columns).over(rows)
        confidence_level = get_confidence_level(self.options)
        labels = self.reader.get_value_labels(column.name)
        tables = {
            group: estimator.build_table(sums[group], estimates[group], confidence_level, labels)
            for group, estimator in estimators.items()
        }
        return job.stack_group_tables(tables, pl.DataFrame())

    @step
    def collect_levels(self, column: MarginColumn, columns: list[str]) -> Pass:
        """Return the pass that finds the levels of `column` in each group."""

        def prepare(block: pl.DataFrame) -> LevelsByGroup:
            return {
                group: dict.fromkeys(column.list_levels(rows))
                for group, rows in self.job.iter_groups(block)
            }

        return Pass(prepare, columns)

    @step
    def sum_predictions(
        self, model: Specification, estimators: dict[GroupKey, MarginEstimator], columns: list[str]
    ) -> Pass:
        """Return the pass that computes each group's `MarginEstimator.compute_sums`."""

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Sums]:
            return {
                group: estimators[group].compute_sums(model, rows, self.job.weights.block_column)
                for group, rows in self.job.iter_groups(block, estimators)
            }

        return Pass(prepare, columns)

    def build_notes(self, table: pl.DataFrame) -> list[str]:
        """Return a note that explains the null margins of `table`, if any."""
        if not table["estimate"].is_nan().any():
            return []
        return [
            "Some margins are null: they need a combination of levels that no row has, or "
            f"{self.options.margins} is collinear with other terms."
        ]
