"""Incremental runs: each file's state is cached, so that only changed files are read."""

import functools
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
lazy import inspect

import polars as pl

from foldstat.core import wire
from foldstat.core.errors import UsageError
from foldstat.core.installation import compute_source_digest
from foldstat.core.options import OptionScope, get_side_input_paths, select_values
from foldstat.core.version import __version__
from foldstat.engine.conditions import reads_clock
from foldstat.engine.context import PlannedJob, read_layouts
from foldstat.engine.dataset import Dataset
from foldstat.engine.driver import Driver, ProgressFactory, ScheduledPass, get_input_file_key
from foldstat.engine.finish import finalize_partial
from foldstat.engine.job_code import JobCode
from foldstat.engine.partial import PartialAccumulator, PartialAggregate
from foldstat.engine.result import Result
from foldstat.engine.runner import Runner
from foldstat.engine.scan import Scan
from foldstat.engine.state_cache import StateCache, compute_digest
from foldstat.passes import Input
from foldstat.storage.base import File, is_local
from foldstat.storage.input_files import InputFile
from foldstat.storage.resolve import get_store

_COARSEST_MTIME_SECONDS = 2  # On FAT.


class _PassKey(NamedTuple):
    """Identifies the cached states of one pass."""

    job_alias: str
    dependency_digest: str

    def build_entry_key(self, file: InputFile) -> tuple[Any, str]:
        """Return the key of the state of `file`, and the digest of its dependencies."""
        content = (file.size, file.crc) if file.member else file.file.fingerprint
        # A file's name is in its rejects, and may determine its year.
        key = (self.job_alias, file.file.name, file.member)
        return key, compute_digest([self.dependency_digest, content])


