"""Selection of the rows that one pass uses from a parsed block, with counts of the others."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

from foldstat.core.column_names import SQL_PREFIX, make_internal_name
from foldstat.core.errors import InputError
from foldstat.core.frames import SKIP_REASON_COLUMN, filter_rows
from foldstat.engine.conditions import (
    build_input_expressions,
    list_raw_fields,
    parse_condition,
    parse_conjuncts,
)
from foldstat.engine.task_spec import TaskPass
from foldstat.mappers.parsing.block import ANY_FIELD, Block, build_parse_errors
from foldstat.mappers.source import Column
from foldstat.reducers.row_counts import RowCounts, RowRejection

_PLACEHOLDER_COLUMN = make_internal_name("placeholder")


class RowFilter:
    """Evaluates a pass's columns and conditions on blocks.

    A row that matches several conditions is counted under the first: `--where`, then the source's
    rules, the job's skips, and the job's rejects.

    Attributes:
        fields: The sorted raw fields that a block must contain.
    """

    def __init__(self, pass_: TaskPass) -> None:
        source = pass_.source
        requested_columns = pass_.columns
        if not isinstance(requested_columns, Mapping):
            requested_columns = {name: Column(name) for name in requested_columns}
        self._keep_skipped = pass_.keep_skipped
        self._column_names = list(requested_columns)
        self._sql_column_names = [name for name in requested_columns if name.startswith(SQL_PREFIX)]
        self._source, self._where = source, pass_.where or ""
        columns = build_input_expressions(requested_columns, source)
        where_columns: list[pl.Expr] = []
        source_conditions: dict[str, pl.Expr] = {}
        if pass_.where:
            where, read_columns = parse_condition(pass_.where, source, "--where")
            where_columns = build_input_expressions(read_columns, source)
            source_conditions["where"] = ~where.fill_null(False)
        rules = source.get_selection_rules() | (
            source.get_skip_rules() if pass_.source_rules else {}
        )
        source_conditions |= rules
        self._skip_reasons = [*source_conditions, *pass_.skips]
        self._reject_causes = list(pass_.rejects)
        conditions = [*source_conditions.values(), *pass_.skips.values(), *pass_.rejects.values()]
        self._condition_names = [
            make_internal_name(f"condition {index}") for index in range(len(conditions))
        ]
        conditions = list(map(pl.Expr.alias, conditions, self._condition_names, strict=True))
        self._has_money_column = source.money_column in requested_columns
        self._money_column = source.money_column or ""
        # Each stage may read the columns that the stages before it add.
        first_job_condition = len(source_conditions)
        self._stages = [
            where_columns,
            [*columns, *conditions[:first_job_condition]],
            conditions[first_job_condition:],
        ]
        self.fields = list_raw_fields(*columns, *where_columns, *rules.values())
        self._field_column_names = [field.column_name for field in self.fields]
        self._notes = source.list_field_notes(self.fields)
        strict_columns = [
            column
            for name, column in zip(requested_columns, columns, strict=True)
            if name not in pass_.lenient_columns
        ]
        strict_fields = list_raw_fields(*strict_columns, *where_columns, *rules.values())
        self._tolerated_column_names = {
            field.column_name for field in self.fields if field not in strict_fields
        }

    def filter_block(self, block: Block) -> tuple[pl.DataFrame, RowCounts]:
        """Return the requested columns of the used rows of `block`, and the counts of all rows.

        Raises InputError if a CAST in a condition fails for some value.
        """
        rows = block.rows
        errors = []
        if block.parse_errors:
            rows, relevant_errors = self._apply_parse_errors(rows, pl.concat(block.parse_errors))
            errors.append(relevant_errors)
        evaluated = self._evaluate_rows(rows)
        matches, is_used = self._assign_conditions(evaluated)
        used_count = len(rows) if is_used is None else int(is_used.sum())
        field_notes = [note for field, note in block.field_notes if field in self.fields]
        notes = [*block.notes, *self._notes, *dict.fromkeys(field_notes)]
        row_counts = RowCounts(used_count, dict(block.skipped), notes=notes)
        row_counts.years = _list_used_years(block, rows, is_used) if used_count else []
        for index, is_match in matches.items():
            if index < len(self._skip_reasons):
                self._count_skipped(row_counts, self._skip_reasons[index], is_match, evaluated)
            else:
                cause = pl.lit(self._reject_causes[index - len(self._skip_reasons)])
                errors.append(build_parse_errors(rows.filter(is_match), None, cause))
        if errors:
            first_errors = pl.concat(errors).unique("line", keep="first").sort("line")
            row_counts.rejects = [
                RowRejection(*row) for row in first_errors.select("line", "cause").rows()
            ]
        row_counts.rejects += [
            RowRejection(line, cause, file=file) for file, line, cause in block.earlier_rejects
        ]
        # A frame without columns would lose its row count.
        columns = [evaluated.get_column(name) for name in self._column_names]
        selected = pl.DataFrame(columns or [rows.get_column("line").alias(_PLACEHOLDER_COLUMN)])
        if self._keep_skipped:
            return self._label_skipped(selected, matches), row_counts
        return selected if is_used is None else filter_rows(selected, is_used), row_counts

    def _apply_parse_errors(
        self, rows: pl.DataFrame, errors: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the `rows` that are not rejected, and those `errors` that reject the others."""
        field, line = pl.col("field"), pl.col("line")
        errors = errors.filter(
            field.is_null() | field.is_in([ANY_FIELD, *self._field_column_names])
        )
        if self._where and len(errors):
            suspect_rows = rows.join(errors, on="line", how="semi")
            excluded_lines = self._find_excluded_lines(suspect_rows, errors)
            errors = errors.filter(field.is_null() | ~line.is_in(excluded_lines.implode()))
        for name in self._tolerated_column_names.intersection(errors["field"].drop_nulls()):
            if rows.schema[name] == pl.Float64:
                is_unreadable = line.is_in(errors.filter(field == name)["line"].implode())
                rows = rows.with_columns(pl.when(~is_unreadable).then(name).otherwise(float("nan")))
            errors = errors.filter(field.ne_missing(name))
        return rows.join(errors, on="line", how="anti", maintain_order="left"), errors

    def _find_excluded_lines(self, rows: pl.DataFrame, errors: pl.DataFrame) -> pl.Series:
        """Return the lines of `rows` that fail a conjunct of `--where` by their valid fields."""
        excluded_lines = [rows["line"].clear()]
        for conjunct in parse_conjuncts(self._where, self._source, "--where"):
            inputs = build_input_expressions(conjunct.columns, self._source)
            names = [field.column_name for field in list_raw_fields(*inputs)]
            undecided_rows = errors.filter(pl.col("field").is_in(names))
            decidable_rows = rows.join(undecided_rows, on="line", how="anti").with_columns(inputs)
            is_excluded = ~conjunct.build_values().fill_null(False)
            with suppress(InputError):  # Another conjunct may guard its CAST.
                excluded_lines.append(decidable_rows.filter(is_excluded)["line"])
        return pl.concat(excluded_lines)

    def _evaluate_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        try:
            return _add_columns(rows, self._stages)
        except InputError:
            if not self._where:
                raise
        # The job's conditions may have failed only in rows that `--where` excludes.
        *source_stages, job_conditions = self._stages
        is_kept = ~pl.col(self._condition_names[0])
        masked_columns = [pl.when(is_kept).then(name) for name in self._sql_column_names]
        return _add_columns(rows, [*source_stages, masked_columns, job_conditions])

    def _assign_conditions(
        self, evaluated: pl.DataFrame
    ) -> tuple[dict[int, pl.Series], pl.Series | None]:
        """Assign each row to the first condition that it matches.

        Return a mask for each condition index that has rows, and the mask of the unmatched rows,
        which is None if no row matches any condition.
        """
        matches = {}
        is_used = None
        for index, name in enumerate(self._condition_names):
            is_match = evaluated.get_column(name)
            if is_match.dtype != pl.Boolean or is_match.has_nulls():
                is_match = is_match.cast(pl.Boolean).fill_null(False)
            if is_used is not None:
                is_match = is_match & is_used
            if is_match.sum():
                matches[index] = is_match
                is_used = ~is_match if is_used is None else is_used ^ is_match
        return matches, is_used

    def _count_skipped(
        self, row_counts: RowCounts, reason: str, is_match: pl.Series, evaluated: pl.DataFrame
    ) -> None:
        row_counts.skipped[reason] = row_counts.skipped.get(reason, 0) + int(is_match.sum())
        if self._has_money_column:
            cents = evaluated.get_column(self._money_column).filter(is_match)
            row_counts.skipped_cents[reason] = int(cents.sum())

    def _label_skipped(self, rows: pl.DataFrame, matches: dict[int, pl.Series]) -> pl.DataFrame:
        """Return the rows that are not rejected, with skip reasons in `SKIP_REASON_COLUMN`."""
        labels = pl.Series(SKIP_REASON_COLUMN, dtype=pl.String).clear(len(rows))
        is_rejected = None
        for index, is_match in matches.items():
            if index < len(self._skip_reasons):
                labels = labels.set(is_match, self._skip_reasons[index])
            else:
                is_rejected = is_match if is_rejected is None else is_rejected | is_match
        rows = rows.hstack([labels])
        return rows if is_rejected is None else rows.filter(~is_rejected)


def _list_used_years(block: Block, rows: pl.DataFrame, is_used: pl.Series | None) -> list[int]:
    """Return the years of those `rows` of `block` that `is_used` selects; None selects all."""
    if block.row_years is None:
        return block.years
    lines = rows["line"] if is_used is None else rows["line"].filter(is_used)
    used_years = set(block.row_years.filter(pl.col("line").is_in(lines.implode()))["year"].unique())
    return [year for year in block.years if year in used_years]


def _add_columns(rows: pl.DataFrame, stages: Sequence[Sequence[pl.Expr]]) -> pl.DataFrame:
    frame = rows.lazy()
    for expressions in filter(None, stages):
        frame = frame.with_columns_seq(expressions)
    try:
        return frame.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    except pl.exceptions.InvalidOperationError as error:  # A cast failed for some value.
        raise InputError(str(error).partition("\n")[0]) from error
