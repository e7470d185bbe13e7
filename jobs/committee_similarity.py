from collections.abc import Sequence

import polars as pl

from foldstat.core.errors import UsageError
from foldstat.jobs.similarity import Similarity
from foldstat.mappers.fec.transfers import BidirectionalTransfers


class CommitteeSimilarity(Similarity):
    """Which committees deal with the same others, in the FEC's itoth or itpas2 file.

    A committee's set holds those whom it reports having paid or been paid by: their IDs, or their
    names where it gave no ID. Spending for or against a candidate is not a payment to anyone.

    Example:
      foldstat committee-similarity oth24.zip --committees cm24.zip --direction made --top 50
    """

    source = BidirectionalTransfers
    subject = "FEC campaign finance"
    reader: BidirectionalTransfers
    default_min_size = 200

    def configure_options(self) -> None:
        self.add_limit_options()

    def validate_options(self) -> None:
        super().validate_options()
        if self.options.candidates:
            raise UsageError("--candidates adds nothing here; --committees gives the names")

    def get_basket_and_item_columns(self) -> tuple[Sequence[str], Sequence[str]]:
        return ["counterparty"], ["committee"]

    def add_name_columns(self, pairs: pl.DataFrame) -> pl.DataFrame:
        if (filers := self.reader.side_inputs.get_all_filers()) is None:
            return pairs
        filers = filers.unique("id", keep="last")
        ids = filers["id"]
        names = filers["committee_name"]
        name_a = pl.col("a").replace_strict(ids, names, default=None).alias("name_a")
        name_b = pl.col("b").replace_strict(ids, names, default=None).alias("name_b")
        return pairs.select("a", name_a, "b", name_b, pl.exclude("a", "b"))


if __name__ == "__main__":
    CommitteeSimilarity.run()
