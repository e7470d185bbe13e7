"""Compares the hash table with a dict. tests/fuzz/kernels.py runs each `check_*` too."""

import datetime as dt
import math
from decimal import Decimal
from random import Random

import numpy as np
import polars as pl
import pytest

from foldstat.core.key_index import KeyIndex, index_groups

TEXTS = [prefix * length for prefix in ("a", "é", "\0") for length in (0, 1, 4, 7, 8, 12, 13, 33)]
TEXTS += ["a" * index + "b" + "a" * (32 - index) for index in range(33)]
FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 1.5, -1.5, 2.0**-10]
TIMES = [dt.datetime(1969, 12, 31, 23), dt.datetime(1970, 1, 1), dt.datetime(2024, 10, 27, 4)]
VALUES = {
    pl.String(): TEXTS,
    pl.Categorical(): TEXTS,
    pl.Enum(["a", "b" * 20]): ["a", "b" * 20],
    pl.Boolean(): [False, True],
    pl.Null(): [None],
    pl.Float32(): FLOATS,
    pl.Float64(): [*FLOATS, 5e-324],
    pl.Date(): [time.date() for time in TIMES],
    pl.Time(): [time.time() for time in TIMES],
    pl.Datetime("ms"): TIMES,
    pl.Datetime("ns", "Europe/Paris"): [time.replace(tzinfo=dt.UTC) for time in TIMES],
    pl.Duration("us"): [time - TIMES[1] for time in TIMES],
}
for bits in (8, 16, 32, 64):
    VALUES[getattr(pl, f"Int{bits}")()] = [-(2 ** (bits - 1)), -1, 0, 1, 8, 2 ** (bits - 1) - 1]
    VALUES[getattr(pl, f"UInt{bits}")()] = [0, 1, 8, 2 ** (bits - 1), 2**bits - 1]


def generate_series(rng, dtype, row_count):
    """Return a series that may have nulls, an offset and several chunks."""
    pool = rng.choice([VALUES[dtype], VALUES[dtype][:3]])
    if rng.randrange(2):
        pool = [*pool, None]
    chunk_boundaries = sorted(rng.choices(range(row_count + 1), k=rng.choice([0, 0, 2])))
    chunks = []
    for length in np.diff([0, *chunk_boundaries, row_count]).tolist():
        offset = rng.choice([0, 3, 9])
        chunks.append(pl.Series(rng.choices(pool, k=offset + length), dtype=dtype)[offset:])
    series = pl.concat(chunks, rechunk=False)
    if dtype == pl.String and rng.random() < 0.3:  # Polars derives these views from longer ones.
        return series.str.slice(rng.randrange(2), rng.choice([3, 12, 13]))
    return series


def list_keys(frame):
    return [tuple("NaN" if value != value else value for value in row) for row in frame.rows()]


def check_key_index(rng, dtypes=None):
    dtypes = dtypes or rng.choices([*VALUES, *[pl.String()] * 9], k=rng.randint(1, 3))
    schema = {f"k{number}": dtype for number, dtype in enumerate(dtypes)}
    index = KeyIndex(schema)
    expected = {}
    for _ in range(4):
        row_count = rng.choice([0, 1, 20, 512, 513])
        frame = pl.DataFrame(
            {name: generate_series(rng, dtype, row_count) for name, dtype in schema.items()}
        )
        keys = list_keys(frame)
        assert index.lookup_keys(frame).tolist() == [expected.get(key, -1) for key in keys]
        groups = index.insert_keys(frame).tolist()
        assert groups == [expected.setdefault(*pair) for pair in zip(keys, groups, strict=True)]
        assert sorted(expected.values()) == list(range(len(index)))
        assert index.get_keys().schema == schema
        assert list_keys(index.get_keys()) == sorted(expected, key=expected.get)


def check_growth(rng, key_count=None, template=None):
    key_count = key_count or rng.choice([1000, 5000, 20_000, 150_000])
    template = template or rng.choice(["integer", "pair", "{}", "a long prefix {}"])
    generator = np.random.default_rng(rng.getrandbits(32))
    distinct = pl.Series("k", generator.choice(10**12, 2 * key_count, replace=False)).to_frame()
    if template == "pair":
        distinct = distinct.select(parity=pl.col("k") % 2, k=pl.col("k") // 2)
    elif template != "integer":
        distinct = distinct.select(k=pl.format(template, "k"))
    present, absent = distinct[:key_count], distinct[key_count:]
    index = KeyIndex(dict(distinct.schema))
    frame = pl.concat([present[generator.integers(key_count, size=key_count // 2)], present])
    groups = index.insert_keys(frame)
    assert len(index) == key_count
    assert index.get_keys()[groups].equals(frame)
    assert (index.lookup_keys(frame) == groups).all()
    assert (index.lookup_keys(absent) == -1).all()


CHECKS = {check_key_index: 40, check_growth: 3}


@pytest.mark.parametrize(("check", "input_count"), CHECKS.items())
def test_key_index_matches_dict_on_random_inputs(check, input_count):
    for seed in range(input_count):
        check(Random(seed))


@pytest.mark.parametrize("dtype", VALUES, ids=str)
def test_key_index_matches_dict_for_each_dtype(dtype):
    assert KeyIndex.is_supported_dtype(dtype)
    for seed in range(3):
        check_key_index(Random(seed), [dtype])


@pytest.mark.parametrize("template", ["integer", "pair", "{}", "a long prefix {}"])
def test_colliding_hashes_get_distinct_groups(template):
    """Among 300,000 random keys, about 10 pairs share the 32 bits of hash that a slot holds."""
    check_growth(Random(0), 300_000, template)


def test_keys_are_unchanged_by_later_insertions():
    index = KeyIndex({"k": pl.String()})
    index.insert_keys(pl.DataFrame({"k": ["x" * 20, "y"]}))
    keys = index.get_keys()
    index.insert_keys(pl.DataFrame({"k": [f"{number:030}" for number in range(20_000)]}))
    assert keys["k"].to_list() == ["x" * 20, "y"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pl.Series([-1, 2], dtype=pl.Int32), pl.Series([2, 2**40, -1])),
        (pl.Series([1, 2]), pl.Series([2.0, 2.5])),
        (pl.Series([None]), pl.Series(["a", None])),
        (pl.Series([-1, 1]), pl.Series([2**64 - 1, 1], dtype=pl.UInt64)),
        (pl.Series([[1], [1, 2], None]), pl.Series([[1, 2], []])),
        (pl.Series([Decimal("1.5")]), pl.Series([Decimal("1.50"), Decimal("0.25")])),
        (pl.Series([b"a", b"\xff"]), pl.Series([b"\xff", None])),
    ],
)
def test_index_groups_handles_mixed_or_unsupported_types(first, second):
    keys, groups = index_groups([first.to_frame("k"), second.to_frame("k")], ["k"])
    assert keys["k"].n_unique() == len(keys)
    assert keys["k"][np.concatenate(groups)].to_list() == first.to_list() + second.to_list()


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Int64])
@pytest.mark.parametrize("stride", [1, -3, 1 << 16, 1 << 48])
def test_long_integer_columns_are_indexed_through_the_direct_cache(dtype, stride):
    generator = np.random.default_rng(5)
    index = KeyIndex({"k": dtype()})
    for key_count in (300, 20_000, 200_000):
        keys = pl.Series("k", generator.integers(0, key_count, 150_000) * stride)
        keys = keys.cast(dtype, wrap_numerical=True)
        groups = index.insert_keys(keys.to_frame())
        assert index.get_keys()["k"].gather(groups).equals(keys)
    assert index.get_keys()["k"].is_unique().all()
