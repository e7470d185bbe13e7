"""Settings for a process that runs nothing but foldstat: the command, or a runner's task.

They must be applied before numpy, Polars and mrjob are imported. `foldstat.run` applies none of
them, because its process is the caller's.
"""

import ctypes
import gc
import importlib.util
import itertools
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From malloc.h.
# One run uses a small part of these packages, so their imports are deferred until first use.
_LAZILY_IMPORTING_PACKAGES = (
    "formulaic.",
    "mrjob.",
    "nanoarrow.",
    "numpy.lib.",
    "numpy.matrixlib.",
    "polars.",
)
# A package exports a function with the name of each of these modules. If that import were lazy, a
# later import of the module would replace the function.
_SHADOWED_MODULES = (
    *(f"polars.functions.{name}" for name in ("col", "escape_regex", "len", "lit", "repeat")),
    "polars.functions.range.",
    "formulaic.parser.algos.",
)
# These are imported where no import is lazy, and few runs use them.
_LAZILY_EXECUTED_MODULES = {
    "yaml",  # By mrjob, inside `try`.
    *("numpy.f2py", "numpy.polynomial", "numpy.testing"),  # By scipy's `from numpy import *`.
    *("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars"),  # Only docstrings.
}


def configure_process(arguments: Sequence[str]) -> None:
    """Configure threads, memory and imports. `arguments` are searched for `--workers`."""
    # Blocks already run on every core; additional BLAS threads would oversubscribe them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # One arena, so that the merge reuses the memory that the parsing threads free.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
    if worker_count := _find_worker_count(arguments):
        os.environ.setdefault("POLARS_MAX_THREADS", worker_count)  # Polars reads it on import.
    _configure_malloc()
    gc.set_threshold(200_000)  # Imports allocate many objects and no garbage.
    # mrjob imports distutils, which setuptools' finder would resolve by loading all of setuptools.
    finders = [finder for finder in sys.meta_path if type(finder).__name__ != "DistutilsMetaFinder"]
    sys.meta_path[:] = [_LazyImportFinder(), *finders]


def _find_worker_count(arguments: Sequence[str]) -> str | None:
    tokens = [token for argument in arguments for token in argument.split("=", 1)]
    for flag, value in itertools.pairwise(tokens):
        if flag == "--workers" and value.isdecimal() and 0 < int(value) < 1000:
            return value
    return None


def _configure_malloc() -> None:
    """Stop glibc returning freed blocks to the OS: page faults cost more than reading does."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


class _LazyModules:
    def __contains__(self, name: str) -> bool:
        return not name.startswith(_SHADOWED_MODULES)


class _LazyImportLoader(SourceFileLoader):
    """Runs a module as if each of its top-level imports had the `lazy` keyword (PEP 810)."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = _LazyModules()
        super().exec_module(module)

    def get_code(self, name: str) -> CodeType | None:
        if name != "mrjob.py2":
            return super().get_code(name)
        # It names these imports once more to quiet a linter, which would load `http` and `ssl`.
        lines = (self.get_source(name) or "").splitlines()
        kept_lines = ["" if line in ("pathname2url", "urlopen") else line for line in lines]
        return compile("\n".join(kept_lines), self.path, "exec")


class _LazyImportFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        has_lazy_imports = f"{name}.".startswith(_LAZILY_IMPORTING_PACKAGES)
        if not has_lazy_imports and name not in _LAZILY_EXECUTED_MODULES:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            if has_lazy_imports:
                spec.loader = _LazyImportLoader(loader.name, loader.path)
            else:
                spec.loader = importlib.util.LazyLoader(loader)
        return spec
