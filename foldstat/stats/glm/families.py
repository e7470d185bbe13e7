"""The families of `glm`. Each defines a log-likelihood in one or more linear predictors."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
lazy from scipy.special import log_ndtr

from foldstat.reducers.groups import Floats
from foldstat.stats.glm.count_distributions import (
    apply_to_counts,
    compute_negative_binomial_log_pmf,
    compute_poisson_log_pmf,
)
from foldstat.stats.glm.derivatives import (
    ValueWithDerivatives,
    compute_log_complement,
    compute_log_sigmoid,
    compute_log_sum_exp,
)

type PredictorValues = list[Floats]  # For each linear predictor, its value in each row.


@dataclass
class LinearPredictor:
    """One linear predictor of a family.

    `role` selects its formula: the main formula plus the offset, the zero formula, or a constant.
    Model files store the values of `role`.
    """

    name: str
    role: Literal["main", "zero", "constant"]
    ratio_kind: str = ""  # "odds" or "rate", if the exponential of a coefficient is such a ratio.


class Family:
    """The base class, which is least squares: the normal family without its variance parameter.

    In the methods, `y` is the response and `eta` has the values of the linear predictors.
    """

    support_description = ""  # The valid response values, for error messages.

    def list_predictors(self) -> list[LinearPredictor]:
        return [LinearPredictor("", "main")]

    def is_outside_support(self, y: pl.Expr) -> pl.Expr:
        return pl.lit(False)

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        return ValueWithDerivatives(
            -0.5 * (y - eta[0]) ** 2, {0: y - eta[0]}, {(0, 0): -np.ones(len(y))}
        )

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        """Return each row's mean as `prediction`, and any other predicted columns."""
        return {"prediction": eta[0]}

    def get_initial_values(self, log_rate: float) -> list[float]:
        """Return a starting constant for each linear predictor.

        `log_rate` is the logarithm of the mean response per unit of exposure.
        """
        return [0.0]

    def compute_saturated_log_likelihood(self, y: Floats, eta: PredictorValues) -> Floats | None:
        """Return each row's log-likelihood in a perfect fit, or None if there is no deviance."""
        return None

    def compute_row_statistics(self, y: Floats, eta: PredictorValues) -> dict[str, Floats]:
        """Return the per-row values whose weighted means are passed to `summarise_fit`."""
        return {}

    def summarise_fit(
        self, means: dict[str, Any], total_weight: float, observations_per_df: float
    ) -> dict[str, Any]:
        """Return the family's summary entries, from the weighted `means` of its row statistics.

        `observations_per_df` is the number of observations per residual degree of freedom.
        """
        return {}


class BinaryFamily(Family):
    support_description = "0 or 1"

    def is_outside_support(self, y: pl.Expr) -> pl.Expr:
        return (y != 0) & (y != 1)

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        return {"prediction": np.exp(self.compute_log_likelihood(np.ones(len(eta[0])), eta).value)}

    def compute_saturated_log_likelihood(self, y: Floats, eta: PredictorValues) -> Floats:
        return np.zeros(len(y))

    def compute_row_statistics(self, y: Floats, eta: PredictorValues) -> dict[str, Floats]:
        return {"y": y}

    def summarise_fit(
        self, means: dict[str, Any], total_weight: float, observations_per_df: float
    ) -> dict[str, Any]:
        proportions = np.array([means["y"], 1 - means["y"]])
        return {"null_deviance": -2 * total_weight * _compute_x_log_x(proportions).sum()}


class Logit(BinaryFamily):
    def list_predictors(self) -> list[LinearPredictor]:
        return [LinearPredictor("", "main", "odds")]

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        return _compute_logit_log_likelihood(y, 0, eta[0])


class Probit(BinaryFamily):
    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        margin = ValueWithDerivatives.from_predictor(0, eta[0]) * (2 * y - 1)
        log_probability = log_ndtr(margin.value)
        inverse_mills = np.exp(-0.5 * (margin.value**2 + np.log(2 * np.pi)) - log_probability)
        return margin.apply_chain_rule(
            log_probability, inverse_mills, -inverse_mills * (inverse_mills + margin.value)
        )


