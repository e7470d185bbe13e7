"""Recognition of the rows of totals in a report, by their labels and by what they add up."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from foldstat.mappers.parsing.dialect import is_number_or_date

type Row = Sequence[str]

_TOTAL = "(?:sub-? ?)?totals?"
# The forms of a subtotal's label. The group's name is the first match group.
_SUBTOTAL_FORMS = (rf"(.+?)[ :-]+{_TOTAL}:?", rf"{_TOTAL}(?: for|:| -)? (.+)", rf"(){_TOTAL}:?")
_GRAND_TOTAL_LABEL = re.compile(r"all|sum|overall|.*\btotals?\b.*", re.I)


def may_have_subtotals(data: bytes) -> bool:
    return b"otal" in data or b"OTAL" in data


def find_subtotal_patterns(rows: Sequence[Row], decimal_mark: str) -> list[tuple[int, str]]:
    """Return a column index and a pattern for each form of label that subtotals have in `rows`.

    A form needs a row that adds up those above it, or two that follow the group that they name.
    Labels that name no group, such as a shop called `Total Wine`, are excepted.

    >>> rows = [["East", "5"], ["", "6"], ["East Total", "11"], ["Colgate Total", "1"]]
    >>> [(index, pattern)] = find_subtotal_patterns(rows, ".")
    >>> [bool(re.fullmatch(pattern, label)) for label in ("West Total", "Colgate Total")]
    [True, False]
    """
    evidence = Counter[tuple[int, str]]()
    exceptions: dict[tuple[int, str], set[str]] = defaultdict(set)
    run: list[Row] = []  # The rows since the last subtotal.
    for row in rows:
        if not (label := _find_subtotal_label(row)):
            run.append(row)
            continue
        index, form, group = label
        groups = (earlier[index].lower() for earlier in reversed(run) if earlier[index])
        follows_group = next(groups, None) == group
        if (follows_group or not group) and _adds_up(row, run, decimal_mark):
            evidence[index, form] += 2
        elif follows_group or group == "grand":
            evidence[index, form] += 1
        elif group:
            exceptions[index, form].add(re.escape(row[index]))
            run.append(row)
            continue
        run = []
    return [
        (index, f"(?i)(?!(?:{'|'.join(sorted(exceptions[index, form]))})$){form}")
        for (index, form), count in evidence.items()
        if count > 1
    ]


def may_be_grand_total(row: Row) -> bool:
    """Return whether `row` has numbers, and either a label such as `All` or an empty first cell."""
    labels = [cell for cell in row if cell and not is_number_or_date(cell)]
    if not any(map(is_number_or_date, row)):
        return False
    return (
        len(labels) == 1 and bool(_GRAND_TOTAL_LABEL.fullmatch(labels[0])) if labels else not row[0]
    )


def is_grand_total(
    last_row: Row, rows: Sequence[Row], decimal_mark: str, is_complete: bool
) -> bool:
    """Return whether `last_row` adds up a column of `rows`.

    If those are only the first rows, a number above their sum is taken for the sum of all,
    provided that none of them starts as `last_row` does.
    """
    if is_complete:
        return _adds_up(last_row, rows, decimal_mark)
    return all(row[0] != last_row[0] for row in rows) and any(
        total >= math.fsum(map(abs, terms))
        for total, terms in _list_column_terms(last_row, rows, decimal_mark)
    )


def _find_subtotal_label(row: Row) -> tuple[int, str, str] | None:
    """Return the column index, the form and the lower-case group of a label in `row`."""
    for index, cell in enumerate(row):
        for form in _SUBTOTAL_FORMS if "total" in cell.lower() else ():
            if match := re.fullmatch(form, cell, re.I):
                return index, form, match[1].lower()
    return None


def _adds_up(row: Row, earlier_rows: Sequence[Row], decimal_mark: str) -> bool:
    def is_sum(total: float, terms: list[float]) -> bool:
        rounding_error = 0.005 * len(terms) if total % 1 else 0
        return math.isclose(total, math.fsum(terms), abs_tol=rounding_error)

    return any(is_sum(*column) for column in _list_column_terms(row, earlier_rows, decimal_mark))


def _list_column_terms(
    row: Row, earlier_rows: Sequence[Row], decimal_mark: str
) -> list[tuple[float, list[float]]]:
    """Return each nonzero number of `row`, with those above it if there are at least two."""
    columns = []
    for index, cell in enumerate(row):
        if total := _parse_number(cell, decimal_mark):
            numbers = (_parse_number(earlier[index], decimal_mark) for earlier in earlier_rows)
            if len(terms := list(filter(None, numbers))) > 1:
                columns.append((total, terms))
    return columns


def _parse_number(cell: str, decimal_mark: str) -> float | None:
    if not is_number_or_date(cell):
        return None
    digits = re.sub(r"[^\d,-]" if decimal_mark == "," else r"[^\d.-]", "", cell.replace("(", "-"))
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        return None
