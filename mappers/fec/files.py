"""Identify and parse the FEC's bulk files: pipe-separated, unquoted, in Windows-1252."""

import codecs
import logging
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.fec.transaction_types import BUCKET_BY_TYPE, classify_types
from foldstat.mappers.parsing import scanner
from foldstat.mappers.parsing.block import Block, Layout
from foldstat.mappers.parsing.delimited import DelimitedParser, RecordClassification, SparseRequest
from foldstat.mappers.parsing.dialect import MAX_TITLE_LENGTH, split_record, transcode_head
from foldstat.mappers.parsing.encoding import BOM, transcode_to_utf8, validate_text_file
from foldstat.mappers.parsing.field_reference import RawField, RawFieldType
from foldstat.mappers.parsing.fields import CellFormat
from foldstat.mappers.source import OriginalColumn
from foldstat.storage.file_names import get_basename
from foldstat.storage.input_files import InputFile

log = logging.getLogger(__name__)

_TRANSACTION_COLUMNS = (
    "CMTE_ID AMNDT_IND RPT_TP TRANSACTION_PGI IMAGE_NUM TRANSACTION_TP ENTITY_TP NAME CITY STATE "
    "ZIP_CODE EMPLOYER OCCUPATION TRANSACTION_DT TRANSACTION_AMT OTHER_ID {}TRAN_ID FILE_NUM "
    "MEMO_CD MEMO_TEXT SUB_ID"
)
# Transaction types that occur between committees, and never in individual contributions.
_TRANSFER_TYPE_PATTERN = re.compile(
    r"\d\dJ|15Z|16[A-Z]|17[A-Z]|18[A-Z]|20[A-X]?|22[A-XZ]|24[A-HK-SU-Z]|3[0-2][FGK]|4[0-2]Z?"
)


@dataclass(frozen=True)
class FecFileType:
    """One of the FEC's bulk file formats."""

    title: str  # For error messages.
    stem: str  # The FEC's file name, without the extension.
    column_names: list[str]


def _name_fields(field_count: int, names_by_index: Mapping[int, str]) -> list[str]:
    return [names_by_index.get(index, f"FIELD_{index + 1}") for index in range(field_count)]


GIFTS = FecFileType("individual contributions", "itcont", _TRANSACTION_COLUMNS.format("").split())
TRANSFERS = FecFileType("transactions between committees", "itoth", GIFTS.column_names)
TO_CANDIDATES = FecFileType(
    "committees' gifts", "itpas2", _TRANSACTION_COLUMNS.format("CAND_ID ").split()
)
COMMITTEES = FecFileType(
    "committees",
    "cm",
    "CMTE_ID CMTE_NM TRES_NM CMTE_ST1 CMTE_ST2 CMTE_CITY CMTE_ST CMTE_ZIP CMTE_DSGN CMTE_TP "  # noqa: SIM905
    "CMTE_PTY_AFFILIATION CMTE_FILING_FREQ ORG_TP CONNECTED_ORG_NM CAND_ID".split(),
)
CANDIDATES = FecFileType(
    "candidates",
    "cn",
    "CAND_ID CAND_NAME CAND_PTY_AFFILIATION CAND_ELECTION_YR CAND_OFFICE_ST CAND_OFFICE "  # noqa: SIM905
    "CAND_OFFICE_DISTRICT CAND_ICI CAND_STATUS CAND_PCC CAND_ST1 CAND_ST2 CAND_CITY CAND_ST "
    "CAND_ZIP".split(),
)
# Only the names of the fields that are read matter.
COMMITTEE_SUMMARIES = FecFileType(
    "committees' summaries", "webk", _name_fields(27, {0: "CMTE_ID", 7: "INDV_CONTRIB"})
)
CANDIDATE_SUMMARIES = FecFileType(
    "candidates' summaries", "weball", _name_fields(30, {0: "CAND_ID", 17: "TTL_INDIV_CONTRIB"})
)
_FILE_TYPES = (GIFTS, TRANSFERS, TO_CANDIDATES, COMMITTEES, CANDIDATES)
_HEADER_PATTERN = re.compile(rb'[\s"]*(CMTE|CAND)_ID"?[|,;\t]', re.I)
_RECORD_PATTERN = re.compile(r'(")?[CHSP]\d\w{7}"? *([|,;\t])', re.I)
_MAX_TITLE_LINES = 10
_USUAL_VALUES = {"MEMO_CD": "", "ENTITY_TP": "IND"}
_DATE_FORMAT = "%m%d%Y"
# The FEC publishes Windows-1252, whose accented letters are not valid UTF-8; editors save UTF-8.
_WINDOWS_1252_HANDLER = "foldstat.cp1252"


def _decode_as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_1252_HANDLER, _decode_as_windows_1252)


