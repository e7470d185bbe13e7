"""Checks for the libraries that only some analyses need."""

import importlib.util

from foldstat.core.errors import FoldstatError


def require_models_extra(feature: str, *modules: str) -> None:
    """Raise FoldstatError, naming `feature`, if any of `modules` is not installed.

    `modules` belong to the `models` extra. None of them is imported.
    """
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise FoldstatError(
            f"{feature} needs {' and '.join(missing)}; in a checkout of foldstat, run: "
            "pip install '.[models]'"
        )
