"""The apostrophe that keeps a spreadsheet from running a CSV file's text as a formula."""

from collections.abc import Callable

import polars as pl

from foldstat.core import arrow

# Text that is a formula after its own apostrophes gets one too, so that escaping can be undone.
_FORMULA_PATTERN = r"^'*(\s*[=+\-@]|[\t\r])"
# A formatted number (sign, currency, separators, exponent), or dashes for a missing value.
_NUMBER_PATTERN = r"^[-+]?[$€£]?\.?\d([\d.,]| \d{3})*([eE][-+]?\d+)?( ?[$€£%])?$|^--?$"
# In UTF-8, non-ASCII whitespace starts with 0xC2 or 0xE1-0xE3.
_FORMULA_FIRST_BYTES = b"\t\n\v\f\r =+-@'\xc2\xe1\xe2\xe3"


def escape_formulas(texts: pl.Series) -> pl.Series:
    """Return `texts` with an apostrophe before each formula.

    >>> escape_formulas(pl.Series(["@ann", "-5", "'=1"])).to_list()
    ["'@ann", '-5', "''=1"]
    """

    def add_apostrophe(text: pl.Expr) -> pl.Expr:
        return pl.when(_flag_formulas(text)).then(text.str.replace("^", "'")).otherwise(text)

    return _rewrite_texts(texts, _FORMULA_FIRST_BYTES, add_apostrophe)


def unescape_formulas(texts: pl.Series) -> pl.Series:
    """Undo `escape_formulas`."""

    def remove_apostrophe(text: pl.Expr) -> pl.Expr:
        unescaped = text.str.strip_prefix("'")
        return pl.when(_flag_formulas(unescaped)).then(unescaped).otherwise(text)

    return _rewrite_texts(texts, b"'", remove_apostrophe)


def _flag_formulas(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NUMBER_PATTERN)


def _rewrite_texts(
    texts: pl.Series, first_bytes: bytes, rewrite: Callable[[pl.Expr], pl.Expr]
) -> pl.Series:
    """Apply `rewrite`, which may change only a text that starts with one of `first_bytes`."""
    # Each 16-byte string view holds the first byte at offset 4, which cheaply excludes most series.
    actual_bytes = arrow.get_string_views(texts)[0][4::16].tobytes()
    if not any(byte in actual_bytes for byte in first_bytes):
        return texts
    return texts.to_frame().select_seq(rewrite(pl.first())).to_series()
