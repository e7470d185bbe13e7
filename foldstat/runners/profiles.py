"""Selection of the mrjob configuration files of a run. Later files override earlier ones."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from mrjob.conf import find_mrjob_conf, load_opts_from_mrjob_conf

from foldstat import emr_configs
from foldstat.core.errors import UsageError, suggest_name

PROFILE_DIRECTORY = Path(emr_configs.__file__).resolve().parent
DEFAULT_PROFILES = {"emr": "small", "hadoop": "hadoop", "spark": "spark"}


def list_profiles() -> list[str]:
    return sorted(path.stem for path in PROFILE_DIRECTORY.glob("*.conf") if path.stem != "base")


def is_single_node(mrjob_options: Mapping[str, Any]) -> bool:
    """Return whether the resolved EMR options describe a primary node and no other instance."""
    if fleets := mrjob_options["instance_fleets"]:
        return all(fleet["InstanceFleetType"] == "MASTER" for fleet in fleets)
    if groups := mrjob_options["instance_groups"]:
        return bool(sum(group["InstanceCount"] for group in groups) == 1)
    return not (mrjob_options["num_core_instances"] or mrjob_options["num_task_instances"])


def resolve_conf_paths(
    runner: str, profile: str | None, user_conf_paths: Sequence[str] | None
) -> list[str]:
    """Return a built-in profile, the user's mrjob.conf or `-c` files, then a custom profile.

    Raises UsageError if `profile` is unknown or has no settings for `runner`, or a file is invalid.
    """
    builtin_profile = DEFAULT_PROFILES.get(runner)
    custom_paths = []
    if profile in list_profiles():
        builtin_profile = profile
    elif profile and os.path.isfile(os.path.expanduser(profile)):
        custom_paths = [profile]
    elif profile:
        suggestion = suggest_name(profile, list_profiles())
        raise UsageError(f"--profile {profile}: no such profile or file; {suggestion}")
    builtin_paths = [str(PROFILE_DIRECTORY / f"{builtin_profile}.conf")] if builtin_profile else []
    user_paths = list(
        filter(None, [find_mrjob_conf()]) if user_conf_paths is None else user_conf_paths
    )
    for path in user_paths:
        _has_runner_settings(path, runner)  # Raises UsageError if the file is invalid.
    if profile and not _has_runner_settings((custom_paths or builtin_paths)[0], runner):
        raise UsageError(f"--profile {profile} has no settings for -r {runner}")
    return [*builtin_paths, *user_paths, *custom_paths]


def _has_runner_settings(path: str, runner: str) -> bool:
    """Return whether `path` has settings for `runner`, apart from those of base.conf.

    Raises UsageError if the file is unreadable or is not an mrjob configuration.
    """
    try:
        loaded_options = load_opts_from_mrjob_conf(runner, path)
    except (OSError, yaml.YAMLError, AttributeError) as error:
        # The YAML error message quotes the line, which may contain a credential.
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "strerror", None) or "this is not an mrjob configuration in YAML"
        location = f"{path}, line {mark.line + 1}" if mark else path
        raise UsageError(f"{location}: {reason}") from None
    return any(
        opts and Path(source) != PROFILE_DIRECTORY / "base.conf" for source, opts in loaded_options
    )
