"""The states and result tables of `evaluate`, for predicted classes, scores and numbers."""

from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, suggest_name
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments
from foldstat.reducers.value_counts import ValueCounts
from foldstat.stats.metrics import measures
from foldstat.stats.metrics.measures import ConfusionMatrix, ScoreRanking

ACTUAL = make_internal_name("actual")
PREDICTED = make_internal_name("predicted")
BASELINE = make_internal_name("baseline")
type Tables = dict[str, pl.DataFrame]
_NEGATIVE_BY_POSITIVE = {"1": "0", "true": "false", "yes": "no", "y": "n", "t": "f"}


def normalise_class_label(column: str) -> pl.Expr:
    """Return `column` as normalised class labels, in which 1.0 is "1" and TRUE is "true"."""
    text = pl.col(column).cast(pl.String).str.replace(r"^(-?\d+)\.0*$", "$1")
    return text.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})


def count_confusion_cells(block: pl.DataFrame, predicted: pl.Expr, **sums: Any) -> KeyedSums:
    """Return `n` and `sums` by actual and predicted class.

    Raises InputError if there are more than `measures.MAX_CLASSES` classes.
    """
    rows = block.with_columns(actual=normalise_class_label(ACTUAL), predicted=predicted)
    measures.validate_class_count(max(rows["actual"].n_unique(), rows["predicted"].n_unique()))
    return KeyedSums.of(rows, ["actual", "predicted"], n=1, **sums)


def build_class_tables(confusion: ConfusionMatrix, **extra_metrics: Any) -> Tables:
    return {
        "measures": pl.DataFrame([confusion.compute_overall_metrics() | extra_metrics]),
        "confusion": confusion.build_table(),
        "classes": confusion.compute_class_metrics(),
    }


def build_score_state(block: pl.DataFrame, threshold: float, digits: int | None) -> dict[str, Any]:
    """Return the state for predicted scores, rounded to `digits` significant digits if it is set.

    The positive class is resolved after the merge, when all classes are known.
    """
    score = pl.col(PREDICTED)
    cells = count_confusion_cells(
        block,
        score > threshold,
        outside=~score.is_between(0, 1),
        if_positive=measures.compute_log_loss(score),
        if_not=measures.compute_log_loss(1 - score),
    )
    rounded_score = score.round_sig_figs(digits) if digits else score
    # Adding 0 converts -0.0 to 0.0.
    rows = block.select(actual=normalise_class_label(ACTUAL), score=rounded_score + 0)
    score_counts = {
        name: KeyedSums.of(class_rows, "score", n=1)
        for (name,), class_rows in rows.partition_by("actual", as_dict=True).items()
    }
    return {"cells": cells, "scores": score_counts}


def resolve_binary_classes(classes: list[str], positive: str | None) -> tuple[str, str]:
    """Return the labels of the negative and the positive class.

    Raises InputError if `positive` is not in `classes`, or is None and cannot be inferred.
    """
    if positive is None:
        spellings = {name.lower(): name for name in classes}
        for yes, no in _NEGATIVE_BY_POSITIVE.items():
            if len(spellings) == len(classes) and spellings.keys() <= {yes, no}:
                return spellings.get(no, no), spellings.get(yes, yes)
        raise InputError(
            f"--positive must say which class a high score stands for; {suggest_name('', classes)}"
        )
    positive = (
        pl.DataFrame({"positive": [positive]}).select(normalise_class_label("positive")).item()
    )
    if positive not in classes:
        raise InputError(
            f"--positive: no row's class is {positive!r}; {suggest_name(positive, classes)}"
        )
    other_classes = [name for name in classes if name != positive]
    negative = other_classes[0] if len(other_classes) == 1 else f"not {positive}"
    return negative, positive


