import polars as pl

from foldstat import Job, Result
from foldstat.mappers.fec import Gifts
from foldstat.reducers.keyed_sums import KeyedSums


class LargeGifts(Job):
    """The number of large gifts from each state."""

    source = Gifts

    def configure_options(self):
        self.option("--least", type=float, default=1000, help="in dollars")

    def columns(self):
        return ["state", "amount"]

    def prepare(self, block):
        large = pl.col("amount") >= self.options.least
        return KeyedSums.of(block, "state", gifts=1, large=large)

    def present(self, sums):
        return Result(states=sums.totals().sort("state"))


if __name__ == "__main__":
    LargeGifts.run()
