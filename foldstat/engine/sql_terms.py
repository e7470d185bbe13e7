"""Typed SQL terms, the conversions between their types, and the operators on them."""

import dataclasses
import datetime as dt
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.integers import has_large_values, parse_large_integers
from foldstat.core.missing_values import is_missing
from foldstat.engine import sql_numbers as numbers
from foldstat.engine.sql_syntax import WholeColumnError
from foldstat.mappers.parsing import values
from foldstat.mappers.source import Column

type SqlType = Literal["number", "text", "date", "time", "boolean", "other"]
type Inputs = Mapping[str, pl.Series]  # The columns of a block, by name.

ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d?-\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?)?")
_DTYPES: dict[SqlType, pl.DataType] = {
    "number": pl.Float64(),
    "text": pl.String(),
    "date": pl.Date(),
    "time": pl.Time(),
    "boolean": pl.Boolean(),
    "other": pl.Null(),
}
_MICROSECONDS_PER_DAY = 86_400_000_000
COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class TypeMismatchError(Exception):
    """An operand cannot have the type that its operator needs. The message is optional."""


@dataclass(frozen=True)
class Term:
    """A compiled expression. `evaluate` returns a value for each row, or one for a constant."""

    type: SqlType
    evaluate: Callable[[Inputs], pl.Series]
    columns: dict[str, Column]  # Those that it reads, by name in the block.
    is_float: bool = False  # Whether it is approximate even where its value is an integer.
    other_dtype: pl.DataType | None = None  # For the type "other", such as a list.


def apply_function(
    sql_type: SqlType, function: Callable[..., pl.Series], *operands: Term, is_float: bool = False
) -> Term:
    """Return the term that calls `function` with the values of `operands`."""

    def evaluate(inputs: Inputs) -> pl.Series:
        return function(*(operand.evaluate(inputs) for operand in operands))

    return Term(sql_type, evaluate, _merge_columns(*operands), is_float)


def _merge_columns(*operands: Term) -> dict[str, Column]:
    return {name: column for operand in operands for name, column in operand.columns.items()}


def get_sql_type(dtype: pl.DataType) -> SqlType:
    if dtype.is_numeric() or dtype == pl.Duration:
        return "number"
    if dtype == pl.Datetime:
        return "date"
    return next((name for name, known in _DTYPES.items() if known == dtype), "other")


def normalize_values(series: pl.Series) -> pl.Series:
    """Return numbers as finite Float64, and durations as numbers of days."""
    if series.dtype == pl.Duration:
        days = series.dt.total_microseconds().to_numpy() / _MICROSECONDS_PER_DAY
        return pl.Series(days, nan_to_null=True)
    if series.dtype.is_decimal():  # Its text gives the correctly rounded float.
        series = series.cast(pl.String).cast(pl.Float64)
    if series.dtype.is_float():
        return series.cast(pl.Float64).set(~series.is_finite().fill_null(True), None)
    return series.cast(pl.Float64) if series.dtype.is_numeric() else series


def build_constants(literals: Sequence[Any], sql_type: SqlType) -> pl.Series:
    """Return `literals` as `sql_type`, parsing text. Raises TypeMismatchError if one is invalid."""
    if literals == [None] or not literals:
        return pl.Series(literals, dtype=_DTYPES[sql_type])
    if sql_type == "number":
        return numbers.build_constants(list(map(_convert_to_number, literals)))
    if sql_type == "text":
        return pl.Series(list(map(str, literals)))
    series = pl.Series(literals)
    if series.dtype == pl.String:
        series = _parse_texts(series, sql_type)
    if series.has_nulls() or get_sql_type(series.dtype) != sql_type:
        raise TypeMismatchError
    return series


def _convert_to_number(literal: Any) -> float:
    if isinstance(literal, dt.timedelta):
        return literal / dt.timedelta(days=1)
    if isinstance(literal, str):
        if re.fullmatch(r"[-+]?\d{1,38}", literal):
            return int(literal)
        literal = values.parse_floats(pl.Series([literal.removesuffix("%")]))[0]
    if not isinstance(literal, int | float) or literal - literal != 0:
        raise TypeMismatchError
    return literal


def _parse_texts(texts: pl.Series, sql_type: SqlType) -> pl.Series:
    """Return `texts` as `sql_type`, with null where one is invalid. Dates must be ISO 8601."""
    if sql_type == "number":
        floats = normalize_values(values.parse_floats(texts.str.strip_suffix("%")))
        return attach_large_integers(floats, texts)
    if sql_type == "date":
        return values.parse_dates(texts, "%Y-%m-%d")
    if sql_type == "time":
        return values.parse_times(texts)
    if sql_type == "boolean":
        return values.parse_booleans(texts).cast(pl.Boolean)
    raise TypeMismatchError


