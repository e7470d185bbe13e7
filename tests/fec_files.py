"""Writes made-up FEC files."""

import itertools

_DEFAULTS = {
    "committee": "C00000001",
    "amendment": "N",
    "report": "Q1",
    "election": "P2024",
    "image": "202404159000000001",
    "type": "15",
    "entity": "IND",
    "name": "VEXLY, ORA",
    "city": "DOVER",
    "state": "DE",
    "zip": "19901",
    "employer": "KILNWORKS",
    "occupation": "POTTER",
    "date": "03012024",
    "amount": 100,
    "other": "",
    "transaction": "",
    "filing": "77",
    "memo": "",
    "memo_text": "",
    "sub_id": "",
}
_SERIALS = itertools.count(1)
SENATE, SECOND_ACCOUNT, JOINT_FUND, PAC, SUPER_PAC, STATE_PARTY, HOUSE = (
    f"C0000000{number}" for number in range(1, 8)
)
NATIONAL_PARTY = "C00010603"
SENATOR, CHALLENGER = "S4DE00001", "H4OH00002"
_COMMITTEES = [
    (SENATE, "QUILL FOR SENATE", "P", "S", "DEM", SENATOR),
    (SECOND_ACCOUNT, "FRIENDS OF MIRA", "A", "S", "", SENATOR),
    (JOINT_FUND, "QUILL VICTORY FUND", "J", "N", "", SENATOR),
    (PAC, "POTTERS PAC", "U", "Q", "", ""),
    (SUPER_PAC, "KILN ACTION", "U", "O", "", ""),
    (STATE_PARTY, "A STATE PARTY", "U", "Y", "DEM", ""),
    (HOUSE, "TARN FOR CONGRESS", "P", "H", "REP", CHALLENGER),
    (NATIONAL_PARTY, "A NATIONAL PARTY", "U", "Y", "DEM", ""),
]


def write_transactions(path, *rows):
    """Write a row for each dict of fields that differ from the defaults, and return `path`."""
    lines = []
    for row in rows:
        serial = next(_SERIALS)
        fields = _DEFAULTS | {"transaction": f"T{serial}", "sub_id": 4 * 10**18 + serial} | row
        lines.append("|".join(map(str, fields.values())) + "\n")
    path.write_text("".join(lines))
    return path


def write_masters(directory, suffix="", senator_party="DEM"):
    """Write cm`suffix`.txt and cn`suffix`.txt."""
    committees = [
        f"{committee}|{name}||||||"
        f"|{designation}|{kind}|{senator_party if committee == SENATE else party}|Q|||{candidate}\n"
        for committee, name, designation, kind, party, candidate in _COMMITTEES
    ]
    (directory / f"cm{suffix}.txt").write_text("".join(committees))
    (directory / f"cn{suffix}.txt").write_text(
        f"{SENATOR}|QUILL, MIRA|DEM|2024|DE|S|00|I|C|{SENATE}|||||1\n"
        f"{CHALLENGER}|TARN, OSK|REP|2024|OH|H|03|C|C|{HOUSE}|||||1\n"
    )
