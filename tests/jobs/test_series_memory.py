"""The time-series jobs give the same result whether or not their points fit in memory."""

import datetime

import numpy as np
import polars as pl
import pytest

from foldstat.core import memory
from tests.helpers import run_command


@pytest.fixture(scope="module")
def panel_path(tmp_path_factory):
    """Return series with gaps, a null key, one that is too short, a stray and a missing time."""
    random = np.random.default_rng(0)
    start = datetime.date(2020, 1, 1)
    rows = [
        (key, start + datetime.timedelta(day), float(random.integers(100)))
        for index, key in enumerate(["10", "9", None])
        for day in range(index, 60 - index)
        if random.random() < 0.9
    ]
    rows += [("short", start + datetime.timedelta(59), 1.0)]
    rows += [("9", datetime.date(2202, 1, 1), 2.0), ("10", None, 3.0)]
    table = pl.DataFrame(rows, ["key", "day", "amount"], orient="row")
    # The first rows do not tell day from month.
    table = table.sort(pl.col("day").dt.day()).with_columns(pl.col("day").dt.strftime("%d/%m/%Y"))
    path = tmp_path_factory.mktemp("series") / "panel.csv"
    table.write_csv(path)
    return path


@pytest.mark.parametrize(
    "command",
    [
        "forecast --by key --method naive --holdout 3",
        "acf --lags 3 --every week",
    ],
)
def test_result_is_independent_of_memory(command, panel_path, monkeypatch):
    command += " --time day --of amount --format json --block-bytes 1500"
    expected = run_command(command, panel_path).json
    monkeypatch.setattr(memory, "compute_state_bytes", lambda limit_bytes: 2000)
    monkeypatch.setattr("foldstat.engine.spill._MIN_PARTITIONS", 2)
    assert run_command(command, panel_path).json == expected


def test_series_beyond_memory_is_an_error(tmp_path):
    path = tmp_path / "sparse.csv"
    path.write_text("at\n2020-01-01 00:00:00\n2020-03-01 00:00:00\n")
    outcome = run_command("forecast --time at --every second --memory 256MB", path)
    assert outcome.status == 1
    assert "a series of 5,184,001 steps needs over" in outcome.err
    assert "raise --memory" in outcome.err
