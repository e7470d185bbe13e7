"""`--derive`, and an `--of` that may be a condition."""

import re
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import FoldstatError, UsageError
from foldstat.engine.conditions import SqlExpression, parse_condition, parse_expression
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Column, Source

_LARGE_INTEGER = make_internal_name("large integer")


class ComputedColumn(NamedTuple):
    expression: pl.Expr
    columns: dict[str, Column]  # Those that it reads.


class DerivedColumns(OptionGroup):
    """Columns for `--by` and `--of` that are computed by SQL expressions."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        text = "a column for --by or --of, from a SQL expression; may be repeated"
        job.option("--derive", action="append", metavar="NAME=EXPR", help=text)

    def validate_options(self) -> None:
        unclaimed_names = set()
        for option in ("by", "of", "by_each", "vars"):
            value = getattr(self.options, option, None) or []
            for name in [value] if isinstance(value, str) else value:
                unclaimed_names |= {name.lower(), split_type_marker(name)[1].lower()}
        for text in self.options.derive or []:
            name, sql = _split_definition(text)
            if not sql or name not in unclaimed_names:
                raise UsageError(f"--derive {text!r}: give NAME=EXPR once, for a name that is used")
            unclaimed_names.remove(name)

    def find_column(self, name: str) -> SqlExpression | None:
        return self._columns_by_name.get(name.lower())

    @cached_property
    def _columns_by_name(self) -> dict[str, SqlExpression]:
        definitions = map(_split_definition, self.options.derive or [])
        return {name: parse_expression(sql, self.reader, "--derive") for name, sql in definitions}


class Outcome(OptionGroup):
    """`--of` as a number: a column, a SQL condition (0 or 1), or one of the `derived` columns.

    A row whose outcome is unknown is skipped. With `is_binary`, any but 0 and 1 is an error.
    """

    def __init__(
        self,
        job: Job,
        derived: DerivedColumns | None = None,
        is_binary: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(job)
        self._derived, self._is_binary = derived, is_binary
        job.option("--of", **settings)

    @property
    def expression(self) -> pl.Expr:
        """The outcome as Float64. `--of` must be given."""
        return self._column.expression.cast(pl.Float64)

    def validate_options(self) -> None:
        if self._is_binary and not self._sql:
            validate_binary_column(self.options.of, self.reader)

    def build_columns(self) -> dict[str, Column]:
        return self._column.columns if self.options.of else {}

    def build_skips(self) -> dict[str, pl.Expr]:
        return {"missing": self.expression.is_null()} if self.options.of else {}

    def build_rejects(self) -> dict[str, pl.Expr]:
        if not self._is_binary:
            return {}
        return {f"{self.options.of} is not 0 or 1": ~self.expression.is_in([0.0, 1.0])}

    @cached_property
    def _sql(self) -> SqlExpression | None:
        """The derived column that `--of` names, if any."""
        return self._derived.find_column(self.options.of) if self._derived else None

    @cached_property
    def _column(self) -> ComputedColumn:
        return parse_outcome(self.options.of, self.reader, self._sql)

    @cached_property
    def large_integers(self) -> ComputedColumn | None:
        """The outcome's exact value where it is a large integer. None if it is a condition."""
        if self._sql and self._sql.type == "number":
            return ComputedColumn(self._sql.build_large_integers(), self._sql.columns)
        if VALUE not in self._column.columns:
            return None
        column = Column(self.options.of, "large_integer")
        return ComputedColumn(pl.col(_LARGE_INTEGER), {_LARGE_INTEGER: column})


def parse_outcome(
    text: str, source: Source, derived_column: SqlExpression | None, internal_name: str = VALUE
) -> ComputedColumn:
    """Return the `derived_column` that `text` names, or else the column or condition `text`.

    A column is read under `internal_name`.
    """
    if derived_column:
        if derived_column.type not in ("number", "boolean"):
            raise UsageError(f"--of {text} must be a number or a condition")
        return ComputedColumn(derived_column.build_values(), derived_column.columns)
    is_sql = re.search(r"[<>=]|\b(is|in|not|between|like|and|or)\b", text, re.I)
    if is_source_column(text, source) or not is_sql:
        return ComputedColumn(pl.col(internal_name), {internal_name: Column(text, "number")})
    return ComputedColumn(*parse_condition(text, source, "--of", nullifies_markers=True))


def validate_binary_column(name: str, source: Source) -> None:
    """Raise UsageError if `name` is a column of codes other than 0 and 1."""
    labels = source.get_value_labels(name) if is_source_column(name, source) else {}
    if labels and list(labels) != ["0", "1"]:
        choices = ", ".join(dict.fromkeys(f"{code} ({label})" for code, label in labels.items()))
        raise UsageError(
            f'--of {name} is no column of 0 and 1; write a condition, such as "{name} = …", '
            f"with one of {choices}"
        )


def split_type_marker(text: str) -> tuple[str, str]:
    """Return "C" (a category), "I" (a number) or "", and the name that `text` encloses in it."""
    match = re.fullmatch(r"([CI])\((.+)\)", text)
    return (match[1], match[2].strip()) if match else ("", text)


def split_expressions(text: str) -> list[str]:
    """Split SQL at the commas that are outside parentheses and quotes.

    >>> split_expressions("a, b in (1, 2), c = ','")
    ['a', 'b in (1, 2)', "c = ','"]
    """
    parts, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.S):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def is_source_column(name: str, source: Source) -> bool:
    try:
        source.resolve_name(name)
    except FoldstatError:
        return False
    return bool(source.get_column_types())  # In an empty input, any name resolves.


def merge_columns(*column_sets: dict[str, Column]) -> dict[str, Column]:
    """Return the union of `column_sets`. Raises UsageError if one name is read as two types."""
    merged: dict[str, Column] = {}
    for columns in column_sets:
        for name, column in columns.items():
            if merged.setdefault(name, column) != column:
                raise UsageError(f"{name!r} is used as {column.kind} and as {merged[name].kind}")
    return merged


def _split_definition(text: str) -> tuple[str, str]:
    """Return the lower-case name and the SQL of `NAME=EXPR`."""
    name, _, sql = text.partition("=")
    return name.strip().lower(), sql.strip()
