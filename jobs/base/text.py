"""The base classes of the text jobs."""

import argparse

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.jobs.base.table import TableJob
from foldstat.mappers.any_input import TextInput
from foldstat.mappers.formats.text_lines import TEXT_COLUMN, read_nonblank_lines
from foldstat.mappers.source import Column, Source
from foldstat.stats.text.tokeniser import MESSAGE, TERM, Tokeniser, normalise_word

SUBJECT = "Sets and text"


class TextJob[StateT](TableJob[StateT, StateT]):
    """A job on a text column, or on plain lines. A block has the text in its MESSAGE column."""

    source: type[Source] = TextInput
    subject = SUBJECT

    def add_text_option(self) -> None:
        self.option("--of", metavar="COL", help="the column of text (default: text, or each line)")

    def build_text_column(self) -> dict[str, Column]:
        return {MESSAGE: Column(self.options.of or TEXT_COLUMN, "text")}

    def skips(self) -> dict[str, pl.Expr]:
        return {"no text": pl.col(MESSAGE).is_null()}


class TermJob[StateT](TextJob[StateT]):
    """A job that counts terms.

    Stop words are removed after the merge, so a cached state stays valid if they change.
    """

    def add_term_options(self) -> None:
        self.add_text_option()
        self.option("--hashtags", action="store_true", help="terms are what follows each #")
        self.option("--items", action="store_true", help="terms are a list's items: a,b or JSON")
        help_text = "terms are what matches in the lower-cased text (default: runs of letters)"
        self.option("--pattern", type=_parse_regex, metavar="REGEX", help=help_text)
        help_text = "terms to leave out, one a line"
        self.option(
            "--stop-words", affects_state=False, names_files=True, metavar="FILE", help=help_text
        )

    def validate_usage(self) -> None:
        super().validate_usage()
        modes = self.list_tokeniser_modes()
        if len(modes) > 1:
            raise UsageError(f"--{modes[1]}: not allowed with --{modes[0]}")

    def list_tokeniser_modes(self) -> list[str]:
        """Return the names of the mutually exclusive tokeniser options that are set."""
        return [mode for mode in ("hashtags", "items", "pattern") if getattr(self.options, mode)]

    def validate_options(self) -> None:
        path = self.options.stop_words
        lines = read_nonblank_lines(self.context.catalog.find_files(path)) if path else []
        prefix = "#" if self.options.hashtags else ""
        words = [normalise_word(line).removeprefix(prefix) for _, line in lines]
        self.stop_words = pl.Series(words, dtype=pl.String)

    @property
    def tokeniser(self) -> Tokeniser:
        modes = self.list_tokeniser_modes()
        return Tokeniser(modes[0] if modes else "words", self.options.pattern or "")

    def remove_stop_words(self, counts: pl.DataFrame) -> pl.DataFrame:
        return counts.filter(~pl.col(TERM).is_in(self.stop_words.implode()))


def _parse_regex(pattern: str) -> str:
    """Return `pattern`. Raise ArgumentTypeError if it is invalid or matches the empty string."""
    try:
        pattern.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError("the pattern is not valid UTF-8") from None
    try:
        matches_empty_string = pl.Series([""]).str.contains(pattern).item()
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("error: ")[2].split("error: ")[-1].partition("\n")[0]
        raise argparse.ArgumentTypeError(f"this is not a regular expression: {cause}") from None
    if matches_empty_string:
        raise argparse.ArgumentTypeError("it must match at least one character")
    return pattern
