from foldstat.jobs.base.binning import BinPreset
from foldstat.jobs.histogram import Histogram
from foldstat.mappers.brfss.source import Brfss


class BrfssHistogram(Histogram):
    """The distribution of body mass index in the BRFSS survey, weighted.

    The bins are (10, 11] to (74, 75]. Obesity is a BMI of 30 or more, so it is not the sum of the
    bins above 30: use brfss-prevalence for it.

    Example:
      foldstat brfss-histogram LLCP2011ASC.zip LLCP2024ASC.zip --by year --plot bmi.png
    """

    source = Brfss
    subject = "BRFSS health survey"
    bin_preset = BinPreset("bmi", 10.0, 75.0, 1.0, "Body mass index (kg/m²)")


if __name__ == "__main__":
    BrfssHistogram.run()
