"""Parsers for user-supplied sentiment and emotion lexicons."""

import math
import re
from collections.abc import Iterator, Sequence

from foldstat.core.errors import InputError
from foldstat.mappers.formats.text_lines import read_nonblank_lines
from foldstat.mappers.parsing.dialect import SEPARATORS, split_record
from foldstat.stats.text.tokeniser import normalise_word
from foldstat.storage.input_files import InputFile

_STRENGTHS = {"strong": 1.0, "strongsubj": 1.0, "weak": 0.5, "weaksubj": 0.5}
_SIGNS = {"positive": 1, "negative": -1, "neutral": 0, "both": 0}
_SIGNS |= {"weakpos": 1, "strongpos": 1, "weakneg": -1, "strongneg": -1}
_WORD_HEADERS = {"word", "words", "term", "token"}
_VALUE_HEADERS = {"strength", "polarity", "score", "sentiment", "value", "emotion"}


def read_scores(files: Sequence[InputFile]) -> tuple[dict[str, float], list[str]]:
    """Return the score of each word, and notes. A duplicate word keeps its first score.

    Raises InputError if an entry is malformed or there are no entries.
    """
    scores: dict[str, float] = {}
    conflicting_words = set()
    for location, word, values in _read_entries(files, ["strength", "polarity"], ["score"]):
        score = _parse_score(values)
        if score is None:
            raise InputError(
                f"{location}: a word must be followed by strong or weak and by positive, negative "
                "or neutral; or by a number"
            )
        if scores.setdefault(word, score) != score:
            conflicting_words.add(word)
    if not scores:
        raise InputError(f"{files[0].name}: it lists no words")
    notes = []
    if conflicting_words:
        notes.append(f"Words with two scores keep the first: {_format_words(conflicting_words)}.")
    if phrases := {word for word in scores if " " in word}:
        notes.append(f"Entries of several words never match: {_format_words(phrases)}.")
    return scores, notes


def read_emotions(files: Sequence[InputFile]) -> dict[str, list[str]]:
    """Return the words of each emotion. An entry may end in a flag: 1 includes it, 0 excludes it.

    Raises InputError if an entry is malformed or none is included.
    """
    emotions: dict[str, list[str]] = {}
    for location, word, values in _read_entries(files):
        if not values or values[1:] not in ([], ["0"], ["1"]):
            raise InputError(f"{location}: a word must be followed by one emotion")
        if values[1:] != ["0"]:
            emotions.setdefault(values[0], []).append(word)
    if not emotions:
        raise InputError(f"{files[0].name}: it lists no words")
    return dict(sorted(emotions.items()))


def _read_entries(
    files: Sequence[InputFile], *column_sets: list[str]
) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the location, the word and the other non-empty cells of each line.

    If the header has every column of one of `column_sets`, only those cells are yielded.
    Raises InputError if a line has no word.
    """
    for file in files:
        lines = read_nonblank_lines([file])
        # Lines above the header are a title.
        start = next((index for index, (_, line) in enumerate(lines[:10]) if _is_header(line)), 0)
        lines = lines[start:]
        first_line = lines[0][1] if lines else ""
        separator = next((candidate for candidate in SEPARATORS if candidate in first_line), " ")
        column_indices: list[int] = []
        for line_index, (location, line) in enumerate(lines):
            if "word1=" in line:  # The format of the MPQA subjectivity lexicon.
                attributes = dict(re.findall(r"(\w+)=(\S+)", line))
                cells = [attributes.get(name, "") for name in ("word1", "type", "priorpolarity")]
            else:
                cells = split_record(line.encode(), separator, '"')
            cells = [normalise_word(cell) for cell in cells]
            if line_index == 0 and _has_header_names(set(cells)):
                column_indices = _select_columns(cells, column_sets)
            elif any(cells):
                if column_indices:
                    cells = [cells[index] if index < len(cells) else "" for index in column_indices]
                word, *values = cells
                if not word:
                    raise InputError(f"{location}: the word is missing")
                yield location, word, [value for value in values if value]


def _select_columns(header: list[str], column_sets: Sequence[list[str]]) -> list[int]:
    """Return the index of the word column, followed by the indices of the value columns."""
    word_index = next(index for index, name in enumerate(header) if name in _WORD_HEADERS)
    for names in column_sets:
        if set(names) <= set(header):
            return [word_index, *map(header.index, names)]
    return [word_index, *(index for index in range(len(header)) if index != word_index)]


def _is_header(line: str) -> bool:
    cells = re.split(f"[{SEPARATORS}]", line)
    return _has_header_names({normalise_word(cell.strip('" ')) for cell in cells})


def _has_header_names(cells: set[str]) -> bool:
    return bool(_WORD_HEADERS & cells and _VALUE_HEADERS & cells)


def _parse_score(cells: Sequence[str]) -> float | None:
    """Return the score that `cells` specify, or None if they are malformed."""
    if len(cells) == 3 and cells[2].startswith("["):  # VADER format: mean, deviation, ratings.
        cells = cells[:1]
    match sorted(cells, key=_SIGNS.__contains__):
        case [strength, sign] if strength in _STRENGTHS and sign in _SIGNS:
            return _STRENGTHS[strength] * _SIGNS[sign]
        case [sign] if sign in _SIGNS:
            return float(_SIGNS[sign])
        case [number] if re.fullmatch(r"[-+]?\d*\.?\d+", number) and math.isfinite(float(number)):
            return float(number)
    return None


def _format_words(words: set[str]) -> str:
    """Return the first three of the sorted `words`, and the number of the others."""
    examples = ", ".join(sorted(words)[:3])
    return f"{examples} and {len(words) - 3:,} more" if len(words) > 3 else examples
