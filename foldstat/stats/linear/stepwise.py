"""Stepwise selection by AIC, computed from a merged QR factor without access to the rows."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from foldstat.reducers.qr_factor import QRFactor, compute_r_factor
from foldstat.stats.formula.formula import INTERCEPT, RESPONSE, Formula
from foldstat.stats.linear import least_squares

DIRECTIONS = ["backward", "forward", "both", "both-from-empty"]
_AIC_TOLERANCE = 1e-7  # A smaller difference in AIC is a tie.


def select_terms_by_aic(
    formula: Formula, qr_factor: QRFactor, direction: str
) -> tuple[Formula, QRFactor, pl.DataFrame]:
    """Return the formula of the selected terms, its QR factor, and the table of steps.

    Each step adds or drops the one term that lowers AIC most. An interaction is in the model only
    while all of its lower-order terms are.
    """
    factor_sets = formula.list_factor_sets()
    all_terms = set(range(len(formula.terms)))
    selected = set(all_terms) if direction in ("backward", "both") else set()
    history = [{"action": "start", "term": None, **_score_terms(formula, qr_factor, selected)}]
    while True:
        unselected = all_terms - selected
        candidates = []
        if direction != "forward":
            candidates += [
                i for i in selected if not any(factor_sets[i] < factor_sets[j] for j in selected)
            ]
        if direction != "backward":
            candidates += [
                i
                for i in unselected
                if not any(factor_sets[j] < factor_sets[i] for j in unselected)
            ]
        scores = {i: _score_terms(formula, qr_factor, selected ^ {i}) for i in sorted(candidates)}
        best_aic = min((score["aic"] for score in scores.values()), default=np.inf)
        if not best_aic < history[-1]["aic"] - _AIC_TOLERANCE:
            break
        index = next(i for i, score in scores.items() if score["aic"] <= best_aic + _AIC_TOLERANCE)
        action = "drop" if index in selected else "add"
        history.append(
            {"action": action, "term": formula.format_term_label(index), **scores[index]}
        )
        selected ^= {index}
    steps = pl.DataFrame(history, schema_overrides={"term": pl.String}).with_row_index("step")
    return formula.select_terms(sorted(selected)), _restrict_qr_factor(qr_factor, selected), steps


def _restrict_qr_factor(qr_factor: QRFactor, term_indices: Collection[int]) -> QRFactor:
    """Return the QR factor of the intercept, the response and `term_indices`, renumbered from 0."""
    new_indices = {old: new for new, old in enumerate(sorted(term_indices))}
    new_indices |= {index: index for index, _ in (INTERCEPT, RESPONSE)}
    old_keys = [key for key in qr_factor.names if key[0] in new_indices]
    new_keys = [(new_indices[index], levels) for index, levels in old_keys]
    return QRFactor(new_keys, compute_r_factor(qr_factor.select_columns(old_keys)), qr_factor.n)


def _score_terms(
    formula: Formula, qr_factor: QRFactor, term_indices: Collection[int]
) -> dict[str, Any]:
    """Return the column count, RSS and AIC of the fit with only `term_indices`."""
    reduced_formula = formula.replace(terms=[formula.terms[i] for i in sorted(term_indices)])
    reduced_factor = _restrict_qr_factor(qr_factor, term_indices)
    fit = least_squares.fit(
        reduced_factor, reduced_formula.apply_treatment_coding(reduced_factor.names)
    )
    # A lower bound keeps ln RSS finite, so that the smaller of two exact fits has the lower AIC.
    min_rss = (1e-13 * np.linalg.norm(reduced_factor.select_columns([RESPONSE]))) ** 2 + 1e-300
    aic = fit.n * np.log(max(fit.rss, min_rss) / fit.n) + 2 * len(fit.column_keys)
    return {"columns": len(fit.column_keys), "rss": fit.rss, "aic": float(aic)}
