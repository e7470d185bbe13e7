"""Transactions between committees in the FEC's itoth and itpas2 files.

The first field is the ID of the filer, which is the giver in some rows and the recipient in
others, and both may report the same payment, so a run counts the rows of one direction only.
"""

from collections.abc import Sequence
from typing import ClassVar

import polars as pl

from foldstat.core.errors import InputError
from foldstat.mappers.fec import files as fec_files
from foldstat.mappers.fec.contributions import AMOUNT_FIELD, Gifts
from foldstat.mappers.fec.files import TO_CANDIDATES, TRANSFERS, get_text_field
from foldstat.mappers.fec.masters import NO_CANDIDATE
from foldstat.mappers.fec.recipients import CANDIDATE_ID_PATTERN
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.values import divide_exactly
from foldstat.mappers.source import ColumnType, Source
from foldstat.storage.input_files import InputFile

# For each direction, the transaction types by category (the column counted_as).
TRANSACTION_TYPES = {
    "made": {"contribution": "24K", "in kind": "24Z", "transfer": "24G", "refund": "17R"},
    "received": {
        "contribution": "15K 18K 30K 31K 32K",
        "in kind": "15Z",
        "transfer": "18G 30G 31G 32G",
        "refund": "22Z 40Z 41Z 42Z",
    },
    "for": {"spending for": "24C 24E 24F"},
    "against": {"spending against": "24A 24N"},
    "joint": {"joint share": "10J 11J 15J 30J 31J 32J"},
}
OTHER_MEMO = "other joint memo"
_OTHER_MEMO_TYPES = "18J 19J 30F 31F 32F"
_PHRASE_BY_DIRECTION = {
    "made": "payments that filers made",
    "received": "payments that filers received",
    "for": "spending for candidates",
    "against": "spending against candidates",
    "joint": "joint fundraising shares",
}
_SKIP_REASON_BY_DIRECTION = {
    "made": "payment made",
    "received": "payment received",
    "for": "spending for",
    "against": "spending against",
    "joint": "joint share",
}
_CATEGORY_BY_TRANSACTION_TYPE = {
    code: category
    for categories in TRANSACTION_TYPES.values()
    for category, codes in categories.items()
    for code in codes.split()
}
_INBOUND_DIRECTIONS = ("received", "joint")
_PARTICIPANT_COLUMNS = ["giver", "recipient", "giver_name", "recipient_name", "counterparty"]


