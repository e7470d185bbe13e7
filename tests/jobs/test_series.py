"""forecast, acf and volatility on synthetic series, against statsmodels, arch and numpy."""

import functools
import os
import sys
import time
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    build_arguments,
    get_json_result,
    get_table_rows,
    run_command,
)
from laws import create_merge_laws_test
from pytest import approx
from statsmodels.regression.linear_model import OLS, WLS
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.holtwinters import ExponentialSmoothing
from statsmodels.tsa.stattools import acf

from foldstat.core.column_names import VALUE
from foldstat.jobs.base.timeseries.aggregation import TIME
from foldstat.jobs.forecast import Forecast
from foldstat.stats.timeseries.methods import METHODS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::statsmodels")]

N = 48
HORIZON = 6
Z = 1.959963984540054  # The 0.975 quantile of the standard normal distribution.
T = np.arange(1.0, N + HORIZON + 1)
NOISE = np.random.default_rng(8).normal(size=(3, N))
Y = 50 + 0.5 * T[:N] + np.resize([6, -2, -7, 3], N) + NOISE[0].cumsum() + NOISE[1]
X = NOISE[2]
QUARTERS = [date(2010 + i // 4, 1 + i % 4 * 3, 1) for i in range(N)]
FORECAST, ACF, VOLATILITY = (f"{job} --time t --of y" for job in ("forecast", "acf", "volatility"))
VISITS = SAMPLES / "tables" / "visits.csv"


def encode_csv(**columns):
    return pl.DataFrame(columns).write_csv().encode()


def list_days(count, start=date(2024, 1, 1)):
    return [start + timedelta(day) for day in range(count)]


def run_forecast(options, y=Y, x=X):
    return get_json_result(
        f"{FORECAST} --horizon {HORIZON} {options}", stdin=encode_csv(t=QUARTERS, y=y, x=x)
    )


def get_column(output, name, field):
    return [row[field] for row in output["tables"][name]]


def get_terms(output, field="estimate"):
    return {row["term"]: row[field] for row in output["tables"]["coefficients"]}


def assert_forecasts(output, point_forecasts, low, high, rel=1e-9):
    for field, expected in {"forecast": point_forecasts, "ci_low": low, "ci_high": high}.items():
        assert get_column(output, "forecasts", field) == approx(list(expected), rel=rel), field


def assert_matches_least_squares(
    output, reference_fit, future_design, transform=lambda values: values
):
    """Assert that the forecasts and prediction intervals equal those of `reference_fit`."""
    expected = transform(reference_fit.get_prediction(future_design).summary_frame())
    assert_forecasts(output, expected["mean"], expected["obs_ci_lower"], expected["obs_ci_upper"])


@pytest.mark.parametrize(("method", "period"), [("naive", 1), ("seasonal-naive", 4)])
def test_naive_methods_are_random_walks(method, period):
    orders = {"order": (0, 1, 0)} if period == 1 else {"seasonal_order": (0, 1, 0, period)}
    variance = np.mean((Y[period:] - Y[:-period]) ** 2)
    expected = ARIMA(Y, **orders).filter([variance]).get_forecast(HORIZON)
    output = run_forecast(f"--method {method}")
    assert_forecasts(output, expected.predicted_mean, *expected.conf_int().T)
    assert get_column(output, "forecasts", "time")[:2] == ["2022-01-01", "2022-04-01"]


def test_mean_forecast_equals_intercept_only_regression():
    assert_matches_least_squares(
        run_forecast("--method mean"), OLS(Y, np.ones(N)).fit(), np.ones((HORIZON, 1))
    )


def test_moving_average_equals_rolling_mean():
    output = run_forecast("--method moving-average")
    means = pd.Series(Y).rolling(4).mean()
    rmse_by_step = [
        np.sqrt(((Y - means.shift(step)) ** 2).mean()) for step in range(1, HORIZON + 1)
    ]
    point_forecasts = np.full(HORIZON, Y[-4:].mean())
    margin = Z * np.maximum.accumulate(rmse_by_step)
    assert_forecasts(output, point_forecasts, point_forecasts - margin, point_forecasts + margin)
    centred = np.convolve(Y, np.array([1, 2, 2, 2, 1]) / 8, "valid")
    assert get_column(output, "history", "centred") == approx([None, None, *centred, None, None])


def build_smoothing_inputs(method, seasonal_type="add"):
    """Return the recursion's input and statsmodels settings with the documented initial state."""
    if method != "holt-winters":
        trend_settings = {"trend": "add", "initial_trend": 0.0} if method == "holt" else {}
        return Y, {"initial_level": Y[0], "initialization_method": "known", **trend_settings}
    level = Y[:4].mean()
    return Y[4:], {
        "trend": "add",
        "seasonal": seasonal_type,
        "seasonal_periods": 4,
        "initialization_method": "known",
        "initial_level": level,
        "initial_trend": (Y[4:8].mean() - level) / 4,
        "initial_seasonal": Y[:4] - level if seasonal_type == "add" else Y[:4] / level,
    }


@pytest.mark.parametrize(
    "options", ["smoothing", "holt", "holt-winters", "holt-winters --multiplicative"]
)
def test_smoothing_reaches_the_sse_of_statsmodels(options):
    y, settings = build_smoothing_inputs(options.split()[0], "mul" if " " in options else "add")
    expected = ExponentialSmoothing(y, **settings).fit()
    output = run_forecast(f"--method {options}")
    # Compare within one season only: beyond it, statsmodels omits the last seasonal update.
    assert get_column(output, "forecasts", "forecast")[:3] == approx(
        list(expected.forecast(3)), rel=1e-3
    )
    errors = output["tables"]["errors"][-2]
    assert errors["rmse"] ** 2 * errors["n"] == approx(expected.sse, rel=1e-4)


def test_holt_winters_finds_the_global_minimum():
    y = 200 + np.random.default_rng(17).normal(size=N).cumsum() + 9 * np.sin(T[:N] * np.pi / 6)
    level = y[:12].mean()
    model = ExponentialSmoothing(
        y,
        trend="add",
        seasonal="add",
        seasonal_periods=12,
        initialization_method="known",
        initial_level=level,
        initial_trend=(y[12:24].mean() - level) / 12,
        initial_seasonal=y[:12] - level,
    )
    expected = model.fit()
    assert model.fit(use_brute=False).sse > 1.05 * expected.sse  # A local minimum.
    output = run_forecast("--method holt-winters --season 12", y)
    assert get_column(output, "forecasts", "forecast") == approx(
        list(expected.forecast(HORIZON)), rel=1e-3
    )


def test_holt_finds_the_global_minimum():
    y = 100 + T[:N] / 2 + 30 * np.sin(T[:N] * np.pi / 6) + X
    initial_state = {"initialization_method": "known", "initial_level": y[0], "initial_trend": 0.0}
    expected = ExponentialSmoothing(y, trend="add", **initial_state).fit()
    output = run_forecast("--method holt", y)
    assert get_column(output, "forecasts", "forecast") == approx(
        list(expected.forecast(HORIZON)), rel=1e-3
    )


def test_holt_winters_intervals_equal_state_space_form():
    y, settings = build_smoothing_inputs("holt-winters")
    settings["initial_seasonal"] = list(settings["initial_seasonal"])
    reference_fit = ETSModel(pd.Series(y), **settings).smooth([0.5, 0.5 * 0.1, 0.2])
    expected = reference_fit.get_prediction(len(y), len(y) + HORIZON - 1).summary_frame()
    output = run_forecast("--method holt-winters --alpha 0.5 --beta 0.1 --gamma 0.2")
    assert_forecasts(output, expected["mean"], expected["pi_lower"], expected["pi_upper"])


def test_smoothing_parameters_of_zero_and_one_are_preserved():
    assert get_terms(run_forecast("--method smoothing --alpha 0"))["level"] == approx(Y[0])
    assert get_terms(run_forecast("--method holt --alpha 1 --beta 0")) == approx(
        {"alpha": 1, "beta": 0, "level": Y[-1], "slope": 0}
    )


def test_tuned_horizon_rmse_is_no_worse_than_grid_search():
    def compute_rmse(alpha):
        levels = pd.Series(Y).ewm(alpha=alpha, adjust=False).mean().to_numpy()
        return np.sqrt(np.mean((Y[HORIZON + 1 :] - levels[1:-HORIZON]) ** 2))

    output = run_forecast("--method smoothing --tune")
    assert output["tables"]["errors"][0]["rmse"] == approx(compute_rmse(get_terms(output)["alpha"]))
    assert (
        compute_rmse(get_terms(output)["alpha"])
        <= min(map(compute_rmse, np.linspace(0.02, 1, 50))) + 1e-9
    )


@pytest.mark.parametrize(
    ("form", "components", "rel"),
    [
        ("AAA", {"trend": "add", "seasonal": "add"}, 1e-3),
        ("ANA", {"seasonal": "add"}, 1e-3),
        ("ANN", {}, 1e-3),
        ("AAdN", {"trend": "add", "damped_trend": True}, 1e-3),
        ("MAM", {"error": "mul", "trend": "add", "seasonal": "mul"}, 1e-2),  # Simulated intervals.
    ],
)
def test_ets_equals_statsmodels(form, components, rel):
    model = ETSModel(pd.Series(Y), seasonal_periods=4, **components)
    fits = [model.fit([alpha, *model.start_params[1:]], disp=False) for alpha in (0.1, 0.7)]
    # With a single starting point, statsmodels can converge to a local maximum.
    reference_fit = max(fits, key=lambda fit: fit.llf)
    expected = reference_fit.get_prediction(
        N, N + HORIZON - 1, simulate_repetitions=20_000, rng=1
    ).summary_frame()
    output = run_forecast(f"--method ets --ets {form}")
    assert_forecasts(output, expected["mean"], expected["pi_lower"], expected["pi_upper"], rel)
    assert get_column(output, "fits", "aicc") == approx([reference_fit.aicc], abs=0.01)


@pytest.mark.parametrize(
    ("options", "orders"),
    [
        ("--order 1,0,0", {"order": (1, 0, 0)}),
        ("--order 0,1,0", {"order": (0, 1, 0)}),
        ("--order 2,1,0", {"order": (2, 1, 0)}),
        ("--order 0,1,1 --season 4", {"order": (0, 1, 1), "seasonal_order": (0, 1, 1, 4)}),
    ],
)
def test_arima_equals_statsmodels(options, orders):
    reference_fit = ARIMA(Y, **orders).fit()
    output = run_forecast(f"--method arima {options}")
    expected = reference_fit.get_forecast(HORIZON)
    assert_forecasts(output, expected.predicted_mean, *expected.conf_int().T, 1e-3)
    fit = output["tables"]["fits"][0]
    assert [fit["aic"], fit["aicc"], fit["bic"]] == approx(
        [reference_fit.aic, reference_fit.aicc, reference_fit.bic], abs=0.01
    )
    assert [row["std_error"] for row in output["tables"].get("coefficients", [])] == approx(
        list(reference_fit.bse[:-1]), rel=0.01
    )


def test_log_trend_with_season_equals_ols():
    design = np.column_stack([T**0, T, T**2, *(k == (T - 1) % 4 for k in (1, 2, 3))])
    reference_fit = OLS(np.log(Y), design[:N]).fit()
    output = run_forecast("--method trend --degree 2 --season 4 --log")
    assert_matches_least_squares(output, reference_fit, design[N:], np.exp)
    assert list(get_terms(output, "std_error").values()) == approx(list(reference_fit.bse))


def test_trend_adds_the_forecast_of_its_residuals():
    trend = np.polyval(np.polyfit(T[:N], Y, 1), T)
    expected = trend[N:] + ARIMA(Y - trend[:N], order=(1, 0, 0)).fit().forecast(HORIZON)
    output = run_forecast("--method trend --residuals arima")
    assert get_column(output, "forecasts", "forecast") == approx(list(expected), rel=1e-4)


def test_lagged_regression_fits_each_step():
    output = run_forecast("--method lagged --lags 2 --predictors x")
    design = np.column_stack([np.ones(N - 1), Y[1:], Y[:-1], X[1:]])
    for step, row in enumerate(output["tables"]["forecasts"], 1):
        reference_fit = OLS(Y[1 + step :], design[:-step]).fit()
        assert_matches_least_squares({"tables": {"forecasts": [row]}}, reference_fit, design[-1:])


def test_time_varying_equals_exponentially_weighted_least_squares():
    output = run_forecast("--method time-varying --alpha 0.2 --predictors x")
    design = np.column_stack([np.ones(N), Y, X])
    for step, actual in enumerate(get_column(output, "forecasts", "forecast"), 1):
        reference_fit = WLS(Y[step:], design[:-step], 0.8 ** np.arange(N - step)[::-1]).fit()
        assert actual == approx(reference_fit.params @ design[-1])


def test_pattern_forecast_equals_definition():
    output = run_forecast("--method pattern --window 3 --alpha 0.3")
    last_window = Y[-3:]
    for step, actual in enumerate(get_column(output, "forecasts", "forecast"), 1):
        candidates = [(Y[end - 3 : end], Y[end - 1 + step]) for end in range(3, N - step + 1)]
        candidates.sort(
            key=lambda pair: np.abs(
                pair[0] - pair[0].mean() - last_window + last_window.mean()
            ).sum()
        )
        offsets = [target - window.mean() for window, target in candidates]
        assert actual == approx(
            last_window.mean() + np.average(offsets, weights=0.7 ** np.arange(len(offsets)))
        )


def test_auto_selects_the_lowest_holdout_rmse():
    output = run_forecast("")
    rmse_by_method = {
        r["method"]: r["rmse"] for r in output["tables"]["errors"] if r["sample"] == "choice"
    }
    best_method = min(rmse_by_method, key=rmse_by_method.get)
    assert output["summary"]["method"] == best_method and len(rmse_by_method) == 7
    explicit_output = run_forecast(f"--method {best_method} --season 4 --holdout {HORIZON}")
    assert explicit_output["summary"]["test_rmse"] == approx(rmse_by_method[best_method])
    assert explicit_output["tables"]["forecasts"] == output["tables"]["forecasts"]


METHOD_VARIANTS = ["trend --log --residuals smoothing", "smoothing --tune", "lagged --predictors x"]


@pytest.mark.parametrize("method", [*METHODS, *METHOD_VARIANTS, "time-varying --predictors x"])
def test_forecasts_do_not_depend_on_holdout_values(method):
    def get_training_outputs(output):
        coefficients = [
            r for r in output["tables"].get("coefficients", []) if r["sample"] == "training"
        ]
        return coefficients, [
            get_column(output, "holdout", name) for name in ("forecast", "ci_low", "ci_high")
        ]

    options = f"--method {method} --holdout {HORIZON}"
    perturbation = (T[:N] > N - HORIZON) * 40 * X**2
    before = run_forecast(options)
    after = run_forecast(options, Y + perturbation, X + perturbation)
    assert get_training_outputs(after) == get_training_outputs(before)
    assert after["summary"]["test_rmse"] != before["summary"]["test_rmse"]


@pytest.mark.parametrize(
    "method",
    [
        *("naive", "seasonal-naive", "mean", "moving-average", "time-varying", "pattern"),
        "holt-winters --alpha 0.3 --beta 0.1 --gamma 0.2",
    ],
)
def test_fitted_values_without_estimated_parameters_use_only_earlier_points(method):
    outputs = [run_forecast(f"--method {method}", y) for y in (Y, Y + (T[:N] > 30) * 9)]
    before, after = (get_column(output, "history", "fitted") for output in outputs)
    assert after[31:] != approx(before[31:])
    assert_json_close(after[:31], before[:31], 1e-12)


@pytest.mark.parametrize("job", ["forecast --method holt-winters --holdout 12", "acf"])
def test_result_is_independent_of_row_order_and_block_size(job, tmp_path):
    command = f"{job} --time month --of visits --by site"
    path = tmp_path / "shuffled.csv"
    pl.read_csv(VISITS).sample(fraction=1, shuffle=True, seed=1).write_csv(path)
    assert get_json_result(f"{command} --block-bytes 400 --workers 3", path) == get_json_result(
        command, VISITS
    )


@functools.cache
def _build_weekly_job():
    job = Forecast(build_arguments("--time t --of y --every week --by key"))
    job.list_series_keys = lambda: ["key"]
    job.build_number_columns = lambda: {VALUE: None}
    return job


def _prepare_state(rows):
    times = pl.from_epoch(pl.col("x").cast(pl.Int64), "d").cast(pl.Datetime("us"))
    return _build_weekly_job().prepare(
        rows.select("key", times.alias(TIME), pl.col("y").alias(VALUE))
    )


test_merge_laws = create_merge_laws_test(
    _prepare_state,
    lambda state: {name: state[name].totals().sort(pl.all()).rows() for name in sorted(state)},
)
test_merge_laws = pytest.mark.slow(test_merge_laws)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("", [1, 3, 3, 8, 9]),
        ("--combine sum", [1, 6, 0, 8, 9]),
        ("--gaps zero", [1, 3, 0, 8, 9]),
        ("--gaps skip", [1, 3, 8, 9]),
    ],
)
def test_gaps_and_repeated_times_follow_options(options, values):
    text = encode_csv(t=[2005, 2002, 2001, 2004, 2002, None, 2003], y=[9, 2, 1, 8, 4, 7, None])
    outcome = run_command(f"{FORECAST} --method naive --format json {options}", stdin=text)
    output = outcome.json
    assert get_column(output, "history", "value") == values
    assert (output["summary"]["gaps"], output["summary"]["repeated"]) == (1, 1)
    assert output["rows"]["skipped"] == {"missing": 1, "no time": 1} and output["rows"]["used"] == 5
    assert "Steps with no row: 1" in outcome.err and "Repeated times: 1" in outcome.err
    assert get_column(output, "forecasts", "time")[0] == 2006


