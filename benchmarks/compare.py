"""Exit with an error if two results differ: `compare.py ACTUAL EXPECTED KEYS TOLERANCE`.

Rows are matched on the comma-separated KEYS, which must be equal as text. Every other column of
EXPECTED must agree to TOLERANCE * max(1, |expected|). Without KEYS, each column is sorted alone.
"""

import sys

import polars as pl


def read_result(path, keys, columns):
    rows = pl.scan_csv(path, infer_schema=False).select(columns)
    rows = rows.with_columns(pl.exclude(keys).cast(pl.Float64))
    return (rows.sort(keys) if keys else rows.select(pl.all().sort())).collect()


def compare_results(actual_path, expected_path, keys, tolerance):
    columns = pl.scan_csv(expected_path, infer_schema=False).collect_schema().names()
    actual, expected = (read_result(path, keys, columns) for path in (actual_path, expected_path))
    if actual.height != expected.height or expected.is_empty():
        sys.exit(f"row count is {actual.height}, expected {expected.height} (and more than 0)")
    for column in columns:
        is_equal = actual[column].eq_missing(expected[column])
        if column not in keys:
            limit = tolerance * expected[column].abs().clip(1)
            is_equal |= ((actual[column] - expected[column]).abs() <= limit).fill_null(False)
        if not is_equal.all():
            index = is_equal.arg_min()
            sys.exit(
                f"column {column} differs in {(~is_equal).sum()} rows: "
                f"{actual.row(index, named=True)}, expected {expected.row(index, named=True)}"
            )


if __name__ == "__main__":
    actual_path, expected_path, keys, tolerance = sys.argv[1:]
    compare_results(actual_path, expected_path, keys.split(",") if keys else [], float(tolerance))
