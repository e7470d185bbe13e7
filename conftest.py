"""pytest collects doctests by importing each source file, which a kernel does not allow."""

from pathlib import Path


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    if collection_path.suffix == ".py" and "\nimport cython\n" in collection_path.read_text(
        "utf-8"
    ):
        return True
    return None
