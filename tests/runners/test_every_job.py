"""Every job returns the same result on every runner. The commands are listed in tests/cases/."""

import functools
import inspect

import pytest
from helpers import (
    assert_json_close,
    build_arguments,
    chdir_to_samples,
    get_json_result,
    list_case_commands,
    run_command,
)

from foldstat.jobs import get_job_class, list_job_names


@functools.cache
def compute_expected_result(case):
    with chdir_to_samples():
        return get_json_result(case)


def test_every_job_has_a_case():
    # convert writes a file, so tests/jobs/test_convert.py runs it on the runners.
    assert {case.split()[0] for case in list_case_commands()} == set(list_job_names()) - {"convert"}


@pytest.mark.parametrize("name", list_job_names())
def test_help_has_an_example_and_the_file_runs_as_a_script(name):
    assert f"\n  foldstat {name} " in run_command(name, "--help").out
    job_class = get_job_class(name)
    assert inspect.getsource(inspect.getmodule(job_class)).endswith(
        f"    {job_class.__name__}.run()\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", list_case_commands())
@pytest.mark.parametrize(
    ("runner_options", "block_bytes"), [("--workers 3", 20_000), ("-r inline", 30_000)]
)
def test_runners_agree(case, runner_options, block_bytes):
    """tests/cluster/test_every_job.py makes the same comparison on the other runners."""
    if " brfss" in case:
        block_bytes *= 30  # BRFSS records are about 30 times as long.
    with chdir_to_samples():
        actual = get_json_result(f"{case} {runner_options} --block-bytes {block_bytes}")
        assert_json_close(actual, compute_expected_result(case), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("case", list_case_commands())
def test_piped_stages_match_a_full_run_or_suggest_its_command(case):
    with chdir_to_samples():
        job = get_job_class(case.split()[0])(build_arguments(case)[1:])
        arguments = [token for token in build_arguments(case) if token not in job.options.args]
        mapper_outcome = run_command(case, "--mapper")
        if mapper_outcome.status == 2 and "several passes" in mapper_outcome.err:
            assert f"run: foldstat {job.get_name()}" in mapper_outcome.err
            return
        sorted_lines = "".join(sorted(mapper_outcome.out.splitlines(keepends=True))).encode()
        combiner_output = run_command("", *arguments, "--combiner", stdin=sorted_lines).out.encode()
        actual = get_json_result("", *arguments, "--reducer", stdin=combiner_output)
        assert_json_close(actual, compute_expected_result(case), 1e-7)
