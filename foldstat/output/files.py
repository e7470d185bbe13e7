"""Writing of a result to standard output, special files, and atomically replaced files."""

import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
lazy import tempfile

from foldstat.core.errors import FoldstatError, UsageError
from foldstat.core.formatting import CONTROL_CHARACTER_PATTERN
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.output import formats, part_files, special_files
from foldstat.output.special_files import is_special_file
from foldstat.storage.base import is_local
from foldstat.storage.resolve import get_store
from foldstat.storage.temporary import delete_orphaned_replacements, open_replacement
lazy from foldstat.output import images, report, terminal, workbook

type Writer = Callable[[IO[bytes]], object]

STDOUT_NAME = "standard output"
_STDOUT_DESCRIPTOR = 1
WRITERS: dict[str, Callable[[Result, IO[bytes]], None]] = {
    ".csv": lambda result, out: formats.write_table_csv(result, result.main_table_name, out),
    ".json": formats.write_json,
    ".parquet": formats.write_parquet,
    ".xlsx": lambda result, out: workbook.write_workbook(result, out),
}
PLOT_EXTENSIONS = (".png", ".svg", ".pdf", ".html")
# Maps each flag that names an output file to its argparse dest and its extensions (empty for any).
_TARGET_OPTIONS: dict[str, tuple[str, Sequence[str]]] = {
    "-o": ("output", [*WRITERS, ".html"]),
    "--plot": ("plot", PLOT_EXTENSIONS),
    "--map": ("result_map", PLOT_EXTENSIONS),
    "--rejects": ("rejects", ()),
    "--save": ("save", [".json"]),
}


def validate_targets(options: Options, input_names: Sequence[str]) -> None:
    """Validate the output files in `options`, before the job runs.

    Raises UsageError if one is named twice, has an unsupported extension, is not writable, or is
    one of `input_names`. A special file needs no extension, and may be named twice.
    """
    targets = {
        flag: target
        for flag, (dest, _) in _TARGET_OPTIONS.items()
        if (target := getattr(options, dest, None))
    }
    for (first_flag, first), (second_flag, second) in itertools.combinations(targets.items(), 2):
        are_special = is_special_file(first) and is_special_file(second)
        if os.path.realpath(first) == os.path.realpath(second) and not are_special:
            raise UsageError(f"{first_flag} and {second_flag} must name different files")
    for flag, target in targets.items():
        _, extensions = _TARGET_OPTIONS[flag]
        path = Path(target)
        if is_special_file(target):
            if not special_files.is_writable(target):
                raise UsageError(f"{flag} {target}: it is closed, or not writable")
        elif extensions and _get_extension(target) not in extensions:
            raise UsageError(f"{flag} {target}: the name must end in {', '.join(extensions)}")
        elif is_local(target) and (path.is_dir() or not os.access(path.parent, os.W_OK)):
            raise UsageError(f"{target} cannot be written: check that its directory exists")
        _validate_not_inputs(target, [target], input_names)


def is_output_format_unnamed(options: Options) -> bool:
    """Return whether `-o` is a special file without a format's extension, so `--format` applies."""
    _, extensions = _TARGET_OPTIONS["-o"]
    return bool(options.output) and _get_extension(options.output) not in extensions


def is_csv_only_output(options: Options, out: IO[bytes]) -> bool:
    """Return whether a command's result is written exactly once, and as CSV."""
    has_figure = options.plot or options.result_map
    if options.output_dir or has_figure or options.live or options.cat_output:
        return False
    if is_output_format_unnamed(options):
        return options.format in (None, "csv")
    if options.output:
        return _get_extension(options.output) == ".csv" and not options.format
    return options.format == "csv" or not (options.format or out.isatty())


def write_targets(result: Result, options: Options, input_names: Sequence[str]) -> None:
    """Write the files named in `options`. If one write fails, no existing file is replaced."""
    writers = list(_iter_target_writers(result, options, input_names))
    superseded_uris = []
    if options.output_dir:
        is_in_parts = bool(result.name_in_parts)
        table_name = result.name_in_parts or result.main_table_name
        superseded_uris = list_superseded_files(options, table_name, is_in_parts, input_names)
    with ExitStack() as replacements:
        for target, write_content in writers:
            if not is_special_file(target):
                out = replacements.enter_context(open_output(target))
                write_content(out)
                out.flush()
        # Last, because these writes cannot be undone. Each is closed at once, for its reader.
        for target, write_content in writers:
            if is_special_file(target):
                with open_output(target) as out:
                    write_content(out)
    for uri in set(superseded_uris) - {target for target, _ in writers}:
        get_store(uri).delete_file(uri)


