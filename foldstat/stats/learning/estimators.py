"""A common interface to scikit-learn's estimators, with cross-validated tuning."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
lazy from sklearn import ensemble, tree
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor

from foldstat.core.errors import InputError
from foldstat.reducers.groups import Floats
from foldstat.reducers.sample import hash_to_uniform, sample_indexes
from foldstat.stats.learning.scaling import Scaling
from foldstat.stats.metrics import measures

FOLD_COUNT = 5
MAX_TUNING_ROWS = 10_000  # For cross-validation and importances, which refit or rescore repeatedly.
CP_GRID = [0.001, 0.003, *(hundredths / 100 for hundredths in range(1, 11))]
MAX_ITERATIONS = 2000
_FLOAT32_MAX = float(np.finfo(np.float32).max)  # Trees compute in single precision.
type TermColumns = dict[str, list[int]]  # Term name to its column indices.


@dataclass
class FittedEstimator:
    """A fitted estimator. Classes are numbered from 0; `class_count` is 0 for regression."""

    estimator: Any
    class_count: int
    input_scaling: Scaling | None = None
    response_scaling: Scaling | None = None

    def transform_inputs(self, x: Floats) -> Floats:
        """Return `x` scaled, and clipped to the range of float32."""
        return np.clip(
            self.input_scaling.scale_values(x) if self.input_scaling else x,
            -_FLOAT32_MAX,
            _FLOAT32_MAX,
        )

    def predict(self, x: Floats) -> Floats:
        """Return one value per row, or for a classifier one probability per row and class."""
        if self.class_count:
            probabilities = np.zeros((len(x), self.class_count))
            if len(x):  # The estimator has no column for a class absent from its training rows.
                fitted_classes = self.estimator.classes_
                fitted_probabilities = self.estimator.predict_proba(self.transform_inputs(x))
                probabilities[:, fitted_classes] = fitted_probabilities[:, : len(fitted_classes)]
            return probabilities
        values: Floats = self.estimator.predict(self.transform_inputs(x)) if len(x) else np.zeros(0)
        return self.response_scaling.unscale_values(values) if self.response_scaling else values

    def compute_metrics(self, x: Floats, y: Floats) -> dict[str, Any]:
        if self.class_count:
            return {"n": len(y)} | measures.compute_classification_metrics(y, self.predict(x))
        return {"n": len(y)} | measures.compute_regression_metrics(y, self.predict(x))

    def compute_error(self, x: Floats, y: Floats) -> float:
        """Return the misclassification rate, or for regression the mean squared error."""
        predicted = self.predict(x)
        losses = predicted.argmax(axis=1) != y if self.class_count else (predicted - y) ** 2
        return float(np.mean(losses))

    def compute_squared_error(self, x: Floats, y: Floats) -> float:
        """Return the mean squared error, or for a classifier the Brier score.

        Unlike the misclassification rate, the Brier score responds to small changes.
        """
        actual = y[:, None] == np.arange(self.class_count) if self.class_count else y
        return float(np.sum((self.predict(x) - actual) ** 2) / len(y))

    def compute_importances(
        self, x: Floats, y: Floats, terms: TermColumns, seed: int
    ) -> dict[str, float]:
        """Return the increase in squared error when each term's columns are permuted."""
        sample_indices = sample_indexes(len(y), MAX_TUNING_ROWS // 2, seed)
        x, y = x[sample_indices], y[sample_indices]
        permutation = np.argsort(hash_to_uniform(np.arange(len(y)), seed, stream=3))
        baseline_error = self.compute_squared_error(x, y)
        increases = {}
        for term, column_indices in terms.items():
            permuted = x.copy()
            permuted[:, column_indices] = x[:, column_indices][permutation]
            increases[term] = self.compute_squared_error(permuted, y) - baseline_error
        return increases


@dataclass
class EstimatorConfig:
    """The options of `train`, under the same names. None selects the model's default."""

    model: str
    class_count: int
    seed: int
    workers: int | None
    depth: int | None
    min_leaf: int | None
    criterion: str | None
    trees: int | None
    split_features: int | None
    rate: float | None
    subsample: float | None
    positive_weight: float | None
    hidden: list[int] | None
    activation: str | None
    starts: int | None
    cp: float = 0.0

    def fit(self, x: Floats, y: Floats) -> FittedEstimator:
        """Fit the configured model. Raises InputError if scikit-learn rejects the data."""
        with warnings.catch_warnings():  # The job reports these conditions itself.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Some inputs do not have OOB|The number of unique")
            try:
                return self._fit_network(x, y) if self.model == "network" else self._fit_trees(x, y)
            except ValueError as error:
                cause = str(error).partition("\n")[0]
                raise InputError(f"scikit-learn cannot fit {len(y):,} rows: {cause}") from error

    def _fit_trees(self, x: Floats, y: Floats) -> FittedEstimator:
        if np.abs(x).max() > _FLOAT32_MAX:
            raise InputError(
                f"trees take values up to {_FLOAT32_MAX:.1e}; scale the larger ones down"
            )
        suffix = "Classifier" if self.class_count else "Regressor"
        weights = np.where(y == 1, self.positive_weight, 1.0) if self.positive_weight else None
        tree_count = self.trees or 100
        parameters: dict[str, Any] = {
            "max_depth": self.depth,
            "min_samples_leaf": self.min_leaf or 1,
            "random_state": self.seed % 2**32,
        }
        if self.criterion:
            parameters["criterion"] = self.criterion
        if self.model == "tree":
            estimator_class = getattr(tree, f"DecisionTree{suffix}")
            parameters["ccp_alpha"] = self.cp * self._compute_root_impurity(y, weights)
        elif self.model == "forest":
            estimator_class = getattr(ensemble, f"RandomForest{suffix}")
            # The defaults of Breiman's original implementation.
            default_features = "sqrt" if self.class_count else 1 / 3
            parameters |= {
                "min_samples_leaf": self.min_leaf or (1 if self.class_count else 5),
                "max_features": min(self.split_features or 0, x.shape[1]) or default_features,
                "n_estimators": tree_count,
                "oob_score": True,
                "n_jobs": self.workers or -1,
            }
        elif self.subsample:  # Only the slower, exact implementation can subsample rows.
            estimator_class = getattr(ensemble, f"GradientBoosting{suffix}")
            parameters |= {"n_estimators": tree_count, "subsample": self.subsample}
        else:
            estimator_class = getattr(ensemble, f"HistGradientBoosting{suffix}")
            parameters |= {"max_iter": tree_count, "max_leaf_nodes": None, "early_stopping": False}
        if self.model == "boosting":
            parameters |= {
                "max_depth": self.depth or 3,
                "min_samples_leaf": self.min_leaf or 10,
                "learning_rate": self.rate or 0.1,
            }
        learner = FittedEstimator(estimator_class(**parameters), self.class_count)
        learner.estimator.fit(learner.transform_inputs(x), y, sample_weight=weights)
        if self.model == "forest":  # Threads would sum the votes in a non-deterministic order.
            learner.estimator.n_jobs = None
        return learner

    def _compute_root_impurity(self, y: Floats, weights: Floats | None) -> float:
        if not self.class_count:
            return float(np.var(y))
        counts = np.bincount(y.astype(np.int64), weights)
        proportions = counts[counts > 0] / counts.sum()
        if self.criterion == "entropy":
            return float(-proportions @ np.log2(proportions))
        return float(1 - proportions @ proportions)

    def _fit_network(self, x: Floats, y: Floats) -> FittedEstimator:
        input_scaling = Scaling.from_array(x, "z")
        response_scaling = None if self.class_count else Scaling.from_array(y[:, None], "z")
        x = input_scaling.scale_values(x)
        if response_scaling:
            y = response_scaling.scale_values(y)
        parameters = {
            "hidden_layer_sizes": tuple(self.hidden or [8]),
            "activation": self.activation or "tanh",
            "solver": "lbfgs" if len(y) <= MAX_TUNING_ROWS else "adam",
            "alpha": 0.1 if len(y) <= MAX_TUNING_ROWS else 1e-4,
            "max_iter": MAX_ITERATIONS,
        }
        estimator_class = MLPClassifier if self.class_count else MLPRegressor
        seeds = np.random.SeedSequence(self.seed).generate_state(self.starts or 3).tolist()
        networks = [estimator_class(random_state=seed, **parameters).fit(x, y) for seed in seeds]
        best_network = min(networks, key=lambda network: network.loss_)
        vars(best_network).pop("_optimizer", None)  # Needed only to resume training.
        return FittedEstimator(best_network, self.class_count, input_scaling, response_scaling)

    def split_folds(self, row_count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each fold's training and test row indices, from at most MAX_TUNING_ROWS rows."""
        rows = np.argsort(hash_to_uniform(np.arange(row_count), self.seed, stream=4))[
            :MAX_TUNING_ROWS
        ]
        fold_ids = np.arange(len(rows)) % FOLD_COUNT
        return [
            (rows[fold_ids != fold_id], rows[fold_ids == fold_id])
            for fold_id in range(min(FOLD_COUNT, row_count))
        ]

    def tune_pruning(self, x: Floats, y: Floats) -> pl.DataFrame:
        """Return the cross-validated error at each complexity parameter of CP_GRID.

        `chosen` marks the simplest tree with the minimum error.
        """
        folds = self.split_folds(len(y))

        def compute_cv_error(cp: float) -> float:
            config = replace(self, cp=cp)
            fold_losses = [
                len(test) * config._fit_trees(x[train], y[train]).compute_error(x[test], y[test])
                for train, test in folds
            ]
            return sum(fold_losses) / min(len(y), MAX_TUNING_ROWS)

        with ThreadPoolExecutor(self.workers or os.cpu_count()) as pool:
            cv_errors = list(pool.map(compute_cv_error, CP_GRID))
        return _build_tuning_table({"cp": CP_GRID, "cv_error": cv_errors})

    def eliminate_terms(
        self, x: Floats, y: Floats, terms: TermColumns
    ) -> tuple[pl.DataFrame, list[str]]:
        """Run recursive feature elimination, and return its table and the selected terms.

        Each round drops the least important fifth of the remaining terms, and at least one.
        """
        folds = self.split_folds(len(y))
        remaining = list(terms)
        term_sets = []
        cv_errors = []
        dropped_sets = []
        while remaining:
            column_indices = [index for term in remaining for index in terms[term]]
            subset_terms = {
                term: [column_indices.index(index) for index in terms[term]] for term in remaining
            }
            subset = x[:, column_indices]
            total_loss = 0.0
            importance_sums = dict.fromkeys(remaining, 0.0)
            for train, test in folds:
                learner = self.fit(subset[train], y[train])
                total_loss += len(test) * learner.compute_error(subset[test], y[test])
                increases = learner.compute_importances(
                    subset[test], y[test], subset_terms, self.seed
                )
                for term, increase in increases.items():
                    importance_sums[term] += increase
            drop_count = max(1, len(remaining) // 5)
            dropped = sorted(remaining, key=importance_sums.__getitem__)[:drop_count]
            term_sets.append(remaining)
            cv_errors.append(total_loss / min(len(y), MAX_TUNING_ROWS))
            dropped_sets.append(dropped)
            remaining = [term for term in remaining if term not in dropped]
        table = _build_tuning_table(
            {
                "terms": list(map(len, term_sets)),
                "cv_error": cv_errors,
                "least_important": list(map(", ".join, dropped_sets)),
            }
        )
        return table, term_sets[table["chosen"].to_list().index(True)]


def _build_tuning_table(columns: dict[str, Any]) -> pl.DataFrame:
    """Return `columns` with `chosen`, which marks the last row with the minimum `cv_error`."""
    errors = np.array(columns["cv_error"])
    best_index = np.flatnonzero(errors <= errors.min() * (1 + 1e-12))[-1]
    return pl.DataFrame(columns | {"chosen": np.arange(len(errors)) == best_index})


def build_node_table(
    learner: FittedEstimator, x: Floats, y: Floats, labels: list[str], classes: list[str]
) -> pl.DataFrame:
    """Return one row per tree node, parents first. A row goes left if `split` ≤ `threshold`."""
    tree = learner.estimator.tree_
    is_leaf = tree.children_left < 0
    # A threshold between two float32 values has only seven significant digits.
    thresholds = [float(f"{threshold:.7g}") for threshold in tree.threshold]
    parents: list[int | None] = [None] * tree.node_count
    depths = [0] * tree.node_count
    rules = ["all rows"] * tree.node_count
    for node in np.flatnonzero(~is_leaf).tolist():
        for child, operator in ((tree.children_left[node], "<="), (tree.children_right[node], ">")):
            parents[child] = node + 1
            depths[child] = depths[node] + 1
            rules[child] = f"{labels[tree.feature[node]]} {operator} {thresholds[node]:.7g}"
    table = {
        "node": range(1, tree.node_count + 1),
        "parent": pl.Series(parents, dtype=pl.Int64),
        "depth": depths,
        "rule": rules,
        "n": tree.n_node_samples,
        "prediction": tree.value[:, 0, 0],
        "split": pl.Series(labels).gather(tree.feature.clip(0)).set(pl.Series(is_leaf), None),
        "threshold": np.where(is_leaf, np.nan, thresholds),
    }
    if classes:
        class_indices = learner.estimator.classes_[tree.value[:, 0].argmax(axis=1)]
        table["prediction"] = pl.Series(classes).gather(class_indices)
        paths = learner.estimator.decision_path(learner.transform_inputs(x)).T
        for index, name in enumerate(classes):
            table[f"n_{name}"] = paths @ (y == index).astype(np.int64)
    return pl.DataFrame(table)
