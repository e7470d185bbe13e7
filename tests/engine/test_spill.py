"""Results are the same past the memory limit, where states and tables are in scratch files."""

import datetime
import errno
import json
import random

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    chdir_to_samples,
    get_json_result,
    list_case_commands,
    run_command,
)
from polars.testing import assert_frame_equal

from foldstat.core import memory, wire
from foldstat.engine import spill
from foldstat.output import images
from foldstat.storage.local import LocalStore

FEC_FILE = "fec/itcont.txt --committees fec/cm.txt --candidates fec/cn.txt"
KEYED_COMMANDS = [
    "group-by tables/payments.csv --by account,method --of amount --levels 50 --distinct time",
    "group-by tables/payments.csv --by method,account --of amount --top 3 --within method",
    "group-by tables/payments.csv --by 'weekday(time),account' --sort share",
    "group-by tables/payments.csv --by half --derive half=payment/2 --of payment -r inline",
    "medicare-percentiles medicare --by zip,code --national --min-rows 5",
    f"donor-totals {FEC_FILE} --by donor,employer --min-total 500",
    f"donor-totals {FEC_FILE} --by state,party --count-donors --top 2 --within party",
    "group-by tables/payments.csv --by account,method --distinct time --top 1 --within account",
    "group-by tables/payments.csv --by account,method --of amount --within account",
    f"donor-totals {FEC_FILE} --by donor,committee --top 1 --within donor",
    "similarity sets/ratings.csv --by item --of user",
]


@pytest.fixture
def spilled_files(monkeypatch):
    """Return a function that makes every state too large, and returns the files then spilled."""

    def limit_memory():
        files = []
        write_partitions = spill.SpillPolicy.write_partitions

        def record_file(policy, state):
            files.append(write_partitions(policy, state))
            return files[-1]

        monkeypatch.setattr(memory, "compute_state_bytes", lambda limit_bytes: 64)
        monkeypatch.setattr(spill, "_MIN_PARTITIONS", 4)
        monkeypatch.setattr(spill, "_MIN_PARTITION_BYTES", 0)
        monkeypatch.setattr(wire, "_MIN_RAW_ROWS", 2)
        monkeypatch.setattr(spill, "_UNKNOWN_SIZE_PARTITIONS", 6)
        monkeypatch.setattr(spill.SpillPolicy, "write_partitions", record_file)
        return files

    return limit_memory


def compare_with_unlimited_run(command, limit_memory, block_bytes, extra_options=""):
    command = f"{command} --block-bytes {block_bytes}"
    with chdir_to_samples():
        expected = get_json_result(command)
        files = limit_memory()
        assert_json_close(get_json_result(f"{command} {extra_options}"), expected)
    return files


@pytest.mark.slow
@pytest.mark.parametrize("command", KEYED_COMMANDS)
def test_keyed_jobs_spill_and_give_the_same_result(command, spilled_files):
    assert compare_with_unlimited_run(command, spilled_files, 15_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", list({command.split()[0]: command for command in list_case_commands()}.values())
)
def test_every_job_gives_the_same_result(command, spilled_files):
    block_bytes = 2_000_000 if " brfss" in command else 30_000
    compare_with_unlimited_run(command, spilled_files, block_bytes)


