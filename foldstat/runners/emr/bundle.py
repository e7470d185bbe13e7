"""Packaging of the installed foldstat and its dependency versions, for installation on a node.

foldstat is on no package index, so a source archive is built from the installed files. The
procedure is the same whether they came from a wheel, a git URL or a checkout. Each node compiles
the kernels itself, so its platform may differ from the launcher's.
"""

import json
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from foldstat.core.installation import list_package_files
from foldstat.core.version import __version__

_CHART_PACKAGES = {"altair", "vl-convert-python"}
_SETUP_SCRIPT = (
    'import runpy\n\nrunpy.run_path("foldstat/core/compilation.py", run_name="__main__")\n'
)
_PYPROJECT_TEMPLATE = """\
[build-system]
requires = ["cython>=3.3", "setuptools>=84"]
build-backend = "setuptools.build_meta"

[project]
name = "foldstat"
version = "{version}"
dependencies = {dependencies}
optional-dependencies = {{ models = {models} }}
scripts = {{ foldstat = "foldstat.__main__:main" }}

[tool.setuptools]
packages = {{ find = {{ include = ["foldstat*"] }} }}
package-data = {{ "*" = ["*"] }}
"""


class Bundle(NamedTuple):
    requirements: Path
    source_archive: Path


def write_bundle(directory: str | Path, include_charts: bool = False) -> Bundle:
    """Write requirements.txt and the source archive to `directory`, and return their paths.

    The output is byte-identical for the same installation. The chart libraries are pinned only if
    `include_charts` is set.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    bundle = Bundle(directory / "requirements.txt", directory / f"foldstat-{__version__}.zip")
    pins = _resolve_pinned_versions(set() if include_charts else _CHART_PACKAGES)
    bundle.requirements.write_text("".join(f"{name}=={pins[name]}\n" for name in sorted(pins)))
    _write_source_archive(bundle.source_archive)
    return bundle


def _resolve_pinned_versions(excluded_packages: set[str]) -> dict[str, str]:
    """Return the installed version of each transitive dependency, including the `models` extra.

    Packages that are not installed or are in `excluded_packages` are skipped.
    """
    pins: dict[str, str] = {}
    pending = [("foldstat", "models")]
    visited: set[tuple[str, str]] = set()
    while pending:
        name, extra = pending.pop()
        for requirement in map(Requirement, metadata.requires(name) or []):
            package = canonicalize_name(requirement.name)
            if package in excluded_packages or (
                requirement.marker and not requirement.marker.evaluate({"extra": extra})
            ):
                continue
            if distribution := next(iter(metadata.distributions(name=package)), None):
                pins[package] = distribution.version
                unvisited = {
                    (package, package_extra) for package_extra in ("", *requirement.extras)
                } - visited
                visited |= unvisited
                pending += unvisited
    return pins


def _list_requirements(extra: str) -> list[str]:
    """Return foldstat's requirements of one `extra`, or those of no extra if it is empty."""
    return sorted(
        str(requirement).partition(";")[0].strip()  # It keeps extras, as in boto3[crt].
        for requirement in map(Requirement, metadata.requires("foldstat") or [])
        if (requirement.marker.evaluate({"extra": extra}) if requirement.marker else not extra)
    )


def _write_source_archive(path: Path) -> None:
    pyproject = _PYPROJECT_TEMPLATE.format(
        version=__version__,
        dependencies=json.dumps(_list_requirements("")),
        models=json.dumps(_list_requirements("models")),
    )
    members = {name: file.read_bytes() for name, file in list_package_files().items()}
    members |= {"pyproject.toml": pyproject.encode(), "setup.py": _SETUP_SCRIPT.encode()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            # No timestamp, so that the archive's hash matches that of a pooled cluster.
            member = zipfile.ZipInfo(f"{path.stem}/{name}")
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
