"""The titles and units of the columns and summary entries that results have in common."""

import re

from foldstat.core.column_descriptions import ColumnDescription, Unit, format_title

_TITLES = {
    "n": "n",
    "count": "Count",
    "weight": "Weighted count",
    "std": "Std. dev.",
    "std_error": "Std. error",
    "ci_low": "CI low",
    "ci_high": "CI high",
    "p_value": "p",
    "df": "df",
    "df_num": "df (num.)",
    "df_den": "df (den.)",
    "df_resid": "Residual df",
    "r": "r",
    "r_unweighted": "Unweighted r",
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "chi2": "χ²",
    "cramers_v": "Cramér's V",
    "loglik": "Log-likelihood",
    "log_loss": "Log loss",
    "p50": "Median",
    "zip": "ZIP",
    "zip3": "ZIP prefix",
    **{name: name.upper() for name in "aic aicc bic auc acf rss npi me mae mpe mape mase".split()},  # noqa: SIM905
    "rmse": "RMSE",
    "lhs": "If",
    "rhs": "Then",
    "within_ss": "Within SS",
    "total_ss": "Total SS",
}
_NAMES_BY_UNIT: dict[Unit, str] = {
    "share": "share share_of_sum row_share column_share cumulative_share prevalence risk accuracy "
    "support confidence holdout_accuracy no_information_rate sensitivity specificity precision",
    "count": "n weight population row_total column_total",
    "p_value": "p_value",
    "year": "year cycle first_year last_year mid_year years",
    "identifier": "zip zip3 npi",
}
_UNITS = {name: unit for unit, names in _NAMES_BY_UNIT.items() for name in names.split()}
# The statistics that have the unit of the column that they summarize.
_VALUE_STATISTIC = re.compile(
    r"sum|mean|std|min|max|p[\d.]+|low|high|value|peer_median|forecast|fitted|actual|control_mean"
)
_ERROR_NAME = re.compile(r"(?:(.+)_)?(std_error|ci_low|ci_high|p_value)")
# The entries of a summary that tell how a run went, and not what it found.
DIAGNOSTIC_NAMES = {
    *("lonely_strata", "converged", "passes", "errors", "family", "test", "of", "per", "df_resid"),
    *("silhouette_rows", "gaps", "repeated", "failed", "step", "sampled", "capped_lists"),
}


def split_error_name(name: str) -> tuple[str, str] | None:
    """Return the estimate that a column such as `ratio_ci_low` belongs to, and its suffix.

    The estimate is "" for the table's main one. The result is None for any other column.
    """
    match = _ERROR_NAME.fullmatch(name)
    return (match[1] or "", match[2]) if match else None


def is_value_statistic(name: str) -> bool:
    return bool(_VALUE_STATISTIC.fullmatch(name))


def get_standard_description(name: str) -> ColumnDescription:
    """Return the description of one of foldstat's own columns, as far as its name tells it."""
    estimate, suffix = split_error_name(name) or ("", "")
    if estimate:
        suffix_title = _TITLES[suffix].replace("Std.", "std.")
        title = f"{get_standard_description(estimate).title} {suffix_title}"
        return ColumnDescription(title, _UNITS.get(suffix, ""))
    if re.fullmatch(r"p[\d.]+|pc\d+|p_.+", name) and name not in _TITLES:
        return ColumnDescription(name)
    return ColumnDescription(_TITLES.get(name) or format_title(name), _UNITS.get(name, ""))
