"""The result of one check, and the commands that several checks print."""

import logging
import shlex
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.storage import s3

log = logging.getLogger(__name__)

DEFAULT_STACK_NAME = "foldstat"
_DENIAL_CODES = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")


class PreflightResult(NamedTuple):
    status: Literal["ok", "missing", "unknown"]  # "unknown" if the check could not be made.
    subject: str
    detail: str
    fix_command: str = ""  # A shell command line.


class MissingPrerequisiteError(FoldstatError):
    """A check found a gap, which the shell command `fix_command` closes."""

    def __init__(self, message: str, fix_command: str = "") -> None:
        super().__init__(message)
        self.fix_command = fix_command


class InconclusiveCheckError(FoldstatError):
    """A check can neither confirm nor rule out a gap."""


def run_check(subject: str, check: Callable[[], str]) -> PreflightResult:
    """Call `check`, which returns a detail text or raises, and convert its outcome to a result.

    An error from AWS that `check` does not handle gives the status "unknown".
    """
    try:
        return PreflightResult("ok", subject, check())
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and get_error_code(error) in _DENIAL_CODES:
            detail = (
                f"not checked: you may not call {error.operation_name}; "
                "the LauncherPolicies of the current template allow it"
            )
            return PreflightResult("unknown", subject, detail)
        return PreflightResult("unknown", subject, f"not checked: {s3.format_error(error)}")
    except (InconclusiveCheckError, ResponseParserError) as error:
        return PreflightResult("unknown", subject, f"not checked: {error}")
    except MissingPrerequisiteError as error:
        return PreflightResult("missing", subject, str(error), error.fix_command)
    except (FoldstatError, OSError) as error:
        return PreflightResult("missing", subject, str(error))


def require_no_gaps(results: Iterable[PreflightResult]) -> None:
    """Log a warning for each unknown result, and raise UsageError that lists the missing ones."""
    lines = []
    for result in dict.fromkeys(results):
        if result.status == "unknown":
            log.warning("warning: %s: %s", result.subject, result.detail)
        elif result.status == "missing":
            lines.append(f"  {result.subject}: {result.detail}")
            if result.fix_command:
                lines.append(f"    {result.fix_command}")
    if lines:
        raise UsageError("\n".join(["not ready for EMR, so no cluster is started:", *lines]))


def get_error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def format_aws_command(region: str | None, *arguments: str) -> str:
    """Return the quoted command line of the AWS CLI; `region` is None for a global service."""
    return shlex.join(["aws", *arguments, *(["--region", region] if region else [])])


def format_deploy_command(region: str | None, parameter: str = "") -> str:
    """Return the command line that creates or updates the stack. `parameter` is NAME=VALUE."""
    arguments = ["cloudformation", "deploy", "--stack-name", DEFAULT_STACK_NAME]
    arguments += ["--template-file", "foldstat.yaml", "--capabilities", "CAPABILITY_NAMED_IAM"]
    if parameter:
        arguments += ["--parameter-overrides", parameter]
    return f"foldstat emr template > foldstat.yaml && {format_aws_command(region, *arguments)}"
