import contextlib
import json
import shutil

import duckdb
import polars as pl
import pytest
from batching import (
    GIFTS,
    assert_outputs_match_single_jobs,
    get_reuse_by_input,
    run_batch,
    run_single_job,
    serve_files,
    write_batch,
    write_gifts,
)
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    list_case_commands,
    run_command,
)

from foldstat.mappers.fec.contributions import Gifts

HEADER = 'inputs = ["data"]\noutput = "out"\n'
JOB = '[[job]]\nname = "a"\nrun = "donor-totals"\n'


@pytest.fixture
def input_directory(tmp_path):
    return write_gifts(tmp_path / "data" / "a.txt").parent


def test_jobs_share_one_parse_and_equal_single_runs(tmp_path, input_directory, monkeypatch):
    parsed_sizes = []
    parse = Gifts.parse_chunk
    with monkeypatch.context() as patch:
        patch.setattr(
            Gifts, parse.__name__, lambda *args: parsed_sizes.append(len(args[1])) or parse(*args)
        )
        manifest = run_batch(write_batch(tmp_path), "--date", "2024-11-05")
    assert sum(parsed_sizes) == (input_directory / "a.txt").stat().st_size
    output_directory = tmp_path / "reports" / "2024-11-05"
    assert (tmp_path / "reports" / "latest").resolve() == output_directory.resolve()
    assert {path.name for path in output_directory.iterdir()} == {
        "donors.csv",
        "states.csv",
        "run.json",
    }
    assert_outputs_match_single_jobs(output_directory, input_directory)
    single_result = get_json_result("donor-totals", input_directory)
    assert (manifest["jobs"][0]["rows"], manifest["jobs"][0]["summary"]) == (
        single_result["rows"],
        single_result["summary"],
    )
    assert manifest["jobs"][1]["options"]["top"] == 3
    assert [(entry["rows"], entry["reused"]) for entry in manifest["inputs"]] == [
        (len(GIFTS), False)
    ]


def test_counts_equal_duckdb(tmp_path, input_directory):
    run_batch(write_batch(tmp_path, {"a": "donor-totals --by state --where \"type = '15'\""}))
    gifts = duckdb.read_csv(
        input_directory / "a.txt", sep="|", header=False, all_varchar=True, quotechar=""
    )
    expected = gifts.filter("column05 = '15'").aggregate(
        "column09, sum(column14::double), count(*)"
    )
    actual = pl.read_csv(tmp_path / "reports/latest/a.csv").select("state", "net", "count")
    assert sorted(actual.rows()) == sorted(expected.fetchall())


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["inline", "local"])
def test_other_runners_cache_and_merge_states(tmp_path, input_directory, runner):
    batch_file = write_batch(tmp_path, runner=runner, state="state")
    run_batch(batch_file, "-r", "embedded")
    write_gifts(input_directory / "b.txt", 0, 100)
    write_gifts(input_directory / "c.txt", 50, 300)
    manifest = run_batch(batch_file, "--workers", "1")
    assert (manifest["runner"], list(get_reuse_by_input(manifest).values())) == (
        runner,
        [True, False, False],
    )
    assert_outputs_match_single_jobs(tmp_path / "reports/latest", input_directory)


def test_batch_supports_formats_rejects_and_per_job_inputs(tmp_path, input_directory):
    (tmp_path / "2024-11-05.txt").write_bytes(b"".join(GIFTS[:50]) + b"C1|short\n")
    jobs = {"all": "donor-totals", "own": "donor-totals {date}.txt --max-rejects 1"}
    batch_file = write_batch(tmp_path, jobs, formats=["json", "parquet"], output="out")
    run_batch(batch_file, "--date", "2024-11-05", output_directory="out")
    assert json.loads((tmp_path / "out/all.json").read_text()) == get_json_result(
        "donor-totals", input_directory
    )
    assert pl.read_parquet(tmp_path / "out/all.parquet").write_csv() == run_single_job(
        "donor-totals", input_directory
    )
    assert "2024-11-05.txt,51," in (tmp_path / "out/own.rejects.csv").read_text()
    assert not (tmp_path / "out/all.csv").exists()


