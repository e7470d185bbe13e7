"""Generated SQL in --where, --of and --derive, against DuckDB, on rows with nulls."""

import math
from random import Random

import duckdb
import pytest
from helpers import get_table_rows

ROW_COUNT = 60
BASE = 4_000_000_000_000_000_000
COLUMN_TYPES = {
    "row": "BIGINT",
    "i": "HUGEINT",
    "j": "HUGEINT",
    "big": "HUGEINT",
    "x": "DOUBLE",
    "word": "VARCHAR",
    "start": "DATE",
    "stop": "DATE",
    "clock": "TIME",
    "ok": "BOOLEAN",
}


class SqlGenerator:
    """Returns pairs of texts: foldstat's SQL, and DuckDB's with the same meaning.

    They differ only where DuckDB would divide by zero, or take a literal for a DECIMAL.
    """

    def __init__(self, seed):
        self.random = Random(seed)

    def fill_template(self, templates, depth):
        template = self.random.choice(templates)
        own, oracle = template if isinstance(template, tuple) else (template, template)
        makers = {"I": self.make_integer, "N": self.make_number, "C": self.make_condition}
        parts = {
            f"{kind}{index}": maker(depth - 1)
            for kind, maker in makers.items()
            for index in (1, 2)
            if f"{{{kind}{index}}}" in own
        }
        return tuple(
            f"({text.format_map({name: pair[side] for name, pair in parts.items()})})"
            for side, text in enumerate((own, oracle))
        )

    def make_integer(self, depth):
        if depth <= 0:
            leaves = ["i", "j", "big", "3", "-7", str(BASE + 2), "stop - start", "length(word)"]
            leaf = self.random.choice(leaves)
            return f"({leaf})", f"({leaf})::HUGEINT"
        templates = [
            *("{I1} + {I2}", "{I1} - {I2}", "{I1} * i", "-{I1}", "abs({I1})"),
            ("{I1} % {I2}", "{I1} % nullif({I2}, 0)"),
            ("{I1} // {I2}", "{I1} // nullif({I2}, 0)"),
            *("coalesce({I1}, {I2})", "greatest({I1}, {I2})", "least({I1}, {I2})"),
            *("nullif({I1}, {I2})", "case when {C1} then {I1} else {I2} end"),
            "case when {C1} then {I1} end",
        ]
        return self.fill_template(templates, depth)

    def make_number(self, depth):
        if depth <= 0:
            leaf = self.random.choice(["x", "x", "i", "0.35", "100", "2.5"])
            return leaf, f"{leaf}::DOUBLE"
        templates = [
            *("{N1} + {N2}", "{N1} - {N2}", "{N1} * {N2}", "floor({N1})", "round({N1})"),
            ("{N1} / {N2}", "{N1} / nullif({N2}, 0)"),
            ("{N1} % {N2}", "{N1} % nullif({N2}, 0)"),
            *("coalesce({N1}, {N2})", "case when {C1} then {N1} else {N2} end"),
            ("cast({N1} as bigint)", "cast({N1} as hugeint)::DOUBLE"),
        ]
        return self.fill_template(templates, depth)

    def make_condition(self, depth):
        comparison = self.random.choice(["=", "<>", "<", "<=", ">", ">="])
        templates = [
            *("ok", "ok = false", "word is null", "x is not null", "word like 'a%'"),
            *(
                "word in ('ab', 'b')",
                "word not in ('b', null)",
                "i in (1, 2, -3)",
                "i not in (0, 1)",
            ),
            f"big in ({BASE + 1}, {BASE + 3})",
            f"word {comparison} 'ab'",
            f"upper(word) || 'x' {comparison} 'ABx'",
            f"start {comparison} '2024-01-05'",
            f"start + 3 {comparison} stop",
            f"clock {comparison} '9:30'",
            f"x / 100 {comparison} 0.35",
        ]
        if depth > 0:
            templates = [
                *("{C1} and {C2}", "{C1} or {C2}", "not {C1}", "{C1} is not true", "{C1} = {C2}"),
                *(f"{{I1}} {comparison} {{I2}}", f"{{N1}} {comparison} {{N2}}"),
                *("{I1} between -3 and {I2}", "{I1} is distinct from {I2}", "{N1} is null"),
            ]
        return self.fill_template(templates, depth)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    random = Random(1)
    makers = [
        lambda: random.randint(-4, 4),
        lambda: random.randint(-20, 20),
        lambda: BASE + random.randint(0, 4),
        lambda: random.choice([35, 34.5, -2.5, 0.1, 49, 0, 1.5]),
        lambda: random.choice(["a", "ab", "b", "Ab"]),
        lambda: f"2024-01-{random.randint(1, 9):02}",
        lambda: f"2024-01-{random.randint(1, 19):02}",
        lambda: random.choice(["9:30", "10:15", "8:05", "23:59"]),
        lambda: random.choice(["true", "false"]),
    ]
    rows = [
        [index, *("" if random.random() < 0.2 else make() for make in makers)]
        for index in range(ROW_COUNT)
    ]
    path = tmp_path_factory.mktemp("sql") / "table.csv"
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [COLUMN_TYPES, *rows]))
    return path


@pytest.fixture(scope="module")
def select_values(table_path):
    connection = duckdb.connect()
    source = f"read_csv('{table_path}', header = true, columns = {COLUMN_TYPES})"
    connection.sql(f"CREATE TABLE t AS FROM {source}")
    return lambda sql: [row[0] for row in connection.sql(f"SELECT {sql} FROM t").fetchall()]


@pytest.mark.parametrize("seed", range(25))
def test_conditions_match_duckdb(table_path, select_values, seed):
    sql, oracle_sql = SqlGenerator(seed).make_condition(1 + seed % 3)
    expected = dict(enumerate(select_values(oracle_sql)))
    rows = get_table_rows("rows --keep row --block-bytes 2000 --where", sql, table_path)
    assert [int(row["row"]) for row in rows] == [row for row in expected if expected[row]], sql
    groups = get_table_rows("group-by --by row --stats sum --of", sql, table_path)
    actual = dict.fromkeys(expected) | {int(group["row"]): group["sum"] for group in groups}
    assert actual == expected, sql


@pytest.mark.parametrize("seed", range(30))
def test_derived_columns_match_duckdb(table_path, select_values, seed):
    generator = SqlGenerator(seed)
    make = generator.make_integer if seed % 2 else generator.make_number
    sql, oracle_sql = make(1 + seed % 3)
    command = "group-by --by row,value --block-bytes 2000 --derive"
    groups = get_table_rows(command, f"value={sql}", table_path)
    convert = int if seed % 2 else float  # An integer beyond 64 bits is text.
    actual = [None if group["value"] is None else convert(group["value"]) for group in groups]
    expected = select_values(oracle_sql)
    assert not any(isinstance(value, float) and math.isnan(value) for value in expected)
    assert actual == expected, sql
