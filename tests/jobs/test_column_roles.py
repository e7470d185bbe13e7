"""Missing markers, codes and IDs in each role of a column; exact keys and quotients."""

import polars as pl
import pytest
from helpers import assert_command_fails, get_json_result, get_table_rows, run_command

# `{0}` is the cell under test.
SUBJECTS = "y,x,c,s\n1,1,a,p\n3,2,a,p\n2,3,b,p\n5,4,b,p\n4,5,c,p\n7,6,c,p\n6,8,{0},p\n"
RATINGS = "user,item\nu,a\nu,b\nv,a\nv,c\nw,b\n{0},a\n{0},c\nw,{0}\n"
CODES = b"y,x\n10,005\n21,010\n29,015\n40,020\n"
PATIENTS = b"patient_id,y,x,z\n1,1,1,3\n2,3,2,1\n3,2,3,4\n4,5,4,1\n5,4,5,5\n6,7,6,9\n"
LARGE_IDS = [4000000000000000001, 4000000000000000002, 4000000000000000003]


@pytest.mark.parametrize(
    ("command", "template"),
    [
        ("regression --formula 'y ~ x' --cluster c", SUBJECTS),
        ("regression --formula 'y ~ x' --strata s --psu c", SUBJECTS + ",1,{0},p\n,2,{0},p\n"),
        ("cluster --by c -k 2", SUBJECTS),
        ("naive-bayes --target c --of s", SUBJECTS),
        ("naive-bayes --target y --of s --by c", SUBJECTS),
        ("recommend", RATINGS),
        ("association-rules --by user --of item", RATINGS),
        ("similarity --by user --of item", RATINGS),
        ("association-rules --baskets", "a,b,{0}\na,{0},{0}\na,b,c\n"),
    ],
)
def test_missing_marker_equals_empty_cell(command, template):
    command += " --max-rejects 1"
    actual = get_json_result(command, stdin=template.format("NA").encode())
    expected = get_json_result(command, stdin=template.format("").encode())
    assert actual["rows"] == expected["rows"]
    assert actual["rows"]["used"] < actual["rows"]["read"] or "--baskets" in command
    for name, rows in expected["tables"].items():
        assert actual["tables"][name] == [pytest.approx(row) for row in rows]


def test_missing_series_keys_are_one_series():
    table = b"t,v,k\n1,1,a\n2,2,a\n1,3,NA\n2,4,\n3,5,null\n"
    rows = get_table_rows("forecast --time t --of v --by k --method mean --horizon 1", stdin=table)
    assert [(row["k"], row["forecast"]) for row in rows] == [("a", 1.5), (None, 4)]


def test_missing_marker_is_no_stratum():
    command = "prevalence --of 'y > 2' --strata c"
    assert "c is missing" in assert_command_fails(65, command, stdin=SUBJECTS.format("NA").encode())


def test_missing_marker_is_no_test_class(tmp_path):
    (tmp_path / "test.csv").write_text("c,text\na,red\nNA,blue\n")
    command = "naive-bayes --target c --of text --test"
    result = get_json_result(command, tmp_path / "test.csv", stdin=b"c,text\na,red\nb,blue\n")
    assert (result["summary"]["test_n"], result["summary"]["accuracy"]) == (1, 1)


@pytest.mark.parametrize(
    "command",
    [
        "regression --formula 'y ~ x'",
        "regression --formula 'y ~ .'",
        "glm --family poisson --formula 'y ~ x'",
        "knn --formula 'y ~ x' -k 1 --leave-one-out",
        "knn --formula 'x ~ y' -k 1 --leave-one-out",
    ],
)
def test_zero_padded_numbers_need_a_type(command):
    assert "write C(x) for categories or I(x)" in assert_command_fails(2, command, stdin=CODES)


@pytest.mark.parametrize("formula", ["y ~ I(x)", "y ~ . - x + I(x)"])
def test_zero_padded_numbers_as_number(formula):
    _, slope = get_table_rows("regression --formula", formula, stdin=CODES)
    assert slope["estimate"] == pytest.approx(1.96)


def test_zero_padded_numbers_as_factor():
    assert len(get_table_rows("regression --formula 'y ~ . - x + C(x)'", stdin=CODES)) == 4


def test_evaluate_needs_a_type_for_zero_padded_numbers():
    command = "evaluate --actual x --predicted y"
    assert "--classes or --numbers" in assert_command_fails(2, command, stdin=CODES)
    assert get_table_rows(command, "--numbers", stdin=CODES)[0]["me"] == -12.5
    assert get_table_rows(command, "--classes", stdin=CODES)[0]["accuracy"] == 0


