"""Individual contributions in the FEC's itcont files: their columns and exclusion rules."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.errors import UsageError
from foldstat.core.frames import map_distinct
from foldstat.mappers.fec import files as fec_files
from foldstat.mappers.fec import masters, memos
from foldstat.mappers.fec.aliases import identify_spellings
from foldstat.mappers.fec.files import get_text_field
from foldstat.mappers.fec.names import NOT_AN_EMPLOYER
from foldstat.mappers.fec.scope import RECIPIENT_ID_COLUMN, Scope, build_scope
from foldstat.mappers.fec.side_inputs import SideInputs, list_named_columns, load_side_inputs
from foldstat.mappers.fec.transaction_types import (
    BUCKET_LABELS,
    CONDUIT,
    GIFT,
    OTHER,
    REFUND,
    SELF_FUNDING,
)
from foldstat.mappers.parsing import zip_codes
from foldstat.mappers.parsing.block import Block, Layout
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.fields import require_field
from foldstat.mappers.parsing.reading_options import ENCODING_OPTION
from foldstat.mappers.parsing.values import divide_exactly
from foldstat.mappers.source import Column, ColumnType, OriginalColumn, Source
from foldstat.storage.input_files import InputFile
lazy from foldstat.mappers.fec import labels

# ActBlue and WinRed. Their refunds reverse contributions to other committees.
_CONDUIT_IDS = ["C00401224", "C00694323"]

_FIELD_BY_TEXT_COLUMN = {
    "committee": "CMTE_ID",
    "name": "NAME",
    "city": "CITY",
    "state": "STATE",
    "occupation": "OCCUPATION",
    "employer_as_filed": "EMPLOYER",
    "type": "TRANSACTION_TP",
    "entity": "ENTITY_TP",
    "other_id": "OTHER_ID",
    "memo": "MEMO_CD",
    "memo_text": "MEMO_TEXT",
    "image": "IMAGE_NUM",
    "sub_id": "SUB_ID",
    "election": "TRANSACTION_PGI",
    "amendment": "AMNDT_IND",
    "report": "RPT_TP",
    "transaction_id": "TRAN_ID",
    "file_number": "FILE_NUM",
    "zip_as_filed": "ZIP_CODE",
}
AMOUNT_FIELD = RawField("cents", "TRANSACTION_AMT")
_TYPE_BUCKET_FIELD = RawField("bucket", "TRANSACTION_TP")
_COMMITTEE_FIELD = RawField("text", "CMTE_ID")
_FILED_ZIP_FIELD = RawField("text", "ZIP_CODE")
_STATE_FIELD = RawField("text", "STATE")
_RECORD_ID_FIELD = RawField("integer", "SUB_ID")
_BUCKET_FIELD = RawField("bucket", "")
_CYCLE_FIELD = RawField("integer", "")
_MEMO_FIELDS = (memos.KIND_FIELD, memos.DETAILS_FIELD)
_DERIVED_FIELDS = (_BUCKET_FIELD, _CYCLE_FIELD, zip_codes.ZIP_FIELD, *_MEMO_FIELDS)
_INTEGER_COLUMNS = ["cents", "refund", "zip_number", "year", "cycle"]
_DERIVED_TEXT_COLUMNS = ["donor", "zip", "employer", "day", "month", "size", "counted_as", "filing"]
_FILING_URL_PREFIX = "https://docquery.fec.gov/cgi-bin/fecimg/?"
# The bands of fec.gov, each with the first amount in cents that is too large for it.
_SIZE_BANDS = {
    "$200 and under": 200_01,
    "$200.01 to $499.99": 500_00,
    "$500 to $999.99": 1000_00,
    "$1,000 to $1,999.99": 2000_00,
}
_LARGEST_SIZE_BAND = "$2,000 and over"
MEMO_DUPLICATE = "memo duplicate"
DETAILS_COLUMN = "memo_details"
_LOOKUP_COLUMNS = {*masters.COMMITTEE_COLUMNS, *masters.CANDIDATE_COLUMNS, "in_state"}
_SHARES_NOTE = (
    "Shares of gifts to joint fundraising committees are not in this file, and may be most of a "
    "recipient's money. donor-totals adds them."
)


class Gifts(Source):
    """Individual contributions in the FEC's itcont files, for use as a job's `source`.

    A row is a contribution or a refund. Conduit transactions, candidates' self-funding, other
    transaction types, and memos whose text shows that they repeat another row are skipped, and
    counted by reason.

    Columns:
        Numbers: amount (in dollars) and cents, both negated for a refund; refund (1 or 0);
            zip_number, year, cycle.
        Dates: date, which is null if it is invalid.
        Text: donor, name, city, state, zip, employer, occupation, committee, election, day, month,
            size, counted_as, filing, and the other fields as filed (see the manual).
        With the committees' master file: committee_name, candidate, committee_type, designation.
        With the candidates' too: candidate_name, party, lean, office, candidate_state, district,
            election_year, in_state (1 or 0).

    Raises InputError for a file of another format, and UsageError for an unknown column or one
    whose master file is missing.
    """

    publisher: ClassVar = "Federal Election Commission, itemized transactions"
    period_format: ClassVar = "election cycle {}"
    has_unique_records: ClassVar = True
    block_bytes: ClassVar = 64 << 20  # The memo rules double the fixed cost of a block.
    needs_masters: ClassVar = False  # Whether they are looked for even if no option names a column.
    lacks_shares: ClassVar = True  # Whether a recipient's total is without joint fundraising.
    options: ClassVar = {
        **ENCODING_OPTION,
        "--recipient": {
            "action": "append",
            "metavar": "ID",
            "help": "FEC: only the money of this committee or candidate, by ID or name",
        },
        "--committees": {
            "metavar": "FILE",
            "help": "the cycle's cm zip (default: beside the input)",
        },
        "--candidates": {
            "metavar": "FILE",
            "help": "the cycle's cn zip (default: beside the input)",
        },
        "--aliases": {
            "metavar": "FILE",
            "help": "FEC: a CSV of column,from,to with spellings to merge",
        },
        "--cycle": {
            "type": int,
            "metavar": "YEAR",
            "help": "FEC: the files' cycle (default: worked out)",
        },
    }
    file_options: ClassVar = ("--committees", "--candidates", "--aliases")
    money_column: ClassVar = "cents"

    encoding: str | None = None
    cycle: int | None = None
    side_inputs: SideInputs = field(default_factory=SideInputs)
    scope: Scope = field(default_factory=Scope)

    def load_side_inputs(
        self,
        options: Mapping[str, Any],
        find_files: Callable[[str], list[InputFile]],
        input_files: Sequence[InputFile],
    ) -> Self:
        if self.cycle and self.cycle % 2:
            raise UsageError(f"--cycle {self.cycle}: a cycle is named for its even year")
        needs_masters = bool(
            self.needs_masters
            or options.get("recipient")
            or options.get("summary")
            or _LOOKUP_COLUMNS & list_named_columns(options)
        )
        has_masters = needs_masters or options.get("committees")
        cycles_by_file = self.list_cycles(input_files) if has_masters else []
        side_inputs = load_side_inputs(options, find_files, cycles_by_file, needs_masters)
        return self.replace(side_inputs=side_inputs, scope=build_scope(options, side_inputs))

    def list_cycles(self, input_files: Sequence[InputFile]) -> list[tuple[InputFile, int | None]]:
        """Return each of `input_files` that has rows, with its cycle."""
        return [(file, self.detect_layout(file).year) for file in input_files if file.head.strip()]

    def has_unnamed_side_inputs(self) -> bool:
        return bool(self.side_inputs.found_names)

    def drop_side_inputs(self) -> Source:
        return Gifts(self.encoding, self.cycle)

    def list_field_notes(self, fields: Sequence[RawField]) -> list[str]:
        is_incomplete = self.lacks_shares and self.side_inputs.recipient_names
        return [*self.side_inputs.list_notes(), *([_SHARES_NOTE] if is_incomplete else [])]

    def samples_record_ids(self) -> bool:
        return True

    def select_files(self, input_files: Sequence[InputFile]) -> list[InputFile]:
        return fec_files.drop_duplicate_parts(input_files)

    def detect_layout(self, input_file: InputFile) -> Layout:
        return self._sniff_layout(input_file, fec_files.GIFTS)

    def _sniff_layout(self, input_file: InputFile, *file_types: fec_files.FecFileType) -> Layout:
        layout = fec_files.sniff_layout(input_file, *file_types, encoding=self.encoding)
        return layout.replace(year=self.cycle or layout.year)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        required_fields = []
        if _BUCKET_FIELD in fields:
            required_fields += [_TYPE_BUCKET_FIELD, _request_rare_field(_COMMITTEE_FIELD, fields)]
        if zip_codes.ZIP_FIELD in fields:
            required_fields += [_FILED_ZIP_FIELD, _request_rare_field(_STATE_FIELD, fields)]
        if layout.samples_ids:
            required_fields.append(_RECORD_ID_FIELD)
        file_fields = [field for field in fields if field not in _DERIVED_FIELDS]
        sparse_names = memos.list_sparse_columns(fields)
        block = fec_files.parse_block(data, layout, [*file_fields, *required_fields], sparse_names)
        require_field(block, AMOUNT_FIELD)
        rows = block.rows
        derived_fields = [_classify_transactions(block)] if _BUCKET_FIELD in fields else []
        if zip_codes.ZIP_FIELD in fields:
            zip_numbers = zip_codes.parse_zip_numbers(
                rows[_FILED_ZIP_FIELD.column_name],
                functools.partial(block.gather_text, _STATE_FIELD.name),
            )
            derived_fields.append(zip_numbers.alias(zip_codes.ZIP_FIELD.column_name))
        if _CYCLE_FIELD in fields:
            cycle = pl.Series(_CYCLE_FIELD.column_name, [layout.year], pl.Int64)
            derived_fields.append(cycle.new_from_index(0, len(rows)))
        if sparse_names:
            derived_fields += memos.build_memo_fields(block, fields)
        if layout.samples_ids:
            block.record_ids = rows[_RECORD_ID_FIELD.column_name].drop_nulls()
        block.rows, block.read_ranges = rows.hstack(derived_fields), None  # It refers to `data`.
        return block

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        return fec_files.list_filed_columns(layout)

    def get_column_types(self) -> dict[str, ColumnType]:
        lookup_columns = self.side_inputs.list_lookup_columns()
        text_columns = [*_FIELD_BY_TEXT_COLUMN, *_DERIVED_TEXT_COLUMNS, *lookup_columns]
        if self.side_inputs.recipient_names:
            text_columns.append(RECIPIENT_ID_COLUMN)
        number_columns = ["amount", *_INTEGER_COLUMNS]
        if "candidate_state" in lookup_columns:
            number_columns.append("in_state")
        kinds: dict[str, ColumnType] = dict.fromkeys(text_columns, "text")
        kinds.update((name, "number") for name in number_columns)
        return kinds | {"date": "date"}

    def get_default_columns(self) -> list[str]:
        leading_columns = [
            "date",
            "amount",
            "name",
            "city",
            "state",
            "zip",
            "employer",
            "occupation",
        ]
        return [*leading_columns, "committee", *self.list_default_lookup_columns(), "type"]

    def list_default_lookup_columns(self) -> list[str]:
        names = ["committee_name", "candidate", "candidate_name", "party", "lean"]
        return [name for name in names if name in self.side_inputs.list_lookup_columns()]

    def complete_group_keys(self, keys: Sequence[str]) -> list[str]:
        names = [key.lower() for key in keys]
        if "city" not in names or "state" in names:
            return list(keys)
        index = names.index("city") + 1
        return [*keys[:index], "state", *keys[index:]]

    def get_description(self, name: str) -> ColumnDescription:
        return labels.get_description(name, [*_SIZE_BANDS, _LARGEST_SIZE_BAND])

    def list_selections(self) -> list[str]:
        names = self.side_inputs.recipient_names
        return [f"for {' or '.join(names.values())}"] if names else []

    def has_refunds(self, name: str) -> bool:
        return name.strip().lower() in self.scope.net_columns

    def normalize_value(self, name: str, value: str) -> str:
        column = self.resolve_name(name)
        if column == "employer":
            employer = self._identify_texts(column, pl.Series([value.upper()]))[0]
            return value if employer == NOT_AN_EMPLOYER else str(employer)
        if column == "donor" and (match := re.fullmatch(r"(.+)( \d{5})", value.upper())):
            return (
                f"{self._identify_donors([pl.Series([match[1]]), pl.Series([False])])[0]}{match[2]}"
            )
        return value

    def build_unknown_column_error(self, name: str) -> Exception:
        if name.strip().lower() not in _LOOKUP_COLUMNS:
            return UsageError(str(super().build_unknown_column_error(name)))
        usage = "--committees cmYY.zip"
        if name.strip().lower() not in masters.COMMITTEE_COLUMNS:
            usage += " and --candidates cnYY.zip"
        return UsageError(f"{name} needs {usage}, or each cycle's own beside the input")

    def build_column_expression(self, column: Column) -> pl.Expr:
        if column.name == DETAILS_COLUMN:  # It is for jobs, so it is not among the user's columns.
            return memos.DETAILS_FIELD.expression
        return super().build_column_expression(column)

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        if name in (*_INTEGER_COLUMNS, "in_state") and column_type in ("number", "key"):
            return self._build_column(name)
        if (name, column_type) == ("day", "date"):
            return parse_transaction_date()
        return self.cast_column(name, column_type, self._build_column(name))

    def get_selection_rules(self) -> dict[str, pl.Expr]:
        if not self.side_inputs.recipient_names:
            return {}
        return {"other recipient": self._build_column(RECIPIENT_ID_COLUMN).is_null()}

    def get_skip_rules(self) -> dict[str, pl.Expr]:
        rules = {
            BUCKET_LABELS[bucket]: _BUCKET_FIELD.expression == bucket
            for bucket in (CONDUIT, SELF_FUNDING, OTHER)
        }
        if repeats := self.list_repeat_conditions():
            rules[MEMO_DUPLICATE] = (_BUCKET_FIELD.expression == GIFT) & pl.any_horizontal(repeats)
        return rules

    def list_repeat_conditions(self) -> list[pl.Expr]:
        """Return conditions for the memos that a total would hold with the row that they repeat."""
        kind, scope = memos.KIND_FIELD.expression, self.scope
        conditions = [] if scope.separates_donors else [kind == memos.ATTRIBUTION]
        if not (scope.excludes_joint_gifts or scope.separates_committees):
            conditions.append(
                (kind == memos.JOINT_SHARE) & self.flag_pooled(_COMMITTEE_FIELD.expression)
            )
        return conditions

    def flag_pooled(self, committee_ids: pl.Expr) -> pl.Expr:
        """Return whether a committee's group may also hold the gifts to a joint committee."""
        if self.scope.separates_candidates:
            return ~committee_ids.is_in(self.side_inputs.list_campaign_ids())
        return pl.lit(True)

    def _get_recipient_field(self) -> str:
        return "CMTE_ID"

    def look_up_column(self, id_field: str, name: str) -> pl.Expr:
        """Return the master files' column `name` for the committee whose ID is in `id_field`."""
        default = pl.lit(masters.DEFAULT_LABELS.get(name), pl.String)
        *earlier, (_, values) = (
            (
                cycle,
                get_text_field(id_field).replace_strict(
                    filers["id"], filers[name], default=default
                ),
            )
            for cycle, filers in self.side_inputs.filers_by_cycle
        )
        for cycle, cycle_values in earlier:
            values = (
                pl.when(_CYCLE_FIELD.expression.eq_missing(cycle))
                .then(cycle_values)
                .otherwise(values)
            )
        return values

    def _build_column(self, name: str) -> pl.Expr:
        """Return the expression for column `name`, in its native type."""
        bucket = _BUCKET_FIELD.expression
        raw_cents = AMOUNT_FIELD.expression
        match name:
            case "cents":
                return pl.when(bucket == REFUND).then(-raw_cents).otherwise(raw_cents)
            case "amount":
                return divide_exactly(self._build_column("cents"), 100)
            case "refund":
                return (bucket == REFUND).cast(pl.Int8)
            case "size":
                bands = (
                    pl.when(raw_cents.abs() < end).then(pl.lit(label))
                    for label, end in _SIZE_BANDS.items()
                )
                return pl.coalesce(*bands, pl.lit(_LARGEST_SIZE_BAND))
            case "counted_as":
                return bucket.replace_strict(dict(enumerate(BUCKET_LABELS)), return_dtype=pl.String)
            case "zip":
                return zip_codes.format_zip_codes(zip_codes.ZIP_FIELD.expression)
            case "zip_number":
                return zip_codes.ZIP_FIELD.expression
            case "donor":
                entity = get_text_field("ENTITY_TP")
                inputs = [
                    get_text_field("NAME"),
                    ~entity.is_in(memos.PERSON_ENTITIES).fill_null(True),
                ]
                names = pl.map_batches(
                    inputs, self._identify_donors, pl.String, is_elementwise=True
                )
                return pl.concat_str(
                    names, self._build_column("zip"), separator=" ", ignore_nulls=True
                )
            case "employer" | "occupation" | "city" if (
                name == "employer" or name in self.side_inputs.aliases
            ):
                convert = functools.partial(self._identify_texts, name)
                return get_text_field(name.upper()).map_batches(
                    lambda texts: map_distinct(texts, convert), pl.String, is_elementwise=True
                )
            case "date":
                return parse_transaction_date()
            case "year":
                return parse_transaction_date().dt.year()
            case "cycle":
                return _CYCLE_FIELD.expression
            case "day" | "month":
                date_format = "%Y-%m-%d" if name == "day" else "%Y-%m"
                return _reformat_dates(get_text_field("TRANSACTION_DT"), date_format)
            case "filing":
                image = get_text_field("IMAGE_NUM")
                return pl.when(image.str.contains("^[0-9]+$")).then(_FILING_URL_PREFIX + image)
            case "in_state":  # A presidential candidate's state is US.
                state = self._build_column("candidate_state")
                return pl.when(state != "US").then(state == _STATE_FIELD.expression).cast(pl.Int8)
        if name in _FIELD_BY_TEXT_COLUMN:
            return get_text_field(_FIELD_BY_TEXT_COLUMN[name])
        if name == RECIPIENT_ID_COLUMN:
            recipients = self.side_inputs.recipients_by_filer
            return get_text_field(self._get_recipient_field()).replace_strict(
                recipients, default=None
            )
        is_about_filer = name in ("committee_name", "committee_type", "designation")
        return self.look_up_column(
            "CMTE_ID" if is_about_filer else self._get_recipient_field(), name
        )

    def _identify_donors(self, columns: Sequence[pl.Series]) -> pl.Series:
        return identify_spellings("donor", columns[0], self.side_inputs.aliases, columns[1])[1]

    def _identify_texts(self, column: str, texts: pl.Series) -> pl.Series:
        return identify_spellings(column, texts, self.side_inputs.aliases)[1]


