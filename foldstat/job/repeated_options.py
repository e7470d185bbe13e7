"""argparse actions under which a repeated option accumulates or is refused.

argparse's own actions keep the last value, and silently discard the others.
"""

import argparse
from functools import partial
from typing import Any

from foldstat.job import option_types

# The attribute of the parsed namespace that holds the `dest` of each option that was given.
GIVEN_OPTIONS = "given_options"
_LIST_TYPES = (option_types.parse_names, option_types.parse_numbers)


class StoreAction(argparse.Action):
    """Stores a value. A second, different value extends a list option, and is otherwise an error.

    A list option has the type `parse_names` or `parse_numbers`, or `nargs` of "+" or "*".
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        value = self.const if self.nargs == 0 else values
        given_options: frozenset[str] = getattr(namespace, GIVEN_OPTIONS, frozenset())
        if self.dest in given_options:
            value = self.combine_values(getattr(namespace, self.dest), value)
        setattr(namespace, self.dest, value)
        setattr(namespace, GIVEN_OPTIONS, given_options | {self.dest})

    def combine_values(self, previous_value: Any, value: Any) -> Any:
        """Return the value of a repeated option. Raises ArgumentError if the two conflict."""
        if value == previous_value:
            return value
        if self.type not in _LIST_TYPES and self.nargs not in ("+", "*"):
            raise argparse.ArgumentError(self, "given twice with different values; give it once")
        items = [*previous_value, *value]
        if self.type is option_types.parse_names and option_types.has_repeated_name(items):
            raise argparse.ArgumentError(self, "a name is repeated")
        return items


class ExtendAction(StoreAction):
    """Concatenates lists. Unlike argparse's "extend", the first list replaces the default."""

    def combine_values(self, previous_value: Any, value: Any) -> Any:
        return [*previous_value, *value]


class ConjunctionAction(StoreAction):
    """Joins SQL conditions by AND."""

    def combine_values(self, previous_value: Any, value: Any) -> Any:
        return f"({previous_value}) AND ({value})"


def register_actions(parser: argparse.ArgumentParser) -> None:
    """Replace the actions of `parser` for the options that it and its groups declare afterwards."""
    actions = {
        None: StoreAction,
        "store": StoreAction,
        "store_const": partial(StoreAction, nargs=0),
        "store_true": partial(StoreAction, nargs=0, const=True, default=False),
        "store_false": partial(StoreAction, nargs=0, const=False, default=True),
        "extend": ExtendAction,
    }
    for name, action in actions.items():
        parser.register("action", name, action)
