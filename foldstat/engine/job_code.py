"""A job's class in a form that another process can load."""

import importlib
import sys
import threading
import types
from pathlib import Path
from typing import Self
lazy import inspect

from foldstat.core.errors import UsageError
from foldstat.core.wire import Record

_loading = threading.local()


class JobCode(Record):
    module: str
    class_name: str
    text: str  # The source of a user's file, which the nodes lack. Empty for a built-in job.

    @classmethod
    def from_class(cls, job_class: type) -> Self:
        """Raises UsageError if a user's `job_class` is not at the top level of a file."""
        module = job_class.__module__
        text = "" if module.startswith("foldstat.") else _read_source_file(job_class)
        return cls(module, job_class.__name__, text)

    def load_class(self) -> type:
        if self.text:
            name = f"foldstat_job_{self.class_name}"
            module = sys.modules[name] = types.ModuleType(name)
            _loading.is_active = True
            try:
                exec(compile(self.text, f"<the file of {self.class_name}>", "exec"), vars(module))
            finally:
                _loading.is_active = False
        else:
            module = importlib.import_module(self.module)
        job_class: type = getattr(module, self.class_name)
        return job_class


def validate_not_loading() -> None:
    """Raise UsageError if a task is loading a user's file, which must not start another run."""
    if getattr(_loading, "is_active", False):
        raise UsageError('a job\'s file may start a run only under `if __name__ == "__main__":`')


def _read_source_file(job_class: type) -> str:
    try:
        path = inspect.getsourcefile(job_class)
    except TypeError, OSError:
        path = None
    if not path or not Path(path).is_file() or "." in job_class.__qualname__:
        raise UsageError(f"define {job_class.__name__} at the top level of a .py file for this run")
    return Path(path).read_text(encoding="utf-8")
