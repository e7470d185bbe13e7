"""Differential tests of the scanner against `csv`, `float`, `int` and `bytes.decode`.

Each `check_*` function tests one random input. tests/fuzz/kernels.py runs them with other seeds.
"""

import csv
import io
import math
import re
import struct
import unicodedata
from decimal import ROUND_HALF_UP, Decimal, localcontext
from random import Random

import numpy as np
import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result

from foldstat.core import arrow
from foldstat.mappers.parsing import scanner
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import (
    DelimitedParser,
    SparseRequest,
    find_complete_records,
    list_records,
)
from foldstat.mappers.parsing.field_reference import RawField

STRIP_BYTES = 8192
NUMBER_COLUMN = RawField("number", "c0").column_name
BOM = b"\xef\xbb\xbf"
WHITESPACE = " \t\n\r\v\f"
UNICODE_WHITESPACE = WHITESPACE + "".join(filter(str.isspace, map(chr, range(0x80, 0x3001))))
PLAIN_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def copy_to_heap(data):
    """Return a buffer without padding, so that AddressSanitizer detects any over-read."""
    return np.frombuffer(data, np.uint8).copy().data


def parse_block(data, width, field_type="text", **dialect):
    names = [f"c{index}" for index in range(width)]
    layout = Layout(names, **{"separator": ",", "quote": '"', **dialect})
    fields = {RawField(field_type, name): index for index, name in enumerate(names)}
    return DelimitedParser(layout).parse_chunk(copy_to_heap(data), fields)


def list_errors(block):
    return sorted(
        (line, cause) for errors in block.parse_errors for line, _, cause in errors.rows()
    )


def scan_cells(cells, create_column):
    """Return the column of one cell per line. A second field preserves empty cells' rows."""
    data = b"\n".join(cell + b"|x" for cell in cells)
    text = scanner.Text(copy_to_heap(data), "|", '"')
    column = create_column(text)
    assert len(scanner.Scanner(text, 2, [column]).get_lines()) == len(cells)
    return column


# Records


def assert_matches_csv(text, width, separator=",", quote='"'):
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, quotechar=quote)
    expected_rows, expected_errors = [], []
    line = 1
    for cells in reader:
        if "".join(cells).strip(WHITESPACE + separator + quote):  # As `Text.is_blank` defines it.
            if len(cells) == width:
                expected_rows.append((line, *(cell.strip() or None for cell in cells)))
            else:
                expected_errors.append((line, len(cells)))
        line = reader.line_num + 1
    block = parse_block(text.encode(), width, separator=separator, quote=quote)
    assert block.rows.rows() == expected_rows
    assert [(line, int(cause.split()[0])) for line, cause in list_errors(block)] == expected_errors
    assert block.line_count == reader.line_num == scanner.count_lines(copy_to_heap(text.encode()))
    assert not block.ends_in_quote


