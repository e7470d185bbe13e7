"""What a file's name says about it: whether it is hidden, is not data, or is compressed."""

import re
from collections.abc import Sequence

_SYSTEM_FILE_NAMES = ("__MACOSX", "_SUCCESS", "_temporary", "Thumbs.db", "desktop.ini")
# Hidden files that never have rows. `.NAME.fetch` has the metadata of a download.
_METADATA_PATTERN = re.compile(
    r"__MACOSX|_SUCCESS|Thumbs\.db|desktop\.ini|\.DS_Store|\._.*|\..+\.(crc|fetch)"
    r"|\.git(attributes|ignore|keep)?"
)
_COMPRESSION_SUFFIX_PATTERN = re.compile(r"\.(gz|bz2|xz|zst)$", re.I)
_DATA_SUFFIX = r"\.([ctp]sv|tab|dat|asc|jsonl?|ndjson|parquet|xls[xmb]?|ods|zip|tar|tgz)"
_PATTERNS_BY_REASON = {
    "lock file": r"~\$.*",
    "partial download": r".*\.(part|partial|filepart|crdownload|download|_COPYING_)",
    "backup": r".*(~|\.(bak|backup|old|orig))",
    "document": (
        r".*\.(pdf|docx?|odt|html?|md|rtf|sas)"
        rf"|(?!.*{_DATA_SUFFIX}$)(readme.*|(licen[cs]e|copying)([-.].*)?)"
    ),
}
_NON_DATA_PATTERN = re.compile(
    "|".join(
        f"(?P<{reason.replace(' ', '_')}>{pattern})"
        for reason, pattern in _PATTERNS_BY_REASON.items()
    ),
    re.I,
)


def split_path(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


def get_basename(path: str) -> str:
    return split_path(path)[-1].strip()


def remove_compression_suffix(name: str) -> str:
    return _COMPRESSION_SUFFIX_PATTERN.sub("", name)


def is_hidden(path: str) -> bool:
    """Return whether a component of `path` is a dot file, or metadata of an OS or of Hadoop.

    `path` is relative to a directory or an archive.
    """
    return any(
        name in _SYSTEM_FILE_NAMES or (name.startswith(".") and name.strip("."))
        for name in split_path(path)
    )


def is_hidden_from_glob(name: str, pattern: str) -> bool:
    """Return whether `name` is hidden, and the glob component `pattern` starts with a wildcard."""
    return pattern.startswith(("*", "?", "[")) and is_hidden(name)


def is_hidden_match(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Return whether the path components `names`, which start with a match of the glob components
    `patterns`, are hidden from that glob or inside the directory that it matches.
    """
    return any(map(is_hidden_from_glob, names, patterns, strict=False)) or any(
        map(is_hidden, names[len(patterns) :])
    )


def is_system_metadata(path: str) -> bool:
    """Return whether `path` is, or is inside, a hidden file that is not worth a note."""
    return any(map(_METADATA_PATTERN.fullmatch, split_path(path)))


def find_exclusion_reason(path: str) -> str | None:
    """Return why the name of the file `path` marks it as not data, or None if it does not.

    >>> [find_exclusion_reason(name) for name in ("a/LICENSE.txt", "a.csv~", "licenses_2024.csv")]
    ['document', 'backup', None]
    """
    match = _NON_DATA_PATTERN.fullmatch(remove_compression_suffix(get_basename(path)))
    return match.lastgroup.replace("_", " ") if match and match.lastgroup else None
