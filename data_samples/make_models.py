"""Write tables/policies.csv, synthetic insurance policies for the regression and glm examples.

The saved models in models/policies_*.json are not rewritten: they test that old files still load.
"""

from pathlib import Path

import numpy as np
import polars as pl

ROW_COUNT = 1500


def generate_policies() -> pl.DataFrame:
    rng = np.random.default_rng(7)
    branch = rng.integers(0, 40, ROW_COUNT)
    region = rng.choice(["east", "north", "west"], ROW_COUNT, p=[0.5, 0.3, 0.2])
    age = rng.integers(18, 80, ROW_COUNT)
    years = rng.uniform(0.5, 3, ROW_COUNT).round(2)
    score = rng.normal(size=ROW_COUNT).round(3)
    confounder = rng.normal(size=ROW_COUNT)
    scaled_age = (age - 50) / 20
    is_west = region == "west"
    offered = 0.5 * scaled_age + 0.7 * score + confounder > 0.2
    log_odds = -0.3 + 0.6 * scaled_age - 0.5 * is_west + offered * (0.7 + 0.6 * score)
    rate = years * np.exp(0.3 - 0.3 * scaled_age + 0.4 * is_west) * rng.gamma(2.5, 0.4, ROW_COUNT)
    is_structural_zero = rng.random(ROW_COUNT) < 1 / (1 + np.exp(0.8 - score))
    is_frequent_caller = rng.random(ROW_COUNT) < 0.3
    noise = 30 * confounder + rng.normal(0, 40 + 15 * is_west) + rng.normal(0, 15, 40)[branch]
    return pl.DataFrame(
        {
            "district": branch % 5,
            "branch": branch,
            "weight": rng.uniform(0.5, 4, ROW_COUNT).round(1),
            "region": region,
            "age": age,
            "score": score,
            "years": years,
            "offered": offered.astype(int),
            "renewed": (rng.logistic(size=ROW_COUNT) < log_odds).astype(int),
            "claims": rng.poisson(rate) * ~is_structural_zero,
            "calls": rng.poisson(
                np.exp(np.where(is_frequent_caller, 2 - 0.2 * scaled_age, 0.2 + 0.4 * scaled_age))
            ),
            "spend": (400 + 50 * scaled_age + 60 * is_west + 25 * offered + noise).round(2),
        }
    )


if __name__ == "__main__":
    generate_policies().write_csv(Path(__file__).parent / "tables" / "policies.csv")
