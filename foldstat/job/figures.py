"""A result's chart and map, with the title and the source line that the options ask for."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from foldstat.core.errors import UsageError
from foldstat.engine.result import Result
lazy from foldstat.charts import captions, map_data, tile_map

if TYPE_CHECKING:
    from foldstat.job.base import Job

_STATE_KEY = re.compile(r"(?<!\be)(?<!_e)state(?!ment)|fips|usps|^st$|^location(abbr|desc)$", re.I)
_NON_STATE_KEYS = {"in_state"}


def build_chart(job: Job, result: Result) -> Any:
    return captions.add_caption(job.chart(result), result.description, job.options.result_title)


def validate_map_keys(job: Job) -> None:
    """Raise UsageError if the result of `job` can have no row for each state.

    A user's job without declared keys passes, since only its result tells its columns.
    """
    keys = job.list_result_keys()
    is_built_in = type(job).__module__.startswith("foldstat.jobs.")
    if (keys or is_built_in) and not _select_state_keys(keys):
        advice = "group --by a column with state in its name"
        if "derive" in job.option_declarations:
            advice += ", or name one with --derive state=COLUMN --by state"
        if "by" not in job.option_declarations:
            advice = "use group-by with --by state"
        raise UsageError(f"--map needs a result with a row for each state; {advice}")


def prepare_map(job: Job, result: Result) -> Callable[[], Any]:
    """Return a function that builds the map of `result`. Raises UsageError if it has none."""
    validate_map_keys(job)
    if not result.count_rows(result.main_table_name):
        cause = "the result has no rows" if result.row_counts.used else "no row matched"
        raise UsageError(f"--map has nothing to draw: {cause}")
    columns = result.get_first_rows(result.main_table_name, 0).columns
    keys = [key for key in job.list_result_keys() if key in columns] or columns
    data = map_data.select_map_data(result, _select_state_keys(keys))
    # A ranking within each area keeps a row of every area that has data.
    ranks_within_areas = "rank" in columns and (result.table["rank"].cast(str) == "1").sum() > 1
    is_truncated = bool(getattr(job.options, "top", None)) and not ranks_within_areas

    def build_map() -> Any:
        chart = tile_map.build_tile_map(data, result.description, is_truncated)
        return captions.add_caption(chart, result.description, job.options.result_title)

    return build_map


def _select_state_keys(names: Iterable[str]) -> list[str]:
    return [name for name in names if _STATE_KEY.search(name) and name not in _NON_STATE_KEYS]
