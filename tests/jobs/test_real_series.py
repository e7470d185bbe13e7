"""forecast, acf and volatility on real files, against results computed by other programs."""

import json
import re

import pytest
from helpers import get_json_result, get_real_data_path, get_table_rows, load_reference_values
from pytest import approx

pytestmark = pytest.mark.slow

AMTRAK = "--time Month --date-format %d/%m/%Y --of Ridership"
AMTRAK_HOLDOUT = f"forecast {AMTRAK} --holdout 36 --method"
TWO_LEVEL = f"{AMTRAK_HOLDOUT} trend --degree 2 --season 12 --residuals"
CLOSING_PRICE_FORECAST = "forecast --time Date --of Close --method"


def run_reference_check(check, command):
    """Return the result, the reference values and an `approx` with the tolerance of `check`."""
    entry = load_reference_values("reference")[check]
    output = get_json_result(command, get_real_data_path(f"reference/{entry['file']}"))
    return output, entry["values"], lambda values: approx(values, rel=entry["rtol"])


def filter_rows(output, name, **filters):
    return [row for row in output["tables"][name] if filters.items() <= row.items()]


def get_terms(output, **filters):
    return {row["term"]: row["estimate"] for row in filter_rows(output, "coefficients", **filters)}


@pytest.mark.parametrize("method", ["naive", "seasonal-naive --season 12"])
def test_amtrak_baselines_match_reference(method):
    output, reference, approx_reference = run_reference_check(
        f"amtrak_{method.split()[0].replace('-', '_')}", f"{AMTRAK_HOLDOUT} {method}"
    )
    assert {name: output["summary"][f"test_{name}"] for name in reference} == approx_reference(
        reference
    )
    assert output["summary"]["naive_rmse"] == approx(142.7551)


@pytest.mark.parametrize(
    ("check", "options"),
    [
        ("amtrak_linear", ""),
        ("amtrak_quadratic", "--degree 2"),
        ("amtrak_log_season", "--degree 0 --season 12 --log"),
        ("amtrak_quadratic_season", "--degree 2 --season 12"),
    ],
)
def test_amtrak_trends_match_reference(check, options):
    output, reference, approx_reference = run_reference_check(
        check, f"{AMTRAK_HOLDOUT} trend {options}"
    )
    expected_terms = {
        re.sub(r"I.*2\)", "t^2", k).replace("month", "season"): v
        for k, v in reference["coef"].items()
    }
    assert get_terms(output, sample="training") == approx_reference(expected_terms)
    assert filter_rows(output, "fits")[0]["adj_r2"] == approx_reference(reference["adj_r2"])
    assert filter_rows(output, "holdout")[0]["forecast"] == approx_reference(
        reference["first_forecast"]
    )
    assert {
        name: output["summary"][f"test_{name}"] for name in reference["test"]
    } == approx_reference(reference["test"])


def test_amtrak_residual_ar1_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "amtrak_residual_ar1", f"{TWO_LEVEL} arima"
    )
    estimates = get_terms(output, sample="training")
    assert estimates["residual_ar1"] == approx_reference(reference["ar1"])
    assert filter_rows(output, "fits")[0]["residual_loglik"] == approx_reference(
        reference["loglik"]
    )
    # These two have wider reference tolerances, since the likelihood is nearly flat in the mean.
    assert estimates["residual_mean"] == approx(reference["mean"], abs=0.5)
    trend_forecast = load_reference_values("reference")["amtrak_quadratic_season"]["values"][
        "first_forecast"
    ]
    assert filter_rows(output, "holdout")[0]["forecast"] - trend_forecast == approx(
        reference["forecast"], abs=0.2
    )


def test_amtrak_residual_smoothing_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "amtrak_residual_smoothing", f"{TWO_LEVEL} smoothing --alpha 0.2"
    )
    assert get_terms(output, sample="training")["residual_level"] == approx_reference(
        reference["ses"]
    )
    assert output["summary"]["test_rmse"] == approx_reference(reference["ses_test_rmse"])
    output = run_reference_check(
        "amtrak_residual_smoothing", f"{TWO_LEVEL} moving-average --window 12"
    )[0]
    assert get_terms(output, sample="training")["residual_mean"] == approx_reference(
        reference["trailing12"]
    )


