"""Compiles a SQL syntax tree, and chooses the type in which each column and literal is read."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from foldstat.core.column_names import SQL_PREFIX
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import map_distinct
from foldstat.core.missing_values import flag_missing_categories, is_missing
from foldstat.engine import sql_numbers as numbers
from foldstat.engine import sql_terms as terms
from foldstat.engine.sql_syntax import Node
from foldstat.engine.sql_terms import SqlType, Term, TypeMismatchError
from foldstat.mappers.parsing import values
from foldstat.mappers.source import Column, ColumnType, Source

# The result of these is one of their operands, or for "case", one of its branches.
_SELECTORS = ("case", "coalesce", "greatest", "least")
_ARITHMETIC_SYMBOLS = ("+", "-", "*", "/", "//", "%")
_MAX_CALL_SIGNATURES = 64
_QUOTED_NUMBER = re.compile(r"[-+]?[$€£]?(0|[1-9][\d,]*)?(\.\d+)?(?<=\d)%?")


class SqlCompiler:
    """Compiles the nodes of one expression."""

    def __init__(self, source: Source, root: Node, nullifies_markers: bool) -> None:
        """With `nullifies_markers`, a missing marker in text is null unless `root` names it."""
        self._source = source
        self._nullifies_markers = nullifies_markers
        self._named_texts = [
            node.value
            for node in root.iter_nodes()
            for node in _expand_list(node)
            if _is_text(node)
        ]
        self._compile_operation = functools.cache(self._build_operation)

    def compile_node(self, node: Node, sql_type: SqlType | None = None) -> Term:
        """Return `node` as `sql_type`, or by default as the type that suits its values.

        Raises TypeMismatchError if it cannot have that type, and InputError if a column's date
        format cannot be determined.
        """
        sql_type = sql_type or self._choose_type([node], "selection")
        if node.operator == "column":
            return self._read_column(node.value, sql_type)
        if node.operator == "literal":
            constant = terms.build_constants([node.value], sql_type)
            return Term(sql_type, lambda _: constant, {}, isinstance(node.value, float))
        if node.operator in _SELECTORS:
            return self._build_selector(node, sql_type)
        return terms.convert_term(self._compile_operation(node), sql_type)

    # Columns.

    def _read_column(self, name: str, sql_type: SqlType) -> Term:
        if sql_type == "boolean":
            return terms.convert_term(self._read_column(name, "number"), "boolean")
        if sql_type == "other" or (sql_type, self._get_native_type(name)) == ("number", "date"):
            raise TypeMismatchError
        term = self._request_column(name, sql_type, sql_type)
        if sql_type == "number":
            large_integers = self._request_column(name, "large_integer", "other")
            return terms.apply_function("number", _pack_column, term, large_integers)
        if sql_type == "text" and self._nullifies_markers and self._source.has_markers(name):
            return terms.apply_function("text", self._nullify_markers, term)
        return term

    def _request_column(self, name: str, column_type: ColumnType, sql_type: SqlType) -> Term:
        column = Column(self._source.resolve_name(name), column_type)
        try:
            self._source.build_column_expression(column)
        except UsageError:
            raise TypeMismatchError from None
        block_name = f"{SQL_PREFIX}{column_type} {column.name}"
        return Term(sql_type, lambda inputs: inputs[block_name], {block_name: column})

    def _nullify_markers(self, texts: pl.Series) -> pl.Series:
        return texts.set(flag_missing_categories(texts) & ~texts.is_in(self._named_texts), None)

    def _get_native_type(self, name: str) -> SqlType:
        if self._source.get_value_format(name) == "time":
            return "time"
        column_type = self._source.get_column_type(name)
        return column_type if column_type in ("number", "date") else "text"

    # The choice of a type.

    def _choose_type(self, nodes: Sequence[Node], use: str) -> SqlType:
        """Return the common type of `nodes`, whose `use` is "equality", "order" or "selection"."""
        leaves = [leaf for node in nodes for leaf in _iter_leaves(node)]
        names = [leaf.value for leaf in leaves if leaf.operator == "column"]
        texts = [leaf.value for leaf in leaves if _is_text(leaf)]
        fixed_types = {sql_type for leaf in leaves if (sql_type := self._get_fixed_type(leaf))}
        if fixed_types == {"number", "boolean"}:
            return "number"
        if len(fixed_types) > 1 and use != "selection":
            raise TypeMismatchError
        if use == "selection" and fixed_types and not _can_parse(texts, min(fixed_types)):
            return "text"
        has_other_values = any(self._get_native_type(name) != "text" for name in names)
        if fixed_types == {"text"} and use == "order" and has_other_values:
            raise TypeMismatchError  # Numbers and dates would sort wrongly as text.
        if fixed_types:
            return "text" if len(fixed_types) > 1 else fixed_types.pop()
        return self._choose_column_type(names, texts, use)

    def _get_fixed_type(self, leaf: Node) -> SqlType | None:
        """Return the type of `leaf`, or None if it adapts: a column, quoted text or NULL."""
        if leaf.operator == "literal":
            if leaf.value is None or _is_text(leaf):
                return None
            is_integer = type(leaf.value) is int  # It may exceed what a series can infer.
            return "number" if is_integer else terms.get_sql_type(pl.Series([leaf.value]).dtype)
        return None if leaf.operator == "column" else self._compile_operation(leaf).type

    def _choose_column_type(self, names: Sequence[str], texts: Sequence[str], use: str) -> SqlType:
        """Return the common type of the columns `names` and the quoted `texts`."""
        source = self._source
        native_types = set(map(self._get_native_type, names))
        is_order = use == "order"
        if not names:
            return "text"
        if texts and all(map(_is_date, texts)):
            if is_order or any(map(source.has_date_values, names)):
                return "date"
        elif "date" in native_types:
            if texts and (is_order or not all(self._is_as_written(name, texts) for name in names)):
                raise TypeMismatchError
            return "text" if texts else "date"
        has_time_texts = bool(texts) and _can_parse(texts, "time")
        if "time" in native_types or (is_order and has_time_texts):
            return "time" if is_order or has_time_texts or not texts else "text"
        if texts and all(text.endswith("%") and _QUOTED_NUMBER.fullmatch(text) for text in texts):
            if all(source.get_value_format(name) == "percent" for name in names):
                return "number"
            if is_order:
                raise TypeMismatchError("the column's values have no % sign")
        if not is_order:  # Codes such as '250.10' match as they are written.
            is_typed = not any(map(source.has_written_text, names)) and _can_parse(texts, "number")
            return "number" if native_types == {"number"} and (is_typed or not texts) else "text"
        if not any(map(source.has_numeric_values, names)):
            return "text"
        has_code = any(re.search(r"[^\W\d]|^0\d", text) for text in texts)
        return "text" if has_code else "number"

    def _is_as_written(self, name: str, texts: Sequence[str]) -> bool:
        """Return whether `texts` could be cells of the column of dates `name`, as it is written."""
        if not self._source.has_written_text(name):
            return False
        dated_texts = pl.Series([text for text in texts if re.search(r"\d", text)], dtype=pl.String)
        try:
            date_format = self._source.get_date_format(self._source.resolve_name(name))
        except InputError:  # Its fields' order is ambiguous, which equality does not need.
            return True
        return not values.parse_dates(dated_texts, date_format).has_nulls()

    # Operations.

    def _build_operation(self, node: Node) -> Term:
        symbol, operands = node.operator, node.operands
        if symbol == "+" and all(
            map(_is_cast_to_text, operands)
        ):  # It is how Polars writes a || b.
            return terms.apply_function(
                "text", pl.Series.__add__, *map(self.compile_node, operands)
            )
        if symbol in _ARITHMETIC_SYMBOLS:
            return terms.build_arithmetic(symbol, *self._compile_arithmetic_operands(node))
        if symbol in ("and", "or") and {*map(self._get_operand_type, operands)} == {"number"}:
            left_bits, right_bits = pl.col("0").cast(pl.Int64), pl.col("1").cast(pl.Int64)
            template = left_bits & right_bits if symbol == "and" else left_bits | right_bits
            return terms.build_call(template, list(map(self.compile_node, operands)))
        if symbol == "date":
            return self._build_cast(operands[0], pl.Date(), is_strict=True)
        if symbol in ("and", "or"):
            left, right = (self.compile_node(operand, "boolean") for operand in operands)
            return terms.build_connective(symbol, left, right)
        if symbol in ("is null", "is not null"):
            is_null = self._build_null_test(operands[0])
            if symbol == "is null":
                return is_null
            return terms.apply_function("boolean", pl.Series.not_, is_null)
        if symbol == "abs":
            term = self.compile_node(operands[0], "number")
            return terms.apply_function(
                "number", numbers.compute_magnitudes, term, is_float=term.is_float
            )
        if symbol == "in":
            return self._build_membership(*operands)
        if symbol in ("cast", "try_cast"):
            return self._build_cast(operands[0], node.value, symbol == "cast")
        if symbol == "call":
            return self._build_call(node.value, operands)
        return self._build_comparison(symbol, operands)

    def _get_operand_type(self, node: Node) -> SqlType | None:
        return None if node.operator in _SELECTORS else self._get_fixed_type(node)

    def _compile_arithmetic_operands(self, node: Node) -> list[Term]:
        """Return each operand as a date or a time if it holds those, and else as a number."""
        operand_terms = []
        own_types = [self._choose_type([operand], "selection") for operand in node.operands]
        is_date_difference = node.operator == "-" and "date" in own_types
        for operand, sql_type in zip(node.operands, own_types, strict=True):
            if (_is_text(operand) and _is_date(operand.value)) or (
                is_date_difference
                and operand.operator == "column"
                and self._source.has_date_values(operand.value)
            ):
                sql_type = "date"
            elif operand.operator == "column" and sql_type == "number" and node.operator == "-":
                self._validate_not_packed_date(operand.value)
            is_temporal = sql_type in ("date", "time")
            operand_terms.append(self.compile_node(operand, sql_type if is_temporal else "number"))
        return operand_terms

    def _validate_not_packed_date(self, name: str) -> None:
        """Raise TypeMismatchError for a column such as 20240131, whose differences are no days."""
        if self._source.has_packed_dates(name):
            raise TypeMismatchError(
                f"{name} could hold dates or numbers; write CAST({name} AS DATE) or "
                f"CAST({name} AS BIGINT)"
            )

    def _build_comparison(self, symbol: str, operands: Sequence[Node]) -> Term:
        use = "order" if symbol in ("<", "<=", ">", ">=") else "equality"
        sql_type = self._choose_type(operands, use)
        self._validate_percent_comparison(operands)
        compare = functools.partial(terms.compare_series, symbol)
        if sql_type == "boolean":  # 2 = TRUE is false.
            sql_type = "number"
        left, right = (self._compile_comparand(operand, operands, sql_type) for operand in operands)
        return terms.apply_function("boolean", compare, left, right)

    def _compile_comparand(self, node: Node, comparands: Sequence[Node], sql_type: SqlType) -> Term:
        """As `compile_node`, but 'true' and 'false' are 1 and 0, and a cell 1.0 equals '1'."""
        texts = [comparand.value for comparand in comparands if _is_text(comparand)]
        has_integers = texts and all(re.fullmatch(r"-?\d+", text) for text in texts)
        if (
            has_integers
            and (sql_type, node.operator) == ("text", "column")
            and self._get_native_type(node.value) == "number"
        ):
            return terms.apply_function(
                "text", _remove_zero_decimals, self.compile_node(node, "text")
            )
        if sql_type == "number" and _is_text(node) and node.value.lower() in values.BOOLEAN_VALUES:
            return terms.convert_term(self.compile_node(node, "boolean"), "number")
        return self.compile_node(node, sql_type)

    def _validate_percent_comparison(self, operands: Sequence[Node]) -> None:
        """Raise TypeMismatchError if percentages are compared with what may be a fraction."""
        for column, literal in itertools.permutations(operands):
            is_fraction = isinstance(literal.value, float) and 0 < abs(literal.value) < 1
            if (
                is_fraction
                and column.operator == "column"
                and self._source.get_value_format(column.value) == "percent"
            ):
                raise TypeMismatchError(
                    f"{column.value} is in percent, so {literal.value} is ambiguous; write "
                    f"'{100 * literal.value:g}%' or '{literal.value}%', with the quotes"
                )

    def _build_membership(self, operand: Node, list_node: Node) -> Term:
        members = [member for member in _expand_list(list_node) if member.value is not None]
        sql_type = self._choose_type([operand, *members], "equality")
        constants = terms.build_constants([member.value for member in members], sql_type)

        def flag_members(series: pl.Series) -> pl.Series:
            return numbers.flag_members(*terms.align_dates(series, constants))

        return terms.apply_function(
            "boolean", flag_members, self._compile_comparand(operand, members, sql_type)
        )

    def _build_null_test(self, node: Node) -> Term:
        """A table's cell is tested as text, so that an unreadable number is present, not null."""
        if node.operator != "column" or not self._source.has_markers(node.value):
            return terms.apply_function("boolean", terms.flag_nulls, self.compile_node(node))
        is_text = self._get_native_type(node.value) == "text"
        flag_missing = flag_missing_categories if is_text else _flag_missing_numbers
        texts = self._request_column(node.value, "text", "text")
        return terms.apply_function("boolean", flag_missing, texts)

    def _build_selector(self, node: Node, sql_type: SqlType) -> Term:
        if node.operator == "case":
            condition = self.compile_node(node.operands[0], "boolean")
            branches = [self.compile_node(branch, sql_type) for branch in node.operands[1:]]
            return terms.build_case(condition, *branches)
        if node.operator == "coalesce":
            operands = [self.compile_node(operand, sql_type) for operand in node.operands]
            return functools.reduce(terms.build_coalesce, operands)
        order_type = self._choose_type(node.operands, "order")
        order_type = order_type if sql_type == "text" else sql_type
        operands = [self.compile_node(operand, order_type) for operand in node.operands]
        select = functools.partial(
            terms.select_extreme, ">" if node.operator == "greatest" else "<"
        )
        extreme = terms.apply_function(
            order_type,
            lambda *arguments: functools.reduce(select, arguments),
            *operands,
            is_float=any(operand.is_float for operand in operands),
        )
        return terms.convert_term(extreme, sql_type)

    def _build_cast(self, node: Node, dtype: pl.DataType, is_strict: bool) -> Term:
        """A strict cast of a column reads it as that type, so that an error names its line."""
        sql_type = terms.get_sql_type(dtype)
        if node.operator == "column":
            source, name = self._source, node.value
            is_lenient_number = sql_type == "number" and not is_strict and source.has_markers(name)
            if is_lenient_number and source.get_value_format(name) != "flag":
                return terms.cast_term(self._read_lenient_numbers(name), dtype, is_strict)
            if sql_type == "time" and source.has_date_values(name):
                sql_type = "date"
            if sql_type == "date" and not is_strict and source.has_markers(name):
                return self._build_lenient_dates(node, dtype)
            with suppress(TypeMismatchError):
                return terms.cast_term(self.compile_node(node, sql_type), dtype, is_strict)
        term = self.compile_node(node)
        date_columns = [
            column for column in term.columns.values() if self._source.has_date_values(column.name)
        ]
        date_format = None
        if (term.type, sql_type) == ("text", "date") and date_columns:  # Such as left(day, 10).
            date_format = self._source.get_date_format(date_columns[0].name)
        return terms.cast_term(term, dtype, is_strict, date_format)

    def _read_lenient_numbers(self, name: str) -> Term:
        floats = self._request_column(name, "try_number", "number")
        texts = self._request_column(name, "text", "text")
        return terms.apply_function("number", terms.attach_large_integers, floats, texts)

    def _build_lenient_dates(self, node: Node, dtype: pl.DataType) -> Term:
        texts = self.compile_node(node, "text")
        if not self._source.has_date_values(node.value):
            return terms.cast_term(texts, dtype, is_strict=False)
        date_format = self._source.get_date_format(self._source.resolve_name(node.value))
        return terms.apply_function(
            "date", lambda series: values.parse_dates(series, date_format).cast(dtype), texts
        )

    def _build_call(self, template: pl.Expr, operands: Sequence[Node]) -> Term:
        """Return the first signature that Polars takes, trying each column's native type first."""
        type_choices = list(map(self._list_types, operands))
        if "concat" in str(template):  # It would write the number 5 as 5.0.
            type_choices = [["text"] for _ in operands]
        signatures = itertools.product(*type_choices)
        errors: list[Exception] = []
        for signature in itertools.islice(signatures, _MAX_CALL_SIGNATURES):
            try:
                arguments = map(self.compile_node, operands, signature, strict=True)
                return terms.build_call(template, list(arguments))
            except (pl.exceptions.PolarsError, TypeMismatchError, InputError) as error:
                errors.append(error)
        date_errors = [error for error in errors if isinstance(error, InputError)]
        raise date_errors[0] if date_errors and ".dt." in str(template) else errors[0]

    def _list_types(self, node: Node) -> list[SqlType]:
        own_type = self._choose_type([node], "selection")
        adapts = node.operator in ("column", "literal", *_SELECTORS)
        alternatives: list[SqlType] = ["text", "number", "date"] if adapts else ["text"]
        return list(dict.fromkeys([own_type, *alternatives]))


