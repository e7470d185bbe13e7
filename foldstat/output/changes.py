"""The differences between two runs of a job, in the forms in which they are written."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from foldstat.core.column_names import make_internal_name

CHANGE_COLUMN = make_internal_name("change")
PREVIOUS_COLUMN = make_internal_name("previous")
CHANGE_KINDS = ("added", "changed", "removed")


@dataclass
class Changes:
    """Attributes:
    rows: `CHANGE_COLUMN`, the main table's columns and, with `main_column`, `PREVIOUS_COLUMN`.
    keys: The columns that identify a row.
    previous_date: The date of the run that was compared with, or None if there was none.
    notes: Why nothing was compared, or what limits the comparison.
    top: The N of `--top`, if a row may have entered or left the table only by its rank.
    """

    rows: pl.DataFrame
    keys: list[str]
    main_column: str | None
    previous_date: str | None = None
    notes: list[str] = field(default_factory=list)
    top: int | None = None

    def format_kind(self, kind: str) -> str:
        """Return what people read for one of `CHANGE_KINDS`."""
        verb = {"added": "entered", "removed": "left"}.get(kind)
        return f"{verb} the top {self.top:,}" if verb and self.top else kind

    def count_rows(self) -> dict[str, int]:
        """Return the row count of each of `CHANGE_KINDS`."""
        return {kind: int((self.rows[CHANGE_COLUMN] == kind).sum()) for kind in CHANGE_KINDS}

    def format_sentences(self) -> str:
        """Return the row counts and the notes as text."""
        if not self.previous_date:
            return " ".join(self.notes)
        counts = [
            f"{count:,} {self.format_kind(kind)}"
            for kind, count in self.count_rows().items()
            if count
        ]
        outcome = ", ".join(counts) or "No changes"
        return " ".join([f"{outcome} since the run of {self.previous_date}.", *self.notes])

    def build_manifest_entry(self) -> dict[str, Any]:
        """Return a job's "changes" in run.json. The keys are a stored format."""
        counts = self.count_rows()
        return {"since": self.previous_date, "keys": self.keys, **counts, "notes": self.notes}

    def build_csv_table(self) -> pl.DataFrame:
        """Return `rows` under their public names. A column that has one gets `_value` appended."""
        names = {CHANGE_COLUMN: "change"}
        if self.main_column:
            names[PREVIOUS_COLUMN] = f"previous_{self.main_column}"
        for name in [name for name in names.values() if name in self.rows]:
            names[name] = f"{name}_value"
            while names[name] in self.rows:
                names[name] += "_value"
        return self.rows.rename(names)
