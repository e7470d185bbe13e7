"""The analyses: one mrjob class per module. A job's name is its module's name, with hyphens."""

import importlib
import pkgutil

from foldstat.core.errors import UsageError, suggest_name
from foldstat.job.base import Job


def list_job_names() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return sorted(module.name.replace("_", "-") for module in modules if not module.ispkg)


def get_job_class(name: str) -> type[Job]:
    """Import and return the class of the job `name`. Raises UsageError if there is none."""
    job_names = list_job_names()
    if name not in job_names:
        raise UsageError(f"there is no job {name!r}; {suggest_name(name, job_names)}")
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    return next(
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Job) and value.get_name() == name
    )
