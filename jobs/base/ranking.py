"""`--top` and `--within`."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.computed_grouping import ComputedGrouping
from foldstat.stats.tables.ranking import rank_rows


class Ranking(OptionGroup):
    """How many of the best rows a result keeps. Given a `grouping`, it declares `--within` too.

    `settings` override those of `--top`.
    """

    def __init__(
        self, job: Job, help: str, grouping: ComputedGrouping | None = None, **settings: Any
    ) -> None:
        super().__init__(job)
        self._grouping = grouping
        settings.setdefault("type", option_types.parse_positive_integer)
        job.option("--top", affects_state=False, metavar="N", help=help, **settings)
        if grouping:
            job.option(
                "--within",
                affects_state=False,
                type=option_types.parse_names,
                default=[],
                metavar="A,B",
                help="apply --top, --sort and shares within each group of these keys",
            )

    @property
    def limit(self) -> int | None:
        """The count of rows to keep, or None for all."""
        return self.options.top or None

    def list_within_keys(self) -> list[str]:
        """Return the internal names of the keys of `--within`."""
        if not self._grouping:
            return []
        internal_names: dict[str, str] = {}
        keys = self._grouping.keys.items()
        for text, (internal_name, key) in zip(self._grouping.given_names, keys, strict=True):
            internal_names |= {text.lower(): internal_name, key.name.lower(): internal_name}
        names = [name for text in self.options.within for name in self._grouping.expand_key(text)]
        for name in names:
            if name.lower() not in internal_names:
                raise UsageError(f"--within {name}: it must be one of the keys of --by")
        return list(dict.fromkeys(internal_names[name.lower()] for name in names))

    def rank_rows(
        self, table: pl.DataFrame, keys: Sequence[str], value: str, within: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Return the rows with the largest `value` in each group of `within` and of `--within`.

        Ties are in the order of `keys`.
        """
        return rank_rows(table, keys, value, [*within, *self.list_within_keys()], self.limit)
