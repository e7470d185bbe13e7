"""The labels and notes with which the tables of `glm` are shown to people."""

import re
from functools import partial

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.engine.description import Description
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.job.default_description import find_source_column

# A factor of a term that is a plain column, with any level: `age`, `income[2]` or `C(income)`.
_FACTOR = re.compile(r"(?:^|(?<=:)|(?<=: ))(?:C\((\w+)[^:]*\)|(\w+))(?:\[([^]]*)])?(?=:(?! )|$)")
_CONDITION = re.compile(r"I\([^:]*[<>=][^:]*\)")
_INTERACTION_NOTE = (
    "The ratio of a term that is also in an interaction holds only where the other terms of the "
    "interaction are 0 or at their reference."
)


def describe_glm_tables(job: Job, result: Result, description: Description) -> None:
    for name in {"coefficients", "ratios", "publication", "margins", "tests"} & {*result.tables}:
        labels = {term: _label_term(job, term) for term in result[name]["term"].unique()}
        description.columns[name, "term"] = ColumnDescription("Term", labels=labels)
    is_binary = job.options.family in ("logit", "probit")
    if "publication" in result.tables:
        others = [name for name in result.tables if name not in ("publication", "ratios")]
        description.shown_tables = ["publication", *others]
        terms = set(result["publication"]["term"])
        increments = {term: _format_increment(job, term) for term in terms}
        description.converters["publication"] = partial(_label_levels, increments)
        is_binary |= "prevalence ratio" in result["publication"]["kind"]
        # The table `tests` has the terms that no interaction contains.
        if "tests" in result.tables and terms - set(result["tests"]["term"]):
            description.footnotes["publication"] = [_INTERACTION_NOTE]
    description.converters["margins"] = partial(_label_levels, {})
    if is_binary:
        description.columns["margins", "estimate"] = ColumnDescription("Prevalence", "share")
        difference = ColumnDescription("Difference (points)", "points")
        description.columns["margins", "difference"] = difference


def _label_term(job: Job, term: str) -> str:
    """Return `term` with the title of each column, and the label of each level."""

    def label_factor(match: re.Match[str]) -> str:
        if not (column := find_source_column(job, match[1] or match[2])):
            return match[0]
        if (level := match[3]) is None:
            return column.title
        return f"{column.title}[{column.labels.get(level, level)}]"

    return _FACTOR.sub(label_factor, term)


def _format_increment(job: Job, term: str) -> str:
    """Return the change in the numeric `term` to which its ratio applies."""
    factor = term.rpartition(": ")[2]
    if _CONDITION.fullmatch(factor):
        return "true vs. false"
    column = find_source_column(job, factor)
    if not (column and column.labels):
        return "per unit"
    if list(column.labels) == ["0", "1"]:
        return f"{column.labels['1']} vs. {column.labels['0']}"
    return "per category"


def _label_levels(increments: dict[str, str], rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with each level's label, marked if it is the reference.

    A term without levels gets its text in `increments`.
    """
    mark = pl.when("is_reference").then(pl.lit("(reference)"))
    label = pl.coalesce("label", "level", pl.col("term").replace(increments))
    level = pl.concat_str(label, mark, separator=" ", ignore_nulls=True)
    return rows.with_columns(level=level).drop("label", "is_reference")
