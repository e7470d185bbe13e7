"""Exponential smoothing: simple, Holt, Holt-Winters, and ETS by maximum likelihood.

statsmodels runs the recursions and fits. This module forecasts from the final states, because
statsmodels has no intervals for Holt-Winters, and simulates those of multiplicative ETS, which
is not deterministic.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
lazy from scipy.optimize import minimize
lazy from statsmodels.tools.sm_exceptions import ConvergenceWarning
lazy from statsmodels.tsa.exponential_smoothing.ets import ETSModel
lazy from statsmodels.tsa.holtwinters import ExponentialSmoothing

from foldstat.stats.timeseries.types import (
    Floats,
    ForecastSettings,
    Series,
    SeriesFit,
    SeriesFitError,
    build_point_estimates,
    compute_rms,
    lag_values,
)

# statsmodels' names for the smoothing constants and for the letters of an ETS code.
_PARAMETER_NAMES = {
    "alpha": "smoothing_level",
    "beta": "smoothing_trend",
    "gamma": "smoothing_seasonal",
}
_COMPONENT_TYPES = {"A": "add", "M": "mul", "N": None}


@dataclass
class SmoothingState:
    """The level, slope and seasonal states after a point. `seasons[0]` is for the next point."""

    level: float
    slope: float | None = None
    seasons: Floats = field(default_factory=lambda: np.zeros(0))
    is_multiplicative: bool = False

    def divide_by_scale(self, scale: float) -> Self:
        seasons = self.seasons if self.is_multiplicative else self.seasons / scale
        slope = None if self.slope is None else self.slope / scale
        return replace(self, level=self.level / scale, slope=slope, seasons=seasons)

    def compute_forecast(self, horizon: int, damping: float = 1) -> Floats:
        damped_steps = np.cumsum(damping ** np.arange(1.0, horizon + 1))
        trend = self.level + damped_steps * (self.slope or 0)
        seasons = np.resize(self.seasons, horizon)
        return np.asarray(trend * seasons if self.is_multiplicative else trend + seasons)

    def compute_standard_errors(
        self, horizon: int, parameters: Sequence[float], sigma: float, has_relative_errors: bool
    ) -> Floats:
        """Return the forecasts' standard errors; to first order if `is_multiplicative`.

        `parameters` are ETS's alpha, beta, gamma and phi. If `has_relative_errors`, `sigma` is a
        fraction of the forecast.
        """
        alpha, beta, gamma, phi = parameters
        lags = np.arange(1, horizon)
        is_same_season = lags % max(1, len(self.seasons)) == 0
        # The squared impulse response of the forecast to an error 1, 2, … steps earlier.
        squared_responses = (alpha + beta * np.cumsum(phi**lags) + gamma * is_same_season) ** 2
        factors = np.resize(self.seasons if self.is_multiplicative else 1.0, horizon)
        adjusted_forecast = self.compute_forecast(horizon, phi) / factors
        innovation_variances = (sigma / factors) ** 2
        state_variances = np.zeros(horizon)
        for step in range(horizon):
            state_variances[step] = squared_responses[:step] @ innovation_variances[:step][::-1]
            if has_relative_errors:
                second_moment = adjusted_forecast[step] ** 2 + state_variances[step]
                innovation_variances[step] = sigma**2 * second_moment
        return np.asarray(np.sqrt(state_variances + innovation_variances) * np.abs(factors))

    def build_model(self, y: Floats) -> Any:
        """Return a statsmodels model of `y` that starts from this state."""
        period = len(self.seasons) or None
        seasonal_type = "mul" if self.is_multiplicative else "add"
        return ExponentialSmoothing(
            y,
            trend=None if self.slope is None else "add",
            seasonal=seasonal_type if period else None,
            seasonal_periods=period,
            initialization_method="known",
            initial_level=self.level,
            initial_trend=self.slope,
            initial_seasonal=self.seasons if period else None,
        )


def run_smoothing(model: Any, constants: dict[str, float]) -> Any:
    """Run the recursion of `model` with fixed `constants`, and return statsmodels' result."""
    parameters = {_PARAMETER_NAMES[name]: value for name, value in constants.items()}
    return model.fit(optimized=False, **parameters)


