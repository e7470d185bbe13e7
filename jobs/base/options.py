"""Single options that several jobs declare."""

from foldstat.core.options import Options
from foldstat.job import option_types
from foldstat.job.base import Job

_SCALE_DESCRIPTIONS = {
    "z": "z-scores",
    "range": "0 to 1",
    "within": "by the pooled deviation within classes",
    "none": "as they are",
}


def add_scale_option(job: Job, default: str, *others: str, affects_state: bool = True) -> None:
    choices = [default, *others]
    descriptions = "; ".join(f"{choice}: {_SCALE_DESCRIPTIONS[choice]}" for choice in choices)
    text = f"the columns. {descriptions} (default: {default})"
    job.option("--scale", choices=choices, default=default, affects_state=affects_state, help=text)


def add_save_option(job: Job) -> None:
    text = "write the model, for foldstat predict"
    job.option("--save", affects_state=False, metavar="MODEL.json", help=text)


def add_confidence_option(job: Job) -> None:
    text = "of the intervals (default: 0.95)"
    job.option(
        "--confidence",
        affects_state=False,
        type=option_types.parse_probability,
        metavar="P",
        help=text,
    )


def get_confidence_level(options: Options) -> float:
    return float(options.confidence or 0.95)
