"""A job as a command: its launch modes, outputs, messages and exit status."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.engine.driver import Driver, ProgressFactory, create_silent_progress
from foldstat.engine.runner import Runner
from foldstat.job.reporting import validate_run, write_notes, write_result
from foldstat.output import files, messages
from foldstat.output.progress import show_progress
from foldstat.runners.factory import create_runner, validate_runner_options
from foldstat.storage.resolve import is_stream, validate_outside_inputs
lazy from foldstat.engine.incremental import IncrementalDriver
lazy from foldstat.engine.state_cache import StateCache
lazy from foldstat.job import live, stages

if TYPE_CHECKING:
    from foldstat.job.base import Job


def execute_job(job: Job) -> None:
    """Run `job`, or one stage of it, as its options say."""
    options = job.options
    if options.quiet:
        messages.set_log_level(quiet=True)
    if options.live or not job.is_task():
        job.run_job()
        return
    validate_run(job)
    validate_runner_options(job)
    if options.state_dir or options.no_state:
        raise UsageError("--state-dir needs a whole run, not one stage")
    try:
        if options.run_mapper:
            with stages.forward_failure(job):
                job.run_mapper()
        elif options.run_combiner:
            job.run_combiner()
        else:
            job.run_reducer()
    finally:
        job.stdout.flush()


def run_all_stages(job: Job) -> None:
    """Run `job` on the runner that its options choose, and write its result."""
    validate_run(job)
    options = job.options
    with create_runner(job) as runner:
        driver = create_driver(job, runner, partial(show_progress, quiet=options.quiet))
        if options.live:
            live.run_live(job, driver)
            return
        result = driver.run_jobs([job], files.is_csv_only_output(options, job.stdout))[0]
        write_result(job, result, job.stdout)
        write_notes(job, result)


def create_driver(
    job: Job, runner: Runner, create_progress: ProgressFactory = create_silent_progress
) -> Driver:
    """Return a driver for one job, which caches states if `--state-dir` is given."""
    options = job.options
    if not options.state_dir:
        if options.no_state:
            raise UsageError("--no-state recomputes the states of --state-dir, which is not given")
        return Driver(runner, create_progress)
    if any(map(is_stream, options.args or ["-"])):
        raise UsageError("--state-dir needs files: nothing tells whether a pipe has changed")
    validate_outside_inputs(options.state_dir, options.args, "--state-dir")
    if options.dry_run:
        return Driver(runner, create_progress)
    cache = StateCache(options.state_dir, job.get_name(), is_readable=not options.no_state)
    return IncrementalDriver(runner, create_progress, cache, require_cacheable=True)


def run_with_exit_status(action: Callable[[], object]) -> int:
    """Run `action` as the body of a process, and return the exit status.

    An expected error is printed as one message on standard error, without a traceback.
    """
    messages.replace_closed_streams()
    messages.configure_messages()
    # These signals raise SystemExit, so that temporary files are removed as after Ctrl-C.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        try:
            action()
        except SystemExit:  # Such as after --help, whose text may still be buffered.
            _flush_stdout()
            raise
        _flush_stdout()
    except FoldstatError as error:
        return _report_failure(str(error), error.status)
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        messages.discard_output(sys.stdout)
    except OSError as error:
        if error.filename == files.STDOUT_NAME:
            messages.discard_output(sys.stdout)
        return _report_failure(str(error), 1)
    except MemoryError:
        return _report_failure("out of memory", 1)
    except KeyboardInterrupt:
        return 130
    finally:
        messages.flush_or_discard(sys.stdout)
        messages.flush_or_discard(sys.stderr)
    return 0


def _flush_stdout() -> None:
    with files.name_write_errors(files.STDOUT_NAME):
        sys.stdout.flush()


def _report_failure(message: str, status: int) -> int:
    """Print `message` to standard error, if that is writable, and return `status`."""
    with suppress(OSError):
        print("foldstat:", messages.sanitize_lines(message), file=sys.stderr)
    return status