def build_score_tables(
    state: dict[str, Any], negative: str, positive: str, is_rounded: bool
) -> Tables:
    is_positive = pl.col("actual") == positive
    cells = state["cells"].totals()
    binary_labels = {
        column: pl.when(condition).then(pl.lit(positive)).otherwise(pl.lit(negative))
        for column, condition in (("actual", is_positive), ("predicted", pl.col("predicted")))
    }
    confusion = ConfusionMatrix(cells.with_columns(**binary_labels), [negative, positive])
    score_counts = [
        sums.replace(rows=sums.rows.with_columns(positives=pl.col("n") * (name == positive)))
        for name, sums in state["scores"].items()
    ]
    ranking = ScoreRanking(KeyedSums.merge(score_counts).totals())
    metrics = (
        confusion.compute_class_metrics()
        .select("sensitivity", "specificity", "precision", "f1")
        .row(1, named=True)
    )
    metrics["auc"] = ranking.compute_auc()
    if is_rounded:  # Rounding is monotonic, so only tied pairs can be miscounted.
        metrics["auc_error_bound"] = ranking.compute_tied_fraction() / 2
    loss = pl.when(is_positive).then("if_positive").otherwise("if_not").sum() / pl.col("n").sum()
    metrics["log_loss"] = np.nan if cells["outside"].sum() else cells.select(loss).item()
    curves = {"roc": ranking.build_roc_table(), "lift": ranking.build_lift_table()}
    return build_class_tables(confusion, **metrics) | curves


def build_regression_state(block: pl.DataFrame, with_median: bool) -> dict[str, Any]:
    actual, predicted = pl.col(ACTUAL), pl.col(PREDICTED)
    error = actual - predicted
    percentage_error = pl.when(actual != 0).then(100 * error / actual)
    sums = {"me": error, "mse": error**2, "mae": error.abs(), "mpe": percentage_error}
    sums |= {"mape": percentage_error.abs(), "zeros": actual == 0}
    if BASELINE in block.columns:
        sums["baseline"] = (actual - pl.col(BASELINE)) ** 2
    binned = block.with_columns(bin=predicted.round_sig_figs(4) + 0, size=error.abs())
    binary_rows = block.filter(actual.is_in([0.0, 1.0]) & predicted.is_in([0.0, 1.0]))
    return {
        "sums": KeyedSums.of(block, [], n=1, **sums),
        "moments": Moments.of(block, [ACTUAL, PREDICTED]),
        "bins": KeyedSums.of(binned, "bin", n=1, predicted=predicted, actual=actual, mse=error**2),
        "sizes": ValueCounts.of(binned, "size") if with_median else None,
        "cells": count_confusion_cells(
            binary_rows, normalise_class_label(PREDICTED)
        ),  # Used if every value is 0 or 1.
    }


@np.errstate(divide="ignore", invalid="ignore")
def build_regression_tables(state: dict[str, Any]) -> Tables:
    sums = state["sums"].totals().row(0, named=True)
    moments = state["moments"]
    means = {name: np.float64(total) / sums["n"] for name, total in sums.items()}
    metrics = {
        "n": sums["n"],
        "me": means["me"],
        "rmse": np.sqrt(means["mse"]),
        "mae": means["mae"],
    }
    # Percentage errors are undefined if an actual value is 0.
    metrics |= {name: np.nan if sums["zeros"] else means[name] for name in ("mpe", "mape")}
    metrics["r2"] = 1 - sums["mse"] / moments.scatter[0, 0, 0]
    metrics["squared_correlation"] = moments.correlation()[0, 0, 1] ** 2
    if state["sizes"]:
        metrics["median_abs_error"] = state["sizes"].percentiles([50])["p50"].item()
    if "baseline" in sums:
        metrics["gain_over_baseline"] = 1 - means["mse"] / means["baseline"]
    n = pl.col("n")
    bins = state["bins"].totals().sort("bin").with_columns(bin=(n.cum_sum() - n) * 20 // n.sum())
    bins = bins.group_by("bin", maintain_order=True).sum()
    calibration = bins.select(n, pl.col("predicted", "actual") / n, rmse=(pl.col("mse") / n).sqrt())
    return {"measures": pl.DataFrame([metrics]), "calibration": calibration}