def _pack_column(floats: pl.Series, large_integers: pl.Series) -> pl.Series:
    return numbers.pack_numbers(floats.cast(pl.Float64), large_integers)


def _remove_zero_decimals(texts: pl.Series) -> pl.Series:
    return map_distinct(texts, lambda distinct: distinct.str.replace(r"\.0+$", ""))


def _flag_missing_numbers(texts: pl.Series) -> pl.Series:
    return map_distinct(texts, lambda distinct: pl.select(is_missing(pl.lit(distinct))).to_series())


def _iter_leaves(node: Node) -> Iterator[Node]:
    """Yield the nodes that may supply the value of `node`."""
    if node.operator not in _SELECTORS:
        yield node
        return
    for operand in node.operands[1:] if node.operator == "case" else node.operands:
        yield from _iter_leaves(operand)


def _expand_list(node: Node) -> list[Node]:
    """Return the members of an IN list as literals, and any other node alone."""
    if node.operator == "literal" and isinstance(node.value, list):
        return [Node("literal", value=member) for member in node.value]
    return [node]


def _is_text(node: Node) -> bool:
    return node.operator == "literal" and isinstance(node.value, str)


def _is_cast_to_text(node: Node) -> bool:
    return node.operator == "try_cast" and node.value == pl.String


def _is_date(text: str) -> bool:
    return bool(terms.ISO_DATE_PATTERN.fullmatch(text))


def _can_parse(texts: Sequence[str], sql_type: SqlType) -> bool:
    if sql_type == "time" and not all(":" in text for text in texts):
        return False
    try:
        terms.build_constants(texts, sql_type)
    except TypeMismatchError:
        return False
    return True
