"""ARIMA by exact Gaussian likelihood."""

from typing import Any

import numpy as np
lazy from statsmodels.tsa.arima.model import ARIMA

from foldstat.stats.timeseries.smoothing import compute_information_criteria
from foldstat.stats.timeseries.types import ForecastSettings, Series, SeriesFit, SeriesFitError


def fit_arima(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    order = settings.order or (1, 1, 1)
    p, d, q = order
    seasonal_p = seasonal_d = seasonal_q = period = 0
    if settings.seasonal_order or settings.season:
        seasonal_p, seasonal_d, seasonal_q = settings.seasonal_order or (0, 1, 1)
        period = settings.require_period()
    burn_in = d + seasonal_d * period  # The number of points consumed by differencing.
    series.require_length(burn_in + p + q + (seasonal_p + seasonal_q) * period + 4)
    series.require_variation()
    # The optimiser's step sizes and the filter's diffuse initialisation assume values near 0
    # with differences near 1.
    centre = series.y.mean()
    scale = np.diff(series.y).std() or series.y.std()
    y = (series.y - centre) / scale
    model = ARIMA(y, order=order, seasonal_order=(seasonal_p, seasonal_d, seasonal_q, period))
    if model.k_params > 1:
        # Concentrating the variance out saves the optimiser one parameter. The scores of that
        # likelihood give wrong standard errors, so the results come from the full model.
        concentrated = _maximise_likelihood(model.clone(y, concentrate_scale=True))
        result = model.filter(np.append(concentrated.params, concentrated.scale))
    else:
        result = model.filter(_maximise_likelihood(model).params)
    coefficients = {}
    for name, estimate, error in zip(model.param_names, result.params, result.bse, strict=True):
        if name == "const":
            coefficients["mean"] = (centre + estimate * scale, error * scale)
        elif name != "sigma2":
            coefficients[name.replace(".S.L", "_season").replace(".L", "")] = (estimate, error)
    n = len(y) - burn_in
    log_likelihood = result.llf - n * np.log(scale)
    statistics = compute_information_criteria(log_likelihood, len(coefficients) + 1, n)
    statistics["sigma"] = np.sqrt(result.params[-1]) * scale
    prediction = result.get_forecast(horizon)
    fitted = centre + result.fittedvalues * scale
    fitted[:burn_in] = np.nan
    return SeriesFit(
        centre + prediction.predicted_mean * scale,
        prediction.se_mean * scale,
        fitted,
        coefficients=coefficients,
        statistics=statistics,
    )


def _maximise_likelihood(model: Any) -> Any:
    """Fit `model` by the default optimiser, then Nelder-Mead.

    Raises `SeriesFitError` if both fail.
    """
    start_parameters = None
    for options in ({"maxiter": 200}, {"method": "nm", "maxiter": 1000, "disp": 0}):
        result = model.fit(
            start_parameters, method_kwargs=options, cov_type="none", low_memory=True
        )
        if result.mle_retvals["converged"]:
            return result
        start_parameters = result.params
    raise SeriesFitError("the fit did not converge")
