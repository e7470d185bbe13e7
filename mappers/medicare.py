"""CMS's "Physician & Other Practitioners, by Provider and Service" files, in any layout."""

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription, format_title
from foldstat.core.errors import InputError
from foldstat.mappers import price_index
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.formats.csv_parser import CsvTableParser
from foldstat.mappers.formats.csv_table import CsvTable
from foldstat.mappers.parsing import zip_codes
from foldstat.mappers.parsing.block import Block, ChunkParseError, Layout
from foldstat.mappers.parsing.delimited import Buffer, RecordClassification
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.values import convert_to_cents
from foldstat.mappers.source import YEAR_OPTION, ColumnType, OriginalColumn, Source
from foldstat.storage.input_files import InputFile

AMOUNTS = ["payment", "charged", "allowed", "standardized"]
_NUMERIC_COLUMNS = [*AMOUNTS, "services", "beneficiaries"]
# Each column's headers in the tab-separated files, the CSV files and the portal's exports, in
# lower case and without word separators.
_HEADERS_BY_COLUMN = {
    "npi": "npi rndrngnpi nationalprovideridentifier",
    "last_name": "nppesproviderlastorgname rndrngprvdrlastorgname lastnameorganizationname",
    "first_name": "nppesproviderfirstname rndrngprvdrfirstname firstname",
    "city": "nppesprovidercity rndrngprvdrcity city",
    "state": "nppesproviderstate rndrngprvdrstateabrvtn statecode",
    "zip_as_filed": "nppesproviderzip rndrngprvdrzip5 zipcode",
    "country": "nppesprovidercountry rndrngprvdrcntry countrycode",
    "provider_type": "providertype rndrngprvdrtype",
    "code": "hcpcscode hcpcscd",
    "place": "placeofservice placeofsrvc",
    "services": "linesrvccnt totsrvcs numberofservices",
    "beneficiaries": "beneuniquecnt totbenes numberofmedicarebeneficiaries",
    "payment": "averagemedicarepaymentamt avgmdcrpymtamt averagemedicarepaymentamount",
    "charged": "averagesubmittedchrgamt avgsbmtdchrg averagesubmittedchargeamount",
    "allowed": "averagemedicareallowedamt avgmdcralowdamt averagemedicareallowedamount",
    "standardized": "averagemedicarestandardamt avgmdcrstdzdamt averagemedicarestandardizedamount",
}
_COLUMN_BY_HEADER = {
    header: name for name, headers in _HEADERS_BY_COLUMN.items() for header in headers.split()
}
_DERIVED_COLUMNS: dict[str, ColumnType] = {"zip": "text", "zip3": "text", "year": "number"}
_CENTS_COLUMNS = [f"{name}_cents" for name in AMOUNTS]
_INTEGER_COLUMNS = ["zip3_number", *_CENTS_COLUMNS]
_AVERAGE_COLUMNS = {*AMOUNTS, *_CENTS_COLUMNS}
_DESCRIPTIONS = {
    "payment": ColumnDescription("Medicare payment", "dollars"),
    "charged": ColumnDescription("Submitted charge", "dollars"),
    "allowed": ColumnDescription("Allowed amount", "dollars"),
    "standardized": ColumnDescription("Standardized payment", "dollars"),
    "place": ColumnDescription("Place", labels={"F": "Facility", "O": "Office"}),
    "npi": ColumnDescription("NPI", "identifier"),
    "zip": ColumnDescription("ZIP", "identifier"),
    "zip3": ColumnDescription("ZIP prefix", "identifier"),
    "year": ColumnDescription("Year", "year", is_ordered=True),
}
_YEAR_FIELD = RawField("number", "year")
_FILED_ZIP_FIELD = RawField("text", "zip_as_filed")
_HEADER_PATTERN = re.compile(
    rb'(\xef\xbb\xbf)?"?((Rndrng_)?NPI|National Provider Identifier) *"?[\t,;]"?[a-z]{4,}[_ ]', re.I
)


