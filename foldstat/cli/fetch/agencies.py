"""Download URLs of the FEC, BRFSS and Medicare data files."""

import json
import re
from collections.abc import Sequence
from typing import Any

from foldstat.core.errors import InputError, UsageError

FEC_FILE_TYPES = ("indiv", "cm", "cn", "ccl", "oth", "pas2", "weball", "webk")
CMS_CATALOGUE_URL = "https://data.cms.gov/data.json"
_CMS_TITLE = "Medicare Physician & Other Practitioners - by Provider and Service"


def parse_years(arguments: Sequence[str], first_year: int, step: int = 1) -> list[int]:
    """Expand years and year ranges into a list of distinct years that are multiples of `step`.

    Raises UsageError if `arguments` is empty or malformed, a year precedes `first_year`, or a
    single year is not a multiple of `step`.

    >>> parse_years(["2016-2020", "2024"], 1980, step=2)
    [2016, 2018, 2020, 2024]
    """
    years: list[int] = []
    for item in (item_text for argument in arguments for item_text in argument.split(",")):
        match = re.fullmatch(r"([12][09]\d\d)(?:-([12][09]\d\d))?", item)
        if not match or match[1] > (match[2] or match[1]):
            raise UsageError(f"{item}: give a year, or a range such as 2016-2020")
        start, end = int(match[1]), int(match[2] or match[1])
        if start < first_year:
            raise UsageError(f"{start}: the files begin in {first_year}")
        if start == end and start % step:
            raise UsageError(f"{start}: a cycle is named for its even year, so give {start + 1}")
        years += range(start + start % step, end + end % step + 1, step)
    if not years:
        raise UsageError("give a year, or a range such as 2016-2020")
    return list(dict.fromkeys(years))


def build_fec_url(cycle: int, file_type: str) -> str:
    return f"https://www.fec.gov/files/bulk-downloads/{cycle}/{file_type}{cycle % 100:02}.zip"


def build_brfss_url(year: int) -> str:
    if year == 2000:
        name = "cdbrfss2000asc.zip"
    else:
        stem = f"LLCP{year}ASC" if year > 2010 else f"CDBRFS{year % 100:02}ASC"
        extension = "zip" if year > 2014 else "ZIP"
        name = f"{stem}.{extension}"
    return f"https://www.cdc.gov/brfss/annual_data/{year}/files/{name}"


def parse_medicare_catalogue(catalogue: bytes) -> dict[int, str]:
    """Return the CSV URL of each year in the CMS `catalogue`.

    CMS has used two layouts: one data set for all years, and one data set per year. Raises
    InputError if `catalogue` is malformed or lists no matching CSV file.
    """
    try:
        releases = [
            (
                distribution.get("modified") or "",
                _extract_year(dataset | distribution),
                distribution["downloadURL"],
            )
            for dataset in json.loads(catalogue)["dataset"]
            if _normalize_title(dataset.get("title") or "") == _normalize_title(_CMS_TITLE)
            for distribution in dataset["distribution"]
            if distribution.get("mediaType") == "text/csv"
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{CMS_CATALOGUE_URL} is not the catalogue that was expected") from error
    if not releases:
        raise InputError(f"{CMS_CATALOGUE_URL} lists no CSV file for {_CMS_TITLE!r}")
    # Sorted by modification date, so the newest release of a year overwrites older ones.
    return {year: url for _, year, url in sorted(releases)}


def _extract_year(entry: dict[str, Any]) -> int:
    """Return the year in the title's suffix (such as ` : 2023-12-31`), or else in `temporal`."""
    date_text = entry["title"].partition(":")[2] or str(entry["temporal"])
    return int(re.findall(r"\d{4}", date_text)[0])


def _normalize_title(title: str) -> str:
    return re.sub(r"\W", "", title.partition(":")[0]).lower()
