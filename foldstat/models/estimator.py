"""A scikit-learn estimator, serialised by skops as arrays and settings, with no code."""

import zipfile
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
lazy import sklearn
lazy import skops.io

from foldstat.core.errors import InputError
from foldstat.core.optional_dependencies import require_models_extra
from foldstat.mappers.source import Column
from foldstat.models.base import Model
from foldstat.models.features import Features, build_class_predictions
from foldstat.stats.learning.estimators import FittedEstimator
from foldstat.stats.learning.scaling import Scaling

# The types to load besides the estimators, which skops trusts by default. Their compiled code
# follows a node's indices without bounds checks, so `_validate_trees` checks them.
TRUSTED_TYPES = [
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]


class EstimatorModel(Model):
    KIND: ClassVar = "estimator"

    features: Features
    classes: list[str]  # Empty for regression.
    inputs: Scaling | None
    response: Scaling | None
    sklearn: str  # The version of scikit-learn that fitted the estimator.
    skops: bytes  # The serialised estimator.

    @classmethod
    def from_learner(cls, features: Features, classes: list[str], learner: FittedEstimator) -> Self:
        serialised = skops.io.dumps(
            learner.estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1
        )
        return cls(
            features,
            classes,
            learner.input_scaling,
            learner.response_scaling,
            sklearn.__version__,
            serialised,
        )

    @cached_property
    def learner(self) -> FittedEstimator:
        """The deserialised estimator with its scalings.

        Raises InputError if it is invalid, untrusted, or from another minor scikit-learn version.
        """
        require_models_extra("a model from foldstat train", "sklearn", "skops")
        if sklearn.__version__.split(".")[:2] != self.sklearn.split(".")[:2]:
            raise InputError(
                f"scikit-learn {self.sklearn} fitted this model, and {sklearn.__version__} may "
                "read it wrongly; install that version, or train the model again"
            )
        try:
            estimator = skops.io.loads(self.skops, trusted=TRUSTED_TYPES)
            _validate_trees(estimator, len(self.features.names))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the model's estimator is damaged or not trusted: {cause}") from None
        return FittedEstimator(estimator, len(self.classes), self.inputs, self.response)

    def get_input_columns(self) -> dict[str, Column]:
        assert self.learner  # Deserialise it once, before the worker threads start.
        return self.features.get_input_columns()

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        def predict_rows(rows: pl.DataFrame) -> pl.DataFrame:
            predictions = self.learner.predict(self.features.build_matrix(rows))
            if self.classes:
                return build_class_predictions(
                    predictions, predictions.argmax(axis=1), self.classes
                )
            return pl.DataFrame({"prediction": predictions})

        return self.features.score_block(block, predict_rows, 32 + len(self.classes))


def _validate_trees(estimator: Any, feature_count: int) -> None:
    """Raise ValueError if `estimator` is of an unsupported type or has an invalid tree.

    A split's children must follow it in the tree, and its feature must be below `feature_count`.
    """
    if not type(estimator).__name__.endswith(("Classifier", "Regressor")):
        raise ValueError(f"foldstat train makes no {type(estimator).__name__}")
    trees = []
    ensemble_members = np.ravel(np.array(getattr(estimator, "estimators_", []), object))
    for member in [estimator, *ensemble_members]:
        if (tree := getattr(member, "tree_", None)) is not None:
            is_leaf = tree.children_left == -1
            trees.append((is_leaf, tree.children_left, tree.children_right, tree.feature))
    for iteration_predictors in getattr(estimator, "_predictors", []):
        for predictor in iteration_predictors:
            nodes = predictor.nodes
            if nodes["is_categorical"].any():
                raise ValueError("foldstat train makes no categorical splits")
            trees.append(
                (nodes["is_leaf"] > 0, nodes["left"], nodes["right"], nodes["feature_idx"])
            )
    for is_leaf, left, right, feature in trees:
        node_count = len(is_leaf)
        has_valid_children = (np.minimum(left, right) > np.arange(node_count)) & (
            np.maximum(left, right) < node_count
        )
        has_valid_feature = (feature >= 0) & (feature < feature_count)
        if not node_count or not np.all(is_leaf | (has_valid_children & has_valid_feature)):
            raise ValueError("a tree's nodes do not fit together")