class Transfers(Gifts):
    """Transactions in one `direction`, with the columns of `Gifts` and `_PARTICIPANT_COLUMNS`.

    The column committee is the filer, while party and candidate describe the recipient. The
    columns giver and recipient are IDs, or names where the filer reported no ID.
    """

    lacks_shares: ClassVar = False
    options: ClassVar = Gifts.options | {
        "--direction": {
            "choices": list(TRANSACTION_TYPES),
            "help": "itoth, itpas2: count the payments that filers made (default) or received, "
            "their spending for or against candidates, or their joint fundraising shares",
        }
    }

    direction: str = "made"

    def drop_side_inputs(self) -> Source:
        return Transfers(self.encoding, self.cycle, direction=self.direction)

    def list_selections(self) -> list[str]:
        phrases = [_PHRASE_BY_DIRECTION[direction] for direction in self.list_directions()]
        return [f"of {' or '.join(phrases)}", *super().list_selections()]

    def select_files(self, input_files: Sequence[InputFile]) -> list[InputFile]:
        part_by_stem = {
            file_type.stem: input_file
            for input_file in input_files
            if (file_type := fec_files.identify_file_type(input_file, self.encoding))
        }
        if TRANSFERS.stem in part_by_stem and TO_CANDIDATES.stem in part_by_stem:
            raise InputError(
                f"{part_by_stem[TO_CANDIDATES.stem].name}: itpas2 repeats rows of itoth "
                f"({part_by_stem[TRANSFERS.stem].name}), so they would count twice; "
                "give itoth alone"
            )
        return list(input_files)

    def detect_layout(self, input_file: InputFile) -> Layout:
        layout = self._sniff_layout(input_file, TRANSFERS, TO_CANDIDATES)
        if layout.names == TO_CANDIDATES.column_names and self.direction in _INBOUND_DIRECTIONS:
            raise InputError(
                f"{input_file.name}: itpas2 holds nothing that a filer received; give itoth"
            )
        return layout

    def get_column_types(self) -> dict[str, ColumnType]:
        names = list(_PARTICIPANT_COLUMNS)
        if self.direction in ("for", "against"):
            names.append("candidate")
        return super().get_column_types() | dict.fromkeys(names, "text")

    def get_default_columns(self) -> list[str]:
        lookup_columns = self.list_default_lookup_columns()[1:]  # Without the filer's name.
        participant_columns = ["giver", "giver_name", "recipient", "recipient_name"]
        return ["date", "amount", *participant_columns, *lookup_columns, "type"]

    def list_directions(self) -> list[str]:
        return [self.direction]

    def get_skip_rules(self) -> dict[str, pl.Expr]:
        codes_by_direction = {
            direction: " ".join(categories.values()).split()
            for direction, categories in TRANSACTION_TYPES.items()
        }
        included_codes = []
        for direction in self.list_directions():
            included_codes += codes_by_direction.pop(direction)
        transaction_type = get_text_field("TRANSACTION_TP")
        other_directions = {
            _SKIP_REASON_BY_DIRECTION[direction]: transaction_type.is_in(codes)
            for direction, codes in codes_by_direction.items()
        }
        rules = other_directions | {
            OTHER_MEMO: transaction_type.is_in(_OTHER_MEMO_TYPES.split()),
            "other type": ~transaction_type.is_in(included_codes).fill_null(False),
        }
        # Shares are filed as memos. Any other memo is an estimate, or repeats a payment.
        return (
            rules
            if self.direction == "joint"
            else rules | {"memo": get_text_field("MEMO_CD") == "X"}
        )

    def _build_column(self, name: str) -> pl.Expr:
        raw_cents = AMOUNT_FIELD.expression
        refund_codes = TRANSACTION_TYPES["received"]["refund"].split()
        refund_codes.append(TRANSACTION_TYPES["made"]["refund"])
        is_refund = get_text_field("TRANSACTION_TP").is_in(refund_codes)
        match name:
            case "cents":
                return pl.when(is_refund).then(-raw_cents).otherwise(raw_cents)
            case "amount":
                return divide_exactly(self._build_column("cents"), 100)
            case "refund":
                return is_refund.cast(pl.Int8)
            case "counted_as":
                return get_text_field("TRANSACTION_TP").replace_strict(
                    _CATEGORY_BY_TRANSACTION_TYPE, default="other"
                )
            case "counterparty":
                return pl.coalesce(get_text_field("OTHER_ID"), get_text_field("NAME"))
            case "giver" | "recipient":
                return self._build_column(
                    "committee" if self._get_id_field(name) == "CMTE_ID" else "counterparty"
                )
            case "giver_name" | "recipient_name":
                return self._build_name_column(self._get_id_field(name.removesuffix("_name")))
            case "candidate" if self.direction in ("for", "against"):
                target_id = get_text_field("OTHER_ID")
                linked_id = pl.lit(NO_CANDIDATE)
                if self.side_inputs.filers_by_cycle:
                    linked_id = self.look_up_column("OTHER_ID", name)
                is_candidate = target_id.str.contains(CANDIDATE_ID_PATTERN)
                return pl.when(is_candidate).then(target_id).otherwise(linked_id)
        return super()._build_column(name)

    def _get_recipient_field(self) -> str:
        return self._get_id_field("recipient")

    def _get_id_field(self, role: str) -> str:
        """Return the field that has the ID of `role`, which is "giver" or "recipient"."""
        is_filer = (role == "recipient") == (self.direction in _INBOUND_DIRECTIONS)
        return "CMTE_ID" if is_filer else "OTHER_ID"

    def _build_name_column(self, field: str) -> pl.Expr:
        """Return the registered name for the ID in `field`, or else the reported NAME."""
        names = (
            [self.look_up_column(field, "committee_name")]
            if self.side_inputs.filers_by_cycle
            else []
        )
        # In spending for or against a candidate, NAME is the vendor's name.
        if field == "OTHER_ID" and self.direction not in ("for", "against"):
            names.append(get_text_field("NAME"))
        return pl.coalesce(*names, pl.lit(None, pl.String))


class Payments(Transfers):
    """Payments from one committee to another, in the direction made or received."""

    options: ClassVar = Gifts.options | {
        "--direction": {
            "choices": ["made", "received"],
            "help": "count the payments that givers report having made (default), "
            "or those that recipients report having received",
        }
    }


class BidirectionalTransfers(Transfers):
    """Payments made and received, without refunds. Summing their amounts would double-count."""

    options: ClassVar = Gifts.options | {
        "--direction": {
            "choices": ["made", "received", "both"],
            "help": "the payments that a committee made, received, or both (default)",
        },
    }

    direction: str = "both"

    def list_directions(self) -> list[str]:
        return ["made", "received"] if self.direction == "both" else [self.direction]

    def get_skip_rules(self) -> dict[str, pl.Expr]:
        return super().get_skip_rules() | {"refund": self._build_column("refund") == 1}


class Spending(Transfers):
    """Spending for and against candidates."""

    options: ClassVar = Gifts.options
    needs_masters: ClassVar = True

    direction: str = "for"

    def list_directions(self) -> list[str]:
        return ["for", "against"]

    def get_column_types(self) -> dict[str, ColumnType]:
        names = ["spender", "spender_name"] if self.side_inputs.filers_by_cycle else ["spender"]
        return super().get_column_types() | dict.fromkeys(names, "text")

    def _build_column(self, name: str) -> pl.Expr:
        return super()._build_column(name.replace("spender", "committee"))


class JointShares(Transfers):
    """Each participant's share of individual contributions to a joint fundraising committee."""

    direction: str = "joint"
