"""The output of `--live`: results that are appended to a stream, or redrawn on a terminal."""

import datetime
import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

lazy from rich.live import Live
lazy from rich.text import Text

from foldstat.core.formatting import CONTROL_CHARACTER_PATTERN, sanitize_text
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.output import formats
lazy from foldstat.output.terminal import render_result

# Shows a result. The second argument is whether it is the final one.
type ResultCallback = Callable[[Result, bool], None]


@contextmanager
def open_display(stdout: IO[bytes], options: Options) -> Iterator[ResultCallback]:
    """Yield a function that shows a result on `stdout`.

    On a terminal each result replaces the previous one, unless `--format json` is given.
    Otherwise each is appended as a line of JSON, or with `--format table` as a table.
    """
    is_terminal = stdout.isatty()

    def append_result(result: Result, is_final: bool) -> None:
        if options.format == "table":
            text = _format_page(result, options, is_terminal)
        else:
            text = _format_json_line(result, is_final)
        stdout.write(f"{text}\n".encode())
        stdout.flush()

    if not is_terminal or options.format == "json":
        yield append_result
        return

    def redraw_result(result: Result, is_final: bool) -> None:
        free_line_count = screen.console.height - 9 - len(result.notes) - len(result.summary)
        page = _format_page(result, options, is_terminal, max(5, free_line_count))
        screen.update(Text.from_ansi(page), refresh=True)

    with Live(auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as screen:
        yield redraw_result


def _format_page(result: Result, options: Options, is_terminal: bool, max_rows: int = 0) -> str:
    """Return the current time, and the row counts, notes and tables of `result`."""
    notes = [] if options.quiet else [f"note: {note}" for note in result.notes]
    window_label = f" in the last {options.live_window:g} s" if options.live_window else ""
    lines = [f"{time.strftime('%X')}  {result.row_counts}{window_label}", *notes, ""]
    tables = render_result(result, is_terminal, getattr(options, "top", None), max_rows)
    return "\n".join([*map(sanitize_text, lines), tables])


def _format_json_line(result: Result, is_final: bool) -> str:
    """Return the JSON of `result` on one line, with the additional keys "time" and "final"."""
    buffer = io.BytesIO()
    formats.write_json(result, buffer)
    timestamp = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    # Joining the lines is safe, since a JSON string has no literal line feed.
    body = "".join(line.lstrip(" ") for line in buffer.getvalue().decode().split("\n"))
    body = re.sub(
        f"{CONTROL_CHARACTER_PATTERN}|[\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", body
    )
    return f'{{"time": "{timestamp}", "final": {str(is_final).lower()}, {body[1:]}'
