"""The parser of a table's chunks. It recognises the records that are not data."""

import re
from typing import TYPE_CHECKING

import polars as pl

from foldstat.core.formula_escapes import unescape_formulas
from foldstat.core.missing_values import MISSING_NUMBER_MARKERS
from foldstat.mappers.parsing import dialect, scanner, table_end
from foldstat.mappers.parsing.block import Layout
from foldstat.mappers.parsing.delimited import Buffer, DelimitedParser, RecordClassification

if TYPE_CHECKING:
    from foldstat.mappers.formats.csv_table import CsvTable

_TOTALS_LABEL = re.compile(r"(grand |sub-? ?)?totals?( ?:| \(.*\))?")
# Every label that matches `_TOTALS_LABEL` starts with one of these.
_TOTALS_PREFIXES = ("total", "grand total", "subtotal", "sub-total", "sub total", "sub- total")
_FOOTNOTE_PREFIXES = ("note:", "notes:", "source:", "sources:")
_TOTALS_MESSAGE = (
    "this looks like a totals row, which would count everything twice; "
    "--totals skip leaves it out, and --totals keep reads it as data"
)
_MIN_UNTYPED_ROW_WIDTH = 4  # Of lines that are taken for rows by their field count alone.


class CsvTableParser(DelimitedParser):
    """Detects repeated and new headers, totals, footnotes, and quotes that enclose rows."""

    def __init__(self, table: CsvTable, data: Buffer, layout: Layout) -> None:
        super().__init__(layout, table.get_cell_format(layout))
        self.table = table
        self.data = data
        self.header = [name.lower() for name in layout.names]
        self.detects_totals = self.width > 1 and table.totals != "keep"
        if layout.subtotal_patterns and self.detects_totals:
            self.max_last_field_bytes = -1  # Such a label has no fixed start: report every row.

    def get_labels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        names = list(filter(None, self.layout.names[:200]))
        # The scanner ignores the case of ASCII letters only.
        case_variants = [
            variant
            for name in names
            if not name.isascii()
            for variant in (name.lower(), name.upper(), name.title())
        ]
        written_names = [name.rpartition("_")[0] for name in names[:1] if name.endswith("_1")]
        totals = [f"{prefix}{plural}" for prefix in _TOTALS_PREFIXES for plural in ("", "s")]
        prefixes = [f"{total}{suffix}" for total in totals for suffix in (":", " :", " (")]
        end_records = [*self.layout.footnotes, self.layout.totals_record]
        end_labels = [self._get_written_label(record.encode()) for record in end_records]
        labels = (*names, *case_variants, *written_names, *totals, *end_labels)
        return tuple(filter(None, labels)), (*prefixes, *_FOOTNOTE_PREFIXES)

    def _get_written_label(self, record: bytes) -> str:
        """Return the first filled cell of `record`, as the scanner compares it with a label."""
        cells = dialect.split_cells(record, self.layout.separator, self.layout.quote)
        label = next(filter(None, map(str.strip, cells)), "")
        return label.replace('"', '""') if self.layout.quote and b'""' in record else label

    def classify_record(self, record: bytes, offset: int) -> RecordClassification | None:
        layout = self.layout
        cells = dialect.split_record(record, layout.separator, layout.quote)
        names = [name.lower() for name in dialect.name_columns(cells)]
        # The header may lack the name of R's row names, or a separator that ends each row.
        if self.header in (names, ["column_1", *names], [*names, f"column_{self.width}"]):
            return RecordClassification()
        is_other_header = set(self.header) <= set(names) or set(names) <= set(self.header)
        if is_other_header and len(cells) > 1 and not self.table.names:
            raise self.table.build_layout_change(self.data, offset, layout)
        text = record.decode(errors="replace").strip("\r\n")
        if self.detects_totals and (text == layout.totals_record or self._is_totals_row(cells)):
            if self.table.totals:
                return RecordClassification(skip_reason="totals row")
            return RecordClassification(error=_TOTALS_MESSAGE, is_excludable=True)
        if text in layout.footnotes or table_end.is_labelled_footnote(cells, self.header):
            return RecordClassification(skip_reason="footnote")
        if self.table.quote is None and self._encloses_rows(lines := text.split("\n")):
            return RecordClassification(
                error=f"a quote opens here and closes {len(lines) - 1} lines later, but each of "
                "those lines looks like a row; if quotes are data here, give --quote none, and "
                "if this is one field, --quote '\"'"
            )
        return None

    def _is_totals_row(self, cells: list[str]) -> bool:
        if _TOTALS_LABEL.fullmatch(next(filter(None, cells), "").lower()):
            return True
        patterns = self.layout.subtotal_patterns if len(cells) == self.width else []
        return any(re.fullmatch(pattern, cells[index]) for index, pattern in patterns)

    def _encloses_rows(self, lines: list[str]) -> bool:
        """Return whether each of a record's `lines` would be a valid row if quotes were data."""
        rows = [line.split(self.layout.separator) for line in lines]
        if len(rows) == 1 or any(len(row) != self.width for row in rows):
            return False
        # The first line is the start of a row in any case, so it shows where numbers belong.
        numeric_indices = [
            index for index, cell in enumerate(rows[0]) if dialect.is_number_or_date(cell.strip())
        ]
        typed_cells = [row[index].strip('" \r') for row in rows[1:] for index in numeric_indices]
        filled_cells = [cell for cell in typed_cells if cell.lower() not in MISSING_NUMBER_MARKERS]
        if not filled_cells:
            return self.width >= _MIN_UNTYPED_ROW_WIDTH and self._is_text_row(rows[-1])
        return all(map(dialect.is_number_or_date, filled_cells))

    def _is_text_row(self, cells: list[str]) -> bool:
        """Prose has a space after each comma, and a row does not."""
        return not any(cell.startswith(" ") for cell in cells)

    def describe_field_count(self, record: bytes, field_count: int) -> str:
        message = super().describe_field_count(record, field_count)
        if b'\\"' in record and not self.layout.backslash_escapes:
            return f"{message}; if a backslash escapes its quotes, give --escape backslash"
        if b"\\" + self.layout.separator.encode() in record:
            return f"{message}; a backslash cannot escape a separator, so export with quotes"
        return message

    def build_text_series(self, text: scanner.Text, column: scanner.TextColumn) -> pl.Series:
        return unescape_formulas(super().build_text_series(text, column))