def fit_simple_smoothing(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    series.require_length(3)
    return _fit_smoothing(series.y, 0, SmoothingState(series.y[0]), horizon, settings)


def fit_holt(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    series.require_length(4)
    return _fit_smoothing(series.y, 0, SmoothingState(series.y[0], 0.0), horizon, settings)


def fit_holt_winters(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    y = series.y
    period = settings.require_period()
    series.require_length(2 * period)
    if settings.multiplicative:
        _require_positive_values(y)
    level = y[:period].mean()
    slope = (y[period : 2 * period].mean() - level) / period
    seasons = y[:period] / level if settings.multiplicative else y[:period] - level
    initial_state = SmoothingState(level, slope, seasons, settings.multiplicative)
    return _fit_smoothing(y, period, initial_state, horizon, settings)


def _fit_smoothing(
    y: Floats, burn_in: int, initial_state: SmoothingState, horizon: int, settings: ForecastSettings
) -> SeriesFit:
    """Fit `y[burn_in:]`, starting from `initial_state`, the state after `burn_in` points."""
    scale = _compute_scale(y)
    period = len(initial_state.seasons)
    is_multiplicative = initial_state.is_multiplicative
    y = y[burn_in:] / scale
    initial_state = initial_state.divide_by_scale(scale)
    model = initial_state.build_model(y)
    names = ["alpha"]
    if initial_state.slope is not None:
        names.append("beta")
    if period:
        names.append("gamma")
    fixed = {name: value for name in names if (value := getattr(settings, name)) is not None}
    free_names = [name for name in names if name not in fixed]
    tuning_horizon = settings.horizon if settings.tune else 1

    def compute_fitted(result: Any, steps: int) -> Floats:
        """Return the forecast of each point from `steps` points earlier."""
        trend = lag_values(result.level + steps * result.trend, steps)
        if not burn_in:  # The first point only initialises the state.
            trend[: steps + 1] = np.nan
        if not period:
            return trend
        seasonal_lag = -(-steps // period) * period  # `steps` rounded up to whole periods.
        seasons = lag_values(np.append(initial_state.seasons, result.season), seasonal_lag)
        return trend * seasons[period:] if is_multiplicative else trend + seasons[period:]

    def compute_loss(free_values: Floats) -> float:
        result = run_smoothing(model, fixed | dict(zip(free_names, free_values, strict=True)))
        return compute_rms(y - compute_fitted(result, tuning_horizon))

    if not fixed and not settings.tune:
        result = _minimise_one_step_error(model)
    else:
        # statsmodels minimises only one-step errors, and bounds a free constant by a fixed one.
        tuned_values = _tune_constants(compute_loss, len(free_names))
        result = run_smoothing(model, fixed | dict(zip(free_names, tuned_values, strict=True)))
    constants = {name: float(result.params[_PARAMETER_NAMES[name]]) for name in names}
    seasons = np.append(initial_state.seasons, result.season)[len(y) :][:period]
    final_state = SmoothingState(result.level[-1], result.trend[-1], seasons, is_multiplicative)
    alpha, beta, gamma = (constants.get(name, 0.0) for name in _PARAMETER_NAMES)
    fitted = np.array(result.fittedvalues)
    if not burn_in:
        fitted[0] = np.nan
    sigma = compute_rms(y / fitted - 1 if is_multiplicative else y - fitted)
    standard_errors = final_state.compute_standard_errors(
        horizon, (alpha, alpha * beta, gamma, 1), sigma, is_multiplicative
    )
    states = {"level": final_state.level * scale}
    if initial_state.slope is not None:
        states["slope"] = result.trend[-1] * scale
    padding = np.full(burn_in, np.nan)
    return SeriesFit(
        forecast=final_state.compute_forecast(horizon) * scale,
        standard_errors=standard_errors * scale,
        fitted=np.append(padding, fitted) * scale,
        horizon_fitted=np.append(padding, compute_fitted(result, horizon)) * scale,
        coefficients=build_point_estimates(**constants, **states),
    )


def _minimise_one_step_error(model: Any) -> Any:
    """Return the least-squares fit of `model`.

    Raises `SeriesFitError` if no optimiser converges.
    """
    # Only with a trend does the loss often have several local minima, and need the grid search.
    for options in ({"use_brute": model.has_trend}, {"method": "Powell"}):
        result = model.fit(**options)
        if result.mle_retvals.success:
            return result
    raise SeriesFitError("the fit did not converge")


def _tune_constants(compute_loss: Callable[[Floats], float], constant_count: int) -> list[float]:
    """Return the constants in [0, 1] that minimise `compute_loss`.

    Raises `SeriesFitError` on failure.
    """
    if not constant_count:
        return []
    # Start from the best point of a coarse grid: the multi-step loss has several local minima.
    grid = map(np.array, itertools.product([0.02, 0.3, 0.9], repeat=constant_count))
    start = min(grid, key=compute_loss)
    if np.isnan(compute_loss(start)):
        raise SeriesFitError("too short to tune for this horizon")
    bounds = [(0, 1)] * constant_count
    result = minimize(compute_loss, start, bounds=bounds, method="SLSQP", tol=1e-10)
    if not result.success:
        raise SeriesFitError("the fit did not converge")
    return list(result.x)


def _maximise_likelihood(model: Any) -> Any:
    parameters = _optimise_parameters(model, None)
    if not 0.001 < parameters[0] < 0.999:
        # The first iterations can overshoot to a bound of alpha, and stop at a local maximum.
        with suppress(SeriesFitError):
            restarted = _optimise_parameters(model, np.append(0.5, parameters[1:]))
            return max(parameters, restarted, key=model.loglike)
    return parameters


def _optimise_parameters(model: Any, parameters: Floats | None) -> Any:
    """Return the ETS estimates, starting from `parameters`.

    Only the parameters are requested: a full result has a Hessian, which costs many iterations.
    Raises `SeriesFitError` after three attempts.
    """
    previous_log_likelihood = -np.inf
    for _ in range(3):
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", ConvergenceWarning)
            parameters = model.fit(parameters, disp=False, return_params=True, maxiter=2000)
        log_likelihood = model.loglike(parameters)
        has_converged = ConvergenceWarning not in {warning.category for warning in caught_warnings}
        # The line search also fails at the maximum, where a restart does not improve the fit.
        if has_converged or abs(log_likelihood - previous_log_likelihood) < 1e-3:
            return parameters
        previous_log_likelihood = log_likelihood
    raise SeriesFitError("the fit did not converge")


def fit_ets(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    code = settings.ets or ("AAA" if settings.season else "AAN")
    error, trend, season = (_COMPONENT_TYPES[letter] for letter in code.replace("D", ""))
    period = settings.require_period() if season else 0
    series.require_length(max(10, 2 * period))
    series.require_variation()
    if "M" in code:
        _require_positive_values(series.y)
    scale = _compute_scale(series.y)
    y = series.y / scale
    n = len(y)
    model = ETSModel(y, error, trend, "D" in code, season, period or None)
    parameters = _maximise_likelihood(model)
    fitted, states = (np.asarray(array) for array in model.smooth(parameters, return_raw=True))
    estimates = dict(zip(model.param_names, parameters, strict=True))
    names = _PARAMETER_NAMES | {"phi": "damping_trend"}
    constants = {name: estimates[key] for name, key in names.items() if key in estimates}
    alpha, beta, gamma = (constants.get(name, 0.0) for name in _PARAMETER_NAMES)
    phi = constants.get("phi", 1.0)
    # The columns of `states` are the level, then the slope and the season if the model has them.
    seasons = states[n - period :, -1] * (1 if season == "mul" else scale)
    slope = states[-1, 1] * scale if trend else None
    final_state = SmoothingState(states[-1, 0] * scale, slope, seasons, season == "mul")
    sigma = compute_rms(y / fitted - 1 if error == "mul" else (y - fitted) * scale)
    coefficients = build_point_estimates(**constants, level=final_state.level)
    if trend:
        coefficients |= build_point_estimates(slope=final_state.slope or 0)
    log_likelihood = model.loglike(parameters) - n * np.log(scale)
    return SeriesFit(
        forecast=final_state.compute_forecast(horizon, phi),
        standard_errors=final_state.compute_standard_errors(
            horizon, (alpha, beta, gamma, phi), sigma, error == "mul"
        ),
        fitted=fitted * scale,
        coefficients=coefficients,
        statistics=compute_information_criteria(log_likelihood, len(parameters) + 1, n),
    )


def compute_information_criteria(
    log_likelihood: float, parameter_count: int, n: int
) -> dict[str, float]:
    k = parameter_count
    aic = 2 * k - 2 * log_likelihood
    aicc = aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else np.nan
    bic = k * np.log(n) - 2 * log_likelihood
    return {"loglik": log_likelihood, "aic": aic, "aicc": aicc, "bic": bic}


def _compute_scale(y: Floats) -> float:
    """Return a divisor for `y`: the optimisers' step sizes and tolerances assume values near 1."""
    return float(y.std()) or 1.0


def _require_positive_values(y: Floats) -> None:
    if y.min() <= 0:
        raise SeriesFitError("a multiplicative model needs values above 0")
