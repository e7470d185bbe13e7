"""Rows that a pass has stored, for a later pass or the writer to stream."""

import io
import itertools
import mmap
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple, Self

import numpy as np
import polars as pl

from foldstat.core import wire
from foldstat.core.frames import ROW_NUMBER
from foldstat.core.wire import Record
from foldstat.engine.scratch_files import write_scratch_file
from foldstat.mappers.parsing.block import Block, Layout, build_line_numbers
from foldstat.mappers.parsing.field_reference import RawField
from foldstat.mappers.source import ColumnType, Source
from foldstat.reducers.state import State, estimate_value_bytes
from foldstat.storage.base import File, is_local
from foldstat.storage.input_files import InputFile
from foldstat.storage.resolve import get_store

_PART_SUFFIX = ".part"  # Of a file that holds `PartRows`.


class CsvRows(NamedTuple):
    """Rows of a result that a task has already written as CSV, without the header."""

    template: pl.DataFrame  # An empty frame with the schema.
    row_count: int
    text: io.BytesIO


class CompressedRows(NamedTuple):
    """Rows to store compressed, because they are as large as the whole input."""

    rows: pl.DataFrame


class PartRows(NamedTuple):
    """Rows of a table whose other parts may have wider types, such as floats for integers."""

    rows: pl.DataFrame


type StorableRows = pl.DataFrame | CsvRows | CompressedRows | PartRows


class DatasetFragment(Record):
    """The stored rows of one block."""

    order: tuple[int, ...]  # The sort key that restores the input order.
    row_count: int
    is_raw: bool  # Whether the file holds the concatenated column buffers instead of Arrow IPC.
    content: File | pl.DataFrame  # A frame only without scratch storage, as in a shell pipeline.

    def estimate_bytes(self) -> int:
        """Return about the memory that the rows take, unless they are stored compressed."""
        content = self.content
        return content.size if isinstance(content, File) else estimate_value_bytes(content)


class FragmentLayout(Layout):
    is_raw: bool = False


