"""The source files and the versions of the running foldstat."""

import functools
import importlib
import os
from pathlib import Path
lazy import hashlib

_VERSION_CHECKED_PACKAGES = ("foldstat", "polars", "numpy")
# In a checkout these are siblings of the package directory.
_TOP_LEVEL_SUBPACKAGES = ("emr_configs", "jobs", "mappers", "reducers")


@functools.cache
def get_package_versions() -> dict[str, str]:
    """Return the versions of the packages that determine a state's meaning and a key's bucket."""
    versions = {
        name: importlib.import_module(name).__version__ for name in _VERSION_CHECKED_PACKAGES
    }
    return versions | {"foldstat": f"{versions['foldstat']}+{compute_source_digest()[:12]}"}


@functools.cache
def compute_source_digest() -> str:
    """Return a hash of the source files, which distinguishes commits of the same version."""
    digest = hashlib.sha256()
    for path in list_package_files().values():
        if path.suffix in (".py", ".pxd", ".csv"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def list_package_files() -> dict[str, Path]:
    """Return the source files of the running foldstat, by their names in a wheel."""
    files = {}
    for package in ("foldstat", *(f"foldstat.{name}" for name in _TOP_LEVEL_SUBPACKAGES)):
        root = importlib.import_module(package).__path__[0]
        for directory, subdirectories, names in os.walk(root):
            subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
            prefix = package.replace(".", "/") + directory.removeprefix(root).replace(os.sep, "/")
            for name in names:
                is_source = not name.startswith(".") and not name.endswith((".so", ".pyd"))
                if is_source and name not in _TOP_LEVEL_SUBPACKAGES:
                    files[f"{prefix}/{name}"] = Path(directory, name)
    return dict(sorted(files.items()))
