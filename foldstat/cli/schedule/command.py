"""foldstat schedule FILE.toml --cron '0 6 * * *' --for cron|systemd|aws"""

import datetime
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from foldstat.cli.batch.config import create_jobs, open_batch_file
from foldstat.cli.parser import ToolParser
from foldstat.cli.schedule.cron import CronSchedule
from foldstat.core.errors import UsageError
from foldstat.core.formatting import sanitize_text
from foldstat.runners.factory import DEFAULT_MAX_HOURS, parse_hours
lazy from foldstat.cli.schedule import aws

DESCRIPTION = """\
Print what to install so that a batch runs by itself. It installs nothing.
For AWS, it first checks the account's quota and what the nodes may read and write.

  foldstat schedule nightly.toml --cron '0 6 * * *' --for cron
  foldstat schedule nightly.toml --cron '0 6 * * *' --for aws --profile single --upload"""

_CRONTAB_TEMPLATE = """\
# Add this with `crontab -e`. A run prints only warnings and failures, which cron mails to MAILTO.
{times} {command}
"""
_SYSTEMD_TEMPLATE = """\
# ~/.config/systemd/user/{unit}.service
[Unit]
Description=foldstat batch {name}

[Service]
Type=oneshot
ExecStart={command}

# ~/.config/systemd/user/{unit}.timer
[Unit]
Description=Schedule of foldstat batch {name}

[Timer]
{times}
Persistent=true

[Install]
WantedBy=timers.target

# Save the two files, then:
#   systemctl --user enable --now {unit}.timer
#   loginctl enable-linger    # so that it runs while you are logged out
"""


def main(arguments: Sequence[str]) -> None:
    parser = ToolParser("schedule", DESCRIPTION)
    add_argument = parser.add_argument
    add_argument("file", metavar="FILE.toml")
    add_argument(
        "--cron", required=True, metavar="TIMES", help="minute, hour, day, month and weekday"
    )
    schedulers = ["cron", "systemd", "aws"]
    add_argument(
        "--for", dest="scheduler", choices=schedulers, default="cron", help="(default: cron)"
    )
    help_text = "aws: an EMR profile, such as single (default: the batch file's, or small)"
    add_argument("--profile", metavar="NAME", help=help_text)
    add_argument("--upload", action="store_true", help="aws: put foldstat and the batch file on S3")
    help_text = (
        f"aws: the cluster shuts itself down after this long (default: {DEFAULT_MAX_HOURS:g})"
    )
    add_argument("--max-hours", type=parse_hours, metavar="HOURS", help=help_text)
    options = parser.parse_args(arguments)
    for option_name in ("upload", "max_hours", "profile"):
        if options.scheduler != "aws" and getattr(options, option_name):
            raise UsageError(f"--{option_name.replace('_', '-')} is for --for aws")
    profile = options.profile
    if profile and Path(profile).is_file():  # `open_batch_file` changes the working directory.
        profile = str(Path(profile).absolute())
    cron = CronSchedule.from_expression(options.cron)
    file = Path(options.file).absolute()
    name = re.sub(r"[^A-Za-z0-9_]+", "-", file.stem).strip("-")[:60] or "batch"
    with open_batch_file(options.file) as batch:
        if options.scheduler == "aws":
            text = aws.render_template(
                batch, file, name, cron, profile, options.max_hours, options.upload
            )
        else:
            create_jobs(batch, options.file, datetime.date.today(), must_exist=False)
            format_config = (
                _format_crontab if options.scheduler == "cron" else _format_systemd_units
            )
            text = format_config(_build_batch_command(file), name, cron)
    sys.stdout.write(text)


def _build_batch_command(file: Path) -> list[str]:
    """Return the argv that runs the batch `file`.

    Paths are absolute because a scheduler has a different PATH and working directory. Raises
    UsageError if a path contains a control code or a backslash.
    """
    script = Path(sys.executable).with_name("foldstat")
    program = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "foldstat"]
    argv = [*program, "batch", str(file)]
    if any(sanitize_text(argument) != argument or "\\" in argument for argument in argv):
        raise UsageError("a scheduler cannot take a path with a control code or a backslash")
    return argv


def _format_crontab(argv: list[str], name: str, cron: CronSchedule) -> str:
    # In a crontab, an unescaped % ends the command, even within quotes.
    return _CRONTAB_TEMPLATE.format(
        times=cron.expression, command=shlex.join([*argv, "-q"]).replace("%", r"\%")
    )


def _format_systemd_units(argv: list[str], name: str, cron: CronSchedule) -> str:
    escapes = str.maketrans({'"': '\\"', "%": "%%", "$": "$$"})
    command = " ".join(
        argument
        if shlex.quote(argument) == argument and "%" not in argument
        else f'"{argument.translate(escapes)}"'
        for argument in argv
    )
    times = "\n".join(f"OnCalendar={calendar}" for calendar in cron.to_systemd_calendars())
    return _SYSTEMD_TEMPLATE.format(
        unit=f"foldstat-{name}", name=name, command=command, times=times
    )
