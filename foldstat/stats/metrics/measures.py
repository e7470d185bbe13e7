"""Prediction metrics, computed from sums and counts. An undefined metric is NaN."""

from typing import Any

import numpy as np
import polars as pl
lazy from scipy.special import betaincinv

from foldstat.core.errors import InputError
from foldstat.core.frames import sort_by_keys
from foldstat.reducers.groups import Floats

MAX_CLASSES = 1000
MAX_CURVE_POINTS = 1000


def validate_class_count(class_count: int) -> None:
    """Raise InputError if `class_count` exceeds MAX_CLASSES."""
    if class_count > MAX_CLASSES:
        raise InputError(
            f"there are more than the limit of {MAX_CLASSES:,} classes; "
            "is the column an ID, or a number that was read as text?"
        )


def sort_classes(labels: pl.Series) -> list[str]:
    """Return the distinct `labels` sorted, with numeric labels in numeric order."""
    return sort_by_keys(labels.unique().to_frame("class"), ["class"])["class"].to_list()


class ConfusionMatrix:
    """A confusion matrix, built from a table with the columns `actual`, `predicted` and `n`.

    >>> cells = pl.DataFrame({"actual": list("aab"), "predicted": list("abb"), "n": [3, 1, 4]})
    >>> measures = ConfusionMatrix(cells).compute_overall_metrics()
    >>> float(measures["accuracy"]), float(measures["kappa"])
    (0.875, 0.75)
    """

    def __init__(self, cells: pl.DataFrame, classes: list[str] | None = None) -> None:
        self.classes = classes or sort_classes(pl.concat([cells["actual"], cells["predicted"]]))
        class_count = len(self.classes)
        validate_class_count(class_count)
        indices = tuple(
            cells[column].cast(pl.Enum(self.classes)).to_physical().to_numpy()
            for column in ("actual", "predicted")
        )
        self.counts = np.zeros((class_count, class_count), np.int64)
        np.add.at(self.counts, indices, cells["n"].to_numpy())

    def build_table(self) -> pl.DataFrame:
        actual, predicted = np.indices(self.counts.shape).reshape(2, -1)
        names = pl.Series(self.classes)
        return pl.DataFrame(
            {"actual": names[actual], "predicted": names[predicted], "n": self.counts.ravel()}
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_overall_metrics(self) -> dict[str, Any]:
        n = self.counts.sum()
        correct = np.trace(self.counts)
        actual_rates = self.counts.sum(axis=1) / n
        predicted_rates = self.counts.sum(axis=0) / n
        chance_agreement = actual_rates @ predicted_rates
        return {
            "n": n,
            "accuracy": correct / n,
            # The exact 95% Clopper-Pearson interval.
            "ci_low": betaincinv(correct, n - correct + 1, 0.025) if correct else 0.0,
            "ci_high": betaincinv(correct + 1, n - correct, 0.975) if correct < n else 1.0,
            "no_information_rate": actual_rates.max(),
            "kappa": (correct / n - chance_agreement) / (1 - chance_agreement),
        }

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_class_metrics(self) -> pl.DataFrame:
        """Return the one-versus-rest metrics of each class."""
        n = self.counts.sum()
        true_positives = np.diag(self.counts)
        actual, predicted = self.counts.sum(axis=1), self.counts.sum(axis=0)
        true_negatives = n - actual - predicted + true_positives
        sensitivity = true_positives / actual
        specificity = true_negatives / (n - actual)
        return pl.DataFrame(
            {
                "class": self.classes,
                "n": actual,
                "sensitivity": sensitivity,
                "specificity": specificity,
                "precision": true_positives / predicted,
                "negative_predictive_value": true_negatives / (n - predicted),
                "prevalence": actual / n,
                "balanced_accuracy": (sensitivity + specificity) / 2,
                "f1": 2 * true_positives / (actual + predicted),
            }
        )


class ScoreRanking:
    """Ranking metrics, from a table of `score`, `n` and `positives` with one row per score.

    >>> counts = pl.DataFrame({"score": [0.2, 0.9], "n": [2, 1], "positives": [1, 1]})
    >>> ScoreRanking(counts).compute_auc()
    0.75
    """

    def __init__(self, counts: pl.DataFrame) -> None:
        counts = counts.select("score", "n", "positives").sort("score", descending=True)
        self.scores = counts["score"].to_numpy()
        # Cumulative counts by descending score, after a 0 for a threshold above every score.
        self.flagged = np.cumsum(np.append(0.0, counts["n"].to_numpy()))
        self.true_positives = np.cumsum(np.append(0.0, counts["positives"].to_numpy()))
        positive_count = self.true_positives[-1]
        self.pair_count = positive_count * (self.flagged[-1] - positive_count) or np.nan

    @property
    def false_positives(self) -> Floats:
        return np.asarray(self.flagged - self.true_positives)

    def compute_auc(self) -> float:
        """Return the probability that a positive outranks a negative. A tie counts as half."""
        return float(np.trapezoid(self.true_positives, self.false_positives) / self.pair_count)

    def compute_tied_fraction(self) -> float:
        """Return the fraction of (positive, negative) pairs with equal scores."""
        return float(np.diff(self.true_positives) @ np.diff(self.false_positives) / self.pair_count)

    @np.errstate(divide="ignore", invalid="ignore")
    def build_roc_table(self) -> pl.DataFrame:
        """Return the ROC curve, flagging scores above each threshold, in MAX_CURVE_POINTS rows."""
        indices = np.arange(len(self.flagged))
        if len(indices) > MAX_CURVE_POINTS:
            # Sample evenly along the length of the curve, however imbalanced the classes are.
            false_positives = self.false_positives
            lengths = self.true_positives / max(1, self.true_positives[-1])
            lengths += false_positives / max(1, false_positives[-1])
            targets = np.linspace(0, lengths[-1], MAX_CURVE_POINTS)
            indices = np.unique(np.searchsorted(lengths, targets).clip(0, len(lengths) - 1))
        flagged = self.flagged[indices]
        true_positives = self.true_positives[indices]
        return pl.DataFrame(
            {
                "threshold": np.append(self.scores, np.nan)[indices],
                "flagged": flagged.astype(np.int64),
                "positives": true_positives.astype(np.int64),
                "sensitivity": true_positives / true_positives[-1],
                "specificity": 1 - (flagged - true_positives) / (flagged[-1] - true_positives[-1]),
            }
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def build_lift_table(self) -> pl.DataFrame:
        """Return the deciles by descending score. Tied rows share their positives in proportion."""
        deciles = np.arange(11)
        n = self.flagged[-1]
        positives = np.interp(deciles * n / 10, self.flagged, self.true_positives)
        return pl.DataFrame(
            {
                "decile": deciles[1:],
                "n": n / 10,
                "positives": np.diff(positives),
                "lift": 10 * np.diff(positives) / positives[-1],
                "gain": positives[1:] / positives[-1],
                "cumulative_lift": 10 * positives[1:] / positives[-1] / deciles[1:],
            }
        )


def compute_log_loss(probability: pl.Expr) -> pl.Expr:
    """Return each row's log loss, from the predicted `probability` of its actual class.

    As in scikit-learn, `probability` is clipped above 0, so that no row's loss is infinite.
    """
    return -probability.clip(np.finfo(float).eps).log()


def compute_classification_metrics(actual: np.ndarray, probabilities: Floats) -> dict[str, Any]:
    """Return the metrics of rows in memory. `actual` holds column indices of `probabilities`."""
    metrics = {"accuracy": np.mean(probabilities.argmax(axis=1) == actual)}
    if probabilities.shape[1] == 2:
        rows = pl.DataFrame({"score": probabilities[:, 1], "positives": actual == 1})
        counts = rows.group_by("score").agg(pl.col("positives").sum(), n=pl.len())
        metrics["auc"] = ScoreRanking(counts).compute_auc()
    actual_probabilities = pl.lit(pl.Series(probabilities[np.arange(len(actual)), actual]))
    return metrics | {"log_loss": pl.select(compute_log_loss(actual_probabilities).mean()).item()}


@np.errstate(divide="ignore", invalid="ignore")
def compute_regression_metrics(actual: Floats, predicted: Floats) -> dict[str, Any]:
    """Return the RMSE, MAE and R² of rows in memory."""
    mse = np.mean((actual - predicted) ** 2)
    mae = np.mean(np.abs(actual - predicted))
    return {"rmse": np.sqrt(mse), "mae": mae, "r2": 1 - mse / np.var(actual)}
