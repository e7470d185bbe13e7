import numpy as np
import polars as pl

from foldstat.stats.inference import risk_profiles


def test_small_profile_is_pooled_with_all_nearest_large_profiles():
    # Profile 0 is at distance 1 from profiles 1 and 2, and at distance 2 from profile 3.
    profiles = pl.DataFrame({"age": [1, 2, 1, 2], "race": ["a", "a", "b", "b"]})
    coordinates = risk_profiles.encode_profiles(profiles)
    sums = np.array([[1.0], [10], [100], [1000]])
    actual = risk_profiles.pool_small_profiles(coordinates, sums, sums[:, 0] >= 10)
    assert actual[:, 0].tolist() == [111, 10, 100, 1000]


def test_risk_equal_to_threshold_is_negative():
    risks = np.array([0.2, 0.6])
    table = risk_profiles.build_threshold_table(risks, np.array([2.0, 6]), np.array([6.0, 4]))
    assert table.filter(threshold=0.19).row(0) == (0.19, 1.0, 0.0)
    assert table.filter(threshold=0.2).row(0) == (0.2, 0.75, 0.6)
