"""HTTP downloads that resume, retry, skip unchanged files, and replace their target atomically.

A hidden directory beside each target holds its metadata and any partial download.
"""

import filecmp
import hashlib
import itertools
import json
import os
import re
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import sleep
from typing import Any
from urllib.parse import unquote, urlsplit

lazy import filelock
lazy import httpx

from foldstat.core.errors import BusyError, FoldstatError, InputError, UsageError
from foldstat.core.redaction import redact_url
from foldstat.core.version import __version__
from foldstat.storage.streams import ignore_progress

METADATA_FORMAT = 1
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # The sequence restarts whenever an attempt progresses.
MAX_ATTEMPTS = 100
_MAX_RETRY_AFTER_SECONDS = 120
_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}
# Takes the total size in bytes, and returns a context manager that yields a progress callback.
type _ProgressFactory = Callable[[int], AbstractContextManager[Callable[[int], object]]]


class _RetryableError(Exception):
    def __init__(self, message: str, retry_after_seconds: int = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = min(retry_after_seconds, _MAX_RETRY_AFTER_SECONDS)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def hash_url(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:12]


def derive_file_name(url: str) -> str:
    """Return a local file name for `url` that allows no path traversal.

    Raises UsageError if `url` cannot be parsed.
    """
    try:
        basename = unquote(urlsplit(url).path).rpartition("/")[2]
    except ValueError:  # Its message may quote the password.
        raise UsageError(f"{redact_url(url)}: not a valid address") from None
    return re.sub(r"[^\w.+=, -]", "_", basename).lstrip("._ -")[-150:] or "download"


def get_origin_url(path: str) -> str:
    """Return the redacted URL of `path`, or "" if it was not downloaded or has changed since."""
    state = _DownloadState(Path(path))
    return str(state.metadata["origin"]) if state.is_target_unmodified() else ""


def download_file(
    url: str,
    target: Path,
    progress_factory: _ProgressFactory = lambda _: nullcontext(ignore_progress),
    force: bool = False,
    allow_empty: bool = False,
) -> bool:
    """Update `target` from `url`, and return whether its content changed.

    Raises UsageError if `target` is a directory or, unless `force`, did not come from `url`;
    BusyError if another process is downloading it; InputError if the response is an invalid zip
    or, unless `allow_empty`, empty; and FoldstatError if the request fails.
    """
    state = _DownloadState(target)
    is_same_url = state.metadata.get("address") == hash_url(url)
    if target.is_dir():
        raise UsageError(f"{target} is a directory")
    if target.exists() and not force and not is_same_url:
        raise UsageError(f"{target} did not come from this address; move it, or give --force")
    state.directory.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(state.directory / "lock", blocking=False):
            if force or not is_same_url:
                state.metadata = {
                    "format": METADATA_FORMAT,
                    "address": hash_url(url),
                    "origin": redact_url(url),
                }
                state.save_metadata()
            return state.fetch_content(url, progress_factory) and state.replace_target(allow_empty)
    except filelock.Timeout as error:
        raise BusyError(f"another foldstat is downloading {target}") from error


class _DownloadState:
    """The partial file and the metadata of one download target.

    In `metadata`, "partial" and "whole" hold the ETag and Last-Modified of the partial file and of
    the target, "stat" the target's size and mtime, "address" the URL's hash, and "origin" the
    redacted URL.
    """

    def __init__(self, target: Path) -> None:
        self.target = target
        self.directory = target.with_name(f".{target.name}.fetch")
        self.partial_path = self.directory / "partial"
        self._metadata_path = self.directory / "note.json"
        self.metadata: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            metadata = json.loads(self._metadata_path.read_bytes())
            if isinstance(metadata, dict) and metadata.get("format") == METADATA_FORMAT:
                self.metadata = metadata

    def save_metadata(self) -> None:
        temporary_path = self._metadata_path.with_suffix(".new")
        temporary_path.write_text(json.dumps(self.metadata))
        temporary_path.replace(self._metadata_path)

    def is_target_unmodified(self) -> bool:
        return (
            "stat" in self.metadata
            and self.target.exists()
            and self.metadata["stat"] == self._stat_target()
        )

    def fetch_content(self, url: str, progress_factory: _ProgressFactory) -> bool:
        """Complete the partial file, with retries. Return False on 304 Not Modified."""
        headers = {"User-Agent": f"foldstat/{__version__}", "Accept-Encoding": "identity"}
        delays = iter(RETRY_DELAYS_SECONDS)
        max_offset = self._get_resume_offset()
        with httpx.Client(headers=headers, follow_redirects=True, timeout=60) as client:
            for attempt in itertools.count(1):
                try:
                    conditions = self._build_conditional_headers()
                    with client.stream("GET", url, headers=conditions) as response:
                        return self._receive_response(url, response, progress_factory)
                except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
                    raise UsageError(f"{redact_url(url)}: not a valid address") from error
                except (httpx.HTTPError, _RetryableError) as error:
                    if (offset := self._get_resume_offset()) > max_offset:
                        delays = iter(RETRY_DELAYS_SECONDS)
                        max_offset = offset
                    if (delay := next(delays, None)) is None or attempt == MAX_ATTEMPTS:
                        cause = f"{error or type(error).__name__}, after {attempt} attempts"
                        raise FoldstatError(f"{redact_url(url)}: {cause}") from error
                    sleep(max(delay, getattr(error, "retry_after_seconds", 0)))
        raise AssertionError

    def replace_target(self, allow_empty: bool) -> bool:
        """Move the completed partial file to the target, and return whether the content changed.

        Raises InputError if it is an invalid zip or, unless `allow_empty`, empty.
        """
        version = self.metadata.pop("partial")
        is_empty = not self.partial_path.stat().st_size
        is_zip = self.target.suffix.lower() == ".zip"
        if (is_empty and not allow_empty) or (is_zip and not zipfile.is_zipfile(self.partial_path)):
            self.partial_path.unlink()
            description = "an empty file" if is_empty else "something that is not a whole zip"
            raise InputError(
                f"{self.metadata['origin']}: the server sent {description}, which was not kept"
            )
        # An identical target is not rewritten, so that its cached states stay valid.
        has_changed = not (
            self.target.exists() and filecmp.cmp(self.partial_path, self.target, shallow=False)
        )
        if has_changed:
            with suppress(ValueError, OverflowError):
                modified_time = parsedate_to_datetime(version["modified"]).timestamp()
                os.utime(self.partial_path, (modified_time, modified_time))
            self.partial_path.replace(self.target)
        self.partial_path.unlink(missing_ok=True)
        self.metadata |= {"whole": version, "stat": self._stat_target()}
        self.save_metadata()
        return has_changed

    def _stat_target(self) -> list[int]:
        stat = self.target.stat()
        return [stat.st_size, stat.st_mtime_ns]

    def _get_resume_offset(self) -> int:
        """Return the size of the partial file, or 0 if there is no validator for If-Range."""
        if self.partial_path.exists() and _get_range_validator(self.metadata.get("partial", {})):
            return self.partial_path.stat().st_size
        return 0

    def _build_conditional_headers(self) -> dict[str, str]:
        if start := self._get_resume_offset():
            validator = _get_range_validator(self.metadata["partial"])
            return {"Range": f"bytes={start}-", "If-Range": validator}
        version = self.metadata["whole"] if self.is_target_unmodified() else {}
        if version.get("etag"):
            return {"If-None-Match": version["etag"]}
        return {"If-Modified-Since": version["modified"]} if version.get("modified") else {}

    def _receive_response(
        self, url: str, response: httpx.Response, progress_factory: _ProgressFactory
    ) -> bool:
        """Write the body of `response` to the partial file. Return False on 304 Not Modified."""
        status = response.status_code
        headers = response.headers
        if url.lower().startswith("https:") and response.url.scheme != "https":
            raise FoldstatError(f"{redact_url(url)}: it redirects to an address without encryption")
        if status == 304 and self.is_target_unmodified():
            return False
        status_message = f"the server answered {status} {response.reason_phrase}"
        if status in _RETRYABLE_STATUSES:
            retry_after = headers.get("retry-after", "")
            raise _RetryableError(
                status_message, int(retry_after) if retry_after.isdecimal() else 0
            )
        if status not in (200, 206, 416):
            raise FoldstatError(f"{redact_url(url)}: {status_message}")
        is_encoded = headers.get("content-encoding", "identity") != "identity"
        version = {"etag": headers.get("etag", ""), "modified": headers.get("last-modified", "")}
        start = 0
        total_bytes = 0 if is_encoded else int(headers.get("content-length", 0))
        if status != 200:
            start = self._get_resume_offset()
            range_match = re.fullmatch(
                rf"bytes {start}-\d+/(\d+)", headers.get("content-range", "")
            )
            partial_version = self.metadata.get("partial", {})
            is_same_version = all(
                value in ("", partial_version.get(key)) for key, value in version.items()
            )
            if not range_match or is_encoded or not is_same_version:
                self.partial_path.unlink(missing_ok=True)
                raise _RetryableError("the server sent another range than was asked for")
            total_bytes = int(range_match[1])
        else:
            self.partial_path.unlink(missing_ok=True)
            self.metadata["partial"] = version | {"encoded": is_encoded}
            self.save_metadata()
        with open(self.partial_path, "ab") as output, progress_factory(total_bytes) as progress:
            progress(start)
            for chunk in response.iter_bytes():
                progress(output.write(chunk))
            output.flush()
            os.fsync(output.fileno())
            if total_bytes and output.tell() != total_bytes:
                raise _RetryableError(f"the server sent {output.tell():,} of {total_bytes:,} bytes")
        return True


def _get_range_validator(version: dict[str, Any]) -> str:
    """Return the If-Range value: a strong ETag, a date if there is no ETag, or else "".

    See RFC 9110, section 13.1.5.
    """
    if version.get("encoded") or version.get("etag", "").startswith("W/"):
        return ""
    return str(version.get("etag") or version.get("modified", ""))
