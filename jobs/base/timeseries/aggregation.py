"""The map side of the time-series jobs: aggregates rows into sums by series and time."""

from typing import Any, ClassVar

import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.missing_values import is_missing, is_missing_category
from foldstat.engine.result import Result
from foldstat.jobs.base.averages import DENOMINATOR, Summation
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.options import add_confidence_option
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.timeseries import series_option_types
from foldstat.jobs.base.unweighted import build_unweighted_error
from foldstat.jobs.base.weights import WEIGHT, Weights
from foldstat.mappers.formats.inferred_schema import InferredSchemaSource
from foldstat.mappers.parsing import values
from foldstat.mappers.source import Column, ColumnType
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.timeseries import timeline
from foldstat.stats.timeseries.frequency import POLARS_DURATIONS

TIME = make_internal_name("time")
ROW_COUNT = make_internal_name("rows")
_RESERVED_COLUMNS = "time step value rows n first last gaps repeated reason"


class TimeAggregationJob(TableJob[dict[str, Any]]):
    """A job whose state holds sums by series and time.

    The state's "points" are those sums. Its "times", if present, are row counts at the resolution
    of `get_finer_period`.

    Attributes:
        result_columns: The space-separated column names of the result's tables. No series key may
            have one of these names.
        gap_rules: The choices of `--gaps`.
        default_gaps_help: The default of `--gaps`, as its help text states it.
    """

    subject = "Time series"
    result_columns: ClassVar[str]
    gap_rules: ClassVar = ["zero", "previous", "skip"]
    default_gaps_help: ClassVar = "zero for sums, previous for means, skip for weekdays"

    def add_series_options(self, can_count_rows: bool = True) -> None:
        """Declare the options that define the series. `--of` is optional if `can_count_rows`."""
        help_text = "the column of dates, or of numbers such as years"
        self.option("--time", required=True, metavar="COL", help=help_text)
        help_text = "the column of numbers"
        if can_count_rows:
            help_text += " (default: with --every, count the rows)"
        self.option("--of", required=not can_count_rows, metavar="COL", help=help_text)
        self.grouping = Grouping(self, help="one series for each group of these columns")
        self.summation = Summation(self, is_used=lambda: self.get_combine_method() == "sum")
        periods = ", ".join(POLARS_DURATIONS)
        help_text = f"gather rows into periods: {periods} (default: the times as they are)"
        self.option("--every", choices=list(POLARS_DURATIONS), metavar="PERIOD", help=help_text)
        help_text = "of the rows of one period or time (default: sum with --every, else mean)"
        self.option("--combine", choices=["sum", "mean"], help=help_text)
        self.weights = Weights(self)
        help_text = f"for a step with no row (default: {self.default_gaps_help})"
        self.option("--gaps", affects_state=False, choices=self.gap_rules, help=help_text)
        help_text = "fit the first and last periods' sums even if the rows cover only a part"
        self.option("--keep-partial", affects_state=False, action="store_true", help=help_text)
        help_text = "keep the few times that lie far from all others, which are taken for mistypes"
        self.option("--keep-strays", affects_state=False, action="store_true", help=help_text)

    def add_horizon_options(self, default_help: str) -> None:
        self.option(
            "--horizon",
            affects_state=False,
            type=series_option_types.parse_step_count,
            metavar="N",
            help=f"the steps to forecast (default: {default_help})",
        )
        add_confidence_option(self)

    def validate_options(self) -> None:
        options = self.options
        if not options.of and (not options.every or options.combine == "mean"):
            raise UsageError(f"{self.get_name()} needs --of, or else --every to count rows")
        if self.weights.block_column and self.get_combine_method() == "sum":
            if options.weight:
                raise UsageError("--weight is for --combine mean, and these rows are summed")
            analysis = f"{self.get_name()} of sums or row counts"
            raise build_unweighted_error(analysis, "--of COL --combine mean")
        self.summation.validate_sum()
        if options.every and self.get_time_type() == "number":
            raise UsageError(
                f"--every needs dates, and {options.time} holds numbers; see --date-format"
            )
        if options.keep_partial and not self.get_finer_period():
            raise UsageError("--keep-partial is for sums over --every hour or longer")
        if options.keep_strays and self.get_time_type() == "number":
            raise UsageError(f"--keep-strays is for dates, and {options.time} holds numbers")

    def finalize_result(self, result: Result) -> Result:
        result.notes += self.weights.build_notes()
        return super().finalize_result(result)

    def get_default_gap_rule(self, is_weekdays: bool) -> str:
        if is_weekdays:
            return "skip"
        return "zero" if self.get_combine_method() == "sum" else "previous"

    def get_finer_period(self) -> str | None:
        """Return the Polars duration at which to test whether an outer period is complete.

        Returns None unless the values are sums over periods of an hour or longer.
        """
        if self.get_combine_method() != "sum" or self.options.every in (None, "second", "minute"):
            return None
        return {"hour": "1m", "day": "1h"}.get(self.options.every, "1d")

    def get_predictor_names(self) -> dict[str, str]:
        """Return each predictor's name in the source, keyed by its column name in a block."""
        names = getattr(self.options, "predictors", None) or []
        return {
            make_internal_name(f"x{index}"): self.reader.resolve_name(name)
            for index, name in enumerate(names)
        }

    def get_value_name(self) -> str:
        return self.reader.resolve_name(self.options.of) if self.options.of else "rows"

    def is_money(self) -> bool:
        """Return whether the values are summed as cents."""
        return bool(self.reader.money_column) and self.get_value_name() == "amount"

    def list_date_formats(self) -> list[str]:
        """Return `--date-format`, or else the formats that match the time column's first rows."""
        reader = self.reader
        if not isinstance(reader, InferredSchemaSource):
            return []
        return reader.list_date_formats(reader.resolve_name(self.options.time))

    def get_time_type(self) -> ColumnType:
        """Return the type as which the time column is parsed.

        It is "text" if several date formats match, since only the entire column can then
        distinguish day from month.
        """
        inferred_type = self.reader.get_column_type(self.options.time)
        formats = self.list_date_formats()
        if len(formats) > 1:
            return "text"
        is_year = formats == ["%Y"] and not self.options.every
        is_empty = not self.reader.get_column_types()
        if inferred_type == "number" and (not formats or is_year) and not is_empty:
            return "number"
        return "date"

    def list_series_keys(self) -> list[str]:
        reserved_names = f"{_RESERVED_COLUMNS} {self.result_columns}".split()
        return list(self.grouping.build_columns(reserved_names))

    def build_number_columns(self) -> dict[str, Column]:
        names = self.get_predictor_names()
        if self.options.of:
            names[VALUE] = str(self.reader.money_column) if self.is_money() else self.options.of
        return {column: Column(name, "number") for column, name in names.items()}

    def columns(self) -> dict[str, Column]:
        key_columns = {name: Column(name, "key") for name in self.list_series_keys()}
        time_column = {TIME: Column(self.options.time, self.get_time_type())}
        value_columns = self.build_number_columns() | self.summation.build_columns()
        return key_columns | time_column | value_columns | self.weights.build_columns()

    def list_required_columns(self) -> list[str]:
        """Omit TIME: rows with no time are dropped after the merge, which reports their total."""
        return list(self.build_number_columns())

    def rejects(self) -> dict[str, pl.Expr]:
        if self.get_time_type() != "text":
            return super().rejects()
        formats = self.list_date_formats()

        def is_invalid_date(texts: pl.Series) -> pl.Series:
            unparsed = texts.unique().to_frame("text").filter(~is_missing(pl.col("text")))
            for date_format in formats:
                dates = values.parse_dates(unparsed["text"], date_format)
                unparsed = unparsed.filter(dates.is_null())
            return texts.is_in(unparsed["text"].implode())

        cause = f"{self.options.time} is not a date like {' or '.join(formats)}; see --date-format"
        is_invalid = pl.col(TIME).map_batches(is_invalid_date, pl.Boolean, is_elementwise=True)
        return super().rejects() | {cause: is_invalid}

    def prepare(self, block: pl.DataFrame) -> dict[str, KeyedSums]:
        state = {}
        # Rows with a missing key are one series, so that all series add up to the input's total.
        text_keys = [name for name in self.list_series_keys() if block.schema[name] == pl.String]
        block = block.with_columns(
            pl.when(~is_missing_category(pl.col(name))).then(name) for name in text_keys
        )
        if self.options.every and block.schema[TIME].is_temporal():
            if finer_period := self.get_finer_period():
                times = block.select(pl.col(TIME).cast(pl.Datetime("us")).dt.truncate(finer_period))
                state["times"] = KeyedSums.of(times, TIME, rows=1)
            block = block.with_columns(self.build_period_expression(block))
        sums: dict[str, Any] = {name: name for name in self.build_number_columns()}
        if WEIGHT in block.columns:
            products = {_make_weighted_name(name): pl.col(name) * pl.col(WEIGHT) for name in sums}
            block = block.with_columns(**products)
            sums |= {name: name for name in [*products, WEIGHT]}
        if DENOMINATOR in block.columns:
            sums[VALUE] = pl.col(VALUE) * pl.col(DENOMINATOR)
        sums[ROW_COUNT] = 1
        state["points"] = KeyedSums.of(block, [*self.list_series_keys(), TIME], **sums)
        return state

    def parse_times(self, sums: pl.DataFrame, formats: list[str]) -> tuple[pl.DataFrame, list[str]]:
        """Return the merged `sums` with TIME parsed, and a list of the one format that was used.

        If TIME is not text, `sums` and `formats` are returned unchanged.
        """
        if sums.schema[TIME] != pl.String:
            return sums, formats
        date_format = self.resolve_date_format(sums, formats)
        return parse_time_texts(sums, date_format), [date_format]

    def resolve_date_format(self, rows: pl.DataFrame, formats: list[str]) -> str:
        """Return the one of `formats` that parses all texts in the TIME column of `rows`."""
        return timeline.resolve_date_format(self.options.time, _list_time_texts(rows), formats)

    def aggregate_by_period(self, parsed_sums: pl.DataFrame) -> pl.DataFrame:
        """Return one row per series and period, with `time`, `rows`, and `value` as a sum."""
        period_sums = parsed_sums.with_columns(self.build_period_expression(parsed_sums))
        points = KeyedSums([*self.list_series_keys(), TIME], period_sums).totals()
        value_column = VALUE if self.options.of else ROW_COUNT
        points = points.with_columns(time=TIME, rows=ROW_COUNT, value=value_column)
        return points.drop(TIME, ROW_COUNT, VALUE, strict=False)

    def get_combine_method(self) -> str:
        return str(self.options.combine or ("sum" if self.options.every else "mean"))

    def compute_values(self, points: pl.DataFrame) -> pl.DataFrame:
        """Return `points` with its sums converted to the series' values: float sums or means."""
        numeric_columns = pl.col("value", *self.get_predictor_names())
        divisor = pl.col("rows")
        if self.weights.block_column:
            divisor = pl.col(WEIGHT)
            names = {"value": VALUE} | {name: name for name in self.get_predictor_names()}
            weighted_names = {_make_weighted_name(name): output for output, name in names.items()}
            points = points.drop(names).rename(weighted_names)
        points = points.with_columns(numeric_columns.cast(pl.Float64))
        if self.is_money():
            points = points.with_columns(value=values.divide_exactly(pl.col("value"), 100))
        if self.get_combine_method() == "mean":
            points = points.with_columns(numeric_columns / divisor)
        return points.drop(WEIGHT, strict=False)

    def build_period_expression(self, rows: pl.DataFrame) -> pl.Expr:
        """Return TIME, truncated to the `--every` period if it is temporal in `rows`."""
        if not rows.schema[TIME].is_temporal():
            return pl.col(TIME)
        time = pl.col(TIME).cast(pl.Datetime("us"))
        if not self.options.every:
            return time
        return time.dt.truncate(POLARS_DURATIONS[self.options.every])


def parse_time_texts(rows: pl.DataFrame, date_format: str) -> pl.DataFrame:
    """Return `rows` with the text column TIME parsed as `date_format`."""
    texts = _list_time_texts(rows)
    dates = values.parse_dates(texts, date_format)
    times = pl.col(TIME).replace_strict(texts, dates, default=None, return_dtype=dates.dtype)
    return rows.with_columns(times.cast(dates.dtype))


def _list_time_texts(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.col(TIME).unique()).filter(~is_missing(pl.col(TIME))).to_series()


def _make_weighted_name(name: str) -> str:
    """Return the state's column for the sum of the block's column `name` times the weight."""
    return make_internal_name(f"weighted {name}")
