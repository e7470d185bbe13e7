"""BRFSS records in a file that `foldstat convert` writes.

It holds the values of the variables with plain names, and the codes of the CDC's variables, each
under its latest name and CODE_SUFFIX.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from foldstat.mappers.brfss import catalog, decoding
from foldstat.mappers.brfss.catalog import CODE_SUFFIX
from foldstat.mappers.brfss.codes import CDC_NAMES, FloatArray
from foldstat.mappers.brfss.decoding import YEAR_FIELD, StoredCodes
from foldstat.mappers.converted import reading
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.source import ColumnType, OriginalColumn
from foldstat.mappers.splits import RowRange


def list_columns(names: Sequence[str], types: Mapping[str, ColumnType]) -> list[OriginalColumn]:
    """Return the columns to store for a file's variables `names`.

    `types` has the source's columns that the catalog lacks.
    """
    plain_names = [name for name in CDC_NAMES if decoding.select_columns([name], names)]
    is_text_by_name = dict.fromkeys(["year", *plain_names] if names else [], False)
    for name in names:
        if decoding.find_cdc_name(name):
            latest = max(catalog.list_family(name), key=lambda variable: max(variable.spans))
            is_text_by_name[latest.name + CODE_SUFFIX] = latest.is_text
        elif name in types and name not in CDC_NAMES:
            is_text_by_name[name] = types[name] == "text"
    return [
        OriginalColumn(name, "text" if is_text else "number", has_text=is_text)
        for name, is_text in is_text_by_name.items()
    ]


def read_codes(
    rows: RowRange, layout: reading.ConvertedLayout, fields: Sequence[RawField]
) -> StoredCodes:
    """Return the columns of `rows` that `fields` need."""
    file_names = {name.removesuffix(CODE_SUFFIX): name for name in layout.names}
    stored_fields = {
        name: RawField(field.type, file_names[name])
        for field in (*fields, YEAR_FIELD)
        for name in decoding.list_stored_names(decoding.get_variable_name(field))
        if name in file_names
    }
    block = reading.read_block(rows, layout, list(stored_fields.values()))
    columns: dict[str, FloatArray | pl.Series] = {}
    for name, field in stored_fields.items():
        cells = block.rows.get_column(field.column_name)
        columns[name] = cells if field.type == "text" else cells.to_numpy()
    years = block.rows.get_column(YEAR_FIELD.column_name).to_numpy()
    block.rows = block.rows[["line"]]
    return StoredCodes(block, years, columns, has_decoded_plain_columns=True)
