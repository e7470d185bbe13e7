"""Typed references to raw fields: the parsed cells from which a source computes its columns."""

from typing import Literal, NamedTuple, Self, cast

import polars as pl

type RawFieldType = Literal[
    "text",  # String.
    "number",  # Float64.
    "integer",  # Int64.
    "cents",  # Int64, parsed from an amount in dollars.
    "flag",  # Float64: 1 or 0, parsed from a spelling of true or false.
    "try_number",  # Float64: a table's "number" or "percent", whose errors are ignored.
    "percent",  # Float64: 5, parsed from 5%.
    "large_integer",  # Int128, or Null if the block has none: the digits that "number" may round.
    "date",  # Datetime.
    "time",  # Time of day.
    "zip",  # Int32: the first five digits of a ZIP code.
    "bucket",  # UInt8: the category of an FEC transaction.
    "range",  # Int64: where a cell of delimited text lies, for `Block.gather_text`.
    "list",  # A list of strings.
    "stored",  # A column of a `Dataset`, with the dtype that it was stored with.
]


class RawField(NamedTuple):
    """An input column, parsed as one type. A block may hold one column as several types.

    Attributes:
        type: The type that the cells are parsed as.
        name: The name of the input column, or "" for a field that the source derives.

    >>> RawField("number", "ratio a:b").column_name
    'number:ratio a:b'
    >>> RawField.from_column_name("number:ratio a:b")
    RawField(type='number', name='ratio a:b')
    """

    type: RawFieldType
    name: str

    @classmethod
    def from_column_name(cls, column_name: str) -> Self:
        """Return the field that has `column_name`, such as a root name of an expression."""
        field_type, _, name = column_name.partition(":")
        return cls(cast(RawFieldType, field_type), name)

    @property
    def column_name(self) -> str:
        """The name of the field's column in `Block.rows`, and its value in parse errors."""
        return f"{self.type}:{self.name}"

    @property
    def expression(self) -> pl.Expr:
        """The field's column in `Block.rows`."""
        return pl.col(self.column_name)
