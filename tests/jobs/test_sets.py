"""similarity, association-rules and recommend, against plain Python and published figures."""

import csv
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    load_reference_values,
    run_command,
)

from foldstat.jobs import similarity
from foldstat.jobs.base import baskets
from foldstat.stats.itemsets import apriori
from foldstat.stats.learning import collaborative_filtering

BASKETS = SAMPLES / "sets/baskets.txt"
RATINGS = SAMPLES / "sets/ratings.csv"


def convert_to_tuples(rows):
    return [tuple(row.values()) for row in rows]


def load_check_values(name):
    checks = load_reference_values("reference")
    return checks.get("checks", checks)[name]["values"]


@pytest.fixture(params=["default limits", "small limits"])
def batch_limits(request, monkeypatch):
    """Lower the batch limits to exercise the code that partitions large inputs."""
    if request.param == "small limits":
        monkeypatch.setattr("foldstat.stats.itemsets.baskets._BLOCK_BASKETS", 512)
        monkeypatch.setattr(baskets, "_MAX_PAIRS_PER_PASS", 15)
        monkeypatch.setattr(collaborative_filtering, "MAX_DENSE_CELLS", 500)


@pytest.fixture(params=["lines", "table"])
def input_options(request, tmp_path):
    """Return, by job name, the options and input path that read the sample baskets."""
    if request.param == "lines":
        return dict.fromkeys(["similarity", "association-rules"], f"--baskets {BASKETS}")
    rows = [f"{n},{item}" for n, items in enumerate(read_baskets()) for item in items] * 2
    random.Random(0).shuffle(rows)
    (path := tmp_path / "long.csv").write_text("\n".join(["order,item", *rows]))
    return {
        "similarity": f"{path} --by item --of order --block-bytes 20000",
        "association-rules": f"{path} --by order --of item --block-bytes 20000",
    }


def read_baskets():
    return [sorted(line.split(",")) for line in BASKETS.read_text().splitlines()]


def test_similarity_equals_python_sets(input_options, batch_limits):
    sets = defaultdict(set)
    for number, items in enumerate(read_baskets()):
        for item in items:
            sets[item].add(number)
    expected_rows = []
    for (a, x), (b, y) in itertools.combinations(sorted(sets.items()), 2):
        n = len(x & y)
        expected_rows.append((a, b, len(x), len(y), n, n / len(x | y), n / len(y), n / len(x)))
    expected_rows.sort(key=lambda row: -row[5])
    command = f"similarity {input_options['similarity']}"
    assert_json_close(convert_to_tuples(get_table_rows(command)), expected_rows)
    output = get_json_result(command, "--min-size", 500, "--min-jaccard", 0.2, "--top", 3)
    large_set_rows = [row for row in expected_rows if min(row[2:4]) >= 500]
    assert_json_close(
        convert_to_tuples(output["tables"]["similarities"]),
        [r for r in large_set_rows if r[5] >= 0.2][:3],
    )
    assert output["summary"]["overlapping_pairs"] == len(large_set_rows)


def test_rules_equal_brute_force_subset_counts(input_options, batch_limits):
    counts = Counter(
        subset
        for items in read_baskets()
        for size in range(1, len(items) + 1)
        for subset in itertools.combinations(items, size)
    )
    frequent = {subset: count for subset, count in counts.items() if count >= 6}
    expected_rules = {}
    for subset, count in frequent.items():
        for rhs in subset if len(subset) > 1 else ():
            lhs = tuple(item for item in subset if item != rhs)
            if (confidence := count / counts[lhs]) >= 0.5:
                lift = confidence / (counts[rhs,] / 2000)
                expected_rules[", ".join(lhs), rhs] = (count, count / 2000, confidence, lift)
    command = f"association-rules {input_options['association-rules']} --support 0.003"
    tables = get_json_result(command)["tables"]
    assert max(map(len, frequent)) >= 5
    assert {tuple(r["items"].split(", ")): r["count"] for r in tables["itemsets"]} == frequent
    rules = convert_to_tuples(tables["rules"])
    assert_json_close(
        sorted(rules), sorted((*rule, *metrics) for rule, metrics in expected_rules.items())
    )
    assert [rule[-1] for rule in rules] == sorted((rule[-1] for rule in rules), reverse=True)


