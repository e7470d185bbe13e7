"""The user's SQL, such as `--where` and `--derive`, as Polars expressions over a source's columns.

The semantics are DuckDB's, except that a division by zero is null.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.source import Column, Source
lazy from foldstat.engine import sql_numbers
lazy from foldstat.engine.sql_compiler import SqlCompiler
lazy from foldstat.engine.sql_syntax import Node, WholeColumnError, build_tree, parse_sql
lazy from foldstat.engine.sql_terms import SqlType, Term, TypeMismatchError

_UNQUOTED_DATE = re.compile(r"\b(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d{4})\b")
_QUOTED_TOKEN = re.compile(r"""('(?:[^']|'')*'|"[^"]*")""")
_CLOCK_FUNCTION = re.compile(
    r"\b(current_(date|time|timestamp)|local(time|timestamp)|(now|today)\s*\(\s*\))", re.I
)
_QUOTING_HINT = "put text in single quotes, and write a date like '2024-07-01'"


@dataclass(frozen=True)
class SqlExpression:
    """A compiled expression. Evaluating it raises InputError for a failed CAST or an overflow."""

    _term: Term
    _source: Source
    _error_prefix: str

    @property
    def columns(self) -> dict[str, Column]:
        """The columns that it reads, by their names in the block."""
        return self._term.columns

    @property
    def type(self) -> SqlType:
        return self._term.type

    def build_values(self) -> pl.Expr:
        """Return the values. Numbers are Float64."""
        return self._build_expression(sql_numbers.get_floats)

    def build_large_integers(self) -> pl.Expr:
        """Return the exact values of the numbers that are large integers, and null for others."""
        return self._build_expression(sql_numbers.get_large_integers)

    def build_number_texts(self) -> pl.Expr:
        """Return the numbers as exact text, which `sql_numbers.restore_numbers` converts back."""
        return self._build_expression(sql_numbers.format_numbers)

    def _build_expression(self, convert: Callable[[pl.Series], pl.Series]) -> pl.Expr:
        def evaluate_block(columns: Sequence[pl.Series]) -> pl.Series:
            try:
                values = convert(self._term.evaluate(dict(zip(self.columns, columns, strict=True))))
            except (InputError, pl.exceptions.PolarsError) as error:
                raise InputError(f"{self._error_prefix}: {_get_first_line(error)}") from None
            return sql_numbers.broadcast_values(values, len(columns[0])) if columns else values

        inputs = build_input_expressions(self.columns, self._source)
        empty_rows = self._source.build_empty_rows(list_raw_fields(*inputs)).with_columns(inputs)
        example = evaluate_block([empty_rows.get_column(name) for name in self.columns])
        if not self.columns:
            return pl.repeat(pl.lit(example).first(), pl.len())
        return pl.map_batches(
            list(self.columns), evaluate_block, example.dtype, is_elementwise=True
        )


def parse_condition(
    sql: str, source: Source, option: str, nullifies_markers: bool = False
) -> tuple[pl.Expr, dict[str, Column]]:
    """Return `sql` as a Boolean expression, and the columns that it reads, by name in the block.

    Each column is read as the type that the expression treats it as: `zip = '02139'` as text and
    `zip > 9000` as a number. With `nullifies_markers`, text such as NA is null, unless `sql`
    names that marker.

    Raises UsageError, which names `option`, unless `sql` is a valid condition on a single row.
    Raises InputError if it needs a column as dates and the date format cannot be determined.
    """
    with _translate_errors(sql, source, option):
        root = _parse_tree(sql, option, "condition")
        is_flag = root.operator == "column" and source.get_value_format(root.value) == "flag"
        sql_type: SqlType | None = "boolean" if is_flag else None
        condition = _compile_tree(root, source, f"{option} {sql!r}", nullifies_markers, sql_type)
        if condition.type != "boolean":
            raise UsageError(f"{option} {sql!r} must be true or false for each row")
        return condition.build_values(), condition.columns


def parse_expression(sql: str, source: Source, option: str) -> SqlExpression:
    """Return `sql`, of any type, with missing markers as null. Errors are as for a condition."""
    with _translate_errors(sql, source, option):
        root = _parse_tree(sql, option, "expression")
        return _compile_tree(root, source, f"{option} {sql!r}", nullifies_markers=True)


def parse_conjuncts(sql: str, source: Source, option: str) -> list[SqlExpression]:
    """Return the conditions whose AND is `sql`, which `parse_condition` has accepted."""

    def iter_conjuncts(node: Node) -> Iterator[Node]:
        if node.operator != "and":
            yield node
            return
        for operand in node.operands:
            yield from iter_conjuncts(operand)

    return [
        _compile_tree(node, source, f"{option} {sql!r}", False, "boolean")
        for node in iter_conjuncts(build_tree(parse_sql(sql)))
    ]


def reads_clock(text: str) -> bool:
    """Return whether `text`, taken as SQL, depends on the current date or time."""
    return bool(_CLOCK_FUNCTION.search(_QUOTED_TOKEN.sub("''", text)))


