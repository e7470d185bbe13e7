"""The fields of parquet.thrift that locate row groups, column chunks and pages.

Polars does not expose them. Apache Thrift decodes them, and skips the fields not declared here.
"""

from typing import Any, ClassVar

from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

type _FieldType = tuple[int, Any]  # A `TType`, and Thrift's arguments for it.


class _Protocol(TCompactProtocolAccelerated):  # type: ignore[misc]
    def readString(self) -> str:
        """Thrift without its C extension also calls this to skip a binary field."""
        return str(self.readBinary(), errors="replace")


class Structure(TBase):  # type: ignore[misc]
    thrift_spec: ClassVar[tuple[Any, ...]]

    def decode(self, data: bytes) -> int:
        """Set the fields from the start of `data`, and return the count of bytes that they take.

        Raises ValueError if `data` is invalid or truncated.
        """
        transport = TMemoryBuffer(data)
        try:
            self.read(_Protocol(transport, container_length_limit=len(data)))
        except Exception as error:  # The type depends on the fault and on Thrift's build.
            raise ValueError(f"invalid {type(self).__name__}") from error
        return int(transport.cstringio_buf.tell())


def _build_spec(fields_by_id: dict[int, tuple[str, _FieldType]]) -> tuple[Any, ...]:
    spec: list[Any] = [None] * (max(fields_by_id) + 1)
    for field_id, (name, (thrift_type, arguments)) in fields_by_id.items():
        spec[field_id] = (field_id, thrift_type, name, arguments, None)
    return tuple(spec)


def _build_struct_type(structure: type[Structure]) -> _FieldType:
    return TType.STRUCT, [structure, structure.thrift_spec]


def _build_list_type(element_type: _FieldType) -> _FieldType:
    return TType.LIST, (*element_type, False)


_INT32 = (TType.I32, None)
_INT64 = (TType.I64, None)


class ColumnMetaData(Structure):
    path_in_schema: list[str]
    total_compressed_size: int
    data_page_offset: int
    dictionary_page_offset: int = 0
    thrift_spec = _build_spec(
        {
            3: ("path_in_schema", _build_list_type((TType.STRING, "UTF8"))),
            7: ("total_compressed_size", _INT64),
            9: ("data_page_offset", _INT64),
            11: ("dictionary_page_offset", _INT64),
        }
    )


class ColumnChunk(Structure):
    meta_data: ColumnMetaData
    thrift_spec = _build_spec({3: ("meta_data", _build_struct_type(ColumnMetaData))})


class RowGroup(Structure):
    columns: list[ColumnChunk]
    num_rows: int
    thrift_spec = _build_spec(
        {
            1: ("columns", _build_list_type(_build_struct_type(ColumnChunk))),
            3: ("num_rows", _INT64),
        }
    )


class FileMetaData(Structure):
    row_groups: list[RowGroup]
    thrift_spec = _build_spec({4: ("row_groups", _build_list_type(_build_struct_type(RowGroup)))})


class DataPageHeader(Structure):
    num_values: int = 0
    thrift_spec = _build_spec({1: ("num_values", _INT32)})


class PageHeader(Structure):
    compressed_page_size: int = 0
    data_page_header: DataPageHeader | None = None
    data_page_header_v2: DataPageHeader | None = None
    thrift_spec = _build_spec(
        {
            3: ("compressed_page_size", _INT32),
            5: ("data_page_header", _build_struct_type(DataPageHeader)),
            8: ("data_page_header_v2", _build_struct_type(DataPageHeader)),
        }
    )
