"""Accumulators against `merge` and plain Python. tests/fuzz/kernels.py runs each `check_*` too."""

import statistics
from collections import defaultdict
from random import Random

import numpy as np
import polars as pl
import pytest
from helpers import assert_json_close
from laws import create_merge_laws_test

from foldstat.core.errors import InputError
from foldstat.engine.partial import PartialAccumulator, PartialAggregate
from foldstat.reducers.bit_set import BitSet
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.state import NestedAccumulator, merge
from foldstat.reducers.summaries import Summaries
from foldstat.reducers.value_counts import ValueCounts

KEY_TYPES = [[pl.Int64], [pl.String], [pl.Null, pl.String], [pl.Int32, pl.Int64, pl.Float64]]
VALUE_TYPES = [[pl.Int64], [pl.Float64], [pl.Int8, pl.Int64, pl.Float32], [pl.Int64, pl.Int128]]


def accumulate_states(states):
    accumulator = NestedAccumulator()
    for state in states:
        accumulator.add(state)
    return accumulator.build_state()


def generate_blocks(rng):
    """Return blocks whose types of `k` and `x` may differ."""
    key_types = rng.choice(KEY_TYPES)
    value_types = rng.choice(VALUE_TYPES)
    keys = [None, *range(rng.choice([2, 60]))]
    blocks = []
    for _ in range(rng.randint(1, 5)):
        row_count = rng.choice([0, 1, 5, 150])
        key_type = rng.choice(key_types)
        values = pl.Series(rng.choices(range(-99, 99), k=row_count), dtype=rng.choice(value_types))
        block_keys = rng.choices([None] if key_type == pl.Null else keys, k=row_count)
        columns = {"k": pl.Series(block_keys).cast(key_type)}
        blocks.append(
            pl.DataFrame(columns | {"x": values / 4 if values.dtype.is_float() else values})
        )
    return blocks


def assert_statistics(rng, create_state, get_table, compute_expected):
    blocks = generate_blocks(rng)
    by = rng.choice([["k"], ["k"], []])
    groups = defaultdict(list)
    for block in blocks:
        for key, value in block.rows():
            groups[(key,) if by else ()].append(value)
    states = [create_state(block, by) for block in blocks]
    states = [rng.choice([state, merge([state])]) for state in states]
    accumulated, merged = get_table(accumulate_states(states)), get_table(merge(states))
    for table in (accumulated, merged):
        actual = {row[: len(by)]: row[len(by) :] for row in table.rows()}
        assert not by or len(table) == len(groups)
        for key, values in groups.items():
            assert_json_close(actual[key], compute_expected(values))
    assert accumulated.schema == merged.schema


def check_keyed_sums(rng):
    assert_statistics(
        rng,
        lambda block, by: KeyedSums.of(block, by, x="x", n=1),
        KeyedSums.totals,
        lambda values: (sum(values), len(values)),
    )


def check_summaries(rng):
    def compute_expected(values):
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return len(values), sum(values), deviation, min(values), max(values)

    assert_statistics(
        rng,
        lambda block, by: Summaries.from_block(block, "x", by),
        lambda state: state.build_table(["n", "sum", "std", "min", "max"]),
        compute_expected,
    )


def check_value_counts(rng):
    assert_statistics(
        rng,
        lambda block, by: ValueCounts.of(block, "x", by),
        lambda state: state.percentiles([0, 30, 100]),
        lambda values: (len(values), *np.percentile(values, [0, 30, 100]).tolist()),
    )


CHECKS = {check_keyed_sums: 80, check_summaries: 50, check_value_counts: 40}


@pytest.mark.parametrize(("check", "input_count"), CHECKS.items())
def test_random_inputs_match_reference(check, input_count):
    for seed in range(input_count):
        check(Random(seed))


def create_sums(key, value, dtype=None):
    return KeyedSums.of(
        pl.DataFrame({"k": [key], "x": pl.Series([value], dtype=dtype)}), "k", x="x"
    )


