"""One run of a batch: download, compute, validate, write and publish."""

import copy
import datetime
import functools
import json
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldstat.cli.batch import history, manifest, ownership, shrinkage
from foldstat.cli.batch.config import (
    DATE_PLACEHOLDER,
    BatchConfig,
    build_job_definitions,
    create_jobs,
)
from foldstat.cli.batch.local_output import (
    MANIFEST_FORMAT_VERSION,
    MANIFEST_NAME,
    LocalOutputDirectory,
)
from foldstat.cli.batch.remote_output import RemoteOutputDirectory
from foldstat.cli.batch.written_file import WrittenFile, write_file
from foldstat.core.errors import UsageError
from foldstat.core.redaction import redact_text
from foldstat.engine.driver import Driver, prefix_errors_with_job_names
from foldstat.engine.incremental import IncrementalDriver
from foldstat.engine.result import Result
from foldstat.engine.runner import Runner
from foldstat.engine.state_cache import StateCache
from foldstat.job.base import Job
from foldstat.output import files, formats, messages
from foldstat.output.files import Writer
from foldstat.output.progress import show_progress
from foldstat.storage import download
from foldstat.storage.base import is_local
lazy from foldstat.cli.batch import changes
lazy from foldstat.output import report, workbook
lazy from foldstat.output.changes import Changes

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"


