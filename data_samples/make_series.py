"""Write the sample tables for forecast, acf and volatility. All data is synthetic."""

import datetime
import math
import random

from make_counting import write_table

# Each site's initial level, monthly growth and peak month.
SITES = {"aquarium": (5200, 18, 7), "museum": (3100, -6, 1), "observatory": (900, 9, 10)}


def write_visits(rng):
    rows = []
    for step in range(72):
        month = datetime.date(2019 + step // 12, step % 12 + 1, 1)
        for site, (level, growth, peak) in SITES.items():
            season = 1 + 0.2 * math.cos(2 * math.pi * (month.month - peak) / 12)
            rows.append([month, site, round((level + growth * step) * season * rng.gauss(1, 0.03))])
    write_table("visits.csv", ["month", "site", "visits"], rows)


def write_prices(rng):
    """Write weekday closing prices, whose returns in percent follow GARCH(1,1)."""
    days = (datetime.date(2021, 1, 4) + datetime.timedelta(day) for day in range(1050))
    close = 100.0
    variance = 1.0
    rows = []
    for day in (day for day in days if day.weekday() < 5):
        shock = rng.gauss(0, math.sqrt(variance))
        variance = 0.05 + 0.15 * shock**2 + 0.8 * variance
        close *= 1 + (0.03 + shock) / 100
        rows.append([day, f"{close:.2f}", f"{0.03 + shock:.4f}"])
    write_table("prices.csv", ["date", "close", "return"], rows)


if __name__ == "__main__":
    for write_sample in (write_visits, write_prices):
        write_sample(random.Random(8))