@pytest.mark.parametrize(
    "file_name", ["patients.csv", pytest.param("patients.parquet", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("default_command", "explicit_command"),
    [
        ("regression --formula 'y ~ .'", "regression --formula 'y ~ x + z'"),
        ("regression --formula 'y ~ .'", "regression --formula 'y ~ . - patient_id'"),
        (
            "knn -k 1 --leave-one-out --formula 'y ~ .'",
            "knn -k 1 --leave-one-out --formula 'y~x+z'",
        ),
        ("correlation", "correlation --vars y,x,z"),
        ("pca", "pca --vars y,x,z"),
        ("kmeans -k 2", "kmeans -k 2 --vars y,x,z"),
        ("cluster -k 2", "cluster -k 2 --vars y,x,z"),
    ],
)
def test_default_columns_omit_ids(tmp_path, file_name, default_command, explicit_command):
    patients = pl.read_csv(PATIENTS)
    patients.write_csv(tmp_path / "patients.csv")
    patients.write_parquet(tmp_path / "patients.parquet")
    actual = run_command(default_command, tmp_path / file_name)
    expected = run_command(explicit_command, tmp_path / file_name)
    assert (actual.status, actual.out) == (0, expected.out)
    assert "IDs or codes: patient_id." in actual.err
    assert "patient_id" not in expected.err


def test_subtracted_column_is_resolved():
    rows = get_table_rows("regression --formula 'y ~ . - Z'", stdin=PATIENTS)
    assert [row["term"] for row in rows] == ["Intercept", "x"]
    message = assert_command_fails(65, "regression --formula 'y ~ . - zz'", stdin=PATIENTS)
    assert "no column 'zz'" in message


@pytest.mark.parametrize(
    ("term", "expected_values"),
    [("I(x / 100 <= 0.35)", [1, 0, 0, 0]), ("I(x % 49 == 0)", [0, 1, 0, 1])],
)
def test_formula_divides_exactly(term, expected_values):
    table = pl.DataFrame({"y": expected_values, "x": [35, 49, 57, 98]}).write_csv().encode()
    rows = get_table_rows("regression --formula", f"y ~ {term}", stdin=table)
    assert [row["estimate"] for row in rows] == pytest.approx([0, 1])


def test_formula_compares_large_integer_as_text():
    table = pl.DataFrame({"y": [1, 0, 0], "k": LARGE_IDS}).write_csv().encode()
    command = "regression --formula"
    message = assert_command_fails(2, command, f"y ~ I(k == {LARGE_IDS[0]})", stdin=table)
    assert f"== '{LARGE_IDS[0]}'" in message
    rows = get_table_rows(command, f"y ~ I(k == '{LARGE_IDS[0]}')", stdin=table)
    assert [row["estimate"] for row in rows] == pytest.approx([0, 1])


def test_shares_are_correctly_rounded():
    lines = b"a,b\n" * 35 + b"c\n" * 65
    assert get_table_rows("association-rules --baskets", stdin=lines)[0]["support"] == 0.35
    assert get_table_rows("terms", stdin=b"a\n" * 35 + b"b\n" * 65)[1]["share"] == 0.35
    values = b"v\n" + b"1\n" * 35 + b"2\n" * 65
    assert get_table_rows("histogram --of v --edges 0,1,2", stdin=values)[0]["share"] == 0.35


def test_first_bin_starts_at_a_minimum_that_is_a_multiple_of_the_width():
    rows = get_table_rows("histogram --of v --width 0.1", stdin=b"v\n0.3\n0.5\n")
    assert [(row["low"], row["n"]) for row in rows] == [(0.3, 1), (0.4, 1)]


@pytest.mark.parametrize(
    "writer", ["write_parquet", pytest.param("write_ndjson", marks=pytest.mark.slow)]
)
def test_large_integer_keys_stay_exact(tmp_path, writer):
    first, second, third = LARGE_IDS
    path, model_path = tmp_path / "ratings", tmp_path / "model.json"
    columns = {"user": [first, first, second, second], "item": [first, second, first, third]}
    getattr(pl.DataFrame(columns | {"v": [1, 2, 3, 5]}), writer)(path)
    assert len(get_table_rows("join --on user", path, path)) == 8
    (row,) = get_table_rows(f"recommend --for {first}", path)
    assert (row["user"], row["item"]) == (str(first), str(third))
    (row,) = get_table_rows("similarity --by user --of item", path)
    assert (row["a"], row["b"], row["both"]) == (str(first), str(second), 1)
    rules = get_table_rows("association-rules --by user --of item --confidence 1", path)
    assert {rule["lhs"] for rule in rules} == {str(second), str(third)}
    get_json_result("regression --formula 'v ~ C(user)' --save", model_path, path)
    predictions = get_table_rows("predict", model_path, path)
    assert [int(row["item"]) for row in predictions] == columns["item"]
    assert [row["prediction"] for row in predictions] == pytest.approx([1.5, 1.5, 4, 4])
