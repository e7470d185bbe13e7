"""Every job returns the embedded runner's result on every other runner.

A pass takes seconds on these runners, so each runs the cases with the most coverage per pass,
within a budget; `tests/cluster/run --all` runs every case.
"""

import functools
import os
from unittest import mock

import pytest
from helpers import assert_json_close, chdir_to_samples, get_json_result, list_case_commands

from foldstat.engine.dataset import DatasetSource
from foldstat.reducers.state import State
from foldstat.runners.embedded import EmbeddedRunner

PASS_BUDGETS = {"local": 30, "emr": 12, "hadoop": 6, "spark": 5}


def collect_state_types(value):
    if isinstance(value, State):
        return {type(value).__name__} | collect_state_types(value.get_field_values())
    return (
        set().union(*map(collect_state_types, value.values())) if isinstance(value, dict) else set()
    )


@functools.cache
def trace_case(case):
    """Return the result of `case`, its pass count, and the state and pass types that it covers."""
    features_by_pass = []
    run = EmbeddedRunner.run_passes

    def run_and_record(runner, passes, *arguments):
        partials_by_key = run(runner, passes, *arguments)
        features = collect_state_types(
            {key: partials[0].state for key, partials in partials_by_key.items()}
        )
        if other_source := passes[0].spec.map_spec.other_source:
            features.add(
                "pass over stored rows"
                if isinstance(other_source, DatasetSource)
                else "pass over a file"
            )
        features_by_pass.append(features | {f"pass by {type(passes[0].source).__name__}"})
        return partials_by_key

    with chdir_to_samples(), mock.patch.object(EmbeddedRunner, run.__name__, run_and_record):
        return get_json_result(case), max(1, len(features_by_pass)), set().union(*features_by_pass)


@functools.cache
def select_cases(budget):
    """Greedily select the cases with the most new coverage per pass, up to `budget` passes."""
    selected_cases = []
    covered_features = set()

    def score_case(case):
        _, pass_count, features = trace_case(case)
        new_features = (features | {case.split()[0]}) - covered_features
        weights = [
            9 if feature.startswith("pass over") else 3 if feature in features else 1
            for feature in new_features
        ]
        return sum(weights) / pass_count if pass_count <= budget else 0

    while score_case(best_case := max(list_case_commands(), key=score_case)):
        selected_cases.append(best_case)
        budget -= trace_case(best_case)[1]
        covered_features |= trace_case(best_case)[2] | {best_case.split()[0]}
    return selected_cases


@pytest.mark.parametrize("case", list_case_commands())
@pytest.mark.parametrize(
    ("runner_options", "budget"),
    [
        pytest.param(runner, budget, id=runner, marks=pytest.mark.xdist_group(runner))
        for runner, budget in PASS_BUDGETS.items()
    ],
    indirect=["runner_options"],
)
def test_runners_agree(case, runner_options, budget):
    if not os.environ.get("FOLDSTAT_ALL_CASES") and case not in select_cases(budget):
        pytest.skip("past this runner's budget; tests/cluster/run --all runs it")
    block_bytes = 900_000 if " brfss" in case else 30_000  # BRFSS records are much longer.
    with chdir_to_samples():
        assert_json_close(
            get_json_result(f"{case} {runner_options} --block-bytes {block_bytes}"),
            trace_case(case)[0],
            1e-7,
        )
