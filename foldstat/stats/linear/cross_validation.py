"""Cross-validation of least squares. With a QR factor for each fold, no refit reads a row."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor
from foldstat.stats.formula.formula import INTERCEPT, RESPONSE, DesignColumnKey

MAX_FOLDS = 100
_MAX_LEARNING_CURVE_POINTS = 9
# Maps the training rows' QR factor to the columns used, and a row of coefficients per candidate.
type FitFunction = Callable[[QRFactor], tuple[list[DesignColumnKey], Floats]]


def compute_rmse(evaluations: Sequence[tuple[QRFactor, list[DesignColumnKey], Floats]]) -> Floats:
    """Return each candidate's RMSE, pooled over `evaluations`.

    An evaluation is the QR factor of the test rows, followed by the result of a `FitFunction`.
    """
    squared_errors = []
    total_weight = 0.0
    for qr_factor, column_keys, betas in evaluations:
        residuals = (
            qr_factor.select_columns([RESPONSE]) - qr_factor.select_columns(column_keys) @ betas.T
        )
        squared_errors.append((residuals**2).sum(axis=0))
        total_weight += qr_factor.compute_gram([INTERCEPT]).item()
    return np.asarray(np.sqrt(np.sum(squared_errors, axis=0) / total_weight))


def compute_cv_rmse(folds: dict[int, QRFactor], fit_candidates: FitFunction) -> Floats:
    """Return each candidate's RMSE on the held-out folds, or NaN with fewer than two `folds`."""
    if len(folds) < 2:
        return np.array([np.nan])
    splits = _build_splits(folds, len(folds) - 1)
    return compute_rmse([(test, *fit_candidates(train)) for train, test in splits])


def build_learning_curve(folds: dict[int, QRFactor], fit_candidates: FitFunction) -> pl.DataFrame:
    """Return the training and test RMSE of a single candidate, by number of training folds."""
    max_fold_count = len(folds) - 1
    grid = np.linspace(1, max_fold_count, min(_MAX_LEARNING_CURVE_POINTS, max_fold_count))
    rows = []
    for fold_count in sorted({round(value) for value in grid}):
        fits = [
            (train, test, fit_candidates(train)) for train, test in _build_splits(folds, fold_count)
        ]
        rows.append(
            {
                "training_rows": np.mean([train.n for train, _, _ in fits]),
                "train_rmse": compute_rmse([(train, *fit) for train, _, fit in fits]).item(),
                "cv_rmse": compute_rmse([(test, *fit) for _, test, fit in fits]).item(),
            }
        )
    return pl.DataFrame(rows)


def _build_splits(
    folds: dict[int, QRFactor], training_fold_count: int
) -> list[tuple[QRFactor, QRFactor]]:
    """Return (train, test) for each test fold. It trains on the next folds, in cyclic order."""
    cycle = [folds[index] for index in sorted(folds)] * 2
    return [
        (QRFactor.merge(cycle[i + 1 : i + 1 + training_fold_count]), cycle[i])
        for i in range(len(folds))
    ]
