"""Detection of a table's dialect: separator, header position, line ends and decimal mark."""

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.formula_escapes import unescape_formulas
from foldstat.mappers.parsing import values
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import double_escaped_quotes, list_records
from foldstat.mappers.parsing.encoding import BOM, transcode_to_utf8, validate_text_file
from foldstat.storage.input_files import HEAD_BYTES, InputFile

MAX_COLUMNS = 10_000

MAX_TITLE_LENGTH = 60
SEPARATORS = "\t;|,"
_SAMPLE_BYTES = 1 << 16
_SAMPLE_RECORDS = 200
_MAX_TITLE_RECORDS = 30
_COMPARED_ROWS = 5  # The rows with which a header is compared.
# A quoted field in which text follows `\"`, which is invalid if quotes are doubled instead.
_BACKSLASH_ESCAPE = re.compile(rb'(?m)(^|[\t;|,])"([^"\\\n]|\\[^"])*\\"[^\t;|,"\r\n]')
_NUMBER_OR_DATE = re.compile(r"[-+$(]*\d[\d.,]*(e[-+]?\d+)?\)?|\d+[-/]\d+[-/]\d+.*", re.I)


@dataclass
class DialectOverrides:
    """The dialect settings from the user's options. A value of None is detected."""

    separator: str | None = None
    quote: str = '"'
    encoding: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    names: Sequence[str] | None = None
    backslash_escapes: bool | None = None


@dataclass
class _DialectCandidate:
    """The result of parsing a table's sample with one separator."""

    separator: str
    names: list[str]
    body_offset: int  # The offset of the first byte after the header.
    score: float  # The fraction of records as wide as the header, reduced for title lines.
    has_line_breaks: bool
    title: str = ""
    first_rows: Sequence[Sequence[str]] = ()  # Of the body.
    is_outnumbered: bool = False  # Whether most lines, titles included, have no separator.
    lacks_name: bool = False  # Whether every row has one more field than the header.


def transcode_head(input_file: InputFile, encoding: str | None) -> tuple[bytes, str]:
    """Return the file's head as UTF-8 with LF line ends, and the encoding to transcode it from.

    The encoding is "" if the file needs no transcoding.
    Raises InputError if the file is binary or cannot be decoded.
    """
    if not encoding:
        if input_file.head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InputError(f"{input_file.name}: this is UTF-16 text; give --encoding utf-16")
        validate_text_file(input_file, "a table")
        sample = input_file.head[:_SAMPLE_BYTES]
        if b"\r" not in sample or sample.count(b"\r") <= 1.5 * sample.count(b"\n"):
            return input_file.head, ""
        encoding = "utf-8"  # The lines end in carriage returns.
    try:
        return transcode_to_utf8(io.BytesIO(input_file.head), encoding).read(), encoding
    except UnicodeError as error:
        raise InputError(f"{input_file.name}: this is not {encoding}: {error}") from error


def build_long_first_line_error(input_file: InputFile) -> InputError:
    return InputError(
        f"{input_file.name}: no line ends in its first megabyte, the limit for a first line"
    )


def detect_file_layout(input_file: InputFile, overrides: DialectOverrides) -> Layout:
    head, encoding = transcode_head(input_file, overrides.encoding)
    if len(input_file.head) == HEAD_BYTES and b"\n" not in head:
        raise build_long_first_line_error(input_file)
    layout = infer_layout(head, overrides, input_file.name)
    layout.encoding = encoding
    return layout


def infer_layout(head: bytes, overrides: DialectOverrides, file_name: str) -> Layout:
    """Return the layout of a table that starts with `head`, which is UTF-8.

    Raises InputError if it has no header or more than MAX_COLUMNS columns.
    """
    sample_start = len(BOM) if head.startswith(BOM) else 0
    for _ in range(overrides.skip_lines or 0):
        sample_start = head.find(b"\n", sample_start) + 1 or len(head)
    # The sample has only complete lines, and at least a few regardless of their length.
    min_sample_bytes = max(_SAMPLE_BYTES, 4 * head.find(b"\n"))
    sample_end = head.find(b"\n", sample_start + min_sample_bytes) + 1 or len(head)
    sample = head[sample_start:sample_end]
    has_escapes = overrides.backslash_escapes
    if has_escapes is None:
        has_escapes = (
            overrides.quote == '"' and b'\\"' in head and bool(_BACKSLASH_ESCAPE.search(head))
        )
    sample = original_sample = double_escaped_quotes(sample) if has_escapes else sample
    if not sample.strip():
        return Layout(head_lines=overrides.skip_lines or 0)
    default_separator = overrides.separator or ","
    if overrides.quote == '"' and b'"' in sample and b' "' in sample:
        sample = _mask_spaced_quotes(sample, default_separator)
    best = _select_candidate(sample, overrides, file_name)
    if not overrides.names:
        _validate_header(best, overrides, file_name)
    body_offset = sample_start + best.body_offset
    header_line_count = head.count(b"\n", 0, body_offset)
    if 0 < body_offset == len(head) and not head.endswith(b"\n"):
        header_line_count += 1  # The header is the last line, and has no line feed.
    decimal_mark = overrides.decimal or _detect_decimal_mark(
        head[body_offset : body_offset + _SAMPLE_BYTES], best.separator
    )
    return Layout(
        best.names,
        best.separator,
        overrides.quote,
        head_lines=header_line_count,
        head_bytes=body_offset,
        multiline=bool(overrides.quote),
        splittable=not best.has_line_breaks,
        decimal=decimal_mark,
        spaced_quotes=sample != original_sample and best.separator == default_separator,
        backslash_escapes=has_escapes,
        title="" if best.title.lower().startswith("sep=") else best.title[:MAX_TITLE_LENGTH],
    )


