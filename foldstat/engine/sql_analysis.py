"""Properties of valid SQL that follow from its syntax tree alone."""

from collections.abc import Callable

from foldstat.engine.sql_syntax import Node

# Their result has the unit of their operands.
_UNIT_OPERATORS = {"+", "-", "abs", "case", "cast", "try_cast", "coalesce", "greatest", "least"}
_UNIT_FUNCTIONS = (".round(", ".floor(", ".ceil(", ".truncate(")


def list_fixed_columns(condition: Node) -> list[str]:
    """Return the columns, as spelled, that have one value in all rows that meet `condition`."""
    match condition:
        case Node("and", operands):
            return [name for operand in operands for name in list_fixed_columns(operand)]
        case (
            Node("=" | "is", (Node("column", _, name), Node("literal")))
            | Node("=" | "is", (Node("literal"), Node("column", _, name)))
            | Node("in", (Node("column", _, name), Node("literal", _, [_])))
        ):
            return [name]
    return []


def compute_exponent(node: Node, get_column_exponent: Callable[[str], int]) -> int | None:
    """Return the exponent of one unit in the value of `node`, by dimensional analysis.

    It is None for a value without a unit of its own: a literal, a condition, a logarithm, or a sum
    of unlike terms.

    >>> from foldstat.engine.sql_syntax import build_tree, parse_sql
    >>> exponents = {"price": -1, "quantity": 1}
    >>> compute_exponent(build_tree(parse_sql("0.9 * price - 1")), exponents.get)
    -1
    >>> compute_exponent(build_tree(parse_sql("price * quantity")), exponents.get)
    0
    """
    if node.operator == "column":
        return get_column_exponent(node.value)
    exponents = [compute_exponent(operand, get_column_exponent) for operand in node.operands]
    if node.operator in ("*", "/", "//"):
        left, right = (exponent or 0 for exponent in exponents)
        if exponents == [None, None]:
            return None
        return left + right if node.operator == "*" else left - right
    is_unit_function = node.operator == "call" and any(
        text in str(node.value) for text in _UNIT_FUNCTIONS
    )
    if node.operator in _UNIT_OPERATORS or is_unit_function:
        distinct_exponents = set(exponents) - {None}
        return distinct_exponents.pop() if len(distinct_exponents) == 1 else None
    return None
