"""The campaign finance jobs on the FEC's 2020 files, against DuckDB and the FEC's summaries."""

import gzip
import zipfile

import duckdb
import pytest
from helpers import get_json_result, get_real_data_path, get_table_rows

pytestmark = pytest.mark.slow

TRANSACTION_FIELDS = (
    "committee amendment report election image type entity name city state zip employer "
    "occupation date amount other transaction filing memo memo_text sub_id"
)
COMMITTEE_FIELDS = "committee name a b c d e f designation committee_type party g h i candidate"
GIFT_TYPES = "('10','11','15','15E','30','31','32','30E','31E','32E','30T','31T','32T')"
SHARE_TYPES = "('10J','11J','15J','30J','31J','32J')"
RNC, NRCC, NRSC = "C00003418", "C00075820", "C00027466"


@pytest.fixture(scope="module")
def directory():
    return get_real_data_path("fec/2020")


@pytest.fixture(scope="module")
def query(directory, tmp_path_factory):
    """Return a function that runs SQL over `itcont`, `itoth`, `cm` and `money`."""
    connection = duckdb.connect()
    scratch = tmp_path_factory.mktemp("fec")
    for archive, table in {"indiv20": "itcont", "oth20": "itoth", "cm20": "cm"}.items():
        path = zipfile.ZipFile(directory / f"{archive}.zip").extract(f"{table}.txt", scratch)
        names = (COMMITTEE_FIELDS if table == "cm" else TRANSACTION_FIELDS).split()
        options = f"sep='|', quote='', escape='', header=false, all_varchar=true, names={names}"
        connection.sql(f"CREATE TABLE {table} AS FROM read_csv('{path}', {options})")
    connection.sql(f"""
        CREATE TABLE money AS
        SELECT *, if(type LIKE '%Y', -amount::INT, amount::INT) AS net FROM itcont
        WHERE type IN {GIFT_TYPES} OR type LIKE '%Y' AND committee NOT IN ('C00401224', 'C00694323')
        UNION ALL SELECT *, amount::INT FROM itoth WHERE type IN {SHARE_TYPES}""")
    return lambda sql: connection.sql(sql).fetchall()


@pytest.fixture(scope="module")
def published(directory):
    lines = gzip.decompress((directory / "webk20.txt.gz").read_bytes()).decode().splitlines()
    return {cells[0]: cells for cells in (line.split("|") for line in lines)}


def test_outside_spending_equals_duckdb_and_the_summaries(directory, query, published):
    rows = get_table_rows("outside-spending --by spender", directory / "pas220.zip")
    for row in rows[:2]:
        assert row["total"] == pytest.approx(float(published[row["spender"]][23]), abs=5)
    rows = get_table_rows("outside-spending", directory / "oth20.zip")
    expected = query("""
        SELECT coalesce(other, 'no candidate'), sum(if(type = '24E', amount::INT, 0)),
               sum(if(type = '24A', amount::INT, 0)), sum(if(type = '24C', amount::INT, 0))
        FROM itoth WHERE type IN ('24E', '24A', '24C') AND memo IS NULL GROUP BY 1""")
    columns = ("candidate", "support", "oppose", "coordinated")
    assert {tuple(row[name] for name in columns) for row in rows} == set(expected)


def test_partnerships_count_once_and_unitemized_money_is_the_rest(directory, query, published):
    command = "donor-totals --by committee --summary"
    rows = get_table_rows(command, directory / "webk20.txt.gz", directory / "indiv20.zip")
    rows_by_committee = {row["committee"]: row for row in rows}
    for committee in ("C00081414", "C00326389"):
        [(net,)] = query(
            f"SELECT sum(net) FROM money WHERE committee = '{committee}' AND memo IS NULL"
        )
        row = rows_by_committee[committee]
        assert row["net"] == net
        assert 0 < row["unitemized"] == pytest.approx(float(published[committee][7]) - row["gross"])


def test_a_recipients_states_include_joint_shares(directory, query):
    rows = get_table_rows(f"donor-totals --recipient {RNC} --by state", directory / "indiv20.zip")
    assert (rows[0]["state"], rows[0]["gross"]) == ("TX", 1_589_028)
    expected = query(f"""
        SELECT state, sum(net) FROM money
        WHERE committee = '{RNC}' AND memo_text IS DISTINCT FROM 'PARTNERSHIP ATTRIBUTION'
        GROUP BY 1""")
    assert {row["state"]: row["net"] for row in rows} == dict(expected)


def test_size_bands_equal_duckdb(directory, query):
    command = """donor-totals --by size --where "memo is null" """
    rows = get_table_rows(command, directory / "indiv20.zip")
    expected = query(f"""
        SELECT sum(net), count(*) FROM money WHERE memo IS NULL AND type NOT IN {SHARE_TYPES}
        GROUP BY abs(net) <= 200, abs(net) < 500, abs(net) < 1000, abs(net) < 2000
        ORDER BY 1 DESC""")
    assert [(row["net"], row["count"]) for row in rows] == expected


def test_overlap_agrees_with_first_and_last_names(directory, query):
    """The oracle's rule is simpler, so the two may differ in a few unusual names."""
    command = f"donor-overlap --recipient {NRCC} --recipient {NRSC}"
    rows = get_table_rows(command, directory / "indiv20.zip")
    expected = set(
        query(rf"""
            SELECT zip[:5], sum(if(committee = '{NRCC}', net, 0)) AS first,
                   sum(if(committee = '{NRSC}', net, 0)) AS second
            FROM money
            GROUP BY 1, regexp_extract(name, '^[^,]*, \w\W*\w+'),
                     regexp_extract(name, '\b(JR|SR|II+)\b')
            HAVING first > 0 AND second > 0""")
    )
    actual = {(row["zip"], row[NRCC], row[NRSC]) for row in rows}
    assert len(actual) > 100 and len(actual ^ expected) <= 6


def test_leads_at_pacs_and_state_parties_equal_duckdb(directory, query):
    result = get_json_result("over-limit", directory / "indiv20.zip")
    leads = [row for row in result["tables"]["leads"] if row["limit"] in (5000, 10_000)]
    expected = query(f"""
        SELECT committee, zip[:5], sum(net) AS total
        FROM money
        JOIN (SELECT DISTINCT committee, committee_type, designation FROM cm) USING (committee)
        WHERE committee_type IN ('N', 'Q', 'V', 'W', 'X', 'Y')
          AND designation NOT IN ('J', 'P', 'A') AND type <> '10'
          AND NOT (type = '15E' AND coalesce(other, '') IN
              (SELECT committee FROM cm WHERE designation IN ('P', 'A')))
          AND committee NOT IN
              ('{RNC}', '{NRCC}', '{NRSC}', 'C00010603', 'C00042366', 'C00000935', 'C00255695')
        GROUP BY committee, 2, regexp_extract(name, '^[^,]*, [A-Z]+'),
                 regexp_extract(name, ' (JR|SR|II+|IV)'), date[5:], committee_type
        HAVING total > if(committee_type IN ('X', 'Y'), 10000, 5000)""")
    assert {(row["recipient"], row["zip"], row["net"]) for row in leads} == set(expected) != set()
