"""First and last periods that the rows cover only in part."""

from datetime import date

import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result

FORECAST = "forecast --time day --of v --method naive --horizon 1"


def build_table(days):
    return pl.DataFrame({"day": days, "v": 10}).write_csv().encode()


def build_days(first, last, interval="1d"):
    return pl.date_range(date.fromisoformat(first), date.fromisoformat(last), interval, eager=True)


@pytest.mark.parametrize(
    ("days", "period", "expected_partial"),
    [
        (build_days("2023-01-01", "2023-04-30"), "month", []),
        (build_days("2023-01-02", "2023-04-30"), "month", ["first"]),
        (build_days("2023-01-26", "2023-04-29"), "month", ["first", "last"]),
        (build_days("2023-01-07", "2023-04-30", "1w"), "month", []),
        (build_days("2023-05-08", "2023-08-31", "1w"), "month", ["first"]),
        (build_days("2023-01-03", "2023-05-24", "1w"), "month", ["last"]),
        (build_days("2022-04-01", "2023-12-01", "1mo"), "quarter", []),
        (build_days("2022-05-01", "2023-11-01", "1mo"), "quarter", ["first", "last"]),
        (build_days("2022-01-01", "2023-03-01", "1mo").dt.month_end(), "quarter", []),
        (
            build_days("2022-02-01", "2023-02-01", "1mo").dt.month_end(),
            "quarter",
            ["first", "last"],
        ),
        (build_days("2022-01-15", "2023-03-15", "1mo"), "month", []),
    ],
)
def test_partial_periods_are_detected(days, period, expected_partial):
    notes = get_json_result(FORECAST, "--every", period, stdin=build_table(days)).get("notes", [])
    assert [
        end for end in ("first", "last") if f"the {end} " in " ".join(notes)
    ] == expected_partial


def test_partial_first_period_is_in_history_but_not_in_fit():
    table = build_table(build_days("2023-01-26", "2023-05-10"))
    tables = get_json_result(FORECAST, "--every=month", stdin=table)["tables"]
    history = [(row["value"], row["fitted"]) for row in tables["history"]]
    assert history == [(60, None), (280, None), (310, 280), (300, 310), (100, None)]
    assert (tables["forecasts"][0]["time"], tables["forecasts"][0]["forecast"]) == (
        "2023-05-01",
        300,
    )
    tables = get_json_result(FORECAST, "--every=month", "--keep-partial", stdin=table)["tables"]
    assert tables["history"][1]["fitted"] == 60


def test_acf_omits_partial_first_period():
    actual, expected = (
        get_json_result(
            "acf --time day --of v --every month",
            stdin=build_table(build_days(first, "2023-08-31")),
        )["tables"]["autocorrelations"]
        for first in ("2023-01-26", "2023-02-01")
    )
    assert actual == expected


def test_series_with_only_partial_periods_fails():
    table = build_table(build_days("2023-01-26", "2023-02-10"))
    assert "too short" in assert_command_fails(65, FORECAST, "--every=month", stdin=table)
