"""Formulas on a source that declares nominal codes. A mock declares them for a CSV table."""

import pytest
from helpers import assert_command_fails, get_json_result, get_table_rows

from foldstat.core.errors import UsageError
from foldstat.mappers.formats.csv_table import CsvTable

LABELS = {"status": {"1": "Daily", "2": "Former", "3": "Never"}, "y": {"0": "No", "1": "Yes"}}
DATA = b"y,status,x\n" + "".join(f"{i % 5 // 3},{i % 3 + 1},{i % 7}\n" for i in range(60)).encode()


@pytest.fixture(autouse=True)
def declare_codes(monkeypatch):
    def validate_literal(self, name, value, is_negated):
        if name in LABELS and f"{value:g}" not in LABELS[name]:
            raise UsageError(f"{name} is never {value:g}, negated {is_negated}")

    monkeypatch.setattr(CsvTable, "is_nominal", lambda self, name: name in LABELS)
    monkeypatch.setattr(CsvTable, "get_value_labels", lambda self, name: LABELS.get(name, {}))
    monkeypatch.setattr(CsvTable, "validate_literal", validate_literal)


def list_terms(formula):
    return [row["term"] for row in get_table_rows("regression --formula", formula, stdin=DATA)]


def test_a_bare_nominal_column_is_a_factor():
    assert list_terms("y ~ STATUS") == ["Intercept", "status[2]", "status[3]"]
    assert list_terms("y ~ .") == ["Intercept", "status[2]", "status[3]", "x"]
    assert list_terms("y ~ I(status)") == ["Intercept", "I(status)"]


def test_a_nominal_response_is_refused_or_a_class():
    message = assert_command_fails(2, "regression --formula 'status ~ x'", stdin=DATA)
    assert "I(status == CODE)" in message
    command = "knn -k 3 --holdout 0.3 --formula"
    output = get_json_result(command, "status ~ x + y", stdin=DATA)
    assert (
        output["tables"] == get_json_result(command, "C(status) ~ x + C(y)", stdin=DATA)["tables"]
    )


@pytest.mark.parametrize(
    ("test", "is_negated"),
    [("status == 9", False), ("9 != status", True), ("status not in [1, 9]", True)],
)
def test_literals_are_validated(test, is_negated):
    message = assert_command_fails(2, "regression --formula", f"x ~ I({test})", stdin=DATA)
    assert f"status is never 9, negated {is_negated}" in message


def test_membership_equals_comparison():
    tests = ["status < 3", "status in [1, 2]", "status not in (3,)"]
    rows = [get_table_rows("regression --formula", f"x ~ I({test})", stdin=DATA) for test in tests]
    assert len({slope["estimate"] for _, slope in rows}) == 1


def test_tables_have_value_labels():
    output = get_json_result("glm --family logit --formula y~status --margins status", stdin=DATA)
    for name in ("publication", "margins"):
        assert [row["label"] for row in output["tables"][name]] == ["Daily", "Former", "Never"]
