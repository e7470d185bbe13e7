"""The scripts that foldstat is timed against: `rivals.py RIVAL CASE OUTPUT INPUT ...`.

Each writes a CSV whose columns foldstat's result also has. None of them validates its rows.
Imports are local, so that a rival loads only the libraries that it uses.
"""

import sys
from itertools import combinations, combinations_with_replacement
from pathlib import Path

from cases import PREDICTORS, SHAPES

TABLE_NAMES = ["first", "second"]
TERM_NAMES = ["Intercept", *PREDICTORS]
LEVELS = [5, 10, 25, 50, 70, 75, 85, 90, 95]
BRFSS_VARIABLES = ["income", "bmi", "education"]
BRFSS_PAIRS = list(combinations_with_replacement(["1", *BRFSS_VARIABLES], 2))
REGRESSION_PAIRS = list(combinations_with_replacement(["1", *PREDICTORS, "y"], 2))

GIFTS_QUERY = """
    SELECT {keys}, sum(CASE WHEN c5 = '22Y' THEN 0 ELSE c14 END) AS gross,
        sum(CASE WHEN c5 = '22Y' THEN c14 ELSE 0 END) AS refunds,
        sum(CASE WHEN c5 = '22Y' THEN -c14 ELSE c14 END) AS net
    FROM first WHERE c5 <> '24T' GROUP BY ALL ORDER BY net DESC"""
PAYMENTS_QUERY = """
    SELECT substr(Rndrng_Prvdr_Zip5, 1, 3) AS zip3, round(Avg_Mdcr_Pymt_Amt, 2) AS payment
    FROM first WHERE Rndrng_Prvdr_Cntry = 'US'"""
QUERIES = {
    "donors": GIFTS_QUERY.format(keys="c7 AS name, substr(c10, 1, 5) AS zip"),
    "committees": GIFTS_QUERY.format(keys="c0 AS committee"),
    # For DuckDB. `run_polars` uses expressions for the quantiles.
    "medicare-percentiles": f"""
        SELECT zip3, n, {", ".join(f"q[{i}] AS p{level}" for i, level in enumerate(LEVELS, 1))}
        FROM (SELECT zip3, count(*) AS n,
                quantile_cont(payment, {[level / 100 for level in LEVELS]}) AS q
            FROM ({PAYMENTS_QUERY}) GROUP BY zip3) ORDER BY zip3""",
    "brfss-correlation": f"""
        SELECT {", ".join(f"sum(weight * {a} * {b}) AS s_{a}_{b}" for a, b in BRFSS_PAIRS)}
        FROM (SELECT TRY_CAST(substr(line, 175, 2) AS DOUBLE) AS income,
                TRY_CAST(substr(line, 1992, 4) AS DOUBLE) AS bmi,
                TRY_CAST(substr(line, 158, 1) AS DOUBLE) AS education,
                TRY_CAST(substr(line, 1747, 10) AS DOUBLE) AS weight FROM first) AS t
        WHERE income <= 8 AND education <= 6 AND bmi > 0""",
    # For DuckDB. `run_polars` uses a matrix product.
    "regression": f"SELECT {', '.join(f'sum({a} * {b})' for a, b in REGRESSION_PAIRS)} FROM first",
    "group-by": """
        SELECT shop, count(*) AS n, sum(amount) AS sum, avg(amount) AS mean, stddev(amount) AS std,
            min(amount) AS min, max(amount) AS max FROM first GROUP BY shop ORDER BY shop""",
    "distinct-keys": "SELECT ticket, sum(amount) AS sum FROM first GROUP BY ticket ORDER BY ticket",
    "crosstab": "SELECT aisle, paid_by, count(*) AS n FROM first GROUP BY ALL",
    "rows": "SELECT * FROM first WHERE amount > 200",
    "join": "SELECT ticket, amount, area FROM first JOIN second USING (shop)",
    "percentiles": "SELECT aisle, median(amount) AS p50 FROM first GROUP BY aisle",
    "float-medians": "SELECT sensor, median(value) AS p50 FROM first GROUP BY sensor",
    "terms": """
        SELECT term, count(*) AS count
        FROM (SELECT unnest(string_to_array(lower(text), ' ')) AS term FROM first) AS t
        GROUP BY term ORDER BY 2 DESC, 1 LIMIT 20""",
}


