from typing import Any

import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.core.missing_values import is_missing_category
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.source import Column
from foldstat.stats.formula.columns import is_numeric_text
from foldstat.stats.metrics import evaluation
from foldstat.stats.metrics.evaluation import ACTUAL, BASELINE, PREDICTED, Tables
from foldstat.stats.metrics.measures import ConfusionMatrix, sort_classes
lazy from foldstat.charts import evaluation as evaluation_charts

MAX_GROUPS = 1000
# The options that apply to only one prediction type.
_OPTIONS_BY_PREDICTION_TYPE = {
    "scores": ["positive", "threshold", "digits"],
    "classes": ["classes"],
    "numbers": ["numbers", "baseline", "median"],
}


class Evaluate(TableJob[dict[tuple[Any, ...], Any]]):
    """How well predictions match what happened.

    A --score, such as a probability, gets the confusion matrix, ROC and AUC, gains and lift.
    Predicted classes (text, or just 0 and 1) get the confusion matrix, and numbers their errors.

    Examples:
      foldstat evaluate scores.csv --actual bought --score prediction --plot roc.png
      foldstat predict model.json cars.csv | foldstat evaluate --actual price --by sample
    """

    result_title = "Accuracy of predictions"
    subject = "Models"

    def configure_options(self) -> None:
        self.option("--actual", required=True, metavar="COL", help="what happened")
        self.option("--predicted", metavar="COL", help="a class or a number (default: prediction)")
        self.option("--score", metavar="COL", help="or a score that is high for the positive class")
        self.grouping = Grouping(
            self, help="compare groups of these columns, such as training and holdout rows"
        )
        self.option(
            "--positive",
            affects_state=False,
            metavar="CLASS",
            help="scores: the positive class (default: 1, yes or true)",
        )
        self.option(
            "--threshold",
            type=option_types.parse_number,
            metavar="T",
            help="scores: those above it predict the positive class (default: 0.5)",
        )
        self.option(
            "--digits",
            type=int,
            choices=range(1, 16),
            metavar="N",
            help="scores: round to N significant digits for ROC and lift, which bounds the memory",
        )
        self.option("--classes", action="store_true", help="the numbers are codes of classes")
        self.option("--numbers", action="store_true", help="or quantities, even if zero-padded")
        self.option("--baseline", metavar="COL", help="numbers: another prediction to compare with")
        self.option(
            "--median",
            action="store_true",
            help="numbers: add the median absolute error, which keeps every distinct error in "
            "memory",
        )

    @property
    def compared_columns(self) -> tuple[str, str]:
        """The names of the actual and the predicted column."""
        options = self.options
        return options.actual, options.score or options.predicted or "prediction"

    @property
    def prediction_type(self) -> str:
        """One of "scores", "classes" and "numbers", by the options and the column types."""
        if self.options.score:
            return "scores"
        has_text = not all(map(self.reader.has_numeric_values, self.compared_columns))
        return "classes" if has_text or self.options.classes else "numbers"

    def validate_options(self) -> None:
        if self.options.score and self.options.predicted:
            raise UsageError("give --score or --predicted, but not both")
        for required_type, names in _OPTIONS_BY_PREDICTION_TYPE.items():
            for name in names:
                value = getattr(self.options, name)
                is_set = value is not None and value is not False
                if is_set and required_type != self.prediction_type:
                    raise UsageError(
                        f"--{name} is for {required_type}, and these are {self.prediction_type}"
                    )
        if self.prediction_type == "numbers" and not self.options.numbers:
            for name in self.compared_columns:
                if is_numeric_text(name, self.reader):
                    raise UsageError(
                        f"{name} holds numbers that may be codes; give --classes or --numbers"
                    )

    def columns(self) -> dict[str, Column]:
        actual, predicted = self.compared_columns
        prediction_type = self.prediction_type
        columns = {
            ACTUAL: Column(actual, "number" if prediction_type == "numbers" else "text"),
            PREDICTED: Column(predicted, "text" if prediction_type == "classes" else "number"),
        }
        if self.options.baseline:
            columns[BASELINE] = Column(self.options.baseline, "number")
        return self.grouping.build_columns() | columns

    def skips(self) -> dict[str, pl.Expr]:
        missing_labels = [
            is_missing_category(pl.col(name))
            for name, column in self.columns().items()
            if column.kind == "text"
        ]
        return {"missing": pl.any_horizontal(super().skips()["missing"], *missing_labels)}

    def prepare(self, block: pl.DataFrame) -> dict[tuple[Any, ...], Any]:
        key_names = self.grouping.names
        if not key_names:
            return {(): self.build_group_state(block)}
        _validate_group_count(block[key_names].n_unique())
        return {
            group: self.build_group_state(rows)
            for group, rows in block.partition_by(key_names, as_dict=True).items()
        }

    def build_group_state(self, rows: pl.DataFrame) -> Any:
        options = self.options
        prediction_type = self.prediction_type
        if prediction_type == "scores":
            threshold = 0.5 if options.threshold is None else options.threshold
            return evaluation.build_score_state(rows, threshold, options.digits)
        if prediction_type == "numbers":
            return evaluation.build_regression_state(rows, options.median)
        predicted_label = evaluation.normalise_class_label(PREDICTED)
        return {"cells": evaluation.count_confusion_cells(rows, predicted_label)}

    def present(self, group_states: dict[tuple[Any, ...], Any]) -> Result:
        self.validate_has_rows()
        _validate_group_count(len(group_states))
        options = self.options
        row_count = self.context.row_counts.used
        notes: list[str] = []
        class_summary = {}
        group_cells = {group: state["cells"].totals() for group, state in group_states.items()}
        all_cells = pl.concat(group_cells.values())
        if self.prediction_type == "scores":
            negative_class, positive_class = evaluation.resolve_binary_classes(
                sort_classes(all_cells["actual"]), options.positive
            )
            group_tables = {
                group: evaluation.build_score_tables(
                    state, negative_class, positive_class, bool(options.digits)
                )
                for group, state in group_states.items()
            }
            class_summary["positive"] = positive_class
        elif all_cells["n"].sum() == row_count and not (options.baseline or options.median):
            # Every row is in the confusion matrix, so any numbers are only 0 and 1.
            classes = sort_classes(pl.concat([all_cells["actual"], all_cells["predicted"]]))
            group_tables = {
                group: evaluation.build_class_tables(ConfusionMatrix(cells, classes))
                for group, cells in group_cells.items()
            }
            if set(all_cells["actual"]).isdisjoint(all_cells["predicted"]) and len(classes) > 2:
                notes.append("No predicted class is an actual one. For a probability, use --score.")
        else:
            group_tables = {
                group: evaluation.build_regression_tables(state)
                for group, state in group_states.items()
            }
            group_moments = [state["moments"] for state in group_states.values()]
            if max(moments.high[0, 0] - moments.low[0, 0] for moments in group_moments) < 10:
                notes.append("Judged as numbers. A probability takes --score, and codes --classes.")
        tables = self.stack_group_tables(group_tables)
        summary = {"n": row_count} if options.by else tables["measures"].row(0, named=True)
        return Result(summary | class_summary, notes, **tables)

    def stack_group_tables(self, group_tables: dict[tuple[Any, ...], Tables]) -> Tables:
        """Concatenate `group_tables` by table name, in key order, with the key columns first."""
        first_tables = next(iter(group_tables.values()))
        reserved_names = [name for table in first_tables.values() for name in table.columns]
        key_names = list(self.grouping.build_columns(reserved_names))
        stacked_tables = {}
        for table_name in first_tables:
            keyed_tables = [
                tables[table_name].select(
                    *(
                        pl.lit(value).alias(name)
                        for name, value in zip(key_names, group, strict=True)
                    ),
                    pl.all(),
                )
                for group, tables in group_tables.items()
            ]
            stacked_table = pl.concat(keyed_tables, how="vertical_relaxed")
            stacked_tables[table_name] = sort_by_keys(stacked_table, key_names)
        return stacked_tables

    def chart(self, result: Result) -> Any:
        return evaluation_charts.build_evaluation_chart(
            result, self.grouping.names, self.options.actual
        )


def _validate_group_count(group_count: int) -> None:
    if group_count > MAX_GROUPS:
        raise InputError(f"--by makes more than the limit of {MAX_GROUPS:,} groups")


if __name__ == "__main__":
    Evaluate.run()