class ItemizedGifts(Gifts):
    """For a job that matches memos to the rows that they repeat, by the column DETAILS_COLUMN."""

    lacks_shares: ClassVar = False

    def list_repeat_conditions(self) -> list[pl.Expr]:
        return []


class GiftsWithMasters(ItemizedGifts):
    """For a job that needs the master files whatever its options."""

    needs_masters: ClassVar = True

    def build_unknown_column_error(self, name: str) -> Exception:
        if name not in _LOOKUP_COLUMNS:
            return super().build_unknown_column_error(name)
        return UsageError(
            "this job needs --committees cmYY.zip and --candidates cnYY.zip, or each cycle's own "
            "beside the input"
        )


def parse_transaction_date() -> pl.Expr:
    """Return TRANSACTION_DT as a date, or null unless it is a valid MMDDYYYY date."""
    return _parse_dates(get_text_field("TRANSACTION_DT"))


def _parse_dates(texts: pl.Expr) -> pl.Expr:
    return pl.when(texts.str.len_bytes() == 8).then(texts).str.to_date("%m%d%Y", strict=False)


def _reformat_dates(raw_dates: pl.Expr, date_format: str) -> pl.Expr:
    """Return MMDDYYYY `raw_dates` as text in `date_format`.

    Formatting is slow and a block has few distinct dates, so each is formatted once.
    """

    def format_dates(texts: pl.Series) -> pl.Series:
        return pl.select(_parse_dates(pl.lit(texts)).dt.to_string(date_format)).to_series()

    return raw_dates.map_batches(
        lambda texts: map_distinct(texts, format_dates), pl.String, is_elementwise=True
    )


def _request_rare_field(text_field: RawField, fields: Sequence[RawField]) -> RawField:
    """Return the cheapest field that lets `Block.gather_text` read `text_field`."""
    return text_field if text_field in fields else RawField("range", text_field.name)


def _classify_transactions(block: Block) -> pl.Series:
    """Return `_BUCKET_FIELD`: the bucket of each row's type, except for conduits' refunds."""
    buckets = block.rows.get_column(_TYPE_BUCKET_FIELD.column_name).to_numpy(writable=True)
    refund_indices = np.flatnonzero(buckets == REFUND)
    refunder_ids = block.gather_text(_COMMITTEE_FIELD.name, refund_indices)
    is_conduit = (refunder_ids == _CONDUIT_IDS[0]) | (refunder_ids == _CONDUIT_IDS[1])
    buckets[pl.Series(refund_indices).filter(is_conduit).to_numpy()] = CONDUIT
    return pl.Series(_BUCKET_FIELD.column_name, buckets)