def list_superseded_files(
    options: Options, table_name: str, is_in_parts: bool, input_names: Sequence[str]
) -> list[str]:
    """Return the files in `--output-dir` that are deleted once `table_name` is written.

    Raises UsageError if one of them is an input.
    """
    directory = options.output_dir.rstrip("/")
    uris = part_files.find_superseded_files(directory, table_name, is_in_parts)
    _validate_not_inputs(f"{directory}/{table_name}", uris, input_names)
    return uris


def print_result(
    result: Result, output_format: str | None, out: IO[bytes], is_terminal: bool, top: int | None
) -> None:
    """Write `result` to `out`, by default as a table if `is_terminal` and otherwise as CSV."""
    output_format = output_format or ("table" if is_terminal else "csv")
    if output_format == "table":
        out.write(terminal.render_result(result, is_terminal, top).encode())
    elif is_terminal:
        buffer = io.BytesIO()
        WRITERS[f".{output_format}"](result, buffer)
        out.write(re.sub(CONTROL_CHARACTER_PATTERN, "\ufffd", buffer.getvalue().decode()).encode())
    else:
        WRITERS[f".{output_format}"](result, out)
    out.flush()


@contextmanager
def open_output(target: str) -> Iterator[IO[bytes]]:
    """Yield a stream whose content replaces `target` if the block exits without an error.

    A special file is written in place. Raises FoldstatError if its reader closes it early, unless
    it is standard output.
    """
    if is_special_file(target):
        try:
            with name_write_errors(target), special_files.open_special_file(target) as out:
                yield out
        except BrokenPipeError as error:
            if special_files.find_own_descriptor(target) != _STDOUT_DESCRIPTOR:
                raise FoldstatError(f"{target}: the reader closed it before the end") from error
    elif is_local(target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        delete_orphaned_replacements(os.path.dirname(os.path.realpath(target)))
        with name_write_errors(target), open_replacement(target) as out:
            yield out
    else:
        with tempfile.TemporaryFile() as out:
            yield out
            out.seek(0)
            get_store(target).write(target, out)


@contextmanager
def name_write_errors(name: str) -> Iterator[None]:
    """Set `name` as the file name of a system call's OSError that has none, such as ENOSPC."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = name
        raise


def _iter_target_writers(
    result: Result, options: Options, input_names: Sequence[str]
) -> Iterator[tuple[str, Writer]]:
    """Yield each file that `options` name, with the function that writes its content."""
    if options.output:
        yield options.output, partial(_write_main_output, result, options)
    if options.output_dir:
        for name in result.tables:
            target = f"{options.output_dir.rstrip('/')}/{name}.csv"
            _validate_not_inputs(target, [target], input_names)
            yield target, partial(formats.write_table_csv, result, name)
    if options.rejects:
        yield options.rejects, partial(formats.write_rejects, result)
    if model := result.model:
        yield options.save, lambda out: out.write(model.encode_file())
    if options.plot and result.build_chart:
        yield options.plot, _create_image_writer(result.build_chart(), options.plot)
    if options.result_map and result.prepare_map:
        build_map = result.prepare_map()
        yield options.result_map, _create_image_writer(build_map(), options.result_map)


def _create_image_writer(chart: Any, target: str) -> Writer:
    """Render `chart` in the format that the name `target` tells, by default SVG."""
    extension = _get_extension(target)
    image = images.render_chart(chart, extension if extension in PLOT_EXTENSIONS else ".svg")
    return lambda out: out.write(image)


def _write_main_output(result: Result, options: Options, out: IO[bytes]) -> None:
    extension = _get_extension(options.output)
    if extension == ".html":
        out.write(report.render_result(result))
    elif extension in WRITERS:
        WRITERS[extension](result, out)
    else:
        row_limit = getattr(options, "top", None)
        print_result(result, options.format or "csv", out, out.isatty(), row_limit)


def _validate_not_inputs(label: str, targets: Sequence[str], input_names: Sequence[str]) -> None:
    """Raise UsageError about `label` if one of `targets` is the same file as an input."""
    # For a remote target, this lookup also reports a wrong bucket or credentials before the run.
    target_ids = _collect_file_ids(
        [target for target in targets if not is_local(target) or os.path.isfile(target)]
    )
    if target_ids and target_ids & _collect_file_ids([name for name in input_names if name != "-"]):
        raise UsageError(f"{label} is also an input, and would be overwritten")


def _collect_file_ids(names: Sequence[str]) -> set[str]:
    """Return the URIs of remote files, and the fingerprints of local files, which links share."""
    files = (file for name in names for file in get_store(name).find_files(name))
    return {file.fingerprint if is_local(file.uri) else file.uri for file in files}


def _get_extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()