def attach_large_integers(floats: pl.Series, texts: pl.Series) -> pl.Series:
    """Return numbers from `floats`, and from the `texts` that they were parsed from."""
    if not has_large_values(floats):
        return floats
    return numbers.pack_numbers(floats, parse_large_integers(texts, floats))


def convert_term(term: Term, sql_type: SqlType) -> Term:
    """Convert `term` implicitly. Raises TypeMismatchError if that could change a result."""
    if term.type == sql_type:
        return term
    if {term.type, sql_type} == {"number", "boolean"}:
        dtype = _DTYPES[sql_type]
        return apply_function(sql_type, lambda series: numbers.get_floats(series).cast(dtype), term)
    if sql_type != "text" or term.type == "other":
        raise TypeMismatchError
    if term.type == "number":
        return apply_function("text", numbers.format_numbers, term)
    return apply_function("text", lambda series: series.cast(pl.String), term)


def cast_term(
    term: Term, dtype: pl.DataType, is_strict: bool, date_format: str | None = None
) -> Term:
    """Return `CAST(term AS dtype)`, or `TRY_CAST` unless `is_strict`.

    Text may hold dates in `date_format` as well as in ISO 8601.
    """
    sql_type = get_sql_type(dtype)

    def parse_texts(texts: pl.Series) -> pl.Series:
        parsed = _parse_texts(texts, sql_type)
        if date_format:
            parsed = parsed.fill_null(values.parse_dates(texts, date_format))
        if is_strict:
            failures = texts.filter(numbers.get_floats(parsed).is_null()).to_frame("text")
            if len(failures := failures.filter(~is_missing(pl.col("text")))):
                raise InputError(
                    f"CAST cannot read {failures['text'][0][:40]!r} as a {sql_type}; "
                    "TRY_CAST makes such a value missing"
                )
        return parsed

    def narrow_values(series: pl.Series) -> pl.Series:
        if dtype.is_integer():
            return numbers.round_to_integers(series)
        if dtype.is_float():
            return numbers.get_floats(series)
        return normalize_values(numbers.get_floats(series).cast(dtype, strict=is_strict))

    if term.type == "text" != sql_type:
        term = apply_function(sql_type, parse_texts, term)
    elif (term.type, sql_type) != ("date", "time"):
        term = convert_term(term, sql_type)
    return apply_function(sql_type, narrow_values, term, is_float=not dtype.is_integer())


def build_arithmetic(symbol: str, left: Term, right: Term) -> Term:
    """Return `left symbol right`, for two numbers, two dates, or a date and a number of days."""
    types = (left.type, right.type)
    if types == ("number", "number"):
        is_float = symbol == "/" or left.is_float or right.is_float
        compute = functools.partial(numbers.compute_arithmetic, symbol, is_exact=not is_float)
        return apply_function("number", compute, left, right, is_float=is_float)
    if types == ("date", "date") and symbol == "-":
        return apply_function("number", _subtract_dates, left, right)
    if types == ("number", "date") and symbol == "+":
        return build_arithmetic("+", right, left)
    if types == ("date", "number") and symbol in "+-":
        add_days = functools.partial(_add_days, sign=1 if symbol == "+" else -1)
        return apply_function("date", add_days, left, right)
    if "time" in types:
        raise TypeMismatchError(
            "times of day can only be compared; for arithmetic, use the numbers "
            "extract(hour from COL) and extract(minute from COL)"
        )
    raise TypeMismatchError


def _subtract_dates(left: pl.Series, right: pl.Series) -> pl.Series:
    return normalize_values(left.cast(pl.Datetime("us")) - right.cast(pl.Datetime("us")))


def _add_days(dates: pl.Series, days: pl.Series, sign: int) -> pl.Series:
    microseconds = (numbers.get_floats(days) * (sign * _MICROSECONDS_PER_DAY)).round()
    return dates.cast(pl.Datetime("us")) + microseconds.cast(pl.Int64).cast(pl.Duration("us"))


def align_dates(*operands: pl.Series) -> list[pl.Series]:
    """Return `operands`, with dates as datetimes if any is a datetime."""
    if not any(operand.dtype == pl.Datetime for operand in operands):
        return list(operands)
    return [operand.cast(pl.Datetime("us")) for operand in operands]


