"""Per-row functions of the linear predictors, with their first and second derivatives.

Sums and the chain rule are implemented once here, so a family's code follows its formula.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class ValueWithDerivatives:
    """A value for each row, with its derivatives with respect to the linear predictors.

    >>> result = compute_log_sigmoid(ValueWithDerivatives.from_predictor(0, np.zeros(1)) * 2)
    >>> result.gradient[0].tolist(), result.hessian[0, 0].tolist()
    ([1.0], [-1.0])
    """

    value: Any
    gradient: dict[int, Any] = field(default_factory=dict)  # By predictor index.
    hessian: dict[tuple[int, int], Any] = field(default_factory=dict)  # By (i, j), with i <= j.

    @staticmethod
    def from_predictor(predictor_index: int, value: Any) -> ValueWithDerivatives:
        return ValueWithDerivatives(value, {predictor_index: 1.0})

    def __add__(self, other: ValueWithDerivatives) -> ValueWithDerivatives:
        gradient = _add_derivatives(self.gradient, other.gradient)
        hessian = _add_derivatives(self.hessian, other.hessian)
        return ValueWithDerivatives(self.value + other.value, gradient, hessian)

    def __sub__(self, other: ValueWithDerivatives) -> ValueWithDerivatives:
        return self + other * -1.0

    def __mul__(self, constant: Any) -> ValueWithDerivatives:
        gradient = _scale_derivatives(self.gradient, constant)
        hessian = _scale_derivatives(self.hessian, constant)
        return ValueWithDerivatives(self.value * constant, gradient, hessian)

    def apply_chain_rule(
        self, value: Any, first_derivative: Any, second_derivative: Any
    ) -> ValueWithDerivatives:
        """Return f(self), given the value and the two derivatives of f at `self.value`."""
        pairs = itertools.combinations_with_replacement(sorted(self.gradient), 2)
        outer = {
            (i, j): second_derivative * (self.gradient[i] * self.gradient[j]) for i, j in pairs
        }
        gradient = _scale_derivatives(self.gradient, first_derivative)
        hessian = _add_derivatives(outer, _scale_derivatives(self.hessian, first_derivative))
        return ValueWithDerivatives(value, gradient, hessian)


def compute_log_sigmoid(x: ValueWithDerivatives) -> ValueWithDerivatives:
    """Return ln 1/(1 + e⁻ˣ), without loss of precision in either tail."""
    exponential = np.exp(-np.abs(x.value))
    larger_probability = 1 / (1 + exponential)
    smaller_probability = exponential * larger_probability
    return x.apply_chain_rule(
        np.minimum(x.value, 0) - np.log1p(exponential),
        np.where(x.value > 0, smaller_probability, larger_probability),
        -smaller_probability * larger_probability,
    )


def compute_log_sum_exp(terms: list[ValueWithDerivatives]) -> ValueWithDerivatives:
    """Return ln Σ eˣ over the x in `terms`."""
    total = terms[0]
    for term in terms[1:]:
        total = total - compute_log_sigmoid(total - term)
    return total


def compute_log_complement(x: ValueWithDerivatives) -> ValueWithDerivatives:
    """Return ln (1 − eˣ)."""
    complement = -np.expm1(x.value)
    odds = np.exp(x.value) / complement
    return x.apply_chain_rule(np.log(complement), -odds, -odds / complement)


def _add_derivatives(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return left | {key: left[key] + value if key in left else value for key, value in right.items()}


def _scale_derivatives(derivatives: dict[Any, Any], factor: Any) -> dict[Any, Any]:
    return {key: value * factor for key, value in derivatives.items()}
