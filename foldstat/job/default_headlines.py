"""The headline figures of a result whose job does not choose its own."""

import polars as pl

from foldstat.engine.description import Description, Headline
from foldstat.engine.result import Result
from foldstat.job import standard_columns

_MAX_HEADLINES = 4
_MAX_DETAIL_LEVELS = 4
_MAX_RATIOS = 3
# Main columns whose values add up, and the title of their total.
_TOTAL_TITLES = {
    "net": "Net total",
    "total": "Total",
    "sum": "Total",
    "excess": "Total excess",
    "n": "Rows counted",
    "count": "Total count",
    "weight": "Weighted total",
}
# Main columns of which only high values are of interest.
_SCORE_NAMES = ("ratio", "jaccard", "lift")
# The entries of a summary that are a finding, in order of importance.
_FINDING_NAMES = [
    *("holdout_accuracy", "holdout_auc", "holdout_r2", "holdout_rmse", "accuracy", "auc", "r2"),
    *("cv_rmse", "rmse", "mae", "k", "silhouette", "cramers_v", "p_value", "persistence"),
    *("left_unmatched", "right_unmatched"),
]
_FINDING_TITLES = {
    "n": "Rows",
    "k": "Clusters",
    "p_value": "p-value",
    "cv_rmse": "Cross-validated RMSE",
    "holdout_auc": "Holdout AUC",
    "holdout_r2": "Holdout R²",
    "holdout_rmse": "Holdout RMSE",
    "left_unmatched": "Unmatched left rows",
    "right_unmatched": "Unmatched right rows",
}


def lower_title(title: str) -> str:
    """Return `title` for the middle of a sentence. Abbreviations and names keep their capitals."""
    is_common_word = title[1:2].islower() and not title.startswith("Medicare")
    return title[:1].lower() + title[1:] if is_common_word else title


def build_headlines(description: Description, result: Result, is_cut: bool) -> list[Headline]:
    """Return the headlines of `result`. `is_cut` is whether its main table has only top rows."""
    table = result.tables[result.main_table_name]
    if isinstance(table, pl.DataFrame):
        finder = _RowHeadlines(description, table, result.main_table_name)
        if description.main_column:
            return finder.build_for_main_column(description.main_column, is_cut)
        findings = build_summary_headlines(description, result)
        return [*finder.build_for_statistics(), *findings][:_MAX_HEADLINES]
    return build_summary_headlines(description, result)


def build_summary_headlines(description: Description, result: Result) -> list[Headline]:
    """Return a model's effects or fit, and the row count; or else the summary's first numbers."""
    summary = {
        name: value
        for name, value in result.summary.items()
        if isinstance(value, int | float) and name not in standard_columns.DIAGNOSTIC_NAMES
    }
    headlines = _build_ratio_headlines(description, result)
    if "effect" in summary:
        values = [summary.get(f"effect{suffix}") for suffix in ("", "_ci_low", "_ci_high")]
        value, *limits = description.format_values("effect", values)
        headlines.append(Headline("Effect", value, _format_interval(description, limits)))
    names = [name for name in _FINDING_NAMES if name in summary]
    if "silhouette" not in summary:  # Elsewhere `k` is an option, and no count of clusters.
        names = [name for name in names if name != "k"]
    if "n" in summary:
        names = [*names[: _MAX_HEADLINES - 1], "n"]
    for name in names or summary:
        title = _FINDING_TITLES.get(name) or description.get_column(name).title
        headlines.append(Headline(title, description.format_values(name, [summary[name]])[0]))
    return headlines[:_MAX_HEADLINES]


def _build_ratio_headlines(description: Description, result: Result) -> list[Headline]:
    """Return the odds, rate or prevalence ratios of a model's first term, if they are few."""
    if result.job != "glm" or not {"publication", "tests"} <= result.tables.keys():
        return []
    rows = result["publication"].drop_nulls(["ratio", "ci_low", "ci_high"])
    rows = rows.filter(pl.col("term") == pl.col("term").first())
    if len(rows) > _MAX_RATIOS:
        return []
    # The table `tests` has the terms that no interaction contains.
    is_conditional = not rows["term"].is_in(result["tests"]["term"].implode()).all()
    rows = description.label_rows(rows, "publication")
    label_names = rows.columns[: rows.columns.index("level") + 1]
    headlines = []
    for row in rows.iter_rows(named=True):
        labels = [description.format_values(name, [row[name]])[0] for name in label_names]
        value, *limits = (f"{row[name]:,.2f}" for name in ("ratio", "ci_low", "ci_high"))
        title = ("conditional " * is_conditional + row["kind"]).capitalize()
        detail = _format_interval(description, limits)
        if is_conditional:
            detail += ", only where the terms that it interacts with are 0 or at their reference"
        subject = " · ".join(filter(None, labels))
        headlines.append(Headline(f"{title}: {subject}", value, detail))
    return headlines


