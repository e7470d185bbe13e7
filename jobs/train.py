import argparse
import dataclasses
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.core.optional_dependencies import require_models_extra
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.learner import TARGET, LearnerJob, encode_target
from foldstat.models.estimator import EstimatorModel
from foldstat.models.features import Features
from foldstat.passes import Plan
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.stats.learning import estimators
from foldstat.stats.learning.estimators import EstimatorConfig, FittedEstimator
lazy from foldstat.charts import learning as learning_charts

SAMPLE_ROWS = 100_000
SAMPLE_VALUES = 10_000_000
TRIAL_HOLDOUT_FRACTION = 0.2


def parse_layer_sizes(text: str) -> list[int]:
    """Parse `8,4` as a list. Raises ArgumentTypeError unless every item is an integer from 1."""
    try:
        return [option_types.parse_positive_integer(item) for item in text.split(",")]
    except ValueError, argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(
            f"must be integers of at least 1, separated by commas, got {text!r}"
        ) from None


def parse_positive_number(text: str) -> float:
    """Parse `text`. Raises ArgumentTypeError unless it is a finite number above 0."""
    message = f"must be a finite number above 0, got {text!r}"
    try:
        value = option_types.parse_number(text)
    except ValueError, argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(message) from None
    if value <= 0:
        raise argparse.ArgumentTypeError(message)
    return value


_INTEGER: dict[str, Any] = {"type": option_types.parse_positive_integer, "metavar": "N"}
_NUMBER: dict[str, Any] = {"type": parse_positive_number, "metavar": "X"}
_TREE_MODELS = "tree, forest, boosting"
# By option name: the models that accept it, its help text, and its argparse settings.
HYPERPARAMETERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "depth": (_TREE_MODELS, "the most splits from root to leaf (boosting's default: 3)", _INTEGER),
    "min-leaf": (_TREE_MODELS, "the fewest rows in a leaf", _INTEGER),
    "positive-weight": (_TREE_MODELS, "the weight of the second of two classes", _NUMBER),
    "criterion": ("tree, forest", "for classes (default: gini)", {"choices": ["gini", "entropy"]}),
    "prune": (
        "tree",
        "keep splits that remove this share of the impurity (default: cross-validated, or 0 "
        "with --depth)",
        {"type": option_types.parse_number, "metavar": "CP"},
    ),
    "trees": ("forest, boosting", "how many (default: 100)", _INTEGER),
    "split-features": ("forest", "the columns to try at each split", _INTEGER),
    "rate": ("boosting", "the learning rate (default: 0.1)", _NUMBER),
    "subsample": ("boosting", "the share of rows for each tree; it is slower", _NUMBER),
    "hidden": (
        "network",
        "each layer's units (default: 8)",
        {"type": parse_layer_sizes, "metavar": "N,N"},
    ),
    "activation": ("network", "(default: tanh)", {"choices": ["logistic", "tanh", "relu"]}),
    "starts": ("network", "random starts to try (default: 3)", _INTEGER),
}