class CountFamily(Family):
    support_description = "a count: a whole number from 0"

    def is_outside_support(self, y: pl.Expr) -> pl.Expr:
        return (y < 0) | (y != y.floor()) | (y > 2.0**53)

    def compute_row_statistics(self, y: Floats, eta: PredictorValues) -> dict[str, Floats]:
        return {
            "zeros_observed": (y == 0).astype(float),
            "zeros_expected": self.predict(eta)["p_zero"],
        }

    def summarise_fit(
        self, means: dict[str, Any], total_weight: float, observations_per_df: float
    ) -> dict[str, Any]:
        return {name: total_weight * means[name] for name in ("zeros_observed", "zeros_expected")}


class Poisson(CountFamily):
    def list_predictors(self) -> list[LinearPredictor]:
        return [LinearPredictor("", "main", "rate")]

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        return compute_poisson_log_pmf(y, eta[0])

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        mean = np.exp(eta[0])
        return {"prediction": mean, "p_zero": np.exp(-mean)}

    def get_initial_values(self, log_rate: float) -> list[float]:
        return [log_rate]

    def compute_saturated_log_likelihood(self, y: Floats, eta: PredictorValues) -> Floats:
        def compute_perfect_fit(counts: Floats) -> Floats:
            saturated_eta = [np.log(counts + 1e-300), *eta[1:]]
            return np.asarray(self.compute_log_likelihood(counts, saturated_eta).value)

        return apply_to_counts(compute_perfect_fit, y)

    def compute_row_statistics(self, y: Floats, eta: PredictorValues) -> dict[str, Floats]:
        mean = np.exp(eta[0])
        return super().compute_row_statistics(y, eta) | {
            "y": y,
            "y_log_y": apply_to_counts(_compute_x_log_x, y),
            "pearson": (y - mean) ** 2 / mean,
        }

    def summarise_fit(
        self, means: dict[str, Any], total_weight: float, observations_per_df: float
    ) -> dict[str, Any]:
        return {
            "null_deviance": 2 * total_weight * (means["y_log_y"] - _compute_x_log_x(means["y"])),
            "pearson_dispersion": means["pearson"] * observations_per_df,
        } | super().summarise_fit(means, total_weight, observations_per_df)


class NegativeBinomial(Poisson):
    def list_predictors(self) -> list[LinearPredictor]:
        return [*super().list_predictors(), LinearPredictor("alpha", "constant")]

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        return compute_negative_binomial_log_pmf(y, eta[0], np.exp(eta[1][0]))

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        mean = np.exp(eta[0])
        alpha = np.exp(eta[1])
        return {"prediction": mean, "p_zero": np.exp(-np.log1p(alpha * mean) / alpha)}

    def get_initial_values(self, log_rate: float) -> list[float]:
        return [log_rate, 0.0]

    # Poisson's null deviance and Pearson dispersion do not apply.
    compute_row_statistics = CountFamily.compute_row_statistics
    summarise_fit = CountFamily.summarise_fit


@dataclass
class Hurdle(CountFamily):
    """A logit model of y > 0, and the zero-truncated `count_family` for the positive counts."""

    count_family: Poisson

    def list_predictors(self) -> list[LinearPredictor]:
        return [*self.count_family.list_predictors(), LinearPredictor("positive", "zero", "odds")]

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        log_p_zero = self.count_family.compute_log_likelihood(np.zeros(len(y)), eta)
        truncated = self.count_family.compute_log_likelihood(y, eta) - compute_log_complement(
            log_p_zero
        )
        count_term: ValueWithDerivatives = truncated * (y > 0)
        return _compute_logit_log_likelihood(y > 0, len(eta) - 1, eta[-1]) + count_term

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        count_mean = self.count_family.predict(eta)["prediction"]
        p_positive = _compute_sigmoid(eta[-1])
        log_p_zero = self.count_family.compute_log_likelihood(np.zeros(len(p_positive)), eta).value
        p_count_positive = -np.expm1(log_p_zero)
        return {"prediction": p_positive * count_mean / p_count_positive, "p_zero": 1 - p_positive}

    def get_initial_values(self, log_rate: float) -> list[float]:
        return [*self.count_family.get_initial_values(log_rate), 0.0]


