"""The tables of a fit by term: ratios with their reference levels, and Wald tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from foldstat.stats.formula.formula import DesignColumnKey, Formula
from foldstat.stats.glm.report import GlmReport
from foldstat.stats.linear.least_squares import build_coefficient_table
from foldstat.stats.linear.wald import build_test_table, compute_wald_test

type LabelLookup = Callable[[str], dict[str, str]]  # From a column's name to its levels' labels.

_PUBLICATION_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["term", "level", "kind"], pl.String()),
        **dict.fromkeys(["ratio", "ci_low", "ci_high", "p_value"], pl.Float64()),
        "is_reference": pl.Boolean(),
        "label": pl.String(),
    }
)


def build_publication_table(report: GlmReport, get_value_labels: LabelLookup) -> pl.DataFrame:
    """Return a row for each ratio and each reference level. A collinear column's ratio is null."""
    model, fit = report.model, report.fit
    values = fit.parameters.values
    coefficients = build_coefficient_table(
        [""] * len(values), values, fit.covariance, fit.df, report.confidence_level
    )
    ratios = coefficients.select(
        pl.col("estimate").exp().alias("ratio"), pl.col("ci_low", "ci_high").exp(), "p_value"
    ).to_dicts()
    rows = []
    spans = fit.parameters.get_spans(model)
    for predictor, role, span in zip(model.predictors, model.roles, spans, strict=True):
        if not (kind := report.get_ratio_kind(predictor)):
            continue
        formula = model.formulas[role]
        ratio_by_key = dict(zip(fit.parameters.column_keys[role], ratios[span], strict=True))
        for key, is_reference in _list_ratio_columns(formula, fit.observed_levels[role]):
            term_index, levels = key
            row: dict[str, Any] = {
                "term": _format_term(predictor.name, formula, term_index),
                "level": ":".join(levels) or None,
                "kind": f"{kind} ratio",
                "is_reference": is_reference,
                "label": _format_value_label(formula, key, get_value_labels),
            }
            rows.append(row | ({"ratio": 1.0} if is_reference else ratio_by_key.get(key, {})))
    return pl.DataFrame(rows, _PUBLICATION_SCHEMA)


def build_wald_test_table(report: GlmReport) -> pl.DataFrame:
    """Return a joint test of the coefficients of each term that no interaction contains."""
    model, fit = report.model, report.fit
    rows = []
    spans = fit.parameters.get_spans(model)
    for predictor, role, span in zip(model.predictors, model.roles, spans, strict=True):
        formula = model.formulas[role]
        for term_index in formula.list_droppable_terms():
            keys = enumerate(fit.parameters.column_keys[role], span.start)
            indices = [index for index, key in keys if key[0] == term_index]
            covariance = fit.covariance[np.ix_(indices, indices)]
            test = compute_wald_test(fit.parameters.values[indices], covariance, fit.df)
            rows.append({"term": _format_term(predictor.name, formula, term_index), **test})
    return build_test_table(rows)


def _list_ratio_columns(
    formula: Formula, observed_keys: list[DesignColumnKey]
) -> list[tuple[DesignColumnKey, bool]]:
    """Return the key of each row of the publication table, and whether it is a reference level."""
    coded_keys = formula.apply_treatment_coding(observed_keys)
    levels_by_label = formula.collect_levels(observed_keys)
    columns = []
    for term_index, term in enumerate(formula.terms):
        if len(term) == 1 and term[0].is_categorical:
            reference_key: DesignColumnKey = (term_index, (levels_by_label[term[0].label][0],))
            if reference_key in coded_keys:
                continue  # The factor replaces the intercept, so its coefficients are no ratios.
            columns.append((reference_key, True))
        columns += [(key, False) for key in coded_keys if key[0] == term_index]
    return columns


def _format_term(predictor_name: str, formula: Formula, term_index: int) -> str:
    label = formula.format_term_label(term_index)
    return f"{predictor_name}: {label}" if predictor_name else label


def _format_value_label(
    formula: Formula, key: DesignColumnKey, get_value_labels: LabelLookup
) -> str | None:
    """Return the levels of `key` with each replaced by its label, or None if none has a label."""
    term_index, levels = key
    names = [factor.label for factor in formula.terms[term_index] if factor.is_categorical]
    labels = [get_value_labels(name).get(level) for name, level in zip(names, levels, strict=True)]
    if not any(labels):
        return None
    return ":".join(label or level for label, level in zip(labels, levels, strict=True))