def flag_nulls(series: pl.Series) -> pl.Series:
    return numbers.get_floats(series).is_null()


def compare_series(symbol: str, left: pl.Series, right: pl.Series) -> pl.Series:
    """Return `left symbol right`. The symbols "is" and "is not" take null as a value."""
    if symbol in COMPARISONS:
        return numbers.compare_values(COMPARISONS[symbol], *align_dates(left, right))
    is_same = compare_series("=", left, right).fill_null(False) | (
        flag_nulls(left) & flag_nulls(right)
    )
    return is_same if symbol == "is" else ~is_same


def select_extreme(symbol: str, left: pl.Series, right: pl.Series) -> pl.Series:
    """Return the greater operand for ">", or the lesser for "<". Null is ignored."""
    is_left = compare_series(symbol, left, right) | flag_nulls(right)
    return numbers.select_values(is_left, *align_dates(left, right))


def evaluate_where(term: Term, inputs: Inputs, is_needed: pl.Series) -> pl.Series:
    """Return the values of `term`, without failing for a row in which `is_needed` is false."""
    try:
        return term.evaluate(inputs)
    except InputError:
        masked_inputs = {
            name: numbers.select_values(is_needed, column, column.clear(1))
            for name, column in inputs.items()
        }
        return term.evaluate(masked_inputs)


def build_connective(symbol: str, left: Term, right: Term) -> Term:
    """Return `left AND right` or `left OR right`, in three-valued logic."""

    def evaluate(inputs: Inputs) -> pl.Series:
        first = left.evaluate(inputs)
        if symbol == "and":
            return first & evaluate_where(right, inputs, first.fill_null(True))
        return first | evaluate_where(right, inputs, ~first.fill_null(False))

    return Term("boolean", evaluate, _merge_columns(left, right))


def build_case(condition: Term, if_true: Term, otherwise: Term) -> Term:
    def evaluate(inputs: Inputs) -> pl.Series:
        mask = condition.evaluate(inputs).fill_null(False)
        branches = evaluate_where(if_true, inputs, mask), evaluate_where(otherwise, inputs, ~mask)
        return numbers.select_values(mask, *align_dates(*branches))

    columns = _merge_columns(condition, if_true, otherwise)
    return Term(if_true.type, evaluate, columns, if_true.is_float or otherwise.is_float)


def build_coalesce(first: Term, second: Term) -> Term:
    def evaluate(inputs: Inputs) -> pl.Series:
        preferred = first.evaluate(inputs)
        is_null = flag_nulls(preferred)
        fallback = evaluate_where(second, inputs, is_null)
        return numbers.select_values(is_null, *align_dates(fallback, preferred))

    return Term(
        first.type, evaluate, _merge_columns(first, second), first.is_float or second.is_float
    )


def build_call(template: pl.Expr, operands: Sequence[Term]) -> Term:
    """Return a function of Polars' SQL. Raises PolarsError if it does not take these types."""
    examples = pl.DataFrame(
        schema={str(index): _get_dtype(operand) for index, operand in enumerate(operands)}
    )
    dtype = examples.select_seq(template).dtypes[0]
    if not template.meta.is_row_separable(schema=examples.schema):
        raise WholeColumnError
    is_rounding = len(operands) == 1 and re.search(r"floor|ceil|round|trunc", str(template))

    def compute_values(*arguments: pl.Series) -> pl.Series:
        length = numbers.get_common_length(*arguments)
        columns = {
            str(index): numbers.broadcast_values(numbers.get_floats(argument), length)
            for index, argument in enumerate(arguments)
        }
        try:
            results = normalize_values(pl.DataFrame(columns).select_seq(template).to_series())
        except pl.exceptions.PolarsError as error:
            raise InputError(str(error).partition("\n")[0]) from error
        if is_rounding and numbers.is_packed(arguments[0]):  # It leaves an integer as it is.
            return numbers.pack_numbers(results, numbers.get_large_integers(arguments[0]))
        return results

    is_float = operands[0].is_float if is_rounding else dtype.is_float()
    term = apply_function(get_sql_type(dtype), compute_values, *operands, is_float=is_float)
    return dataclasses.replace(term, other_dtype=dtype)


def _get_dtype(term: Term) -> pl.DataType:
    if term.type == "other" and term.other_dtype:
        return term.other_dtype
    return pl.Datetime("us") if term.type == "date" else _DTYPES[term.type]
