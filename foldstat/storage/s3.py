"""Amazon S3, and S3-compatible servers. Every read is conditional on the listed ETag."""

import fnmatch
import functools
import io
import itertools
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from foldstat.core.errors import UsageError
from foldstat.storage.base import File, FileChangedError, Listing, Store
from foldstat.storage.file_names import is_hidden, is_hidden_from_glob, is_system_metadata
from foldstat.storage.seekable_reader import SeekableReader

CHUNK_BYTES = 8 << 20  # One connection gives under 100 MB/s, so long reads run in parallel.
MAX_CONCURRENT_REQUESTS = 32
RETRY_DELAYS_SECONDS = (0.2, 1.0, 4.0)  # botocore does not retry a truncated response body.
NO_CREDENTIALS_MESSAGE = "no AWS credentials were found; run `aws configure`, or set AWS_PROFILE"
_MAX_READ_AHEAD_CHUNKS = 8
_MULTIPART_THRESHOLD_BYTES = 64 << 20
_CONNECTION_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)
_client_settings: dict[str, str] = {}
_client_lock = threading.Lock()


class MissingCredentialsError(UsageError):
    """No credentials were found. On an EC2 instance, this may be transient."""


class S3Store(Store):
    def list_files(self, pattern: str) -> Listing:
        bucket_uri, bucket, key = _parse_uri(pattern)
        with _translate_errors(pattern):
            if key and not key.endswith("/") and (file := _stat_object(pattern)):
                return Listing([file], [])
            prefix = key.removesuffix("/") + "/" if key else ""
            entries = list(_list_objects(bucket, prefix))
            is_glob = False
            if not entries and (wildcard := re.search(r"[*?[]", key)):
                prefix, is_glob = key[: wildcard.start()], True
                entries = list(_list_objects(bucket, prefix))
        pattern_segments = key.removesuffix("/").split("/")
        listing = Listing([], [])
        for entry in entries:
            # Web consoles and Hadoop create empty objects as directory markers.
            if entry["Key"].endswith(("/", "_$folder$")):
                continue
            uri = f"{bucket_uri}/{entry['Key']}"
            remainder: Sequence[str] | None = entry["Key"][len(prefix) :].split("/")
            if is_glob:
                segments = entry["Key"].split("/")
                if _strip_glob_prefix(pattern_segments, segments, match_hidden=True) is None:
                    continue
                remainder = _strip_glob_prefix(pattern_segments, segments)
            if remainder is not None and not any(map(is_hidden, remainder)):
                listing.files.append(_build_file(uri, entry["Size"], entry, not remainder))
            elif not is_system_metadata(uri):
                listing.hidden_names.append(uri)
        return listing

    def open(self, file: File) -> IO[bytes]:
        return io.BufferedReader(_S3Reader(file), 1 << 16)

    def read(self, file: File, start: int, end: int) -> bytes:
        end = min(end, file.size)
        starts = range(start, end, CHUNK_BYTES)

        def read_chunk(offset: int) -> bytes:
            return _read_range(file, offset, min(offset + CHUNK_BYTES, end))

        map_chunks = _get_thread_pool().map if len(starts) > 1 else map
        return b"".join(map_chunks(read_chunk, starts))

    def write(self, uri: str, data: bytes | IO[bytes]) -> File:
        _, bucket, key = _parse_uri(uri)
        with _translate_errors(uri):
            if isinstance(data, bytes) and len(data) < _MULTIPART_THRESHOLD_BYTES:
                response = get_client().put_object(Bucket=bucket, Key=key, Body=data)
                return _build_file(uri, len(data), response)
            stream = io.BytesIO(data) if isinstance(data, bytes) else data
            get_client().upload_fileobj(stream, bucket, key)
        return self.find_files(uri)[0]

    def delete_file(self, uri: str) -> None:
        _, bucket, key = _parse_uri(uri)
        with _translate_errors(uri):
            get_client().delete_object(Bucket=bucket, Key=key)

    def remove_directory(self, directory: str) -> None:
        _, bucket, key = _parse_uri(directory)
        with _translate_errors(directory):
            prefix = key.removesuffix("/") + "/"
            objects = ({"Key": entry["Key"]} for entry in _list_objects(bucket, prefix))
            while batch := list(itertools.islice(objects, 1000)):
                response = get_client().delete_objects(Bucket=bucket, Delete={"Objects": batch})
                if failures := response.get("Errors"):
                    raise OSError(f"{directory}: cannot be deleted ({failures[0].get('Code')})")


def configure_client(**settings: str | None) -> None:
    """Set the arguments of boto3's client, such as credentials or an endpoint from mrjob."""
    _client_settings.clear()
    _client_settings.update({name: value for name, value in settings.items() if value})
    _create_client.cache_clear()


def get_client() -> Any:
    with _client_lock:
        return _create_client()


def format_error(error: Exception) -> str:
    """Return the message of a boto3 `error`, without the request, which may hold credentials."""
    if isinstance(error, exceptions.NoCredentialsError):
        return NO_CREDENTIALS_MESSAGE
    if isinstance(error, exceptions.ClientError):
        details = error.response.get("Error", {})
        return f"{details.get('Message') or 'refused'} ({details.get('Code')})"
    return " ".join(str(error).split()).removesuffix(".")


@functools.cache
def _create_client() -> Any:
    config = Config(retries={"mode": "standard"}, max_pool_connections=2 * MAX_CONCURRENT_REQUESTS)
    try:
        return boto3.Session().client("s3", config=config, **_client_settings)
    except ValueError as error:  # The endpoint's URL is malformed.
        raise UsageError(f"S3 cannot be reached: {error}") from None


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)


