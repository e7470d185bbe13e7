"""A job as the mrjob class that mrjob's users expect."""

import io
import json
import subprocess
import sys
import tempfile

import pytest
from helpers import (
    ROOT,
    SAMPLES,
    assert_json_close,
    build_arguments,
    chdir_to_samples,
    get_json_result,
    list_case_commands,
    run_command,
)
from mrjob.parse import parse_mr_job_stderr

from foldstat import InputError, UsageError
from foldstat.jobs import get_job_class
from foldstat.jobs.donor_totals import DonorTotals
from foldstat.jobs.group_by import GroupBy
from foldstat.jobs.kmeans import Kmeans
from foldstat.jobs.rows import Rows

GIFTS = SAMPLES / "fec" / "itcont.txt"


def run_stage(job, stage_name, data):
    getattr(job.sandbox(stdin=io.BytesIO(data)), f"run_{stage_name}")()
    return job.stdout.getvalue()


def run_with_runner(job):
    """Return the output and the counters of `make_runner`."""
    with job.make_runner() as runner:
        runner.run()
        return b"".join(runner.cat_output()).decode(), runner.counters()[0]


def test_sandboxed_stages_match_command_output():
    lines = GIFTS.read_bytes().splitlines(keepends=True)
    mappers = [DonorTotals(["--by", "state"]) for _ in range(2)]
    states = run_stage(mappers[0], "mapper", b"".join(lines[:300]))
    states += run_stage(mappers[1], "mapper", b"".join(lines[300:]))
    combined = run_stage(DonorTotals(["--by", "state"]), "combiner", states)
    output = run_stage(DonorTotals(["--by", "state"]), "reducer", combined)
    assert output.decode() == run_command("donor-totals --by state", GIFTS).out
    counters = parse_mr_job_stderr(mappers[0].stderr.getvalue())["counters"]
    assert counters["foldstat rows"]["read"] == 300


def test_sandboxed_stages_raise_their_errors():
    job = GroupBy(["--of", "x"])
    with pytest.raises(InputError, match="line 4: x is 'ten'"):
        run_stage(job, "mapper", b"x\n1\n2\nten\n")
    assert job.stdout.getvalue() == b""
    with pytest.raises(InputError, match="no state"):
        run_stage(GroupBy([]), "reducer", b"")
    with pytest.raises(UsageError, match="run_mapper"):
        list(GroupBy([]).mapper(None, "a,b"))


@pytest.mark.slow
@pytest.mark.parametrize("case", list_case_commands())
def test_make_runner_matches_command_or_suggests_alternative(case):
    name, *arguments = build_arguments(case)
    with chdir_to_samples():
        job = get_job_class(name)([*arguments, "--format", "json", "--workers", "1"])
        try:
            output, counters = run_with_runner(job)
        except UsageError as error:
            assert "several passes" in str(error) and "foldstat.run" in str(error)
            assert "several passes" in run_command(case, "--mapper").err
            return
        expected = get_json_result(case)
    assert_json_close(json.loads(output), expected, 1e-7)
    row_counts = expected["rows"] | {"skipped": sum(expected["rows"]["skipped"].values())}
    assert {name: counters["foldstat rows"].get(name, 0) for name in row_counts} == row_counts


def test_make_runner_preserves_file_order_and_deletes_temporary_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    paths = [tmp_path / f"{index}.csv" for index in range(4)]
    for index, path in enumerate(paths):
        path.write_text(f"x\n{index}\n{index + 10}\n")
    job = Rows([*map(str, paths), "--workers", "3"])
    with job.make_runner() as runner:
        runner.run()
        lines = [line.strip() for _, line in job.parse_output(runner.cat_output())]
    assert lines == ["x", "0", "10", "1", "11", "2", "12", "3", "13"]
    assert not list(scratch.iterdir())


def test_make_runner_reads_sandboxed_input_and_reports_the_line_of_an_error():
    job = GroupBy(["--of", "x"]).sandbox(stdin=io.BytesIO(b"x\n1\n2\nten\n"))
    with pytest.raises(InputError, match="standard input, line 4"):
        run_with_runner(job)


@pytest.mark.slow
def test_a_users_job_runs_on_the_local_runner():
    script = f"""
import json
from large_gifts import LargeGifts
with LargeGifts([{str(GIFTS)!r}, "-r", "local", "--workers", "1"]).make_runner() as runner:
    runner.run()
    print(json.dumps([b"".join(runner.cat_output()).decode(), runner.counters()[0]]))"""
    python = [sys.executable, "-B"]
    directory = ROOT / "docs"
    output, counters = json.loads(subprocess.check_output([*python, "-c", script], cwd=directory))
    expected = subprocess.check_output([*python, "large_gifts.py", GIFTS, "-q"], cwd=directory)
    assert output == expected.decode()
    assert (
        counters["foldstat skipped rows"]
        == get_json_result("donor-totals", GIFTS)["rows"]["skipped"]
    )


def test_make_runner_suggests_alternative_for_multi_pass_jobs_and_clusters():
    with pytest.raises(UsageError, match=r"several passes.*foldstat\.run"):
        Kmeans([str(SAMPLES / "tables/fruit.csv"), "-k", "2"]).make_runner()
    with pytest.raises(UsageError, match=r"foldstat\.run.*runner='emr'"):
        DonorTotals([str(GIFTS), "-r", "emr"]).make_runner()


@pytest.mark.parametrize(
    ("method_name", "replacement"),
    [("mapper", "prepare"), ("mapper_init", "prepare"), ("reducer", "present"), ("steps", "plan")],
)
def test_an_overridden_step_method_is_an_error(method_name, replacement):
    overriding_class = type("Overriding", (GroupBy,), {method_name: lambda *_: ()})
    with pytest.raises(UsageError, match=f"overrides `{method_name}`.*`{replacement}`"):
        overriding_class([])


def test_run_job_validates_like_the_command(tmp_path):
    (path := tmp_path / "input.csv").write_text("x\n1\n")
    with pytest.raises(UsageError, match="also an input"):
        GroupBy([str(path), "-o", str(path)]).sandbox().run_job()
    with pytest.raises(UsageError, match="needs -k"):
        Kmeans([str(path)]).sandbox().run_job()
    assert path.read_text() == "x\n1\n"