class Train(LearnerJob):
    """Fit a tree, forest, boosting or neural network with scikit-learn, on a sample of the rows.

    It takes all rows if they fit, and says how many it took. Without a holdout, the model learns
    from them all, and a trial fit without a fifth of them gives the holdout scores.

    Examples:
      foldstat train customers.csv --model forest --formula 'bought ~ . - id' --save forest.json
      foldstat train cars.csv --model tree --formula 'price ~ age + fuel' --depth 3 --plot tree.png
    """

    result_title = "Trained model"

    def configure_options(self) -> None:
        self.option("--model", required=True, choices=["tree", "forest", "boosting", "network"])
        self.add_learner_options(holdout_help_suffix="; 0 for no test")
        self.option(
            "--sample",
            help="the most rows to use (default: 100,000; fewer with many columns or classes)",
            **_INTEGER,
        )
        self.option(
            "--eliminate",
            action="store_true",
            help="drop the least important terms in turn, and keep the set that cross-validates "
            "best",
        )
        for name, (models, help_text, settings) in HYPERPARAMETERS.items():
            self.option(f"--{name}", help=f"{models}: {help_text}", **settings)

    def validate_options(self) -> None:
        super().validate_options()
        options = self.options
        for name, (models, _, _) in HYPERPARAMETERS.items():
            if getattr(options, name.replace("-", "_")) is not None and options.model not in models:
                raise UsageError(f"--{name} is for {models}, not for {options.model}")
        if not 0 <= (options.prune or 0) < 1:
            raise UsageError(f"--prune must be from 0 to below 1, got {options.prune:g}")
        if (options.subsample or 0) > 1:
            raise UsageError(f"--subsample must be at most 1, got {options.subsample:g}")
        module_names = ["sklearn", "skops"] if options.save else ["sklearn"]
        require_models_extra("train", *module_names)

    def plan(self) -> Plan[Result]:
        options = self.options
        task = self.parse_learning_task()
        stored_state = yield self.store_training_rows(task)
        classes = self.list_classes(task, stored_state)
        if options.criterion and not classes:
            raise UsageError(f"--criterion needs classes, and {task.target} is a number")
        if options.positive_weight and len(classes) != 2:
            raise UsageError("--positive-weight needs exactly two classes")
        column_count = len(stored_state["column_keys"])
        validate_column_count(column_count)
        sample_size = min(SAMPLE_ROWS, SAMPLE_VALUES // (column_count + len(classes)))
        if options.model == "forest" and classes:  # Each node of each tree counts every class.
            sample_size = min(sample_size, max(1000, 3 * SAMPLE_ROWS // len(classes)))
        rows = yield from self.sampling.draw_sample(
            stored_state["rows"], options.sample or sample_size
        )

        is_trial = options.holdout is None and not options.holdout_where
        holdout_fraction = TRIAL_HOLDOUT_FRACTION if is_trial else options.holdout
        is_test = self.flag_holdout_rows(rows, holdout_fraction)
        y = encode_target(rows[TARGET], classes)
        if is_trial and (len(np.unique(y[~is_test])) < 2 or is_test.sum() < 2):
            is_test = np.zeros(len(y), bool)
        if (options.holdout or options.holdout_where) and not is_test.any():
            raise InputError("no row falls into the holdout")
        if len(np.unique(y[~is_test])) < 2:
            raise InputError(f"{task.target} does not vary in the {sum(~is_test):,} training rows")
        training_rows = rows if is_trial else rows.filter(~is_test)
        column_keys = task.inputs.list_column_keys(training_rows)
        features = Features.from_column_keys(task.inputs, column_keys)
        return self.train_model(features, classes, rows, y, is_test, is_trial)

    def build_estimator_config(self, class_count: int) -> EstimatorConfig:
        values: dict[str, Any] = vars(self.options) | {
            "class_count": class_count,
            "cp": self.options.prune or 0.0,
        }
        return EstimatorConfig(
            **{field.name: values[field.name] for field in dataclasses.fields(EstimatorConfig)}
        )

    def train_model(
        self,
        features: Features,
        classes: list[str],
        rows: pl.DataFrame,
        y: Floats,
        is_test: np.ndarray,
        is_trial: bool,
    ) -> Result:
        """Tune and fit on the `rows` outside the mask `is_test`, and evaluate on those inside it.

        If `is_trial`, the final model is then refitted on all `rows`.
        """
        options = self.options
        x = features.build_matrix(rows)
        config = self.build_estimator_config(len(classes))
        tuning_tables = {}
        if options.model == "tree" and options.prune is None and not options.depth:
            tuning_tables["pruning"] = config.tune_pruning(x[~is_test], y[~is_test])
            config.cp = tuning_tables["pruning"].filter("chosen")["cp"].item()
        if options.eliminate:
            tuning_tables["elimination"], selected_terms = config.eliminate_terms(
                x[~is_test], y[~is_test], features.group_columns_by_term()
            )
            features = features.select_terms(selected_terms)
            x = features.build_matrix(rows)

        training_set = x[~is_test], y[~is_test]
        test_set = x[is_test], y[is_test]
        learner = config.fit(*training_set)
        evaluation_set = test_set if is_test.any() else training_set
        importances = learner.compute_importances(
            *evaluation_set, features.group_columns_by_term(), options.seed
        )
        holdout_metrics = {}
        if is_test.any():
            holdout_metrics = learner.compute_metrics(*test_set)
            if is_trial:
                del learner  # Free the memory of a forest before the next one is fitted.
                training_set = x, y
                learner = config.fit(*training_set)

        scores = {"training": learner.compute_metrics(*training_set), "holdout": holdout_metrics}
        ranked_importances = sorted(importances.items(), key=lambda item: -item[1])
        tables = {
            "scores": pl.DataFrame(
                [{"rows": name} | metrics for name, metrics in scores.items() if metrics]
            ),
            "importance": pl.DataFrame(ranked_importances, ["term", "importance"], orient="row"),
        }
        if options.model == "tree":
            tables["nodes"] = estimators.build_node_table(
                learner, *training_set, features.list_labels(), classes
            )
        training_y = training_set[1]
        summary = {
            "model": options.model,
            "n": self.context.row_counts.used,
            "sampled": len(y),
            "trained": len(training_y),
        }
        summary |= {f"holdout_{name}": value for name, value in holdout_metrics.items()}
        summary |= _summarise_estimator(learner, config, training_y)
        notes = self.build_notes(summary, has_trial_metrics=is_trial and bool(holdout_metrics))
        result = Result(summary, notes, **tables, **tuning_tables)
        if options.save:
            result.model = EstimatorModel.from_learner(features, classes, learner)
        return result

    def build_notes(self, summary: dict[str, Any], has_trial_metrics: bool) -> list[str]:
        notes = [f"The model learned from {summary['trained']:,} of {summary['n']:,} rows."]
        if has_trial_metrics:
            notes.append("The holdout scores and importances are from a trial fit without a fifth.")
        if not summary.get("converged", True):
            notes.append("The network had not converged when it stopped; go by its holdout scores.")
        return notes

    def chart(self, result: Result) -> Any:
        return learning_charts.build_trained_model_chart(result)


def _summarise_estimator(
    learner: FittedEstimator, config: EstimatorConfig, training_y: Floats
) -> dict[str, Any]:
    """Return the summary's entries that are specific to `config.model`."""
    estimator = learner.estimator
    if config.model == "tree":
        return {"cp": config.cp, "leaves": estimator.get_n_leaves()}
    if config.model == "network":
        return {"converged": estimator.n_iter_ < estimators.MAX_ITERATIONS}
    # With fewer than 25 trees, some rows are in the bootstrap sample of every tree.
    if config.model == "forest" and len(estimator.estimators_) >= 25:
        error = (1 - estimator.oob_score_) * (1 if config.class_count else np.var(training_y))
        return {"out_of_bag_error": error}
    return {}


if __name__ == "__main__":
    Train.run()
