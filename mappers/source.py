"""The interface of an input format: named, typed columns, and rules for skipping rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.errors import InputError, UsageError, suggest_name
from foldstat.core.wire import Record
from foldstat.mappers.parsing.block import Block, Layout
from foldstat.mappers.parsing.field_reference import RawField, RawFieldType
from foldstat.storage.input_files import InputFile

# "auto" is the column's native type. So is "key", except that a table's keys remain unparsed text.
# "number" is Float64. Only tables support "integer" (Int64) and "time". "large_integer" holds the
# exact value where "number" may be rounded (see `core.integers`), and is null elsewhere. A table's
# "try_number" is null, and no error, for an unreadable value. "weight" is a survey's own weight.
type ColumnType = Literal[
    "text", "number", "try_number", "integer", "large_integer", "date", "time", "key", "auto",
    "weight",
]  # fmt: skip
# A spelling of values other than plain numbers and dates: true or false, 5%, and 9:30.
type ValueFormat = Literal["flag", "percent", "time"]
_RAW_FIELD_DTYPES: dict[RawFieldType, pl.DataType] = {
    "text": pl.String(),
    "number": pl.Float64(),
    "flag": pl.Float64(),
    "percent": pl.Float64(),
    "try_number": pl.Float64(),
    "time": pl.Time(),
    "large_integer": pl.Int128(),
    "cents": pl.Int64(),
    "integer": pl.Int64(),
    "date": pl.Datetime("us"),
    "zip": pl.Int32(),
    "bucket": pl.UInt8(),
}
YEAR_OPTION = {
    "--year": {"type": int, "help": "Medicare, BRFSS: the files' year (default: worked out)"}
}


class Column(NamedTuple):
    """A job's request for one column of its source.

    Attributes:
        name: The column name. Case and surrounding spaces are ignored if nothing matches exactly.
        kind: The type to read it as: "text", "number" (Float64), "integer" (Int64, tables only),
            "date", "auto" (the native type), or "key" (as "auto", but unparsed text in a table).
    """

    name: str
    kind: ColumnType = "auto"


class OriginalColumn(Record):
    """A column of the original input, which `foldstat convert` stores."""

    name: str
    kind: Literal["text", "number", "date"]
    has_text: bool = True  # Whether the source also parses it as a raw text field.
    date_format: str | None = None  # The format with which the source parses its dates.
    text_format: str | None = None  # The format that reproduces the original text of most dates.


class Source(Record):
    """An input format. Its fields hold its options and what it inferred from the first file.

    A subclass implements `detect_layout`, `parse_chunk`, `get_column_types` and
    `build_typed_expression`. `foldstat convert` also requires `list_original_columns`.
    """

    options: ClassVar[dict[str, dict[str, Any]]] = {}  # Flags, with their argparse settings.
    file_options: ClassVar[tuple[str, ...]] = ()  # The flags whose value is a file path.
    # A column of cents. If a pass reads it, its total over the skipped rows is reported.
    money_column: ClassVar[str | None] = None
    survey_columns: ClassVar[tuple[str, ...]] = ()  # A survey's weight, stratum and PSU columns.
    # A yearly survey's year, followed by the other columns that tell when and where it was taken.
    coverage_columns: ClassVar[tuple[str, ...]] = ()
    interview_date_columns: ClassVar[tuple[str, ...]] = ()  # Their year is not the survey's.
    # Whether two files with equal content are one published file, and never two sets of rows.
    has_unique_records: ClassVar[bool] = False
    publisher: ClassVar[str] = ""  # The agency and its data set, as a chart cites them.
    period_format: ClassVar[str] = "{}"  # Of the years of the data.
    block_bytes: ClassVar[int] = 32 << 20  # Each block has a fixed cost of a few milliseconds.
    has_long_records: ClassVar[bool] = False  # Then even many columns of a block are small.

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        """Return the source for a run. It must list its columns even if `input_files` is empty."""
        field_values = {name: options.get(name) for name in cls.list_field_names()}
        return cls(**{name: value for name, value in field_values.items() if value is not None})

    def load_side_inputs(
        self,
        options: Mapping[str, Any],
        find_files: Callable[[str], list[InputFile]],
        input_files: Sequence[InputFile],
    ) -> Self:
        """Return the source with its side inputs loaded: small files that `options` name, or that
        lie beside `input_files`.
        """
        return self

    def has_unnamed_side_inputs(self) -> bool:
        """Return whether it has loaded a file that no option names."""
        return False

    def drop_side_inputs(self) -> Source:
        """Return the source without side inputs. Jobs for which it is equal share one parse."""
        return self

    def samples_record_ids(self) -> bool:
        """Return whether `parse_chunk` can fill `Block.record_ids`."""
        return False

    def select_files(self, input_files: Sequence[InputFile]) -> list[InputFile]:
        """Return the files to read, omitting those in which an agency publishes duplicate rows."""
        return list(input_files)

    def detect_layout(self, input_file: InputFile) -> Layout:
        """Return the layout of `input_file`, detected from its name and head.

        Raises InputError if the file has another format.
        """
        raise NotImplementedError

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        """Return a block with the raw `fields` of `data`, a chunk of complete records."""
        raise NotImplementedError

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        """Return the columns from which all raw fields of a file with `layout` are derived."""
        raise NotImplementedError

    def can_fill_column(self, name: str, layout: Layout) -> bool:
        """Return whether an original column that a file with `layout` lacks is null in it."""
        return False

    def get_column_types(self) -> dict[str, ColumnType]:
        """Return the native type of each column: "text", "number" or "date"."""
        raise NotImplementedError

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        """Return an expression over raw fields that reads the column `name` as `column_type`."""
        raise NotImplementedError

    def get_selection_rules(self) -> dict[str, pl.Expr]:
        """Return the skip rules of options that choose rows. They hold even for listed rows."""
        return {}

    def get_skip_rules(self) -> dict[str, pl.Expr]:
        """Return, for each skip reason, a predicate for the rows that all jobs skip."""
        return {}

    def get_default_columns(self) -> list[str]:
        """Return the columns for a job that reads all columns by default."""
        return list(self.get_column_types())

    def complete_group_keys(self, keys: Sequence[str]) -> list[str]:
        """Return `keys` with any column that is needed to keep namesakes apart."""
        return list(keys)

    def list_rate_keys(self, names: Collection[str], fixed_names: Collection[str]) -> list[str]:
        """Return the further keys that keep unlike rates apart in a distribution of the columns
        `names`, within groups in which each of the columns `fixed_names` has one value.
        """
        return []

    def get_denominator(self, name: str) -> str | None:
        """Return the column of counts over which the column `name` is an average, if it is one.

        A sum of `name` is then the sum of its products with those counts.
        """
        return None

    def is_additive(self, name: str) -> bool:
        """Return False if a sum of the column `name` over rows counts some things repeatedly."""
        return True

    def has_refunds(self, name: str) -> bool:
        """Return whether the column `name` nets out the rows in which `refund` is 1. Those belong
        in its sum, but not in its distribution.
        """
        return False

    def normalize_value(self, name: str, value: str) -> str:
        """Return the text `value` as the column `name` would hold it, for a comparison in SQL."""
        return value

    def validate_literal(self, name: str, value: str | float, is_negated: bool) -> None:
        """Raise UsageError if the column `name` is tested for a `value` that it cannot hold.

        `is_negated` is true if the test is for inequality.
        """

    def validate_bound(self, name: str, bound: float) -> None:
        """Raise UsageError if the column `name` is compared with a `bound` in another unit."""

    def validate_fields(self, fields: Sequence[RawField], files: Sequence[InputFile]) -> None:
        """Raise an error, before the scan, if a pass over `files` cannot use the raw `fields`."""

    def list_unasked_years(self, name: str) -> list[int]:
        """Return the survey years whose questionnaire lacks the column `name`."""
        return []

    def is_nominal(self, name: str) -> bool:
        """Return whether the numbers in column `name` are codes, which a formula cannot add."""
        return False

    def get_value_labels(self, name: str) -> dict[str, str]:
        """Return the label of each level of column `name`, by the level's text, in natural order.

        It is empty unless the source defines the column as a category.
        """
        return {}

    def get_description(self, name: str) -> ColumnDescription:
        """Return how the column `name` is shown to people."""
        if self.is_identifier(name):
            return ColumnDescription(name, "identifier")
        return ColumnDescription(name, "number" if self.get_column_type(name) == "number" else "")

    def list_selections(self) -> list[str]:
        """Return a phrase, such as "for JANE DOE", for each option that selects rows."""
        return []

    def validate_group_keys(self, keys: Sequence[str]) -> None:
        """Raise an error if grouping by `keys` would pool rows that are not comparable."""

    def resolve_name(self, name: str) -> str:
        """Return the column name that matches `name`, ignoring case and surrounding spaces.

        Raises InputError if several columns match, and the unknown-column error if none does.
        """
        column_types = self.get_column_types()
        if name in column_types:
            return name
        normalized_name = name.strip().lower()
        matches = [column for column in column_types if column.strip().lower() == normalized_name]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be the column {' or '.join(map(repr, matches))}")
        if not matches:
            raise self.build_unknown_column_error(name)
        return matches[0]

    def build_unknown_column_error(self, name: str) -> Exception:
        return InputError(
            f"there is no column {name!r}; {suggest_name(name, self.get_column_types())}"
        )

    def get_column_type(self, name: str) -> ColumnType:
        return self.get_column_types()[self.resolve_name(name)]

    def has_integer_type(self, name: str) -> bool:
        """Return whether the column `name` is certain to be read as "integer" without an error."""
        return False

    def is_identifier(self, name: str) -> bool:
        """Return whether the column `name` is an ID, a ZIP code or a row index."""
        return False

    def has_numeric_values(self, name: str) -> bool:
        """Return whether the column `name` holds numbers, even if its native type is text."""
        return self.get_column_type(name) == "number"

    def has_date_values(self, name: str) -> bool:
        """Return whether the column `name` can be read as dates, as 20240131 can."""
        return self.get_column_type(name) == "date"

    def has_packed_dates(self, name: str) -> bool:
        """Return whether the column `name` holds numbers that are all dates too."""
        return False

    def has_markers(self, name: str) -> bool:
        """Return whether the column `name` is a table's free text, in which NA means missing."""
        return False

    def has_written_text(self, name: str) -> bool:
        """Return whether the column `name` has a spelling, as opposed to only typed values."""
        return self.has_markers(name)

    def get_value_format(self, name: str) -> ValueFormat | None:
        return None

    def get_date_format(self, name: str) -> str:
        """Return the format of the dates in the text of column `name`."""
        return "%Y-%m-%d"

    def list_field_notes(self, fields: Sequence[RawField]) -> list[str]:
        """Return what the user of a result from the raw `fields` must know about them."""
        return []

    def build_column_expression(self, column: Column) -> pl.Expr:
        """Return the expression for a requested `column`, resolving its name and type."""
        name = self.resolve_name(column.name)
        if column.kind == "large_integer" and not self.has_markers(name):
            return pl.lit(None)  # An agency's numbers are small.
        return self.build_typed_expression(
            name, self.get_column_type(name) if column.kind == "auto" else column.kind
        )

    def cast_column(
        self, name: str, column_type: ColumnType, native_expression: pl.Expr
    ) -> pl.Expr:
        """Cast `native_expression` of the column `name` to `column_type`, for fixed-type formats.

        Raises UsageError if the column's native type cannot be cast to `column_type`.
        """
        native_type = self.get_column_type(name)
        if column_type == native_type == "number":
            return native_expression.cast(pl.Float64)
        if column_type in ("key", native_type):
            return native_expression
        if column_type == "text":
            text = native_expression.cast(pl.String)
            return text.str.strip_suffix(".0") if native_type == "number" else text
        raise UsageError(
            f"the column {name!r} holds {native_type} values, not {column_type} values"
        )

    def build_empty_rows(self, fields: Sequence[RawField]) -> pl.DataFrame:
        """Return the `Block.rows` of a chunk with no records: only the schema of `fields`."""
        schema = {field.column_name: _RAW_FIELD_DTYPES[field.type] for field in fields}
        return pl.DataFrame(schema={"line": pl.Int64, **schema})
