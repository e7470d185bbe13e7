"""Removal of passwords and tokens from the URLs in messages, reports and run.json."""

import re
from typing import Any

# A password may hold an unescaped "/", "?" or "#". Digits alone after the colon are a port.
_USER_INFO_PATTERN = r"(?<=://)(?:[^\s/?#:\[]*:(?!\d+[/?#])\S*|[^\s/?#]*)@"
# "user:password@host", in an address whose scheme was left out.
_BARE_USER_INFO_PATTERN = r"""(?<![^\s='"(])[\w.%-]+:(?!/)\S+@(?=[\w\[])"""
# It extends to whitespace, less the punctuation of the surrounding text.
_QUERY_TAIL_PATTERN = r"""\S*?(?=[:;,.)\]'"`]*(?:\s|$))"""
_HTTP_QUERY_PATTERN = rf"(?i)(https?://[^\s?#]*)[?#]{_QUERY_TAIL_PATTERN}"
# In the other schemes, "?" is a wildcard unless a parameter follows.
_PARAMETER_QUERY_PATTERN = rf"(://\S*?)\?[\w.-]+={_QUERY_TAIL_PATTERN}"


def redact_url(url: str) -> str:
    """Return `url` without its user info, query and fragment, which may hold credentials.

    >>> redact_url("https://me:secret@example.org/a.csv?key=1")
    'https://example.org/a.csv'
    """
    # In a single URL, whitespace is no delimiter.
    user_info_pattern = _USER_INFO_PATTERN.replace(r"\s", "").replace(r"\S", ".")
    return re.sub(rf"(?s){user_info_pattern}|{_BARE_USER_INFO_PATTERN}|[?#].*", "", url)


def redact_text(text: str) -> str:
    """Return `text` without the user info and the query of each URL in it.

    >>> redact_text("s3://key:a/b@data/201?.csv, https://example.org:80/a@b?token=1: not found")
    's3://data/201?.csv, https://example.org:80/a@b: not found'
    """
    if "://" not in text and "@" not in text:
        return text
    text = re.sub(f"{_USER_INFO_PATTERN}|{_BARE_USER_INFO_PATTERN}", "", text)
    return re.sub(_PARAMETER_QUERY_PATTERN, r"\1", re.sub(_HTTP_QUERY_PATTERN, r"\1", text))


def redact_strings(value: Any) -> Any:
    """Return the JSON-like `value` with `redact_text` applied to each string value in it."""
    match value:
        case str():
            return redact_text(value)
        case list() | tuple():
            return list(map(redact_strings, value))
        case dict():
            return {key: redact_strings(member) for key, member in value.items()}
    return value
