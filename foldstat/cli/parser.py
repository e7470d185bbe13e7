"""The argument parser of the commands that are not jobs."""

import argparse
from typing import NoReturn

from foldstat.core.errors import UsageError


class ToolParser(argparse.ArgumentParser):
    """The parser of `foldstat <name>`. It raises UsageError instead of exiting on an error."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(
            prog=f"foldstat {name}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")
