"""`Job.make_runner`: an mrjob runner for the job's own mapper, combiner and reducer."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldstat.core import wire
from foldstat.core.errors import UsageError
from foldstat.engine.context import InputCatalog, read_layouts
from foldstat.engine.driver import schedule_pass
from foldstat.engine.job_code import JobCode
from foldstat.job import stages
from foldstat.job.command_line import STEP_CONFIG_FLAG
from foldstat.job.reporting import validate_run
from foldstat.mappers.splits import plan_splits
from foldstat.runners import mrjob_internals
from foldstat.runners.factory import validate_runner_options
from foldstat.runners.mrjob_runner import assign_splits_to_tasks
from foldstat.runners.simulated import InlineRunner, LocalRunner
from foldstat.storage.resolve import make_paths_absolute

if TYPE_CHECKING:
    from foldstat.job.base import Job

_RUNNERS = {"inline": InlineRunner, "local": LocalRunner}
_OUTPUT_PATH_OPTIONS = ("output", "plot", "result_map", "rejects", "save")
_TASK_SCRIPT = Path(__file__).with_name("step_task.py")


def create_step_runner(job: Job) -> Any:
    """Return an mrjob runner that has not run yet. Its `cleanup` deletes the tasks' manifests.

    Raises UsageError for a runner other than inline or local, for an option that one step cannot
    apply, and for a job of several passes.
    """
    runner_name = job.options.runner or "inline"
    if runner_name not in _RUNNERS:
        raise UsageError(
            f"make_runner() is for -r inline and -r local; "
            f"call foldstat.run(JOB, INPUT, runner={runner_name!r})"
        )
    for name in ("live", "state_dir", "no_state", "dry_run"):
        if getattr(job.options, name):
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"make_runner() cannot apply {flag}; call run_job()")
    job.options = copy.replace(job.options, runner=runner_name)
    validate_run(job)
    validate_runner_options(job)
    with ExitStack() as resources:
        runner = resources.enter_context(_RUNNERS[runner_name](job))
        directory = Path(runner.local_scratch_directory)
        code = JobCode.from_class(type(job)) if runner_name == "local" else None
        (directory / "config").write_bytes(wire.encode((code, _get_task_options(job))))
        manifest_paths = _write_manifests(job, InputCatalog(runner), directory)
        settings = mrjob_internals.get_runner_settings(job) | runner.settings
        settings |= {
            "bootstrap_mrjob": False,
            "extra_args": [STEP_CONFIG_FLAG, str(directory / "config")],
            "input_paths": manifest_paths,
            "mr_job_script": str(_TASK_SCRIPT),
            "num_cores": runner.worker_count,
        }
        engine = runner.engine(**settings)
        engine.resources = resources.pop_all()
    return engine


def _write_manifests(job: Job, catalog: InputCatalog, directory: Path) -> Sequence[str]:
    """Write one manifest for each map task, and return their paths.

    Each file is one split, since a single step cannot restart after an UnsplittableInputError.
    """
    data = catalog.open_input(job.source, job.options.args, vars(job.options))
    plan = stages.bind_single_pass(job, data, catalog)
    schedule_pass(job, plan.scan, is_single_pass=True)  # Validates the columns.
    splits = plan_splits(read_layouts(data.source, data.files), None)
    splits_by_task = assign_splits_to_tasks(splits, catalog.runner.worker_count)
    paths = []
    for index, task_splits in enumerate(splits_by_task):
        manifest = stages.SplitManifest(data.source, task_splits)
        path = directory / f"manifest-{index:06}"
        path.write_bytes(stages.RecordProtocol().write(stages.KEY, manifest) + b"\n")
        paths.append(str(path))
    return paths


def _get_task_options(job: Job) -> dict[str, Any]:
    """Return the values that tasks need, with absolute paths, since each has its own directory."""
    values = job.get_declared_values()
    for name in (*_OUTPUT_PATH_OPTIONS, "format", "block_bytes"):
        values[name] = getattr(job.options, name, None)
    for name in (*_OUTPUT_PATH_OPTIONS, *job.get_side_input_paths()):
        values[name] = make_paths_absolute(values[name])
    return values