def test_groceries_rules_match_reference():
    path = get_real_data_path("reference/groceries.txt")
    reference_values = load_check_values("groceries_rules")
    output = get_json_result("association-rules --baskets --support 0.01 --confidence 0.5", path)
    assert output["summary"] == {"baskets": 9835, "items": 169, "itemsets": 333, "rules": 15}
    assert (
        Counter(str(r["size"]) for r in output["tables"]["itemsets"])
        == reference_values["frequent_by_size"]
    )
    for actual, rule in zip(
        output["tables"]["rules"], reference_values["top_by_lift"], strict=False
    ):
        assert_json_close(
            {name: actual[name] for name in rule}, rule | {"lhs": ", ".join(rule["lhs"])}
        )
    pairs = {
        row[:2]: row[2:6] for row in convert_to_tuples(get_table_rows("similarity --baskets", path))
    }
    assert pairs["other vegetables", "whole milk"] == (1903, 2513, 736, reference_values["jaccard"])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (b"x^2,tea\nx^2,tea,x^2\ntea", ""),
        (b'\xef\xbb\xbfx^2 , tea,,\r\n\r\n"x^2","tea"\r\n,,,\r\ntea,,\r\n', ""),
        (b"x^2;tea\rtea;x^2\rtea\r", ""),
        (b"x^2  tea\ntea x^2 \ntea\n", "--separator space"),
        ("x^2\ttea\nx^2\ttea\ntea\n".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_basket_file_variants_are_parsed(data, options):
    output = get_json_result(f"association-rules --baskets {options}", stdin=data)
    assert convert_to_tuples(output["tables"]["itemsets"]) == [
        ("tea", 1, 3, 1.0),
        ("x^2", 1, 2, 2 / 3),
        ("tea, x^2", 2, 2, 2 / 3),
    ]


def test_quoted_item_may_contain_the_separator():
    rows = get_table_rows("similarity --baskets", stdin=b'"salt, fine", "9"" pie"\n')
    assert convert_to_tuples(rows)[0][:2] == ('9" pie', "salt, fine")


def test_support_threshold_is_inclusive():
    data = b"a,b\n" * 7 + b"c,\n" * 93  # In floats, 0.07 × 100 is above 7.
    assert len(get_table_rows("association-rules --baskets --support 0.07", stdin=data)) == 2


def test_exceeded_limits_are_reported(monkeypatch):
    command = f"association-rules --baskets {BASKETS}"
    assert "more than 2 items were not" in run_command(command, "--max-size", 2).err
    monkeypatch.setattr(apriori, "MAX_CANDIDATES", 10)
    assert "--max-size 2" in assert_command_fails(2, command)
    monkeypatch.setattr(similarity, "MAX_PAIRS", 10)
    assert "--min-jaccard" in assert_command_fails(2, "similarity --baskets", BASKETS)


@pytest.mark.parametrize(
    "command",
    [
        "similarity --baskets",
        "similarity --by a --of b",
        "association-rules --baskets",
        "association-rules --by a --of b",
        "recommend",
        "recommend --rating r --method user --for someone",
    ],
)
def test_empty_input_gives_no_rows(command):
    assert get_table_rows(command) == []


@pytest.mark.parametrize(
    ("status", "command", "data", "message"),
    [
        (2, "similarity", b"a,b\n1,2\n", "--by and --of"),
        (2, "similarity --baskets --by a", b"a,b\n", "a line is a basket"),
        (2, "similarity --baskets --names a", b"a,b\n", "does not apply"),
        (2, "association-rules --baskets --support 5", b"a,b\n", "0.05 for 5%"),
        (65, "association-rules --baskets", b"1 2 3\n", "--separator"),
        (65, "association-rules --baskets", b"a,b;c\n", "--separator"),
        (65, "association-rules --baskets", b"a,b\ncaf\xe9,b\n", "line 2: this is not UTF-8"),
        (65, "recommend", b"user,item,rating\na,b,1\na,c,good\n", "line 3"),
        (65, "recommend --similar-to z", b"user,item\na,b\n", "no item 'z'"),
        (65, "recommend --measure pearson", b"user,item\na,b\n", "no column 'rating'"),
    ],
)
def test_invalid_input_and_options_are_rejected(status, command, data, message):
    assert message in assert_command_fails(status, command, stdin=data)


def compute_similarity(x, y, measure):
    common_keys = sorted(x.keys() & y.keys())
    a, b = (np.array([ratings[key] for key in common_keys]) for ratings in (x, y))
    if not common_keys or (measure == "pearson" and not (np.ptp(a) and np.ptp(b))):
        return None
    if measure == "jaccard":
        return len(common_keys) / len(x.keys() | y.keys())
    a, b = (a - a.mean(), b - b.mean()) if measure == "pearson" else (a, b)
    return a @ b / math.sqrt((a @ a) * (b @ b)) if a.any() and b.any() else None


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["cosine", "pearson", "jaccard"])
@pytest.mark.parametrize("method", ["item", "user"])
def test_recommendations_equal_the_definition(method, measure, batch_limits, tmp_path):
    rows = list(csv.reader(RATINGS.read_text().splitlines()))[1:400]
    ratings = {(user, item): int(rating) - 1 for user, item, rating in rows}  # 0 is a valid rating.
    lines = [f"{user},{item},{rating}" for (user, item), rating in ratings.items()]
    (path := tmp_path / "r.csv").write_text("\n".join(["user,item,rating", *lines]))
    vectors = defaultdict(dict)
    for (user, item), rating in ratings.items():
        vectors[item if method == "item" else user][user if method == "item" else item] = rating
    similarities = {
        (a, b): compute_similarity(vectors[a], vectors[b], measure)
        for a in vectors
        for b in vectors
    }
    is_centred = method == "user" and measure != "jaccard"
    mean = {
        name: np.mean([*vector.values()]) if is_centred else 0.0 for name, vector in vectors.items()
    }
    expected_rows = []
    for user in sorted({user for user, _ in ratings}):
        scores = []
        for item in {item for _, item in ratings if (user, item) not in ratings}:
            subject, rater = (item, user) if method == "item" else (user, item)
            neighbours = [
                other
                for other in vectors
                if rater in vectors[other] and similarities[subject, other] is not None
            ]
            neighbours = sorted(
                neighbours, key=lambda other: (-round(similarities[subject, other], 12), other)
            )[:8]
            weight_sum = sum(abs(round(similarities[subject, other], 12)) for other in neighbours)
            weighted_sum = sum(
                similarities[subject, other] * (vectors[other][rater] - mean[other])
                for other in neighbours
            )
            if weight_sum:
                score = (
                    weight_sum
                    if measure == "jaccard"
                    else mean[subject] + weighted_sum / weight_sum
                )
                scores.append((-round(score, 10), item))
        ranked = enumerate(sorted(scores)[:4], 1)
        expected_rows += [
            (user, rank, item, -score, "neighbours") for rank, (score, item) in ranked
        ]
    command = f"recommend {path} --method {method} --measure {measure} --neighbours 8 --top 4"
    assert_json_close(convert_to_tuples(get_table_rows(command)), expected_rows)
    assert_json_close(
        convert_to_tuples(get_table_rows(command, "--for", "user007")),
        [r for r in expected_rows if r[0] == "user007"],
    )