def test_sample_batch_file_runs(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "copy", ignore=shutil.ignore_patterns("reports", "state"))
    manifest = run_batch(tmp_path / "copy/nightly.toml")
    assert all(job["rows"]["used"] for job in manifest["jobs"])
    assert "report.html" in manifest["files"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + 'sate = "s"\n' + JOB, "sate: there is no such key; did you mean 'state'"),
        (HEADER + JOB + 'state = "s"', "job[0].state: this key belongs above"),
        (HEADER + '[[job]]\nname = "a"', "job[0].run: this key is missing"),
        (HEADER + JOB.replace("[[job]]", "[job]"), "begins with [[job]]"),
        (HEADER, "job: this key is missing"),
        (HEADER + "report = 'no'\n" + JOB, "report: expected bool"),
        (HEADER + "version = 2\n" + JOB, "version: this foldstat reads version 1"),
        (HEADER + "formats = ['ods']\n" + JOB, "formats[0]: choose from"),
        (HEADER + "runner = 'yarn'\n" + JOB, "runner: choose from"),
        (HEADER + "state = 'data/state'\n" + JOB, "state: data/state is inside the input"),
        (HEADER + JOB + JOB.replace('"a"', '"A"'), "job[1].name: 'A' is taken"),
        (HEADER + JOB.replace('"a"', '"../a"'), "job[0].name"),
        (
            HEADER + JOB.replace("donor-totals", "donor-total"),
            "job[0].run (job 'a'): there is no job",
        ),
        (HEADER + JOB.replace("totals", "totals --tops 3"), "job[0].run (job 'a'): unrecognized"),
        (HEADER + JOB.replace("totals", "totals -o x.csv"), "--output cannot be given here"),
        (HEADER + JOB.replace("totals", "totals --committees cm.zip"), "cm.zip: no such file"),
        (HEADER + JOB + "inputs = ['absent.zip']", "job[0].inputs: absent.zip: no such file"),
        (HEADER + JOB + "inputs = ['-']", "not a pipe"),
        (HEADER.replace('"out"', '"out/{day}"') + JOB, "output: only {date}"),
        (HEADER.replace('"out"', '"."') + JOB, "output: . is replaced as a whole"),
        ('output = "out"\n' + JOB, "inputs: job 'a' has none"),
        ("output = out", "line 1"),
    ],
)
def test_config_error_names_its_key_and_writes_nothing(tmp_path, input_directory, text, message):
    (batch_file := tmp_path / "b.toml").write_text(text)
    assert message in assert_command_fails(2, "batch", batch_file)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.toml", "data"]


def test_command_line_rejects_job_options(tmp_path, input_directory):
    for arguments in (["--where", "amount > 1"], ["-o", "x.csv"], ["more.txt"], ["--no-state"]):
        assert_command_fails(2, "batch", write_batch(tmp_path), *arguments)


def test_a_failed_job_is_named_and_nothing_is_published(tmp_path, input_directory):
    jobs = {"good": "donor-totals", "bad": "donor-totals other.txt"}
    other_input = write_gifts(tmp_path / "other.txt")
    batch_file = write_batch(tmp_path, jobs)
    run_batch(batch_file, "--date", "2024-01-01")
    other_input.write_bytes(other_input.read_bytes() + b"C1|short\n")
    assert "job 'bad': other.txt, line 901" in assert_command_fails(
        65, "batch --date 2024-01-02", batch_file
    )
    assert [path.name for path in (tmp_path / "reports").glob("2*")] == ["2024-01-01"]
    assert (tmp_path / "reports/latest").resolve().name == "2024-01-01"


