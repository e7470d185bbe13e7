"""The encoding of states, split manifests and task settings: JSON plus Arrow and numpy buffers.

Layout: MAGIC, a version byte, the CRC-32 of the rest, the length of the JSON, the JSON, the
buffers. The JSON holds the release of foldstat and the tree of values. Decoding builds only plain
values and `Record`s, so it runs no code from the data.
"""

import dataclasses
import datetime
import importlib
import io
import json
import struct
from collections.abc import Buffer
from pathlib import Path, PurePath
from typing import Any, Self, dataclass_transform

import numpy as np
import polars as pl
from isal.isal_zlib import crc32

from foldstat.core.errors import FoldstatError, InputError
from foldstat.core.record_tags import CLASS_PATHS_BY_TAG
from foldstat.core.version import __version__
lazy from foldstat.core import raw_columns

MAGIC = b"foldstat"
VERSION = 3
_HEADER = struct.Struct("<8sBIQ")
_MIN_RAW_ROWS = 256
_ALIGNMENT_BYTES = 16  # Of raw arrays, so that Polars can use them where they are.
_TAGS_BY_CLASS_PATH = {path: tag for tag, path in CLASS_PATHS_BY_TAG.items()}
# Users' own records, by class name and then by module.
_user_records: dict[str, dict[str, type[Record]]] = {}


@dataclass_transform(field_specifiers=(dataclasses.field,))
class Record:
    """A dataclass that `encode` takes, provided that it takes the value of each field.

    A built-in subclass needs an entry in `record_tags.py`; a user's does not.
    """

    def __init_subclass__(cls) -> None:
        # Generating `__eq__` and `__repr__` for every class would slow the command's start.
        dataclasses.dataclass(cls, eq=False, repr=False, match_args=False)
        if not cls.__module__.startswith("foldstat."):
            _user_records.setdefault(cls.__name__, {})[cls.__module__] = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.get_field_values() == other.get_field_values()

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.get_field_values().items())
        return f"{type(self).__name__}({values})"

    def get_field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.list_field_names()}

    @classmethod
    def list_field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.get_field_values() | changes)


def encode(value: Any) -> bytes:
    """Encode JSON values, tuples, sets, bytes, dates, paths, arrays, frames and records.

    >>> decode(encode({("a", 1): [2.5, b"x"]}))
    {('a', 1): [2.5, b'x']}
    """
    return b"".join(encode_buffers(value))


def encode_buffers(value: Any, is_raw: bool = False) -> list[memoryview]:
    """Return the parts of what `encode` returns, which may share memory with `value`.

    If `is_raw`, long frames are stored by `raw_columns`. That is for scratch files.
    """
    buffers = _Buffers(is_raw)
    tree = json.dumps([__version__, _flatten_value(value, buffers)], separators=(",", ":")).encode()
    if is_raw:
        tree += b" " * (-(_HEADER.size + len(tree)) % _ALIGNMENT_BYTES)
    checksum = crc32(tree)
    for part in buffers.parts:
        checksum = crc32(part, checksum)
    return [memoryview(_HEADER.pack(MAGIC, VERSION, checksum, len(tree)) + tree), *buffers.parts]


def decode(data: bytes) -> Any:
    """Return the value that `encode` was given.

    Raises InputError if `data` is damaged, or comes from another release.
    """
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise InputError("this is not a foldstat state")
    _, version, checksum, length = _HEADER.unpack_from(data)
    if version != VERSION:
        raise InputError(f"this state has format {version}; this foldstat reads {VERSION}")
    body = memoryview(data)[_HEADER.size :]
    if crc32(body) != checksum:
        raise InputError("a state is cut short or damaged")
    try:
        release, tree = json.loads(bytes(body[:length]))
        if release == __version__:
            return _build_value(tree, body[length:])
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(f"a state cannot be read: {error}") from error
    raise InputError(f"this state is from foldstat {release}; this is foldstat {__version__}")


class _Buffers:
    """Collects what is written to it, without a copy."""

    def __init__(self, is_raw: bool) -> None:
        self.is_raw = is_raw
        self.parts: list[memoryview] = []
        self._size = 0

    def write(self, data: Buffer) -> None:
        if (part := memoryview(data)).nbytes:
            self.parts.append(part.cast("B"))
            self._size += part.nbytes

    def tell(self) -> int:
        return self._size