def identify_file_type(input_file: InputFile, encoding: str | None = None) -> FecFileType | None:
    """Return the FEC file type of `input_file`, or None if it is not recognised."""
    if layout := converted.read_layout(input_file, "fec", "fec-transfers"):
        stem = layout.conversion.fec_file
        return next((file_type for file_type in _FILE_TYPES if file_type.stem == stem), None)
    return _identify_from_rows(input_file, _parse_head(input_file, encoding)[1])


def sniff_layout(
    input_file: InputFile, *accepted_types: FecFileType, encoding: str | None = None
) -> Layout:
    """Return the layout of `input_file`. An unrecognised file is read as `accepted_types[0]`.

    Raises InputError if the file is binary, has no separators, has a type that is not in
    `accepted_types`, or has an amount with three decimals in its first rows.
    """
    description = f"the FEC's {accepted_types[0].title} ({accepted_types[0].stem}.txt)"
    if converted_layout := converted.read_layout(input_file, "fec", "fec-transfers"):
        if (original_type := identify_file_type(input_file) or GIFTS) not in accepted_types:
            raise _build_wrong_file_error(input_file, original_type, description)
        stored_cycles = converted_layout.conversion.years
        return converted_layout.replace(year=stored_cycles[0] if stored_cycles else None)
    if not encoding:
        validate_text_file(input_file, description)
    if b"contribution_receipt_amount" in input_file.head[:4000].partition(b"\n")[0]:
        raise InputError(
            f"{input_file.name}: this is fec.gov's CSV export of receipts, not a bulk file. The "
            "general jobs read it as a table, without the counting rules, as in: foldstat group-by "
            "FILE --by contributor_name --of contribution_receipt_amount "
            "--where 'memo_code is null'"
        )
    layout, rows = _parse_head(input_file, encoding)
    detected_type = _identify_from_rows(input_file, rows) or accepted_types[0]
    # One or two rows with one extra field are more likely malformed than from an itpas2 file.
    is_certain = len(rows) > 2 or detected_type.stem in input_file.basename.lower()
    if detected_type not in accepted_types and (is_certain or detected_type is not TO_CANDIDATES):
        raise _build_wrong_file_error(input_file, detected_type, description)
    if rows and all(len(row) == 1 for row in rows) and not _HEADER_PATTERN.match(input_file.head):
        raise InputError(
            f"{input_file.name}, line 1: no | between fields, so this is not {description}"
        )
    names = (detected_type if detected_type in accepted_types else accepted_types[0]).column_names
    if "TRANSACTION_AMT" in names:
        for line_number, row in enumerate(rows, layout.head_lines + 1):
            if len(row) == len(names) and re.fullmatch(r"-?\d+\.\d{3}", amount := row[14]):
                raise InputError(
                    f"{input_file.name}, line {line_number}: is {amount} thousands? "
                    "It is not dollars and cents"
                )
    cycle = parse_cycle_from_name(input_file.file.name) or _infer_cycle(rows)
    return layout.replace(names=[*names, *layout.names], year=cycle)


def parse_cycle_from_name(path: str) -> int | None:
    """Return the cycle in one of the FEC's file names.

    >>> parse_cycle_from_name("2016/pas220 (1).zip"), parse_cycle_from_name("itcont.txt")
    (2020, None)
    """
    match = re.match(
        r"(indiv|oth|pas2|cm|cn|webk|weball)(\d[02468])(?!\d)", get_basename(path), re.I
    )
    return int(match[2]) + (1900 if int(match[2]) >= 76 else 2000) if match else None


