import csv
import io
from decimal import ROUND_HALF_UP, Decimal

import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result, get_table_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstat.mappers.medicare import parse_year_from_name
from foldstat.mappers.parsing.values import convert_to_cents

# NPI, name, ZIP, country, code, services, an unused column, payment.
ROWS = [
    ["9000000001", 'O"Vex', "021391234", "US", "X0001", "10.5", "7", "1.005"],
    ["9000000002", "Tav, Jr", "2139", "US", "X0002", "1200", "7", "1234.5"],
    ["9000000003", "Wib", "10115", "DE", "X0001", "11", "7", "50"],
    ["9000000004", "Zan", "94110", "US", "X0001", "11", "7", "0"],
]
TSV_HEADER = "npi nppes_provider_last_org_name nppes_provider_zip nppes_provider_country hcpcs_code line_srvc_cnt stdev_Medicare_allowed_amt average_Medicare_payment_amt"  # noqa: E501
CSV_HEADER = "Rndrng_NPI Rndrng_Prvdr_Last_Org_Name Rndrng_Prvdr_Zip5 Rndrng_Prvdr_Cntry HCPCS_Cd Tot_Srvcs Tot_Benes Avg_Mdcr_Pymt_Amt"  # noqa: E501
PORTAL_HEADER = ["National Provider Identifier ", "Last Name/Organization Name of the Provider"]
PORTAL_HEADER += ["Zip Code of the Provider", "Country Code of the Provider", "HCPCS_CODE"]
PORTAL_HEADER += ["Number of Services", "Other", "Average Medicare Payment Amount"]
COMMAND = "medicare-percentiles --levels 0,100"


def encode_tsv(header, rows):
    return "\n".join("\t".join(row) for row in [header, *rows]).encode()


def encode_csv(header, rows):
    csv.writer(text := io.StringIO()).writerows([header, *rows])
    return text.getvalue().encode()


def reorder_columns(row):
    return [*row[:6], row[7], row[6], "extra"]


LAYOUTS = {
    "tab": encode_tsv(TSV_HEADER.split(), [["0000000001", "A copyright notice"], *ROWS]),
    "capitals": encode_tsv(
        reorder_columns(TSV_HEADER.upper().split()),
        [["0000000001"] + [""] * 8, *map(reorder_columns, ROWS)],
    ),
    "csv": b"\xef\xbb\xbf" + encode_csv(CSV_HEADER.split(), ROWS).replace(b"Wib", b"W\xefb"),
    "portal": encode_csv(PORTAL_HEADER, ROWS)
    .replace(b"1234.5", b'"$1,234.50"')
    .replace(b"1200", b'"1,200"'),
}
EXPECTED_PERCENTILES = [
    {"zip3": "021", "n": 2, "p0": 1.01, "p100": 1234.5},
    {"zip3": "941", "n": 1, "p0": 0, "p100": 0},
]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_result(name):
    actual = get_json_result(COMMAND, stdin=LAYOUTS[name])
    assert actual["tables"]["percentiles"] == EXPECTED_PERCENTILES
    assert actual["rows"] == {"read": 4, "used": 3, "skipped": {"no US ZIP": 1}, "rejected": 0}
    assert actual["summary"]["codes"] == 2
    assert (
        get_table_rows("percentiles --of services --levels 100", stdin=LAYOUTS[name])[0]["p100"]
        == 1200
    )


@pytest.mark.parametrize("block_bytes", [40, 300, 10**6])
def test_concatenated_layouts_are_detected(block_bytes, tmp_path):
    data = b"".join([*LAYOUTS.values(), LAYOUTS["tab"], LAYOUTS["tab"]])
    (path := tmp_path / "all.txt").write_bytes(data)
    expected = [area | {"n": area["n"] * 6} for area in EXPECTED_PERCENTILES]
    assert get_table_rows(f"{COMMAND} --block-bytes {block_bytes}", stdin=data) == expected
    assert get_table_rows(f"{COMMAND} --block-bytes {block_bytes}", path) == expected


def test_year_is_parsed_from_the_file_name(tmp_path):
    names = {"PUF_CY2014.txt": 2014, "MUP_R25_P05_V20_D23_Prov.csv": 2023, "x_2018.csv": 2018}
    for name, data in zip(names, LAYOUTS.values(), strict=False):
        (tmp_path / name).write_bytes(data)
    actual = get_json_result("medicare-percentiles --by year", tmp_path)
    assert [row["year"] for row in actual["tables"]["percentiles"]] == [2014, 2018, 2023]
    assert actual["summary"]["years"] == [2014, 2018, 2023]
    assert parse_year_from_name("2013-2018.csv") is None


def test_error_names_the_missing_column_or_invalid_line():
    assert "standardized" in assert_command_fails(
        65, f"{COMMAND} --of standardized", stdin=LAYOUTS["tab"]
    )
    assert "zip" in assert_command_fails(65, COMMAND, stdin=LAYOUTS["csv"].replace(b"Zip5", b"Geo"))
    assert "not a Medicare file" in assert_command_fails(65, COMMAND, stdin=b"a,b\n1,2\n")
    assert "line 4" in assert_command_fails(
        65, COMMAND, stdin=LAYOUTS["tab"].replace(b"1234.5", b"12x")
    )


@settings(max_examples=300)
@given(st.integers(-(10**8), 10**8), st.sampled_from(["5", "49999", "50001", "0", "99999"]))
def test_rounding_follows_the_decimal_text(cents, extra_digits):
    text = f"{Decimal(cents) / 100:.2f}{extra_digits}"
    assert convert_to_cents(pl.Series([float(text)])).item() == (Decimal(text) * 100).quantize(
        0, ROUND_HALF_UP
    )
