"""The base class of every analysis."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import functools
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, cast

import polars as pl
from mrjob.protocol import TextValueProtocol

from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.engine.context import PlanContext
from foldstat.engine.result import Result, build_case_variant_notes
from foldstat.job import launcher
from foldstat.job.command_line import CommandLineJob, TaskSideArguments
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Source
from foldstat.passes import Columns, JobPlan, Pass, Plan, SinglePassPlan, StepCall, step
lazy from foldstat.engine.description import Description
lazy from foldstat.job import default_description, figures, parts, stages, step_runner

# For each method that defines an mrjob step, what a job overrides in its stead.
_REPLACEMENTS = {
    **{
        f"{stage}{suffix}": replacement
        for stage, replacement in {
            "mapper": "`prepare`, which returns the state of a block of rows",
            "combiner": "`merge` in the class of its state",
            "reducer": "`finish` or `present`",
        }.items()
        for suffix in ("", "_init", "_final", "_cmd", "_pre_filter")
    },
    "mapper_raw": "`prepare`, which returns the state of a block of rows",
    "spark": "`prepare` and `present`, and run with -r spark",
    "steps": "`plan`, which yields passes",
}


class Job[StateT = Any, FinishedT = StateT](CommandLineJob):
    """An analysis: how a block of rows becomes a state, and the merged state a result.

    A subclass sets `source`, and overrides at least `prepare` and `present`. Its docstring is its
    help page. `StateT` is what `prepare` returns, and `FinishedT` is what `present` receives.

    The calls, in order, and where each runs:

    1. `configure_options`: whenever an instance is created, in the launcher and in tasks.
    2. `resolve_options`, then `validate_options`: in the launcher, once there is a `reader`.
    3. `plan`: in the launcher. The default is one pass, `scan`, and then `present`.
    4. `columns`, `skips` and `rejects`: in each map task.
    5. `prepare`: in each map task, for every block, on several threads.
    6. The state's `merge`: in map tasks, combiners and reducers, any number of times.
    7. `finish`: in each reduce task, on its partition of the merged state.
    8. `present`; then `describe_result` and `chart`, for output that people read: in the launcher.

    On every runner a task has its own instance, with `options` and `reader` and nothing else that
    the launcher has set. In one mrjob step, each task is its own launcher.

    Attributes:
        source: The input format.
        subject: The job's heading in `foldstat --help`.
        result_title: What the result shows, without "by" and the keys. `{of}` stands for `--of`.
        main_column: The main table's column that answers the question, if one does.
        dollar_columns: The result's columns and summary entries that are in US dollars.
        lists_rows: Whether the main table has the input's rows and columns, and no statistics.
        options: The values of the options. They are immutable.
        reader: An instance of the source that has seen the input.
        context: The input, the row counts and the scratch storage of the run. Tasks have none.
        alias: The job's name in a batch.
    """

    subject: ClassVar[str] = "Any table"
    result_title: ClassVar[str] = ""
    main_column: ClassVar[str | None] = None
    dollar_columns: ClassVar[Collection[str]] = ()
    lists_rows: ClassVar[bool] = False
    reader: Source
    context: PlanContext
    alias = ""
    group_index = None  # See `StepOwner`.

    def __init__(self, args: Sequence[str] | None = None) -> None:
        """Parse the command line `args`, by default `sys.argv[1:]`.

        Raises UsageError if they are wrong, or if the class overrides a method of mrjob's steps.
        """
        for name, replacement in _REPLACEMENTS.items():
            if getattr(type(self), name) is not getattr(Job, name):
                raise UsageError(
                    f"{type(self).__name__} overrides `{name}`, but a foldstat job's steps are "
                    f"fixed; override {replacement}"
                )
        self.option_groups: list[OptionGroup] = []
        super().__init__(args)

    # What a job overrides.

    def resolve_options(self, options: Options) -> Options:
        """Return `options` with the defaults that depend on other options or on `reader`.

        Use `copy.replace(options, name=value)`. Given its own result, it must return that.
        """
        return options

    def validate_options(self) -> None:
        """Raise UsageError if the resolved options do not fit together or do not fit `reader`."""

    def columns(self) -> Columns:
        """Return the columns that `prepare` needs: a list of names, or a `Column` for each name in
        the block. Fewer are faster.
        """
        return self.reader.get_default_columns()

    def skips(self) -> Mapping[str, pl.Expr]:
        """Return a condition on `columns` for each reason to leave a row out."""
        return {}

    def rejects(self) -> Mapping[str, pl.Expr]:
        """Return a condition on `columns` for each cause that makes a row an error."""
        return {}

    def prepare(self, block: pl.DataFrame) -> StateT:
        """Return the state of `block`: a `State`, a frame to store, or a dict of these.

        `block` has `columns`, and may be empty. It must change nothing outside its result.
        """
        raise NotImplementedError

    def finish(self, state: StateT) -> FinishedT:
        """Return what is needed of one reducer's partition of the merged `state`, such as its top
        N. The results of all partitions are merged.
        """
        return cast(FinishedT, state)

    def present(self, state: FinishedT) -> Result:
        """Return the result for the final `state`. Raise InputError if the data allows none."""
        raise NotImplementedError

    def list_result_keys(self) -> list[str]:
        """Return the result's columns by which rows are grouped. By default, those of `--by`."""
        return [name for group in self.option_groups for name in group.list_result_keys()]

    def describe_result(self, result: Result, description: Description) -> None:
        """Change the default `description` of `result`: its titles, units, labels or headlines."""

    def chart(self, result: Result) -> Any:
        """Return the Altair chart of `result`, for `--plot` and reports."""
        raise NotImplementedError

    def plan(self) -> JobPlan:
        """Return a `SinglePassPlan`; or, as a generator, yield the passes of `@step` methods,
        receive the final state of each, and return the `Result`.
        """
        return SinglePassPlan(self.scan(), self.present)

    @step
    def scan(self) -> Pass:
        """Return the pass of `prepare` over the input."""
        return Pass(self.prepare, self.columns(), self.skips(), self.rejects(), self.finish)

    @step
    def write_parts(
        self, directory: str, suffix: str, names: list[str], first_rows: list[int]
    ) -> Pass:
        return parts.build_writing_pass(directory, suffix, names, first_rows)

    # What the engine calls.

    def complete_plan(self, plan: Plan[Result]) -> Plan[Result]:
        """Return `plan`, followed by the pass that writes its result as parts if that is due."""
        result = yield from plan
        if self.options.output_dir:
            yield from parts.plan_parts(self, result)
        return result

    @classmethod
    def has_chart(cls) -> bool:
        return cls.chart is not Job.chart

    @classmethod
    def build_pass(cls, options: Options, reader: Source, call: StepCall) -> Pass:
        """Return the result of `call` on a new instance that has only `options` and `reader`."""
        job = cls(TaskSideArguments(options))
        job.reader = reader
        owner = job if call.group_index is None else job.option_groups[call.group_index]
        task_pass: Pass = getattr(owner, call.method_name)(*call.args, **call.kwargs)
        return task_pass

    def bind_context(self, context: PlanContext) -> None:
        """Begin a run: resolve and validate the options against the input of `context`."""
        self.context, self.reader = context, context.input.source
        self.options = self.resolve_options(self.options)
        for group in self.option_groups:
            self.options = group.resolve_options(self.options)
        for group in self.option_groups:
            group.validate_options()
        self.validate_options()
        if self.options.part_format:
            parts.validate_part_options(self)
        if self.options.result_map:
            figures.validate_map_keys(self)

    def finalize_result(self, result: Result) -> Result:
        """Add to `result` what the run knows about it, and return it."""
        row_counts = self.context.row_counts
        result.job, result.row_counts = self.get_name(), row_counts
        result.command = self.format_command()
        files_by_uri = {
            input_file.file.uri: input_file.file for input_file in self.context.input.files
        }
        result.input_files = list(files_by_uri.values())
        result.notes += [*self.context.list_input_notes(), *row_counts.notes]
        result.notes += build_case_variant_notes(result, getattr(self.options, "by", None) or [])
        if row_counts.skipped.get("where") and not row_counts.used:
            result.notes.append("--where leaves no row. Text must match in case, except by ILIKE.")
        result.build_description = functools.partial(self._build_description, result)
        if self.has_chart():
            result.build_chart = lambda: figures.build_chart(self, result)
        result.prepare_map = lambda: figures.prepare_map(self, result)
        return result

    def _build_description(self, result: Result) -> Description:
        description = default_description.build_description(self, result)
        self.describe_result(result, description)
        default_description.complete_description(description, self, result)
        return description

    # mrjob's own methods. The step is for a job whose plan is a `SinglePassPlan`.

    OUTPUT_PROTOCOL = TextValueProtocol  # type: ignore[assignment]

    def input_protocol(self) -> Any:
        return stages.RecordProtocol()

    def internal_protocol(self) -> Any:
        return stages.RecordProtocol()

    def mapper(self, key: Any, value: Any) -> Iterator[tuple[str, Any]]:
        """Scan the splits that the manifest `value` lists, and yield their state's partitions."""
        return stages.map_manifest(self, value)

    def combiner(self, key: Any, values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        """Yield the merge of the mappers' states `values`."""
        return stages.combine_states(values)

    def reducer(self, key: Any, values: Iterable[Any]) -> Iterator[tuple[None, str]]:
        """Merge the mappers' states `values`, and yield the text that the command would print."""
        return stages.reduce_states(self, values)

    def run_mapper(self, step_num: int = 0) -> None:
        """Write the state of the input files, or of `stdin`, to `stdout`.

        Raises InputError for unreadable input, and UsageError for a job of several passes.
        """
        if self.options.step_config:  # Its input is manifests already.
            super().run_mapper(step_num)
        else:
            stages.map_input(self, step_num)

    def reduce_pairs(self, pairs: Any, step_num: int = 0) -> Any:
        # The last pair has `reducer` called, and so report an error, if there is no input.
        return super().reduce_pairs(itertools.chain(pairs, [(stages.KEY, None)]), step_num)

    def make_runner(self) -> Any:
        """Return mrjob's inline or local runner for this job and its input.

        Its output is what the command would print, and its counters hold the row counts.
        Raises UsageError for a job of several passes, or for another runner.
        """
        return step_runner.create_step_runner(self)

    def run_job(self) -> None:
        launcher.run_all_stages(self)

    def execute(self) -> None:
        launcher.execute_job(self)

    @classmethod
    def run(cls) -> None:
        """Run the job as a command with `sys.argv`, and exit with its status."""
        sys.exit(launcher.run_with_exit_status(lambda: cls().execute()))
