"""Result rows that the reducers send to the launcher."""

from collections.abc import Sequence
from typing import Self

import polars as pl

from foldstat.reducers.state import State


class Rows(State):
    """An unordered multiset of rows."""

    rows: pl.DataFrame

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        if len(states) == 1:
            return states[0]
        frames = [state.rows for state in states if len(state.rows)] or [states[0].rows]
        return cls(pl.concat(frames, how="diagonal_relaxed"))