def check_csv_records(rng):
    width = rng.choice([1, 2, 3, 7])
    separator = rng.choice(",;|\t")
    quote = rng.choice("\"'")
    tokens = ["a", "Bc", "é", "7", " ", "x" * 11, "y" * 61]
    tokens += rng.choice([[], [quote, separator], [quote, separator, "\n", "\r\n"]])
    error_rate = rng.choice([0, 0, 0.1])
    buffer = io.StringIO()
    writer = csv.writer(
        buffer,
        delimiter=separator,
        quotechar=quote,
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    for _ in range(rng.choice([1, 3, 20, 400])):
        field_count = rng.randrange(10) if rng.random() < error_rate else width
        cells = ["".join(rng.choices(tokens, k=rng.randrange(4))) for _ in range(field_count)]
        if cells and rng.random() < 0.004:
            cells[rng.randrange(field_count)] = "".join(rng.choices(tokens, k=2500))
        # Punctuation-only records have a separate test.
        is_punctuation = not "".join(cells).strip(WHITESPACE + separator + quote)
        writer.writerow([""] * field_count if is_punctuation else cells)
    text = buffer.getvalue()
    assert_matches_csv(rng.choice([text, text.rstrip("\r\n")]), width, separator, quote)


@pytest.mark.parametrize("boundary", [32, 64, 128, STRIP_BYTES, 2 * STRIP_BYTES])
@pytest.mark.parametrize(
    "records",
    ['"a,""b""\r\nc",""\r\n"d",e', 'a,b\r\n\r\n,\nc\nd,e,f\n"g","h"', 'a,"é"""\nb,0123456789ab'],
)
def test_records_match_csv_at_each_boundary_offset(boundary, records):
    for offset in range(boundary - len(records) - 2, boundary + 2):
        assert_matches_csv("p," + "q" * max(0, offset - 3) + "\n" + records, 2)


@pytest.mark.parametrize("length", [STRIP_BYTES - 1, STRIP_BYTES, 3 * STRIP_BYTES + 1])
def test_records_longer_than_a_strip_match_csv(length):
    for record in ["x" + "," * length, "x," + "y" * length, 'x,"' + ',\n""' * length + '"']:
        for suffix in ["", "\n", "\nc,d\n"]:
            assert_matches_csv(f"a,b\n{record}{suffix}", 2)
    assert_matches_csv("\n" * length + "a,b", 2)
    assert_matches_csv("a\n" * length, 1)


def test_quoted_separator_is_data_with_any_suffix():
    for suffix in [b"\n", b"", b"\n\n"]:
        assert parse_block(b'a\n","' + suffix, 1).rows.rows() == [(1, "a"), (2, ",")], suffix


def split_records(data, quote, spaced_quotes):
    """Return each record's line, start, end and cells, and the offset of an unclosed record.

    A quote opens a field only at the field's start, and only if its closing quote ends a field.
    """
    quoted = re.compile(rb'"((?:[^"]|"")*+)(?:("\r?(?=\n|\Z)|"(?=,))|\Z)')
    records = []
    offset = 0
    while offset < len(data):
        start = offset
        cells = []
        while True:
            opening = offset
            if offset == start and data.startswith(BOM, offset):
                opening += len(BOM)
            elif offset != start and spaced_quotes and data.startswith(b" ", offset):
                opening += 1
            if quote and (match := quoted.match(data, opening)):
                if match[2] is None:
                    return records, start
                cells.append(match[1].replace(b'""', b'"').strip())
            else:
                match = re.compile(rb"[^,\n]*").match(data, offset)
                cells.append(match[0].strip())
            offset = match.end() + 1
            if data[offset - 1 : offset] != b",":
                break
        records.append((1 + data.count(b"\n", 0, start), start, offset - 1, cells))
    return records, -1


def check_stray_quotes(rng):
    has_controls = rng.random() < 0.5
    tokens = [b'"', b'"', b",", b",", b"\n", b"\r\n", b"a", b"a", b"z" * 13]
    if has_controls:
        tokens += [b"\r", b" ", BOM, b"\0", b"\x1a"]
    data = b"".join(rng.choices(tokens, k=rng.choice([3, 8, 30, 200])))
    if rng.random() < 0.3:
        data = b"p" * (STRIP_BYTES - rng.randrange(1, len(data) + 2)) + b"\n" + data
    quote = rng.choice(['"', '"', '"', ""])
    spaced_quotes = rng.random() < 0.3
    records, open_offset = split_records(data, quote, spaced_quotes)
    text = scanner.Text(copy_to_heap(data), ",", quote, spaced_quotes)
    scanned = scanner.Scanner(text, 0)
    expected = [[line, start, end, len(cells)] for line, start, end, cells in records]
    assert scanned.get_reported().tolist() == expected, data
    assert scanned.open_offset == open_offset, data
    open_line = text.find_open_line()
    assert open_line == open_offset == -1 or 0 <= open_offset <= open_line, data
    assert open_line <= 0 or data[open_line - 1] == ord("\n"), data
    assert scanned.line_count == len(io.BytesIO(data).readlines()), data
    width = rng.randint(1, 3)
    block = parse_block(data, width, quote=quote, spaced_quotes=spaced_quotes)
    rows = {line: cells for line, *cells in block.rows.rows()}
    assert set(rows) <= {line for line, _, _, cells in records if len(cells) == width}, data
    for line, _, _, cells in records:
        if len(cells) == width and re.search(b"[az]", b"".join(cells)):
            assert line in rows, data
            assert has_controls or rows[line] == [cell.decode() or None for cell in cells], data


def test_unclosed_quote_rejects_the_remaining_lines():
    data = b'a,b\nc,"d\ne,f\n'
    block = parse_block(data, 2)
    assert block.ends_in_quote and block.rows.rows() == [(1, "a", "b")]
    assert [line for line, _ in list_errors(block)] == [2, 3]
    assert list_records(data, ",", '"').tolist() == [[1, 0, 3, 2], [2, 4, len(data), 1]]
    assert find_complete_records(data, Layout(["x", "y"], ",", '"', multiline=True)) == 4


# Numbers


def generate_digits(rng, count):
    return "".join(rng.choices(rng.choice(["0123456789", "09", "0005"]), k=count))


def generate_number(rng):
    value = rng.uniform(1, 10) * 10.0 ** rng.choice([0, 3, 15, 16, 17, 18, rng.randint(-70, 80)])
    match rng.randrange(7):
        case 0:
            text = f"{rng.uniform(0, 1000):.{rng.randrange(6)}f}"
        case 1:
            text = repr(value)
        case 2:  # At or near the midpoint of two doubles.
            with localcontext(prec=400):
                midpoint = Decimal(value) + Decimal(math.ulp(value)) / 2
                text = rng.choice([f"{midpoint:f}", f"{midpoint:.18e}", f"{midpoint:.17e}"])
        case 3:
            text = "0" * rng.randrange(25) + generate_digits(rng, rng.randint(1, 22))
        case 4:
            fraction = "0" * rng.choice([0, 0, 5, 20]) + generate_digits(rng, rng.randrange(22))
            text = f"{generate_digits(rng, rng.choice([0, 1, 1, 8, 19]))}.{fraction}"
        case 5:
            exponent = rng.choice(["e", "E", "e+", "e-", "E-0"]) + str(rng.randrange(90))
            text = generate_digits(rng, rng.randint(1, 20)) + exponent
        case _:
            text = "".join(rng.choices("00119..,eE+-/:_ \0é", k=rng.randrange(rng.choice([5, 26]))))
    return rng.choice(["", "", "-", "+"]) + text


def decorate_cell(rng, text):
    return rng.choice(["{}", "{}", "{}", '"{}"', " {} ", "{}\r"]).format(text).encode()


def check_floats(rng):
    """A cell is exactly `float` of its text, or it is deferred."""
    decimal_mark = rng.choice([".", ".", ",", ""])
    texts = [generate_number(rng) for _ in range(rng.choice([1, 3, 300]))]
    swap_marks = str.maketrans(".,", ",.") if decimal_mark == "," else {}
    cells = [decorate_cell(rng, text.translate(swap_marks)) for text in texts]
    column = scan_cells(cells, lambda text: scanner.FloatColumn(text, 0, [], decimal_mark))
    deferred = set(column.get_deferred()[:, 0].tolist())
    values = column.get_cells(np.float64)
    assert column.null_count == np.isnan(values).sum()
    for index, (text, value) in enumerate(zip(map(str.strip, texts), values, strict=True)):
        is_plain = PLAIN_FLOAT.fullmatch(text) and (decimal_mark or "." not in text)
        if math.isnan(value):
            assert (index in deferred) == bool(text), text
            assert not (is_plain and len(text) < 16 and "e" not in text.lower()), text
        else:
            assert is_plain and index not in deferred, text
            assert struct.pack("d", value) == struct.pack("d", float(text)), text


def check_number_fields(rng):
    """With the fallback for deferred cells, every plain number is exactly `float` of its text."""
    texts = filter(PLAIN_FLOAT.fullmatch, (generate_number(rng) for _ in range(60)))
    texts = [text for text in texts if abs(float(text)) < 1e150]
    decimal_mark = rng.choice(".,")
    data = rng.choice(["\n", "\r\n"]).join(texts).replace(".", decimal_mark).encode()
    block = parse_block(data, 1, "number", separator=";", decimal=decimal_mark)
    assert list_errors(block) == []
    assert list(map(float.hex, block.rows[NUMBER_COLUMN])) == [float(text).hex() for text in texts]


def check_integers(rng):
    centers = [0, 10**8, 10**16, 2**53, 10**18, 2**63, 10**19, 2**64, rng.getrandbits(63)]
    texts = [
        rng.choice(["", "-", "+", "00", "-0"]) + str(abs(rng.choice(centers) + rng.randint(-2, 2)))
        for _ in range(rng.choice([1, 40]))
    ]
    texts += rng.sample(["1.0", "1e3", "--1", "1-", "1\x002", "\x001", "1:", "/1", "1 2"], 2)
    block = parse_block(b"\n".join(decorate_cell(rng, text) for text in texts), 1, "integer")
    expected = [
        int(text) if re.fullmatch(r"[-+]?\d+", text) and -(2**63) <= int(text) < 2**63 else None
        for text in texts
    ]
    assert block.rows["integer:c0"].to_list() == expected
    expected_lines = [line for line, value in enumerate(expected, 1) if value is None]
    assert [line for line, _ in list_errors(block)] == expected_lines


def check_cents(rng):
    texts = [f"{rng.uniform(-1, 1) * 10 ** rng.randrange(11):.3f}" for _ in range(200)]
    expected = [int((Decimal(text) * 100).to_integral_value(ROUND_HALF_UP)) for text in texts]
    assert scanner.round_to_cents(np.array(list(map(float, texts)))).tolist() == expected


@pytest.mark.parametrize("field_type", ["number", "integer"])
def test_missing_markers_are_null_without_an_error(field_type):
    block = parse_block(b'NA\nn/a\n"Null"\n - \n\\N\nNAB\nNA\0\n7', 1, field_type)
    assert block.rows[f"{field_type}:c0"].to_list() == [None] * 7 + [7]
    assert [line for line, _ in list_errors(block)] == [6, 7]


def test_numbers_parse_at_each_length_and_offset():
    for offset in range(2, 28):
        for length in range(1, 22):
            text = "9.87654321098765432109"[:length]
            block = parse_block(b"1" * (offset - 1) + b"\n" + text.encode(), 1, "number")
            assert block.rows[NUMBER_COLUMN][1] == float(text)


# Text

INVALID_UTF8 = [b"\x80", b"\xc0\x80", b"\xc1\xbf", b"\xc3", b"\xe0\x9f\xbf", b"\xe2\x82", b"\xff"]
INVALID_UTF8 += [b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"\xf5\x80\x80\x80"]
CHARACTERS = "aZ`{ \x7f\x80é\xa0\u0301\u0387\u07ff\u0800\u1100\u1161\u11a8가\u2003\u212b"
CHARACTERS += "\ud7ff\ue000\uffff\U00010000\U0010ffff"


def normalize_text(text):
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip(UNICODE_WHITESPACE) or None


def check_utf8(rng):
    tokens = [character.encode() for character in CHARACTERS] + [b"abcdefg"] * 9
    tokens += rng.choice([[], [], INVALID_UTF8])
    cells = [b"".join(rng.choices(tokens, k=rng.randrange(7))) for _ in range(rng.choice([1, 30]))]
    block = parse_block(b"\n".join(b"x," + cell for cell in cells), 2)
    invalid_lines = []
    for line, (cell, value) in enumerate(
        zip(cells, block.rows[RawField("text", "c1").column_name], strict=True), 1
    ):
        try:
            assert value == normalize_text(cell.decode()), cell
        except UnicodeDecodeError:
            invalid_lines.append(line)
    assert [line for line, _ in list_errors(block)] == invalid_lines


def test_invalid_byte_at_any_index_defers_the_cell():
    cells = [
        b"a" * index + b"\xff" + b"a" * suffix_length
        for index in range(42)
        for suffix_length in range(26)
    ]
    column = scan_cells(cells, lambda text: scanner.TextColumn(text, 0))
    assert column.get_deferred()[:, 0].tolist() == list(range(len(cells)))


def test_code_points_that_skip_normalization_are_normalized():
    for code_point in [*range(0x80, 0x500), *range(0x1FF0, 0x2130), 0x3000, 0xF900]:
        cell = f"e{chr(code_point)}"
        column = scan_cells([cell.encode()], lambda text: scanner.TextColumn(text, 0))
        assert column.needs_normalization or normalize_text(cell) == cell, hex(code_point)


def check_uppercase(rng):
    alphabet = rng.choice(["AZ@[`{09", "AAAAAAAAAAAAAAaz", "AAAAaé"])
    texts = ["".join(rng.choices(alphabet, k=rng.randint(1, 40))) for _ in range(20)]
    parser = DelimitedParser(Layout(["c"], "|", ""))
    parser.uppercase = True
    field = RawField("text", "c")
    block = parser.parse_chunk(copy_to_heap("\n".join(texts).encode()), {field: 0})
    assert block.rows[field.column_name].to_list() == [text.upper() for text in texts]


def check_code_columns(rng):
    codes = {generate_digits(rng, rng.randint(1, 9)): code for code in range(1, 60)}
    values = rng.choices([*codes, "", "1\0", "x"], k=50)
    cells = [rng.choice(["{}", '"{}"', " {}"]).format(value).encode() for value in values]
    column = scan_cells(cells, lambda text: scanner.CodeColumn(text, 0, codes))
    deferred_indexes = set(column.get_deferred()[:, 0].tolist())
    for index, (value, code) in enumerate(zip(values, column.get_cells(np.uint8), strict=True)):
        assert index in deferred_indexes or code == codes[value]
    assert len(deferred_indexes) < len(cells)


def check_ranges_and_marked_rows(rng):
    rows = [
        rng.choices(["", "IND", "INDY", "x" * 20, "é,"], k=3) for _ in range(rng.randint(1, 900))
    ]
    output = io.StringIO()
    csv.writer(output).writerows(["row", *row] for row in rows)
    parser = DelimitedParser(Layout(["id", "a", "b", "c"], ",", '"'))
    sparse = SparseRequest({1: b"IND"}, [3, 1])
    data = copy_to_heap(output.getvalue().encode().rstrip())
    block = parser.parse_chunk(data, {RawField("range", "b"): 2}, sparse)
    texts = block.gather_text("b", np.arange(0, len(rows), 3))
    assert texts.to_list() == [row[1] or None for row in rows[::3]]
    marked_rows = [(line, row) for line, row in enumerate(rows, 1) if row[0] not in ("", "IND")]
    expected = [(line, [row[2] or None, row[0]]) for line, row in marked_rows]
    assert block.sparse_rows.rows() == expected


def check_zip_codes(rng):
    alphabet = "0123456789" * 4 + "/:- .\0é"
    lengths = rng.choices([0, 4, 5, 5, 6, 8, 9, 9, 10, 13], k=50)
    texts = ["".join(rng.choices(alphabet, k=length)) for length in lengths]
    views, _ = arrow.get_string_views(pl.Series(texts))
    expected = [int(text[:5]) if re.fullmatch(r"\d{5}(\d{4})?", text) else -1 for text in texts]
    assert scanner.parse_zip_codes(views.copy()).tolist() == expected


def check_cut_lines(rng):
    tokens = [b"\n", b"\r\n", b" ", b"1", b"\xff", b'"', b"abcdefghij"]
    data = b"".join(rng.choices(tokens, k=rng.choice([0, 2, 40])))
    spans = [(rng.randrange(25), rng.randrange(12)) for _ in range(rng.randrange(4))]
    expected_records = []
    expected_cells = b""
    start = 0
    for number, line in enumerate(lines := io.BytesIO(data).readlines(), 1):
        if line.strip():
            record = line.removesuffix(b"\n").removesuffix(b"\r")
            expected_records.append([number, start, len(record)])
            for offset, width in spans:
                expected_cells += record[offset : offset + width].ljust(width)
        start += len(line)
    matrix = np.array(spans, np.int64).reshape(-1, 2)
    line_count, records, cells = scanner.cut_lines(copy_to_heap(data), matrix)
    assert (line_count, records.tolist()) == (len(lines), expected_records)
    assert cells.tobytes() == expected_cells


def check_labels(rng):
    labels = ["k", "id", "#n", "Total", "Größe", "n" * 62, "m" * 70]
    prefix = "sub total:"
    lowercase_labels = [label.encode().lower() for label in labels]
    records = []
    expected_lines = []
    for line in range(1, rng.choice([2, 40])):
        cell = rng.choice([*labels, prefix, "other", "tota", "Totem"]).encode()
        cell = rng.choice([cell, cell.upper(), cell + b"s" if len(cell) < 62 else cell])
        if cell.lower() in lowercase_labels or cell.lower().startswith(prefix.encode()):
            expected_lines.append(line)
        template = rng.choice([b"%b,1", b'"%b",1', b" %b\t,1", b'" %b ",', b",%b", b'"",%b\r'])
        records.append(rng.choice([b"", b"", BOM]) + template % cell)
    text = scanner.Text(copy_to_heap(b"\n".join(records) + rng.choice([b"", b"\n"])), ",", '"')
    scanned = scanner.Scanner(text, 2, [], scanner.Labels(labels, [prefix]))
    assert scanned.get_reported()[:, 0].tolist() == expected_lines


CHECKS = {
    check_csv_records: 100,
    check_stray_quotes: 600,
    check_floats: 200,
    check_number_fields: 30,
    check_integers: 50,
    check_cents: 20,
    check_utf8: 100,
    check_uppercase: 30,
    check_code_columns: 30,
    check_ranges_and_marked_rows: 20,
    check_zip_codes: 30,
    check_cut_lines: 200,
    check_labels: 100,
}


@pytest.mark.parametrize(("check", "input_count"), CHECKS.items())
def test_differential_checks_pass_on_random_inputs(check, input_count):
    for seed in range(input_count):
        check(Random(seed))


# End to end

EDGE_CASE_CSV = BOM + b'k,v\r\n"a\r\n,""b",1\r\n\r\n5" x,2\nbad\n"K", v\nTotal,3\n\xc3\xa9,"4"'


@pytest.mark.slow
@pytest.mark.parametrize("is_piped", [False, True])
def test_output_is_independent_of_block_size(tmp_path, is_piped):
    (path := tmp_path / "input.csv").write_bytes(EDGE_CASE_CSV)
    rejects = tmp_path / "rejects.csv"
    for block_bytes in range(1, len(EDGE_CASE_CSV) + 1):
        output = get_json_result(
            f"rows --totals skip --max-rejects 1 --block-bytes {block_bytes} --rejects",
            rejects,
            "-" if is_piped else path,
            stdin=EDGE_CASE_CSV,
        )
        rows = [tuple(row.values()) for row in output["tables"]["rows"]]
        assert rows == [('a\r\n,"b', "1"), ('5" x', "2"), ("é", "4")], block_bytes
        assert output["rows"]["skipped"] == {"totals row": 1}, block_bytes
        assert pl.read_csv(rejects)["line"].to_list() == [6], block_bytes


@pytest.mark.parametrize("row", ["Total,3", '"TOTALS",3', "  Grand total (all) ,3", ",Subtotal:"])
def test_totals_row_is_an_error(row):
    message = assert_command_fails(65, "rows", stdin=f"k,v\na,1\nb,2\n{row}\n".encode())
    assert "line 4" in message and "totals row" in message


def test_row_of_quoted_separators_is_not_empty():
    output = get_json_result("rows", stdin=b'a,b,c\nk,l,m\n\n",",,\nz,z,z\n')
    assert [row["a"] for row in output["tables"]["rows"]] == ["k", ",", "z"]
