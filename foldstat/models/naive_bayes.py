"""A multinomial naive Bayes classifier."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl
lazy from scipy import sparse

from foldstat.mappers.source import Column
from foldstat.models.base import NOTE_COLUMN, Model
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.incidence import factorize_rows
from foldstat.stats.text.tokeniser import MESSAGE, TERM, Tokeniser


class NaiveBayesModel(Model):
    KIND: ClassVar = "naive_bayes"

    column: str  # The source column of the texts.
    tokeniser: Tokeniser
    classes: list[str]
    priors: list[float]
    terms: list[str]
    counts: list[list[int]]  # A list for each class, with a count for each term.
    alpha: float  # The additive smoothing constant.

    def __post_init__(self) -> None:
        class_count = len(self.classes)
        if not class_count:
            raise ValueError("classes is empty")
        if len(self.priors) != class_count:
            raise ValueError(f"priors has {len(self.priors)} values; expected {class_count}")
        if len(self.counts) != class_count:
            raise ValueError(f"counts has {len(self.counts)} lists; expected {class_count}")
        if any(len(class_counts) != len(self.terms) for class_counts in self.counts):
            raise ValueError(f"each list in counts must have {len(self.terms)} values")

    def get_input_columns(self) -> dict[str, Column]:
        return {MESSAGE: Column(self.column, "text")}

    @cached_property
    def log_likelihoods(self) -> Floats:
        """ln P(term | class), with a row for each class."""
        smoothed = np.array(self.counts, float) + self.alpha
        return np.asarray(np.log(smoothed / smoothed.sum(axis=1, keepdims=True)))

    @cached_property
    def _vocabulary(self) -> pl.DataFrame:
        return pl.Series(TERM, self.terms, pl.String).to_frame().with_row_index("term_index")

    def compute_text_log_likelihoods(self, texts: pl.Series) -> tuple[Floats, Indexes]:
        """Return each text's log-likelihood in each class, and its number of vocabulary terms."""
        token_lists = self.tokeniser.split_tokens(texts)
        text_ends = token_lists.list.len().fill_null(0).to_numpy().cumsum(dtype=np.int64)
        # Each distinct raw token is converted to terms once.
        tokens, token_indices = factorize_rows(token_lists.explode(keep_nulls=False).to_frame(TERM))
        terms = self.tokeniser.extract_terms(tokens.with_row_index("token_index"))
        known_terms = terms.join(self._vocabulary, on=TERM, maintain_order="left")
        cells = (known_terms["token_index"].to_numpy(), known_terms["term_index"].to_numpy())
        token_term_counts = sparse.csr_array(
            (np.ones(len(known_terms)), cells), (len(tokens), len(self.terms))
        )
        # For each token: its log-likelihood in each class, followed by its number of terms.
        token_scores = np.column_stack(
            [token_term_counts @ self.log_likelihoods.T, token_term_counts.sum(axis=1)]
        )
        text_token_counts = sparse.csr_array(
            (np.ones(len(token_indices)), token_indices, np.append(0, text_ends)),
            (len(texts), len(tokens)),
        )
        text_scores = text_token_counts @ token_scores
        return text_scores[:, :-1], text_scores[:, -1].astype(np.int64)

    def predict_classes(self, text_log_likelihoods: Floats) -> pl.DataFrame:
        """Return each text's most probable class (the first, in a tie) and class probabilities."""
        log_posteriors = text_log_likelihoods + np.log(self.priors)
        log_posteriors -= log_posteriors.max(axis=1, keepdims=True)
        unnormalised = np.exp(log_posteriors)
        probabilities = unnormalised / unnormalised.sum(axis=1, keepdims=True)
        # The tolerance keeps the order of summation from breaking a tie.
        class_indices = (log_posteriors > -1e-9).argmax(axis=1)
        predictions = pl.Series("prediction", self.classes).gather(class_indices).to_frame()
        probability_columns = [f"p_{name}" for name in self.classes]
        return predictions.hstack(pl.DataFrame(probabilities, probability_columns, orient="row"))

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        text_log_likelihoods, known_term_counts = self.compute_text_log_likelihoods(block[MESSAGE])
        has_text = pl.lit(block[MESSAGE].is_not_null())
        note = (
            pl.when(~has_text)
            .then(pl.lit("no text, so no prediction"))
            .when(pl.lit(pl.Series(known_term_counts == 0)))
            .then(pl.lit("no term that the model knows, so the priors decide"))
        )
        predictions = self.predict_classes(text_log_likelihoods)
        return predictions.select(pl.when(has_text).then(pl.all()), note.alias(NOTE_COLUMN))
