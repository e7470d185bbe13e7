"""Medicare's sums, places, real dollars, national rows and outliers, against DuckDB."""

import duckdb
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    run_command,
)

SERVICES = SAMPLES / "medicare" / "services_2023.csv"
HEADER = "Rndrng_NPI,Rndrng_Prvdr_Zip5,Rndrng_Prvdr_Cntry,HCPCS_Cd,Place_Of_Srvc,Avg_Mdcr_Pymt_Amt"
CPI_BY_YEAR = {2013: 232.957, 2018: 251.107, 2021: 270.970, 2023: 304.702, 2025: 321.943}
ROWS_SQL = """
    select Rndrng_NPI as npi, Rndrng_Prvdr_State_Abrvtn as state, HCPCS_Cd as code,
        Place_Of_Srvc as place, Tot_Srvcs::double as services, Tot_Benes::double as beneficiaries,
        Avg_Mdcr_Pymt_Amt::double as payment, Avg_Sbmtd_Chrg::double as charged,
        Avg_Mdcr_Alowd_Amt::double as allowed, {year} as year, {index}::double as cpi,
        round(Avg_Mdcr_Pymt_Amt::decimal(30, 12) * 100)::double as payment_cents
    from read_csv('{path}', all_varchar = true)"""


class MedicareInput:
    """Input files by year, one code that they contain, and their rows in DuckDB."""

    def __init__(self, paths_by_year, code, block_bytes):
        self.arguments = [*paths_by_year.values(), "--block-bytes", block_bytes]
        self.code_condition = f"code = '{code}'"
        self._connection = duckdb.connect()
        selects = (
            ROWS_SQL.format(year=year, index=CPI_BY_YEAR[year], path=path)
            for year, path in paths_by_year.items()
        )
        self._connection.sql(f"create table t as {' union all '.join(selects)}")

    def assert_equals_query(self, command, query):
        relation = self._connection.sql(query)
        actual_rows = get_table_rows(command, *self.arguments)
        assert actual_rows
        actual = [[row[name] for name in relation.columns] for row in actual_rows]
        assert_json_close(actual, relation.fetchall(), 1e-11)


@pytest.fixture(scope="module", params=["sample", pytest.param("real", marks=pytest.mark.slow)])
def data(request):
    if request.param == "sample":
        return MedicareInput({2023: SERVICES}, "X0001", 30_000)
    years = (2013, 2018, 2021)
    paths = {year: get_real_data_path(f"medicare/{year}_csv29_mohs.csv.gz") for year in years}
    return MedicareInput(paths, "17311", 400_000)


@pytest.mark.parametrize(
    ("options", "term"),
    [
        ("--of payment", "payment * services"),
        ("--of Avg_Sbmtd_Chrg", "charged * services"),
        ("--of payment_cents", "payment_cents * services"),
        ("--of payment --weight services", "payment * services"),
        ("--of payment --weight beneficiaries", "payment * services"),
        ("--of payment --real-dollars 2025", "payment * services * 321.943 / cpi"),
        ("--of x --derive 'x=charged - payment'", "(charged - payment) * services"),
        ("--of x --derive 'x=floor(payment) / 2'", "floor(payment) / 2 * services"),
        (
            "--of x --derive 'x=case when services > 99 then payment else 0 end'",
            "if(services > 99, payment * services, 0)",
        ),
        ("--of x --derive 'x=payment * services'", "payment * services"),
        ("--of x --derive 'x=charged / allowed'", "charged / allowed"),
        ("--of 'payment > 50'", "(payment > 50)::double"),
    ],
)
def test_sums_are_total_dollars(data, options, term):
    data.assert_equals_query(
        f"group-by --by code --stats sum,share_of_sum {options}",
        f"""select code, sum({term}) as sum, sum / sum(sum) over () as share_of_sum
        from t group by code order by code""",
    )


def test_default_statistics_are_by_place_and_count_each_row(data):
    data.assert_equals_query(
        "group-by --by code --of payment --levels 50",
        """select code, place, count(*) as n, sum(payment * services) as sum, avg(payment) as mean,
        median(payment) as p50 from t group by all order by code, place""",
    )


