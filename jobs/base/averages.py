"""Sums and distributions of columns that are averages already, as Medicare's amounts are."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.engine.conditions import parse_condition
from foldstat.engine.sql_analysis import compute_exponent, list_fixed_columns
from foldstat.engine.sql_syntax import Node, build_tree, parse_sql
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.expressions import DerivedColumns, is_source_column
from foldstat.mappers.source import Column, Source

DENOMINATOR = make_internal_name("denominator")


class Summation(OptionGroup):
    """How the job's `--of`, a source's column or one of the `derived` columns, adds up over rows.

    An average is multiplied by its denominator. So is an expression in the same unit, such as a
    difference of averages, but not their ratio or a product that has the denominator already.
    `is_used` returns whether the job's options call for a sum at all.
    """

    def __init__(
        self,
        job: Job,
        derived: DerivedColumns | None = None,
        is_used: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(job)
        self._derived, self._is_used = derived, is_used

    @cached_property
    def _tree(self) -> Node:
        name = self.options.of
        if name and self._derived and self._derived.find_column(name):
            definitions = (text.split("=", 1) for text in self.options.derive if "=" in text)
            sql_by_name = {key.strip().lower(): sql for key, sql in definitions}
            return build_tree(parse_sql(sql_by_name[name.lower()]))
        is_column = name and is_source_column(name, self.reader)
        return Node("column", (), name) if is_column else Node("literal")

    def list_input_columns(self) -> list[str]:
        """Return the source's columns from which a number in `--of` is computed."""
        nodes = (node for node in self._tree.iter_nodes() if node.operator == "column")
        return [self.reader.resolve_name(node.value) for node in nodes]

    def _compute_exponent(self, get_exponent: Callable[[str], int]) -> int | None:
        return compute_exponent(
            self._tree, lambda name: get_exponent(self.reader.resolve_name(name))
        )

    @cached_property
    def is_additive(self) -> bool:
        """Whether a sum of `--of` counts nothing repeatedly."""
        return self._compute_exponent(lambda name: int(not self.reader.is_additive(name))) != 1

    @cached_property
    def denominator(self) -> str | None:
        """The source's column over which `--of` is an average, if any."""
        get_denominator = self.reader.get_denominator
        denominator = next(filter(None, map(get_denominator, self.list_input_columns())), None)
        if not (denominator and self.is_additive and self._is_used()):
            return None
        exponent = self._compute_exponent(
            lambda name: (name == denominator) - (get_denominator(name) == denominator)
        )
        return denominator if exponent == -1 else None

    @cached_property
    def lacks_denominator(self) -> bool:
        return bool(self.denominator) and self.denominator not in self.reader.get_default_columns()

    @property
    def has_default_sum(self) -> bool:
        """Whether a result may have a sum that the user has not asked for."""
        return self.is_additive and not self.lacks_denominator

    def validate_sum(self) -> None:
        """Raise UsageError if `--of` is an average, and the input lacks its denominator."""
        if self.lacks_denominator:
            raise UsageError(
                f"a sum of {self.options.of} needs the column {self.denominator}, which the input "
                "lacks: each row is an average"
            )

    def build_columns(self) -> dict[str, Column]:
        """Return the column DENOMINATOR, by which each value must be multiplied, if it must be."""
        if not self.denominator or self.lacks_denominator:
            return {}
        return {DENOMINATOR: Column(self.denominator, "number")}

    def build_skips(self) -> dict[str, pl.Expr]:
        return {"missing": pl.col(DENOMINATOR).is_null()} if self.build_columns() else {}

    def build_notes(self, has_sum: bool) -> list[str]:
        """Return the notes of a result that has a sum, or that has omitted its default sum."""
        name = self.options.of
        if not has_sum:
            return [] if self.has_default_sum else [f"The sum of {name} is left out: {self._cause}"]
        if not self.is_additive:
            return [f"The sum of {name} is too high for a total: {self._cause}"]
        if self.denominator:
            return [
                f"Each row's {name} is an average, so its sum is of {name} * {self.denominator}."
            ]
        return []

    @property
    def _cause(self) -> str:
        if self.is_additive:
            return f"the input has no column {self.denominator}."
        return "the rows' counts overlap."


class RateKeys(OptionGroup):
    """Extends `--by` with the keys that keep the source's unlike rates apart.

    `list_names` returns the source's columns whose distribution the result describes.
    """

    def __init__(self, job: Job, list_names: Callable[[], Sequence[str]]) -> None:
        super().__init__(job)
        self._list_names = list_names
        self._added_keys: list[str] = []

    def resolve_options(self, options: Options) -> Options:
        names = _resolve_names(self._list_names(), self.reader)
        if not any(map(self.reader.get_denominator, names)):
            return options
        fixed_names = list(options.by)
        if options.where:
            parse_condition(options.where, self.reader, "--where")  # It reports invalid SQL.
            fixed_names += list_fixed_columns(build_tree(parse_sql(options.where)))
        keys = self.reader.list_rate_keys(names, _resolve_names(fixed_names, self.reader))
        self._added_keys += keys
        return copy.replace(options, by=[*options.by, *keys])

    def build_notes(self) -> list[str]:
        return [
            f"Rates differ by {key}, so it is added to --by; --pool-places pools them."
            for key in dict.fromkeys(self._added_keys)
        ]


def _resolve_names(names: Sequence[str], reader: Source) -> list[str]:
    return [reader.resolve_name(name) for name in names if is_source_column(name, reader)]
