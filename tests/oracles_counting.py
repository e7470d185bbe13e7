"""A numpy reference implementation of brfss-risk, for the synthetic and the real survey."""

import math

import numpy as np
from pytest import approx

PROFILE_COLUMNS = ["age_group", "income", "education", "bmi"]


def parse_survey_fields(lines, field_spans):
    """Return each field's raw codes; `field_spans` maps a name to its 1-based start and width."""

    def parse_field(start, width):
        return np.array(
            [float(line[start - 1 : start - 1 + width].strip() or "nan") for line in lines]
        )

    return {
        name: parse_field(*field_spans[name])
        for name in [*PROFILE_COLUMNS, "state", "diabetes", "weight"]
    }


def assert_risks_match_definition(output, fields, min_records, is_weighted):
    max_valid_codes = {"age_group": 13, "income": 8, "education": 6, "bmi": 9999, "diabetes": 4}
    is_valid = np.all(
        [fields[name] <= max_code for name, max_code in max_valid_codes.items()], axis=0
    )
    valid_fields = {name: codes[is_valid] for name, codes in fields.items()}
    valid_fields["bmi"] = np.clip((valid_fields["bmi"] + 100) // 200 * 2, 18, 60)
    is_case = valid_fields["diabetes"] == 1
    weight = valid_fields["weight"] if is_weighted else np.ones(len(is_case))
    record_profiles = np.column_stack([valid_fields[name] for name in PROFILE_COLUMNS])
    profiles, profile_indices, record_counts = np.unique(
        record_profiles, axis=0, return_inverse=True, return_counts=True
    )
    terms = [np.ones(len(weight)), is_case, weight, weight * is_case]
    sums = np.column_stack([np.bincount(profile_indices, term) for term in terms])
    sums_by_profile = dict(zip(map(tuple, profiles), sums, strict=True))
    risks = {}
    large_profiles = profiles[record_counts >= min_records]
    large_sums = sums[record_counts >= min_records]
    assert 0 < len(large_profiles) < len(profiles)
    for row in output["tables"]["profiles"]:
        profile = tuple(row[name] for name in PROFILE_COLUMNS)
        pooled_sums = sums_by_profile.get(profile, np.zeros(4))
        assert [row["n"], row["cases"]] == list(pooled_sums[:2])
        if pooled_sums[0] < min_records:
            distances = np.abs(large_profiles - profile).sum(axis=1)
            pooled_sums = pooled_sums + large_sums[distances == distances.min()].sum(axis=0)
        risks[profile] = pooled_sums[3] / pooled_sums[2]
        assert row["pooled_n"] == pooled_sums[0]
        assert math.isclose(row["risk"], risks[profile], rel_tol=1e-9)
    assert len(risks) == math.prod(len(set(column)) for column in profiles.T)
    risk = np.array([risks[profile] for profile in sums_by_profile])[profile_indices]
    assert len(output["tables"]["thresholds"]) == 99
    for percent, row in enumerate(output["tables"]["thresholds"], 1):
        is_correct = (risk > percent / 100) == is_case
        expected = [
            np.average(is_correct, weights=weight * is_in_class)
            for is_in_class in (is_case, ~is_case)
        ]
        assert list(row.values()) == approx([percent / 100, *expected], 1e-9)
        assert max(row.values()) <= 1
