"""Maximum likelihood estimation for one group, from initial values on a sample to estimates."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import QRFactor, compute_r_factor
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import INTERCEPT, DesignColumnKey, Formula
from foldstat.stats.glm.likelihood import ParameterVector, Specification, compute_likelihood_sums
from foldstat.stats.glm.newton import MAX_EVALUATIONS, NewtonSolver
from foldstat.stats.linear import least_squares

_STARTS_PER_CLASS = 4
# Newton steps shrink quadratically, so the step after a longer one cannot meet the tolerance.
_MAX_PENULTIMATE_STEP = 5e-3
# The information is that before the last step, so a longer one shows in a rare level's error.
_MAX_UNREFINED_STEP = 1e-8
# A fit on a sample stops at a gain within its sampling error, before separation makes it diverge.
_SAMPLE_GAIN_TOLERANCE = 1.0
# Fits from several starting points use a tighter tolerance, so that they can be ranked.
_MULTISTART_GAIN_TOLERANCE = 1e-2


@dataclass
class Estimate:
    """The fitted parameters of one group, with their covariance."""

    parameters: ParameterVector  # The coefficients of the original columns.
    covariance: Floats  # The inverse of the information, unless a robust estimate replaced it.
    df: float  # The degrees of freedom of `covariance`.
    loglik: float
    totals: dict[str, Floats]
    n: int
    observed_levels: dict[
        str, list[DesignColumnKey]
    ]  # By role: the column of every observed level, estimated or not.
    dropped_labels: list[str]  # The labels of the collinear columns.

    @property
    def bread(self) -> Floats:
        """The sandwich estimator's outer matrix, which maps a row's gradient to its influence."""
        return self.totals.get("inverse", self.covariance)

    @classmethod
    def from_least_squares(cls, formula: Formula, qr_factor: QRFactor) -> Self:
        """Return the least-squares estimate. Its `totals` are `rss` and `inverse`, (XᵀWX)⁻¹."""
        fit = least_squares.fit(qr_factor, formula.apply_treatment_coding(qr_factor.names))
        parameters = ParameterVector({"main": fit.column_keys}, fit.beta)
        totals = {"rss": np.array(fit.rss), "inverse": fit.r_inverse @ fit.r_inverse.T}
        observed_levels = {"main": qr_factor.names}
        dropped_labels = [formula.format_column_label(key) for key in fit.dropped_keys]
        return cls(
            parameters,
            fit.covariance,
            fit.df,
            np.nan,
            totals,
            fit.n,
            observed_levels,
            dropped_labels,
        )


class LikelihoodMaximiser:
    """The iterations of one group's fit.

    Call `initialise_solver`. Then, until `trial_parameters` is None, evaluate it on all rows of
    the group and pass the sums to `record_evaluation`.
    """

    def __init__(
        self,
        model: Specification,
        observed_levels: dict[str, list[DesignColumnKey]],
        qr_factors: dict[str, QRFactor],
        row_count: int,
        refines_covariance: bool = False,
    ) -> None:
        """`qr_factors`, by role, may be those of a sample in which no column is collinear.

        If `refines_covariance`, one evaluation may follow convergence, for more exact errors.
        """
        self._may_refine = refines_covariance
        self.model = model
        self.observed_levels = observed_levels
        self.row_count = row_count
        self._basis_means: dict[str, Floats] = {}  # The column means after the change of basis.
        self._column_deviations: dict[str, Floats] = {}  # Those of the original columns.
        self._dropped_labels: list[str] = []
        column_keys: dict[str, list[DesignColumnKey]] = {}
        bases: dict[str, Floats] = {}
        for role, formula in model.formulas.items():
            qr_factor = qr_factors[role]
            coded_keys = formula.apply_treatment_coding(observed_levels[role])
            column_keys[role] = least_squares.select_independent_columns(qr_factor, coded_keys)
            self._dropped_labels += [
                formula.format_column_label(key)
                for key in coded_keys
                if key not in column_keys[role]
            ]
            intercept = qr_factor.select_columns([INTERCEPT])[:, 0]
            columns = qr_factor.select_columns(column_keys[role])
            total_weight = float(intercept @ intercept)
            bases[role] = np.linalg.inv(compute_r_factor(columns)) * np.sqrt(total_weight)
            means = intercept @ columns / total_weight
            self._basis_means[role] = means @ bases[role]
            centred = columns - np.outer(intercept, means)
            self._column_deviations[role] = np.linalg.norm(centred, axis=0) / np.sqrt(total_weight)
            self._mean_weight = total_weight / qr_factor.n
        parameter_count = sum(len(column_keys[role]) for role in model.roles)
        self._template = ParameterVector(column_keys, np.zeros(parameter_count), bases)
        self._totals: dict[str, Floats] = {}
        self._may_converge = True  # Whether the next evaluation can be the last.

    def initialise_solver(self, sample: pl.DataFrame, weight_column: str | None, seed: int) -> None:
        """Fit `sample` in this process, so that few passes over all rows remain."""
        model = self.model
        has_all_rows = len(sample) == self.row_count
        initial = self._compute_initial_values(sample)
        jitter_scale = 1.5 / np.sqrt(max(1, len(initial)))
        jitter_shape = (_STARTS_PER_CLASS * model.classes, len(initial))
        jitter = np.random.default_rng(seed).normal(0, jitter_scale, jitter_shape)
        self.solver = NewtonSolver(initial, self.row_count, self._mean_weight)
        if not len(initial):
            self.solver.status = "singular"
        elif has_all_rows or len(sample) >= 10 * len(initial):
            if has_all_rows:
                early_stop_gain = 0.0
            elif model.classes:
                early_stop_gain = _MULTISTART_GAIN_TOLERANCE
            else:
                early_stop_gain = _SAMPLE_GAIN_TOLERANCE
            candidates = [
                NewtonSolver(starting_point, len(sample), self._mean_weight, early_stop_gain)
                for starting_point in (initial, *(initial + jitter[1:]))
            ]
            for solver in candidates:
                while solver.status == "running":
                    trial = self._template.replace(values=solver.trial, needs_row_statistics=False)
                    _record_sums(
                        solver, compute_likelihood_sums(model, trial, sample, weight_column)
                    )
            best = max(candidates, key=self._score_candidate)
            if best.status == "converged":
                self.solver = NewtonSolver(best.solution, self.row_count, self._mean_weight)
            elif has_all_rows:
                self.solver = best
            self._may_converge = has_all_rows

    @property
    def trial_parameters(self) -> ParameterVector | None:
        """The parameters to evaluate next, or None if the solver has terminated."""
        if self.solver.status != "running":
            return None
        return self._template.replace(
            values=self.solver.trial, needs_row_statistics=self._may_converge
        )

    def record_evaluation(self, sums: Sums) -> None:
        """Advance the solver, given the likelihood's `sums` at `trial_parameters`."""
        previous_solver = copy.copy(self.solver)
        self._totals = sums.totals
        _record_sums(self.solver, sums)
        if self.solver.status == "converged" and not self._may_converge:
            # Repeat this evaluation, with the row statistics.
            self.solver = previous_solver
            self._may_converge = True
        elif self.solver.status == "converged" and self._may_refine:
            self._may_refine = False
            if np.linalg.norm(self.solver.step) > _MAX_UNREFINED_STEP:
                self.solver.status = "running"
        else:
            self._may_converge = bool(np.linalg.norm(self.solver.step) < _MAX_PENULTIMATE_STEP)

    def build_estimate(self) -> Estimate:
        basis = self._template.build_basis(self.model)
        return Estimate(
            ParameterVector(self._template.column_keys, basis @ self.solver.solution),
            basis @ self.solver.covariance @ basis.T,
            np.inf,
            self.solver.loglik,
            self._totals,
            self.row_count,
            self.observed_levels,
            self._dropped_labels,
        )

    def describe_failure(self) -> str | None:
        """Return the reason that there are no estimates, or None if the fit converged."""
        model = self.model
        if self.solver.status == "converged":
            return None
        if not len(self._template.values):
            return "every column of the model is zero"
        if not self.solver.step.any():
            return "the likelihood cannot be computed; is the offset a logarithm?"
        predictor_index, terms = self._find_diverging_terms()
        predictor_name = model.predictors[predictor_index].name
        if self.solver.status == "failed":
            return (
                f"no convergence in {MAX_EVALUATIONS} steps ({terms} still moved); use fewer terms"
            )
        if model.classes:
            return (
                f"the data cannot tell {model.classes} classes apart, or separate one ({terms}); "
                "use fewer classes or terms"
            )
        if predictor_name == "alpha":
            span = self._template.get_spans(model)[predictor_index]
            log_alpha = self.build_estimate().parameters.values[span].item()
            if log_alpha > 0:
                return (
                    "alpha grows without limit, as the counts vary more than this family allows; "
                    "use the Poisson form of this family with --robust"
                )
            return (
                "alpha runs to 0, as the counts vary no more than Poisson counts do; "
                "use the Poisson form of this family"
            )
        if predictor_name == "inflation":
            return (
                f"{terms} has no finite estimate, as some rows have no excess zeros or only zeros; "
                "simplify --zero-formula, or use a family without inflation"
            )
        response = model.formula.response_label
        return (
            f"separation: {terms} can predict {response} perfectly in some rows, so there is no "
            "finite estimate; drop the term, merge rare levels, or leave those rows out"
        )

    def _compute_initial_values(self, sample: pl.DataFrame) -> Floats:
        """Return parameters that approximate the family's constant for each linear predictor."""
        model = self.model
        y = model.formula.compute_response(sample)
        offset = model.offset.compute_response(sample) if model.offset else np.zeros(len(y))
        log_rate = np.log(np.abs(y).sum() + 0.5) - np.logaddexp.reduce(offset) if len(y) else 0
        constants = zip(model.roles, model.family.get_initial_values(float(log_rate)), strict=True)
        return np.concatenate([self._basis_means[role] * constant for role, constant in constants])

    def _score_candidate(self, solver: NewtonSolver) -> float:
        """Return the scaled log-likelihood, plus a bonus for convergence that breaks near ties."""
        bonus = 1e-4 if solver.status == "converged" else 0.0
        return solver.loglik / self._mean_weight + bonus

    def _find_diverging_terms(self) -> tuple[int, str]:
        """Return the index of the predictor that the last step changed most, and term labels.

        The labels are those of up to five terms that contributed most to that change.
        """
        model = self.model
        step = self.solver.step
        spans = self._template.get_spans(model)
        predictor_index = int(np.argmax([np.linalg.norm(step[span]) for span in spans]))
        role = model.roles[predictor_index]
        coefficient_changes = np.abs(self._template.build_basis(model) @ step)
        changes = coefficient_changes[spans[predictor_index]] * self._column_deviations[role]
        threshold = max(0.2 * changes.max(initial=0), 1e-4 * np.linalg.norm(step))
        keys = [
            self._template.column_keys[role][i]
            for i in np.argsort(-changes)[:5]
            if changes[i] > threshold
        ]
        labels = [
            format_parameter_label(model, predictor_index, key) for key in keys or [INTERCEPT]
        ]
        return predictor_index, ", ".join(labels)


def format_parameter_label(
    model: Specification, predictor_index: int, column_key: DesignColumnKey
) -> str:
    """Return the label of `column_key`, after the name of its linear predictor if that has one."""
    predictor_name = model.predictors[predictor_index].name
    role = model.roles[predictor_index]
    if role == "constant":
        return predictor_name
    column_label = model.formulas[role].format_column_label(column_key)
    return f"{predictor_name}: {column_label}" if predictor_name else column_label


def _record_sums(solver: NewtonSolver, sums: Sums) -> None:
    totals = sums.totals
    solver.record_evaluation(float(totals["loglik"]), totals["gradient"], totals["information"])
