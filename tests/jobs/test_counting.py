"""group-by, crosstab, ab-test and medicare-providers against DuckDB, numpy and scipy."""

import duckdb
import numpy as np
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_table_rows,
    run_command,
)
from pytest import approx
from scipy import stats

PAYMENTS, COMPLAINTS, EXPERIMENT = (
    SAMPLES / "tables" / f"{name}.csv" for name in ("payments", "complaints", "experiment")
)
BLOCK_OPTIONS = pytest.mark.parametrize("block_option", ["", "--block-bytes 7000"])
SMALL_CSV = b"k,x,w\na,1,1\na,2,3\n,3,1\nNA,NA,1\nb,5,0\nb,6,2\n"


@pytest.fixture(scope="module")
def sql():
    db = duckdb.connect()
    types = "{'amount': 'DECIMAL(9,2)', 'account': 'TEXT'}"
    db.sql(f"create table payments as from read_csv('{PAYMENTS}', types={types})")
    db.sql(f"create table complaints as from read_csv('{COMPLAINTS}', all_varchar=true)")
    db.sql(f"create table experiment as from '{EXPERIMENT}'")

    def fetch_rows(query):
        relation = db.sql(query)
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]

    return fetch_rows


def convert_to_tuples(rows):
    return [tuple(row.values()) for row in rows]


@BLOCK_OPTIONS
def test_group_statistics_equal_duckdb(sql, block_option):
    options = "--by month(time),method --of amount --levels 50,90 --distinct account"
    actual_rows = get_table_rows(f"group-by {options} {block_option}", PAYMENTS)
    expected = sql("""
        select strftime(time, '%Y-%m') as month, method, count(*) as n, sum(amount)::double as sum,
            avg(amount) as mean, stddev(amount) as std, min(amount)::double as min,
            max(amount)::double as max, quantile_cont(amount::double, 0.5) as p50,
            quantile_cont(amount::double, 0.9) as p90, count(distinct account) as distinct,
            sum(amount) / (select sum(amount) from payments) as share_of_sum
        from payments group by month, method order by 1, 2""")
    assert_json_close(actual_rows, expected, 1e-12)
    assert [row["sum"] for row in actual_rows] == [row["sum"] for row in expected]


@BLOCK_OPTIONS
def test_weighted_statistics_equal_numpy(sql, block_option):
    options = "--by method --of amount --weight payment --levels 50"
    actual_rows = get_table_rows(f"group-by {options} {block_option}", PAYMENTS)
    assert len(actual_rows) == 3
    for row in actual_rows:
        query = f"select amount::double, payment from payments where method = '{row['method']}'"
        x, w = np.array(convert_to_tuples(sql(query))).T
        variance = np.cov(x, aweights=w, ddof=0) * len(x) / (len(x) - 1)
        median = float(np.percentile(x, 50, weights=w, method="inverted_cdf"))
        expected = [len(x), x @ w, np.average(x, weights=w), variance**0.5, min(x), max(x), sum(w)]
        share = x @ w / sum(other_row["sum"] for other_row in actual_rows)
        assert list(row.values())[1:] == approx([*expected, median, share], 1e-12)


@pytest.mark.parametrize(
    ("part", "expression", "order"),
    [
        ("year", "year(time)", "1"),
        ("quarter", "year(time) || '-Q' || quarter(time)", "1"),
        ("week", "date_trunc('week', time)::date::text", "1"),
        ("day", "time::date::text", "1"),
        ("month_of_year", "month(time)", "1"),
        ("weekday", "dayname(time)", "min(isodow(time))"),
        ("weekend", "isodow(time) > 5", "1"),
        ("hour", "hour(time)", "1"),
    ],
)
def test_date_parts_equal_duckdb(sql, part, expression, order):
    query = (
        f'select {expression} as "{part}", count(*) as n from payments group by 1 order by {order}'
    )
    assert get_table_rows(f"group-by --by {part}(time) --stats n", PAYMENTS) == sql(query)


@BLOCK_OPTIONS
def test_top_and_shares_within_groups_equal_duckdb(sql, block_option):
    actual_rows = get_table_rows(
        f"group-by --by method,account --top 4 --within method {block_option}", PAYMENTS
    )
    assert actual_rows == sql("""
        select method, account, count(*) as n, n / sum(n) over (partition by method) as share
        from payments group by 1, 2
        qualify row_number() over (partition by method order by n desc, account) <= 4
        order by method, n desc, account""")


