"""The strings that represent a missing value."""

import polars as pl

from foldstat.core.frames import map_distinct

# How R, pandas, SAS, Stata, SQL and spreadsheets write a missing value. Letter case is ignored.
MISSING_MARKERS = ["", "#n/a", "-", "--", ".", "\\n", "n/a", "na", "nan", "null"]
# `None` is an ordinary answer, as in "treatment: None", but it cannot be a number or a date.
MISSING_NUMBER_MARKERS = [*MISSING_MARKERS, "none"]


def is_missing(text: pl.Expr) -> pl.Expr:
    """Return whether a text that should be a number or a date is null or a missing marker."""
    return text.is_null() | text.str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBER_MARKERS)


def is_missing_category(text: pl.Expr) -> pl.Expr:
    """Return whether a factor level, class, cluster or stratum is null or a missing marker."""
    return text.map_batches(flag_missing_categories, pl.Boolean, is_elementwise=True)


def flag_missing_categories(texts: pl.Series) -> pl.Series:
    """Return `is_missing_category` for a series."""

    def flag_markers(distinct_texts: pl.Series) -> pl.Series:
        return distinct_texts.str.to_lowercase().is_in(MISSING_MARKERS).fill_null(True)

    return map_distinct(texts, flag_markers)
