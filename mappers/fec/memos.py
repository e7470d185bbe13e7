"""Memo rows that repeat money which another row holds.

A memo may attribute a partnership's payment to its partners, or show a committee's share of a gift
to a joint fundraising committee. Others, such as redesignations, hold money of their own.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldstat.core.frames import map_distinct
from foldstat.mappers.fec.names import normalize_organizations
from foldstat.mappers.parsing.block import Block
from foldstat.mappers.parsing.field_reference import RawField

JOINT_SHARE, ATTRIBUTION = 1, 2
KIND_FIELD = RawField("bucket", "memo")  # One of those by the memo's text, and otherwise 0.
# For memos and organizations: `DETAIL_COLUMNS` in one text, as a category. Null in any other row.
DETAILS_FIELD = RawField("text", "")
DETAIL_COLUMNS = [
    "ENTITY_TP",
    "MEMO_CD",
    "MEMO_TEXT",
    "CMTE_ID",
    "FILE_NUM",
    "TRANSACTION_DT",
    "TRAN_ID",
    "NAME",
]
PERSON_ENTITIES = ["IND", "CAN"]

_SEPARATOR = "\x1f"
_JOINT_PATTERN = r"\bJFC\b|JOINT ?FUND|\bJF (ATTRIB|TRANSFER|MEMO)|VICTORY (FUND|COMMITTEE|20\d\d)"
_PARTNER_PATTERN = r"\bPARTNER(SHIP)?\b|\b(LLC|MEMBER) ATTRIB"
_OWN_MONEY_PATTERN = r"RE-?DESIG|RE-?ATTRIB"
_OTHER_PURPOSE_PATTERN = r"EARMARK|IN.?KIND|REFUND|CONDUIT"
_ROUNDING_CENTS = 100  # The files drop the cents of each amount.


def list_sparse_columns(fields: Sequence[RawField]) -> list[str]:
    """Return the columns that `build_memo_fields` needs of memos and organizations' rows."""
    if DETAILS_FIELD in fields:
        return DETAIL_COLUMNS
    return DETAIL_COLUMNS[:3] if KIND_FIELD in fields else []


def build_memo_fields(block: Block, fields: Sequence[RawField]) -> list[pl.Series]:
    """Return KIND_FIELD and DETAILS_FIELD, if they are in `fields`, from `block.sparse_rows`."""
    assert block.sparse_rows is not None
    rows = block.sparse_rows
    indexes = np.searchsorted(block.rows["line"].to_numpy(), rows["line"].to_numpy())
    columns = []
    if KIND_FIELD in fields:
        cells = pl.col("cells").arr
        memo_texts = rows.select_seq(pl.when(cells.get(1) == "X").then(cells.get(2))).to_series()
        kinds = np.zeros(len(block.rows), np.uint8)
        kinds[indexes] = map_distinct(memo_texts, _classify_memos)
        columns.append(pl.Series(KIND_FIELD.column_name, kinds))
    if DETAILS_FIELD in fields:
        # `arr.join` would drop a null cell together with its separator.
        texts = pl.col("cells").reshape((-1,)).fill_null("").reshape((-1, len(DETAIL_COLUMNS)))
        details = rows.select_seq(texts.arr.join(_SEPARATOR)).to_series()
        # Categories of its own make the column a quarter of the size, and are freed with it.
        details = details.cast(pl.Categorical(pl.Categories.random()))
        positions = np.zeros(len(block.rows), np.uint32)
        positions[indexes] = np.arange(1, len(rows) + 1)
        details = (
            pl.Series([None], dtype=details.dtype).append(details).rechunk()[pl.Series(positions)]
        )
        columns.append(details.alias(DETAILS_FIELD.column_name))
    return columns