def test_derived_keys_and_values_equal_duckdb(sql):
    size = "case when amount >= 50 then 'large' else 'small' end"
    command = "group-by --by size --of fee --stats n,mean --derive fee=amount*0.03 --derive"
    query = f"select {size} as size, count(*) as n, avg(amount * 0.03) as mean from payments"
    assert_json_close(
        get_table_rows(command, f"size={size}", PAYMENTS), sql(f"{query} group by 1 order by 1")
    )


def test_a_division_by_zero_is_missing():
    actual_rows = get_table_rows(
        "group-by --by r --derive r=x/w --stats n --where x>2", stdin=SMALL_CSV + b"c,7,\n"
    )
    assert convert_to_tuples(actual_rows) == [(3, 2), (None, 2)]


def test_empty_keys_are_a_group_and_missing_values_are_skipped():
    output = get_json_result("group-by --by k --of x --stats n,sum,std", stdin=SMALL_CSV)
    expected = [("a", 2, 3, 0.5**0.5), ("b", 2, 11, 0.5**0.5), (None, 1, 3, None)]
    assert_json_close(convert_to_tuples(output["tables"]["groups"]), expected)
    assert output["rows"] == {"read": 6, "used": 5, "skipped": {"missing": 1}, "rejected": 0}


def test_single_group_has_share_of_exactly_one():
    assert get_table_rows("group-by --by k", stdin=b"k,x\n" + b"a,1\n" * 49)[0]["share"] == 1


@pytest.mark.slow
def test_sums_of_a_million_rows_are_exact():
    groups = np.random.default_rng(1).integers(0, 10, 10**6)
    y = np.arange(1, 10**6 + 1)
    text = "g,y\n" + "".join(map("{},{}\n".format, groups.tolist(), y.tolist(), strict=True))
    actual_rows = get_table_rows("group-by --by g --of y --block-bytes 500000", stdin=text.encode())
    assert [row["sum"] for row in actual_rows] == np.bincount(groups, y).tolist()
    assert sum(row["sum"] for row in actual_rows) == 500_000_500_000


@BLOCK_OPTIONS
def test_cfpb_top_companies_equal_duckdb(sql, block_option):
    assert sql("""from complaints where "Consumer complaint narrative" like '%\n%' limit 1""")
    where = "Product = 'Mortgage' and "
    where += "replace(Issue, ', ', ',') = 'Loan modification,collection,foreclosure'"
    actual_rows = get_table_rows(
        f"group-by --by Company --top 10 {block_option} --where", where, COMPLAINTS
    )
    assert actual_rows == sql("""
        select Company, count(*) as n, n / sum(n) over () as share from complaints
        where Issue like 'Loan modification%' group by 1 order by n desc, 1""")


@BLOCK_OPTIONS
def test_cfpb_product_statistics_equal_duckdb(sql, block_option):
    timely = "\"Timely response?\" = 'Yes'"
    command = f"group-by --by Product --stats n,share,mean --sort n {block_option} --of"
    assert get_table_rows(command, timely, COMPLAINTS) == sql(f"""
        select Product, count(*) as n, n / sum(n) over () as share, count_if({timely}) / n as mean
        from complaints group by 1 order by n desc""")


@BLOCK_OPTIONS
def test_cfpb_daily_counts_equal_duckdb(sql, block_option):
    keys = "day(Date received),weekend(Date received)"
    where = "Product = 'Mortgage'"
    actual_rows = get_table_rows(
        f"group-by --stats n {block_option} --by", keys, "--where", where, COMPLAINTS
    )
    assert actual_rows == sql(f"""
        select "Date received" as day, isodow(day::date) > 5 as weekend, count(*) as n
        from complaints where {where} group by all order by 1""")


@BLOCK_OPTIONS
def test_crosstab_equals_scipy(sql, block_option):
    pairs = convert_to_tuples(sql("select Product, Issue from complaints"))
    (row_labels, column_labels), counts = stats.contingency.crosstab(*zip(*pairs, strict=True))
    test = stats.chi2_contingency(counts, correction=False)
    output = get_json_result(f"crosstab --by Product,Issue {block_option}", COMPLAINTS)
    expected = {"n": 600, "chi2": test.statistic, "df": test.dof, "p_value": test.pvalue}
    expected["cramers_v"] = stats.contingency.association(counts)
    assert output["summary"] == approx(expected, rel=1e-9, abs=0)
    cells = output["tables"]["cells"]
    (row_totals, column_totals) = stats.contingency.margins(counts)
    assert [cell[:2] for cell in convert_to_tuples(cells)] == [
        (a, b) for a in row_labels for b in column_labels
    ]
    for name, grid in {
        "n": counts,
        "share": counts / 600,
        "row_share": counts / row_totals,
        "column_share": counts / column_totals,
        "expected": test.expected_freq,
        "residual": (counts - test.expected_freq) / test.expected_freq**0.5,
    }.items():
        assert [cell[name] for cell in cells] == approx(grid.ravel(), 1e-12), name
    assert convert_to_tuples(output["tables"]["grid"]) == [
        *((name, *row, row.sum()) for name, row in zip(row_labels, counts, strict=True)),
        ("(total)", *column_totals[0], 600),
    ]


