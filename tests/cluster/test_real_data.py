"""The core analyses match the reference values of the published files on each cluster runner."""

import pytest
from cluster.support import parametrize_runners
from helpers import get_json_result, get_real_data_path, get_table_rows, load_reference_values

pytestmark = parametrize_runners("hadoop", "spark", "emr")


def test_donor_totals_match_the_reference(runner_options):
    reference = load_reference_values("fec")["itcont"]["2020/indiv20.zip"]
    actual = get_json_result(
        f"donor-totals --by name --top 10 {runner_options}",
        get_real_data_path("fec/2020/indiv20.zip"),
    )
    # The reference counts every memo, including a joint share of the largest donor's gift.
    largest_net, *other_nets = reference["top10_name_net"]
    nets = [row["net"] for row in actual["tables"]["totals"]]
    assert nets == [largest_net - 10_000, *other_nets]
    summary = actual["summary"]
    assert summary["net"] + summary["memo_duplicates"] == reference["net"]
    assert actual["rows"]["read"] == reference["rows"]


def test_medicare_percentiles_match_the_reference(runner_options):
    name = "2021_csv29_mohs.csv.gz"
    reference = load_reference_values("medicare")["files"][name]
    rows = {
        row["zip3"]: row
        for row in get_table_rows(
            f"medicare-percentiles {runner_options}", get_real_data_path(f"medicare/{name}")
        )
    }
    assert len(rows) == reference["distinct_zip3"]
    for area in reference["top3_zip3"]:
        actual = {level: rows[area["zip3"]][f"p{level}"] for level in area["percentiles"]}
        assert actual == pytest.approx(area["percentiles"], rel=1e-12)


def test_brfss_correlation_matches_the_reference(runner_options):
    reference = load_reference_values("brfss")["five_areas"]["correlation"]
    rows = get_table_rows(
        f"brfss-correlation {runner_options}", get_real_data_path("brfss/LLCP2016_5areas.zip")
    )
    for row, (i, j) in zip(rows, [(0, 1), (0, 2), (1, 2)], strict=True):
        assert row["n"] == reference["n"]
        assert row["r"] == pytest.approx(reference["weighted"][i][j], rel=1e-9)
        assert row["r_unweighted"] == pytest.approx(reference["unweighted"][i][j], rel=1e-9)


def test_survey_regression_matches_the_reference(runner_options):
    reference = load_reference_values("brfss")["five_areas"]["svyglm"]
    command = f"regression --formula 'genhlth ~ income + education + bmi' {runner_options}"
    rows = get_table_rows(command, get_real_data_path("brfss/LLCP2016_5areas.zip"))
    for column, name in (("estimate", "coefficients"), ("std_error", "se")):
        actual = {row["term"].lower(): row[column] for row in rows}
        assert actual == pytest.approx(reference[name], rel=1e-8)