@pytest.mark.parametrize(
    ("options", "order", "limit"),
    [
        ("--sort method", "method desc, rowid", "all"),
        ("--sort method,amount --ascending", "method, amount, rowid", "all"),
        ("--sort method --top 50", "method desc, rowid", 50),
        ("--sort method --top 700", "method desc, rowid", 700),
        ("--top 700", "rowid", 700),
    ],
)
def test_stored_rows_are_in_the_order_of_duckdb(options, order, limit, spilled_files, monkeypatch):
    path = SAMPLES / "tables" / "payments.csv"
    spilled_files()
    monkeypatch.setattr("foldstat.jobs.rows._MAX_HELD_ROWS", 100)
    actual = get_json_result(f"rows --keep payment --block-bytes 15000 {options}", path)
    database = duckdb.connect().execute(f"create table payments as from '{path}'")
    query = f"select payment::text from payments order by {order} limit {limit}"
    assert [(row["payment"],) for row in actual["tables"]["rows"]] == database.sql(query).fetchall()


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "group-by tables/payments.csv --by account,method --of amount",
        "group-by tables/payments.csv --by 'month(time),account' --of amount",
        "percentiles tables/payments.csv --by account --of amount",
        f"donor-totals {FEC_FILE} --by employer,month",
        f"donor-totals {FEC_FILE} --by donor,party --min-total 100",
    ],
)
def test_a_chart_of_a_stored_table_is_the_same(command, spilled_files, monkeypatch, tmp_path):
    monkeypatch.setattr(images, "render_svg", lambda spec: json.dumps(spec))

    def build_chart_spec():
        with chdir_to_samples():
            outcome = run_command(f"{command} --block-bytes 15000 --plot {tmp_path}/chart.svg")
        assert outcome.status == 0
        return json.loads((tmp_path / "chart.svg").read_text())

    expected = build_chart_spec()
    files = spilled_files()
    actual = build_chart_spec()
    assert files and actual["title"] == expected["title"]
    assert_json_close([*actual["datasets"].values()], [*expected["datasets"].values()])


def test_cached_states_and_new_ones_spill_together(spilled_files, tmp_path):
    command = "group-by tables/payments.csv --by account --of amount"
    assert compare_with_unlimited_run(command, spilled_files, 9000, f"--state-dir {tmp_path}")


@pytest.mark.parametrize(
    ("seed", "options", "order"),
    [
        (0, "--by x,y --sort sum", "s desc, x nulls last, y"),
        (1, "--by x,y", "x nulls last, y"),
        (2, "--by y,x", "y, x nulls last"),
    ],
)
def test_a_spilled_table_is_in_the_order_of_duckdb(seed, options, order, spilled_files, tmp_path):
    rng = random.Random(seed)
    rows = [
        (rng.choice(["a", "b", None]), f"k{int(rng.paretovariate(0.3))}", rng.randrange(9))
        for _ in range(3000)
    ]
    table = pl.DataFrame(rows, ["x", "y", "v"], orient="row")
    table.write_csv(path := tmp_path / "a.csv")
    spilled_files()
    command = f"group-by {options} --of v --stats sum --block-bytes 8000"
    actual = get_json_result(command, path)["tables"]["groups"]
    query = f"select x, y, sum(v) s from '{path}' group by all order by {order}"
    assert [(row["x"], row["y"], row["sum"]) for row in actual] == duckdb.sql(query).fetchall()


def test_a_partition_that_cannot_fit_is_reported(spilled_files, monkeypatch, tmp_path):
    spilled_files()
    monkeypatch.setattr(memory, "find_default_limit", lambda: 2000)
    command = f"percentiles --of amount --block-bytes 9000 --local-tmp-dir {tmp_path}"
    message = assert_command_fails(1, command, SAMPLES / "tables" / "payments.csv")
    assert "one partition" in message and "--memory" in message
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_reported(spilled_files, monkeypatch, tmp_path):
    spilled_files()
    write_buffers = LocalStore.write_buffers

    def fill_disk(store, path, buffers):
        write_buffers(store, path, buffers)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalStore, "write_buffers", fill_disk)
    command = (
        f"group-by --by account --block-bytes 9000 --local-tmp-dir {tmp_path} -o {tmp_path}/a.csv"
    )
    assert "is full" in assert_command_fails(1, command, SAMPLES / "tables" / "payments.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", ["1000", "10MB", "lots"])
def test_a_wrong_limit_is_refused(size):
    assert "--memory" in assert_command_fails(2, "group-by --memory", size)


