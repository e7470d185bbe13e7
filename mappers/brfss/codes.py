"""The BRFSS variables that have plain names, with codes harmonised across survey years.

Positions (positions.csv) and codes come from the CDC's codebooks.
"""

import csv
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foldstat.mappers.parsing.fixed_width import FieldSpan

type FloatArray = NDArray[np.float64]
FIRST_RAKED_YEAR = 2011
POSITIONS_PATH = Path(__file__).with_name("positions.csv")

_STATE_CODES = (
    "1AL 2AK 4AZ 5AR 6CA 8CO 9CT 10DE 11DC 12FL 13GA 15HI 16ID 17IL 18IN 19IA 20KS 21KY 22LA 23ME "
    "24MD 25MA 26MI 27MN 28MS 29MO 30MT 31NE 32NV 33NH 34NJ 35NM 36NY 37NC 38ND 39OH 40OK 41OR "
    "42PA 44RI 45SC 46SD 47TN 48TX 49UT 50VT 51VA 53WA 54WV 55WI 56WY 60AS 64FM 66GU 69MP 70PW "
    "72PR 78VI"
)
_RACES = ["White", "Black", "American Indian or Alaska Native", "Asian"]
_RACES += ["Native Hawaiian or Pacific Islander", "Other", "Multiracial", "Hispanic"]
LABELS = {
    "state": {int(area[:-2]): area[-2:] for area in _STATE_CODES.split()},
    "sex": {1: "Male", 2: "Female"},
    "race": dict(enumerate(_RACES, 1)),
}

# Patterns of the CDC's names, by plain name. The first alternative that a file has is used.
CDC_NAMES = {
    "state": "_STATE",
    "interview_year": "IYEAR",
    "interview_month": "IMONTH",
    "interview_day": "IDAY",
    "file_month": "FMONTH",
    "disposition": "DISPCODE",
    "psu": "_PSU|SEQNO",
    "stratum": "_STSTR",
    "weight": "_LLCPWT|_FINALWT",
    "genhlth": "GENHLTH",
    "physhlth": "PHYSHLTH",
    "menthlth": "MENTHLTH",
    "insured": r"_HLTHPL\w|HLTHPLN1|HLTHPLAN",
    "exercise": r"EXERANY\d?",
    "active": "_TOTINDA",
    "diabetes": r"DIABETE[S\d]",
    "sex": "_SEX|SEX1?|SEXVAR",
    "education": "EDUCA",
    "income": r"INCOME\d",
    "smoked_100": "SMOKE100",
    "smoker": r"_SMOKER\d",
    "race": r"_RACE\d?|RACE2",
    "age": "_AGE80|_IMPAGE",
    "age_group": "_AGEG5YR",
    "bmi": r"_BMI\d",
    "marital": "MARITAL",
}


class Indicator(NamedTuple):
    title: str
    # SQL over other variables. The first that a record's answers decide gives its value.
    conditions: tuple[str, ...]


INDICATORS = {
    name: Indicator(title, tuple(conditions))
    for name, (title, *conditions) in {
        "depression": ("Diagnosed depression", "ADDEPEV3 = 1"),
        "current_asthma": ("Current asthma", "_CASTHM1 = 2", "ASTHMA3 = 1 and ASTHNOW = 1"),
        "current_smoker": ("Current smoking", "_RFSMOK3 = 2", "smoker <= 2"),
        "binge_drinking": ("Binge drinking in the past 30 days", "_RFBING6 = 2"),
        "heavy_drinking": ("Heavy drinking", "_RFDRHV9 = 2"),
        "hypertension": (
            "Diagnosed high blood pressure",
            *("_RFHYPE5 = 2", "_RFHYPE6 = 2", "BPHIGH4 = 1", "BPHIGH6 = 1"),
        ),
        "copd": ("Diagnosed COPD", "CHCCOPD3 = 1"),
        "heart_disease": (
            "Heart attack or coronary heart disease",
            *("_MICHD = 1", "CVDINFR4 = 1 or CVDCRHD4 = 1"),
        ),
        "stroke": ("Diagnosed stroke", "CVDSTRK3 = 1"),
        "arthritis": (
            "Diagnosed arthritis",
            *("HAVARTH3 = 1", "HAVARTH4 = 1", "HAVARTH5 = 1"),
            *("_DRDXAR1 = 1", "_DRDXAR2 = 1", "_DRDXAR3 = 1"),
        ),
        "kidney_disease": ("Diagnosed kidney disease", "CHCKIDNY = 1", "CHCKDNY2 = 1"),
        "flu_shot": ("Flu vaccine in the past 12 months", "FLUSHOT7 = 1"),
        "cost_barrier": ("Cost as a barrier to care", "MEDCOST = 1", "MEDCOST1 = 1"),
        "fair_or_poor_health": ("Fair or poor health", "_RFHLTH = 2", "genhlth >= 4"),
    }.items()
}