def test_amtrak_holt_winters_matches_reference():
    method = "holt-winters --alpha 0.5 --beta 0.05 --gamma 0.2"
    output, reference, approx_reference = run_reference_check(
        "amtrak_holt_winters", f"{AMTRAK_HOLDOUT} {method}"
    )
    actual = get_terms(output, sample="training") | output["summary"]
    actual["first_forecast"] = filter_rows(output, "holdout")[0]["forecast"]
    assert {name: actual[name] for name in reference} == approx_reference(reference)


def test_amtrak_ets_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "amtrak_ets_maa", f"{AMTRAK_HOLDOUT} ets --ets MAA"
    )
    assert output["summary"]["test_rmse"] == approx_reference(reference["test_rmse"])


def test_amtrak_acf_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "amtrak_acf", f"acf {AMTRAK} --lags 12"
    )
    for name in reference:
        assert [row[name] for row in filter_rows(output, "autocorrelations")] == approx_reference(
            reference[name]
        )


def test_sp500_holt_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "sp500_holt", f"{CLOSING_PRICE_FORECAST} holt --alpha 0.2 --beta 0.05 --horizon 20"
    )
    actual = get_terms(output) | {
        "rmse20": filter_rows(output, "errors", steps=20, method="holt")[0]["rmse"]
    }
    assert {name: actual[name] for name in reference} == approx_reference(reference)


def test_sp500_time_varying_matches_reference():
    method = "time-varying --alpha 0.005 --horizon 5"
    output, reference, approx_reference = run_reference_check(
        "sp500_time_varying", f"{CLOSING_PRICE_FORECAST} {method}"
    )
    assert list(get_terms(output).values()) == approx_reference(reference["coef"])


def test_sp500_pattern_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "sp500_pattern_knn", f"{CLOSING_PRICE_FORECAST} pattern --horizon 1"
    )
    errors = {row["method"]: row for row in filter_rows(output, "errors")}
    assert errors["pattern"]["n"] == reference["forecasts"]
    assert errors["pattern"]["rmse"] == approx_reference(reference["rmse"])
    assert errors["moving-average"]["rmse"] == approx_reference(reference["rmse_mean_of_5"])
    assert errors["naive"]["rmse"] == approx_reference(reference["rmse_last_value"])


def test_markpound_garch_matches_reference():
    output, reference, approx_reference = run_reference_check(
        "markpound_garch", "volatility --time t --of ret"
    )
    assert get_terms(output) | {"loglik": output["summary"]["loglik"]} == approx_reference(
        reference
    )


def test_autocorrelations_match_nist_certified_values():
    certified = json.loads(get_real_data_path("reference/nist/certified.json").read_text())
    for name, reference in certified["univariate"].items():
        values = get_real_data_path(f"reference/nist/{reference['file']}").read_text().split()[1:]
        text = "t,y\n" + "".join(f"{t},{y}\n" for t, y in enumerate(values))
        (row,) = get_table_rows(
            "acf --time t --of y --lags 1 --block-bytes 9000", stdin=text.encode()
        )
        assert row["acf"] == approx(float(reference["acf1"]), rel=1e-10), name


@pytest.mark.parametrize("name", ["2016/indiv16.zip", "2020/indiv20.zip"])
def test_weekly_history_sums_to_the_group_totals(name):
    path = get_real_data_path(f"fec/{name}")
    weekly = "forecast --time date --every week --of amount --by state --method naive"
    output = get_json_result(weekly, path)
    totals = get_json_result("group-by --by state --of amount", path)
    cents = {}
    for row in filter_rows(output, "history"):
        cents[row["state"]] = cents.get(row["state"], 0) + round(100 * row["value"])
    assert cents == {row["state"]: round(100 * row["sum"]) for row in filter_rows(totals, "groups")}
    assert output["rows"] == totals["rows"]
