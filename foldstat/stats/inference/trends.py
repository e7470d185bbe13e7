"""Linear trends of yearly prevalences."""

import numpy as np
import polars as pl

from foldstat.core.key_index import index_groups
from foldstat.reducers.moments import Moments
from foldstat.stats.inference.distributions import compute_t_intervals, compute_t_p_values
from foldstat.stats.inference.domains import Domains, Scores


def fit_trend_lines(
    points: pl.DataFrame, keys: list[str], domains: Domains, scores: Scores, level: float
) -> pl.DataFrame:
    """Return the unweighted least-squares line of `prevalence` on `year` in each group of `keys`.

    `points` also has `mid_year`, which is constant in a group, and `domain`, its index in
    `domains`. In the result, `prevalence` is the fitted value at `mid_year`, and `change` is the
    slope. Its error comes from the `scores` of the prevalences, of which it is a combination.
    A statistic that a group has too few points for is null.
    """
    group_keys, (groups,) = index_groups([points], [*keys, "mid_year"])
    moments = Moments.of(points.hstack([pl.Series("line", groups)]), ["year", "prevalence"], "line")
    moments = moments.take(np.argsort(moments.keys["line"].to_numpy()))
    # The centred sums of squares and products, where x is the year and y the prevalence.
    (scatter_xx, scatter_xy), (_, scatter_yy) = moments.scatter.transpose(1, 2, 0)
    mean_years, mean_prevalences = moments.mean.T
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = scatter_xy / scatter_xx
        coefficients = (points["year"].to_numpy() - mean_years[groups]) / scatter_xx[groups]
        variances, df = domains.compute_combined_variances(
            scores, groups.astype(np.int64), points["domain"].to_numpy(), coefficients
        )
        std_errors = np.sqrt(variances)
        ci_low, ci_high = compute_t_intervals(slopes, std_errors, df - 1, level)
        residual_df = np.where(moments.n > 2, moments.n - 2, np.nan)
        residual_variances = (scatter_yy - slopes * scatter_xy).clip(0) / residual_df
        mid_years = group_keys["mid_year"].to_numpy()
        columns = {
            "years": moments.n,
            "first_year": moments.low[:, 0].astype(np.int64),
            "last_year": moments.high[:, 0].astype(np.int64),
            "mid_year": mid_years,
            "prevalence": mean_prevalences + slopes * (mid_years - mean_years),
            "change": slopes,
            "std_error": std_errors,
            "ci_low": ci_low,
            "ci_high": ci_high,
            "adj_r2": 1 - residual_variances / (scatter_yy / (moments.n - 1)),
            "p_value": compute_t_p_values(slopes, std_errors, df - 1),
        }
    return pl.DataFrame({**group_keys.drop("mid_year").to_dict(), **columns}, nan_to_null=True)
