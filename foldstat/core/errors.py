"""Failures that end in a message and an exit status, never a traceback."""

from collections.abc import Iterable, Sequence
lazy import difflib

from foldstat.core.redaction import redact_text


class FoldstatError(Exception):
    """The run failed. `status` is the exit status of the command."""

    status = 1
    job_names: Sequence[str] = ()  # The jobs of a batch that the message names.

    def __str__(self) -> str:
        """Return the message, without the credentials of any URL in it."""
        return redact_text(super().__str__())


class UsageError(FoldstatError):
    """The command or its options are invalid."""

    status = 2


class InputError(FoldstatError):
    """The input data is invalid."""

    status = 65


class BusyError(FoldstatError):
    """The same batch is already running."""

    status = 75


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: its close matches, or the first 30 `known_names`."""
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    if matches := difflib.get_close_matches(name.lower(), names_by_lowercase):
        alternatives = " or ".join(repr(names_by_lowercase[match]) for match in matches)
        return f"did you mean {alternatives}?"
    short_names = [known_name[:40] for known_name in names_by_lowercase.values()]
    return "there are: " + ", ".join(short_names[:30]) + (", …" if len(short_names) > 30 else "")