def test_imputed_value_is_not_scored():
    text = encode_csv(t=[1, 2, 3, 4, 6], y=[1, 2, 3, 4, 7])
    assert (
        get_json_result(f"{FORECAST} --method naive --holdout 2", stdin=text)["summary"][
            "test_rmse"
        ]
        == 3
    )


def test_a_holiday_does_not_shift_the_week():
    business_days = [day for day in list_days(26) if day.weekday() < 5 and day.day != 24]
    text = encode_csv(t=business_days, y=[day.weekday() for day in business_days])
    rows = get_table_rows(f"{FORECAST} --method seasonal-naive --horizon 5", stdin=text)
    assert [row["forecast"] for row in rows] == [0, 1, 1, 3, 4]
    assert (rows[0]["time"], rows[-1]["time"]) == ("2024-01-29", "2024-02-02")
    assert "give --season" in assert_command_fails(
        65, f"{FORECAST} --method seasonal-naive --gaps skip", stdin=text
    )


@pytest.mark.parametrize(
    ("day_count", "options", "first_forecast"),
    [
        (30, "", ("2024-01-29", 7)),
        (30, "--keep-partial", ("2024-02-05", 2)),
        (35, "", ("2024-02-05", 7)),
    ],
)
def test_a_partial_last_period_is_counted_but_not_fitted(day_count, options, first_forecast):
    command = f"forecast --time t --every week --method naive --holdout 1 {options}"
    output = get_json_result(command, stdin=encode_csv(t=list_days(day_count)))
    assert (
        get_column(output, "forecasts", "time")[0],
        get_column(output, "forecasts", "forecast")[0],
    ) == first_forecast
    assert sum(get_column(output, "history", "value")) == day_count
    assert get_column(output, "holdout", "actual") == [first_forecast[1]]
    assert get_column(output, "holdout", "time") == [
        str(date.fromisoformat(first_forecast[0]) - timedelta(7))
    ]


