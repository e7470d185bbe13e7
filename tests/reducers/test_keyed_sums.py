import numpy as np
import polars as pl
from laws import create_merge_laws_test

from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.row_counts import RowCounts, RowRejection

test_merge_laws = create_merge_laws_test(
    lambda rows: KeyedSums.of(rows, ["key", "level"], integer="integer", n=1),
    lambda state: state.totals().sort("key", "level").rows(),
)
test_merge_laws_without_keys = create_merge_laws_test(
    lambda rows: KeyedSums.of(rows, [], integer="integer", n=1), lambda state: state.totals().rows()
)
test_row_counts_merge_laws = create_merge_laws_test(
    lambda rows: RowCounts(
        len(rows),
        dict(rows["level"].value_counts().rows()),
        rejects=[RowRejection(line, "bad") for line in rows["integer"]],
    ),
    lambda counts: [counts.to_dict(), [reject.line for reject in counts.rejects]],
)


def test_sums_equal_numpy():
    keys, values = np.random.default_rng(1).integers(0, 300, (2, 5000))
    totals = KeyedSums.of(pl.DataFrame({"k": keys, "v": values}), "k", v="v").totals().sort("k")
    assert totals["v"].to_list() == np.bincount(keys, values).tolist()
