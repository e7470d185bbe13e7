"""Subprocess tests of the command's lazy imports, which in-process tests do not exercise."""

import subprocess
import sys

import pytest
from helpers import (
    SAMPLES,
    assert_json_close,
    chdir_to_samples,
    get_json_result,
    list_case_commands,
    run_in_subprocess,
)

FIRST_CASE_PER_JOB = list(
    {case.split()[0]: case for case in reversed(list_case_commands())}.values()
)


@pytest.mark.slow
@pytest.mark.parametrize("case", FIRST_CASE_PER_JOB)
def test_subprocess_result_matches_in_process_result(case):
    with chdir_to_samples():
        assert_json_close(run_in_subprocess(f"{case} --format json").json, get_json_result(case))


def test_small_run_does_not_import_unused_modules():
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    outcome = run_in_subprocess("donor-totals", SAMPLES / "fec/itcont.txt", env=environment)
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert outcome.status == 0
    assert "polars.dataframe.frame" in imported
    assert not imported & {"polars.io.delta", "yaml.reader", "setuptools", "rapidgzip", "msgspec"}


def test_a_lazy_import_never_leaves_a_module_in_place_of_a_function():
    code = (
        "from foldstat.core.process import configure_process; configure_process([])\n"
        "import polars as pl, polars.functions.repeat\n"
        "pl.int_ranges, pl.date_ranges, pl.ones\n"
        "assert all(map(callable, (pl.int_range, pl.date_range, pl.repeat)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
