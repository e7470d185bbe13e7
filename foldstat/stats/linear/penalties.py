"""Ridge, lasso and elastic net, computed from a merged QR factor without access to the rows.

They minimise RSS/(2n) + λ[l1_ratio·Σ|β| + (1 − l1_ratio)·Σβ²/2] over standardised columns.
"""

from collections.abc import Sequence

import numpy as np

from foldstat.core.errors import InputError
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor, compute_r_factor
from foldstat.stats.formula.formula import INTERCEPT, RESPONSE, DesignColumnKey
from foldstat.stats.linear.least_squares import PIVOT_TOLERANCE

_LAMBDA_GRID_SIZE = 61
_MAX_ITERATIONS = 2000
_RELATIVE_TOLERANCE = 1e-11


class ElasticNetProblem:
    """The normal equations of columns standardised to mean 0 and variance 1.

    The first of `column_keys` must be INTERCEPT.
    """

    def __init__(self, qr_factor: QRFactor, column_keys: Sequence[DesignColumnKey]) -> None:
        assert column_keys[0] == INTERCEPT
        r = compute_r_factor(qr_factor.select_columns([*column_keys, RESPONSE]))
        r /= r[0, 0]  # The first row now has the means, and the other rows the deviations.
        self.means = r[0, 1:]  # The response's mean is last.
        x = r[1:, 1:-1]
        y = r[1:, -1]
        deviations = np.linalg.norm(x, axis=0)
        has_variance = deviations > PIVOT_TOLERANCE * np.abs(self.means[:-1])
        # An infinite scale keeps the coefficient of a constant column at 0.
        self.scale = np.where(has_variance, deviations, np.inf)
        x = x / self.scale
        self.gram = x.T @ x + np.diag(~has_variance)
        self.xty = x.T @ y

    def build_lambda_grid(self, l1_ratio: float) -> Floats:
        """Return descending values of λ. The first makes every slope 0, or for ridge nearly 0."""
        if not l1_ratio:
            return np.geomspace(1e2, 1e-4, _LAMBDA_GRID_SIZE)
        max_lambda = np.abs(self.xty).max(initial=0) / l1_ratio * (1 + 1e-9) or 1.0
        return np.geomspace(max_lambda, max_lambda * 1e-4, _LAMBDA_GRID_SIZE)

    def compute_path(self, l1_ratio: float, lambdas: Floats) -> Floats:
        """Return a row of standardised slopes for each λ, warm-starting from the previous one."""
        path = [np.zeros(len(self.xty))]
        for penalty in lambdas:
            gram = self.gram + penalty * (1 - l1_ratio) * np.eye(len(self.gram))
            path.append(_solve_lasso(gram, self.xty, penalty * l1_ratio, path[-1].copy()))
        return np.array(path[1:])

    def unstandardise_path(self, path: Floats) -> Floats:
        """Return the coefficients of `path` for the original columns, with the intercept first."""
        slopes = path / self.scale
        return np.column_stack([self.means[-1] - slopes @ self.means[:-1], slopes])


def _solve_lasso(gram: Floats, xty: Floats, l1_penalty: float, beta: Floats) -> Floats:
    """Minimise the objective, starting from `beta`, which is modified in place and returned.

    Coordinate descent finds the active set, and a direct solve on that set avoids its slow
    convergence. Raises InputError after _MAX_ITERATIONS iterations.
    """
    tolerance = _RELATIVE_TOLERANCE * np.abs(xty).max(initial=0)
    for _ in range(_MAX_ITERATIONS):
        negative_gradient = xty - gram @ beta
        kkt_violations = np.where(
            beta != 0,
            np.abs(negative_gradient - l1_penalty * np.sign(beta)),
            np.abs(negative_gradient) - l1_penalty,
        )
        if kkt_violations.max(initial=0) <= tolerance:
            return beta
        for j in np.flatnonzero(kkt_violations > tolerance):
            partial_correlation = xty[j] - gram[j] @ beta + gram[j, j] * beta[j]
            magnitude = max(0.0, abs(partial_correlation) - l1_penalty)
            # Adding 0.0 converts -0.0 to 0.0.
            beta[j] = np.sign(partial_correlation) * magnitude / gram[j, j] + 0.0
        _solve_active_set(gram, xty, l1_penalty, beta)
    raise InputError("the penalised fit did not converge; drop collinear terms or raise --lambdas")


def _solve_active_set(gram: Floats, xty: Floats, l1_penalty: float, beta: Floats) -> None:
    """Minimise over the nonzero entries of `beta`, in place, dropping each one that reaches 0."""
    while len(active := np.flatnonzero(beta)):
        negative_gradient = (xty - gram @ beta - l1_penalty * np.sign(beta))[active]
        active_gram = gram[np.ix_(active, active)] + 1e-11 * np.eye(len(active))
        step = np.linalg.solve(active_gram, negative_gradient)
        approaches_zero = (step * beta[active] < 0) & (l1_penalty > 0)
        # The fraction of `step` at which each coefficient reaches 0.
        fractions = np.divide(
            -beta[active], step, out=np.full(len(active), np.inf), where=approaches_zero
        )
        beta[active] += min(1.0, fractions.min()) * step
        if fractions.min() > 1:
            return
        beta[active[fractions.argmin()]] = 0.0