@pytest.mark.parametrize("state", ["", "state"])
def test_an_input_that_has_shrunk_fails_the_batch(tmp_path, input_directory, state):
    batch_file = write_batch(tmp_path, state=state)
    for row_count in (500, 475):  # A decrease of exactly 5% is accepted.
        write_gifts(input_directory / "b.txt", 0, row_count)
        run_batch(batch_file, "--date", "2024-01-01")
    for row_count in (451, 451, 0):
        write_gifts(input_directory / "b.txt", 0, row_count)
        message = assert_command_fails(65, "batch --date 2024-01-02", batch_file)
        assert f"data/b.txt has shrunk to {row_count} rows from 475" in message
        assert (tmp_path / "reports/latest").resolve().name == "2024-01-01"
    run_batch(write_batch(tmp_path, state=state, allow_shrink=True))
    assert_outputs_match_single_jobs(tmp_path / "reports/latest", input_directory)


def test_a_lookup_that_has_shrunk_fails_the_batch(tmp_path, input_directory):
    lines = (SAMPLES / "fec/cm.txt").read_text().splitlines(keepends=True)
    batch_file = write_batch(tmp_path, {"a": "donor-totals --by committee --committees cm.txt"})
    (tmp_path / "cm.txt").write_text("".join(lines))
    run_batch(batch_file)
    (tmp_path / "cm.txt").write_text("".join(lines[:3]))
    assert "cm.txt has shrunk" in assert_command_fails(65, "batch", batch_file)
    run_batch(batch_file, "--allow-shrink")


def test_inputs_and_lookups_are_downloaded_from_urls(tmp_path, input_directory, monkeypatch):
    with serve_files(monkeypatch) as server:
        committees = SAMPLES / "fec/cm.txt"
        server.files = {"/a.txt?key=SECRET": b"".join(GIFTS), "/cm.txt": committees.read_bytes()}
        command = "donor-totals --by committee --committees "
        jobs = {"a": f"{command}{server.url}/cm.txt"}
        inputs = [f"{server.url}/a.txt?key=SECRET"]
        batch_file = write_batch(tmp_path, jobs, inputs=inputs, state="state")
        run_batch(batch_file)
        manifest = run_batch(batch_file)
        entry = manifest["inputs"][0]
        assert (entry["origin"], entry["reused"]) == (f"{server.url}/a.txt", True)
        assert entry["modified"].startswith("2024-11-05") and "SECRET" not in str(manifest)
        assert_outputs_match_single_jobs(
            tmp_path / "reports/latest", input_directory, jobs={"a": f"{command}{committees}"}
        )
        server.files["/a.txt?key=SECRET"] = b"".join(GIFTS[:400])
        assert f"{server.url}/a.txt has shrunk" in assert_command_fails(65, "batch", batch_file)


def test_a_dry_run_writes_nothing(tmp_path, input_directory):
    assert run_command("batch", write_batch(tmp_path, state="state"), "--dry-run").json["splits"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "nightly.toml"]


def test_input_glob_that_matches_earlier_output_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("amount\n1\n")
    batch_file = write_batch(tmp_path, {"all": "rows"}, inputs=["**/*.csv"])
    run_batch(batch_file, "--date", "2024-01-01")
    assert "own output" in assert_command_fails(2, "batch --date 2024-01-02", batch_file)


@pytest.mark.slow  # The run time grows with the number of jobs.
def test_every_job_in_one_batch_matches_its_single_run(tmp_path):
    batch_directory = tmp_path / "copy"
    shutil.copytree(SAMPLES, batch_directory, ignore=shutil.ignore_patterns("reports", "state"))
    jobs = {f"case-{index}": case for index, case in enumerate(list_case_commands())}
    batch_file = write_batch(
        batch_directory, jobs, inputs=[], state="state", formats=["csv", "json", "parquet"]
    )
    for _ in range(2):
        run_batch(batch_file)
    for name, case in jobs.items():
        with contextlib.chdir(batch_directory):
            actual = json.loads((batch_directory / f"reports/latest/{name}.json").read_text())
            assert_json_close(actual, get_json_result(case), where=case)
