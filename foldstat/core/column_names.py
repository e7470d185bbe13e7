"""Names for the internal columns that foldstat adds to the input columns."""

INTERNAL_PREFIX = "__foldstat "
SQL_PREFIX = (
    "__foldstat_sql "  # Of the columns that the user's SQL reads, in which null is allowed.
)


def make_internal_name(name: str) -> str:
    """Return a column name that does not collide with an input column's.

    >>> make_internal_name("weight")
    '__foldstat weight'
    """
    return INTERNAL_PREFIX + name


VALUE = make_internal_name("value")  # The column of `--of`.
