"""The base of the jobs that maximise a likelihood: the passes of a fit over stored rows."""

from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError
from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.dataset import Dataset
from foldstat.jobs.base.model import (
    GroupKey,
    ModelJob,
    mask_undefined_variances,
    validate_group_count,
)
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.groups import Floats
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.reducers.sample import Sample
from foldstat.reducers.sums import Sums
from foldstat.stats.formula.formula import DesignColumnKey
from foldstat.stats.glm.likelihood import (
    ParameterVector,
    Specification,
    compute_likelihood_sums,
    compute_row_scores,
)
from foldstat.stats.glm.mle import Estimate, LikelihoodMaximiser
from foldstat.stats.linear import least_squares

SAMPLE_ROWS = 1 << 16


class LikelihoodJob(ModelJob):
    """A formula job that fits by maximum likelihood, with one pass for each evaluation."""

    def maximise_likelihood(
        self, model: Specification, rows: Dataset, weight_column: str | None, seed: int = 0
    ) -> Plan[tuple[dict[GroupKey, Estimate], dict[GroupKey, str]]]:
        """Return the groups' estimates, and the failure reason of each group that has none.

        Raises InputError if no group has an estimate, or if there are too many groups or columns.
        """
        columns = rows.template.columns
        profile = yield self.profile_groups(model, columns, SAMPLE_ROWS, rows.height).over(rows)
        validate_group_count(len(profile["sizes"]))
        samples = dict(self.iter_groups(profile["sample"].get_sorted_rows()))
        row_counts = {group: int(sums.totals["n"]) for group, sums in profile["sizes"].items()}
        observed_levels = {
            group: {role: sorted(column_keys) for role, column_keys in keys_by_role.items()}
            for group, keys_by_role in profile["column_keys"].items()
        }
        for keys_by_role in observed_levels.values():
            validate_column_count(sum(len(keys_by_role[role]) for role in model.roles))

        qr_factors = {
            group: _compute_qr_factors_by_role(model, sample, weight_column)
            for group, sample in samples.items()
        }
        # Columns that are independent in a sample are independent in all rows, which saves a pass.
        if not all(
            _is_sample_sufficient(model, qr_factors.get(group), observed_levels[group], row_count)
            for group, row_count in row_counts.items()
        ):
            qr_factors = yield self.compute_qr_factors(model, columns, weight_column).over(rows)

        is_survey = self.covariance_type == "survey"
        maximisers = {
            group: LikelihoodMaximiser(
                model, observed_levels[group], qr_factors[group], row_count, is_survey
            )
            for group, row_count in row_counts.items()
        }
        for group, maximiser in maximisers.items():
            maximiser.initialise_solver(samples.get(group, rows.template), weight_column, seed)
        while trial_parameters := {
            group: parameters
            for group, maximiser in maximisers.items()
            if (parameters := maximiser.trial_parameters)
        }:
            pass_ = self.evaluate_likelihood(model, trial_parameters, columns, weight_column)
            likelihood_sums = yield pass_.over(rows)
            for group in trial_parameters:
                maximisers[group].record_evaluation(likelihood_sums[group])

        failures = {
            group: reason
            for group, maximiser in maximisers.items()
            if (reason := maximiser.describe_failure())
        }
        if len(failures) == len(maximisers):
            raise InputError(
                min(self.format_group_notes(failures), default="there are no usable rows to fit")
            )
        estimates = {
            group: maximiser.build_estimate()
            for group, maximiser in maximisers.items()
            if group not in failures
        }
        return estimates, failures

    def apply_robust_errors(
        self,
        model: Specification,
        estimates: dict[GroupKey, Estimate],
        stored_state: dict[str, Any],
    ) -> Plan[None]:
        """Replace the covariances of `estimates`, unless `covariance_type` is "classical".

        `stored_state` is the merged state of `build_stored_state`.
        """
        if self.covariance_type == "classical":
            return
        rows = stored_state["rows"]
        fits = {
            group: (estimate.parameters, estimate.bread) for group, estimate in estimates.items()
        }
        scores = yield self.aggregate_influence(model, fits, rows.template.columns).over(rows)
        for group, estimate in estimates.items():
            estimate.covariance, df = self.compute_sandwich_covariance(
                scores[group], stored_state["units"], estimate.n, estimate.covariance
            )
            estimate.df = np.inf if self.covariance_type == "robust" else df

    def apply_frequency_robust_errors(
        self, model: Specification, estimates: dict[GroupKey, Estimate], rows: Dataset
    ) -> Plan[None]:
        """Replace the covariances of `estimates` with HC1, counting weights as frequencies."""
        fits = {
            group: (estimate.parameters, estimate.bread) for group, estimate in estimates.items()
        }
        sums = yield self.sum_influence_products(model, fits, rows.template.columns).over(rows)
        for group, estimate in estimates.items():
            observation_count = float(estimate.totals["weight"])
            residual_df = observation_count - len(estimate.parameters.values)
            correction = observation_count / residual_df if residual_df > 0 else np.nan
            covariance = sums[group].totals["products"] * correction
            mask_undefined_variances(covariance, estimate.covariance)
            estimate.covariance = covariance

    @step
    def profile_groups(
        self, model: Specification, columns: list[str], sample_size: int, total_row_count: int
    ) -> Pass:
        """Return the pass that finds each group's size and column keys, and samples all rows."""

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            sizes = {}
            column_keys = {}
            for group, rows in self.iter_groups(block):
                sizes[group] = Sums({"n": np.array(len(rows), float)})
                # Dicts merge key by key, so a dict whose values are None merges as a set.
                column_keys[group] = {
                    role: dict.fromkeys(formula.list_column_keys(rows))
                    for role, formula in model.formulas.items()
                }
            return {
                "sizes": sizes,
                "column_keys": column_keys,
                "sample": Sample.from_block(block, sample_size, 0, total_row_count),
            }

        return Pass(prepare, [*columns, ROW_NUMBER])

    @step
    def compute_qr_factors(
        self, model: Specification, columns: list[str], weight_column: str | None
    ) -> Pass:
        """Return the pass that computes a QR factor for each group and role."""

        def prepare(block: pl.DataFrame) -> dict[GroupKey, dict[str, Any]]:
            return {
                group: _compute_qr_factors_by_role(model, rows, weight_column)
                for group, rows in self.iter_groups(block)
            }

        return Pass(prepare, columns)

    @step
    def evaluate_likelihood(
        self,
        model: Specification,
        parameters: dict[GroupKey, ParameterVector],
        columns: list[str],
        weight_column: str | None,
    ) -> Pass:
        """Return the pass that computes each group's likelihood sums at its `parameters`."""

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Sums]:
            return {
                group: compute_likelihood_sums(model, parameters[group], rows, weight_column)
                for group, rows in self.iter_groups(block, parameters)
            }

        return Pass(prepare, columns)

    @step
    def aggregate_influence(
        self,
        model: Specification,
        fits: dict[GroupKey, tuple[ParameterVector, Floats]],
        columns: list[str],
    ) -> Pass:
        """Return the pass that sums the rows' influences.

        `fits` has each group's parameters and `Estimate.bread`.
        """

        def compute_influence(group: GroupKey, rows: pl.DataFrame) -> Floats:
            parameters, bread = fits[group]
            scores = compute_row_scores(model, parameters, rows, self.weights.block_column)
            return np.asarray(scores @ bread)

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Any]:
            return self.aggregate_scores_by_group(block, parameter_count, compute_influence, fits)

        parameter_count = max(len(parameters.values) for parameters, _ in fits.values())
        return Pass(prepare, columns)

    @step
    def sum_influence_products(
        self,
        model: Specification,
        fits: dict[GroupKey, tuple[ParameterVector, Floats]],
        columns: list[str],
    ) -> Pass:
        """Return the pass that sums the weighted outer products of the rows' influences."""

        def sum_products(group: GroupKey, rows: pl.DataFrame) -> Sums:
            parameters, bread = fits[group]
            weight_column = self.weights.block_column
            products = np.zeros_like(bread)
            for batch in parameters.iter_batches(rows):
                influence = compute_row_scores(model, parameters, batch, None) @ bread
                weights = batch[weight_column].to_numpy() if weight_column else 1.0
                products += (influence.T * weights) @ influence
            return Sums({"products": products})

        def prepare(block: pl.DataFrame) -> dict[GroupKey, Sums]:
            return {
                group: sum_products(group, rows) for group, rows in self.iter_groups(block, fits)
            }

        return Pass(prepare, columns)


def _compute_qr_factors_by_role(
    model: Specification, rows: pl.DataFrame, weight_column: str | None
) -> dict[str, Any]:
    return {
        role: least_squares.compute_qr_factor(formula, rows, weight_column)
        for role, formula in model.formulas.items()
    }


def _is_sample_sufficient(
    model: Specification,
    sample_factors: dict[str, Any] | None,
    observed_levels: dict[str, list[DesignColumnKey]],
    row_count: int,
) -> bool:
    """Return whether `sample_factors` can replace the QR factors of a group's `row_count` rows.

    They can if the sample has all rows, or if no design column is collinear in it.
    """
    if sample_factors is None:
        return False
    coded_keys = {
        role: formula.apply_treatment_coding(observed_levels[role])
        for role, formula in model.formulas.items()
    }
    return all(
        qr_factor.n == row_count
        or least_squares.select_independent_columns(qr_factor, coded_keys[role]) == coded_keys[role]
        for role, qr_factor in sample_factors.items()
    )
