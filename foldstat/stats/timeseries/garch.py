"""GARCH(1,1). arch computes the variance recursion, and this module the joint likelihood.

arch has no ARMA mean. It also holds the pre-sample variance fixed, which deviates from the
DEM/GBP benchmark: mu by 0.3% at best, and omega by 8% with arch's default backcast.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
lazy from arch.univariate import GARCH
lazy from scipy.optimize import minimize
lazy from scipy.signal import lfilter
lazy from statsmodels.tools.numdiff import approx_hess

from foldstat.stats.timeseries.smoothing import compute_information_criteria
from foldstat.stats.timeseries.types import Floats, Series, SeriesFitError

_MIN_POINTS = 50
_BOUND_MARGIN = 1e-6  # The minimum distance between a parameter and its bound.


class GarchModel:
    """An ARMA(p, q) mean with predictors `x`, and a GARCH(1,1) variance.

    A parameter vector holds mu, the slopes, the AR terms, the MA terms, omega, alpha and beta.
    """

    def __init__(self, y: Floats, x: Floats, p: int, q: int) -> None:
        self.y = y
        self.x = x
        self.p = p
        self.q = q
        self.process = GARCH()
        self._variance_bounds = np.tile([1e-12, np.inf], (len(y), 1))

    def compute_residuals(self, parameters: Floats) -> Floats:
        offsets = np.cumsum([1, self.x.shape[1], self.p, self.q])
        mu, slopes, ar, ma, _ = np.split(parameters, offsets)
        # Pre-sample values equal the series mean, and pre-sample residuals are 0.
        deviations = np.append(np.full(self.p, self.y.mean()), self.y) - mu
        ar_residuals = np.convolve(deviations, np.append(1, -ar), "valid") - self.x @ slopes
        return np.asarray(lfilter([1], np.append(1, ma), ar_residuals))

    def compute_variances(self, parameters: Floats, residuals: Floats) -> Floats:
        backcast = float(residuals @ residuals / len(residuals))
        variances = np.empty(len(residuals))
        self.process.compute_variance(
            parameters[-3:].copy(), residuals, variances, backcast, self._variance_bounds
        )
        return variances

    def compute_log_likelihood(self, parameters: Floats) -> float:
        residuals = self.compute_residuals(parameters)
        variances = self.compute_variances(parameters, residuals)
        return float(-0.5 * (np.log(2 * np.pi * variances) + residuals**2 / variances).sum())

    def maximise_likelihood(self) -> Floats:
        """Return the parameter estimates.

        Raises `SeriesFitError` if the predictors are collinear or fit `y` exactly, or no start
        converges.
        """

        def compute_loss(parameters: Floats) -> float:
            loss = -self.compute_log_likelihood(parameters) / len(self.y)
            return float(np.nan_to_num(loss, nan=1e9, posinf=1e9))

        design = np.column_stack([np.ones(len(self.y)), self.x])
        ols_estimates, _, rank, _ = np.linalg.lstsq(design, self.y)
        if rank < design.shape[1]:
            raise SeriesFitError("a predictor is constant, or repeats the others")
        variance = (self.y - design @ ols_estimates).var()
        if variance < 1e-20:
            raise SeriesFitError("the predictors leave no variation")
        mean_start = np.append(ols_estimates, np.zeros(self.p + self.q))
        starts = [
            np.append(mean_start, [variance * (1 - alpha - beta), alpha, beta])
            for alpha, beta in ((0.05, 0.9), (0.2, 0.5))
        ]
        bounds: list[Any] = [(None, None)] * len(ols_estimates)
        for order in (self.p, self.q):
            bounds += [(_BOUND_MARGIN - order, order - _BOUND_MARGIN)] * order
        arguments = {
            "bounds": [*bounds, (variance * 1e-9, 10 * variance), (0, 1), (0, 1)],
            "constraints": {
                "type": "ineq",
                "fun": lambda parameters: 1 - _BOUND_MARGIN - parameters[-2:].sum(),
            },
            "options": {"ftol": 1e-13, "maxiter": 500},
        }
        results = [minimize(compute_loss, start, method="SLSQP", **arguments) for start in starts]
        converged = [result for result in results if result.success]
        if not converged:
            raise SeriesFitError("the fit did not converge")
        return np.asarray(min(converged, key=lambda result: result.fun).x)

    def compute_standard_errors(self, parameters: Floats) -> Floats:
        """Return the standard errors of `parameters` from the observed information.

        All are NaN on a bound or where the likelihood is flat, since they are invalid there.
        """
        min_magnitudes = np.append(np.full(len(parameters) - 3, 0.1), [0, 0.1, 0.1])
        step_sizes = 1e-4 * np.maximum(np.abs(parameters), min_magnitudes)
        information = -approx_hess(parameters, self.compute_log_likelihood, step_sizes)
        alpha, beta = parameters[-2:]
        is_interior = min(alpha, beta, 1 - alpha - beta) > 10 * _BOUND_MARGIN
        if (
            is_interior
            and np.isfinite(information).all()
            and np.linalg.eigvalsh(information)[0] > 0
        ):
            return np.asarray(np.sqrt(np.diag(np.linalg.inv(information))))
        return np.full(len(parameters), np.nan)


def build_volatility_report(
    series: Series, predictors: list[str], arma: tuple[int, int], horizon: int, confidence: float
) -> dict[str, Any]:
    """Fit `series` and return the tables of `volatility`. Raises `SeriesFitError` if that fails."""
    series.require_length(_MIN_POINTS)
    series.require_variation()
    ar_order, ma_order = arma
    is_price_level = series.y.min() > 0 and np.corrcoef(series.y[1:], series.y[:-1])[0, 1] > 0.9
    if is_price_level and not (predictors or ar_order):
        raise SeriesFitError(
            "these look like prices; give their returns, or an AR term with --arma"
        )
    # The optimiser's step sizes and tolerances assume values near 1.
    scale = series.y.std()
    predictor_scales = np.abs(series.x).max(axis=0)
    predictor_scales[predictor_scales == 0] = 1
    model = GarchModel(series.y / scale, series.x / predictor_scales, ar_order, ma_order)
    parameters = model.maximise_likelihood()
    parameter_scales = np.concatenate(
        [[scale], scale / predictor_scales, np.ones(ar_order + ma_order), [scale**2, 1, 1]]
    )
    estimates = parameters * parameter_scales
    standard_errors = model.compute_standard_errors(parameters) * parameter_scales
    margins = NormalDist().inv_cdf((1 + confidence) / 2) * standard_errors
    ar_names = [f"ar{lag}" for lag in range(1, ar_order + 1)]
    ma_names = [f"ma{lag}" for lag in range(1, ma_order + 1)]
    residuals = model.compute_residuals(parameters)
    variances = model.compute_variances(parameters, residuals)
    omega, alpha, beta = parameters[-3:]
    variance_forecasts = [omega + alpha * residuals[-1] ** 2 + beta * variances[-1]]
    for _ in range(horizon - 1):
        variance_forecasts.append(omega + (alpha + beta) * variance_forecasts[-1])
    n = len(series.y)
    log_likelihood = model.compute_log_likelihood(parameters) - n * np.log(scale)
    statistics = compute_information_criteria(log_likelihood, len(parameters), n)
    return {
        "coefficients": {
            "term": ["mu", *predictors, *ar_names, *ma_names, "omega", "alpha", "beta"],
            "estimate": estimates,
            "std_error": standard_errors,
            "statistic": estimates / standard_errors,
            "p_value": [math.erfc(abs(z) / math.sqrt(2)) for z in estimates / standard_errors],
            "ci_low": estimates - margins,
            "ci_high": estimates + margins,
        },
        "forecasts": {
            "step": np.arange(1, horizon + 1),
            **_build_variance_columns(np.array(variance_forecasts) * scale**2),
        },
        "fits": [statistics | {"persistence": alpha + beta}],
        "history": {"residual": residuals * scale, **_build_variance_columns(variances * scale**2)},
    }


def _build_variance_columns(variances: Floats) -> dict[str, Floats]:
    return {"variance": variances, "volatility": np.sqrt(variances)}