class _S3Reader(SeekableReader):
    """A reader whose read-ahead grows with sequential reading, so reading a head is cheap."""

    _unread: memoryview

    def __init__(self, file: File) -> None:
        super().__init__(file.size)
        self._file = file
        self._pending_chunks: deque[Future[bytes]] = deque()
        self._reset_position(0)

    def readinto(self, buffer: Any) -> int:
        if not self._unread and self._position < self._file.size:
            self._request_chunks()
            self._unread = memoryview(self._pending_chunks.popleft().result())
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._position += count
        return count

    def close(self) -> None:
        self._reset_position(0)
        super().close()

    def _reset_position(self, position: int) -> None:
        while self._pending_chunks:
            self._pending_chunks.pop().cancel()
        self._sequential_start = self._position = self._requested_end = position
        self._unread = memoryview(b"")

    def _request_chunks(self) -> None:
        sequential_bytes = self._position - self._sequential_start
        window_bytes = min(max(1 << 18, sequential_bytes), _MAX_READ_AHEAD_CHUNKS * CHUNK_BYTES)
        while self._requested_end < min(self._position + window_bytes, self._file.size):
            end = min(self._requested_end + min(window_bytes, CHUNK_BYTES), self._file.size)
            self._pending_chunks.append(
                _get_thread_pool().submit(_read_range, self._file, self._requested_end, end)
            )
            self._requested_end = end


def _read_range(file: File, start: int, end: int) -> bytes:
    """Return a byte range from one GET, with retries. Raises FileChangedError on a new ETag."""
    _, bucket, key = _parse_uri(file.uri)
    request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{end - 1}"}
    delays = iter(RETRY_DELAYS_SECONDS)
    with _translate_errors(file.name):
        while True:
            try:
                response = get_client().get_object(**request, IfMatch=f'"{file.fingerprint}"')
                data: bytes = response["Body"].read()
                break
            except (*_CONNECTION_ERRORS, exceptions.ClientError) as error:
                if _get_http_status(error) in (404, 412, 416):
                    raise FileChangedError.from_file(file) from error
                if _get_http_status(error) < 500 or (delay := next(delays, None)) is None:
                    raise
                time.sleep(delay)
    if response["ETag"].strip('"') != file.fingerprint or len(data) != end - start:
        raise FileChangedError.from_file(file)  # Not every server implements If-Match.
    return data


def _stat_object(uri: str) -> File | None:
    _, bucket, key = _parse_uri(uri)
    try:
        response = get_client().head_object(Bucket=bucket, Key=key)
    except exceptions.ClientError as error:
        if _get_http_status(error) in (400, 403, 404):
            return None  # A HEAD response has no body; the listing will report the cause.
        raise
    return _build_file(uri, response["ContentLength"], response)


def _list_objects(bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    for page in (
        get_client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    ):
        yield from page.get("Contents", [])


def _strip_glob_prefix(
    pattern: Sequence[str], names: Sequence[str], match_hidden: bool = False
) -> Sequence[str] | None:
    """Return the rest of `names` after a prefix that matches the glob `pattern`, or None.

    A leading wildcard matches a hidden name only with `match_hidden`.

    >>> _strip_glob_prefix(["a", "*"], ["a", "b", "c"])
    ['c']
    >>> _strip_glob_prefix(["**", "c*"], ["a", "b", "c"])
    []
    """
    if not pattern or list(pattern) == ["**"]:
        return names
    if not names or (not match_hidden and is_hidden_from_glob(names[0], pattern[0])):
        return None
    if pattern[0] == "**":
        remainder = _strip_glob_prefix(pattern[1:], names, match_hidden)
        if remainder is None:
            return _strip_glob_prefix(pattern, names[1:], match_hidden)
        return remainder
    is_match = names[0] == pattern[0] or fnmatch.fnmatchcase(names[0], pattern[0])
    return _strip_glob_prefix(pattern[1:], names[1:], match_hidden) if is_match else None


def _parse_uri(uri: str) -> tuple[str, str, str]:
    """Return the bucket's URI, its name, and the key. Raises UsageError if `uri` is invalid."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    if "@" in uri.partition("://")[2] and ":" in bucket:
        raise UsageError("an S3 address must not hold credentials; use AWS_PROFILE")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise UsageError(f"{uri}: an S3 address begins with one bucket's name")
    return f"s3://{bucket}", bucket, key


def _build_file(uri: str, size: int, metadata: dict[str, Any], is_explicit: bool = True) -> File:
    modified = metadata["LastModified"].timestamp() if "LastModified" in metadata else time.time()
    bucket_uri, _, key = _parse_uri(uri)
    return File(
        f"{bucket_uri}/{key}", uri, size, metadata["ETag"].strip('"'), modified, is_explicit
    )


def _get_http_status(error: Exception) -> int:
    """Return the HTTP status of `error`; 500 for a connection error, and 400 for any other."""
    if isinstance(error, exceptions.ClientError):
        return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500))
    return 500 if isinstance(error, _CONNECTION_ERRORS) else 400


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert botocore's errors, and prefix their messages with `name`.

    A transient error becomes OSError, so Hadoop retries the task. Any other becomes UsageError.
    """
    try:
        yield
    except exceptions.NoCredentialsError as error:
        _create_client.cache_clear()  # A client looks for credentials only once.
        raise MissingCredentialsError(f"{name}: {format_error(error)}") from error
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        error_type = OSError if _get_http_status(error) >= 500 else UsageError
        raise error_type(f"{name}: {format_error(error)}") from error
