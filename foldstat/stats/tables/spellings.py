"""Merging the rows of a table of totals whose keys are spellings of one name."""

from collections.abc import Sequence

import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.key_index import flag_matching_keys

SPELLING = make_internal_name("spelling")
_LABEL = make_internal_name("label")
_IDENTITY = make_internal_name("identity")


def merge_spellings(
    totals: pl.DataFrame,
    keys: Sequence[str],
    scope: Sequence[str],
    labels: pl.Series,
    identities: pl.Series,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Merge the rows that differ only in the spelling of a name.

    Args:
        totals: The columns `keys`, and sums that include `net` and `refunds`.
        keys: They include the name's column and `scope`.
        scope: The keys that must be equal too, as a donor's ZIP code must.
        labels: Each row's name as it may be shown. The series is named like that key.
        identities: Each row's name in its normal form.

    Returns:
        The merged totals, in which a name is the label with the largest gifts; and for each name
        that stands for another spelling, the totals of every SPELLING.
    """
    name = labels.name
    sums = pl.col([column for column in totals.columns if column not in keys]).sum()
    # Most rows are in their normal form and have no other spelling, so they are left alone.
    identity_keys = pl.DataFrame([identities.alias(_IDENTITY), *map(totals.get_column, scope)])
    respelled_keys = identity_keys.filter(identities.ne_missing(totals[name]))
    is_affected = flag_matching_keys(identity_keys, respelled_keys)
    rows = totals.hstack([labels.alias(_LABEL), identity_keys[_IDENTITY]]).filter(is_affected)
    rows = rows.with_columns(pl.col(name).alias(SPELLING))
    identity = [_IDENTITY, *scope]
    best_labels = (
        rows.group_by(*identity, _LABEL)
        .agg(gross=(pl.col("net") + pl.col("refunds")).sum())
        .sort("gross", _LABEL, descending=[True, False])
        .unique(identity, keep="first")
        .select(*identity, pl.col(_LABEL).alias(name))
    )
    rows = rows.drop(name).join(best_labels, identity, nulls_equal=True)
    merged = rows.group_by(keys).agg(sums).select(totals.columns)
    spellings = rows.group_by(name, *scope, SPELLING).agg(sums)
    has_other_spelling = pl.col(SPELLING).ne_missing(pl.col(name)).any().over(name, *scope)
    return pl.concat([totals.filter(~is_affected), merged]), spellings.filter(has_other_spelling)