@pytest.mark.parametrize(
    ("every", "times"),
    [
        ("week", [day for day in list_days(26) if day.weekday() < 5]),
        ("month", [date(2024, month, 1) for month in (1, 2, 3)]),
        ("year", QUARTERS),
        ("day", [datetime(2024, 1, day, hour) for day in (1, 2, 3) for hour in range(9, 17)]),
    ],
)
def test_period_is_complete_when_no_further_row_is_expected(every, times):
    output = get_json_result(
        f"forecast --time t --every {every} --method naive", stdin=encode_csv(t=times)
    )
    assert get_column(output, "forecasts", "time")[0] > get_column(output, "history", "time")[-1]


@pytest.mark.parametrize(
    ("extra_times", "outlier_count"),
    [
        ([date(1924, 3, 1), date(2042, 3, 1)], 2),
        ([date(2024, 9, 1)], 1),  # Sparse, and after the last regular date.
        ([date(2023, 9, 1)], 0),  # Early, but within the delay of a late report.
        ([date(2024, 5, 1)] * 20, 0),  # The usual row count, after a gap.
    ],
)
def test_only_isolated_times_are_skipped_as_outliers(extra_times, outlier_count):
    times = list_days(105) * 20 + extra_times
    command = f"{FORECAST} --every day --method naive"
    text = encode_csv(t=times, y=[5] * len(times))
    output = get_json_result(command, stdin=text)
    assert output["rows"]["skipped"].get("stray time", 0) == outlier_count
    assert output["summary"]["left_out"] == 5 * outlier_count
    assert sum(get_column(output, "history", "value")) == 5 * (len(times) - outlier_count)
    assert get_json_result(f"{command} --keep-strays", stdin=text)["rows"]["used"] == len(times)


