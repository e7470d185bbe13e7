"""Newton's method, one step at a time. The caller evaluates the log-likelihood.

It expects coordinates in which the norm of a step is the typical change in a linear predictor.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foldstat.reducers.groups import Floats

MAX_EVALUATIONS = 100
# The final step is applied too, so the estimates are accurate to about the square of its norm, and
# the standard errors to about its norm.
_STEP_TOLERANCE = 1e-6
_GAIN_TOLERANCE = 1e-8
_MIN_EIGENVALUE_RATIO = 1e-12
_MAX_STAGNANT_STEPS = 3


@dataclass
class NewtonSolver:
    """Evaluate at `trial` and call `record_evaluation`, for as long as `status` is "running".

    >>> solver = NewtonSolver(np.zeros(1), row_count=1, mean_weight=1.0)
    >>> while solver.status == "running":
    ...     x = solver.trial
    ...     solver.record_evaluation(float(2 * x[0] - np.exp(x[0])), 2 - np.exp(x), np.exp([x]))
    >>> solver.status, np.exp(solver.solution).round(9).tolist()
    ('converged', [2.0])
    """

    trial: Floats
    row_count: int
    mean_weight: float
    early_stop_gain: float = 0.0  # A smaller gain counts as convergence, for an approximate fit.
    status: Literal["running", "converged", "unbounded", "singular", "failed"] = "running"
    evaluation_count: int = 0
    loglik: float = -np.inf
    solution: Floats = field(init=False)  # The best parameters so far.
    # The step from `solution`. If "singular", the direction in which the likelihood is constant.
    step: Floats = field(init=False)
    covariance: Floats = field(init=False)  # The inverse of the information at `solution`.
    _slope: float = 0.0  # The directional derivative of the log-likelihood along `step`.
    _previous_norm: float = np.inf  # The norm of the last full Newton step.
    _stagnant_steps: int = 0  # Consecutive steps with negligible gain that did not shrink.

    def __post_init__(self) -> None:
        self.solution = self.trial
        self.step = np.zeros(len(self.trial))

    def record_evaluation(self, loglik: float, gradient: Floats, information: Floats) -> None:
        """Accept `trial` or backtrack, given the values there, then update `trial` and `status`."""
        self.evaluation_count += 1
        is_finite = np.isfinite(loglik) and np.isfinite(information).all()
        if is_finite and self._is_acceptable(loglik, gradient):
            self.solution = self.trial
            self.loglik = loglik
            self._compute_step(gradient, information)
        elif self._slope:  # Backtrack to the maximum of the interpolating parabola.
            fraction = self._slope / (2 * (self._slope + self.loglik - loglik)) if is_finite else 0
            fraction = min(0.5, max(0.1, fraction))
            self.step = self.step * fraction
            self._slope = self._slope * fraction
        else:
            self.status = "failed"
        self.trial = self.solution + self.step
        if self.status == "converged":
            self.solution = self.trial
            self.loglik = self.loglik + self._slope / 2
        elif self.status == "running" and self.evaluation_count >= MAX_EVALUATIONS:
            self.status = "failed"

    def _is_acceptable(self, loglik: float, gradient: Floats) -> bool:
        # Near the maximum, rounding error exceeds the gain in `loglik` long before it affects
        # `gradient`, so the tolerance is larger if the slope has at least halved.
        has_smaller_slope = abs(gradient @ self.step) <= 0.5 * self._slope
        tolerance = 1e-6 if has_smaller_slope else 1e-13
        return bool(loglik >= self.loglik - tolerance * abs(self.loglik))

    def _compute_step(self, gradient: Floats, information: Floats) -> None:
        """Set `step` and `covariance` for `solution`, and test for termination."""
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        # A mixture's log-likelihood is not concave everywhere. With absolute eigenvalues, every
        # step is still an ascent direction.
        min_curvature = _MIN_EIGENVALUE_RATIO * np.abs(eigenvalues).max() + 1e-300
        curvatures = np.maximum(np.abs(eigenvalues), min_curvature)
        self.covariance = (eigenvectors / curvatures) @ eigenvectors.T
        full_step = self.covariance @ gradient
        step_norm = float(np.linalg.norm(full_step))
        gain = float(gradient @ full_step) / self.mean_weight
        is_stagnant = (
            gain < max(1e-7, 1e-11 * self.row_count) and step_norm > self._previous_norm / 2
        )
        self._stagnant_steps = self._stagnant_steps + 1 if is_stagnant else 0
        self._previous_norm = step_norm
        max_norm = max(4.0, float(np.linalg.norm(self.solution)))
        self.step = full_step / max(1.0, step_norm / max_norm)
        self._slope = float(gradient @ self.step)
        is_concave = eigenvalues[0] > _MIN_EIGENVALUE_RATIO * eigenvalues[-1] and eigenvalues[0] > 0
        is_stationary = step_norm < _STEP_TOLERANCE and gain < _GAIN_TOLERANCE
        if is_concave and (is_stationary or gain < self.early_stop_gain):
            self.status = "converged"
        elif is_stationary:
            self.status = "singular"
            self.step = eigenvectors[:, 0]
        elif self._stagnant_steps >= _MAX_STAGNANT_STEPS:
            self.status = "unbounded"
