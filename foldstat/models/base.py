"""The base class of saved models, and their file format: JSON, so that loading runs no code."""

import importlib
import json
import pkgutil
from collections.abc import Callable, Mapping
from typing import ClassVar

import polars as pl
lazy import msgspec

from foldstat import models
from foldstat.core.errors import InputError, UsageError
from foldstat.core.version import __version__
from foldstat.core.wire import Record
from foldstat.mappers.source import Column
from foldstat.reducers.row_batches import split_row_batches
from foldstat.storage.resolve import get_store

FORMAT = "foldstat model"
VERSION = 1
NOTE_COLUMN = "note"
MISSING_VALUE_CAUSE = "a value is missing"


class Model(Record):
    """A fitted model that `--save` writes and `predict` loads.

    Its fields are JSON values, bytes or records of these. They are the format that users store,
    so a change to them needs a new VERSION and a migration.
    """

    KIND: ClassVar[str]  # The value of `kind` in its file.

    def get_input_columns(self) -> dict[str, Column]:
        """Return the columns that `score_block` reads, under names that no input column has."""
        raise NotImplementedError

    def score_block(self, block: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each row of `block`: `prediction`, other scores, and the note.

        The note is null unless the row has a missing value or an unseen level, and then states how
        that was handled.
        """
        raise NotImplementedError

    def encode_file(self) -> bytes:
        """Return the content of the file that `--save` writes."""
        header = {"format": FORMAT, "version": VERSION, "foldstat": __version__, "kind": self.KIND}
        return msgspec.json.encode(header | {"model": self}) + b"\n"


def load_model(name: str) -> Model:
    """Return the model in the file at the path or URI `name`.

    Raises UsageError unless `name` matches exactly one file, and InputError if that file is not a
    model, is damaged, or has an unknown version or kind.
    """
    if len(files := get_store(name).find_files(name)) != 1:
        raise UsageError(f"{name}: no such model file")
    with get_store(name).open(files[0]) as file:
        is_json = file.read(64).lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{")
        file.seek(0)
        try:
            content = json.load(file) if is_json else {}
        except ValueError as error:
            raise InputError(f"{name}: this model file is cut short or damaged: {error}") from None
    if content.get("format") != FORMAT:
        raise InputError(f"{name}: this is not a model that --save wrote; the model comes first")
    model_class = _find_model_class(content.get("kind"))
    if content.get("version") != VERSION or not model_class:
        raise InputError(f"{name}: foldstat {content.get('foldstat')} wrote it; upgrade to read it")
    try:
        return msgspec.convert(content.get("model"), model_class)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: this model file is damaged: {error}") from None


def _find_model_class(kind: object) -> type[Model] | None:
    for module in pkgutil.iter_modules(models.__path__):
        importlib.import_module(f"{models.__name__}.{module.name}")
    return next((model for model in Model.__subclasses__() if kind == model.KIND), None)


def build_unscored_note(causes: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return an expression for the note: the first of `causes` that is true for a row, or null."""
    notes = [
        pl.when(condition).then(pl.lit(f"not scored, as {cause}"))
        for cause, condition in causes.items()
    ]
    return pl.coalesce(notes).alias(NOTE_COLUMN)


def score_usable_rows(
    block: pl.DataFrame,
    causes: Mapping[str, pl.Expr],
    score_rows: Callable[[pl.DataFrame], pl.DataFrame],
    values_per_row: int = 1,
) -> pl.DataFrame:
    """Return `score_rows` of `block`, with nulls and a `NOTE_COLUMN` where one of `causes` is true.

    `score_rows` receives slices of `block`, sized so that an array with `values_per_row` numbers
    for each row stays small.
    """
    notes = block.select(build_unscored_note(causes)).to_series()
    is_usable = notes.is_null()
    rows = block.filter(is_usable)
    scores = pl.concat(map(score_rows, split_row_batches(rows, values_per_row)))
    if len(rows) < len(block):
        indices = (is_usable.cum_sum().cast(pl.Int64) - 1).set(~is_usable, None)
        scores = scores.select(pl.all().gather(indices))
    return scores.hstack([notes])


def append_scores(rows: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    """Append the columns of `scores` to `rows`, whose clashing names get the prefix `input_`."""
    used_names = {*rows.columns, *scores.columns}
    for name in (name for name in scores.columns if name in rows.columns):
        new_name = name
        while new_name in used_names:
            new_name = f"input_{new_name}"
        rows = rows.rename({name: new_name})
    return rows.hstack(scores) if rows.width else scores


def format_score_notes(counts_by_note: dict[str, int]) -> list[str]:
    return [
        f"{count:,} {'rows' if count > 1 else 'row'}: {note}."
        for note, count in counts_by_note.items()
    ]