def test_failed_series_are_listed_and_the_rest_are_fitted(monkeypatch):
    fit = ARIMA.fit

    def fit_with_iteration_limit(model, *arguments, method_kwargs, **kwargs):
        overrides = {"maxiter": 1} if model.nobs == 30 else {}
        return fit(model, *arguments, method_kwargs=method_kwargs | overrides, **kwargs)

    monkeypatch.setattr(ARIMA, "fit", fit_with_iteration_limit)
    series = {"flat": [3.0] * 20, "good": Y, "hard": Y[:30], "short": Y[:2]}
    rows = [(key, t, y) for key, values in series.items() for t, y in enumerate(values)]
    text = encode_csv(**dict(zip(["key", "t", "y"], zip(*rows, strict=True), strict=True)))
    outcome = run_command(f"{FORECAST} --by key --method arima --format json", stdin=text)
    assert set(get_column(outcome.json, "forecasts", "key")) == {"good"}
    assert [tuple(row.values()) for row in outcome.json["tables"]["failed"]] == [
        ("flat", "its values are all the same"),
        ("hard", "the fit did not converge"),
        ("short", "too short: 2 points to fit, and 7 are needed"),
    ]
    assert "No result for 3 of 4 series" in outcome.err


def test_ets_reports_non_convergence(monkeypatch):
    fit = ETSModel.fit
    monkeypatch.setattr(
        ETSModel, "fit", lambda *args, **kwargs: fit(*args, **kwargs | {"maxiter": 1})
    )
    text = encode_csv(t=QUARTERS, y=Y)
    assert "did not converge" in assert_command_fails(
        65, f"{FORECAST} --method ets --season 4", stdin=text
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_forecasts_or_lists_each_degenerate_series(method):
    series = [Y, Y[:1], Y[:2], Y[:5], np.zeros(12), np.full(12, 7.0), T[:12]]
    text = encode_csv(
        key=np.repeat(range(len(series)), list(map(len, series))),
        t=[day for y in series for day in QUARTERS[: len(y)]],
        y=np.concatenate(series),
    )
    output = get_json_result(f"{FORECAST} --by key --method {method} --horizon 1", stdin=text)
    keys = get_column(output, "forecasts", "key") + get_column(output, "failed", "key")
    assert sorted(map(int, keys)) == list(range(len(series)))
    assert None not in get_column(output, "forecasts", "forecast")
    assert not [
        reason for reason in get_column(output, "failed", "reason") if "fit failed" in reason
    ]


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d"],
)
def test_common_date_formats_are_inferred(date_format):
    text = encode_csv(t=[day.strftime(date_format) for day in list_days(20)], y=Y[:20])
    assert get_table_rows(f"{FORECAST} --method naive", stdin=text)[0]["time"] == "2024-01-21"


