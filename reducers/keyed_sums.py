"""Sums by key."""

from collections.abc import Sequence
from typing import Self

import polars as pl

from foldstat.core.key_index import GroupIndexes, KeyIndex, flag_matching_keys
from foldstat.reducers.groups import GroupSums
from foldstat.reducers.keyed_state import GroupTotals, KeyedState
from foldstat.reducers.state import Accumulator, partition_rows, to_key_list

_MIN_LARGE_ROWS = 100_000
_MAX_UPDATES = 100


class KeyedSums(KeyedState):
    """Sums of columns for each key. Create it with `of`, and read it with `totals`.

    Integer sums are exact, and float sums are compensated. A null value counts as 0, and a null
    key is a group like any other.

    >>> block = pl.DataFrame({"donor": ["a", "b", "a"], "cents": [1, 2, 3]})
    >>> KeyedSums.of(block, "donor", cents="cents", count=1).totals().sort("donor").rows()
    [('a', 4, 2), ('b', 2, 1)]
    """

    # With many keys, grouping one block saves nothing, so rows stay ungrouped until the merge.
    grouped: bool = False

    @classmethod
    def of(
        cls, block: pl.DataFrame, by: str | Sequence[str], /, **sums: str | int | pl.Expr
    ) -> Self:
        """Return the state of one block.

        Args:
            block: The input rows. It may be empty.
            by: The name or names of the key columns. With `[]`, all rows are one group.
            sums: For each output column: a column name, a Polars expression with a value for
                each row, or an integer to add for each row (`count=1` counts rows).

        Raises:
            polars.exceptions.ColumnNotFoundError: If `block` lacks a named column.
        """
        by = to_key_list(by)
        columns = {name: block.get_column(name) for name in by}
        expressions = {name: term for name, term in sums.items() if isinstance(term, pl.Expr)}
        computed = block.with_columns_seq(**expressions) if expressions else block
        for name, term in sums.items():
            if isinstance(term, int):
                columns[name] = pl.Series([term], dtype=pl.Int64).new_from_index(0, len(block))
            else:
                columns[name] = block[term] if isinstance(term, str) else computed[name]
        return cls(by, pl.DataFrame(columns))

    def create_totals(self) -> GroupTotals[Self]:
        return _ColumnSums(self)

    def create_accumulator(self) -> Accumulator[Self]:
        accumulator = super().create_accumulator()
        key_types = self.get_key_schema().values()
        is_large = self.grouped and len(self.rows) >= _MIN_LARGE_ROWS
        if is_large and all(map(KeyIndex.is_supported_dtype, key_types)):
            return _UpdateAccumulator(accumulator)
        return accumulator

    def add_few_rows(self, rows: pl.DataFrame) -> Self:
        """Return this grouped state plus `rows` of the same schema, indexing only their keys."""
        is_affected = flag_matching_keys(self.rows, rows[self.by])
        affected_rows = pl.concat([self.rows.filter(is_affected), rows])
        sums = self.replace(rows=affected_rows, grouped=False).totals()
        return self.replace(rows=pl.concat([self.rows.filter(~is_affected), sums], rechunk=True))

    def is_grouped(self) -> bool:
        return self.grouped

    def partition_by_key(self, count: int) -> list[Self]:
        return [self.replace(rows=rows) for rows in partition_rows(self.rows, self.by, count)]

    def totals(self) -> pl.DataFrame:
        """Return one row for each key, in unspecified order: the columns `by`, then the sums.

        Raises:
            InputError: If a sum of integers exceeds 64 bits. `merge` raises it too.
        """
        return self.merge([self]).rows


class _UpdateAccumulator[S: KeyedSums]:
    """Adds a few rows to a large first state, as a nightly run does, without indexing its keys.

    Once the further rows are no longer few, it passes all states to `accumulator`.
    """

    def __init__(self, accumulator: Accumulator[S]) -> None:
        self._accumulator = accumulator
        self._states: list[S] | None = []

    def add(self, state: S) -> None:
        if self._states is None:
            self._accumulator.add(state)
            return
        self._states.append(state)
        first, *others = self._states
        has_few_rows = sum(len(other.rows) for other in others) < len(first.rows) // 8
        is_alike = state.rows.schema == first.rows.schema
        if not (has_few_rows and is_alike and len(others) < _MAX_UPDATES):
            for held_state in self._states:
                self._accumulator.add(held_state)
            self._states = None

    def estimate_bytes(self) -> int:
        if self._states is None:
            return self._accumulator.estimate_bytes()
        # Measuring text takes a scan, so each cell is assumed to take a view and a short text.
        return sum(24 * state.rows.height * state.rows.width for state in self._states)

    def build_state(self) -> S:
        if self._states is None:
            return self._accumulator.build_state()
        first, *others = self._states
        return first.add_few_rows(pl.concat(other.rows for other in others)) if others else first


class _ColumnSums[S: KeyedSums]:
    def __init__(self, template: S) -> None:
        self._type = type(template)
        names = [name for name in template.rows.columns if name not in template.by]
        self._sums = {name: GroupSums(name) for name in names}
        self.group_bytes = 16 * len(names)

    def add(self, state: S, groups: GroupIndexes, group_count: int) -> None:
        for name, sums in self._sums.items():
            sums.add(groups, state.rows.get_column(name), group_count)

    def build_state(self, keys: pl.DataFrame) -> S:
        columns = [sums.build_series() for sums in self._sums.values()]
        return self._type(keys.columns, pl.DataFrame([*keys.get_columns(), *columns]), grouped=True)