def test_national_rows_cover_the_omitted_groups(data):
    data.assert_equals_query(
        f'medicare-percentiles --where "{data.code_condition}" --by state --levels 50 '
        "--national --min-rows 10 --real-dollars 2025",
        f"""select if(grouping(t.state) = 1, 'US', t.state) as state, place, count(*) as n,
            median(round(payment * (321.943 / cpi) * 100)) / 100 as p50
        from t where {data.code_condition} group by place, rollup(t.state) having n >= 10
        order by grouping(t.state), t.state, place""",
    )


@pytest.mark.parametrize(
    ("measure", "options", "peer_keys"),
    [
        ("services / beneficiaries", "", "code, place, year"),
        ("charged / allowed", "--by state", "code, place, year, state"),
        ("payment", "--pool-places", "code, year"),
        ("floor(services / 100)", "", "code, place, year"),  # It has ties, and medians of 0.
    ],
)
def test_outliers_equal_window_functions(data, measure, options, peer_keys):
    data.assert_equals_query(
        f"medicare-outliers --of '{measure}' --top 12 --min-services 40 --min-peers 8 {options}",
        f"""select npi, code, place, year, {measure} as value, median(value) over w as peer_median,
            count(*) over w as peers, value / peer_median as ratio,
            100 * cume_dist() over (w order by value) as percentile_rank
        from t where services >= 40 window w as (partition by {peer_keys})
        qualify peers >= 8 and peer_median > 0
        order by ratio desc, npi, code, place, year limit 12""",
    )


@pytest.mark.parametrize(
    ("command", "has_place"),
    [
        ("percentiles --of payment --by CODE", True),
        ("percentiles --of charged --where \"services > 1 and HCPCS_Cd in ('X0001')\"", True),
        ("medicare-providers --by code --sort per_service", True),
        ("medicare-providers --by code", False),
        ("percentiles --of payment --by code --pool-places", False),
        ("percentiles --of services --by code", False),
        ("medicare-percentiles --where \"code = 'X0001' and place = 'O'\"", False),
        ("medicare-percentiles --where \"code = 'X0001' or state = 'CA'\"", False),
        ("medicare-percentiles", False),
        ("group-by --by code", False),
    ],
)
def test_place_is_a_key_only_for_the_rates_of_one_code(command, has_place):
    assert ("place" in get_table_rows(command, SERVICES)[0]) == has_place


def test_beneficiaries_are_summed_only_on_request_and_with_a_note():
    default_row = get_table_rows("group-by --by state --of beneficiaries", SERVICES)[0]
    assert not {"sum", "share_of_sum"} & set(default_row)
    for options in ("--of beneficiaries --stats sum", "--weight beneficiaries"):
        notes = get_json_result(f"group-by {options}", SERVICES)["notes"]
        assert any("do not add up" in note for note in notes)


def test_extract_without_services_has_a_mean_but_no_sum():
    extract = f"{HEADER}\n9000000001,02139,US,X0001,O,10\n".encode()
    (row,) = get_table_rows("group-by --of payment", stdin=extract)
    assert row["mean"] == 10 and "sum" not in row
    message = assert_command_fails(2, "group-by --of payment --stats sum", stdin=extract)
    assert "needs the column services" in message


@pytest.mark.parametrize(
    ("status", "command", "expected_message"),
    [
        (65, "medicare-percentiles --real-dollars 2020", "give --year"),
        (65, "medicare-percentiles --real-dollars 2020 --year 2040", "rows are of 2040"),
        (2, "medicare-percentiles --real-dollars 1990", "from 2000 to 2025"),
        (2, "medicare-percentiles --national --by code", "needs an area"),
        (2, "medicare-outliers --of state", "must compute a number"),
    ],
)
def test_invalid_requests_are_refused(status, command, expected_message):
    assert expected_message in assert_command_fails(status, command, stdin=SERVICES.read_bytes())


def test_converted_file_has_the_same_real_dollars():
    command = "medicare-percentiles --real-dollars 2010"
    converted_path = SAMPLES / "converted" / "services.parquet"
    assert get_table_rows(command, converted_path) == get_table_rows(command, SERVICES)


@pytest.mark.slow
def test_outliers_are_called_leads_in_the_notes_and_the_chart(tmp_path):
    outcome = run_command("medicare-outliers --plot", tmp_path / "chart.html", SERVICES)
    assert "leads to check" in outcome.err
    assert "leads to check" in (tmp_path / "chart.html").read_text()
