"""A property test of the merge laws, for any state."""

import polars as pl
from helpers import assert_json_close
from hypothesis import given
from hypothesis import strategies as st

from foldstat.core import wire
from foldstat.reducers.state import merge, partition_state

SCHEMA = {"key": pl.String, "level": pl.String, "integer": pl.Int64}
SCHEMA |= dict.fromkeys(["x", "y", "weight"], pl.Float64)
_FLOATS = st.integers(-4000, 4000).map(lambda value: value / 16)
_ROW = st.tuples(
    st.sampled_from(["a", "b", "tab\there", None]),
    st.sampled_from(["p", "q", "r"]),
    st.integers(-(10**12), 10**12),
    _FLOATS,
    _FLOATS,
    st.integers(1, 40).map(lambda value: value / 4),
)


def create_merge_laws_test(create_state, get_comparable, tolerance=1e-9):
    """Return a property test of the states that `create_state` builds from rows with SCHEMA.

    `get_comparable(state)` must not depend on how the rows are split, or on how the states are
    ordered, grouped, partitioned or serialized. The empty state must be the identity element.
    """

    @given(st.lists(st.lists(_ROW, max_size=8), min_size=3, max_size=5), st.randoms())
    def test_merge_laws(blocks, random):
        def build_state(rows):
            return create_state(pl.DataFrame(rows, SCHEMA, orient="row"))

        expected = get_comparable(merge([build_state([row for block in blocks for row in block])]))
        states = [build_state(block) for block in blocks]
        first, second, *rest = states
        partitions = [
            wire.decode(wire.encode(partition_state(merge([state]), 3))) for state in states
        ]
        merged_states = [
            merge([merge([first, second]), *rest]),
            merge([first, merge([second, *rest])]),
            merge(random.sample(states, len(states))),
            merge([build_state([]), *states, build_state([])]),
            merge([merge(bucket) for bucket in zip(*partitions, strict=True)]),
        ]
        for state in merged_states:
            assert_json_close(get_comparable(state), expected, tolerance)

    return test_merge_laws
