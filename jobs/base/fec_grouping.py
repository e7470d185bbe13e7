"""A `--by` for FEC totals, in which an ID brings its name, and a donor is a name and a ZIP code."""

from foldstat.jobs.base.computed_grouping import ComputedGrouping, GroupKey
from foldstat.jobs.base.ledger import read_column
from foldstat.mappers.parsing import zip_codes

_ID_KEYS = ("committee", "candidate", "spender")


class FecGrouping(ComputedGrouping):
    @property
    def given_names(self) -> list[str]:
        """The keys of `--by` with their labels. An ID determines its name, so no group splits."""
        names: dict[str, str] = {}
        for text in self.options.by:
            for name in self.expand_key(text):
                names.setdefault(name.lower(), name)
        return list(names.values())

    def expand_key(self, text: str) -> list[str]:
        if self.derived.find_column(text):
            return [text]
        if text.lower() == "donor":
            return ["name", "zip"]
        label = f"{text.lower()}_name"
        has_label = text.lower() in _ID_KEYS and label in self.reader.get_column_types()
        return [text, label] if has_label else [text]

    def find_key(self, name: str) -> str | None:
        """Return the internal name of the key that is the source's column `name`, if any."""
        if self.derived.find_column(name):
            return None
        return next((internal for internal, key in self.keys.items() if key.name == name), None)

    def parse_key(self, text: str, internal_name: str) -> GroupKey:
        if text.lower() == "zip" and not self.derived.find_column(text):  # Integers group sooner.
            column = read_column(internal_name, "zip_number")
            return GroupKey("zip", column, format_label=zip_codes.format_zip_codes)
        return super().parse_key(text, internal_name)
