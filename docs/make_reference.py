"""Write jobs.md from the jobs' help texts. A test checks that it is current."""

import inspect
import re
from pathlib import Path

from foldstat.jobs import get_job_class, list_job_names

REFERENCE_PATH = Path(__file__).with_name("jobs.md")


def format_option_table(actions):
    """Return a Markdown table of the argparse `actions`."""
    lines = ["| Option | Meaning |", "|---|---|"]
    for action in actions:
        metavar = action.metavar or ",".join(map(str, action.choices or [action.dest.upper()]))
        flags = ", ".join(action.option_strings) + (f" {metavar}" if action.nargs != 0 else "")
        help_text = re.sub(r"([|*<_])", r"\\\1", (action.help or "").replace("%%", "%"))
        lines.append(f"| `{flags}` | {help_text} |")
    return "\n".join(lines)


def build_reference():
    """Return the Markdown of jobs.md."""
    jobs = sorted(
        (get_job_class(name)([]) for name in list_job_names()), key=lambda job: job.subject
    )
    _, *shared_groups = get_job_class("describe")([]).help_groups
    blocks = ["# Jobs", "Made by `make docs` from what `foldstat JOB --help` prints."]
    for index, job in enumerate(jobs):
        if index == 0 or jobs[index - 1].subject != job.subject:
            blocks.append(f"## {job.subject}")
        description, _, examples = inspect.getdoc(job).partition("Example")
        commands = inspect.cleandoc(examples.partition("\n")[2].replace("\n  ", "\n"))
        blocks += [f"### {job.get_name()}", description.strip(), f"```text\n{commands}\n```"]
        if job_actions := job.help_groups[0]._group_actions:
            blocks.append(format_option_table(job_actions))
    blocks.append("## Options that jobs share")
    blocks.append("A job for one public data set has only the input options that apply to it.")
    for group in shared_groups:
        blocks += [f"### {group.title.capitalize()}", format_option_table(group._group_actions)]
    blocks.append(
        "The exit status is 0 when done, 1 if the run failed, 2 for wrong usage, 65 for bad input, "
        "and 75 if the same batch is already running."
    )
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), encoding="utf-8")
