import csv
import io

import polars as pl
import pytest

from foldstat.output.formats import write_csv


@pytest.mark.parametrize(
    ("text", "is_escaped"),
    [(prefix + sign + "A1", True) for prefix in ("", " ", "\xa0", "\u2003") for sign in "=+-@"]
    + [("\tA1", True), ("-1.5", False), ("é=1", False), ("?=1", False), ("02139", False)],
)
def test_only_spreadsheet_formulas_are_escaped(text, is_escaped):
    write_csv([pl.DataFrame({"x": ["plain", text], "n": 1})], out := io.BytesIO())
    *_, (actual, _) = csv.reader(io.StringIO(out.getvalue().decode()))
    assert actual == (f"'{text}" if is_escaped else text)
