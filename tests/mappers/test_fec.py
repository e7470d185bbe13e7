"""Edge cases of the FEC's files, tested through the command line."""

import gzip
import io
import zipfile

import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows, run_command

from foldstat.storage import containers

COMMITTEES_PATH = SAMPLES / "fec/cm.txt"
CANDIDATES_PATH = SAMPLES / "fec/cn.txt"
SAMPLE = (SAMPLES / "fec/itcont.txt").read_bytes()


def build_record(amount=100, **overrides):
    fields = dict.fromkeys(range(21), "")
    fields |= {0: "C00900001", 5: "15", 7: "DOVKEL, MOR", 9: "MA", 10: "021391234"}
    fields |= {11: "ACME ANVILS", 13: "07042024", 14: amount, 20: "4101520240000000001"}
    field_indices = {"committee": 0, "type": 5, "name": 7, "state": 9, "zip": 10, "employer": 11}
    field_indices |= {"date": 13, "memo": 18, "sub_id": 20}
    fields |= {field_indices[name]: value for name, value in overrides.items()}
    return "|".join(map(str, fields.values())).encode("latin-1") + b"\n"


def compute_net_totals(by, *rows, options=""):
    totals = get_table_rows(f"donor-totals --by {by} {options}", stdin=b"".join(rows))
    return {row[by]: row["net"] for row in totals}


def build_zip(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("__", "/") + ".txt", content)
    return data.getvalue()


def test_transaction_type_determines_whether_a_row_is_used():
    rows = [
        build_record(100),
        build_record(-7),
        build_record(40, type="15E", memo="X"),
        build_record(30, type="22Y"),
        build_record(-5, type="22Y"),
        build_record(11, type="24T"),
        build_record(500, type="15C"),
        build_record(3, type="19"),
        build_record(9, type="22Y", committee="C00401224"),
        build_record(2, type=" 15e"),
    ]
    actual = get_json_result("donor-totals", stdin=b"".join(rows))
    assert list(actual["tables"]["totals"][0].values()) == ["DOVKEL, MOR", "02139", 135, 25, 110, 6]
    assert list(actual["summary"].values()) == [135, 25, 110, 20, 500, 3, 0]
    skipped = {"candidate": 1, "conduit": 2, "other": 1}
    assert actual["rows"] == {"read": 10, "used": 6, "skipped": skipped, "rejected": 0}


def test_cents_are_exact():
    assert compute_net_totals("state", *[build_record("0.10")] * 3, build_record("0.05")) == {
        "MA": 0.35
    }


def test_quotes_tabs_backslashes_and_non_ascii_bytes_are_data():
    names = ['"BUD', 'A "B', "C\\", "D\tE", "O\x92F", "G\x0cH\x81"]
    actual = compute_net_totals("name", *(build_record(name=name) for name in names))
    assert set(actual) == {*names[:4], "O’F", "G\x0cH\ufffd"}


def test_names_are_trimmed_and_may_be_empty():
    rows = [
        build_record(1, name=" A "),
        build_record(2, name="a"),
        build_record(4, name=""),
        build_record(8, name="  "),
    ]
    assert compute_net_totals("name", *rows) == {"A": 3, None: 12}


def test_zip_codes_are_normalized_to_five_digits():
    addresses = [("NJ", "8075"), ("MA", "21232813"), ("TX", "8075"), ("ZZ", "KT207NS"), ("CA", "")]
    rows = [build_record(2**i, state=state, zip=code) for i, (state, code) in enumerate(addresses)]
    assert compute_net_totals("zip", *rows, build_record(32, zip="94110-1234")) == {
        "08075": 1,
        "02123": 2,
        None: 28,
        "94110": 32,
    }


def test_invalid_dates_are_null_and_long_ids_are_exact():
    rows = [
        build_record(1),
        build_record(2, date=""),
        build_record(4, date="6032160"),
        build_record(8, date="12311918"),
    ]
    assert compute_net_totals("day", *rows) == {"2024-07-04": 1, None: 6, "1918-12-31": 8}
    assert compute_net_totals("month", *rows, options="--where \"date >= '2000-01-01'\"") == {
        "2024-07": 1
    }
    adjacent_id_record = build_record(2, sub_id="4101520240000000002")
    assert compute_net_totals(
        "state",
        build_record(1),
        adjacent_id_record,
        options="--where \"sub_id = '4101520240000000002'\"",
    ) == {"MA": 2}


