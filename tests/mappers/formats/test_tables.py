"""CSV, Parquet and JSON Lines input, in common dialects and with malformed records."""

import csv
import gzip
import io
import json
from datetime import date, timedelta

import polars as pl
import pytest
from helpers import (
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_table_rows,
    run_command,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstat.mappers.parsing.delimited import list_records

ROWS = [
    ["north" if i % 3 else "south", f"0{2100 + i % 2}", 1000.25 * i - 3000, f"2024-03-{i + 1:02}"]
    for i in range(24)
]
HEADER = ["Region", "zip", "Price", "day"]
DESCRIBE_COMMAND = "describe --vars price --by region,zip --where \"day >= '2024-03-05'\""


def encode_csv(rows=ROWS, header=HEADER, **dialect):
    buffer = io.StringIO()
    writer = csv.writer(buffer, **{"lineterminator": "\n"} | dialect)
    writer.writerows([header, *rows])
    return buffer.getvalue().encode()


def reformat_column(column_index, format_cell):
    """Return ROWS with `format_cell` applied to the column at `column_index`."""
    return [
        [format_cell(cell) if index == column_index else cell for index, cell in enumerate(row)]
        for row in ROWS
    ]


def encode_parquet(time_zone=None):
    frame = pl.DataFrame(ROWS, HEADER, orient="row").with_columns(pl.col("day").str.to_date())
    if time_zone:
        frame = frame.with_columns(pl.col("day").cast(pl.Datetime).dt.replace_time_zone(time_zone))
    frame.write_parquet(data := io.BytesIO())
    return data.getvalue()


BASELINE_CSV = encode_csv()
VARIANTS = {
    "gzip": gzip.compress(BASELINE_CSV),
    "parquet": encode_parquet(),
    "json lines": "\n\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS
    ).encode(),
    "tabs": encode_csv(delimiter="\t"),
    "all quoted, CRLF": encode_csv(quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "lone CR": encode_csv(lineterminator="\r"),
    "byte-order mark": b"\xef\xbb\xbf" + BASELINE_CSV.rstrip(),
    "titles": b"Sales, by region\n\nMade:,2024,,\n" + BASELINE_CSV,
    "Excel's sep line": b"sep=;\n" + encode_csv(delimiter=";"),
    "empty rows": BASELINE_CSV.replace(b"\nsouth", b"\n,,,\n\nsouth"),
    "separator after each row": BASELINE_CSV.replace(b"\n", b",\n").replace(b"day,", b"day"),
    "padded": encode_csv(reformat_column(0, " {} ".format), [" Region", "zip ", "Price", "day"]),
    "dollars": encode_csv(reformat_column(2, lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})")),
    "decimal commas": encode_csv(
        reformat_column(2, lambda x: f"{x:_.2f}".replace(".", ",").replace("_", ".")), delimiter=";"
    ),
    "day first": encode_csv(reformat_column(3, lambda day: f"{int(day[8:])}/3/2024")),
    "month by name": encode_csv(reformat_column(3, lambda day: f"Mar {day[8:]}, 2024")),
    "digits only": encode_csv(reformat_column(3, lambda day: day.replace("-", ""))),
    "SAS dates": encode_csv(reformat_column(3, lambda day: f"{day[8:]}MAR2024")),
    "weekdays": encode_csv(
        reformat_column(3, lambda day: f"{date.fromisoformat(day):%A, %B %d, %Y}")
    ),
    "mail dates": encode_csv(
        reformat_column(3, lambda day: f"{date.fromisoformat(day):%a, %d %b %Y}")
    ),
    "BigQuery's times": encode_csv(reformat_column(3, "{} 10:00:00 UTC".format)),
    "local midnights": encode_csv(reformat_column(3, "{} 00:00:00+01:00".format)),
    "Parquet with a zone": encode_parquet("Europe/Paris"),
    "spaces before quotes": encode_csv(quoting=csv.QUOTE_NONNUMERIC).replace(b",", b", "),
    "cat": encode_csv(ROWS[:18]) + b"\xef\xbb\xbf" + encode_csv(ROWS[18:]),
    "cat, reordered": encode_csv(ROWS[:18])
    + encode_csv([row[::-1] for row in ROWS[18:]], HEADER[::-1]),
    "line breaks": encode_csv([[*row, 'a\n"b",\nc'] for row in ROWS], [*HEADER, "note"]),
    "stray quotes": BASELINE_CSV.replace(b"\n", b',5" nail\n').replace(b'day,5" nail', b"day,note"),
    "invalid UTF-8 in an unused column": BASELINE_CSV.replace(b"\n", b",caf\xe9\n"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_the_baseline_csv(name, tmp_path):
    expected = get_json_result(DESCRIBE_COMMAND, stdin=BASELINE_CSV)
    assert (expected["rows"]["used"], expected["tables"]["columns"][0]["zip"]) == (20, "02100")
    if name == "titles":
        expected["notes"] = ["The title above the header is not read: 'Sales by region'."]
    (path := tmp_path / "data").write_bytes(VARIANTS[name])
    assert_json_close(get_json_result(DESCRIBE_COMMAND, stdin=VARIANTS[name]), expected)
    assert_json_close(get_json_result(f"{DESCRIBE_COMMAND} --block-bytes 150", path), expected)


@pytest.mark.parametrize(
    ("data", "cause", "option"),
    [
        (BASELINE_CSV + b"Total,,99,\n", "line 26: this looks like a totals row", "--totals skip"),
        (BASELINE_CSV.decode().encode("utf-16"), "--encoding", "--encoding utf-16"),
        (
            BASELINE_CSV.replace(b"north", b"n\xf6rth"),
            "line 3: Region is not UTF-8",
            "--encoding cp1252",
        ),
        (BASELINE_CSV.partition(b"\n")[2], "--names", "--names Region,zip,Price,day"),
        (b"Report:,Sales,Year:,2024\n\n" + BASELINE_CSV, "--skip-lines", "--skip-lines 2"),
        (
            encode_csv(reformat_column(3, lambda _: "03/06/2024")),
            "day and month",
            "--date-format %d/%m/%Y",
        ),
        (
            encode_csv(reformat_column(2, lambda _: "1,234"), delimiter=";"),
            "--decimal",
            "--decimal ,",
        ),
        (encode_csv([*ROWS, ["a", 1, "12,5", ""]]), "line 26: Price is '12,5'", "--max-rejects 1"),
        (BASELINE_CSV + b'a,1,2,"open\nb,1,2,\n', "line 26: a quote opens", "--max-rejects 2"),
        (BASELINE_CSV + b"a,1,2,,5\nb,1,2\n", "line 26: 5 fields", "--max-rejects 2"),
        (
            BASELINE_CSV + b"a,1,two,\n",
            "line 26: Price is 'two', which is not a",
            "--max-rejects 1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_or_ambiguous_input_fails_unless_an_option_is_passed(data, cause, option):
    command = "group-by --of price --by region,zip,month(day)"
    assert cause in assert_command_fails(65, command, stdin=data)
    assert get_json_result(f"{command} {option}", stdin=data)["rows"]["used"] == len(ROWS)


def test_unknown_column_error_suggests_close_matches(tmp_path):
    assert "did you mean 'Price'" in assert_command_fails(
        65, "percentiles --of prise", stdin=BASELINE_CSV
    )
    (tmp_path / "a.csv").write_bytes(BASELINE_CSV)
    (tmp_path / "b.csv").write_bytes(BASELINE_CSV.replace(b"Price", b"cost"))
    assert "b.csv: the header has no column 'Price'" in assert_command_fails(
        65, "percentiles --of price", tmp_path
    )


@pytest.mark.parametrize(
    ("options", "has_hint"),
    [
        ("--of prise", False),
        ("--of quantity", True),
        ("--of 'did you mean'", True),
        ("--of quantity --skip-lines 0", False),
        ("--of quantity --names a,b,c,d", False),
    ],
)
def test_skip_lines_hint_requires_a_detected_header_and_no_close_match(options, has_hint):
    message = assert_command_fails(65, f"percentiles {options}", stdin=BASELINE_CSV)
    assert "no column" in message
    assert ("give --skip-lines N" in message) == has_hint


def test_time_with_an_offset_is_converted_to_utc():
    text = b"t\n2021-01-01 00:00:00+01:00\n2021-01-01 00:30:00+01:00\n2021-01-01 01:00:00+01:00\n"
    assert [row["n"] for row in get_table_rows("group-by --by month(t)", stdin=text)] == [2, 1]


def test_yyyymm_values_parse_as_dates():
    text = "t,y\n" + "".join(f"{2022 + i // 12}{i % 12 + 1:02},{i}\n" for i in range(24))
    (row,) = get_table_rows(
        "forecast --time t --of y --method naive --horizon 1", stdin=text.encode()
    )
    assert next(iter(row.values())).startswith("2024-01")


@pytest.mark.parametrize("literals", ["True False", "TRUE FALSE", "true false"])
def test_booleans_parse_as_one_and_zero(literals):
    true_text, false_text = literals.split()
    text = f"ok\n{true_text}\n{false_text}\nNA\n{true_text}\n{true_text}\n".encode()
    for value in ("ok", "ok = true", "ok is not null and not ok = false"):
        assert get_table_rows("group-by --of", value, stdin=text)[0]["sum"] == 3
    text = b"ok\n" + f"{true_text}\n".encode() * 2000 + b"maybe\n"
    assert "neither true nor false" in assert_command_fails(65, "group-by --of ok", stdin=text)
    text = f"ok,prediction\n{true_text},True\n{false_text},False\n".encode()
    assert get_json_result("evaluate --actual ok", stdin=text)["summary"]["accuracy"] == 1


def test_unnamed_index_column_is_not_numeric():
    text = b",a,b\n0,1,2\n1,3,5\n2,4,4\n"
    assert [(row["x"], row["y"]) for row in get_table_rows("correlation", stdin=text)] == [
        ("a", "b")
    ]


def test_numbers_round_trip_through_rows_output():
    for text in (b"k;x\na;1,500\nb;-2.000,25\nc;0,5\n", b'k,x\na,$2\nb,"-$2,000.25"\nc,-\n'):
        rows_csv = run_command("rows", stdin=text).out.encode()
        assert get_table_rows("group-by --of x", stdin=rows_csv)[0]["sum"] == -1998.25
    assert "see --decimal" in assert_command_fails(65, "rows", stdin=b"k;x\na;1,500\nb;2,250\n")


def test_missing_values_are_counted_and_never_zero():
    output = get_json_result(
        "percentiles --of x --levels 0", stdin=b"k,x\na,4\nb,\nc,NA\nd,NaN\ne,6\n"
    )
    assert output["tables"]["percentiles"] == [{"n": 2, "p0": 4}]
    assert output["rows"]["skipped"] == {"missing": 3}


def test_line_numbers_include_quoted_line_breaks(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"x,note\n" + b'1,"a\nb"\n' * 50 + b"oops,c\n")
    assert "line 102" in assert_command_fails(65, "percentiles --of x --block-bytes 64", path)


def test_quoted_line_break_after_the_sample_falls_back_to_streaming(tmp_path):
    rows = b"1,plain\n" * 9000 + b'5,"' + b"9,x\n" * 3000 + b'"\n'
    (path := tmp_path / "a.csv").write_bytes(b"x,note\n" + rows)
    for runner_option in ("", "-r inline"):
        row = get_table_rows(f"describe --vars x --block-bytes 10000 {runner_option}", path)[0]
        assert (row["n"], row["max"]) == (9001, 5)


def test_column_types_are_inferred_once_not_per_block(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"code,x\n" + b"A1,1\n" * 50 + b"7,2\n007,3\n" * 20)
    rows = get_table_rows("percentiles --of x --by code --levels 50 --block-bytes 100", path)
    assert [(row["code"], row["p50"]) for row in rows] == [("007", 3), ("7", 2), ("A1", 1)]


def test_text_with_a_zlib_header_is_not_decompressed():
    assert (
        get_table_rows("percentiles --of y --levels 50", stdin=b"term,y\nx^2,1\nx^3,2\n")[0]["p50"]
        == 1.5
    )


def test_groups_that_differ_only_in_case_get_a_note():
    assert (
        "['North', 'north']" in run_command("describe --by k", stdin=b"k,x\nnorth,1\nNorth,2\n").err
    )


@pytest.mark.parametrize("data", [b"", b"\n\n", b"x,y\n"])
@pytest.mark.parametrize(
    "job",
    ["describe", "percentiles --of x", "correlation --vars x,y", "regression --formula y~x",
     "histogram --of x --by y", "prevalence --of x"],
)  # fmt: skip
def test_empty_input_returns_an_empty_result(job, data):
    output = get_json_result(job, stdin=data)
    assert output["rows"]["read"] == 0
    assert all(row["n"] == 0 for row in next(iter(output["tables"].values())))


def test_oversized_or_truncated_input_is_rejected():
    assert "first megabyte" in assert_command_fails(
        65, "describe", stdin=b'{"a": "' + b"x" * (1 << 20)
    )
    ids = b"id,x,y\n" + b"".join(b"%d,1,1\n" % number for number in range(100_001))
    for job in ("regression --formula y~x", "histogram --of x --range 0,1 --bins 50"):
        assert "is --by an ID?" in assert_command_fails(65, f"{job} --by id", stdin=ids)
    wide_header = b",".join(b"c%d" % i for i in range(200_000))
    assert "limit of 10,000" in assert_command_fails(
        65, "describe", stdin=wide_header[:200_000] + b"\n"
    )
    assert "line ends" in assert_command_fails(65, "describe", stdin=wide_header)
    assert "damaged" in assert_command_fails(65, "describe", stdin=encode_parquet()[:-20])
    assert "line 2" in assert_command_fails(65, "describe", stdin=b'{"x": 1}\n{"x": \n')


_CELL_STRATEGY = st.text('a1,;"\n \t\\é', max_size=6)


@settings(max_examples=200)
@given(st.lists(st.lists(_CELL_STRATEGY, min_size=2, max_size=4), min_size=1, max_size=6))
def test_record_boundaries_match_the_csv_writer(rows):
    data = encode_csv(rows[1:], rows[0])
    _, _, ends, widths = list_records(data, ",", '"').T
    assert widths.tolist() == [len(row) for row in rows]
    assert ends[-1] == len(data) - 1


@given(
    st.lists(st.tuples(_CELL_STRATEGY, st.integers(-99, 99)), min_size=1, max_size=30),
    st.integers(8, 200),
)
def test_quoted_cells_parse_at_any_block_size(tmp_path_factory, rows, block_bytes):
    path = tmp_path_factory.mktemp("quoted") / "a.csv"
    path.write_bytes(encode_csv([[x, note, x] for note, x in rows], ["x", "note", "y"]))
    summary = get_table_rows(f"describe --vars y --separator , --block-bytes {block_bytes}", path)[
        0
    ]
    assert_json_close(
        [summary["n"], summary["mean"]], [len(rows), sum(x for _, x in rows) / len(rows)]
    )


@pytest.mark.parametrize("suffix", [b'a,1,"t\nb,7,\na,2,"two\nlines"\n', b'a,1,"x"\r"\nb,"2",y\n'])
def test_stray_quote_parsing_is_independent_of_block_size(suffix):
    data = b'k,x,note\na,1,"two\nlines"\n' + suffix
    expected = get_json_result("describe --vars x", stdin=data)
    for size in range(2, 70, 3):
        assert_json_close(
            get_json_result(f"describe --vars x --block-bytes {size}", stdin=data), expected
        )


def test_control_character_is_preserved_next_to_a_stray_quote():
    rows = get_table_rows("group-by --by k", stdin=b'k,note\n\x1aa,5" nail\nb",x\n')
    assert [row["k"] for row in rows] == ["\x1aa", 'b"']


def test_opening_quote_at_end_of_file_is_an_error():
    assert "never closes" in assert_command_fails(65, "describe", stdin=b'k;x;note\na;1.5;"')


def test_duplicate_json_key_has_the_same_value_in_both_parsers():
    line = b'{"x": 1, "x": 2}\n'
    assert get_table_rows("describe", stdin=line) == get_table_rows("describe", stdin=line + b"\n")


@pytest.mark.parametrize(
    ("where", "expected_count"),
    [
        ("id IN (1, 3)", 2),
        ("id % 2 = 0", 1),
        ("zip = '02139'", 1),
        ("zip > 9000", 2),
        ("k LIKE 'a%'", 2),
    ],
)
def test_condition_infers_column_types_from_their_use(where, expected_count):
    data = b"id,zip,k\n1,02139,ab\n2,10001,ac\n3,94110,b\n"
    assert get_json_result("describe --where", where, stdin=data)["rows"]["used"] == expected_count


@pytest.mark.parametrize("template", ["{}Q{}", "{}-Q{}", "{} Q{}", "q{1} {0}"])
def test_quarters_parse_as_dates(template):
    rows = "".join(f"{template.format(2020, quarter)},{quarter}\n" for quarter in (1, 2, 3, 4))
    summaries = get_table_rows(
        "describe --vars x --where \"t >= '2020-07-01'\"", stdin=f"t,x\n{rows}".encode()
    )
    assert summaries[0]["mean"] == 3.5


def test_parquet_with_a_duration_and_a_name_like_a_pattern(tmp_path):
    table = pl.DataFrame({"^a$": ["x"], "wait": [timedelta(days=3, hours=2)]})
    table.write_parquet(path := tmp_path / "a.parquet")
    rows = get_table_rows("group-by --by '^a$,wait' --stats n", path)
    assert rows == [{"^a$": "x", "wait": "P3DT2H", "n": 1}]
    (archive := tmp_path / "a.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert "Parquet inside an archive" in assert_command_fails(65, "rows", archive)


def test_a_json_key_like_a_pattern_is_a_plain_name():
    command = "group-by --input-format jsonl --by '^a$' --stats n"
    assert get_table_rows(command, stdin=b'{"^a$": "x"}\n') == [{"^a$": "x", "n": 1}]
