from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.variables import Variables
from foldstat.jobs.base.weights import Weights
from foldstat.mappers.source import Column
from foldstat.reducers.moments import Moments
from foldstat.reducers.qr_factor import validate_column_count
from foldstat.stats.learning.correlation_filter import find_redundant_columns
lazy from foldstat.charts import primitives as charts

_GROUP_INDEX = make_internal_name("group")


class Correlation(TableJob[dict[str, Moments]]):
    """Pearson's correlation of each pair of columns, over the rows that have them all.

    Example:
      foldstat correlation diamonds.csv --vars carat,depth,price --by cut
    """

    result_title = "Correlations"
    main_column = "r"

    default_vars: ClassVar[list[str]] = []

    def configure_options(self) -> None:
        self.variables = Variables(self, self.default_vars)
        self.grouping = Grouping(self)
        self.weights = Weights(self)
        self.option(
            "--cutoff",
            affects_state=False,
            type=option_types.parse_number,
            metavar="R",
            help="also say which columns to drop so that no |r| is above R, such as 0.8",
        )

    def validate_options(self) -> None:
        variable_count = len(self.variables.names)
        validate_column_count(variable_count)
        if variable_count < 2 and self.reader.get_column_types():
            raise UsageError("a correlation needs at least two columns of numbers; see --vars")
        if (cutoff := self.options.cutoff) is not None:
            if not 0 <= cutoff < 1:
                raise UsageError("--cutoff is from 0 to below 1, such as 0.8")
            if self.options.by:
                raise UsageError("--cutoff chooses one set of columns for all rows; drop --by")

    def columns(self) -> dict[str, Column]:
        key_columns = self.grouping.build_columns(["x", "y", "n", "r", "r_unweighted"])
        return key_columns | self.variables.build_columns() | self.weights.build_columns()

    def prepare(self, block: pl.DataFrame) -> dict[str, Moments]:
        variables = list(self.variables.build_columns())
        keys = self.grouping.names
        state = {"r": Moments.of(block, variables, keys, self.weights.block_column)}
        if self.weights.block_column:
            state["r_unweighted"] = Moments.of(block, variables, keys, None)
        return state

    def present(self, state: dict[str, Moments]) -> Result:
        pairs = self.build_pair_table(state)
        notes = self.weights.build_notes() + self.variables.build_notes()
        cutoff = self.options.cutoff
        if cutoff is None or not len(pairs):
            return Result(correlations=pairs, notes=notes)
        names = self.variables.names
        dropped = find_redundant_columns(state["r"].correlation()[0], names, cutoff)
        dropped_names = dropped["column"].to_list()
        retained_names = [name for name in names if name not in dropped_names]
        summary = {"kept": retained_names, "dropped": dropped_names}
        notes.append(f"For no |r| above {cutoff}, drop {', '.join(dropped_names) or 'nothing'}.")
        return Result(summary, notes, correlations=pairs, dropped=dropped)

    def build_pair_table(self, state: dict[str, Moments]) -> pl.DataFrame:
        """Return a row for each group and pair of variables, and a column for each `state` key."""
        names = pl.Series(self.variables.names, dtype=pl.String)
        keys = self.grouping.names
        x_indices, y_indices = np.triu_indices(len(names), 1)
        columns: dict[str, Any] = {}
        for statistic, unsorted_moments in state.items():
            group_count = len(unsorted_moments.n)
            groups = unsorted_moments.table(**{_GROUP_INDEX: np.arange(group_count)})
            moments = unsorted_moments.take(sort_by_keys(groups, keys)[_GROUP_INDEX].to_numpy())
            group_indices = np.repeat(np.arange(group_count), len(x_indices))
            columns |= {key: moments.keys[key][group_indices] for key in keys}
            columns["x"] = names[np.tile(x_indices, group_count)]
            columns["y"] = names[np.tile(y_indices, group_count)]
            columns["n"] = moments.n[group_indices]
            columns[statistic] = moments.correlation()[:, x_indices, y_indices].ravel()
        return pl.DataFrame(columns)

    def chart(self, result: Result) -> Any:
        keys = self.grouping.names
        title = "Correlations"
        if keys:
            title += f" by {', '.join(keys)}"
            cells = result.description.label_rows(result.table).select(
                x=pl.format("{} & {}", "x", "y"), y=charts.build_label_expression(keys), value="r"
            )
        else:
            cells = result.table.select("x", "y", value="r")
        plotted_cells = cells.filter(
            pl.col(axis).is_in(cells[axis].unique(maintain_order=True).head(60).implode())
            for axis in ("x", "y")
        )
        truncation_note = charts.format_truncation_note(len(plotted_cells), len(cells), "pairs")
        subtitle = " ".join([truncation_note, *self.weights.build_notes()]).strip()
        scale: dict[str, Any] = {"scheme": "redblue", "domain": [-1, 1]}
        return charts.build_heat_map(plotted_cells, title, "Pearson's r", subtitle, **scale)


if __name__ == "__main__":
    Correlation.run()