def test_non_employers_are_one_row_listed_last():
    words = ["", "RETIRED", "Self Employed", "NOT-EMPLOYED", "N/A", "INFORMATION REQUESTED"]
    rows = [build_record(50, employer=word) for word in words] + [
        build_record(1, employer="SELF STORAGE INC")
    ]
    assert list(compute_net_totals("employer", *rows).items()) == [
        ("SELF STORAGE INC", 1),
        ("(not an employer)", 300),
    ]


def test_party_and_candidate_are_looked_up_in_master_files(tmp_path):
    (duplicated_path := tmp_path / "cm.txt").write_bytes(COMMITTEES_PATH.read_bytes() * 2)
    rows = [build_record(2**i, committee=f"C0090000{n}") for i, n in enumerate([1, 2, 3, 4, 9])]
    master_options = f"--committees {duplicated_path} --candidates {CANDIDATES_PATH}"
    assert compute_net_totals("party", *rows, options=master_options) == {
        "DEM": 1,
        "REP": 6,
        "no party": 24,
    }
    expected_by_candidate = {"S4ZZ00001": 1, "H4ZZ00002": 2, "no candidate": 28}
    assert compute_net_totals("candidate", *rows, options=master_options) == expected_by_candidate
    assert "--committees" in assert_command_fails(2, "donor-totals --by party", stdin=rows[0])
    assert "cn.txt" in assert_command_fails(
        65, "donor-totals --committees", CANDIDATES_PATH, stdin=rows[0]
    )


@pytest.mark.parametrize("full_file", [SAMPLE, SAMPLE[:5000]])
def test_by_date_duplicates_are_counted_once(tmp_path, full_file, caplog):
    split_offset = SAMPLE.index(b"\n", 9000) + 1
    archive = tmp_path / "indiv24.zip"
    archive.write_bytes(
        build_zip(
            itcont=full_file, by_date__a=SAMPLE[:split_offset], by_date__b=SAMPLE[split_offset:]
        )
    )
    expected = get_json_result("donor-totals", stdin=SAMPLE)

    def assert_counted_once(path):
        result = get_json_result("donor-totals", path)
        assert "itcont.txt" in result.pop("notes")[0]
        assert result == expected

    assert_counted_once(archive)
    assert ("shorter than by_date" in caplog.text) == (full_file != SAMPLE)
    zipfile.ZipFile(archive).extractall(tmp_path)
    assert_counted_once(tmp_path)
    assert_counted_once(tmp_path / "**" / "*.txt")


@pytest.mark.parametrize(
    "transform",
    [
        gzip.compress,
        lambda data: build_zip(itcont=data),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: data.replace(b"\n", b"|\n"),
        lambda data: data.replace(b"|", b"\t"),
        lambda data: b'"' + data.replace(b"|", b'","').replace(b"\n", b'"\n"')[:-1],
        lambda data: b"\xef\xbb\xbf" + data.rstrip().lower(),
        lambda data: b"Gifts in 2024\n\nCMTE_ID,AMNDT_IND,RPT_TP\n" + data,
    ],
)
def test_dialect_and_compression_do_not_change_the_result(transform, tmp_path):
    expected = get_json_result("donor-totals", stdin=SAMPLE)
    if transform(SAMPLE).startswith(b"Gifts in 2024"):
        expected["notes"] = ["The title above the header is not read: 'Gifts in 2024'."]
    (path := tmp_path / "gifts").write_bytes(transform(SAMPLE))
    assert get_json_result("donor-totals --block-bytes 50000", path) == expected
    assert get_json_result("donor-totals", stdin=transform(SAMPLE)) == expected


