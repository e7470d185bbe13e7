"""Percentiles, correlation, histograms and prevalence against numpy and worked examples."""

import numpy as np
import polars as pl
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    chdir_to_samples,
    get_json_result,
    get_table_rows,
    list_case_commands,
    run_command,
)
from pytest import approx

RNG = np.random.default_rng(7)
FRAME = pl.DataFrame(
    {
        "g": RNG.choice(["a", "b", "c"], 600),
        "x": RNG.normal(size=600),
        "y": RNG.normal(1e6, 1, 600),
        "w": RNG.integers(0, 9, 600) / 4,
        "constant": [0.1] * 600,
    }
)
DATA = FRAME.write_csv().encode()
GROUPS = FRAME.sort("g").partition_by("g")


def test_percentiles_of_distinct_floats_equal_numpy():
    levels = [0, 2.5, 50, 99, 100]
    command = "percentiles --of x --by g --levels 0,2.5,50,99,100"
    unweighted = get_table_rows(f"{command} --block-bytes 5000", stdin=DATA)
    weighted = get_table_rows(f"{command} --weight w --block-bytes 5000", stdin=DATA)
    for rows, unweighted_row, weighted_row in zip(GROUPS, unweighted, weighted, strict=True):
        assert list(unweighted_row.values())[2:] == approx(
            np.percentile(rows["x"], levels).tolist(), 1e-14
        )
        expected = np.percentile(
            rows["x"], levels, method="inverted_cdf", weights=rows["w"].to_numpy()
        )
        assert list(weighted_row.values())[1:] == [(rows["w"] > 0).sum(), *expected]


def test_correlation_equals_numpy_and_is_null_for_a_constant():
    rows = get_table_rows(
        "correlation --vars x,y,constant --by g --weight w --block-bytes 5000", stdin=DATA
    )
    for group, row in zip(GROUPS, rows[::3], strict=True):
        used_rows = group.filter(pl.col("w") > 0)
        covariance = np.cov(used_rows["x"], used_rows["y"], aweights=used_rows["w"])
        assert row["r"] == approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), 1e-9)
        assert row["r_unweighted"] == approx(
            np.corrcoef(used_rows["x"], used_rows["y"])[0, 1], 1e-9
        )
    assert {row["r"] for row in rows if row["y"] == "constant"} == {None}


def test_a_negative_weight_is_an_error():
    assert "line 3" in assert_command_fails(
        65, "correlation --weight w", stdin=b"x,y,w\n1,2,1\n2,3,-1\n"
    )


def test_histogram_bins_are_closed_on_the_right():
    data = b"x\n0\n0.1\n0.3\n0.30001\n0.4\n9\n"
    output = get_json_result("histogram --of x --range 0,0.4 --width 0.1", stdin=data)
    assert [row["n"] for row in output["tables"]["histogram"]] == [1, 0, 1, 2]
    assert output["summary"] == {"n": 4, "below": 1, "above": 1}
    counts = [row["n"] for row in get_table_rows("histogram --of x --bins 7", stdin=DATA)]
    assert counts == np.histogram(FRAME["x"], 7)[0].tolist()
    assert get_table_rows("histogram --of constant", stdin=DATA)[0]["n"] == 600


SURVEY = "prevalence --of y --weight w --strata s --no-suppress"


def test_records_outside_the_group_still_count_in_their_stratum():
    data = b"s,w,y,g\n1,1,1,a\n1,1,0,a\n1,1,1,b\n1,1,,b\n"
    for option in ("--by g", "--where \"g = 'a'\""):
        assert get_table_rows(f"{SURVEY} {option}", stdin=data)[0]["std_error"] == approx(
            0.408248, abs=1e-6
        )


def test_single_psu_stratum_is_centred_at_zero():
    output = get_json_result(SURVEY, stdin=b"s,w,y\nA,1,1\nA,1,0\nB,2,1\n")
    row = output["tables"]["prevalence"][0]
    assert [row["prevalence"], row["std_error"]] == approx([0.75, 0.279508], abs=1e-6)
    assert output["summary"]["lonely_strata"] == 1


def test_survey_variance_uses_psu_totals():
    frame = FRAME.with_columns(s="g", y=(pl.col("x") > 0).cast(int), p=pl.int_range(600) % 7)
    p = np.average(frame["y"], weights=frame["w"])
    totals = frame.group_by("s", "p").agg(
        z=(pl.col("w") * (pl.col("y") - p)).sum() / frame["w"].sum()
    )
    variance = totals.group_by("s").agg(pl.col("z").var() * pl.len())["z"].sum()
    row = get_table_rows(f"{SURVEY} --psu p --block-bytes 5000", stdin=frame.write_csv().encode())[
        0
    ]
    assert [row["prevalence"], row["std_error"]] == approx([p, variance**0.5], 1e-10)


def test_unreliable_cells_are_suppressed_with_a_reason():
    rows = (
        b"few,1\n" * 49 + b"none,0\n" * 60 + b"rare,1\n" + b"rare,0\n" * 60 + b"ok,0\nok,1\n" * 50
    )
    rows_by_group = {
        row["g"]: row for row in get_table_rows("prevalence --of y --by g", stdin=b"g,y\n" + rows)
    }
    assert (rows_by_group["ok"]["std_error"], rows_by_group["ok"]["suppressed"]) == (
        approx(0.05),
        None,
    )
    for group, reason in (("few", "under 50"), ("none", "no cases"), ("rare", "30%")):
        assert rows_by_group[group]["prevalence"] is None
        assert reason in rows_by_group[group]["suppressed"]


def test_general_jobs_recognise_the_public_formats():
    gifts = get_table_rows("donor-totals --by refund", SAMPLES / "fec/itcont.txt")[0]
    row = get_table_rows("describe --vars amount", SAMPLES / "fec/itcont.txt")[0]
    assert row["mean"] == approx(gifts["gross"] / gifts["count"])
    assert "does not apply" in assert_command_fails(2, "describe --year 2020", stdin=DATA)


JOBS_WITH_CHARTS = ("donor-totals", "medicare-percentiles", "brfss-correlation", "brfss-histogram")
JOBS_WITH_CHARTS += ("brfss-prevalence", "regression", "describe")


@pytest.mark.parametrize("job", JOBS_WITH_CHARTS)
def test_charts_are_titled_and_need_no_network(job, tmp_path):
    case = next(case for case in list_case_commands() if case.startswith(f"{job} "))
    with chdir_to_samples():
        assert run_command(case, "--plot", tmp_path / "chart.html").status == 0
    page = (tmp_path / "chart.html").read_text()
    assert "role-title-text" in page
    assert "<script" not in page
