"""Collaborative filtering on a sparse rating matrix.

Its rows are the *subjects* that are compared with each other (items, or users), and its columns
are the *raters* over which they are compared (users, or items).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from foldstat.core.wire import Record
from foldstat.reducers.groups import Floats, Indexes

MAX_DENSE_CELLS = 1 << 21  # The maximum number of elements in a task's dense array.
SCORE_DECIMALS = (
    12  # Decimal places of similarities and scores, so that rounding error breaks no tie.
)


class RatingMatrix(Record):
    """Ratings in coordinate format, and the settings of the similarity measure."""

    subject: Indexes
    rater: Indexes
    rating: Floats
    shape: tuple[int, int]
    measure: str  # "cosine", "pearson" or "jaccard".
    min_common: int
    similarity_mask: NDArray[np.bool]  # For each rating, whether similarities use it.
    candidate_subjects: Indexes  # The sorted subjects that are candidate neighbours.

    def build_sparse_matrix(self, values: Any, mask: Any = slice(None)) -> Any:
        """Return a CSR array with one of `values` for each rating in `mask`.

        Zeros are stored explicitly, because 0 is a valid rating.
        """
        coordinates = (self.subject[mask], self.rater[mask])
        entries = np.broadcast_to(values, self.rating.shape)[mask]
        return sparse.csr_array((entries, coordinates), self.shape)

    @cached_property
    def _rating_powers(self) -> list[tuple[Any, Any]]:
        """The ratings to the powers 0, 1 and 2, each indexed by subject and by rater."""
        # Subtracting the lower median keeps the sums small, and integer ratings exact.
        is_shifted = self.measure == "pearson" and len(self.rating)
        shifted = self.rating - (np.quantile(self.rating, 0.5, method="lower") if is_shifted else 0)
        powers = range(1 if self.measure == "jaccard" else 3)
        matrices = [
            self.build_sparse_matrix(shifted**power, self.similarity_mask) for power in powers
        ]
        return [(matrix, matrix[self.candidate_subjects].T.tocsr()) for matrix in matrices]

    def compute_similarities(self, subjects: Indexes) -> tuple[Floats, Floats]:
        """Return the similarity and the common rater count of `subjects` with each candidate.

        An undefined similarity is NaN.
        """

        def sum_products(x_power: int, y_power: int) -> Floats:
            """Return Σ x^x_power · y^y_power over the common raters of each pair."""
            by_subject = self._rating_powers[x_power][0]
            by_rater = self._rating_powers[y_power][1]
            return np.asarray((by_subject[subjects] @ by_rater).toarray())

        n = sum_products(0, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.measure == "jaccard":
                rating_counts = np.diff(self._rating_powers[0][0].indptr)
                similarity = n / (
                    rating_counts[subjects, None] + rating_counts[self.candidate_subjects] - n
                )
            elif self.measure == "cosine":
                similarity = sum_products(1, 1) / np.sqrt(sum_products(2, 0) * sum_products(0, 2))
            else:
                x, y = sum_products(1, 0), sum_products(0, 1)
                xx, yy = n * sum_products(2, 0), n * sum_products(0, 2)
                scatter_x, scatter_y = xx - x * x, yy - y * y
                similarity = (n * sum_products(1, 1) - x * y) / np.sqrt(scatter_x * scatter_y)
                similarity[(scatter_x <= 1e-12 * xx) | (scatter_y <= 1e-12 * yy)] = np.nan
        similarity[n < self.min_common] = np.nan
        similarity[subjects[:, None] == self.candidate_subjects] = np.nan
        return np.clip(similarity, -1, 1).round(SCORE_DECIMALS), n


def predict_scores(
    ratings: RatingMatrix, subjects: Indexes, by_rater: Any, k: int
) -> Iterator[tuple[int, Floats]]:
    """Yield the first row index and the predicted scores of each batch of rows of `by_rater`.

    The scores have one column for each of `subjects`. A score is Σs·r over the `k` most similar
    subjects that the rater rated, divided by Σ|s| unless the measure is "jaccard". It is NaN if
    there is no neighbour, or if the rater has already rated the subject.
    """
    if not len(subjects):
        return
    similarity = ratings.compute_similarities(subjects)[0]
    is_mean = ratings.measure != "jaccard"
    weights = np.ascontiguousarray(np.nan_to_num(similarity).T)
    # Ranks break ties by key, and are faster to partition than the similarities.
    ranks = np.empty(similarity.shape, np.int32)
    order = np.argsort(-similarity, axis=1, kind="stable")
    np.put_along_axis(ranks, order, np.arange(similarity.shape[1], dtype=np.int32)[None], axis=1)
    batch_size = max(1, MAX_DENSE_CELLS // len(subjects))
    for start in range(0, by_rater.shape[0], batch_size):
        batch = by_rater[start : start + batch_size]
        sums, weight_sums = _compute_weighted_sums(
            batch[:, ratings.candidate_subjects], weights, ranks, k
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(weight_sums > 0, sums / weight_sums if is_mean else sums, np.nan)
        scores[batch[:, subjects].tocoo().coords] = np.nan
        yield start, scores


def _compute_weighted_sums(
    by_rater: Any, weights: Floats, ranks: Any, k: int
) -> tuple[Floats, Floats]:
    """Return Σs·r and Σ|s| over the `k` nearest rated neighbours, by rater and subject."""
    sums, weight_sums = np.zeros((2, by_rater.shape[0], len(ranks)))
    lengths = np.diff(by_rater.indptr)
    is_short = lengths <= k
    short_rows = by_rater[is_short]
    sums[is_short] = short_rows @ weights
    short_rows.data = np.ones(short_rows.nnz)
    weight_sums[is_short] = short_rows @ np.abs(weights)
    for length in np.unique(lengths[~is_short]).tolist():  # Rows of one length form a dense array.
        row_indices = np.flatnonzero(lengths == length)
        batch_count = min(
            len(row_indices), len(row_indices) * length * len(ranks) // MAX_DENSE_CELLS + 1
        )
        for rows in np.array_split(row_indices, batch_count):
            offsets = by_rater.indptr[rows, None] + np.arange(length)
            rated_subjects = by_rater.indices[offsets]
            rated_ranks = ranks.take(rated_subjects, axis=1)
            is_neighbour = rated_ranks <= np.partition(rated_ranks, k - 1)[..., k - 1 : k]
            neighbour_weights = weights[rated_subjects] * is_neighbour.transpose(1, 2, 0)
            sums[rows] = np.einsum("rls,rl->rs", neighbour_weights, by_rater.data[offsets])
            weight_sums[rows] = np.abs(neighbour_weights).sum(axis=1)
    return sums, weight_sums


def select_top_scores(scores: Floats, count: int) -> tuple[Indexes, Indexes, Floats]:
    """Return the row, column and value of each row's `count` highest scores, ties by column."""
    order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(scores, order, axis=1)
    rows, ranks = np.nonzero(~np.isnan(values))
    return rows, order[rows, ranks], values[rows, ranks]