@functools.cache
def get_canonical_name(header: str) -> str | None:
    """Return the canonical column name for a CMS `header`, or None if it is unknown."""
    return _COLUMN_BY_HEADER.get(re.sub(r"[\W_]", "", header.lower()).removesuffix("oftheprovider"))


def is_medicare(header: Sequence[str]) -> bool:
    names = set(map(get_canonical_name, header))
    return {"npi", "code", "zip_as_filed"} <= names and bool(names & set(AMOUNTS))


def parse_year_from_name(name: str) -> int | None:
    """Return the data year in file name `name`, or None if it is absent or ambiguous."""
    if match := re.search(r"CY(?:20)?(\d\d)(?!\d)|_DY?(\d\d)_", name, re.I):
        return 2000 + int(match[1] or match[2])
    years = set(re.findall(r"(?<!\d)20[1-4]\d(?!\d)", name))
    return int(years.pop()) if len(years) == 1 else None


class Medicare(CsvTable):
    """CMS's Medicare files by provider and service, for use as a job's `source`.

    Reads the tab-separated files, the CSV files and the portal's exports under one set of column
    names. Accepts the options of `CsvTable`, and --year, --real-dollars and --pool-places.

    Columns:
        Numbers: payment, charged, allowed and standardized (averages in dollars, each also as
            an integer with the suffix _cents); services; beneficiaries; zip3_number; year (from
            --year or the file name, otherwise null).
        Text: npi, last_name, first_name, city, state, country, provider_type, code, place,
            zip_as_filed; zip and zip3, which are null outside the US.
        Any other column of the file, under its header.

    Raises InputError if the header has no amount column, or lacks a requested column.
    """

    publisher: ClassVar = "CMS, Medicare Physician & Other Practitioners"
    has_unique_records: ClassVar = True
    options: ClassVar = {
        **CsvTable.options,
        **YEAR_OPTION,
        "--real-dollars": {
            "type": price_index.parse_index_year,
            "metavar": "YEAR",
            "help": "Medicare: convert the amounts to this year's dollars, by the CPI-U",
        },
        "--pool-places": {
            "action": "store_true",
            "default": None,
            "help": "Medicare: pool the office and facility rates of a code",
        },
    }
    converted_formats: ClassVar = ("medicare",)

    year: int | None = None
    real_dollars: int | None = None
    pool_places: bool = False

    def detect_layout(self, input_file: InputFile) -> Layout:
        layout = super().detect_layout(input_file)
        if isinstance(layout, converted.ConvertedLayout):
            return layout.replace(year=self.year)
        if layout.names and not set(map(get_canonical_name, layout.names)) & set(AMOUNTS):
            raise InputError(
                f"{input_file.name}, line {max(1, layout.head_lines)}: no column for the payment "
                "(Avg_Mdcr_Pymt_Amt), so this is not a Medicare file by provider and service"
            )
        archive_name = re.split(r"[/\\]", input_file.file.name)[-1]
        year = (
            self.year
            or parse_year_from_name(input_file.basename)
            or parse_year_from_name(archive_name)
        )
        return _disable_quoting_if_tab_separated(layout).replace(year=year)

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        if not layout.names:
            return []
        known_columns = [
            OriginalColumn(name, "number" if name in _NUMERIC_COLUMNS else "text")
            for name in filter(None, map(get_canonical_name, layout.names))
        ]
        other_columns = [
            column
            for column in super().list_original_columns(layout)
            if not get_canonical_name(column.name) and column.name != "year"
        ]
        return [*known_columns, OriginalColumn("year", "number", has_text=False), *other_columns]

    def get_column_types(self) -> dict[str, ColumnType]:
        known_kinds: dict[str, ColumnType] = {
            name: "number" if name in _NUMERIC_COLUMNS else "text" for name in _HEADERS_BY_COLUMN
        }
        known_kinds.update((name, "number") for name in _INTEGER_COLUMNS)
        other_kinds = {
            name: column.type
            for name, column in self.columns.items()
            if not get_canonical_name(name)
        }
        return known_kinds | _DERIVED_COLUMNS | other_kinds

    def get_column_type(self, name: str) -> ColumnType:
        return Source.get_column_type(self, name)

    def get_description(self, name: str) -> ColumnDescription:
        if self.has_markers(name):
            return super().get_description(name)
        return _DESCRIPTIONS.get(name) or ColumnDescription(format_title(name))

    def has_markers(self, name: str) -> bool:
        name = self.resolve_name(name)
        return (
            name in self.columns and not get_canonical_name(name) and name not in _DERIVED_COLUMNS
        )

    def list_unknown_names(self, names: Iterable[str]) -> list[str]:
        """CMS's layouts differ in their further columns, and a job reads those only by name."""
        return []

    def get_default_columns(self) -> list[str]:
        present_names = [
            name for name in _HEADERS_BY_COLUMN if name in map(get_canonical_name, self.columns)
        ]
        return [name.removesuffix("_as_filed") for name in present_names]

    def resolve_name(self, name: str) -> str:
        normalized_name = name.strip().lower().replace("-", "_").replace(" ", "_")
        return (
            normalized_name
            if normalized_name in self.get_column_types()
            else get_canonical_name(name) or Source.resolve_name(self, name)
        )

    def list_rate_keys(self, names: Collection[str], fixed_names: Collection[str]) -> list[str]:
        """Medicare pays less for a code in a facility, which bills its own costs separately."""
        is_one_code = "code" in fixed_names and not _AVERAGE_COLUMNS.isdisjoint(names)
        has_places = "place" not in fixed_names and "place" in self.get_default_columns()
        return ["place"] if is_one_code and has_places and not self.pool_places else []

    def get_denominator(self, name: str) -> str | None:
        return "services" if name in _AVERAGE_COLUMNS else None

    def is_additive(self, name: str) -> bool:
        return name != "beneficiaries"

    def list_field_notes(self, fields: Sequence[RawField]) -> list[str]:
        notes = super().list_field_notes(fields)
        names = {field.name for field in fields}
        if "beneficiaries" in names:
            notes.append(
                "Beneficiaries do not add up over rows: a patient counts once for each provider, "
                "code and place."
            )
        if self.real_dollars and not names.isdisjoint(AMOUNTS):
            notes.append(f"Amounts are in {self.real_dollars} dollars, by the BLS's CPI-U.")
        return notes

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        is_us = pl.any_horizontal(
            RawField("text", "country").expression == spelling
            for spelling in ("US", "us", "Us", "uS")
        )
        zip_number = pl.when(is_us).then(zip_codes.ZIP_FIELD.expression)
        if name in ("zip", "zip3"):
            return self.cast_column(
                name,
                column_type,
                zip_codes.format_zip_codes(zip_number, 3 if name == "zip3" else 5),
            )
        if name == "zip3_number":
            return zip_number // 100
        if name in _CENTS_COLUMNS:
            return self._build_cents(name.removesuffix("_cents"))
        if name in AMOUNTS:
            return self.cast_column(name, column_type, self._build_dollars(name))
        if name == "year":
            return self.cast_column(name, column_type, _YEAR_FIELD.expression.cast(pl.Int32))
        if name in _HEADERS_BY_COLUMN:
            expression = RawField("number" if name in _NUMERIC_COLUMNS else "text", name).expression
            return self.cast_column(name, column_type, expression)
        return super().build_typed_expression(name, column_type)

    def _build_dollars(self, amount_name: str) -> pl.Expr:
        dollars = RawField("number", amount_name).expression
        if not self.real_dollars:
            return dollars
        year = _YEAR_FIELD.expression
        return dollars * price_index.build_inflation_factor(year, self.real_dollars)

    def _build_cents(self, amount_name: str) -> pl.Expr:
        if not self.real_dollars:
            return RawField("cents", amount_name).expression
        dollars = self._build_dollars(amount_name)
        return dollars.map_batches(convert_to_cents, pl.Int64, is_elementwise=True)

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        file_fields = {field for field in fields if field not in (zip_codes.ZIP_FIELD, _YEAR_FIELD)}
        if zip_codes.ZIP_FIELD in fields:
            file_fields.add(_FILED_ZIP_FIELD)
        has_stored_year = isinstance(layout, converted.ConvertedLayout) and not layout.year
        if _YEAR_FIELD in fields and has_stored_year:
            file_fields.add(_YEAR_FIELD)
        block = super().parse_chunk(data, layout, sorted(file_fields))
        derived_fields = []
        if _YEAR_FIELD in fields and not has_stored_year:
            year = pl.Series(_YEAR_FIELD.column_name, [layout.year], pl.Float64)
            derived_fields.append(year.new_from_index(0, len(block.rows)))
        if zip_codes.ZIP_FIELD in fields:
            zip_numbers = zip_codes.parse_zip_numbers(block.rows[_FILED_ZIP_FIELD.column_name])
            derived_fields.append(zip_numbers.alias(zip_codes.ZIP_FIELD.column_name))
        block.rows = block.rows.hstack(derived_fields)
        if self.real_dollars and _YEAR_FIELD in fields:
            _validate_index_years(block.rows[_YEAR_FIELD.column_name])
        return block

    def get_column_index(self, name: str, layout: Layout) -> int:
        if name not in _HEADERS_BY_COLUMN:
            return super().get_column_index(name, layout)
        indices = [
            index for index, header in enumerate(layout.names) if get_canonical_name(header) == name
        ]
        if len(indices) != 1:
            display_name = "zip" if name == "zip_as_filed" else name
            raise ChunkParseError(
                f"the header has {len(indices) or 'no'} columns for {display_name!r}"
            )
        return indices[0]

    def create_parser(self, data: Buffer, layout: Layout) -> CsvTableParser:
        return _MedicareParser(self, data, layout)


