"""Least-squares forecasts: on time and season, or on lagged values."""

from dataclasses import replace

import numpy as np
lazy from statsmodels.regression.linear_model import OLS

from foldstat.stats.timeseries import arima, baselines, smoothing
from foldstat.stats.timeseries.types import (
    Floats,
    ForecastSettings,
    Series,
    SeriesFit,
    SeriesFitError,
    lag_values,
)

RESIDUAL_MODELS = {
    "arima": arima.fit_arima,
    "moving-average": baselines.fit_moving_average,
    "smoothing": smoothing.fit_simple_smoothing,
}


def fit_trend(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    """Fit a polynomial trend with seasonal indicators, then `settings.residuals` if it is set."""
    n = len(series.y)
    period = settings.season or 1
    columns = _build_trend_columns(n + horizon, 1 if settings.degree is None else settings.degree)
    series.require_length(len(columns) + period + 1)
    seasons = np.arange(n + horizon) % period
    for season in range(1, period):
        columns[f"season[{season + 1}]"] = (seasons == season).astype(np.float64)
    design = np.column_stack(list(columns.values()))
    fit = _fit_ols(design[:n], series.y, design[n:], list(columns))
    if not settings.residuals:
        return fit
    residual_settings = replace(settings, season=None, order=settings.order or (1, 0, 0))
    residuals = replace(series, y=series.y - fit.fitted)
    residual_fit = RESIDUAL_MODELS[settings.residuals](residuals, horizon, residual_settings)
    trend_variance = np.maximum(0, fit.standard_errors**2 - fit.statistics["sigma"] ** 2)
    coefficients = {f"residual_{name}": value for name, value in residual_fit.coefficients.items()}
    statistics = {f"residual_{name}": value for name, value in residual_fit.statistics.items()}
    return SeriesFit(
        fit.forecast + residual_fit.forecast,
        np.sqrt(trend_variance + residual_fit.standard_errors**2),
        fit.fitted + residual_fit.fitted,
        coefficients=fit.coefficients | coefficients,
        statistics=fit.statistics | statistics,
        degrees_of_freedom=fit.degrees_of_freedom,
    )


def fit_lagged_regression(series: Series, horizon: int, settings: ForecastSettings) -> SeriesFit:
    """Fit one regression per step of `horizon`, so that no future predictor values are needed."""
    names, design = build_lagged_design(series, settings)
    start = (settings.lags or 1) - 1
    series.require_length(start + horizon + len(names) + 1)
    fits = [
        _fit_ols(design[start:-step], series.y[start + step :], design[-1:], names)
        for step in range(1, horizon + 1)
    ]
    return replace(
        fits[-1],
        forecast=np.concatenate([fit.forecast for fit in fits]),
        standard_errors=np.concatenate([fit.standard_errors for fit in fits]),
        degrees_of_freedom=np.array([fit.degrees_of_freedom for fit in fits]),
        fitted=np.append(np.full(start + 1, np.nan), fits[0].fitted),
        horizon_fitted=np.append(np.full(start + horizon, np.nan), fits[-1].fitted),
    )


def build_lagged_design(series: Series, settings: ForecastSettings) -> tuple[list[str], Floats]:
    """Return the term names and a design matrix whose row i uses only data up to point i."""
    columns = _build_trend_columns(len(series.y), settings.degree or 0)
    for lag in range(settings.lags or 1):
        columns[f"value[-{lag}]" if lag else "value"] = lag_values(series.y, lag)
    return [*columns, *settings.predictors], np.column_stack([*columns.values(), series.x])


def _build_trend_columns(row_count: int, degree: int) -> dict[str, Floats]:
    t = np.arange(1.0, row_count + 1)
    names = ["Intercept", "t", "t^2", "t^3"]
    return {name: t**power for power, name in enumerate(names[: degree + 1])}


def _fit_ols(design: Floats, y: Floats, future_design: Floats, names: list[str]) -> SeriesFit:
    """Regress `y` on `design` and predict `future_design`.

    Raises `SeriesFitError` on an aliased term.
    """
    norms = np.linalg.norm(design, axis=0)
    scaled_design = design / np.where(norms > 0, norms, 1)
    is_aliased = np.abs(np.diag(np.linalg.qr(scaled_design, "r"))) < 1e-11
    if is_aliased.any():
        raise SeriesFitError(
            f"the term {names[is_aliased.argmax()]} is constant, or repeats other terms"
        )
    result = OLS(y, scaled_design, hasconst=True).fit()
    scaled_future = future_design / norms
    leverage = ((scaled_future @ result.normalized_cov_params) * scaled_future).sum(axis=1)
    estimates = zip(result.params / norms, result.bse / norms, strict=True)
    return SeriesFit(
        forecast=scaled_future @ result.params,
        standard_errors=np.sqrt(result.scale * (1 + leverage)),
        fitted=result.fittedvalues,
        coefficients=dict(zip(names, estimates, strict=True)),
        statistics={"adj_r2": result.rsquared_adj, "sigma": np.sqrt(result.scale)},
        degrees_of_freedom=result.df_resid,
    )
