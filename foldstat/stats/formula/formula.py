"""Model formulas. formulaic parses one in the launcher; tasks need only this module.

A design matrix column is keyed by its term's index and the levels of that term's categorical
factors. A block has a column for every level that occurs in it, and the reference levels are
dropped after the merge.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
lazy import formulaic
lazy from formulaic.parser.algos import tokenize

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.frames import ROW_NUMBER
from foldstat.core.missing_values import is_missing_category
from foldstat.core.wire import Record
from foldstat.mappers.source import Column, Source
from foldstat.reducers.groups import Floats, group_rows_by_keys
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.stats.formula.columns import (
    is_categorical_column,
    is_column_name,
    list_dot_columns,
    validate_numeric_response,
    validate_unambiguous_type,
)
from foldstat.stats.formula.expressions import FactorExpression

type DesignColumnKey = tuple[
    int, tuple[str, ...]
]  # The term's index, and its categorical factors' levels.
INTERCEPT: DesignColumnKey = (-1, ())
RESPONSE: DesignColumnKey = (10**9, ())  # Sorts after every term.


class Factor(Record):
    """One variable or expression of a term. Model files store these field names."""

    label: str
    code: str  # The text of a `FactorExpression`, or the column name if `is_categorical`.
    is_categorical: bool = False
    reference: str | None = None  # The reference level, if the formula specifies one.


class Formula(Record):
    """A parsed formula. Model files store these field names, and the keys of `inputs`."""

    text: str
    response: Factor | None
    terms: list[list[Factor]]
    has_intercept: bool
    inputs: dict[str, tuple[str, str]]  # Maps a block column to its source column and type.

    @classmethod
    def from_text(
        cls,
        text: str,
        source: Source,
        has_response: bool = True,
        excluded_columns: Iterable[str] = (),
        *,
        option_name: str = "--formula",
        has_class_response: bool = False,
    ) -> Self:
        """Parse `text` against the columns of `source`.

        A `.` expands to the columns that are not IDs, not in `excluded_columns` and not read by
        the response. Raises UsageError, naming `option_name`, if `text` is invalid or unsupported,
        if a term's column could be either a number or a factor, or if the response is a nominal
        code and `has_class_response` is false.
        """
        parsed_response, _ = _parse_with_formulaic(
            text, source.get_default_columns(), has_response, option_name
        )
        inputs: dict[str, tuple[str, str]] = {}

        def register_input(name: str, column_type: str) -> pl.Expr:
            input_key = _make_input_key(name, column_type)
            inputs[input_key] = (source.resolve_name(name), column_type)
            return pl.col(input_key)

        def build_factor(parsed: Any, allow_text: bool = True) -> Factor:
            is_column = parsed.eval_method.value == "lookup"
            code = f"`{parsed.expr}`" if is_column else parsed.expr
            expression = FactorExpression(code, option_name)
            categorical = expression.parse_categorical()
            if is_column and allow_text and is_categorical_column(parsed.expr, source):
                validate_unambiguous_type(source.resolve_name(parsed.expr), source, option_name)
                categorical = parsed.expr, None
            if categorical is None:
                expression.compile_numeric(register_input)
                expression.validate_exact_comparisons()
                for name, value, is_negated in expression.iter_literal_tests():
                    source.validate_literal(source.resolve_name(name), value, is_negated)
                return Factor(source.resolve_name(parsed.expr) if is_column else parsed.expr, code)
            column_name, reference_level = categorical
            register_input(column_name, "text")
            return Factor(source.resolve_name(column_name), column_name, True, reference_level)

        response = None
        if parsed_response is not None:
            response = build_factor(parsed_response, allow_text=False)
            if response.is_categorical:
                raise UsageError(
                    f"{option_name}: the response must be a number; write I(y == 'LEVEL'), with "
                    f"a level of {response.label} exactly as the data spells it"
                )
            if _is_column_reference(response.code) and not has_class_response:
                validate_numeric_response(response.label, source, option_name)
        used_columns = {source.resolve_name(name) for name in excluded_columns}
        used_columns |= {name for name, _ in inputs.values()}
        available_columns = list_dot_columns(text, source, used_columns)
        _, parsed_terms = _parse_with_formulaic(text, available_columns, has_response, option_name)
        terms = [
            [build_factor(factor) for factor in term.factors]
            for term in parsed_terms
            if str(term) != "1"
        ]
        has_intercept = any(str(term) == "1" for term in parsed_terms)
        return cls(text, response, terms, has_intercept, inputs)

    @classmethod
    def from_expression(cls, text: str, source: Source, *, option_name: str = "--formula") -> Self:
        """Return a formula with no terms, whose response is the column or expression `text`.

        Raises UsageError, naming `option_name`, if `text` is invalid or unsupported.
        """
        if is_column_name(text, source):
            response_text = f"`{text}`"
        elif re.fullmatch(r"[\w.]*\([^()]*\)|`[^`]*`|\w+", text):  # Already a single factor.
            response_text = text
        else:
            response_text = f"I({text})"
        return cls.from_text(f"{response_text} ~ 1", source, option_name=option_name)

    @property
    def response_label(self) -> str:
        assert self.response
        return self.response.label

    @property
    def source_columns(self) -> set[str]:
        """The names of the source columns that the formula reads."""
        return {source_column for source_column, _ in self.inputs.values()}

    def select_terms(
        self, term_indices: Iterable[int] | None = None, include_response: bool = True
    ) -> Self:
        """Return a copy with the terms at `term_indices` (default: all), without unused inputs."""
        terms = self.terms if term_indices is None else [self.terms[i] for i in term_indices]
        reduced = self.replace(terms=terms, response=self.response if include_response else None)
        required_keys = {key for term in terms for key in _list_level_columns(term)}
        for expression in reduced._expressions.values():
            required_keys.update(expression.meta.root_names())
        inputs = {key: column for key, column in self.inputs.items() if key in required_keys}
        return reduced.replace(inputs=inputs)

    def get_input_columns(self) -> dict[str, Column]:
        return {key: Column(*column) for key, column in self.inputs.items()}  # type: ignore[arg-type]

    def build_missing_condition(self) -> pl.Expr:
        """Return an expression that is true for the rows in which any input is missing."""
        return pl.any_horizontal(
            pl.lit(False),
            *(
                is_missing_category(pl.col(key)) if column_type == "text" else pl.col(key).is_null()
                for key, (_, column_type) in self.inputs.items()
            ),
        )

    def build_reject_conditions(self) -> dict[str, pl.Expr]:
        """Return, by reason, the conditions under which a computed factor is not finite."""
        conditions = {}
        for factor in self._list_numeric_factors():
            if not _is_column_reference(factor.code):
                reason = (
                    f"{factor.label} is not a finite number here; leave such rows out with --where"
                )
                conditions[reason] = ~(self._expressions[factor.code].abs() < 1e150)
        return conditions

    def get_response_expression(self) -> pl.Expr:
        assert self.response
        return self._expressions[self.response.code]

    def compute_response(self, block: pl.DataFrame) -> Floats:
        assert self.response
        if _is_column_reference(code := self.response.code):
            return block.get_column(_make_input_key(code[1:-1], "number")).to_numpy()
        return block.with_columns(y=self.get_response_expression())["y"].to_numpy()

    def select_identifying_columns(self, block: pl.DataFrame) -> pl.DataFrame:
        """Return `row`, the 1-based index among the used rows, and the inputs by source name."""
        # `row` is inserted first to lead the table, and assigned last to replace an input `row`.
        columns: dict[str, pl.Expr | None] = {"row": None}
        columns |= {source_column: pl.col(key) for key, (source_column, _) in self.inputs.items()}
        columns["row"] = pl.col(ROW_NUMBER) + 1
        return block.select(**columns)

    def list_column_keys(self, block: pl.DataFrame) -> list[DesignColumnKey]:
        """Return the sorted keys of the intercept and of each term's level combinations in `block`.

        Raises InputError if there are too many columns.
        """
        column_keys = [INTERCEPT]
        for term_index, term in enumerate(self.terms):
            level_columns = _list_level_columns(term)
            combinations = block[level_columns].unique().rows() if level_columns else [()]
            column_keys += [(term_index, levels) for levels in combinations]
            label = self.format_term_label(term_index) if level_columns else "a factor"
            validate_column_count(len(column_keys), label)
        return sorted(column_keys)

    def build_design_matrix(
        self, block: pl.DataFrame, column_keys: Sequence[DesignColumnKey]
    ) -> Floats:
        """Return the design matrix for `column_keys`, which may include RESPONSE.

        `block` must have no missing values.
        """
        column_indices = {key: index for index, key in enumerate(column_keys)}
        matrix = np.empty((len(block), len(column_keys)), order="F")
        for column_index, (term_index, levels) in enumerate(column_keys):
            if levels or (term_index == RESPONSE[0] and not self.response):
                matrix[:, column_index] = 0  # Only the rows with its levels are written below.
        factor_values = self._evaluate_numeric_factors(block)
        implicit_terms: list[tuple[int, list[Factor]]] = [(INTERCEPT[0], [])]
        if self.response:
            implicit_terms.append((RESPONSE[0], [self.response]))
        for term_index, term in [*implicit_terms, *enumerate(self.terms)]:
            product: Any = 1.0
            numeric_factors = (factor for factor in term if not factor.is_categorical)
            for factor_index, factor in enumerate(numeric_factors):
                values = factor_values[factor.code].to_numpy()
                product = product * values if factor_index else values
            if not (level_columns := _list_level_columns(term)):
                if (term_index, ()) in column_indices:
                    matrix[:, column_indices[term_index, ()]] = product
                continue
            combinations, order, starts = group_rows_by_keys(block[level_columns], len(block))
            # -1 marks a combination of levels that has no column in `column_keys`.
            column_by_group = np.array(
                [column_indices.get((term_index, row), -1) for row in combinations.rows()], np.int64
            )
            column_by_row = np.empty(len(block), np.int64)
            column_by_row[order] = np.repeat(column_by_group, np.diff(starts, append=len(block)))
            rows = np.flatnonzero(column_by_row >= 0)
            matrix[rows, column_by_row[rows]] = np.broadcast_to(product, len(block))[rows]
        return matrix

    def collect_levels(self, column_keys: Iterable[DesignColumnKey]) -> dict[str, list[str]]:
        """Return each categorical factor's levels by label: the reference, then in natural order.

        Raises InputError if a specified reference level does not occur in `column_keys`.
        """
        level_sets: dict[str, set[str]] = {}
        for term_index, term_levels in column_keys:
            factors = self._list_categorical_factors(term_index)
            for factor, level in zip(factors, term_levels, strict=True):
                level_sets.setdefault(factor.label, set()).add(level)
        sorted_levels = {
            label: sorted(levels, key=make_natural_sort_key) for label, levels in level_sets.items()
        }
        for factor in (factor for term in self.terms for factor in term):
            levels = sorted_levels.get(factor.label)
            if levels and factor.reference is not None:
                if factor.reference not in levels:
                    hint = suggest_name(factor.reference, levels)
                    raise InputError(f"{factor.label} has no level {factor.reference!r}; {hint}")
                levels.remove(factor.reference)
                levels.insert(0, factor.reference)
        return sorted_levels

    def apply_treatment_coding(
        self, column_keys: Sequence[DesignColumnKey]
    ) -> list[DesignColumnKey]:
        """Return the columns to estimate, in order.

        As in R, a factor's reference level is dropped from a term if the model also has that term
        without the factor.
        """
        level_ranks = {
            label: {level: rank for rank, level in enumerate(levels)}
            for label, levels in self.collect_levels(column_keys).items()
        }
        factor_sets = set(self.list_factor_sets())
        categorical_main_effects = [
            i for i, term in enumerate(self.terms) if len(term) == 1 and term[0].is_categorical
        ]
        selected = []
        for term_index, levels in (key for key in column_keys if key not in (INTERCEPT, RESPONSE)):
            labels = frozenset(factor.label for factor in self.terms[term_index])
            factors = self._list_categorical_factors(term_index)
            ranks = [
                level_ranks[factor.label][level]
                for factor, level in zip(factors, levels, strict=True)
            ]
            # Without an intercept, the first categorical main effect keeps all of its levels.
            has_baseline = self.has_intercept or term_index not in categorical_main_effects[:1]
            is_reference = any(
                rank == 0
                and (labels - {factor.label} in factor_sets or (len(labels) == 1 and has_baseline))
                for factor, rank in zip(factors, ranks, strict=True)
            )
            if not is_reference:
                selected.append((term_index, ranks, levels))
        term_keys = [(term_index, levels) for term_index, _, levels in sorted(selected)]
        return [INTERCEPT, *term_keys] if self.has_intercept else term_keys

    def format_column_label(self, column_key: DesignColumnKey) -> str:
        """Return a column's display name, such as "age:region[north]"."""
        if column_key == INTERCEPT:
            return "Intercept"
        levels = iter(column_key[1])
        return ":".join(
            f"{factor.label}[{next(levels)}]" if factor.is_categorical else factor.label
            for factor in self.terms[column_key[0]]
        )

    def format_term_label(self, term_index: int) -> str:
        return ":".join(factor.label for factor in self.terms[term_index])

    def list_level_columns(self, term_index: int) -> list[str]:
        """Return the block columns that hold the levels of a term's categorical factors."""
        return _list_level_columns(self.terms[term_index])

    def list_factor_sets(self) -> list[frozenset[str]]:
        """Return the set of factor labels of each term."""
        return [frozenset(factor.label for factor in term) for term in self.terms]

    def list_droppable_terms(self) -> list[int]:
        """Return the indices of the terms that no interaction contains."""
        factor_sets = self.list_factor_sets()
        return [
            index
            for index, factors in enumerate(factor_sets)
            if not any(factors < other_factors for other_factors in factor_sets)
        ]

    def _list_categorical_factors(self, term_index: int) -> list[Factor]:
        if not 0 <= term_index < len(self.terms):  # INTERCEPT or RESPONSE.
            return []
        return [factor for factor in self.terms[term_index] if factor.is_categorical]

    def _list_numeric_factors(self) -> list[Factor]:
        factors = [self.response, *(factor for term in self.terms for factor in term)]
        return [factor for factor in factors if factor and not factor.is_categorical]

    def _evaluate_numeric_factors(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        """Return each numeric factor's values by code. Column references skip the Polars query."""
        column_names, computed_columns = {}, {}
        for code, expression in self._expressions.items():
            if _is_column_reference(code):
                column_names[code] = _make_input_key(code[1:-1], "number")
            else:
                column_names[code] = make_internal_name(f"term {code}")
                computed_columns[column_names[code]] = expression
        rows = block.with_columns(**computed_columns) if computed_columns else block
        return {code: rows.get_column(name) for code, name in column_names.items()}

    @cached_property
    def _expressions(self) -> dict[str, pl.Expr]:
        """The compiled expression of each numeric factor, by code."""

        def resolve_column(name: str, column_type: str) -> pl.Expr:
            return pl.col(_make_input_key(name, column_type))

        return {
            factor.code: FactorExpression(factor.code).compile_numeric(resolve_column)
            for factor in self._list_numeric_factors()
        }


def _make_input_key(name: str, column_type: str) -> str:
    """Return the block column for an input, such as " number income". Model files store it."""
    return f" {column_type} {name}"


def _list_level_columns(term: Sequence[Factor]) -> list[str]:
    return [_make_input_key(factor.code, "text") for factor in term if factor.is_categorical]


def _is_column_reference(code: str) -> bool:
    return bool(re.fullmatch("`[^`]*`", code))


def make_natural_sort_key(level: str) -> tuple[float, str]:
    """Return a key that sorts numeric levels by value, before all other levels."""
    value = float(level) if re.fullmatch(r"-?\d+(\.\d+)?", level) else np.inf
    return value, level


def _parse_with_formulaic(
    text: str, available_columns: Sequence[str], has_response: bool, option_name: str
) -> tuple[Any, list[Any]]:
    """Return formulaic's response factor, or None, and its terms.

    Raises UsageError, naming `option_name`, if `text` is not a formula of the expected form.
    """
    try:
        tokens = [str(token) for token in tokenize(text)]
        for previous_token, token in zip(["", *tokens], tokens, strict=False):
            is_power_operator = token.startswith(("^", "**"))
            is_bare_power = is_power_operator and previous_token != ")"
            has_caret_in_call = not is_power_operator and re.match(r"[^`]*\(.*\^", token)
            if is_bare_power or has_caret_in_call:
                raise UsageError(
                    f"{option_name}: write a power as I(x**2); x^2 and x**2 would mean x"
                )
        context = {"__formulaic_variables_available__": available_columns}
        parsed: Any = formulaic.Formula.from_spec(text, context=context)
    except (formulaic.errors.FormulaicError, SyntaxError, KeyError, IndexError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"{option_name} {text!r}: {cause} (a name with spaces goes in `back quotes`)"
        ) from None
    left = getattr(parsed, "lhs", None)
    right = getattr(parsed, "rhs", parsed)
    expected_factor_counts = [1] if has_response else []
    is_single_part = isinstance(right, formulaic.SimpleFormula) and isinstance(
        left, formulaic.SimpleFormula | None
    )
    if (
        not is_single_part
        or [len(term.factors) for term in left or []] != expected_factor_counts
        or not len(right)
        or tokens[-1:] == ["~"]
    ):
        example = "y ~ a + b" if has_response else "a + b"
        raise UsageError(f"{option_name} {text!r}: write it like {example!r}")
    response = left[0].factors[0] if left else None
    return response, list(right)
