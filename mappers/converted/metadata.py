"""The metadata of a converted file, stored as JSON in the Parquet footer.

The field names are stored. Change them only with a new FORMAT_VERSION and a migration.
"""

from typing import Literal

import msgspec

from foldstat.core.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "foldstat"


class ConvertedColumn(msgspec.Struct):
    """One column of the original.

    A number or a date is stored with its type. If formatting that value does not give every
    cell's original text, `text_column` names a second column that holds the exceptions.
    """

    name: str
    kind: Literal["text", "number", "date"]
    text_column: str | None = None
    date_format: str | None = None  # The format with which the dates were parsed.
    text_format: str | None = None  # The format that restores the dates' text.


class TableSchema(msgspec.Struct):
    """The `ColumnSchema`s of a table. Each list names the columns that have one property."""

    columns: dict[str, Literal["text", "number", "date"]]
    date_formats: dict[str, list[str]]
    flags: list[str]
    numbered: list[str]  # Numbers that are typed as text.
    percents: list[str] = []
    times: list[str] = []
    identifiers: list[str] = []


class RejectedRow(msgspec.Struct):
    file: str
    line: int
    cause: str


class Conversion(msgspec.Struct):
    """The inputs, options, columns and row counts of one run of `foldstat convert`."""

    format_version: int
    source_format: Literal["csv", "jsonl", "fec", "fec-transfers", "medicare", "brfss"]
    years: list[int]  # The FEC's one cycle. In Medicare and BRFSS, the column "year" has each.
    inputs: list[str]  # The input file names, without directories.
    options: dict[str, str | int]  # The reading options that were given.
    columns: list[ConvertedColumn]
    row_count: int
    skipped: dict[str, int]  # The counts of the original's skipped records, by reason.
    rejected: list[RejectedRow]  # The original's records that failed to parse.
    decimal: str = "."
    fec_file: str | None = None  # itcont, itoth or itpas2.
    schema: TableSchema | None = None
    notes: list[str] = []  # On what the original held beside its rows.


class _VersionHeader(msgspec.Struct):
    format_version: int


def encode_conversion(conversion: Conversion) -> dict[str, str]:
    return {METADATA_KEY: msgspec.json.encode(conversion).decode()}


def decode_conversion(text: str, file_name: str) -> Conversion:
    """Decode JSON `text`. Raises InputError if it is invalid or has another format version."""
    try:
        version = msgspec.json.decode(text, type=_VersionHeader).format_version
        if version != FORMAT_VERSION:
            raise InputError(
                f"{file_name}: this converted file has format {version}, and this foldstat reads "
                f"{FORMAT_VERSION}; upgrade foldstat, or convert the original again"
            )
        return msgspec.json.decode(text, type=Conversion)
    except msgspec.DecodeError as error:
        raise InputError(f"{file_name}: its foldstat metadata is damaged ({error})") from None
