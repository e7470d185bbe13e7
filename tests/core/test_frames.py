"""Compares the radix sort with `sorted`. tests/fuzz/kernels.py runs each `check_*` too."""

import datetime as dt
import math
from decimal import Decimal
from random import Random

import polars as pl
import pytest

from foldstat.core.frames import argsort_rows, map_distinct, sort_by_keys

FLOATS = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf, 5e-324, -5e-324]


def generate_text(rng):
    prefix = "p" * rng.choice([0, 0, 6, 7, 8, 12, 14, 40])
    return prefix + "".join(rng.choices("\0abé\uffff\U00010000", k=rng.randrange(4)))


GENERATORS = {
    pl.String(): generate_text,
    pl.Categorical(): generate_text,
    pl.Int64(): lambda rng: rng.randrange(-(2**63), 2**63) >> rng.choice([0, 30, 55, 62]),
    pl.UInt64(): lambda rng: rng.getrandbits(rng.choice([2, 9, 64])),
    pl.Int32(): lambda rng: rng.randrange(-(2**31), 2**31),
    pl.Int8(): lambda rng: rng.randrange(-128, 128),
    pl.Int128(): lambda rng: rng.randrange(-(2**100), 2**100),
    pl.Float64(): lambda rng: rng.choice([rng.choice(FLOATS), rng.gauss()]),
    pl.Float32(): lambda rng: rng.choice([rng.choice(FLOATS), rng.gauss()]),
    pl.Boolean(): lambda rng: rng.random() < 0.5,
    pl.Date(): lambda rng: dt.date(1970, 1, 1) + dt.timedelta(rng.randint(-999, 999)),
    pl.Decimal(9, 2): lambda rng: Decimal(rng.randint(-999, 999)) / 100,
    pl.Null(): lambda rng: None,
}


def generate_series(rng, dtype, row_count):
    """Return a series that may have ties, nulls, an offset and two chunks."""
    pool = [GENERATORS[dtype](rng) for _ in range(rng.choice([1, 4, 300]))]
    values = rng.choices(pool + [None] * rng.choice([0, 0, 3]), k=row_count + 3)
    split_index = rng.choice([0, rng.randrange(len(values))])
    chunks = [
        pl.Series(chunk, dtype=dtype)
        for chunk in (values[:split_index], values[split_index:])
        if chunk
    ]
    return pl.concat(chunks, rechunk=False)[3:]


def get_sort_key(value):
    """Order values before NaN, and NaN before null."""
    return (2,) if value is None else (1,) if value != value else (0, value)


def check_argsort(rng, dtypes=None):
    dtypes = dtypes or rng.choices([*GENERATORS, *[pl.String()] * 6], k=rng.randint(1, 3))
    row_count = rng.choice([0, 1, 2, 32, 33, 300, 1500])
    columns = [generate_series(rng, dtype, row_count) for dtype in dtypes]
    keys = list(zip(*(map(get_sort_key, column.to_list()) for column in columns), strict=True))
    assert argsort_rows(columns).tolist() == sorted(range(row_count), key=keys.__getitem__)


CHECKS = {check_argsort: 80}


@pytest.mark.parametrize(("check", "input_count"), CHECKS.items())
def test_argsort_matches_sorted_on_random_inputs(check, input_count):
    for seed in range(input_count):
        check(Random(seed))


@pytest.mark.parametrize("dtype", GENERATORS, ids=str)
def test_argsort_matches_sorted_for_each_dtype(dtype):
    for seed in range(8):
        check_argsort(Random(seed), [dtype])


def test_long_common_prefixes_do_not_overflow_the_stack():
    texts = ["x" * 2_000_000 + suffix for suffix in "bab"] + ["x" * 7 * n for n in range(600)] * 2
    expected = sorted(range(len(texts)), key=texts.__getitem__)
    assert argsort_rows([pl.Series(texts)]).tolist() == expected


@pytest.mark.parametrize("row_count", [0, 500, 10_000])
@pytest.mark.parametrize("integer_column_count", [0, 7])  # The ranks of 7 exceed 64 bits.
def test_sorted_by_keys_orders_numbers_in_text(row_count, integer_column_count):
    rng = Random(0)
    ordered_texts = ["-3", "02", "2", "2.0", "10", "1e2", "A", "a", None]
    ranks = [rng.randrange(len(ordered_texts)) for _ in range(row_count)]
    integers = [rng.choices(range(-400, 400), k=row_count) for _ in range(integer_column_count)]
    table = pl.DataFrame(
        {
            "constant": pl.Series([1] * row_count, dtype=pl.Int64),
            "text": pl.Series([ordered_texts[rank] for rank in ranks], dtype=pl.String),
            **{f"k{n}": pl.Series(column, dtype=pl.Int64) for n, column in enumerate(integers)},
        }
    )
    keys = list(zip(ranks, *integers, strict=True))
    actual = sort_by_keys(table.with_row_index(), table.columns)["index"].to_list()
    assert actual == sorted(range(row_count), key=keys.__getitem__)


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([-2, 0, 1] * 20, dtype=pl.Int32),
        pl.Series([2**63 - 1, 2**63 - 2] * 20),
        pl.Series([-(2**63), 2**63 - 1, None]),
        pl.Series(["a" * 20, None, "", "a" * 20]),
        pl.Series([], dtype=pl.String),
    ],
)
def test_map_distinct_equals_mapping_every_value(values):
    def convert_values(series):
        return series.cast(pl.String).fill_null("null") + "!"

    assert map_distinct(values, convert_values).to_list() == convert_values(values).to_list()
