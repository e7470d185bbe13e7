"""What a run's groups and conditions keep apart, which decides the counting rules that apply."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from foldstat.core.wire import Record
from foldstat.mappers.fec.masters import NO_CANDIDATE
from foldstat.mappers.fec.side_inputs import SideInputs, list_named_columns, list_words

RECIPIENT_ID_COLUMN = "named_recipient"
_COMMITTEE_COLUMNS = {"committee", "committee_name", RECIPIENT_ID_COLUMN}
_CANDIDATE_COLUMNS = {"candidate", "candidate_name"}
_NAME_COLUMNS = {"donor", "name"}
# Groups or conditions on these set a partner apart from the partnership.
_DONOR_COLUMNS = {*_NAME_COLUMNS, "employer", "employer_as_filed", "occupation", "entity", "memo"}
_AMOUNT_COLUMNS = {"amount", "cents"}
# Such a comparison keeps nearly all values of its column.
_NEGATIVE_COMPARISON = (
    r"(?i)\b(?!refund|counted_as|entity|memo\b)\w+\s*(<>|!=|is\s+not\s|not\s+(in|i?like)\b)"
)


class Scope(Record):
    """The totals that a run makes.

    Attributes:
        excludes_joint_gifts: No selected row is a joint committee's gift that a share may repeat.
        selects_names: `--where` tests the name or the ID of a donor or a recipient.
        separates_committees, separates_candidates: No group has two of them.
        separates_donors: No group has both a partnership and its partners.
        net_columns: The columns, derived ones included, in which refunds are negative gifts.
    """

    excludes_joint_gifts: bool = False
    selects_names: bool = False
    separates_committees: bool = False
    separates_candidates: bool = False
    separates_donors: bool = False
    net_columns: list[str] = field(default_factory=lambda: sorted(_AMOUNT_COLUMNS))


def build_scope(options: Mapping[str, Any], side_inputs: SideInputs) -> Scope:
    where = options.get("where") or ""
    keys = list_named_columns(options, "by")
    tested_columns = list_words(re.sub(_NEGATIVE_COMPARISON, " ", where))
    named_columns = keys | tested_columns
    net_columns = set(_AMOUNT_COLUMNS)
    for definition in options.get("derive") or []:
        name, _, sql = definition.partition("=")
        if list_words(sql) & net_columns:
            net_columns.add(name.strip().lower())
    separates_refunds = named_columns & {"refund", "type", "counted_as"}
    recipient_ids = list(side_inputs.recipient_names)
    has_only_participants = recipient_ids and not any(map(side_inputs.may_be_joint, recipient_ids))
    return Scope(
        excludes_joint_gifts=bool(
            len(recipient_ids) == 1 or has_only_participants or _selects_one_recipient(where)
        ),
        selects_names=bool(
            tested_columns & {*_NAME_COLUMNS, *_COMMITTEE_COLUMNS, *_CANDIDATE_COLUMNS}
        ),
        separates_committees=bool(keys & _COMMITTEE_COLUMNS),
        separates_candidates=bool(keys & _CANDIDATE_COLUMNS),
        separates_donors=bool(named_columns & _DONOR_COLUMNS),
        net_columns=[] if separates_refunds else sorted(net_columns),
    )


def _selects_one_recipient(where: str) -> bool:
    """Return whether a conjunct of `where` equates a committee or a candidate with one value.

    >>> _selects_one_recipient("(committee IN ('C1')) AND (state = 'TX' OR zip IS NOT NULL)")
    True
    >>> _selects_one_recipient("committee = 'C1' or state = 'TX'")
    False
    """
    text = re.sub(r"'(?:[^']|'')*'", "?", where.lower().replace(f"'{NO_CANDIDATE}'", "null"))
    comparison = r"\b(committee|candidate)(_name)?\s*(=\s*\?|in\s*\(\s*\?\s*\))"
    text = re.sub(comparison, "@", text)

    def reduce_group(match: re.Match[str]) -> str:
        conjuncts = [part.strip() for part in re.split(r"\band\b", match[1])]
        return " @ " if "@" in conjuncts and not re.search(r"\bor\b", match[1]) else " ? "

    text, group_count = f"({text})", 1
    while group_count:
        text, group_count = re.subn(r"\(([^()]*)\)", reduce_group, text)
    return text.strip() == "@"