def _format_interval(description: Description, limits: list[str]) -> str:
    return f"{description.interval_name} {' to '.join(limits)}" if limits and all(limits) else ""


class _RowHeadlines:
    """Builds the headlines that come from the rows of the main table."""

    def __init__(self, description: Description, table: pl.DataFrame, table_name: str) -> None:
        self._description, self._table, self._table_name = description, table, table_name

    def build_for_main_column(self, name: str, is_cut: bool) -> list[Headline]:
        """Return the only value of the column `name`, or its total and extremes."""
        table = self._table
        title = self._description.get_column(name, self._table_name).title
        rows = table.drop_nulls([name, *self._description.keys[:1]])
        if {"candidate", "candidate_name"} <= {*self._description.keys}:
            rows = rows.filter(pl.col("candidate") != "no candidate")
        rows = rows if len(rows) else table.drop_nulls(name)
        if name == "forecast" and "step" in rows:
            rows, title = rows.filter(step=1), "Next forecast"
        if rows.is_empty():
            return []
        if len(table) == 1 or (len(rows) == 1 and name not in _TOTAL_TITLES):
            return [self._build_headline(title, rows, name)]
        values = rows[name]
        if name == "r":
            return [
                self._build_headline("Strongest correlation", _find_max(rows, values.abs()), name)
            ]
        if {"low", "high"} <= {*self._description.keys}:
            return [self._build_headline("Commonest range", _find_max(rows, values), name)]
        extremes = {"Highest": _find_max(rows, values), "Lowest": rows[values.arg_min() or 0]}
        if is_cut and values.is_sorted() and values.n_unique() > 1:
            del extremes["Highest"]
        elif is_cut or name in (*_TOTAL_TITLES, *_SCORE_NAMES):
            del extremes["Lowest"]
        if name not in _TOTAL_TITLES:
            return [
                self._build_headline(f"{word} {lower_title(title)}", row, name)
                for word, row in extremes.items()
            ]
        (total,) = self._description.format_values(name, [table[name].sum()], self._table_name)
        return [
            Headline(_TOTAL_TITLES[name], total, f"over the table's {len(table):,} rows"),
            *(self._build_headline(word, row, name) for word, row in extremes.items()),
        ]

    def build_for_statistics(self) -> list[Headline]:
        """Return the findings of a table that has no main column, if its columns are known."""
        table, keys = self._table, self._description.keys
        if "cumulative_share" in table and keys == ["component"]:
            return [self._build_headline("Variance explained", table[:1], "share")]
        if "acf" in table and "lag" in keys:
            rows = table.filter(pl.col("lag") > 0).drop_nulls("acf")
            row = _find_max(rows, rows["acf"].abs())
            return (
                [self._build_headline("Strongest autocorrelation", row, "acf")] if len(row) else []
            )
        if "no_information_rate" in table and keys:
            return self.build_for_main_column("accuracy", is_cut=False)
        return []

    def _build_headline(self, title: str, row: pl.DataFrame, name: str) -> Headline:
        """Return the column `name` of `row`, with the row's keys and any interval after it."""
        description, table_name = self._description, self._table_name
        following_names = row.columns[row.columns.index(name) :][:4]
        limits = [row[limit][0] for limit in ("ci_low", "ci_high") if limit in following_names]
        value, *interval = description.format_values(name, [row[name][0], *limits], table_name)
        details = [self._format_row_name(row), _format_interval(description, interval)]
        if "n" in row and name != "sum" and standard_columns.is_value_statistic(name):
            details.append(f"n = {description.format_values('n', [row['n'][0]])[0]}")
        if description.flag_unreliable_rows(row).any():
            details.append("unreliable")
        return Headline(title, value, ", ".join(filter(None, details)))

    def _format_row_name(self, row: pl.DataFrame) -> str:
        """Return the first keys of `row`, with names in place of IDs."""
        description, table_name = self._description, self._table_name
        labelled_row = description.label_rows(row, table_name).row(0, named=True)
        levels = {}
        for key in description.keys:
            if key in labelled_row and row[key].count():
                column = description.get_column(key, table_name)
                (text,) = description.format_values(key, [labelled_row[key]], table_name)
                is_code = text.replace(".", "").isdigit() or text in ("yes", "no", "Yes", "No")
                is_titled = is_code and column.unit != "year" and key not in ("low", "high")
                levels[key] = f"{column.title}: {text}" if is_titled else text
        if {"low", "high"} <= levels.keys():
            levels["low"] += f" to {levels.pop('high')}"
        if "last_name" in levels:
            levels["last_name"] = f"{levels.pop('first_name', '')} {levels['last_name']}".strip()
            levels.pop("npi", None)
        texts = [
            text for key, text in levels.items() if not {f"{key}_name", f"name_{key}"} & {*levels}
        ]
        return " · ".join(texts[:_MAX_DETAIL_LEVELS])


def _find_max(rows: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    """Return the one of `rows` that has the largest of `values`."""
    return rows.slice(values.arg_max() or 0, 1)
