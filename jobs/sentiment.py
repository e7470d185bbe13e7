import argparse
import re
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from foldstat.core.column_names import VALUE
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.text import TextJob
from foldstat.mappers.source import Column
from foldstat.passes import Pass, SinglePassPlan, step
from foldstat.reducers.moments import Moments
from foldstat.stats.text.lexicon import read_emotions, read_scores
from foldstat.stats.text.tokeniser import MESSAGE, normalise_word
lazy from foldstat.charts import primitives as charts

ALL_MESSAGES_GROUP = "all"


def _parse_group(text: str) -> tuple[str, list[str]]:
    """Parse `NAME=TOKEN,TOKEN`. Raise ArgumentTypeError if the name or the tokens are missing."""
    name, _, token_list = text.partition("=")
    tokens = token_list.replace(",", " ").split()
    if not name or not tokens:
        raise argparse.ArgumentTypeError("give NAME=TOKEN,TOKEN")
    return name, [normalise_word(token) for token in tokens]


class Sentiment(TextJob[Moments]):
    """The mean sentiment of messages, by your own lexicon.

    A message scores the sum over its lower-cased words, split at white space: ±1 for a strong
    word and ±0.5 for a weak one. Negation is ignored.

    Example:
      foldstat sentiment messages.jsonl --lexicon words.csv --group 'weather=#storm,#heatwave'
    """

    result_title = "Mean sentiment"
    main_column = "mean"

    def configure_options(self) -> None:
        help_text = "lines of word,strength,polarity (such as good,weak,positive) or word,score"
        self.option("--lexicon", required=True, names_files=True, metavar="FILE", help=help_text)
        self.add_text_option()
        self.grouping = Grouping(self)
        help_text = (
            "also report the messages with any of these hashtags, emoticons or words; repeatable"
        )
        self.option(
            "--group", action="append", type=_parse_group, metavar="NAME=A,B", help=help_text
        )
        help_text = "lines of word,emotion: also report the messages that have each emotion"
        self.option("--emotions", names_files=True, metavar="FILE", help=help_text)

    def columns(self) -> dict[str, Column]:
        key_columns = self.grouping.build_columns(["group", "n", "mean", "std_error"])
        return key_columns | self.build_text_column()

    def plan(self) -> SinglePassPlan:
        catalog = self.context.catalog
        scores, lexicon_notes = read_scores(catalog.find_files(self.options.lexicon))
        groups = list(self.options.group or [])
        if self.options.emotions:
            groups += read_emotions(catalog.find_files(self.options.emotions)).items()
        group_names = [ALL_MESSAGES_GROUP, *(name for name, _ in groups)]
        if duplicates := [name for name in group_names if group_names.count(name) > 1]:
            raise UsageError(f"two groups are named {duplicates[0]!r}")
        present = partial(self.tabulate_scores, group_names, lexicon_notes)
        return SinglePassPlan(self.score_messages(scores, dict(groups)), present)

    def tabulate_scores(
        self, group_names: list[str], lexicon_notes: list[str], moments: Moments
    ) -> Result:
        """Return the result for `moments`, whose "group" key is an index into `group_names`."""
        notes = list(lexicon_notes)
        std_error = moments.std()[:, 0] / np.sqrt(moments.n)
        table = moments.table(n=moments.n, mean=moments.mean[:, 0], std_error=std_error)
        empty_groups = [
            name for index, name in enumerate(group_names[1:], 1) if index not in table["group"]
        ]
        if empty_groups:
            notes.append(f"No message is in: {', '.join(empty_groups)}.")
        table = sort_by_keys(table, [*self.grouping.names, "group"])
        group_name = pl.lit(pl.Series(group_names)).gather(pl.col("group"))
        return Result(notes=notes, sentiment=table.with_columns(group=group_name))

    @step
    def score_messages(self, scores: dict[str, float], groups: dict[str, list[str]]) -> Pass:
        """Return the pass that computes the moments of the message scores, by group index.

        `scores` maps words to scores, and `groups` maps names to tokens. Index 0 is all messages.
        """
        # An accented word has a composed and a decomposed form. Listing both is faster than
        # normalising every message.
        scores = {normalize("NFD", word): score for word, score in scores.items()} | scores
        group_tokens = [
            tokens + [normalize("NFD", token) for token in tokens] for tokens in groups.values()
        ]
        vocabulary = sorted({*scores, *(token for tokens in group_tokens for token in tokens)})
        vocabulary_type = pl.Enum(vocabulary)
        word_scores = np.array([scores.get(word, 0.0) for word in vocabulary])
        word_masks = [np.isin(vocabulary, tokens) for tokens in group_tokens]
        # A hashtag matches wherever `terms --hashtags` finds it, even with a comma after it.
        is_hashtag = re.compile(r"#[\w\u0300-\u036f]+").fullmatch
        group_hashtags = [
            [pl.escape_regex(token) for token in tokens if is_hashtag(token)]
            for tokens in group_tokens
        ]
        keys = [*self.grouping.names, "group"]

        def prepare(block: pl.DataFrame) -> Moments:
            texts = block[MESSAGE].str.to_lowercase()
            tokens = texts.str.replace_all(r"[^\S ]", " ").str.split(" ")
            codes = tokens.explode().cast(vocabulary_type, strict=False).to_physical()
            row_ends = tokens.list.len().to_numpy().cumsum(dtype=np.int64)
            match_indices = codes.is_not_null().arg_true().to_numpy()
            match_rows = np.searchsorted(row_ends, match_indices, "right")
            match_codes = codes.drop_nulls().to_numpy()
            totals = np.bincount(match_rows, word_scores[match_codes], len(block)).astype(float)
            scored_rows = block.with_columns(pl.Series(VALUE, totals)).drop(MESSAGE)
            row_masks = [np.ones(len(block), bool)]
            for word_mask, hashtags in zip(word_masks, group_hashtags, strict=True):
                row_mask = np.bincount(match_rows[word_mask[match_codes]], minlength=len(block)) > 0
                if hashtags:
                    row_mask |= texts.str.contains(rf"({'|'.join(hashtags)})(\W|$)").to_numpy()
                row_masks.append(row_mask)
            group_moments = [
                Moments.of(scored_rows.filter(mask).with_columns(group=index), [VALUE], keys)
                for index, mask in enumerate(row_masks)
            ]
            return Moments.merge(group_moments)

        return Pass(prepare, self.columns(), self.skips())

    def chart(self, result: Result) -> Any:
        mean = pl.col("mean")
        margin = 1.96 * pl.col("std_error")
        rows = result.table.head(40).select(
            label=charts.build_label_expression([*self.grouping.names, "group"]),
            value=mean,
            low=mean - margin,
            high=mean + margin,
        )
        subtitle = charts.format_truncation_note(len(rows), len(result.table), "groups")
        return charts.build_interval_chart(
            rows, "Sentiment", "Mean score, with its 95% interval", subtitle
        )


if __name__ == "__main__":
    Sentiment.run()