def _build_identity_map(codes: Iterable[int]) -> dict[int, int]:
    return {code: code for code in codes}


_YES_NO = {1: 1, 2: 0}
_DAYS = _build_identity_map(range(1, 31)) | {88: 0}
# For each variable, the value of each valid code. Any other code is "don't know" or "refused".
_VALUE_BY_CODE = {
    "state": _build_identity_map(LABELS["state"]),
    "genhlth": _build_identity_map(range(1, 6)),
    "physhlth": _DAYS,
    "menthlth": _DAYS,
    **dict.fromkeys(["insured", "exercise", "active", "smoked_100"], _YES_NO),
    "diabetes": {1: 1, 2: 0, 3: 0, 4: 0},
    "sex": _build_identity_map([1, 2]),
    "education": _build_identity_map(range(1, 7)),
    "income": _build_identity_map(range(1, 9)),
    "smoker": _build_identity_map(range(1, 5)),
    "race": _build_identity_map(range(1, 9)),
    "age": {age: min(age, 80) for age in range(18, 100)},
    "age_group": _build_identity_map(range(1, 14)),
    "marital": _build_identity_map(range(1, 7)),
}


@functools.cache
def load_positions() -> dict[int, dict[str, FieldSpan]]:
    """Return the start and width of each variable, by survey year and plain name."""
    with POSITIONS_PATH.open() as file:
        return {
            int(row["year"]): {
                name: (int(match[1]), int(match[2]))
                for name, text in row.items()
                if (match := re.fullmatch(r"(\d+)\+(\d+)", text))
            }
            for row in csv.DictReader(file)
        }


def match_cdc_names(plain_name: str, names: Iterable[str]) -> list[str]:
    """Return those of the CDC's `names` that hold `plain_name`, the preferred one first."""
    names = list(names)
    patterns = map(re.compile, CDC_NAMES[plain_name].split("|"))
    return [name for pattern in patterns for name in names if pattern.fullmatch(name)]


def list_values(name: str) -> list[int]:
    """Return the values that the variable `name` can have, or none if any number is valid."""
    if name == "obesity":
        return [0, 1]
    if name == "bmi_class":
        return [1, 2, 3, 4]
    return sorted(set(_VALUE_BY_CODE.get(name, {}).values()))


def recode_variable(name: str, year: int, codes: FloatArray) -> FloatArray:
    """Return the values of variable `name` for the `codes` of `year`, with NaN if missing."""
    if name == "bmi":
        divisor, missing_code = {2000: (10, 999), 2001: (10_000, 999_999)}.get(year, (100, 9999))
        is_missing = (codes == missing_code) & (year < FIRST_RAKED_YEAR)
        return np.where(is_missing, np.nan, codes / divisor)
    if name not in _VALUE_BY_CODE:
        return codes
    value_by_code = dict(_VALUE_BY_CODE[name])
    if name == "income" and year >= 2021:  # The top class was split in four.
        value_by_code |= dict.fromkeys([9, 10, 11], 8)
    if name == "race" and year < 2013:  # RACE2 has these three in another order.
        value_by_code |= {3: 4, 4: 5, 5: 3}
    lookup_table = np.full(101, np.nan)
    lookup_table[list(value_by_code)] = list(value_by_code.values())
    indices = np.where((codes >= 0) & (codes < 100), codes, 100).astype(np.intp)
    return np.asarray(lookup_table[indices])
