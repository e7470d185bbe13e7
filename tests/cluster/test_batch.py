"""A batch with cached states on the cluster runners."""

import shlex

from batching import (
    JOBS,
    assert_outputs_match_single_jobs,
    get_reuse_by_input,
    run_batch,
    write_batch,
    write_gifts,
)
from cluster.support import parametrize_runners


@parametrize_runners("hadoop", "spark", "emr")
def test_batch_merges_cached_states_and_uses_one_cluster(runner_options, tmp_path, request):
    input_directory = write_gifts(tmp_path / "data/a.txt", 0, 400).parent
    batch_file = write_batch(tmp_path, state="state")
    run_batch(batch_file)
    write_gifts(input_directory / "b.txt", 400, 600)
    write_gifts(input_directory / "c.txt", 600)
    job_with_own_input = {"own": "donor-totals data/c.txt"}  # It requires a second scan.
    manifest = run_batch(
        write_batch(tmp_path, JOBS | job_with_own_input, state="state"),
        *shlex.split(runner_options),
    )
    assert list(get_reuse_by_input(manifest).values()) == [True, False, False]
    assert_outputs_match_single_jobs(tmp_path / "reports/latest", input_directory)
    assert_outputs_match_single_jobs(
        tmp_path / "reports/latest", input_directory / "c.txt", jobs={"own": "donor-totals"}
    )
    if manifest["runner"] == "emr":
        (cluster,) = request.getfixturevalue("node").clusters.values()
        assert (cluster.state, len(cluster.steps)) == ("TERMINATED", 2)