def build_input_expressions(columns: Mapping[str, Column], source: Source) -> list[pl.Expr]:
    """Return the expressions that compute `columns` from raw fields."""
    return [source.build_column_expression(column).alias(name) for name, column in columns.items()]


def list_raw_fields(*expressions: pl.Expr) -> list[RawField]:
    """Return the distinct raw fields that `expressions` read, sorted."""
    column_names = {name for expression in expressions for name in expression.meta.root_names()}
    return sorted(map(RawField.from_column_name, column_names))


def _parse_tree(sql: str, option: str, noun: str) -> Node:
    """Return the tree of `sql`. Error messages name `option`, and call the SQL a `noun`."""
    prefix = f"{option} {sql!r}"
    if date_match := _UNQUOTED_DATE.search(_QUOTED_TOKEN.sub("''", sql)):
        raise UsageError(f"{prefix}: {date_match[0]} would be arithmetic; {_QUOTING_HINT}")
    try:
        expression = parse_sql(sql)
    except pl.exceptions.PolarsError as error:
        hint = "; for a period, use --by 'month(COL)'" if "date_trunc" in sql.lower() else ""
        raise UsageError(f"{prefix} is not a SQL {noun}: {_get_first_line(error)}{hint}") from None
    return build_tree(expression)


def _compile_tree(
    root: Node,
    source: Source,
    error_prefix: str,
    nullifies_markers: bool,
    sql_type: SqlType | None = None,
) -> SqlExpression:
    _validate_literals(root, source)
    root = _normalize_literals(root, source)
    if nullifies_markers:
        root = _mask_unasked_years(root, source)
    term = SqlCompiler(source, root, nullifies_markers).compile_node(root, sql_type)
    return SqlExpression(term, source, error_prefix)


def _validate_literals(node: Node, source: Source, is_negated: bool = False) -> None:
    """Raise UsageError if `node` tests a column for a value that `source` says it cannot hold."""
    match node:
        case Node("=" | "in", (Node("column") as column, Node("literal") as literal)) | Node(
            "=", (Node("literal") as literal, Node("column") as column)
        ):
            for value in literal.value if isinstance(literal.value, list) else [literal.value]:
                if isinstance(value, str | int | float):
                    source.validate_literal(column.value, value, is_negated)
        case Node("<" | "<=" | ">" | ">=", operands):
            for column, bound in (operands, reversed(operands)):
                if column.operator == "column" and isinstance(bound.value, int | float):
                    source.validate_bound(column.value, bound.value)
        case Node("call") if node.value.meta.eq(~pl.col("0")):
            is_negated = not is_negated
    for operand in node.operands:
        _validate_literals(operand, source, is_negated)


def _mask_unasked_years(root: Node, source: Source) -> Node:
    """Return `root`, but null in the survey years that did not ask one of its variables.

    Otherwise `a = 1 or b = 1` would be known only where it is true. CASE and COALESCE may choose
    between the variables of different years, so they are null only where none was asked.
    """
    nodes = list(root.iter_nodes())
    year_sets = [
        set(years)
        for node in nodes
        if node.operator == "column" and (years := source.list_unasked_years(node.value))
    ]
    if not year_sets:
        return root
    is_choice = any(node.operator in ("case", "coalesce") for node in nodes)
    years = sorted(set.intersection(*year_sets) if is_choice else set.union(*year_sets))
    if not years:
        return root
    year_list = ", ".join(map(str, years))
    sql = f"case when {source.coverage_columns[0]} not in ({year_list}) then placeholder end"
    is_asked, _, null = build_tree(parse_sql(sql)).operands
    return Node("case", (is_asked, root, null))


def _normalize_literals(node: Node, source: Source) -> Node:
    """Return `node` with each text that is compared to a column in that column's normal form."""
    match node:
        case Node("=" | "in", (Node("column") as column, Node("literal") as literal)):

            def normalize_value(value: Any) -> Any:
                if isinstance(value, list):
                    return list(map(normalize_value, value))
                is_text = isinstance(value, str)
                return source.normalize_value(column.value, value) if is_text else value

            return Node(
                node.operator, (column, Node("literal", (), normalize_value(literal.value)))
            )
    operands = tuple(_normalize_literals(operand, source) for operand in node.operands)
    return Node(node.operator, operands, node.value)


@contextmanager
def _translate_errors(sql: str, source: Source, option: str) -> Iterator[None]:
    """Convert the errors of compiling `sql` to UsageError."""
    try:
        yield
    except TypeMismatchError as error:
        names = dict.fromkeys(parse_sql(sql).meta.root_names())
        type_list = ", ".join(f"{name}: {source.get_column_type(name)}" for name in names)
        cause = str(error) or f"it compares unlike things ({type_list}); {_QUOTING_HINT}"
        raise UsageError(f"{option} {sql!r}: {cause}") from None
    except WholeColumnError:
        raise UsageError(
            f"{option} {sql!r} needs a whole column; it may look at one row only"
        ) from None
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"{option} {sql!r}: {_get_first_line(error)}") from None
    except RecursionError:
        raise UsageError(f"{option}: the SQL is nested too deeply; use IN for a list") from None


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