def _flatten_value(value: Any, buffers: _Buffers) -> Any:
    start = buffers.tell()
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return value.item()
        case list():
            return [_flatten_value(item, buffers) for item in value]
        case tuple():
            return {"tuple": _flatten_value(list(value), buffers)}
        case set() | frozenset():
            return {"set": _flatten_value(sorted(value, key=repr), buffers)}
        case PurePath():
            return {"path": str(value)}
        case dict():
            return {"dict": [_flatten_value(list(pair), buffers) for pair in value.items()]}
        case datetime.datetime():
            return {"datetime": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case Record():
            fields = {
                name: _flatten_value(item, buffers)
                for name, item in value.get_field_values().items()
            }
            return {"record": [_get_record_tag(type(value)), fields]}
        case bytes() | memoryview():
            buffers.write(value)
            return {"bytes": [start, buffers.tell()]}
        case np.ndarray() if buffers.is_raw and value.dtype.kind in "biuf":
            buffers.write(bytes(padding := -start % _ALIGNMENT_BYTES))
            buffers.write(value.ravel().data)
            return {"raw array": [start + padding, buffers.tell(), value.dtype.str, value.shape]}
        case np.ndarray():
            np.save(buffers, value, allow_pickle=False)
            return {"array": [start, buffers.tell()]}
        case pl.DataFrame() if buffers.is_raw and value.width and len(value) >= _MIN_RAW_ROWS:
            columns = [_flatten_column(column, buffers) for column in value]
            return {"raw frame": [value.columns, columns]}
        case pl.DataFrame():
            buffers.write(_write_ipc(value))
            return {"frame": [start, buffers.tell()]}
    raise FoldstatError(
        f"a {type(value).__name__} cannot be sent to a task; an option's value, an argument of a "
        "@step method or a state's field must be a plain value, an array, a frame or a Record"
    )


def _build_value(tree: Any, buffers: memoryview) -> Any:
    match tree:
        case list():
            return [_build_value(item, buffers) for item in tree]
        case {"tuple": items}:
            return tuple(_build_value(items, buffers))
        case {"set": items}:
            return set(_build_value(items, buffers))
        case {"path": text}:
            return Path(text)
        case {"dict": pairs}:
            return dict(_build_value(pairs, buffers))
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"record": [tag, fields]}:
            values = {field: _build_value(item, buffers) for field, item in fields.items()}
            return _find_record_class(tag)(**values)
        case {"bytes": [start, end]}:
            return bytes(buffers[start:end])
        case {"array": [start, end]}:
            return np.load(io.BytesIO(buffers[start:end]), allow_pickle=False)
        case {"frame": [start, end]}:
            return pl.read_ipc_stream(bytes(buffers[start:end]))
        case {"raw array": _}:
            return _view_array(tree, buffers).copy()
        case {"raw frame": [names, columns]}:
            series = (_build_column(column, buffers) for column in columns)
            return pl.DataFrame(dict(zip(names, series, strict=True)))
    return tree


def _write_ipc(frame: pl.DataFrame) -> memoryview:
    return frame.write_ipc_stream(None).getbuffer()


def _flatten_column(column: pl.Series, buffers: _Buffers) -> Any:
    if raw_column := raw_columns.export_column(column):
        return _flatten_value(list(raw_column), buffers)
    return _flatten_value(_write_ipc(column.to_frame()), buffers)


def _build_column(tree: Any, buffers: memoryview) -> pl.Series:
    if not isinstance(tree, list):
        return pl.read_ipc_stream(_build_value(tree, buffers)).to_series()
    values, is_valid = tree
    validity = None if is_valid is None else _view_array(is_valid, buffers)
    return raw_columns.import_column(_view_array(values, buffers), validity)


def _view_array(tree: Any, buffers: memoryview) -> Any:
    start, end, dtype, shape = tree["raw array"]
    return np.frombuffer(buffers[start:end], dtype).reshape(shape)


def _get_record_tag(record_class: type[Record]) -> str:
    """A user's class has its path as its tag."""
    path = f"{record_class.__module__}.{record_class.__name__}"
    if path.startswith("foldstat.") and path not in _TAGS_BY_CLASS_PATH:
        raise TypeError(f"{path} has no tag in foldstat/core/record_tags.py")
    return _TAGS_BY_CLASS_PATH.get(path, path)


def _find_record_class(tag: str) -> type[Record]:
    module, _, name = CLASS_PATHS_BY_TAG.get(tag, tag).rpartition(".")
    if tag in CLASS_PATHS_BY_TAG:
        record_class: type[Record] = getattr(importlib.import_module(module), name)
        return record_class
    # A user's file is `__main__` to the launcher and has another name in a task.
    classes_by_module = _user_records[name]
    return classes_by_module.get(module) or list(classes_by_module.values())[-1]
