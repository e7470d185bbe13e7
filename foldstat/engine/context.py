"""The interface that the engine requires of a job, and the context that a job's plan gets."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.core.options import OptionDeclaration, Options
from foldstat.engine.dataset import Dataset
from foldstat.engine.partitioned_table import PartitionedTable, ResultRows, Workspace
from foldstat.engine.result import Result
from foldstat.engine.runner import Runner
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.source import Source
from foldstat.passes import Input, JobPlan, Pass, Plan, StepCall
from foldstat.reducers.row_counts import RowCounts
from foldstat.storage import duplicates
from foldstat.storage.base import File, is_local
from foldstat.storage.discovery import InputFinder, map_io_tasks
from foldstat.storage.input_files import FileSelection, InputFile
from foldstat.storage.spool import Spool

_WORKBOOK_DIALECT = {"encoding": "utf-8", "separator": ",", "quote": '"', "decimal": "."}


class PlannedJob(Protocol):
    """The members of `Job` that the engine uses."""

    source: type[Source]
    alias: str
    options: Options
    option_declarations: dict[str, OptionDeclaration]
    context: PlanContext

    @classmethod
    def get_name(cls) -> str: ...

    @classmethod
    def build_pass(cls, options: Options, reader: Source, call: StepCall) -> Pass: ...

    def bind_context(self, context: PlanContext) -> None: ...

    def plan(self) -> JobPlan: ...

    def complete_plan(self, plan: Plan[Result]) -> Plan[Result]: ...

    def finalize_result(self, result: Result) -> Result: ...


class InputCatalog:
    """Resolves input names to files, once for all the jobs of a run."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        spool = Spool(lambda: runner.local_scratch_directory)
        self.finder = InputFinder(runner.launcher.stdin, spool, runner.reads_pipes)
        self._matches_by_key: dict[tuple[tuple[str, ...], str | None], FileSelection] = {}

    def find_files(self, *names: str) -> list[InputFile]:
        """Return the input files that `names` match; with none, standard input."""
        return self.select_side_files(names).files

    def select_side_files(
        self, names: Sequence[str], sheet_name: str | None = None
    ) -> FileSelection:
        """Return the input files that `names` match, for a reader other than a source."""
        matches = self._find_matches(names, sheet_name)
        return matches.keep_subset(duplicates.drop_unpacked_archives(matches.files))

    def open_input(
        self, source_class: type[Source], names: Sequence[str], options: Mapping[str, Any]
    ) -> Input:
        """Return a job's own input, like `open_side_input`.

        Raises UsageError if `options` has a sheet, but `names` match no workbook.
        """
        if (sheet_name := options.get("sheet")) is not None and not any(
            file.container_format == "workbook"
            for file in self._find_matches(names, sheet_name).files
        ):
            raise UsageError("--sheet does not apply to this input, which has no workbook")
        return self.open_side_input(source_class, names, options)

    def open_side_input(
        self, source_class: type[Source], names: Sequence[str], options: Mapping[str, Any]
    ) -> Input:
        """Return the files that `names` match, with a source configured from the first of them."""
        matches = self._find_matches(names, options.get("sheet"))
        _validate_workbook_options(matches.files, options)
        side_catalog = SideInputCatalog(self)
        source = source_class.from_options(options, matches.files).load_side_inputs(
            options, side_catalog.find_files, matches.files
        )
        select_files = (
            duplicates.select_unique_files
            if source.has_unique_records
            else duplicates.select_table_files
        )
        selection = matches.keep_subset(select_files(matches.files, source.select_files))
        files = list(map(self._stage_spool_file, selection.files))
        return Input(source, files, [*selection.build_notes(), *side_catalog.notes])

    def list_found_files(self) -> list[File]:
        """Return the files that any name has matched so far."""
        return [file.file for matches in self._matches_by_key.values() for file in matches.files]

    def _find_matches(self, names: Sequence[str], sheet_name: str | None) -> FileSelection:
        key = (tuple(names), sheet_name)
        if key not in self._matches_by_key:
            self._matches_by_key[key] = self.finder.find_input_files(names, sheet_name)
        return self._matches_by_key[key]

    def _stage_spool_file(self, input_file: InputFile) -> InputFile:
        """Return `input_file` with its spool file, if it has one, where every task can read it."""
        if not (file := input_file.spool_file):
            return input_file
        spooled_input = InputFile(file, input_file.container_format, file.size, file.size)
        return input_file.replace(spool_file=self.runner.stage_input_file(spooled_input).file)