def write_rows(output_path, header, rows):
    Path(output_path).write_text("".join(f"{','.join(map(str, row))}\n" for row in [header, *rows]))


def write_correlations(output_path, sums):
    """Compute weighted correlations from the weighted `sums` of products over BRFSS_PAIRS."""
    moments = dict(zip(BRFSS_PAIRS, sums, strict=True))

    def compute_comoment(a, b):
        return moments[a, b] - moments["1", a] * moments["1", b] / moments["1", "1"]

    rows = [
        (a, b, compute_comoment(a, b) / (compute_comoment(a, a) * compute_comoment(b, b)) ** 0.5)
        for a, b in combinations(BRFSS_VARIABLES, 2)
    ]
    write_rows(output_path, ["x", "y", "r"], rows)


def write_estimates(output_path, estimates):
    write_rows(output_path, ["term", "estimate"], zip(TERM_NAMES, estimates, strict=True))


def solve_normal_equations(gram):
    """`gram` holds the sums of products of the constant, the predictors and the response."""
    import numpy as np

    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def sum_shape(shape, output_path, path):
    import polars as pl

    if path.endswith(".parquet"):
        rows = pl.scan_parquet(path)
    elif path.endswith(".jsonl"):
        rows = pl.scan_ndjson(path)
    else:
        null_values = "NA" if shape.column == "tip" else None
        rows = pl.scan_csv(
            f"{path}/*.csv" if Path(path).is_dir() else path, null_values=null_values
        )
    key = pl.col("day").str.slice(0, 7) if shape.key == "month(day)" else pl.col(shape.key)
    sums = rows.group_by(key.alias(shape.get_result_key())).agg(sum=pl.col(shape.column).sum())
    sums.sort(shape.get_result_key()).sink_csv(output_path)


def run_polars(case_name, output_path, paths):
    import polars as pl

    if case_name in SHAPES:
        sum_shape(SHAPES[case_name], output_path, paths[0])
        return
    dialect = {}
    headerless = {"separator": "|", "has_header": False, "quote_char": None}
    if case_name in ("donors", "committees"):
        schema = {f"c{index}": pl.Int64 if index == 14 else pl.String for index in range(21)}
        dialect = headerless | {"schema": schema}
    elif case_name == "brfss-correlation":
        dialect = headerless | {"schema": {"line": pl.String}}
    elif case_name == "medicare-percentiles":
        dialect = {"schema_overrides": {"Rndrng_Prvdr_Zip5": pl.String}}
    tables = {
        name: pl.scan_csv(sys.stdin.buffer.read() if path == "/dev/stdin" else path, **dialect)
        for name, path in zip(TABLE_NAMES, paths, strict=False)
    }
    context = pl.SQLContext(tables)
    if case_name == "regression":
        columns = tables["first"].select(pl.lit(1.0), *PREDICTORS, "y")
        matrices = (batch.to_numpy() for batch in columns.collect_batches())
        write_estimates(output_path, solve_normal_equations(sum(m.T @ m for m in matrices)))
    elif case_name == "brfss-correlation":
        write_correlations(output_path, context.execute(QUERIES[case_name]).collect().row(0))
    elif case_name == "medicare-percentiles":
        quantiles = {f"p{p}": pl.col("payment").quantile(p / 100, "linear") for p in LEVELS}
        groups = context.execute(PAYMENTS_QUERY).group_by("zip3")
        groups.agg(n=pl.len(), **quantiles).sort("zip3").sink_csv(output_path)
    else:
        context.execute(QUERIES[case_name]).sink_csv(output_path)


