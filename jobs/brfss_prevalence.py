import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.engine.result import Result
from foldstat.jobs.base.age_adjustment import AgeAdjustment
from foldstat.jobs.prevalence import Breakdown, Prevalence
from foldstat.mappers.brfss.source import Brfss
from foldstat.mappers.source import Column
from foldstat.reducers.groups import Floats
from foldstat.stats.inference.domains import CellValues, Domains, Scores
from foldstat.stats.inference.proportions import estimate_standardized_proportions
lazy from foldstat.engine.description import Description

_AGE_BAND = make_internal_name("age band")


class BrfssPrevalence(Prevalence):
    """How common obesity, diabetes or any condition is, fit to publish.

    Standard errors follow the survey's design, and intervals are on the logit scale. An estimate
    that the CDC would not report is withheld, and `suppressed` says why. `population` is the number
    of adults with the condition in an average year, and is never age-adjusted.

    Examples:
      foldstat brfss-prevalence LLCP2023ASC.zip LLCP2024ASC.zip --of obesity --by state,year
      foldstat brfss-prevalence LLCP2024XPT.zip --of copd,stroke --by-each sex,race --age-adjust
    """

    source = Brfss
    subject = "BRFSS health survey"

    def configure_options(self) -> None:
        super().configure_options()
        self.age_adjustment = AgeAdjustment(self)

    def columns(self) -> dict[str, Column]:
        return super().columns() | self.age_adjustment.build_columns()

    def list_required_columns(self) -> list[str]:
        return [*super().list_required_columns(), *self.age_adjustment.build_columns()]

    def build_cell_keys(self) -> dict[str, pl.Expr]:
        if not self.options.age_adjust:
            return {}
        return {_AGE_BAND: self.age_adjustment.build_band_indexes()}

    def estimate_proportions(self, domains: Domains, outcomes: CellValues) -> tuple[Floats, Scores]:
        if not self.options.age_adjust:
            return super().estimate_proportions(domains, outcomes)
        shares = self.age_adjustment.list_band_shares()
        return estimate_standardized_proportions(domains, outcomes, _AGE_BAND, shares)

    def describe_result(self, result: Result, description: Description) -> None:
        super().describe_result(result, description)
        if self.options.age_adjust:
            description.title += ", age-adjusted"

    def build_result(self, breakdowns: list[Breakdown]) -> Result:
        result = super().build_result(breakdowns)
        result.notes += self.age_adjustment.build_notes()
        if self.options.age_adjust and result.table["prevalence"].is_null().all():
            result.notes.append("If only some ages were asked, name them: --where 'age < 65'.")
        return result


if __name__ == "__main__":
    BrfssPrevalence.run()
