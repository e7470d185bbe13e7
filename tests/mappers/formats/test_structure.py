"""Tables as reports and other programs write them: notes, totals, escapes, and many files."""

import gzip

import polars as pl
import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows, run_command

SUM_COMMAND = "group-by --of v --stats n,sum"
TABLE = "city,v,note\nBoston,10,a\nBoston,5,b\nAustin,20,c\n"
TOTALS = [{"n": 3, "sum": 35}]


def get_results(command, text, tmp_path):
    """Return the result from a pipe, after asserting that a file in tiny blocks gives the same."""
    (path := tmp_path / "input.csv").write_text(text)
    result = get_json_result(command, stdin=text.encode())
    assert get_json_result(f"{command} --block-bytes 16", path) == result
    return result


@pytest.mark.parametrize(
    ("footer", "footnote_count"),
    [
        ('"---"\n"Dataset: made up"\n"1. A caveat"\n', 3),
        ("\nFigures are provisional,,\nAsk the office,,\n", 2),
        ("Source: the city, the county, 2020\n", 1),
        ("* Rounded values\n", 1),
        ("\n(3 rows affected)\n", 1),
        ("Counts under ten are withheld\n", 1),
    ],
)
def test_footnotes_are_skipped(footer, footnote_count, tmp_path):
    result = get_results(SUM_COMMAND, TABLE + footer, tmp_path)
    assert result["tables"]["groups"] == TOTALS
    assert result["rows"]["skipped"] == {"footnote": footnote_count}


@pytest.mark.parametrize("last_line", ["Salem", "Bank of New York Mel", "\nNew York,7"])
def test_a_cut_row_is_no_footnote(last_line):
    assert "cut short" in assert_command_fails(65, SUM_COMMAND, stdin=(TABLE + last_line).encode())


@pytest.mark.slow
def test_the_end_of_a_large_file_is_inspected(tmp_path):
    rows = "Boston,1,some text\n" * 60_000
    (path := tmp_path / "input.csv").write_text(f"city,v,note\n{rows},60000,\n\nMade up data,,\n")
    assert "line 60002" in assert_command_fails(65, SUM_COMMAND, path)
    result = get_json_result(f"{SUM_COMMAND} --totals skip", path)
    assert result["rows"]["skipped"] == {"footnote": 1, "totals row": 1}
    wonder_text = f'"Notes"\tv\n{"\t1\n" * 400_000}"---"\n"Query Date: today"\n'
    rows = get_table_rows(SUM_COMMAND, stdin=gzip.compress(wonder_text.encode()))
    assert rows == [{"n": 400_000, "sum": 400_000}]


@pytest.mark.parametrize(
    "text",
    [
        TABLE + ",35,\n",
        TABLE.replace("Austin", "Boston Total,15,\nAustin") + "Austin Total,20,\nGrand Total,35,\n",
        TABLE.replace("Austin", "Total for Boston,15,\nAustin") + "Total for Austin,20,\n",
    ],
)
def test_totals_rows_stop_the_run_unless_skipped(text, tmp_path):
    assert "--totals" in assert_command_fails(65, SUM_COMMAND, stdin=text.encode())
    assert get_results(f"{SUM_COMMAND} --totals skip", text, tmp_path)["tables"]["groups"] == TOTALS
    assert (
        get_table_rows(f"{SUM_COMMAND} --where 'note is not null'", stdin=text.encode()) == TOTALS
    )


@pytest.mark.parametrize("row", [",34,\n", "Austin Total,34,\n"])
def test_a_row_that_only_resembles_a_total_is_data(row):
    assert get_table_rows(SUM_COMMAND, stdin=(TABLE + row).encode()) == [{"n": 4, "sum": 69}]


def test_backslashes_escape_quotes(tmp_path):
    text = 't,v\n"said \\"hi\\", left",1\n"two\nlines \\"",2\n"C:\\\\",4\n'
    rows = get_results("rows", text, tmp_path)["tables"]["rows"]
    assert [row["t"] for row in rows[:2]] == ['said "hi", left', 'two\nlines "']
    assert [row["v"] for row in rows] == ["1", "2", "4"]