def _infer_cycle(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the cycle of most of the dates in `rows` of transactions."""
    years = [
        int(row[13][4:]) for row in rows if len(row) > 20 and re.fullmatch(r"[0-9]{8}", row[13])
    ]
    cycles = Counter(year + year % 2 for year in years)
    return cycles.most_common(1)[0][0] if cycles else None


def _build_wrong_file_error(
    input_file: InputFile, actual: FecFileType, expected: str
) -> InputError:
    return InputError(
        f"{input_file.name}: this holds {actual.title} ({actual.stem}.txt), not {expected}"
    )


def list_filed_columns(layout: Layout) -> list[OriginalColumn]:
    typed_columns = {
        "TRANSACTION_AMT": OriginalColumn("TRANSACTION_AMT", "number"),
        "TRANSACTION_DT": OriginalColumn(
            "TRANSACTION_DT", "date", True, _DATE_FORMAT, _DATE_FORMAT
        ),
    }
    return [typed_columns.get(name, OriginalColumn(name, "text")) for name in layout.names if name]


def _parse_head(input_file: InputFile, encoding: str | None) -> tuple[Layout, list[list[str]]]:
    """Return the dialect of `input_file`, and its first rows as lists of cells.

    A file saved by a spreadsheet may have quotes, title lines and another separator.
    """
    head = (transcode_head(input_file, encoding)[0] if encoding else input_file.head)[: 1 << 16]
    has_cr_line_ends = b"\r" in head and b"\n" not in head
    raw_lines = head.split(b"\r" if has_cr_line_ends else b"\n")[:200]
    lines = [line.removeprefix(BOM).decode("cp1252", "replace").rstrip("\r") for line in raw_lines]
    record_match = next(filter(None, map(_RECORD_PATTERN.match, lines)), None)
    separator = record_match[2] if record_match else "|"
    quote = '"' if record_match and (record_match[1] or separator != "|") else ""
    rows = [split_record(line.encode(), separator, quote) for line in lines]
    title_line_count = lines.index(record_match.string) if record_match else 0
    has_wide_title = any(sum(map(bool, row)) > 3 for row in rows[:title_line_count])
    # A line with more than 3 non-empty cells is data, unless a header follows the title lines.
    if title_line_count > _MAX_TITLE_LINES or (
        has_wide_title and not _HEADER_PATTERN.match(lines[title_line_count - 1].encode())
    ):
        title_line_count = 0
    rows = [row for row in rows[title_line_count:] if any(row)]
    # In the master files, an empty last field also looks like a trailing separator.
    has_trailing_separator = bool(rows) and all(
        len(row) in (16, 22, 23) and not row[-1] for row in rows[:-1] or rows
    )
    layout = Layout(
        [""] if has_trailing_separator else [],
        separator,
        quote,
        head_lines=title_line_count,
        head_bytes=sum(len(line) + 1 for line in raw_lines[:title_line_count]),
        multiline=bool(quote),
        encoding=encoding or ("cp1252" if has_cr_line_ends else ""),
        title=next(filter(str.strip, lines[:title_line_count]), "")[:MAX_TITLE_LENGTH],
    )
    return layout, [row[:-1] for row in rows] if has_trailing_separator else rows


def _identify_from_rows(input_file: InputFile, rows: Sequence[Sequence[str]]) -> FecFileType | None:
    """Return the file type that `rows` match, or else the one that the file name states.

    cm and cn have the same field count, as do itcont and itoth, so their values decide.
    """
    types_by_name = {f"{file_type.stem}.txt": file_type for file_type in _FILE_TYPES}
    type_from_name = types_by_name.get(input_file.basename.lower())
    for width in (21, 22, 15, 27, 30):
        matching_rows = [row for row in rows if len(row) == width]
        if len(matching_rows) * 2 < len(rows) - 1 or not matching_rows:
            continue
        if width == 15:
            candidate_count = sum(
                re.match("[HSP]|CAND", row[0].upper()) is not None for row in matching_rows
            )
            return CANDIDATES if candidate_count * 2 > len(matching_rows) else COMMITTEES
        if width != 21:
            return {22: TO_CANDIDATES, 27: COMMITTEE_SUMMARIES, 30: CANDIDATE_SUMMARIES}[width]
        transfer_count = sum(
            bool(_TRANSFER_TYPE_PATTERN.fullmatch(row[5].upper())) for row in matching_rows
        )
        is_transfers = type_from_name is TRANSFERS or transfer_count * 2 > len(matching_rows)
        return TRANSFERS if is_transfers else GIFTS
    return type_from_name


def parse_block(
    data: Any, layout: Layout, fields: Sequence[RawField], sparse_names: Sequence[str] = ()
) -> Block:
    """Return the raw `fields` of `data`.

    Text is trimmed and upper-cased, as nearly all FEC text already is. Empty text is null.
    `sparse_rows` has the fields `sparse_names` of at least the memos and the organizations' rows.
    """
    if isinstance(layout, converted.ConvertedLayout):
        return _read_converted_block(data, layout, fields, sparse_names)
    column_indices = {field: layout.names.index(field.name) for field in fields}
    sparse = None
    if sparse_names:
        sparse = SparseRequest(
            {layout.names.index(name): value.encode() for name, value in _USUAL_VALUES.items()},
            [layout.names.index(name) for name in sparse_names],
        )
    return _FecParser(layout).parse_chunk(data, column_indices, sparse)


def _read_converted_block(
    data: Any,
    layout: converted.ConvertedLayout,
    fields: Sequence[RawField],
    sparse_names: Sequence[str],
) -> Block:
    text_names = [field.name for field in fields if field.type in ("bucket", "range")]
    stored_fields = [field for field in fields if field.type not in ("bucket", "range")]
    if sparse_names:
        text_names += [*sparse_names, *_USUAL_VALUES]
    stored_fields += [RawField("text", name) for name in text_names]
    block = converted.read_block(data, layout, stored_fields)
    for field in fields:
        if field.type == "bucket":
            types = block.rows.get_column(RawField("text", field.name).column_name)
            block.rows = block.rows.hstack([pl.Series(field.column_name, classify_types(types))])
    if sparse_names:
        is_marked = pl.any_horizontal(
            get_text_field(name) != usual_value for name, usual_value in _USUAL_VALUES.items()
        )
        cells = pl.concat_arr(map(get_text_field, sparse_names))
        block.sparse_rows = block.rows.filter(is_marked).select("line", cells=cells)
    return block


def get_text_field(name: str) -> pl.Expr:
    return RawField("text", name).expression


def read_master_file(
    input_files: Sequence[InputFile], file_type: FecFileType, columns: Mapping[str, str]
) -> pl.DataFrame:
    """Read a master file into memory, with the first row for each value of the first column.

    `columns` maps output names to the FEC's column names.
    Raises InputError if a row is malformed or there are no rows.
    """
    frames = [pl.DataFrame(schema=dict.fromkeys(columns, pl.String))]
    for input_file in input_files:
        layout = sniff_layout(input_file, file_type)
        with input_file.open() as stream:
            data = transcode_to_utf8(stream, layout.encoding).read().removeprefix(BOM)
        body = data.split(b"\n", layout.head_lines)[-1]
        block = parse_block(body, layout, [RawField("text", name) for name in columns.values()])
        for line_number, _, cause in (
            block.parse_errors[0].head(1).rows() if block.parse_errors else ()
        ):
            raise InputError(f"{input_file.name}, line {layout.head_lines + line_number}: {cause}")
        frames.append(
            block.rows.select(**{name: get_text_field(field) for name, field in columns.items()})
        )
    key = next(iter(columns))
    rows = pl.concat(frames).drop_nulls(key)
    if rows.is_empty():
        raise InputError(f"{input_files[0].name}: it lists no {file_type.title}")
    return rows.unique(key, keep="first", maintain_order=True)


def drop_duplicate_parts(input_files: Sequence[InputFile]) -> list[InputFile]:
    """Return `input_files` without either itcont.txt or by_date/ wherever both are present.

    Large indiv zips contain every row twice: in itcont.txt, and again under by_date/.
    """
    full_files: dict[tuple[str, str], InputFile] = {}
    by_date_files: dict[tuple[str, str], list[InputFile]] = {}
    for input_file in input_files:
        container = input_file.file.uri if input_file.member else ""
        directory = posixpath.dirname((input_file.member or input_file.file.uri).replace("\\", "/"))
        if posixpath.basename(directory).lower() == "by_date":
            by_date_files.setdefault((container, posixpath.dirname(directory)), []).append(
                input_file
            )
        elif input_file.uncompressed_basename.lower() == "itcont.txt":
            full_files[container, directory] = input_file
    duplicates: list[InputFile] = []
    for location in full_files.keys() & by_date_files.keys():
        full_file = full_files[location]
        partitions = by_date_files[location]
        partition_bytes = sum(partition.size for partition in partitions)
        has_gzip = any(not input_file.has_known_size for input_file in (full_file, *partitions))
        if has_gzip or partition_bytes < full_file.size:
            duplicates += partitions
            continue
        # Prefer the partitions: they decompress in parallel, and few change between downloads.
        duplicates.append(full_file)
        if partition_bytes > full_file.size:
            log.warning(
                "warning: %s is shorter than by_date/, which is read instead", full_file.name
            )
    duplicate_ids = set(map(id, duplicates))
    return [input_file for input_file in input_files if id(input_file) not in duplicate_ids]


class _FecParser(DelimitedParser):
    """Skips header lines at any position, because users prepend the FEC's header file."""

    decoding_errors = _WINDOWS_1252_HANDLER
    uppercase = True
    reports_invalid_text = False

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, CellFormat(get_date_format=lambda name: _DATE_FORMAT))

    def create_column(
        self, text: scanner.Text, field_type: RawFieldType, index: int
    ) -> scanner.Column:
        if field_type == "bucket":
            return scanner.CodeColumn(text, index, BUCKET_BY_TYPE)
        return super().create_column(text, field_type, index)

    def convert_field(
        self, text: scanner.Text, block: Block, field: RawField, column: Any
    ) -> pl.Series:
        if field.type != "bucket":
            return super().convert_field(text, block, field, column)
        buckets = column.get_cells(np.uint8)
        if len(deferred := column.get_deferred()):
            types = self.read_texts(text, deferred[:, 1:], self.uppercase)
            buckets[deferred[:, 0]] = classify_types(types)
        return pl.Series(buckets)

    def get_labels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("CMTE_ID", "CAND_ID"), ()

    def classify_record(self, record: bytes, offset: int) -> RecordClassification | None:
        return RecordClassification() if _HEADER_PATTERN.match(record.removeprefix(BOM)) else None
