"""The values that a BRFSS variable can hold, so that a test for another is an error."""

from foldstat.core.errors import UsageError
from foldstat.mappers.brfss import catalog, labels
from foldstat.mappers.brfss.catalog import CODE_SUFFIX
from foldstat.mappers.brfss.codes import INDICATORS, LABELS, list_values
from foldstat.mappers.brfss.decoding import find_cdc_name

_MISSING_CODES = (7, 9, 14, 77, 88, 99)


def validate_value(name: str, value: str | float, is_negated: bool) -> None:
    """Raise UsageError, which lists the possible values, if `name` never equals `value`.

    With `is_negated`, a code that is read as missing or as zero is accepted.
    """
    if name in LABELS and isinstance(value, str):
        if value not in LABELS[name].values():
            raise _build_error(name, value, list(map(repr, LABELS[name].values())))
        return
    ranges = _list_value_ranges(name)
    try:
        number = float(value)
    except ValueError:
        number = float("nan")
    if not ranges or any(low <= number <= high for low, high in ranges):
        return
    if is_negated and _is_recoded(name, number):
        return
    value_labels = {str(code): label for code, label in LABELS.get(name, {}).items()}
    value_labels = value_labels or labels.get_value_labels(name)
    choices = [f"{code} ({label})" for code, label in value_labels.items()] or [
        f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in ranges
    ]
    raise _build_error(name, value, choices)


def validate_bound(name: str, bound: float) -> None:
    """Raise UsageError if `bound` is a code of `name` without its implied decimals applied."""
    cdc_name = "_BMI5" if name == "bmi" else name
    if find_cdc_name(cdc_name) != cdc_name:
        return
    coding = catalog.list_codings(cdc_name)[-1]
    scale = 10**coding.decimals
    max_code = max((codes.high for codes in coding.list_ranges("number")), default=0)
    if (max_code + 1) / scale < bound < max_code:
        raise UsageError(
            f"{name} is never as high as {bound:g}, because its implied decimals are applied "
            f"already; write {bound / scale:g}"
        )


def _list_value_ranges(name: str) -> list[tuple[float, float]]:
    """Return the inclusive ranges of the values of `name`, or none if they are unknown."""
    if name in INDICATORS:
        return [(0, 1)]
    if values := list_values(name):
        is_contiguous = len(values) == values[-1] - values[0] + 1
        return [(values[0], values[-1])] if is_contiguous else [(value, value) for value in values]
    if find_cdc_name(name) != name:
        return []
    ranges: set[tuple[float, float]] = set()
    for coding in catalog.list_codings(name):
        if coding.is_partial:
            return []
        for codes in coding.list_ranges("number" if coding.is_numeric else "category"):
            ranges.add((codes.low / 10**coding.decimals, codes.high / 10**coding.decimals))
        if coding.list_ranges("zero"):
            ranges.add((0, 0))
        if coding.list_ranges("unit_coded"):
            return []
    return sorted(ranges)


def _is_recoded(name: str, code: float) -> bool:
    if find_cdc_name(name) != name:
        return code in _MISSING_CODES
    return any(
        codes.low <= code <= codes.high
        for coding in catalog.list_codings(name)
        for codes in coding.ranges
    )


def _build_error(name: str, value: str | float, choices: list[str]) -> UsageError:
    message = (
        f"{name} is never {value!r}; it can be {', '.join(choices)}. "
        f"Don't know and refused are `{name} is null`"
    )
    if find_cdc_name(name):
        message += f", and {name}{CODE_SUFFIX} has the codes as written"
    return UsageError(message)