def test_quotes_that_enclose_rows_are_caught():
    data = b'v,text\n1,"open\n2,plain\n4,pipe 12"\n'
    assert "--quote none" in assert_command_fails(65, SUM_COMMAND, stdin=data)
    assert get_table_rows(f"{SUM_COMMAND} --quote none", stdin=data) == [{"n": 3, "sum": 7}]
    assert get_table_rows(f"{SUM_COMMAND} --quote '\"'", stdin=data) == [{"n": 1, "sum": 1}]
    prose = b'v,text\n1,"Dear Ann\nWell, hello"\n'
    assert get_table_rows(SUM_COMMAND, stdin=prose) == [{"n": 1, "sum": 1}]


def test_duplicate_names_are_numbered_and_never_guessed():
    data = b"v,g,v\n1,a,2\nv,g,v\n3,b,4\n"
    assert get_table_rows("group-by --of v_2 --stats sum", stdin=data) == [{"sum": 6}]
    assert "'v_1'" in assert_command_fails(65, SUM_COMMAND, stdin=data)


def test_names_that_polars_takes_for_patterns_are_plain_names():
    data = b"^t$,*,v\na,x,1\nb,y,2\n"
    rows = get_table_rows("rows --top 1 --sort '*'", stdin=data)
    assert rows == [{"^t$_1": "b", "*": "y", "v": "2"}]
    assert get_table_rows("group-by --by '^t$_1' --stats n", stdin=data)[0] == {
        "^t$_1": "a",
        "n": 1,
    }


def test_row_names_are_a_column():
    rows = get_table_rows("rows", stdin=b'"g"\t"v"\n"Fiat"\t"a"\t1\n"Volvo"\t"a"\t3\n')
    assert rows[1] == {"column_1": "Volvo", "g": "a", "v": "3"}
    assert "row names" in assert_command_fails(65, "rows", stdin=b"g,v\nx,a,1\ny,a,3\n")


@pytest.mark.parametrize("options", ["", "--separator ,", "--skip-lines 1"])
def test_a_first_row_is_not_taken_for_a_header(options):
    data = b"A1,250,x,F\nA2,120,y,T\nA3,90,z,S\n"
    assert "--names" in assert_command_fails(65, f"group-by {options}", stdin=data)


def test_names_that_repeat_the_header_do_not_make_it_a_row():
    assert get_table_rows("group-by --names city,v,note", stdin=TABLE.encode())[0]["n"] == 3


def test_one_column_may_hold_a_separator():
    assert get_table_rows("group-by", stdin=b"tag\nred\na;b\nc;d\nblue\ngreen\n")[0]["n"] == 5
    assert "--separator" in assert_command_fails(65, "group-by", stdin=b"tag\nred\nblue\na;b\n")


def test_csv_output_reads_back_unchanged():
    values = ["@ann", "=1+1", "'=kept", "'tis", "-5", "-x"]
    output = run_command(
        "rows --input-format jsonl", stdin=pl.DataFrame({"=k": values}).write_ndjson().encode()
    )
    assert output.out.startswith("'=k\n'@ann\n")
    assert get_table_rows("rows", stdin=output.out.encode()) == [{"=k": text} for text in values]


@pytest.mark.parametrize("writer", ["write_csv", "write_ndjson", "write_parquet"])
def test_partitions_and_later_columns_are_read(writer, tmp_path):
    frames = {
        "year=2020/city=New%20York": pl.DataFrame({"v": [1]}),
        "year=2021/city=__HIVE_DEFAULT_PARTITION__": pl.DataFrame({"V": [2], "extra": [5]}),
    }
    for name, frame in frames.items():
        (directory := tmp_path / name).mkdir(parents=True)
        getattr(frame, writer)(directory / "part")
    assert get_table_rows("rows", tmp_path) == [
        {"v": "1", "extra": None, "year": "2020", "city": "New York"},
        {"v": "2", "extra": "5", "year": "2021", "city": None},
    ]
    assert get_table_rows(f"{SUM_COMMAND} --where 'year > 2020'", tmp_path) == [{"n": 1, "sum": 2}]