def test_crosstab_accepts_counts_or_weights():
    text = b"a,b,c\nx,p,10\nx,q,20\ny,p,25\ny,q,9\ny,q,3\nNA,q,7\nz,q,0\n"
    output = get_json_result("crosstab --by a,b --counts c", stdin=text)
    test = stats.chi2_contingency([[10, 20], [25, 12]], correction=False)
    assert [output["summary"][name] for name in ("chi2", "p_value")] == approx(test[:2])
    assert output["rows"]["skipped"] == {"missing": 1, "zero count": 1}
    output = get_json_result("crosstab --by a,b --weight c", stdin=text)
    assert [cell["row_share"] for cell in output["tables"]["cells"]] == approx(
        [1 / 3, 2 / 3, 25 / 37, 12 / 37]
    )
    assert "chi2" not in output["summary"]


def test_omitted_empty_cells_count_in_chi_squared(monkeypatch):
    expected = get_json_result("crosstab --by Product,Issue", COMPLAINTS)["summary"]
    monkeypatch.setattr("foldstat.jobs.crosstab.MAX_FILLED_CELLS", 1)
    output = get_json_result("crosstab --by Product,Issue", COMPLAINTS)
    assert all(cell["n"] for cell in output["tables"]["cells"])
    assert_json_close(output["summary"], expected)


def query_arm_values(sql, column):
    query = f"select {column} from experiment where page = "
    return [np.ravel(convert_to_tuples(sql(query + repr(page)))) for page in ("new", "control")]


@BLOCK_OPTIONS
def test_means_use_welch_t_test(sql, block_option):
    new, control = query_arm_values(sql, "seconds")
    test = stats.ttest_ind(new, control, equal_var=False)
    (row,) = convert_to_tuples(
        get_table_rows(f"ab-test --by page --of seconds {block_option}", EXPERIMENT)
    )
    assert row[:2] == ("new", "control")
    expected = [len(new), new.mean(), len(control), control.mean(), new.mean() - control.mean()]
    expected += [*test.confidence_interval(), test.statistic, test.df, test.pvalue]
    assert row[2:] == approx([*expected, new.mean() / control.mean() - 1], 1e-9)
    (row,) = get_table_rows("ab-test --by page --of seconds --confidence 0.8", EXPERIMENT)
    assert (row["ci_low"], row["ci_high"]) == approx(test.confidence_interval(0.8), 1e-9)


@BLOCK_OPTIONS
def test_rates_use_pooled_z_test(sql, block_option):
    counts = [[arm.sum(), len(arm) - arm.sum()] for arm in query_arm_values(sql, "signed_up")]
    test = stats.chi2_contingency(counts, correction=False)  # Its statistic is z squared.
    (row,) = get_table_rows(f"ab-test --by page --of signed_up {block_option}", EXPERIMENT)
    assert [row["statistic"], row["p_value"]] == approx([test.statistic**0.5, test.pvalue], 1e-9)


def test_rate_difference_uses_newcombe_interval():
    from statsmodels.stats.proportion import confint_proportions_2indep

    text = b"arm,status\n" + b"A,paid\n" * 9 + b"A,left\n" + b"B,left\n" * 20 + b"NA,paid\n"
    (row,) = get_table_rows("ab-test --by arm --control B --of", "status = 'paid'", stdin=text)
    expected = confint_proportions_2indep(9, 10, 0, 20, method="newcomb")
    assert (row["ci_low"], row["ci_high"]) == approx(expected, 1e-9)
    assert (row["arm"], row["difference"], row["lift"]) == ("A", 0.9, None)
    (row,) = get_table_rows(
        "ab-test --by arm --confidence 0.8 --control B --of", "status = 'paid'", stdin=text
    )
    expected = confint_proportions_2indep(9, 10, 0, 20, method="newcomb", alpha=0.2)
    assert (row["ci_low"], row["ci_high"]) == approx(expected, 1e-9)