@pytest.mark.parametrize(
    ("times", "next_time"),
    [
        (["Oct 2023", "Nov 2023", "Dec 2023"], "2024-01-01"),
        (["2023-10", "2023-11", "2023-12"], "2024-01-01"),
        (["2023-11-30", "2023-12-31", "2024-01-31"], "2024-02-29"),
        (["2024-01-01 22:00", "2024-01-01 22:30", "2024-01-01 23:00"], "2024-01-01 23:30:00"),
        (["0.1", "0.2", "0.3"], 0.4),
        (["2024-01-01", "2024-01-02", "2024-03-07"], None),
    ],
)
def test_frequency_is_inferred_from_the_times(times, next_time):
    text = encode_csv(t=times, y=[1, 2, 3])
    assert get_table_rows(f"{FORECAST} --method naive", stdin=text)[0]["time"] == next_time


def test_day_month_order_is_inferred_from_all_rows():
    times = [f"{day:02}/01/2024" for day in range(1, 13) for _ in range(100)]
    command = "forecast --time t --every day --method naive"
    text = encode_csv(t=times)
    assert "--date-format '%d/%m/%Y'" in assert_command_fails(65, command, stdin=text)
    assert (
        get_table_rows(f"{command} --date-format %d/%m/%Y", stdin=text)[0]["time"] == "2024-01-13"
    )
    assert get_table_rows(command, stdin=text + b"13/01/2024\n")[0]["time"] == "2024-01-14"
    assert "mixes forms" in assert_command_fails(
        65, command, stdin=text + b"13/01/2024\n01/14/2024\n"
    )
    assert "1202" in assert_command_fails(65, command, stdin=text + b"soon\n")


