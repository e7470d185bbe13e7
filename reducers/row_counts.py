"""Counts of the rows that were used, skipped and rejected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Self

from foldstat.core.wire import Record
from foldstat.reducers import state as nested_states
from foldstat.reducers.id_samples import IdSamples
from foldstat.reducers.state import State

_MAX_NOTES = 10


class RowRejection(Record):
    """An invalid row. While `file` is empty, `line` is relative to the start of `split`."""

    line: int
    cause: str
    split: int = 0
    file: str = ""

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}"


class RowCounts(State):
    """Rows used, skipped and rejected, which add up to the rows read.

    >>> RowCounts.merge([RowCounts(2, {"conduit": 1}), RowCounts(used=4)]).to_dict()
    {'read': 7, 'used': 6, 'skipped': {'conduit': 1}, 'rejected': 0}
    """

    used: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    # For a source with monetary amounts: the cents in the skipped rows, by reason.
    skipped_cents: dict[str, int] = field(default_factory=dict)
    rejects: list[RowRejection] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # On what is no row, such as a title.
    id_samples: IdSamples | None = None
    years: list[int] = field(default_factory=list)  # Of the blocks that have used rows.

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        skipped = Counter[str]()
        cents = Counter[str]()
        for state in states:
            skipped.update(state.skipped)
            cents.update(state.skipped_cents)
        rejects = [reject for state in states for reject in state.rejects]
        rejects.sort(key=lambda reject: (reject.split, reject.file, reject.line))
        used = sum(state.used for state in states)
        notes = sorted({note for state in states for note in state.notes})[:_MAX_NOTES]
        id_samples = nested_states.merge([state.id_samples for state in states])
        skipped_counts, skipped_cents = dict(sorted(skipped.items())), dict(sorted(cents.items()))
        years = sorted({year for state in states for year in state.years})
        return cls(used, skipped_counts, skipped_cents, rejects, notes, id_samples, years)

    @property
    def read_count(self) -> int:
        return self.used + sum(self.skipped.values()) + len(self.rejects)

    def to_dict(self) -> dict[str, Any]:
        rejected = len(self.rejects)
        return {
            "read": self.read_count,
            "used": self.used,
            "skipped": self.skipped,
            "rejected": rejected,
        }

    def __str__(self) -> str:
        if not self.read_count:
            return "0 rows read: the input is empty"
        text = f"{self.read_count:,} rows read, {self.used:,} used"
        if self.skipped:
            reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.skipped.items())
            text += f", {sum(self.skipped.values()):,} skipped ({reasons})"
        if self.rejects:
            text += f", {len(self.rejects):,} rejected"
        return text
