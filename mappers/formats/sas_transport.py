"""SAS transport files, versions 5 and 8: a header of 80-byte cards, then fixed-length records.

The records are read in place, so a file splits by byte range and streams from a zip. See SAS's
technical paper TS-140.
"""

import re
import struct
from dataclasses import field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldstat.core.errors import InputError
from foldstat.mappers.parsing.block import ChunkParseError, Layout
from foldstat.storage.input_files import InputFile

SIGNATURE = b"HEADER RECORD*******LIB"
_CARD_BYTES = 80
_MEMBER_CARD_OFFSET = 3 * _CARD_BYTES
_DESCRIPTORS_OFFSET = 8 * _CARD_BYTES
_DESCRIPTOR = struct.Struct(">h2xh2x8s68xl32s")  # The type, width, name, offset and long name.
_RECORDS_CARD = re.compile(rb"HEADER RECORD\*{7}OBS(V8|  ) ")
_TEXT_TYPE = 2
_SPACE = ord(" ")
_TRUNCATION_MESSAGE = "the SAS transport file is cut short or damaged"


class TransportLayout(Layout):
    # For each column: its offset in a record, its width, and whether it holds text.
    columns: dict[str, tuple[int, int, bool]] = field(default_factory=dict)


def read_layout(input_file: InputFile) -> TransportLayout:
    """Raises InputError if the header is invalid, or the file's size shows that it is cut."""
    head = input_file.head
    records_card = _RECORDS_CARD.search(head)
    is_cut = input_file.has_known_size and input_file.size % _CARD_BYTES
    columns = {}
    try:
        if not records_card or is_cut:
            raise ValueError
        descriptor_bytes = int(head[_MEMBER_CARD_OFFSET + 74 : _MEMBER_CARD_OFFSET + 78])
        column_count = int(head[_DESCRIPTORS_OFFSET - 32 : _DESCRIPTORS_OFFSET - 22])
        for index in range(column_count):
            start = _DESCRIPTORS_OFFSET + index * descriptor_bytes
            type_code, width, name, offset, long_name = _DESCRIPTOR.unpack_from(head, start)
            if records_card[1] == b"V8":
                name = long_name.strip(b" \0") or name
            columns[name.decode("cp1252").strip(" \0")] = offset, width, type_code == _TEXT_TYPE
        record_bytes = sum(width for _, width, _ in columns.values())
        if not columns or not all(
            0 <= offset <= record_bytes - width and width > 0 and (is_text or width <= 8)
            for offset, width, is_text in columns.values()
        ):
            raise ValueError
    except ValueError, struct.error:
        raise InputError(f"{input_file.name}: {_TRUNCATION_MESSAGE}") from None
    head_bytes = records_card.start() + _CARD_BYTES
    return TransportLayout(
        list(columns), head_bytes=head_bytes, record_bytes=record_bytes, columns=columns
    )


class TransportRecords:
    """The records of a chunk. Raises ChunkParseError if the chunk ends inside one."""

    def __init__(self, data: Any, layout: TransportLayout) -> None:
        self._layout = layout
        content = np.frombuffer(data, np.uint8)
        length = len(content) - len(content) % layout.record_bytes
        if len(content) - length >= _CARD_BYTES or (content[length:] != _SPACE).any():
            raise ChunkParseError(_TRUNCATION_MESSAGE)
        # The spaces that fill the last card may be longer than a record.
        while length and (content[length - layout.record_bytes : length] == _SPACE).all():
            length -= layout.record_bytes
        self._records = content[:length].reshape(-1, layout.record_bytes)

    def __len__(self) -> int:
        return len(self._records)

    def read_column(self, name: str) -> NDArray[np.float64] | pl.Series:
        """Return numbers with NaN where they are missing, or text with null where it is blank."""
        offset, width, is_text = self._layout.columns[name]
        cells = self._records[:, offset : offset + width]
        if is_text:
            texts = np.ascontiguousarray(cells).view(f"S{width}").ravel()
            distinct, indexes = np.unique(texts, return_inverse=True)
            decoded = [text.decode("cp1252", "replace").strip() or None for text in distinct]
            return pl.Series(decoded, dtype=pl.String).gather(indexes)
        if width < 8:
            cells = np.pad(cells, [(0, 0), (0, 8 - width)])
        return _convert_ibm_floats(cells.view(">i8")[:, 0].astype(np.int64))


def _convert_ibm_floats(words: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each word has a sign bit, 7 bits of a power of 16 in excess 64, and 56 bits of fraction.

    A missing value has no fraction, and one of the characters `._A-Z` in its first byte.
    """
    fractions = words & (1 << 56) - 1
    exponents = (words >> 56 & 0x7F).astype(np.int32)
    numbers: NDArray[np.float64] = np.ldexp(fractions, 4 * (exponents - 64) - 56)
    numbers[words < 0] *= -1
    numbers[(fractions == 0) & (exponents != 0) & (exponents != 64)] = np.nan
    return numbers