@pytest.mark.parametrize(
    ("options", "rejected_option"),
    [
        ("naive --alpha 0.2", "--alpha"),
        ("auto --order 1,0,0", "--order"),
        ("smoothing --beta 0", "--beta"),
        ("holt --season 4", "--season"),
        ("ets --ets AAN --season 4", "--season"),
        ("moving-average --window 3 --season 4", "--season"),
        ("trend --residuals smoothing --window 3", "--window"),
        ("smoothing --alpha 0.2 --tune", "--tune"),
        ("arima --predictors x", "--predictors"),
        ("naive --keep-partial", "--keep-partial"),
    ],
)
def test_inapplicable_option_is_rejected(options, rejected_option):
    assert rejected_option in assert_command_fails(
        2, f"{FORECAST} --method {options}", stdin=encode_csv(t=QUARTERS, y=Y, x=X)
    )


def test_missing_extra_fails_only_the_methods_that_need_it(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("statsmodels.")]:
        monkeypatch.setitem(sys.modules, name, None)
    for name in ("statsmodels", "arch", "joblib"):
        monkeypatch.setitem(sys.modules, name, None)
    text = encode_csv(t=QUARTERS, y=Y)
    for command in (FORECAST, f"{FORECAST} --method arima", VOLATILITY):
        assert "pip install '.[models]'" in assert_command_fails(1, command, stdin=text)
    builtin_commands = [
        f"{FORECAST} --method {name}" for name, method in METHODS.items() if not method.needs_extra
    ]
    assert all(get_table_rows(command, stdin=text) for command in (ACF, *builtin_commands))


