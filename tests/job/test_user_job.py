"""The job of docs/writing-a-job.md. tests/cluster/ runs it on the other runners."""

import json
import subprocess
import sys

import pytest
from helpers import ROOT, SAMPLES

from foldstat import InputError, Job, Result, run
from foldstat.mappers.any_input import AnyInput
from foldstat.mappers.source import Column
from foldstat.reducers.keyed_sums import KeyedSums

EXAMPLE = ROOT / "docs" / "large_gifts.py"
GIFTS = SAMPLES / "fec" / "itcont.txt"


def test_documentation_contains_example_source():
    code = EXAMPLE.read_text()
    assert code in (ROOT / "docs" / "writing-a-job.md").read_text()
    assert len(code.splitlines()) < 30


def test_example_counts_match_python_reference():
    command = [sys.executable, EXAMPLE, GIFTS, "--least", "500", "--format", "json", "-r", "inline"]
    output = subprocess.check_output([*command, "--where", "type = '15'"])
    rows = json.loads(output)["tables"]["states"]
    large_flags_by_state = {}
    for fields in (line.split("|") for line in GIFTS.read_text().splitlines()):
        if fields[5] == "15":
            large_flags_by_state.setdefault(fields[9], []).append(int(fields[14]) >= 500)
    assert {row["state"]: (row["gifts"], row["large"]) for row in rows} == {
        state: (len(flags), sum(flags)) for state, flags in large_flags_by_state.items()
    }


class SumOfIds(Job):
    source = AnyInput

    def columns(self):
        return {"id": Column("id", "integer")}

    def prepare(self, block):
        return KeyedSums.of(block, [], id="id")

    def present(self, sums):
        return Result(sums=sums.totals())


def test_integer_columns_are_exact_and_an_overflow_is_an_error(tmp_path):
    def sum_cells(*cells):
        (path := tmp_path / "ids.csv").write_text("".join(f"a,{cell}\n" for cell in ["id", *cells]))
        return run(SumOfIds, path).table.item()

    assert sum_cells(2**62 + 1, "NA", " -2 ", '"+3"') == 2**62 + 2
    with pytest.raises(InputError, match=r"line 3: id is '1\.5', which is not a 64-bit integer"):
        sum_cells(1, 1.5)
    with pytest.raises(InputError, match="exceeds 64 bits"):
        sum_cells(2**62, 2**62)
