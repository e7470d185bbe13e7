import copy
from typing import Any, ClassVar

from foldstat.core.options import Options
from foldstat.jobs.base.binning import BinPreset
from foldstat.jobs.cluster import Cluster
from foldstat.mappers.brfss.source import Brfss


class BrfssClusters(Cluster):
    """States with similar distributions of body mass index in the BRFSS survey, weighted.

    A state is its shares of the 30 bins from (12, 14] to (70, 72]. The two clusters whose mean
    histograms are nearest are joined until 5 are left. --method kmeans makes 6.

    Example:
      foldstat brfss-clusters LLCP2016ASC.zip --plot states.png
    """

    source = Brfss
    subject = "BRFSS health survey"
    defaults: ClassVar[dict[str, Any]] = {
        "linkage": "centroid",
        "distance": "cityblock",
        "by": ["state"],
    }
    bin_preset = BinPreset("bmi", 12.0, 72.0, 2.0, "Body mass index (kg/m²)")

    def resolve_options(self, options: Options) -> Options:
        k = options.k or (6 if options.method == "kmeans" else 5)
        default_column = None if options.vars else "bmi"
        column = options.of.lower() if options.of else default_column
        return super().resolve_options(copy.replace(options, k=k, of=column))


if __name__ == "__main__":
    BrfssClusters.run()
