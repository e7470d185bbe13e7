"""Variances under a design of strata and clusters, as R's `survey` package computes them.

Every estimate here is, to first order, a sum of per-record *scores*. Its variance comes from the
variation of the score totals between the primary sampling units (PSUs) of each stratum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.frames import SKIP_REASON_COLUMN
from foldstat.core.missing_values import is_missing_category
from foldstat.reducers.groups import Floats, Indexes, group_rows_by_keys
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.reducers.moments import Moments

STRATUM = make_internal_name("stratum")
PSU = make_internal_name("psu")  # A record with a null value here is a single-record PSU.
_PSU_SIZE = make_internal_name("psu size")


def add_design_columns(block: pl.DataFrame) -> pl.DataFrame:
    """Add STRATUM and PSU as nulls if absent, meaning one stratum and one PSU per record."""
    absent_columns = [name for name in (STRATUM, PSU) if name not in block.columns]
    return block.with_columns(
        pl.repeat(None, pl.len(), dtype=pl.Int8).alias(name) for name in absent_columns
    )


def drop_skipped_rows(block: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `block` whose SKIP_REASON_COLUMN is null, without that column."""
    is_used = block[SKIP_REASON_COLUMN].is_null()
    return (block if is_used.all() else block.filter(is_used)).drop(SKIP_REASON_COLUMN)


def count_sampling_units(block: pl.DataFrame) -> KeyedSums:
    """Return record counts by stratum and PSU. Skipped records still count in their stratum."""
    design = add_design_columns(block)
    # A skipped record may have a missing marker, which must count as a null does.
    text_columns = [name for name in (STRATUM, PSU) if design.schema[name] == pl.String]
    design = design.with_columns(
        pl.when(~is_missing_category(pl.col(name))).then(name) for name in text_columns
    )
    return KeyedSums.of(design, [STRATUM, PSU], **{_PSU_SIZE: 1})


def count_psus(units: KeyedSums, strata: pl.Series) -> Indexes:
    """Return the number of sampled PSUs in each of `strata`, given `count_sampling_units`."""
    psu_count = pl.when(pl.col(PSU).is_null()).then(_PSU_SIZE).otherwise(1).sum()
    counts = units.totals().group_by(STRATUM).agg(psu_count)
    joined = strata.to_frame(STRATUM).join(
        counts, STRATUM, "left", nulls_equal=True, maintain_order="left"
    )
    return np.asarray(joined[_PSU_SIZE].to_numpy())


def compute_stratum_factors(psu_counts: Indexes) -> tuple[Floats, Floats]:
    """Return a and b, such that a stratum adds a·(Σz² − b·(Σz)²) for its PSUs' score totals z.

    A stratum's only PSU is centred at 0, as the CDC does.
    """
    is_single = psu_counts == 1
    corrections = psu_counts / np.where(is_single, 1, psu_counts - 1)
    return corrections, np.where(is_single, 0, 1 / psu_counts)


def aggregate_scores_by_psu(
    block: pl.DataFrame, by: Sequence[str], scores: Floats
) -> dict[str, Any]:
    """Return the mergeable state of `scores`, which has a row for each row of `block`.

    Single-record PSUs are reduced to moments at once. Other PSUs keep a total each.
    """
    keys = add_design_columns(block)[[*by, STRATUM, PSU]]
    is_single = keys[PSU].is_null().to_numpy()
    names = [make_internal_name(f"score {index}") for index in range(scores.shape[1])]
    clustered = keys.filter(~is_single).hstack(
        pl.DataFrame(scores[~is_single], names, orient="row")
    )
    single_keys = keys.filter(is_single).drop(PSU)
    return {
        "single_record_psus": Moments.of_array(
            scores[is_single], single_keys, np.ones(len(single_keys))
        ),
        "psu_totals": KeyedSums.of(clustered, keys.columns, **{name: name for name in names}),
    }


@dataclass
class DesignVariance:
    """Score totals and their design-based covariance, with a row for each row of `keys`."""

    keys: pl.DataFrame
    total: Floats  # The sum of the scores.
    covariance: Floats  # The covariance of `total`.
    df: Indexes  # The number of PSUs minus the number of strata, among the records used.


def compute_design_variance(scores: dict[str, Any], units: KeyedSums | None) -> DesignVariance:
    """Return each group's design-based variance, from the merged state of its `scores`.

    `units` has the record counts of all sampled PSUs. If it is None, each group's records are
    treated as the entire sample.
    """
    psu_totals = scores["psu_totals"].totals()
    single_record_psus = scores["single_record_psus"]
    cell_columns = single_record_psus.keys.columns  # The group's keys, then STRATUM.
    psu_scores = psu_totals.drop(*cell_columns, PSU).to_numpy()
    psu_moments = Moments.of_array(psu_scores, psu_totals[cell_columns], np.ones(len(psu_totals)))
    cells = Moments.merge([single_record_psus, psu_moments])
    used_counts = cells.n
    psu_counts = cells.n if units is None else count_psus(units, cells.keys[STRATUM])
    corrections, centring_factors = compute_stratum_factors(psu_counts)
    # A stratum's unused PSUs score 0.
    mean_outer = cells.mean[:, :, None] * cells.mean[:, None, :]
    mean_weight = used_counts * (1 - used_counts * centring_factors)
    scatter = cells.scatter + mean_outer * mean_weight[:, None, None]
    variance = corrections[:, None, None] * scatter
    keys, order, starts = group_rows_by_keys(cells.keys.select(cell_columns[:-1]), len(used_counts))
    total, covariance, df = (
        np.add.reduceat(cell_values[order], starts)
        for cell_values in (cells.mean * used_counts[:, None], variance, used_counts - 1)
    )
    return DesignVariance(keys, total, covariance, df)