def test_a_renamed_column_is_not_taken_for_a_missing_one(tmp_path):
    (tmp_path / "a.csv").write_text("g,amount\na,1\n")
    (tmp_path / "b.csv").write_text("g,v\na,2\n")
    assert "a.csv: the header has no column 'v'" in assert_command_fails(65, SUM_COMMAND, tmp_path)


def test_a_late_json_key_is_named_and_can_be_added():
    data = b'{"a":"%s"}\n' % (b"x" * 1000) * 1100 + b'{"a":"y","v":5}\n'
    assert "--keys" in get_json_result("describe", stdin=data)["notes"][0]
    assert get_table_rows(f"{SUM_COMMAND} --keys v", stdin=data) == [{"n": 1, "sum": 5}]


@pytest.mark.parametrize(
    ("encoding", "options"),
    [("cp1252", ""), ("utf-8", ""), ("utf-16", "--encoding utf-16"), ("cp850", "--encoding cp850")],
)
def test_fec_names_survive_any_encoding(encoding, options):
    cells = (SAMPLES / "fec" / "itcont.txt").read_text("cp1252").partition("\n")[0].split("|")
    cells[7] = "MUÑOZ, RENÉE"
    data = "|".join(cells).replace("Z, R", "Z,\xa0R").encode(encoding)
    assert get_table_rows(f"rows --keep name,type {options}", stdin=data)[0]["name"] == cells[7]


def test_brfss_takes_an_encoding():
    data = gzip.decompress((SAMPLES / "brfss" / "LLCP2016.ASC.gz").read_bytes())
    actual = get_json_result(
        "group-by --by sex --encoding utf-16", stdin=data.decode().encode("utf-16")
    )
    assert actual == get_json_result("group-by --by sex", stdin=data)


def test_a_comment_does_not_make_json_lines_a_csv_file():
    message = assert_command_fails(
        65, "rows", stdin=b'# Export\n{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n'
    )
    assert "line 1: this is not one JSON object" in message


@pytest.mark.parametrize(
    "rows",
    [
        "East,a,5\n,b,6\nEast Total,,11\nWest,Total Wine,24\nWest Total,,24\nGrand Total,,35",
        "East,Boston,5\nEast,Salem,6\nEast,Total,11\nWest,Reno,24\nWest,Total,24",
        "East,a,5\nEast,b,6\nEast Total,,11\nWest,c,0\nWest Total,,0\nColgate Total,d,24",
        "East,Boston,5\nEast,Salem,6\nWest,Reno,24\nAll,,35",
        "East,Boston,5\nEast,Salem,6\nWest,Reno,24\nTotal US,,35",
    ],
)
def test_totals_are_recognised_by_what_they_add_up(rows):
    data = f"region,city,v\n{rows}\n".encode()
    assert "--totals" in assert_command_fails(65, SUM_COMMAND, stdin=data)
    assert get_table_rows("group-by --of v --stats sum --totals skip", stdin=data) == [{"sum": 35}]


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_end_of_a_large_file_is_inspected_in_any_encoding(encoding, tmp_path):
    text = "city,v,note\n" + "Boston,1,some text\n" * 60_000 + ",60000,\n"
    (path := tmp_path / "input.csv").write_text(text, encoding)
    rows = get_table_rows(f"{SUM_COMMAND} --totals skip --encoding {encoding}", path)
    assert rows == [{"n": 60_000, "sum": 60_000}]


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("name,city,party,,,,\na,x,D,,,,\nb,y,R,,,,\nc,z,D,,,,check\nd,z,R,,,,\n", 4),
        ("name,city,v\nAnn,x,1\n#12 Main St,,\nCarl,,\n", 3),
        ("id,name,2020-01-31,2020-02-29,2020-03-31\n1,a,10.5,11,12\n", 1),
        ("state,2010,2020\nMA,1950,2001\n", 1),
    ],
)
def test_unusual_rows_and_headers_are_read(text, row_count):
    assert get_json_result("group-by", stdin=text.encode())["rows"]["used"] == row_count