def _validate_index_years(years: pl.Series) -> None:
    """Raise ChunkParseError unless each of `years` has a price index."""
    for year in years.unique().sort():
        if year is None:
            raise ChunkParseError(
                "--real-dollars needs the rows' year, and the file's name has none; put it in "
                "each file's name, or give --year if all files are of one year"
            )
        if year not in price_index.CPI_BY_YEAR:
            raise ChunkParseError(
                f"--real-dollars: the rows are of {year:g}, and there is a CPI-U only for "
                f"{price_index.INDEX_YEARS_TEXT}"
            )


def _disable_quoting_if_tab_separated(layout: Layout) -> Layout:
    if layout.separator != "\t":
        return layout
    return layout.replace(quote="", multiline=False, splittable=True)


class _MedicareParser(CsvTableParser):
    # The full files' encoding is unknown, and an invalid byte in a name must not fail a run.
    reports_invalid_text = False
    max_last_field_bytes = 100  # After `cat`, a header may follow a last line with no line end.

    def get_labels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        labels, prefixes = super().get_labels()
        notice_npis = ["1".zfill(length) for length in range(1, 11)]
        return (
            *labels,
            *notice_npis,
            "npi",
            "rndrng_npi",
            "national provider identifier",
        ), prefixes

    def classify_record(self, record: bytes, offset: int) -> RecordClassification | None:
        if (
            re.match(rb'"?0*1"?([\t,;]|\s*$)', record)
            and get_canonical_name(self.layout.names[0]) == "npi"
        ):
            return RecordClassification()  # The AMA's copyright notice.
        # After `cat`, a file's header may follow a last line that has no line end.
        header_match = _HEADER_PATTERN.search(record)
        if header_match and (
            header_match.start() or super().classify_record(record, offset) is None
        ):
            change = self.table.build_layout_change(
                self.data, offset + header_match.start(), self.layout
            )
            change.layout = _disable_quoting_if_tab_separated(change.layout)
            if header_match.start() or change.layout.names != self.layout.names:
                raise change
        return super().classify_record(record, offset)
