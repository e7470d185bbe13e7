from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.learner import IS_TEST, TARGET, LearnerJob, encode_target
from foldstat.jobs.base.options import add_scale_option
from foldstat.mappers.source import Column
from foldstat.models.base import NOTE_COLUMN, append_scores, build_unscored_note, format_score_notes
from foldstat.models.features import Features, LearningTask
from foldstat.models.neighbours import NearestNeighboursModel
from foldstat.passes import Input, Pass, Plan, step
from foldstat.reducers import state as states
from foldstat.reducers.groups import Floats
from foldstat.reducers.moments import Moments
from foldstat.reducers.nearest import NearestRows
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.reducers.row_batches import fold_row_batches, split_row_batches
from foldstat.stats.learning.scaling import Scaling
from foldstat.stats.metrics.measures import ConfusionMatrix, compute_regression_metrics
lazy from foldstat.charts import learning as learning_charts

MAX_K = 1000
MAX_VALUES = 5_000_000  # In the queries, in their neighbours, or in a saved model.
_QUERY_INDEX = make_internal_name("row")


class Knn(LearnerJob):
    """Predict a class or a number from the k nearest rows. The search is exact.

    The input is the training rows. It predicts the rows of --queries, or tests itself on a
    holdout or on every row in turn, which also shows how each smaller k would do.

    Examples:
      foldstat knn flowers.csv --formula 'species ~ .' -k 5 --queries new.csv
      foldstat knn customers.csv --formula 'bought ~ . - id' -k 15 --holdout 0.2 --plot k.png
    """

    result_title = "Predictions from nearest neighbours"

    def configure_options(self) -> None:
        self.add_learner_options()
        self.option("--leave-one-out", action="store_true", help="or on each row, without itself")
        self.option(
            "--queries", names_files=True, metavar="FILE", help="or predict the rows of a file"
        )
        self.option(
            "-k",
            type=option_types.parse_positive_integer,
            default=5,
            metavar="N",
            help="the number of neighbours (default: 5)",
        )
        self.option(
            "--distance",
            choices=["euclidean", "cityblock", "hamming"],
            default="euclidean",
            help="(default: euclidean)",
        )
        add_scale_option(self, "z", "range", "within", "none")
        self.option(
            "--decay",
            type=option_types.parse_number,
            default=0.0,
            metavar="A",
            help="weigh each neighbour this share less than the one before (default: 0)",
        )

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        modes = [options.queries, options.holdout, options.holdout_where, options.leave_one_out]
        mode_count = sum(map(bool, modes))
        if mode_count > 1 or not (mode_count or options.save):
            raise UsageError(
                "give one of --queries, --holdout, --holdout-where and --leave-one-out, or --save"
            )
        if "seed" in self.given_options and not options.holdout:
            raise UsageError("--seed is for --holdout, which is the only random choice here")
        if not 0 <= options.decay < 1:
            raise UsageError("--decay is from 0 to below 1")
        if options.k > MAX_K:
            raise UsageError(f"the limit of -k is {MAX_K:,}")
        is_scale_given = "scale" in self.given_options and options.scale != "none"
        if options.distance == "hamming" and is_scale_given:
            raise UsageError("--distance hamming counts unequal values, so --scale does nothing")
        if options.queries == "-" and "-" in (options.args or ["-"]):
            raise UsageError("standard input can hold the training rows or --queries, but not both")
        if options.plot and (options.queries or not mode_count):
            raise UsageError("--plot compares each k, which needs a holdout or --leave-one-out")

    def plan(self) -> Plan[Result]:
        options = self.options
        task = self.parse_learning_task()
        query_input = self.open_queries(task) if options.queries else None
        stored_state = yield self.store_training_rows(task)
        classes = self.list_classes(task, stored_state)
        validate_column_count(len(stored_state["column_keys"]))
        features = Features.from_column_keys(task.inputs, list(stored_state["column_keys"]))
        if options.scale == "within" and not classes:
            raise UsageError(f"--scale within needs classes, and {task.target} is a number")

        split_state = yield self.split_holdout(features).over(stored_state["rows"])
        training = split_state["training"]
        training_count = int(split_state["moments"].n.sum())
        required_count = options.k + 1 if options.leave_one_out else options.k
        if training_count < required_count:
            raise InputError(f"{training_count:,} training rows are too few for -k {options.k}")
        scaling = Scaling.from_moments(split_state["moments"], options.scale)
        # Rounded, so that ties between distances do not depend on how the input was split.
        spread = [float(f"{value:.11e}") for value in scaling.spread]
        model = NearestNeighboursModel(
            features, classes, options.k, options.distance, options.decay, spread, b""
        )
        if options.save:
            _validate_value_count(
                training_count, len(spread) + 1, "--save stores every training row", "use --queries"
            )

        if query_input:
            pass_ = self.read_queries(features, query_input.source.get_default_columns())
            queries = yield pass_.over(query_input)
            result = yield from self.predict_queries(model, training, queries)
        elif options.leave_one_out:
            result = yield from self.evaluate_model(model, training, training)
        elif options.holdout or options.holdout_where:
            result = yield from self.evaluate_model(model, training, split_state["holdout"])
        else:
            result = Result(
                scaling=pl.DataFrame({"column": features.list_labels(), "spread": spread})
            )
        summary = {"n": training_count, "k": options.k} | result.summary
        result = Result(summary, result.notes, **result.tables)
        if options.save:
            rows = training.collect()
            points = np.column_stack(
                [features.build_matrix(rows), encode_target(rows[TARGET], classes)]
            )
            result.model = model.replace(points=points.astype("<f8").tobytes())
        return result

    def open_queries(self, task: LearningTask) -> Input:
        """Return the input of `--queries`, after resolving every input column of `task` in it."""
        query_input = self.context.catalog.open_input(
            self.source, [self.options.queries], vars(self.options)
        )
        for column in task.inputs.get_input_columns().values():
            query_input.source.resolve_name(column.name)
        return query_input

    def predict_queries(
        self, model: NearestNeighboursModel, training: Dataset, queries: Dataset
    ) -> Plan[Result]:
        """Return the predictions and neighbours of `queries`. Raises InputError for too many."""
        _validate_query_count(model, queries)
        features = model.features
        rows = queries.collect()
        indexed_rows = rows.with_row_index(_QUERY_INDEX)
        scorable_rows = indexed_rows.filter(
            build_unscored_note(features.get_unscorable_conditions()).is_null()
        )
        scorable_indices = scorable_rows[_QUERY_INDEX]
        pass_ = self.search_neighbours(model, features.build_matrix(scorable_rows))
        nearest = yield pass_.over(training)
        predictions = model.predict_from_neighbours(
            nearest.to_matrix("value", len(scorable_rows)), model.k
        )
        scores = features.score_block(
            indexed_rows,
            lambda batch: predictions[scorable_indices.search_sorted(batch[_QUERY_INDEX])],
            1,
        )
        note_runs = scores[NOTE_COLUMN].drop_nulls().sort().rle().struct.unnest()
        note_counts = dict(note_runs["value", "len"].rows())
        neighbours = nearest.rows.filter(pl.int_range(pl.len()).over("query") < model.k).select(
            query=pl.lit(scorable_indices).gather("query") + 1,
            row=pl.col("row") + 1,
            distance="distance",
        )
        return Result(
            {"queries": len(rows), "noted": note_counts},
            format_score_notes(note_counts),
            predictions=append_scores(rows.drop(list(features.get_input_columns())), scores),
            neighbours=neighbours,
        )

    def evaluate_model(
        self, model: NearestNeighboursModel, training: Dataset, test_set: Dataset
    ) -> Plan[Result]:
        """Return the metrics on `test_set` for each k from 1 to `model.k`.

        Raises InputError if `test_set` is empty or too large.
        """
        if not test_set.height:
            raise InputError("no row falls into the holdout")
        _validate_query_count(model, test_set)
        rows = test_set.collect()
        pass_ = self.search_neighbours(model, model.features.build_matrix(rows))
        nearest = yield pass_.over(training)
        neighbour_targets = nearest.to_matrix("value", len(rows))
        actual = encode_target(rows[TARGET], model.classes)
        if self.options.leave_one_out:
            is_self = nearest.to_matrix("row", len(rows)) == rows[ROW_NUMBER].to_numpy()[:, None]
            # A row with enough earlier duplicates is not among its own neighbours; drop its last.
            is_self[:, -1] |= ~is_self.any(axis=1)
            neighbour_targets = neighbour_targets[~is_self].reshape(len(rows), -1)
        scores = []
        tables = {}
        for k in range(1, model.k + 1):
            predicted = model.predict_from_neighbours(neighbour_targets, k)["prediction"]
            if model.classes:
                cells = {"actual": pl.Series(model.classes).gather(actual), "predicted": predicted}
                confusion = ConfusionMatrix(pl.DataFrame(cells | {"n": 1}), model.classes)
                scores.append({"k": k} | confusion.compute_overall_metrics())
                tables = {"confusion": confusion.build_table()}
            else:
                metrics = compute_regression_metrics(actual, predicted.to_numpy())
                scores.append({"k": k, "n": len(rows)} | metrics)
        summary = {"tested" if name == "n" else name: value for name, value in scores[-1].items()}
        return Result(summary, [], scores=pl.DataFrame(scores), **tables)

    @step
    def split_holdout(self, features: Features) -> Pass:
        """Return the pass that stores `training` and `holdout`, with the training `moments`."""
        key_names = [TARGET] if self.options.scale == "within" else []

        def compute_moments(rows: pl.DataFrame) -> Moments:
            keys = rows.select(key_names)
            return Moments.of_array(features.build_matrix(rows), keys, np.ones(len(rows)))

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            is_test = self.flag_holdout_rows(block, self.options.holdout)
            training = block.filter(~is_test)
            moments = fold_row_batches(training, len(features.names), compute_moments)
            return {"training": training, "holdout": block.filter(is_test), "moments": moments}

        return Pass(prepare, [*features.get_input_columns(), TARGET, IS_TEST, ROW_NUMBER])

    @step
    def read_queries(self, features: Features, output_columns: list[str]) -> Pass:
        """Return the pass that stores `output_columns` and the inputs of `features`."""
        columns = {name: Column(name, "key") for name in output_columns}
        return Pass(lambda block: block, columns | features.get_input_columns())

    @step
    def search_neighbours(self, model: NearestNeighboursModel, queries: Floats) -> Pass:
        """Return the pass that finds the training rows nearest to each row of `queries`."""
        extra_count = 1 if self.options.leave_one_out else 0  # For the query row itself.

        def prepare(block: pl.DataFrame) -> NearestRows | None:
            nearest: NearestRows | None = None
            for rows in split_row_batches(block, len(model.spread)):
                batch_nearest = model.find_neighbours(
                    model.features.build_matrix(rows),
                    rows[ROW_NUMBER].to_numpy(),
                    encode_target(rows[TARGET], model.classes),
                    queries,
                    extra_count,
                )
                nearest = states.merge([nearest, batch_nearest])
            return nearest

        return Pass(prepare, [*model.get_input_columns(), TARGET, ROW_NUMBER])

    def chart(self, result: Result) -> Any:
        return learning_charts.build_neighbours_chart(result)


def _validate_query_count(model: NearestNeighboursModel, queries: Dataset) -> None:
    values_per_row = max(model.candidate_count, len(model.spread), len(model.classes))
    _validate_value_count(
        queries.height, values_per_row, "every task holds all the rows to predict", "take fewer"
    )


def _validate_value_count(row_count: int, values_per_row: int, reason: str, advice: str) -> None:
    """Raise InputError, with `reason` and `advice`, if the rows exceed MAX_VALUES values."""
    row_limit = MAX_VALUES // values_per_row
    if row_count > row_limit:
        raise InputError(
            f"{reason}, and {row_count:,} are past the limit of {row_limit:,}; {advice}"
        )


if __name__ == "__main__":
    Knn.run()
