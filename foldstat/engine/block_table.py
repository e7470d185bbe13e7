"""A table that is read a part at a time, since it may exceed memory."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

type Transform = Callable[[pl.DataFrame], pl.DataFrame]
type PartReader = Callable[[], pl.DataFrame]

_MIN_REDUCED_ROWS = 1 << 16  # `reduce_rows` buffers at least this many.


@dataclass(frozen=True)
class BlockTable:
    """Rows as functions that each return a part. A table with one part is held in memory.

    The functions that its methods take must treat each row by itself, unless a method says more.
    """

    parts: list[PartReader]

    @property
    def is_in_memory(self) -> bool:
        return len(self.parts) == 1

    def map_parts(self, transform: Transform) -> Self:
        """Return the table with `transform` applied, now if it is in memory, and else when read."""
        if self.is_in_memory:
            return self.replace_parts([hold_frame(transform(self.parts[0]()))])
        return self.replace_parts(
            [functools.partial(_transform_part, transform, part) for part in self.parts]
        )

    def replace_parts(self, parts: list[PartReader]) -> Self:
        return dataclasses.replace(self, parts=parts)

    def get_template(self) -> pl.DataFrame:
        """Return a frame with the columns and no rows."""
        return self.parts[0]().clear()

    def count_rows(self) -> int:
        return sum(self._evaluate_parts(lambda _, part: len(part)))

    def collect_rows(self, select: Transform = lambda rows: rows) -> pl.DataFrame:
        """Return what `select` returns for each part, such as some rows or their sums, as a frame.

        Raises FoldstatError if that does not fit in memory.
        """
        return concatenate_frames(list(self._select_from_parts(select)))

    def reduce_rows(self, reduce: Transform) -> pl.DataFrame:
        """Return what `reduce` would return for all rows, such as the best ones or sums by key.

        It is applied to each part, and then to its own results, in the order of the parts.
        """
        frames: list[pl.DataFrame] = []
        reduced_count = 0
        for frame in self._evaluate_parts(lambda _, part: reduce(part)):
            frames.append(frame)
            if len(frames) > 1 and sum(map(len, frames)) > 2 * reduced_count + _MIN_REDUCED_ROWS:
                frames = [reduce(concatenate_frames(frames))]
                reduced_count = len(frames[0])
        return frames[0] if len(frames) == 1 else reduce(concatenate_frames(frames))

    def _select_from_parts(self, select: Transform) -> Iterator[pl.DataFrame]:
        return self._evaluate_parts(lambda _, part: select(part))

    def _evaluate_parts[T](self, function: Callable[[int, pl.DataFrame], T]) -> Iterator[T]:
        """Yield `function` of each part's index and rows."""
        return (function(index, part()) for index, part in enumerate(self.parts))


def hold_frame(frame: pl.DataFrame) -> PartReader:
    return lambda: frame


def concatenate_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of `frames`. The types of an empty one count only if all are empty."""
    filled_frames = [frame for frame in frames if len(frame)] or frames[:1]
    if len(filled_frames) == 1:
        return filled_frames[0]
    return pl.concat(filled_frames, how="diagonal_relaxed")


def _transform_part(transform: Transform, part: PartReader) -> pl.DataFrame:
    return transform(part())
