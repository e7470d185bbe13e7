"""The US states, DC and the territories: their codes, names and positions in a tile grid."""

from typing import Any

# FIPS code, postal code and name.
_STATES = """
1 AL Alabama; 2 AK Alaska; 4 AZ Arizona; 5 AR Arkansas; 6 CA California; 8 CO Colorado;
9 CT Connecticut; 10 DE Delaware; 11 DC District of Columbia; 12 FL Florida; 13 GA Georgia;
15 HI Hawaii; 16 ID Idaho; 17 IL Illinois; 18 IN Indiana; 19 IA Iowa; 20 KS Kansas; 21 KY Kentucky;
22 LA Louisiana; 23 ME Maine; 24 MD Maryland; 25 MA Massachusetts; 26 MI Michigan; 27 MN Minnesota;
28 MS Mississippi; 29 MO Missouri; 30 MT Montana; 31 NE Nebraska; 32 NV Nevada; 33 NH New Hampshire;
34 NJ New Jersey; 35 NM New Mexico; 36 NY New York; 37 NC North Carolina; 38 ND North Dakota;
39 OH Ohio; 40 OK Oklahoma; 41 OR Oregon; 42 PA Pennsylvania; 44 RI Rhode Island;
45 SC South Carolina; 46 SD South Dakota; 47 TN Tennessee; 48 TX Texas; 49 UT Utah; 50 VT Vermont;
51 VA Virginia; 53 WA Washington; 54 WV West Virginia; 55 WI Wisconsin; 56 WY Wyoming;
60 AS American Samoa; 66 GU Guam; 69 MP Northern Mariana Islands; 72 PR Puerto Rico;
78 VI Virgin Islands
"""
_GRID = """
AK -- -- -- -- -- -- -- -- -- ME
-- -- -- -- -- WI -- -- -- VT NH
WA ID MT ND MN IL MI -- NY MA --
OR NV WY SD IA IN OH PA NJ CT RI
CA UT CO NE MO KY WV VA MD DE --
-- AZ NM KS AR TN NC SC DC -- --
HI -- -- OK LA MS AL GA -- -- --
-- -- -- TX -- -- -- -- FL -- --
GU MP AS -- -- -- -- -- -- PR VI
"""
# The column and the row of each tile, by postal code.
TILE_POSITIONS = {
    code: (column, row)
    for row, line in enumerate(_GRID.strip().splitlines())
    for column, code in enumerate(line.split())
    if code != "--"
}
_CODES_BY_SPELLING = {
    spelling.upper(): code
    for fips, code, name in (entry.strip().split(" ", 2) for entry in _STATES.split(";"))
    for spelling in (fips, code, name)
} | {"US VIRGIN ISLANDS": "VI", "WASHINGTON DC": "DC"}


def parse_state(value: Any) -> str | None:
    """Return the postal code for a postal code, a FIPS code or a name; None for another value.

    >>> [parse_state(value) for value in ("ny", "06", 72.0, "Washington, D.C.", "AE")]
    ['NY', 'CA', 'PR', 'DC', None]
    """
    text = str(value).removesuffix(".0").replace(".", "").replace(",", "")
    return _CODES_BY_SPELLING.get(" ".join(text.upper().split()).lstrip("0"))
