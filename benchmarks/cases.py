"""The rows of the `queries`, `models`, `shapes` and `interfaces` tables, by `--only` name."""

from typing import NamedTuple

PREDICTORS = [f"x{index}" for index in range(10)]
TERMS = " + ".join(PREDICTORS)


class Case(NamedTuple):
    """A foldstat command. `keys` identify a result row; see `compare.py` for `tolerance`."""

    arguments: str
    input_names: str
    keys: str = ""
    rivals: tuple[str, ...] = ("polars", "duckdb")
    tolerance: float = 1e-8
    is_piped: bool = False


class ShapeCase(NamedTuple):
    """The sum of `column` by `key`."""

    label: str
    input_name: str
    key: str = "shop"
    column: str = "amount"
    extra_options: str = ""

    def get_result_key(self):
        """Return the key's name in the result: `month` for `month(day)`."""
        return self.key.partition("(")[0]

    def get_options(self):
        return [
            "--by",
            self.key,
            "--of",
            self.column,
            "--stats",
            "sum",
            *self.extra_options.split(),
        ]


BY_COMMITTEE = "donor-totals --by committee"
QUERIES = {
    "donors": Case("donor-totals", "gifts.txt", "name,zip"),
    "committees": Case(BY_COMMITTEE, "gifts.txt", "committee"),
    "committees-pipe": Case(BY_COMMITTEE, "gifts.txt", "committee", is_piped=True),
    "committees-zip": Case(BY_COMMITTEE, "zipped_gifts.zip", "committee"),
    "committees-small": Case(BY_COMMITTEE, "small_gifts.txt", "committee"),
    "medicare-percentiles": Case("medicare-percentiles", "medicare_2023.csv", "zip3"),
    "brfss-correlation": Case("brfss-correlation", "LLCP2016.ASC", "x,y"),
    "regression": Case(f"regression --formula 'y ~ {TERMS}'", "measures.csv", "term"),
    "group-by": Case("group-by --by shop --of amount", "sales.csv", "shop"),
    "distinct-keys": Case("group-by --by ticket --of amount --stats sum", "sales.csv", "ticket"),
    "crosstab": Case("crosstab --by aisle,paid_by", "sales.csv", "aisle,paid_by"),
    "rows": Case(
        "rows --where 'amount > 200'", "sales.csv", "ticket,shop,aisle,paid_by,town,tip,day"
    ),
    "join": Case("join --on shop --keep ticket,amount,area", "sales.csv shops.csv", "ticket"),
    "percentiles": Case("percentiles --of amount --by aisle --levels 50", "sales.csv", "aisle"),
    "float-medians": Case(
        "percentiles --of value --by sensor --levels 50", "readings.csv", "sensor"
    ),
    "terms": Case("terms", "texts.csv", "term"),
}
SKLEARN = ("sklearn",)
MODELS = {
    "logit": Case(
        f"glm --family logit --formula 'yes ~ {TERMS}'", "measures.csv", "term", SKLEARN, 1e-6
    ),
    "poisson": Case(
        f"glm --family poisson --formula 'count ~ {TERMS}'", "measures.csv", "term", SKLEARN, 1e-6
    ),
    # The stopping criteria differ, so a few rows may be assigned to different clusters.
    "kmeans": Case(f"kmeans -k 4 --vars {','.join(PREDICTORS)}", "measures.csv", "", SKLEARN, 0.01),
    "naive-bayes": Case("naive-bayes --target topic", "texts.csv", "class", SKLEARN),
    "association-rules": Case("association-rules --baskets", "baskets.txt", "", ("mlxtend",)),
    # The optimisers differ, so the smoothing parameters agree only approximately.
    "forecast": Case(
        "forecast --time month --of y --by series --method holt-winters --season 12 --horizon 12",
        "series.csv",
        "series,step",
        ("statsmodels",),
        0.05,
    ),
}
SHAPES = {
    "wide": ShapeCase(
        "wide rows (29 columns)",
        "medicare_2023.csv",
        "HCPCS_Cd",
        "Avg_Mdcr_Pymt_Amt",
        "--input-format csv",
    ),
    "crlf": ShapeCase("CRLF, 17-digit floats", "readings.csv", "sensor", "value"),
    "accents": ShapeCase("accented keys", "sales.csv", "town"),
    "dates": ShapeCase("dates as keys", "sales.csv", "month(day)"),
    "missing": ShapeCase("missing values", "sales.csv", "aisle", "tip"),
    "quoted": ShapeCase("all text quoted", "quoted_sales.csv"),
    "long-rows": ShapeCase("long rows with line breaks", "long_rows.csv"),
    "small-files": ShapeCase("small files of 100 rows", "small_files"),
    "jsonl": ShapeCase("JSON Lines", "json_sales.jsonl"),
    "parquet-text": ShapeCase("Parquet, text key", "parquet_sales.parquet"),
    "parquet-integer": ShapeCase("Parquet, integer key", "parquet_sales.parquet", "shop_id"),
}