def test_zero_variance_arms_have_null_p_value():
    actual_rows = get_table_rows("ab-test --by k --of x", stdin=b"k,x\na,1\na,1\nb,2\nb,2\nc,7\n")
    assert [(row["difference"], row["p_value"]) for row in actual_rows] == [(1, None), (6, None)]


@pytest.mark.parametrize(
    ("status", "command", "message"),
    [
        (65, "group-by --by kk", "no column 'kk'"),
        (65, "group-by --of k", "line 2: k is 'a', which is not a number"),
        (65, "group-by --by month(x)", "does not hold dates"),
        (2, "group-by --by k --stats mean", "--stats mean"),
        (2, "group-by --by k --levels 50", "--levels needs --of"),
        (2, "group-by --of x --levels 101", "from 0 to 100"),
        (2, "group-by --by k --sort sum", "choose from n, share"),
        (2, "group-by --top 3", "need a key of --by"),
        (2, "group-by --by k --within k --top 1", "need a key of --by"),
        (2, "group-by --by k --within w --top 1", "one of the keys"),
        (2, "group-by --by k,w --within k --of x --stats sum", "--within needs"),
        (2, "group-by --by k --weight w --stats n", "--weight does not change n"),
        (2, "group-by --by k --derive v=x", "a name that is used"),
        (2, "group-by --by v --derive v=sum(x)", "--derive 'sum(x)' needs a whole column"),
        (2, "group-by --by v --derive v=x+", "--derive 'x+' is not a SQL expression"),
        (2, "group-by --of v --derive v=upper(k)", "must be a number"),
        (2, "group-by --by n --derive n=k", "another column of that name"),
        (2, "crosstab --by k", "two columns"),
        (2, "crosstab --by k,x --counts w --weight w", "cannot be used with weights"),
        (2, "ab-test --by k,w --of x", "one column of arms"),
        (2, "ab-test --by k --of x --weight w", "unrecognized arguments"),
        (65, "ab-test --by k --of x --control c", "there is no arm 'c'"),
        (65, "ab-test --by k --of x --where x<3", "k has 1"),
    ],
)
def test_invalid_input_and_options_are_rejected(status, command, message):
    assert message in assert_command_fails(status, command, stdin=SMALL_CSV)


def test_invalid_weights_counts_and_survey_input_are_rejected():
    text = b"a,b,c\nx,p,1\ny,q,-1\n"
    assert "line 3: the weight (c) is negative" in assert_command_fails(
        65, "group-by --weight c", stdin=text
    )
    assert "not a whole number" in assert_command_fails(
        65, "crosstab --by a,b --counts c", stdin=text
    )
    assert "survey" in assert_command_fails(2, "ab-test --by sex --of bmi", SAMPLES / "brfss")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "title"),
    [
        ("group-by tables/payments.csv --by method", "Rows by method"),
        ("group-by tables/payments.csv --by quarter(time) --of amount", "Sum of amount by quarter"),
        ("crosstab tables/complaints.csv --by Product,State", "State within each Product"),
        ("ab-test tables/experiment.csv --by page --of seconds", "seconds from control"),
        ("medicare-providers medicare --rank provider", "Leading Medicare providers"),
        ("brfss-trend brfss", "Trend in diabetes by state"),
        ("brfss-risk brfss --vars age_group", "Screening for diabetes by age_group"),
    ],
)
def test_charts_contain_their_titles(command, title, tmp_path, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    assert run_command(command, "--plot", tmp_path / "chart.svg").status == 0
    assert title in (tmp_path / "chart.svg").read_text()


@BLOCK_OPTIONS
def test_medicare_providers_equal_duckdb(sql, block_option):
    path = SAMPLES / "medicare" / "services_2023.csv"
    expected = sql(f"""
        select left(Rndrng_Prvdr_Zip5, 3) as zip3, Rndrng_Prvdr_Type as provider_type,
            round(sum(Tot_Srvcs * Avg_Sbmtd_Chrg::decimal(18, 7)), 2)::double as total,
            row_number() over (partition by zip3 order by total desc) as rank
        from '{path}' group by 1, 2 qualify rank <= 2 order by zip3, rank""")
    actual_rows = get_table_rows(f"medicare-providers --of charged --top 2 {block_option}", path)
    assert [{name: row[name] for name in expected[0]} for row in actual_rows] == expected
    assert "what is ranked" in assert_command_fails(
        2, "medicare-providers --by provider_type", path
    )
