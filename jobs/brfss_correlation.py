from typing import ClassVar

from foldstat.jobs.correlation import Correlation
from foldstat.mappers.brfss.source import Brfss


class BrfssCorrelation(Correlation):
    """How income, body mass and education go together in the BRFSS survey.

    It is weighted by the survey's weights, and gives the unweighted figure beside each.

    Example:
      foldstat brfss-correlation LLCP2016ASC.zip --by state
    """

    source = Brfss
    subject = "BRFSS health survey"
    default_vars: ClassVar = ["income", "bmi", "education"]


if __name__ == "__main__":
    BrfssCorrelation.run()
