import copy
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import ROW_NUMBER, sort_by_keys
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.jobs.base.binning import Binning, BinPreset
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.options import add_save_option, add_scale_option
from foldstat.jobs.base.sampling import Sampling
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.unweighted import build_unweighted_error
from foldstat.jobs.base.variables import Variables, build_cluster_table
from foldstat.jobs.base.weights import Weights, build_unweighted_notes
from foldstat.mappers.source import Column
from foldstat.models.centres import CentresModel
from foldstat.passes import JobPlan, Plan, SinglePassPlan
from foldstat.reducers.groups import Floats
from foldstat.reducers.moments import Moments
from foldstat.stats.clustering import hierarchical, kmeans
from foldstat.stats.learning.scaling import Scaling
lazy from foldstat.charts import learning as learning_charts

_GROUP_INDEX = make_internal_name("group")
MAX_POINTS = 10_000
SAMPLE_ROWS = 2000


class _IdColumn(OptionGroup):
    """The option `--id`, whose column is excluded from the default variables."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        job.option("--id", metavar="COL", help="the column that names each row")

    def list_role_columns(self) -> list[str]:
        return [self.options.id] if self.options.id else []


class Cluster(TableJob):
    """Hierarchical clustering of rows, or of groups by their means or their histograms.

    It holds every distance, so it takes a sample of many rows, and at most 10,000 groups. To
    cluster all the rows of a large file, use foldstat kmeans.

    Examples:
      foldstat cluster utilities.csv --id Company --scale z -k 4 --plot dendrogram.png
      foldstat cluster sales.csv --by shop --of amount --range 0,500 --width 25 -k 3
    """

    result_title = "Hierarchical clusters"

    defaults: ClassVar[dict[str, Any]] = {"linkage": "ward", "distance": "euclidean", "by": []}
    subject = "Models"
    bin_preset: ClassVar[BinPreset | None] = None

    def configure_options(self) -> None:
        self.variables = Variables(self)
        _IdColumn(self)
        self.grouping = Grouping(self, self.defaults["by"], "cluster the groups of these columns")
        self.option("--of", metavar="COL", help="compare the groups' histograms of this column")
        self.weights = Weights(self)
        self.binning = Binning(self, self.grouping, self.weights, self.bin_preset)
        self.option(
            "-k",
            affects_state=False,
            type=option_types.parse_positive_integer,
            metavar="N",
            help="how many clusters",
        )
        for name, choices in {
            "method": ["hierarchical", "kmeans"],
            "linkage": ["single", "complete", "average", "centroid", "ward"],
            "distance": ["euclidean", "cityblock", "correlation"],
        }.items():
            help_text = f"(default: {self.defaults.get(name, choices[0])})"
            self.option(f"--{name}", affects_state=False, choices=choices, help=help_text)
        add_scale_option(self, "none", "z", "range", affects_state=False)
        self.option(
            "--sample",
            type=option_types.parse_positive_integer,
            metavar="N",
            help=f"the most rows to cluster (default: {SAMPLE_ROWS:,})",
        )
        self.sampling = Sampling(self)
        add_save_option(self)

    def resolve_options(self, options: Options) -> Options:
        defaults = self.defaults
        if options.method == "kmeans":
            defaults = {"distance": "euclidean", "linkage": None}
        # Weights apply only to groups, so the rows of a plain table are always unweighted.
        accepts_unweighted = bool(options.by or self.reader.survey_columns)
        return copy.replace(
            options,
            distance=options.distance or defaults["distance"],
            linkage=options.linkage or defaults["linkage"],
            unweighted=options.unweighted and accepts_unweighted,
        )

    def validate_options(self) -> None:
        options = self.options
        if self.reader.survey_columns and not (options.by or options.unweighted):
            raise build_unweighted_error(f"{self.get_name()} without --by", "--by")
        is_kmeans = options.method == "kmeans"
        if is_kmeans and (options.linkage or options.distance == "correlation"):
            raise UsageError("--method kmeans takes no --linkage and no --distance correlation")
        if not options.k:
            raise UsageError(f"{self.get_name()} needs -k (see --help)")
        if options.by and (options.id or options.sample):
            raise UsageError("--id and --sample are for rows; drop --by")
        if options.by and not is_kmeans and "seed" in self.given_options:
            raise UsageError("--seed is for a sample of rows or for --method kmeans")
        if not options.by and (options.of or options.weight):
            raise UsageError("--of and --weight need --by")
        if options.of and (options.vars or options.save):
            raise UsageError("--of goes with neither --vars nor --save")
        if self.binning.is_given and not options.of:
            raise UsageError("bins are for the histograms of --of")
        if (options.sample or 0) > MAX_POINTS:
            raise UsageError(f"the limit of --sample is {MAX_POINTS:,}")
        if not is_kmeans and options.linkage == "ward" and options.distance != "euclidean":
            raise UsageError("Ward's linkage needs --distance euclidean; choose another --linkage")
        if not options.of:
            self.variables.validate_count()

    def columns(self) -> dict[str, Column]:
        key_columns = self.grouping.build_columns(["cluster", "n"])
        if self.options.of:
            return self.binning.build_columns()
        columns = key_columns | self.variables.build_columns() | self.weights.build_columns()
        if self.options.id:
            columns["id"] = Column(self.options.id, "key")
        return columns

    def list_category_columns(self) -> list[str]:
        return self.grouping.names

    def rejects(self) -> dict[str, pl.Expr]:
        return super().rejects() | ({} if self.options.of else self.variables.build_size_rejects())

    def prepare(self, block: pl.DataFrame) -> Moments | pl.DataFrame:
        if not self.options.by:
            return block
        moments = Moments.of(
            block,
            list(self.variables.build_columns()),
            self.grouping.names,
            self.weights.block_column,
        )
        _validate_point_count(len(moments.n))
        return moments

    def plan(self) -> JobPlan:
        if self.options.of:
            return self.binning.plan_histograms(self.cluster_histograms)
        if self.options.by:
            return SinglePassPlan(self.scan(), self.cluster_group_means)
        return self.plan_sampled_rows()

    def cluster_group_means(self, moments: Moments) -> Result:
        self.validate_has_rows()
        members = sort_by_keys(
            moments.table(n=moments.n).with_row_index(_GROUP_INDEX), self.grouping.names
        )
        points = moments.mean[members[_GROUP_INDEX].to_numpy()]
        result, _ = self.cluster_points(
            members.drop(_GROUP_INDEX), points, self.variables.names, []
        )
        return result

    def plan_sampled_rows(self) -> Plan[Result]:
        stored_rows = yield self.scan()
        self.validate_has_rows()
        rows = yield from self.sampling.draw_sample(stored_rows, self.options.sample or SAMPLE_ROWS)
        row_count = self.context.row_counts.used
        notes = []
        if len(rows) < row_count:
            notes.append(f"These are a random {len(rows):,} of {row_count:,} rows.")
        id_columns = ["id"] if self.options.id else []
        members = rows.select(*id_columns, row=pl.col(ROW_NUMBER) + 1)
        points = rows[list(self.variables.build_columns())].to_numpy()
        result, _ = self.cluster_points(members, points, self.variables.names, notes)
        return result

    def cluster_histograms(self, histograms: Result) -> Result:
        """Cluster the groups of `histograms` by their bin shares, and add the mean histograms."""
        self.validate_has_rows()
        bins = histograms.table
        groups = bins.group_by(self.grouping.names, maintain_order=True).agg(
            pl.col("n").sum(), "share"
        )
        edges = bins["low", "high"].unique(maintain_order=True)
        notes = []
        if unbinned_count := self.context.row_counts.used - int(groups["n"].sum()):
            notes.append(f"{unbinned_count:,} rows lie outside the bins, and are in no histogram.")
        groups = groups.filter(pl.col("n") > 0)
        points = groups["share"].list.to_array(len(edges)).to_numpy()
        result, means = self.cluster_points(groups.drop("share"), points, [], notes)
        cluster_bins = result.table[["cluster"]].join(
            edges, how="cross", maintain_order="left_right"
        )
        result.tables["histograms"] = cluster_bins.with_columns(share=means.ravel())
        return result

    def cluster_points(
        self, members: pl.DataFrame, points: Floats, variable_names: list[str], notes: list[str]
    ) -> tuple[Result, Floats]:
        """Cluster `points`, and return the result and each cluster's mean point.

        `members` has a row that identifies each point. Raises InputError if there are more than
        MAX_POINTS points, or fewer than `-k` (and at least 2) distinct ones.
        """
        options = self.options
        k = options.k
        notes = [*(self.weights.build_notes() or build_unweighted_notes(self.reader)), *notes]
        if not options.of:
            notes += self.variables.build_notes()
        _validate_point_count(len(points))
        distinct_count = len(np.unique(points, axis=0))
        if distinct_count < max(k, 2):
            raise InputError(
                f"-k {k} needs {max(k, 2)} different points, and there are {distinct_count:,}"
            )
        scaling = Scaling.from_array(points, options.scale)
        if options.scale == "none":  # Centring the columns would change a correlation.
            scaling.centre = [0.0] * points.shape[1]
        scaled_points = scaling.scale_values(points)
        tables = {}
        if options.method == "kmeans":
            labels = self.compute_kmeans_labels(scaled_points)
        else:
            linkage = hierarchical.compute_linkage(scaled_points, options.linkage, options.distance)
            labels = hierarchical.cut_tree(linkage, k)
            tables["merges"] = _build_merge_table(linkage, len(points))

        means = np.array([points[labels == label].mean(axis=0) for label in range(k)])
        members = members.with_columns(cluster=labels + 1)
        statistics: dict[str, object] = {"cluster": range(1, k + 1), "size": np.bincount(labels)}
        if options.by:
            member_names = self.build_member_name_expression().str.join(", ")
            member_lists = members.group_by("cluster").agg(members=member_names)
            statistics["members"] = member_lists.sort("cluster")["members"]
        model = None
        if options.save:
            centres = scaling.scale_values(means).tolist()
            model = CentresModel(variable_names, scaling, centres, options.distance)
            notes.append("The saved model puts each row into the cluster with the nearest mean.")
        summary = {
            "n": self.context.row_counts.used,
            "points": len(points),
            "k": k,
            "silhouette": kmeans.compute_silhouette(
                scaled_points, labels, options.distance, options.seed
            ),
        }
        clusters = build_cluster_table(statistics, dict(zip(variable_names, means.T, strict=False)))
        result = Result(summary, notes, clusters=clusters, members=members, **tables)
        result.model = model
        return result, means

    def compute_kmeans_labels(self, points: Floats) -> NDArray[Any]:
        """Return the cluster labels of `points` from the best of 50 random starts.

        Raises InputError if that fit has not converged, or has an empty cluster.
        """
        options = self.options
        centred_points = points - points.mean(axis=0)
        best_fit = kmeans.fit_random_starts(
            centred_points, options.k, 50, options.seed, options.distance, 0
        )[0]
        if not (best_fit.has_converged(0) and best_fit.sums.n.all()):
            raise InputError("k-means did not converge; try another -k or --seed")
        labels = kmeans.assign_labels(centred_points, best_fit.centres, options.distance)
        return hierarchical.renumber_clusters(labels, options.k)

    def build_member_name_expression(self) -> pl.Expr:
        """Return the label of a row of `members`: its group key, its `--id` or its row number."""
        names = self.grouping.names or ["id" if self.options.id else "row"]
        texts = [pl.col(name).cast(pl.String).fill_null("unknown") for name in names]
        return pl.concat_str(texts, separator=" ")

    def chart(self, result: Result) -> Any:
        options = self.options
        panels = []
        if "merges" in result.tables:
            leaves = result["members"].select("cluster", name=self.build_member_name_expression())
            title = f"Clusters by {options.linkage} linkage"
            panels.append(
                learning_charts.build_dendrogram(result["merges"], leaves, title, options.distance)
            )
        if options.of:
            panels.append(
                learning_charts.build_cluster_histograms_chart(
                    result["histograms"], self.binning.axis_title
                )
            )
        if not panels:
            panels.append(learning_charts.build_cluster_sizes_chart(result.table))
        return learning_charts.concatenate_horizontally(*panels)


def _build_merge_table(linkage: Floats, point_count: int) -> pl.DataFrame:
    """Return the SciPy `linkage` matrix as a table, with the nodes numbered from 1."""
    left_nodes, right_nodes, sizes = linkage[:, [0, 1, 3]].astype(np.int64).T
    return pl.DataFrame(
        {
            "node": point_count + np.arange(1, point_count),
            "left": left_nodes + 1,
            "right": right_nodes + 1,
            "height": linkage[:, 2],
            "size": sizes,
        }
    )


def _validate_point_count(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise InputError(
            f"there are more than the limit of {MAX_POINTS:,} groups; give a coarser --by, or run "
            "kmeans on a table that has one row for each group"
        )


if __name__ == "__main__":
    Cluster.run()
