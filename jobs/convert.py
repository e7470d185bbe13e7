import functools
import posixpath
from typing import IO, Any

import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.engine.context import read_layouts
from foldstat.engine.dataset import CompressedRows, Dataset
from foldstat.engine.result import Result
from foldstat.job.base import Job
from foldstat.mappers.any_input import FORMATS, ConvertibleInput
from foldstat.mappers.converted import metadata, writing
from foldstat.mappers.converted.reading import READING_OPTIONS
from foldstat.mappers.fec import files as fec_files
from foldstat.mappers.fec.contributions import Gifts
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource
from foldstat.mappers.formats.type_inference import export_schema
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.parsing.values import UNKNOWN_DECIMAL_MARK
from foldstat.mappers.source import OriginalColumn
from foldstat.output.formats import write_parquet_frames
from foldstat.passes import Input, Pass, Plan, step
from foldstat.reducers.keyed_sums import KeyedSums

_SOURCE_FORMATS = ["csv", "jsonl", "fec", "fec-transfers", "medicare", "brfss"]
# These options filter rows or add columns, so they apply to the jobs that read the converted file.
_QUERY_OPTIONS = ["where", "committees", "candidates", "direction", "recipient", "aliases"]


class Convert(Job):
    """Check and type the rows once, and save them as Parquet, so that later questions are quicker.

    Every job gives the same result and row counts from the converted file as from the original.
    Other tools read it as ordinary Parquet.

    Example:
      foldstat convert indiv24.zip -o indiv24.parquet
      foldstat donor-totals indiv24.parquet --by committee
    """

    source = ConvertibleInput

    def validate_usage(self) -> None:
        super().validate_usage()
        if not (self.options.output or "").lower().endswith(".parquet"):
            raise UsageError("convert needs -o FILE.parquet")
        for name in _QUERY_OPTIONS:
            if getattr(self.options, name):
                raise UsageError(f"convert keeps the rows as filed; give --{name} to later jobs")
        if self.options.real_dollars:
            raise UsageError(
                "convert keeps the amounts as filed; give --real-dollars to later jobs"
            )

    def validate_options(self) -> None:
        if any(input_file.container_format == "parquet" for input_file in self.context.input.files):
            raise UsageError("the input is Parquet already; convert takes the original files")
        if self.get_source_format() not in _SOURCE_FORMATS:
            raise UsageError(f"convert takes these formats: {', '.join(_SOURCE_FORMATS)}")

    def get_source_format(self) -> Any:
        return next(name for name, source in FORMATS.items() if type(self.reader) is source)

    def plan(self) -> Plan[Result]:
        layouts = [layout for _, layout in read_layouts(self.reader, self.context.input.files)]
        columns, omitted_names = self.choose_columns(layouts)
        cycles = sorted({layout.year for layout in layouts if layout.year})
        if isinstance(self.reader, Gifts) and len(cycles) > 1:
            raise UsageError(
                f"the input has the cycles {cycles}; convert each to a file of its own"
            )
        raw_source = writing.RawFieldSource(self.reader, columns)
        state = yield self.stage_rows(columns).over(Input(raw_source, self.context.input.files))
        counts = state["counts"].totals().row(0, named=True)
        stored_columns, narrow_names = writing.choose_types(columns, counts)
        years = state["years"].totals()["year"].drop_nulls().sort().cast(int).to_list()
        if isinstance(self.reader, Gifts):
            years = cycles
        conversion = self.build_conversion(layouts, stored_columns, years)
        narrow_block = functools.partial(
            writing.narrow_block, columns=stored_columns, narrow_names=narrow_names
        )
        rows: Dataset = state["rows"]

        def write_parquet(out: IO[bytes]) -> None:
            write_parquet_frames(
                map(narrow_block, rows.iter_frames()), out, metadata.encode_conversion(conversion)
            )

        schema = narrow_block(rows.template).schema
        column_table = pl.DataFrame({"column": schema.names(), "type": map(str, schema.dtypes())})
        summary = {"n": rows.height, "source_format": conversion.source_format, "years": years}
        notes = []
        if omitted_names:
            notes.append(f"Left out, as some inputs lack them: {', '.join(omitted_names)}.")
        result = Result(summary, notes, columns=column_table)
        result.write_parquet = write_parquet
        return result

    def choose_columns(self, layouts: list[Layout]) -> tuple[list[OriginalColumn], list[str]]:
        """Return the columns that every input file has or can fill, and the others' names.

        Raises InputError if no file has any columns.
        """
        source = self.reader
        files = [
            (layout, {column.name: column for column in columns})
            for layout in layouts
            if (columns := source.list_original_columns(layout))
        ]
        if not files:
            raise InputError("the input is empty, so there is nothing to convert")
        all_columns: dict[str, OriginalColumn] = {}
        for _, file_columns in files:
            for name, column in file_columns.items():
                all_columns.setdefault(name, column)
        omitted_names = [
            name
            for name in all_columns
            if not all(
                name in file_columns or source.can_fill_column(name, layout)
                for layout, file_columns in files
            )
        ]
        kept_columns = [column for name, column in all_columns.items() if name not in omitted_names]
        return kept_columns, omitted_names

    @step
    def stage_rows(self, columns: list[OriginalColumn]) -> Pass:
        """Return the pass that stores the staged `columns`, with the counts for `choose_types`."""
        has_year = self.get_source_format() in ("medicare", "brfss")
        year_column = RawField("number", "year").column_name

        def prepare_block(block: pl.DataFrame) -> dict[str, Any]:
            staged, counts = writing.stage_block(block, columns)
            years = block[year_column] if has_year else pl.Series(dtype=pl.Float64)
            return {
                "rows": CompressedRows(staged),
                "counts": KeyedSums([], pl.DataFrame({"rows": len(block), **counts})),
                "years": KeyedSums.of(years.to_frame("year"), "year"),
            }

        return Pass(
            prepare_block, list(writing.RawFieldSource(self.reader, columns).get_column_types())
        )

    def build_conversion(
        self, layouts: list[Layout], columns: list[metadata.ConvertedColumn], years: list[int]
    ) -> metadata.Conversion:
        """Return the metadata that is stored in the footer of the converted file."""
        options = vars(self.options)
        source = self.reader
        row_counts = self.context.row_counts
        decimal_marks = {layout.decimal for layout in layouts if layout.names} or {"."}
        conversion = metadata.Conversion(
            format_version=metadata.FORMAT_VERSION,
            source_format=self.get_source_format(),
            years=years,
            inputs=[input_file.basename for input_file in self.context.input.files],
            options={name: options[name] for name in READING_OPTIONS if options[name] is not None},
            columns=columns,
            row_count=row_counts.used,
            skipped=row_counts.skipped,
            notes=row_counts.notes,
            rejected=[
                metadata.RejectedRow(posixpath.basename(reject.file), reject.line, reject.cause)
                for reject in row_counts.rejects
            ],
            decimal=decimal_marks.pop() if len(decimal_marks) == 1 else UNKNOWN_DECIMAL_MARK,
        )
        if isinstance(source, Gifts):
            identify = functools.partial(fec_files.identify_file_type, encoding=source.encoding)
            file_types = filter(None, map(identify, self.context.input.files))
            conversion.fec_file = next(file_types, fec_files.GIFTS).stem
        if isinstance(source, InferredSchemaSource):
            conversion.schema = export_schema(source.columns)
        return conversion


if __name__ == "__main__":
    Convert.run()
