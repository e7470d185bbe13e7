import copy
from collections.abc import Sequence
from typing import Any

import polars as pl

from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.mappers.any_input import AnyInput
from foldstat.mappers.source import Column
from foldstat.models.base import NOTE_COLUMN, Model, append_scores, format_score_notes, load_model
from foldstat.passes import Pass, SinglePassPlan, step
from foldstat.reducers.keyed_sums import KeyedSums


class Predict(Job[dict[str, Any]]):
    """Score every row with a saved model: foldstat predict MODEL INPUT.

    Rows stream through in bounded memory and keep their order. Where a row has a missing value or
    a level that the model has not seen, `note` says what was done. An input column that is called
    like one of the scores gets the prefix input_.

    Example:
      foldstat predict model.json customers.csv --keep id -o scores.csv
    """

    result_title = "Predictions"
    lists_rows = True
    source = AnyInput
    subject = "Models"

    def configure_options(self) -> None:
        self.option(
            "--model", required=True, names_files=True, metavar="FILE", help="or name it first"
        )
        self.option(
            "--keep",
            type=option_types.parse_names,
            metavar="A,B",
            help="the input's columns to repeat beside the scores (default: all)",
        )

    def load_args(self, args: Sequence[str]) -> None:
        """Parse `args`. Without `--model`, the first positional argument is the model's path."""
        super().load_args(args)
        if self.options.args and not self.options.model:
            model_path, *input_paths = self.options.args
            self.options = copy.replace(self.options, model=model_path, args=input_paths)

    def plan(self) -> SinglePassPlan:
        return SinglePassPlan(self.score_rows(load_model(self.options.model)), self.present)

    def present(self, state: dict[str, Any]) -> Result:
        note_counts = dict(state["notes"].totals().drop_nulls().sort(NOTE_COLUMN).rows())
        summary = {"n": self.context.row_counts.used, "noted": note_counts}
        return Result(summary, format_score_notes(note_counts), predictions=state["rows"])

    @step
    def score_rows(self, model: Model) -> Pass:
        """Return the pass that stores each row with its scores, and counts their notes."""
        output_columns = [
            self.reader.resolve_name(name)
            for name in self.options.keep or self.reader.get_default_columns()
        ]

        def prepare(block: pl.DataFrame) -> dict[str, Any]:
            scores = model.score_block(block)
            rows = append_scores(block[output_columns], scores)
            return {"rows": rows, "notes": KeyedSums.of(scores, NOTE_COLUMN, n=1)}

        columns = {name: Column(name, "key") for name in output_columns}
        return Pass(prepare, columns | model.get_input_columns())


if __name__ == "__main__":
    Predict.run()