def test_the_default_limit_follows_the_control_group(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{1 << 30}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.find_default_limit() == 1 << 29


@pytest.mark.parametrize(
    ("command", "part_format"),
    [
        ("group-by --by account,method --of amount -r inline --workers 2", "parquet"),
        ("rows --keep account,amount", "csv"),
    ],
)
def test_tasks_write_the_table_as_parts(command, part_format, tmp_path):
    path = SAMPLES / "tables" / "payments.csv"
    expected = pl.read_csv(run_command(command, path).out.encode(), infer_schema=False)
    for _ in range(2):  # The second run replaces the parts of the first.
        options = f"--block-bytes 9000 --parts {part_format} --output-dir {tmp_path}"
        assert run_command(f"{command} {options}", path).status == 0
    listing = pl.read_csv(tmp_path / "parts.csv")
    files = sorted(tmp_path.glob("*/part-*"))
    assert files == [tmp_path / name for name in listing["file"]] and len(files) > 1
    if part_format == "csv":
        assert pl.read_csv(files, infer_schema=False).equals(expected)
    else:
        actual = pl.read_parquet(files).sort("account", "method")
        assert_json_close(
            actual.rows(), expected.cast(actual.schema).sort("account", "method").rows()
        )
    assert listing["rows"].sum() == len(expected)


def test_only_the_earlier_form_of_a_table_is_deleted(tmp_path):
    command = f"group-by {SAMPLES}/tables/payments.csv --by method --output-dir {tmp_path}"

    def list_outputs(options):
        assert run_command(f"{command} {options}").status == 0
        return sorted(path.name[:10] for path in tmp_path.rglob("*.csv"))

    assert list_outputs("") == ["groups.csv"]
    assert list_outputs("--parts csv") == ["part-00000", "parts.csv"]
    (part,) = (tmp_path / "groups").iterdir()
    message = assert_command_fails(
        2, f"group-by {part.parent} --by method --output-dir {tmp_path} --parts csv"
    )
    assert "is also an input" in message and list(part.parent.iterdir()) == [part]
    (kept := part.parent / "kept").mkdir()
    part.copy_into(kept)
    assert list_outputs("") == ["groups.csv", "part-00000"]
    assert (kept / part.name).exists()


def test_an_empty_table_has_one_part_with_its_columns(tmp_path):
    command = f"rows --where 'v > 1' --parts parquet --output-dir {tmp_path}"
    assert run_command(command, stdin=b"g,v\na,1\n").status == 0
    assert pl.read_parquet(tmp_path / "rows" / "*.parquet").shape == (0, 2)


def test_parts_need_an_output_directory():
    assert "--output-dir" in assert_command_fails(2, "rows --parts csv", stdin=b"a\nb\n")


@pytest.mark.parametrize("seed", range(5))
def test_scratch_encoding_keeps_every_value(seed):
    generator = random.Random(seed)
    choices = {
        "tiny": ["", "a", "é", "abcd"],
        "short": ["", "abcde", "abcdefghijkl"],
        "long": ["a", "abcdefghijklm"],
        "integer": [0, -(2**63), 2**63 - 1],
        "float": [-0.0, float("inf"), float("nan"), 0.1],
        "flag": [True, False],
        "date": [datetime.date(2024, 2, 29)],
        "list": [[1, 2], []],
    }
    missing = [None] * (seed % 2)
    frame = pl.DataFrame(
        {name: generator.choices(values + missing, k=700) for name, values in choices.items()}
    )
    frame = pl.concat([frame[seed:], frame[300:]], rechunk=False)
    matrix = np.arange(12.0).reshape(3, 4).T
    data = b"".join(wire.encode_buffers([frame, matrix, matrix[:0]], is_raw=True))
    decoded_frame, decoded_matrix, empty_matrix = wire.decode(data)
    assert_frame_equal(decoded_frame, frame, check_exact=True)
    assert (decoded_matrix.tolist(), empty_matrix.shape) == (matrix.tolist(), (0, 3))