def _select_candidate(
    sample: bytes, overrides: DialectOverrides, file_name: str
) -> _DialectCandidate:
    """Return the candidate with the best separator. Raises InputError if there is no header."""
    present_separators = [separator for separator in SEPARATORS if separator.encode() in sample]
    candidates = [
        _evaluate_separator(sample, separator, overrides, file_name)
        for separator in overrides.separator or present_separators
    ]
    if not overrides.separator:
        candidates = [
            candidate
            for candidate in candidates
            if len(candidate.names) > 1 and not (candidate.is_outnumbered and candidate.first_rows)
        ]
    plausible_candidates = [
        candidate
        for candidate in candidates
        if overrides.separator or overrides.names or _may_be_header(candidate, overrides)
    ]
    if b"\n" not in sample.strip():  # A header without rows scores the same for any separator.
        plausible_candidates.sort(key=lambda candidate: -len(candidate.names))
    if plausible_candidates:
        return max(plausible_candidates, key=lambda candidate: round(candidate.score, 1))
    # A single column has no separator, and its cells may contain commas.
    unused_separator = next(
        (separator for separator in "\t|;" if separator not in present_separators), "\x1f"
    )
    single_column = _evaluate_separator(sample, unused_separator, overrides, file_name)
    if not overrides.names and (
        not _may_be_header(single_column, overrides)
        or any(candidate.body_offset <= single_column.body_offset for candidate in candidates)
    ):
        raise _build_no_header_error(file_name, overrides)
    return single_column


def _may_be_header(candidate: _DialectCandidate, overrides: DialectOverrides) -> bool:
    """Dates above other numbers are the header of a table with a column for each period."""
    has_dates_above_numbers = any(
        _classify_cell(name) == "date"
        and is_number_or_date(cell)
        and _classify_cell(cell) != "date"
        for row in candidate.first_rows
        for name, cell in zip(candidate.names, row, strict=True)
    )
    return overrides.skip_lines == 0 or has_dates_above_numbers or _is_header(candidate.names)


def _validate_header(
    candidate: _DialectCandidate, overrides: DialectOverrides, file_name: str
) -> None:
    """Raise InputError if the header of `candidate` may be a row, or lacks a name."""
    if candidate.is_outnumbered and not overrides.separator:
        raise InputError(
            f"{file_name}: this is either one column, or titles above a header with no rows; for "
            "one column give --separator with a character that it lacks, or else --skip-lines N"
        )
    if candidate.lacks_name:
        raise InputError(
            f"{file_name}: every row has one more field than the header, as with R's row names; "
            "name them all, in order, with --skip-lines 1 --names A,B,…"
        )
    if overrides.skip_lines != 0 and _is_like_rows(candidate.names, candidate.first_rows):
        raise _build_no_header_error(file_name, overrides)


def _build_no_header_error(file_name: str, overrides: DialectOverrides) -> InputError:
    return InputError(
        f"{file_name}, line {1 + (overrides.skip_lines or 0)}: this looks like data, not a header; "
        "if it is a row, name the columns with --names A,B,…; if it is a title, give "
        "--skip-lines N; and if line 1 is the header after all, give --skip-lines 0"
    )


