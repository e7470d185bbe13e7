"""No job ignores a survey's weights unless it is given --unweighted."""

import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result, get_table_rows, run_command
from pytest import approx

SURVEY = SAMPLES / "brfss" / "LLCP2016.ASC.gz"


@pytest.mark.parametrize(
    "command",
    [
        "ab-test --by sex --of bmi",
        "cluster -k 2 --vars age,bmi --sample 50",
        "evaluate --actual bmi --predicted age",
        "forecast --time age --of diabetes --combine sum --method naive",
        "kmeans -k 2 --vars age,bmi",
        "knn -k 3 --formula 'diabetes ~ age' --holdout 0.1",
        "terms --of race",
    ],
)
def test_a_job_without_weights_needs_unweighted(command):
    assert "give --unweighted" in assert_command_fails(2, command, SURVEY)
    outcome = run_command(f"{command} --unweighted", SURVEY)
    assert outcome.status == 0, outcome.err


def test_unweighted_is_refused_for_a_plain_table():
    assert "survey file" in assert_command_fails(2, "kmeans -k 2 --unweighted", stdin=b"x\n1\n2\n")


@pytest.mark.parametrize("option", ["", "--unweighted"])
def test_series_means_equal_those_of_group_by(option):
    output = get_json_result(
        f"forecast --time year --of bmi --method naive {option}", SURVEY.parent
    )
    groups = get_table_rows(f"group-by --by year --of bmi --stats mean {option}", SURVEY.parent)
    assert [row["value"] for row in output["tables"]["history"]] == approx(
        [row["mean"] for row in sorted(groups, key=lambda row: row["year"])]
    )


def test_a_series_takes_weights_only_for_means():
    data = b"t,x,w\n1,1,1\n2,1,1\n3,1,1\n3,0,9\n3,5,0\n"
    command = "forecast --time t --of x --weight w --method naive --horizon 1"
    assert get_table_rows(command, stdin=data)[0]["forecast"] == approx(0.1)
    assert "--combine mean" in assert_command_fails(2, f"{command} --combine sum", stdin=data)
