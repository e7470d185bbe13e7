"""How the FEC's columns are shown to people."""

from collections.abc import Sequence

from foldstat.core.column_descriptions import ColumnDescription, format_title

_COLUMNS = {
    "amount": ColumnDescription("Amount", "dollars"),
    "zip": ColumnDescription("ZIP", "identifier"),
    "year": ColumnDescription("Year", "year", is_ordered=True),
    "cycle": ColumnDescription("Cycle", "year", is_ordered=True),
    "day": ColumnDescription("Day", is_ordered=True),
    "month": ColumnDescription("Month", is_ordered=True),
    "date": ColumnDescription("Date", is_ordered=True),
    "refund": ColumnDescription("Refund", labels={"0": "Gift", "1": "Refund"}),
    "in_state": ColumnDescription(
        "Donor's location", labels={"1": "In state", "0": "Out of state"}
    ),
    "office": ColumnDescription("Office", labels={"P": "President", "S": "Senate", "H": "House"}),
    "designation": ColumnDescription(
        "Designation",
        labels={
            "P": "Principal campaign committee",
            "A": "Other authorized committee",
            "J": "Joint fundraising committee",
            "D": "Leadership PAC",
            "B": "Lobbyist's PAC",
            "U": "Unauthorized committee",
        },
    ),
    "committee_type": ColumnDescription(
        "Committee type",
        labels={
            "P": "Presidential campaign",
            "S": "Senate campaign",
            "H": "House campaign",
            "Y": "Party, qualified",
            "X": "Party, not qualified",
            "Z": "National party, nonfederal account",
            "Q": "PAC, qualified",
            "N": "PAC, not qualified",
            "W": "Hybrid PAC, qualified",
            "V": "Hybrid PAC, not qualified",
            "O": "Super PAC",
            "U": "Single-candidate outside spender",
            "I": "Outside spender, not a committee",
            "E": "Electioneering communications",
            "C": "Communication costs",
            "D": "Delegate committee",
        },
    ),
}


def get_description(name: str, size_bands: Sequence[str]) -> ColumnDescription:
    if name == "size":
        labels = {band: band for band in size_bands}
        return ColumnDescription("Size of gift", labels=labels, is_ordered=True)
    return _COLUMNS.get(name) or ColumnDescription(format_title(name))