@dataclass
class BatchRun:
    batch: BatchConfig
    file_name: str  # The batch file, as given on the command line.
    runner: Runner
    date: datetime.date
    warnings: Sequence[str]  # Grows as warnings are logged.
    adopts_output: bool = False  # Whether another batch's output may be replaced.
    is_backfill: bool = field(default=False, init=False)  # Whether `latest` has a later date.
    seconds_by_phase: dict[str, float] = field(default_factory=dict)
    changes_by_job: dict[str, Changes] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.name = Path(self.file_name).stem
        self.start_time = datetime.datetime.now().astimezone()
        self.progress_factory = functools.partial(show_progress, quiet=self.runner.options.quiet)
        self.jobs = create_jobs(self.batch, self.file_name, self.date)
        output = self.batch.output
        directory_class = LocalOutputDirectory if is_local(output) else RemoteOutputDirectory
        self.output_directory = directory_class(output, self.date)
        self.identity = ownership.BatchIdentity(
            Path.cwd() / Path(self.file_name).name,
            self.output_directory.base_directory,
            redact_text(output),
            build_job_definitions(self.batch),
        )
        # The output's path for messages, relative to the user's working directory.
        self.display_path = self.output_directory.name
        if is_local(self.display_path):
            self.display_path = os.path.join(os.path.dirname(self.file_name), self.display_path)

    def execute(self) -> list[Result]:
        """Run the jobs and return their results. The output is published only if all succeed."""
        if self.runner.options.dry_run:
            self._download_inputs()
            Driver(self.runner).run_jobs(self.jobs)  # The runner prints its plan and exits.
        with self.output_directory.acquire_staging_directory() as staging_directory:
            previous_manifest = self._read_previous_manifest()
            self.output_directory.validate_file_names(self._list_main_file_names())
            with self._time_phase("download"):
                self._download_inputs()
            for job in self.jobs:
                with prefix_errors_with_job_names(job):
                    files.validate_targets(job.options, job.list_input_names())
            driver = self._create_driver()
            with self._time_phase("compute"):
                results = driver.run_jobs(self.jobs)
            body = self._build_manifest_body(results, driver, previous_manifest)
            self._validate_inputs_outside_output(body["inputs"])
            self._warn_of_rejects(results)
            if not self.batch.allow_shrink:
                exempt_jobs = [job.name for job in self.batch.job if job.allow_shrink]
                current_manifest = self._build_manifest_header() | body
                shrinkage.validate_no_shrinkage(current_manifest, previous_manifest, exempt_jobs)
            with self._time_phase("write"):
                self._find_changes(results, body["jobs"], previous_manifest)
                inputs = [*body["inputs"], *body["lookups"]]
                written_files = self._write_results(staging_directory, results, inputs)
            body["files"] = {name: file.size for name, file in written_files.items()}
            body["sha256"] = {name: file.checksum for name, file in written_files.items()}
            self.output_directory.validate_file_names(body["files"])
            for name, kept_name in self.output_directory.plan_kept_files(body["files"]).items():
                ownership.warn_of_kept_file(name, kept_name)
            body["warnings"] = self.warnings
            text = json.dumps(self._build_manifest_header() | body, indent=1, default=str) + "\n"
            write_file(staging_directory / MANIFEST_NAME, lambda out: out.write(text.encode()))
            for job, result in zip(self.jobs, results, strict=True):
                with prefix_errors_with_job_names(job):
                    # In a batch, the only possible target is that of `--save`.
                    files.write_targets(result, job.options, job.list_input_names())
            self.output_directory.publish_files(updates_latest=not self.is_backfill)
        return results

    def _list_main_file_names(self) -> list[str]:
        """Return the output file names that are known before the jobs run."""
        names = [f"{job.alias}.{suffix}" for job in self.jobs for suffix in self.batch.formats]
        for job in self.batch.job:
            if job.changes:
                names += [changes.get_changes_name(job.name), changes.get_snapshot_name(job.name)]
        names.append(MANIFEST_NAME)
        if self.batch.report:
            names.append(REPORT_NAME)
        return names

    def _read_previous_manifest(self) -> dict[str, Any]:
        """Return the manifest that this run is compared with, or {}, and set `is_backfill`.

        Raises UsageError if the output directory or `latest` belongs to another batch.
        """
        replaced = self.output_directory.read_manifest()
        latest = self.output_directory.read_latest_manifest()
        if not self.adopts_output:
            self.identity.validate_owns(replaced, self.output_directory.name)
            self.identity.validate_owns(latest, "`latest` there")
        self.is_backfill = bool(latest) and latest["date"] > self.date.isoformat()
        if not self.is_backfill:
            return latest or replaced
        if latest["date"] > datetime.date.today().isoformat():
            log.warning(
                "warning: `latest` stays at the future date %s; if that is a mistake, remove it",
                latest["date"],
            )
        return replaced or history.read_preceding_manifest(self.batch.output, self.date)

    def _build_manifest_body(
        self, results: Sequence[Result], driver: Driver, previous_manifest: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the manifest's entries for the inputs, the lookups and the jobs."""
        definitions = self.identity.job_definitions
        return {
            "inputs": manifest.build_input_entries(self.jobs, driver),
            "lookups": manifest.build_lookup_entries(self.jobs, driver, previous_manifest),
            "jobs": [
                manifest.build_job_entry(job, definitions[job.alias], result, driver)
                for job, result in zip(self.jobs, results, strict=True)
            ],
        }

    def _find_changes(
        self,
        results: Sequence[Result],
        job_entries: manifest.ManifestEntries,
        previous_manifest: dict[str, Any],
    ) -> None:
        """Set `changes_by_job`, and add "changes" to the `job_entries` of the jobs that ask."""
        if not any(job.changes for job in self.batch.job):
            return
        # If the directory of `latest` has been deleted, an earlier run may remain.
        baseline = previous_manifest or history.read_preceding_manifest(
            self.batch.output, self.date
        )
        directories = self.output_directory.list_published_directories()
        if baseline:
            directories.insert(0, history.get_run_directory(self.batch.output, baseline))
        for config, job, result, entry in zip(
            self.batch.job, self.jobs, results, job_entries, strict=True
        ):
            if config.changes:
                with prefix_errors_with_job_names(job):
                    job_changes = changes.find_changes(
                        job, result, entry["definition"], baseline, directories
                    )
                self.changes_by_job[job.alias] = job_changes
                entry["changes"] = job_changes.build_manifest_entry()

    def _warn_of_rejects(self, results: Sequence[Result]) -> None:
        for job, result in zip(self.jobs, results, strict=True):
            if result.row_counts.rejects:
                warning = messages.format_rejects_warning(result.row_counts)
                log.warning("warning: job %r: %s", job.alias, warning)

    def _validate_inputs_outside_output(self, inputs: manifest.ManifestEntries) -> None:
        """Raise UsageError if an input is in the output directory of any date.

        A broad glob would otherwise read each run's tables as input to the next run.
        """
        pattern = re.escape(redact_text(self.output_directory.uri))
        if DATE_PLACEHOLDER in self.batch.output:
            pattern = pattern.replace(re.escape(self.date.isoformat()), r"\d{4}-\d\d-\d\d")
        for entry in inputs:
            if re.match(rf"{pattern}[/\\]", entry["uri"]):
                raise UsageError(f"inputs: {entry['name']} is in this batch's own output")

    def _download_inputs(self) -> None:
        """Download the inputs and side inputs that are URLs, and point the jobs to the copies."""

        @functools.cache
        def download_if_url(name: str) -> str:
            if not download.is_url(name):
                return name
            directory = Path(self.batch.downloads, download.hash_url(name)).expanduser()
            target = directory / download.derive_file_name(name)
            download.download_file(
                name, target, self.progress_factory, allow_empty=self.batch.allow_shrink
            )
            return str(target)

        for job in self.jobs:
            with prefix_errors_with_job_names(job):
                local_paths: dict[str, Any] = {"args": list(map(download_if_url, job.options.args))}
                for dest, paths in job.get_side_input_paths().items():
                    if isinstance(getattr(job.options, dest), str):
                        local_paths[dest] = download_if_url(*paths)
                    else:
                        local_paths[dest] = list(map(download_if_url, paths))
                job.options = copy.replace(job.options, **local_paths)

    def _create_driver(self) -> Driver:
        if not self.batch.state:
            return Driver(self.runner, self.progress_factory)
        is_readable = not self.runner.options.no_state
        cache = StateCache(self.batch.state, f"batch {self.name}", is_readable)
        return IncrementalDriver(self.runner, self.progress_factory, cache)

    def _write_results(
        self, directory: Path, results: Sequence[Result], inputs: manifest.ManifestEntries
    ) -> dict[str, WrittenFile]:
        """Write every file except the manifest to `directory`, and return them by name."""
        writers_by_job = [
            dict(_iter_writers(job.alias, result, self.batch.formats))
            for job, result in zip(self.jobs, results, strict=True)
        ]

        linked_names_by_job = []
        for job, result, writers in zip(self.jobs, results, writers_by_job, strict=True):
            if job_changes := self.changes_by_job.get(job.alias):
                writers[changes.get_changes_name(job.alias)] = functools.partial(
                    formats.write_csv, [job_changes.build_csv_table()]
                )
            linked_names_by_job.append(list(writers))
            if job_changes:
                writers[changes.get_snapshot_name(job.alias)] = functools.partial(
                    formats.write_parquet_frames, result.iter_frames(result.main_table_name)
                )

        def write_job_file(job: Job, name: str, writer: Writer) -> tuple[str, WrittenFile]:
            with prefix_errors_with_job_names(job):
                return name, write_file(directory / name, writer)

        with ThreadPoolExecutor(self.runner.worker_count) as pool:
            futures = [
                pool.submit(write_job_file, job, name, writer)
                for job, writers in zip(self.jobs, writers_by_job, strict=True)
                for name, writer in writers.items()
            ]
            written_files = dict(future.result() for future in futures)
        if self.batch.report:
            sections = [
                report.ReportSection(job.alias, result, names, self.changes_by_job.get(job.alias))
                for job, result, names in zip(self.jobs, results, linked_names_by_job, strict=True)
            ]
            page = report.render_report(
                self.batch.title or self.name, sections, inputs, self.start_time
            )
            written_files[REPORT_NAME] = write_file(
                directory / REPORT_NAME, lambda out: out.write(page)
            )
        return written_files

    def _build_manifest_header(self) -> dict[str, Any]:
        total_seconds = (datetime.datetime.now().astimezone() - self.start_time).total_seconds()
        return {
            "format": MANIFEST_FORMAT_VERSION,
            "batch": self.name,
            "batch_file": self.identity.format_path(),
            "output": self.identity.output,
            "date": self.date.isoformat(),
            "started": self.start_time.isoformat(timespec="seconds"),
            "seconds": self.seconds_by_phase | {"total": round(total_seconds, 3)},
            "runner": self.runner.options.runner or "embedded",
            "versions": manifest.get_versions(),
        }

    @contextmanager
    def _time_phase(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds_by_phase[phase] = round(time.perf_counter() - start, 3)


def _iter_writers(
    job_name: str, result: Result, output_formats: Sequence[str]
) -> Iterator[tuple[str, Writer]]:
    """Yield the name and the writer of each output file of one job.

    The main table goes to NAME.csv, and every other table to NAME.TABLE.csv; likewise for Parquet.
    """
    if "json" in output_formats:
        yield f"{job_name}.json", functools.partial(formats.write_json, result)
    if "xlsx" in output_formats:
        yield f"{job_name}.xlsx", functools.partial(workbook.write_workbook, result)
    for table in result.tables:
        stem = job_name if table == result.main_table_name else f"{job_name}.{table}"
        if "csv" in output_formats:
            yield f"{stem}.csv", functools.partial(formats.write_csv, result.iter_frames(table))
        if "parquet" in output_formats:
            yield f"{stem}.parquet", functools.partial(formats.write_parquet, result, table=table)
    if result.row_counts.rejects:
        yield f"{job_name}.rejects.csv", functools.partial(formats.write_rejects, result)
