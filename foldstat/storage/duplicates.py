"""Input files that have the same content. Files are read only as far as it takes to tell them
apart: sizes are compared first, then the first bytes, and only then checksums.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

from foldstat.core.errors import InputError
from foldstat.storage.base import is_local
from foldstat.storage.discovery import map_io_tasks
from foldstat.storage.input_files import HEAD_BYTES, FileSelection, InputFile, PipeInput
from foldstat.storage.omissions import Omission, format_names
from foldstat.storage.resolve import get_store
lazy from foldstat.storage.archives import compute_checksum

type FileSelector = Callable[[Sequence[InputFile]], list[InputFile]]

MIN_NOTED_COPY_BYTES = 256  # Smaller tables may well be equal by chance.
_PREFIX_BYTES = 64 << 10
_REPEATED_ROWS_REASON = "its rows are in other input files"


def select_table_files(files: Sequence[InputFile], select_files: FileSelector) -> FileSelection:
    """Return those of `files` that `select_files` keeps, without archives that are also unpacked.

    Other files with equal content may be separate sets of rows, so they stay, with a note.
    """
    selection = drop_unpacked_archives(files)
    selected_files = select_files(selection.files)
    selection.omissions += [
        Omission(file.name, _REPEATED_ROWS_REASON)
        for file in _subtract_files(selection.files, selected_files)
    ]
    selection.files = selected_files
    candidates = [file for file in selected_files if file.size >= MIN_NOTED_COPY_BYTES]
    groups = _split_groups([candidates], lambda file: (file.size, file.has_known_size))
    groups = _split_by_content(_split_by_content(groups, _hash_prefix), _get_checksum)
    if pairs := [f"{copy.name} = {first.name}" for first, *copies in groups for copy in copies]:
        selection.notes.append(f"Files with identical content all count: {format_names(pairs)}.")
    return selection


def select_unique_files(files: Sequence[InputFile], select_files: FileSelector) -> FileSelection:
    """Return those of `files` that `select_files` keeps, with only one of any equal content.

    This is for published files, in which no record occurs twice. Raises InputError if two selected
    files differ only after their heads, as an earlier and a later download do.
    """
    redundant_files = _subtract_files(files, select_files(files))
    omissions = [Omission(file.name, _REPEATED_ROWS_REASON) for file in redundant_files]
    kept_by_id = {id(file): file for file in _subtract_files(files, redundant_files)}
    similar_groups = _group_by_head(files)
    for group in _split_by_content(similar_groups, _get_checksum):
        copies = sorted((file for file in group if id(file) in kept_by_id), key=_rank_copy)
        # If other kept files have the rows of a redundant file, they have those of its copies.
        is_redundant = bool(copies) and any(
            file not in select_files([*_subtract_files(kept_by_id.values(), copies), file])
            for file in _subtract_files(group, copies)
        )
        for copy in copies if is_redundant else copies[1:]:
            del kept_by_id[id(copy)]
            omissions.append(
                Omission(copy.name, _REPEATED_ROWS_REASON)
                if is_redundant
                else Omission(f"{copy.name} = {copies[0].name}", "copy")
            )
    for group in similar_groups:
        kept_files = [file for file in group if id(file) in kept_by_id]
        if len(kept_files) > 1:
            raise _build_overlap_error(*kept_files[:2])
    return FileSelection(list(kept_by_id.values()), omissions)


def drop_unpacked_archives(files: Sequence[InputFile]) -> FileSelection:
    """Return `files` without the compressed ones that a plain file of the same name repeats.

    Raises InputError if such a pair begins with the same bytes, but differs in size.
    """
    if len({file.container_format == "plain" for file in files}) < 2:
        return FileSelection(list(files))
    candidates = [
        file
        for file in files
        if file.container_format not in ("parquet", "workbook") and not isinstance(file, PipeInput)
    ]
    groups = [
        group
        for group in _split_groups([candidates], lambda file: file.uncompressed_basename)
        if len({file.container_format == "plain" for file in group}) == 2
    ]
    packed_files = []
    for group in _split_by_content(groups, _hash_head):
        plain_files = [file for file in group if file.container_format == "plain"]
        for file in _subtract_files(group, plain_files) if plain_files else ():
            if not any(_has_size(file, plain_file.size) for plain_file in plain_files):
                raise _build_overlap_error(plain_files[0], file)
            packed_files.append(file)
    omissions = [Omission(file.name, "its unpacked copy is read") for file in packed_files]
    return FileSelection(_subtract_files(files, packed_files), omissions)


def _group_by_head(files: Sequence[InputFile]) -> list[list[InputFile]]:
    """Return the groups of several non-empty `files` that have the same `head`."""
    groups = [[file for file in files if file.size and not isinstance(file, PipeInput)]]
    if all(file.has_known_size for file in files):
        groups = _split_groups(groups, lambda file: min(file.size, HEAD_BYTES))
    return _split_by_content(_split_by_content(groups, _hash_prefix), _hash_head)


def _split_groups(
    groups: Iterable[Sequence[InputFile]], get_key: Callable[[InputFile], Hashable]
) -> list[list[InputFile]]:
    """Partition each of `groups` by `get_key`, and return the parts that have several files."""
    files_by_key: dict[Hashable, list[InputFile]] = {}
    for group_index, group in enumerate(groups):
        for file in group:
            files_by_key.setdefault((group_index, get_key(file)), []).append(file)
    return [files for files in files_by_key.values() if len(files) > 1]


def _split_by_content(
    groups: Sequence[Sequence[InputFile]], read_key: Callable[[InputFile], Hashable]
) -> list[list[InputFile]]:
    """Like `_split_groups`, for a `read_key` that reads the file."""
    groups = [group for group in groups if len(group) > 1]
    files = [file for group in groups for file in group]
    keys = map_io_tasks(read_key, files, all(is_local(file.file.uri) for file in files))
    keys_by_id = dict(zip(map(id, files), keys, strict=True))
    return _split_groups(groups, lambda file: keys_by_id[id(file)])


def _hash_prefix(file: InputFile) -> int:
    return hash(file.read_prefix(_PREFIX_BYTES))


def _hash_head(file: InputFile) -> int:
    head_hash = hash(file.head)
    file.release_head()
    return head_hash


def _get_checksum(file: InputFile) -> tuple[int, int]:
    """Return the size and the CRC-32 of the content of `file`."""
    if file.member:
        return file.size, file.crc
    with file.open() as stream:
        return compute_checksum(stream)


def _has_size(file: InputFile, expected_size: int) -> bool:
    """Return whether the content of `file` has `expected_size` bytes."""
    if file.container_format == "gzip":  # Its trailer has the last member's size, modulo 2**32.
        trailer = get_store(file.file.uri).read(file.file, file.size - 4, file.size)
        if int.from_bytes(trailer, "little") == expected_size % 2**32:
            return True
    return _get_checksum(file)[0] == expected_size


def _rank_copy(file: InputFile) -> tuple[bool, int]:
    """Order copies by preference: plain files are fastest, and `a (1).zip` came after `a.zip`."""
    return file.container_format != "plain", len(file.name)


def _subtract_files(files: Iterable[InputFile], removed: Iterable[InputFile]) -> list[InputFile]:
    removed_ids = set(map(id, removed))
    return [file for file in files if id(file) not in removed_ids]


def _build_overlap_error(first: InputFile, second: InputFile) -> InputError:
    return InputError(
        f"{first.name} begins like {second.name} but is not the same, so rows would count twice; "
        "name only one of them"
    )
