"""`--reference`: the level with which the others are compared."""

import csv
from collections.abc import Mapping

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.computed_grouping import GroupKey
from foldstat.reducers.groups import Indexes

_MAX_LISTED_LEVELS = 12


class References(OptionGroup):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        job.option(
            "--reference",
            affects_state=False,
            action="extend",
            type=_parse_levels,
            default=[],
            metavar="LEVEL",
            help="add differences and ratios against this level, or COL=LEVEL, with tests; one "
            "for each column of --by-each",
        )
        self._levels_by_column: dict[str, list[str]] = {}
        self._matched_texts: set[str] = set()

    def find_pairs(
        self, table: pl.DataFrame, keys: Mapping[str, GroupKey]
    ) -> tuple[Indexes, Indexes] | None:
        """Return the indexes of the rows of `table` that have a reference row, and of those.

        The reference is a level of the last of `keys` that has one, with the other keys equal.
        """
        for name, key in reversed(list(keys.items())):
            levels = key.label_values(table[name]).cast(pl.String)
            is_reference = self._flag_reference(key.name, levels)
            if is_reference is not None:
                other_names = [other for other in table.columns if other != name]
                rows = table.select(*other_names, index=pl.int_range(pl.len()), constant=0)
                pairs = rows.filter(levels.is_not_null()).join(
                    rows.filter(is_reference),
                    [*other_names, "constant"],
                    nulls_equal=True,
                    maintain_order="left",
                )
                indexes, references = pairs["index"].to_numpy(), pairs["index_right"].to_numpy()
                is_other = np.not_equal(indexes, references)
                return indexes[is_other], references[is_other]
        return None

    def validate_matches(self) -> None:
        """Raise UsageError for a reference that no call of `find_pairs` has used."""
        for text in self.options.reference:
            if text not in self._matched_texts:
                choices = "; ".join(
                    f"{name} has {', '.join(levels[:_MAX_LISTED_LEVELS])}"
                    + (", …" if len(levels) > _MAX_LISTED_LEVELS else "")
                    for name, levels in self._levels_by_column.items()
                )
                raise UsageError(
                    f"--reference {text}: give one level of --by, or one for each column of "
                    f"--by-each, as LEVEL or COL=LEVEL{choices and f' ({choices})'}"
                )

    def _flag_reference(self, column: str, levels: pl.Series) -> pl.Series | None:
        distinct_levels = levels.drop_nulls().unique(maintain_order=True).to_list()
        self._levels_by_column[column] = distinct_levels
        level_by_text = {level.lower(): level for level in distinct_levels}
        texts, each_names = self.options.reference, list(map(str.lower, self.options.by_each))
        if column.lower() in each_names and len(texts) == len(each_names):
            texts = [texts[each_names.index(column.lower())], *texts]  # Its own has precedence.
        for text in sorted(texts, key=lambda text: "=" not in text):
            name, _, level = text.rpartition("=")
            if text.lower() in level_by_text:
                name, level = "", text
            if name.strip().lower() in ("", column.lower()) and (
                match := level_by_text.get(level.strip().lower())
            ):
                self._matched_texts.add(text)
                return levels.eq(level if level in distinct_levels else str(match))
        return None


def _parse_levels(text: str) -> list[str]:
    return [level.strip() for level in next(csv.reader([text.replace("\n", " ")]), [])]
