"""The syntax tree of a SQL expression, recovered from Polars' parser.

Polars exposes a node's operands but not its operator. So a node is reduced to a *template*, in
which columns named "0", "1", … replace its operands, and that is compared with the templates of
known SQL. This depends on no detail of Polars' serialization.
"""

import functools
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl

# Each is parsed with a column and with a decimal for {1}, which may give different nodes.
_OPERATOR_SQL = {
    **{symbol: f"{{0}} {symbol} {{1}}" for symbol in "+ - * / // % = < <= > >= and or".split()},  # noqa: SIM905
    "is": "{0} <=> {1}",
    "is not": "{0} is not true",
    "in": "{0} in (1, 2)",
    "is null": "{0} is null",
    "is not null": "{0} is not null",
    "abs": "abs({0})",
    "date": "date({0})",
    "case": "case when {0} then {1} else {2} end",
}
_MAX_DECIMALS = 18
_VARIADIC_FUNCTIONS = ("coalesce", "greatest", "least")


class WholeColumnError(Exception):
    """An expression needs other rows than the current one, as an aggregate does."""


@dataclass(frozen=True, eq=False)
class Node:
    """One operation.

    Attributes:
        operator: A key of `_OPERATOR_SQL`, one of `_VARIADIC_FUNCTIONS`, "column", "literal",
            "cast", "try_cast", or "call" for any other function.
        value: A column's name, a literal's value, a cast's dtype, or a call's template. In that
            template the literal operands remain, and they are not among `operands`.
    """

    operator: str
    operands: tuple[Node, ...] = ()
    value: Any = None

    def iter_nodes(self) -> Iterator[Node]:
        yield self
        for operand in self.operands:
            yield from operand.iter_nodes()


def parse_sql(sql: str) -> pl.Expr:
    """Raises PolarsError if `sql` is not an expression."""
    # Inside parentheses, a trailing word is a syntax error instead of an alias.
    return pl.sql_expr(f"({sql}\n)")


def build_tree(expression: pl.Expr) -> Node:
    """Return the tree of a parsed `expression`. Raises WholeColumnError for `count(*)`."""
    if expression.meta.is_column():
        return Node("column", value=expression.meta.output_name())
    children = expression.meta.pop()
    if not children:
        if not expression.meta.is_literal():
            raise WholeColumnError
        return Node(
            "literal", value=_convert_literal(pl.select(expression).to_series().to_list()[0])
        )
    template, operands = _extract_operands(expression, children)
    if operator := _list_operator_templates(len(operands)).get(template):
        return Node(operator, tuple(map(build_tree, operands)))
    variable_children = [child for child in children if not child.meta.is_literal()]
    template, operands = _extract_operands(expression, variable_children or children[-1:])
    call = pl.Expr.deserialize(io.StringIO(template), format="json")
    nodes = tuple(map(build_tree, operands))
    if len(children) == 1 and (cast := _identify_cast(call)):
        return Node(cast[0], nodes, cast[1])
    return Node("call", nodes, _replace_rounding(call))


def _replace_rounding(call: pl.Expr) -> pl.Expr:
    """Return the template `call`, with ROUND taking halves away from zero, as it does in SQL."""
    for decimals in range(_MAX_DECIMALS if "round" in str(call) else 0):
        if call.meta.eq(pl.sql_expr(f'round("0", {decimals})')):
            return pl.col("0").round(decimals, "half_away_from_zero")
    return call


def _convert_literal(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_convert_literal, value))
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _serialize_tree(expression: pl.Expr) -> Any:
    return json.loads(expression.meta.serialize(format="json"))


def _extract_operands(expression: pl.Expr, children: list[pl.Expr]) -> tuple[str, list[pl.Expr]]:
    """Return `expression` as JSON with placeholders for `children`, and those in their order."""
    child_trees = list(map(_serialize_tree, children))
    operands: list[pl.Expr] = []

    def replace_children(tree: Any) -> Any:
        if tree in child_trees:
            operands.append(children[child_trees.index(tree)])
            return _serialize_tree(pl.col(str(len(operands) - 1)))
        if isinstance(tree, dict):
            return {key: replace_children(member) for key, member in tree.items()}
        return list(map(replace_children, tree)) if isinstance(tree, list) else tree

    return json.dumps(replace_children(_serialize_tree(expression))), operands


@functools.cache
def _list_operator_templates(operand_count: int) -> dict[str, str]:
    """Return the operator of each known template, including functions of `operand_count`."""
    arguments = ", ".join(f"c{index}" for index in range(max(2, operand_count)))
    examples = [(name, f"{name}({arguments})") for name in _VARIADIC_FUNCTIONS]
    for operator, sql in _OPERATOR_SQL.items():
        examples += [(operator, sql.format("a", operand, "c")) for operand in ("b", "0.5")]
    templates = {}
    for operator, sql in examples:
        expression = pl.sql_expr(sql)
        templates[_extract_operands(expression, expression.meta.pop())[0]] = operator
    return templates


def _identify_cast(call: pl.Expr) -> tuple[str, pl.DataType] | None:
    """Return the operator and the target dtype, if the template `call` is a cast."""
    try:
        dtype = pl.LazyFrame(schema={"0": pl.Null}).select(call).collect_schema().dtypes()[0]
    except pl.exceptions.PolarsError:
        return None
    for operator in ("cast", "try_cast"):
        if call.meta.eq(pl.col("0").cast(dtype, strict=operator == "cast")):
            return operator, dtype
    return None
