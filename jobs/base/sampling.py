"""`--seed`, and random samples of stored rows."""

import polars as pl

from foldstat.core.frames import ROW_NUMBER
from foldstat.engine.dataset import Dataset
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.job.option_group import OptionGroup
from foldstat.passes import Pass, Plan, step
from foldstat.reducers.sample import Sample


class Sampling(OptionGroup):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        text = "another number makes other random choices (default: 0)"
        job.option(
            "--seed",
            affects_state=False,
            type=option_types.parse_count,
            default=0,
            metavar="N",
            help=text,
        )

    def draw_sample(self, rows: Dataset, limit: int) -> Plan[pl.DataFrame]:
        """Return at most `limit` of the stored `rows`, in their order, with their `row_number`."""
        sample: Sample = yield self.sample_rows(rows.template.columns, limit, rows.height).over(
            rows
        )
        return sample.get_sorted_rows()

    @step
    def sample_rows(self, columns: list[str], limit: int, row_count: int) -> Pass:
        seed = self.options.seed
        return Pass(
            lambda block: Sample.from_block(block, limit, seed, row_count), [*columns, ROW_NUMBER]
        )