def test_a_file_named_twice_is_read_once(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(build_record())
    (tmp_path / "link.txt").symlink_to(path)
    assert get_json_result("donor-totals", path, path, tmp_path)["rows"]["read"] == 1


def test_empty_input_is_reported_on_stderr(tmp_path):
    (path := tmp_path / "indiv26.zip").write_bytes(build_zip(itcont=b""))
    for outcome in (run_command("donor-totals", path), run_command("donor-totals")):
        assert (outcome.status, outcome.out) == (0, "name,zip,gross,refunds,net,count\n")
        assert "empty" in outcome.err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([build_record(name="A|B")], "22 fields"),
        ([build_record()[:40]], "cut short"),
        ([build_record(name="A|B"), build_record().replace(b"||", b"|", 1)], "22 fields"),
        ([build_record().replace(b"||", b"|", 1), build_record(name="A|B")], "20 fields"),
        ([build_record("12x")], "'12x', which is not a number"),
        ([build_record("")], "missing"),
        ([build_record("nan")], "missing"),
        ([build_record("1e30")], "too large"),
    ],
)
@pytest.mark.parametrize("options", ["", "--block-bytes 40000", "--block-bytes 40000 -r inline"])
def test_invalid_row_error_has_file_line_and_cause(rows, cause, options, tmp_path):
    (path := tmp_path / "bad.txt").write_bytes(SAMPLE + b"\n" + b"".join(rows))
    (output := tmp_path / "old.csv").write_text("old")
    message = assert_command_fails(65, f"donor-totals {options} -o", output, path)
    assert f"{path}, line 902: " in message
    assert cause in message
    assert output.read_text() == "old"


def test_max_rejects_lists_the_rows(tmp_path):
    data = build_record(1) + build_record("x") + build_record(2)
    data += build_record(name="|") + build_record(4)
    rejects_path = tmp_path / "r.csv"
    actual = get_json_result("donor-totals --max-rejects 2 --rejects", rejects_path, stdin=data)
    assert (actual["summary"]["net"], actual["rows"]["rejected"], actual["rows"]["read"]) == (
        7,
        2,
        5,
    )
    assert [line.split(",")[1] for line in rejects_path.read_text().splitlines()] == [
        "line",
        "2",
        "4",
    ]
    assert "line 4" in assert_command_fails(65, "donor-totals --max-rejects 1", stdin=data)


def corrupt_byte(data):
    return data[:2000] + bytes([data[2000] ^ 0x55]) + data[2001:]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.zip", build_zip(itcont=SAMPLE)[:-300]),
        ("a.zip", corrupt_byte(build_zip(itcont=SAMPLE))),
        ("a.zip", build_zip(itcont=SAMPLE)[:100] + build_zip(itcont=SAMPLE)[140:]),
        ("a.zip", b""),
        ("a.zip", b"<html>Not found</html>"),
        ("a.gz", gzip.compress(SAMPLE)[:-300]),
        ("a.gz", corrupt_byte(gzip.compress(SAMPLE))),
        ("cm24.zip", build_zip(cm=COMMITTEES_PATH.read_bytes())),
        ("oth24.zip", build_zip(itoth=SAMPLE)),
        ("a.txt", build_record(type="24K") * 5),
        ("a.txt", build_record(type="24K", memo="|") * 5),
        ("a.txt", b"a,b\n1,2\n"),
        ("a.txt", build_record("1.705")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_or_wrong_format_file_is_rejected(name, data, tmp_path):
    (path := tmp_path / name).write_bytes(data)
    assert str(path) in assert_command_fails(65, "donor-totals", path)


def test_missing_path_is_a_usage_error(tmp_path):
    assert "nothing.txt" in assert_command_fails(2, "donor-totals", tmp_path / "nothing.txt")
    assert "*.zip" in assert_command_fails(2, "donor-totals", tmp_path / "*.zip")


def test_decompression_and_line_length_limits_are_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "EXPANSION_LIMIT_MIN_BYTES", 1 << 20)
    (path := tmp_path / "a.zip").write_bytes(build_zip(itcont=b"\n" * (4 << 20)))
    assert "expands" in assert_command_fails(65, "donor-totals", path)
    assert "longer than" in assert_command_fails(
        65, "donor-totals", stdin=build_record() + b"A|" * (20 << 20)
    )


def test_every_cp1252_character_is_decoded_and_uppercased():
    characters = bytes(sorted({*range(33, 256)} - {ord("|"), 0xA0}))
    for prefix in (b"A", b"A" * 9, b"A" * 20):
        names = [prefix + bytes([code]) + b"%d" % code for code in characters]
        rows = [build_record(name=name.decode("latin-1")) for name in names]
        expected = {name.decode("cp1252", "replace").upper() for name in names}
        assert set(compute_net_totals("name", *rows)) == expected