@pytest.mark.parametrize("gaps", [[], [3, 4, 17, 30]])
def test_acf_excludes_pairs_with_gaps(gaps):
    y = np.where(np.isin(range(N), gaps), np.nan, Y)
    output = get_json_result(
        f"{ACF} --lags 9", stdin=encode_csv(t=np.delete(T[:N], gaps), y=np.delete(Y, gaps))
    )
    for name in ("acf", "acf_adjusted"):
        expected = acf(y, adjusted=name != "acf", nlags=9, missing="conservative")[1:]
        assert get_column(output, "autocorrelations", name) == approx(list(expected))
    assert get_column(output, "autocorrelations", "band")[0] == approx(
        1.96 / np.sqrt(N - len(gaps))
    )


def test_garch_agrees_with_arch():
    from arch import arch_model

    path = SAMPLES / "tables" / "prices.csv"
    y = pl.read_csv(path)["return"].to_numpy()
    reference_fit = arch_model(y).fit(disp="off", backcast=y.var(), cov_type="classic", tol=1e-12)
    # Weekends must not be filled with zero returns, even with --every day.
    output = get_json_result("volatility --time date --of return --every day --horizon 5", path)
    assert list(get_terms(output).values()) == approx(list(reference_fit.params), abs=1e-3)
    assert list(get_terms(output, "std_error").values()) == approx(
        list(reference_fit.std_err), rel=1e-2
    )
    assert output["summary"]["aic"] == approx(reference_fit.aic, abs=0.01)
    assert get_column(output, "history", "volatility") == approx(
        list(reference_fit.conditional_volatility), 1e-3
    )
    expected = reference_fit.forecast(horizon=5).variance.iloc[-1]
    assert get_column(output, "forecasts", "variance") == approx(list(expected), rel=1e-3)
    assert 0 < get_terms(output, "p_value")["beta"] < 1e-50
    assert "look like prices" in assert_command_fails(65, "volatility --time date --of close", path)


