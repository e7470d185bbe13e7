"""`--by`."""

import copy
from collections.abc import Collection, Sequence

from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.mappers.source import Column


class Grouping(OptionGroup):
    """The columns by whose values rows are grouped.

    With `choices`, `--by` takes only those names, in any letter case. With `is_declared` false, the
    job has no such option, and all its rows are one group.
    """

    def __init__(
        self,
        job: Job,
        default: Sequence[str] = (),
        help: str = "one result for each group of these columns",
        choices: Sequence[str] = (),
        is_declared: bool = True,
    ) -> None:
        super().__init__(job)
        self._choices, self._is_declared = choices, is_declared
        if choices:
            help = f"one or more of: {', '.join(choices)}"
        if default:
            help += f" (default: {','.join(default)})"
        if is_declared:
            job.option(
                "--by",
                type=option_types.parse_names,
                default=list(default),
                metavar="A,B",
                help=help,
            )

    @property
    def given_names(self) -> list[str]:
        return list(self.options.by) if self._is_declared else []

    @property
    def names(self) -> list[str]:
        """The keys, as the source spells them."""
        return [self.reader.resolve_name(name) for name in self.given_names]

    def resolve_options(self, options: Options) -> Options:
        if self._choices:
            return copy.replace(options, by=[name.lower() for name in options.by])
        if not self._is_declared:
            return options
        return copy.replace(options, by=self.reader.complete_group_keys(options.by))

    def validate_options(self) -> None:
        for name in self.given_names if self._choices else ():
            if name not in self._choices:
                raise UsageError(f"--by {name}: choose from {', '.join(self._choices)}")

    def list_role_columns(self) -> list[str]:
        return self.names

    def list_result_keys(self) -> list[str]:
        return self.names

    def list_key_inputs(self) -> dict[str, set[str]]:
        """Return the source's columns that each key reads, by the key's name in the block."""
        return {name: {name} for name in self.names}

    def validate_names(self, result_columns: Collection[str], advice: str = "") -> None:
        """Raise UsageError if a key is called like one of the other `result_columns`, or if the
        source's rows cannot be pooled within these groups.
        """
        names = self.names
        for name in names:
            if name in result_columns:
                raise UsageError(f"--by {name}: the result has another column of that name{advice}")
        self.reader.validate_group_keys(names)

    def build_columns(self, result_columns: Collection[str] = ()) -> dict[str, Column]:
        """Return the keys' columns, after `validate_names`."""
        self.validate_names(result_columns)
        return {name: Column(name, "key") for name in self.names}
