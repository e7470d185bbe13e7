"""The values of a job's options, and which stage of a run may read each."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from foldstat.core.errors import FoldstatError


class OptionScope(enum.Enum):
    STATE = enum.auto()  # The state of a pass over the input may depend on it.
    SOURCE = enum.auto()  # It says how the input is read, so the source holds its effect.
    RESULT = enum.auto()  # Only what follows the merge may read it.


@dataclass(frozen=True)
class OptionDeclaration:
    """What `Job.option` records about one option, beside its entry in the argument parser."""

    flag: str
    scope: OptionScope
    is_required: bool = False
    names_files: bool = False  # Whether its value is one or more inputs that the job reads.


class UnavailableOptionError(FoldstatError):
    """A task read an option that it was not given.

    It is no AttributeError, so that `getattr` with a default cannot hide it.
    """


class Options:
    """Immutable option values as attributes. `copy.replace(options, top=5)` returns new ones.

    It has no public members, because an option may have any name.
    """

    __slots__ = ("__dict__", "__unavailable_names")

    def __init__(self, values: Mapping[str, Any], unavailable_names: Collection[str] = ()) -> None:
        vars(self).update(values)
        object.__setattr__(self, "_Options__unavailable_names", unavailable_names)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self.__unavailable_names:
            raise UnavailableOptionError(
                f"a task read the option {name!r}, which it is not given; a task has only the "
                "job's own options, and on the map side only those with affects_state=True"
            )
        raise AttributeError(f"the job has no option {name!r}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise FoldstatError(
            f"the option {name!r} cannot be assigned; pass the value to a @step method, or "
            f"return copy.replace(options, {name}=...) from the job's resolve_options"
        )

    def __replace__(self, **changes: Any) -> Self:
        return type(self)(vars(self) | changes, self.__unavailable_names)

    def __repr__(self) -> str:
        return f"Options({vars(self)!r})"


def select_values(
    options: Options, declarations: Mapping[str, OptionDeclaration], *scopes: OptionScope
) -> dict[str, Any]:
    """Return the values of the declared options by name: those in `scopes`, or else all.

    mrjob's own options, which may hold credentials, are never among them.
    """
    return {
        name: getattr(options, name)
        for name, declaration in sorted(declarations.items())
        if not scopes or declaration.scope in scopes
    }


def get_side_input_paths(
    options: Options, declarations: Mapping[str, OptionDeclaration], *scopes: OptionScope
) -> dict[str, list[str]]:
    """Return the paths of each given option that names files; if `scopes` are given, in those."""
    return {
        name: [value] if isinstance(value, str) else value
        for name, value in select_values(options, declarations, *scopes).items()
        if value and declarations[name].names_files
    }