def run_duckdb(case_name, output_path, paths):
    import duckdb

    dialect = ""
    headerless = ", sep='|', header=false, quote='', auto_detect=false"
    if case_name in ("donors", "committees"):
        columns = {f"c{index}": "BIGINT" if index == 14 else "VARCHAR" for index in range(21)}
        dialect = f"{headerless}, columns={columns}"
    elif case_name == "brfss-correlation":
        dialect = f"{headerless}, columns={{'line': 'VARCHAR'}}"
    elif case_name == "medicare-percentiles":
        dialect = ", types={'Rndrng_Prvdr_Zip5': 'VARCHAR'}"
    tables = ", ".join(
        f"{name} AS (FROM read_csv('{path}'{dialect}))"
        for name, path in zip(TABLE_NAMES, paths, strict=False)
    )
    query = f"WITH {tables} {QUERIES[case_name]}"
    if case_name == "regression":
        import numpy as np

        upper = np.zeros((len(PREDICTORS) + 2,) * 2)
        upper[np.triu_indices_from(upper)] = duckdb.execute(query).fetchone()
        write_estimates(output_path, solve_normal_equations(upper + np.triu(upper, 1).T))
    elif case_name == "brfss-correlation":
        write_correlations(output_path, duckdb.execute(query).fetchone())
    else:
        duckdb.execute(f"COPY ({query}) TO '{output_path}'")


def run_sklearn(case_name, output_path, paths):
    import polars as pl

    rows = pl.read_csv(paths[0])
    if case_name == "naive-bayes":
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.naive_bayes import MultinomialNB

        model = MultinomialNB().fit(CountVectorizer().fit_transform(rows["text"]), rows["topic"])
        write_rows(output_path, ["class"], zip(model.classes_))
    elif case_name == "kmeans":
        from sklearn.cluster import KMeans

        labels = KMeans(4, random_state=0).fit(rows[PREDICTORS].to_numpy()).labels_
        pl.Series(labels).unique_counts().to_frame("size").write_csv(output_path)
    else:
        from sklearn.linear_model import LogisticRegression, PoissonRegressor

        is_logit = case_name == "logit"
        estimator = LogisticRegression if is_logit else PoissonRegressor
        # Newton's method is its fastest solver at the accuracy that foldstat reaches.
        model = estimator(alpha=0, solver="newton-cholesky", tol=1e-8)
        model.fit(rows[PREDICTORS].to_numpy(), rows["yes" if is_logit else "count"].to_numpy())
        write_estimates(output_path, [model.intercept_.item(), *model.coef_.ravel()])


def run_mlxtend(case_name, output_path, paths):
    import pandas as pd
    from mlxtend.frequent_patterns import apriori, association_rules
    from mlxtend.preprocessing import TransactionEncoder

    with open(paths[0]) as file:
        baskets = [line.rstrip().split(",") for line in file]
    encoder = TransactionEncoder().fit(baskets)
    indicators = pd.DataFrame(encoder.transform(baskets), columns=encoder.columns_)
    rules = association_rules(apriori(indicators, 0.01, low_memory=True), min_threshold=0.5)
    rules = rules[rules["consequents"].map(len) == 1]
    rules[["confidence", "lift"]].to_csv(output_path, index=False)


def run_statsmodels(case_name, output_path, paths):
    import polars as pl
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    forecasts = []
    for (name,), rows in pl.read_csv(paths[0]).group_by("series"):
        y = rows["y"].to_numpy()
        level = y[:12].mean()  # Like holt-winters, it starts from the first two seasons.
        model = ExponentialSmoothing(
            y,
            trend="add",
            seasonal="add",
            seasonal_periods=12,
            initialization_method="known",
            initial_level=level,
            initial_trend=(y[12:24].mean() - level) / 12,
            initial_seasonal=y[:12] - level,
        )
        values = model.fit().forecast(12)
        forecasts += [(name, step, value) for step, value in enumerate(values, 1)]
    write_rows(output_path, ["series", "step", "forecast"], forecasts)


def main():
    rival, case_name, output_path, *paths = sys.argv[1:]
    if case_name.startswith("committees-"):
        case_name = "committees"
    if paths[0].endswith(".zip"):
        import zipfile

        with zipfile.ZipFile(paths[0]) as archive:
            paths = [archive.extract("itcont.txt", Path(output_path).parent)]
    globals()[f"run_{rival}"](case_name, output_path, paths)


if __name__ == "__main__":
    main()
