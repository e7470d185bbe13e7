"""The map side is built from the task's settings alone, on every runner."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from helpers import get_table_rows

from foldstat import FoldstatError, Job, Result, run
from foldstat.mappers.any_input import AnyInput
from foldstat.passes import Pass, SinglePassPlan, step
from foldstat.reducers.keyed_sums import KeyedSums

RUNNERS = ["embedded", "inline"]


class CountAbove(Job):
    source = AnyInput
    threshold = 0

    def configure_options(self):
        self.option("--limit", type=int, default=0, affects_state=False)

    def columns(self):
        return ["x"]

    def prepare(self, block):
        return KeyedSums.of(block, [], n=pl.col("x") > self.threshold)

    def present(self, sums):
        return Result(counts=sums.totals())


class SetsAttributeInPlan(CountAbove):
    def plan(self):
        self.threshold = 7
        return (yield from super().plan())


class PassesArgumentToStep(CountAbove):
    def plan(self):
        return self.present((yield self.count_rows_above(7)))

    @step
    def count_rows_above(self, threshold):
        self.threshold = threshold
        return self.scan()


class ReadsResultOption(CountAbove):
    def prepare(self, block):
        return KeyedSums.of(block, [], n=pl.col("x") > getattr(self.options, "limit", 0))


class AssignsOption(CountAbove):
    def plan(self):
        self.options.limit = 7
        return super().plan()


class YieldsBarePass(CountAbove):
    def plan(self):
        yield Pass(self.prepare, ["x"])


class ChangesPassInPlan(CountAbove):
    def plan(self):
        request = self.scan()
        request.skips = {"small": pl.col("x") < 3}
        yield request


class ReadsOptionsInConstructor(CountAbove):
    def __init__(self, args=None):
        super().__init__(args)
        self.threshold = int(self.options.threshold_file.read_text())

    def configure_options(self):
        self.option("--threshold-file", type=Path)


class ReadsFileArgument(CountAbove):
    def configure_args(self):
        super().configure_args()
        self.add_file_arg("--threshold-file")

    def prepare(self, block):
        threshold = int(Path(self.options.threshold_file).read_text())
        return KeyedSums.of(block, [], n=pl.col("x") > threshold)


class ReadsInputAgain(CountAbove):
    def plan(self):
        return SinglePassPlan(self.scan(), lambda _: iter(super(ReadsInputAgain, self).plan()))


@pytest.fixture
def numbers_path(tmp_path):
    (path := tmp_path / "numbers.csv").write_text("x\n" + "".join(f"{x}\n" for x in range(1, 11)))
    return path


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    ("job", "expected"), [(SetsAttributeInPlan, 10), (PassesArgumentToStep, 3)]
)
def test_only_the_arguments_of_a_step_reach_the_map_side(numbers_path, runner, job, expected):
    assert run(job, numbers_path, runner=runner).table.item() == expected


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    ("job", "message"),
    [
        (ReadsResultOption, "read the option 'limit'"),
        (AssignsOption, "resolve_options"),
        (YieldsBarePass, "@step"),
        (ChangesPassInPlan, "@step"),
        (ReadsInputAgain, "stored data sets"),
    ],
)
def test_job_contract_violation_raises_error(numbers_path, runner, job, message):
    with pytest.raises(FoldstatError, match=message):
        run(job, numbers_path, runner=runner)


def test_a_cached_mean_is_not_reused_for_a_sum(tmp_path):
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 6, 10), eager=True)
    pl.DataFrame({"day": days, "x": 10}).write_csv(path := tmp_path / "days.csv")
    command = "forecast --time day --of x --every month --method naive --horizon 1 --combine"
    cached_forecasts = [
        get_table_rows(command, combine, "--state-dir", tmp_path / "state", path)[0]["forecast"]
        for combine in ("mean", "sum")
    ]
    assert cached_forecasts == [10, 310]  # June is partial, so the last sum is May's.


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    ("job", "is_absolute"), [(ReadsOptionsInConstructor, True), (ReadsFileArgument, False)]
)
def test_a_changed_side_file_is_recomputed(numbers_path, monkeypatch, runner, job, is_absolute):
    monkeypatch.chdir(numbers_path.parent)
    path = Path("threshold").absolute() if is_absolute else Path("threshold")
    for threshold in (7, 10):
        path.write_text(str(threshold))
        result = run(job, numbers_path, threshold_file=path, runner=runner, state_dir="state")
        assert result.table.item() == 10 - threshold


@pytest.mark.slow
def test_a_changed_module_of_a_users_job_is_recomputed(numbers_path):
    directory = numbers_path.parent
    script = Path(__file__).read_text().partition("class SetsAttributeInPlan")[0]
    script = script.replace("from helpers import get_table_rows", "import limits")
    (directory / "job.py").write_text(f"{script}CountAbove.threshold = limits.X\nCountAbove.run()")
    for threshold in (7, 10):
        (directory / "limits.py").write_text(f"X = {threshold}")
        command = [sys.executable, "-B", "job.py", numbers_path, "--state-dir", "state", "-q"]
        assert (
            subprocess.check_output(command, cwd=directory, text=True) == f"n\n{10 - threshold}\n"
        )