@pytest.mark.parametrize("combine", [accumulate_states, merge])
@pytest.mark.parametrize(("limit", "step"), [(2**63 - 1, 1), (-(2**63), -1)])
def test_integer_overflow_is_an_error(combine, limit, step):
    states = [create_sums("a", limit - step), create_sums("a", step), create_sums("b", step)]
    assert dict(combine(states).totals().rows()) == {"a": limit, "b": step}
    with pytest.raises(InputError, match="the sum of 'x' exceeds 64 bits"):
        combine([*states, create_sums("a", step)])


@pytest.mark.parametrize("combine", [accumulate_states, merge])
def test_unsigned_sum_does_not_wrap_around(combine):
    try:
        totals = combine([create_sums("a", 2**63, pl.UInt64)] * 2).totals()
    except InputError as error:
        assert "exceeds 64 bits" in str(error)
    else:
        assert totals.rows() == [("a", 2**64)]


@pytest.mark.parametrize("combine", [accumulate_states, merge])
def test_float_sums_are_compensated(combine):
    states = [create_sums("a", value) for value in (1e16, 1.0, 1.0, -1e16)]
    assert combine(states).totals().rows() == [("a", 2.0)]


@pytest.mark.parametrize("combine", [accumulate_states, merge])
def test_list_keys_are_grouped(combine):
    states = [create_sums([1], 1), create_sums([2], 10), create_sums([1], 100)]
    assert sorted(combine(states).totals().rows()) == [([1], 101), ([2], 10)]


@pytest.mark.parametrize("update_sizes", [[], [500], [500, 0, 700], [500, 30_000, 10]])
def test_updates_of_a_large_state_match_one_merge(update_sizes):
    rng = np.random.default_rng(1)

    def create_state(keys):
        block = pl.DataFrame({"key": keys, "value": rng.integers(-9, 9, len(keys))})
        block = block.with_columns(pl.col("key").cast(pl.String).replace("7", None))
        return KeyedSums.of(block, "key", total="value", count=1)

    states = [merge([create_state(np.arange(120_000))])]
    states += [create_state(rng.integers(0, 150_000, size)) for size in update_sizes]
    expected = pl.concat(state.rows for state in states).group_by("key").sum()
    assert accumulate_states(states).totals().sort("key").equals(expected.sort("key"))


def test_nested_states_are_accumulated_by_name():
    sums = create_sums("a", 1)
    states = [None, {"x": sums, "none": None}, {"y": {"z": sums}}, {"x": sums, "y": None}]
    total = accumulate_states(states)
    assert list(total) == list(merge(states)) and total["none"] is None
    assert total["x"].totals().rows() == [("a", 2)]
    assert total["y"]["z"].totals().rows() == [("a", 1)]
    assert accumulate_states([None]) is None and accumulate_states([{}]) == {}


@pytest.mark.parametrize("partial_count", [1, 2, 1100])
def test_partial_accumulator_keeps_every_state_and_split(partial_count):
    accumulator = PartialAccumulator()
    sums = create_sums("a", 1)
    for index in range(partial_count):
        state = {"sums": sums, "seen": BitSet.from_indexes(np.array([index]), partial_count)}
        accumulator.add_partial(PartialAggregate(state, splits=[(index, 1)]))
        if index == 1:  # More may be added after a total.
            assert len(accumulator.build_total().splits) == 2
    total = accumulator.build_total()
    assert total.state["sums"].totals().rows() == [("a", partial_count)]
    assert total.state["seen"].to_flags().all()
    assert total.splits == [(index, 1) for index in range(partial_count)]


test_bit_set_merge_laws = create_merge_laws_test(
    lambda block: BitSet.from_indexes(block["integer"].to_numpy() % 20 - 1, 19),
    lambda state: state.to_flags().tolist(),
)


@pytest.mark.parametrize("item_count", [0, 1, 8, 9])
def test_bit_set_ignores_negative_index_at_any_size(item_count):
    state = BitSet.from_indexes(np.array([-1, item_count - 1]), item_count)
    expected = [index == item_count - 1 for index in range(item_count)]
    assert merge([state, state]).to_flags().tolist() == expected
