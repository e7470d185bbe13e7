"""What one person may give, in dollars, under 52 U.S.C. 30116(a)(1), as indexed for each cycle."""

from typing import NamedTuple

import polars as pl

from foldstat.core.errors import InputError


class _IndexedLimits(NamedTuple):
    candidate: int  # For each election.
    national_party: int  # For each calendar year, as are the others.


_LIMITS_BY_CYCLE = {
    2012: _IndexedLimits(2_500, 30_800),
    2014: _IndexedLimits(2_600, 32_400),
    2016: _IndexedLimits(2_700, 33_400),
    2018: _IndexedLimits(2_700, 33_900),
    2020: _IndexedLimits(2_800, 35_500),
    2022: _IndexedLimits(2_900, 36_500),
    2024: _IndexedLimits(3_300, 41_300),
    2026: _IndexedLimits(3_500, 44_300),
}
_PAC_LIMIT = 5_000
_STATE_PARTY_LIMIT = 10_000
_SPECIAL_ACCOUNT_MULTIPLE = 3  # Of the national party's limit.
# The DNC, DSCC, DCCC, RNC, NRSC and NRCC, and the Libertarian and Green national committees.
_NATIONAL_PARTY_IDS = [
    *("C00010603", "C00042366", "C00000935", "C00003418", "C00027466", "C00075820"),
    *("C00255695", "C00370221"),
]
# The accounts other than the main one, by the first two characters of the transaction type.
_ACCOUNTS_BY_TYPE = {
    **dict.fromkeys(["10", "20"], "non-contribution"),
    **dict.fromkeys(["30", "40"], "convention"),
    **dict.fromkeys(["31", "41"], "headquarters"),
    **dict.fromkeys(["32", "42"], "legal"),
}
MAIN_ACCOUNT = "main"


def build_account(transaction_type: pl.Expr) -> pl.Expr:
    return transaction_type.str.head(2).replace_strict(_ACCOUNTS_BY_TYPE, default=MAIN_ACCOUNT)


def flag_campaigns(committee_type: pl.Expr, designation: pl.Expr) -> pl.Expr:
    """Return whether a committee is a candidate's campaign."""
    is_campaign_type = committee_type.is_in(["H", "S", "P"]) & ~designation.is_in(["J", "D"])
    return (is_campaign_type | designation.is_in(["P", "A"])).fill_null(False)


def validate_cycles(cycles: pl.Series) -> None:
    for cycle in cycles.unique():
        if cycle not in _LIMITS_BY_CYCLE:
            raise InputError(
                f"the limits of the {cycle or 'unknown'} cycle are not known, only those of "
                f"{min(_LIMITS_BY_CYCLE)} to {max(_LIMITS_BY_CYCLE)}; "
                "if the cycle is wrong, give --cycle"
            )


def build_limit(
    cycle: pl.Expr,
    year: pl.Expr,
    committee: pl.Expr,
    committee_type: pl.Expr,
    designation: pl.Expr,
    account: pl.Expr,
) -> pl.Expr:
    """Return the limit on gifts to a committee's account, in a file of `cycle` and dated in `year`.

    It is null where there is none, as for a super PAC, and for a joint fundraising committee,
    whose limit is the sum of its participants'.
    """
    cycles = list(_LIMITS_BY_CYCLE)
    candidate_limits, party_limits = map(list, zip(*_LIMITS_BY_CYCLE.values(), strict=True))
    candidate_limit = cycle.replace_strict(cycles, candidate_limits, default=None)
    party_limit = pl.coalesce(
        gift_cycle.replace_strict(cycles, party_limits, default=None)
        for gift_cycle in (year + year % 2, cycle)
    )
    return (
        pl.when((designation == "J") | (account == "non-contribution"))
        .then(None)
        .when(committee.is_in(_NATIONAL_PARTY_IDS))
        .then(
            party_limit
            * pl.when(account == MAIN_ACCOUNT).then(1).otherwise(_SPECIAL_ACCOUNT_MULTIPLE)
        )
        .when(flag_campaigns(committee_type, designation))
        .then(candidate_limit)
        .when(committee_type.is_in(["X", "Y"]))
        .then(_STATE_PARTY_LIMIT)
        .when(committee_type.is_in(["N", "Q", "V", "W"]))
        .then(_PAC_LIMIT)
    )
