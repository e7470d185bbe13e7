"""The source of the general jobs, which detects the input format from the first file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from foldstat.core.errors import InputError, UsageError
from foldstat.mappers.brfss import extracts
from foldstat.mappers.brfss import years as brfss_years
from foldstat.mappers.brfss.source import Brfss
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.fec import files as fec_files
from foldstat.mappers.fec.contributions import Gifts
from foldstat.mappers.fec.transfers import Transfers
from foldstat.mappers.formats.csv_table import CsvTable
from foldstat.mappers.formats.json_lines import JsonLines
from foldstat.mappers.formats.parquet import Parquet, read_column_names
from foldstat.mappers.formats.text_lines import TEXT_COLUMN, BasketLines, TextLines
from foldstat.mappers.medicare import Medicare, is_medicare
from foldstat.mappers.parsing import dialect
from foldstat.mappers.source import Source
from foldstat.storage.input_files import InputFile

FORMATS: dict[str, type[Source]] = {
    "csv": CsvTable,
    "parquet": Parquet,
    "jsonl": JsonLines,
    "lines": TextLines,
    "fec": Gifts,
    "fec-transfers": Transfers,
    "medicare": Medicare,
    "brfss": Brfss,
}
_FORMAT_OPTIONS = {
    flag: settings
    for source_class in FORMATS.values()
    for flag, settings in source_class.options.items()
}


class AnyInput(Source):
    """A job's `source` for input in any of `FORMATS`.

    It is never instantiated: its constructor returns the source of the format that
    `--input-format` names, or else of the format detected in the first non-blank file.
    The constructor raises UsageError for an option of another format, and InputError for a
    file in no supported format.
    """

    options: ClassVar = {
        "--input-format": {"choices": list(FORMATS), "help": "(default: worked out)"},
        **_FORMAT_OPTIONS,
    }
    file_options: ClassVar = tuple(
        flag for source_class in FORMATS.values() for flag in source_class.file_options
    )

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        first_file = next(
            (
                file
                for file in input_files
                if file.container_format == "parquet" or file.head.strip()
            ),
            None,
        )
        format_name = options.get("input_format")
        if not format_name:
            format_name = cls.detect_format(first_file, options) if first_file else "csv"
        if first_file:
            _validate_format_options(options, FORMATS[format_name], format_name)
        return FORMATS[format_name].from_options(options, input_files)

    @classmethod
    def detect_format(cls, input_file: InputFile, options: Mapping[str, Any]) -> str:
        """Return the key in `FORMATS` for `input_file`. Raises InputError if it is unsupported."""
        if input_file.container_format == "parquet":
            layout = converted.read_layout(input_file)
            if not layout:
                return cls.choose_table_format(read_column_names(input_file), "parquet")
            source_format = layout.conversion.source_format
            is_table = source_format == "csv"
            return cls.choose_table_format(layout.names, "csv") if is_table else source_format
        if input_file.head.startswith(b"HEADER RECORD") or brfss_years.has_ascii_name(input_file):
            return "brfss"
        encoding = options.get("encoding")
        utf8_head, _ = dialect.transcode_head(input_file, encoding)
        if _is_fixed_width(utf8_head):
            return "brfss"
        head = utf8_head.decode(errors="replace")[:4000].lstrip("\ufeff \t\r\n")
        if re.match(r"\[\s*[\[{]", head):
            raise InputError(
                f"{input_file.name}: this is one JSON array; save it with an object a line"
            )
        if re.match(r'\{|((#|//|```).*\n)+\{"', head):  # A comment is reported as no object.
            return "jsonl"
        has_committee_id = re.match(r"(CMTE_ID\|.*\n)?C\d{8}\|", head)
        if has_committee_id and (fec_file := fec_files.identify_file_type(input_file, encoding)):
            is_transfers = fec_file in (fec_files.TRANSFERS, fec_files.TO_CANDIDATES)
            return "fec-transfers" if is_transfers else "fec"
        names = CsvTable.from_options(options, []).detect_layout(input_file).names
        return "medicare" if is_medicare(names) else cls.choose_table_format(names, "csv")

    @classmethod
    def choose_table_format(cls, names: Sequence[str], table_format: str) -> str:
        """Return the key in `FORMATS` for a file of `table_format` with the columns `names`."""
        return "brfss" if extracts.is_extract(names) else table_format


class ConvertibleInput(AnyInput):
    """The source of `convert`. An extract stays a table, so that it keeps all its columns."""

    @classmethod
    def choose_table_format(cls, names: Sequence[str], table_format: str) -> str:
        return table_format


class TextInput(AnyInput):
    """The source of text jobs: plain lines, unless the options or the file indicate columns."""

    @classmethod
    def detect_format(cls, input_file: InputFile, options: Mapping[str, Any]) -> str:
        has_table_options = any(options.get(name) for name in ("of", "by", "separator", "names"))
        has_table_extension = re.search(
            r"\.([ct]sv|json|jsonl|ndjson)$", input_file.uncompressed_basename, re.I
        )
        has_table_container = input_file.container_format in ("parquet", "workbook")
        if has_table_options or has_table_extension or has_table_container:
            return super().detect_format(input_file, options)
        utf8_head, _ = dialect.transcode_head(input_file, options.get("encoding"))
        head = utf8_head[:4000].decode(errors="replace")
        first_line = head.lstrip("\ufeff \t\r\n").partition("\n")[0].lower()
        cells = [cell.strip('"\r') for cell in re.split(f"[{dialect.SEPARATORS}]", first_line)]
        is_json = re.match(r'(\[\s*)?\{\s*"', first_line)
        return (
            super().detect_format(input_file, options)
            if is_json or TEXT_COLUMN in cells
            else "lines"
        )


class BasketInput(AnyInput):
    """A table with one row per item or, with `--baskets`, a file with one line per basket."""

    options: ClassVar = {
        "--baskets": {"action": "store_true", "help": "each line is a basket: a list of items"},
        **AnyInput.options,
    }

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        if not options.get("baskets"):
            return super().from_options(options, input_files)
        if options.get("input_format"):
            raise UsageError("--baskets and --input-format contradict each other")
        _validate_format_options(options, BasketLines, "baskets")
        return BasketLines.from_options(options, input_files)


def _validate_format_options(
    options: Mapping[str, Any], source_class: type[Source], format_name: str
) -> None:
    """Raise UsageError if `options` sets a format option that `source_class` does not declare."""
    for flag in sorted(_FORMAT_OPTIONS.keys() - source_class.options.keys()):
        if options.get(flag[2:].replace("-", "_")) is not None:
            raise UsageError(f"{flag} does not apply to this input, which is read as {format_name}")


def _is_fixed_width(head: bytes) -> bool:
    """BRFSS records are long, begin with a state code, and are mostly digits and spaces."""
    first_line = head[:5000].lstrip(b"\xef\xbb\xbf\r\n").partition(b"\n")[0]
    return len(first_line) > 700 and bool(re.match(rb"[ \d]{45}", first_line))
