"""The base of the jobs that learn to predict a class or a number: their options and first pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import ROW_NUMBER
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.conditions import parse_condition
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.options import add_save_option
from foldstat.jobs.base.sampling import Sampling
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.source import Column
from foldstat.models.features import LearningTask, build_overflow_conditions
from foldstat.passes import Pass, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.sample import hash_to_uniform
from foldstat.stats.formula.columns import build_dot_notes, list_omitted_identifiers
from foldstat.stats.metrics import measures
from foldstat.stats.metrics.evaluation import normalise_class_label

TARGET = make_internal_name("target")
IS_TEST = make_internal_name("is test")


class LearnerJob(TableJob):
    """A job that learns the response of `--formula` from stored rows, with an optional holdout.

    A subclass calls `add_learner_options` from `configure_options`.
    """

    subject = "Models"
    survey_alternative = "glm or regression"

    def add_learner_options(self, holdout_help_suffix: str = "") -> None:
        self.option(
            "--formula",
            required=True,
            help="such as 'y ~ a + b' or 'y ~ . - id'. y is a class if it is text, only 0 and 1, "
            "or written C(y)",
        )
        holdout_help = "score on a random share of the rows, and learn from the rest"
        self.option(
            "--holdout",
            type=option_types.parse_number,
            metavar="SHARE",
            help=holdout_help + holdout_help_suffix,
        )
        self.option("--holdout-where", metavar="EXPR", help="or on the rows that meet a condition")
        self.sampling = Sampling(self)
        self._omitted_identifiers: list[str] = []  # By a `.` in `--formula`.
        add_save_option(self)

    def validate_options(self) -> None:
        if self.options.holdout is not None and self.options.holdout_where:
            raise UsageError("give --holdout or --holdout-where, but not both")
        if not 0 <= (self.options.holdout or 0) < 1:
            raise UsageError("--holdout is a share from 0 to below 1, such as 0.2")

    def parse_learning_task(self) -> LearningTask:
        """Parse `--formula`. Raises UsageError if it is invalid."""
        task = LearningTask.from_formula_text(self.options.formula, self.reader)
        used_columns = task.inputs.source_columns | (
            task.response.source_columns if task.response else {task.target}
        )
        self._omitted_identifiers = list_omitted_identifiers(
            self.options.formula, self.reader, used_columns
        )
        return task

    def finalize_result(self, result: Result) -> Result:
        result.notes += build_dot_notes(self._omitted_identifiers)
        return super().finalize_result(result)

    def describe_response(
        self, task: LearningTask
    ) -> tuple[dict[str, Column], pl.Expr, Callable[[pl.DataFrame], pl.Series]]:
        """Return the response's input columns, its missing-value condition, and a function that
        computes its values for a block.
        """
        if response := task.response:
            return (
                response.get_input_columns(),
                response.build_missing_condition(),
                lambda block: pl.Series(response.compute_response(block)),
            )
        assert task.label_column
        return (
            {TARGET: Column(task.label_column, "text")},
            is_missing_category(pl.col(TARGET)),
            lambda block: block.select(normalise_class_label(TARGET)).to_series(),
        )

    @step
    def store_training_rows(self, task: LearningTask) -> Pass:
        """Return the pass that stores the `rows`, and collects the `classes` and `column_keys`.

        A numeric response other than 0 and 1 is the null class.
        """
        response_columns, is_response_missing, compute_response = self.describe_response(task)
        is_test = pl.lit(False)
        holdout_columns: dict[str, Column] = {}
        if sql := self.options.holdout_where:
            is_test, holdout_columns = parse_condition(sql, self.reader, "--holdout-where")

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            labelled_block = block.with_columns(
                compute_response(block).alias(TARGET), is_test.fill_null(False).alias(IS_TEST)
            )
            rows = labelled_block[[*task.inputs.get_input_columns(), TARGET, IS_TEST]]
            target = pl.col(TARGET)
            if task.response:
                target = pl.when(target.is_in([0.0, 1.0])).then(target.cast(pl.Int8, strict=False))
            classes = rows.select(target.cast(pl.String).unique())
            measures.validate_class_count(len(classes))
            column_keys = [] if rows.is_empty() else task.inputs.list_column_keys(rows)
            return {
                "rows": rows,
                "classes": KeyedSums.of(classes, TARGET, blocks=1),
                "column_keys": dict.fromkeys(column_keys),
            }

        columns = response_columns | task.inputs.get_input_columns() | holdout_columns
        skips = {"missing": is_response_missing | task.inputs.build_missing_condition()}
        response_rejects = task.response.build_reject_conditions() if task.response else {}
        rejects = (
            task.inputs.build_reject_conditions()
            | response_rejects
            | build_overflow_conditions(columns)
        )
        return Pass(prepare, columns, skips, rejects)

    def list_classes(self, task: LearningTask, stored_state: dict[str, Any]) -> list[str]:
        """Return the sorted classes in the state of `store_training_rows`, or [] for a number.

        Raises InputError if there are no rows, only one class, or too many classes.
        """
        self.validate_has_rows()
        classes = stored_state["classes"].totals()[TARGET]
        if classes.has_nulls():
            return []
        measures.validate_class_count(len(classes))
        if len(classes) < 2:
            raise InputError(f"{task.target} is always {classes[0]}, so there is nothing to learn")
        return measures.sort_classes(classes)

    def flag_holdout_rows(self, rows: pl.DataFrame, holdout_fraction: float | None) -> np.ndarray:
        """Return the mask of the stored `rows` that are in the holdout.

        With a `holdout_fraction`, it is a hash of ROW_NUMBER; otherwise it is `--holdout-where`.
        """
        if not holdout_fraction:
            return rows[IS_TEST].to_numpy()
        uniforms = hash_to_uniform(rows[ROW_NUMBER].to_numpy(), self.options.seed, stream=2)
        return uniforms < holdout_fraction


def encode_target(target: pl.Series, classes: list[str]) -> np.ndarray:
    """Return each value's index in `classes`, or -1; without `classes`, the values themselves."""
    if not classes:
        return target.to_numpy()
    labels = target.to_frame(TARGET).select(normalise_class_label(TARGET)).to_series()
    return labels.replace_strict(classes, range(len(classes)), default=-1).to_numpy()