def test_recommend_handles_new_users_duplicates_and_max_list():
    data = b"user,item,rating\na,x,1\na,x,3\na,y,5\na,z,1\nb,x,4\nb,y,4\nc,y,3\nc,,1\n"
    output = get_json_result("recommend --for new --top 2", stdin=data)
    assert convert_to_tuples(output["tables"]["recommendations"]) == [
        ("new", 1, "y", 4.0, "item mean"),
        ("new", 2, "x", 3.0, "item mean"),
    ]
    assert output["rows"]["skipped"] == {"missing": 1}
    capped = get_json_result("recommend --similar-to x --max-list 2", stdin=data)
    assert convert_to_tuples(capped["tables"]["similar"]) == [("x", "y", 1, 1.0)]
    assert capped["summary"]["capped_lists"] == 1
    assert len(get_table_rows("recommend --similar-to x --min-common 2", stdin=data)) == 1


def test_similarities_match_published_values():
    reference_values = load_check_values("ratings_similarity")
    for measure in ("cosine", "pearson"):
        command = f"recommend --similar-to 827 --top 2000 --measure {measure}"
        output = get_json_result(command, get_real_data_path("reference/ratings.csv"))
        pair = next(row for row in output["tables"]["similar"] if row["other"] == "260")
        assert_json_close(
            [pair["common"], pair["similarity"]],
            [reference_values["co_raters"], reference_values[measure]],
        )
    names = ["users", "items", "mean"]
    assert_json_close(
        [output["summary"][n] for n in names], [reference_values[n] for n in names], 1e-7
    )
    rows = get_table_rows(
        "recommend --similar-to SQL", get_real_data_path("reference/courserating.csv")
    )
    actual = {r["other"]: {"co_raters": r["common"], "cosine": r["similarity"]} for r in rows}
    assert_json_close(dict(sorted(actual.items())), load_check_values("courserating_similarity"))
