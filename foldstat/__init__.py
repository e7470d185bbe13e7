"""Exact statistics over files too big to load."""

from foldstat.core.version import __version__

# Lazy, so that the command can set up its environment before numpy and Polars load.
lazy from foldstat.api import run
lazy from foldstat.core.errors import FoldstatError, InputError, UsageError
lazy from foldstat.engine.result import Result
lazy from foldstat.job.base import Job

__all__ = ["FoldstatError", "InputError", "Job", "Result", "UsageError", "__version__", "run"]