class Dataset(State):
    """Rows stored as fragment files in the runner's scratch storage, in input order.

    If `is_csv` is true, the fragments are CSV text, and only `copy_csv` can read them.
    """

    template: pl.DataFrame  # An empty frame with the schema.
    fragments: list[DatasetFragment]
    is_csv: bool = False

    @classmethod
    def from_rows(cls, rows: StorableRows, scratch: str, order: tuple[int, ...]) -> Self:
        """Store `rows` as one fragment under the URI `scratch`, or in memory if it is empty."""
        if isinstance(rows, CsvRows):
            if not rows.row_count:
                return cls(rows.template, [], is_csv=True)
            file = _write_fragment([rows.text.getbuffer()], scratch, order)
            return cls(
                rows.template, [DatasetFragment(order, rows.row_count, False, file)], is_csv=True
            )
        if isinstance(rows, PartRows):
            rows = rows.rows
            if scratch and len(rows):
                buffers = wire.encode_buffers(rows, is_raw=True)
                file = _write_fragment(buffers, scratch, order, _PART_SUFFIX)
                return cls(rows.clear(), [DatasetFragment(order, len(rows), False, file)])
        compression: Any = "uncompressed"
        if isinstance(rows, CompressedRows):
            rows, compression = rows.rows, "zstd"
        if rows.is_empty():
            return cls(rows.clear(), [])
        if not scratch:
            return cls(rows.clear(), [DatasetFragment(order, len(rows), False, rows)])
        is_raw = compression == "uncompressed" and all(map(_is_raw_column, rows.get_columns()))
        if is_raw:
            buffers = [chunk.to_numpy().data for column in rows for chunk in column.get_chunks()]
        else:
            buffers = [rows.write_ipc(None, compression=compression).getbuffer()]
        fragment = DatasetFragment(
            order, len(rows), is_raw, _write_fragment(buffers, scratch, order)
        )
        return cls(rows.clear(), [fragment])

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        fragments = [fragment for state in states for fragment in state.fragments]
        first_nonempty = next((state for state in states if state.fragments), states[0])
        template = first_nonempty.template
        other_templates = [
            state.template
            for state in states
            if state.fragments and state.template.schema != template.schema
        ]
        if other_templates and not any(fragment.is_raw for fragment in fragments):
            template = pl.concat([template, *other_templates], how="diagonal_relaxed")
        return cls(
            template,
            sorted(fragments, key=lambda fragment: fragment.order),
            first_nonempty.is_csv,
        )

    def copy_csv(self, out: IO[bytes]) -> None:
        """Write the CSV fragments to `out`, deleting local ones. It can be called only once."""
        for fragment in self.fragments:
            file = fragment.content
            assert isinstance(file, File)
            store = get_store(file.uri)
            out.write(store.read(file, 0, file.size))
            if is_local(file.uri):  # So that the output reuses its pages and disk space.
                store.delete_file(file.uri)

    def estimate_bytes(self) -> int:
        return 64 * len(self.fragments)

    @property
    def height(self) -> int:
        return sum(fragment.row_count for fragment in self.fragments)

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield one frame per fragment, or the empty `template` if there are no fragments."""
        assert not self.is_csv
        if not self.fragments:
            yield self.template
        for fragment in self.fragments:
            if isinstance(file := fragment.content, pl.DataFrame):
                yield file
            else:
                yield _read_fragment(file, fragment.is_raw, self.template, self.template.columns)

    def collect(self) -> pl.DataFrame:
        """Return all rows as one in-memory frame."""
        return pl.concat(self.iter_frames(), how="vertical_relaxed")

    def take_first_rows(self, count: int, scratch: str) -> Self:
        """Return the first `count` rows. A fragment that is cut is stored again under `scratch`."""
        fragments = []
        for fragment in self.fragments:
            if 0 < count < fragment.row_count:
                rows = self.replace(fragments=[fragment]).collect().head(count)
                fragments += self.from_rows(PartRows(rows), scratch, fragment.order).fragments
            elif count > 0:
                fragments.append(fragment)
            count -= fragment.row_count
        return self.replace(fragments=fragments)

    def list_input_files(self) -> list[tuple[InputFile, Layout]]:
        """Return the fragment files and their layouts, as the input of a `DatasetSource`."""
        row_offsets = itertools.accumulate(
            (fragment.row_count for fragment in self.fragments), initial=0
        )
        return [
            (
                InputFile(file, "arrow", file.size, file.size),
                FragmentLayout(head_lines=row_offset, is_raw=fragment.is_raw),
            )
            for fragment, row_offset in zip(self.fragments, row_offsets, strict=False)
            if isinstance(file := fragment.content, File)
        ]


class DatasetSource(Source):
    """Reads a `Dataset` with its stored dtypes, and `ROW_NUMBER` (0-based) if it is requested."""

    template: pl.DataFrame

    def get_column_types(self) -> dict[str, ColumnType]:
        return dict.fromkeys([*self.template.columns, ROW_NUMBER], "key")

    def build_typed_expression(self, name: str, column_type: ColumnType) -> pl.Expr:
        return RawField("stored", name).expression

    def parse_chunk(self, data: Any, layout: Layout, fields: Sequence[RawField]) -> Block:
        assert isinstance(layout, FragmentLayout)
        requested_names = {field.name for field in fields}
        stored_names = [name for name in self.template.columns if name in requested_names]
        rows = _read_fragment(
            data, layout.is_raw, self.template, stored_names or self.template.columns[:1]
        )
        return Block(self._select_fields(rows, layout.head_lines, fields), len(rows))

    def build_empty_rows(self, fields: Sequence[RawField]) -> pl.DataFrame:
        return self._select_fields(self.template, 0, fields)

    def _select_fields(
        self, rows: pl.DataFrame, first_row: int, fields: Sequence[RawField]
    ) -> pl.DataFrame:
        columns = build_line_numbers(len(rows)).get_columns()
        for field in fields:
            if field.name in self.template.columns:
                columns.append(rows.get_column(field.name).alias(field.column_name))
            else:  # ROW_NUMBER
                row_numbers = np.arange(first_row, first_row + len(rows))
                columns.append(pl.Series(field.column_name, row_numbers))
        return pl.DataFrame(columns)


def _is_raw_column(column: pl.Series) -> bool:
    return column.dtype in (pl.Float64, pl.Int64) and not column.has_nulls()


def _write_fragment(
    buffers: Sequence[memoryview], scratch: str, order: tuple[int, ...], suffix: str = ""
) -> File:
    return write_scratch_file(buffers, scratch, "-".join(map(str, order)), suffix)


def _read_fragment(
    file: File, is_raw: bool, template: pl.DataFrame, names: list[str]
) -> pl.DataFrame:
    """Return the columns `names` of the fragment in `file`.

    A local raw fragment is memory-mapped, which is safe because no other run accesses it.
    """
    # An uploaded copy keeps only the name. A part's columns may be fewer or narrower.
    if file.name.endswith(_PART_SUFFIX):
        part = wire.decode(get_store(file.uri).read(file, 0, file.size))
        columns = pl.DataFrame([column for column in part if column.name in names])
        return pl.concat([template[names], columns], how="diagonal_relaxed")
    if not is_raw:
        ipc_source = (
            file.uri if is_local(file.uri) else get_store(file.uri).read(file, 0, file.size)
        )
        scan = pl.scan_ipc(ipc_source, glob=False, hive_partitioning=False)
        rows = scan.select(pl.selectors.by_name(names)).collect()
        # By column, since `DataFrame.cast` takes a column named * for all columns.
        return pl.DataFrame([column.cast(template[column.name].dtype) for column in rows])
    if is_local(file.uri):
        with open(file.uri, "rb") as stream:
            data: Any = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        data = get_store(file.uri).read(file, 0, file.size)
    column_buffers = np.frombuffer(data, np.int64).reshape(template.width, -1)
    return pl.DataFrame(
        [
            pl.Series(name, values.view(np.float64) if dtype == pl.Float64 else values)
            for (name, dtype), values in zip(template.schema.items(), column_buffers, strict=True)
            if name in names
        ]
    )


def store_frames(value: Any, scratch: str, order: tuple[int, ...]) -> Any:
    """Return `value`, a result of `prepare` or `finish`, with each frame stored as a `Dataset`."""
    if isinstance(value, dict):
        return {name: store_frames(member, scratch, order) for name, member in value.items()}
    if isinstance(value, pl.DataFrame | CsvRows | CompressedRows | PartRows):
        return Dataset.from_rows(value, scratch, order)
    if isinstance(value, Iterator):  # It yields frames, for output that exceeds memory.
        datasets = [
            Dataset.from_rows(rows, scratch, (*order, index)) for index, rows in enumerate(value)
        ]
        return Dataset.merge(datasets) if datasets else None
    return value
