"""The result tables and summary of one maximum likelihood fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.reducers.groups import Floats
from foldstat.stats.glm.families import LatentClass, LinearPredictor
from foldstat.stats.glm.likelihood import ParameterVector, Specification
from foldstat.stats.glm.mle import Estimate, format_parameter_label
from foldstat.stats.linear.least_squares import build_coefficient_table


@dataclass
class GlmReport:
    model: Specification
    fit: Estimate
    confidence_level: float
    is_prevalence_model: bool = False  # Poisson, with a response of 0 and 1 and no offset.

    def get_ratio_kind(self, predictor: LinearPredictor) -> str:
        """Return "odds", "rate" or "prevalence", or "" if `predictor` has no ratios."""
        return "prevalence" if self.is_prevalence_model else predictor.ratio_kind

    def build_coefficient_table(self) -> pl.DataFrame:
        """Return the coefficients with their tests and intervals, followed by alpha, if any.

        alpha is estimated as its logarithm, so its interval is positive. It has no test.
        """
        table = self._build_parameter_table()
        alpha = table.filter(predictor="alpha").with_columns(
            pl.col("estimate", "ci_low", "ci_high").exp(),
            std_error=pl.col("std_error") * pl.col("estimate").exp(),
        )
        coefficients = table.filter(pl.col("role") != "constant")
        rows = pl.concat([coefficients, alpha.drop("statistic", "p_value")], how="diagonal")
        return rows.drop("predictor", "role", "kind")

    def build_ratio_table(self) -> pl.DataFrame:
        """Return the odds, rate or prevalence ratios, with their intervals and p-values."""
        rows = self._build_parameter_table().filter(
            pl.col("kind") != "", ~pl.col("term").str.ends_with("Intercept")
        )
        ratios = pl.col("estimate", "ci_low", "ci_high").exp()
        return rows.select("term", "kind", ratios, "p_value").rename({"estimate": "ratio"})

    def build_class_table(self) -> pl.DataFrame:
        """Return each latent class's share, with its standard error by the delta method."""
        class_count = self.model.classes
        shares = _compute_class_shares(self.fit.parameters.values, class_count)
        jacobian = (np.diag(shares) - np.outer(shares, shares))[:, 1:]
        log_odds_covariance = self.fit.covariance[1 - class_count :, 1 - class_count :]
        standard_errors = np.sqrt((jacobian @ log_odds_covariance @ jacobian.T).diagonal())
        return pl.DataFrame(
            {"class": range(1, class_count + 1), "share": shares, "std_error": standard_errors}
        )

    def build_summary(self, error_type: str) -> dict[str, Any]:
        """Return the goodness-of-fit statistics.

        If `error_type` is "classical", weights are frequencies. If it is "survey", they are scaled
        to a mean of 1, and `aic` is None, since the likelihood is that of no actual sample.
        """
        fit = self.fit
        model = self.model
        parameter_count = len(fit.parameters.values)
        total_weight = float(fit.totals["weight"])
        weight_scale = fit.n / total_weight if error_type == "survey" else 1.0
        has_frequency_weights = error_type == "classical" and total_weight != fit.n
        observation_count = total_weight if has_frequency_weights else fit.n
        aic = None if error_type == "survey" else 2 * parameter_count - 2 * fit.loglik
        summary = {"n": fit.n, "loglik": fit.loglik * weight_scale, "aic": aic}
        if "saturated" in fit.totals:
            deviance = 2 * weight_scale * (float(fit.totals["saturated"]) - fit.loglik)
            summary["deviance"] = max(0.0, deviance)
        means = {name: total / total_weight for name, total in fit.totals.items()}
        residual_df = observation_count - parameter_count
        observations_per_df = observation_count / residual_df if residual_df > 0 else np.nan
        summary |= model.family.summarise_fit(
            means, total_weight * weight_scale, observations_per_df
        )
        if model.offset or not model.formula.has_intercept:  # The null model is then not the mean.
            summary.pop("null_deviance", None)
        for log_alpha in self._build_parameter_table().filter(predictor="alpha")["estimate"]:
            summary["theta"] = np.exp(-log_alpha)
        df = fit.df if np.isfinite(fit.df) else max(0, residual_df)
        return summary | {"df_resid": df, "converged": True}

    def _build_parameter_table(self) -> pl.DataFrame:
        """Return a row for each parameter, with the name, role and ratio kind of its predictor."""
        fit = self.fit
        labels = []
        attributes = []
        for index, predictor in enumerate(self.model.predictors):
            for column_key in fit.parameters.column_keys[self.model.roles[index]]:
                labels.append(format_parameter_label(self.model, index, column_key))
                attributes.append((predictor.name, predictor.role, self.get_ratio_kind(predictor)))
        table = build_coefficient_table(
            labels, fit.parameters.values, fit.covariance, fit.df, self.confidence_level
        )
        return table.hstack(pl.DataFrame(attributes, ["predictor", "role", "kind"], orient="row"))


def sort_latent_classes(model: Specification, fit: Estimate) -> None:
    """Renumber the latent classes of `fit` by descending share, in place."""
    class_count = model.classes
    identity = np.eye(len(fit.parameters.values))
    order = np.argsort(-_compute_class_shares(fit.parameters.values, class_count), kind="stable")
    spans = fit.parameters.get_spans(model)
    log_odds = np.vstack([0 * identity[0], identity[1 - class_count :]])[order]
    transform = np.vstack([*(identity[spans[i]] for i in order), log_odds[1:] - log_odds[0]])
    fit.parameters = fit.parameters.replace_values(transform @ fit.parameters.values)
    fit.covariance = transform @ fit.covariance @ transform.T


def build_residual_table(
    model: Specification, parameters: ParameterVector, rows: pl.DataFrame
) -> pl.DataFrame:
    """Return each row's fitted value and residuals, and its latent class posteriors, if any."""
    family = model.family
    y = model.formula.compute_response(rows)
    _, eta = parameters.evaluate_predictors(model, rows)
    fitted = family.predict(eta)["prediction"]
    columns: dict[str, Any] = {"observed": y, "fitted": fitted, "residual": y - fitted}
    if (saturated := family.compute_saturated_log_likelihood(y, eta)) is not None:
        deviance = 2 * np.maximum(0, saturated - family.compute_log_likelihood(y, eta).value)
        columns["deviance_residual"] = np.sign(y - fitted) * np.sqrt(deviance)
    if isinstance(family, LatentClass):
        posteriors = family.compute_posteriors(y, eta)
        columns["class"] = posteriors.argmax(axis=0) + 1
        columns |= {f"p_class_{number}": values for number, values in enumerate(posteriors, 1)}
    return pl.DataFrame(columns)


def _compute_class_shares(parameter_values: Floats, class_count: int) -> Floats:
    """Return the shares, from the log odds that are the last `class_count - 1` parameters."""
    odds = np.exp([0, *parameter_values[1 - class_count :]])
    return np.asarray(odds / odds.sum())
