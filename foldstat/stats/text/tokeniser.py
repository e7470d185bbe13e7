"""Tokenisation of texts into bags of terms."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.frames import is_ascii
from foldstat.core.wire import Record
from foldstat.mappers.formats.text_lines import normalize_cell, split_cells
from foldstat.reducers.keyed_sums import KeyedSums

MESSAGE = make_internal_name("text")
TERM = make_internal_name("term")
COUNT = make_internal_name("count")
_HASHTAG_PATTERN = r"#\w+"
_WORD_PATTERN = r"\p{L}[\p{L}\p{M}]*"


class Tokeniser(Record):
    """Splits texts into raw tokens cheaply, then normalises each distinct token into terms.

    >>> block = pl.DataFrame({MESSAGE: ["To be, or not to-be"]})
    >>> Tokeniser().count_terms(block, []).group_by(TERM).sum().sort(TERM).rows()
    [('be', 2), ('not', 1), ('or', 1), ('to', 2)]
    """

    kind: str = "words"  # "words", "hashtags", "items" or "pattern".
    pattern: str = ""

    def split_tokens(self, texts: pl.Series) -> pl.Series:
        """Return a list of raw tokens for each of `texts`."""
        match self.kind:
            case "words":
                return texts.str.split(" ")
            case "hashtags":
                return texts.str.extract_all(_HASHTAG_PATTERN)
            case "items":  # A JSON array is parsed as a list of quoted cells.
                item_lists = texts.str.replace(r"(?s)^\[(.*)\]$", "$1")
                return split_cells(item_lists, ",", bool(item_lists.str.contains('"').any()))
        return texts.str.normalize("NFC").str.to_lowercase().str.extract_all(self.pattern)

    def extract_terms(self, tokens: pl.DataFrame) -> pl.DataFrame:
        """Return one row per term of each raw token in the TERM column of `tokens`."""
        term = pl.col(TERM)
        if not is_ascii(tokens[TERM]):
            term = term.str.normalize("NFC")
        term = term.str.to_lowercase()
        match self.kind:
            case "words":
                tokens = tokens.with_columns(term.str.extract_all(_WORD_PATTERN)).explode(TERM)
            case "hashtags":
                tokens = tokens.with_columns(term.str.slice(1))
            case "items":
                tokens = tokens.with_columns(normalize_cell(term))
        return tokens.filter(pl.col(TERM) != "")

    def count_terms(self, block: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """Return the columns `keys`, TERM and COUNT. A term may have several rows."""
        tokens = block.select(*keys, self.split_tokens(block[MESSAGE]).alias(TERM)).explode(TERM)
        return self.extract_terms(KeyedSums.of(tokens, [*keys, TERM], **{COUNT: 1}).totals())


def normalise_word(word: str) -> str:
    """Return `word` normalised as terms are: in NFC and lower case."""
    return unicodedata.normalize("NFC", word).lower()
