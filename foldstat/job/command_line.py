"""A job's command line: its option declarations, their values and its help page."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import argparse
import copy
import io
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn
lazy import inspect

from mrjob.job import MRJob

from foldstat.core import wire
from foldstat.core.errors import UsageError
from foldstat.core.options import (
    OptionDeclaration,
    Options,
    OptionScope,
    get_side_input_paths,
    select_values,
)
from foldstat.job import option_types, repeated_options, shared_options
from foldstat.mappers.source import Source
from foldstat.output.provenance import is_literal_value
from foldstat.runners import mrjob_internals

INPUT_HELP = (
    "INPUT is files, directories, globs, or s3:// and hdfs:// URIs: plain, compressed,\n"
    "archives or workbooks. None, or -, is standard input."
)
# Names a file of option values, for the tasks of the runner that `make_runner` returns.
STEP_CONFIG_FLAG = "--step-config"


class TaskSideArguments(list[str]):
    """The arguments of an instance that builds a pass: no command line, but the options' values."""

    def __init__(self, options: Options) -> None:
        self.options = options


class CommandLineJob(MRJob):
    """The part of `Job` that declares and parses options."""

    source: type[Source]
    options: Options  # type: ignore[assignment]

    def __init__(self, args: Sequence[str] | None = None) -> None:
        self.is_task_side = isinstance(args, TaskSideArguments)
        self.option_declarations: dict[str, OptionDeclaration] = {}
        self.given_options: frozenset[str] = frozenset()  # The names on the command line.
        self._buffered_stdout: tuple[io.FileIO, io.BufferedWriter] | None = None
        super().__init__(args)

    @classmethod
    def get_name(cls) -> str:
        """Return the job's name on the command line: `donor-totals` for `DonorTotals`."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    @classmethod
    def has_chart(cls) -> bool:
        raise NotImplementedError

    def configure_options(self) -> None:
        """Declare the job's own options, by calling `option` or creating option groups."""

    def option(
        self, *flags: str, affects_state: bool = True, names_files: bool = False, **settings: Any
    ) -> None:
        """Declare an option, from `configure_options`.

        Args:
            flags: Its spellings, such as `"--least"`.
            affects_state: False if only `finish`, `present` and `plan` read it. A cached state then
                serves every value of it, and reading it on the map side raises an error.
            names_files: Whether its value is one or more inputs that the job reads.
            settings: Those of argparse's `add_argument`. The value must be one that `wire.encode`
                takes. If the option is repeated, a list accumulates (`parse_names`,
                `parse_numbers`, `nargs="+"` or `action="extend"`), and another value is refused.
        """
        scope = OptionScope.STATE if affects_state else OptionScope.RESULT
        self._declare_option(self.help_groups[0], flags, scope, names_files, settings)

    def validate_usage(self) -> None:
        """Raise UsageError for what is wrong with the options whatever the input."""
        shared_options.validate_shared_options(self.options)
        missing_flags = [
            declaration.flag
            for name, declaration in self.option_declarations.items()
            if declaration.is_required and getattr(self.options, name) is None
        ]
        if missing_flags:
            raise UsageError(f"{self.get_name()} needs {' and '.join(missing_flags)} (see --help)")

    def get_declared_values(self, *scopes: OptionScope) -> dict[str, Any]:
        """Return the values of the job's own and its source's options; if given, in `scopes`."""
        return select_values(self.options, self.option_declarations, *scopes)

    def get_side_input_paths(self) -> dict[str, list[str]]:
        """Return the paths of each given option that names files."""
        return get_side_input_paths(self.options, self.option_declarations)

    def list_input_names(self) -> list[str]:
        """Return the names of all that the job reads, side inputs included."""
        side_inputs = self.get_side_input_paths().values()
        return [*self.options.args, *(name for names in side_inputs for name in names)]

    def format_command(self) -> str:
        """Return the job's name and the options that shape its result. Others may hold secrets."""
        words, values = [self.get_name()], self.get_declared_values()
        for action in self.arg_parser._actions:
            value = values.get(action.dest)
            if value in (None, [], action.default) or not is_literal_value(value):
                continue
            if action.nargs != 0:
                items = value if isinstance(value, list | tuple) else [value]
                texts = list(map(str, items))
                is_repeated = action.dest == "derive"
                for text in texts if is_repeated else [",".join(texts)]:
                    words += [action.option_strings[-1], text]
            elif value == action.const:
                words.append(action.option_strings[-1])
        return shlex.join(words)

    def format_help(self) -> str:
        description, _, examples = inspect.cleandoc(type(self).__doc__ or "").partition("Example")
        page = argparse.ArgumentParser(
            usage=f"foldstat {self.get_name()} [INPUT ...] [options]",
            description=f"{description.strip()}\n\n{INPUT_HELP}",
            epilog=examples and f"example{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
        )
        page._action_groups += self.help_groups
        return page.format_help()

    # mrjob's own methods.

    def add_passthru_arg(self, *args: Any, **kwargs: Any) -> None:
        self.option(*args, **kwargs)

    def add_file_arg(self, *args: Any, **kwargs: Any) -> None:
        self.option(*args, names_files=True, **kwargs)

    def configure_args(self) -> None:
        parser = self.arg_parser
        parser.allow_abbrev = False  # Or else `--out` would silently mean something.
        repeated_options.register_actions(parser)
        self.help_groups = [parser.add_argument_group("analysis")]
        if not self.is_task_side:  # A task is given its values, and these take milliseconds.
            super().configure_args()
            outputs, running = self._declare_shared_options()
        self.configure_options()
        if not self.is_task_side:
            declared_flags = [declaration.flag for declaration in self.option_declarations.values()]
            shared_options.add_later_options(outputs, running, declared_flags)

    def load_args(self, args: Sequence[str]) -> None:
        def raise_usage_error(message: str) -> NoReturn:
            raise UsageError(f"{message} (see foldstat {self.get_name()} --help)")

        self.arguments = list(args)
        if isinstance(args, TaskSideArguments):
            self.options = copy.replace(args.options, args=[])
            return
        self.arg_parser.error = raise_usage_error  # type: ignore[method-assign]
        values = vars(self.arg_parser.parse_intermixed_args(args))
        self.given_options = values.pop(repeated_options.GIVEN_OPTIONS, frozenset())
        if values["step_config"]:
            values |= wire.decode(Path(values["step_config"]).read_bytes())[1]
        self.options = Options(values)
        if self.options.help:
            if self.options.runner in (None, "embedded"):
                sys.stdout.write(self.format_help())
            else:
                mrjob_internals.print_runner_help(self)
            sys.exit(0)

    @property
    def stdout(self) -> Any:
        stream = super().stdout
        if not isinstance(stream, io.FileIO):
            return stream
        # Under `python -u`, a write to the raw file could stop short in silence.
        if not self._buffered_stdout or self._buffered_stdout[0] is not stream:
            self._buffered_stdout = stream, open(stream.fileno(), "wb", closefd=False)  # noqa: SIM115
        return self._buffered_stdout[1]

    def _declare_shared_options(self) -> tuple[Any, Any]:
        """Declare the options of every job, and return the groups "output" and "running"."""
        parser = self.arg_parser
        inputs = parser.add_argument_group("input")
        where = {
            "action": repeated_options.ConjunctionAction,
            "metavar": "EXPR",
            "help": "use only rows that meet a SQL condition; if repeated, all of them",
        }
        self._declare_option(inputs, ["--where"], OptionScope.STATE, False, where)
        for flag, settings in self.source.options.items():
            names_files = flag in self.source.file_options
            self._declare_option(inputs, [flag], OptionScope.SOURCE, names_files, settings)
        sheet = {"metavar": "NAME", "help": "the sheet of an Excel workbook"}
        self._declare_option(inputs, ["--sheet"], OptionScope.SOURCE, False, sheet)
        max_rejects = {
            "type": option_types.parse_count,
            "default": 0,
            "metavar": "N",
            "help": "go on past N unreadable rows (default: 0)",
        }
        self._declare_option(inputs, ["--max-rejects"], OptionScope.RESULT, False, max_rejects)
        parser.conflict_handler = "resolve"  # These groups take -o and -r over from mrjob.
        outputs, running = parser.add_argument_group("output"), parser.add_argument_group("running")
        parser.conflict_handler = "error"
        shared_options.add_output_options(outputs, self.has_chart())
        shared_options.add_run_options(running)
        parser.add_argument(STEP_CONFIG_FLAG, help=argparse.SUPPRESS)
        parser.set_defaults(plot=None)
        self.help_groups += [inputs, outputs, running]
        return outputs, running

    def _declare_option(
        self,
        group: Any,
        flags: Sequence[str],
        scope: OptionScope,
        names_files: bool,
        settings: dict[str, Any],
    ) -> None:
        settings = dict(settings)
        is_required = settings.pop("required", False)  # A task parses before it has the values.
        name = group.add_argument(*flags, **settings).dest
        self.option_declarations[name] = OptionDeclaration(
            flags[-1], scope, is_required, names_files
        )
