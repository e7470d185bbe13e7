"""Detection of what reports put below a table's rows: footnotes, a row of totals, and subtotals.

They are found once, where their neighbours show what they are, and recorded in the `Layout`. So a
chunk's parser recognises them wherever the file is split.
"""

import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from foldstat.mappers.parsing import totals
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import list_records
from foldstat.mappers.parsing.dialect import is_number_or_date, split_record, transcode_head
from foldstat.mappers.parsing.encoding import transcode_to_utf8
from foldstat.storage.input_files import HEAD_BYTES, InputFile
from foldstat.storage.resolve import get_store

_TAIL_BYTES = 1 << 16
_SUBTOTALS_SAMPLE_BYTES = 1 << 18
_MAX_FOOTNOTES = 500
_FOOTNOTE_LABEL = re.compile(r"((foot)?notes?|(data )?sources?) ?:|-{3,}$", re.I)
_FOOTNOTE_MARK = re.compile(r"[*†‡§©#]+ ?|\(\d+\)? |\[\w\] ")


class _Record(NamedTuple):
    text: str
    cells: list[str]


def inspect_table_end(input_file: InputFile, layout: Layout, encoding: str | None) -> Layout:
    """Return `layout` with its `footnotes`, `totals_record` and `subtotal_patterns`.

    The end of a pipe or a compressed file is known only if it lies within the head.
    """
    head, _ = transcode_head(input_file, encoding)
    body = head[layout.head_bytes :]
    is_complete = len(input_file.head) < HEAD_BYTES
    tail = body if is_complete else _read_tail(input_file, layout)
    for sample in [body[:_SUBTOTALS_SAMPLE_BYTES], *([] if is_complete else [tail])]:
        if totals.may_have_subtotals(sample):
            rows = _select_rows(_split_records(sample, layout), layout)
            layout.subtotal_patterns += totals.find_subtotal_patterns(rows, layout.decimal)
    if _ends_in_plain_row(tail, layout):
        return layout
    records = _split_records(tail, layout, _MAX_FOOTNOTES)
    footnotes = _find_footnotes(records, len(layout.names), tail.endswith(b"\n"))
    layout.footnotes = list(dict.fromkeys(record.text for record in footnotes))
    last_records = [record for record in records if any(record.cells) and record not in footnotes]
    if last_records and totals.may_be_grand_total(cells := last_records[-1].cells):
        earlier_records = [
            record for record in _split_records(body, layout) if record not in footnotes
        ]
        rows = _select_rows(earlier_records, layout)[:-1]  # Without itself, or a partial row.
        if len(cells) == len(layout.names) and totals.is_grand_total(
            cells, rows, layout.decimal, is_complete
        ):
            layout.totals_record = last_records[-1].text
    return layout


def is_labelled_footnote(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether a record is a footnote wherever it stands. `header` is in lower case."""
    if len(header) == 1 or not cells or any(cells[1:]):
        return False
    is_in_notes_column = header[0] == "notes" and len(cells) == 1  # As CDC WONDER writes them.
    return is_in_notes_column or bool(_FOOTNOTE_LABEL.match(cells[0]))


def _read_tail(input_file: InputFile, layout: Layout) -> bytes:
    """Return the last lines of a plain file as UTF-8, or nothing for any other file."""
    file = input_file.file
    if input_file.container_format != "plain" or not file.size or not file.splittable:
        return b""
    # The first bytes may be a byte-order mark, and characters may be aligned to four bytes.
    start = (file.size - _TAIL_BYTES) // 4 * 4
    data = input_file.head[:4] + get_store(file.uri).read(file, start, file.size)
    return transcode_to_utf8(io.BytesIO(data), layout.encoding).read().partition(b"\n")[2]


def _select_rows(records: Sequence[_Record], layout: Layout) -> list[list[str]]:
    width = len(layout.names)
    return [record.cells for record in records if len(record.cells) == width and any(record.cells)]


def _ends_in_plain_row(tail: bytes, layout: Layout) -> bool:
    """A quick test: whether the last line starts with two filled cells, and with no label."""
    last_line = tail.rstrip(b"\r\n").rpartition(b"\n")[2]
    cells = split_record(last_line, layout.separator, layout.quote)
    is_filled = len(cells) == len(layout.names) > 1 and all(cells[:2])
    is_plain = is_filled and not (
        _FOOTNOTE_LABEL.match(cells[0]) or totals.may_be_grand_total(cells)
    )
    return is_plain or not last_line


def _split_records(data: bytes, layout: Layout, max_count: int | None = None) -> list[_Record]:
    """Return the last `max_count` records of `data`, or all, including the blank ones."""
    bounds = list_records(data, layout.separator, layout.quote)[-(max_count or 0) :, 1:3]
    return [
        _Record(
            data[start:end].decode(errors="replace").strip("\r\n"),
            split_record(data[start:end], layout.separator, layout.quote),
        )
        for start, end in bounds.tolist()
    ]


def _find_footnotes(records: list[_Record], width: int, has_last_line_end: bool) -> list[_Record]:
    """Return the footnotes: from the first record that must be one, if no row follows it."""

    def may_be_footnote(record: _Record) -> bool:
        if not any(record.cells[1:]) or _FOOTNOTE_LABEL.match(record.cells[0]):
            return True
        return len(record.cells) != width and not any(map(is_number_or_date, record.cells))

    candidates = list(itertools.takewhile(may_be_footnote, reversed(records)))[::-1]
    follows_blank = False
    for index, record in enumerate(candidates):
        if any(record.cells):
            label = record.cells[0]
            # A last line without its line end may be a row that is cut short.
            is_whole = has_last_line_end or index + 1 < len(candidates)
            is_sentence = len(record.cells) == 1 and label.count(" ") >= 3 and is_whole
            # A name may start with a mark too, as `#12 Main St` does, but no space follows that.
            mark = _FOOTNOTE_MARK.match(label)
            is_marked = mark and (
                mark[0].endswith(" ") or (len(record.cells) == 1 and " " in label)
            )
            is_apart = follows_blank and " " in label
            if _FOOTNOTE_LABEL.match(label) or (
                width > 1 and (is_marked or is_apart or is_sentence)
            ):
                return [record for record in candidates[index:] if any(record.cells)]
        follows_blank = not any(record.cells)
    return []
