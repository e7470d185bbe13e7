import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from laws import create_merge_laws_test

from foldstat.core import wire
from foldstat.reducers.lagged_products import LaggedProducts
from foldstat.reducers.sums import Sums

test_sums_merge_laws = create_merge_laws_test(
    lambda rows: Sums({"x": rows["x"].to_numpy().sum(), "both": rows["x", "y"].to_numpy().sum(0)}),
    lambda state: [float(state.totals["x"]), state.totals["both"].tolist()],
)


@given(st.lists(st.lists(st.integers(-9, 9), max_size=7), min_size=2, max_size=6), st.randoms())
def test_lagged_products_are_independent_of_splits_and_merge_order(segments, random):
    """The shared merge laws do not apply to a state that depends on the order of rows."""
    values = [value for segment in segments for value in segment]
    states = [
        LaggedProducts.from_segment(np.array(segment, float), start, lags=4)
        for start, segment in enumerate(segments)
    ]
    first, *rest = wire.decode(wire.encode(random.sample(states, len(states))))
    expected = [sum(a * b for a, b in zip(values, values[lag:], strict=False)) for lag in range(5)]
    assert (
        LaggedProducts.merge([LaggedProducts.merge(rest), first]).compute_products().tolist()
        == expected
    )