def _is_like_rows(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `names` has a number or a date above others, and never text above them."""
    years = [name for name in names if _classify_cell(name) == "year"]
    if len(years) > 1 and years == sorted(set(years)) and not is_number_or_date(names[0]):
        return False
    has_match = False
    for name, cells in zip(names, zip(*rows, strict=True), strict=False):
        cell_classes = {_classify_cell(cell) for cell in cells if cell}
        name_class = _classify_cell(name)
        if cell_classes and "text" not in cell_classes:
            if name_class not in cell_classes and not name.startswith("column_"):
                return False
            has_match |= name_class in cell_classes
    return has_match and not _are_consecutive([name for name in names if is_number_or_date(name)])


def _classify_cell(cell: str) -> str:
    if not is_number_or_date(cell):
        return "text"
    if re.fullmatch(r"(19|20)\d\d", cell):
        return "year"
    return "date" if re.match(r"\d+[-/]\d", cell) else "number"


def is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def name_columns(header: Sequence[str]) -> list[str]:
    """Return a distinct name for each cell of `header`. No repeated name is left as it is.

    Nor is a name that Polars would take for a regular expression.

    >>> name_columns(["", "x", "y", "x", "^z$"])
    ['column_1', 'x_1', 'y', 'x_2', '^z$_1']
    """
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    names = [name + "_1" if name[0] + name[-1] == "^$" else name for name in names]
    if any(name.startswith("'") for name in names):
        names = unescape_formulas(pl.Series(names)).to_list()
    counts = Counter(names)
    suffixes = Counter[str]()
    for index, name in enumerate(names):
        while counts[name] > 1 and names[index] in counts:
            suffixes[name] += 1
            names[index] = f"{name}_{suffixes[name]}"
    return names


def _mask_spaced_quotes(data: bytes, separator: str) -> bytes:
    """Replace the quotes of plain fields that follow a space with spaces, preserving offsets.

    >>> _mask_spaced_quotes(b'"a", "b", 5" nail', ",")
    b'"a",  b , 5" nail'
    """
    escaped = re.escape(separator)
    field_pattern = rf'(?<={escaped} )"([^"{escaped}\n]+)"(?=[{escaped}\r\n]|\Z)'
    return re.sub(field_pattern.encode(), rb" \1 ", data)


def split_record(record: bytes, separator: str, quote: str) -> list[str]:
    """Return the cells of one `record`, unquoted and with whitespace collapsed."""
    return [" ".join(cell.split()) for cell in split_cells(record, separator, quote)]


def split_cells(record: bytes, separator: str, quote: str) -> list[str]:
    """Return the cells of one `record`, unquoted."""
    text = record.decode(errors="replace").removeprefix("\ufeff").strip("\r\n")
    quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    try:
        rows = csv.reader([text], delimiter=separator, quotechar=quote or None, quoting=quoting)  # type: ignore[arg-type]
        return next(rows, [])
    except csv.Error:  # A field exceeds `csv.field_size_limit`, or a line break is outside quotes.
        return text.split(separator)


def _evaluate_separator(
    sample: bytes, separator: str, overrides: DialectOverrides, file_name: str
) -> _DialectCandidate:
    """Locate the header of `sample` under `separator`, and score how well the records match it."""
    records = list_records(sample, separator, overrides.quote)[:_SAMPLE_RECORDS]
    lines, starts, ends, widths = records.T.tolist()

    def get_record(index: int) -> bytes:
        return sample[starts[index] : ends[index]]

    nonblank_indices: Sequence[int] = range(len(records))
    nonblank_widths = widths
    if separator.isspace() or 1 in widths:  # Otherwise every record has a visible separator.
        nonblank_indices = [index for index in nonblank_indices if get_record(index).strip()]
        nonblank_widths = [widths[index] for index in nonblank_indices]
    width_counts = Counter(nonblank_widths)
    del width_counts[1]  # The width of a title.
    # Ties go to the width that occurs first.
    modal_width = width_counts.most_common(1)[0][0] if width_counts else 1
    validate_column_count(file_name, modal_width)
    has_line_breaks = bool(lines[-1] > len(lines))
    if overrides.names:
        score = widths.count(len(overrides.names)) / len(widths)
        return _DialectCandidate(separator, list(overrides.names), 0, score, has_line_breaks)

    @functools.cache
    def get_filled_width() -> int:
        """Return the most common count of cells before the padding, among rows with several."""
        rows = (
            split_record(get_record(index), separator, overrides.quote)
            for index in nonblank_indices
        )
        counts = Counter(width for row in rows if (width := len(_trim_padding(row))) > 1)
        return max(counts, key=lambda width: (counts[width], width), default=modal_width)

    max_header_candidates = 1 if overrides.skip_lines is not None else _MAX_TITLE_RECORDS
    for header_index in nonblank_indices[:max_header_candidates]:
        validate_column_count(file_name, int(widths[header_index]))
        names = split_record(get_record(header_index), separator, overrides.quote)
        # A spreadsheet may pad every row with empty columns, which do not make a header short.
        if not _is_title(names, modal_width) or (
            len(names) == modal_width
            and len(_trim_padding(names)) == sum(map(bool, names)) == get_filled_width()
        ):
            break
    else:
        header_index = nonblank_indices[0]
        names = split_record(get_record(header_index), separator, overrides.quote)
    header_rank = nonblank_indices.index(header_index)
    body_indices = nonblank_indices[header_rank + 1 :]
    lacks_name = False
    if modal_width == len(names) + 1:
        body = [get_record(index).rstrip(b"\r") for index in body_indices]
        if all(record.endswith(separator.encode()) for record in body):
            names.append("")  # Every row except the header ends in a separator.
        elif _has_row_names(get_record(header_index), body, separator):
            names.insert(0, "")
        else:
            lacks_name = len(body) > 1 and all(
                widths[index] == modal_width for index in body_indices
            )
    names = name_columns(names)
    matching_count = nonblank_widths[header_rank:].count(len(names))
    score = matching_count / (1 + len(body_indices)) * (1 - header_index / len(records) / 2)
    body_offset = min(int(ends[header_index]) + 1, len(sample))
    row_indices = [index for index in body_indices if widths[index] == len(names)]
    title_cells = split_record(get_record(nonblank_indices[0]), separator, overrides.quote)
    # Titles are phrases. Single words, above and below a few lines with a separator, are cells.
    word_count = sum(
        widths[index] == 1 and b" " not in get_record(index).strip() for index in nonblank_indices
    )
    return _DialectCandidate(
        separator,
        names,
        body_offset,
        score,
        has_line_breaks,
        title=" ".join(filter(None, title_cells)) if header_rank else "",
        first_rows=[
            cells
            for index in row_indices[:_COMPARED_ROWS]
            if len(cells := split_record(get_record(index), separator, overrides.quote))
            == len(names)
        ],
        is_outnumbered=header_rank > 0 and word_count > 1 + len(row_indices),
        lacks_name=lacks_name,
    )


def _has_row_names(header: bytes, body: Sequence[bytes], separator: str) -> bool:
    """Return whether each record starts with a row name that `header` lacks, as R writes them."""
    first_cells = [record.partition(separator.encode())[0] for record in body]
    if first_cells == [str(number).encode() for number in range(1, len(body) + 1)]:
        return len(body) > 1
    is_quoted = all(record.startswith(b'"') for record in (header, *body))
    return is_quoted and len(set(first_cells)) == len(first_cells)


def _trim_padding(cells: Sequence[str]) -> Sequence[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _is_title(cells: Sequence[str], column_count: int) -> bool:
    """Return whether `cells` is a comment, a short row, or a row that a spreadsheet padded."""
    nonempty_count = sum(map(bool, cells))
    if not nonempty_count or (cells[0].startswith("#") and len(cells) != column_count):
        return True
    if column_count == 1:
        return False
    if len(cells) == column_count and not cells[0] and all(cells[1:]):
        return False  # A header with an unnamed index column.
    max_title_cells = min(3, column_count - 2, column_count // 2 + 1)
    return nonempty_count == 1 or nonempty_count <= max_title_cells


def _is_header(names: Sequence[str]) -> bool:
    """Return whether the numbers in `names`, other than years, are a minority or consecutive."""
    numbers = [
        name for name in names if is_number_or_date(name) and not re.fullmatch(r"(19|20)\d\d", name)
    ]
    if not numbers or 2 * len(numbers) < len(names):
        return True
    return _are_consecutive(numbers)


def _are_consecutive(numbers: Sequence[str]) -> bool:
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return list(numbers) == [str(int(numbers[0]) + offset) for offset in range(len(numbers))]


def _detect_decimal_mark(body: bytes, separator: str) -> str:
    """Return ".", "," or the unknown mark, by counting the numbers that are valid with only one.

    A comma-separated file always has decimal points.
    """
    if separator == ",":
        return "."
    cells = re.findall(r"(?<![\w.,:/])\d[\d.,]*[.,]\d+(?![\w.,:/])", body.decode(errors="replace"))
    ambiguous_cells = [
        cell for cell in cells if re.fullmatch(values.AMBIGUOUS_NUMBER_PATTERN, cell)
    ]
    point_count = sum(bool(re.fullmatch(r"[\d,]+\.\d+|\d+(,\d{3}){2,}", cell)) for cell in cells)
    comma_count = sum(bool(re.fullmatch(r"[\d.]+,\d+|\d+(\.\d{3}){2,}", cell)) for cell in cells)
    ambiguous_comma_count = sum("," in cell for cell in ambiguous_cells)
    point_count -= len(ambiguous_cells) - ambiguous_comma_count
    comma_count -= ambiguous_comma_count
    if comma_count > point_count:
        return "," if separator == ";" or not ambiguous_cells else values.UNKNOWN_DECIMAL_MARK
    if point_count or (separator != ";" and not ambiguous_comma_count):
        return "."
    return values.UNKNOWN_DECIMAL_MARK


def validate_column_count(file_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{file_name}: it has more columns than the limit of {MAX_COLUMNS:,}")
