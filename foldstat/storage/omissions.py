"""The files that a run does not read, and the notes that name them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_NAMES_PER_NOTE = 5


class Omission(NamedTuple):
    """A file, archive member or sheet that is not read."""

    name: str
    reason: str


def build_omission_notes(omissions: Iterable[Omission]) -> list[str]:
    """Return one note for each reason among `omissions`."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(omissions):
        names_by_reason.setdefault(reason, []).append(name)
    return [
        f"Not read ({reason}): {format_names(names)}." for reason, names in names_by_reason.items()
    ]


def format_names(names: Sequence[str]) -> str:
    """Return the first MAX_NAMES_PER_NOTE of `names`, and the count of the others.

    >>> format_names("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    text = ", ".join(names[:MAX_NAMES_PER_NOTE])
    remaining_count = len(names) - MAX_NAMES_PER_NOTE
    return f"{text} and {remaining_count:,} more" if remaining_count > 0 else text
