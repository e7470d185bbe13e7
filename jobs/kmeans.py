import argparse
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.errors import InputError, UsageError
from foldstat.engine.dataset import Dataset
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.options import add_save_option, add_scale_option
from foldstat.jobs.base.sampling import Sampling
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.variables import Variables, build_cluster_table
from foldstat.mappers.source import Column
from foldstat.models.centres import CentresModel
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.cluster_sums import ClusterSums
from foldstat.reducers.groups import Floats
from foldstat.reducers.moments import Moments
from foldstat.reducers.row_batches import fold_row_batches
from foldstat.reducers.sample import sample_indexes
from foldstat.stats.clustering import kmeans
from foldstat.stats.clustering.kmeans import KmeansFit
from foldstat.stats.learning.scaling import Scaling
lazy from foldstat.charts import learning as learning_charts

MAX_K = 1000
MAX_ELBOW_K = 100
_BATCH_ROWS = 1 << 15

type CandidateCentres = dict[int, list[Floats]]  # By k: the sets of centres to evaluate next.


class _ChartData(NamedTuple):
    points: Floats  # The sample, scaled.
    labels: NDArray[Any]
    centres: Floats
    scaling: Scaling


class Kmeans(TableJob[dict[str, Any]]):
    """k-means: groups of rows that lie close together, with their centres and sizes.

    Several starts are tried on a sample, and the best are then refined by passes over all rows.
    For each row's cluster, --save the model and run foldstat predict.

    Example:
      foldstat kmeans iris.csv --vars Petal.Length,Petal.Width -k 3 --elbow 8 --plot elbow.png
    """

    result_title = "Clusters by k-means"
    subject = "Models"
    survey_alternative = "cluster --by"

    def configure_options(self) -> None:
        integer: dict[str, Any] = {"type": option_types.parse_positive_integer, "metavar": "N"}
        self.variables = Variables(self)
        self.option("-k", required=True, help="the number of clusters", **integer)
        add_scale_option(self, "none", "z", "range")
        self.option(
            "--distance",
            choices=["euclidean", "cityblock"],
            default="euclidean",
            help="by which rows join a centre (default: euclidean)",
        )
        self.option("--elbow", help="also fit every k from 1 to N, in the same passes", **integer)
        self.option("--starts", help="random starts to try (default: 10)", **integer)
        self.option("--centres", metavar="'A,B;C,D'", help="or start from these points")
        self.option(
            "--sample",
            default=50_000,
            help="rows on which starts are tried (default: 50,000)",
            **integer,
        )
        self.option(
            "--tolerance",
            type=option_types.parse_number,
            default=1e-6,
            metavar="T",
            help="end the passes when a step would save at most this share of within_ss; with 0, "
            "when no row moves (default: 1e-6)",
        )
        self.option(
            "--max-passes", default=300, help="give up after these (default: 300)", **integer
        )
        self.sampling = Sampling(self)
        add_save_option(self)

    def validate_options(self) -> None:
        self.variables.validate_count()
        options = self.options
        if options.k > MAX_K:
            raise UsageError(f"the limit of -k is {MAX_K:,}")
        if (options.elbow or 0) > MAX_ELBOW_K:
            raise UsageError(f"the limit of --elbow is {MAX_ELBOW_K:,}")
        if not 0 <= options.tolerance < 1:
            raise UsageError("--tolerance is a share from 0 to below 1, such as 1e-6")
        if options.sample < max(self.list_cluster_counts()):
            raise UsageError("--sample must have at least a row for each cluster")
        if options.centres and (options.starts or options.elbow):
            raise UsageError("--centres is one start for one k; drop --starts and --elbow")
        self.parse_initial_centres()

    def list_cluster_counts(self) -> list[int]:
        """Return every k to fit, in ascending order: `-k`, and 1 to `--elbow`."""
        return sorted({self.options.k, *range(1, 1 + (self.options.elbow or 0))})

    def parse_initial_centres(self) -> Floats | None:
        """Return `--centres` as an array, or None if it is not set.

        Raises UsageError unless it has `-k` points, each with a number for every variable.
        """
        if not (text := self.options.centres):
            return None
        k = self.options.k
        variable_count = len(self.variables.names)
        message = f"--centres takes {k} points of {variable_count} numbers, as in '1,2;3,4'"
        try:
            centres = np.array([option_types.parse_numbers(point) for point in text.split(";")])
        except ValueError, argparse.ArgumentTypeError:  # NumPy raises ValueError for ragged rows.
            raise UsageError(message) from None
        if centres.shape != (k, variable_count):
            raise UsageError(message)
        return centres

    def columns(self) -> dict[str, Column]:
        return self.variables.build_columns()

    def rejects(self) -> dict[str, pl.Expr]:
        return self.variables.build_size_rejects()

    def prepare(self, block: pl.DataFrame) -> dict[str, Any]:
        is_scaled = self.options.scale != "none"
        return {"rows": block, "moments": Moments.of(block, block.columns) if is_scaled else None}

    def plan(self) -> Plan[Result]:
        options = self.options
        stored_state = yield self.scan()
        self.validate_has_rows()
        rows = stored_state["rows"]
        sample = yield from self.sampling.draw_sample(rows, options.sample)
        values = sample[list(self.variables.build_columns())].to_numpy()
        if stored_state["moments"]:
            scaling = Scaling.from_moments(stored_state["moments"], options.scale)
        else:
            # Centre on the medians, so that large values do not lose precision.
            medians = np.median(values, axis=0).tolist()
            scaling = Scaling(medians, [1.0] * len(medians))
        points = np.asfortranarray(scaling.scale_values(values))
        candidates = self.select_initial_centres(points, scaling)
        if len(sample) == self.context.row_counts.used:
            refinement_pass_count = 0
            fits = {
                k: kmeans.run_lloyd(points, centre_sets[0], options.distance, 0)
                for k, centre_sets in candidates.items()
            }
            if not all(fit.has_converged(0) for fit in fits.values()):
                raise InputError(f"k-means did not converge in {kmeans.MAX_ITERATIONS:,} steps")
        else:
            fits, refinement_pass_count = yield from self.refine_centres(rows, scaling, candidates)
        return self.build_result(points, fits, scaling, refinement_pass_count)

    def select_initial_centres(self, points: Floats, scaling: Scaling) -> CandidateCentres:
        """Return `--centres`, scaled; or for each k the best random starts on the sample `points`.

        These are at most 3, all within 1% of the lowest within-cluster sum of squares: the sample
        cannot rank them, so the first pass over all rows does.
        """
        options = self.options
        if (centres := self.parse_initial_centres()) is not None:
            return {options.k: [scaling.scale_values(centres)]}
        has_all_rows = len(points) == self.context.row_counts.used
        tolerance = 1e-6 if has_all_rows else 1e-4
        candidates = {}
        for k in self.list_cluster_counts():
            fits = kmeans.fit_random_starts(
                points, k, options.starts or 10, options.seed, options.distance, tolerance
            )
            candidates[k] = [
                fit.compute_next_centres()
                for fit in fits[:3]
                if fit.within_sum_of_squares <= 1.01 * fits[0].within_sum_of_squares
            ]
        return candidates

    def refine_centres(
        self, rows: Dataset, scaling: Scaling, candidates: CandidateCentres
    ) -> Plan[tuple[dict[int, KmeansFit], int]]:
        """Run one Lloyd iteration in each pass over `rows`. Return the fits and the pass count.

        Raises InputError if a fit has not converged after `--max-passes` passes.
        """
        fits: dict[int, KmeansFit] = {}
        for pass_count in range(1, self.options.max_passes + 1):
            sums = yield self.assign_clusters(scaling, candidates).over(rows)
            for k, centre_sets in candidates.items():
                candidate_fits = [
                    KmeansFit(centres, sums[k, index]) for index, centres in enumerate(centre_sets)
                ]
                fits[k] = min(
                    candidate_fits, key=lambda fit: float(f"{fit.within_sum_of_squares:.9e}")
                )
            # The initial centres come from a sample, so update them even if the gain is small.
            tolerance = self.options.tolerance if pass_count > 1 else 0.0
            candidates = {
                k: [fits[k].compute_next_centres()]
                for k in candidates
                if not fits[k].has_converged(tolerance)
            }
            if not candidates:
                return fits, pass_count
        raise InputError(
            f"k-means did not converge in {pass_count} passes; raise --max-passes or --tolerance"
        )

    @step
    def assign_clusters(self, scaling: Scaling, candidates: CandidateCentres) -> Pass:
        """Return the pass that computes the cluster sums, by k and index in `candidates[k]`."""

        def compute_cluster_sums(rows: pl.DataFrame) -> dict[tuple[int, int], ClusterSums]:
            points = np.empty(rows.shape, order="F")
            for index, column in enumerate(rows):
                np.subtract(column.to_numpy(), scaling.centre[index], out=points[:, index])
            if self.options.scale != "none":
                points /= scaling.spread
            return {
                (k, index): ClusterSums.from_points(points, centres, self.options.distance)
                for k, centre_sets in candidates.items()
                for index, centres in enumerate(centre_sets)
            }

        def prepare(block: pl.DataFrame) -> Any:
            return fold_row_batches(block, block.width, compute_cluster_sums, _BATCH_ROWS)

        return Pass(prepare, list(self.variables.build_columns()))

    def build_result(
        self,
        points: Floats,
        fits: dict[int, KmeansFit],
        scaling: Scaling,
        refinement_pass_count: int,
    ) -> Result:
        """Return the result for the fit of `-k`. Raises InputError if it has an empty cluster."""
        options = self.options
        names = self.variables.names
        row_count = self.context.row_counts.used
        fit = fits[options.k]
        if not fit.sums.n.all():
            raise InputError("a cluster is left with no rows; try other starts or a smaller -k")
        if not options.centres:
            labels = kmeans.assign_labels(points, fit.centres, options.distance)
            fit = fit.reorder_clusters(kmeans.order_by_first_row(labels, options.k))
        labels = kmeans.assign_labels(points, fit.centres, options.distance)

        sizes = fit.sums.n
        statistics: dict[str, object] = {
            "cluster": range(1, options.k + 1),
            "size": sizes.astype(np.int64),
            "within_ss": fit.sums.squares,
        }
        centres = dict(zip(names, scaling.unscale_values(fit.centres).T, strict=True))
        tables = {"clusters": build_cluster_table(statistics, centres)}
        if options.elbow:
            within_ss = [fits[k].within_sum_of_squares for k in sorted(fits)]
            tables["elbow"] = pl.DataFrame({"k": sorted(fits), "within_ss": within_ss})

        means = fit.compute_next_centres()
        between_ss = sizes @ ((means - sizes @ means / row_count) ** 2).sum(axis=1)
        improvement = fit.sums.compute_relative_improvement()
        summary = {
            "n": row_count,
            "k": options.k,
            "within_ss": fit.within_sum_of_squares,
            "total_ss": between_ss + fit.within_sum_of_squares * (1 - improvement),
            "silhouette": kmeans.compute_silhouette(points, labels, options.distance, options.seed),
            "silhouette_rows": min(len(points), kmeans.SILHOUETTE_ROWS),
            "passes": 2 + refinement_pass_count,
            "converged": True,
        }
        notes = self.variables.build_notes()
        if not fit.has_converged(0):
            notes.append(
                "A few rows still change cluster: the next step would lower within_ss by about "
                f"{improvement:.0e} of itself. --tolerance 0 goes on until none does."
            )
        result = Result(summary, notes, **tables)
        result.chart_data = _ChartData(points, labels, fit.centres, scaling)
        if options.save:
            result.model = CentresModel(names, scaling, fit.centres.tolist(), options.distance)
        return result

    def estimate_elbow_table(self, points: Floats, row_count: int) -> pl.DataFrame:
        """Return `within_ss` for small k, extrapolated from `points` to `row_count` rows."""
        options = self.options
        max_k = min(max(8, options.k + 2), 30, len(np.unique(points, axis=0)))
        cluster_counts = range(1, max_k + 1)
        fits = [
            kmeans.fit_random_starts(points, k, 5, options.seed, options.distance, 1e-4)[0]
            for k in cluster_counts
        ]
        within_ss = [fit.within_sum_of_squares * row_count / len(points) for fit in fits]
        return pl.DataFrame({"k": cluster_counts, "within_ss": within_ss})

    def chart(self, result: Result) -> Any:
        options = self.options
        row_count = result.summary["n"]
        points, labels, scaled_centres, scaling = result.chart_data
        indices = sample_indexes(len(points), kmeans.SILHOUETTE_ROWS, options.seed)
        subtitle = ""
        if options.elbow:
            elbow_table = result["elbow"]
        else:
            elbow_table = self.estimate_elbow_table(points[indices], row_count)
            if len(indices) < row_count:
                subtitle = f"Estimated from {len(indices):,} of {row_count:,} rows"
        scatter_chart = learning_charts.build_cluster_scatter_chart(
            scaling.unscale_values(points[indices]),
            scaled_centres,
            labels[indices],
            scaling.unscale_values(scaled_centres),
            self.variables.names,
            row_count,
        )
        return learning_charts.concatenate_horizontally(
            learning_charts.build_elbow_chart(elbow_table, options.k, subtitle), scatter_chart
        )


if __name__ == "__main__":
    Kmeans.run()