class IncrementalDriver(Driver):
    """A driver that reuses the states in `cache`.

    A pass that cannot be cached is recomputed, or with `require_cacheable` raises UsageError.
    """

    def __init__(
        self,
        runner: Runner,
        create_progress: ProgressFactory,
        cache: StateCache,
        require_cacheable: bool = False,
    ) -> None:
        super().__init__(runner, create_progress)
        self._cache = cache
        self._require_cacheable = require_cacheable
        self._program_versions = [__version__, pl.__version__, compute_source_digest()]
        self._list_files = functools.cache(lambda name: get_store(name).find_files(name))
        self._start_time = time.time()

    def run_jobs(self, jobs: Sequence[PlannedJob], is_csv_only: bool = False) -> list[Result]:
        results = super().run_jobs(jobs, is_csv_only)
        self._cache.delete_unused_entries()
        return results

    def open_job_input(self, job: PlannedJob) -> Input:
        """Return the input of `job`, cached because opening it reads zips, headers and lookups."""
        side_inputs = get_side_input_paths(job.options, job.option_declarations)
        names = [*job.options.args, *(name for paths in side_inputs.values() for name in paths)]
        listings = [self.catalog.finder.list_files(name) for name in names]
        files = [(listing.files, listing.hidden_names) for listing in listings]
        source_name = f"{job.source.__module__}.{job.source.__qualname__}"
        options = select_values(job.options, job.option_declarations)
        digest = compute_digest([self._program_versions, source_name, options, names, files])
        is_cacheable = source_name.startswith("foldstat.") and all(
            self._has_reliable_mtime(file) for listing in listings for file in listing.files
        )
        if is_cacheable and (entry := self._cache.load_entry(job.alias, digest)):
            return Input(*entry)
        data = super().open_job_input(job)
        # A spool file is deleted when the run ends. The states of its content are still cached.
        is_cacheable &= not any(file.spool_file for file in data.files)
        if is_cacheable and not data.source.has_unnamed_side_inputs():
            self._cache.save_entry(job.alias, digest, (data.source, data.files, data.notes))
        return data

    def read_input(self, passes: Sequence[ScheduledPass], data: Input) -> list[PartialAggregate]:
        keys = [self._build_pass_key(scheduled) for scheduled in passes]
        if not any(keys):
            return super().read_input(passes, data)
        policy = self.runner.create_spill_policy(0)

        def load_partials(key: _PassKey | None) -> tuple[PartialAccumulator, set[int]]:
            accumulator = PartialAccumulator(policy, policy.state_bytes // len(passes))
            return accumulator, self._load_partials(key, data.files, accumulator)

        with ThreadPoolExecutor(self.runner.worker_count) as pool:
            cache_lookups = list(pool.map(load_partials, keys))
        accumulators, missing_by_pass = zip(*cache_lookups, strict=True)
        # All cache misses go into one scan, which on a cluster is one step.
        pass_indices = [index for index, missing in enumerate(missing_by_pass) if missing]
        file_indices = sorted(set().union(*missing_by_pass))
        files = read_layouts(data.source, [data.files[index] for index in file_indices])
        pending_passes = [passes[index] for index in pass_indices]
        partials_by_file = (
            self.scan_files(pending_passes, files, group_by_file=True) if pending_passes else []
        )
        for file_index in file_indices:
            for index, partial in zip(pass_indices, partials_by_file.pop(0), strict=True):
                if file_index in missing_by_pass[index]:
                    self._save_partial(keys[index], data.files[file_index], partial)
                    accumulators[index].add_partial(partial)
        totals = [accumulator.build_total() for accumulator in accumulators]
        for scheduled, total in zip(passes, totals, strict=True):
            finalize_partial(scheduled.task_pass, total, policy, self.runner.worker_count)
        return totals

    def _build_pass_key(self, scheduled: ScheduledPass) -> _PassKey | None:
        """Return None if the pass's states cannot be cached."""
        job, task_pass = scheduled.job, scheduled.task_pass
        if not scheduled.is_only_input_pass or _has_stored_rows(
            Scan([task_pass], "").build_empty_state(0)
        ):
            if self._require_cacheable:
                raise UsageError(
                    f"--state-dir: with these options {job.get_name()} needs the rows themselves, "
                    "not only a state, so there is nothing to keep"
                )
            return None
        spec = task_pass.spec.map_spec
        if any(map(reads_clock, _iter_texts(spec.options.values()))):
            return None
        if "origin" in spec.reader.list_field_names():  # The first file's name, for messages only.
            spec = spec.replace(reader=spec.reader.replace(origin=""))
        # The source contains its lookup tables, so downloading them again keeps the key.
        side_inputs = get_side_input_paths(job.options, job.option_declarations, OptionScope.STATE)
        files = [self._list_files(name) for paths in side_inputs.values() for name in paths]
        code = JobCode.from_class(task_pass.job_class)
        if code.text:
            files += map(self._list_files, _list_user_dependencies(job))
        return _PassKey(job.alias, compute_digest([self._program_versions, code, spec, files]))

    def _load_partials(
        self, key: _PassKey | None, files: Sequence[InputFile], accumulator: PartialAccumulator
    ) -> set[int]:
        """Add a pass's cached partials to `accumulator`. Return the indices of the rest."""
        missing_indices = set()
        for index, file in enumerate(files):
            if key and (entry := self._cache.load_entry(*key.build_entry_key(file))):
                partial, self.line_counts[get_input_file_key(file)] = entry
                accumulator.add_partial(partial)
            else:
                missing_indices.add(index)
        return missing_indices

    def _save_partial(
        self, key: _PassKey | None, file: InputFile, partial: PartialAggregate
    ) -> None:
        has_reliable_fingerprint = file.member or self._has_reliable_mtime(file.file)
        if (
            key
            and has_reliable_fingerprint
            and not (partial.spills or _has_stored_rows(partial.state))
        ):
            line_count = self.line_counts[get_input_file_key(file)]
            self._cache.save_entry(*key.build_entry_key(file), (partial, line_count))

    def _has_reliable_mtime(self, file: File) -> bool:
        """Return False for a recent `file` whose modification time has a resolution of seconds.

        Such a file could change again without a new modification time.
        """
        is_coarse = is_local(file.uri) and file.modified % 1 == 0
        earliest = self._start_time - _COARSEST_MTIME_SECONDS
        is_recent = earliest < file.modified <= time.time() + _COARSEST_MTIME_SECONDS
        return not (is_coarse and is_recent)


def _list_user_dependencies(job: PlannedJob) -> list[str]:
    """Return the paths that a user's job may depend on without saying so: the local files that its
    options name, and the imported modules that lie in its own directory.
    """
    values = select_values(job.options, job.option_declarations, OptionScope.STATE).values()
    paths = [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]
    directory = Path(inspect.getfile(type(job))).resolve().parent
    for name, module in list(sys.modules.items()):
        # Plain attribute access would load a module that is imported lazily.
        path = Path(inspect.getattr_static(module, "__file__", None) or "/")
        is_library = "site-packages" in path.parts or path.is_relative_to(sys.base_prefix)
        if path.is_relative_to(directory) and not is_library and not name.startswith("foldstat"):
            paths.append(str(path))
    return sorted(filter(os.path.isfile, paths))


def _iter_texts(option_values: Iterable[Any]) -> Iterator[str]:
    for value in option_values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            yield from _iter_texts(value)


def _has_stored_rows(value: Any) -> bool:
    """Return whether a state refers to stored rows, which are deleted when the run ends."""
    if isinstance(value, Dataset):
        return True
    members = value.get_field_values() if isinstance(value, wire.Record) else value
    return isinstance(members, dict) and any(map(_has_stored_rows, members.values()))
