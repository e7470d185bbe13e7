"""The source of the CDC's BRFSS survey, in any of its file formats."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeIs

import polars as pl

from foldstat.core.column_descriptions import ColumnDescription
from foldstat.core.errors import InputError, UsageError
from foldstat.core.formatting import format_year_ranges
from foldstat.mappers.brfss import catalog, decoding, extracts, years
from foldstat.mappers.brfss.ascii_files import (
    POOLING_MESSAGE,
    AsciiReader,
    CustomVariables,
    SurveyLayout,
    read_layout_file,
)
from foldstat.mappers.brfss.catalog import CODE_SUFFIX
from foldstat.mappers.brfss.codes import (
    CDC_NAMES,
    FIRST_RAKED_YEAR,
    INDICATORS,
    LABELS,
    load_positions,
)
from foldstat.mappers.brfss.decoding import (
    DESIGN_WEIGHT_FIELD,
    YEAR_FIELD,
    find_cdc_name,
)
from foldstat.mappers.converted import reading as converted
from foldstat.mappers.formats import sas_transport
from foldstat.mappers.formats.csv_table import CsvTable
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource
from foldstat.mappers.formats.parquet import Parquet
from foldstat.mappers.formats.sas_transport import TransportLayout
from foldstat.mappers.parsing.block import Block, Layout
from foldstat.mappers.parsing.dialect import transcode_head
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.source import YEAR_OPTION, ColumnType, OriginalColumn, Source, ValueFormat
from foldstat.storage.input_files import InputFile
lazy from foldstat.mappers.brfss import converted_files, labels, possible_values, units

_DERIVED_COLUMNS = ["year", "decade", "period", "obesity", "bmi_class"]
_DESIGN_COLUMNS = ["design_stratum", "design_psu"]
_PLAIN_COLUMNS = [*CDC_NAMES, *_DERIVED_COLUMNS, *INDICATORS, *_DESIGN_COLUMNS]
_DEFAULT_COLUMNS = [
    *("state", "year", "genhlth", "income", "education", "bmi", "age", "sex", "diabetes"),
    *("obesity", "physhlth", "menthlth", "insured", "exercise", "smoker", "weight"),
]
# Unlike `genhlth` or `income`, these have no order.
_NOMINAL_COLUMNS = ("smoker", "marital", "disposition")
_BMI_COLUMNS = ("obesity", "bmi_class")


class Brfss(Source):
    """The CDC's BRFSS survey, for use as a job's `source`.

    It reads the ASCII and SAS transport files, and CSV or Parquet extracts with the CDC's column
    names. A row is one interview. "Don't know" and "refused" are null.

    Columns:
        The keys of `codes.CDC_NAMES`, such as state, weight, income and bmi. state, sex and race
            are text labels by default; the others are numbers.
        The keys of `codes.INDICATORS`, which are 0 or 1.
        Derived: year, decade, period (text), obesity, bmi_class, design_stratum, design_psu.
        From 2011: every variable by the CDC's name, and with the suffix _CODE as written.
        Any other variable of --layout or of an extract.

    Raises InputError for a file of another format or an undetermined year, and UsageError if a
    group would pool years before 2011 with later ones without --pool-periods.
    """

    publisher: ClassVar = "CDC, Behavioral Risk Factor Surveillance System"
    has_unique_records: ClassVar = True
    options: ClassVar = {
        **YEAR_OPTION,
        **CsvTable.options,
        "--layout": {
            "metavar": "FILE",
            "help": "BRFSS: a CSV of name,start,width for a new year's ASCII file",
        },
        "--pool-periods": {
            "action": "store_true",
            "default": None,
            "help": "BRFSS: allow years before 2011 and from 2011 in one group",
        },
    }
    file_options: ClassVar = ("--layout",)
    survey_columns: ClassVar = ("weight", *_DESIGN_COLUMNS)
    coverage_columns: ClassVar = ("year", "decade", "period", "state", "_STATE")
    interview_date_columns: ClassVar = ("interview_year", "IYEAR", "IYEAR_CODE")
    block_bytes: ClassVar = 60 << 20
    has_long_records: ClassVar = True

    year: int | None = None
    encoding: str | None = None
    pool_periods: bool = False
    spans_periods: bool = False
    custom_variables: CustomVariables = dataclasses.field(default_factory=dict)  # From --layout.
    table: InferredSchemaSource | None = None  # Parses the CSV or Parquet extracts.
    table_columns: list[str] = dataclasses.field(
        default_factory=list
    )  # Its columns that are not the CDC's.
    # The columns of a transport file or a converted file that the catalog lacks.
    other_columns: dict[str, ColumnType] = dataclasses.field(default_factory=dict)
    # The CDC's variables in the extracts, by normalized name; None without an extract.
    extract_names: list[str] | None = None

    # Files.

    @classmethod
    def from_options(cls, options: Mapping[str, Any], input_files: Sequence[InputFile]) -> Source:
        names = ("year", "encoding", "pool_periods")
        source = cls(**{name: options[name] for name in names if options.get(name) is not None})
        table_files = [file for file in input_files if _is_table(file, options)]
        if table_files:
            source._add_table(options, table_files)
        for name in CsvTable.options if input_files and not table_files else ():
            if name != "--encoding" and options.get(name[2:].replace("-", "_")) is not None:
                raise UsageError(f"{name} does not apply to this input, which is read as brfss")
        for input_file in input_files:
            source._add_other_columns(input_file)
        return source

    def _add_table(self, options: Mapping[str, Any], files: Sequence[InputFile]) -> None:
        is_parquet = files[0].container_format == "parquet" and not converted.read_layout(files[0])
        table = (Parquet if is_parquet else CsvTable).from_options(options, files)
        assert isinstance(table, InferredSchemaSource)
        mappings = [extracts.map_cdc_headers(table.detect_layout(file).names) for file in files]
        cdc_headers = {name.strip().lower() for mapping in mappings for name in mapping.values()}
        self.table = table
        self.extract_names = list(dict.fromkeys(name for mapping in mappings for name in mapping))
        self.table_columns = [name for name in table.columns if name.lower() not in cdc_headers]

    def _add_other_columns(self, input_file: InputFile) -> None:
        column_types: dict[str, ColumnType] = {}
        if input_file.container_format == "parquet":
            layout = converted.read_layout(input_file)
            if layout and layout.conversion.source_format == "brfss":
                column_types = {column.name: column.kind for column in layout.conversion.columns}
        elif input_file.head.startswith(sas_transport.SIGNATURE):
            for name, (_, _, is_text) in sas_transport.read_layout(input_file).columns.items():
                column_types[extracts.normalize_name(name)] = "text" if is_text else "number"
            if self.extract_names is None:
                self.extract_names = list(column_types)
        for name, column_type in column_types.items():
            if name.lower() not in _PLAIN_COLUMNS and not find_cdc_name(name):
                self.other_columns[name] = column_type

    def load_side_inputs(
        self,
        options: Mapping[str, Any],
        find: Callable[[str], list[InputFile]],
        input_files: Sequence[InputFile],
    ) -> Self:
        if options.get("layout"):
            self.custom_variables = read_layout_file(find(options["layout"])[0])
        return self

    def select_files(self, input_files: Sequence[InputFile]) -> list[InputFile]:
        layouts = list(map(self.detect_layout, input_files))
        survey_years = {year for layout in layouts for year in _list_years(layout)}
        if self.custom_variables and len(survey_years) > 1:
            raise UsageError("--layout describes one survey year, but the input has several")
        is_early = {year < FIRST_RAKED_YEAR for year in survey_years}
        for name in (name for layout in layouts for name in layout.names):
            if (weight_name := extracts.normalize_name(name)) in ("_FINALWT", "_LLCPWT"):
                is_early.add(weight_name == "_FINALWT")
        self.spans_periods = len(is_early) > 1
        return list(input_files)

    @property
    def _ascii_reader(self) -> AsciiReader:
        return AsciiReader(self.year, self.encoding, self.pool_periods, self.custom_variables)

    def detect_layout(self, input_file: InputFile) -> Layout:
        layout: Layout
        if self.table and _is_table(input_file, self.table.get_field_values()):
            layout = self.table.detect_layout(input_file)
        elif converted_layout := converted.read_layout(input_file, "brfss"):
            stored_years = converted_layout.conversion.years
            if self.year and set(stored_years) - {self.year}:
                raise InputError(
                    f"{input_file.name}: --year says {self.year}, but it holds {stored_years}"
                )
            return converted_layout
        elif input_file.head.startswith(b"HEADER RECORD"):
            layout = sas_transport.read_layout(input_file)
        else:
            return self._ascii_reader.detect_file_layout(input_file)
        if not any(name not in ("YEAR", "AGE") for name in extracts.map_cdc_headers(layout.names)):
            raise InputError(f"{input_file.name}: none of its columns is a BRFSS variable")
        return layout.replace(year=self.year or years.parse_year_from_file(input_file))

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        if isinstance(layout, SurveyLayout):
            stored = self._ascii_reader.read_codes(data, layout, fields)
        elif isinstance(layout, TransportLayout):
            stored = extracts.read_transport_codes(data, layout, fields, self.year)
        elif _is_converted_survey(layout):
            stored = converted_files.read_codes(data, layout, fields)
        else:
            assert self.table
            table_fields = [field for field in fields if field.name in self.table_columns]
            fields = [field for field in fields if field not in table_fields]
            stored = extracts.read_table_codes(
                self.table, data, layout, fields, table_fields, self.year
            )
        return decoding.decode_fields(stored, fields)

    def list_original_columns(self, layout: Layout) -> list[OriginalColumn]:
        if isinstance(layout, TransportLayout):
            names = list(map(extracts.normalize_name, layout.names))
        elif isinstance(layout, SurveyLayout):
            names = self._ascii_reader.list_names(layout.year) if layout.year else []
        else:
            raise UsageError("convert takes extracts by themselves, or with --input-format csv")
        return converted_files.list_columns(names, self.get_column_types())

    def can_fill_column(self, name: str, layout: Layout) -> bool:
        return bool(layout.year and not decoding.is_asked(name, layout.year))

    # What a pass may ask.

    def validate_group_keys(self, keys: Sequence[str]) -> None:
        if self.spans_periods and not (self.pool_periods or {"year", "period"} & set(keys)):
            raise UsageError(
                f"{POOLING_MESSAGE}; add year or period to --by, or give --pool-periods"
            )

    def validate_fields(self, fields: Sequence[RawField], files: Sequence[InputFile]) -> None:
        names = [field.name for field in fields if field.name not in self.table_columns]
        for name in names:
            if find_cdc_name(name) == name:
                units.validate_unit(name)
        if DESIGN_WEIGHT_FIELD in fields:
            self._validate_weight(names)
        if not (occasional_names := list(filter(self.list_unasked_years, names))):
            return
        year_lists = [_list_years(self.detect_layout(file)) for file in files]
        survey_years = sorted({year for year_list in year_lists for year in year_list})
        for name in occasional_names if survey_years and all(year_lists) else ():
            unasked_years = self.list_unasked_years(name)
            if set(survey_years) <= set(unasked_years):
                other_years = [
                    year
                    for year in load_positions()
                    if year >= FIRST_RAKED_YEAR and year not in unasked_years
                ]
                raise InputError(
                    f"the survey of {format_year_ranges(survey_years)} did not ask {name}; "
                    f"that of {format_year_ranges(other_years)} did"
                )

    def _validate_weight(self, names: Sequence[str]) -> None:
        """Raise UsageError if the adults' usual weight is wrong for the variables `names`."""
        for cdc_name in filter(None, map(find_cdc_name, names)):
            if catalog.get_variable(cdc_name).describes_child:
                raise UsageError(
                    f"{cdc_name} describes a child of the household, so it needs the children's "
                    "weight: give --where '_CLLCPWT > 0' --weight _CLLCPWT"
                )
        columns = (*self.other_columns, *self.table_columns)
        if version_weights := [name for name in columns if re.search(r"_LCPWTV\d", name, re.I)]:
            raise UsageError(
                "the modules of one questionnaire version need that version's weight: give "
                f"--weight {' or '.join(version_weights)}, or --weight _LLCPWT for the core"
            )

    def validate_literal(self, name: str, value: str | float, is_negated: bool) -> None:
        if (name := self.resolve_name(name)) not in self.table_columns:
            possible_values.validate_value(name, value, is_negated)

    def validate_bound(self, name: str, bound: float) -> None:
        if (name := self.resolve_name(name)) not in self.table_columns:
            possible_values.validate_bound(name, bound)

    def list_unasked_years(self, name: str) -> list[int]:
        name = self.resolve_name(name) if name != DESIGN_WEIGHT_FIELD.name else name
        return [year for year in load_positions() if not decoding.is_asked(name, year)]

    def list_field_notes(self, fields: Sequence[RawField]) -> list[str]:
        notes = []
        for name in (field.name for field in fields if find_cdc_name(field.name) == field.name):
            coding = catalog.list_codings(name)[-1]
            if coding.list_ranges("unit_coded") and (unit := units.find_unit(name)):
                notes.append(f"{name} is in {unit.name}.")
            elif coding.is_numeric:
                notes += [
                    f"{name} is missing where its code is {codes.low} ({codes.label})."
                    for codes in coding.list_ranges("category")
                ]
        return notes

    # Columns.

    def get_column_types(self) -> dict[str, ColumnType]:
        """The CDC's names are not listed, since that would load their table in every run."""
        column_types: dict[str, ColumnType] = {
            name: "text" if name in (*LABELS, "period") else "number" for name in _PLAIN_COLUMNS
        }
        for name in self.custom_variables:
            if name.lower() not in _PLAIN_COLUMNS and not find_cdc_name(name):
                column_types[name] = "number"
        for name in self.table_columns:
            assert self.table
            column_types.pop(name.lower(), None)
            column_types[name] = self.table.get_column_type(name)
        return column_types | self.other_columns

    def resolve_name(self, name: str) -> str:
        is_listed = name.strip().lower() in map(str.lower, self.get_column_types())
        if not is_listed and find_cdc_name(cdc_name := extracts.normalize_name(name)):
            return cdc_name
        return super().resolve_name(name)

    def build_unknown_column_error(self, name: str) -> Exception:
        error = super().build_unknown_column_error(name)
        return InputError(f"{error} (foldstat brfss-variables TEXT finds the CDC's variables)")

    def get_column_type(self, name: str) -> ColumnType:
        name = self.resolve_name(name)
        if column_type := self.get_column_types().get(name):
            return column_type
        return "text" if catalog.get_variable(name.removesuffix(CODE_SUFFIX)).is_text else "number"

    def get_default_columns(self) -> list[str]:
        if self.extract_names is None:
            return list(_DEFAULT_COLUMNS)
        own_names = set(map(str.lower, self.table_columns))
        plain_names = [
            name
            for name in _DEFAULT_COLUMNS
            if name not in own_names
            if name == "year"
            or decoding.select_columns(
                ["bmi" if name in _BMI_COLUMNS else name], self.extract_names
            )
        ]
        return [*plain_names, *self.table_columns]

    def is_nominal(self, name: str) -> bool:
        name = self.resolve_name(name)
        if name in self.table_columns:
            return False
        if find_cdc_name(name):
            return name.endswith(CODE_SUFFIX) or bool(labels.get_value_labels(name))
        return name in _NOMINAL_COLUMNS

    def get_value_labels(self, name: str) -> dict[str, str]:
        name = self.resolve_name(name)
        return {} if name in self.table_columns else labels.get_value_labels(name)

    def get_description(self, name: str) -> ColumnDescription:
        if name in self.table_columns or name in self.other_columns:
            return super().get_description(name)
        return labels.get_description(name)

    def has_markers(self, name: str) -> bool:
        return self.resolve_name(name) in self.table_columns

    def is_identifier(self, name: str) -> bool:
        return bool(self.table and self.has_markers(name) and self.table.is_identifier(name))

    def get_value_format(self, name: str) -> ValueFormat | None:
        return self.table.get_value_format(name) if self.table and self.has_markers(name) else None

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        if column_type == "weight":
            return DESIGN_WEIGHT_FIELD.expression
        if self.table and name in self.table_columns:
            return self.table.build_typed_expression(name, column_type)
        if name in LABELS:
            code = RawField("number", name).expression
            labelled = code.cast(pl.Int64).replace_strict(LABELS[name], return_dtype=pl.String)
            return (
                code if column_type == "number" else self.cast_column(name, column_type, labelled)
            )
        expression = self._build_column(name)
        if self._has_integers(name) and column_type != "number":
            expression = expression.cast(pl.Int64)
        return self.cast_column(name, column_type, expression)

    def _has_integers(self, name: str) -> bool:
        if name in _PLAIN_COLUMNS:
            return name not in ("bmi", "weight", "period")
        if not (cdc_name := find_cdc_name(name)) or self.get_column_type(name) == "text":
            return False
        return all(
            coding.ranges
            and (name != cdc_name or not (coding.decimals or coding.list_ranges("unit_coded")))
            for coding in catalog.list_codings(cdc_name)
        )

    def _build_column(self, name: str) -> pl.Expr:
        """Return the expression for column `name`, in its native type."""
        year = YEAR_FIELD.expression
        bmi = RawField("number", "bmi").expression
        match name:
            case "decade":
                return year - year % 10
            case "period":
                is_early = year < FIRST_RAKED_YEAR
                return pl.when(is_early).then(pl.lit("to 2010")).otherwise(pl.lit("from 2011"))
            case "obesity":
                return (bmi >= 30).cast(pl.Float64)
            case "bmi_class":
                return pl.lit(1.0) + (bmi >= 18.5) + (bmi >= 25) + (bmi >= 30)
            case "design_stratum":  # Stratum codes are reused across years.
                return year * 10**8 + RawField("number", "stratum").expression
            case "design_psu":  # Null where each record is a separate PSU.
                names = self.extract_names
                if names is not None and not decoding.select_columns(["psu"], names):
                    return pl.when(year.is_null()).then(year)
                return pl.when(year == 2000).then(RawField("number", "psu").expression)
        return RawField(
            "text" if self.get_column_type(name) == "text" else "number", name
        ).expression


def _is_converted_survey(layout: Layout) -> TypeIs[converted.ConvertedLayout]:
    return (
        isinstance(layout, converted.ConvertedLayout) and layout.conversion.source_format == "brfss"
    )


def _is_table(input_file: InputFile, options: Mapping[str, Any]) -> bool:
    """Return whether `input_file` is CSV or Parquet, other than a converted survey file."""
    if input_file.container_format == "parquet":
        layout = converted.read_layout(input_file)
        return not layout or layout.conversion.source_format == "csv"
    if input_file.head.startswith(b"HEADER RECORD") or years.has_ascii_name(input_file):
        return False
    head, _ = transcode_head(input_file, options.get("encoding"))
    first_line = head[:5000].lstrip(b"\xef\xbb\xbf\r\n").partition(b"\n")[0]
    return bool(first_line.strip()) and not re.match(rb"[ \d]{30}", first_line)


def _list_years(layout: Layout) -> list[int]:
    """Return the survey years of a file, or none if only its records tell them."""
    if _is_converted_survey(layout):
        return layout.conversion.years
    is_one_year = isinstance(layout, SurveyLayout | TransportLayout)
    return [layout.year] if layout.year and is_one_year else []