@pytest.mark.parametrize("arma", [{}, {"ar1": 0.6, "ma1": -0.7}])
def test_garch_recovers_simulated_parameters(arma):
    rng = np.random.default_rng(7)
    y = [1.0]
    shock = 0.0
    variance = 3.0
    for predictor in (x := rng.uniform(size=5000)):
        arma_term = arma.get("ar1", 0) * (y[-1] - 1) + arma.get("ma1", 0) * shock
        variance = 0.3 + 0.4 * shock**2 + 0.5 * variance
        shock = rng.normal(0, variance**0.5)
        y.append(1 + 3 * predictor + arma_term + shock)
    arma_option = "--arma 1,1" if arma else ""
    command = f"{VOLATILITY} --predictors x {arma_option}"
    rows = get_table_rows(command, stdin=encode_csv(t=range(5000), y=y[1:], x=x))
    true_parameters = {"mu": 1, "x": 3, **arma, "omega": 0.3, "alpha": 0.4, "beta": 0.5}
    assert [row["term"] for row in rows] == list(true_parameters)
    for row in rows:
        assert abs(row["estimate"] - true_parameters[row["term"]]) < 3 * row["std_error"] < 0.5, row


@pytest.mark.parametrize(
    ("command", "label"),
    [
        ("forecast --method naive --holdout 12 --horizon 1", "holdout forecast"),
        ("acf", "Autocorrelation of visits"),
        ("volatility --where \"site = 'museum'\"", "Standard deviation of visits"),
    ],
)
def test_charts_contain_their_labels(command, label, tmp_path):
    path = tmp_path / "chart.svg"
    get_json_result(f"{command} --time month --of visits --by site --plot", path, VISITS)
    assert f">{label}<" in path.read_text() and ">museum<" in path.read_text()


def test_fits_run_in_worker_processes_with_one_blas_thread_each(monkeypatch, tmp_path):
    def analyse_and_record_threads(series, analysis):
        from threadpoolctl import threadpool_info

        report = analysis(series)
        thread_count = max(pool["num_threads"] for pool in threadpool_info())
        (tmp_path / f"{os.getpid()} {thread_count}").touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)  # Stop the first worker from consuming every batch.
        return report

    command = "forecast --time month --of visits --by site"
    analysis = Forecast.create_analysis
    expected = get_json_result(command, VISITS)
    monkeypatch.setattr(Forecast, "estimate_seconds", lambda job: 10)
    monkeypatch.setattr(
        Forecast,
        "create_analysis",
        lambda *args: functools.partial(analyse_and_record_threads, analysis=analysis(*args)),
    )
    assert_json_close(get_json_result(f"{command} --workers 2", VISITS), expected)
    thread_counts_by_pid = dict(path.name.split() for path in tmp_path.iterdir())
    assert (
        list(thread_counts_by_pid.values()) == ["1", "1"]
        and str(os.getpid()) not in thread_counts_by_pid
    )
