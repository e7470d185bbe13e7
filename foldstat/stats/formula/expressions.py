"""Compile the expressions inside a formula, such as `log(x)` and `I(x**2)`, to Polars expressions.

They are parsed as Python syntax and never executed. Every supported expression is elementwise.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import UsageError

FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "I": lambda x: x,
    "log": pl.Expr.log,
    "log2": lambda x: x.log(2),
    "log10": pl.Expr.log10,
    "log1p": pl.Expr.log1p,
    "exp": pl.Expr.exp,
    "sqrt": pl.Expr.sqrt,
    "abs": pl.Expr.abs,
    "sin": pl.Expr.sin,
    "cos": pl.Expr.cos,
}
# Unsupported, since each depends on statistics of the entire column.
_STATEFUL_TRANSFORMS = {
    "center",
    "scale",
    "standardize",
    "poly",
    "bs",
    "cr",
    "cc",
    "cs",
    "ns",
    "mean",
}
_TREATMENT_CONTRAST_NAMES = {"Treatment", "contr", "treatment"}
_COMPARISON_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MAX_EXACT_INTEGER = 2**53 - 1  # Above this, two integers can round to the same Float64.


def _apply_ufunc(ufunc: np.ufunc, left: pl.Expr, right: pl.Expr) -> pl.Expr:
    """Return the NumPy `ufunc` of `left` and `right`, or null where either is null.

    Polars multiplies by the reciprocal of a constant divisor: 35 / 100 > 0.35, and 49 % 49 is 49.
    """

    def apply_to_series(operands: Sequence[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            values = pl.Series(ufunc(operands[0].to_numpy(), operands[1].to_numpy()))
        return values.set(operands[0].is_null() | operands[1].is_null(), None)

    return pl.map_batches([left, right], apply_to_series, pl.Float64, is_elementwise=True)


_ARITHMETIC_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: partial(_apply_ufunc, np.divide),
    ast.Mod: partial(_apply_ufunc, np.mod),
    ast.Pow: operator.pow,
}
# Maps a column name as written, and its type ("number" or "text"), to the expression that reads it.
type ColumnResolver = Callable[[str, str], pl.Expr]


class FactorExpression:
    """The syntax tree of a factor's `text`. A name in back quotes may contain any character.

    Error messages start with `option_name`. Raises UsageError if `text` is not an expression.
    """

    def __init__(self, text: str, option_name: str = "--formula") -> None:
        self.text = text
        self._option_name = option_name
        self._quoted_names: dict[str, str] = {}  # By placeholder identifier.
        python_source = re.sub(r"`([^`]*)`", self._replace_quoted_name, text)
        try:
            self.tree = ast.parse(python_source, mode="eval").body
        except SyntaxError:
            raise UsageError(f"{option_name}: cannot read {text!r}") from None

    def parse_categorical(self) -> tuple[str, str | None] | None:
        """Return the column name and reference level of a `C()` call, or None for another factor.

        Accepts `C(name)`, `C(name, 'level')` and `C(name, Treatment('level'))`.
        Raises UsageError for any other contrast.
        """
        match self.tree:
            case ast.Call(ast.Name("C"), [column, *options], keywords) if self._get_name(column):
                nodes = [node for argument in (*options, *keywords) for node in ast.walk(argument)]
                identifiers = {node.id for node in nodes if isinstance(node, ast.Name)}
                identifiers |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
                levels = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
                if len(levels) > 1 or not identifiers <= _TREATMENT_CONTRAST_NAMES:
                    raise UsageError(
                        f"{self._option_name}: write {self.text} as C(name, 'reference level')"
                    )
                sign = "-" if any(isinstance(node, ast.USub) for node in nodes) else ""
                reference_level = sign + levels[0] if levels else None
                return self._get_name(column), reference_level
        return None

    def compile_numeric(
        self, resolve_column: ColumnResolver, node: ast.expr | None = None
    ) -> pl.Expr:
        """Return the Polars expression for `node`, by default the root of the tree.

        Raises UsageError for unsupported syntax or functions.
        """
        match node := node or self.tree:
            case _ if name := self._get_name(node):
                return resolve_column(name, "number")
            case ast.Constant(int() | float() as value):
                return pl.lit(float(value))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.compile_numeric(resolve_column, operand)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int() | float() as exponent)):
                return _build_power(self.compile_numeric(resolve_column, base), exponent)
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC_OPERATORS:
                result = _ARITHMETIC_OPERATORS[type(operation)](
                    self.compile_numeric(resolve_column, left),
                    self.compile_numeric(resolve_column, right),
                )
                return pl.Expr.cast(result, pl.Float64)
            case ast.Compare(left, [comparison], [right]) if (
                type(comparison) in _COMPARISON_OPERATORS
            ):
                column_name = self._get_name(left)
                if column_name and isinstance(right, ast.Constant) and isinstance(right.value, str):
                    left_operand = resolve_column(column_name, "text")
                    right_operand = pl.lit(right.value)
                else:
                    left_operand = self.compile_numeric(resolve_column, left)
                    right_operand = self.compile_numeric(resolve_column, right)
                result = _COMPARISON_OPERATORS[type(comparison)](left_operand, right_operand)
                return pl.Expr.cast(result, pl.Float64)
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as membership], [ast.List(items) | ast.Tuple(items)]
            ) if items:
                equalities = (ast.Compare(left, [ast.Eq()], [item]) for item in items)
                is_member = pl.max_horizontal(
                    self.compile_numeric(resolve_column, equality) for equality in equalities
                )
                return is_member if isinstance(membership, ast.In) else 1.0 - is_member
            case ast.Call(function, arguments, keywords):
                function_name = self._get_name(function).removeprefix("np.").removeprefix("numpy.")
                if function_name in FUNCTIONS and len(arguments) == 1 and not keywords:
                    argument = self.compile_numeric(resolve_column, arguments[0])
                    return FUNCTIONS[function_name](argument)
                if function_name == "offset":
                    raise UsageError(
                        f"{self._option_name}: give an offset with glm's option --offset"
                    )
                if function_name in _STATEFUL_TRANSFORMS:
                    raise UsageError(
                        f"{self._option_name}: {function_name}() needs the whole column; "
                        "write the numbers in, as in I((x - 50) / 10) or I(x**2)"
                    )
        supported_functions = ", ".join(["C", *FUNCTIONS])
        raise UsageError(
            f"{self._option_name}: {self.text} is not supported; "
            f"use arithmetic and {supported_functions}"
        )

    def validate_exact_comparisons(self) -> None:
        """Raise UsageError for a comparison with an integer that Float64 cannot distinguish."""
        comparisons = (node for node in ast.walk(self.tree) if isinstance(node, ast.Compare))
        for node in (node for comparison in comparisons for node in ast.walk(comparison)):
            match node:
                case ast.Constant(int() as value) if value > _MAX_EXACT_INTEGER:
                    raise UsageError(
                        f"{self._option_name}: {value} has too many digits to compare exactly as "
                        f"a number; test for equality with the text, as in I(id == '{value}')"
                    )

    def iter_literal_tests(self) -> Iterator[tuple[str, str | float, bool]]:
        """Yield the column name, the literal, and whether the test is negated, for each `==`, `!=`,
        `in` and `not in` between a column and a literal.
        """
        for node in ast.walk(self.tree):
            match node:
                case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [right]):
                    pairs = [(left, right), (right, left)]
                    is_negated = isinstance(comparison, ast.NotEq)
                case ast.Compare(left, [membership], [ast.List(items) | ast.Tuple(items)]):
                    pairs = [(left, item) for item in items]
                    is_negated = isinstance(membership, ast.NotIn)
                case _:
                    continue
            for column, literal in pairs:
                name, value = self._get_name(column), _parse_literal(literal)
                if name and value is not None:
                    yield name, value, is_negated

    def _replace_quoted_name(self, match: re.Match[str]) -> str:
        """Record the back-quoted name in `match` and return a placeholder identifier for it."""
        placeholder = f"_quoted_{len(self._quoted_names)}"
        self._quoted_names[placeholder] = match[1]
        return placeholder

    def _get_name(self, node: ast.expr) -> str:
        """Return the plain, dotted or back-quoted name that `node` is, or "" if it is no name."""
        match node:
            case ast.Name(name):
                return self._quoted_names.get(name, name)
            case ast.Attribute(owner, attribute) if self._get_name(owner):
                return f"{self._get_name(owner)}.{attribute}"
        return ""


def _parse_literal(node: ast.expr) -> str | float | None:
    """Return the text or the signed number that `node` is, or None if it is no literal."""
    match node:
        case ast.Constant(str() as text):
            return text
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -float(number)
    return None


def _build_power(base: pl.Expr, exponent: float) -> pl.Expr:
    """Return `base ** exponent`, computed by the C library's pow unless `exponent` is 2.

    Repeated multiplication costs an ill-conditioned fit one significant digit.
    """

    def compute_power(values: pl.Series) -> pl.Series:
        with np.errstate(all="ignore"):
            powers = pl.Series(np.power(values.to_numpy(), float(exponent)))
        return powers.set(values.is_null(), None)

    if exponent == 2:
        return base * base
    return base.map_batches(compute_power, pl.Float64, is_elementwise=True)