@dataclass
class ZeroInflated(CountFamily):
    """A logit model of being a structural zero, and `count_family` for the other rows."""

    count_family: Poisson

    def list_predictors(self) -> list[LinearPredictor]:
        return [*self.count_family.list_predictors(), LinearPredictor("inflation", "zero", "odds")]

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        count_term = self.count_family.compute_log_likelihood(y, eta)
        inflation_log_odds = ValueWithDerivatives.from_predictor(len(eta) - 1, eta[-1])
        zero_term: ValueWithDerivatives = compute_log_sigmoid(count_term - inflation_log_odds) * (
            y == 0
        )
        return compute_log_sigmoid(inflation_log_odds * -1.0) + count_term - zero_term

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        count_predictions = self.count_family.predict(eta)
        p_not_inflated = _compute_sigmoid(-eta[-1])
        return {
            "prediction": p_not_inflated * count_predictions["prediction"],
            "p_zero": 1 - p_not_inflated * (1 - count_predictions["p_zero"]),
        }

    def get_initial_values(self, log_rate: float) -> list[float]:
        return [*self.count_family.get_initial_values(log_rate), -1.0]


@dataclass
class LatentClass(CountFamily):
    """A mixture of `class_count` Poisson regressions.

    The linear predictors are the log mean of each class, followed by the log odds of each class
    after the first against the first.
    """

    class_count: int

    def list_predictors(self) -> list[LinearPredictor]:
        numbers = range(1, self.class_count + 1)
        log_means = [LinearPredictor(f"class {number}", "main", "rate") for number in numbers]
        log_odds = [
            LinearPredictor(f"share of class {number}", "constant") for number in numbers[1:]
        ]
        return log_means + log_odds

    def compute_log_likelihood(self, y: Floats, eta: PredictorValues) -> ValueWithDerivatives:
        return compute_log_sum_exp(self._compute_log_joint(y, eta))

    def predict(self, eta: PredictorValues) -> dict[str, Floats]:
        priors = np.exp([log_prior.value for log_prior in self._compute_log_priors(eta)])
        means = np.exp(eta[: self.class_count])
        return {"prediction": (priors * means).sum(0), "p_zero": (priors * np.exp(-means)).sum(0)}

    def get_initial_values(self, log_rate: float) -> list[float]:
        log_means = log_rate + np.linspace(-0.7, 0.7, self.class_count)
        log_odds = [0.0] * (self.class_count - 1)
        return [*log_means, *log_odds]

    def compute_posteriors(self, y: Floats, eta: PredictorValues) -> Floats:
        """Return P(class | y), with a row for each class and a column for each value of `y`."""
        log_joint = self._compute_log_joint(y, eta)
        log_marginal = compute_log_sum_exp(log_joint).value
        return np.asarray(np.exp([term.value for term in log_joint] - log_marginal))

    def _compute_log_priors(self, eta: PredictorValues) -> list[ValueWithDerivatives]:
        log_odds = [ValueWithDerivatives(np.zeros(len(eta[0])))]
        log_odds += [
            ValueWithDerivatives.from_predictor(i, eta[i])
            for i in range(self.class_count, len(eta))
        ]
        log_normaliser = compute_log_sum_exp(log_odds)
        return [class_log_odds - log_normaliser for class_log_odds in log_odds]

    def _compute_log_joint(self, y: Floats, eta: PredictorValues) -> list[ValueWithDerivatives]:
        """Return ln P(class, y) for each class."""
        return [
            log_prior + compute_poisson_log_pmf(y, eta[i], i)
            for i, log_prior in enumerate(self._compute_log_priors(eta))
        ]


FAMILIES: dict[str, Family] = {
    "linear": Family(),
    "logit": Logit(),
    "probit": Probit(),
    "poisson": Poisson(),
    "negbin": NegativeBinomial(),
    "hurdle-poisson": Hurdle(Poisson()),
    "hurdle-negbin": Hurdle(NegativeBinomial()),
    "zip": ZeroInflated(Poisson()),
    "zinb": ZeroInflated(NegativeBinomial()),
    "latent-class": LatentClass(2),
}


def get_family(name: str, class_count: int = 0) -> Family:
    """Return `FAMILIES[name]`, or a latent class family if `class_count` is not 0."""
    return LatentClass(class_count) if class_count else FAMILIES[name]


def _compute_logit_log_likelihood(
    y: Any, predictor_index: int, log_odds: Floats
) -> ValueWithDerivatives:
    predictor = ValueWithDerivatives.from_predictor(predictor_index, log_odds)
    return compute_log_sigmoid(predictor * (2.0 * y - 1))


def _compute_sigmoid(x: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _compute_x_log_x(x: Floats) -> Floats:
    return x * np.log(np.maximum(x, 1e-300))