def unpack_suspects(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return those of `rows` that may repeat another or be repeated, as `_unpack_details` does.

    They are the organizations' rows, the memos of their filings, and the joint shares.
    """
    details = rows[name]
    prefixes = (entity + _SEPARATOR for entity in ("", *PERSON_ENTITIES))
    is_person = pl.any_horizontal(map(pl.col(name).str.starts_with, prefixes))
    is_organization = rows.select_seq(~is_person).to_series()
    is_suspect = is_organization | details.str.contains(_JOINT_PATTERN)
    if is_organization.any():
        filings = _unpack_details(rows.filter(is_organization), name)["FILE_NUM"].unique()
        is_suspect |= details.str.contains_any((_SEPARATOR + filings + _SEPARATOR).to_list())
    return _unpack_details(rows.filter(is_suspect).rechunk(), name)


def _unpack_details(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return `rows` with DETAIL_COLUMNS in place of their column `name`."""
    cells = pl.col(name).str.splitn(_SEPARATOR, len(DETAIL_COLUMNS))
    return rows.with_columns(cells.struct.rename_fields(DETAIL_COLUMNS)).unnest(name)


def flag_attributions(details: pl.Series) -> pl.Series:
    """Return whether a DETAILS_FIELD has the text of a partner's attribution, and no other."""
    texts = details.cast(pl.String)
    return texts.str.contains(_PARTNER_PATTERN) & ~texts.str.contains(_JOINT_PATTERN)


def flag_organizations() -> pl.Expr:
    return ~pl.col("ENTITY_TP").fill_null("").is_in(["", *PERSON_ENTITIES])


def find_duplicates(gifts: pl.DataFrame, keys: Sequence[str], is_pooled: pl.Expr) -> pl.DataFrame:
    """Return those of `gifts` that repeat another row, with `is_joint_share` and `shares_group`.

    The last tells whether one group holds both rows.
    `gifts` has DETAIL_COLUMNS, `cents`, and the `keys` of the groups. `is_pooled` tells whether
    a row's group may hold the gifts to a joint committee.
    """
    memos = gifts.filter(pl.col("MEMO_CD") == "X")
    memos = memos.with_columns(kind=map_distinct(memos["MEMO_TEXT"], _classify_memos))
    is_joint = pl.col("kind") == JOINT_SHARE
    duplicates = [memos.filter(is_joint).with_columns(shares_group=is_pooled)]
    payments = gifts.filter(pl.col("MEMO_CD") != "X", flag_organizations(), pl.col("cents") > 0)
    if len(payments):
        duplicates.append(_match_attributions(memos.filter(~is_joint), payments, keys))
    return pl.concat(duplicates, how="diagonal").select(
        *gifts.columns, "shares_group", is_joint_share=is_joint
    )


def _classify_memos(texts: pl.Series) -> pl.Series:
    """Return JOINT_SHARE, ATTRIBUTION or 0 for each of the memos' `texts`."""
    text = pl.first()
    kind = (
        pl.when(text.str.contains(_OWN_MONEY_PATTERN))
        .then(0)
        .when(text.str.contains(_JOINT_PATTERN))
        .then(JOINT_SHARE)
        .when(text.str.contains(_PARTNER_PATTERN))
        .then(ATTRIBUTION)
        .otherwise(0)
    )
    return texts.to_frame().select_seq(kind.cast(pl.UInt8)).to_series()


def _match_attributions(
    memos: pl.DataFrame, payments: pl.DataFrame, keys: Sequence[str]
) -> pl.DataFrame:
    """Return the `memos` that attribute one of the organizations' `payments` in the same filing.

    The evidence is, in this order: a transaction ID that extends the payment's; the organization's
    name as the memo's text; memos of one date that its payments cover; and a text such as PARTNER.
    """
    filing, cents, text = ["CMTE_ID", "FILE_NUM"], pl.col("cents"), pl.col("MEMO_TEXT")
    has_negative_memo = (cents < 0).any().over(*filing, "NAME")  # It is half of a redesignation.
    memos = memos.filter(cents > 0, ~has_negative_memo, ~text.str.contains(_OWN_MONEY_PATTERN))
    memos = memos.with_row_index("memo").with_columns(
        parent_id=pl.col("TRAN_ID").str.extract(r"^(.+)[._-]\d+$"),
        parent_name=text.str.replace(r"^PARTNER\w* \w+ ?[-:] ?", ""),
    )
    memos = memos.with_columns(normalize_organizations(memos["parent_name"]))
    payments = payments.with_columns(
        parent_id="TRAN_ID", parent_name=normalize_organizations(payments["NAME"])
    )
    day = [*filing, "TRANSACTION_DT"]
    plain_memos = memos.filter(~text.str.contains(_OTHER_PURPOSE_PATTERN))
    covered_memos = plain_memos.join(payments.group_by(day).agg(paid=cents.sum()), day).filter(
        (cents - _ROUNDING_CENTS).sum().over(day) <= pl.col("paid")
    )
    evidence = [
        (memos, [*filing, "parent_id"]),
        (memos.filter(pl.col("parent_name") != ""), [*filing, "parent_name"]),
        (covered_memos.drop("paid"), day),
        (memos.filter(pl.col("kind") == ATTRIBUTION), filing),
    ]
    matches = []
    for candidates, link in evidence:
        linked = candidates.join(payments, link, "semi")
        grouped = linked.join(payments, [*link, *keys], "semi", nulls_equal=True)
        matches.append(
            linked.with_columns(shares_group=pl.col("memo").is_in(grouped["memo"].implode()))
        )
    return pl.concat(matches).unique("memo", keep="first")
