"""A hash join: the build side is indexed in memory, and the probe side is streamed."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from foldstat.core import arrow
from foldstat.core.frames import filter_rows
from foldstat.core.key_index import GroupIndexes, KeyIndex
from foldstat.core.missing_values import is_missing_category
from foldstat.core.wire import Record
from foldstat.reducers.bit_set import BitSet
from foldstat.reducers.groups import order_by_group

_OUTPUT_ROWS = 500_000  # The target row count of an output frame when keys repeat.
COUNT_COLUMNS = ["pairs", "probe_rows", "probe_unmatched", "probe_keyless"]


class JoinSpec(Record):
    """The specification of a join. The two sides share the columns `keys` and no others."""

    keys: list[str]
    output: list[str]
    keeps_unmatched_probe_rows: bool
    keeps_unmatched_build_rows: bool  # Whether unmatched build rows are in the result.
    na_is_key: bool
    keeps_pairs: bool = True  # False in an anti join.

    def is_key_missing(self) -> pl.Expr:
        """Return an expression that is true where any key column is missing or empty."""
        keys = map(pl.col, self.keys)
        return pl.any_horizontal(
            (key.is_null() if self.na_is_key else is_missing_category(key)) | (key == "")
            for key in keys
        )


def cast_keys_to_string(block: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return block.with_columns(pl.selectors.by_name(keys).cast(pl.String))


def batch_frames(frames: Iterable[pl.DataFrame], target_bytes: int) -> Iterator[pl.DataFrame]:
    """Concatenate `frames`, of which there is at least one, into batches of about `target_bytes`.

    Each call of `BuildSide.probe_block` costs a bit per build group, so fewer calls are faster.
    """
    pending_frames: list[pl.DataFrame] = []
    for frame in frames:
        if sum(pending.estimated_size() for pending in pending_frames) > target_bytes:
            yield pl.concat(pending_frames, rechunk=True)
            pending_frames = []
        pending_frames.append(frame)
    yield pl.concat(pending_frames, rechunk=True)


class BuildSide:
    """The build side, with its rows grouped by key. Key columns are String on both sides."""

    def __init__(self, rows: pl.DataFrame, spec: JoinSpec) -> None:
        self.rows = rows.rechunk()
        self.spec = spec
        self._index = KeyIndex(dict.fromkeys(spec.keys, pl.String()))
        has_key = ~self.rows.select(spec.is_key_missing()).to_series()
        keyed_groups = self._index.insert_keys(self.rows[spec.keys].filter(has_key))
        # A row without a key has the group index -1, like an unmatched probe row.
        self._groups = np.full(len(rows), -1, np.int32)
        self._groups[has_key.to_numpy()] = keyed_groups
        order, starts = order_by_group(keyed_groups, len(self._index))
        self._starts = np.append(starts, -1)
        self._sizes = np.append(np.diff(starts, append=len(order)), 0)
        self._has_unique_keys = len(order) == len(starts)
        ordered_rows = self.rows.filter(has_key)[order]
        self._values = [column for column in ordered_rows if column.name not in spec.keys]

    def probe_block(
        self, block: pl.DataFrame
    ) -> tuple[Iterator[pl.DataFrame], BitSet, pl.DataFrame]:
        """Return the joined rows in the order of `block`, the matched groups and COUNT_COLUMNS."""
        groups = self._index.lookup_keys(block)
        is_unmatched = groups < 0
        unmatched_keys = block[self.spec.keys].filter(is_unmatched)
        keyless_count = unmatched_keys.select(self.spec.is_key_missing().sum()).item()
        if not self.spec.keeps_pairs:
            pair_count = int(self._sizes[groups].sum())
            kept_rows = block.filter(is_unmatched & self.spec.keeps_unmatched_probe_rows)
            joined = iter([self._attach_values(kept_rows, np.full(len(kept_rows), -1, np.int32))])
        elif not self._has_unique_keys:
            pair_count = int(self._sizes[groups].sum())
            joined = self._repeat_rows(block, groups)
        elif self.spec.keeps_unmatched_probe_rows or unmatched_keys.is_empty():
            pair_count = len(block) - len(unmatched_keys)
            joined = iter([self._attach_values(block, groups)])
        else:
            pair_count = len(block) - len(unmatched_keys)
            matched_rows = filter_rows(block, pl.Series(~is_unmatched))
            joined = iter([self._attach_values(matched_rows, groups[~is_unmatched])])
        counts = [pair_count, len(block), len(unmatched_keys), keyless_count]
        count_table = pl.DataFrame([counts], dict.fromkeys(COUNT_COLUMNS, pl.Int64), orient="row")
        return joined, BitSet.from_indexes(groups, len(self._index)), count_table

    def finish_join(
        self, matched_groups: BitSet, probe_template: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the output rows of the unmatched build rows, and the build side's counts.

        `matched_groups` is the union over all probed blocks. The output rows have nulls in the
        columns of `probe_template`; there are none unless `spec.keeps_unmatched_build_rows`.
        """
        is_matched = np.append(matched_groups.to_flags(), False)[self._groups]
        unmatched_rows = self.rows.filter(~is_matched)
        counts = {
            "build_rows": len(self.rows),
            "build_unmatched": len(unmatched_rows),
            "build_keyless": unmatched_rows.select(self.spec.is_key_missing().sum()).item(),
        }
        if not self.spec.keeps_unmatched_build_rows:
            unmatched_rows = unmatched_rows.clear()
        padded_rows = pl.concat([unmatched_rows, probe_template.clear()], how="diagonal")
        return padded_rows.select(pl.selectors.by_name(self.spec.output)), pl.DataFrame(counts)

    def _repeat_rows(self, block: pl.DataFrame, groups: GroupIndexes) -> Iterator[pl.DataFrame]:
        """Yield each row of `block` once for each build row of its group."""
        repeats = np.maximum(self._sizes[groups], int(self.spec.keeps_unmatched_probe_rows))
        targets = np.arange(_OUTPUT_ROWS, repeats.sum(), _OUTPUT_ROWS)
        boundaries = np.searchsorted(np.cumsum(repeats), targets, "right")
        for rows in np.split(np.arange(len(block)), np.unique(boundaries)):
            counts = repeats[rows]
            probe_rows = np.repeat(rows, counts)
            offsets = np.arange(len(probe_rows)) - np.repeat(np.cumsum(counts) - counts, counts)
            build_rows = self._starts[groups[probe_rows]] + offsets
            yield self._attach_values(block[probe_rows], build_rows.astype(np.int32))

    def _attach_values(self, block: pl.DataFrame, build_rows: GroupIndexes) -> pl.DataFrame:
        """Return the output columns. `build_rows` holds indices into `_values`, or -1 for nulls."""
        is_matched = build_rows >= 0
        indexes = arrow.wrap_numbers(
            build_rows.view(np.uint32), None if is_matched.all() else is_matched
        )
        return block.hstack([column[indexes] for column in self._values])[self.spec.output]