class SideInputCatalog:
    """Opens the further inputs of one job, and collects their `notes`."""

    def __init__(self, catalog: InputCatalog) -> None:
        self._catalog = catalog
        self.runner = catalog.runner
        self.list_found_files = catalog.list_found_files
        self.notes: list[str] = []

    def find_files(self, *names: str, sheet_name: str | None = None) -> list[InputFile]:
        """Return the input files that `names` match."""
        selection = self._catalog.select_side_files(names, sheet_name)
        self.notes += selection.build_notes()
        return selection.files

    def open_input(
        self, source_class: type[Source], names: Sequence[str], options: Mapping[str, Any]
    ) -> Input:
        """Return the files that `names` match, with a source configured from the first of them."""
        side_input = self._catalog.open_side_input(source_class, names, options)
        self.notes += side_input.notes
        return side_input


def _validate_workbook_options(files: Sequence[InputFile], options: Mapping[str, Any]) -> None:
    """Raise UsageError if `options` would misread the CSV text of a workbook among `files`."""
    if workbook := next((file for file in files if file.container_format == "workbook"), None):
        for name, csv_value in _WORKBOOK_DIALECT.items():
            if options.get(name) not in (None, csv_value):
                raise UsageError(f"--{name} does not apply to the workbook {workbook.file.name}")


def read_layouts(source: Source, files: Sequence[InputFile]) -> list[tuple[InputFile, Layout]]:
    """Return each of `files` with the layout that `source` detects in its first bytes."""

    def read_layout(file: InputFile) -> tuple[InputFile, Layout]:
        layout = source.detect_layout(file)
        file.release_head()
        return file, layout

    return map_io_tasks(read_layout, files, all(is_local(file.file.uri) for file in files))


class PlanContext:
    """One run of one job, as `plan` and `present` see it. A task's instance of the job has none.

    Attributes:
        input: The job's own input.
        catalog: Opens further inputs.
        is_csv_only: Whether the main table is written exactly once, and as CSV.
        row_counts: The rows used, skipped and rejected so far, each input counted once.
        pass_count: The number of completed passes.
    """

    def __init__(self, job_input: Input, catalog: InputCatalog, is_csv_only: bool = False) -> None:
        self.input = job_input
        self.catalog = SideInputCatalog(catalog)
        self.is_csv_only = is_csv_only
        self.row_counts = RowCounts()
        self.pass_count = 0
        self._row_counts_by_input: dict[int, RowCounts] = {}

    @property
    def worker_count(self) -> int:
        return self.catalog.runner.worker_count

    @property
    def scratch_directory(self) -> str:
        """A path or URI that the launcher and every task can write to, until the run ends."""
        return self.catalog.runner.scratch_directory

    @property
    def memory_limit(self) -> int:
        return self.catalog.runner.memory_limit

    def open_table(self, rows: ResultRows | Dataset) -> PartitionedTable:
        """Return the finished `rows` as a table, which is in memory if it fits."""
        runner = self.catalog.runner
        workspace = Workspace(
            runner.memory_limit, runner.worker_count, lambda: runner.local_scratch_directory
        )
        if isinstance(rows, Dataset):
            return PartitionedTable.from_dataset(rows, workspace)
        return PartitionedTable.from_rows(rows, workspace)

    def store_blocks(self, frames: Sequence[pl.DataFrame]) -> Dataset:
        """Return `frames` as a data set. A pass over it gets each as one block, in parallel."""
        directory = self.scratch_directory
        return Dataset.merge(
            [Dataset.from_rows(rows, directory, (index,)) for index, rows in enumerate(frames)]
        )

    def list_input_notes(self) -> list[str]:
        """Return the notes on the files that the job's inputs leave out."""
        return list(dict.fromkeys([*self.input.notes, *self.catalog.notes]))

    def record_pass(self, data: Input | Dataset, row_counts: RowCounts) -> None:
        """Count a pass over `data`, and its rows unless an earlier pass has read that input."""
        self.pass_count += 1
        if isinstance(data, Input):
            self._row_counts_by_input.setdefault(id(data), row_counts)
            self.row_counts = RowCounts.merge(list(self._row_counts_by_input.values()))
