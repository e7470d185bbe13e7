from typing import Any

import numpy as np
import polars as pl

from foldstat.core.errors import InputError, UsageError
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.options import add_save_option, add_scale_option
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.variables import Variables
from foldstat.jobs.base.weights import Weights, build_unweighted_notes
from foldstat.mappers.source import Column
from foldstat.models.components import ComponentsModel
from foldstat.reducers.moments import Moments
from foldstat.stats.learning.pca import compute_principal_components
from foldstat.stats.learning.scaling import Scaling
lazy from foldstat.charts import learning as learning_charts


class Pca(TableJob[Moments]):
    """Principal components: the few directions that hold most of the variance.

    They are those of the correlation matrix or, with --scale none, of the covariance matrix. For
    each row's scores, --save the model and run foldstat predict.

    Example:
      foldstat pca diamonds.csv --vars carat,depth,table,price --components 2 --save pca.json
    """

    result_title = "Principal components"
    subject = "Models"

    def configure_options(self) -> None:
        self.variables = Variables(self)
        add_scale_option(self, "z", "none", affects_state=False)
        self.option(
            "--components",
            affects_state=False,
            type=option_types.parse_positive_integer,
            metavar="N",
            help="how many to list and save (default: all)",
        )
        self.weights = Weights(self)
        add_save_option(self)

    def validate_options(self) -> None:
        self.variables.validate_count()
        column_count = len(self.variables.names)
        if 0 < column_count < (self.options.components or 0):
            raise UsageError(
                f"--components: {column_count} columns have only {column_count} components"
            )

    def columns(self) -> dict[str, Column]:
        return self.variables.build_columns() | self.weights.build_columns()

    def rejects(self) -> dict[str, pl.Expr]:
        return super().rejects() | self.variables.build_size_rejects()

    def prepare(self, block: pl.DataFrame) -> Moments:
        return Moments.of(
            block, list(self.variables.build_columns()), weight=self.weights.block_column
        )

    def present(self, moments: Moments) -> Result:
        self.validate_has_rows()
        names = self.variables.names
        is_scaled = self.options.scale == "z"
        constant_names = [
            name for name, std in zip(names, moments.std()[0], strict=True) if not std > 0
        ]
        if len(constant_names) == len(names):
            raise InputError("all rows are the same, so there is no variance to divide up")
        if constant_names and is_scaled:
            raise InputError(f"{constant_names[0]} is constant, so it has no z-scores; see --vars")
        matrix = (moments.correlation() if is_scaled else moments.covariance())[0]
        variances, loadings = compute_principal_components(matrix, self.options.components)
        labels = [f"pc{number}" for number in range(1, len(names) + 1)]
        components = pl.DataFrame(
            {
                "component": labels,
                "variance": variances,
                "std": np.sqrt(variances),
                "share": variances / variances.sum(),
            }
        ).with_columns(cumulative_share=pl.col("share").cum_sum())
        weight_notes = self.weights.build_notes() or build_unweighted_notes(self.reader)
        result = Result(
            {"n": self.context.row_counts.used, "total_variance": variances.sum()},
            weight_notes + self.variables.build_notes(),
            components=components.head(len(loadings)),
            loadings=pl.DataFrame({"column": names, **dict(zip(labels, loadings, strict=False))}),
        )
        if self.options.save:
            scaling = Scaling.from_moments(moments, self.options.scale)
            result.model = ComponentsModel(names, scaling, loadings.tolist())
        return result

    def chart(self, result: Result) -> Any:
        return learning_charts.build_components_chart(result.table, result["loadings"])


if __name__ == "__main__":
    Pca.run()
