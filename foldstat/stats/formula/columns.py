"""Which columns of a source a formula or a default list of variables may use, and as what type."""

from collections.abc import Collection, Iterable

lazy from formulaic.parser.algos import tokenize

from foldstat.core.errors import UsageError
from foldstat.mappers.source import Source

_MAX_LISTED_COLUMNS = 10
_MAX_LISTED_CODES = 10


def is_numeric_text(name: str, source: Source) -> bool:
    """Return whether the column `name` holds numbers that may be codes, such as 007 or ZIPs."""
    return source.get_column_type(name) == "text" and source.has_numeric_values(name)


def validate_unambiguous_type(name: str, source: Source, option_name: str) -> None:
    """Raise UsageError if the column `name` could be either a number or a factor."""
    if is_numeric_text(name, source):
        term = name if name.isidentifier() else f"`{name}`"
        raise UsageError(
            f"{option_name}: {name} holds numbers that may be codes; write C({term}) for "
            f"categories or I({term}) for a number (with a dot: . - {term} + C({term}))"
        )


def is_column_name(text: str, source: Source) -> bool:
    """Return whether `text` is a column name and not an expression.

    An identifier always is, since `source` may resolve names that it does not list.
    """
    name = text.strip().lower()
    return name.isidentifier() or name in (
        column.strip().lower() for column in source.get_column_types()
    )


def is_categorical_column(name: str, source: Source) -> bool:
    """Return whether the bare column `name` is a factor: it holds text or nominal codes."""
    return source.get_column_type(name) != "number" or source.is_nominal(source.resolve_name(name))


def validate_numeric_response(name: str, source: Source, option_name: str) -> None:
    """Raise UsageError if the column `name` holds nominal codes other than 0 and 1."""
    if not source.is_nominal(name):
        return
    labels = source.get_value_labels(name)
    if labels.keys() != {"0", "1"}:
        codes = ", ".join(
            f"{code} {label}" for code, label in list(labels.items())[:_MAX_LISTED_CODES]
        )
        raise UsageError(
            f"{option_name}: {name} holds codes of categories, not amounts; write "
            f"I({name} == CODE) for one category" + (f" ({codes})" if codes else "")
        )


def list_dot_columns(text: str, source: Source, excluded_columns: Collection[str]) -> list[str]:
    """Return the columns to which `.` expands in the formula `text`, spelled as `text` does.

    Raises InputError if `text` names an unknown column, which `. - name` would otherwise ignore.
    """
    spellings = {source.resolve_name(name): name for name in _list_bare_names(text)}
    return [
        spellings.get(name, name)
        for name in source.get_default_columns()
        if name not in excluded_columns and not source.is_identifier(name)
    ]


def list_omitted_identifiers(text: str, source: Source, used_columns: Iterable[str]) -> list[str]:
    """Return the ID columns that a `.` in `text` omits, except those named or in `used_columns`."""
    if not any(str(token) == "." for token in tokenize(text)):
        return []
    known_columns = set(map(source.resolve_name, [*used_columns, *_list_bare_names(text)]))
    return [
        name
        for name in source.get_default_columns()
        if name not in known_columns and source.is_identifier(name)
    ]


def build_omission_notes(names: Iterable[str], advice: str) -> list[str]:
    """Return the note that the columns `names` are omitted by default, or [] if there are none."""
    listed_names = list(dict.fromkeys(names))
    if not listed_names:
        return []
    if (extra_count := len(listed_names) - _MAX_LISTED_COLUMNS) > 0:
        listed_names[_MAX_LISTED_COLUMNS:] = [f"and {extra_count:,} more"]
    return [f"Left out as IDs or codes: {', '.join(listed_names)}. {advice}"]


def build_dot_notes(omitted_names: Iterable[str]) -> list[str]:
    """Return the note for the result of `list_omitted_identifiers`."""
    return build_omission_notes(omitted_names, "To use one, add C(name) or I(name) to the formula.")


def _list_bare_names(text: str) -> list[str]:
    """Return the column names in the formula `text` that are outside any function call."""
    return [str(token) for token in tokenize(text) if token.kind == token.Kind.NAME]
